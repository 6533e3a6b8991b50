"""A card as a YAML file that a person can read and edit.

The card that the paper's recipe uses for a set.
"""

import io
from collections import Counter
from pathlib import Path

from tabagent_cli.base.errors import TabAgentError, naming, suggestion
from tabagent_cli.base.reading import read_yaml, validate
from tabagent_cli.decisions import DecisionSet, Kind
from tabagent_cli.schema.card import Card, Family, Feature, ValueType
from tabagent_cli.schema.fields import attribute_features, context_features
from tabagent_cli.schema.operators import operator_class
from tabagent_cli.schema.table import real_decisions, state_record

_PREFACE = b"""\
# What the head reads of each decision. It also reads the history and the candidates' names and descriptions.
# source: a JMESPath expression over {context, history}, or in the schema family over a candidate.
# operator: see docs/cards.md. type: what the operator gives, which is text, category or number.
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


REQUEST = "context.request"


def paper_card(train: DecisionSet) -> Card:
    """For a policy, the paper's routing card. Its other cards need private logs, so the rest is our choice."""
    state = context_features(real_decisions(train.decisions))
    all_text = f"[{', '.join(feature.source for feature in state if feature.type == 'text')}]"
    prior = _feature("prior", "dependency", "prior", "How often the candidate is right.")
    if train.kind is Kind.POLICY:
        rest = [
            _feature("request_words", "state", "word-count", "A long instruction is often a hard one.", REQUEST),
            _feature("arm", "schema", "text", "Parts of a name recur between arms.", "id_words", "text"),
            *attribute_features(train.candidates),
            prior,
            _feature("prior_rank", "dependency", "prior-rank", "The arm's place among the arms."),
            _feature("neighbours", "dependency", "neighbour-outcome", "How the arm did on similar tasks.", REQUEST),
            _feature("ease", "dependency", "neighbour-ease", "How all arms did on similar tasks.", REQUEST),
        ]
    elif train.kind is Kind.SINGLE_CLASS:
        # One row per decision leaves no place for features of a candidate.
        rest = [_feature("earlier_calls", "dependency", "text", "What the run has done so far.", "history", "text")]
    else:
        rest = [
            _feature("candidate", "schema", "category", "Which candidate this is.", "id", "category"),
            _feature("candidate_description", "schema", "text", "What the candidate does.", "description", "text"),
            _feature("cosine", "state", "centred-cosine", "Context and candidate mean the same.", all_text),
            _feature("jaccard", "state", "jaccard", "Context and candidate share words.", all_text),
            prior,
            _feature("co_usage", "dependency", "co-usage", "How often the candidate follows the earlier calls."),
        ]
    return Card(features=(*state, *rest))


def _feature(
    name: str, family: Family, operator: str, reason: str, source: str = "@", value_type: ValueType = "number"
) -> Feature:
    return Feature(name=name, family=family, type=value_type, operator=operator, source=source, reason=reason)
