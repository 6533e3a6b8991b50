"""A study is its config: settings that know how to measure. Each is imported when a config names it.

One decision set under study: the runner's folds and metrics, and the records that a study stores.
Means over agents, in which each agent counts the same, however many tasks it solved.
A method that learns from a part of its training fold.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field

from tabagent_cli.base.errors import NotAvailable, TabAgentError, suggestion
from tabagent_cli.base.reading import Settings, read_yaml, validate
from tabagent_cli.benchmarks import Protocol
from tabagent_cli.decisions import Decision, DecisionSet, Kind, Method, Query, Scores
from tabagent_cli.evaluation.config import Methods
from tabagent_cli.evaluation.metrics import Floats
from tabagent_cli.evaluation.plan import NEURAL_IS_OFF, Plan
from tabagent_cli.evaluation.registry import METHODS
from tabagent_cli.evaluation.results import DecisionResult, Measurement, MethodRun, TaskResult
from tabagent_cli.evaluation.runner import CrossValidation, HeldOut, Measures
from tabagent_cli.evaluation.statistics import Estimate, bootstrap, bootstrap_statistics
from tabagent_cli.head.settings import Seed

WHOLE = "all"
DATASET = "dataset"
"""In the place of a method, for a figure that describes the data."""

Maker = Callable[[int], Method]
"""From a seed to a method that is not yet fitted."""
Seeds = Annotated[tuple[Seed, ...], Field(min_length=1)]


class SetChoice(Settings):
    source: str
    """A benchmark's config, by name or path, or the folder of a decision set."""
    decision: str | None = None
    """By default the source's first."""
    protocol: Protocol = "strict"
    """A source that has no other protocol gives its strict one."""
    methods: Methods = ()
    seeds: Seeds | None = None
    """These two replace the study's for this set."""


@dataclass
class Trial:
    """One method, cross-validated."""

    run: MethodRun
    held_out: list[HeldOut] = field(default_factory=list)
    """For each decision, one for each seed."""
    measures: dict[str, Measures] = field(default_factory=dict)
    """By decision, averaged over the seeds."""


class Subject:
    def __init__(self, study: str, choice: SetChoice, plan: Plan, differs: str) -> None:
        self.study, self.choice, self.plan = study, choice, plan
        self.reason = plan.task.differs_from_paper or differs
        self.methods, self.choices, self.experiment = plan.methods, plan.choices, plan.job.experiment
        self.validation = plan.parts[0].validation
        self.decisions = self.validation.scored
        self.groups = [decision.group for decision in self.decisions]
        self.lasts = True
        """False once a method was not run for a reason that may pass, such as a download that failed."""

    def maker(self, method: str) -> Maker:
        def make(seed: int) -> Method:
            if METHODS[method].cost == "neural":
                self.require_neural()
            return self.plan.make(method, seed)

        return make

    def require_neural(self) -> None:
        if not self.experiment.neural:
            raise NotAvailable(NEURAL_IS_OFF)

    def trial(self, name: str, make: Maker | None = None, over: Sequence[CrossValidation] = ()) -> Trial:
        """By default the registry's method of that name. `over` cross-validates parts of the set, each by itself."""
        makers = [partial(make or self.maker(name), seed) for seed in self.choices.seeds]
        clock = time.perf_counter()
        may_pass = self.experiment.neural
        try:
            makers[0]()  # What cannot even be made is ruled out by the config or the installation.
            may_pass = True
            held_out = [each for validation in over or [self.validation] for each in validation.held_out(makers)]
        except NotAvailable as error:
            self.lasts &= not may_pass
            return Trial(MethodRun(name=name, not_run=str(error)))
        run = MethodRun(name=name, model=held_out[0].method.model, seconds=round(time.perf_counter() - clock, 2))
        return Trial(run, held_out, self.validation.measures(held_out))

    def by_slice(self) -> dict[str, CrossValidation]:
        """Each slice by itself, on the folds of the whole."""
        whole = self.validation.decision_set
        if not all(decision.slice for decision in self.decisions):
            raise TabAgentError("every decision needs a 'slice' that names its agent")
        parts = {
            name: replace(self.validation, decision_set=whole.with_decisions(in_slice(whole.decisions, name)))
            for name in sorted({str(decision.slice) for decision in self.decisions})
        }
        for name, part in parts.items():
            if len(part.folds) < 2:
                raise TabAgentError(f"the slice {name!r} lies in one fold, so nothing is left to train on")
        return parts

    def task(self, trials: Sequence[Trial]) -> TaskResult:
        measures = {trial.run.name: [trial.measures] for trial in trials if trial.measures}
        task = self.plan.result([trial.run for trial in trials], measures)
        return task.model_copy(update={"study": self.study, "reason": self.reason})

    def estimates(self, measures: Mapping[Any, Mapping[str, Measures]], metric: str = "p_at_r") -> dict[Any, Estimate]:
        """Paired estimates from several tables of measures, which cover the same decisions."""
        covered = next(iter(measures.values()))
        decisions = [decision for decision in self.decisions if decision.id in covered]
        columns = {
            key: (self.plan.metrics[metric], [by_id[decision.id][metric] for decision in decisions])
            for key, by_id in measures.items()
        }
        return bootstrap(columns, [decision.group for decision in decisions], self.experiment.bootstrap)

    def row(self, slice_name: str, run: MethodRun | str, metric: str, value: Estimate | float | None) -> Measurement:
        run = MethodRun(name=run) if isinstance(run, str) else run
        row = Measurement(
            study=self.study,
            benchmark=self.experiment.benchmark,
            edition=self.plan.job.benchmark.edition,
            decision=self.plan.task.name,
            slice=slice_name,
            method=run.name,
            model=run.model,
            metric=metric,
            reason=run.not_run or run.caveat or self.reason,
            data_sha256=self.plan.parts[0].checksum,
        )
        return row if value is None else with_value(row, value, self.experiment.bootstrap.interval)

    def rows(self, slice_name: str, run: MethodRun | str, values: Mapping[str, Any]) -> Iterator[Measurement]:
        return (self.row(slice_name, run, metric, value) for metric, value in values.items())


def with_value(row: Measurement, value: Estimate | float, interval: str) -> Measurement:
    number = value.value if isinstance(value, Estimate) else float(value)
    if not math.isfinite(number):
        return row.model_copy(update={"reason": "undefined on these decisions"})
    low, high = (isinstance(value, Estimate) and value.interval(interval)) or (None, None)
    return row.model_copy(update={"value": number, "ci_low": low, "ci_high": high})


def in_slice(decisions: Iterable[Decision], name: str) -> list[Decision]:
    return [decision for decision in decisions if name in (WHOLE, decision.slice)]


def slice_names(decisions: Iterable[Decision]) -> list[str]:
    return [WHOLE, *sorted({decision.slice for decision in decisions if decision.slice} - {WHOLE})]


def set_apart(decision: DecisionResult, slice_name: str, **changes: Any) -> DecisionResult:
    """A copy that counts in this slice, and no second time in the whole."""
    return decision.model_copy(
        update={"id": f"{slice_name}:{decision.id}", "slice": slice_name, "apart": True} | changes
    )


STUDIES = {
    "transfer": "robustness:Transfer",
    "head-ablation": "head_ablation:HeadAblation",
    "feature-ablation": "features:FeatureAblation",
    "task-complexity": "study:Comparison",
    "shap": "features:Shap",
    "cost": "cost:Cost",
    "data-efficiency": "data_efficiency:DataEfficiency",
    "overload": "robustness:Overload",
    "renamed-tools": "robustness:RenamedTools",
    "calibration": "calibration:Calibration",
    "errors": "errors:Errors",
    "statistics": "errors:Statistics",
    "in-the-loop": "in_the_loop:InTheLoop",
}
CHOSEN_IDS = (Kind.RANKING, Kind.MULTI_LABEL, Kind.SINGLE_CLASS)

Findings = Iterator[TaskResult | Measurement]


class Study(Settings):
    study: str

    def standalone(self) -> Findings:
        """What needs no decision set."""
        return iter(())


class SetStudy(Study):
    """A study that does the same to each of its decision sets."""

    sets: tuple[SetChoice, ...] = Field(min_length=1)
    methods: Methods = ("tabagent",)
    seeds: Seeds = (0,)

    metrics: ClassVar[tuple[str, ...]] = ("p_at_r",)
    """Empty takes the decision's own."""
    kinds: ClassVar[tuple[Kind, ...]] = CHOSEN_IDS
    differs_from_paper: ClassVar[str] = ""
    """Why, even on the paper's data, the figures cannot be compared with the paper's."""
    is_timed: ClassVar[bool] = False
    """Such a study is never cached, and runs in the command's own process once the workers are idle."""

    def measure(self, subject: Subject) -> Findings:
        raise NotImplementedError


class Comparison(SetStudy):
    """The methods as they are, on a set that no benchmark's own run includes."""

    metrics = ()
    kinds = tuple(Kind)

    def measure(self, subject: Subject) -> Findings:
        yield subject.task([subject.trial(name) for name in subject.methods])


def read_study(path: Path) -> Study | None:
    """None if the file describes a benchmark."""
    given = read_yaml(path)
    if not isinstance(given, dict) or "study" not in given:
        return None
    if (name := str(given["study"])) not in STUDIES:
        raise TabAgentError(f"{path}: study: unknown study {name!r}{suggestion(name, STUDIES)}")
    return validate(resolve_name(f"{__package__}.{STUDIES[name]}"), given, path)


OWN_AGENT = "own-agent-mean"


def agent_means(subject: Subject, cells: Mapping[str, Sequence[tuple[Trial, str]]]) -> dict[str, Estimate]:
    """For each key, the mean P@R of its cells. A cell is a trial on one agent's decisions."""
    tables = {}
    for key, pairs in cells.items():
        counted = np.array([[decision.slice == agent for decision in subject.decisions] for _, agent in pairs], float)
        values = [[trial.measures[decision.id]["p_at_r"] for decision in subject.decisions] for trial, _ in pairs]
        tables[key] = counted * np.array(values), counted

    def means(times: Floats) -> dict[str, float]:
        return {key: 100 * np.mean(values @ times / (counted @ times)) for key, (values, counted) in tables.items()}

    return bootstrap_statistics(means, subject.groups, subject.experiment.bootstrap)


class TrainedOnPart:
    def __init__(self, method: Method, select: Callable[[Sequence[Decision]], Sequence[Decision]]) -> None:
        self._method, self._select = method, select

    @property
    def model(self) -> str:
        return self._method.model

    def fit(self, train: DecisionSet) -> Self:
        self._method.fit(train.with_decisions(self._select(train.decisions)))
        return self

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        return self._method.score(queries)
