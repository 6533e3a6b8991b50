"""CatBoost with the paper's settings."""

import os
from typing import Self

import numpy as np
from catboost import CatBoost, Pool
from scipy.sparse import csc_array, csc_matrix

from tabagent_cli.schema.table import Indices, Numbers

PAPER_SETTINGS = {"iterations": 300, "learning_rate": 0.08, "depth": 6, "l2_leaf_reg": 3}
MAX_THREADS = 4
QUIET = {"logging_level": "Silent", "allow_writing_files": False}


class _Trees:
    """CatBoost refuses constant targets and constant features. Then there are no trees, and the mean is the answer."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._trees: CatBoost | None = None

    def _grow(self, features: csc_array, targets: Numbers | Indices, loss: str) -> None:
        self._columns = informative_columns(features)
        self._trees = None
        if len(self._columns) and targets.min() < targets.max():
            run = {"loss_function": loss, "random_seed": self._seed % 2**63, "thread_count": threads()}
            self._trees = CatBoost(PAPER_SETTINGS | QUIET | run).fit(self._pool(features, targets))

    def shap_values(self, features: csc_array, owners: Numbers) -> Numbers:
        """Rows by outputs by groups of columns, in log odds. `owners` marks the group of each column."""
        if self._trees is None:
            return np.zeros((features.shape[0], 1, owners.shape[1]))
        values = self._trees.get_feature_importance(self._pool(features), type="ShapValues", thread_count=threads())
        return values.reshape(len(values), -1, values.shape[-1])[..., :-1] @ owners[self._columns]

    def _probabilities(self, trees: CatBoost, features: csc_array) -> Numbers:
        return trees.predict(self._pool(features), prediction_type="Probability", thread_count=threads())

    def _pool(self, features: csc_array, targets: Numbers | Indices | None = None) -> Pool:
        # Given sparse columns, CatBoost bundles those that never overlap, and scans a bundle as one.
        return Pool(csc_matrix(features[:, self._columns]), targets, thread_count=threads())


class RewardTrees(_Trees):
    """Binary log loss. A label between 0 and 1 is a soft one, and labels outside that range are scaled into it."""

    def fit(self, features: csc_array, labels: Numbers) -> Self:
        low, high = float(labels.min()), float(labels.max())
        self._low, self._span = (0.0, 1.0) if low >= 0 and high <= 1 else (low, high - low or 1.0)
        targets = (labels - self._low) / self._span
        self._mean = labels.mean()
        self._grow(features, targets, "Logloss" if np.isin(targets, (0, 1)).all() else "CrossEntropy")
        return self

    def predict(self, features: csc_array) -> Numbers:
        """The expected label of each row."""
        if self._trees is None:
            return np.full(features.shape[0], self._mean)
        return self._low + self._span * self._probabilities(self._trees, features)[:, 1]


class ClassTrees(_Trees):
    """Softmax over the classes that training has seen."""

    def fit(self, features: csc_array, classes: Indices, class_count: int) -> Self:
        self._shares = np.bincount(classes, minlength=class_count) / max(len(classes), 1)
        self._grow(features, classes, "MultiClass")
        return self

    def predict(self, features: csc_array) -> Numbers:
        """Rows by classes. A class that training never saw has probability 0."""
        probabilities = np.tile(self._shares, (features.shape[0], 1))
        if self._trees is not None:
            probabilities[:, self._trees.classes_] = self._probabilities(self._trees, features)
        return probabilities


def informative_columns(features: csc_array) -> Indices:
    """Leave out a column that is constant, or orders the rows as an earlier one does: it offers a tree no new split."""
    features = features.copy()
    features.eliminate_zeros()
    features.sort_indices()
    first_with_order: dict[tuple[bytes, bytes], int] = {}
    for column in range(features.shape[1]):
        stored = slice(*features.indptr[column : column + 2])
        rows, values = features.indices[stored], features.data[stored]
        if len(rows) < features.shape[0]:
            values = np.append(values, [0])
        levels, ranks = np.unique(values, return_inverse=True)
        if len(levels) > 1:
            first_with_order.setdefault((rows.tobytes(), ranks.tobytes()), column)
    return np.array(list(first_with_order.values()), dtype=np.intp)


def threads() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    allowed = os.environ.get("OMP_NUM_THREADS", "")  # CatBoost ignores it, and parallel workers are limited by it.
    return min(MAX_THREADS, (allowed.isdecimal() and int(allowed)) or usable or 1)
