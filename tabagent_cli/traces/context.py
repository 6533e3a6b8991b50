"""What is known before an agent's next call. Extraction and live serving both build it here, so they cannot drift."""

import re
from collections import deque
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from tabagent_cli.base.masking import mask, mask_end, mask_start
from tabagent_cli.decisions import Query
from tabagent_cli.traces.messages import text_of
from tabagent_cli.traces.run import ClientText, Event, ModelStep, ToolCall, ToolResult, UserText

TEXT_LENGTH = 4000
GAP = " … "
RESULT_LENGTH = 300
REPLY_LENGTH = 300
HISTORY_LENGTH = 200
RESULTS_WITH_KEYS = 16
KEYS_WITHIN = 1500

_KEY = re.compile(r'"([A-Za-z_]{2,40})":')
"""With a digit or a sign in it, a key is somebody's id or address rather than the name of a field."""
_FAILURE = re.compile(r"""\W{0,8}(error|exception|traceback)\b(?!["']?: ?(null|none|false|0\b|""|''))""", re.IGNORECASE)


def next_tool_query(events: Iterable[Event], masked: bool = True, as_sent: bool = False) -> Query:
    """Build the context and history after these events. `messages.events_of` gives those of a live message list.

    `as_sent` is for a head that 0.2.0 trained: it learned from a message's start, with what the client injected, and
    from the names of tools without their namespace.
    """
    state = RunState(masked=masked, as_sent=as_sent)
    for event in events:
        state.see(event)
    return Query(state.context(), state.history())


def shortened(text: str, masked: bool, length: int = TEXT_LENGTH) -> str:
    """Cut the middle out of a long text. What is asked stands before or after what is pasted."""
    if len(text) <= length and len(text := mask(text) if masked else text) <= length:
        return text
    end = length // 4
    return _start(text, masked, length - end - len(GAP)) + GAP + (mask_end(text, end) if masked else text[-end:])


def _start(text: str, masked: bool, length: int) -> str:
    return mask_start(text, length) if masked else text[:length]


class RunState:
    """Follows a run event by event. A text is masked once, and only if a context shows it."""

    def __init__(self, request: str = "", masked: bool = True, as_sent: bool = False) -> None:
        self._masked, self._as_sent = masked, as_sent
        self._request = self._last_user = self._shown(request) if request else ""
        self._last_result = self._last_reply = self._reply = self._after = ""
        self._last_failed = False
        self._new_user: tuple[str, str] | None = None
        self._new_results: deque[ToolResult] = deque(maxlen=RESULTS_WITH_KEYS)
        self._keys: deque[frozenset[str]] = deque(maxlen=RESULTS_WITH_KEYS)
        self._result_keys = ""
        self._calls: list[str] = []

    def see(self, event: Event) -> None:
        if isinstance(event, ToolCall):
            is_bare = self._as_sent and event.namespace
            self._calls.append(event.name.removeprefix(f"{event.namespace}.") if is_bare else event.name)
            self._reply = ""
        elif isinstance(event, ToolResult):
            self._new_results.append(event)
            self._after = "result"
        elif isinstance(event, ModelStep):
            # It is shown only once the user has answered it: until then it may be the start of the reply that calls.
            self._reply = event.output if isinstance(event.output, str) else ""
        elif isinstance(event, UserText):
            self._hear((self._as_sent and event.sent) or event.text)
        elif self._as_sent and isinstance(event, ClientText):
            self._hear(event.sent)

    def context(self) -> dict[str, Any]:
        if self._new_user:
            (text, reply), self._new_user = self._new_user, None
            self._last_user = text if text == self._request else self._shown(text)
            self._last_reply = _start(reply, self._masked, REPLY_LENGTH)
        if self._new_results:
            self._read_results()
        return {
            "request": self._request,
            "last_user": self._last_user,
            "last_reply": self._last_reply,
            "last_result": self._last_result,
            "last_failed": self._last_failed,
            "result_keys": self._result_keys,
            "after": self._after or "user",
        }

    def history(self) -> list[str]:
        return self._calls[-HISTORY_LENGTH:]

    def _hear(self, text: str) -> None:
        if self._request:
            self._new_user = text, self._reply
        else:
            self._request = self._last_user = self._shown(text)
        self._after, self._reply = "user", ""

    def _shown(self, text: str) -> str:
        return _start(text, self._masked, TEXT_LENGTH) if self._as_sent else shortened(text, self._masked)

    def _read_results(self) -> None:
        for result in self._new_results:
            text = text_of(result.content)
            self._keys.append(frozenset(_KEY.findall(text, 0, KEYS_WITHIN)))
        self._new_results.clear()
        self._last_result = _start(text, self._masked, RESULT_LENGTH)
        # Most APIs have no flag for a failure, and the result just says so.
        self._last_failed = result.is_error or bool(_FAILURE.match(text))
        self._result_keys = _listed(frozenset().union(*self._keys), self._masked)


@lru_cache(maxsize=256)
def _listed(keys: frozenset[str], masked: bool) -> str:
    return _start(" ".join(sorted(keys)), masked, KEYS_WITHIN)
