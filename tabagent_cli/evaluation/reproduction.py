"""What `tabagent reproduce` runs: benchmarks, then studies on their data."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

from tabagent_cli.base.errors import NotAvailable, TabAgentError, suggestion
from tabagent_cli.base.reading import override_keys, with_overrides
from tabagent_cli.benchmarks import Edition, Report, Task
from tabagent_cli.evaluation.config import (
    ALL,
    DecisionSettings,
    Experiment,
    config_paths,
    known_methods,
    shipped_configs,
)
from tabagent_cli.evaluation.draft import StudyDraft
from tabagent_cli.evaluation.methods import spelled_out
from tabagent_cli.evaluation.plan import Job, Plan, Work, benchmark_jobs, describe_failure, own_set_job, work_of
from tabagent_cli.evaluation.registry import ORACLE
from tabagent_cli.evaluation.results import Measurement, TaskResult
from tabagent_cli.evaluation.studies.study import WHOLE, SetChoice, SetStudy, Study, Subject, read_study
from tabagent_cli.evaluation.units import Outcome, Unit, asks_an_llm, fingerprint, local_models, names_users_code


@dataclass(frozen=True)
class Request:
    name: str
    overrides: Sequence[str] = ()
    methods: Sequence[str] = ()
    decisions: Sequence[str] = ()
    edition: Edition | None = None
    quick: bool = False
    neural: bool = False

    def jobs(self, report: Report) -> list[Job]:
        switches: dict[str, Any] = {"edition": self.edition, "quick": self.quick, "neural": self.neural}
        return benchmark_jobs(self.name, self.overrides, self.methods, self.decisions, report, **switches)


def work_of_request(request: Request, report: Report) -> Work:
    studies = _studies(request)
    if studies and request.name != ALL:
        ((path, study),) = studies.items()
        studies[path], request = _adjusted(study, request)
        jobs = []
    else:
        jobs = request.jobs(report)
    layout = _StudyLayout(request, jobs, report)
    for path, study in studies.items():
        layout.add(study, path)
    return layout.work


def _studies(request: Request) -> dict[Path, Study]:
    shipped = shipped_configs("studies")
    if request.name == ALL:
        paths = [] if request.quick or request.methods or request.decisions else list(shipped.values())
    elif request.name in shipped:
        paths = [shipped[request.name]]
    else:
        paths = config_paths(request.name, also_known=shipped)
    return {path: study for path in paths if (study := read_study(path))}


def _adjusted(study: Study, request: Request) -> tuple[Study, Request]:
    """The study with the options that are meant for it, and the request with those that are left for its sources."""
    if request.quick or request.decisions:
        raise TabAgentError(f"{request.name} is a study, which takes no --quick or --decision; use --set to change it")
    for_sources = []
    for override in request.overrides:
        key = override_keys(override)[0]
        is_of_source = override_keys(spelled_out(override))[0] in Experiment.model_fields
        if isinstance(study, SetStudy) and key not in type(study).model_fields and is_of_source:
            for_sources.append(override)
        else:
            study = _everywhere(with_overrides(study, [override]), key)
    if request.methods:
        study = _everywhere(with_overrides(study, [f"methods={list(known_methods(request.methods))}"]), "methods")
    return study, replace(request, overrides=for_sources, methods=(), neural=request.neural or bool(request.methods))


def _everywhere(study: Study, key: str) -> Study:
    """Methods or seeds from the command line hold for every set."""
    if not isinstance(study, SetStudy) or key not in ("methods", "seeds"):
        return study
    sets = (choice.model_copy(update={key: getattr(study, key)}) for choice in study.sets)
    return study.model_copy(update={"sets": tuple(dict.fromkeys(sets))})


@dataclass(frozen=True)
class _OnOneSet:
    """A study of one set is one unit, because most studies look into their fitted methods."""

    study: SetStudy
    choice: SetChoice
    path: Path
    one_of_many: bool

    def unit(self, plan: Plan) -> Unit:
        study, job = self.study, plan.job
        config = study.model_dump(exclude={"sets"}), self.choice, job.experiment.model_dump(exclude={"data"})
        task = job.benchmark.edition, plan.task.name, plan.task.protocol, plan.task.differs_from_paper
        key = fingerprint(plan.parts[0].fingerprint, config, local_models(plan.choices), task)
        label = f"{study.study}: {job.experiment.benchmark}"
        users_code = names_users_code(config)
        stays_here = users_code or study.is_timed or asks_an_llm(config)
        return Unit(key, label, plan, self.measured, stays_here=stays_here, has_users_code=users_code)

    def measured(self, plan: Plan) -> Outcome:
        subject = Subject(self.study.study, self.choice, plan, self.study.differs_from_paper)
        try:
            outcome = _found(self.study.measure(subject))
        except Exception as error:
            return self.not_measured(error, plan.job)
        outcome.lasts = subject.lasts and not self.study.is_timed
        return outcome

    def not_measured(self, error: Exception, job: Job | None) -> Outcome:
        source, reason, failure = self.choice.source, str(error), ""
        if not isinstance(error, NotAvailable):
            if not self.one_of_many:
                raise TabAgentError(f"{self.path}: {source}: {error}") if isinstance(error, TabAgentError) else error
            reason, failure = f"failed: {describe_failure(error)}", f"{source}: {describe_failure(error)}"
        benchmark, edition = (job.experiment.benchmark, job.benchmark.edition) if job else (Path(source).stem, "no")
        where = {"benchmark": benchmark, "edition": edition}
        blank = {"decision": self.choice.decision or "", "slice": WHOLE, "method": "", "metric": ""}
        row = Measurement.model_validate({"study": self.study.study, "reason": reason, **where, **blank})
        return Outcome(measurements=[row], failure=failure, lasts=False)


def _found(findings: Iterable[TaskResult | Measurement]) -> Outcome:
    found = list(findings)
    tasks = [each for each in found if isinstance(each, TaskResult)]
    return Outcome(tasks=tasks, measurements=[each for each in found if isinstance(each, Measurement)])


class _StudyLayout:
    def __init__(self, request: Request, jobs: Sequence[Job], report: Report) -> None:
        self._request, self.work, self._report = request, work_of(jobs), report
        self._jobs = {job.place.stem: job for job in jobs}

    def add(self, study: Study, path: Path) -> None:
        self.work.draft.configs.append(study.model_dump(mode="json"))
        is_all = self._request.name == ALL
        draft = StudyDraft(study=study.study, parts=[_found(study.standalone())], needs_a_result=False)
        if isinstance(study, SetStudy):
            draft.parts += [self._part(_OnOneSet(study, choice, path, is_all)) for choice in study.sets]
            draft.needs_a_result = not is_all
        self.work.draft.studies.append(draft)

    def _part(self, part: _OnOneSet) -> str | Outcome:
        job = None
        try:
            job = self._job(part.choice.source)
            unit = part.unit(self._plan(part.study, part.choice, job))
        except Exception as error:
            return part.not_measured(error, job)
        self.work.units[unit.key] = unit
        return unit.key

    def _job(self, source: str) -> Job:
        if source not in self._jobs:
            if source not in shipped_configs() and Path(source).is_dir():
                job = own_set_job(Path(source), DecisionSettings(), self._request.overrides)
                if self._request.neural:
                    job = replace(job, experiment=job.experiment.model_copy(update={"neural": True}))
            elif source == ALL:
                raise TabAgentError("a source is one benchmark or one folder")
            else:
                (job,) = replace(self._request, name=source).jobs(self._report)
            self.work.describe(job)
            self._jobs[source] = job
        return self._jobs[source]

    def _plan(self, study: SetStudy, choice: SetChoice, job: Job) -> Plan:
        task = replace(_task(choice, job), apart={})
        kind = job.experiment.choices(task.name, job.benchmark.edition, task.protocol).kind or task.decisions.kind
        if kind not in study.kinds:
            raise TabAgentError(f"{task.name} is a {kind} decision, and this study needs {' or '.join(study.kinds)}")
        own: dict[str, Any] = {"methods": choice.methods or study.methods, "seeds": choice.seeds or study.seeds}
        if ORACLE in own["methods"]:
            raise TabAgentError(f"methods: {ORACLE} is a bound, which a study cannot fit")
        if study.metrics:
            own["metrics"] = study.metrics
        experiment = reduce(Experiment.everywhere, own, job.experiment.model_copy(update=own))
        return Plan(replace(job, experiment=experiment), task)


def _task(choice: SetChoice, job: Job) -> Task:
    benchmark = job.benchmark
    if job.failure:
        raise NotAvailable(f"failed: {job.failure}")
    tasks = {task.name: task for task in benchmark.tasks if task.protocol == "strict"}
    tasks |= {task.name: task for task in benchmark.tasks if task.protocol == choice.protocol} | benchmark.for_studies
    name = choice.decision or next(iter(tasks), "")
    if reason := (benchmark.missing | benchmark.missing_for_studies).get(name):
        raise NotAvailable(reason)
    if name not in tasks:
        raise TabAgentError(f"unknown decision {name!r}{suggestion(name, tasks)}")
    return tasks[name]
