"""Write calls as masked JSON Lines, which `traces.formats.exchanges` reads.

A line leaves out what an earlier line of the same file has, so a conversation takes room in step with its length.
Searches are not recorded: a tool that the model found stands there as if it had been offered.
"""

import os
import queue
import secrets
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import orjson
from prometheus_client import Counter

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.masking import mask_start, mask_value
from tabagent_cli.serving.proxy.calls import Call, objects_in
from tabagent_cli.serving.proxy.replies import Reply
from tabagent_cli.serving.proxy.store import digest
from tabagent_cli.traces.context import TEXT_LENGTH, shortened
from tabagent_cli.traces.formats.exchanges import RECORDING, RECORDING_VERSION
from tabagent_cli.traces.messages import request_in, text_of
from tabagent_cli.traces.run import ClientText, Event, ModelStep, ToolCall, ToolResult, UserText
from tabagent_cli.traces.values import as_text, first

MAX_TEXT_LENGTH = 50_000
MAX_REMEMBERED = 10_000
MAX_WAITING_BYTES = 128 * 2**20
DRAIN_SECONDS = 10
_JOB_BYTES = 4096
LOST = Counter("tabagent_proxy_lost", "Recordings and log lines that failed, or found their queue full.", ["what"])


class Background:
    """A thread with a bounded queue. A job that raises, or finds the queue full, is counted and given up."""

    def __init__(self, what: str, report: Callable[[Exception], None]) -> None:
        self._lost, self._report = LOST.labels(what), report
        self._jobs: queue.SimpleQueue[tuple[Callable[[], None], int] | None] = queue.SimpleQueue()
        self._added = self._done = 0  # In bytes. Each has one writer.
        self._thread = threading.Thread(target=self._work, name=what, daemon=True)
        self._thread.start()

    def add(self, job: Callable[[], None], size: int = 0) -> None:
        if self._added - self._done > MAX_WAITING_BYTES:
            self._lost.inc()
        else:
            self._added += size + _JOB_BYTES
            self._jobs.put((job, size + _JOB_BYTES))

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join(DRAIN_SECONDS)

    def _work(self) -> None:
        for job, size in iter(self._jobs.get, None):
            try:
                job()
            except Exception as error:
                self._lost.inc()
                self._report(error)
            self._done += size


class Recorder:
    """For one thread. Each worker has a file of its own for each day."""

    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise TabAgentError(f"--record {folder}: cannot make this folder: {error.strerror}") from None
        if not os.access(folder, os.W_OK | os.X_OK):
            raise TabAgentError(f"--record {folder}: there is no permission to write in this folder")
        self._folder = folder
        self._day, self._path, self._size, self._time = "", folder, 0, 0.0
        self._written: OrderedDict[Any, tuple[str, int]] = OrderedDict()
        """From tools, a prompt or a start of a conversation to a line that has it, and its number of messages; and
        from a response to its `opening`. The reader sees only lines of one `opening` together."""

    def record(self, call: Call, reply: Reply, began: float, seconds: float, outcome: dict[str, Any]) -> None:
        self._turn_file()
        self._time = max(self._time + 1e-6, began)  # The reader goes by it, and a clock can be set back.
        name, whole = secrets.token_hex(8), reply.joined()
        follows = _alias(call.follows)
        if follows:
            opening, _ = self._written.get(follows, (follows, 0))
        else:
            opening = digest(["opens with", mask_start(request_in(call.transcript.events), TEXT_LENGTH)])[:16]
        request, repeats, written = self._request(call, name, opening)
        if follows:
            request["conversation" if call.body.get("conversation") else "previous_response_id"] = follows
        choice = (whole.get("choices") or [whole])[0]
        response = {
            "id": _alias(whole.get("id")),
            "messages": _masked_messages(reply.events),
            "stop_reason": first(choice, "finish_reason", "stop_reason", "status"),
            "usage": reply.whole.get("usage"),  # Without that of our searches.
        }
        line = {RECORDING: RECORDING_VERSION, "id": name, "api": call.api, "time": self._time, "opening": opening}
        line |= {"repeats": repeats, "request": request, "response": response, "latency": round(seconds, 4)}
        if call.task:
            line["task_id"] = _alias(call.task)
        if call.step:
            line["step"] = mask_start(call.step, 200)
        self._append(orjson.dumps(line | {"tabagent": outcome}, option=orjson.OPT_APPEND_NEWLINE))
        self._written.update(written | {response["id"]: (opening, 0)})
        while len(self._written) > MAX_REMEMBERED:
            self._written.popitem(last=False)

    def _request(self, call: Call, name: str, opening: str) -> tuple[dict, dict, dict]:
        """Give what is new in the request, the lines that have the rest, and what later lines can take from it."""
        request: dict[str, Any] = {"model": mask_start(as_text(call.body.get("model")), 200)}
        repeats: dict[str, Any] = {}
        written: dict[Any, tuple[str, int]] = {}
        definitions = (call.tools or call.body.get("functions") or []) + call.transcript.added_tools
        for field, value in (("system", call.transcript.system), ("tools", definitions)):
            key = opening, field, hash(orjson.dumps(value))
            if value and key in self._written:
                repeats[field] = self._written[key][0]
            elif value:
                request[field] = mask_start(value, MAX_TEXT_LENGTH) if isinstance(value, str) else masked_tools(value)
                written[key] = name, 0

        events = [event for event in call.transcript.events if not isinstance(event, ClientText)]
        starts = [hash(opening)]
        for event in events:
            starts.append(hash((starts[-1], type(event), orjson.dumps(event))))
        known = next((end for end in range(len(events), 0, -1) if starts[end] in self._written), 0)
        while 0 < known < len(events) and isinstance(event := events[known], ToolCall) and event.parallel:
            known -= 1  # Calls of one reply are one message.
        count = 0
        if known and starts[known] in self._written:
            repeats["messages"] = _, count = self._written[starts[known]]
        else:
            known = 0
        request["messages"] = _masked_messages(events[known:])
        end = known
        for number, message in enumerate(request["messages"], count + 1):
            end += len(message.get("tool_calls") or [message])
            written[starts[end]] = name, number
        return request, repeats, written

    def _turn_file(self) -> None:
        """Begin a new file each day, and when ours was moved, removed or changed."""
        day = f"{datetime.now(UTC):%Y-%m-%d}"
        size = 0
        with suppress(FileNotFoundError):
            size = self._path.stat().st_size
        if (day, size) != (self._day, self._size):
            self._day, self._path, self._size = day, self._folder / f"{day}-{secrets.token_hex(4)}.jsonl", 0
            self._written.clear()

    def _append(self, line: bytes) -> None:
        if not self._size:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
        with open(self._path, "ab", 0, opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            if file.write(line) < len(line):
                file.truncate(self._size)
                raise OSError("the disk is full")
        self._size += len(line)


def masked_tools(definitions: list[Any]) -> list[orjson.Fragment]:
    """Mask the client's own tools. A provider's, such as an MCP server, can hold credentials under any name."""
    own = (tool for tool in objects_in(definitions) if tool.get("type") in (None, "function", "custom", "namespace"))
    return [_masked_tool(orjson.dumps(tool)) for tool in own]


@lru_cache(maxsize=2048)
def _masked_tool(written: bytes) -> orjson.Fragment:
    tool = orjson.loads(written)
    masked = mask_value(tool)
    for plain, hidden in ((tool, masked), (tool.get("function"), masked.get("function"))):
        if isinstance(plain, dict) and "name" in plain:
            hidden["name"] = plain["name"]
    return orjson.Fragment(orjson.dumps(masked | {"tools": masked_tools(tool["tools"])} if "tools" in tool else masked))


def _masked_messages(events: Iterable[Event]) -> list[dict[str, Any]]:
    """Write events as Chat messages. A tool's name stays as it is, since a head finds the tool by it."""
    messages: list[dict[str, Any]] = []
    for event in events:
        match event:
            case UserText():
                messages.append({"role": "user", "content": shortened(event.text, True, MAX_TEXT_LENGTH)})
            case ModelStep():
                messages.append({"role": "assistant", "content": _masked_text(event.output)})
            case ToolResult():
                content = mask_start(text_of(event.content), MAX_TEXT_LENGTH)
                messages.append({"role": "tool", "name": event.name, "content": content, "is_error": event.is_error})
            case ToolCall():
                if not (event.parallel and messages and "tool_calls" in messages[-1]):
                    messages.append({"role": "assistant", "tool_calls": []})
                function = {"name": event.name, "arguments": _masked_text(event.arguments)}
                messages[-1]["tool_calls"].append({"id": _alias(event.id), "function": function})
    return messages


def _alias(name: Any) -> str | None:
    """Hash an id, which masking would take for a key, and which can fetch a stored conversation."""
    return digest(name)[:16] if name else None


def _masked_text(value: Any) -> str:
    text = as_text(value)
    return as_text(mask_value(value)) if len(text) <= MAX_TEXT_LENGTH else mask_start(text, MAX_TEXT_LENGTH)
