"""Conversations that are logged as one list of messages.

That is the body of a request to any provider, a message per line, ShareGPT, tau-bench's results, and ADK's sessions.
"""

from collections.abc import Iterator
from typing import Any

from tabagent_cli.traces.messages import (
    ANTHROPIC,
    ASSISTANT,
    CHAT,
    GEMINI,
    RESPONSES,
    ROLES,
    SYSTEM,
    USER,
    Transcript,
    between,
    is_message,
)
from tabagent_cli.traces.reader import Found, Malformed, Piece, Source
from tabagent_cli.traces.run import ModelStep, Run, mark_as_the_heads
from tabagent_cli.traces.tools import tools_of
from tabagent_cli.traces.values import (
    as_text,
    conversation_in,
    dig,
    first,
    listed,
    names_a_head,
    objects,
    parsed,
    usage_of,
)

_SYSTEM_KEYS = ("system", "instructions", "system_instruction", "systemInstruction")
_CALLS = ("function_call", "tool_call", "tool_calls")
_LINE_MARKS = ("id", "message_id", "uuid", "timestamp", "created_at")


def is_message_list(record: dict[str, Any]) -> bool:
    if "messages" in record:
        entries = record["messages"]
        opening = entries[0] if isinstance(entries, list) and entries else None
        is_mcp_recording = opening and not is_message(opening) and "jsonrpc" in as_text(opening)
        return not (is_mcp_recording or isinstance(entries, int | float))
    entries = parsed(first(record, "contents", "input"))
    if isinstance(entries, list) and entries:
        return is_message(entries[0]) or dig(entries[0], "parts") is not None
    return is_message(record)


def read_message_list(record: dict[str, Any], source: Source) -> Iterator[Found]:
    if "messages" not in record and is_message(record):
        yield Piece(_assemble_messages, conversation_in(record) or str(source.path), record)
        return
    transcript, tools = transcript_of(record), tools_of(record)
    if names_a_head(*map(record.get, ("id", "model", "response_id", "response_model"))):
        mark_as_the_heads(transcript.events)
    run = transcript.run(record, tools)
    if source.wrapper:  # The outcome and the task can stand in the record or around it.
        run = transcript.run(source.wrapper | record if run.outcome or run.task else source.wrapper, tools)
    yield run


def transcript_of(body: dict[str, Any], earlier_system: str = "") -> Transcript:
    """Read the body of a request to any of the providers."""
    transcript = Transcript()
    if system := first(body, *_SYSTEM_KEYS) or earlier_system:
        transcript.instruct(dig(system, "parts") or system)
    key = "messages" if "messages" in body else "contents" if "contents" in body else "input"
    messages = body.get(key)
    is_plain_text = key != "messages" and isinstance(messages, str) and not _holds_messages(parsed(messages))
    for message in [messages] if is_plain_text else listed(messages, key):
        transcript.add(message)
    if transcript.dialect == CHAT:
        transcript.dialect = {"contents": GEMINI, "input": RESPONSES}.get(key) or (
            ANTHROPIC if "system" in body else CHAT
        )
    return transcript


def _holds_messages(value: Any) -> bool:
    return isinstance(value, list) and any(map(is_message, value))


def _assemble_messages(messages: Iterator[Any]) -> Iterator[Run]:
    """Join lines of one message each. Their further fields, such as an outcome, are those of the run."""
    # A line with an id or a time that comes twice is one line, in exports that overlap.
    lines = {as_text(line) if first(line, *_LINE_MARKS) else at: line for at, line in enumerate(messages)}
    conversation = list(lines.values())
    spoken = (line for line in conversation if ROLES.get(as_text(line.get("role")).lower()) in (USER, ASSISTANT))
    fields = {key: value for line in spoken for key, value in line.items() if value is not None}
    yield Transcript(conversation).run(fields | {"messages": conversation})


def is_sharegpt(record: dict[str, Any]) -> bool:
    if "conversations" not in record:
        return False
    turns = parsed(record["conversations"])
    return isinstance(turns, list) and (not turns or bool(dig(turns[0], "from") or dig(turns[0], "role")))


def read_sharegpt(record: dict[str, Any], source: Source) -> Iterator[Run]:
    """Read calls as turns of their own (LLaMA-Factory) or as tags in the text (Hermes)."""
    transcript = Transcript()
    transcript.instruct(record.get("system"))
    system = as_text(record.get("system"))
    for turn in objects(record["conversations"], "conversations"):
        speaker, value = as_text(first(turn, "from", "role")).strip().lower(), first(turn, "value", "content")
        if speaker == "gpt" and isinstance(value, str) and len(turn) == 2:
            transcript.answer(value)
        elif speaker in _CALLS:
            calls = parsed(value)
            transcript.add(
                {"role": "assistant", "tool_calls": calls if isinstance(calls, list) else [_one_call(calls)]}
            )
        else:
            transcript.add({**turn, "role": speaker, "content": value})
            system += as_text(value) if ROLES[speaker] == SYSTEM else ""
    yield transcript.run(record, record.get("tools") or _tagged_tools(system), "sharegpt")


def _one_call(call: Any) -> Any:
    if isinstance(call, str):  # A reasoning model's thoughts can stand before the call.
        call = parsed(call.rpartition("</think>")[2])
    if not isinstance(call, dict):
        raise Malformed("the 'value' of a function_call turn is not JSON with a 'name'")
    return call


def _tagged_tools(system: str) -> list[Any]:
    """Read a list, or a definition a line. The prose before it mentions an empty pair of the same tags."""
    entries: list[Any] = []
    for block in between("tools", system):
        whole = parsed(block.strip())
        entries += map(parsed, block.splitlines()) if isinstance(whole, str) else [whole]
    return [entry for entry in entries if not isinstance(entry, str)]


def is_tau_bench(record: dict[str, Any]) -> bool:
    return "traj" in record


def read_tau_bench(record: dict[str, Any], source: Source) -> Iterator[Run]:
    """Read `traj` alone, since `info` holds the hidden instruction and the gold actions."""
    yield Transcript(listed(record["traj"], "traj")).run(record, format="tau-bench")


def is_adk(record: dict[str, Any]) -> bool:
    if "events" not in record:
        return "author" in record and ("invocation_id" in record or "invocationId" in record)
    events = parsed(record["events"])
    return (
        "app_name" in record
        or "appName" in record
        or (isinstance(events, list) and any(dig(event, "author") for event in events))
    )


def read_adk(record: dict[str, Any], source: Source) -> Iterator[Found]:
    if "events" in record:
        yield _adk_run(record)
    else:
        yield Piece(_assemble_adk, conversation_in(record) or str(source.path), record)


def _assemble_adk(events: Iterator[Any]) -> Iterator[Run]:
    yield _adk_run({"events": list(events)})


def _adk_run(session: dict[str, Any]) -> Run:
    """Old sessions repeat their calls in `event_logs`, which stays unread."""
    transcript = Transcript()
    for event in objects(session["events"], "events"):
        if not (parts := dig(event, "content", "parts")) or event.get("partial"):  # A whole event follows partial ones.
            continue
        start = len(transcript.events)
        message = {"role": "user" if event.get("author") == "user" else "model", "parts": parts}
        usage = usage_of(first(event, "usage_metadata", "usageMetadata"))
        transcript.add_reply([message], usage, names_a_head(first(event, "model_version", "modelVersion")))
        for step in transcript.events[start:]:
            if isinstance(step, ModelStep):
                step.name = str(event.get("author") or "")
    return transcript.run(session, format=GEMINI)
