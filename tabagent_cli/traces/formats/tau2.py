"""τ²-bench's results: one file of many runs, a file per task, or a folder with a file per run.

The models here name all that is read, so `llm_args`, which can hold an API key, and the hidden scenario never are.
The evaluation criteria give the answer away, so they serve only to tell which task a run solves.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import AliasPath, BaseModel, ConfigDict, Field

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.reading import read_json, validate
from tabagent_cli.traces.reader import Source
from tabagent_cli.traces.run import Event, ModelStep, Run, ToolCall, ToolResult, Usage, UserAction, UserText

RESULTS = "results.json"
SIMULATIONS = "simulations"


@dataclass(slots=True)
class Tau2Run(Run):
    """`task` is `domain/task_id`. `request` is the first user message, or in solo mode the ticket."""

    domain: str = ""
    """As logged, so `telecom-workflow` is apart from `telecom`."""
    task_id: str = ""
    """The task that the run was graded on. Empty where its file's ids are wrong and that task cannot be told."""
    renumbered: bool = False
    """Whether the file gives it another id than `task_id`."""
    agent: str = ""
    """The agent's model. A per-task file does not name it, so there it is the name of the folder."""
    reward: float | None = None
    solo: bool = False
    ticket: str | None = None


def _at(*keys: str) -> Any:
    """Declare a field that lies under these nested keys, or is absent."""
    return Field(None, validation_alias=AliasPath(*keys))


class _Block(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)


class _Call(_Block):
    id: str | None = None
    name: str = Field(min_length=1)
    arguments: Any = None


class _Message(_Block):
    role: str
    id: str | None = None
    content: str | None = None
    tool_calls: list[_Call] | None = None
    tool_messages: list["_Message"] = []
    requestor: str | None = None
    error: bool | None = None
    cost: float | None = None
    input_tokens: float | None = _at("usage", "prompt_tokens")
    output_tokens: float | None = _at("usage", "completion_tokens")
    generation_time_seconds: float | None = None


class _Tick(_Block):
    agent_chunk: _Message | None = None
    user_chunk: _Message | None = None
    agent_tool_calls: list[_Call] = []
    user_tool_calls: list[_Call] = []
    agent_tool_results: list[_Message] = []


class _Action(_Block):
    action_id: str = ""


class _Check(_Block):
    action_id: str | None = _at("action", "action_id")
    info: str = ""
    nl_assertion: str = ""


class _Reward(_Block):
    reward: float | None = None
    action_checks: list[_Check] | None = None
    communicate_checks: list[_Check] | None = None
    nl_assertions: list[_Check] | None = None

    def checked(self) -> set[str]:
        checks = chain(self.action_checks or (), self.communicate_checks or (), self.nl_assertions or ())
        return {check.action_id or check.info or check.nl_assertion for check in checks}


class _Criteria(_Block):
    actions: list[_Action] | None = None
    communicate_info: list[str] | None = None
    nl_assertions: list[str] | None = None

    def to_check(self) -> set[str]:
        actions = (action.action_id for action in self.actions or ())
        return {*actions, *(self.communicate_info or ()), *(self.nl_assertions or ())}


class _Simulation(_Block):
    id: str | None = None
    task_id: str
    reward_info: _Reward | None = None
    messages: list[_Message] | None = None
    ticks: list[_Tick] | None = None


class _Task(_Block):
    id: str = ""
    ticket: str | None = None
    domain: str | None = _at("user_scenario", "instructions", "domain")
    evaluation_criteria: _Criteria | None = None


class _Results(_Block):
    implementation: str | None = _at("info", "agent_info", "implementation")
    agent: str | None = _at("info", "agent_info", "llm")
    domain: str | None = _at("info", "environment_info", "domain_name")
    tasks: list[_Task] = []
    simulations: list[_Simulation] = []


class _TaskFile(_Simulation):
    id: str | None = _at("run_info", "simulation_id")
    task: _Task


def read_runs(path: Path) -> Iterator[Tau2Run]:
    """Read a results file, a per-task file, or a folder of either form. A run with no message is a run too."""
    if path.is_dir():
        for file in [path / RESULTS] if (path / RESULTS).exists() else sorted(path.glob("task_*.json")):
            yield from read_runs(file)
        return
    content = read_json(path)
    if not (isinstance(content, dict) and recognises(content)):
        raise TabAgentError(f"{path}: is not a τ²-bench result: it has neither 'simulations' nor 'run_info'")
    yield from _runs_in(content, path)
    if "simulation_index" in content and not content.get(SIMULATIONS):
        for file in sorted((path.parent / SIMULATIONS).glob("[!.]*.json")):
            yield from read_runs(file)


def recognises(record: dict[str, Any]) -> bool:
    if "task_id" in record:
        return "reward_info" in record and ("run_info" in record or "termination_reason" in record)
    return "info" in record and (SIMULATIONS in record or "simulation_index" in record)


def read(record: dict[str, Any], source: Source) -> Iterator[Tau2Run]:
    return _runs_in(record, source.path)


def _runs_in(record: dict[str, Any], path: Path) -> Iterator[Tau2Run]:
    """Give the runs that one file holds itself."""
    if "task_id" not in record:
        results = validate(_Results, record, path)
        yield from _runs(results.simulations, results, record.get(SIMULATIONS, ()))
    elif "run_info" in record:
        file = validate(_TaskFile, record, path)
        file.task.id = file.task_id
        results = _Results(tasks=[file.task]).model_copy(update={"agent": path.absolute().parent.name})
        yield from _runs([file], results, [record])
    else:
        beside = path.absolute().parent.parent / RESULTS
        results = _shared_results(beside, beside.stat().st_mtime_ns) if beside.exists() else _Results()
        yield from _runs([validate(_Simulation, record, path)], results, [record])


@lru_cache(maxsize=1)
def _shared_results(path: Path, changed_at: int) -> _Results:
    return validate(_Results, read_json(path), path)


def _runs(simulations: Sequence[_Simulation], results: _Results, records: Sequence[Any]) -> Iterator[Tau2Run]:
    for simulation, task_id, record in zip(simulations, _true_ids(simulations, results.tasks), records, strict=True):
        yield _run(simulation, task_id, results, record)


def _true_ids(simulations: Sequence[_Simulation], tasks: Sequence[_Task]) -> list[str]:
    """Find the task of each run. Some files number their runs by position, which would put one task in two folds.

    A run's checks repeat its task's criteria. Once one run has another task's, no id in the file is trusted.
    """
    criteria = {task.id: (task.evaluation_criteria or _Criteria()).to_check() for task in tasks}
    logged = [simulation.task_id for simulation in simulations]
    fitting = [_fitting((simulation.reward_info or _Reward()).checked(), criteria) for simulation in simulations]
    if not any(fits and own in criteria and own not in fits for own, (fits, _) in zip(logged, fitting, strict=True)):
        return logged
    return [best[0] if len(best := exact or fits) == 1 else "" for fits, exact in fitting]


def _fitting(checked: set[str], criteria: dict[str, set[str]]) -> tuple[list[str], list[str]]:
    """List the tasks that have all these criteria, as a run may skip some, and those that have no others."""
    fits = [task_id for task_id, wanted in criteria.items() if checked <= wanted]
    return fits, [task_id for task_id in fits if checked == criteria[task_id]]


def _run(simulation: _Simulation, task_id: str, results: _Results, record: Any) -> Tau2Run:
    task = next((task for task in results.tasks if task.id == task_id), None) or _Task()
    domain = results.domain or task.domain or ""
    events = list(_events(simulation.messages or _spoken(simulation.ticks or [])))
    said = next((event.text for event in events if isinstance(event, UserText)), None)
    implementation = results.implementation
    solo = "solo" in implementation if implementation else bool(events and said is None and task.ticket)
    reward = simulation.reward_info.reward if simulation.reward_info else None
    return Tau2Run(
        id=simulation.id or f"{domain}/{simulation.task_id}",
        task=f"{domain}/{task_id}",
        request=(task.ticket if solo else said) or "",
        events=events,
        succeeded=None if reward is None else reward >= 1,
        record=record,
        format="tau2",
        domain=domain,
        task_id=task_id,
        renumbered=task_id != simulation.task_id,
        agent=results.agent or "",
        reward=reward,
        solo=solo,
        ticket=task.ticket,
    )


def _events(messages: list[_Message]) -> Iterator[Event]:
    """Give what the agent saw and did, and the user's own calls, whose results are left out."""
    tool_of: dict[str | None, str] = {}
    for message in messages:
        if message.role == "tool":
            for result in message.tool_messages or [message]:
                if result.requestor != "user":
                    yield ToolResult(tool_of.get(result.id, ""), result.content, bool(result.error))
        elif message.role == "user" and message.tool_calls:
            yield from (UserAction(call.name, call.arguments) for call in message.tool_calls)
        elif message.role == "user" and message.content:
            yield UserText(message.content)
        elif message.role == "assistant":
            for number, call in enumerate(message.tool_calls or ()):
                tool_of[call.id] = call.name
                yield ToolCall(call.name, call.arguments, number > 0, None if number else _usage(message))
            if message.content and not message.tool_calls:
                yield ModelStep("", message.content, usage=_usage(message))


def _usage(message: _Message) -> Usage:
    cost = message.cost or None  # τ² writes 0 for a model that has no known price.
    return Usage(message.generation_time_seconds, cost, message.input_tokens, None, message.output_tokens)


def _spoken(ticks: list[_Tick]) -> list[_Message]:
    """Turn a voice run into messages. Speech comes a few letters a tick, and the two sides can overlap."""
    messages: list[_Message] = []
    speaking: dict[str, _Message] = {}
    for tick in ticks:
        sides = ("user", tick.user_chunk, tick.user_tool_calls), ("assistant", tick.agent_chunk, tick.agent_tool_calls)
        talkers = {role for role, chunk, _ in sides if chunk and chunk.content}
        speaking = {role: message for role, message in speaking.items() if role in talkers or not talkers}
        for role, chunk, calls in sides:
            if chunk and chunk.content:
                if role not in speaking:
                    speaking[role] = _Message(role=role)
                    messages.append(speaking[role])
                speaking[role].content = (speaking[role].content or "") + chunk.content
            if calls:
                # Later words must not join a message that stands before this call.
                speaking.clear()
                messages.append(_Message(role=role, tool_calls=calls))
        messages += tick.agent_tool_results
    return messages
