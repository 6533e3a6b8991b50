"""A conversation as it is sent to a model: OpenAI's, Anthropic's, Gemini's or LangChain's messages with their tools."""

from collections.abc import Iterator
from typing import Any

from tabagent_cli.traces.messages import ANTHROPIC, CHAT, GEMINI, RESPONSES, Transcript, is_message
from tabagent_cli.traces.reader import Found, Piece, Source
from tabagent_cli.traces.run import Run
from tabagent_cli.traces.tools import tools_of
from tabagent_cli.traces.values import conversation_in, dig, first, listed, parsed

_SYSTEM_KEYS = ("system", "instructions", "system_instruction", "systemInstruction")


def recognises(record: dict[str, Any]) -> bool:
    if "messages" in record:
        return not isinstance(record["messages"], int | float)
    entries = parsed(first(record, "contents", "input"))
    if isinstance(entries, list) and entries:
        return is_message(entries[0]) or dig(entries[0], "parts") is not None
    return is_message(record)


def read(record: dict[str, Any], source: Source) -> Iterator[Found]:
    if "messages" not in record and is_message(record):
        yield Piece(_assemble, conversation_in(record) or str(source.path), record)
    else:
        yield transcript_of(record).run(source.wrapper or record, tools_of(record))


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


def _assemble(messages: Iterator[Any]) -> Iterator[Run]:
    conversation = list(messages)
    yield Transcript(conversation).run({"messages": conversation})
