"""Three studies of what a head costs: in time and money, in recorded runs to learn from, and in tasks left unsolved."""

import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from tabagent_cli.base.encoders import forget_vectors
from tabagent_cli.base.errors import NotAvailable, TabAgentError
from tabagent_cli.base.reading import Settings, read_json_lines, validate
from tabagent_cli.benchmarks.appworld.download import Folder
from tabagent_cli.benchmarks.appworld.world import experiments_in
from tabagent_cli.benchmarks.records import Record
from tabagent_cli.decisions import Method, Query
from tabagent_cli.evaluation.baselines.tuning import best_device
from tabagent_cli.evaluation.comparison import Comparison
from tabagent_cli.evaluation.cross_validation import HeldOut
from tabagent_cli.evaluation.metrics import Floats
from tabagent_cli.evaluation.results import QUOTED, WHOLE, Measurement, MethodRun
from tabagent_cli.evaluation.statistics import BootstrapSettings, Estimate, bootstrap_statistics, percentages
from tabagent_cli.evaluation.studies.study import DATASET, Findings, SetChoice, SetStudy, Study, Subject, with_value
from tabagent_cli.evaluation.wrappers import trained_method
from tabagent_cli.head.training import HeadMethod
from tabagent_cli.traces.formats.appworld import SCENARIO_LENGTH

SECONDS_PER_HOUR = 3600
BILLED = "an endpoint's price is not known here; add its figures under `references`"


class Prices(Settings):
    cpu_threads: int = Field(default=4, ge=1)
    vcpu_hour_usd: float = Field(default=0.063, ge=0)
    gpu_hour_usd: float = Field(default=0.27, ge=0)


class Point(Settings):
    p_at_r: float = Field(ge=0, le=100)
    latency_s: float = Field(gt=0)
    cost_usd: float = Field(ge=0)

    def beats(self, other: "Point") -> bool:
        as_good = self.p_at_r >= other.p_at_r and self.latency_s <= other.latency_s and self.cost_usd <= other.cost_usd
        return as_good and self != other


class _Timed(NamedTuple):
    held_out: list[HeldOut]
    fits: list[float]
    answers: list[float]


class Cost(SetStudy):
    """Latency from request to ranking, its price, and the Pareto front of both against quality."""

    prices: Prices = Prices()
    references: dict[str, Point] = Field(default_factory=dict)
    """Systems that are not run here, such as the LLM that the head replaces."""
    requests: int = Field(default=40, ge=1)
    """How many to time in each fold, at most."""

    is_timed = True
    differs_from_paper = "timed from request to ranking on other hardware, where the paper times one pass of the head"

    def measure(self, subject: Subject) -> Findings:
        points = [(MethodRun(name=name, caveat=QUOTED), point) for name, point in self.references.items()]
        for run, point in points:
            yield from subject.rows(WHOLE, run, point.model_dump())
        for name in subject.methods:
            try:
                timed = self._timed(subject, name)
            except NotAvailable as error:
                yield from subject.rows(
                    WHOLE, MethodRun(name=name, not_run=str(error)), dict.fromkeys(Point.model_fields)
                )
                continue
            run = MethodRun(name=name, model=timed.held_out[0].method.model)
            quality = subject.comparison.paired({name: subject.validation.measures(timed.held_out)})[name]
            median, slow = np.quantile(timed.answers, [0.5, 0.95])
            figures = {"p_at_r": quality, "latency_s": median, "latency_p95_s": slow, "refit_s": np.median(timed.fits)}
            yield from subject.rows(WHOLE, run, figures)
            if name == "few-shot":
                yield subject.row(WHOLE, run.model_copy(update={"not_run": BILLED}), "cost_usd", None)
                continue
            cost = median / SECONDS_PER_HOUR * self._hourly_price(subject, name)
            yield subject.row(WHOLE, run, "cost_usd", cost)
            points.append((run, Point(p_at_r=quality.value, latency_s=median, cost_usd=cost)))
        for run, point in points:
            yield subject.row(WHOLE, run, "on_pareto_front", not any(other.beats(point) for _, other in points))

    def _timed(self, subject: Subject, name: str) -> _Timed:
        timed = _Timed([], [], [])
        for (train, test), seed in product(subject.validation.splits(), subject.choices.seeds):
            forget_vectors()  # Or a request would arrive already embedded, from an earlier fold.
            method = subject.maker(name)(seed)
            clock = time.perf_counter()
            method.fit(train)
            timed.fits.append(time.perf_counter() - clock)
            _seconds_to_answer(method, train.decisions[0].query)  # A service is warm.
            # A group's decisions can share their request, which only the first of them would pay to read.
            for decision in list({each.group: each for each in test}.values())[: self.requests]:
                timed.answers.append(_seconds_to_answer(method, decision.query))
            timed.held_out.extend(subject.validation.score(method, train, test))
        return timed

    def _hourly_price(self, subject: Subject, method: str) -> float:
        on_gpu = subject.plan.entry(method).cost == "neural" and best_device() != "cpu"
        return self.prices.gpu_hour_usd if on_gpu else self.prices.cpu_threads * self.prices.vcpu_hour_usd


def _seconds_to_answer(method: Method, query: Query) -> float:
    clock = time.perf_counter()
    if isinstance(method := trained_method(method), HeadMethod):
        method.head.decide(*query)
    else:
        np.argsort(method.score([query])[0])
    return time.perf_counter() - clock


MIN_POINTS = 4
"""The curve has three parameters."""
SHARES = (50, 90)

_EXPONENTS = np.geomspace(0.01, 4, 300)


class _CurveSet(SetChoice):
    per_agent: bool = False
    """Whether the slices are agents, each of which gets a curve of its own."""


class DataEfficiency(SetStudy):
    """How many recorded runs does a head need?"""

    sizes: tuple[Annotated[int, Field(ge=1)], ...] = Field(default=(4, 8, 16, 32, 64, 128, 256), min_length=1)
    sets: tuple[_CurveSet, ...] = Field(min_length=1)

    def measure(self, subject: Subject) -> Findings:
        has_agents = isinstance(subject.choice, _CurveSet) and subject.choice.per_agent
        parts = subject.by_slice() if has_agents else {WHOLE: subject.comparison}
        for method in subject.methods:
            for name, part in parts.items():
                yield from self._curve(subject, method, part, name, f"{name}/" if has_agents else "")

    def _curve(self, subject: Subject, method: str, part: Comparison, name: str, prefix: str) -> Findings:
        full = subject.evaluate(method, over=[part])
        if not full.measures:
            yield subject.row(name, full.run, "p_at_r", None)
            return
        points = part.learning_curve(method, self.sizes)
        for size, point in points.items():
            label = "full" if size == max(points) else size
            yield from subject.rows(f"{prefix}n-{label}", full.run, {"p_at_r": point, "n_trajectories": size})
        if len(points) < MIN_POINTS:
            too_few = full.run.model_copy(update={"not_run": f"a curve needs {MIN_POINTS} sizes; add smaller ones"})
            yield subject.row(name, too_few, "trajectories_to_90_pct", None)
            return
        yield from subject.rows(
            name, full.run, Estimate.derived(partial(fit_curve, np.array([*points])), [*points.values()])
        )


def fit_curve(sizes: Floats, curves: Floats) -> dict[str, Floats]:
    """Fit y = ceiling - scale N^-exponent to each column of `curves` (sizes, samples). The last size is the full pool.

    Given the exponent the rest is linear, so a grid of exponents fits all resamples at once and always converges.
    """
    powers = sizes ** -_EXPONENTS[:, None]
    centred = powers - powers.mean(axis=1, keepdims=True)
    covariances, spreads = centred @ curves, (centred**2).sum(axis=1, keepdims=True)
    scales = -covariances / spreads
    ceilings = curves.mean(axis=0) + scales * powers.mean(axis=1, keepdims=True)
    # A curve that is still rising would take a ceiling that no P@R can reach.
    best = np.argmax(np.where(ceilings <= 100, covariances**2 / spreads, -ceilings), axis=0)
    scale, ceiling = (values[best, np.arange(len(best))] for values in (scales, ceilings))
    exponent = _EXPONENTS[best]
    figures = {"fit_ceiling": ceiling, "fit_scale": scale, "fit_exponent": exponent}
    for share in SHARES:
        gap = ceiling - curves[-1] * share / 100
        with np.errstate(all="ignore"):
            needed = np.where(scale <= 0, 0, np.where(gap <= 0, np.inf, (scale / gap) ** (1 / exponent)))
        # Nothing was measured outside the sizes, so the answer stays within them.
        figures[f"trajectories_to_{share}_pct"] = needed.clip(sizes[0], sizes[-1])
    return figures


HOW_TO_SUPPLY = (
    "needs live runs of an agent with the head and with the LLM:"
    " tabagent reproduce in-the-loop --set with_head=FOLDER --set with_llm=FOLDER"
)
OWN_RUNS = "your own live runs, not the paper's"


class _LiveRun(Record):
    task: str
    success: bool
    group: str | None = None


class InTheLoop(Study):
    """Does the agent still finish its tasks with the head in place of the LLM? The live runs are the user's."""

    with_head: Folder | None = None
    with_llm: Folder | None = None
    benchmark: str = "appworld"
    decision: str = "tool-shortlisting"
    """These two only label the rows."""
    bootstrap: BootstrapSettings = BootstrapSettings()

    def standalone(self) -> Findings:
        if self.with_head and self.with_llm:
            for (method, metric), value in self._compared(self.with_head, self.with_llm).items():
                yield with_value(self._row(method, metric, OWN_RUNS), value, self.bootstrap.interval)
        elif self.with_head or self.with_llm:
            raise TabAgentError(f"in-the-loop: one of the two folders is missing; it {HOW_TO_SUPPLY}")
        else:
            yield self._row("tabagent-minus-llm", "task_success_delta", HOW_TO_SUPPLY)

    def _compared(self, *folders: Path) -> dict[tuple[str, str], Estimate | float]:
        head, llm = map(_by_task, folders)
        if not (tasks := sorted(head.keys() & llm.keys())):
            raise TabAgentError(f"{folders[0]}: has no task in common with {folders[1]}")
        ours, theirs = ([fmean(outcome.success for outcome in arm[task]) for task in tasks] for arm in (head, llm))
        # The chance that one run of each arm ends the same way.
        agreement = [one * other + (1 - one) * (1 - other) for one, other in zip(ours, theirs, strict=True)]
        groups = [head[task][0].group or llm[task][0].group or task for task in tasks]
        means = bootstrap_statistics(
            percentages({"head": ours, "llm": theirs, "same": agreement}), groups, self.bootstrap
        )
        return {
            ("tabagent", "task_success"): means["head"],
            ("llm", "task_success"): means["llm"],
            ("tabagent-minus-llm", "task_success_delta"): means["head"].minus(means["llm"]),
            ("tabagent-vs-llm", "verdict_agreement_pct"): means["same"],
            (DATASET, "n_tasks"): len(tasks),
            (DATASET, "n_tasks_unpaired"): len(head.keys() ^ llm.keys()),
        }

    def _row(self, method: str, metric: str, reason: str) -> Measurement:
        where = self.model_dump(include={"study", "benchmark", "decision"})
        return Measurement(**where, edition="own", slice="live", method=method, metric=metric, reason=reason)


def _by_task(folder: Path) -> dict[str, list[_LiveRun]]:
    if not folder.is_dir():
        raise TabAgentError(f"{folder}: no such folder")
    by_task = defaultdict(list)
    for outcome in _live_runs(folder):
        by_task[outcome.task].append(outcome)
    if not by_task:
        raise TabAgentError(
            f"{folder}: there are no outcomes here: expected AppWorld experiments with evaluations/SPLIT.json,"
            " or .jsonl files with 'task' and 'success' in each line"
        )
    return by_task


def _live_runs(folder: Path) -> Iterator[_LiveRun]:
    for experiment in experiments_in(folder):
        for task, success in experiment.outcomes.items():
            yield _LiveRun(task=task, success=success, group=task[:SCENARIO_LENGTH])
    for path in sorted(folder.glob("*.jsonl")):
        yield from (validate(_LiveRun, line, place) for place, line in read_json_lines(path))
