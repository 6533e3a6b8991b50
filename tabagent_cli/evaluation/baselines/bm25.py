"""Keyword search, which reads no labels."""

from collections.abc import Sequence
from typing import Self

import bm25s
import numpy as np

from tabagent_cli.decisions import DecisionSet, Query, Scores
from tabagent_cli.schema.fields import context_features, plain_text, tokens
from tabagent_cli.schema.table import Catalog, real_decisions, state_record

K1 = 1.5
B = 0.75


class Bm25:
    """The context's text against each candidate's name and description, relative to the best match on offer."""

    model = "BM25"

    def fit(self, train: DecisionSet) -> Self:
        self._catalog = Catalog(train.candidates)
        self._fields = [field for field in context_features(real_decisions(train.decisions)) if field.type == "text"]
        documents = [_terms(f"{record['id_words']} {record['description']}") for record in self._catalog.records]
        self._vocabulary = set().union(*documents)
        # Lucene's idf is the paper's: ln(1 + (N - df + 0.5) / (df + 0.5)).
        self._index = bm25s.BM25(k1=K1, b=B, method="lucene", dtype="float64")
        if self._vocabulary:
            self._index.index(documents, show_progress=False)
        return self

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        return [self._score_one(query) for query in queries]

    def _score_one(self, query: Query) -> Scores:
        record, offered = state_record(query), self._catalog.offered(query)
        terms = self._vocabulary.intersection(_terms(plain_text([field.read(record) for field in self._fields])))
        # Sorted, because a set's order changes between runs, and with it the last digit of a sum.
        scores = self._index.get_scores(sorted(terms))[offered] if terms else np.zeros(len(offered))
        return scores / (scores.max() or 1.0)


def _terms(text: str) -> list[str]:
    return [token for token in tokens(text) if len(token) > 1]
