"""Try a feature on a set: whether it runs, how often it finds a value, and whether it leaks.

Which features several cards share. Two features are the same if they compute the same, whatever their names.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jmespath

from tabagent_cli.base.encoders import STATIC, encoder_named
from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.decisions import DecisionSet
from tabagent_cli.head.computed import MAX_TEXT_FIELDS
from tabagent_cli.schema.card import DEFAULT_AGAINST, Card, Feature
from tabagent_cli.schema.card_files import check_card
from tabagent_cli.schema.discovery.guard import READ_NO_SOURCE, Guard
from tabagent_cli.schema.fields import as_text
from tabagent_cli.schema.operators import OPERATORS, operator_for
from tabagent_cli.schema.table import TrainingTable

MAX_ROWS = 200_000
UNREAD = f"a head reads only the first {MAX_TEXT_FIELDS} texts"


@dataclass(frozen=True)
class Checked:
    fault: str | None = None
    refusal: str | None = None
    coverage: float = 0.0
    """The share of decisions, or in the schema family of candidates, in which the source finds a value."""
    varies: bool = False


class Checker:
    """A source is read from every decision, since one failure stops training. Its operator runs on a sample."""

    def __init__(self, train: DecisionSet) -> None:
        self.train, self.guard = train, Guard(train)
        self._whole = TrainingTable.of(train)
        self._sample = TrainingTable.of(train.with_decisions(self.guard.decisions[: 2 + MAX_ROWS // len(train.ids)]))
        self._encoder = encoder_named(STATIC)

    def check(self, feature: Feature) -> Checked:
        try:
            check_card(Card(features=(feature,)), self.train)
            operator = operator_for(feature, self._encoder)
            read = [True] if feature.operator in READ_NO_SOURCE else operator.read(self._whole)
            if feature.operator == feature.type:
                varies = len(set(map(as_text, read))) > 1
            else:
                operator.fit(self._sample)
                values = operator.compute(self._sample).values
                varies = bool(values.min() < values.max())
        except TabAgentError as error:
            return Checked(fault=str(error).removeprefix("card ").removeprefix(f"feature {feature.name!r}: "))
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            # The message may quote somebody's text.
            return Checked(fault=f"{feature.operator} cannot take what the source gives ({type(error).__name__})")
        coverage = sum(value not in (None, "", [], {}) for value in read) / len(read)
        if not coverage:
            return Checked(fault=f"{feature.source!r} finds nothing")
        if feature.operator == "number" and not any(isinstance(value, int | float) for value in read):
            return Checked(fault=f"{feature.source!r} never gives a number")
        return Checked(refusal=self.guard.refusal(feature), coverage=coverage, varies=varies)


def is_text_field(feature: Feature) -> bool:
    return feature.operator == "text" and feature.family != "schema"


def card_problems(card: Card, checks: Sequence[Checked]) -> Iterator[str]:
    names: set[str] = set()
    texts = 0
    for number, (feature, checked) in enumerate(zip(card.features, checks, strict=True)):
        texts += is_text_field(feature)
        twice = "the name is used twice" if feature.name in names else None
        unread = UNREAD if texts > MAX_TEXT_FIELDS and is_text_field(feature) else None
        for problem in filter(None, (twice, checked.fault, checked.refusal, unread)):
            yield f"features.{number} ({feature.name}): {problem}"
        names.add(feature.name)
    if not texts:
        yield "the card needs a text feature, such as context.request"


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
