"""What is known besides text: categories, numbers and the history, as sparse vectors."""

from bisect import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self
from zlib import crc32

import numpy as np

from tabagent_cli.head.sparse import Bags, Vectors
from tabagent_cli.schema.card import Feature
from tabagent_cli.schema.fields import as_text

WIDTH = 2**16
NUMBER_BINS = 12
NUMBER_OVERLAP = 3
"""A number has this many terms, each shared with some neighbouring bins, so that near numbers are alike."""

State = tuple[tuple[str, float], ...]
Record = dict[str, Any]
Columns = Mapping[str, list[float]]
"""By feature name, what its operator gave for each record."""


@dataclass(slots=True)
class StateSpace:
    features: list[Feature]
    edges: list[list[float]]
    """For each feature that is a number, where its bins meet."""
    with_history: bool

    @classmethod
    def fit(cls, features: list[Feature], records: Sequence[Record], computed: Columns, with_history: bool) -> Self:
        def edges(feature: Feature) -> list[float]:
            values = () if feature.operator == "category" else _column(feature, records, computed)
            numbers = list(filter(_is_number, values))
            levels = np.arange(1, NUMBER_BINS) / NUMBER_BINS
            return np.quantile(np.array(numbers, float), levels).tolist() if numbers else []

        return cls(features, [edges(feature) for feature in features], with_history)

    def __bool__(self) -> bool:
        return self.with_history or bool(self.features)

    def states(self, records: Sequence[Record], computed: Columns) -> list[State]:
        columns = [_column(feature, records, computed) for feature in self.features]
        return [self._state(record["history"], values) for record, *values in zip(records, *columns, strict=True)]

    def _state(self, history: list[str], values: list[Any]) -> State:
        """Parts of equal weight, each a unit vector over some terms."""
        parts = []
        for feature, edges, value in zip(self.features, self.edges, values, strict=True):
            if edges and _is_number(value):
                place = bisect(edges, value)
                parts.append([f"{feature.name}~{n}:{(place + n) // NUMBER_OVERLAP}" for n in range(NUMBER_OVERLAP)])
            else:
                parts.append([f"{feature.name}={as_text(value).strip().casefold()}"])
        if self.with_history:
            last = history[-1] if history else ""
            parts.append([f"last {last}", f"last {last} for time {min(history.count(last), 4)}"])
            parts.append([f"used {name}" for name in sorted(set(history))] or ["used nothing"])
        return tuple((term, (len(parts) * len(part)) ** -0.5) for part in parts for term in part)


def state_vectors(states: Sequence[State]) -> Vectors:
    rows = [row for row, state in enumerate(states) for _ in state]
    columns = [crc32(term.encode(errors="replace")) % WIDTH for state in states for term, _ in state]
    weights = [weight for state in states for _, weight in state]
    bags = Bags(len(states), np.array(rows, np.intp), np.array(columns, np.intp), np.array(weights, np.float32))
    return Vectors(np.empty((len(states), 0), np.float32), bags)


def _column(feature: Feature, records: Sequence[Record], computed: Columns) -> list[Any]:
    return computed.get(feature.name) or list(map(feature.read, records))


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300
