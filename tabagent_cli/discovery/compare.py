"""Which features several cards share. Two features are the same if they compute the same, whatever their names."""

from collections.abc import Sequence
from typing import Any

import jmespath

from tabagent_cli.discovery.guard import READ_NO_SOURCE
from tabagent_cli.schema.card import DEFAULT_AGAINST, Card, Feature
from tabagent_cli.schema.operators import OPERATORS


def computation(feature: Feature) -> tuple[Any, ...]:
    """Equal for operators that are aliases, and for expressions that differ only in spaces or quotes."""
    operator = OPERATORS.get(feature.operator, feature.operator)
    if feature.operator in READ_NO_SOURCE:
        return (operator,)
    expressions = (repr(jmespath.compile(each).parsed) for each in (feature.source, feature.against))
    return operator, feature.family == "schema", *expressions


def formula(feature: Feature) -> str:
    if feature.operator in READ_NO_SOURCE:
        return feature.operator
    against = "" if feature.against == DEFAULT_AGAINST else f" against {feature.against}"
    return f"{feature.operator} of {feature.source}{against}"


def aligned(cards: Sequence[Card]) -> list[list[Feature | None]]:
    """A row for each computation, with its feature in each card. The most widely shared come first."""
    rows: dict[tuple[Any, ...], list[Feature | None]] = {}
    for column, card in enumerate(cards):
        for feature in card.features:
            rows.setdefault(computation(feature), [None] * len(cards))[column] = feature
    return sorted(rows.values(), key=lambda row: row.count(None))
