"""How a conversation's list of tools is chosen, and when it changes."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tabagent_cli.decisions import Query
from tabagent_cli.filtering.cost import call_bill, expected_saving, tool_tokens
from tabagent_cli.filtering.settings import FilterSettings, Tool
from tabagent_cli.filtering.toolkits import Outlook, Toolkits
from tabagent_cli.head.head import Answer, Head
from tabagent_cli.head.space import STEM_LENGTH
from tabagent_cli.schema.fields import id_words
from tabagent_cli.traces.context import TEXT_LENGTH, next_tool_query
from tabagent_cli.traces.run import Event, ToolCall, UserText

CLEAR = 0.5
"""A later turn clearly needs a tool that is more likely than not."""
FEW_UNTRIED = 0.2
"""Tools that no training run called are kept if they are at most this share: nothing says when they are needed."""
GREETING_WORDS, GREETING_BYTES = 2, 24


class Shortlist(NamedTuple):
    """Tools are named as in training."""

    reason: str
    chosen: frozenset[str] = frozenset()
    called: frozenset[str] = frozenset()
    scores: Mapping[str, float] = {}
    recurrence: float = 0.0
    """A rough share of conversations that begin with this list."""

    @property
    def hides(self) -> bool:
        return self.reason in ("trimmed", "grown")


class Policy:
    """For one list of offered tools."""

    def __init__(
        self, head: Head, toolkits: Toolkits, settings: FilterSettings, tools: Sequence[Tool], limit: int | None
    ) -> None:
        self._head, self._toolkits, self._settings, self._limit = head, toolkits, settings, limit
        catalog = set(head.parts.candidates)
        self.names = [tool.name and self._trained_name(tool.name) for tool in tools]
        self.sizes = list(map(tool_tokens, tools))
        self.unknown = [
            tool.name for tool, name in zip(tools, self.names, strict=True) if tool.name and name not in catalog
        ]
        self._known = catalog.intersection(self.names)
        self._offer = sorted(self._known)
        untried = self._known - toolkits.tools
        self._untried = untried if len(untried) <= FEW_UNTRIED * len(tools) and settings.policy != "rerank" else set()
        self._tools_with: dict[str, set[str]] = defaultdict(set)
        for name in self._known:
            for stem in _stems(name):
                self._tools_with[stem].add(name)
        self._pinned = set(map(self._trained_name, settings.always_include))
        self._is_over_limit = bool(limit and len(tools) > limit)

    def kept(self, shortlist: Shortlist, forced: Iterable[str] = ()) -> tuple[list[int], bool]:
        """The positions of the tools to send, and whether the limit cut them."""
        forced = set(map(self._trained_name, forced))
        ranks = (forced, self._pinned, shortlist.called, {None}, shortlist.chosen)
        hidden = self._known.difference(*ranks) if shortlist.hides else ()
        every = range(len(self.names))
        kept = [place for place in every if self.names[place] not in hidden] or list(every)
        if not self._limit or len(kept) <= self._limit:
            return kept, False
        rank_of = {name: rank for rank, names in reversed(list(enumerate(ranks))) for name in names}

        def priority(place: int) -> tuple[int, float]:
            name = self.names[place]
            return rank_of.get(name, len(ranks)), -shortlist.scores.get(name or "", 1)

        return sorted(sorted(kept, key=priority)[: self._limit]), True

    def first(self, events: Sequence[Event], prompt_tokens: float) -> Shortlist:
        """The list for a call that follows no earlier list."""
        settings, called = self._settings, self.called(events)
        if settings.policy == "all":
            return Shortlist("all_needed", called=called)
        if not self._known or len(self.names) <= (settings.max_tools or 1):
            return Shortlist("few_tools", called=called)
        if not self._said(events):
            return Shortlist("no_user_text", called=called)
        (answer,) = self._ask([next_tool_query(events, self._head.parts.masked)])
        scores = dict(zip(answer.ids, answer.probabilities, strict=True))
        if answer.unfamiliar:
            return Shortlist("unfamiliar", called=called, scores=scores)
        chosen, novelty, recurrence = self._outlook(scores, called)
        shortlist = Shortlist("trimmed", frozenset(chosen), called, scores, recurrence)
        kept = sum(self.sizes[place] for place in self.kept(shortlist)[0])
        hidden = sum(self.sizes[place] for place in self.kept(shortlist._replace(reason=""))[0]) - kept
        risk = 1 - self._head.parts.settings.coverage
        if novelty > risk and not settings.max_tools:
            return shortlist._replace(reason="low_confidence")
        if not self._known.difference(chosen, called, self._pinned):
            return shortlist._replace(reason="all_needed")
        saving = expected_saving(settings, hidden, kept + prompt_tokens, self._toolkits.calls_per_run, recurrence)
        second_call = call_bill(settings, hidden + kept + prompt_tokens, 0)
        if saving <= risk * second_call and settings.weigh_cost and settings.policy != "rerank":
            return shortlist._replace(reason="no_saving")
        return shortlist

    def next(self, shortlist: Shortlist, events: Sequence[Event], start: int) -> Shortlist:
        """The list after the events from `start` on: one more reply, and what answered it."""
        turn, settings = events[start:], self._settings
        earlier, newly_called = shortlist, self.called(turn) - shortlist.called
        if newly_called:
            shortlist = shortlist._replace(called=shortlist.called | newly_called)
        if not (shortlist.hides or self._is_over_limit):
            return shortlist
        unsent = self._known.difference(self.names[place] for place in self.kept(earlier)[0])
        wanted = [{name: 1.0} for name in sorted(newly_called & unsent)]
        for answer in self._ask(self._queries(events, turn)) if settings.policy == "grow" and unsent else ():
            scores = dict(zip(answer.ids, answer.probabilities, strict=True))
            # An aside is seldom worded like an opening request, so there a word of a tool's name has to agree.
            awaited = self._named_in(turn, unsent) if answer.unfamiliar else unsent
            needs = self._outlook(scores, shortlist.called).needs if awaited else {}
            if needs and (not shortlist.chosen or any(needs.get(name, 0) >= CLEAR for name in awaited)):
                wanted.append(scores)
        for scores in wanted:
            more = self._outlook(scores, shortlist.called).needs if settings.policy == "grow" else scores
            best = {name: max(scores.get(name, 0), shortlist.scores.get(name, 0)) for name in self._offer}
            reason = "grown" if shortlist.hides else shortlist.reason
            shortlist = Shortlist(reason, shortlist.chosen.union(more), shortlist.called, best)
        return shortlist

    def _queries(self, events: Sequence[Event], turn: Sequence[Event]) -> Iterator[Query]:
        parts = self._head.parts
        said = self._said(turn)
        if said:  # The opening request and the history outweigh a new topic, so it is also read by itself.
            yield next_tool_query(said, parts.masked)
        # What follows from the calls so far is in their kits, unless those were cut short.
        if parts.featurizer.state_space.with_history and self._settings.max_tools:
            yield next_tool_query(events, parts.masked)

    def _outlook(self, scores: Mapping[str, float], called: Collection[str]) -> Outlook:
        settings, least = self._settings, self._head.parts.calibrator.min_shortlisted
        floor = min(least, max(scores.values()))
        likely = {name: chance for name, chance in scores.items() if chance >= floor}
        outlook = Outlook(likely) if settings.policy == "rerank" else self._toolkits.outlook(likely, least)
        names = {*outlook.needs, *self._untried, *(name for name, chance in likely.items() if chance >= CLEAR)}
        needs = {name: max(outlook.needs.get(name, 0), scores.get(name, 0)) for name in names & self._known}
        free = sorted(needs.keys() - self._pinned - {*called}, key=lambda name: (-needs[name], name))
        return outlook._replace(needs={name: needs[name] for name in free[: settings.max_tools]})

    def _ask(self, queries: Iterable[Query]) -> list[Answer]:
        return [
            self._head.decide(query.context, map(self._trained_name, query.history), self._offer, len(self._offer))
            for query in queries
        ]

    def called(self, events: Sequence[Event]) -> frozenset[str]:
        return frozenset(self._trained_name(event.name) for event in events if isinstance(event, ToolCall))

    def _trained_name(self, name: str) -> str:
        return self._settings.aliases.get(name, name)

    def _named_in(self, turn: Sequence[Event], unsent: set[str]) -> set[str]:
        """The tools that share a word with the user's message, if no tool that is sent has that word."""
        stems = {stem for event in self._said(turn) for stem in _stems(event.text[:TEXT_LENGTH])}
        holders = (self._tools_with[stem] for stem in stems & self._tools_with.keys())
        return set[str]().union(*(names for names in holders if names <= unsent))

    def _said(self, events: Sequence[Event]) -> list[UserText]:
        return [event for event in events if isinstance(event, UserText) and not self._is_greeting(event.text)]

    def _is_greeting(self, text: str) -> bool:
        """Or a "do it", but not a "send email". Bytes, because some scripts fit a request into a few characters."""
        text = text.strip()[: GREETING_BYTES + 1]
        is_short = len(text.encode(errors="replace")) <= GREETING_BYTES and len(text.split()) <= GREETING_WORDS
        return is_short and self._tools_with.keys().isdisjoint(_stems(text))


def _stems(text: str) -> list[str]:
    return [word[:STEM_LENGTH] for word in id_words(text).split() if len(word) > 2]
