"""The paper's head: a card's features, one row for each candidate of each decision, and CatBoost."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from scipy.sparse import csc_array, hstack

from tabagent_cli.baselines.boosting import ClassTrees, RewardTrees
from tabagent_cli.baselines.remembering_encoder import shared_encoder
from tabagent_cli.decisions import Candidate, DecisionSet, Kind, Query, Scores
from tabagent_cli.encoders import E5, STATIC, has_embed_extra
from tabagent_cli.errors import NotAvailable
from tabagent_cli.schema.card import Card, Feature
from tabagent_cli.schema.operators import operator_for
from tabagent_cli.schema.operators_base import Columns, row_owners
from tabagent_cli.schema.operators_match import CentredCosine, Jaccard
from tabagent_cli.schema.paper_card import paper_card
from tabagent_cli.schema.table import Catalog, Numbers, Table, TrainingTable
from tabagent_cli.synth import source_id


class CardColumns:
    """A card's features as a matrix, with a row for each candidate of each decision, or else for each decision."""

    def __init__(self, card: Card, encoder: str, row_per_decision: bool = False) -> None:
        self._operators = [operator_for(feature, shared_encoder(encoder)) for feature in card.features]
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
        """These operators keep the candidates' texts from fitting, where the others read them anew each time."""
        for operator in self._operators:
            if isinstance(operator, Jaccard | CentredCosine):
                operator.fit(replace(self._fitted_on, catalog=catalog))

    def _matrix(self, table: Table, columns: Sequence[Columns]) -> csc_array:
        blocks = [values if self._row_per_decision else values[row_owners(table, per)] for per, values in columns]
        return hstack(blocks, format="csc", dtype=np.float32)


class PaperRecipe:
    """`encoder=None` is e5 where the embed extra is installed."""

    def __init__(self, seed: int, encoder: str | None = None, card: Card | None = None) -> None:
        self.seed = seed
        self.encoder = encoder or (E5 if has_embed_extra() else STATIC)
        self._given_card = card
        self.keeps: Callable[[Feature], bool] = lambda feature: True
        """Which of the card's features to use. An ablation sets it before `fit`."""

    @property
    def model(self) -> str:
        stand_in = "static embedding" if self.encoder == STATIC else self.encoder
        card = "the paper's card" if self._given_card else "generic card"
        return f"CatBoost, {card}, {'e5' if self.encoder == E5 else f'{stand_in} in place of e5'}"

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
        """Queries by the card's features: the absolute SHAP value, summed over the query's rows and classes."""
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
    """Each plain paraphrase with the context of its source. The features of other kinds are computed anew."""
    contexts = {decision.id: decision.context for decision in train.decisions}
    return train.with_decisions(
        decision.model_copy(update={"context": contexts[source]})
        if (source := source_id(decision)) in contexts and getattr(decision, "made_by", "rules") == "rules"
        else decision
        for decision in train.decisions
    )
