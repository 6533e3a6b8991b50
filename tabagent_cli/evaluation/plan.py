"""Turn what a command asks for into a plan: load the data, draft the results, and list the units to compute.

All of it is settled before anything is fitted, so that a mistake shows at once.
"""

from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict

from tabagent_cli.base.errors import NotAvailable, TabAgentError, suggestion
from tabagent_cli.base.progress import Report, no_report
from tabagent_cli.base.reading import override_keys, with_overrides
from tabagent_cli.benchmarks import Benchmark, Edition, Protocol, Source, Task
from tabagent_cli.decisions import DECISIONS, read_set
from tabagent_cli.evaluation.collect import Draft, Outcome, StudyDraft, TaskDraft
from tabagent_cli.evaluation.config import (
    ALL,
    DecisionSettings,
    Experiment,
    config_paths,
    known_methods,
    read_experiment,
    shipped_configs,
)
from tabagent_cli.evaluation.methods import MethodSettings, spelled_out
from tabagent_cli.evaluation.own_methods import OwnMethod, load_own_method
from tabagent_cli.evaluation.registry import METHOD_NAMES
from tabagent_cli.evaluation.results import MethodRun, TaskResult
from tabagent_cli.evaluation.run_files import RunFile
from tabagent_cli.evaluation.studies.study import SetChoice, SetStudy, Study, outcome_of, read_study
from tabagent_cli.evaluation.units import TaskPlan, Unit, as_failure
from tabagent_cli.schema.card_files import read_card
from tabagent_cli.schema.guard import leak_warnings

OWN_EDITION, OWN_DATA = "own", "your own data"
GIVEN_CARD = (
    "tabagent read the given card in every fold. If that card was discovered on this set, the score is optimistic;"
    " --method tabagent-discovered discovers one inside each fold."
)


class _Parameters(BaseModel):
    model_config = ConfigDict(extra="allow")


class Request:
    """The options of `reproduce` or `eval`. Each `--set` option goes to whatever reads it, or else is refused."""

    def __init__(
        self,
        overrides: Sequence[str] = (),
        methods: Sequence[str] = (),
        decisions: Sequence[str] = (),
        edition: Edition | None = None,
        quick: bool = False,
        neural: bool = False,
        protocol: Protocol | None = None,
    ) -> None:
        self.overrides, self.decisions, self.quick, self.protocol = list(overrides), decisions, quick, protocol
        self.brought: dict[str, OwnMethod | RunFile] = {}
        self.methods = [self._method_name(text) for text in dict.fromkeys(methods)]
        self._switches = {"edition": edition, "quick": quick, "neural": neural or bool(methods)}
        self.refuse(["benchmark"], "a benchmark's name comes from its config or its folder")
        if methods:
            self.refuse(["methods"], "--method names the methods already")

    def refuse(self, keys: Container[str], why: str) -> None:
        """Refuse a `--set` option under one of these keys. `head.seed` always counts, as the seed of every method."""
        for override in self.overrides:
            if (path := override_keys(spelled_out(override)))[0] in keys and path != ["head", "seed"]:
                raise TabAgentError(f"--set {override.partition('=')[0]}: has no effect, since {why}")

    def switched(self, experiment: Experiment) -> Experiment:
        """Apply `--edition`, `--quick` and `--neural`. One that is not given leaves the config's own value."""
        return experiment.model_copy(update={key: value for key, value in self._switches.items() if value})

    def read(self, path: Path) -> Experiment:
        return self.switched(read_experiment(path, self.overrides))

    def benchmarks(self, paths: Sequence[Path]) -> dict[Path, Experiment]:
        """Read configs. Under `--decision`, one that lists other decisions only is left out."""
        experiments = {path: self.read(path).with_methods(self.methods) for path in paths}
        if not self.decisions:
            return experiments
        any_decision = dict.fromkeys(self.decisions, DecisionSettings())
        listed = {path: each.decisions or any_decision for path, each in experiments.items()}
        _check_decisions("--decision", self.decisions, [name for names in listed.values() for name in names])
        return {
            path: experiment.model_copy(update={"decisions": kept})
            for path, experiment in experiments.items()
            if (kept := {name: settings for name, settings in listed[path].items() if name in self.decisions})
        }

    def under_protocol(self, tasks: Sequence[Task]) -> list[Task]:
        """Apply `--protocol`. A decision that does not have that protocol keeps the one that it has."""
        chosen = {task.name for task in tasks if task.protocol == self.protocol}
        return [task for task in tasks if task.protocol == self.protocol or task.name not in chosen]

    def studies(self, studies: dict[Path, Study], with_benchmarks: bool) -> dict[Path, Study]:
        """Apply the options that are meant for the studies themselves, and keep the others for their sources."""
        if studies and (self.quick or self.decisions or self.protocol):
            name = next(iter(studies.values())).study
            refused = "--quick, --decision or --protocol"
            raise TabAgentError(f"{name} is a study, which takes no {refused}; use --set to change it")
        has_source = with_benchmarks or any(isinstance(study, SetStudy) for study in studies.values())
        for override in list(self.overrides):
            takers = [path for path, each in studies.items() if override_keys(override)[0] in type(each).model_fields]
            is_for_a_source = has_source and override_keys(spelled_out(override))[0] in Experiment.model_fields
            if not (takers or is_for_a_source):
                takers = list(studies)[:1]  # Which will refuse the key, and suggest one of its own.
            studies = studies | {path: studies[path].overridden(override) for path in takers}
            if takers and not (with_benchmarks and is_for_a_source):
                self.overrides.remove(override)
        if not with_benchmarks and all(getattr(study, "metrics", ()) for study in studies.values()):
            self.refuse(["metrics"], "this study has metrics of its own")
        return {path: study.with_methods(self.methods) if self.methods else study for path, study in studies.items()}

    def _method_name(self, text: str) -> str:
        """Resolve one `--method` to the name of its rows. A class or a run file is loaded into `brought`."""
        where, _, name = text.rpartition(":")
        if where and name.isidentifier():
            method: OwnMethod | RunFile = load_own_method(text, self._take_parameters(name))
        elif (file := where or text).endswith(".py"):
            raise TabAgentError(f"--method {text}: name the class too, as in {file}:MyMethod")
        elif text not in METHOD_NAMES and (Path(text).is_file() or Path(text).suffix in (".run", ".trec", ".txt")):
            name, method = Path(text).stem, RunFile.read(Path(text))
        else:
            return known_methods([text])[0]
        if name in METHOD_NAMES or name in self.brought:
            raise TabAgentError(f"--method {text}: there is another method named {name!r}; rename this one")
        self.brought[name] = method
        return name

    def _take_parameters(self, class_name: str) -> dict[str, Any]:
        own = [override for override in self.overrides if override_keys(override)[0] == class_name]
        self.overrides = [override for override in self.overrides if override not in own]
        parameters = with_overrides(_Parameters(), own).model_dump().get(class_name, {})
        if not isinstance(parameters, dict):
            raise TabAgentError(f"--set {class_name}: expected {class_name}.PARAMETER=VALUE")
        return parameters


def plan_evaluation(folder: Path, settings: DecisionSettings, request: Request, card: Path | None = None) -> "Plan":
    """Plan `eval`: the methods on one decision set."""
    request.refuse(["data", "edition", "sets"], "eval reads the set that it is given")
    plan = Plan(request, no_report)
    plan.add_benchmark(plan.load_folder(folder, settings, card))
    plan.refuse_unread_settings()
    return plan


def plan_reproduction(names: Sequence[str], request: Request, report: Report = no_report) -> "Plan":
    """Plan `reproduce`: the benchmarks that the names or paths stand for, and then the studies."""
    plan, shipped = Plan(request, report, keeps_going=ALL in names), shipped_configs("studies")
    paths = [path for name in names for path in ([shipped[name]] if name in shipped else config_paths(name, shipped))]
    studies = {path: study for path in paths if (study := read_study(path))}
    benchmarks = [path for path in paths if path not in studies]
    studies = request.studies(studies, with_benchmarks=bool(benchmarks))
    for path, experiment in request.benchmarks(benchmarks).items():
        plan.add_benchmark(plan.load(experiment, path))
    if ALL in names and not (request.quick or request.methods or request.decisions or request.protocol):
        studies = {path: study for path in shipped.values() if (study := read_study(path))} | studies
    for path, study in studies.items():
        plan.add_study(study, path)
    plan.refuse_unread_settings()
    return plan


class Loaded(NamedTuple):
    """A config with its data."""

    experiment: Experiment
    benchmark: Benchmark
    place: Path
    """The file to name in an error."""
    failure: str = ""
    """Why the data could not be loaded."""


class Plan:
    """The `units` to compute, and the `draft` of the results that their outcomes complete."""

    def __init__(self, request: Request, report: Report, keeps_going: bool = False) -> None:
        """If it `keeps_going`, as `reproduce all` does, a benchmark's failure is recorded and the others still run."""
        self.draft, self.units = Draft(), list[Unit]()
        self._request, self._report, self._keeps_going = request, report, keeps_going
        self._loaded: dict[Path, Loaded] = {}
        self._read_keys: set[str] = set()

    def load(self, experiment: Experiment, path: Path) -> Loaded:
        try:
            self._report(f"Loading {experiment.benchmark}", 0, None)
            if experiment.sets:
                benchmark = _own_sets(experiment, path.parent)
            else:
                benchmark = Source(experiment.benchmark, experiment.data, path).load(experiment.edition, self._report)
            known = [*(task.name for task in benchmark.tasks), *benchmark.missing]
            _check_decisions(f"{path}: decisions", experiment.decisions, known)
        except Exception as error:
            failure = as_failure(error, self._keeps_going)
            return self._noted(Loaded(experiment, Benchmark(experiment.edition or "no", []), path, failure))
        return self._noted(Loaded(experiment, benchmark, path))

    def load_folder(self, folder: Path, settings: DecisionSettings, card: Path | None = None) -> Loaded:
        experiment = Experiment(benchmark=folder.resolve().name, **settings.given).overridden(self._request.overrides)
        decision_set = read_set(folder, experiment.kind)
        if card:
            experiment = experiment.model_copy(update={"card": read_card(card, decision_set)})
        task = Task(decision_set.kind.value, decision_set, differs_from_paper=OWN_DATA)
        notes = [*([GIVEN_CARD] if card else []), *leak_warnings(decision_set, experiment.card)]
        _check_decisions(f"{folder}: decisions", experiment.decisions, [task.name])
        experiment = self._request.switched(experiment).with_methods(self._request.methods)
        return self._noted(Loaded(experiment, Benchmark(OWN_EDITION, [task], notes=notes), folder / DECISIONS))

    def add_benchmark(self, loaded: Loaded) -> None:
        experiment, benchmark, place, failure = loaded
        wanted, tasks = experiment.decisions, self.draft.tasks
        if experiment.benchmark in self.draft.benchmarks:
            raise TabAgentError(f"{place}: another config is named {experiment.benchmark!r} too; run them apart")
        self.draft.benchmarks.append(experiment.benchmark)
        if failure:
            tasks += [_not_run(loaded, name, "strict", failure=failure) for name in wanted or [""]]
        for name, reason in benchmark.missing.items():
            if name in wanted or not wanted:
                tasks.append(_not_run(loaded, name, "strict", reason))
        for task in self._request.under_protocol(
            [task for task in benchmark.tasks if task.name in wanted or not wanted]
        ):
            try:
                draft, fits = self._task_plan(loaded, task).draft()
            except Exception as error:
                draft, fits = _not_run(loaded, task.name, task.protocol, "", as_failure(error, self._keeps_going)), []
            tasks.append(draft)
            self.units += fits

    def add_study(self, study: Study, path: Path) -> None:
        self.draft.configs.append(study.model_dump(mode="json"))
        draft = StudyDraft(study=study.study, parts=[outcome_of(study.standalone())], needs_a_result=False)
        if isinstance(study, SetStudy):
            draft.parts += [self._study_part(study, choice, path) for choice in study.sets]
            draft.needs_a_result = not self._keeps_going
            self._read_keys.update(study.reads)
        self.draft.studies.append(draft)

    def refuse_unread_settings(self) -> None:
        """Refuse a `--set` option that none of the planned methods reads, unless there is worse to report."""
        if self.units and not any(loaded.failure for loaded in self._loaded.values()):
            unread = MethodSettings.model_fields.keys() - self._read_keys
            self._request.refuse(unread, "no method that runs here reads it")

    def _noted(self, loaded: Loaded) -> Loaded:
        self._loaded[loaded.place] = loaded
        self.draft.notes += [f"{loaded.experiment.benchmark}: {note}" for note in loaded.benchmark.notes]
        self.draft.configs.append(loaded.experiment.model_dump(mode="json"))
        return loaded

    def _task_plan(self, loaded: Loaded, task: Task, fits_methods: bool = True) -> TaskPlan:
        experiment, benchmark, place, _ = loaded
        planned = TaskPlan(experiment, benchmark.edition, task, place, self._request.brought, self._keeps_going)
        self._read_keys.update(key for name in planned.to_fit if fits_methods for key in planned.entry(name).reads)
        return planned

    def _study_part(self, study: SetStudy, choice: SetChoice, path: Path) -> str | Outcome:
        """Return the key of the unit that studies this set, or why there is none."""
        where = Path(choice.source).stem, "no"
        try:
            loaded = self._source(choice.source)
            where = loaded.experiment.benchmark, loaded.benchmark.edition
            experiment, task = study.experiment_for(choice, loaded.experiment), _studied_task(choice, loaded)
            kind = experiment.choices(task.name, where[1], task.protocol).kind or task.decisions.kind
            if kind not in study.kinds:
                needed = " or ".join(study.kinds)
                raise TabAgentError(f"{task.name} is a {kind} decision, and this study needs {needed}")
            planned = self._task_plan(loaded._replace(experiment=experiment), task, study.fits_methods)
            self.units.append(study.unit(choice, planned, path))
        except Exception as error:
            return study.not_measured(error, choice, path, where, self._keeps_going)
        return self.units[-1].key

    def _source(self, source: str) -> Loaded:
        if source == ALL:
            raise TabAgentError("a source is one benchmark or one folder")
        if source not in shipped_configs() and (folder := Path(source)).is_dir():
            return self._loaded.get(folder / DECISIONS) or self.load_folder(folder, DecisionSettings())
        (path,) = config_paths(source)
        return self._loaded.get(path) or self.load(self._request.read(path), path)


def _own_sets(experiment: Experiment, beside: Path) -> Benchmark:
    tasks, notes = [], []
    for name, folder in experiment.sets.items():
        choices = experiment.choices(name, OWN_EDITION, "strict")
        tasks.append(Task(name, read_set(beside / Path(folder).expanduser(), choices.kind), "strict", OWN_DATA))
        notes += [f"{name}: {warning}" for warning in leak_warnings(tasks[-1].decisions, choices.card)]
    return Benchmark(OWN_EDITION, tasks, notes=notes)


def _check_decisions(place: str, names: Iterable[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            raise TabAgentError(f"{place}: unknown decision {name!r}{suggestion(name, known)}")


def _studied_task(choice: SetChoice, loaded: Loaded) -> Task:
    benchmark = loaded.benchmark
    if loaded.failure:
        raise NotAvailable(f"failed: {loaded.failure}")
    tasks = {task.name: task for task in benchmark.tasks if task.protocol == "strict"}
    tasks |= {task.name: task for task in benchmark.tasks if task.protocol == choice.protocol} | benchmark.for_studies
    name = choice.decision or next(iter(tasks), "")
    if reason := (benchmark.missing | benchmark.missing_for_studies).get(name):
        raise NotAvailable(reason)
    if name not in tasks:
        raise TabAgentError(f"unknown decision {name!r}{suggestion(name, tasks)}")
    return replace(tasks[name], apart={})


def _not_run(loaded: Loaded, decision: str, protocol: str, reason: str = "", failure: str = "") -> TaskDraft:
    experiment, edition = loaded.experiment, loaded.benchmark.edition
    choices = experiment.choices(decision, edition, protocol)
    task = TaskResult(
        benchmark=experiment.benchmark,
        edition=edition,
        protocol=protocol,
        name=decision,
        kind=None,
        reason=reason or f"failed: {failure}",
        metrics=list(choices.metrics),
        methods=[MethodRun(name=name) for name in experiment.listed(choices.methods)],
        bootstrap=experiment.bootstrap,
    )
    return TaskDraft(task=task, failure=failure)
