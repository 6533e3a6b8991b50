"""Put a model's reply together from a copy of the bytes that are relayed, streamed or not."""

import zlib
from typing import Any

from tabagent_cli.serving.proxy.calls import loads
from tabagent_cli.traces.messages import ANTHROPIC, CHAT, RESPONSES, Transcript, reply_in
from tabagent_cli.traces.run import Event

MAX_REPLY_BYTES = 64 * 2**20


class ReplyReader:
    def __init__(self, api: str, content_type: str, encoding: str) -> None:
        self.size = 0
        self.whole: dict[str, Any] | None = None
        """The reply as it would have been without streaming, once it is complete."""
        self._is_stream = content_type == "text/event-stream"
        self._take = {CHAT: self._take_chat, RESPONSES: self._take_responses, ANTHROPIC: self._take_anthropic}[api]
        self._unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32) if encoding not in ("", "identity") else None
        self._unread = bytearray()
        self._start: dict[str, Any] = {}
        self._parts: dict[Any, dict[str, Any]] = {}
        self._pieces: dict[tuple[Any, str], list[str]] = {}

    def feed(self, chunk: bytes, is_last: bool) -> None:
        chunk = self._unpacker.decompress(chunk, MAX_REPLY_BYTES + 1) if self._unpacker else chunk
        self.size += len(chunk)
        if self.size > MAX_REPLY_BYTES:
            raise OverflowError
        self._unread += chunk
        if self._is_stream and (is_last or b"\n" in chunk):
            *lines, self._unread = (self._unread + b"\n" * is_last).split(b"\n")
            for line in lines:
                if line.startswith(b"data:") and (data := line[5:].strip()) and self.whole is None:
                    self._take(None if data == b"[DONE]" else loads(data))
            if is_last and self.whole is None and self._start.get("finish_reason"):  # Some servers send no [DONE].
                self._take(None)
        elif is_last:
            self.whole = {**loads(self._unread)}

    def events(self) -> list[Event]:
        transcript = Transcript()
        transcript.add_reply(reply_in(self.whole), None)
        return transcript.events

    def _take_chat(self, event: Any) -> None:
        if event is None:
            texts = {key: "".join(pieces) for key, pieces in self._pieces.items()}
            calls = [part | {"arguments": texts.get((index, "arguments"))} for index, part in self._parts.items()]
            message = {"role": "assistant", "content": texts.get((None, "content")), "tool_calls": calls}
            if finish := self._start.get("finish_reason"):
                self.whole = self._start | {"choices": [{"message": message, "finish_reason": finish}]}
            return
        self._start.update((key, event[key]) for key in ("id", "usage") if event.get(key))
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            self._start["finish_reason"] = choice.get("finish_reason") or self._start.get("finish_reason")
            delta = choice.get("delta") or {}
            self._append(None, "content", delta.get("content"))
            legacy = [{"function": delta["function_call"]}] if delta.get("function_call") else ()
            for call in delta.get("tool_calls") or legacy:
                index, function = call.get("index", call.get("id") or 0), call.get("function") or call.get("custom")
                function = function or {}
                part = self._parts.setdefault(index, {})
                part.update(id=part.get("id") or call.get("id"), name=part.get("name") or function.get("name"))
                self._append(index, "arguments", function.get("arguments") or function.get("input"))

    def _take_responses(self, event: Any) -> None:
        kind = event and event.get("type")
        if kind == "response.output_item.done":
            self._parts[event.get("output_index")] = event["item"]
        elif kind in ("response.completed", "response.incomplete"):
            self.whole = event["response"] | {"output": event["response"].get("output") or [*self._parts.values()]}

    def _take_anthropic(self, event: Any) -> None:
        kind = event and event.get("type")
        if kind == "message_start":
            self._start = event["message"]
        elif kind == "content_block_start":
            self._parts[event["index"]] = event["content_block"]
        elif kind == "content_block_delta":
            for key, field in (("text", "text"), ("partial_json", "input"), ("signature", "signature")):
                self._append(event["index"], field, event["delta"].get(key))
        elif kind == "message_delta":
            counts = {key: count for key, count in (event.get("usage") or {}).items() if count is not None}
            self._start |= event["delta"] | {"usage": (self._start.get("usage") or {}) | counts}
        elif kind == "message_stop":
            for (index, field), pieces in self._pieces.items():
                self._parts[index][field] = "".join(pieces)
            self.whole = self._start | {"role": "assistant", "content": [*self._parts.values()]}

    def _append(self, index: Any, field: str, piece: Any) -> None:
        if piece and isinstance(piece, str):
            self._pieces.setdefault((index, field), []).append(piece)
