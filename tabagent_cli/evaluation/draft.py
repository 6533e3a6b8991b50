"""The results of a run before its units are computed, and how their outcomes complete them."""

from collections import defaultdict
from collections.abc import Mapping

from pydantic import BaseModel

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.evaluation.results import MethodRun, Results, TaskResult
from tabagent_cli.evaluation.runner import Measures, averaged
from tabagent_cli.evaluation.units import Outcome

NO_RESULT = "no result at all; the cells say why each was not run"

Outcomes = Mapping[str, Outcome]
"""By the unit's key."""


class Fit(BaseModel):
    """Which decisions a unit scores."""

    key: str
    fold: int
    apart: str | None
    """The slice, if it is cross-validated alone."""


class TaskDraft(BaseModel):
    task: TaskResult
    """With the oracle's scores at most."""
    fits: dict[str, list[Fit]] = {}
    """By method."""
    failure: str = ""

    def completed(self, outcomes: Outcomes) -> tuple[TaskResult, str]:
        """The task, and why it failed if it did."""
        task = self.task.model_copy()
        if not self.fits:
            return task, self.failure
        for fit in (fit for fits in self.fits.values() for fit in fits):
            if failure := outcomes[fit.key].failure:
                methods = [MethodRun(name=run.name) for run in task.methods]
                blank = {"kind": None, "reason": f"failed: {failure}", "methods": methods, "decisions": []}
                return task.model_copy(update=blank), failure
        task.decisions = [each.model_copy(update={"scores": dict(each.scores)}) for each in task.decisions]
        task.methods = [self._scored(run, task, outcomes) if run.name in self.fits else run for run in task.methods]
        for each in task.decisions:
            each.scores = {run.name: each.scores[run.name] for run in task.methods_run}
        return task, ""

    def _scored(self, run: MethodRun, task: TaskResult, outcomes: Outcomes) -> MethodRun:
        own = [(fit, outcomes[fit.key]) for fit in self.fits[run.name]]
        for _, outcome in own:
            if outcome.not_run:
                return MethodRun(name=run.name, not_run=outcome.not_run)
        by_seed: dict[tuple[str | None, int], list[list[Measures]]] = defaultdict(list)
        for fit, outcome in own:
            by_seed[fit.apart, fit.fold].append(outcome.measures)
        rows = {fold: zip(*seeds, strict=True) for fold, seeds in by_seed.items()}
        for each in task.decisions:
            each.scores[run.name] = averaged(next(rows[each.slice if each.apart else None, each.fold]))
        seconds = round(sum(outcome.seconds for _, outcome in own), 2)
        return run.model_copy(update={"model": own[0][1].model, "seconds": seconds})


class StudyDraft(BaseModel):
    study: str
    parts: list[str | Outcome]
    """A unit's key, or what needed no unit."""
    needs_a_result: bool

    def add_to(self, results: Results, outcomes: Outcomes) -> None:
        own = [outcomes[part] if isinstance(part, str) else part for part in self.parts]
        for outcome in own:
            for task in outcome.tasks:
                if any(task.key == other.key for other in results.tasks):
                    raise TabAgentError(f"{self.study}: sets: {task.name} is listed twice")
                results.tasks.append(task)
            results.measurements += outcome.measurements
            results.failures += [f"{self.study}: {outcome.failure}"] * bool(outcome.failure)
        measured = any(row.value is not None for row in results.measurements)
        if self.needs_a_result and not (measured or any(task.methods_run for task in results.tasks)):
            results.failures.append(f"{self.study}: {NO_RESULT}")
        results.notes.append(f"{self.study}: the study took {sum(outcome.seconds for outcome in own):.0f} s.")


class Draft(BaseModel):
    benchmarks: list[str] = []
    tasks: list[TaskDraft] = []
    studies: list[StudyDraft] = []
    notes: list[str] = []
    configs: list[dict] = []

    def completed(self, outcomes: Outcomes, blank: Results) -> Results:
        """`blank` says when and with what the run was made."""
        done = [draft.completed(outcomes) for draft in self.tasks]
        failures = {task.benchmark: failure for task, failure in reversed(done) if failure}
        ran = {task.benchmark for task, _ in done if task.methods_run}
        failed = [name for name in self.benchmarks if name in failures or name not in ran]
        results = blank.model_copy(deep=True)
        results.tasks = sorted((task for task, _ in done), key=lambda task: (task.protocol != "strict", not task.kind))
        results.failures = [f"{name}: {failures.get(name, NO_RESULT)}" for name in failed]
        results.notes, results.configs = list(self.notes), self.configs
        for study in self.studies:
            study.add_to(results, outcomes)
        return results
