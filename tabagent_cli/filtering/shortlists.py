"""Which tools a conversation's model sees, and when that changes.

The head gives each tool a chance of being needed for a request. Where the model can search, a tool is listed if
carrying it costs less than the search that it may save. Where it cannot, only the head's calibrated shortlist is safe.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from typing import NamedTuple, Self

import numpy as np

from tabagent_cli.decisions import Kind
from tabagent_cli.filtering.cost import Forecast, call_bill
from tabagent_cli.filtering.offer import (
    SEARCH_TOKENS,
    Addition,
    CallSize,
    FilterSettings,
    Floats,
    Offer,
    Scores,
    Shortlist,
    Terms,
    Tool,
)
from tabagent_cli.head.head import Head
from tabagent_cli.traces.messages import text_of
from tabagent_cli.traces.run import Event, ToolCall, ToolResult, UserText
from tabagent_cli.traces.tools import SEARCH_TOOL_NAME

FOUND_TOKENS, FEWEST_FOUND, MOST_FOUND = 4000, 5, 32
"""A search gives this many tokens of definitions, within these numbers of tools."""
WIDENING = 3
"""Each further search in a row gives this many times as much."""
MAX_SEARCHES = 8
"""The search with this number in a row gives every tool that is left."""
MARGIN = 0.15
"""A forecast is rough, so tools are hidden only where that is expected to save this share of the bill."""
ZIPF = 1.2
"""The chance that a tool is needed falls with its rank to this power."""
LIKELY = 0.2
"""A probability above this is taken as the head gives it."""
SEARCH_PENALTY = 3000
"""A search also takes time, and the model may fail to make it. In choosing a list that counts as this many tokens."""
STRAYS = 0.1
"""Assumed for `Habits.strays` where a head has too few runs to measure its ranking."""
RESENDS = 0.4
"""Without a search, the assumed chance that a miss or a later message makes a conversation resend with every tool."""
SURPRISES = 0.1
"""The searches to expect in a request beyond those that the head foresees."""

_NAME = re.compile(r"[\w.-]*\w")
_QUOTED = re.compile(r'"([^"\\]+)"')


class Habits(NamedTuple):
    """What the agent's runs were like in training."""

    calls: float
    """LLM calls in a run."""
    tools: float
    """Different tools in a run."""
    shares: dict[str, float]
    """For each tool, the share of runs that called it."""
    novelty: float
    """The share of a new run's tools that no training run has called."""
    strays: float
    """The tools in a run that the head ranks no better than at random."""
    foresees_all: bool
    """Whether the head's calibrated shortlist covers a whole run, and not just its next call."""

    @classmethod
    def of(cls, head: Head) -> Self:
        choices = {name: chosen for name, chosen in head.training_choices().items() if "~synth" not in name}
        quality = head.parts.quality
        runs: dict[str, set[str]] = defaultdict(set)
        for decision, chosen in choices.items():
            runs[decision.rpartition("/")[0] or decision] |= chosen
        # A set made by hand may have ids such as `airline/17`, whose start is no run. A run lies within one group.
        if len(runs) < quality["groups"]:
            runs = choices
        is_stepwise = head.trained_with_history
        uses = Counter(tool for tools in runs.values() for tool in tools)
        shares = {tool: count / len(runs) for tool, count in uses.items()}
        if not runs or (is_stepwise and len(runs) == len(choices)):
            # Nothing shows how long runs are, and hiding pays least in short ones.
            return cls(calls=3, tools=2, shares=shares, novelty=1, strays=STRAYS, foresees_all=False)
        calls = 1 + sum(map(len, choices.values())) / len(runs)
        # Good and Turing's estimate: new tools turn up as often as those that only one task has needed so far.
        repeats = len(runs) / max(1, quality["groups"])
        novelty = (1 + sum(count for count in uses.values() if count <= repeats)) / uses.total()
        tools, strays = uses.total() / len(runs), STRAYS
        if head.shortlist_threshold > 0:
            # A calibrated shortlist that leaves out half of the catalog and misses 5% can hide 10% of strays.
            risk, left_out = 1 - head.parts.settings.coverage, 1 - quality["mean_answer_length"] / len(head.ids)
            strays = (risk / max(risk, left_out) - risk) * (tools if is_stepwise else 1)
        return cls(calls, tools, shares, novelty, strays, not is_stepwise and head.parts.kind is Kind.RANKING)


class Shortlister(Offer):
    """Chooses among one list of offered tools."""

    def __init__(self, head: Head, habits: Habits, settings: FilterSettings, tools: Sequence[Tool]) -> None:
        super().__init__(head, settings, tools)
        self._habits = habits
        typical = self.tokens[self._free].sum() / max(1, len(self._free))
        self._found_tokens = min(max(FOUND_TOKENS, FEWEST_FOUND * typical), min(MOST_FOUND, len(self._free)) * typical)
        self._shares = self._spread(habits.shares)

    def first(self, events: Sequence[Event], call: CallSize, terms: Terms) -> Shortlist:
        """Choose the list for the call after `events`, where no earlier list binds it."""
        settings, whole = self._settings, Shortlist("all_needed", called=self.called(events))
        if settings.policy == "all":
            return self.within_limit(whole, terms)
        if len(self.places) <= (settings.max_tools or 1):
            return self.within_limit(replace(whole, reason="few_tools"), terms)
        if not (terms.search or any(isinstance(event, UserText) for event in events)):
            return replace(whole, reason="no_user_text")
        scores, forecast = self._ask(events), self._forecast(terms, call.history)
        whole = replace(whole, scores=scores.probabilities)
        if terms.search:
            needs = self._needs(scores)
            listed = self._worth_listing(needs, self._pinned, terms, forecast) or self._best_first(needs)[:1]
            searches = _searches(needs, [*self._pinned, *listed]) + scores.unfamiliar
        elif not (doubt := self._doubt(scores, terms)):
            listed, searches = self._safe_list(scores), RESENDS
        else:
            return replace(whole, reason=doubt)
        shortlist = replace(whole, reason="trimmed", listed=tuple(listed), searches=searches)
        kept = self.kept(shortlist, terms)[0]
        saving = self._saving(kept, searches, terms, forecast)
        if usual := self._usual(shortlist, terms, forecast):
            saving, shortlist = max((saving, shortlist), usual, key=lambda option: option[0])
        kept = self.kept(shortlist, terms)[0]
        if len(kept) == len(self.tokens):
            return whole
        if terms.search:
            saving -= self._widening(kept, forecast)
        if self.weighs_cost(terms) and saving < MARGIN * self._whole(terms, forecast):
            return replace(whole, reason="no_saving")
        return replace(
            shortlist, listed=tuple(filter(set(kept).__contains__, shortlist.listed or ())), first=tuple(kept)
        )

    def within_limit(self, whole: Shortlist, terms: Terms) -> Shortlist:
        """Make a shortlist of what the limit leaves of all tools, so that a search can reach those that it cuts."""
        if not (terms.search and self._is_over_limit(terms)):
            return whole
        kept = self.kept(whole, terms)[0]
        return replace(
            whole, reason="limit", listed=tuple(at for at in kept if at not in self._fixed), first=tuple(kept)
        )

    def next(self, before: Shortlist, turn: Sequence[Event], call: CallSize, terms: Terms) -> Shortlist:
        """Follow one turn: a reply of the model and what answered it, up to the next `call`."""
        called, said = self.called(turn), [event for event in turn if isinstance(event, UserText)]
        shortlist = replace(before, called=(*(place for place in before.called if place not in called), *called))
        if before.listed is None:
            is_cut = said and self._is_over_limit(terms)  # The scores then say which tools stay.
            return replace(shortlist, scores=self._highest(before, self._ask(said))) if is_cut else shortlist
        unseen = [place for place in called if place not in before.called]
        shortlist = self._adding(shortlist, unseen, call.end - len(turn), terms, before=before)
        results = [event for event in turn if isinstance(event, ToolResult) and event.name == SEARCH_TOOL_NAME]
        if results and terms.search:
            for result in results:  # A result may have any form that holds the names as JSON strings.
                names = dict.fromkeys(_QUOTED.findall(text_of(result.content)))
                shortlist = self.with_found(shortlist, self.places_of(names), call.end, terms)
        if said or any(isinstance(event, ToolCall) and event.name != SEARCH_TOOL_NAME for event in turn):
            shortlist = replace(shortlist, in_a_row=())
        if said and terms.grows and shortlist.listed is not None and self._settings.policy != "frozen":
            shortlist = self._for_request(shortlist, said, call, terms)
        if (
            (said or not results)
            and terms.search == "resend"
            and shortlist.listed is not None
            and self.weighs_cost(terms)
        ):
            return self._reconsidered(shortlist, shortlist.added == before.added, call, terms)
        return shortlist

    def search(self, query: str, shortlist: Shortlist, terms: Terms) -> list[int]:
        """Give the hidden tools that fit a query best, and more of them with each search in a row."""
        named, scores = self.places_of(_NAME.findall(query)), shortlist.scores if shortlist.is_paused else None
        if query or scores is None:  # A pause plays searches without the user's words, whose scores it has.
            scores = self._ask([UserText(query)]).probabilities
        if shortlist.called and self._head.reads_history:  # The calls so far hint at the next one too.
            after = self._ask([UserText(query), *map(ToolCall, self.names_of(shortlist.called))]).probabilities
            scores = scores + after * scores.sum() / (after.sum() or 1)
        ranked = list(dict.fromkeys([*named, *self._best_first(scores)]))
        limit = terms.limit if terms.search == "resend" else None
        if len(shortlist.in_a_row) + 1 >= MAX_SEARCHES and not limit:
            return self.hidden(shortlist, terms, ranked)
        # A resent list has no room for all that earlier searches gave, so those tools are hidden again, and come last.
        passed = set[int]().union(*shortlist.in_a_row).difference(named)
        hidden = sorted(self.hidden(shortlist, terms, ranked), key=passed.__contains__)
        width = WIDENING ** min(len(shortlist.in_a_row), MAX_SEARCHES)
        fitting = int(self.tokens[hidden].cumsum().searchsorted(FOUND_TOKENS * width))
        room = self._room(terms, limit) - len({*shortlist.called, *self._pinned})
        return hidden[: max(1, int(min(max(fitting, FEWEST_FOUND * width), MOST_FOUND * width, room)))]

    def with_found(self, shortlist: Shortlist, found: Sequence[int], after: int, terms: Terms) -> Shortlist:
        """Add what a search found. The last search of a resent list ends the hiding."""
        if shortlist.listed is None:
            return shortlist
        is_last = len(shortlist.in_a_row) + 1 >= MAX_SEARCHES or len(found) > self._room(terms)
        if is_last and terms.search == "resend" and not terms.limit:
            return replace(shortlist, reason="all_needed", listed=None)
        shortlist = replace(shortlist, in_a_row=(*shortlist.in_a_row, tuple(found)))
        return self._adding(shortlist, found, after, terms, searched=True)

    def _saving(
        self, kept: Sequence[int], searches: float, terms: Terms, forecast: Forecast, known: float = 0
    ) -> float:
        """Give the USD that a list is expected to save in a request whose first call finds `known` tokens cached."""
        tokens = self.tokens[kept].sum() + SEARCH_TOKENS * bool(terms.search)
        found = self._found_tokens if terms.search else self.tokens.sum() - tokens
        bill = forecast.of_calls(tokens, known) + searches * forecast.of_search(tokens, found)
        return self._whole(terms, forecast) - bill

    def _widening(self, kept: Sequence[int], forecast: Forecast) -> float:
        """Price the searches after a first one, which it takes to find a tool that the head ranks at random."""
        listed, bill, seen = self.tokens[kept].sum(), 0.0, self._found_tokens
        hidden = self.tokens.sum() - listed
        while seen < hidden:
            chance = min(1, self._habits.strays * (1 - seen / hidden))
            found = min(WIDENING * seen, hidden - seen)
            bill, seen = bill + chance * forecast.of_search(listed + seen, found), seen + found + 1
        return bill

    def _forecast(self, terms: Terms, history: float) -> Forecast:
        rest = terms.prompt_tokens + history
        return Forecast(self._settings, terms.caching, self._habits.calls, rest, terms.search != "append")

    def _whole(self, terms: Terms, forecast: Forecast) -> float:
        """Price a request's calls with every tool, at a point where this conversation has not sent them all."""
        tokens, warmth = self.tokens.sum(), terms.caching.warmth or 0
        warm, cold = forecast.of_calls(tokens, tokens + terms.prompt_tokens), forecast.of_calls(tokens)
        return warmth * warm + (1 - warmth) * cold

    def _usual(self, own: Shortlist, terms: Terms, forecast: Forecast) -> tuple[float, Shortlist] | None:
        """Offer the tools that training runs called, with the saving. That list recurs, so a shared cache holds it."""
        usual = self._shares.nonzero()[0].tolist()
        if not (terms.search and 0 < len(usual) <= min(self._room(terms), self._settings.max_tools or math.inf)):
            return None
        if own.scores is None or np.delete(own.scores, usual).max(initial=0) > 0.5:
            return None  # This request needs a tool that is not usual.
        shortlist = replace(own, listed=tuple(usual), searches=SURPRISES + self._habits.tools * self._habits.novelty)
        kept, warmth = self.kept(shortlist, terms)[0], terms.caching.warmth or 0
        known = warmth * (self.tokens[kept].sum() + terms.prompt_tokens)
        return self._saving(kept, shortlist.searches, terms, forecast, known), shortlist

    def _for_request(self, shortlist: Shortlist, said: list[UserText], call: CallSize, terms: Terms) -> Shortlist:
        """Add what a later message needs. It is scored by itself, since the history would outweigh a new topic."""
        scores, forecast = self._ask(said), self._forecast(terms, call.history)
        shortlist = replace(shortlist, scores=self._highest(shortlist, scores))
        if not terms.search:
            if doubt := self._doubt(scores, terms):
                return replace(shortlist, reason=doubt, listed=None)
            return self._adding(shortlist, self._safe_list(scores), call.end, terms)
        kept, needs = self.kept(shortlist, terms)[0], self._needs(scores)
        # A message that fits no tool, or only those that are listed, goes on with an earlier request.
        needs *= np.delete(scores.probabilities, kept).max(initial=0) / max(LIKELY, scores.probabilities.max())
        more = self._worth_listing(needs, kept, terms, forecast)
        tokens, extra = self.tokens[kept].sum(), self.tokens[more].sum()
        known = tokens + forecast.rest
        price = forecast.of_calls(tokens + extra, 0 if forecast.resends else known) - forecast.of_calls(tokens, known)
        if needs[more].sum() * forecast.of_search(tokens, self._found_tokens) <= price:
            more = []
        return self._adding(replace(shortlist, searches=_searches(needs, [*kept, *more])), more, call.end, terms)

    def _reconsidered(self, shortlist: Shortlist, is_unchanged: bool, call: CallSize, terms: Terms) -> Shortlist:
        """Stop hiding once the history is so long that the searches to come, which resend it, outweigh the saving."""
        forecast, kept = self._forecast(terms, call.history), self.kept(shortlist, terms)[0]
        known = self.tokens[kept].sum() + terms.prompt_tokens + call.earlier if is_unchanged else 0
        if self._saving(kept, shortlist.searches, terms, forecast, known) >= 0:
            return shortlist
        return replace(shortlist, reason="no_saving", listed=None)

    def _adding(
        self,
        shortlist: Shortlist,
        tools: Sequence[int],
        after: int,
        terms: Terms,
        searched: bool = False,
        before: Shortlist | None = None,
    ) -> Shortlist:
        """Put tools at the front of the list, and note those that the model did not see `before`."""
        seen = set(self.kept(before or shortlist, terms)[0]) if tools else ()
        if not (new := [place for place in tools if place not in seen]):
            return shortlist
        listed = tuple(dict.fromkeys([*tools, *(shortlist.listed or ())]))[: self._room(terms)]
        added = (*shortlist.added, Addition(after, new, searched))
        return replace(shortlist, reason="grown", listed=listed, added=added)

    def _needs(self, scores: Scores) -> Floats:
        """Give each tool's chance of being called at any point of a request.

        A head's small probabilities are the least reliable, so its ranks count too, by Zipf's law. A head that speaks
        of the next call alone knows little of later ones, so there the tools that runs often call count as well.
        """
        first = scores.probabilities
        by_rank = np.zeros(len(first))
        by_rank[self._best_first(first)] = np.arange(1, len(self._free) + 1) ** -ZIPF
        untried = self._shares == 0
        by_rank[untried] *= min(1, self._habits.novelty * by_rank.sum() / (by_rank[untried].sum() or 1))
        views = [first, by_rank] if self._habits.foresees_all else [first, by_rank, self._shares]
        shares = np.mean([view / view.sum() for view in views if view.any()], axis=0)
        return np.maximum(first * (first > LIKELY), 1 - np.exp(-self._habits.tools * shares))

    def _worth_listing(self, needs: Floats, listed: Sequence[int], terms: Terms, forecast: Forecast) -> list[int]:
        """Give the further tools that cost less to carry than the searches that they are expected to save."""
        worth = needs / np.maximum(self.tokens, 1)
        others = self._best_first(worth, without=listed)[: self._room(terms)][: self._settings.max_tools]
        tokens = self.tokens[list(listed)].sum() + self.tokens[others].cumsum()
        # A search resends the list, so its price grows with the list's tokens, in a straight line.
        ends = [0, self.tokens.sum()]
        prices = np.interp(tokens, ends, [forecast.of_search(size, self._found_tokens) for size in ends])
        prices += call_bill(self._settings, SEARCH_PENALTY, 0)
        (paying,) = (prices * worth[others] > forecast.of_token(forecast.calls)).nonzero()
        return others[: paying.max(initial=-1) + 1]

    def _safe_list(self, scores: Scores) -> list[int]:
        """Give the head's calibrated shortlist, and the tools that the calibration says nothing of."""
        probabilities, most = scores.probabilities, self._settings.max_tools
        unknown = self.places_of(self.unknown)
        if not self._habits.foresees_all and self._settings.policy != "rerank":
            return [*self._best_first(self._needs(scores), without=[*self._pinned, *unknown])[:most], *unknown]
        ranked = self._best_first(probabilities, without=[*self._pinned, *unknown])
        count = int(np.count_nonzero(probabilities[ranked] >= self._head.shortlist_threshold)) or 1
        return [*ranked[:count][:most], *unknown]

    def _doubt(self, scores: Scores, terms: Terms) -> str | None:
        """Say why no tool can safely be hidden from a model that cannot search. A user's own settings overrule it."""
        if scores.unfamiliar:
            return "unfamiliar"
        insists = self._settings.max_tools or self._settings.policy != "grow"
        return None if insists or (self._habits.foresees_all and terms.grows) else "no_search"

    def _highest(self, shortlist: Shortlist, scores: Scores) -> Floats:
        return np.maximum(0 if shortlist.scores is None else shortlist.scores, scores.probabilities)

    def weighs_cost(self, terms: Terms) -> bool:
        """Whether cost decides. Over the provider's limit some tools are hidden in any case."""
        return self._settings.weigh_cost and self._settings.policy != "rerank" and not self._is_over_limit(terms)


def likely_queries(reply: Sequence[Event], asked: str) -> Iterator[str]:
    """Give what a model that saw every tool might have searched for: its own words and the user's, in turn.

    The names of the tools that it then called are taken out of its words.
    """
    calls = [event for event in reply if isinstance(event, ToolCall)]
    said = calls[0].said if calls else ""
    for call in calls:
        for spelling in (call.name, re.split(r"__|\.", call.name)[-1] or call.name):
            said = re.sub(rf"(?<!\w){re.escape(spelling)}(?!\w)", "", said, flags=re.IGNORECASE)
    return islice(cycle([said.strip(), asked] if said.strip() else [asked]), MAX_SEARCHES)


def _searches(needs: Floats, listed: Sequence[int]) -> float:
    """Give the number of searches to expect in a request. One search often finds several of the tools it lacks."""
    return SURPRISES + math.log1p(np.delete(needs, listed).sum())
