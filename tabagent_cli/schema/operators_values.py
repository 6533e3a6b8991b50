"""Operators that encode one value of a decision or of a candidate."""

from typing import Any

import numpy as np

from tabagent_cli.schema.fields import as_text
from tabagent_cli.schema.operators_base import Columns, Learned, Operator, distinct, row_owners
from tabagent_cli.schema.table import Numbers, Table, TrainingTable

MAX_TERMS = 400
MIN_ROWS_PER_TERM = 2
NGRAMS = (1, 2)
UNSEEN_CATEGORY = -1
LARGEST_NUMBER = float(np.finfo(np.float32).max)


class Text(Operator):
    """The words of the source."""

    gives = "text"

    def fit(self, train: TrainingTable) -> None:
        """TF-IDF as if fitted on one text per row: each distinct text is counted once, and weighed by its rows."""
        from scipy.sparse import csr_array
        from sklearn.feature_extraction.text import CountVectorizer

        texts, inverse = distinct(self.read_texts(train))
        rows = np.bincount(inverse[row_owners(train, self.source_level)], minlength=len(texts))
        self.terms: list[str] = []
        counter = CountVectorizer(ngram_range=NGRAMS)
        if not any(map(counter.build_analyzer(), texts)):
            return
        counts = csr_array(counter.fit_transform(texts))
        uses, rows_with_term = rows @ counts, rows @ (counts > 0)
        eligible = np.flatnonzero(rows_with_term >= MIN_ROWS_PER_TERM)
        kept = np.sort(eligible[np.argsort(-uses[eligible], kind="stable")[:MAX_TERMS]])
        self.terms = counter.get_feature_names_out()[kept].tolist()
        self._idf = np.log((1 + rows.sum()) / (1 + rows_with_term[kept])) + 1

    def compute(self, table: Table) -> Columns:
        from scipy.sparse import csr_array
        from sklearn.feature_extraction.text import CountVectorizer
        from sklearn.preprocessing import normalize

        texts, inverse = distinct(self.read_texts(table))
        if not self.terms:
            return Columns(self.source_level, csr_array((len(inverse), 0), dtype=np.float32))
        counts = csr_array(CountVectorizer(ngram_range=NGRAMS, vocabulary=self.terms).transform(texts))
        return Columns(self.source_level, csr_array(normalize(counts * self._idf), dtype=np.float32)[inverse])


class Category(Operator):
    """The source as one of a few values."""

    gives = "category"

    def fit(self, train: TrainingTable) -> None:
        """An integer code, by first appearance in the training rows."""
        values = [as_text(value) for value in self.read(train)]
        owners = dict.fromkeys(row_owners(train, self.source_level).tolist())
        in_order, _ = distinct(values[owner] for owner in owners)
        self._codes = {value: code for code, value in enumerate(in_order)}

    def values(self, table: Table) -> list[int]:
        return [self._codes.get(as_text(value), UNSEEN_CATEGORY) for value in self.read(table)]


class Number(Operator):
    """The value itself, or the median of the training rows where it is missing or is no number."""

    def learn(self, train: TrainingTable) -> Learned:
        rows = train.times_offered() if self.source_level == "candidate" else train.offer_sizes()
        numbers = self._numbers(train)
        known = ~np.isnan(numbers) & (rows > 0)
        if not known.any():
            return {"median": np.zeros(1)}
        order = np.argsort(numbers[known])
        ends = rows[known][order].cumsum()
        middle = ends.searchsorted([(ends[-1] - 1) // 2, ends[-1] // 2], side="right")
        return {"median": numbers[known][order][middle].mean(keepdims=True)}

    def values(self, table: Table) -> Numbers:
        return np.nan_to_num(self._numbers(table), nan=self.learned["median"][0])

    def _numbers(self, table: Table) -> Numbers:
        return np.array([_as_number(value) for value in self.read(table)], dtype=np.float64)


class Count(Operator):
    """The items of a list or the keys of an object. Any other value is one, and a missing one none."""

    def values(self, table: Table) -> list[int]:
        return [len(value) if isinstance(value, list | dict) else value not in (None, "") for value in self.read(table)]


class Length(Operator):
    """The characters of the source's text."""

    def values(self, table: Table) -> list[int]:
        return list(map(len, self.read_texts(table)))


class WordCount(Operator):
    """The words of the source's text, counted between spaces."""

    def values(self, table: Table) -> list[int]:
        return [len(text.split()) for text in self.read_texts(table)]


def _as_number(value: Any) -> float:
    return min(max(value, -LARGEST_NUMBER), LARGEST_NUMBER) if isinstance(value, int | float) else np.nan
