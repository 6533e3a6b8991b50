"""One task with its folds, metrics and methods settled."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

from tabagent_cli.benchmarks import Benchmark, Task
from tabagent_cli.decisions import DecisionSet, Kind, Method
from tabagent_cli.decisions.storage import set_checksum
from tabagent_cli.errors import NotAvailable, TabAgentError
from tabagent_cli.evaluation.config import Choices, Experiment, for_method
from tabagent_cli.evaluation.draft import Fit, TaskDraft
from tabagent_cli.evaluation.folds import fold_of_groups
from tabagent_cli.evaluation.jobs import Job
from tabagent_cli.evaluation.methods import MethodSettings, default_methods
from tabagent_cli.evaluation.metrics import DEFAULT_METRICS, metric_named
from tabagent_cli.evaluation.registry import METHODS, ORACLE
from tabagent_cli.evaluation.results import DecisionResult, MethodRun, TaskResult
from tabagent_cli.evaluation.runner import CrossValidation, Measures
from tabagent_cli.evaluation.units import (
    Outcome,
    Unit,
    asks_an_llm,
    code_version,
    fingerprint,
    local_models,
    names_users_code,
)
from tabagent_cli.evaluation.views import Limited

NEURAL_IS_OFF = "neural methods take hours on a CPU; add --neural, or name one with --method"


@dataclass(frozen=True)
class _Part:
    """The task's whole set, or one slice that is cross-validated apart."""

    slice: str | None
    validation: CrossValidation
    checksum: str
    fingerprint: str
    """Of all that decides a unit on this part, apart from its method and its fold."""


class Plan:
    def __init__(self, job: Job, task: Task) -> None:
        self.job, self.task = job, task
        with self._naming_errors():
            self.choices = job.experiment.choices(task.name, job.benchmark.edition, task.protocol)
            self.kind = self.choices.kind or task.decisions.kind
            names = self.choices.metrics or DEFAULT_METRICS[self.kind]
            self.metrics = {name: metric_named(name, self.kind) for name in names}
            self.parts = [self._part(*named) for named in [(None, task.decisions), *task.apart.items()]]
        self.methods = methods_to_list(job.experiment, self.choices, self.kind)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets this task alone, and lays it out again."""
        return Plan, (replace(self.job, benchmark=Benchmark(self.job.benchmark.edition, [])), self.task)

    def draft(self, units: dict[str, Unit]) -> TaskDraft:
        """Adds the task's units to `units`."""
        runs, fits, measures = [], {}, {}
        for name in self.methods:
            run = MethodRun(name=name, caveat=for_method(self.choices.caveats, name) or "")
            if name == ORACLE:
                with self._naming_errors():
                    run.model, measures[name] = "the held-out labels", [part.validation.oracle() for part in self.parts]
            elif METHODS[name].cost == "neural" and not self.job.experiment.neural:
                run = MethodRun(name=name, not_run=NEURAL_IS_OFF)
            else:
                fits[name] = list(self._fits(name, units))
            runs.append(run)
        return TaskDraft(task=self.result(runs, measures), fits=fits)

    def result(self, runs: list[MethodRun], measures: dict[str, list[dict[str, Measures]]]) -> TaskResult:
        """`measures` has, for each method that ran and each part, the measures by decision."""
        whole = self.parts[0]
        return TaskResult(
            benchmark=self.job.experiment.benchmark,
            edition=self.job.benchmark.edition,
            protocol=self.task.protocol,
            name=self.task.name,
            kind=self.kind,
            reason=self.task.differs_from_paper,
            metrics=list(self.metrics),
            methods=runs,
            bootstrap=self.job.experiment.bootstrap,
            data_sha256=whole.checksum,
            unscored=len(whole.validation.decision_set.decisions) - len(whole.validation.scored),
            decisions=[
                decision
                for number, part in enumerate(self.parts)
                for decision in self._decisions(part, {name: by_part[number] for name, by_part in measures.items()})
            ],
        )

    def _part(self, slice_name: str | None, decision_set: DecisionSet) -> _Part:
        if decision_set.kind is not self.kind:
            decision_set = DecisionSet.build(decision_set.candidates, decision_set.decisions, self.kind)
        folds = fold_of_groups(decision_set, self.job.experiment.folds)
        validation = CrossValidation(decision_set, folds, self.metrics, self.choices.cost_weight)
        checksum, cost_weight = set_checksum(decision_set), self.choices.cost_weight
        inputs = code_version(), checksum, self.kind, decision_set.masked, folds, list(self.metrics), cost_weight
        return _Part(slice_name, validation, checksum, fingerprint(*inputs))

    def make(self, name: str, seed: int) -> Method:
        method, view = METHODS[name].make(self.choices, seed), for_method(self.choices.views, name)
        return Limited(method, view) if view else method

    def _fits(self, name: str, units: dict[str, Unit]) -> Iterator[Fit]:
        entry, view = METHODS[name], for_method(self.choices.views, name)
        seeds = self.choices.seeds if entry.seeded and not self.job.experiment.quick else self.choices.seeds[:1]
        settings = MethodSettings(**{key: getattr(self.choices, key) for key in MethodSettings.model_fields})
        label = f"{self.job.experiment.benchmark}: {self.task.name}: {name}"
        given = {seed: entry.arguments(settings, seed) for seed in seeds}
        made_from = {seed: fingerprint(entry.target, each, local_models(each), view) for seed, each in given.items()}
        users_code = names_users_code(given)
        stays_here = users_code or asks_an_llm(given)
        for number, part in enumerate(self.parts):
            family = fingerprint(part.fingerprint, made_from[seeds[0]])
            for fold, seed in product(part.validation.folds, seeds):
                key = fingerprint(part.fingerprint, made_from[seed], fold)
                work = partial(Plan._fit, name=name, part=number, fold=fold, seed=seed)
                units.setdefault(key, Unit(key, label, self, work, family, stays_here, users_code))
                yield Fit(key=key, fold=fold, apart=part.slice)

    def _fit(self, name: str, part: int, fold: int, seed: int) -> Outcome:
        validation = self.parts[part].validation
        train, test = validation.split(fold)
        try:
            with self._naming_errors():
                try:
                    method = self.make(name, seed)
                    model, held_out = method.model, validation.score(method.fit(train), train, test)
                    return Outcome(model=model, measures=[validation.measure(each.scored) for each in held_out])
                except NotAvailable as error:
                    return Outcome(not_run=str(error), lasts=False)
        except Exception as error:
            return Outcome(failure=self.job.as_failure(error), lasts=False)

    def _decisions(self, part: _Part, measures: dict[str, dict[str, Measures]]) -> Iterator[DecisionResult]:
        scored = part.validation.scored
        ids, groups = {each.id: each.id for each in scored}, {each.group: each.group for each in scored}
        if self.job.experiment.conceal_ids:
            ids, groups = _numbered("d", ids), _numbered("g", groups)
        for decision in scored:
            yield DecisionResult(
                id=f"{part.slice}:{ids[decision.id]}" if part.slice else ids[decision.id],
                group=groups[decision.group],
                slice=part.slice or decision.slice,
                fold=part.validation.fold_of[decision.group],
                scores={method: by_id[decision.id] for method, by_id in measures.items()},
                apart=part.slice is not None,
            )

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except TabAgentError as error:
            raise TabAgentError(f"{self.job.place}: {self.task.name}: {error}") from None


def methods_to_list(experiment: Experiment, choices: Choices, kind: Kind | None) -> list[str]:
    """The methods that get cells. A quick run leaves the others out altogether."""
    names = choices.methods or (default_methods(kind) if kind else ())
    return [name for name in names if not experiment.quick or name == ORACLE or METHODS[name].cost == "cheap"]


def _numbered(prefix: str, names: dict[str, str]) -> dict[str, str]:
    return {name: f"{prefix}{number:0{len(str(len(names)))}}" for number, name in enumerate(sorted(names))}
