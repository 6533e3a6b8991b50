"""Read a request to any of the three APIs, and write it again with other tools and messages."""

import gzip
import io
import json
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import orjson
from starlette.datastructures import Headers

from tabagent_cli.base.reading import parse_json
from tabagent_cli.filtering import Tool
from tabagent_cli.serving.proxy import STEP_HEADER, TASK_HEADER
from tabagent_cli.serving.proxy.store import digest
from tabagent_cli.traces.formats.exchanges import follows
from tabagent_cli.traces.messages import ANTHROPIC, CHAT, RESPONSES, Transcript
from tabagent_cli.traces.tools import SEARCH_TOOL_NAME, definitions_in, qualified
from tabagent_cli.traces.values import dig

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_BODY_BYTES = 32 * 2**20
MAX_CACHED_BYTES = 2**20
MARKER = "cache_control"
THINKING = ("thinking", "redacted_thinking")

_APIS = {"/chat/completions": CHAT, "/responses": RESPONSES, "/messages": ANTHROPIC}
_COUNTERS = {"/messages/count_tokens": ANTHROPIC, "/responses/input_tokens": RESPONSES}
_CREDENTIALS = ("authorization", "x-api-key", "api-key")
_CLIENTS_ITEMS = ("_output", "_response", "_update")
_MARKER_IN_JSON = re.compile(rb'"cache_control"\s*:\s*(\{[^{}]*\})')
_DIGITS_TO_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)

Json = dict[str, Any]


class Turn(NamedTuple):
    """One earlier reply of the model among a request's messages."""

    start: int
    stop: int
    events_before: int
    events_after: int


def endpoint_of(path: str) -> str | None:
    path = path.rstrip("/")
    return next((endpoint for endpoint in (*_APIS, *_COUNTERS) if path.endswith(endpoint)), None)


def unpacked(raw: bytes, encoding: str) -> bytes:
    """Undo gzip or zstd, but stop one byte past the limit on a body's size."""
    codec: Any = {"gzip": gzip, "zstd": zstd}.get(encoding)
    return codec.open(io.BytesIO(raw)).read(MAX_BODY_BYTES + 1) if codec else raw


def objects_in(value: Any) -> list[Json]:
    return [entry for entry in value if isinstance(entry, dict)] if isinstance(value, list) else []


def signature_in(messages: Sequence[Json]) -> str:
    """Give the signature of the latest of Anthropic's thinking blocks, which is bound to all that came before it."""
    blocks = (block for message in reversed(messages) for block in reversed(objects_in(message.get("content"))))
    return next(filter(None, map(signature_of, blocks)), "")


def signature_of(block: Json) -> str:
    signed = block.get("type") in THINKING and (block.get("signature") or block.get("data"))
    return digest(signed) if signed else ""


class Call:
    """One request of the client's. Making one raises if its body is no JSON object with a list of messages."""

    def __init__(self, endpoint: str, plain: bytes, headers: Headers) -> None:
        self.plain, self.headers = plain, headers
        self.api, self.only_counts = _APIS.get(endpoint) or _COUNTERS[endpoint], endpoint in _COUNTERS
        try:
            self.body: Json = orjson.loads(plain)
            is_exact = b"0" * 19 not in plain.translate(_DIGITS_TO_ZEROS)  # orjson may round 19 digits or more.
        except orjson.JSONDecodeError:
            self.body, is_exact = parse_json(plain, lenient=True), False
        self.exact: Json = self.body if is_exact else json.loads(plain)
        """The body to write from. It also keeps half an emoji, which JavaScript leaves where it cuts a text."""
        self.key = "input" if self.api == RESPONSES else "messages"
        self.messages, self.exact_messages = _messages(self.body.get(self.key)), _messages(self.exact.get(self.key))
        self.model, self.tools = str(self.body.get("model")), self.body.get("tools") or []
        if not isinstance(self.tools, list) or not all(isinstance(message, dict) for message in self.messages):
            raise TypeError
        self.follows = follows(self.body) if self.api != CHAT else None
        """The id of the reply or the conversation under which the provider holds the history."""
        self.task, self.step = headers.get(TASK_HEADER, ""), headers.get(STEP_HEADER, "")
        self.client = [headers.get(name) for name in _CREDENTIALS]
        """The caller's credentials, which keep the conversations of different callers apart."""

    @cached_property
    def offer(self) -> "ToolList":
        """The request's `tools`, without those that its messages add."""
        return tool_list_of(self.tools)

    @property
    def transcript(self) -> Transcript:
        return self._read[0]

    @property
    def turns(self) -> list[Turn]:
        return self._read[1]

    @cached_property
    def _read(self) -> tuple[Transcript, list[Turn]]:
        transcript, turns, start = Transcript(), [], 0
        transcript.instruct(self.body.get("system") or self.body.get("instructions"))
        # A reply of the Responses API is a run of items, and any other is one message.
        runs = (list(run) for _, run in groupby(self.messages, _is_the_models))
        for run in runs if self.api == RESPONSES else ([message] for message in self.messages):
            before = len(transcript.events)
            for message in run:
                transcript.add(message)
            if _is_the_models(run[0]):
                turns.append(Turn(start, start + len(run), before, len(transcript.events)))
            start += len(run)
        return transcript, turns

    @property
    def is_stored(self) -> bool:
        """Whether the provider keeps the reply, so that a later request may name it in place of the history."""
        return self.body.get("store") is not False if self.api == RESPONSES else bool(self.body.get("thread"))

    @property
    def is_append_only(self) -> bool:
        """Whether the provider's history moves on with each reply, so that the request cannot be sent twice."""
        return bool(self.follows and (self.api == ANTHROPIC or self.body.get("conversation")))

    @property
    def has_one_reply(self) -> bool:
        """Whether the upstream's answer is the model's one reply, and not several or a promise of one."""
        return self.body.get("n") in (None, 1) and not self.body.get("background")

    @property
    def output_format(self) -> Any:
        """The format that the request sets for the reply's text, if any."""
        body = self.body
        formats = body.get("response_format"), dig(body, "text", "format"), dig(body, "output_config", "format")
        return next(filter(None, (*formats, body.get("output_format"))), None)

    @cached_property
    def allows_search(self) -> bool:
        """Whether the proxy can answer a search in the reply, and the client has no tool of that name itself."""
        offers = [self.offer, tool_list_of(added)] if (added := self.transcript.added_tools) else [self.offer]
        return self.has_one_reply and not any(offer.has_own_search for offer in offers)

    @property
    def cache_marker(self) -> Json | None:
        found = _MARKER_IN_JSON.search(self.plain)
        return orjson.loads(found[1]) if found else None

    def with_history(self, name: str) -> Json:
        """Give the fields that make the request follow the reply of this id."""
        if self.api == ANTHROPIC:
            return {"thread": {"type": "continue", "previous_message_id": name}}
        return {} if self.body.get("conversation") else {"previous_response_id": name}

    def written(self, changes: Json) -> bytes:
        """Write the body with these fields changed. Every other value stays, down to the digits of an integer."""
        body = self.exact | changes
        return orjson.dumps(body) if self.exact is self.body else json.dumps(body, separators=(",", ":")).encode()


class ToolList:
    """A list of tool definitions. Get one from `tool_list_of`."""

    def __init__(self, written: bytes) -> None:
        self.entries: list[Any] = orjson.loads(written)
        self._places: dict[tuple[int, ...], str] = {}
        """For each tool that may be hidden: its index, then that in its namespace if it has one, and its name."""
        tools, definitions = [], list(definitions_in(self.entries))
        self.has_own_search = any(found.name == SEARCH_TOOL_NAME for found in definitions)
        for found in definitions:
            depth = 2 if found.namespace else 1
            is_known_shape = isinstance(self.entries[found.place[0]], dict) and len(found.place) == depth
            tools.append(tool := Tool.of(found) if is_known_shape else Tool(None, found.chars))
            if tool.name and not tool.deferred:
                self._places[found.place] = tool.name
        self.tools = tuple(tools)
        self.names = list(self._places.values())
        self.digest, self._hideable = digest(self.names), set(self.names)

    def names_of(self, positions: Sequence[int]) -> list[str]:
        """Name the tools at these positions of `tools`, apart from those that are never hidden."""
        return [name for position in positions if (name := self.tools[position].name) in self._hideable]

    def keeping(
        self, names: Collection[str], entries: list[Any], first: Sequence[Json] = (), defer: bool = False
    ) -> list[Any]:
        """Give `first`, then the client's `entries`, of which those outside `names` are left out or deferred.

        A cache marker on such a tool moves to the nearest plain tool before it, so that it ends the same prefix.
        """
        return self._chosen(names, entries, list(first), defer, others=True)

    def only(self, names: Collection[str]) -> list[Any]:
        """Give just the definitions of `names`, each in its namespace."""
        return self._chosen(names, self.entries, [], defer=False, others=False)

    def _chosen(
        self, names: Collection[str], entries: list[Any], kept: list[Any], defer: bool, others: bool
    ) -> list[Any]:
        """Filter `entries` onto the end of `kept`. `others` says whether the tools that are never hidden go on."""
        stays = {place: name in names for place, name in self._places.items()}.get
        bearer = 0 if kept else None  # The latest plain tool, which can take over a cache marker.
        for index, entry in enumerate(entries):
            if isinstance(entry, dict) and entry.get("type") == "namespace" and objects_in(entry.get("tools")):
                if members := [member for inner, member in enumerate(entry["tools"]) if stays((index, inner), others)]:
                    kept.append(entry | {"tools": members})
            elif stays((index,), others):
                bearer = len(kept) if isinstance(entry, dict) and not entry.get("defer_loading") else bearer
                kept.append(entry)
            elif others:
                if defer:
                    kept.append({key: entry[key] for key in entry if key != MARKER} | {"defer_loading": True})
                if bearer is not None and entry.get(MARKER) and not kept[bearer].get(MARKER):
                    kept[bearer] = kept[bearer] | {MARKER: entry[MARKER]}
        return kept


_cached_tool_list = lru_cache(maxsize=64)(ToolList)


def tool_list_of(definitions: list[Any]) -> ToolList:
    """Parse tool definitions. An agent sends the same ones with every call, so the result is kept."""
    written = orjson.dumps(definitions)
    return _cached_tool_list(written) if len(written) <= MAX_CACHED_BYTES else ToolList(written)


def names_in(value: Any, kind: str | None = None) -> Iterator[str]:
    """List the tools that a value names at any depth, and only in objects of this type if one is given."""
    if isinstance(value, dict):
        if kind in (None, value.get("type")) and isinstance(name := value.get("tool_name") or value.get("name"), str):
            yield qualified(value.get("namespace"), name)
        value = list(value.values())
    for inner in value if isinstance(value, list) else ():
        yield from names_in(inner, kind)


def _messages(given: Any) -> list[Json]:
    return [{"role": "user", "content": given}] if isinstance(given, str) else given or []


def _is_the_models(message: Json) -> bool:
    """Tell whether the model wrote a message. A Responses item has no role, so its type has to show it."""
    if "role" in message:
        return message["role"] == "assistant"
    return message.get("execution") == "server" or not str(message.get("type")).endswith(_CLIENTS_ITEMS)
