"""Play logged conversations through the filter, searches included, and bill them against sending every tool."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tabagent_cli.base.progress import Report
from tabagent_cli.base.tables import Table
from tabagent_cli.decisions import Decision
from tabagent_cli.evaluation.metrics import Metric
from tabagent_cli.evaluation.statistics import ALPHA, BootstrapSettings, Estimate, Interval, bootstrap
from tabagent_cli.filtering import FilterSettings, Selection, ToolFilter
from tabagent_cli.filtering.conversations import Conversation, Logged, LoggedCall
from tabagent_cli.filtering.cost import CHARACTERS_PER_TOKEN, REPLY_TOKENS, SHARED_WINDOW, Prices, text_in
from tabagent_cli.filtering.offer import SEARCH_TOKENS
from tabagent_cli.filtering.shortlists import likely_queries
from tabagent_cli.head.head import Head
from tabagent_cli.traces.run import UserText

NAMES_SHOWN = 5

_FIGURES = {
    "conversations_whole": ("Conversations that reached every needed tool, %", "whole", "conversations"),
    "cost_cold": ("Cost against every tool, cold cache, %", "cold", "cold_all_tools"),
    "cost_shared": ("Cost against every tool, shared cache, %", "shared", "shared_all_tools"),
    "searches": ("Searches in a conversation, cold cache", "searches", "conversations"),
    "searches_shared": ("Searches in a conversation, shared cache", "searches_shared", "conversations"),
    "calls_missed": ("Tool calls whose tool was not reached, %", "missed", "tool_calls"),
    "tools_sent": ("Tools sent, of those offered, %", "sent", "offered"),
    "conversations_changed": ("Conversations whose list changed, %", "changed", "conversations"),
}
"""Each is a ratio of two sums over conversations: its title, its numerator and its denominator."""
_BILLS = ("cold", "cold_all_tools", "shared", "shared_all_tools")
_RATIO = Metric("", lambda _: 0, lambda sums, *_: sums[:, 0] / np.maximum(sums[:, 1], 1e-30))


@dataclass
class Outcome:
    """What one policy did. A figure that names no cache is of the cold one, where the filter hides most."""

    figures: dict[str, Interval]
    usd: dict[str, float]
    reasons: dict[str, int]
    reasons_shared: dict[str, int]
    missed_tools: dict[str, int]
    searched_tools: dict[str, int]


@dataclass
class Replay:
    conversations: int
    groups: int
    llm_calls: int
    tool_calls: int
    trained_on: int
    """Conversations of tasks that the head was trained on."""
    unknown_tools: list[str]
    policies: dict[str, Outcome]
    notes: list[str]

    def table(self) -> Table:
        rows = [
            [title, *(format(each.figures[name], ".1f" if "%" in title else ".2f") for each in self.policies.values())]
            for name, (title, _, _) in _FIGURES.items()
        ]
        notes = [
            f"{policy}, {what}: {_listed([f'{name} {count:,}' for name, count in counts.items()])}."
            for policy, outcome in self.policies.items()
            for what, counts in (
                ("LLM calls by reason, cold cache", outcome.reasons),
                ("LLM calls by reason, shared cache", outcome.reasons_shared),
                ("found by a search", outcome.searched_tools),
                ("needed but not reached", outcome.missed_tools),
            )
            if counts
        ]
        title = f"Conversations: {self.conversations:,}, in {self.groups:,} groups. With 95% intervals"
        return Table(title, ["", *self.policies], range(1, len(self.policies) + 1), [rows], notes)


def replay(head: Head, logged: Logged, policies: Sequence[FilterSettings], progress: Report | None) -> Replay:
    """Play the logs under each of these settings, and say what limits the result."""
    conversations, trained = logged.conversations, trained_groups(head, logged.decisions.decisions)
    heads, aliases, known = (
        dict.fromkeys((each.group for each in conversations), head),
        policies[0].aliases,
        {*head.ids},
    )
    tools = set().union(*{id(each.tools): each.tools for each in conversations}.values())
    unknown = sorted({tool.name for tool in tools if tool.name and aliases.get(tool.name, tool.name) not in known})
    trained_on = sum(each.group in trained for each in conversations)
    notes = {
        f"Warning: {trained_on:,} of {len(conversations):,} conversations are the head's training data, or repeat it."
        " These figures flatter; replay newer logs.": trained_on,
        f"Not in the head's catalog, and so ranked by description ({len(unknown)}): {_listed(unknown)}.": unknown,
        **dict.fromkeys(logged.assumed, True),
        f"A cold cache starts empty in each conversation; a shared one holds how the last {SHARED_WINDOW} began."
        " The filter is told which it meets, as the proxy learns it.": True,
    }
    return Replay(
        len(conversations),
        len(heads),
        sum(len(each.calls) for each in conversations),
        sum(len(call.needed) for each in conversations for call in each.calls),
        trained_on,
        unknown,
        {each.policy: replay_held_out(conversations, heads, each, progress) for each in policies},
        [note for note, applies in notes.items() if applies],
    )


def replay_held_out(
    conversations: Sequence[Conversation],
    head_of_group: Mapping[str, Head],
    settings: FilterSettings = FilterSettings(),  # noqa: B008
    progress: Report | None = None,
) -> Outcome:
    """Play each conversation with its group's head, in a cold and in a shared cache. Intervals resample the groups.

    A group without a head, such as a run that called no tool and so was in no fold, gets the first one.
    """
    filters = {head: ToolFilter(head, settings) for head in dict.fromkeys(head_of_group.values())}
    usual = next(iter(filters))
    # The agent has been sending every tool, so that is what a shared cache holds at the start.
    start = _Bill(conversations[0], settings).keys(None)
    ours, theirs = (deque([start], maxlen=SHARED_WINDOW) for _ in range(2))
    cold_ledger, shared_ledger = (ToolFilter(usual, settings).ledger for _ in range(2))  # One for all the heads.
    rows, totals = [], {name: Counter[str]() for name in ("reasons", "reasons_shared", "missed", "searched")}
    for number, conversation in enumerate(conversations):
        tool_filter = filters[head_of_group.get(conversation.group, usual)]
        whole = [_Bill(conversation, settings, set().union(*cache)) for cache in ((), theirs)]
        for bill in whole:
            for call in conversation.calls:
                bill.add(call, None)
        tool_filter.ledger = cold_ledger
        cold = _play(tool_filter, _Bill(conversation, settings), warmth=0)
        warmth = float(whole[1].keys(None) <= whole[1].cached)
        tool_filter.ledger = shared_ledger
        shared = _play(tool_filter, _Bill(conversation, settings, set().union(*ours)), warmth)
        ours.append(shared.bill.starts)
        theirs.append(whole[1].starts)
        missed = cold.missed | shared.missed
        for total, more in zip(totals.values(), (cold.reasons, shared.reasons, missed, cold.searched), strict=True):
            total.update(more)
        bills = dict(zip(_BILLS, (cold.bill.usd, whole[0].usd, shared.bill.usd, whole[1].usd), strict=True))
        counts = {
            "conversations": 1,
            "whole": not missed,
            "searches": cold.searches,
            "searches_shared": shared.searches,
            "missed": missed.total(),
            "tool_calls": sum(len(call.needed) for call in conversation.calls),
            "sent": sum(cold.lengths),
            "offered": len(conversation.tools) * len(conversation.calls),
            "changed": len(cold.bill.lists) > 1,
        }
        rows.append(bills | counts)
        if progress:
            progress(f"Replaying {settings.policy}", number + 1, len(conversations))
    usd = {name: round(sum(row[name] for row in rows), 6) for name in _BILLS}
    figures = _figures(rows, [conversation.group for conversation in conversations])
    return Outcome(figures, usd, *(dict(total.most_common()) for total in totals.values()))


def trained_groups(head: Head, decisions: Sequence[Decision]) -> set[str]:
    """Give the groups among these decisions whose tasks the head was trained on.

    A task is known by its name, by a rewording of its request, or by the very texts of most of a run's decisions.
    """
    overlap = head.overlap(decisions)
    runs: dict[tuple[str, str], list[bool]] = defaultdict(list)
    for decision, is_known in zip(decisions, (overlap.task | overlap.texts).tolist(), strict=True):
        runs[decision.group, decision.run_id].append(is_known)
    return {group for (group, _), known in runs.items() if 2 * sum(known) > len(known)}


def ratios(parts: Mapping[str, Sequence[tuple[float, float]]], groups: Sequence[str]) -> dict[str, Estimate]:
    """Estimate the sum of each list's first numbers in percent of the sum of its second, on the same resamples."""
    columns = {name: (_RATIO, [dict(zip("ab", pair, strict=True)) for pair in pairs]) for name, pairs in parts.items()}
    return bootstrap(columns, groups, BootstrapSettings())


def interval_of(estimate: Estimate) -> Interval:
    return Interval.of(estimate, "bca").rounded(3)


@dataclass
class _Bill:
    """The cost of one conversation, call by call."""

    conversation: Conversation
    prices: Prices
    cached: set[Hashable] = field(default_factory=set)
    """The starts of prompts that other conversations have left in the cache."""
    starts: set[Hashable] = field(default_factory=set)
    """Those that this one leaves there."""
    lists: set[Hashable] = field(default_factory=set)
    usd: float = 0.0
    searches: float = 0.0
    """The tokens that searches have added to the messages."""
    _sent: dict[tuple[int, ...] | None, float] = field(default_factory=dict)
    """For each start, the tokens of the latest prompt that had it."""

    def keys(self, places: tuple[int, ...] | None) -> set[Hashable]:
        """Name the two starts of a prompt with these tools, or all: without and with the system prompt."""
        return {(self._offer, places), (self._offer, places, self.conversation.system)}

    def add(self, call: LoggedCall, selection: Selection | None, reply: float | None = None) -> None:
        """Bill a call with the tools of `selection`, or with all. `reply` replaces the tokens of the logged reply."""
        conversation, tokens, opening = self.conversation, self._tokens, None
        if selection and (selection.hidden or selection.search):
            appends = selection.search and conversation.provider.search == "append"
            opening = next(iter(self._sent)) if appends and self._sent else tuple(selection.kept)
            tokens += SEARCH_TOKENS * selection.search - selection.saved_tokens
        self.lists.add(selection and tuple(selection.kept))
        prompt, known = tokens + call.rest + self.searches, self._sent.get(opening, 0)
        if not 0 < known <= prompt:  # The start is new to this conversation, or its messages were rewritten.
            shared = len(self.keys(opening) & (self.cached | self.starts))
            known = min(prompt, (0, tokens, tokens + conversation.prompt_tokens)[shared])
        self.usd += conversation.provider.caching.bill(
            self.prices, prompt, known, call.reply if reply is None else reply
        )
        self._sent[opening] = prompt
        self.starts |= self.keys(opening)

    def __post_init__(self) -> None:
        self._offer, self._tokens = hash(self.conversation.tools), sum(tool.tokens for tool in self.conversation.tools)


@dataclass
class _Played:
    bill: _Bill
    searches: int = 0
    lengths: list[int] = field(default_factory=list)
    reasons: Counter[str] = field(default_factory=Counter)
    searched: Counter[str] = field(default_factory=Counter)
    missed: Counter[str] = field(default_factory=Counter)


def _play(tool_filter: ToolFilter, bill: _Bill, warmth: float) -> _Played:
    """Play one conversation as the proxy would. The model searches until it sees the tools that it then called."""
    conversation, played = bill.conversation, _Played(bill)
    events, (caching, search, grow) = conversation.events, conversation.provider
    state, start, history = None, 0, 0
    for call in conversation.calls:
        selection = tool_filter.select(
            conversation.tools,
            events[start : call.end],
            search=search,
            caching=caching._replace(warmth=warmth),
            grow=grow,
            prompt_size=round(conversation.prompt_tokens * CHARACTERS_PER_TOKEN),
            previous=state,
            keeps_state=True,
            history_size=history,
        )
        played.reasons[selection.reason] += 1
        lacking = unseen = set(call.needed).intersection(selection.hidden)
        asked = next((event.text for event in reversed(events[: call.end]) if isinstance(event, UserText)), "")
        for query in likely_queries(events[call.end : call.end + len(call.needed)], asked):
            if not (unseen and selection.search):
                break
            bill.add(call, selection, REPLY_TOKENS)
            _, result, selection = tool_filter.find_tools(query, selection)
            bill.searches += REPLY_TOKENS + len(result) / CHARACTERS_PER_TOKEN
            played.searches += 1
            unseen = set(call.needed).intersection(selection.hidden)
        bill.add(call, selection)
        if unseen:
            bill.add(call, None)  # A call that lacks its tool is made again with every tool.
        played.searched.update(sorted(lacking - unseen))
        played.missed.update(sorted(unseen))
        played.lengths.append(len(selection.kept))
        if tool_filter.settings.policy != "rerank":
            history += sum(len(text_in(event)) for event in events[start : call.end])
            state, start = selection.state, call.end
    return played


def _figures(rows: Sequence[Mapping[str, float]], groups: Sequence[str]) -> dict[str, Interval]:
    parts = {
        name: [(row[part], row[whole] * (1 if "%" in title else 100)) for row in rows]
        for name, (title, part, whole) in _FIGURES.items()
    }
    figures = {name: interval_of(estimate) for name, estimate in ratios(parts, groups).items()}
    if all(row["whole"] for row in rows):  # Resampling would call that certain. This is Clopper and Pearson's bound.
        figures["conversations_whole"] = Interval(100.0, round(100 * (ALPHA / 2) ** (1 / len(set(groups))), 3), 100.0)
    return figures


def _listed(names: Sequence[str]) -> str:
    return ", ".join([*names[:NAMES_SHOWN], "…"] if len(names) > NAMES_SHOWN else names)
