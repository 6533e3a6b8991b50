"""Fit a card's operators, and compute them for training decisions as if their own group had never been seen."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tabagent_cli.decisions import DecisionSet
from tabagent_cli.encoders import encoder_named
from tabagent_cli.head.computed import pair_values, values_of, whole_table
from tabagent_cli.head.sparse import Ints
from tabagent_cli.schema.card import Feature
from tabagent_cli.schema.operators import operator_for
from tabagent_cli.schema.operators_base import Operator
from tabagent_cli.schema.table import TrainingTable

FOLDS = 5


class Fitted(NamedTuple):
    operator: Operator
    held_out: NDArray
    """A state's value for every training decision, or else the sampled decisions by candidates."""


class OperatorTrainer:
    def __init__(self, train: DecisionSet, groups: Ints, sample: Ints, encoder: str) -> None:
        self._table, self._sample, self._encoder = TrainingTable.of(train), sample, encoder_named(encoder)
        self._fold_of = groups % FOLDS
        self._fitted: dict[str, Fitted] = {}

    def fit(self, feature: Feature) -> Fitted:
        if (key := feature.model_dump_json()) not in self._fitted:
            self._fitted[key] = self._fit(feature)
        return self._fitted[key]

    def _fit(self, feature: Feature) -> Fitted:
        whole, table = operator_for(feature, self._encoder), self._table
        whole.fit(table)
        is_state = whole.per == "decision"
        rows = np.arange(len(self._fold_of)) if is_state else self._sample
        held_out = np.zeros(len(rows)) if is_state else np.zeros((len(rows), len(table.catalog)), np.float32)
        for fold in np.unique(self._fold_of[rows]):
            operator, inside = whole, self._fold_of[rows] == fold
            if whole.uses_labels:
                others = [table.decisions[row] for row in np.flatnonzero(self._fold_of != fold).tolist()]
                if not others:
                    continue
                operator = operator_for(feature, self._encoder)
                operator.fit(TrainingTable(table.catalog, [decision.query for decision in others], others))
            asked = whole_table(table.catalog, [table.queries[row] for row in rows[inside]])
            held_out[inside] = (values_of if is_state else pair_values)(operator, asked)
        return Fitted(whole, held_out)
