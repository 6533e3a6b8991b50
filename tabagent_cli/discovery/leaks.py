"""The signs that a field leaks: its name, and what its values say about the outcomes."""

import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from tabagent_cli.decisions import Decision, DecisionSet, Kind
from tabagent_cli.schema.words import id_words, plain_text

FieldPath = tuple[str, ...]

NEARLY_ALL = 0.9
SAME_NUMBER = 0.98
"""The correlation from which a number counts as a copy of a reward."""
FEWEST_GROUPS = 10
READ_LENGTH = 1000

_PAST = re.compile(r"\b(last|prev|previous|earlier|past|prior|recent|history|results|calls|messages)\b")
_NAMES = {
    "is named as the outcome": re.compile(
        r"(.+ )?(rewards?|outcomes?|chosen|success|succeeded|ground truth)|(is |task )?(correct|passed|solved|resolved)"
        r"|(chosen|gold|correct|expected|true|target|selected) (tool|action|call|label|answer|arm|model|class)s?"
    ),
    "is named as the future": re.compile(
        r"(future|final|eventual)( .+)?|next( (tool|action|call|step|turn|message|result|state|agent)s?( .+)?)?"
    ),
    "is named as an identifier": re.compile(
        r"(task|run|trace|span|session|decision|group|episode|conversation|thread|request) (id|uuid)|uuid|guid"
    ),
}
_TOP_LEVEL_NAMES = {"label": "the outcome", "labels": "the outcome", "id": "an identifier", "fold": "an identifier"}
_CODE = re.compile(r"[!-~]+")


def by_name(path: FieldPath) -> str | None:
    """Whether an earlier call succeeded, and the ids that it returned, are known before the decision."""
    keys = [id_words(key) for key in path]
    if any(map(_PAST.search, keys)):
        return None
    if len(keys) == 1 and keys[0] in _TOP_LEVEL_NAMES:
        return f"is named as {_TOP_LEVEL_NAMES[keys[0]]}"
    return next((why for why, pattern in _NAMES.items() if pattern.fullmatch(keys[-1])), None)


class Evidence:
    """Being predictive is no sign, however strongly: the value has to spell the outcome out, or be one of a kind."""

    FEWEST = 5

    def __init__(self, train: DecisionSet, decisions: Sequence[Decision]) -> None:
        self._decisions = decisions
        self._spelled = {words: name for name in train.ids if (words := tuple(id_words(name).split()))}
        self._lengths: dict[str, set[int]] = defaultdict(set)
        for words in self._spelled:
            self._lengths[words[0]].add(len(words))
        self._right = [_best(each) if train.has_choice(each) else set() for each in decisions]
        self._asked_for = [self._named_in(decision.context.get("request"), None) for decision in decisions]
        self._rewards = None
        if train.kind is Kind.POLICY:
            by_arm = np.array([[each.labels.get(name, np.nan) for name in train.ids] for each in decisions])
            self._rewards = np.column_stack([by_arm, np.nanmean(by_arm, axis=1), np.nanmax(by_arm, axis=1)])

    def against(self, values: Sequence[Any]) -> str | None:
        """`values` has one for each decision."""
        present = {number: value for number, value in enumerate(values) if value not in (None, "", [], {})}
        if len(present) < self.FEWEST:
            return None
        if self._names_the_choice(present):
            return "names the right candidate in nearly every decision"
        if self._copies_a_reward(present):
            return "is a copy of the reward"
        return "identifies the decision or its group" if self._identifies(present) else None

    def _named_in(self, value: Any, length: int | None = READ_LENGTH) -> set[str]:
        """The longest name at each place, so that `get_order_items` is not also `get_order`."""
        words, named, start = id_words(plain_text(value)[:length]).split(), set(), 0
        while start < len(words):
            spans = (tuple(words[start : start + size]) for size in self._lengths.get(words[start], ()))
            if span := max(filter(self._spelled.__contains__, spans), key=len, default=()):
                named.add(self._spelled[span])
            start += len(span) or 1
        return named

    def _names_the_choice(self, present: dict[int, Any]) -> bool:
        """A name that the request has too was known before deciding."""
        telling = [number for number in present if not self._right[number] <= self._asked_for[number]]
        if len(telling) < self.FEWEST:
            return False
        named, hits = [], 0
        for number in telling:
            named.append(names := self._named_in(present[number]) - self._asked_for[number])
            hits += bool(names) and names <= self._right[number]
            # Reading texts is most of the guard's work, and an innocent field shows within the first tenth.
            if (hits + len(telling) - len(named)) / len(telling) < NEARLY_ALL:
                return False
        # Naming a candidate that is nearly always right gives nothing away.
        others = named[:: 1 + len(named) // 50]
        return fmean(names <= right for names in others for right in self._right if right) < NEARLY_ALL

    def _copies_a_reward(self, present: dict[int, Any]) -> bool:
        numbers = {number: found for number, value in present.items() if (found := _numbers(value))}
        if self._rewards is None or len(numbers) < 2 * self.FEWEST:
            return False
        for column in zip(*numbers.values(), strict=False):
            for rewards in self._rewards[list(numbers)].T:
                pairs = np.array([column, rewards])[:, ~np.isnan(rewards)]
                varies = pairs.shape[1] >= 2 * self.FEWEST and np.ptp(pairs, axis=1).all()
                if varies and abs(np.corrcoef(pairs)[0, 1]) >= SAME_NUMBER:
                    return True
        return False

    def _identifies(self, present: dict[int, Any]) -> bool:
        """Prose and amounts are one of a kind too, so this takes codes, and whole numbers that count up."""
        groups: dict[str | int, set[str]] = defaultdict(set)
        for number, value in present.items():
            if type(value) is int or (isinstance(value, str) and _CODE.fullmatch(value)):
                groups[value].add(self._decisions[number].group)
        if len(set().union(*groups.values())) < FEWEST_GROUPS:
            return False
        if all(type(value) is int for value in groups):
            steps = np.diff(sorted(map(float, groups)))
            is_serial = len(steps) and (steps <= 2 * np.median(steps)).mean() >= NEARLY_ALL
            if not is_serial and min(map(int, groups)) < 10**8:
                return False
        own = (isinstance(value, str | int) and len(groups.get(value, ())) == 1 for value in present.values())
        return fmean(own) >= NEARLY_ALL


def _best(decision: Decision) -> set[str]:
    """Nothing where all arms tie."""
    labels = decision.labels
    best = {name for name, label in labels.items() if label == max(labels.values())}
    return set() if decision.rewards is not None and len(best) == len(labels) else best


def _numbers(value: Any) -> list[float]:
    try:
        numbers = [float(item) for item in (value if isinstance(value, list) else [value])]
    except (TypeError, ValueError, OverflowError):
        return []
    return numbers if all(abs(number) < 1e100 for number in numbers) else []
