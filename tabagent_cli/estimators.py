"""scikit-learn estimators over the head, for one's own table."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from numbers import Complex, Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.utils import Tags, check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.base.reading import validate
from tabagent_cli.decisions import Candidate, Decision, DecisionSet, Kind, Query
from tabagent_cli.evaluation.metrics import Scored, metric_named
from tabagent_cli.extraction.grouping import FEWEST_GROUPS, Grouper
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.head.training import HeadMethod, usable_settings
from tabagent_cli.schema.fields import MAX_FIELDS, as_text

__all__ = ["HeadClassifier", "HeadRanker", "HeadRouter"]

_DEFAULTS = HeadSettings()


class _HeadEstimator(BaseEstimator):
    """X is a list of texts, an array or a DataFrame. Rows of one group are held out together inside `fit`."""

    classes_: NDArray

    def __init__(
        self,
        *,
        text_column: str | int | None = None,
        descriptions: Mapping[Any, str] | None = None,
        learner: str = _DEFAULTS.learner,
        encoder: str = _DEFAULTS.encoder,
        coverage: float = _DEFAULTS.coverage,
        risk: float = _DEFAULTS.risk,
        seed: int = _DEFAULTS.seed,
    ) -> None:
        self.text_column = text_column
        self.descriptions = descriptions
        self.learner = learner
        self.encoder = encoder
        self.coverage = coverage
        self.risk = risk
        self.seed = seed

    def defers(self, X: Any) -> NDArray[np.bool_]:
        """Tell for each row whether to ask the LLM instead."""
        requests = [{"context": context} for context in self._contexts(X)]
        return np.array([answer.defer for answer in self.head_.decide_many(requests)])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.allow_nan = tags.target_tags.required = True
        return tags

    def _read_training(self, X: Any, y: Any) -> list[dict[str, Any]]:
        if y is None:
            raise TabAgentError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        rows = self._rows(X, reset=True)
        self._names = list(getattr(self, "feature_names_in_", (f"x{at}" for at in range(len(rows[0])))))
        self._text_at = self._find_text(rows)
        if len(self._names) - (self._text_at is not None) > MAX_FIELDS:
            raise TabAgentError(
                f"X has {len(self._names)} columns, and a head reads a text and at most {MAX_FIELDS} more;"
                " give it the texts themselves, not vectors made from them"
            )
        return list(map(self._context, rows))

    def _fit(self, contexts: list[dict[str, Any]], outcomes: NDArray, groups: Any, kind: Kind) -> Self:
        """Train on `outcomes`, an array of rows by `classes_`."""
        check_consistent_length(contexts, outcomes, groups)
        given = {name: value for name, value in self.get_params().items() if name in HeadSettings.model_fields}
        settings = validate(HeadSettings, given, type(self).__name__)
        labels = self.classes_.tolist()
        self._ids = [str(label) or "(empty)" for label in labels]
        candidates = [
            validate(Candidate, {"id": name, "description": (self.descriptions or {}).get(label)}, "descriptions")
            for name, label in zip(self._ids, labels, strict=True)
        ]
        groups = _groups_of(contexts) if groups is None else column_or_1d(groups).tolist()
        decisions = []
        for number, (context, row, group) in enumerate(zip(contexts, outcomes.tolist(), groups, strict=True)):
            by_id = dict(zip(self._ids, row, strict=True))
            outcome = {"rewards": by_id} if kind is Kind.POLICY else {"chosen": list(filter(by_id.get, by_id))}
            fields = {"id": f"{number:09}", "group": repr(group), "context": context, **outcome}
            decisions.append(Decision.model_validate(fields))
        train = DecisionSet.build(candidates, decisions, kind)
        settings, notes = usable_settings(train, settings)
        for note in notes:
            warnings.warn(note, stacklevel=3)
        self._method = HeadMethod(settings).fit(train)
        self.head_ = self._method.head
        return self

    def _scores(self, X: Any) -> NDArray[np.float64]:
        queries = [Query(context, (), self._ids) for context in self._contexts(X)]
        return np.array(self._method.score(queries), float)

    def _best(self, X: Any) -> NDArray:
        best = self._scores(X).argmax(axis=1)
        return self.classes_[best]

    def _mean_of(self, metric: str, X: Any, outcomes: NDArray) -> float:
        """Average a metric. Further columns of `outcomes` are labels that the head does not know, and ranks last."""
        scores = self._scores(X)
        check_consistent_length(scores, outcomes)
        columns = np.arange(outcomes.shape[1])
        scores = np.pad(scores, ((0, 0), (0, len(columns) - scores.shape[1])), constant_values=-np.inf)
        kind = self.head_.parts.kind
        rows = [Scored(*row, columns) for row in zip(scores, outcomes, strict=True)]
        measure = metric_named(metric, kind).measure
        return float(np.array([measure(row) for row in rows if kind is Kind.POLICY or row.labels.any()]).mean())

    def _matrix(self, y: Any, reset: bool) -> NDArray[np.float64]:
        """Read `y` as a column for each candidate, named by a DataFrame's header or else by its number."""
        if not reset and hasattr(y, "columns") and set(y.columns) == set(self.classes_):
            y = y[self.classes_.tolist()]
        matrix = check_array(y.toarray() if issparse(y) else y, dtype=float, ensure_2d=False, input_name="y")
        matrix = matrix.reshape(len(matrix), -1)
        if reset:
            self.classes_ = np.array(getattr(y, "columns", range(matrix.shape[1])))
        elif matrix.shape[1] != len(self.classes_):
            raise TabAgentError(f"y has {matrix.shape[1]} columns, and it had {len(self.classes_)} in fit")
        return matrix

    def _contexts(self, X: Any) -> list[dict[str, Any]]:
        check_is_fitted(self, "head_")
        return list(map(self._context, self._rows(X, reset=False)))

    def _context(self, row: list[Any]) -> dict[str, Any]:
        request = "" if self._text_at is None else as_text(row[self._text_at])
        others = {
            name: cell for at, (name, cell) in enumerate(zip(self._names, row, strict=True)) if at != self._text_at
        }
        if "request" in others:  # The text goes by that name, so this column needs another.
            others["request column"] = others.pop("request")
        return {**others, "request": request}

    def _rows(self, X: Any, reset: bool) -> list[list[Any]]:
        if isinstance(X, str):
            raise TabAgentError("X is one text; give a list of texts")
        if not issparse(X) and not hasattr(X, "columns"):
            X = np.asarray(X, dtype=object)
            if X.ndim == 1 and any(isinstance(cell, str) for cell in X):
                X = X[:, None]
        table = validate_data(self, X, reset=reset, dtype=object, ensure_all_finite=False)
        return [list(map(_cell, row)) for row in table.tolist()]

    def _find_text(self, rows: list[list[Any]]) -> int | None:
        """Find the column asked for, else `request`, else the one with the most text."""
        names, asked = self._names, self.text_column
        if isinstance(asked, int) and 0 <= asked < len(names):
            return asked
        if asked is not None and asked not in names:
            raise TabAgentError(f"text_column: X has no column {asked!r}{suggestion(str(asked), names)}")
        if (name := asked or "request") in names:
            return names.index(name)
        lengths = [sum(len(cell) for cell in column if isinstance(cell, str)) for column in zip(*rows, strict=True)]
        return lengths.index(max(lengths)) if any(lengths) else None


class HeadClassifier(ClassifierMixin, _HeadEstimator):
    """One label for each row."""

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        contexts = self._read_training(X, y)
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        return self._fit(contexts, y[:, None] == self.classes_, groups, Kind.SINGLE_CLASS)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        scores = self._scores(X)
        return scores / scores.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> NDArray:
        return self._best(X)


class HeadRanker(_HeadEstimator):
    """Ranks candidates. y has a collection of needed labels for each row, or is an array or DataFrame of flags."""

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        return self._fit(self._read_training(X, y), self._flags(y, reset=True), groups, Kind.RANKING)

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Estimate the probability that each label is needed, as rows by `classes_`."""
        return self._scores(X)

    def predict(self, X: Any) -> NDArray:
        """Rank all of `classes_` for each row, best first."""
        order = np.argsort(-self._scores(X), axis=1, kind="stable")
        return self.classes_[order]

    def shortlist(self, X: Any, k: int | None = None) -> list[list[Any]]:
        """Give each row its best k, or as many as hold every needed label with the probability `coverage`."""
        requests = [{"context": context, "k": k} for context in self._contexts(X)]
        label_of = dict(zip(self._ids, self.classes_.tolist(), strict=True))
        return [[label_of[name] for name in answer.ids] for answer in self.head_.decide_many(requests)]

    def score(self, X: Any, y: Any) -> float:
        """Measure P@R, from 0 to 1, over the rows that need a label."""
        check_is_fitted(self, "head_")
        return self._mean_of("p_at_r", X, self._flags(y, reset=False))

    def _flags(self, y: Any, reset: bool) -> NDArray[np.float64]:
        if len(getattr(y, "shape", ())) == 2:
            flags = self._matrix(y, reset)
            if not np.isin(flags, (0, 1)).all():
                raise TabAgentError("y: an array or a DataFrame holds flags, 0 or 1; give labels as a list of lists")
            return flags
        needed = [_labels(cell) for cell in (y if isinstance(y, Iterable) else np.asarray(y))]
        labels = set().union(*needed)
        if reset:
            self.classes_ = np.array(sorted(labels.union(self.descriptions or ())))
        known = self.classes_.tolist()
        return MultiLabelBinarizer(classes=[*known, *labels.difference(known)]).fit_transform(needed).astype(float)


class HeadRouter(_HeadEstimator):
    """Picks the arm with the best expected reward. y has a column of rewards for each arm."""

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        return self._fit(self._read_training(X, y), self._matrix(y, reset=True), groups, Kind.POLICY)

    def predict_rewards(self, X: Any) -> NDArray[np.float64]:
        """Estimate the rewards, as rows by `classes_`."""
        return self._scores(X)

    def predict(self, X: Any) -> NDArray:
        return self._best(X)

    def score(self, X: Any, y: Any) -> float:
        """Measure the mean reward of the chosen arms."""
        check_is_fitted(self, "head_")
        return self._mean_of("route_at_1", X, self._matrix(y, reset=False))


def _groups_of(contexts: list[dict[str, Any]]) -> list[str]:
    """Group the rows whose texts are repeats or rewordings, or the equal rows where the texts are too few for that."""
    grouper = Grouper()
    for context in contexts:
        grouper.add(None, [context["request"]])
    groups = grouper.names()
    return groups if len(set(groups)) >= FEWEST_GROUPS else list(map(as_text, contexts))


def _labels(cell: Any) -> Sequence[Any]:
    return list(cell) if isinstance(cell, Iterable) and not isinstance(cell, str) else [cell]


def _cell(value: Any) -> Any:
    """Convert a cell to JSON. A missing or infinite number is null."""
    if isinstance(value, Real):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Complex):
        raise TabAgentError("X: Complex data not supported")
    return None if value is None or type(value).__name__ in ("NAType", "NaTType") else str(value)
