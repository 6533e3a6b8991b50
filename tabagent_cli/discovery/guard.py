"""Refuse a feature that reads the outcome, the future or an identifier."""

from collections import defaultdict
from collections.abc import Iterator
from random import Random
from typing import Any

from tabagent_cli.decisions import DecisionSet
from tabagent_cli.discovery.leaks import Evidence, FieldPath, by_name
from tabagent_cli.errors import TabAgentError
from tabagent_cli.schema.card import Card, Feature
from tabagent_cli.schema.table import Catalog, real_decisions, state_record

MAX_DECISIONS = 1000
MAX_DEPTH = 8
READ_NO_SOURCE = {"prior", "prior-rank", "co-usage", "precedence", "times-used", "mean-cost"}


class Guard:
    """Finds a set's leaking fields. A feature reads one if its value changes when the field is taken away."""

    def __init__(self, train: DecisionSet) -> None:
        self.train = train
        real = real_decisions(train.decisions)
        # Every nth decision could miss a field altogether, where the runs have as many steps each.
        self.decisions = decisions = Random(0).sample(real, min(len(real), MAX_DECISIONS))
        self._evidence = Evidence(train, decisions)
        self._records = [state_record(decision.query) for decision in decisions]
        self._candidates = Catalog(train.candidates).records
        self.leaks = dict(self._leaking_fields())
        """Why each leaking field is one, by its keys."""
        self._attributes: dict[FieldPath, str] = {
            (key,): why for record in self._candidates for key in record if key != "id" and (why := by_name((key,)))
        }

    def refusal(self, feature: Feature) -> str | None:
        if feature.operator in READ_NO_SOURCE:
            return None
        try:
            if swept := _swept(feature.read_against, self._candidates, self._attributes):
                return swept
            if feature.family == "schema":
                return _swept(feature.read, self._candidates, self._attributes)
            if swept := _swept(feature.read, self._records, self.leaks):
                return swept
            if feature.operator == "count":  # How many there are names none of them.
                return None
            why = self._evidence.against([feature.read(record) for record in self._records])
        except TabAgentError as error:
            return f"cannot be checked: {error}"
        return why and f"its value {why}"

    def cleaned(self, record: dict[str, Any]) -> dict[str, Any]:
        """A decision's or a candidate's record without the leaking fields."""
        for path in (*self.leaks, *self._attributes):
            record = _without(record, path)
        return record

    def _leaking_fields(self) -> Iterator[tuple[FieldPath, str]]:
        columns: dict[FieldPath, dict[int, list[Any]]] = defaultdict(lambda: defaultdict(list))
        for number, record in enumerate(self._records):
            for path, value in _fields(record["context"], ()):
                columns[path][number].append(value)
        for path, column in sorted(columns.items()):
            why = by_name(path)
            if not why and path != ("request",) and len(column) >= Evidence.FEWEST:
                found = (column.get(number, [None]) for number in range(len(self._records)))
                why = self._evidence.against([values[0] if len(values) == 1 else values for values in found])
            if why:
                yield ("context", *path), why


def leak_warnings(train: DecisionSet, card: Card | None) -> list[str]:
    """For a head that reads what it is given. The guard can be wrong: only the user knows when a field is set."""
    guard = Guard(train)
    if card:
        found = {f"the feature {feature.name!r}:": guard.refusal(feature) for feature in card.features}
    else:
        found = {".".join(path): why for path, why in guard.leaks.items()}
    advice = "Unless it is known before the decision, our head's scores are too high; `schema discover` leaves it out."
    return [f"Possible leak: {what} {why}. {advice}" for what, why in found.items() if why]


def _swept(read: Any, records: list[dict[str, Any]], leaks: dict[FieldPath, str]) -> str | None:
    values = [read(record) for record in records] if leaks else []
    for path, why in leaks.items():
        try:
            reads = any(read(_without(record, path)) != value for record, value in zip(records, values, strict=True))
        except TabAgentError:
            reads = True
        if reads:
            return f"reads {'.'.join(path)}, which {why}"
    return None


def _fields(node: Any, path: FieldPath) -> Iterator[tuple[FieldPath, Any]]:
    """The items of a list share its path. An object's own value is its keys, which can name a candidate too."""
    if isinstance(node, list):
        for item in node:
            yield from _fields(item, path)
    elif isinstance(node, dict) and len(path) < MAX_DEPTH:
        if path:
            yield path, " ".join(node)
        for key, value in node.items():
            yield from _fields(value, (*path, key))
    else:
        yield path, node


def _without(node: Any, path: FieldPath) -> Any:
    if isinstance(node, list):
        return [_without(item, path) for item in node]
    if not isinstance(node, dict) or path[0] not in node:
        return node
    if len(path) == 1:
        return {key: value for key, value in node.items() if key != path[0]}
    return {**node, path[0]: _without(node[path[0]], path[1:])}
