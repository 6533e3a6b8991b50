"""The operators that a card can name, and the registry that users add their own to.

A card or a head holds only an operator's name, and never code. The operators here read no labels: the first group
encodes one value, and the second compares a decision with each candidate. `operators_outcomes` has those that do.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tabagent_cli.base.encoders import Encoder, Vectors, unit_length
from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.schema import operators_outcomes as outcomes
from tabagent_cli.schema.card import DEFAULT_AGAINST, Family, Feature
from tabagent_cli.schema.fields import as_text, id_words, names_in, plain_text, tokens
from tabagent_cli.schema.operators_base import Columns, Learned, Operator, distinct, offered_rows, row_owners
from tabagent_cli.schema.table import Catalog, Indices, Numbers, Table, TrainingTable

MAX_TERMS = 400
MIN_ROWS_PER_TERM = 2
NGRAMS = (1, 2)
UNSEEN_CATEGORY = -1
LARGEST_NUMBER = float(np.finfo(np.float32).max)


class Text(Operator):
    """The words of the source."""

    gives = "text"

    def fit(self, train: TrainingTable) -> None:
        """Fit TF-IDF as if on one text per row: each distinct text is counted once, and weighed by its rows."""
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
        """Give each value an integer code, by its first appearance in the training rows."""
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
        # As bytes, the lists of a request's items are joined far faster than arrays are concatenated.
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
    """Yield the words of any JSON, and its keys."""
    if isinstance(value, str):
        yield from names_in(value)
    elif isinstance(value, dict):
        yield from _names([*value, *value.values()])
    elif isinstance(value, list):
        for item in value:
            yield from _names(item)


@lru_cache(maxsize=4096)
def _argument(name: str) -> str:
    """Normalise an argument's name, so that `itemIds` equals `item_id`."""
    return id_words(name).removesuffix("s")


def _text_pairs(operator: Operator, table: Table) -> tuple[list[str], list[str]]:
    pairs = operator.read(table)
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise operator.feature.error("its source must be a list of two texts")
    return [plain_text(left) for left, _ in pairs], [plain_text(right) for _, right in pairs]


ENTRY_POINTS = "tabagent_cli.operators"
OPERATORS: dict[str, type[Operator]] = {
    "text": Text,
    "category": Category,
    "number": Number,
    "count": Count,
    "length": Length,
    "word-count": WordCount,
    "match": Match,
    "listed": Listed,
    "overlap": Overlap,
    "jaccard": Jaccard,
    "similarity": CentredCosine,
    "centred-cosine": CentredCosine,
    "pair-jaccard": PairJaccard,
    "pair-cosine": PairCosine,
    "arguments-seen": ArgumentsSeen,
    "times-used": TimesUsed,
    "last-call-failed": LastCallFailed,
    "prior": outcomes.Prior,
    "prior-rank": outcomes.PriorRank,
    "shared-prior": outcomes.SharedPrior,
    "argument-types": outcomes.ArgumentTypes,
    "value-prior": outcomes.ValuePrior,
    "co-usage": outcomes.CoUsage,
    "precedence": outcomes.Precedence,
    "neighbour-outcome": outcomes.NeighbourOutcome,
    "neighbour-ease": outcomes.NeighbourEase,
    "mean-cost": outcomes.MeanCost,
}
BUILT_IN = frozenset(OPERATORS)

PairFunction = Callable[[Any, dict[str, Any]], float]


def register_operator(name: str, operator: type[Operator] | PairFunction) -> None:
    """Give cards a new operator: a subclass of `Operator`, or a function of the source's value and a candidate."""
    if name in OPERATORS:
        raise TabAgentError(f"there is already an operator named {name!r}")
    OPERATORS[name] = operator if isinstance(operator, type) else _of_function(operator)


def operator_class(feature: Feature) -> type[Operator]:
    name = feature.operator
    if name not in OPERATORS:
        from importlib.metadata import entry_points

        installed = next(iter(entry_points(group=ENTRY_POINTS, name=name)), None)
        if installed is None:
            advice = suggestion(name, OPERATORS) or "; register it, or install the package that has it"
            raise feature.error(f"unknown operator {name!r}{advice}")
        loaded = installed.load()
        OPERATORS.setdefault(name, loaded if isinstance(loaded, type) else _of_function(loaded))
    operator = OPERATORS[name]
    if operator.reads and (operator.reads == "candidate") != (feature.family == "schema"):
        family = "schema" if operator.reads == "candidate" else "state or dependency"
        raise feature.error(f"{name!r} reads its source from the {operator.reads}, so its family is {family}")
    return operator


def operator_for(feature: Feature, encoder: Encoder) -> Operator:
    """Make the feature's operator, not yet fitted."""
    return operator_class(feature)(feature, encoder)


def feature_of(name: str, family: Family, operator: str, reason: str, source: str = "@") -> Feature:
    """Make a feature with the type that its operator gives."""
    gives = OPERATORS[operator].gives
    return Feature(name=name, family=family, type=gives, operator=operator, source=source, reason=reason)


def _of_function(function: PairFunction) -> type[Operator]:
    class OfFunction(Operator):
        __doc__ = function.__doc__
        describes, reads = "row", "decision"

        def values(self, table: Table) -> list[float]:
            offers = zip(self.read(table), table.offers, strict=True)
            return [function(value, table.catalog.records[column]) for value, offer in offers for column in offer]

    return OfFunction
