"""The trajectories of the CUGA agent: one JSON file per task, with a list of named steps.

Early releases, as in the paper, have a step for each sub-agent and each API call. Current ones (0.4) log the code that
the model wrote, or its tool calls, and shortlist through the tool `find_tools`.
"""

import ast
import builtins
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from os.path import commonpath
from pathlib import Path
from typing import Any, NamedTuple

import orjson
from pydantic import BaseModel, ConfigDict, Field, RootModel

from tabagent_cli.base.reading import read_json, validate
from tabagent_cli.traces.reader import Piece, Source
from tabagent_cli.traces.run import Event, ModelStep, Run, ToolCall, ToolResult

PLANNER = "APIPlannerAgent"
SHORTLISTER = "ShortlisterAgent"
FIND_TOOLS = "find_tools"
_CODE, _TOOL_CALLS, _TOOL_RESULTS = "Assistant_code", "Assistant_tool_calls", "Tool_results"
_REASONING, _OUTPUT = "Assistant_reasoning", "User_output"
_REGISTRY_STEPS = ("api_call", "api_response")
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


class _NativeCall(BaseModel):
    name: str = Field(min_length=1)
    args: Any = None


class _NativeResult(BaseModel):
    name: str | None = None
    status: str | None = None
    content: Any = None


class _HandedApi(BaseModel):
    api_name: str


class _CoderInput(BaseModel):
    relevant_apis: list[_HandedApi] = []


class _ShortlisterInput(BaseModel):
    app_name: str | None = None
    task_description: str = ""


class _Plan(BaseModel):
    """The `output` of a planner's step."""

    thoughts: list[str] | str | None = None
    action_input_shortlisting_agent: _ShortlisterInput | None = None
    action_input_coder_agent: _CoderInput | None = None


class Shortlist(NamedTuple):
    """A call of the shortlister, with what was known before it. Its own answer is never read."""

    position: int
    """Among the run's events."""
    app: str
    subtask: str
    thoughts: str


def shortlists(run: Run) -> Iterator[Shortlist]:
    plan, reasoning = _Plan(), ""
    for position, event in enumerate(run.events):
        plan = _plan_of(event) or plan
        asked = plan.action_input_shortlisting_agent
        if not isinstance(event, ModelStep):
            continue
        if event.name == SHORTLISTER and asked and asked.app_name:
            thoughts = " ".join(plan.thoughts) if isinstance(plan.thoughts, list) else plan.thoughts or ""
            yield Shortlist(position, asked.app_name, asked.task_description, thoughts)
        elif event.name == _REASONING:
            reasoning = str(event.output)
        elif event.name == FIND_TOOLS and isinstance(event.output, dict) and event.output.get("app_name"):
            yield Shortlist(position, str(event.output["app_name"]), str(event.output.get("query") or ""), reasoning)


def tool_name(app: str, api_name: str, path: str, method: str) -> str:
    """Name an AppWorld API as CUGA does."""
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
    """Keep a run for each trajectory. A file of API calls alone joins the nearest trajectory of its task."""
    trajectories: dict[str | None, list[Run]] = defaultdict(list)
    call_files: list[Run] = []
    for run in runs:
        only_calls = run.events and all(step.get("name") in _REGISTRY_STEPS for step in run.record["steps"])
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
    events = list(_events(trajectory.steps, path))
    task = _task_name(trajectory.task_id, path)
    succeeded = None if trajectory.score is None else trajectory.score >= 1
    return Run(str(path.absolute()), task, trajectory.intent or "", events, succeeded, record=content, format="cuga")


def _events(steps: list[_Step], path: Path) -> Iterator[Event]:
    # A current release overwrites most of what the registry appends to its file, so there only its own steps count.
    is_current = any(step.name in (_CODE, _TOOL_CALLS) for step in steps)
    tool, native, defined = "", False, set(dir(builtins))
    for number, step in enumerate(steps):
        data, place = _parsed(step.data), f"{path}: steps.{number}.data"
        if step.name in _REGISTRY_STEPS and is_current:
            continue
        if step.name == "api_call":
            call = validate(_ApiCall, data, place)
            tool = call.function_name
            yield ToolCall(tool, call.args)
        elif step.name == "api_response":
            yield ToolResult(tool, data)
        elif step.name in (_CODE, _TOOL_CALLS):
            native = step.name == _TOOL_CALLS
            calls = (
                validate(RootModel[list[_NativeCall]], data, place).root if native else _calls_in(str(data), defined)
            )
            tool = ""
            for each in calls:
                if each.name == FIND_TOOLS:
                    yield ModelStep(FIND_TOOLS, each.args)
                else:
                    yield ToolCall(each.name, each.args, parallel=bool(tool))
                    tool = each.name
        elif step.name == _TOOL_RESULTS:
            for result in validate(RootModel[list[_NativeResult]], data, place).root:
                if result.name and result.name != FIND_TOOLS:
                    yield ToolResult(result.name, result.content, is_error=result.status == "error")
        elif step.name == _OUTPUT and tool and not native:
            yield ToolResult(tool, data)
        else:
            if step.name == PLANNER and isinstance(data, dict):
                validate(_Plan, data, place)  # Here, where an error can name the place; `_plan_of` relies on it.
            yield ModelStep(step.name or "", data)


def _calls_in(fenced_code: str, defined: set[str]) -> list[_NativeCall]:
    """List the tools that a block of code calls, with their literal arguments. The code is parsed, and never run.

    A tool is a function that is neither built in nor `defined` by the run's code. This block's names join that set.
    """
    try:
        nodes = list(ast.walk(ast.parse(fenced_code.strip().removeprefix("```python").removesuffix("```"))))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []  # It did not run either.
    for node in nodes:
        match node:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
                defined.add(name)
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                defined.add(name)
            case ast.alias():
                defined.add(node.asname or node.name)
    calls = []
    # By where they end, since a call that is an argument of another runs first.
    for call in sorted((n for n in nodes if isinstance(n, ast.Call)), key=lambda n: (n.end_lineno, n.end_col_offset)):
        if isinstance(call.func, ast.Name) and call.func.id not in defined:
            given = dict(zip(("query", "app_name"), call.args, strict=False)) if call.func.id == FIND_TOOLS else {}
            given |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
            literals = {name: node.value for name, node in given.items() if isinstance(node, ast.Constant)}
            plain = {name: value for name, value in literals.items() if isinstance(value, str | int | float)}
            calls.append(_NativeCall(name=call.func.id, args=plain))
    return calls


def _task_name(logged: Any, path: Path) -> str:
    return path.stem if logged in (None, "", _UNKNOWN_TASK) else str(logged)


def _parsed(data: Any) -> Any:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return data


def _plan_of(event: Event) -> _Plan | None:
    if isinstance(event, ModelStep) and event.name == PLANNER and isinstance(event.output, dict):
        return _Plan.model_validate(event.output)
    return None


def _interleave(steps: list[Event], calls: list[Event]) -> list[Event]:
    """Put calls, which have no times, among the steps: each after the next plan that hands its API to the coder."""
    handed = {
        position: {api.api_name for api in plan.action_input_coder_agent.relevant_apis}
        for position, step in enumerate(steps)
        if (plan := _plan_of(step)) and plan.action_input_coder_agent
    }
    after: dict[int, list[Event]] = defaultdict(list)
    position = min(handed, default=len(steps) - 1)
    for event in calls:
        if isinstance(event, ToolCall):
            position = next((at for at, apis in handed.items() if at >= position and event.name in apis), position)
        after[position].append(event)
    return [event for position, step in enumerate(steps) for event in (step, *after[position])] or calls
