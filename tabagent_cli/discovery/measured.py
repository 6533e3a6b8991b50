"""Discovery with no LLM: propose features from the fields, and keep those that measurably help our head."""

from collections.abc import Sequence

import numpy as np

from tabagent_cli.decisions import DecisionSet
from tabagent_cli.discovery import judges
from tabagent_cli.discovery.findings import Discovery, Proposal, Verdict
from tabagent_cli.discovery.guard import Guard
from tabagent_cli.discovery.latency import estimated_ms
from tabagent_cli.discovery.proposing import derived_features
from tabagent_cli.discovery.trial import RememberingReader, Trial, sample_of
from tabagent_cli.head.computed import MAX_TEXT_FIELDS, roles_of
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.head.training import TRY_WITHOUT_HISTORY, Training, one_thread
from tabagent_cli.schema.card import Card, Feature
from tabagent_cli.schema.fields import context_features
from tabagent_cli.schema.settings import DiscoverySettings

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
    if len({decision.group for decision in sample.decisions if decision.labels}) < judges.FEWEST_GROUPS:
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
        reason = f"not measured: that takes {judges.FEWEST_GROUPS} groups"
        for feature in (*fields, *derived):
            if self._note(feature, Verdict(judge="relevance", passed=feature in fields, reason=reason)):
                self._keep_if(feature, self._fits(feature))

    def measured(self, fields: list[Feature], derived: list[Feature], trial: Trial) -> None:
        losses, promising = trial.losses(self.kept), []
        for feature in (*fields, *derived):
            alone = trial.losses([*self.kept, feature])
            found = (judge(losses, alone, trial.groups) for judge in (judges.relevance, judges.generality))
            if self._note(feature, *found):
                promising.append((feature, alone))
        for feature, alone in sorted(promising, key=lambda entry: entry[1].sum()):
            if self._fits(feature):
                after = alone if len(self.kept) == 1 else trial.losses([*self.kept, feature])
                if self._keep_if(
                    feature, self._note(feature, judges.impact(losses, after, trial.groups, feature in fields))
                ):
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
