"""Read, write, check, compare and show cards, and build the card of the paper's recipe."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import jmespath

from tabagent_cli.base.encoders import STATIC, encoder_named
from tabagent_cli.base.errors import TabAgentError, naming, suggestion
from tabagent_cli.base.folders import current_file
from tabagent_cli.base.reading import read_yaml, validate
from tabagent_cli.base.tables import Table
from tabagent_cli.base.yaml_dialect import dump_yaml
from tabagent_cli.decisions import DecisionSet, Kind
from tabagent_cli.schema.card import DEFAULT_AGAINST, MAX_TEXT_FIELDS, READ_NO_SOURCE, Card, Feature, is_text_field
from tabagent_cli.schema.fields import EMPTY, as_text, context_features
from tabagent_cli.schema.guard import Guard, safe_attributes, safe_fields
from tabagent_cli.schema.operators import OPERATORS, feature_of, operator_class, operator_for
from tabagent_cli.schema.table import TrainingTable

CARD = "card.yaml"
FEATURE_COLUMNS = ["feature", "family", "computes"]
MAX_ROWS = 200_000
UNREAD = f"a head reads only the first {MAX_TEXT_FIELDS} texts"
_TWICE = "the name is used twice"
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
    card, table = stored_card(path), TrainingTable.of(decision_set)
    uses = Counter(feature.name for feature in card.features)
    with naming(card_file(path)):
        for feature in card.features:
            if uses[feature.name] > 1:
                raise feature.error(_TWICE)
            source_values(feature, table)
    return card


def source_values(feature: Feature, table: TrainingTable) -> list[Any]:
    """Read a feature's source in every decision or candidate, and raise an error if the feature can have no value."""
    if (gives := operator_class(feature).gives) != feature.type:
        raise feature.error(f"the operator {feature.operator!r} gives a {gives}, not a {feature.type}")
    candidates = table.catalog.records
    attributes = (key for record in candidates for key in record)
    if feature.against != DEFAULT_AGAINST and all(feature.read_against(each) is None for each in candidates):
        raise _finds_nothing(feature, feature.against, "candidate", attributes)
    values = list(map(feature.read, candidates if feature.family == "schema" else table.records))
    if all(value is None for value in values):
        if feature.family == "schema":
            raise _finds_nothing(feature, feature.source, "candidate", attributes)
        raise _finds_nothing(
            feature, feature.source, "decision", (each.source for each in context_features(table.decisions))
        )
    if feature.operator == "number" and not any(isinstance(value, int | float) for value in values):
        raise feature.error(f"{feature.source!r} never gives a number; to_number({feature.source}) reads one in a text")
    return values


def _finds_nothing(feature: Feature, expression: str, record: str, known: Iterable[str]) -> TabAgentError:
    hint = suggestion(expression, (each for each in known if each != expression))
    return feature.error(f"{expression!r} finds nothing in any {record}{hint}")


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
        self.guard = Guard(train)
        self._whole = TrainingTable.of(train)
        self._sample = TrainingTable.of(train.with_decisions(self.guard.decisions[: 2 + MAX_ROWS // len(train.ids)]))
        self._encoder = encoder_named(STATIC)
        self._checked: dict[Feature, Checked] = {}

    def check(self, feature: Feature) -> Checked:
        if (key := feature.model_copy(update={"name": "", "reason": ""})) not in self._checked:
            self._checked[key] = self._try(feature)
        return self._checked[key]

    def _try(self, feature: Feature) -> Checked:
        try:
            read = source_values(feature, self._whole)
            if feature.operator == feature.type:  # A text, category or number is the source itself.
                varies = len(set(map(as_text, read))) > 1
            else:
                operator = operator_for(feature, self._encoder)
                operator.fit(self._sample)
                values = operator.compute(self._sample).values
                varies = bool(values.min() < values.max())
        except TabAgentError as error:
            return Checked(fault=str(error).removeprefix(str(feature.error(""))))
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            # The message may quote somebody's text.
            return Checked(fault=f"{feature.operator} cannot take what the source gives ({type(error).__name__})")
        if not (coverage := 1.0 if feature.operator in READ_NO_SOURCE else fmean(each not in EMPTY for each in read)):
            return Checked(fault=f"{feature.source!r} finds nothing")
        return Checked(refusal=self.guard.refusal(feature), coverage=coverage, varies=varies)


def card_problems(card: Card, checks: Sequence[Checked]) -> Iterator[str]:
    names: set[str] = set()
    texts = 0
    for number, (feature, checked) in enumerate(zip(card.features, checks, strict=True)):
        texts += is_text_field(feature)
        twice = _TWICE if feature.name in names else None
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
    prior = feature_of("prior", "dependency", "prior", "How often the candidate is right.")
    if train.kind is Kind.POLICY:
        rest = [
            feature_of("request_words", "state", "word-count", "A long instruction is often a hard one.", REQUEST),
            feature_of("arm", "schema", "text", "Parts of a name recur between arms.", "id_words"),
            *safe_attributes(train),
            prior,
            feature_of("prior_rank", "dependency", "prior-rank", "The arm's place among the arms."),
            feature_of("neighbours", "dependency", "neighbour-outcome", "How the arm did on similar tasks.", REQUEST),
            feature_of("ease", "dependency", "neighbour-ease", "How all arms did on similar tasks.", REQUEST),
        ]
    elif train.kind is Kind.SINGLE_CLASS:
        # One row per decision leaves no place for features of a candidate.
        rest = [feature_of("earlier_calls", "dependency", "text", "What the run has done so far.", "history")]
    else:
        rest = [
            feature_of("candidate", "schema", "category", "Which candidate this is.", "id"),
            feature_of("candidate_description", "schema", "text", "What the candidate does.", "description"),
            feature_of("cosine", "state", "centred-cosine", "Context and candidate mean the same.", all_text),
            feature_of("jaccard", "state", "jaccard", "Context and candidate share words.", all_text),
            prior,
            feature_of("co_usage", "dependency", "co-usage", "How often the candidate follows the earlier calls."),
        ]
    return Card(features=(*state, *rest))
