"""One decision set under study: the runner's folds and metrics, and the records that a study stores."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any

from pydantic import Field

from tabagent_cli.benchmarks import Protocol
from tabagent_cli.decisions import Decision, Method
from tabagent_cli.errors import NotAvailable, TabAgentError
from tabagent_cli.evaluation.config import Methods
from tabagent_cli.evaluation.plan import NEURAL_IS_OFF, Plan
from tabagent_cli.evaluation.registry import METHODS
from tabagent_cli.evaluation.results import DecisionResult, Measurement, MethodRun, TaskResult
from tabagent_cli.evaluation.runner import CrossValidation, HeldOut, Measures
from tabagent_cli.evaluation.statistics import Estimate, bootstrap
from tabagent_cli.head.settings import Seed
from tabagent_cli.reading import Settings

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
