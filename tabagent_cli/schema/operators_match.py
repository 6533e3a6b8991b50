"""Operators that compare what a decision holds with what a candidate does. They read no labels."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tabagent_cli.base.encoders import Vectors, unit_length
from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.schema.card import DEFAULT_AGAINST, Feature
from tabagent_cli.schema.fields import as_text, id_words, names_in, plain_text, tokens
from tabagent_cli.schema.operators_base import Learned, Operator, distinct, offered_rows
from tabagent_cli.schema.table import Catalog, Indices, Numbers, Table, TrainingTable


class SharedItems(Operator):
    """Makes a set of the source and one of each candidate's `against`, and scores how many items they share."""

    describes, reads = "row", "decision"

    def items(self, value: Any) -> Collection[str]:
        return set(tokens(plain_text(value)))

    def candidate_items(self, candidate: dict[str, Any]) -> Collection[str]:
        return self.items(self.feature.read_against(candidate))

    def score(self, shared: Indices, own: int, candidates: Numbers) -> NDArray:
        raise NotImplementedError

    def prepare(self, catalog: Catalog) -> tuple[dict[str, Any], Numbers]:
        holders, sizes = defaultdict(list), np.zeros(len(catalog))
        for column, record in enumerate(catalog.records):
            sizes[column] = len(items := self.candidate_items(record))
            for item in items:
                holders[item].append(column)
        return {item: np.array(columns, np.intp).tobytes() for item, columns in holders.items()}, sizes

    def values(self, table: Table) -> Numbers:
        holders, sizes = self.prepared(table.catalog)

        def scores(items: Collection[str]) -> Numbers:
            columns = np.frombuffer(b"".join(map(holders.__getitem__, holders.keys() & items)), np.intp)
            return self.score(np.bincount(columns, minlength=len(sizes)), len(items), sizes)

        return offered_rows(table, (scores(self.items(value)) for value in self.read(table)))


class Jaccard(SharedItems):
    """Tokens that the source shares with `against`, over all their tokens; 0 if neither has any."""

    def score(self, shared: Indices, own: int, candidates: Numbers) -> NDArray:
        return shared / np.maximum(own + candidates - shared, 1)


class Overlap(SharedItems):
    """The share of the tokens of `against` that the source has."""

    def score(self, shared: Indices, own: int, candidates: Numbers) -> NDArray:
        return shared / np.maximum(candidates, 1)


class Match(SharedItems):
    """1 where the source has every token of `against`, which is by default the candidate's name."""

    def candidate_items(self, candidate: dict[str, Any]) -> Collection[str]:
        return self.items(_against(self.feature, candidate, "id_words"))

    def items(self, value: Any) -> Collection[str]:
        return set(id_words(plain_text(value)).split())

    def score(self, shared: Indices, own: int, candidates: Numbers) -> NDArray:
        return (shared == candidates) & (shared > 0)


class Listed(SharedItems):
    """1 where the source's value is that of `against`, or is in its list. Of a list, any item counts."""

    def items(self, value: Any) -> Collection[str]:
        return {as_text(item) for item in (value if isinstance(value, list) else [value]) if item is not None}

    def score(self, shared: Indices, own: int, candidates: Numbers) -> NDArray:
        return shared > 0


class ArgumentsSeen(SharedItems):
    """The share of the candidate's `required` arguments, or of those in `against`, that the source names; 1 of none."""

    def candidate_items(self, candidate: dict[str, Any]) -> Collection[str]:
        return self.items(_against(self.feature, candidate, "required"))

    def items(self, value: Any) -> Collection[str]:
        return set(map(_argument, _names(value)))

    def score(self, shared: Indices, own: int, candidates: Numbers) -> NDArray:
        return 1 - (candidates - shared) / np.maximum(candidates, 1)


class CentredCosine(Operator):
    """The cosine of the source's embedding and that of `against`, less the mean of the distinct training texts."""

    describes, reads, direction = "row", "decision", 1

    def learn(self, train: TrainingTable) -> Learned:
        queries, _ = distinct(self.read_texts(train.real))
        passages, inverse = self._passages(train.catalog)
        offered = passages[np.unique(inverse[train.real.times_offered() > 0])]
        return {"centre": np.vstack([self.encoder.encode(queries, "query"), offered]).mean(axis=0)}

    def prepare(self, catalog: Catalog) -> Vectors:
        passages, inverse = self._passages(catalog)
        return unit_length(passages - self.learned["centre"])[inverse]

    def values(self, table: Table) -> Numbers:
        texts, inverse = distinct(self.read_texts(table))
        queries = unit_length(self.encoder.encode(texts, "query") - self.learned["centre"])
        candidates = self.prepared(table.catalog)
        # One product per decision: a matrix product rounds differently as the batch changes, and trees can tell.
        return np.concatenate(
            [candidates[offer] @ queries[at] for at, offer in zip(inverse, table.offers, strict=True)]
        )

    def _passages(self, catalog: Catalog) -> tuple[Vectors, Any]:
        texts, inverse = distinct(plain_text(self.feature.read_against(record)) for record in catalog.records)
        return self.encoder.encode(texts, "passage"), inverse


class PairJaccard(Operator):
    """Jaccard between two texts of the decision itself. The source is a list of the two."""

    def values(self, table: Table) -> list[float]:
        pairs = ((set(tokens(left)), set(tokens(right))) for left, right in zip(*_text_pairs(self, table), strict=True))
        return [len(left & right) / (len(left | right) or 1) for left, right in pairs]


class PairCosine(Operator):
    """The centred cosine between two texts of the decision itself. The source is a list of the two."""

    def learn(self, train: TrainingTable) -> Learned:
        queries, passages = (distinct(texts)[0] for texts in _text_pairs(self, train.real))
        vectors = self.encoder.encode(queries, "query"), self.encoder.encode(passages, "passage")
        return {"centre": np.vstack(vectors).mean(axis=0)}

    def values(self, table: Table) -> Numbers:
        queries, passages = _text_pairs(self, table)
        left = unit_length(self.encoder.encode(queries, "query") - self.learned["centre"])
        right = unit_length(self.encoder.encode(passages, "passage") - self.learned["centre"])
        return (left * right).sum(axis=1)


class TimesUsed(Operator):
    """How often the candidate is in the history."""

    describes = "row"

    def values(self, table: Table) -> Numbers:
        return _calls_counted(table, (query.history for query in table.queries))


class LastCallFailed(Operator):
    """1 for the candidate that was called last, where the source is true."""

    describes, reads = "row", "decision"

    def values(self, table: Table) -> Numbers:
        failures = zip(table.queries, self.read(table), strict=True)
        return _calls_counted(table, (query.history[-1:] if failed else () for query, failed in failures))


def _calls_counted(table: Table, calls: Iterable[Iterable[str]]) -> Numbers:
    position = table.catalog.position
    columns = (np.array([position[name] for name in names if name in position], np.intp) for names in calls)
    return offered_rows(table, (np.bincount(each, minlength=len(position)) for each in columns))


def _against(feature: Feature, candidate: dict[str, Any], default: str) -> Any:
    return candidate.get(default) if feature.against == DEFAULT_AGAINST else feature.read_against(candidate)


def _names(value: Any) -> Iterator[str]:
    """The words of any JSON, and its keys."""
    if isinstance(value, str):
        yield from names_in(value)
    elif isinstance(value, dict):
        yield from _names([*value, *value.values()])
    elif isinstance(value, list):
        for item in value:
            yield from _names(item)


@lru_cache(maxsize=4096)
def _argument(name: str) -> str:
    """`itemIds` is asked for where `item_id` was given."""
    return id_words(name).removesuffix("s")


def _text_pairs(operator: Operator, table: Table) -> tuple[list[str], list[str]]:
    pairs = operator.read(table)
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise TabAgentError(f"feature {operator.feature.name!r}: its source must be a list of two texts")
    return [plain_text(left) for left, _ in pairs], [plain_text(right) for _, right in pairs]
