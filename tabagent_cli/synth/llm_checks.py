"""What a row that an LLM wrote must pass: types, dependencies, near-duplicates, and alignment with the real rows."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import count, pairwise
from statistics import median
from typing import Any

import numpy as np
from pydantic import BaseModel, Field, field_validator

from tabagent_cli.decisions import Decision
from tabagent_cli.errors import NotAvailable
from tabagent_cli.schema.fields import as_text, context_features
from tabagent_cli.schema.words import plain_text, tokens

NEAR_DUPLICATE = 0.8
"""The Jaccard similarity of two contexts' pairs of words."""
MIN_GROUPS_FOR_A_NEED = 3
MIN_PEERS = 10
USUAL = (0.025, 0.975)


class Row(BaseModel):
    # Given a bare object, a small model fills it with the schema's own words.
    context: dict[str, Any] = Field(
        json_schema_extra={"properties": {"request": {"type": "string"}}, "required": ["request"]}
    )
    history: list[str] = []
    chosen: list[str]

    @field_validator("context")
    @classmethod
    def _can_be_stored(cls, context: dict[str, Any]) -> dict[str, Any]:
        return Decision(id="row", group="row", context=context, chosen=()).context


_MEASURES: dict[str, Callable[[Row | Decision], int]] = {
    "words in the request": lambda row: len(as_text(row.context.get("request")).split()),
    "ids in the history": lambda row: len(row.history),
    "chosen ids": lambda row: len(row.chosen or ()),
}


class Checks:
    """Each fault is worded as feedback for the model."""

    def __init__(self, real: Sequence[Decision]) -> None:
        try:
            from datasketch import MinHash, MinHashLSH
        except ImportError:
            raise NotAvailable("an LLM needs the llm extra: in the checkout, run pip install '.[llm]'") from None
        self._usual = _usual(real)
        self._keys = {"request", *(key for decision in real for key in decision.context)}
        self._values = {
            feature: [feature.read({"context": decision.context}) for decision in real]
            for feature in context_features(real)
        }
        self._shapes = {
            feature: {_shape(value, feature.type) for value in values} for feature, values in self._values.items()
        }
        self._most_chosen = max(len(decision.labels) for decision in real)
        self._steps = {step for decision in real for step in pairwise(("", *decision.history))}
        self._steps |= {(("", *each.history)[-1], name) for each in real for name in each.labels}
        self._called = {name for _, name in self._steps}
        self.choosers: dict[str, list[Decision]] = defaultdict(list)
        for decision in real:
            for name in decision.labels:
                self.choosers[name].append(decision)
        self._needs = {
            name: set.intersection(*({*each.history, *each.labels} for each in decisions))
            for name, decisions in self.choosers.items()
            if len({each.group for each in decisions}) >= MIN_GROUPS_FOR_A_NEED
        }
        self._sketches, self._seen, self._numbers = MinHash.generator, MinHashLSH(NEAR_DUPLICATE), count()
        self.remember(real)

    @property
    def card(self) -> list[dict[str, Any]]:
        return [
            {"field": feature.name, "type": feature.type}
            | (
                {"one_of": list({as_text(each): each for each in values}.values())}
                if feature.type == "category"
                else {}
            )
            for feature, values in self._values.items()
        ]

    def sift(self, rows: Sequence[Row], target: str, offered: set[str]) -> tuple[list[Row], list[str]]:
        """The rows that pass, and the fault of each other one."""
        kept: dict[int, Row] = {}
        faults = []
        for row, sketch in zip(rows, self._sketches(map(_shingles, rows)), strict=True):
            fault = next(self._type_faults(row, target, offered), None) or next(self._dependency_faults(row), None)
            if fault or self._seen.query(sketch):
                faults.append(fault or "duplicate: a row is nearly the same as a real one or as another of yours")
            else:
                kept[number := next(self._numbers)] = row
                self._seen.insert(number, sketch)
        for number in kept:  # The batch may still fail as a whole.
            self._seen.remove(number)
        return list(kept.values()), faults

    def misalignments(self, rows: Sequence[Row], target: str) -> Iterator[str]:
        peers = self.choosers[target]
        for name, (low, high) in (_usual(peers) if len(peers) >= MIN_PEERS else self._usual).items():
            if not low <= (typical := median(map(_MEASURES[name], rows))) <= high:
                yield f"alignment: the typical row has {typical:g} {name}, and real ones have {low} to {high}"

    def remember(self, rows: Sequence[Row] | Sequence[Decision]) -> None:
        for sketch in self._sketches(map(_shingles, rows)):
            self._seen.insert(next(self._numbers), sketch)

    def _type_faults(self, row: Row, target: str, offered: set[str]) -> Iterator[str]:
        if not row.context.keys() <= self._keys:
            yield "type: a context has a field that real ones lack"
        for feature, shapes in self._shapes.items():
            if _shape(feature.read({"context": row.context}), feature.type) not in shapes:
                yield f"type: the field {feature.name} is missing or does not fit the card"
        if target not in row.chosen or not offered.issuperset([*row.chosen, *row.history]):
            yield "type: 'chosen' must hold the target, and every id must be from the catalog"
        if len(set(row.chosen)) > self._most_chosen:
            yield f"type: 'chosen' may hold at most {self._most_chosen} ids"

    def _dependency_faults(self, row: Row) -> Iterator[str]:
        for before, after in pairwise(("", *row.history)):
            if (before, after) not in self._steps and {before, after} - {""} <= self._called:
                yield f"dependency: no real run has {after} {f'right after {before}' if before else 'first'}"
        for name in row.chosen:
            if missing := self._needs.get(name, set()) - {*row.history, *row.chosen}:
                yield f"dependency: real runs never choose {name} without {min(missing)}"


def _usual(real: Sequence[Decision]) -> dict[str, np.ndarray]:
    return {name: np.quantile(list(map(of, real)), USUAL, method="nearest") for name, of in _MEASURES.items()}


def _shape(value: Any, declared: str) -> str:
    """A category's value, or else the JSON type."""
    if value is None or declared == "category":
        return as_text(value)
    if isinstance(value, str) and not value.strip():
        return ""
    return "float" if type(value) is int else type(value).__name__


def _shingles(row: Row | Decision) -> list[bytes]:
    words = [*tokens(plain_text(row.context)), *row.history]
    return [" ".join(pair).encode() for pair in pairwise(("", *words, ""))]
