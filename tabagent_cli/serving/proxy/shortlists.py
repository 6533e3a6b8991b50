"""Ask the filter about a call, with what the request itself does not tell: its history, its head, its earlier list."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tabagent_cli.base.places import cache_folder
from tabagent_cli.filtering import FilterSettings, Selection, ToolFilter
from tabagent_cli.filtering.cost import call_bill
from tabagent_cli.serving.live_head import LiveHead, Loaded
from tabagent_cli.serving.monitoring import describe, log
from tabagent_cli.serving.proxy.calls import CONVERSATIONS, Call, signature_in
from tabagent_cli.serving.proxy.recording import masked_messages
from tabagent_cli.serving.proxy.replies import ReplyReader
from tabagent_cli.serving.proxy.store import Store
from tabagent_cli.traces.context import TEXT_LENGTH
from tabagent_cli.traces.messages import ANTHROPIC, RESPONSES, events_of, request_in
from tabagent_cli.traces.run import Event, UserText

LOCK_BYTES, CONVERSATION_BYTES = 128 * 2**20, 256 * 2**20
KEPT_HEADS = 2


@dataclass
class Shortlist:
    selection: Selection
    head: str = ""
    is_guess: bool = False
    """The list is bound to a thinking block, and we do not know which list that was."""
    opening: list | None = None
    """On a conversation's first call, the key to keep its head under."""
    history: list | None = None
    """Of the Responses API: all messages so far, for a call that will only name this one."""
    prompt_size: int = 0


def every_tool(call: Call, reason: str) -> Shortlist:
    return Shortlist(Selection(list(range(len(call.tools))), reason))


class Shortlister:
    def __init__(self, head: Path, settings: FilterSettings, shadow: bool, shared: Path) -> None:
        self._settings, self._shadow = settings, shadow
        self._filters: dict[str, ToolFilter] = {}
        """By the version of their head, the newest last."""
        self.live = LiveHead(head, self._adopt)
        self._conversations = Store(shared / "proxy" / "conversations.sqlite", CONVERSATION_BYTES, lasting=False)
        # A conversation whose list is lost can never go on, so these outlast the process. They hold no text.
        self._locks = Store(cache_folder() / "proxy" / "locks-1.sqlite", LOCK_BYTES, lasting=True)

    def choose(self, call: Call, client: Sequence[str]) -> Shortlist:
        """`client` is the caller's credentials, which keep the conversations of different callers apart."""
        if call.signature and not self._shadow:
            hidden = self._locks.get(_lock_key(call, call.signature))
            if hidden is not None:
                return self._as_before(call, hidden, "locked")
        try:
            return self._go_on(call, client) if call.follows else self._by_messages(call, client)
        except Exception as error:
            log("choosing_failed", **describe(error))
            return self._without_history(call, client, "error")

    def remember(self, call: Call, shortlist: Shortlist, reply: ReplyReader, client: Sequence[str]) -> None:
        """Call this before the client has the end of the reply, since its next call may reach another worker."""
        hidden, whole = shortlist.selection.hidden, reply.whole or {}
        if shortlist.opening:
            self._conversations.put(shortlist.opening, shortlist.head)
        if call.api == ANTHROPIC and (signature := signature_in(whole)):
            self._locks.put(_lock_key(call, signature), [] if self._shadow else hidden)
        elif call.api == RESPONSES and (call.follows or call.body.get("store") is not False):
            state: dict = {"hidden": hidden, "prompt_size": shortlist.prompt_size}
            if shortlist.history is not None:
                state["history"] = shortlist.history + masked_messages(reply.events(), TEXT_LENGTH)
            name = call.follows if call.body.get("conversation") else whole.get("id")
            self._conversations.put([client, name], state)

    def _by_messages(self, call: Call, client: Sequence[str]) -> Shortlist:
        shortlist = self._select(call, call.events, client, len(call.system))
        if call.api == RESPONSES and (call.endpoint == CONVERSATIONS or _is_opening(call.events)):
            shortlist.history = masked_messages(call.events, TEXT_LENGTH)
        return shortlist

    def _go_on(self, call: Call, client: Sequence[str]) -> Shortlist:
        state = self._conversations.get([client, call.follows])
        if state and "history" in state:
            history = state["history"] + masked_messages(call.events, TEXT_LENGTH)
            events = events_of(history)
            # System messages are sent only once, and the list must not change when they are no longer in the request.
            prompt_size = state["prompt_size"] + len(call.system) * _is_opening(events)
            return replace(self._select(call, events, client, prompt_size), history=history)
        # With no history to go by, a list holds only until the user speaks again.
        if state and state["hidden"] and not request_in(call.events):
            return self._as_before(call, state["hidden"], "reused")
        return self._without_history(call, client, "no_history")

    def _without_history(self, call: Call, client: Sequence[str], reason: str) -> Shortlist:
        """Every tool, within the provider's limit."""
        shortlist = self._select(call, [], client, 0)
        if shortlist.selection.reason == "no_user_text":
            shortlist.selection.reason = reason
        return shortlist

    def _select(self, call: Call, events: Sequence[Event], client: Sequence[str], prompt_size: int) -> Shortlist:
        filters = self._filters
        version = next(reversed(filters))
        if len(filters) > 1 and not _is_opening(events):  # A conversation stays with the head that it began with.
            begun = self._conversations.get(_opening_key(events, client))
            version = begun if begun in filters else version
        selection = filters[version].select(
            call.tools,
            events,
            forced=call.forced,
            locked=bool(call.signature),
            grow=not call.thinks,
            prompt_size=prompt_size,
            tool_limit=None if call.api == ANTHROPIC else ...,
        )
        opening = _opening_key(events, client) if call.tools and events and _is_opening(events) else None
        return Shortlist(selection, version, bool(call.signature), opening, prompt_size=prompt_size)

    def _as_before(self, call: Call, hidden: Collection[str], reason: str) -> Shortlist:
        hidden = set(hidden) - call.forced
        kept = [place for place, tool in enumerate(call.tools) if tool.name not in hidden]
        if not kept:
            return every_tool(call, reason)
        gone = [tool for tool in call.tools if tool.name in hidden]
        tokens, names = sum(tool.tokens for tool in gone), [tool.name for tool in gone if tool.name]
        saving = call_bill(self._settings, tokens, tokens)
        return Shortlist(Selection(kept, reason, names, saved_tokens=round(tokens), saving=saving))

    def _adopt(self, loaded: Loaded) -> None:
        earlier = [entry for entry in self._filters.items() if entry[0] != loaded.version][1 - KEPT_HEADS :]
        self._filters = dict(earlier) | {loaded.version: ToolFilter(loaded.head, self._settings)}


def _is_opening(events: Sequence[Event]) -> bool:
    return all(isinstance(event, UserText) for event in events)


def _opening_key(events: Sequence[Event], client: Sequence[str]) -> list:
    return ["opens with", request_in(events)[:TEXT_LENGTH], client]


def _lock_key(call: Call, signature: str) -> list:
    """Without the credentials: a signature is one conversation's own, and tokens are renewed in mid-conversation."""
    return [signature, [tool.name for tool in call.tools if tool.name]]
