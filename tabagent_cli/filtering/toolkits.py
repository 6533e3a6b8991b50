"""Tools that training runs used together. A head knows the next step; these say what the rest of the run may need."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tabagent_cli.head.storage import Parts

MAX_RUNS = 10_000
JOINING_SHARE = 1 / 3
"""A run joins the toolkit that already holds this much of its tools, rare ones counting more."""
ANY_TOOL_SHARE = 0.02
"""The chance that a run opens with a tool of its kit that no training run opened with."""
ROUNDS = 20
_SYNTHETIC = re.compile(r"~synth\d+$")


@dataclass(slots=True)
class Toolkit:
    uses: Counter[str] = field(default_factory=Counter)
    """For each tool, the runs that called it."""
    openings: Counter[str] = field(default_factory=Counter)
    runs: int = 0
    novelty: float = 0.0
    """The estimated share of such runs that will need a tool from outside."""

    def opens_with(self, tool: str) -> float:
        return (1 - ANY_TOOL_SHARE) * self.openings[tool] / self.openings.total() + ANY_TOOL_SHARE / len(self.uses)


class Outlook(NamedTuple):
    needs: dict[str, float]
    """The tools to keep, each with the chance that the run calls it."""
    novelty: float = 0.0
    """The chance that it needs a tool that training gives no sign of."""
    recurrence: float = 0.0
    """A rough share of runs that get these same tools."""


class Toolkits:
    """Shortlists that are made of whole toolkits recur, so that conversations share a cached prompt."""

    def __init__(self, parts: Parts) -> None:
        runs = _training_runs(parts)
        self.calls_per_run = 1 + sum(len(step) for run in runs for step in run) / len(runs)
        repeats = len(runs) / parts.quality["groups"]
        # Ids that do not tell the runs apart leave a next-tool head with no view beyond its next call.
        had_history = parts.featurizer.state_space.with_history or "history" in parts.settings.without
        is_blind = had_history and all(len(run) == 1 for run in runs)
        runs = runs[:: math.ceil(len(runs) / MAX_RUNS)]
        sets = [frozenset[str]().union(*run) for run in runs]
        home = _homes(sets)
        kits: dict[int, Toolkit] = defaultdict(Toolkit)
        for tools, run in zip(sets, runs, strict=True):
            kit = kits[home[tools]]
            kit.uses.update(tools)
            kit.openings.update(run[0])
            kit.runs += 1
        # Good and Turing's estimate: new tools turn up as often as those that only one task has needed so far.
        uses = Counter(tool for tools in sets for tool in tools)
        anywhere = sum(is_blind or min(uses[tool] for tool in tools) <= repeats for tools in sets) / len(sets)
        for tools in sets:
            kit = kits[home[tools]]
            kit.novelty += (min(kit.uses[tool] for tool in tools) <= repeats) / kit.runs
        self._holding: dict[str, dict[int, float]] = defaultdict(dict)
        for number, kit in kits.items():
            kit.novelty = max(kit.novelty, anywhere)
            for tool in kit.uses:
                self._holding[tool][number] = kit.opens_with(tool)
        self.tools = frozenset(uses)
        self._kits, self._anywhere, self._runs = kits, anywhere, len(runs)

    def outlook(self, likely: Mapping[str, float], least: float) -> Outlook:
        """From each kit that explains `least` of these tools. One in several goes to those that explain the rest."""
        total = sum(likely.values())
        called = [tool for tool in likely if tool in self._holding]
        needs = {tool: chance for tool, chance in likely.items() if tool not in self._holding}
        if not called:
            return Outlook(needs, self._anywhere)
        numbers = sorted({number for tool in called for number in self._holding[tool]})
        opens = np.array([[self._holding[tool].get(number, 0) for tool in called] for number in numbers])
        chances, shares = np.array([likely[tool] / total for tool in called]), np.ones(len(numbers))
        for _ in range(ROUNDS):  # Expectation maximisation of a mixture's weights.
            shares *= opens @ (chances / (shares @ opens))
        novelty, recurrence = 0.0, float(not needs)
        for number, share in zip(numbers, shares.tolist(), strict=True):
            if share >= min(least, shares.max()):
                kit = self._kits[number]
                novelty += share * kit.novelty
                recurrence *= kit.runs / self._runs
                for tool, count in kit.uses.items():
                    needs[tool] = needs.get(tool, 0) + share * count / kit.runs
        return Outlook(needs, novelty, recurrence)


def _training_runs(parts: Parts) -> list[list[set[str]]]:
    """What each real decision chose, from the head's memory. `extract` names a decision `run/step`."""
    chosen: dict[int, set[str]] = defaultdict(set)
    for shard in parts.featurizer.memory.shards:
        columns = shard.vote_candidates.repeat(np.diff(shard.vote_starts, append=len(shard.voters)))
        for row, column in zip(shard.decisions[shard.voters].tolist(), columns.tolist(), strict=True):
            chosen[row].add(parts.candidates[column])
    rows = [row for row in sorted(chosen) if not _SYNTHETIC.search(parts.examples[row])] or sorted(chosen)
    # A run lies within one group, so fewer starts than groups name something else, as in `airline/17`.
    names_runs = len(set(map(run_of, parts.examples))) >= parts.quality["groups"]
    runs: dict[str | int, list[set[str]]] = defaultdict(list)
    for row in rows:
        runs[run_of(parts.examples[row]) if names_runs else row].append(chosen[row])
    return list(runs.values())


def run_of(decision_id: str) -> str:
    return decision_id.rpartition("/")[0] or decision_id


def _homes(sets: list[frozenset[str]]) -> dict[frozenset[str], int]:
    """The number of each set's toolkit: the most used of those that hold it whole."""
    counts, uses = Counter(sets), Counter(tool for tools in sets for tool in tools)
    rarity = {tool: math.log(1 + len(sets) / count) for tool, count in uses.items()}
    holding: dict[str, set[int]] = defaultdict(set)

    def weight(tools: Iterable[str]) -> float:
        return math.fsum(map(rarity.__getitem__, tools))

    for number, tools in enumerate(sorted(counts, key=lambda tools: (-weight(tools), sorted(tools)))):
        held: dict[int, float] = defaultdict(float)
        for tool in sorted(tools):
            for kit in holding[tool]:
                held[kit] += rarity[tool]
        best = max(sorted(held), key=held.__getitem__, default=number)
        for tool in tools:
            holding[tool].add(best if held[best] >= JOINING_SHARE * weight(tools) else number)
    fitting = {tools: sorted(set.intersection(*(holding[tool] for tool in tools))) for tools in counts}
    popularity = Counter(kit for tools in sets for kit in fitting[tools])
    return {tools: max(kits, key=popularity.__getitem__) for tools, kits in fitting.items()}
