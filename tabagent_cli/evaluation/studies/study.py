"""The base classes of the studies, and `Subject`, the decision set that a study is measured on.

A study is the settings of one config file, with a `measure` method that yields task results and measurements. Its
class is imported only when a config names it.
"""

import math
import time
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import islice
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field

from tabagent_cli.base.cache import fingerprint
from tabagent_cli.base.errors import NotAvailable, TabAgentError, suggestion
from tabagent_cli.base.reading import Settings, override_keys, read_yaml, validate, with_overrides
from tabagent_cli.benchmarks import Protocol
from tabagent_cli.decisions import Decision, DecisionSet, Kind, Query, Scores
from tabagent_cli.evaluation.cache import asks_an_llm, local_models, names_users_operator
from tabagent_cli.evaluation.collect import Outcome
from tabagent_cli.evaluation.comparison import Comparison, Maker
from tabagent_cli.evaluation.config import Experiment, Methods, for_method
from tabagent_cli.evaluation.cross_validation import HeldOut, Measures
from tabagent_cli.evaluation.metrics import Floats
from tabagent_cli.evaluation.results import (
    QUOTED,
    WHOLE,
    DecisionResult,
    Measurement,
    MethodRun,
    TaskResult,
    departures,
    joined,
)
from tabagent_cli.evaluation.statistics import Estimate, Interval, bootstrap_statistics
from tabagent_cli.evaluation.units import Fit, TaskPlan, Unit, as_failure
from tabagent_cli.head.settings import Seed

STUDIES = {
    "transfer": "robustness:Transfer",
    "head-ablation": "ablations:HeadAblation",
    "feature-ablation": "ablations:FeatureAblation",
    "task-complexity": "study:PlainRun",
    "shap": "ablations:Shap",
    "cost": "efficiency:Cost",
    "data-efficiency": "efficiency:DataEfficiency",
    "overload": "robustness:Overload",
    "renamed-tools": "robustness:RenamedTools",
    "calibration": "errors:Calibration",
    "errors": "errors:Errors",
    "statistics": "errors:Statistics",
    "in-the-loop": "efficiency:InTheLoop",
}
DATASET = "dataset"
"""In the place of a method, for a figure that describes the data."""

Findings = Iterator[TaskResult | Measurement]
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


class Study(Settings):
    study: str

    def standalone(self) -> Findings:
        """Yield what needs no decision set."""
        return iter(())

    def overridden(self, override: str) -> Self:
        return with_overrides(self, [override])

    def with_methods(self, names: Sequence[str]) -> Self:
        raise TabAgentError(f"--method: has no effect, since the study {self.study} compares no methods")


class SetStudy(Study):
    """A study that does the same to each of its decision sets."""

    sets: tuple[SetChoice, ...] = Field(min_length=1)
    methods: Methods = ("tabagent",)
    seeds: Seeds = (0,)

    metrics: ClassVar[tuple[str, ...]] = ("p_at_r",)
    """Empty takes the decision's own."""
    kinds: ClassVar[tuple[Kind, ...]] = (Kind.RANKING, Kind.MULTI_LABEL, Kind.SINGLE_CLASS)
    fits_methods: ClassVar[bool] = True
    reads: ClassVar[tuple[str, ...]] = ()
    """The keys of `MethodSettings` that it reads, beyond those of its methods."""
    differs_from_paper: ClassVar[str] = ""
    """Why, even on the paper's data, the figures cannot be compared with the paper's."""
    is_timed: ClassVar[bool] = False
    """Such a study is never cached, and runs in the command's own process once the workers are idle."""

    def measure(self, subject: "Subject") -> Findings:
        raise NotImplementedError

    def overridden(self, override: str) -> Self:
        study, key = super().overridden(override), override_keys(override)[0]
        if key == "methods":
            return study.with_methods(study.methods)
        return study._for_every_set(seeds=study.seeds) if key == "seeds" else study

    def with_methods(self, names: Sequence[str]) -> Self:
        return self._for_every_set(methods=tuple(names)) if self.fits_methods else super().with_methods(names)

    def experiment_for(self, choice: SetChoice, source: Experiment) -> Experiment:
        """Give a source's config this study's methods, seeds and metrics, and any card that it keeps for studies."""
        own: dict[str, Any] = {"methods": choice.methods or self.methods, "seeds": choice.seeds or self.seeds}
        if self.metrics:
            own["metrics"] = self.metrics
        if card := source.study_cards.get(choice.decision or ""):
            own["paper_card"] = card
        return reduce(Experiment.everywhere, own, source.model_copy(update=own))

    def unit(self, choice: SetChoice, plan: TaskPlan, path: Path) -> Unit:
        """Make one unit of the whole study of a set, because most studies look into their fitted methods."""
        task = plan.task
        for name in (name for name in plan.choices.methods if not plan.needs_a_fit(name)):
            what = "a run file" if name in plan.brought else "a bound"
            raise TabAgentError(f"methods: {name} is {what}, which a study cannot fit")
        config = self.model_dump(exclude={"sets"}), choice, plan.experiment.model_dump(exclude={"data"})
        own_code = [plan.entry(name).identity(plan.choices, 0) for name in plan.brought]
        where = plan.edition, task.name, task.protocol, task.differs_from_paper
        key = fingerprint(plan.data_keys[None], config, own_code, local_models(plan.choices), where)
        is_cached = not (self.is_timed or names_users_operator(config))
        label, stays_here = f"{self.study}: {plan.experiment.benchmark}", not is_cached or asks_an_llm(config)
        reuses = dict.fromkeys(fit.scores_key for name in plan.to_fit if self.fits_methods for fit in plan.fits(name))
        return StudyUnit(plan, key, label, is_cached, stays_here, self, choice, path, reuses=reuses)

    def not_measured(
        self, error: Exception, choice: SetChoice, path: Path, where: tuple[str, str], keeps_going: bool
    ) -> Outcome:
        """Record why a set was not studied, or raise the error. `where` is the benchmark and its edition."""
        reason, failure = str(error), ""
        if not isinstance(error, NotAvailable):
            if isinstance(error, TabAgentError) and not keeps_going:
                raise TabAgentError(f"{path}: {choice.source}: {error}") from None
            cause = as_failure(error, keeps_going)
            reason, failure = f"failed: {cause}", f"{choice.source}: {cause}"
        place = {"benchmark": where[0], "edition": where[1], "decision": choice.decision or "", "slice": WHOLE}
        row = Measurement.model_validate({"study": self.study, "method": "", "metric": "", "reason": reason, **place})
        return Outcome(measurements=[row], failure=failure, lasts=False)

    def _for_every_set(self, **values: Any) -> Self:
        sets = (choice.model_copy(update=values) for choice in self.sets)
        return self.model_copy(update={**values, "sets": tuple(dict.fromkeys(sets))})


class PlainRun(SetStudy):
    """The methods as they are, on a set that no benchmark's own run includes."""

    metrics = ()
    kinds = tuple(Kind)

    def measure(self, subject: "Subject") -> Findings:
        yield subject.task([subject.evaluate(name) for name in subject.methods])


@dataclass(eq=False)
class StudyUnit(Unit):
    study: SetStudy
    choice: SetChoice
    path: Path

    def work(self) -> Outcome:
        task, subject = self.task, Subject(self)
        try:
            outcome = outcome_of(self.study.measure(subject))
        except Exception as error:
            where = task.experiment.benchmark, task.edition
            return self.study.not_measured(error, self.choice, self.path, where, task.keeps_going)
        reused = (each.files_read for each in self.reuses.values() if each)
        outcome.lasts, outcome.files_read = subject.lasts, dict(ChainMap(task.files_read(), *reused))
        return outcome


class _Recorded:
    """Stands in for a method whose fits the run has made already, and gives their scores again."""

    def __init__(self, outcomes: Mapping[Fit, Outcome], seed: int) -> None:
        self._by_fold = {fit.fold: (fit, outcome) for fit, outcome in outcomes.items() if fit.seed == seed}
        first, outcome = next(iter(self._by_fold.values()))
        self._fold_of, self.model, self.checksums = first.task.whole.fold_of, outcome.model, outcome.checksums

    def fit(self, train: DecisionSet) -> Self:
        (held_out,) = self._by_fold.keys() - {self._fold_of.get(decision.group) for decision in train.decisions}
        fit, outcome = self._by_fold[held_out]
        self._rows = iter(fit.rows(outcome))
        return self

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        return list(islice(self._rows, len(queries)))


@dataclass
class Evaluated:
    """One method after cross-validation. Where it was not run, `run` says why and the rest is empty."""

    run: MethodRun
    held_out: list[HeldOut] = field(default_factory=list)
    """For each decision, one for each seed."""
    measures: dict[str, Measures] = field(default_factory=dict)
    """By decision, averaged over the seeds."""


class Subject:
    """The decision set under study: its folds and methods, and the records that a study makes of it."""

    def __init__(self, unit: StudyUnit) -> None:
        self.plan = plan = unit.task
        self.study, self.choice, self._reuses = unit.study.study, unit.choice, unit.reuses
        self.reason = joined([plan.task.differs_from_paper, unit.study.differs_from_paper])
        self.methods, self.choices, self.experiment = plan.methods, plan.choices, plan.experiment
        self.validation = plan.whole
        self.comparison = Comparison(self.validation, self.choices.seeds, self.experiment.bootstrap)
        self.decisions = self.validation.scored
        self.lasts = True
        """False once a method was not run for a reason that may pass, such as a download that failed."""

    def maker(self, method: str) -> Maker:
        return partial(self.plan.make, method)

    def evaluate(self, name: str, make: Maker | None = None, over: Iterable[Comparison] = ()) -> Evaluated:
        """Cross-validate the method of that name, or else `make`'s. `over` gives parts of the set to use instead.

        By name alone, the scores may be those of a benchmark's own fits. To look into the fitted methods, give `make`.
        """
        parts, clock = list(over) or [self.comparison], time.perf_counter()
        recorded = {} if make or over else self._recorded(name)
        make = partial(_Recorded, recorded) if recorded else make or self.maker(name)
        may_pass = self.experiment.neural
        try:
            make(self.choices.seeds[0])  # What cannot even be made is ruled out by the config or the installation.
            may_pass = True
            for part in parts:
                part.add(name, make)
        except NotAvailable as error:
            self.lasts &= not may_pass
            return Evaluated(MethodRun(name=name, not_run=str(error)))
        held_out = [each for part in parts for each in part.held_out[name]]
        method = held_out[0].method
        seconds = round(time.perf_counter() - clock + sum(each.seconds for each in recorded.values()), 2)
        run = MethodRun(name=name, model=method.model, seconds=seconds, checksums=getattr(method, "checksums", {}))
        run.caveat = for_method(self.choices.caveats, name) or ""
        return Evaluated(run, held_out, {key: row for part in parts for key, row in part.measures[name].items()})

    def _recorded(self, name: str) -> dict[Fit, Outcome]:
        """Return the outcome of each of the method's fits, if the run has them all."""
        fits = self.plan.fits(name, self.choices.seeds) if name in self.plan.to_fit else []
        found = {fit: outcome for fit in fits if (outcome := self._reuses.get(fit.scores_key))}
        return found if len(found) == len(fits) else {}

    def by_slice(self) -> dict[str, Comparison]:
        """Return an empty comparison for each slice by itself, on the folds of the whole."""
        whole, parts = self.validation.decision_set, {}
        if not all(decision.slice for decision in self.decisions):
            raise TabAgentError("every decision needs a 'slice' that names its agent")
        for name in sorted({str(decision.slice) for decision in self.decisions}):
            validation = replace(self.validation, decision_set=whole.with_decisions(in_slice(whole.decisions, name)))
            if len(validation.folds) < 2:
                raise TabAgentError(f"the slice {name!r} lies in one fold, so nothing is left to train on")
            parts[name] = Comparison(validation, self.choices.seeds, self.experiment.bootstrap)
        return parts

    def bootstrap(
        self, statistics: Callable[[Floats], Mapping[Any, float]], decisions: Iterable[Decision]
    ) -> dict[Any, Estimate]:
        """Estimate statistics that are given how often each of these decisions is in a sample."""
        return bootstrap_statistics(statistics, [each.group for each in decisions], self.experiment.bootstrap)

    def task(self, methods: Sequence[Evaluated]) -> TaskResult:
        ran = [each for each in methods if each.measures]
        task = self.plan.result([each.run for each in methods], {each.run.name: {None: each.measures} for each in ran})
        return task.model_copy(update={"study": self.study, "reason": self.reason})

    def row(self, slice_name: str, run: MethodRun | str, metric: str, value: Estimate | float | None) -> Measurement:
        run = MethodRun(name=run) if isinstance(run, str) else run
        row = Measurement(
            study=self.study,
            benchmark=self.experiment.benchmark,
            edition=self.plan.edition,
            decision=self.plan.task.name,
            slice=slice_name,
            method=run.name,
            model=run.model,
            metric=metric,
            reason=run.not_run or (QUOTED if run.caveat == QUOTED else departures(self.reason, run)),
            protocol=self.plan.task.protocol,
            data_sha256=self.plan.checksums[None],
        )
        return row if value is None else with_value(row, value, self.experiment.bootstrap.interval)

    def rows(self, slice_name: str, run: MethodRun | str, values: Mapping[str, Any]) -> Iterator[Measurement]:
        return (self.row(slice_name, run, metric, value) for metric, value in values.items())


def read_study(path: Path) -> Study | None:
    """Read a study's config. Returns None if the file describes a benchmark."""
    given = read_yaml(path)
    if not isinstance(given, dict) or "study" not in given:
        return None
    if (name := str(given["study"])) not in STUDIES:
        raise TabAgentError(f"{path}: study: unknown study {name!r}{suggestion(name, STUDIES)}")
    return validate(resolve_name(f"{__package__}.{STUDIES[name]}"), given, path)


def outcome_of(findings: Iterable[TaskResult | Measurement]) -> Outcome:
    found = list(findings)
    tasks = [each for each in found if isinstance(each, TaskResult)]
    return Outcome(tasks=tasks, measurements=[each for each in found if isinstance(each, Measurement)])


def with_value(row: Measurement, value: Estimate | float, interval: str) -> Measurement:
    found = Interval.of(value, interval) if isinstance(value, Estimate) else Interval(float(value))
    if not math.isfinite(found.value):
        return row.model_copy(update={"reason": "undefined on these decisions"})
    return row.model_copy(update={"value": found.value, "ci_low": found.low, "ci_high": found.high})


def in_slice(decisions: Iterable[Decision], name: str) -> list[Decision]:
    return [decision for decision in decisions if name in (WHOLE, decision.slice)]


def slice_names(decisions: Iterable[Decision]) -> list[str]:
    return [WHOLE, *sorted({decision.slice for decision in decisions if decision.slice} - {WHOLE})]


def set_apart(decision: DecisionResult, slice_name: str, **changes: Any) -> DecisionResult:
    """Copy a decision's result so that it counts in this slice, and no second time in the whole."""
    return decision.model_copy(
        update={"id": f"{slice_name}:{decision.id}", "slice": slice_name, "apart": True} | changes
    )
