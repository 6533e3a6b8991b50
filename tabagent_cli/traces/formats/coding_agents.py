"""The logs of coding agents.

Claude Code's transcripts and streamed output wrap one Anthropic message, or a part of one, in each line. Codex's
rollouts wrap one Responses item. SWE-agent writes a `.traj` file per task. Harbor's agents write the Agent Trajectory
Interchange Format (ATIF), with sub-agents, continuations and the reward in files beside it.
"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tabagent_cli.traces.files import read_values
from tabagent_cli.traces.messages import ANTHROPIC, Transcript
from tabagent_cli.traces.reader import Piece, Source
from tabagent_cli.traces.run import Run, ToolCall, UserText
from tabagent_cli.traces.values import as_text, dig, first, listed, moment, names_a_head, objects, usage_of

_BOOKKEEPING = ("summary", "file-history-snapshot")
_CODEX_LINES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted", "world_state")


def is_claude_code(record: dict[str, Any]) -> bool:
    if "type" not in record:
        return False
    if "message" in record and record["type"] in ("user", "assistant"):
        return isinstance(record["message"], dict)
    return (
        ("sessionId" in record and "content" not in record)
        or record["type"] in (*_BOOKKEEPING, "queue-operation")
        or ("subtype" in record and ("session_id" in record or "sessionId" in record))
    )


def read_claude_code(record: dict[str, Any], source: Source) -> Iterator[Piece]:
    is_spoken = record["type"] in ("user", "assistant") and record.get("message")
    if is_spoken and not (record.get("isMeta") or record.get("isCompactSummary")):
        record.pop("toolUseResult", None)  # A second and longer copy of the result.
        session = as_text(first(record, "sessionId", "session_id")) or str(source.path)
        yield Piece(_assemble_claude_code, session, record, moment(record.get("timestamp")) or 0)


def _assemble_claude_code(lines: Iterator[Any]) -> Iterator[Run]:
    transcript = Transcript()
    request = last_typed = ""
    was_sub_agent = False
    turns = _whole_messages(lines)
    for line in turns:
        is_sub_agent = bool(line.get("isSidechain") or line.get("parent_tool_use_id"))
        if was_sub_agent and not is_sub_agent:
            transcript.say(last_typed)  # The main agent answers to the user again, not to the sub-agent's brief.
        was_sub_agent, start = is_sub_agent, len(transcript.events)
        transcript.add({"role": line["type"], **line["message"]})
        for event in transcript.events[start:]:
            if isinstance(event, UserText) and not is_sub_agent:
                request, last_typed = request or event.text, event.text
    run = transcript.run({"lines": turns}, format=ANTHROPIC)
    run.request = request or run.request
    yield run


def _whole_messages(lines: Iterator[Any]) -> list[dict[str, Any]]:
    """One reply is logged block by block under one id, with results between. A resumed session repeats lines."""
    turns: dict[Any, dict[str, Any]] = {}
    seen = set()
    for number, line in enumerate(lines):
        if (line_id := line.get("uuid") or number) in seen:
            continue
        seen.add(line_id)
        message = line["message"]
        content = message.get("content") or []
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        message["content"] = blocks
        earlier = turns.setdefault(message.get("id") or number, line)["message"]
        if earlier is not message:
            earlier.update(message, content=earlier["content"] + blocks)
    return list(turns.values())


def is_codex(record: dict[str, Any]) -> bool:
    return "payload" in record and record.get("type") in _CODEX_LINES and isinstance(record["payload"], dict)


def read_codex(record: dict[str, Any], source: Source) -> Iterator[Piece]:
    """Keep what the model saw and said. The events and the compacted history only tell it again."""
    if record["type"] in ("session_meta", "response_item") or record["payload"].get("type") == "token_count":
        yield Piece(_assemble_codex, str(source.path), record)


def _assemble_codex(lines: Iterator[Any]) -> Iterator[Run]:
    transcript, record, uncharged = Transcript(), {"lines": list[Any]()}, 0
    for line in lines:
        payload = line["payload"]
        if line["type"] == "session_meta":
            if transcript.events:  # Several rollouts in one file.
                yield transcript.run(record, format="codex")
                transcript, record, uncharged = Transcript(), {"lines": []}, 0
            transcript.instruct(dig(payload, "base_instructions", "text"))
        elif line["type"] == "response_item":
            transcript.add(payload)
        elif counts := dig(payload, "info", "last_token_usage"):
            transcript.charge(uncharged, usage_of(counts))
            uncharged = len(transcript.events)
        record["lines"].append(line)
    yield transcript.run(record, format="codex")


def is_swe_agent(record: dict[str, Any]) -> bool:
    steps = record.get("trajectory")
    return (
        isinstance(steps, list)
        and bool(steps)
        and isinstance(steps[0], dict)
        and {"action", "observation"} <= steps[0].keys()
        and ("history" in record or "environment" in record or "query" in steps[0] or "messages" in steps[0])
    )


def read_swe_agent(record: dict[str, Any], source: Source) -> Iterator[Run]:
    """Read `history`, of which each step holds a copy. Without function calling, a command's first word is the tool."""
    last = objects(record["trajectory"], "trajectory")[-1]
    history = (
        record.get("history")
        or last.get("messages")
        or [*listed(last.get("query"), "query"), {**last, "role": "assistant", "content": last.get("response")}]
    )
    transcript = Transcript()
    for message in objects(history, "history"):
        if message.get("is_demo"):
            continue
        command = as_text(message.get("action")).split(maxsplit=1)
        if message.get("role") == "assistant" and command and not message.get("tool_calls"):
            transcript.call({"name": command[0], "arguments": "".join(command[1:])}, parallel=False)
        elif message.get("role") == "user" and transcript.events and isinstance(transcript.events[-1], ToolCall):
            transcript.result(None, None, message.get("content"))
        else:
            transcript.add(message)
    yield transcript.run(record, format="swe-agent")


def is_atif(record: dict[str, Any]) -> bool:
    return "steps" in record and str(record.get("schema_version")).upper().startswith("ATIF")


def read_atif(record: dict[str, Any], source: Source) -> Iterator[Piece]:
    """A file that another one refers to joins that one, and so is not a run of its own."""
    path = source.path.resolve()
    names = [reference.get("trajectory_path") for step in _steps(record) for reference in _references(step)]
    parts = [_beside(path, name) for name in (*names, record.get("continued_trajectory_ref"))]
    yield Piece(_assemble_atif, str(path), [str(path), record], aliases=[str(part) for part in parts if part])


def _assemble_atif(files: Iterator[Any]) -> Iterator[Run]:
    main = None
    for name, trajectory in files:
        if name == (main := main or name):
            transcript, path = Transcript(), Path(name)
            tools = _follow(trajectory, path, transcript, {path})
            yield transcript.run({**_trial(path), **trajectory}, tools, "atif")


def _follow(trajectory: dict[str, Any], path: Path, transcript: Transcript, visited: set[Path]) -> list[Any]:
    """Add the steps to the transcript, and return the tool definitions of all the agents in them."""
    tools = [*listed(dig(trajectory, "agent", "tool_definitions"), "tool_definitions")]
    embedded = objects(trajectory.get("subagent_trajectories"), "subagent_trajectories")
    by_id = {inner.get("trajectory_id") or number: inner for number, inner in enumerate(embedded)}
    last_user = None

    def follow_file(name: Any) -> list[Any]:
        if (file := _beside(path, name)) is None or file in visited:
            return []
        visited.add(file)
        return _follow(_content(file), file, transcript, visited)

    for step in _steps(trajectory):
        message = {"role": step.get("source"), "content": step.get("message"), "tool_calls": step.get("tool_calls")}
        transcript.add_reply([message], usage_of(step.get("metrics")), names_a_head(step.get("model_name")))
        last_user = message if message["role"] == "user" else last_user
        for reference in _references(step):
            inner = by_id.pop(reference.get("trajectory_id"), None)
            tools += (
                _follow(inner, path, transcript, visited) if inner else follow_file(reference.get("trajectory_path"))
            )
            if last_user:
                transcript.add(last_user)  # This agent answers to its own user again, not to the sub-agent's brief.
        for result in _results(step) if step.get("source") == "agent" else ():
            transcript.result(result.get("source_call_id"), None, result.get("content"))
    for unreferenced in by_id.values():
        tools += _follow(unreferenced, path, transcript, visited)
    return tools + follow_file(trajectory.get("continued_trajectory_ref"))


def _steps(trajectory: dict[str, Any]) -> list[dict[str, Any]]:
    return [step for step in objects(trajectory.get("steps"), "steps") if not step.get("is_copied_context")]


def _results(step: dict[str, Any]) -> list[dict[str, Any]]:
    return objects(dig(step, "observation", "results"), "observation.results")


def _references(step: dict[str, Any]) -> list[dict[str, Any]]:
    key = "subagent_trajectory_ref"
    return [reference for result in _results(step) for reference in objects(result.get(key), key)]


def _beside(path: Path, name: Any) -> Path | None:
    """A log can name any file, so only those in its own folder or below are opened."""
    if not isinstance(name, str):
        return None
    options = ((path.parent / option).resolve() for option in (name, Path(name).name))
    return next((file for file in options if file.is_relative_to(path.parent) and file.is_file()), None)


def _trial(path: Path) -> dict[str, Any]:
    """Read Harbor's verdict and task, where this is a trial's `agent/trajectory.json`."""
    if path.parent.name != "agent":
        return {}
    trial = path.parent.parent
    result = _content(trial / "result.json") or {}
    rewards = dig(result, "verifier_result", "rewards") or _content(trial / "verifier" / "reward.json") or {}
    reward = rewards.get("reward", _content(trial / "verifier" / "reward.txt"))
    return {"task_id": result.get("task_name"), "rewards": rewards, "reward": reward}


def _content(path: Path) -> Any:
    return next((value for _, value in read_values(path, Counter())), None) if path.is_file() else None
