"""The leak guard: find the fields and features that read the outcome, the future or an identifier.

A field is suspected by its name or by its values. Predicting the choice well is never enough: the values have to spell
the outcome out, or be unique to a group.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property
from random import Random
from statistics import fmean
from typing import Any

import numpy as np

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.decisions import Decision, DecisionSet, Kind
from tabagent_cli.schema.card import READ_NO_SOURCE, Card, Feature
from tabagent_cli.schema.fields import (
    EMPTY,
    ITEM,
    FieldPath,
    attribute_features,
    context_features,
    id_words,
    plain_text,
    replaced,
    walk,
)
from tabagent_cli.schema.table import Catalog, best_ids, real_decisions, state_record

MAX_DECISIONS = 1000
MAX_DEPTH = 12
READ_LENGTH = 1000
FEWEST_VALUES = 5
FEWEST_GROUPS = 10
NEARLY_ALL = 0.9
SAME_NUMBER = 0.98
"""The correlation from which a number counts as a copy of a reward."""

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
_CODE = re.compile(r"(?=\D*\d)[!-.0-~]+")
"""ASCII with a digit, and with no space or slash. So a word, a path or a URL is no code, although it may be unique."""
_CONVERSATION = {
    "context.request",
    "context.last_user",
    "context.last_reply",
    "context.last_result",
    "context.result_keys",
}
"""What `extract` takes from before the decision. It may well name the choice, as a search's result does."""


class Guard:
    """Finds a set's leaking fields. A feature reads one if its value changes when the field is taken away."""

    def __init__(self, train: DecisionSet) -> None:
        self.train = train
        real = real_decisions(train.decisions)
        # Every nth decision could miss a field altogether, where the runs have as many steps each.
        self.decisions = Random(0).sample(real, min(len(real), MAX_DECISIONS))
        self._values = _ValueTests(train, self.decisions)
        self._records = [state_record(decision.query) for decision in self.decisions]
        self._leaking_attributes: dict[FieldPath, str] = {
            (key,): why
            for key in dict.fromkeys(key for candidate in train.candidates for key in candidate.model_extra or ())
            if (why := _leak_by_name((key,)))
        }

    @cached_property
    def leaks(self) -> dict[FieldPath, str]:
        """Why each leaking field of the context is one, by its keys."""
        return {("context", *path): why for path, why in self._leaking_fields()}

    def refusal(self, feature: Feature) -> str | None:
        """Return why the feature leaks, or None if it does not."""
        if feature.operator in READ_NO_SOURCE:
            return None
        try:
            if why := _leak_read_by(feature.read_against, self._candidates, self._leaking_attributes):
                return why
            if feature.family == "schema":
                return _leak_read_by(feature.read, self._candidates, self._leaking_attributes)
            if why := _leak_read_by(feature.read, self._records, self.leaks):
                return why
            if feature.operator == "count" or feature.source in _CONVERSATION:  # A count names none of its items.
                return None
            why = self._values.leak_in([feature.read(record) for record in self._records])
        except TabAgentError as error:
            return f"cannot be checked: {error}"
        return why and f"its value {why}"

    def cleaned(self, record: dict[str, Any]) -> dict[str, Any]:
        """Return a decision's or a candidate's record without the leaking fields."""
        for path in (*self.leaks, *self._leaking_attributes):
            record = _without(record, path)
        return record

    @cached_property
    def _candidates(self) -> list[dict[str, Any]]:
        return Catalog(self.train.candidates).records if self._leaking_attributes else []

    def _leaking_fields(self) -> Iterator[tuple[FieldPath, str]]:
        columns: dict[FieldPath, dict[int, list[Any]]] = defaultdict(lambda: defaultdict(list))
        for number, record in enumerate(self._records):
            for path, value in walk(record["context"], MAX_DEPTH):
                # The items of a list share its path. An object's own value is its keys, which can name a candidate.
                if not isinstance(value, list) and (keys := tuple(key for key in path if key != ITEM)):
                    columns[keys][number].append(" ".join(value) if isinstance(value, dict) else value)
        for path, column in sorted(columns.items()):
            why = _leak_by_name(path)
            if not why and ".".join(("context", *path)) not in _CONVERSATION and len(column) >= FEWEST_VALUES:
                found = (column.get(number, [None]) for number in range(len(self._records)))
                why = self._values.leak_in([values[0] if len(values) == 1 else values for values in found])
            if why:
                yield path, why


def screened_fields(train: DecisionSet) -> dict[Feature, str | None]:
    """Map each varying field of the context to the guard's objection, if any. The request is first, and passes."""
    request, *fields = context_features(real_decisions(train.decisions))
    if not fields:
        return {request: None}
    guard = Guard(train)
    return {request: None} | {field: guard.refusal(field) for field in fields}


def safe_fields(train: DecisionSet) -> tuple[Feature, ...]:
    """Return what a method reads when no card tells it: every field of the context that varies and does not leak."""
    return tuple(field for field, objection in screened_fields(train).items() if not objection)


def main_text(train: DecisionSet) -> Feature:
    """Return what a discovered card starts with: the request or, where no decision has one, another field as text."""
    if any(decision.context.get("request") for decision in train.decisions):
        return context_features(())[0]
    request, *fields = safe_fields(train)
    field = next((each for each in fields if each.type == "text"), fields[0] if fields else request)
    return field.model_copy(update={"type": "text", "operator": "text"})


def safe_attributes(train: DecisionSet) -> tuple[Feature, ...]:
    """Return the candidates' attributes that vary and do not leak. They are judged by their names alone."""
    return tuple(each for each in attribute_features(train.candidates) if not _leak_by_name((each.name,)))


def leak_warnings(train: DecisionSet, card: Card | None) -> list[str]:
    """Name each field that is left out as a leak or, with a card, each suspect feature that is read all the same."""
    if card:
        guard = Guard(train)
        advice = "Your card names it, so it is read. Unless it is known before the decision, the scores are too high."
        found = {feature: guard.refusal(feature) for feature in card.features}
        return [f"Possible leak: the feature {each.name!r}: {why}. {advice}" for each, why in found.items() if why]
    advice = "If it is known before the decision, name it in a card to have it read."
    return [f"Left out as a leak: {each.name}: {why}. {advice}" for each, why in screened_fields(train).items() if why]


def _leak_by_name(path: FieldPath) -> str | None:
    """Judge a field by its name. Anything about an earlier call, even its success, is known before the decision."""
    keys = [id_words(key) for key in path]
    if any(map(_PAST.search, keys)):
        return None
    if len(keys) == 1 and keys[0] in _TOP_LEVEL_NAMES:
        return f"is named as {_TOP_LEVEL_NAMES[keys[0]]}"
    return next((why for why, pattern in _NAMES.items() if pattern.fullmatch(keys[-1])), None)


def _leak_read_by(read: Callable[[Any], Any], records: list[dict[str, Any]], leaks: dict[FieldPath, str]) -> str | None:
    """Find the first leaking field whose removal changes what `read` gives."""
    values = [read(record) for record in records] if leaks else []
    for path, why in leaks.items():
        try:
            reads = any(read(_without(record, path)) != value for record, value in zip(records, values, strict=True))
        except TabAgentError:
            reads = True
        if reads:
            return f"reads {'.'.join(path)}, which {why}"
    return None


def _without(record: dict[str, Any], path: FieldPath) -> dict[str, Any]:
    def less_the_key(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(less_the_key, node))
        return {key: value for key, value in node.items() if key != path[-1]} if isinstance(node, dict) else node

    return replaced(record, path[:-1], less_the_key)


class _ValueTests:
    """The three ways in which a field's values can give the outcome away."""

    def __init__(self, train: DecisionSet, decisions: Sequence[Decision]) -> None:
        self._decisions = decisions
        self._spelled = {words: name for name in train.ids if (words := tuple(id_words(name).split()))}
        self._lengths: dict[str, set[int]] = defaultdict(set)
        for words in self._spelled:
            self._lengths[words[0]].add(len(words))
        self._right = [_better_than_the_rest(each) if train.has_choice(each) else set() for each in decisions]
        self._asked_for = cache(lambda number: self._named_in(decisions[number].context.get("request"), None))
        self._rewards = None
        if train.kind is Kind.POLICY:
            by_arm = np.array([[each.labels.get(name, np.nan) for name in train.ids] for each in decisions])
            self._rewards = np.column_stack([by_arm, np.nanmean(by_arm, axis=1), np.nanmax(by_arm, axis=1)])

    def leak_in(self, values: Sequence[Any]) -> str | None:
        """Return why these values, one for each decision, leak, or None if they do not."""
        present = {number: value for number, value in enumerate(values) if value not in EMPTY}
        if len(present) < FEWEST_VALUES:
            return None
        if self._names_the_choice(present):
            return "names the right candidate in nearly every decision"
        if self._copies_a_reward(present):
            return "is a copy of the reward"
        return "identifies the decision or its group" if self._identifies(present) else None

    def _named_in(self, value: Any, length: int | None = READ_LENGTH) -> set[str]:
        """Find the candidates that a value names: the longest at each place, so `get_order_items` is no `get_order`."""
        words, named, start = id_words(plain_text(value)[:length]).split(), set(), 0
        while start < len(words):
            spans = (tuple(words[start : start + size]) for size in self._lengths.get(words[start], ()))
            if span := max(filter(self._spelled.__contains__, spans), key=len, default=()):
                named.add(self._spelled[span])
            start += len(span) or 1
        return named

    def _names_the_choice(self, present: dict[int, Any]) -> bool:
        named, misses = [], 0
        for number in present:
            # A name that the request has too was known before deciding.
            if not (right := self._right[number]) <= (asked_for := self._asked_for(number)):
                named.append(names := self._named_in(present[number]) - asked_for)
                misses += not (names and names <= right)
            # Reading texts is most of the guard's work, and an innocent field shows within the first tenth.
            if 1 - misses / len(present) < NEARLY_ALL:
                return False
        if len(named) < FEWEST_VALUES or 1 - misses / len(named) < NEARLY_ALL:
            return False
        # Naming a candidate that is nearly always right gives nothing away.
        others = named[:: 1 + len(named) // 50]
        return fmean(names <= right for names in others for right in self._right if right) < NEARLY_ALL

    def _copies_a_reward(self, present: dict[int, Any]) -> bool:
        if self._rewards is None:
            return False
        numbers = {number: found for number, value in present.items() if (found := _numbers(value))}
        for column in zip(*numbers.values(), strict=False):
            for rewards in self._rewards[list(numbers)].T:
                pairs = np.array([column, rewards])[:, ~np.isnan(rewards)]
                varies = pairs.shape[1] >= 2 * FEWEST_VALUES and np.ptp(pairs, axis=1).all()
                if varies and abs(np.corrcoef(pairs)[0, 1]) >= SAME_NUMBER:
                    return True
        return False

    def _identifies(self, present: dict[int, Any]) -> bool:
        """Look for codes and serial numbers that occur in one group each. Prose and amounts do too, and pass."""
        groups: dict[str | int, set[str]] = defaultdict(set)
        for number, value in present.items():
            if type(value) is int or (isinstance(value, str) and _CODE.fullmatch(value)):
                groups[value].add(self._decisions[number].group)
        if len(set().union(*groups.values())) < FEWEST_GROUPS:
            return False
        if all(type(value) is int for value in groups):
            steps = np.diff(sorted(map(float, groups)))
            is_serial = len(steps) and (steps <= 2 * np.median(steps)).mean() >= NEARLY_ALL
            if not is_serial and min(map(int, groups)) < 10**8:  # Larger ones are timestamps or generated ids.
                return False
        own = (isinstance(value, str | int) and len(groups.get(value, ())) == 1 for value in present.values())
        return fmean(own) >= NEARLY_ALL


def _better_than_the_rest(decision: Decision) -> set[str]:
    """Return the best ids, or none where all arms tie."""
    best = best_ids(decision)
    return set() if decision.rewards is not None and len(best) == len(decision.rewards) else set(best)


def _numbers(value: Any) -> list[float]:
    try:
        numbers = [float(item) for item in (value if isinstance(value, list) else [value])]
    except (TypeError, ValueError, OverflowError):
        return []
    return numbers if all(abs(number) < 1e100 for number in numbers) else []
