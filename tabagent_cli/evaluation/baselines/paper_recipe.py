"""The paper's head: a card's features, one row for each candidate of each decision, and CatBoost."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self

import numpy as np
from scipy.sparse import csc_array, csc_matrix, hstack

from tabagent_cli.base.encoders import E5, STATIC, encoder_named, model_checksums, model_label, usable_threads
from tabagent_cli.base.errors import NotAvailable
from tabagent_cli.decisions import Candidate, DecisionSet, Kind, Query, Scores
from tabagent_cli.schema.card import Card, Feature
from tabagent_cli.schema.card_files import paper_card
from tabagent_cli.schema.operators import CentredCosine, Jaccard, operator_for
from tabagent_cli.schema.operators_base import Columns, row_owners
from tabagent_cli.schema.table import Catalog, Indices, Numbers, Table, TrainingTable
from tabagent_cli.synth import source_id

if TYPE_CHECKING:
    from catboost import CatBoost, Pool

PAPER_SETTINGS = {"iterations": 300, "learning_rate": 0.08, "depth": 6, "l2_leaf_reg": 3}
MAX_THREADS = 4
QUIET = {"logging_level": "Silent", "allow_writing_files": False}


class PaperRecipe:
    """The recipe as published has e5. With another encoder it must run under another name."""

    def __init__(self, seed: int, encoder: str = E5, card: Card | None = None) -> None:
        self.seed, self.encoder, self.checksums = seed, encoder, model_checksums(encoder)
        self._given_card = card
        self.keeps: Callable[[Feature], bool] = lambda feature: True
        """Which of the card's features to use. An ablation sets it before `fit`."""

    @property
    def model(self) -> str:
        encoder = "static embedding" if self.encoder == STATIC else model_label(self.encoder)
        card = "the paper's card" if self._given_card else "generic card"
        return f"CatBoost, {card}, {encoder}{'' if self.encoder == E5 else ' in place of e5'}"

    def card_for(self, train: DecisionSet) -> Card:
        return self._given_card or paper_card(train)

    def fit(self, train: DecisionSet) -> Self:
        self.card = Card(features=tuple(filter(self.keeps, self.card_for(train).features)))
        if not self.card.features:
            raise NotAvailable("the card has no feature to learn from")
        self._row_per_decision = train.kind is Kind.SINGLE_CLASS
        self._columns = CardColumns(self.card, self.encoder, self._row_per_decision)
        reworded = TrainingTable.of(train)
        self._catalog = reworded.catalog
        features = self._columns.fit_transform(reworded, TrainingTable.of(_with_source_contexts(train)))

        self._trees: ClassTrees | RewardTrees
        if self._row_per_decision:
            chosen = reworded.labels > 0
            decisions, classes = reworded.row_decision[chosen], reworded.row_candidate[chosen]
            self._trees = ClassTrees(self.seed).fit(features[decisions], classes, len(self._catalog))
        else:
            self._trees = RewardTrees(self.seed).fit(features, reworded.labels)
        return self

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        if not queries:
            return []
        table = Table(self._catalog, queries)
        scores = self._trees.predict(self._columns.transform(table))
        if self._row_per_decision:
            scores = scores[table.row_decision, table.row_candidate]
        return list(table.by_decision(scores))

    def shap_sizes(self, queries: Sequence[Query]) -> Numbers:
        """Sum the absolute SHAP values over each query's rows and classes, into shape (queries, features)."""
        table = Table(self._catalog, queries)
        owners = np.repeat(np.eye(len(self.card.features)), self._columns.widths, axis=0)
        # SHAP values add up, so the terms of a text are summed before the sign is dropped.
        sizes = np.abs(self._trees.shap_values(self._columns.transform(table), owners)).sum(axis=1)
        return sizes if self._row_per_decision else np.array([rows.sum(axis=0) for rows in table.by_decision(sizes)])

    def reread(self, candidates: Sequence[Candidate]) -> None:
        """Read these, one for one, in place of the fitted candidates, which keep their ids and their statistics."""
        self._catalog.records = Catalog(candidates).records
        self._columns.refit_matches(self._catalog)


def _with_source_contexts(train: DecisionSet) -> DecisionSet:
    """Give each rule paraphrase the context of its source. The features of other kinds are computed anew."""
    contexts = {decision.id: decision.context for decision in train.decisions}
    return train.with_decisions(
        decision.model_copy(update={"context": contexts[source]})
        if (source := source_id(decision)) in contexts and getattr(decision, "made_by", "rules") == "rules"
        else decision
        for decision in train.decisions
    )


class CardColumns:
    """A card's features as a matrix, with a row for each candidate of each decision, or else for each decision."""

    def __init__(self, card: Card, encoder: str, row_per_decision: bool = False) -> None:
        self._operators = [operator_for(feature, encoder_named(encoder)) for feature in card.features]
        self._row_per_decision = row_per_decision

    def fit_transform(self, reworded: TrainingTable, as_sources: TrainingTable | None = None) -> csc_array:
        self._fitted_on = as_sources or reworded
        columns = []
        for operator in self._operators:
            # Only the text of a variant is its own. Every other feature is that of its source's row.
            table = reworded if operator.feature.type == "text" else self._fitted_on
            operator.fit(table)
            columns.append(operator.compute(table))
        self.widths = [values.shape[1] for _, values in columns]
        """The number of columns of each feature."""
        return self._matrix(reworded, columns)

    def transform(self, table: Table) -> csc_array:
        return self._matrix(table, [operator.compute(table) for operator in self._operators])

    def refit_matches(self, catalog: Catalog) -> None:
        """Fit again, on new texts of the candidates, the operators that keep those texts from fitting."""
        for operator in self._operators:
            if isinstance(operator, Jaccard | CentredCosine):
                operator.fit(replace(self._fitted_on, catalog=catalog))

    def _matrix(self, table: Table, columns: Sequence[Columns]) -> csc_array:
        blocks = [values if self._row_per_decision else values[row_owners(table, per)] for per, values in columns]
        return hstack(blocks, format="csc", dtype=np.float32)


class _Trees:
    """CatBoost refuses constant targets and constant features. Then there are no trees, and the mean is the answer."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._trees: CatBoost | None = None

    def _grow(self, features: csc_array, targets: Numbers | Indices, loss: str) -> None:
        from catboost import CatBoost

        self._columns = informative_columns(features)
        self._trees = None
        if len(self._columns) and targets.min() < targets.max():
            run = {"loss_function": loss, "random_seed": self._seed % 2**63, "thread_count": threads()}
            self._trees = CatBoost(PAPER_SETTINGS | QUIET | run).fit(self._pool(features, targets))

    def shap_values(self, features: csc_array, owners: Numbers) -> Numbers:
        """Sum SHAP values into (rows, outputs, groups), in log odds. `owners` marks the group of each column."""
        if self._trees is None:
            return np.zeros((features.shape[0], 1, owners.shape[1]))
        values = self._trees.get_feature_importance(self._pool(features), type="ShapValues", thread_count=threads())
        return values.reshape(len(values), -1, values.shape[-1])[..., :-1] @ owners[self._columns]

    def _probabilities(self, trees: "CatBoost", features: csc_array) -> Numbers:
        return trees.predict(self._pool(features), prediction_type="Probability", thread_count=threads())

    def _pool(self, features: csc_array, targets: Numbers | Indices | None = None) -> "Pool":
        from catboost import Pool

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
        """Predict the expected label of each row."""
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
        """Predict probabilities of shape (rows, classes). A class that training never saw gets 0."""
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
    return min(MAX_THREADS, usable_threads())
