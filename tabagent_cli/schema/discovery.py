"""Discover a card by measurement: propose features from a set's fields, and keep those that lower the held-out loss.

`Discovery` holds the card and the verdicts on every proposed feature. Discovery with an LLM gives one too.
"""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.base.folders import FolderFormat, current_file
from tabagent_cli.base.reading import Settings, read_json, validate
from tabagent_cli.base.tables import Table
from tabagent_cli.decisions import DecisionSet, Kind, cluster_error, inner_folds
from tabagent_cli.schema.card import MAX_TEXT_FIELDS, Card, Family, Feature, is_text_field
from tabagent_cli.schema.card_files import CARD, FEATURE_COLUMNS, UNREAD, card_yaml, feature_cells, formula
from tabagent_cli.schema.fields import as_text, attribute_features, context_features
from tabagent_cli.schema.guard import Guard, main_text, screened_fields
from tabagent_cli.schema.operators import feature_of
from tabagent_cli.schema.table import Catalog, state_record

VERDICTS = "verdicts.json"
DISCOVERY_FORMAT = FolderFormat("discovered card", 1, (CARD, VERDICTS))

MAX_DERIVED = 40
FEWEST_GROUPS = 5
PARTS = 5
LEAST_GAIN = 0.003
"""The share of the loss that a feature has to remove."""
CONFIDENCE_OF_RELEVANCE, CONFIDENCE_OF_IMPACT = 0.7, 0.95
CONFIDENCE_OF_FIELD = 0.8
"""A head with no card reads every field, so a field needs less proof of impact than a feature made from one."""

_FAILURE = re.compile("fail|error", re.IGNORECASE)
_ABOUT_ARGUMENTS = ("parameters", "required", "argument_types", "schema_chars")


class Losses(NamedTuple):
    """A head's loss on each decision with that decision's group held out, and the number of that group."""

    values: NDArray
    groups: NDArray


MeasureCard = Callable[[Sequence[Feature]], Losses]


class Verdict(Settings):
    """What one judge or stage said of one feature."""

    judge: str
    passed: bool
    score: float | None = None
    confidence: float | None = None
    reason: str = ""


class Proposal(Settings):
    feature: Feature
    kept: bool
    verdicts: tuple[Verdict, ...] = ()

    @property
    def is_refused(self) -> bool:
        return any(verdict.judge == "guard" and not verdict.passed for verdict in self.verdicts)


class Discovery(Settings):
    version: Literal[1] = 1
    card: Card
    proposals: tuple[Proposal, ...]
    by: str = "measurement"
    """Or the name of the LLM."""
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, kept: Sequence[Feature], verdicts: dict[Feature, list[Verdict]], by: str, notes: Sequence[str] = ()
    ) -> Self:
        """List the kept features first, and then the others that have verdicts."""
        proposals = tuple(
            Proposal(feature=feature, kept=feature in kept, verdicts=tuple(verdicts.get(feature, ())))
            for feature in dict.fromkeys([*kept, *verdicts])
        )
        return cls(card=Card(features=tuple(kept)), proposals=proposals, by=by, notes=tuple(notes))

    def proposal_named(self, name: str) -> Proposal:
        by_name = {proposal.feature.name: proposal for proposal in self.proposals}
        if name not in by_name:
            raise TabAgentError(f"no feature named {name!r} was proposed{suggestion(name, by_name)}")
        return by_name[name]


def discovery_files(discovery: Discovery) -> dict[str, bytes]:
    return {CARD: card_yaml(discovery.card), VERDICTS: discovery.model_dump_json(indent=2).encode() + b"\n"}


def stored_discovery(path: Path) -> Discovery | None:
    """Read a folder's verdicts. A card alone has none."""
    verdicts = current_file(path, VERDICTS)
    return validate(Discovery, read_json(verdicts), verdicts) if verdicts.is_file() else None


def discovery_tables(found: Discovery) -> list[Table]:
    """Show the card, and what was left out of it."""
    kept = [
        [*feature_cells(each.feature), _scores(each) or each.feature.reason] for each in found.proposals if each.kept
    ]
    rest = [[*feature_cells(each.feature), _last_objection(each)] for each in found.proposals if not each.kept]
    note = f"Found by {found.by}: {len(kept)} of {len(found.proposals)} proposed features."
    tables = [Table("The card", [*FEATURE_COLUMNS, "verdicts"], (), [kept], [note])]
    return [*tables, Table("Left out of the card", [*FEATURE_COLUMNS, "why"], (), [rest])] if rest else tables


def verdict_table(proposal: Proposal) -> Table:
    rows = [
        [each.judge, "yes" if each.passed else "no", _number(each.score), _number(each.confidence), each.reason]
        for each in proposal.verdicts
    ]
    feature = proposal.feature
    title = f"{feature.name}: {formula(feature)} ({'kept' if proposal.kept else 'left out'})"
    return Table(title, ["judge", "passed", "score", "confidence", "reason"], (), [rows], [feature.reason])


def _scores(proposal: Proposal) -> str:
    return ", ".join(f"{each.judge} {_number(each.score)}" for each in proposal.verdicts if each.score is not None)


def _last_objection(proposal: Proposal) -> str:
    against = [each for each in proposal.verdicts if not each.passed]
    return f"{against[-1].judge}: {against[-1].reason}" if against else ""


def _number(number: float | None) -> str:
    return "" if number is None else f"{number:.3g}"


def discover(sample: DecisionSet, measure: MeasureCard) -> Discovery:
    """Find a card, which starts with the main text. `measure` gives the losses of any features on the sample."""
    guard = Guard(sample)
    verdicts: dict[Feature, list[Verdict]] = {}

    def passes(feature: Feature, *new: Verdict) -> bool:
        verdicts.setdefault(feature, []).extend(new)
        return all(verdict.passed for verdict in new)

    def is_safe(feature: Feature) -> bool:
        return passes(feature, *_objection(guard.refusal(feature)))

    def has_room(feature: Feature) -> bool:
        is_full = is_text_field(feature) and sum(map(is_text_field, kept)) == MAX_TEXT_FIELDS
        return not is_full or passes(feature, Verdict(judge="compile", passed=False, reason=UNREAD))

    request = main_text(sample)
    every_field = [each for each in context_features(sample.decisions)[1:] if each.name != request.name]
    kept, fields = [request], list(filter(is_safe, every_field))
    by_name = {feature.name: feature for feature in derived_features([request, *fields], sample)}
    proposed = [*fields, *filter(is_safe, list(by_name.values())[:MAX_DERIVED])]

    if len({decision.group for decision in sample.decisions if decision.labels}) < FEWEST_GROUPS:
        # With nothing to judge by, the fields stay, as in a head with no card.
        reason = f"not measured: that takes {FEWEST_GROUPS} groups"
        for feature in proposed:
            verdict = Verdict(judge="relevance", passed=feature in fields, reason=reason)
            if passes(feature, verdict) and has_room(feature):
                kept.append(feature)
    elif proposed:
        current = measure(kept)
        alone = {feature: measure([request, feature]) for feature in proposed}
        relevant = [each for each in proposed if passes(each, *_judged_alone(current, alone[each]))]
        for feature in filter(has_room, sorted(relevant, key=lambda each: alone[each].values.sum())):
            with_it = alone[feature] if len(kept) == 1 else measure([*kept, feature])
            if passes(feature, _impact(current, with_it, feature in fields)):
                kept.append(feature)
                current = with_it
    return Discovery.of(kept, verdicts, by="measurement")


def screen(train: DecisionSet) -> Discovery:
    """Make the card of every field that passes the leak guard, without measuring any."""
    request, (_, *fields) = main_text(train), screened_fields(train).items()
    verdicts = {field: _objection(why) for field, why in fields if field.name != request.name}
    return Discovery.of([request, *(field for field in verdicts if not verdicts[field])], verdicts, by="the leak guard")


def _objection(why: str | None) -> list[Verdict]:
    return [Verdict(judge="guard", passed=False, reason=why)] if why else []


def _judged_alone(before: Losses, after: Losses) -> tuple[Verdict, Verdict]:
    """Judge relevance, and then generality: that the gain does not come from a few tasks."""
    relevance = _gain("relevance", before, after, CONFIDENCE_OF_RELEVANCE, "the request and the history alone")
    gains = before.values - after.values
    helped = sum(bool(gains[part].sum() > 0) for part in inner_folds(before.groups, PARTS))
    reason = f"helps in {helped} of {PARTS} parts of the groups"
    return relevance, Verdict(judge="generality", passed=helped > PARTS / 2, score=helped / PARTS, reason=reason)


def _impact(before: Losses, after: Losses, is_field: bool) -> Verdict:
    confidence = CONFIDENCE_OF_FIELD if is_field else CONFIDENCE_OF_IMPACT
    return _gain("impact", before, after, confidence, "the features kept before it")


def _gain(judge: str, before: Losses, after: Losses, needed: float, beside: str) -> Verdict:
    """Test whether the loss fell, by a one-sided t-test over groups that has to reach the `needed` confidence."""
    from scipy.special import stdtr

    gains, count = before.values - after.values, len(np.unique(before.groups))
    error = cluster_error(gains, before.groups) * (count / (count - 1)) ** 0.5
    share = float(gains.sum() / (before.values.sum() + 1e-9))
    confidence = float(stdtr(count - 1, gains.sum() / (error + 1e-9)))
    return Verdict(
        judge=judge,
        passed=share >= LEAST_GAIN and confidence >= needed,
        score=round(share, 4),
        confidence=round(confidence, 3),
        reason=f"held-out loss is {abs(share):.1%} {'lower' if share >= 0 else 'higher'} than with {beside}",
    )


# What discovery proposes for the history and for a field, by operator: the feature's family, and why it may help.
_PROPOSED: dict[str, tuple[Family, str]] = {
    "precedence": ("dependency", "How often the candidate follows the last calls."),
    "co-usage": ("dependency", "How often the candidate follows any of the earlier calls."),
    "times-used": ("dependency", "Some tools are called once, and some again and again."),
    "argument-types": ("schema", "Tools that take the same types are used alike."),
    "neighbour-outcome": ("dependency", "How the arm did on similar tasks."),
    "count": ("state", "How many items there are."),
    "length": ("state", "A short text and a long one often call for different choices."),
    "arguments-seen": ("dependency", "A tool is called once its arguments are known."),
    "value-prior": ("dependency", "How often the candidate is right with this value."),
    "last-call-failed": ("dependency", "A failed call is tried again, or given up."),
    "listed": ("state", "The decision and the candidate have the same value."),
}


def derived_features(fields: Sequence[Feature], train: DecisionSet) -> list[Feature]:
    """Propose what operators can make of the history, the candidates and these fields. The first is the request."""
    records, candidates = [state_record(each.query) for each in train.decisions], Catalog(train.candidates).records
    attributes = [each for each in attribute_features(train.candidates) if each.name not in _ABOUT_ARGUMENTS]
    with_history = any(decision.history for decision in train.decisions)
    with_arguments = any(candidate.get("required") for candidate in candidates)
    features = []
    if with_history:
        features += [_derived(operator, "history", "history") for operator in ("precedence", "co-usage", "times-used")]
        features.append(feature_of("history step", "state", "count", "How far the run has come.", "history"))
    if any(candidate.get("argument_types") for candidate in candidates):
        features.append(_derived("argument-types", "argument_types", "argument_types"))
    if train.kind is Kind.POLICY:
        features.append(_derived("neighbour-outcome", fields[0].name, fields[0].source))

    offered = {attribute.name: _values(attribute, candidates) for attribute in attributes}
    for field in fields:
        is_list, is_text = any(isinstance(field.read(record), list) for record in records), field.type == "text"
        applies = {
            "count": is_list,
            "length": is_text and not is_list,
            "arguments-seen": is_text and with_arguments,
            "value-prior": is_list or field.type == "category",
            "last-call-failed": with_history and not is_text and _FAILURE.search(field.name),
        }
        features += [_derived(operator, field.name, field.source) for operator in applies if applies[operator]]
        seen, listed = _values(field, records), _derived("listed", field.name, field.source)
        features += [
            listed.model_copy(update={"name": f"{listed.name} in {attribute.name}", "against": attribute.source})
            for attribute in attributes
            if len(seen & offered[attribute.name]) > 1
        ]
    return features + [each.model_copy(update={"name": f"candidate {each.name}"}) for each in attributes]


def _derived(operator: str, field: str, source: str) -> Feature:
    family, reason = _PROPOSED[operator]
    # A field's own name has a space only between quotes, so none of these names can be a field's.
    return feature_of(f"{field} {operator}", family, operator, reason, source)


def _values(feature: Feature, records: Sequence[dict[str, Any]]) -> set[str]:
    found = (value if isinstance(value, list) else [value] for value in map(feature.read, records))
    return {as_text(item) for items in found for item in items if item is not None}
