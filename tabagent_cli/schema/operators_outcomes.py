"""The operators that learn from the outcomes of the real training decisions."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar
from zlib import crc32

import numpy as np

from tabagent_cli.schema.fields import as_text
from tabagent_cli.schema.operators_base import Learned, Level, Operator, distinct, offered_rows
from tabagent_cli.schema.table import Catalog, Numbers, Table, TrainingTable


def tally(table: TrainingTable, sets_of_decision: Sequence[Sequence[int]], sets: int) -> Learned:
    """Sum each candidate's labels and offers within each of some sets of decisions, as sparse rows by set.

    `sets_of_decision` lists, for each decision, the numbers of the sets that it belongs to.
    """
    position, decisions = table.catalog.position, table.decisions
    members = _rows(sets_of_decision, sets).T.tocsr()
    outcomes = [decision.labels for decision in decisions]
    labels = _rows([[position[name] for name in outcome] for outcome in outcomes], len(position))
    labels.data[:] = [label for outcome in outcomes for label in outcome.values()]
    listed = _rows([[position[name] for name in decision.candidates or ()] for decision in decisions], len(position))
    learned = {"offers_of_all": members @ np.array([not decision.candidates for decision in decisions], float)}
    for name, sums in ("labels", members @ labels), ("offers", members @ listed):
        learned |= {name: sums.data, f"{name}_columns": sums.indices, f"{name}_starts": sums.indptr}
    return learned


def totals(learned: Learned, sets: Sequence[int], candidates: int) -> tuple[Numbers, Numbers]:
    """Read the labels and the offers of these sets from a tally, each of shape (sets, candidates)."""
    labels, offers = np.zeros((2, len(sets), candidates))
    for name, sums in ("labels", labels), ("offers", offers):
        values, columns, starts = learned[name], learned[f"{name}_columns"], learned[f"{name}_starts"]
        for row, number in enumerate(sets if len(values) else ()):
            entries = slice(starts[number], starts[number + 1])
            sums[row][columns[entries]] = values[entries]
    return labels, offers + learned["offers_of_all"].take(sets)[:, None]


def _rows(columns: Sequence[Sequence[int]], width: int) -> Any:
    from scipy.sparse import csr_array

    flat = np.array([column for row in columns for column in row], np.intp)
    return csr_array((np.ones(len(flat)), flat, np.cumsum([0, *map(len, columns)])), (len(columns), width))


NEIGHBOURS = 15
MAX_EXAMPLES = 5000
"""Neighbours are looked for among this many decisions at most, which keeps training linear."""
MAX_CONDITIONS = 200


class Prior(Operator):
    """The candidate's mean label."""

    describes: ClassVar[Level | None] = "candidate"
    uses_labels, direction = True, 1

    def learn(self, train: TrainingTable) -> Learned:
        return {"prior": train.real.mean_labels()}

    def values(self, table: Table) -> Numbers:
        return self.learned["prior"]


class PriorRank(Prior):
    """1 for the candidate with the highest prior. Equal priors share the better rank."""

    direction = -1

    def values(self, table: Table) -> Numbers:
        return 1 + np.sort(-self.learned["prior"]).searchsorted(-self.learned["prior"]).astype(float)


class SharedPrior(Prior):
    """The mean label of all candidates that have the same value of the source."""

    reads = "candidate"

    def kind_of(self, value: Any) -> str:
        return as_text(value)

    def learn(self, train: TrainingTable) -> Learned:
        _, kinds = distinct(map(self.kind_of, self.read(train)))
        labels, offers = (np.bincount(kinds, sums) for sums in (train.real.label_sums(), train.real.times_offered()))
        return {"prior": ((labels + labels.sum() / offers.sum()) / (offers + 1))[kinds]}


class ArgumentTypes(SharedPrior):
    """The mean label of all candidates whose arguments have the same types, which the source lists."""

    def kind_of(self, value: Any) -> str:
        types = value.get("argument_types", value.values()) if isinstance(value, dict) else value
        return as_text(sorted(set(map(as_text, [types] if isinstance(types, str | int | float) else types or ()))))


class ValuePrior(Prior):
    """The candidate's mean label where the source had this value, drawn to its prior. Of a list, the items' mean."""

    describes: ClassVar[Level | None] = "row"
    reads: ClassVar[Level | None] = "decision"

    def conditions(self, table: Table) -> Iterable[Iterable[Any]]:
        return (value if isinstance(value, list) else [value] for value in self.read(table))

    def learn(self, train: TrainingTable) -> Learned:
        met = list(self._hashed(train.real))
        known = np.unique(np.array([key for keys in met for key in keys], np.int64))
        sets = [known.searchsorted(keys).tolist() for keys in met]
        return {**super().learn(train), "conditions": known, **tally(train.real, sets, len(known))}

    def prepare(self, catalog: Catalog) -> dict[int, int]:
        return {key: number for number, key in enumerate(self.learned["conditions"].tolist())}

    def values(self, table: Table) -> Numbers:
        number_of, prior = self.prepared(table.catalog), self.learned["prior"]

        def mean_rate(keys: list[int]) -> Numbers:
            if not (known := [number_of[key] for key in keys if key in number_of]):
                return prior
            labels, offers = totals(self.learned, known, len(prior))
            return (((labels + prior) / (offers + 1)).sum(axis=0) + (len(keys) - len(known)) * prior) / len(keys)

        return offered_rows(table, map(mean_rate, self._hashed(table)))

    def _hashed(self, table: Table) -> Iterator[list[int]]:
        """Hash each decision's conditions, so that a saved head holds none of their text."""
        for values in self.conditions(table):
            keys = {crc32(as_text(value).strip().casefold().encode(errors="replace")) for value in values}
            yield sorted(keys)[:MAX_CONDITIONS]


class CoUsage(ValuePrior):
    """For each distinct earlier call, how often the candidate was chosen after it; the mean over those calls."""

    reads = None

    def conditions(self, table: Table) -> Iterable[Iterable[Any]]:
        position = table.catalog.position
        return ({position[name] for name in query.history if name in position} for query in table.queries)


class Precedence(ValuePrior):
    """How often the candidate came right after the last call, and after the last two; the mean of both."""

    reads = None

    def conditions(self, table: Table) -> Iterable[Iterable[Any]]:
        return ([list(query.history[-1:]), [None, None, *query.history[-2:]][-2:]] for query in table.queries)


class NeighbourOutcome(Prior):
    """The candidate's mean label in the training decisions with the nearest text; its prior if none offered it."""

    describes: ClassVar[Level | None] = "row"
    reads: ClassVar[Level | None] = "decision"

    def learn(self, train: TrainingTable) -> Learned:
        step = 1 + (len(train.real.decisions) - 1) // MAX_EXAMPLES
        examples = replace(train.real, queries=train.real.queries[::step], decisions=train.real.decisions[::step])
        texts, text_of = distinct(self.read_texts(examples))
        self._groups = np.array([decision.group for decision in examples.decisions])
        outcomes = tally(examples, [[number] for number in range(len(text_of))], len(text_of))
        return {**super().learn(train), "vectors": self.encoder.encode(texts, "query"), "text_of": text_of, **outcomes}

    def values(self, table: Table) -> Any:
        return offered_rows(table, self._by_decision(table))

    def _by_decision(self, table: Table) -> Iterator[Numbers]:
        texts, inverse = distinct(self.read_texts(table))
        vectors, prior = self.encoder.encode(texts, "query"), self.learned["prior"]
        for number, text in enumerate(inverse):
            similarity = (self.learned["vectors"] @ vectors[text])[self.learned["text_of"]]
            order = np.argsort(-similarity, kind="stable")
            if isinstance(table, TrainingTable):
                # A training row must not read its own outcome, nor that of another run of its task.
                order = order[self._groups[order] != table.decisions[number].group]
            labels, offers = (
                sums.sum(axis=0) for sums in totals(self.learned, order[:NEIGHBOURS].tolist(), len(prior))
            )
            yield np.where(offers > 0, labels / np.maximum(offers, 1), prior)


class NeighbourEase(NeighbourOutcome):
    """The mean of the neighbour outcome over all the candidates on offer: how easy similar tasks were."""

    describes = "decision"

    def values(self, table: Table) -> Numbers:
        offers = zip(self._by_decision(table), table.offers, strict=True)
        return np.array([means[offer].mean() for means, offer in offers])


class MeanCost(Operator):
    """The candidate's mean cost in training; 0 where none is known."""

    describes, uses_labels = "candidate", True

    def learn(self, train: TrainingTable) -> Learned:
        paid, times = np.zeros((2, len(train.catalog)))
        for decision in train.real.decisions:
            for name, cost in (decision.costs or {}).items():
                paid[train.catalog.position[name]] += cost
                times[train.catalog.position[name]] += 1
        return {"means": paid / np.maximum(times, 1)}

    def values(self, table: Table) -> Numbers:
        return self.learned["means"]
