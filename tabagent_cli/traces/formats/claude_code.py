"""Claude Code's transcripts and streamed output: a line wraps one Anthropic message, or a part of one."""

from collections.abc import Iterator
from typing import Any

from tabagent_cli.traces.messages import ANTHROPIC, Transcript
from tabagent_cli.traces.reader import Piece, Source
from tabagent_cli.traces.run import Run, UserText
from tabagent_cli.traces.values import as_text, first, moment

_BOOKKEEPING = ("summary", "file-history-snapshot")


def recognises(record: dict[str, Any]) -> bool:
    if "type" not in record:
        return False
    if "message" in record and record["type"] in ("user", "assistant"):
        return isinstance(record["message"], dict)
    return (
        ("sessionId" in record and "content" not in record)
        or record["type"] in (*_BOOKKEEPING, "queue-operation")
        or ("subtype" in record and ("session_id" in record or "sessionId" in record))
    )


def read(record: dict[str, Any], source: Source) -> Iterator[Piece]:
    is_spoken = record["type"] in ("user", "assistant") and record.get("message")
    if is_spoken and not (record.get("isMeta") or record.get("isCompactSummary")):
        record.pop("toolUseResult", None)  # A second and longer copy of the result.
        session = as_text(first(record, "sessionId", "session_id")) or str(source.path)
        yield Piece(_assemble, session, record, moment(record.get("timestamp")) or 0)


def _assemble(lines: Iterator[Any]) -> Iterator[Run]:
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
