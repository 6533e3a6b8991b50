"""The baselines that need no model: chance, popularity, a lookup table and keyword search."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Self

import jmespath
import numpy as np
from jmespath.exceptions import JMESPathError
from scipy.sparse import csr_array

from tabagent_cli.base.errors import NotAvailable, TabAgentError
from tabagent_cli.decisions import DecisionSet, Query, Scores
from tabagent_cli.evaluation.baselines.settings import LookupSettings
from tabagent_cli.head.space import bm25_idf
from tabagent_cli.schema.fields import as_text, plain_text, tokens
from tabagent_cli.schema.guard import safe_fields
from tabagent_cli.schema.table import TrainingTable, state_record

K1, B = 1.5, 0.75
PRIOR_WEIGHT = 1e-3
"""Enough to break ties and to answer for an unseen key, and too little to outvote one decision."""


class Chance:
    """Every candidate ties. The metrics count a tie as its expectation, so no seed is needed."""

    model = "random order"

    def fit(self, train: DecisionSet) -> Self:
        self._ids = train.ids
        return self

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        return [np.zeros(len(query.candidates or self._ids)) for query in queries]


class Popularity:
    """The share of real training decisions that chose an id. For a policy, the arm's mean training reward."""

    model = "mean training label"

    def fit(self, train: DecisionSet) -> Self:
        real = TrainingTable.of(train).real
        self._catalog = real.catalog
        self._scores = real.mean_labels() if real.is_policy else real.label_sums() / len(real.decisions)
        return self

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        return [self._scores[self._catalog.offered(query)] for query in queries]


class TagLookup:
    """Each candidate's mean label among the real training decisions with the same key."""

    def __init__(self, settings: LookupSettings) -> None:
        self.settings = settings

    @property
    def model(self) -> str:
        return f"lookup on {self.settings.source}"

    def fit(self, train: DecisionSet) -> Self:
        table = TrainingTable.of(train).real
        self._catalog, self._prior = table.catalog, table.mean_labels()
        self._offers: dict[str, Counter[int]] = defaultdict(Counter)
        self._sums: dict[tuple[str, int], float] = defaultdict(float)
        for decision, offer in zip(table.decisions, table.offers, strict=True):
            key = self._key(decision.query)
            self._offers[key].update(offer.tolist())
            for name, label in decision.labels.items():
                self._sums[key, self._catalog.position[name]] += label
        if not any(self._offers):
            raise NotAvailable(
                f"no training decision has a key at {self.settings.source}; set lookup.source and lookup.pattern"
            )
        return self

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        return [self._score_one(query) for query in queries]

    def _score_one(self, query: Query) -> Scores:
        key, offered = self._key(query), self._catalog.offered(query)
        counts = self._offers.get(key, Counter())
        sums, offers = np.array([(self._sums.get((key, each), 0.0), counts[each]) for each in offered.tolist()]).T
        return (sums + PRIOR_WEIGHT * self._prior[offered]) / (offers + PRIOR_WEIGHT)

    def _key(self, query: Query) -> str:
        try:
            text = as_text(jmespath.search(self.settings.source, state_record(query)))
        except (JMESPathError, TypeError) as error:
            raise TabAgentError(f"lookup.source: {error}") from None
        if self.settings.pattern is None:
            return text
        found = re.search(self.settings.pattern, text)
        return "\n".join(found.groups("") or [found[0]]) if found else ""


class Bm25:
    """The context's text against each candidate's name and description, relative to the best match on offer.

    As in the paper, the documents are the rows of the table, so a candidate counts once for each time it is offered.
    """

    model = "BM25"

    def __init__(self, stem_length: int | None = None) -> None:
        self._stem_length = stem_length

    def fit(self, train: DecisionSet) -> Self:
        table = TrainingTable.of(train).real
        self._catalog = table.catalog
        self._fields = [field for field in safe_fields(train) if field.type == "text"]
        texts = (f"{record['id_words']} {record['description']}" for record in table.catalog.records)
        documents = [Counter(self._terms(text)) for text in texts]
        self._column = {term: column for column, term in enumerate(sorted(set().union(*documents)))}
        entries = [(row, self._column[term], n) for row, each in enumerate(documents) for term, n in each.items()]
        rows, columns, counts = np.array(entries, np.intp).reshape(-1, 3).T
        # One that training never offers is still a row where it is scored.
        repeats = table.times_offered().clip(1)
        lengths = np.bincount(rows, counts, len(documents))
        frequency = np.bincount(columns, repeats[rows])[columns]
        saturation = K1 * (1 - B + B * lengths[rows] / np.average(lengths, weights=repeats))
        weights = bm25_idf(frequency, repeats.sum()) * counts / (counts + saturation)
        self._weights = csr_array((weights, (columns, rows)), (len(self._column), len(documents)))
        return self

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        return [self._score_one(query) for query in queries]

    def _score_one(self, query: Query) -> Scores:
        record = state_record(query)
        terms = self._column.keys() & self._terms(plain_text([field.read(record) for field in self._fields]))
        # Sorted, because a set's order changes between runs, and with it the last digit of a sum.
        matched = self._weights[np.array(sorted(self._column[term] for term in terms), np.intp)]
        scores = np.bincount(matched.indices, matched.data, len(self._catalog))[self._catalog.offered(query)]
        return scores / (scores.max() or 1.0)

    def _terms(self, text: str) -> list[str]:
        return [token[: self._stem_length] for token in tokens(text) if len(token) > 1]
