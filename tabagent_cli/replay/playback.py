"""Send logged conversations through a filter, and count what it would have hidden and cost."""

from collections import Counter, deque
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from tabagent_cli.evaluation.statistics import ALPHA
from tabagent_cli.filtering import FilterSettings, ToolFilter
from tabagent_cli.filtering.cost import CHARACTERS_PER_TOKEN, SHARED_WINDOW, Sent, conversation_bill, tool_tokens
from tabagent_cli.head.head import Head
from tabagent_cli.replay.conversations import Conversation
from tabagent_cli.replay.figures import Figure, ratios
from tabagent_cli.traces.logs import Progress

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
