"""A card as a YAML file that a person can read and edit."""

import io
from collections import Counter
from pathlib import Path

from tabagent_cli.decisions import DecisionSet
from tabagent_cli.errors import TabAgentError, naming, suggestion
from tabagent_cli.reading import read_yaml, validate
from tabagent_cli.schema.card import Card
from tabagent_cli.schema.fields import context_features
from tabagent_cli.schema.operators import operator_class
from tabagent_cli.schema.table import state_record

_PREFACE = b"""\
# What the head reads of each decision. It also reads the history and the candidates' names and descriptions.
# source: a JMESPath expression over {context, history}, or in the schema family over a candidate.
# operator: see docs/operators.md. type: what the operator gives, which is text, category or number.
# The first text is the main one. To use your edits, run `tabagent onboard` again, or `tabagent train --card`.
"""


def card_yaml(card: Card) -> bytes:
    from ruamel.yaml import YAML

    features = [feature.model_dump(exclude_defaults=True) for feature in card.features]
    written = io.BytesIO()
    YAML(pure=True).dump({"version": card.version, "features": features}, written)
    return _PREFACE + written.getvalue()


def read_card(path: Path, decision_set: DecisionSet) -> Card:
    """The card is tried on the set, because a misspelt field is no error to JMESPath: it is just null."""
    card = validate(Card, read_yaml(path), path)
    with naming(path):
        check_card(card, decision_set)
    return card


def check_card(card: Card, decision_set: DecisionSet) -> None:
    records = [state_record(decision.query) for decision in decision_set.decisions]
    uses = Counter(feature.name for feature in card.features)
    for feature in card.features:
        place = f"card feature {feature.name!r}"
        if uses[feature.name] > 1:
            raise TabAgentError(f"{place}: the name is used twice")
        if (gives := operator_class(feature).gives) != feature.type:
            raise TabAgentError(f"{place}: the operator {feature.operator!r} gives a {gives}, not a {feature.type}")
        if feature.family == "schema":
            continue
        values = [value for value in map(feature.read, records) if value is not None]
        if not values:
            sources = [known.source for known in context_features(decision_set.decisions)]
            hint = suggestion(feature.source, [source for source in sources if source != feature.source])
            raise TabAgentError(f"{place}: {feature.source!r} finds nothing in any decision{hint}")
