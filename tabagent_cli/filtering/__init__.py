"""The one tool filter behind the proxy, the hooks, `replay` and `onboard`.

It shows a model a short list of tools, and answers the model's searches for the others.
"""

import json
import logging
import math
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from types import EllipsisType
from typing import Any, NamedTuple, get_args

from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.base.reading import validate
from tabagent_cli.decisions import Kind
from tabagent_cli.filtering.cost import CHARACTERS_PER_TOKEN, Caching, Provider, Search, caching_of, text_in
from tabagent_cli.filtering.ledger import Ledger
from tabagent_cli.filtering.offer import Addition, CallSize, FilterSettings, Shortlist, Terms, Tool
from tabagent_cli.filtering.shortlists import MAX_SEARCHES, Habits, Shortlister, likely_queries
from tabagent_cli.head.head import Head, load_head
from tabagent_cli.traces.messages import Transcript
from tabagent_cli.traces.run import Event, ModelStep, ToolCall, UserText
from tabagent_cli.traces.tools import SEARCH_TOOL_NAME, definitions_in
from tabagent_cli.traces.values import as_text

__all__ = [
    "MAX_SEARCHES",
    "SEARCH_TOOL",
    "Addition",
    "Caching",
    "FilterSettings",
    "Found",
    "Provider",
    "Search",
    "Selection",
    "Tool",
    "ToolFilter",
    "caching_of",
]

SEARCH_TOOL: dict[str, Any] = {
    "name": SEARCH_TOOL_NAME,
    "description": "You have more tools than are listed. Search for one here before you say that you cannot do"
    " something. What is found can be called from then on. Search again to see more.",
    "parameters": {
        "type": "object",
        "properties": {"query": {"type": "string", "description": "What the tool should do, or its name."}},
        "required": ["query"],
        "additionalProperties": False,
    },
}
REMEMBERED_CALLS = 2048
BUSY_WARMTH = 0.9
"""With so warm a cache a wrong list is dear and conversations are many, so a head has to prove itself first."""

logger = logging.getLogger(__name__)


class _Source(NamedTuple):
    """What a selection was made from, so that a search can go on from it."""

    shortlister: Shortlister
    shortlist: Shortlist
    terms: Terms
    forced: list[int]
    end: int
    key: int | None
    call: CallSize


@dataclass(slots=True)
class Selection:
    """The tools for one LLM call. Tools are positions among those offered, or names where it says so."""

    kept: list[int]
    """What the model sees, in the order of the offer."""
    reason: str
    """`trimmed`, `grown` or `limit` if tools are hidden. Otherwise why not: `few_tools`, `no_user_text`, `unfamiliar`,
    `no_search`, `all_needed`, `no_saving`, `paused`, `timeout` or `error`."""
    hidden: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    """The names that are offered, but not in the head's catalog."""
    scores: dict[str, float] = field(default_factory=dict)
    """By name, the highest probability that a tool had for any of the user's messages."""
    saved_tokens: int = 0
    """The estimated size of the hidden definitions."""
    saving: float = field(default=0.0, compare=False)
    """The estimated USD saved on this call, searches aside. It is below zero where a new list misses the cache."""
    search: bool = False
    """Whether to offer `SEARCH_TOOL` as well."""
    first: list[int] = field(default_factory=list)
    """What the conversation's first call saw."""
    added: list[Addition] = field(default_factory=list)
    """What joined after that, oldest first."""
    _source: _Source | None = field(default=None, compare=False, repr=False)

    @property
    def state(self) -> dict[str, Any] | None:
        """Plain JSON for `select(previous=...)` at the next call. It names tools, so another head can go on from it."""
        return self._source and self._source.shortlister.state_of(self._source.shortlist)


class Found(NamedTuple):
    tools: list[int]
    """Best first."""
    text: str
    """The search tool's result, for the model."""
    selection: Selection
    """For the call that follows the search."""


class ToolFilter:
    """Threads may share one. A wrong setting, or a head that does not load, raises `TabAgentError`."""

    SEARCH_TOOL = SEARCH_TOOL

    def __init__(self, head: Head | str | os.PathLike, settings: FilterSettings | None = None, **more: Any) -> None:
        """Keywords are further fields of `FilterSettings`."""
        self.head = head if isinstance(head, Head) else load_head(Path(head))
        self.settings = settings = validate(FilterSettings, dict(settings or {}) | more, "settings")
        if self.head.parts.kind is Kind.POLICY:
            raise TabAgentError("a policy head weighs rewards, and cannot say which tools a conversation needs")
        self._habits = Habits.of(self.head)
        self.ledger = Ledger(settings, is_trained=bool(self._habits.shares))
        self._shortlister = lru_cache(maxsize=64)(self._new_shortlister)
        for name in sorted(set(settings.aliases.values()).difference(self.head.ids)):
            logger.warning(f"An alias leads to {name!r}, which the head does not know{suggestion(name, self.head.ids)}")
        self._unmatched_pins = set(settings.always_include).difference(self.head.ids, settings.aliases)
        # Keyed by the conversation's whole content, so an entry serves only one who would compute the same.
        self._lists: OrderedDict[int, Shortlist] = OrderedDict()
        self._lock = threading.Lock()

    def select(
        self,
        tools: Sequence[Any],
        events: Sequence[Any] | str,
        *,
        search: Search | None = None,
        caching: Caching = Caching(),  # noqa: B008
        forced: Collection[str] = (),
        grow: bool = True,
        locked: bool = False,
        prompt_size: int = 0,
        tool_limit: int | EllipsisType | None = ...,
        previous: Mapping[str, Any] | None = None,
        keeps_state: bool = False,
        history_size: int = 0,
    ) -> Selection:
        """Choose the tools for the call that follows `events`. If scoring fails, it keeps every tool.

        `tools` are a provider's definitions or `Tool`s, and `events` its messages or the events of `events_of`.

        search: how the caller answers `find_tools`. "resend" puts what is found into the request's tools, and "append"
            adds it further down, which keeps the cache. With None the list has to be safe without a search.
        forced: the names in `tool_choice`.
        grow: False if later messages of the user cannot add tools. Pass the same at every call of a conversation.
        locked: True to get exactly the list of the conversation's first call.
        prompt_size: the characters of the system prompt, if `events` lack it. It must not grow with the conversation.
        tool_limit: replaces the setting of that name.
        previous: the `state` of the conversation's latest selection. Only the last turn of `events` is then read, and
            `history_size` may give the characters of the turns that they lack. Without it the list is rebuilt from
            all the events, which must then hold the searches.
        keeps_state: True if later calls will pass `previous`. With "append" a first list must never change, so only
            then may it depend on what this process has learned: that hiding does not pay.
        """
        if search not in (None, *get_args(Search)):
            raise TabAgentError(f"search: expected 'resend', 'append' or None, not {search!r}")
        offer = tools_of(tools)
        shortlister = self._shortlister(offer)
        terms = self._terms(shortlister, search, caching, grow, prompt_size, tool_limit)
        search, reranks = terms.search, self.settings.policy == "rerank"
        is_fixed = search != "append" and (locked or not grow)
        before, key, call = None, None, CallSize(0, 0, 0)
        seen: Sequence[Event] = ()
        try:
            if previous is not None and (is_fixed or not reranks):
                before = shortlister.from_state(previous, terms)
            seen, system = _events_of(events)
            terms = terms._replace(prompt_tokens=terms.prompt_tokens or len(system) / CHARACTERS_PER_TOKEN)
            calls = _calls(seen, hash((offer, terms)), history_size, has_begun=not grow or search == "append")
            if before:
                call, turn = calls[-1][1], seen[calls[-2][1].end if len(calls) > 1 else 0 :]
                before = self._with_likely_searches(shortlister, before, turn, call, terms)
                shortlist = before if is_fixed else shortlister.next(before, turn, call, terms)
            else:
                may_pause = keeps_state if search == "append" else search == "resend" and not locked
                is_paused = may_pause and self.ledger.is_paused and shortlister.weighs_cost(terms)
                if is_fixed:
                    calls = calls[:1]
                elif reranks:
                    calls = calls[-1:]
                before, shortlist = self._follow(shortlister, seen, calls, terms, is_paused)
                key, call = calls[-1]
                before = before or (shortlist if call.end < len(seen) else None)
        except Exception as error:
            logger.warning(f"Hiding no further tool, because scoring failed with {type(error).__name__}")
            reason = "timeout" if isinstance(error, TimeoutError) else "error"
            whole = Shortlist(reason, called=shortlister.called(seen))
            shortlist = replace(shortlister.within_limit(whole, terms), reason=reason)
            if before and search == "append":  # The provider holds the first list, and a search reaches the rest.
                shortlist = replace(before, reason=reason)
        source = _Source(shortlister, shortlist, terms, shortlister.places_of(forced), len(seen), key, call)
        selection = _selection(source)
        selection.saving = self._book(source, before)
        return selection

    def find_tools(self, query: Any, selection: Selection) -> Found:
        """Answer a search that the model made in reply to the call of `selection`.

        Searches in a row give more and more tools, and the one with the number `MAX_SEARCHES` all that are left.
        """
        if selection._source is None:
            raise TabAgentError("selection: expected what `select` returned")
        shortlister, shortlist, terms, _, end, _, call = selection._source
        try:
            found = shortlister.search(as_text(query), shortlist, terms)
        except Exception as error:
            logger.warning(f"Finding every tool, because scoring failed with {type(error).__name__}")
            found = shortlister.hidden(shortlist, terms)
        after = _selection(selection._source._replace(shortlist=shortlister.with_found(shortlist, found, end, terms)))
        if found:  # A model that searches on when it has every tool says nothing about other conversations.
            sizes = [shortlister.tokens_sent(each.kept, terms) for each in (selection, after)]
            self.ledger.add_search(terms, call, sizes[0], sizes[1], is_real=True)
        more = f"If none fits, search again: {len(after.hidden)} are still hidden." if after.hidden else "That is all."
        result = {"tools": shortlister.names_of(found), "note": f"You can call these tools now. {more}"}
        return Found(found, json.dumps(result, ensure_ascii=False), after)

    def remember(self, selection: Selection) -> None:
        """Keep what searches found for the next call of a conversation whose messages will not hold the searches."""
        if (source := selection._source) and source.key is not None:
            self._store(source.key, replace(source.shortlist, in_a_row=()))

    def _terms(
        self,
        shortlister: Shortlister,
        search: Search | None,
        caching: Caching,
        grow: bool,
        prompt_size: int,
        tool_limit: int | EllipsisType | None,
    ) -> Terms:
        """Join what the caller says of a conversation with the settings."""
        if self.settings.policy == "rerank" or (search == "resend" and not grow) or shortlister.has_own_search:
            search = None
        warmth = caching.warmth if self.settings.shared_cache is None else self.settings.shared_cache
        if warmth is None:
            warmth = 1
        elif warmth >= BUSY_WARMTH and caching.enabled:
            self.ledger.require_proof()
        limit = self.settings.tool_limit if tool_limit is ... else tool_limit
        return Terms(search, caching._replace(warmth=warmth), grow, prompt_size / CHARACTERS_PER_TOKEN, limit)

    def _new_shortlister(self, tools: Sequence[Tool]) -> Shortlister:
        if offered := [tool.name for tool in tools if tool.name]:
            pins, self._unmatched_pins = self._unmatched_pins, set()
            for name in sorted(pins.difference(offered)):
                hint = suggestion(name, [*offered, *self.head.ids])
                logger.warning(f"{name!r} is always to be included, but is no offered or trained tool{hint}")
        return Shortlister(self.head, self._habits, self.settings, tools)

    def _follow(
        self,
        shortlister: Shortlister,
        events: Sequence[Event],
        keyed: Sequence[tuple[int, CallSize]],
        terms: Terms,
        is_paused: bool,
    ) -> tuple[Shortlist | None, Shortlist]:
        """Give the lists of the last two calls, going on from the latest earlier call that is remembered."""
        keys, calls = zip(*keyed, strict=True)
        with self._lock:
            done = next((at for at in reversed(range(len(calls) - 1)) if keys[at] in self._lists), 0)
            is_remembered = bool(shortlist := self._lists.get(keys[done]))
        before, shortlist = None, shortlist or shortlister.first(events[: calls[0].end], calls[0], terms)
        if len(calls) == 1 or not is_remembered:
            shortlist = replace(shortlist, is_paused=is_paused and shortlist.listed is not None)
        # With "append" the provider refuses a request whose first list has changed, so that is never given up.
        deadline = time.monotonic() + ((terms.search != "append" and self.settings.time_budget) or math.inf)
        while done + 1 < len(calls) and (before is None or time.monotonic() < deadline):
            turn = events[calls[done].end : calls[done + 1].end]
            done, before = done + 1, shortlist
            if done + 1 == len(calls):  # The ledger has had the earlier turns, here or in another process.
                before = self._with_likely_searches(shortlister, before, turn, calls[done], terms)
            shortlist = shortlister.next(before, turn, calls[done], terms)
        # Under "append", a conversation that opened alike before the pause has to find its own first list again.
        if not (shortlist.is_paused and terms.search == "append"):
            self._store(keys[done], shortlist)  # Also after a timeout, so that the next call goes on from here.
        if done + 1 < len(calls):
            raise TimeoutError
        return before, shortlist

    def _store(self, key: int, shortlist: Shortlist) -> None:
        with self._lock:
            self._lists[key] = shortlist
            self._lists.move_to_end(key)
            if len(self._lists) > REMEMBERED_CALLS:
                self._lists.popitem(last=False)

    def _with_likely_searches(
        self, shortlister: Shortlister, shortlist: Shortlist, turn: Sequence[Event], call: CallSize, terms: Terms
    ) -> Shortlist:
        """In a pause, play and book the searches that the model would have needed for the tools that it called."""
        if not shortlist.is_paused:
            return shortlist
        needed, kept = set(shortlister.called(turn)), shortlister.kept(shortlist, terms)[0]
        earlier, sent = CallSize(0, call.earlier, 0), shortlister.tokens_sent(kept, terms)
        if needed and not shortlist.called:  # Until now nothing showed whether the first list was any good.
            every = shortlister.tokens.sum()
            self.ledger.add_first_call(terms, earlier, every, sent, hash((shortlister, *kept)), is_real=False)
        for query in likely_queries(turn, ""):
            if needed.issubset(kept):
                break
            shortlist = shortlister.with_found(shortlist, shortlister.search(query, shortlist, terms), call.end, terms)
            kept = shortlister.kept(shortlist, terms)[0]
            self.ledger.add_search(terms, earlier, sent, sent := shortlister.tokens_sent(kept, terms), is_real=False)
        return shortlist

    def _book(self, source: _Source, before: Shortlist | None) -> float:
        """Enter a call in the ledger, and give the USD that it saves against the same call with every tool."""
        shortlister, shortlist, terms, forced, *_, call = source
        kept, is_real = shortlister.kept(shortlist, terms, forced)[0], not shortlist.is_paused
        every, sent = shortlister.tokens.sum(), shortlister.tokens_sent(kept, terms)
        if before is None and is_real:
            return self.ledger.add_first_call(terms, call, every, sent, hash((shortlister, *kept)), is_real)
        if before is None:
            self.ledger.add_paused_start(terms, call, every)
        if before is None or shortlist.in_a_row:  # A call that follows a search was booked with it.
            return 0.0
        earlier = shortlister.kept(before, terms)[0]
        keeps_cache = kept == earlier or terms.search == "append"
        cached = min(sent, shortlister.tokens_sent(earlier, terms)) if keeps_cache else None
        return is_real * self.ledger.add_later_call(terms, call, every, sent, cached, is_real)


def tools_of(tools: Sequence[Any]) -> tuple[Tool, ...]:
    """Make a `Tool` of each of a provider's definitions. One that holds several, such as a namespace, is kept whole."""
    if all(isinstance(tool, Tool) for tool in tools[:1]):
        return tuple(tools)
    by_place: dict[int, Tool] = {}
    for each in definitions_in(list(tools)):
        if len(each.place) == 1:
            by_place[each.place[0]] = Tool.of(each)
        else:
            by_place[each.place[0]] = Tool(None, by_place.get(each.place[0], Tool(None)).size + each.chars)
    return tuple(by_place.values())


def _events_of(events: Sequence[Any] | str) -> tuple[Sequence[Event], str]:
    """Give the events, and the system prompt if they came as messages."""
    if all(isinstance(event, Event) for event in events[:1]):
        return events, ""  # type: ignore[return-value]
    transcript = Transcript([events] if isinstance(events, str) else events)
    return transcript.events, transcript.system


def _calls(events: Sequence[Event], key: int, characters: int, has_begun: bool) -> list[tuple[int, CallSize]]:
    """List the LLM calls so far and the one to come, each with a hash of all that its list depends on.

    Unless `has_begun`, what the agent says before the user's first words is a scripted welcome, and no call.
    """
    calls, earlier = [], characters
    for place, event in enumerate([*events, None]):
        is_reply = (isinstance(event, ToolCall) and not event.parallel) or (has_begun and isinstance(event, ModelStep))
        if is_reply or event is None:
            calls.append((key, CallSize(place, characters / CHARACTERS_PER_TOKEN, earlier / CHARACTERS_PER_TOKEN)))
            earlier = characters
        if event is not None:
            has_begun = has_begun or isinstance(event, UserText)
            text = text_in(event)
            characters += len(text)
            key = hash((key, type(event), text, getattr(event, "name", ""), getattr(event, "is_error", False)))
    return calls


def _selection(source: _Source) -> Selection:
    shortlister, shortlist, terms, forced, end, *_ = source
    if shortlist.is_paused:
        shortlist = Shortlist("paused", scores=shortlist.scores)
    kept, is_cut = shortlister.kept(shortlist, terms, forced)
    gone = sorted(set(range(len(shortlister.tokens))).difference(kept))
    hides, added = shortlist.listed is not None, list(shortlist.added)
    can_search = len(shortlist.in_a_row) < MAX_SEARCHES
    if forced and (only_forced := sorted(set(kept).difference(shortlister.kept(shortlist, terms)[0]))):
        added.append(Addition(end, only_forced, False))
    return Selection(
        kept,
        "limit" if is_cut else "all_needed" if hides and not gone else shortlist.reason,
        hidden=shortlister.names_of(gone),
        unknown=list(shortlister.unknown),
        scores=shortlister.by_name(shortlist.scores),
        saved_tokens=round(shortlister.tokens[gone].sum()),
        search=hides if terms.search == "append" else bool(terms.search and gone and can_search),
        first=kept if shortlist.first is None else list(shortlist.first),
        added=added,
        _source=source,
    )
