"""One task with its folds, metrics and methods settled.

An experiment together with its data.
Lay jobs out as units, and record what cannot be run.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from tabagent_cli.base.errors import NotAvailable, TabAgentError, suggestion
from tabagent_cli.benchmarks import Benchmark, Report, Source, Task
from tabagent_cli.decisions import DECISIONS, DecisionSet, Kind, Method, read_set, set_checksum
from tabagent_cli.evaluation.config import (
    ALL,
    Choices,
    DecisionSettings,
    Experiment,
    config_paths,
    for_method,
    read_experiment,
)
from tabagent_cli.evaluation.draft import Draft, Fit, TaskDraft
from tabagent_cli.evaluation.methods import MethodSettings, default_methods
from tabagent_cli.evaluation.metrics import DEFAULT_METRICS, metric_named
from tabagent_cli.evaluation.registry import METHODS, ORACLE
from tabagent_cli.evaluation.results import DecisionResult, MethodRun, TaskResult
from tabagent_cli.evaluation.runner import CrossValidation, Measures, fold_of_groups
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
from tabagent_cli.schema.card_files import read_card

GIVEN_CARD = (
    "tabagent read the given card in every fold. If that card was discovered on this set, the score is optimistic;"
    " --method tabagent-discovered discovers one inside each fold."
)


@dataclass(frozen=True)
class Job:
    experiment: Experiment
    benchmark: Benchmark
    place: Path
    """The file to name in an error."""
    one_of_many: bool = False
    """Whether a failure is recorded, so that the other jobs go on, and not raised."""
    failure: str = ""
    """Why the data could not be loaded."""

    def as_failure(self, error: Exception) -> str:
        if not self.one_of_many:
            raise error
        return describe_failure(error)


def describe_failure(error: Exception) -> str:
    return str(error) if isinstance(error, TabAgentError) else f"{type(error).__name__}: {error}"


def benchmark_jobs(
    name: str,
    overrides: Sequence[str] = (),
    methods: Sequence[str] = (),
    decisions: Sequence[str] = (),
    report: Report = lambda *_: None,
    **switches: Any,
) -> list[Job]:
    """`switches` are top-level keys of the configs, such as `edition`. One that is off leaves the config's own."""
    chosen = {key: value for key, value in switches.items() if value}
    experiments = {
        path: read_experiment(path, overrides).with_methods(methods).model_copy(update=chosen)
        for path in config_paths(name)
    }
    if decisions:
        experiments = _with_only(decisions, experiments)
    return [_loaded(experiment, path, name == ALL, report) for path, experiment in experiments.items()]


def own_set_job(
    folder: Path,
    settings: DecisionSettings,
    overrides: Sequence[str] = (),
    methods: Sequence[str] = (),
    card: Path | None = None,
) -> Job:
    experiment = Experiment(benchmark=folder.resolve().name, **settings.given).overridden(overrides)
    decision_set = read_set(folder, experiment.kind)
    task = Task(decision_set.kind.value, decision_set, differs_from_paper="your own data")
    if card:
        experiment = experiment.model_copy(update={"card": read_card(card, decision_set)})
    benchmark = Benchmark("own", [task], notes=[GIVEN_CARD] if card else [])
    return Job(experiment.with_methods(methods), benchmark, folder / DECISIONS)


def _loaded(experiment: Experiment, path: Path, one_of_many: bool, report: Report) -> Job:
    empty = Job(experiment, Benchmark(experiment.edition or "no", []), path, one_of_many)
    try:
        report(f"Loading {experiment.benchmark}", 0, None)
        benchmark = Source(experiment.benchmark, experiment.data, path).load(experiment.edition, report)
        known = [*(task.name for task in benchmark.tasks), *benchmark.missing]
        for name in experiment.decisions:
            if name not in known:
                raise TabAgentError(f"{path}: decisions: unknown decision {name!r}{suggestion(name, known)}")
    except Exception as error:
        return Job(experiment, empty.benchmark, path, one_of_many, empty.as_failure(error))
    return Job(experiment, benchmark, path, one_of_many)


def _with_only(names: Sequence[str], experiments: dict[Path, Experiment]) -> dict[Path, Experiment]:
    """A config that lists no decisions stands for any; one that lists none of these is left out."""
    listed = {path: each.decisions or dict.fromkeys(names, DecisionSettings()) for path, each in experiments.items()}
    known = [name for decisions in listed.values() for name in decisions]
    for name in names:
        if name not in known:
            raise TabAgentError(f"--decision: unknown decision {name!r}{suggestion(name, known)}")
    return {
        path: experiment.model_copy(update={"decisions": kept})
        for path, experiment in experiments.items()
        if (kept := {name: settings for name, settings in listed[path].items() if name in names})
    }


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


@dataclass
class Work:
    """All of it is laid out before anything is fitted, so that a mistake shows at once."""

    draft: Draft = field(default_factory=Draft)
    units: dict[str, Unit] = field(default_factory=dict)
    """By key. Two protocols often differ for only some methods, and the others then run once."""

    def describe(self, job: Job) -> None:
        self.draft.notes += [f"{job.experiment.benchmark}: {note}" for note in job.benchmark.notes]
        self.draft.configs.append(job.experiment.model_dump(mode="json"))


def work_of(jobs: Sequence[Job]) -> Work:
    work = Work()
    for job in jobs:
        work.describe(job)
        work.draft.benchmarks.append(job.experiment.benchmark)
        wanted, tasks = job.experiment.decisions, work.draft.tasks
        if job.failure:
            tasks += [_not_run(job, name, "strict", failure=job.failure) for name in wanted or [""]]
        for name, reason in job.benchmark.missing.items():
            if name in wanted or not wanted:
                tasks.append(_not_run(job, name, "strict", reason))
        for task in job.benchmark.tasks:
            if task.name in wanted or not wanted:
                try:
                    tasks.append(Plan(job, task).draft(work.units))
                except Exception as error:
                    tasks.append(_not_run(job, task.name, task.protocol, failure=job.as_failure(error)))
    return work


def _not_run(job: Job, decision: str, protocol: str, reason: str = "", failure: str = "") -> TaskDraft:
    choices = job.experiment.choices(decision, job.benchmark.edition, protocol)
    task = TaskResult(
        benchmark=job.experiment.benchmark,
        edition=job.benchmark.edition,
        protocol=protocol,
        name=decision,
        kind=None,
        reason=reason or f"failed: {failure}",
        metrics=list(choices.metrics),
        methods=[MethodRun(name=name) for name in methods_to_list(job.experiment, choices, None)],
        bootstrap=job.experiment.bootstrap,
    )
    return TaskDraft(task=task, failure=failure)
