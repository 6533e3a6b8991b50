"""One task with its folds, metrics and methods settled, and the units of work that it is cut into.

A unit is computed alone, on any machine, and is cached under a hash of all that decides it. It is either a `Fit` (one
method on one fold with one seed) or one study of one set.
"""

import pickle
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python
from threadpoolctl import threadpool_limits

from tabagent_cli.base.cache import fingerprint
from tabagent_cli.base.errors import NotAvailable, TabAgentError, naming
from tabagent_cli.base.masking import mask_value
from tabagent_cli.benchmarks import Task
from tabagent_cli.decisions import Decision, Method, Scores, set_checksum
from tabagent_cli.evaluation.cache import asks_an_llm, code_version, local_models, names_users_operator
from tabagent_cli.evaluation.collect import FitPlace, Outcome, TaskDraft
from tabagent_cli.evaluation.config import Choices, Experiment, default_methods, for_method
from tabagent_cli.evaluation.cross_validation import CrossValidation, Measures, fold_of_groups
from tabagent_cli.evaluation.metrics import DEFAULT_METRICS, Scored, metric_named
from tabagent_cli.evaluation.own_methods import OwnMethod
from tabagent_cli.evaluation.registry import METHODS, ORACLE, Entry
from tabagent_cli.evaluation.results import NEURAL_IS_OFF, DecisionResult, MethodRun, TaskResult
from tabagent_cli.evaluation.run_files import MADE_ELSEWHERE, RunFile
from tabagent_cli.evaluation.wrappers import Limited

Brought = Mapping[str, OwnMethod | RunFile]
"""The methods that the user brought along, by the name of their rows."""
Apart = str | None
"""The name of a slice that is cross-validated by itself, or None for the whole set."""


class TaskPlan:
    """What all the units of one task share: its data, folds, metrics and methods."""

    def __init__(
        self, experiment: Experiment, edition: str, task: Task, place: Path, brought: Brought, keeps_going: bool
    ) -> None:
        """`place` is the file to name in an error. If the run `keeps_going`, a fit's error is recorded, not raised."""
        self.experiment, self.edition, self.task = experiment, edition, task
        self.place, self.brought, self.keeps_going = place, brought, keeps_going
        self.parts: dict[Apart, CrossValidation] = {}
        self.checksums: dict[Apart, str] = {}
        self.data_keys: dict[Apart, str] = {}
        """For each part, a hash of the code, the data and the folds."""
        with self.naming_errors():
            self.choices = experiment.choices(task.name, edition, task.protocol)
            self._choices_apart = experiment.choices(task.name, edition, task.protocol, is_apart=True)
            self.kind = self.choices.kind or task.decisions.kind
            names = self.choices.metrics or DEFAULT_METRICS[self.kind]
            self.metrics = {name: metric_named(name, self.kind) for name in names}
            for apart, given in [(None, task.decisions), *task.apart.items()]:
                decisions = given.as_kind(self.kind)
                folds, checksum = fold_of_groups(decisions, experiment.folds), set_checksum(decisions)
                self.parts[apart] = CrossValidation(decisions, folds, self.metrics, self.choices.cost_weight)
                self.checksums[apart] = checksum
                self.data_keys[apart] = fingerprint(code_version(), checksum, self.kind, decisions.masked, folds)
        self.whole = self.parts[None]
        self.methods = experiment.listed(self.choices.methods or default_methods(self.kind))
        self.to_fit = [name for name in self.methods if self.needs_a_fit(name) and not self._is_off(name)]

    @cached_property
    def packed(self) -> bytes:
        """The data and the config, from which a worker settles the rest again. Nothing that is stored is a pickle."""
        arguments = self.experiment, self.edition, self.task, self.place, self.brought, self.keeps_going
        return zlib.compress(pickle.dumps(arguments), 1)

    def naming_errors(self) -> AbstractContextManager[None]:
        return naming(f"{self.place}: {self.task.name}")

    def needs_a_fit(self, name: str) -> bool:
        return name != ORACLE and not isinstance(self.brought.get(name), RunFile)

    def entry(self, name: str) -> Entry | OwnMethod:
        own = self.brought.get(name)
        return own if isinstance(own, OwnMethod) else METHODS[name]

    def make(self, name: str, seed: int, apart: Apart = None) -> Method:
        if self._is_off(name):
            raise NotAvailable(NEURAL_IS_OFF)
        method, view = self.entry(name).make(self._choices_in(apart), seed), for_method(self.choices.views, name)
        return Limited(method, view) if view else method

    def files_read(self) -> dict[str, list[int]]:
        """Return the stamps of the files that the user's own methods have opened in this process."""
        own = [method for method in self.brought.values() if isinstance(method, OwnMethod)]
        return {path: stamp for method in own for path, stamp in method.files_read.items()}

    def fits(self, name: str, seeds: Sequence[int] = ()) -> list["Fit"]:
        """List a method's fits on each part and fold. By default it gets every seed only if it reads the seed."""
        entry, view = self.entry(name), for_method(self.choices.views, name)
        seeds = seeds or self.choices.seeds[: None if entry.seeded and not self.experiment.quick else 1]
        label, fits = f"{self.experiment.benchmark}: {self.task.name}: {name}", []
        for apart, part in self.parts.items():
            given = {seed: entry.identity(self._choices_in(apart), seed) for seed in seeds}
            settings = {} if name in self.brought else given  # A user's parameters need not mean what ours do.
            made_from = {seed: fingerprint(given[seed], local_models(settings.get(seed)), view) for seed in seeds}
            is_cached = not names_users_operator(settings)
            stays_here = not is_cached or asks_an_llm(settings)
            for fold, seed in product(part.folds, seeds):
                scores_key = fingerprint(self.data_keys[apart], made_from[seed], fold)
                key = fingerprint(scores_key, list(self.metrics), self.choices.cost_weight)
                fits.append(Fit(self, key, label, is_cached, stays_here, name, apart, fold, seed, scores_key))
        return fits

    def draft(self) -> tuple[TaskDraft, list["Fit"]]:
        """Return the task's result with all that needs no fit, and the fits that will complete it."""
        runs, measures, fits = [], {}, {name: self.fits(name) for name in self.to_fit}
        for name in self.methods:
            run = MethodRun(name=name, caveat=for_method(self.choices.caveats, name) or "")
            if not self.needs_a_fit(name):
                with self.naming_errors():
                    measures[name] = self._measured_without_a_fit(run)
            elif name not in fits:
                run = MethodRun(name=name, not_run=NEURAL_IS_OFF)
            elif isinstance(entry := self.entry(name), OwnMethod):
                run.parameters = mask_value(to_jsonable_python(entry.parameters))
            runs.append(run)
        places = {name: [FitPlace(key=fit.key, fold=fit.fold, apart=fit.apart) for fit in fits[name]] for name in fits}
        return TaskDraft(task=self.result(runs, measures), fits=places), [fit for own in fits.values() for fit in own]

    def result(self, runs: list[MethodRun], measures: Mapping[str, Mapping[Apart, dict[str, Measures]]]) -> TaskResult:
        """Make the stored result. `measures` goes by method, part and decision, and is empty where none was run."""
        decisions = []
        for apart, part in self.parts.items():
            ids = self._stored_names("d", [decision.id for decision in part.scored])
            groups = self._stored_names("g", [decision.group for decision in part.scored])
            decisions += [
                DecisionResult(
                    id=f"{apart}:{ids[decision.id]}" if apart else ids[decision.id],
                    group=groups[decision.group],
                    slice=apart or decision.slice,
                    fold=part.fold_of[decision.group],
                    scores={name: own[apart][decision.id] for name, own in measures.items() if own},
                    apart=apart is not None,
                )
                for decision in part.scored
            ]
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
            data_sha256=self.checksums[None],
            unscored=len(self.whole.decision_set.decisions) - len(self.whole.scored),
            decisions=decisions,
        )

    def _choices_in(self, apart: Apart) -> Choices:
        return self.choices if apart is None else self._choices_apart

    def _is_off(self, name: str) -> bool:
        return self.entry(name).cost == "neural" and not self.experiment.neural

    def _measured_without_a_fit(self, run: MethodRun) -> dict[Apart, dict[str, Measures]]:
        """Measure the oracle or a run file on each part, and say in `run` what it is."""
        if not isinstance(file := self.brought.get(run.name), RunFile):
            run.model = "the held-out labels"
            return {apart: part.oracle() for apart, part in self.parts.items()}
        lacking, count = file.lacking(self.whole), len(self.whole.scored)
        if lacking == count:
            run.not_run = f"{file.path.name} has a line for none of these decisions; --trec FOLDER writes their ids"
            return {}
        run.model = "a run file" + (f" that lacks {lacking} of the {count} decisions" if lacking else "")
        run.caveat, run.checksums = MADE_ELSEWHERE, {file.path.name: file.checksum}
        return {apart: file.measures(part, apart) for apart, part in self.parts.items()}

    def _stored_names(self, prefix: str, names: list[str]) -> dict[str, str]:
        """Keep each name, or under `conceal_ids` put its place in sorted order instead."""
        distinct = sorted(set(names))
        numbered = {name: f"{prefix}{number:0{len(str(len(distinct)))}}" for number, name in enumerate(distinct)}
        return numbered if self.experiment.conceal_ids else {name: name for name in distinct}


@dataclass(eq=False)
class Unit:
    task: TaskPlan
    key: str
    label: str
    is_cached: bool
    stays_here: bool
    """Whether it must run in the command's own process."""
    reuses: dict[str, Outcome | None] = field(default_factory=dict, kw_only=True)
    """By the key of their scores: fits that it need not repeat. The run fills in those that it has."""

    def work(self) -> Outcome:
        raise NotImplementedError

    def compute(self) -> Outcome:
        # BLAS's last digits depend on its number of threads, and a score must not depend on where it was computed.
        with threadpool_limits(1, "blas"):
            clock = time.perf_counter()
            outcome = self.work()
        outcome.seconds = time.perf_counter() - clock
        return outcome

    def for_a_worker(self) -> Callable[[], Outcome]:
        """Return `compute` in a form that is quick to send: its task is packed once, and unpacked once there."""
        fields = {name: value for name, value in vars(self).items() if name != "task"}
        return partial(_compute_packed, type(self), self.task.packed, fields)


@dataclass(eq=False)
class Fit(Unit):
    """Fit one method without one fold, and score that fold."""

    method: str
    apart: Apart
    fold: int
    seed: int
    scores_key: str
    """Its scores are cached by themselves too, under a key that no choice of metrics changes."""

    def work(self) -> Outcome:
        task, part = self.task, self.task.parts[self.apart]
        train, test = part.split(self.fold)
        try:
            with task.naming_errors():
                try:
                    method = task.make(self.method, self.seed, self.apart).fit(train)
                    outcome = Outcome(model=method.model, scores=np.concatenate(list(part.ask(method, test))))
                except NotAvailable as error:
                    return Outcome(not_run=str(error), lasts=False)
            outcome.checksums = getattr(method, "checksums", {})
            outcome.files_read = task.files_read() if self.method in task.brought else {}
            return self.measured(outcome)
        except Exception as error:
            return Outcome(failure=as_failure(error, task.keeps_going), lasts=False)

    def measured(self, outcome: Outcome) -> Outcome:
        """Give an outcome the measures of its scores."""
        with self.task.naming_errors():
            outcome.measures = [self.task.parts[self.apart].measure(scored) for _, scored in self.held_out(outcome)]
        return outcome

    def held_out(self, outcome: Outcome) -> Iterator[tuple[Decision, Scored]]:
        part = self.task.parts[self.apart]
        train, test = part.split(self.fold)
        return zip(test, part.labelled(self.rows(outcome), train, test), strict=True)

    def rows(self, outcome: Outcome) -> list[Scores]:
        """Cut an outcome's scores into a row for each held-out decision."""
        assert outcome.scores is not None
        part = self.task.parts[self.apart]
        sizes = [len(part.decision_set.offered(decision)) for decision in part.held_out_in(self.fold)]
        return np.split(outcome.scores, np.cumsum(sizes)[:-1])

    def is_like(self, other: Unit) -> bool:
        """Tell whether another unit differs only in its fold or its seed."""
        is_same_method = isinstance(other, Fit) and (other.method, other.apart) == (self.method, self.apart)
        return is_same_method and other.task is self.task


def as_failure(error: Exception, keeps_going: bool) -> str:
    """Describe an error for the record where the run goes on after one, and else raise it."""
    if not keeps_going:
        raise error
    return str(error) if isinstance(error, TabAgentError) else f"{type(error).__name__}: {error}"


def _compute_packed(unit_class: type[Unit], task: bytes, fields: dict[str, Any]) -> Outcome:
    return unit_class(_unpacked(task), **fields).compute()


@lru_cache(maxsize=1)
def _unpacked(task: bytes) -> TaskPlan:
    return TaskPlan(*pickle.loads(zlib.decompress(task)))
