"""Read an AppWorld root: its tasks and APIs, the outcomes of its experiments, and which tools solve each task."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.reading import read_text
from tabagent_cli.benchmarks.records import Record, read_as
from tabagent_cli.decisions import Decision
from tabagent_cli.traces import Run
from tabagent_cli.traces.formats.appworld import SCENARIO_LENGTH, Api, CallReader, read_apis, read_outcomes

TEST_SPLITS = ("test_normal", "test_challenge")
SPLITS = ("train", "dev", *TEST_SPLITS)
# Nearly every run logs in and calls the supervisor, so these would inflate every score.
UTILITY_APPS = ("supervisor", "api_docs")
SESSION_APIS = ("login", "logout", "signup")

OUTPUTS = Path("experiments", "outputs")
BUNDLE = "leaderboard.bundle"
UNPACK = "run `appworld unpack EXPERIMENT` in the leaderboard's clone"
EVALUATE = "run `appworld evaluate EXPERIMENT SPLIT`"

Solutions = dict[str, list[str]]


class _Specs(Record):
    instruction: str


@dataclass(frozen=True)
class WorldTask:
    id: str
    split: str
    instruction: str
    folder: Path

    def decision(self, **fields: Any) -> Decision:
        """Make a decision about this task. The variants of a scenario share a template, and so a group."""
        defaults = {"id": self.id, "group": self.id[:SCENARIO_LENGTH], "context": self.instruction}
        return Decision.model_validate(defaults | fields)


@dataclass(frozen=True)
class World:
    tasks: dict[str, WorldTask]
    apis: list[Api]
    tools: dict[str, Api]
    """The APIs that can be labels and candidates, by id."""

    @cached_property
    def tools_by_app(self) -> dict[str, list[str]]:
        by_app: dict[str, list[str]] = {}
        for tool in sorted(self.tools):
            by_app.setdefault(self.tools[tool].app_name, []).append(tool)
        return by_app


def holds_data(root: Path) -> bool:
    return (root / "data" / "datasets").is_dir()


def read_world(root: Path) -> World:
    data = root / "data"
    docs = data / "api_docs" / "standard"
    apis = [api for path in sorted(docs.glob("[!.]*.json")) for api in read_apis(path)]
    tools = {api.id: api for api in apis if api.app_name not in UTILITY_APPS and api.api_name not in SESSION_APIS}
    if not tools:
        raise TabAgentError(f"{docs}: there are no API docs here; AppWorld's data has a JSON file per app")
    tasks = {
        task: _read_task(data / "tasks" / task, split)
        for split in SPLITS
        for task in _read_split(data / "datasets" / f"{split}.txt")
    }
    if not tasks:
        raise TabAgentError(f"{data / 'datasets'}: lists no task in {', '.join(f'{split}.txt' for split in SPLITS)}")
    return World(tasks, apis, tools)


def _read_split(path: Path) -> Iterator[str]:
    for number, line in enumerate(read_text(path).splitlines() if path.exists() else (), 1):
        task = line.partition(":")[0].strip()
        if task.replace("_", "").isalnum():
            yield task
        elif line.strip():
            raise TabAgentError(f"{path}, line {number}: {line[:40]!r} is not a task id")


def _read_task(folder: Path, split: str) -> WorldTask:
    return WorldTask(folder.name, split, read_as(_Specs, folder / "specs.json").instruction, folder)


@dataclass(frozen=True)
class Experiment:
    name: str
    folder: Path
    outcomes: dict[str, bool]
    """Empty until the experiment is unpacked and evaluated."""

    @property
    def system(self) -> str:
        """The name without the split and the number of the run."""
        return re.sub(rf"_({'|'.join(SPLITS)}|run\d+)(?=_|$)", "", self.name) or self.name

    @property
    def is_packed(self) -> bool:
        return (self.folder / BUNDLE).exists() and not (self.folder / "tasks").exists()

    def log_of(self, task: str) -> Path:
        return self.folder / "tasks" / task / "logs" / "api_calls.jsonl"


def read_experiments(root: Path, further: Sequence[Path], notes: list[str]) -> list[Experiment]:
    """Read the evaluated experiments. The root may have none, but a folder that the user names must have one."""
    found = list(experiments_in(root / OUTPUTS))
    for folder in further:
        found += evaluated_in(folder)
    evaluated: dict[str, Experiment] = {}
    for experiment in found:
        # The leaderboard repeats the baseline agents' runs, which must not count twice.
        if experiment.outcomes and evaluated.setdefault(experiment.name, experiment).outcomes != experiment.outcomes:
            raise TabAgentError(
                f"{experiment.folder}: has the name of {evaluated[experiment.name].folder} and other outcomes;"
                " rename one of them"
            )
    skipped = [experiment for experiment in found if experiment.name not in evaluated]
    for packed, state, remedy in ((True, "still packed", UNPACK), (False, "not evaluated", EVALUATE)):
        if names := sorted({experiment.name for experiment in skipped if experiment.is_packed == packed}):
            notes.append(f"Skipped as {state} ({remedy}): {', '.join(names)}.")
    return [evaluated[name] for name in sorted(evaluated)]


def experiments_in(outputs: Path) -> Iterator[Experiment]:
    """Find experiments at any depth, since later AppWorld releases nest them as `agent/model/split`."""
    visited = set()
    for place, folders, files in os.walk(outputs, followlinks=True):
        folder = Path(place)
        folders[:] = [] if folder.resolve() in visited else sorted(name for name in folders if name[0] != ".")
        visited.add(folder.resolve())
        if "evaluations" in folders or "tasks" in folders or BUNDLE in files:
            folders.clear()
            paths = [folder / "evaluations" / f"{split}.json" for split in SPLITS]
            outcomes = {task: won for path in paths if path.exists() for task, won in read_outcomes(path).items()}
            yield Experiment("_".join(folder.relative_to(outputs).parts) or folder.resolve().name, folder, outcomes)


def evaluated_in(folder: Path) -> list[Experiment]:
    """Find the experiments of a folder in which at least one must be evaluated."""
    if not folder.is_dir():
        raise TabAgentError(f"{folder}: no such folder (named by data.outputs)")
    found = list(experiments_in(folder / OUTPUTS if (folder / OUTPUTS).is_dir() else folder))
    if not found:
        raise TabAgentError(f"{folder}: there is no experiment here, that is, no folder with evaluations/SPLIT.json")
    if not any(experiment.outcomes for experiment in found):
        first = found[0]
        cause = f"is still packed; {UNPACK}" if first.is_packed else f"has no evaluations/SPLIT.json; {EVALUATE}"
        raise TabAgentError(f"{first.folder}: {cause}")
    return found


def find_solutions(
    world: World, experiments: Sequence[Experiment], further_runs: Sequence[Run], notes: list[str], official_too: bool
) -> Solutions:
    """Take the official solution's tools where it is public, else those of the successful run that used the fewest."""
    reader = CallReader(world.apis)
    solutions: Solutions = {}
    official = 0
    for task in world.tasks.values():
        published = task.folder / "ground_truth" / "api_calls.json"
        if is_published := official_too and published.exists():
            runs = [reader.read_solution(published, task=task.id, request=task.instruction)]
        else:
            logs = [experiment.log_of(task.id) for experiment in experiments if experiment.outcomes.get(task.id)]
            runs = [
                reader.read_run(log, task=task.id, request=task.instruction, succeeded=True)
                for log in logs
                if log.exists()
            ]
            runs += [run for run in further_runs if run.task == task.id]
        if tool_sets := [tools for run in runs if (tools := sorted(world.tools.keys() & run.tools_called))]:
            solutions[task.id] = min(tool_sets, key=lambda tools: (len(tools), tools))
            official += is_published
    notes.append(
        f"Solved tasks: {len(solutions)} of {len(world.tasks)}"
        f" ({official} by official solutions, {len(solutions) - official} by agents' successful runs)."
    )
    if reader.unmatched:
        notes.append(f"Calls skipped because they match no documented API: {reader.unmatched}.")
    return solutions
