"""The tools on offer to a conversation: their sizes, their scores, and which of them a shortlist sends."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from heapq import nlargest
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from tabagent_cli.filtering.cost import CHARACTERS_PER_TOKEN, TOOL_TOKENS, Caching, Prices, Search
from tabagent_cli.head.head import Head
from tabagent_cli.traces.context import next_tool_query
from tabagent_cli.traces.run import Event, ToolCall
from tabagent_cli.traces.tools import SEARCH_TOOL_NAME, Definition

SEARCH_TOKENS = 100
"""About the size of the search tool's own definition."""
MAX_RESENT = 128
"""Chat Completions refuses more tools, so a list that searches rewrite stays within this."""

Floats = NDArray[np.float64]


class FilterSettings(Prices):
    """What a user may choose about the filter. Of the prices, only their ratios change what is sent."""

    max_tools: int | None = Field(default=None, ge=1)
    """The most that the head may choose for one request."""
    always_include: tuple[str, ...] = ()
    aliases: dict[str, str] = Field(default_factory=dict)
    """From the name that a tool is offered under to the name that the head was trained on."""
    tool_limit: int | None = Field(default=None, ge=1)
    """The most tools that the provider takes."""
    policy: Literal["grow", "frozen", "rerank", "all"] = "grow"
    time_budget: float | None = Field(default=0.25, gt=0)
    """Seconds for catching up with a conversation that this process has not seen."""
    weigh_cost: bool = True
    """Whether to hide nothing where hiding is not expected to pay."""
    shared_cache: float | None = Field(default=None, ge=0, le=1)
    """The chance that other conversations keep the start of a prompt cached: 1 for a busy agent, 0 for a quiet one.
    Without it the caller's `Caching.warmth` counts, and without that 1, under which hiding pays least."""


class Tool(NamedTuple):
    name: str | None
    """None for a provider's tool or one of an unrecognised shape, which is always kept."""
    size: int = 0
    """The characters of its definition, or 0 if not known."""
    description: str = ""
    """It ranks a tool that the head was not trained with."""
    deferred: bool = False
    """The client has deferred it, so it is kept, costs nothing and counts against no limit."""

    @classmethod
    def of(cls, definition: Definition) -> Self:
        name = definition.name if definition.is_function else None
        return cls(name, definition.chars, definition.description, definition.deferred)

    @property
    def tokens(self) -> float:
        return 0 if self.deferred else self.size / CHARACTERS_PER_TOKEN or TOOL_TOKENS


class Addition(NamedTuple):
    """Tools that joined a conversation after its first call."""

    after: int
    """The number of events before the first call that saw them."""
    tools: list[int]
    searched: bool


class Terms(NamedTuple):
    """What the caller tells of a conversation. It is the same at each of its calls."""

    search: Search | None
    caching: Caching
    grows: bool
    """Whether a later message of the user may add tools."""
    prompt_tokens: float
    limit: int | None


class CallSize(NamedTuple):
    """Where one LLM call stands in its conversation, and how long its messages are."""

    end: int
    """The number of events before it."""
    history: float
    """The tokens of those events."""
    earlier: float
    """The part of `history` that the call before it sent too."""


@dataclass(frozen=True, slots=True)
class Shortlist:
    """The state of a conversation at one call. Tools are positions in the offer."""

    reason: str
    listed: tuple[int, ...] | None = None
    """The tools that were chosen or found, the last to give way first. None if no tool is hidden."""
    called: tuple[int, ...] = ()
    """The tools that were called, the latest last."""
    first: tuple[int, ...] | None = None
    added: tuple[Addition, ...] = ()
    scores: Floats | None = field(default=None, compare=False)
    """Each tool's highest probability for any of the user's messages."""
    searches: float = 0.0
    """How many the latest request is expected to take."""
    in_a_row: tuple[tuple[int, ...], ...] = ()
    """What each search found since the user last spoke or the model last called another tool."""
    is_paused: bool = False
    """Every tool is sent. The rest is what hiding would have done, for the ledger."""


class Scores(NamedTuple):
    probabilities: Floats
    unfamiliar: bool


class Offer:
    """One list of offered tools, matched to a head's catalog. A tool is known by its position in the list."""

    def __init__(self, head: Head, settings: FilterSettings, tools: Sequence[Tool]) -> None:
        self._head, self._settings = head, settings
        self.tokens = np.array([tool.tokens for tool in tools], float)
        self.places: dict[str, list[int]] = defaultdict(list)
        """By offered name, for the tools that may be hidden."""
        for place, tool in enumerate(tools):
            if tool.name and not tool.deferred:
                self.places[tool.name].append(place)
        self._free = self.places_of(self.places)
        self._offered = [tool.name or "" for tool in tools]
        self.has_own_search = SEARCH_TOOL_NAME in self._offered
        self._names = list(map(self._trained_name, self.names_of(self._free)))
        catalog, descriptions = set(head.ids), (tools[place].description for place in self._free)
        self._candidates = [
            name if name in catalog else {"id": name, "description": description}
            for name, description in dict(zip(self._names, descriptions, strict=True)).items()
        ]
        self.unknown = [name for name in self.places if self._trained_name(name) not in catalog]
        pins = set(map(self._trained_name, settings.always_include))
        self._pinned = self.places_of(name for name in self.places if self._trained_name(name) in pins)
        self._fixed = set(range(len(tools))).difference(self._free)
        self._counted = sum(not tools[place].deferred for place in self._fixed)

    def places_of(self, names: Iterable[str]) -> list[int]:
        return [place for name in names for place in self.places.get(name, ())]

    def names_of(self, places: Iterable[int]) -> list[str]:
        return [self._offered[place] for place in places]

    def by_name(self, scores: Floats | None) -> dict[str, float]:
        return {} if scores is None else dict(zip(self.names_of(self._free), scores[self._free].tolist(), strict=True))

    def state_of(self, shortlist: Shortlist) -> dict[str, Any]:
        listed = None if shortlist.listed is None else self.names_of(shortlist.listed)
        called = self.names_of(shortlist.called)
        state: dict[str, Any] = {"reason": shortlist.reason, "searches": shortlist.searches}
        state |= {"listed": listed, "called": called}
        if shortlist.in_a_row:
            state["in_a_row"] = list(map(self.names_of, shortlist.in_a_row))
        if shortlist.is_paused:
            scores = self.by_name(shortlist.scores)
            state["paused"] = {name: scores[name] for name in nlargest(MAX_RESENT, scores, scores.__getitem__)}
        return state

    def from_state(self, state: Mapping[str, Any], terms: Terms) -> Shortlist:
        listed = None if state["listed"] is None else tuple(self.places_of(state["listed"]))
        in_a_row = tuple(tuple(self.places_of(found)) for found in state.get("in_a_row", ()))
        shortlist = Shortlist(state["reason"], listed, tuple(self.places_of(state["called"])), in_a_row=in_a_row)
        if (scores := state.get("paused")) is not None:
            shortlist = replace(
                shortlist, is_paused=True, scores=np.array([scores.get(it, 0.0) for it in self._offered])
            )
        return replace(shortlist, first=tuple(self.kept(shortlist, terms)[0]), searches=state["searches"])

    def kept(self, shortlist: Shortlist, terms: Terms, forced: Sequence[int] = ()) -> tuple[list[int], bool]:
        """Give the positions of the tools to send, and whether the limit cut them."""
        hides = shortlist.listed is not None
        # Appended tools are not in the request's list, so there the limit bounds the first list alone.
        is_limited = self._is_over_limit(terms) and not (hides and shortlist.first and terms.search == "append")
        if not (hides or is_limited):
            return list(range(len(self.tokens))), False
        listed = self._best_first(shortlist.scores) if shortlist.listed is None else shortlist.listed
        needed = dict.fromkeys([*forced, *self._pinned, *reversed(shortlist.called)])
        ranked, room = list(needed | dict.fromkeys(listed)), max(len(needed), self._room(terms))
        if is_limited:
            room = max(len(forced), self._room(terms, terms.limit))
        chosen = self.places_of(self.names_of(ranked[:room]))  # With any other tool of the same name.
        return sorted(self._fixed.union(chosen)), is_limited and len(ranked) > room

    def hidden(self, shortlist: Shortlist, terms: Terms, order: Iterable[int] = ()) -> list[int]:
        kept = set(self.kept(shortlist, terms)[0])
        return [place for place in order or self._free if place not in kept]

    def called(self, events: Sequence[Event]) -> tuple[int, ...]:
        """Give the tools that were called, each once, the latest last."""
        latest_first = dict.fromkeys(event.name for event in reversed(events) if isinstance(event, ToolCall))
        return tuple(self.places_of(reversed(latest_first)))

    def tokens_sent(self, kept: Sequence[int], terms: Terms) -> float:
        """Give the size of these tools, with that of the search if there is anything to search for."""
        return self.tokens[kept].sum() + SEARCH_TOKENS * bool(terms.search and len(kept) < len(self.tokens))

    def _ask(self, events: Sequence[Event]) -> Scores:
        query = next_tool_query(events, self._head.parts.masked, self._head.reads_as_sent)
        history = [self._trained_name(name) for name in query.history if name != SEARCH_TOOL_NAME]
        answer = self._head.decide(query.context, history, self._candidates, len(self._candidates))
        probabilities = self._spread(dict(zip(answer.ids, answer.probabilities, strict=True)))
        if not np.isfinite(probabilities).all():
            raise FloatingPointError("a score is not a number")
        return Scores(probabilities, answer.unfamiliar)

    def _spread(self, by_name: dict[str, float]) -> Floats:
        """Turn numbers by trained name into one for each offered tool."""
        numbers = np.zeros(len(self.tokens))
        numbers[self._free] = [by_name.get(name, 0) for name in self._names]
        return numbers

    def _best_first(self, scores: Floats | None, without: Iterable[int] = ()) -> list[int]:
        order = range(len(self.tokens)) if scores is None else (-scores).argsort(kind="stable").tolist()
        excluded = self._fixed.union(without)
        return [place for place in order if place not in excluded]

    def _is_over_limit(self, terms: Terms) -> bool:
        return bool(terms.limit and self._counted + len(self._free) > terms.limit)

    def _room(self, terms: Terms, limit: int | None = None) -> int:
        """Give the most tools that a shortlist can hold, beside the search and the tools that are never hidden."""
        most = min(limit or math.inf, MAX_RESENT if terms.search == "resend" else math.inf)
        return max(1, int(min(len(self._free), most - self._counted - bool(terms.search))))

    def _trained_name(self, name: str) -> str:
        return self._settings.aliases.get(name, name)
