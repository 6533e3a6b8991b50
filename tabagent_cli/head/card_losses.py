"""Try cards on a sample of the training set: our head's loss on each decision, with the decision's group left out."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from tabagent_cli.base.encoders import Role
from tabagent_cli.decisions import Decision, DecisionSet, inner_folds
from tabagent_cli.head.computed import roles_of
from tabagent_cli.head.feature_training import FeatureTrainer
from tabagent_cli.head.features import Signals
from tabagent_cli.head.learner import Pairs, fit_linear, policy_guess, sigmoid
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.head.space import Reader, Terms
from tabagent_cli.head.training import TRY_WITHOUT_HISTORY, one_thread
from tabagent_cli.schema.card import Card, DiscoverySettings, Feature
from tabagent_cli.schema.discovery import Discovery, Losses, discover
from tabagent_cli.schema.table import real_decisions

COMMONEST = 128
MAX_PAIRS = 250_000
FEWEST_DECISIONS = 100


def discover_card(train: DecisionSet, settings: DiscoverySettings, head: HeadSettings) -> Discovery:
    """Discover the card that lowers our head's loss. The same set and settings give the same card."""
    sample = sample_of(train, settings.sample, head.seed)

    @cache
    def scorer_for(request: Feature) -> CardScorer:
        """Judge features beside the history only where training would keep it."""
        training = FeatureTrainer(sample, head, RememberingReader())
        if len(train.decisions) > TRY_WITHOUT_HISTORY or not any(decision.history for decision in sample.decisions):
            return CardScorer(training)
        return min(
            CardScorer(training),
            CardScorer(training.without_history()),
            key=lambda scorer: scorer.losses([request]).sum(),
        )

    def measure(features: Sequence[Feature]) -> Losses:
        scorer = scorer_for(features[0])
        return Losses(scorer.losses(features), scorer.groups)

    with one_thread():
        return discover(sample, measure)


class CardScorer:
    def __init__(self, training: FeatureTrainer) -> None:
        self._training = training
        self.groups = self._training.outcomes.groups[self._training.sample]
        self._signals: dict[tuple[str, ...], Signals] = {}

    def losses(self, features: Sequence[Feature]) -> NDArray:
        """Measure each decision's loss under a card, by the static features.

        The memory leaves out the decision's group, and the learner is fitted without the decision's inner fold.
        """
        training, roles = self._training, roles_of(Card(features=tuple(features)))
        key = tuple(feature.name for feature in (*roles.texts, *roles.states))
        # Only a text or a state changes the memory, so the last few of those serve many cards.
        signals = self._signals.pop(key, None) or training.learn(roles._replace(pairs=[])).signals
        self._signals = dict([*self._signals.items(), (key, signals)][-3:])
        table, layout, used, pairs = training.design(signals, roles, np.random.default_rng(training.settings.seed))
        labels, offered = training.labels, training.offers.offered
        scores, guess = np.zeros_like(labels), policy_guess(layout) if training.outcomes.is_policy else None
        for held_out in inner_folds(self.groups):
            others = ~held_out[pairs.decisions]
            linear = fit_linear(Pairs._make(part[..., others] for part in pairs), layout, used, guess)
            scores[held_out] = linear.logits(table[held_out])
        if not training.outcomes.is_policy:
            return ((np.logaddexp(0, scores) - labels * scores) * offered).sum(axis=1, dtype=float)
        # Knowing how hard a task is routes it no better, so an error that all arms share does not count.
        errors = sigmoid(scores) - labels
        return errors.var(axis=1, where=offered)


def sample_of(train: DecisionSet, size: int, seed: int) -> DecisionSet:
    """Draw real decisions. Of a large catalog, the commonest candidates' come first, so that choices recur."""
    decisions = list(real_decisions(train.decisions))
    decisions = [decisions[row] for row in np.random.default_rng(seed).permutation(len(decisions))]
    counts = Counter(name for decision in decisions for name in decision.chosen or ())
    if len(counts) > COMMONEST:
        common = {name for name, _ in counts.most_common(COMMONEST)}
        decisions.sort(key=lambda decision: not common.issuperset(decision.chosen or ()))
    decisions = decisions[:size]
    named = set(train.ids)
    while len(decisions) * len(named) > MAX_PAIRS:
        named = _named_in(decisions)
        if len(decisions) * len(named) <= MAX_PAIRS or len(decisions) <= FEWEST_DECISIONS:
            break
        decisions = decisions[: len(decisions) * 3 // 4]
        named = _named_in(decisions)
    candidates = tuple(candidate for candidate in train.candidates if candidate.id in named)
    return DecisionSet(candidates, tuple(sorted(decisions, key=lambda decision: decision.id)), train.kind)


def _named_in(decisions: Sequence[Decision]) -> set[str]:
    return {name for each in decisions for name in (*each.labels, *each.history, *(each.candidates or ()))}


class RememberingReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._read = lru_cache(maxsize=16)(super().read)

    def read(self, texts: Sequence[str], role: Role) -> Terms:
        return self._read(tuple(texts), role)
