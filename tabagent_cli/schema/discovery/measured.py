"""Discovery with no LLM: propose features from the fields, and keep those that measurably help our head.

The three measured judges. Each compares held-out losses with and without a feature, group by group.
Walk a set's fields, and propose the features that each could give.
What a feature adds to one decision, estimated from sizes. A clock's noise would decide what is kept.
"""

import re
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr

from tabagent_cli.decisions import DecisionSet, Kind
from tabagent_cli.head.card_losses import RememberingReader, Trial, sample_of
from tabagent_cli.head.computed import MAX_TEXT_FIELDS, roles_of
from tabagent_cli.head.memory_training import ONE_SHARD_LIMIT
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.head.space import MAX_CHARACTERS
from tabagent_cli.head.training import TRY_WITHOUT_HISTORY, Training, one_thread
from tabagent_cli.schema.card import Card, DiscoverySettings, Family, Feature
from tabagent_cli.schema.discovery.findings import Discovery, Proposal, Verdict
from tabagent_cli.schema.discovery.guard import Guard
from tabagent_cli.schema.fields import as_text, attribute_features, context_features
from tabagent_cli.schema.operators import OPERATORS
from tabagent_cli.schema.table import Catalog, state_record

FEWEST_GROUPS = 5
PARTS = 5
LEAST_GAIN = 0.003
RELEVANT = 0.7
SURE_OF_FIELD = 0.8
"""A head with no card reads every field, so a field needs less proof than a feature that is made from one."""
SURE = 0.95


def relevance(before: NDArray, after: NDArray, groups: NDArray) -> Verdict:
    return _gain("relevance", before, after, groups, RELEVANT, "the request and the history alone")


def generality(before: NDArray, after: NDArray, groups: NDArray) -> Verdict:
    """The gain must not come from a few tasks."""
    parts = np.unique(groups, return_inverse=True)[1] % PARTS
    helped = int((np.bincount(parts, before - after) > 0).sum())
    reason = f"helps in {helped} of {PARTS} parts of the groups"
    return Verdict(judge="generality", passed=helped > PARTS / 2, score=helped / PARTS, reason=reason)


def impact(before: NDArray, after: NDArray, groups: NDArray, is_field: bool) -> Verdict:
    return _gain("impact", before, after, groups, SURE_OF_FIELD if is_field else SURE, "the features kept before it")


def _gain(judge: str, before: NDArray, after: NDArray, groups: NDArray, needed: float, beside: str) -> Verdict:
    gains, count = before - after, len(np.unique(groups))
    error = np.linalg.norm(np.bincount(groups, gains - gains.mean())) * (count / (count - 1)) ** 0.5
    share = float(gains.sum() / (before.sum() + 1e-9))
    confidence = float(stdtr(count - 1, gains.sum() / (error + 1e-9)))
    return Verdict(
        judge=judge,
        passed=share >= LEAST_GAIN and confidence >= needed,
        score=round(share, 4),
        confidence=round(confidence, 3),
        reason=f"held-out loss is {abs(share):.1%} {'lower' if share >= 0 else 'higher'} than with {beside}",
    )


_FAILURE = re.compile("fail|error", re.IGNORECASE)
_ABOUT_ARGUMENTS = ("parameters", "required", "argument_types", "schema_chars")


def derived_features(fields: Sequence[Feature], train: DecisionSet) -> list[Feature]:
    """What operators can make of the history, the candidates and these fields, of which the first is the request."""
    records, candidates = [state_record(each.query) for each in train.decisions], Catalog(train.candidates).records
    attributes = [each for each in attribute_features(train.candidates) if each.name not in _ABOUT_ARGUMENTS]
    with_history = any(decision.history for decision in train.decisions)
    with_arguments = any(candidate.get("required") for candidate in candidates)
    features = list(_of_history()) if with_history else []
    if any(candidate.get("argument_types") for candidate in candidates):
        features.append(
            _feature("schema", "argument-types", "argument_types", "Tools that take the same types are used alike.")
        )
    if train.kind is Kind.POLICY:
        features.append(_from(fields[0], "dependency", "neighbour-outcome", "How the arm did on similar tasks."))

    offered = {attribute.name: _values(attribute, candidates) for attribute in attributes}
    for field in fields:
        values = [value for value in map(field.read, records) if value is not None]
        if any(isinstance(value, list) for value in values):
            features.append(_from(field, "state", "count", "How many items there are."))
        elif field.type == "text":
            features.append(
                _from(field, "state", "length", "A short text and a long one often call for different choices.")
            )
        if field.type == "text" and with_arguments:
            features.append(
                _from(field, "dependency", "arguments-seen", "A tool is called once its arguments are known.")
            )
        if field.type == "category" or any(isinstance(value, list) for value in values):
            features.append(
                _from(field, "dependency", "value-prior", "How often the candidate is right with this value.")
            )
        if with_history and _FAILURE.search(field.name) and field.type != "text":
            features.append(
                _from(field, "dependency", "last-call-failed", "A failed call is tried again, or given up.")
            )
        seen = _values(field, records)
        for attribute in attributes:
            if len(seen & offered[attribute.name]) > 1:
                listed = _from(field, "state", "listed", "The decision and the candidate have the same value.")
                keys = {"name": f"{listed.name} in {attribute.name}", "against": attribute.source}
                features.append(listed.model_copy(update=keys))
    return features + [each.model_copy(update={"name": f"candidate {each.name}"}) for each in attributes]


def _of_history() -> Iterator[Feature]:
    yield _feature("dependency", "precedence", "history", "How often the candidate follows the last calls.")
    yield _feature("dependency", "co-usage", "history", "How often the candidate follows any of the earlier calls.")
    yield _feature("dependency", "times-used", "history", "Some tools are called once, and some again and again.")
    yield _feature("state", "count", "history", "How far the run has come.", "step")


def _values(feature: Feature, records: Sequence[dict[str, Any]]) -> set[str]:
    found = (value if isinstance(value, list) else [value] for value in map(feature.read, records))
    return {as_text(item) for items in found for item in items if item is not None}


def _from(field: Feature, family: Family, operator: str, reason: str) -> Feature:
    return _feature(family, operator, field.source, reason, f"{field.name} {operator}")


def _feature(family: Family, operator: str, source: str, reason: str, name: str = "") -> Feature:
    # A field's own name has a space only between quotes, so none of these names can be a field's.
    name = name if " " in name else f"{source} {name or operator}"
    return Feature(
        name=name, family=family, type=OPERATORS[operator].gives, operator=operator, source=source, reason=reason
    )


_MICROSECONDS = {
    # Fixed, and then for each character of the source, each candidate and each remembered decision.
    "text": (60, 0.2, 0.04, 0.01),
    "similarity": (100, 0.5, 0.1, 0),
    "neighbour-outcome": (150, 0.5, 0.04, 0.1),
    "co-usage": (40, 0.1, 0.03, 0),
}
_OTHERS = (25, 0.05, 0.01, 0)


def estimated_ms(feature: Feature, train: DecisionSet) -> float:
    decisions, length = train.decisions[:: 1 + len(train.decisions) // 200], 0.0
    if feature.family != "schema":
        length = fmean(min(len(as_text(feature.read(state_record(each.query)))), MAX_CHARACTERS) for each in decisions)
    operator = "similarity" if (feature.family, feature.operator) == ("schema", "text") else feature.operator
    sizes = 1, length, len(train.ids), min(len(train.decisions), ONE_SHARD_LIMIT)
    return sum(size * cost for size, cost in zip(sizes, _MICROSECONDS.get(operator, _OTHERS), strict=True)) / 1000


MAX_DERIVED = 40

Verdicts = dict[str, list[Verdict]]


def discover(train: DecisionSet, settings: DiscoverySettings, head: HeadSettings) -> Discovery:
    """The same set and settings give the same card. It always starts with the request."""
    sample = sample_of(train, settings.sample, head.seed)
    guard, verdicts = Guard(sample), Verdicts()

    def allowed(features: Sequence[Feature]) -> list[Feature]:
        for feature in features:
            why = guard.refusal(feature)
            verdicts[feature.name] = [Verdict(judge="guard", passed=False, reason=why)] if why else []
        return [feature for feature in features if not verdicts[feature.name]]

    request, *fields = context_features(sample.decisions)
    safe_fields = allowed(fields)
    by_name = {feature.name: feature for feature in derived_features([request, *safe_fields], sample)}
    derived = list(by_name.values())[:MAX_DERIVED]
    safe_derived, selection = allowed(derived), _Selection(request, train, settings.latency_ms, verdicts)
    if len({decision.group for decision in sample.decisions if decision.labels}) < FEWEST_GROUPS:
        selection.unmeasured(safe_fields, safe_derived)
    elif safe_fields or safe_derived:
        with one_thread():
            selection.measured(safe_fields, safe_derived, _trial(sample, train, request, head))
    kept = selection.kept
    proposals = [
        Proposal(feature=feature, kept=feature in kept, verdicts=tuple(verdicts.get(feature.name, ())))
        for feature in (*kept, *(each for each in (*fields, *derived) if each not in kept))
    ]
    return Discovery(card=Card(features=tuple(kept)), proposals=tuple(proposals))


class _Selection:
    """Adds features to a card one by one, and notes each verdict."""

    def __init__(self, request: Feature, train: DecisionSet, budget_ms: float, verdicts: Verdicts) -> None:
        self.kept, self._train, self._left_ms, self._verdicts = [request], train, budget_ms, verdicts

    def unmeasured(self, fields: list[Feature], derived: list[Feature]) -> None:
        """With nothing to judge by, the fields stay, as in a head with no card."""
        reason = f"not measured: that takes {FEWEST_GROUPS} groups"
        for feature in (*fields, *derived):
            if self._note(feature, Verdict(judge="relevance", passed=feature in fields, reason=reason)):
                self._keep_if(feature, self._fits(feature))

    def measured(self, fields: list[Feature], derived: list[Feature], trial: Trial) -> None:
        losses, promising = trial.losses(self.kept), []
        for feature in (*fields, *derived):
            alone = trial.losses([*self.kept, feature])
            found = (judge(losses, alone, trial.groups) for judge in (relevance, generality))
            if self._note(feature, *found):
                promising.append((feature, alone))
        for feature, alone in sorted(promising, key=lambda entry: entry[1].sum()):
            if self._fits(feature):
                after = alone if len(self.kept) == 1 else trial.losses([*self.kept, feature])
                if self._keep_if(feature, self._note(feature, impact(losses, after, trial.groups, feature in fields))):
                    losses = after

    def _fits(self, feature: Feature) -> bool:
        texts, cost = roles_of(Card(features=tuple(self.kept))).texts, estimated_ms(feature, self._train)
        reason = f"adds about {cost:.2f} ms, and {self._left_ms:.2f} ms of the budget are left"
        if full := (feature.operator == "text" and feature.family != "schema" and len(texts) == MAX_TEXT_FIELDS):
            reason = f"a head reads {MAX_TEXT_FIELDS} texts at most"
        passed = cost <= self._left_ms and not full
        return self._note(feature, Verdict(judge="latency", passed=passed, score=round(cost, 3), reason=reason))

    def _keep_if(self, feature: Feature, passed: bool) -> bool:
        if passed:
            self.kept.append(feature)
            self._left_ms -= estimated_ms(feature, self._train)
        return passed

    def _note(self, feature: Feature, *verdicts: Verdict) -> bool:
        self._verdicts[feature.name] += verdicts
        return all(verdict.passed for verdict in verdicts)


def _trial(sample: DecisionSet, train: DecisionSet, request: Feature, head: HeadSettings) -> Trial:
    """Features are judged beside the history only where training would keep it."""
    training = Training(sample, head, RememberingReader(head.encoder))
    trials = [Trial(training)]
    if len(train.decisions) <= TRY_WITHOUT_HISTORY and any(decision.history for decision in sample.decisions):
        trials.append(Trial(training.without_history()))
        return trials[np.argmin([trial.losses([request]).sum() for trial in trials])]
    return trials[0]
