"""Try a filter, or a new head, on logged runs before it meets live ones.

Send logged conversations through a filter, and count what it would have hidden and cost.
What `tabagent replay` finds, for a program and for a person.
Shares and their intervals.
"""

from collections import Counter, deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from tabagent_cli.base.tables import Table
from tabagent_cli.evaluation.config import BootstrapSettings
from tabagent_cli.evaluation.metrics import Metric
from tabagent_cli.evaluation.statistics import ALPHA, Estimate, bootstrap
from tabagent_cli.filtering import FilterSettings, ToolFilter
from tabagent_cli.filtering.conversations import Conversation, Logged, trained_groups
from tabagent_cli.filtering.cost import (
    CHARACTERS_PER_TOKEN,
    PROMPT_TOKENS,
    SHARED_WINDOW,
    TOOL_TOKENS,
    Sent,
    conversation_bill,
    tool_tokens,
)
from tabagent_cli.head.head import Head
from tabagent_cli.traces.logs import Progress

_RATIO = Metric("", lambda _: 0, lambda sums, *_: sums[:, 0] / np.maximum(sums[:, 1], 1e-30))


@dataclass(frozen=True)
class Figure:
    """In percent, with a 95% interval over groups. One group has none."""

    value: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, estimate: Estimate) -> Self:
        return cls(*(round(number, 3) for number in (estimate.value, *(estimate.interval("bca") or ()))))

    def __str__(self) -> str:
        return f"{self.value:.1f}" + (f" [{self.low:.1f}, {self.high:.1f}]" if self.low != self.high else "")


def ratios(parts: Mapping[str, Sequence[tuple[float, float]]], groups: Sequence[str]) -> dict[str, Estimate]:
    """For each name, the sum of the pairs' first numbers over that of their second, all on the same resamples."""
    columns = {name: (_RATIO, [dict(zip("ab", pair, strict=True)) for pair in pairs]) for name, pairs in parts.items()}
    return bootstrap(columns, groups, BootstrapSettings())


_RATIOS = {
    "conversations_whole": ("whole", "conversations"),
    "calls_missed": ("missed", "tool_calls"),
    "tools_sent": ("sent", "offered"),
    "conversations_changed": ("changed", "conversations"),
    "cost_cold": ("cold", "cold_all_tools"),
    "cost_shared": ("shared", "shared_all_tools"),
}


@dataclass
class Played:
    groups: list[str] = field(default_factory=list)
    counts: list[dict[str, float]] = field(default_factory=list)
    """For each conversation, the parts of `_RATIOS`. Costs are in USD."""
    reasons: Counter[str] = field(default_factory=Counter)
    missed_tools: Counter[str] = field(default_factory=Counter)
    unknown_tools: set[str] = field(default_factory=set)

    def total(self, part: str) -> float:
        return sum(counts[part] for counts in self.counts)

    def figures(self) -> dict[str, Figure]:
        parts = {name: [(each[part], each[whole]) for each in self.counts] for name, (part, whole) in _RATIOS.items()}
        figures = {name: Figure.of(estimate) for name, estimate in ratios(parts, self.groups).items()}
        if not self.total("missed"):  # Resampling would call that certain. This is Clopper and Pearson's bound.
            least = round(100 * (ALPHA / 2) ** (1 / len(set(self.groups))), 3)
            figures["conversations_whole"] = Figure(100.0, least, 100.0)
        return figures


def play(
    head: Head,
    settings: FilterSettings,
    conversations: Sequence[Conversation],
    progress: Progress | None = None,
) -> Played:
    """A call that lacks a tool it needs is billed twice: once as it is, and once more with every tool."""
    tool_filter, played = ToolFilter(head, settings.model_copy(update={"time_budget": None})), Played()
    caches: dict[str, deque[Hashable]] = {way: deque(maxlen=SHARED_WINDOW) for way in ("", "_all_tools")}
    for number, conversation in enumerate(conversations):
        tools, system = conversation.tools, round(conversation.prompt_tokens * CHARACTERS_PER_TOKEN)
        every = tuple(tools)
        sent: dict[str, list[tuple[tuple, int]]] = {"": [], "_all_tools": []}
        counts = Counter[str]()
        lists = set()
        for at, call in enumerate(conversation.calls):
            selection = tool_filter.select(tools, conversation.events[: call.end], prompt_size=system)
            missed = [name for name in call.needed if name in selection.hidden]
            kept = tuple(tools[place] for place in selection.kept)
            sent[""] += [(kept, at), (every, at)] if missed else [(kept, at)]
            sent["_all_tools"].append((every, at))
            lists.add(kept)
            counts.update(missed=len(missed), tool_calls=len(call.needed), sent=len(kept), offered=len(tools), calls=1)
            played.reasons[selection.reason] += 1
            played.missed_tools.update(missed)
            played.unknown_tools.update(selection.unknown)
        parts: dict[str, float] = {
            **counts,
            "conversations": 1,
            "whole": not counts["missed"],
            "changed": len(lists) > 1,
        }
        for way, cache in caches.items():
            calls = list(_sent(conversation, sent[way]))
            start = calls[0].tools
            parts["cold" + way] = conversation_bill(settings, calls)
            parts["shared" + way] = conversation_bill(settings, calls, start if start in cache else None)
            cache.append(start)
        played.groups.append(conversation.group)
        played.counts.append(parts)
        if progress:
            progress(f"Replaying {settings.policy}", number + 1, len(conversations))
    return played


def _sent(conversation: Conversation, lists: Iterable[tuple[tuple, int]]) -> Iterable[Sent]:
    earlier = conversation.prompt_tokens
    for tools, at in lists:
        call = conversation.calls[at]
        new = call.rest - earlier if call.rest >= earlier else call.rest  # A shorter prompt was rewritten.
        yield Sent(hash((tools, conversation.system)), call.rest + sum(map(tool_tokens, tools)), new, call.reply)
        earlier = call.rest


SHOWN = 5
_TITLES = {
    "conversations_whole": "Conversations that kept every needed tool",
    "calls_missed": "Tool calls whose tool was hidden",
    "tools_sent": "Tools sent, of those offered",
    "conversations_changed": "Conversations whose list changed",
    "cost_cold": "Cost against every tool, cold cache",
    "cost_shared": "Cost against every tool, shared cache",
}


@dataclass
class Outcome:
    figures: dict[str, Figure]
    usd: dict[str, float]
    reasons: dict[str, int]
    missed_tools: dict[str, int]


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
        outcomes = self.policies.values()
        rows = [[title, *(str(outcome.figures[name]) for outcome in outcomes)] for name, title in _TITLES.items()]
        title = f"Conversations: {self.conversations:,}, in {self.groups:,} groups. Percent, with 95% intervals"
        notes = []
        for policy, outcome in self.policies.items():
            notes.append(f"{policy}, LLM calls by reason: {_counts(outcome.reasons)}.")
            notes += [f"{policy}, needed but hidden: {_counts(outcome.missed_tools)}."] if outcome.missed_tools else []
        return Table(title, ["", *self.policies], range(1, len(self.policies) + 1), [rows], notes)


def replay(head: Head, logged: Logged, policies: Sequence[FilterSettings], progress: Progress | None) -> Replay:
    conversations, trained = logged.conversations, trained_groups(head, logged.decisions.decisions)
    played = {settings.policy: play(head, settings, conversations, progress) for settings in policies}
    first = played[policies[0].policy]
    trained_on, unknown = sum(each.group in trained for each in conversations), sorted(first.unknown_tools)
    unsized = len({tool for each in conversations for tool in each.tools if not tool.size})
    unprompted = sum(each.prompt_tokens == PROMPT_TOKENS and not each.system for each in conversations)
    notes = {
        f"Warning: {trained_on:,} of {len(conversations):,} conversations are the head's training data, or repeat it."
        " These figures flatter; replay newer logs.": trained_on,
        f"Not in the head's catalog, and so always sent ({len(unknown)}): {', '.join(unknown[:SHOWN])}.": unknown,
        f"Tools without a definition, taken as {TOOL_TOKENS} tokens each: {unsized:,}. --catalog gives them.": unsized,
        f"Conversations without a logged system prompt, taken as {PROMPT_TOKENS:,} tokens: {unprompted:,}.": unprompted,
        f"A cold cache starts empty in each conversation; a shared one holds how the last {SHARED_WINDOW} began."
        " A call that lacks its tool is billed again with every tool.": True,
    }
    return Replay(
        len(conversations),
        len(set(first.groups)),
        int(first.total("calls")),
        int(first.total("tool_calls")),
        trained_on,
        unknown,
        {policy: outcome_of(each) for policy, each in played.items()},
        [note for note, applies in notes.items() if applies],
    )


def outcome_of(played: Played) -> Outcome:
    usd = {part: round(played.total(part), 6) for part in ("cold", "cold_all_tools", "shared", "shared_all_tools")}
    return Outcome(played.figures(), usd, dict(played.reasons.most_common()), dict(played.missed_tools.most_common()))


def _counts(counts: dict[str, int]) -> str:
    shown = [f"{name} {count:,}" for name, count in counts.items()]
    return ", ".join(shown[:SHOWN] + ["…"] * (len(shown) > SHOWN))
