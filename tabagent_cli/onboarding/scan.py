"""`scan`: which decisions in the logs recur, what they cost, and how well a head would learn each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tabagent_cli.decisions import DecisionSet, Kind
from tabagent_cli.evaluation.config import BootstrapSettings, FoldSettings
from tabagent_cli.evaluation.methods import MethodSettings
from tabagent_cli.evaluation.metrics import metric_named
from tabagent_cli.evaluation.registry import METHODS
from tabagent_cli.evaluation.runner import CrossValidation, fold_of_groups
from tabagent_cli.evaluation.statistics import bootstrap
from tabagent_cli.extraction import Options, Summary
from tabagent_cli.extraction.grouping import FEWEST_GROUPS
from tabagent_cli.extraction.survey import survey
from tabagent_cli.traces.logs import Progress

FOLDS = 3
LEARNABLE, UNCLEAR, NO_GAIN, TOO_FEW = "learnable", "unclear", "no better than popularity", "too few tasks"


@dataclass(frozen=True)
class Learnability:
    verdict: str
    decisions: int = 0
    groups: int = 0
    metric: str | None = None
    tabagent: float | None = None
    popularity: float | None = None
    gain_interval: tuple[float, float] | None = None
    """The 95% interval of the lead over popularity, or chance if better. "learnable" means that it lies above 0."""


@dataclass(frozen=True)
class Finding:
    decision: str
    """What `extract --decision` takes."""
    count: int
    distinct_answers: int
    totals: dict[str, float]
    """Logged seconds, cost and tokens. What the logs do not give is absent."""
    means: dict[str, float]
    """The same, per reply that logs it."""
    learnability: Learnability


def scan(
    paths: Sequence[str | Path], options: Options | None = None, progress: Progress | None = None
) -> tuple[Summary, list[Finding]]:
    summary, tallies = survey(paths, options or Options(), progress)
    findings = []
    for done, (name, tally) in enumerate(tallies.items()):
        if progress:
            progress(f"Trying {name}", done, len(tallies))
        means = {key: amount / tally.replies[key] for key, amount in tally.totals.items()}
        findings.append(Finding(name, tally.count, len(tally.labels), tally.totals, means, learnability(tally.sample)))
    return summary, findings


def learnability(sample: DecisionSet | None) -> Learnability:
    """The default head beside popularity, on the same folds of whole groups."""
    decisions = sample.decisions if sample else ()
    groups = len({decision.group for decision in decisions})
    if sample is None or groups < FEWEST_GROUPS:
        return Learnability(TOO_FEW, len(decisions), groups)
    name = "route_at_1" if sample.kind is Kind.POLICY else "p_at_r"
    metric = metric_named(name, sample.kind)
    validation = CrossValidation(sample, fold_of_groups(sample, FoldSettings(count=FOLDS)), {name: metric})
    columns = {}
    for method in ("tabagent", "popularity", "chance"):
        measures = validation.run([partial(METHODS[method].make, MethodSettings(), 0)])
        columns[method] = metric, [measures[decision.id][name] for decision in validation.scored]
    scored_groups = [decision.group for decision in validation.scored]
    head, popularity, chance = bootstrap(columns, scored_groups, BootstrapSettings(resamples=500)).values()
    # Among evenly used answers popularity scores below chance, since a training fold lacks what its test fold has.
    gain = head.minus(max(popularity, chance, key=lambda baseline: baseline.value))
    interval = gain.interval("percentile")
    verdict = LEARNABLE if interval and interval[0] > 0 else UNCLEAR if gain.value > 0 else NO_GAIN
    return Learnability(
        verdict, len(decisions), groups, name, round(head.value, 1), round(popularity.value, 1), interval
    )
