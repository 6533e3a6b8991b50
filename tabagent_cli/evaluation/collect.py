"""Collect the outcomes of a run's units into its results, in one process or from the shards of several runners.

A plan drafts the results before anything is fitted. Each shard stores that draft beside its share of the outcomes, so
the shards can be merged with no data at hand.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import orjson
from numpy import ndarray
from pydantic import BaseModel, ConfigDict, Field

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.folders import FolderFormat
from tabagent_cli.base.reading import validate
from tabagent_cli.evaluation.cross_validation import Measures, averaged
from tabagent_cli.evaluation.results import (
    SCORES,
    Measurement,
    MethodRun,
    Results,
    TaskResult,
    UnitCounts,
    read_results,
)

MAX_SHARDS = 1000
NO_RESULT = "no result at all; the cells say why each was not run"
UNITS = "units.json"
SHARD_FORMAT = FolderFormat("shard", 1, (UNITS,))


class Outcome(BaseModel):
    """What one unit gave: one fit, or one study on one set. As JSON it holds no more than the results do."""

    model_config = ConfigDict(arbitrary_types_allowed=True, validate_assignment=True)

    seconds: float = 0.0
    """As measured when it was computed."""
    model: str = ""
    checksums: dict[str, str] = {}
    measures: list[Measures] = []
    """For each decision of the held-out fold, in order."""
    tasks: list[TaskResult] = []
    measurements: list[Measurement] = []
    not_run: str = ""
    failure: str = ""
    lasts: bool = True
    """Whether it may be cached. It may not if another attempt could end otherwise."""
    scores: ndarray | None = Field(default=None, exclude=True)
    """A fit's score of each offered candidate, one held-out decision after another."""
    files_read: dict[str, list[int]] = Field(default={}, exclude=True)
    """The stamps of the files that a user's own method opened."""


class FitPlace(BaseModel):
    """The key of a fit, and the held-out fold that its measures belong to."""

    key: str
    fold: int
    apart: str | None
    """The slice, if it is cross-validated alone."""


class TaskDraft(BaseModel):
    """A task's result before any fit, and the units that will complete it."""

    task: TaskResult
    fits: dict[str, list[FitPlace]] = {}
    """By method."""
    failure: str = ""


class StudyDraft(BaseModel):
    study: str
    parts: list[str | Outcome]
    """A unit's key, or what needed no unit."""
    needs_a_result: bool


class Draft(BaseModel):
    """The results of a whole run before any unit is computed."""

    benchmarks: list[str] = []
    tasks: list[TaskDraft] = []
    studies: list[StudyDraft] = []
    notes: list[str] = []
    configs: list[dict] = []


class Shard(BaseModel):
    """One runner's share of a run. A whole run is its own only shard."""

    number: int
    count: int
    code: dict[str, str]
    versions: dict[str, str]
    started: str
    seconds: float
    units: UnitCounts
    draft: Draft
    """Of the whole run."""
    outcomes: dict[str, Outcome]
    """By the unit's key."""

    def write(self, folder: Path) -> None:
        SHARD_FORMAT.write(folder, {UNITS: self.model_dump_json(exclude_defaults=True).encode()})


def collect(shards: Sequence[Shard]) -> Results:
    """Complete the draft with the outcomes of all the shards."""
    draft, outcomes = shards[0].draft, {key: outcome for shard in shards for key, outcome in shard.outcomes.items()}
    done = [_completed_task(task, outcomes) for task in draft.tasks]
    failures = {task.benchmark: failure for task, failure in reversed(done) if failure}
    ran = {task.benchmark for task, _ in done if task.methods_run}
    failed = [name for name in draft.benchmarks if name in failures or name not in ran]
    results = Results(
        tasks=sorted((task for task, _ in done), key=lambda task: (task.protocol != "strict", not task.kind)),
        failures=[f"{name}: {failures.get(name, NO_RESULT)}" for name in failed],
        notes=draft.notes,
        configs=draft.configs,
        versions=shards[0].versions,
        started=min(shard.started for shard in shards),
        seconds=round(sum(shard.seconds for shard in shards), 2),
        units=UnitCounts(
            total=sum(shard.units.total for shard in shards), cached=sum(shard.units.cached for shard in shards)
        ),
    )
    for study in draft.studies:
        _add_study(study, outcomes, results)
    return results


def _completed_task(draft: TaskDraft, outcomes: Mapping[str, Outcome]) -> tuple[TaskResult, str]:
    """Return the task with its scores, and why it failed if it did."""
    task = draft.task.model_copy()
    for fit in (fit for fits in draft.fits.values() for fit in fits):
        if failure := outcomes[fit.key].failure:
            methods = [MethodRun(name=run.name) for run in task.methods]
            blank = {"kind": None, "reason": f"failed: {failure}", "methods": methods, "decisions": []}
            return task.model_copy(update=blank), failure
    task.decisions = [each.model_copy(update={"scores": dict(each.scores)}) for each in task.decisions]
    task.methods = [
        _add_scores(run, task, [(fit, outcomes[fit.key]) for fit in draft.fits[run.name]])
        if run.name in draft.fits
        else run
        for run in task.methods
    ]
    for each in task.decisions:
        each.scores = {run.name: each.scores[run.name] for run in task.methods_run}
    return task, draft.failure


def _add_scores(run: MethodRun, task: TaskResult, fits: Sequence[tuple[FitPlace, Outcome]]) -> MethodRun:
    """Give each of the task's decisions this method's measures, averaged over the seeds."""
    by_seed: dict[tuple[str | None, int], list[list[Measures]]] = defaultdict(list)
    for fit, outcome in fits:
        if outcome.not_run:
            return MethodRun(name=run.name, not_run=outcome.not_run)
        by_seed[fit.apart, fit.fold].append(outcome.measures)
    rows = {fold: zip(*seeds, strict=True) for fold, seeds in by_seed.items()}
    for each in task.decisions:
        each.scores[run.name] = averaged(next(rows[each.slice if each.apart else None, each.fold]))
    first, seconds = fits[0][1], round(sum(outcome.seconds for _, outcome in fits), 2)
    return run.model_copy(update={"model": first.model, "checksums": first.checksums, "seconds": seconds})


def _add_study(draft: StudyDraft, outcomes: Mapping[str, Outcome], results: Results) -> None:
    own = [outcomes[part] if isinstance(part, str) else part for part in draft.parts]
    for outcome in own:
        for task in outcome.tasks:
            if any(task.key == other.key for other in results.tasks):
                raise TabAgentError(f"{draft.study}: sets: {task.name} is listed twice")
            results.tasks.append(task)
        results.measurements += outcome.measurements
        if outcome.failure:
            results.failures.append(f"{draft.study}: {outcome.failure}")
    measured = any(row.value is not None for outcome in own for row in outcome.measurements)
    if draft.needs_a_result and not (measured or any(task.methods_run for each in own for task in each.tasks)):
        results.failures.append(f"{draft.study}: {NO_RESULT}")
    results.notes.append(f"{draft.study}: the study took {sum(outcome.seconds for outcome in own):.0f} s.")


def differences(ours: dict[str, str], theirs: dict[str, str]) -> str:
    """Say in which versions two machines differ."""
    names = sorted(name for name in ours | theirs if ours.get(name) != theirs.get(name))
    return ", ".join(f"{name} {theirs.get(name, 'missing')} against {ours.get(name, 'missing')}" for name in names)


def shard_named(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not (found and 1 <= int(found[1]) <= int(found[2]) <= MAX_SHARDS):
        raise TabAgentError(f"--shard {text}: expected I/N, such as 2/4, with I from 1 to N and N up to {MAX_SHARDS}")
    return int(found[1]), int(found[2])


def shard_folder(out: Path, number: int, count: int) -> Path:
    return out / f"shard-{number}-of-{count}"


def read_runs(folders: Sequence[Path]) -> tuple[list[Results], bool]:
    """Read the run in each folder, or the one run whose shards lie in them all. Also say if shards were joined."""
    if all(map(_shard_folders, folders)) and not all((folder / SCORES).exists() for folder in folders):
        return [collect(_whole_run(folders))], True
    runs = [_newest_run(folder) for folder in folders]
    return [results for results, _ in runs], any(is_joined for _, is_joined in runs)


def _newest_run(folder: Path) -> tuple[Results, bool]:
    """Join a folder's shards, unless it has none or a whole run was written into it after them."""
    if not _shard_folders(folder):
        return read_results(folder), False
    stored = read_results(folder) if (folder / SCORES).exists() else None
    if stored and all(_read_shard(path).started < stored.started for path in _shard_folders(folder)):
        return stored, False
    joined = collect(_whole_run([folder]))
    joined.comparison = stored.comparison if stored else None
    return joined, True


def _shard_folders(folder: Path) -> list[Path]:
    is_shard = (folder / UNITS).is_file() and not (folder / SCORES).exists()
    return [folder] if is_shard else sorted(folder.glob("shard-*-of-*/"))


def _read_shard(folder: Path) -> Shard:
    content = SHARD_FORMAT.read_file(folder, SHARD_FORMAT.read_manifest(folder), UNITS)
    return validate(Shard, orjson.loads(content), folder / UNITS)


def _whole_run(folders: Sequence[Path]) -> list[Shard]:
    """Read the shards in these folders, which must be each shard of one run, once."""
    shards = [(path, _read_shard(path)) for folder in folders for path in _shard_folders(folder)]
    (first_path, first), seen = shards[0], dict[int, Path]()
    for path, shard in shards:
        if shard.count != first.count:
            how = f"it is one of {shard.count} shards, and that is one of {first.count}"
        elif shard.code != first.code:
            how = f"the code version differs: {differences(first.code, shard.code)}"
        elif (shard.draft.tasks, shard.draft.studies) != (first.draft.tasks, first.draft.studies):
            how = f"the data or the options differ{_first_difference(first.draft, shard.draft)}"
        elif shard.number in seen:
            raise TabAgentError(f"{path}: shard {shard.number}/{shard.count} is here twice; also {seen[shard.number]}")
        else:
            seen[shard.number] = path
            continue
        raise TabAgentError(f"{path}: is not from the same run as {first_path}: {how}")
    if missing := [f"{number}/{first.count}" for number in range(1, first.count + 1) if number not in seen]:
        raise TabAgentError(f"{first_path.parent}: shards are missing: {', '.join(missing)}; run each with --shard")
    return sorted((shard for _, shard in shards), key=lambda shard: shard.number)


def _first_difference(one: Draft, other: Draft) -> str:
    odd = [each.task for each in one.tasks if each not in other.tasks]
    return f", first in {odd[0].benchmark}: {odd[0].name}" if odd else ""
