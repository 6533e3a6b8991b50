"""Read a request to any of the three APIs as the filter needs it, and write it again with fewer tools."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

import orjson

from tabagent_cli.filtering import Tool
from tabagent_cli.traces.formats.exchanges import follows
from tabagent_cli.traces.messages import ANTHROPIC, CHAT, RESPONSES, events_of, text_of
from tabagent_cli.traces.run import Event

MAX_CACHED_BYTES = 2**20
CONVERSATIONS = "/conversations"
_APIS = {"/chat/completions": CHAT, "/responses": RESPONSES, "/messages": ANTHROPIC, CONVERSATIONS: RESPONSES}
_COUNTERS = {"/messages/count_tokens": ANTHROPIC, "/responses/input_tokens": RESPONSES}
_DIGITS = bytes.maketrans(b"123456789", b"0" * 9)
_MARKER, _TOOLS = "cache_control", b'"tools"'


def endpoint_of(path: str) -> str | None:
    path = path.rstrip("/")
    return next((endpoint for endpoint in (*_APIS, *_COUNTERS) if path.endswith(endpoint)), None)


def read_call(endpoint: str, raw: bytes) -> "Call | None":
    """None for what is no JSON object, or is nested deeper than 254 levels."""
    try:
        body = loads(raw)
        return Call(endpoint, raw, body) if isinstance(body, dict) else None
    except (ValueError, RecursionError, orjson.JSONEncodeError):
        return None


def loads(raw: bytes | bytearray) -> Any:
    try:
        return orjson.loads(raw)
    except orjson.JSONDecodeError:  # JavaScript cuts texts in the middle of an emoji.
        return orjson.loads(json.dumps(json.loads(raw), ensure_ascii=False).encode(errors="replace"))


class Call:
    def __init__(self, endpoint: str, raw: bytes, body: dict[str, Any]) -> None:
        self.endpoint, self.raw, self.body = endpoint, raw, body
        self.api = _APIS.get(endpoint) or _COUNTERS[endpoint]
        self.only_counts = endpoint in _COUNTERS
        key = "items" if endpoint == CONVERSATIONS else "input" if self.api == RESPONSES else "messages"
        self.messages = body.get(key) or []
        self.definitions = body["tools"] if isinstance(body.get("tools"), list) else []
        self.written_tools = orjson.dumps(self.definitions)
        self._is_cached = len(self.written_tools) <= MAX_CACHED_BYTES
        self.tools = (_tools if self._is_cached else _tools.__wrapped__)(self.api, self.written_tools)
        self.follows = follows(body) if self.api == RESPONSES else None
        """The response or conversation whose history the provider holds."""
        self.task = ""
        """As the client names it in a header."""

    @cached_property
    def events(self) -> list[Event]:
        return events_of(self.messages)

    @cached_property
    def system(self) -> str:
        """Only the opening messages count, so that it does not grow with the conversation."""
        parts = [self.body.get("system") or self.body.get("instructions")]
        for message in _objects(self.messages):
            if message.get("role") not in ("system", "developer"):
                break
            parts.append(message.get("content"))
        return "\n".join(text_of(part) for part in parts if part)

    @cached_property
    def forced(self) -> set[str]:
        """The tools without which the provider refuses the request."""
        names = set(_names_in(self.body.get("tool_choice")))
        if self.api == ANTHROPIC and b'"tool_reference"' in self.raw:
            names.update(_names_in(self.messages, "tool_reference"))
        return names

    @cached_property
    def signature(self) -> str | None:
        """That of the latest thinking block, which is bound to the tools that were sent before it."""
        messages = _objects(self.messages)[::-1] if self.api == ANTHROPIC else []
        return next(filter(None, map(signature_in, messages)), None)

    @property
    def thinks(self) -> bool:
        thinking = self.body.get("thinking")
        return self.api == ANTHROPIC and isinstance(thinking, dict) and thinking.get("type") != "disabled"

    def keeping(self, kept: Sequence[int]) -> bytes:
        """The body with these tools only. Every other value stays as it was, down to the digits of an integer."""
        if len(kept) == len(self.tools):
            return self.raw
        before, _, after = self.raw.partition(_TOOLS + b":")
        rest = after.removeprefix(self.written_tools)
        if len(rest) < len(after) and _TOOLS not in before and _TOOLS not in rest:  # As the official clients write it.
            tools = (_written if self._is_cached else _written.__wrapped__)(self.written_tools, tuple(kept))
            return b"%b%b:%b%b" % (before, _TOOLS, tools, rest)
        if b"0" * 19 not in self.raw.translate(_DIGITS) and b"\\ud" not in self.raw.lower():
            return orjson.dumps(self.body | {"tools": _kept(self.definitions, kept)})
        exact = json.loads(self.raw)  # orjson rounds long integers, and refuses half an emoji.
        return json.dumps(exact | {"tools": _kept(exact["tools"], kept)}, separators=(",", ":")).encode()


@lru_cache(maxsize=32)
def _written(written: bytes, kept: tuple[int, ...]) -> bytes:
    return orjson.dumps(_kept(orjson.loads(written), kept))


def _kept(definitions: list[Any], kept: Sequence[int]) -> list[Any]:
    """A cache marker on a tool that goes moves to the nearest tool before it, so it ends the same prefix."""
    tools: list[Any] = []
    places, bearer = set(kept), None
    for place, tool in enumerate(definitions):
        if place in places:
            bearer = len(tools) if isinstance(tool, dict) and not tool.get("defer_loading") else bearer
            tools.append(tool)
        elif bearer is not None and isinstance(tool, dict) and tool.get(_MARKER) and not tools[bearer].get(_MARKER):
            tools[bearer] = tools[bearer] | {_MARKER: tool[_MARKER]}
    return tools


def signature_in(message: dict[str, Any]) -> str | None:
    for block in _objects(message.get("content")):
        if block.get("type") in ("thinking", "redacted_thinking"):
            return str(block.get("signature") or block.get("data") or "") or None
    return None


@lru_cache(maxsize=32)
def _tools(api: str, written: bytes) -> tuple[Tool, ...]:
    return tuple(Tool(_droppable_name(api, tool), len(orjson.dumps(tool))) for tool in orjson.loads(written))


def _droppable_name(api: str, tool: Any) -> str | None:
    if not isinstance(tool, dict) or tool.get("defer_loading"):
        return None
    if api == ANTHROPIC:
        named = tool if tool.get("type") in (None, "custom") and "input_schema" in tool else None
    else:
        named = None if tool.get("type") != "function" else tool.get("function") if api == CHAT else tool
    name = named.get("name") if isinstance(named, dict) else None
    return name if name and isinstance(name, str) else None


def _objects(value: Any) -> list[dict[str, Any]]:
    return [entry for entry in value if isinstance(entry, dict)] if isinstance(value, list) else []


def _names_in(value: Any, kind: str | None = None) -> Iterator[str]:
    """At any depth, and only from objects of this type if one is given."""
    if isinstance(value, dict):
        if kind in (None, value.get("type")) and isinstance(name := value.get("tool_name") or value.get("name"), str):
            yield name
        value = list(value.values())
    for inner in value if isinstance(value, list) else ():
        yield from _names_in(inner, kind)
