"""Read a model's reply as it arrives, streamed or not, and take our search tool's calls out of it.

One call of the client's can take several replies of the upstream, of which all but the last only search. The client
gets them as one: the parts of each in turn, without the searches, and with the sum of their usage.
"""

import re
import zlib
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

import orjson

from tabagent_cli.base.reading import parse_json
from tabagent_cli.filtering import SEARCH_TOOL
from tabagent_cli.filtering.cost import added_up
from tabagent_cli.serving.proxy.calls import Call, Json, objects_in
from tabagent_cli.traces.messages import ANTHROPIC, CHAT, RESPONSES, Transcript, reply_in
from tabagent_cli.traces.run import Event
from tabagent_cli.traces.values import parsed

MAX_REPLY_BYTES = 64 * 2**20
"""A longer reply is relayed unread, unless it may hold a search."""
READABLE_ENCODINGS = ("", "identity", "gzip")
SEARCH = SEARCH_TOOL["name"]
CHAT_TEXTS = ("content", "reasoning_content", "reasoning", "refusal")
DONE = b"data: [DONE]\n\n"

_FRAME = re.compile(rb".*?\r?\n\r?\n", re.DOTALL)
_NOT_IN_FORM = ValueError, TypeError, LookupError, AttributeError
"""What is not in the API's form goes to the client as it is."""


def frame(event: Json) -> bytes:
    """Write one server-sent event."""
    name = f"event: {event['type']}\n".encode() if "type" in event else b""
    return b"%bdata: %b\n\n" % (name, orjson.dumps(event))


def is_search(part: Json) -> bool:
    """Tell whether a block, an item or a Chat message's tool call is a call of our search tool."""
    is_call = part.get("type") in ("function", "function_call", "tool_use", None) and not part.get("namespace")
    return is_call and (part.get("function") or part).get("name") == SEARCH


class Reply(ABC):
    """One reply of the upstream. With `hides_searches` it is edited for the client; otherwise it is only read."""

    def __init__(self, call: Call, is_stream: bool, encoding: str, hides_searches: bool, earlier: Self | None) -> None:
        self.is_stream, self.hides_searches, self.earlier, self.size = is_stream, hides_searches, earlier, 0
        self.whole: Json = {}
        """The reply as it would have been without streaming, once it is complete."""
        self._call, self._unread, self._held = call, bytearray(), b""
        self._unpacker = zlib.decompressobj(16 + zlib.MAX_WBITS) if encoding == "gzip" else None  # 16: a gzip header.
        self._start: Json = {}
        self._parts: dict[Any, Json] = {}
        self._pieces: dict[tuple[Any, str], list[str]] = {}
        self._ending: list[Json] = []
        self._before: Json = earlier.joined() if earlier else {}
        """What the client has of the earlier replies."""
        self._positions: dict[Any, int] = {}
        """From the index of a streamed part to the index that the client gets for it."""

    def feed(self, chunk: bytes, is_last: bool) -> bytes:
        """Read a chunk, and give what the client can have at once. With `hides_searches`, `rest` gives the end."""
        if self.size > MAX_REPLY_BYTES and not self.hides_searches:
            return chunk
        plain = self._unpacker.decompress(chunk) if self._unpacker else chunk
        self.size += len(plain)
        self._unread += plain
        passed = b""
        if self.is_stream and (is_last or b"\n" in plain):
            ends = (self._unread.rfind(end) + len(end) for end in (b"\n\n", b"\n\r\n") if end in self._unread)
            frames = _FRAME.findall(self._unread, 0, max(ends, default=0))
            del self._unread[: sum(map(len, frames))]
            passed = b"".join(map(self._pass, [*frames, bytes(self._unread)] if is_last else frames))
            if is_last and not self.whole and self._start.get("finish_reason"):  # Some servers send no [DONE].
                self._read(None)
        elif is_last:
            self._held = bytes(self._unread)
            with suppress(*_NOT_IN_FORM):
                self._accept(parse_json(self._held, lenient=True))
        return passed if self.hides_searches else chunk

    def rest(self) -> bytes:
        """Give the end of the client's reply, once this is known to be the last that it takes."""
        if not self.whole or not self._is_edited():
            return self._held
        return self._last_frames(self.joined()) if self.is_stream else orjson.dumps(self.joined())

    @property
    def parts(self) -> list[Json]:
        return self.parts_of(self.whole)

    @property
    def searches(self) -> list[Json]:
        return [part for part in self.parts if is_search(part)] if self.hides_searches else []

    def joined(self) -> Json:
        """Give the client's reply so far, as it is without streaming."""
        if not self._is_edited():
            return self.whole
        earlier = self._before
        parts = self.parts_of(earlier) + [part for part in self.parts if not is_search(part)]
        joined = self.whole | self._with_parts(parts, earlier)
        if usage := added_up(earlier.get("usage"), self.whole.get("usage")):
            joined["usage"] = usage
        # A stream has told its id with its first event.
        return joined | {"id": earlier.get("id")} if earlier and self.is_stream else joined

    @cached_property
    def events(self) -> list[Event]:
        """The client's reply as events. Read it only once the reply is whole."""
        transcript = Transcript()
        transcript.add_reply(reply_in(self.joined()), None)
        return transcript.events

    @staticmethod
    @abstractmethod
    def parts_of(whole: Json) -> list[Json]:
        """List a reply's content blocks, its output items, or its Chat message's tool calls."""

    @abstractmethod
    def messages(self) -> list[Json]:
        """Give this reply without its searches, as the client would send it back."""

    @abstractmethod
    def only_searches(self) -> bool:
        """Tell whether the model waits for its searches and for nothing of the client's."""

    @abstractmethod
    def _with_parts(self, parts: list[Json], earlier: Json) -> Json:
        """Give the fields that differ in the client's reply."""

    @abstractmethod
    def _read(self, event: Any) -> None:
        """Take one event of the stream, or None for `[DONE]`. The last ones go to `_ending`."""

    @abstractmethod
    def _edit(self, event: Json) -> Json | None:
        """Give the event as the client gets it, or None."""

    @abstractmethod
    def _last_frames(self, joined: Json) -> bytes: ...

    def _is_edited(self) -> bool:
        return bool(self.earlier or self.searches)

    def _accept(self, whole: Json) -> None:
        self.parts_of(whole)  # It raises for what is no reply.
        self.whole = whole

    def _pass(self, raw: bytes) -> bytes:
        """Read one frame of a stream, and give it as the client gets it now."""
        data = b"\n".join(line[5:] for line in raw.splitlines() if line.startswith(b"data:")).strip()
        passed = raw
        with suppress(*_NOT_IN_FORM):
            if data and not self.whole:
                self._read(event := None if data == b"[DONE]" else parse_json(data, lenient=True))
                if self.hides_searches and not self._ending and event and (edited := self._edit(event)) is not event:
                    passed = frame(edited) if edited else b""
        if self._ending:
            self._held += raw
        return b"" if self._ending else passed

    def _renumbered(self, event: Json, key: str) -> Json | None:
        """Drop an event of a search, and give any other part's the index that it has in the client's reply."""
        if is_search(self._parts[event[key]]):
            return None
        position = self._position(event[key])
        return event if position == event[key] else event | {key: position}

    def _position(self, index: Any) -> int:
        return self._positions.setdefault(index, len(self.parts_of(self._before)) + len(self._positions))

    def _append(self, index: Any, field: str, piece: Any) -> None:
        if piece and isinstance(piece, str):
            self._pieces.setdefault((index, field), []).append(piece)


class ChatReply(Reply):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._waiting: dict[Any, list[Json]] = {}
        """The deltas of each tool call whose name may yet turn out to be the search tool's."""

    @staticmethod
    def parts_of(whole: Json) -> list[Json]:
        return objects_in(whole["choices"][0]["message"].get("tool_calls")) if whole else []

    def messages(self) -> list[Json]:
        message = self.whole["choices"][0]["message"]
        return [{"role": "assistant"} | {field: message[field] for field in CHAT_TEXTS if message.get(field)}]

    def only_searches(self) -> bool:
        is_cut = self.whole["choices"][0].get("finish_reason") in ("length", "content_filter")
        return self.searches == self.parts and not is_cut

    def _with_parts(self, parts: list[Json], earlier: Json) -> Json:
        choice = self.whole["choices"][0]
        message = {key: value for key, value in choice["message"].items() if key != "tool_calls"}
        for field, text in earlier["choices"][0]["message"].items() if earlier else ():
            if field in CHAT_TEXTS and isinstance(text, str) and isinstance(message.get(field) or "", str):
                message[field] = text + (message.get(field) or "")
        finish = "stop" if choice.get("finish_reason") == "tool_calls" and not parts else choice.get("finish_reason")
        return {
            "choices": [
                choice | {"message": message | ({"tool_calls": parts} if parts else {}), "finish_reason": finish}
            ]
        }

    def _read(self, event: Any) -> None:
        if event is None:
            self._ending.append({})
            message: Json = {"role": "assistant", "content": None, "tool_calls": list(self._parts.values())}
            for (index, field), pieces in self._pieces.items():
                (message if index is None else self._parts[index]["function"])[field] = "".join(pieces)
            if finish := self._start.pop("finish_reason", None):
                self.whole = self._start | {"choices": [{"message": message, "finish_reason": finish}]}
            return
        self._start.update((key, event[key]) for key in ("id", "object", "created", "model", "usage") if event.get(key))
        for choice in (choice for choice in event.get("choices") or () if not choice.get("index")):
            self._start["finish_reason"] = choice.get("finish_reason") or self._start.get("finish_reason")
            delta = choice.get("delta") or {}
            for field in CHAT_TEXTS:
                self._append(None, field, delta.get(field))
            legacy = [{"function": delta["function_call"]}] if delta.get("function_call") else ()
            for call in delta.get("tool_calls") or legacy:
                index, function = self._index_of(call), call.get("function") or call.get("custom") or {}
                part = self._parts.setdefault(index, {"type": "function", "function": {"name": "", "arguments": ""}})
                part.update((key, call[key]) for key in call.keys() - {"index", "type", "function"} if call[key])
                if function.get("name") != part["function"]["name"]:  # Some servers repeat it, and some split it.
                    part["function"]["name"] += function.get("name") or ""
                self._append(index, "arguments", function.get("arguments") or function.get("input"))

    def _edit(self, event: Json) -> Json | None:
        choice = (event.get("choices") or [{}])[0]
        delta, is_finished, passed = choice.get("delta") or {}, self._start.get("finish_reason"), []
        for call in delta.get("tool_calls") or ():
            self._waiting.setdefault(self._index_of(call), []).append(call)
        for index in list(self._waiting):
            name = self._parts[index]["function"]["name"]
            if name != SEARCH and (is_finished or not SEARCH.startswith(name)):
                passed += [call | {"index": self._position(index)} for call in self._waiting.pop(index)]
        if "error" in event or not (self.earlier or self._waiting or passed != (delta.get("tool_calls") or [])):
            return event
        repeated = ("tool_calls", "role") if self.earlier else ("tool_calls",)
        delta = {key: value for key, value in delta.items() if key not in repeated}
        choice = choice | {"delta": delta | ({"tool_calls": passed} if passed else {})}
        if self.earlier or any(map(is_search, self._parts.values())):  # The finish and the usage come with `rest`.
            choice["finish_reason"], event = None, {key: value for key, value in event.items() if key != "usage"}
            if not any(choice["delta"].values()):
                return None
        return event | {"choices": [choice]} | ({"id": self._before.get("id")} if self.earlier else {})

    def _last_frames(self, joined: Json) -> bytes:
        chunk = {key: value for key, value in joined.items() if key != "usage"}
        finish = {"index": 0, "delta": {}, "finish_reason": joined["choices"][0]["finish_reason"]}
        usage = frame(joined | {"choices": []}) if "usage" in joined else b""
        return frame(chunk | {"choices": [finish]}) + usage + DONE

    def _index_of(self, call: Json) -> Any:
        """Some servers give a call no index. A delta without an id then goes on with the latest call."""
        return call.get("index", call.get("id") or next(reversed(self._parts), 0))


class ResponsesReply(Reply):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._sequence_number: int = self.earlier._sequence_number if self.earlier else 0

    @staticmethod
    def parts_of(whole: Json) -> list[Json]:
        return objects_in(whole.get("output"))

    def messages(self) -> list[Json]:
        return [part for part in self.parts if not is_search(part)]

    def only_searches(self) -> bool:
        answered = {item.get("call_id") for item in self.parts if str(item.get("type")).endswith("_output")} | {None}
        waits = (
            item.get("call_id") not in answered or item.get("type") == "mcp_approval_request"
            for item in self.messages()
        )
        return self.whole.get("status") in ("completed", None) and not any(waits)

    def _is_edited(self) -> bool:
        return self.hides_searches  # Every response repeats the tools of its request.

    def _with_parts(self, parts: list[Json], earlier: Json) -> Json:
        return {"output": parts} | self._echo(self.whole)

    def _echo(self, response: Json) -> Json:
        asked = {"tools": self._call.tools, "previous_response_id": self._call.body.get("previous_response_id")}
        return {key: value for key, value in asked.items() if key in response}

    def _read(self, event: Any) -> None:
        kind = event["type"]
        if kind in ("response.output_item.added", "response.output_item.done"):
            self._parts[event.get("output_index")] = event["item"]
        elif kind in ("response.completed", "response.incomplete"):
            self._accept(event["response"] | {"output": event["response"].get("output") or [*self._parts.values()]})
            self._ending.append(event)

    def _edit(self, event: Json) -> Json | None:
        edited = self._renumbered(event, "output_index") if "output_index" in event else event
        if isinstance(response := event.get("response"), dict):
            is_repeated = self.earlier and event["type"] != "response.failed"
            edited = None if is_repeated else event | {"response": response | self._echo(response)}
        return edited and self._in_sequence(edited)

    def _last_frames(self, joined: Json) -> bytes:
        return frame(self._in_sequence(self._ending[0] | {"response": joined})) + DONE * (b"data: [DONE]" in self._held)

    def _in_sequence(self, event: Json) -> Json:
        number, self._sequence_number = self._sequence_number, self._sequence_number + 1
        return event if event.get("sequence_number", number) == number else event | {"sequence_number": number}


class AnthropicReply(Reply):
    @staticmethod
    def parts_of(whole: Json) -> list[Json]:
        return objects_in(whole.get("content"))

    def messages(self) -> list[Json]:
        return [{"role": "assistant", "content": [part for part in self.parts if not is_search(part)]}]

    def only_searches(self) -> bool:
        calls = [part for part in self.parts if part.get("type") == "tool_use"]
        return self.searches == calls and self.whole.get("stop_reason") == "tool_use"

    def _with_parts(self, parts: list[Json], earlier: Json) -> Json:
        waits_in_vain = self.whole.get("stop_reason") == "tool_use" and all(p.get("type") != "tool_use" for p in parts)
        return {"content": parts} | ({"stop_reason": "end_turn"} if waits_in_vain else {})

    def _read(self, event: Any) -> None:
        kind = event["type"]
        if kind == "message_start":
            self._start = event["message"]
        elif kind == "content_block_start":
            self._parts[event["index"]] = dict(event["content_block"])
        elif kind == "content_block_delta":
            if "citation" in (delta := event["delta"]):
                part = self._parts[event["index"]]
                part["citations"] = [*(part.get("citations") or ()), delta["citation"]]
            for field in delta.keys() - {"type"}:
                self._append(event["index"], field, delta[field])
        elif kind == "message_delta":
            self._ending.append(event)
            counts = {key: count for key, count in (event.get("usage") or {}).items() if count is not None}
            self._start |= event["delta"] | {"usage": (self._start.get("usage") or {}) | counts}
        elif kind == "message_stop":
            for (index, field), pieces in self._pieces.items():
                text = "".join(pieces)
                self._parts[index] |= {"input": parsed(text)} if field == "partial_json" else {field: text}
            self._accept(self._start | {"role": "assistant", "content": [*self._parts.values()]})

    def _edit(self, event: Json) -> Json | None:
        if "index" in event:
            return self._renumbered(event, "index")
        return None if self.earlier and event["type"] == "message_start" else event

    def _last_frames(self, joined: Json) -> bytes:
        delta = self._ending[0]["delta"] | {"stop_reason": joined.get("stop_reason")}
        return frame(self._ending[0] | {"delta": delta, "usage": joined.get("usage")}) + frame({"type": "message_stop"})


REPLIES: dict[str, Any] = {CHAT: ChatReply, RESPONSES: ResponsesReply, ANTHROPIC: AnthropicReply}
