"""Cut one task into units of work: pieces that are computed alone, on any machine, and cached.

A unit is one fit (a method, a fold and a seed) or one study on one set. Its key is a hash of all that decides it.
"""

import hashlib
import platform
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import distributions
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic_core import to_jsonable_python

from tabagent_cli.base.cache import fingerprint
from tabagent_cli.base.encoders import STATIC
from tabagent_cli.base.errors import NotAvailable, TabAgentError, naming
from tabagent_cli.base.folders import file_checksum
from tabagent_cli.base.masking import mask_value
from tabagent_cli.benchmarks import Task
from tabagent_cli.decisions import Decision, DecisionSet, Kind, Method, set_checksum
from tabagent_cli.evaluation import trec
from tabagent_cli.evaluation.collect import FoldUnit, Outcome, TaskDraft
from tabagent_cli.evaluation.config import Experiment, default_methods, for_method
from tabagent_cli.evaluation.cross_validation import CrossValidation, Measures, fold_of_groups
from tabagent_cli.evaluation.metrics import DEFAULT_METRICS, Scored, metric_named
from tabagent_cli.evaluation.own_methods import OwnMethod
from tabagent_cli.evaluation.registry import METHODS, ORACLE, Entry
from tabagent_cli.evaluation.results import NEURAL_IS_OFF, DecisionResult, MethodRun, TaskResult
from tabagent_cli.evaluation.wrappers import Limited
from tabagent_cli.schema.operators import BUILT_IN

LIBRARIES = (
    *("tabagent-cli", "numpy", "scipy", "scikit-learn", "wordllama", "tokenizers", "onnxruntime", "jmespath"),
    *("catboost", "lightgbm", "xgboost", "xgboost-cpu", "phonenumberslite", "datasketch"),
    *("torch", "transformers", "sentence-transformers", "peft", "rtdl-revisiting-models"),
)
"""The libraries that can change a score, if only by being installed."""

Brought = Mapping[str, OwnMethod | trec.RunFile]
"""The methods that the user brought along, by the name of their rows."""


@dataclass(frozen=True)
class Unit:
    """A piece of work: `work(task)` gives its outcome, which is cached under `key`."""

    key: str
    label: str
    task: "TaskPlan"
    """The data and the config, which many units share."""
    work: Callable[["TaskPlan"], Outcome]
    stays_here: bool = False
    """Whether it must run in the command's own process."""
    is_cached: bool = True
    family: str = ""
    """The folds and seeds of one method share this. Where one of them cannot run, the others do not try."""
    fit: "Fit | None" = None
    scores_key: str = ""
    """The key of a fit's scores, which no choice of metrics changes."""


class Fit(NamedTuple):
    method: str
    part: int
    """Its place in `TaskPlan.parts`."""
    fold: int
    seed: int


class Part(NamedTuple):
    """The task's whole set, or one slice that is cross-validated apart."""

    slice: str | None
    validation: CrossValidation
    checksum: str
    fingerprint: str
    """Of the code, the data and the folds."""


class TaskPlan:
    """One task with its folds, metrics and methods settled."""

    def __init__(
        self, experiment: Experiment, edition: str, task: Task, place: Path, brought: Brought, keeps_going: bool
    ) -> None:
        """`place` is the file to name in an error. If the run `keeps_going`, a fit's error is recorded, not raised."""
        self.experiment, self.edition, self.task = experiment, edition, task
        self.place, self.brought, self.keeps_going = place, brought, keeps_going
        with self._naming_errors():
            self.choices = experiment.choices(task.name, edition, task.protocol)
            self.kind = self.choices.kind or task.decisions.kind
            names = self.choices.metrics or DEFAULT_METRICS[self.kind]
            self.metrics = {name: metric_named(name, self.kind) for name in names}
            self.parts = [self._part(*named) for named in [(None, task.decisions), *task.apart.items()]]
        self.methods = listed_methods(experiment, self.choices.methods or default_methods(self.kind))

    def __reduce__(self) -> tuple[Any, ...]:
        """Send a worker the data and the config, from which it settles the rest again."""
        return TaskPlan, (self.experiment, self.edition, self.task, self.place, self.brought, self.keeps_going)

    def entry(self, name: str) -> Entry | OwnMethod:
        own = self.brought.get(name)
        return own if isinstance(own, OwnMethod) else METHODS[name]

    def needs_a_fit(self, name: str) -> bool:
        return name != ORACLE and not isinstance(self.brought.get(name), trec.RunFile)

    def is_off(self, name: str) -> bool:
        return self.entry(name).cost == "neural" and not self.experiment.neural

    def make(self, name: str, seed: int) -> Method:
        if self.is_off(name):
            raise NotAvailable(NEURAL_IS_OFF)
        method, view = self.entry(name).make(self.choices, seed), for_method(self.choices.views, name)
        return Limited(method, view) if view else method

    def files_read(self) -> dict[str, list[int]]:
        """Return the stamps of the files that the user's own methods have opened in this process."""
        own = [method for method in self.brought.values() if isinstance(method, OwnMethod)]
        return {path: stamp for method in own for path, stamp in method.files_read.items()}

    def draft(self) -> tuple[TaskDraft, list[Unit]]:
        """Return the task's result with all that needs no fit, and the units that will complete it."""
        runs, fits, measures, units = [], {}, {}, []
        for name in self.methods:
            run = MethodRun(name=name, caveat=for_method(self.choices.caveats, name) or "")
            if not self.needs_a_fit(name):
                with self._naming_errors():
                    if by_part := self._without_a_fit(run):
                        measures[name] = by_part
            elif self.is_off(name):
                run = MethodRun(name=name, not_run=NEURAL_IS_OFF)
            else:
                own = list(self._units(name))
                units += [unit for unit, _ in own]
                fits[name] = [where for _, where in own]
                if isinstance(entry := self.entry(name), OwnMethod):
                    run.parameters = mask_value(to_jsonable_python(entry.parameters))
            runs.append(run)
        return TaskDraft(task=self.result(runs, measures), fits=fits), units

    def result(self, runs: list[MethodRun], measures: dict[str, list[dict[str, Measures]]]) -> TaskResult:
        """`measures` has, for each method that ran and each part, the measures by decision."""
        whole = self.parts[0]
        return TaskResult(
            benchmark=self.experiment.benchmark,
            edition=self.edition,
            protocol=self.task.protocol,
            name=self.task.name,
            kind=self.kind,
            reason=self.task.differs_from_paper,
            metrics=list(self.metrics),
            methods=runs,
            bootstrap=self.experiment.bootstrap,
            data_sha256=whole.checksum,
            unscored=len(whole.validation.decision_set.decisions) - len(whole.validation.scored),
            decisions=[
                decision
                for number, part in enumerate(self.parts)
                for decision in self._decisions(part, {name: by_part[number] for name, by_part in measures.items()})
            ],
        )

    def compute(self, fit: Fit) -> Outcome:
        validation = self.parts[fit.part].validation
        train, test = validation.split(fit.fold)
        try:
            with self._naming_errors():
                try:
                    method = self.make(fit.method, fit.seed).fit(train)
                    outcome = Outcome(model=method.model, scores=np.concatenate(list(validation.ask(method, test))))
                except NotAvailable as error:
                    return Outcome(not_run=str(error), lasts=False)
            outcome.checksums = getattr(method, "checksums", {})
            outcome.files_read = self.files_read() if fit.method in self.brought else {}
            return self.measured(fit, outcome)
        except Exception as error:
            return Outcome(failure=as_failure(error, self.keeps_going), lasts=False)

    def measured(self, fit: Fit, outcome: Outcome) -> Outcome:
        """Give a fit's outcome the measures of its scores."""
        measure = self.parts[fit.part].validation.measure
        with self._naming_errors():
            outcome.measures = [measure(scored) for _, scored in self._held_out(fit, outcome)]
        return outcome

    def trec_files(self, fitted: Sequence[tuple[Fit, Outcome]]) -> dict[str, Iterator[bytes]]:
        """Make the task's folds and qrels, and a run for each method and seed. Rewards make no qrels."""
        name = self.experiment.benchmark, self.task.name, "" if self.task.protocol == "strict" else self.task.protocol
        listings = {f"folds/{trec.file_name(*name)}.tsv": trec.fold_lines}
        if self.kind is not Kind.POLICY:
            listings[f"qrels/{trec.file_name(*name)}.qrels"] = trec.qrels_lines
        files = {path: self._of_each_part(lines) for path, lines in listings.items()}
        for method, seed in dict.fromkeys((fit.method, fit.seed) for fit, _ in fitted):
            own = [(fit, outcome) for fit, outcome in fitted if (fit.method, fit.seed) == (method, seed)]
            if all(outcome.scores is not None for _, outcome in own):
                which = f"seed-{seed}" if len(self._seeds(method)) > 1 else ""
                files[f"runs/{trec.file_name(*name, method, which)}.run"] = self._run_lines(own)
        return files

    def _part(self, slice_name: str | None, decision_set: DecisionSet) -> Part:
        decision_set = decision_set.as_kind(self.kind)
        folds, checksum = fold_of_groups(decision_set, self.experiment.folds), set_checksum(decision_set)
        validation = CrossValidation(decision_set, folds, self.metrics, self.choices.cost_weight)
        inputs = code_version(), checksum, self.kind, decision_set.masked, folds
        return Part(slice_name, validation, checksum, fingerprint(*inputs))

    def _without_a_fit(self, run: MethodRun) -> list[dict[str, Measures]]:
        """Measure the oracle or a run file on each part, and say in `run` what it is."""
        if not isinstance(file := self.brought.get(run.name), trec.RunFile):
            run.model = "the held-out labels"
            return [part.validation.oracle() for part in self.parts]
        lacking, scored = file.lacking(self.parts[0].validation), self.parts[0].validation.scored
        if lacking == len(scored):
            run.not_run = f"{file.path.name} has a line for none of these decisions; --trec FOLDER writes their ids"
            return []
        run.model = "a run file" + (f" that lacks {lacking} of the {len(scored)} decisions" if lacking else "")
        run.caveat, run.checksums = trec.MADE_ELSEWHERE, {file.path.name: file.checksum}
        return [file.measures(part.validation, part.slice) for part in self.parts]

    def _seeds(self, name: str) -> Sequence[int]:
        return self.choices.seeds if self.entry(name).seeded and not self.experiment.quick else self.choices.seeds[:1]

    def _units(self, name: str) -> Iterator[tuple[Unit, FoldUnit]]:
        view = for_method(self.choices.views, name)
        given = {seed: self.entry(name).identity(self.choices, seed) for seed in self._seeds(name)}
        # The parameters of a user's method mean what that method makes of them.
        settings = {} if name in self.brought else given
        made_from = {seed: fingerprint(each, local_models(settings.get(seed)), view) for seed, each in given.items()}
        is_cached = not names_users_operator(settings)
        stays_here, label = not is_cached or asks_an_llm(settings), f"{self.experiment.benchmark}: {self.task.name}"
        for number, part in enumerate(self.parts):
            family = fingerprint(part.fingerprint, made_from[self.choices.seeds[0]])
            for fold, seed in product(part.validation.folds, self._seeds(name)):
                fit, scores_key = Fit(name, number, fold, seed), fingerprint(part.fingerprint, made_from[seed], fold)
                key = fingerprint(scores_key, list(self.metrics), self.choices.cost_weight)
                work = partial(TaskPlan.compute, fit=fit)
                unit = Unit(key, f"{label}: {name}", self, work, stays_here, is_cached, family, fit, scores_key)
                yield unit, FoldUnit(key=key, fold=fold, apart=part.slice)

    def _held_out(self, fit: Fit, outcome: Outcome) -> Iterator[tuple[Decision, Scored]]:
        assert outcome.scores is not None
        validation = self.parts[fit.part].validation
        train, test = validation.split(fit.fold)
        ends = np.cumsum([len(train.offered(decision)) for decision in test])
        return zip(test, validation.labelled(np.split(outcome.scores, ends[:-1]), train, test), strict=True)

    def _of_each_part(self, lines: Callable[[CrossValidation, str | None], Iterator[bytes]]) -> Iterator[bytes]:
        return (line for part in self.parts for line in lines(part.validation, part.slice))

    def _run_lines(self, fitted: Sequence[tuple[Fit, Outcome]]) -> Iterator[bytes]:
        for fit, outcome in fitted:
            part = self.parts[fit.part]
            for decision, scored in self._held_out(fit, outcome):
                offered = part.validation.decision_set.offered(decision)
                yield trec.run_lines(trec.query_id(decision, part.slice), offered, scored.scores, fit.method)

    def _decisions(self, part: Part, measures: dict[str, dict[str, Measures]]) -> Iterator[DecisionResult]:
        scored = part.validation.scored
        ids, groups = {each.id: each.id for each in scored}, {each.group: each.group for each in scored}
        if self.experiment.conceal_ids:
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

    def _naming_errors(self) -> AbstractContextManager[None]:
        return naming(f"{self.place}: {self.task.name}")


def listed_methods(experiment: Experiment, names: Sequence[str]) -> list[str]:
    """Return the methods that get cells. A quick run leaves the costly ones out altogether."""
    return [name for name in names if not (experiment.quick and name in METHODS and METHODS[name].cost != "cheap")]


def as_failure(error: Exception, keeps_going: bool) -> str:
    """Describe an error for the record where the run goes on after one, and else raise it."""
    if not keeps_going:
        raise error
    return str(error) if isinstance(error, TabAgentError) else f"{type(error).__name__}: {error}"


def asks_an_llm(settings: Any) -> bool:
    """Say whether a unit names an endpoint. It then stays in this process, which holds the key and the spend cap."""
    return any(_values_of(("base_url",), to_jsonable_python(settings)))


def names_users_operator(settings: Any) -> bool:
    """Say whether a card names an operator that a program registered. No key can see its code, and no worker has it."""
    return not BUILT_IN.issuperset(_values_of(("operator",), to_jsonable_python(settings)))


def local_models(settings: Any) -> list[list[str]]:
    """Return the checksums of each model that is named by its folder, since it can change while its name stays."""
    names = set(_values_of(("model", "encoder"), to_jsonable_python(settings))) - {"", STATIC}
    return [_checksums(Path(name)) for name in sorted(names)]


@cache
def _checksums(folder: Path) -> list[str]:
    return [file_checksum(path) for path in sorted(folder.rglob("*")) if path.is_file()]


@cache
def versions() -> dict[str, str]:
    installed = {name: each.version for name in LIBRARIES for each in list(distributions(name=name))[:1]}
    return {"python": platform.python_version(), **installed}


@cache
def code_version() -> dict[str, str]:
    """Return what two machines must share for their units to be the same."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for name in sorted(path.relative_to(package).as_posix() for path in package.rglob("[!.]*.py")):
        digest.update(b"%b\0%b\0" % (name.encode(), (package / name).read_bytes().replace(b"\r\n", b"\n")))
    return versions() | {"python": versions()["python"].rpartition(".")[0], "source": digest.hexdigest()[:16]}


def _values_of(keys: tuple[str, ...], value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (value[key] for key in keys if isinstance(value.get(key), str))
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _values_of(keys, inner)


def _numbered(prefix: str, names: dict[str, str]) -> dict[str, str]:
    return {name: f"{prefix}{number:0{len(str(len(names)))}}" for number, name in enumerate(sorted(names))}
