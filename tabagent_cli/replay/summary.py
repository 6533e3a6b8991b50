"""What `tabagent replay` finds, for a program and for a person."""

from collections.abc import Sequence
from dataclasses import dataclass

from tabagent_cli.filtering import FilterSettings
from tabagent_cli.filtering.cost import PROMPT_TOKENS, SHARED_WINDOW, TOOL_TOKENS
from tabagent_cli.head.head import Head
from tabagent_cli.replay.conversations import Logged
from tabagent_cli.replay.figures import Figure
from tabagent_cli.replay.overlap import trained_groups
from tabagent_cli.replay.playback import Played, play
from tabagent_cli.report.tables import Table
from tabagent_cli.traces.logs import Progress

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
