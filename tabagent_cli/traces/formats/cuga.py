"""The trajectories of the CUGA agent: one JSON file per task, with a step per sub-agent and per API call."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from os.path import commonpath
from pathlib import Path
from typing import Any

import orjson
from pydantic import BaseModel, ConfigDict, Field

from tabagent_cli.base.reading import read_json, validate
from tabagent_cli.traces.reader import Piece, Source
from tabagent_cli.traces.run import Event, ModelStep, Run, ToolCall, ToolResult

PLANNER = "APIPlannerAgent"
SHORTLISTER = "ShortlisterAgent"
# The tool registry is a process of its own, which does not know the task and writes this in its place.
_UNKNOWN_TASK = "default"


class _Step(BaseModel):
    name: str | None = None
    data: Any = None


class _Trajectory(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    steps: list[_Step]
    intent: str | None = None
    task_id: str | None = None
    score: float | None = None


class _ApiCall(BaseModel):
    function_name: str = Field(min_length=1)
    args: Any = None


class _HandedApi(BaseModel):
    api_name: str


class _CoderInput(BaseModel):
    relevant_apis: list[_HandedApi] = []


class ShortlisterInput(BaseModel):
    app_name: str | None = None
    task_description: str = ""


class Plan(BaseModel):
    """The `output` of a planner's step."""

    thoughts: list[str] | str | None = None
    action_input_shortlisting_agent: ShortlisterInput | None = None
    action_input_coder_agent: _CoderInput | None = None


def tool_name(app: str, api_name: str, path: str, method: str) -> str:
    """What CUGA calls an AppWorld API."""
    words = f"{app} {api_name} {path.removeprefix(f'/{app}')} {method}"
    return re.sub(r"[^a-z0-9]+", "_", words.lower())


def read_runs(paths: Iterable[Path]) -> list[Run]:
    return _joined(run for path in paths if (run := _run_of(read_json(path), path)))


def recognises(record: dict[str, Any]) -> bool:
    return "steps" in record and "intent" in record


def read(record: dict[str, Any], source: Source) -> Iterator[Piece]:
    task = _task_name(record.get("task_id"), source.path)
    yield Piece(_assemble, task, [str(source.path), record])


def _assemble(files: Iterator[Any]) -> list[Run]:
    return _joined(run for path, content in files if (run := _run_of(content, Path(path))))


def _joined(runs: Iterable[Run]) -> list[Run]:
    """A run per trajectory. A file of API calls alone joins the trajectory of its task that lies nearest to it."""
    trajectories: dict[str | None, list[Run]] = defaultdict(list)
    call_files: list[Run] = []
    for run in runs:
        only_calls = run.events and not any(isinstance(event, ModelStep) for event in run.events)
        (call_files if only_calls else trajectories[run.task]).append(run)
    for calls in call_files:
        if not trajectories[calls.task]:
            trajectories[calls.task].append(calls)
            continue
        nearest = max(trajectories[calls.task], key=lambda run: len(commonpath([run.id, calls.id])))
        if not nearest.tools_called:
            nearest.events = _interleave(nearest.events, calls.events)
    return [run for of_task in trajectories.values() for run in of_task]


def _run_of(content: Any, path: Path) -> Run | None:
    if isinstance(content, dict) and content.keys().isdisjoint({"steps", "intent"}):
        return None  # The experiment's metadata.json, results.json and the like.
    trajectory = validate(_Trajectory, content, path)
    events: list[Event] = []
    tool = ""
    for number, step in enumerate(trajectory.steps):
        data, place = _parsed(step.data), f"{path}: steps.{number}.data"
        if step.name == "api_call":
            call = validate(_ApiCall, data, place)
            tool = call.function_name
            events.append(ToolCall(tool, call.args))
        elif step.name == "api_response":
            events.append(ToolResult(tool, data))
        else:
            if step.name == PLANNER and isinstance(data, dict):
                validate(Plan, data, place)  # Here, where an error can name the place; `plan_of` relies on it.
            events.append(ModelStep(step.name or "", data))
    task = _task_name(trajectory.task_id, path)
    succeeded = None if trajectory.score is None else trajectory.score >= 1
    return Run(str(path.absolute()), task, trajectory.intent or "", events, succeeded, record=content, format="cuga")


def _task_name(logged: Any, path: Path) -> str:
    return path.stem if logged in (None, "", _UNKNOWN_TASK) else str(logged)


def _parsed(data: Any) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return data


def plan_of(event: Event) -> Plan | None:
    if isinstance(event, ModelStep) and event.name == PLANNER and isinstance(event.output, dict):
        return Plan.model_validate(event.output)
    return None


def _interleave(steps: list[Event], calls: list[Event]) -> list[Event]:
    """Put calls, which have no times, among the steps: each after the next plan that hands its API to the coder."""
    handed = {
        position: {api.api_name for api in plan.action_input_coder_agent.relevant_apis}
        for position, step in enumerate(steps)
        if (plan := plan_of(step)) and plan.action_input_coder_agent
    }
    after: dict[int, list[Event]] = defaultdict(list)
    position = min(handed, default=len(steps) - 1)
    for event in calls:
        if isinstance(event, ToolCall):
            position = next((at for at, apis in handed.items() if at >= position and event.name in apis), position)
        after[position].append(event)
    return [event for position, step in enumerate(steps) for event in (step, *after[position])] or calls
