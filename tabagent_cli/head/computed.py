"""Read a card's features: which the head takes as they stand, and the fitted operators that compute the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tabagent_cli.base.encoders import STATIC, encoder_named
from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.decisions import Candidate, DecisionSet, Query, inner_folds
from tabagent_cli.head.sparse import Floats, Ints
from tabagent_cli.schema.card import MAX_TEXT_FIELDS, Card, Feature
from tabagent_cli.schema.operators import operator_class, operator_for
from tabagent_cli.schema.operators_base import Operator
from tabagent_cli.schema.table import Catalog, Table, TrainingTable

_READ_AS_THEY_STAND = ("text", "category", "number")


class Roles(NamedTuple):
    texts: list[Feature]
    states: list[Feature]
    """Categories and numbers of a decision. They tell the memory which decisions are alike."""
    pairs: list[Feature]
    """Numbers that differ between candidates. The learner weighs them."""


def roles_of(card: Card) -> Roles:
    roles = Roles([], [], [])
    texts = [feature for feature in card.features if feature.operator == "text" and feature.family != "schema"]
    if not texts:
        raise TabAgentError("the card needs a text feature, such as context.request")
    roles.texts.extend(texts[:MAX_TEXT_FIELDS])
    for feature in card.features:
        level = operator_class(feature).describes or ("candidate" if feature.family == "schema" else "decision")
        if level != "decision":
            roles.pairs.append(_as_number(feature, texts[0]))
        elif feature.operator != "text":
            roles.states.append(feature)
    return roles


def needs_operator(feature: Feature) -> bool:
    return feature.family == "schema" or feature.operator not in _READ_AS_THEY_STAND


@dataclass
class Computed:
    """The fitted operators. With the default card there are none."""

    features: list[Feature] = field(default_factory=list)
    learned: list[dict[str, NDArray]] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)
    encoder: str = STATIC

    def __post_init__(self) -> None:
        self._catalog = Catalog(self.candidates)
        operators = [operator_for(feature, encoder_named(self.encoder)) for feature in self.features]
        for operator, learned in zip(operators, self.learned, strict=True):
            operator.learned = learned
        self._of_states = [operator for operator in operators if operator.per == "decision"]
        self.of_pairs = [operator for operator in operators if operator.per != "decision"]
        self._fixed = {
            operator: pair_values(operator, Table(self._catalog, [Query({})]))
            for operator in self.of_pairs
            if operator.per == "candidate"
        }

    def __reduce__(self) -> tuple:
        return Computed, (self.features, self.learned, self.candidates, self.encoder)

    def states(self, queries: Sequence[Query]) -> dict[str, Any]:
        """Compute a number for each query, by feature name."""
        if not self._of_states:
            return {}
        table = whole_table(self._catalog, queries)
        return {operator.feature.name: values_of(operator, table).tolist() for operator in self._of_states}

    def pairs(self, queries: Sequence[Query]) -> list[Floats]:
        """Compute each feature as queries by candidates, or as one row for all queries."""
        if not self.of_pairs:
            return []
        table = whole_table(self._catalog, queries)
        return [self._fixed[each] if each in self._fixed else pair_values(each, table) for each in self.of_pairs]


def whole_table(catalog: Catalog, queries: Sequence[Query]) -> Table:
    """Pair each query with every candidate: the head scores them all, and only then looks at the offer."""
    return Table(catalog, [Query(query.context, query.history) for query in queries])


def values_of(operator: Operator, table: Table) -> NDArray[np.float64]:
    try:
        values = np.asarray(operator.values(table), float)
    except TabAgentError:
        raise
    except Exception as error:  # It may be a user's. The message could quote a request.
        cause = f"the operator {operator.feature.operator!r} fails with {type(error).__name__}"
        raise TabAgentError(f"card feature {operator.feature.name!r}: {cause}") from error
    count = (1 if operator.per == "candidate" else len(table.queries)) * (
        1 if operator.per == "decision" else len(table.catalog)
    )
    if values.shape != (count,):
        raise TabAgentError(
            f"card feature {operator.feature.name!r}: its operator must give one number for each {operator.per}"
        )
    finite = np.isfinite(values)
    return values if finite.all() else np.where(finite, values, 0)


def pair_values(operator: Operator, table: Table) -> Floats:
    """Compute queries by candidates on a log scale, which keeps a price or a count from swamping a rate."""
    values = values_of(operator, table).reshape(-1, len(table.catalog))
    return np.copysign(np.log1p(np.abs(values)), -values if operator.direction < 0 else values, dtype=np.float32)


def _as_number(feature: Feature, request: Feature) -> Feature:
    """Turn a candidate's text into its similarity to the request, and its category into a prior."""
    if feature.operator == "text":
        keys = {"operator": "similarity", "family": "state", "source": request.source, "against": feature.source}
    elif feature.operator == "category":
        keys = {"operator": "shared-prior"}
    else:
        return feature
    return Feature(**{**feature.model_dump(), "type": "number", **keys})


FOLDS = 5


class Fitted(NamedTuple):
    operator: Operator
    held_out: NDArray
    """A state's value for every training decision, or else the sampled decisions by candidates."""


class OperatorTrainer:
    def __init__(self, train: DecisionSet, groups: Ints, sample: Ints) -> None:
        self._table, self._sample, self._encoder = TrainingTable.of(train), sample, encoder_named(STATIC)
        self._folds = inner_folds(groups, FOLDS) or [np.ones(len(groups), bool)]
        self._fitted: dict[str, Fitted] = {}

    def fit(self, feature: Feature) -> Fitted:
        if (key := feature.model_dump_json()) not in self._fitted:
            self._fitted[key] = self._fit(feature)
        return self._fitted[key]

    def _fit(self, feature: Feature) -> Fitted:
        whole, table = operator_for(feature, self._encoder), self._table
        whole.fit(table)
        is_state = whole.per == "decision"
        rows = np.arange(len(table.queries)) if is_state else self._sample
        held_out = np.zeros(len(rows)) if is_state else np.zeros((len(rows), len(table.catalog)), np.float32)
        for fold in (fold for fold in self._folds if fold[rows].any()):
            operator, inside = whole, fold[rows]
            if whole.uses_labels:
                others = [table.decisions[row] for row in np.flatnonzero(~fold).tolist()]
                if not others:
                    continue
                operator = operator_for(feature, self._encoder)
                operator.fit(TrainingTable(table.catalog, [decision.query for decision in others], others))
            asked = whole_table(table.catalog, [table.queries[row] for row in rows[inside]])
            held_out[inside] = (values_of if is_state else pair_values)(operator, asked)
        return Fitted(whole, held_out)
