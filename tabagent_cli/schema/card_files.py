"""Read, write, check, compare and show cards, and build the card of the paper's recipe."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jmespath

from tabagent_cli.base.encoders import STATIC, encoder_named
from tabagent_cli.base.errors import TabAgentError, naming, suggestion
from tabagent_cli.base.folders import current_file
from tabagent_cli.base.reading import read_yaml, validate
from tabagent_cli.base.tables import Table
from tabagent_cli.base.yaml_dialect import dump_yaml
from tabagent_cli.decisions import DecisionSet, Kind
from tabagent_cli.schema.card import (
    DEFAULT_AGAINST,
    MAX_TEXT_FIELDS,
    READ_NO_SOURCE,
    Card,
    Family,
    Feature,
    ValueType,
    is_text_field,
)
from tabagent_cli.schema.fields import as_text, context_features
from tabagent_cli.schema.guard import Guard, safe_attributes, safe_fields
from tabagent_cli.schema.operators import OPERATORS, operator_class, operator_for
from tabagent_cli.schema.table import TrainingTable, state_record

CARD = "card.yaml"
FEATURE_COLUMNS = ["feature", "family", "computes"]
MAX_ROWS = 200_000
UNREAD = f"a head reads only the first {MAX_TEXT_FIELDS} texts"
_PREFACE = b"""\
# What the head reads of each decision. It also reads the history and the candidates' names and descriptions.
# source: a JMESPath expression over {context, history}, or in the schema family over a candidate.
# operator: see docs/cards.md. type: what the operator gives, which is text, category or number.
# The first text is the main one. To use your edits, run `tabagent onboard` again, or `tabagent train --card`.
"""


def card_yaml(card: Card) -> bytes:
    features = [feature.model_dump(exclude_defaults=True) for feature in card.features]
    return _PREFACE + dump_yaml({"version": card.version, "features": features})


def card_file(path: Path) -> Path:
    """Find the card's file. `path` is that file, or a folder of `schema discover` or `onboard`."""
    return current_file(path, CARD) if path.is_dir() else path


def stored_card(path: Path) -> Card:
    return validate(Card, read_yaml(card_file(path)), card_file(path))


def read_card(path: Path, decision_set: DecisionSet) -> Card:
    """Read a card and try it on the set, because to JMESPath a misspelt field is no error, but just null."""
    card = stored_card(path)
    with naming(card_file(path)):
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


@dataclass(frozen=True)
class Checked:
    """What came of trying a feature: why it fails to run (`fault`), or why the guard refuses it (`refusal`)."""

    fault: str | None = None
    refusal: str | None = None
    coverage: float = 0.0
    """The share of decisions, or in the schema family of candidates, in which the source finds a value."""
    varies: bool = False


class Checker:
    """Tries a feature's source on every decision, since one failure stops training, and its operator on a sample."""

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
    """Return a key that is equal for features that compute the same, whatever their names, spaces and quotes."""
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
    """Return a row for each computation, with its feature in each card. The most widely shared come first."""
    rows: dict[tuple[Any, ...], list[Feature | None]] = {}
    for column, card in enumerate(cards):
        for feature in card.features:
            rows.setdefault(computation(feature), [None] * len(cards))[column] = feature
    return sorted(rows.values(), key=lambda row: row.count(None))


def card_table(card: Card) -> Table:
    return Table(
        "The card", [*FEATURE_COLUMNS, "reason"], (), [[[*feature_cells(each), each.reason] for each in card.features]]
    )


def check_table(card: Card, checks: Sequence[Checked]) -> Table:
    def finding(checked: Checked) -> list[str]:
        state = "leaks" if checked.refusal else "fine" if checked.varies else "never varies"
        return ["", "fails"] if checked.fault else [f"{checked.coverage:.0%}", state]

    rows = [[*feature_cells(each), *finding(checked)] for each, checked in zip(card.features, checks, strict=True)]
    note = "Coverage is the share of decisions, or of candidates, in which the source finds a value."
    return Table("The card on this set", [*FEATURE_COLUMNS, "coverage", "finding"], (), [rows], [note])


def comparison_table(names: Sequence[str], rows: Sequence[Sequence[Feature | None]]) -> Table:
    body = [
        [*feature_cells(next(filter(None, row)))[1:], *(each.name if each else "-" for each in row)] for row in rows
    ]
    families = [Counter(each.family for row in rows if (each := row[at])) for at in range(len(names))]
    sums = [[family, "in all", *(str(each[family]) for each in families)] for family in sorted(set().union(*families))]
    sums.append(["all", "in all", *(str(each.total()) for each in families)])
    note = f"{sum(map(all, rows))} of {len(rows)} distinct features are in every card."
    return Table("Features by card", ["family", "computes", *names], (), [body, sums], [note])


def feature_cells(feature: Feature) -> list[str]:
    return [feature.name, feature.family, formula(feature)]


REQUEST = "context.request"


def paper_card(train: DecisionSet) -> Card:
    """Build the recipe's card. A policy gets the paper's routing card; the others are ours, as its logs are private."""
    state = safe_fields(train)
    all_text = f"[{', '.join(feature.source for feature in state if feature.type == 'text')}]"
    prior = _feature("prior", "dependency", "prior", "How often the candidate is right.")
    if train.kind is Kind.POLICY:
        rest = [
            _feature("request_words", "state", "word-count", "A long instruction is often a hard one.", REQUEST),
            _feature("arm", "schema", "text", "Parts of a name recur between arms.", "id_words", "text"),
            *safe_attributes(train),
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
