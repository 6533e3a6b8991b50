"""Weigh the features: fit a learner on held-out features of the training decisions."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from tabagent_cli.head.features import EITHER_SIGN, SCORES, Layout
from tabagent_cli.head.logistic import Linear, fit_logistic
from tabagent_cli.head.memory import PROFILES
from tabagent_cli.head.settings import Ingredient
from tabagent_cli.head.sparse import Floats, Ints, Mask

HARD_NEGATIVES = 20
RANDOM_NEGATIVES = 12

_FEATURES_OF: dict[Ingredient, tuple[str, ...]] = {
    "description-match": ("description-words", "description-embedding", "unseen-match"),
    "name-match": ("name-words", "name-coverage", "unseen-match"),
    "history": ("used", "used-last"),
    "ridge": ("ridge",),
    "vote": ("vote",),
    "profile": PROFILES,
    "prior": ("prior",),
    "lookalikes": ("lookalikes",),
    "seen": ("seen", "fresh", "unseen-match"),
}
_MOST_FOR_FRESH = 2.0
"""If every candidate was chosen once, leaving a group out makes its own the only fresh ones, which is no signal."""
_GUESS = 0.2
_LEAST = 0.02


class Pairs(NamedTuple):
    """Pairs of a decision and a candidate, weighted to stand for all pairs."""

    features: Floats
    """A row per feature."""
    labels: Floats
    weights: Floats
    decisions: Ints


def left_out(layout: Layout, without: Sequence[Ingredient]) -> Mask:
    return layout.named(name for ingredient in without for name in _FEATURES_OF.get(ingredient, ()))


def sample_pairs(
    features: Floats, layout: Layout, labels: Floats, offered: Mask, weights: Floats, random: np.random.Generator
) -> Pairs:
    """Every right candidate, the wrong ones that look best, and a few of the rest."""
    chances = offered.astype(np.float32)
    if offered.shape[1] > HARD_NEGATIVES + RANDOM_NEGATIVES:
        rough = layout.within(layout.standard) * np.where(layout.named(SCORES), np.float32(3), 1)
        rough *= ~layout.named(layout.computed)
        promise = np.where(offered, rough @ features, -np.inf)
        hard = promise > np.partition(promise, -HARD_NEGATIVES - 1, axis=1)[:, -HARD_NEGATIVES - 1, None]
        easy = offered & ~hard & (labels == 0)
        chances = np.where(easy, RANDOM_NEGATIVES / easy.sum(axis=1, keepdims=True).clip(RANDOM_NEGATIVES), chances)
    rows, columns = (random.random(chances.shape, np.float32) < chances).nonzero()
    pair_weights = (weights[rows] / weights.mean() / chances[rows, columns]).astype(np.float32)
    return Pairs(np.ascontiguousarray(features[rows, :, columns].T), labels[rows, columns], pair_weights, rows)


def fit_linear(pairs: Pairs, layout: Layout, used: Mask) -> Linear:
    """A logistic regression on the features that are `used`; the rest get no weight."""
    trusted = layout.within(layout.standard_request_matches)
    trusted |= layout.within(layout.standard) & layout.named(["ridge", "vote"])
    low = np.where(layout.named(EITHER_SIGN), -np.inf, _LEAST * trusted)
    high = np.where(layout.named(["fresh"]), _MOST_FOR_FRESH, np.inf)
    used = used & (trusted | (np.ptp(pairs.features, axis=1) > 0))
    fitted = fit_logistic(
        pairs.features[used], pairs.labels, pairs.weights, (_GUESS * trusted)[used], low[used], high[used]
    )
    weights = np.zeros(len(used), np.float32)
    weights[used] = fitted.weights
    return Linear(weights, fitted.bias)


def fit_policy(pairs: Pairs, layout: Layout, used: Mask, earned: Callable[[Linear], Floats], groups: Ints) -> Linear:
    """Start from the best fixed arm, and take on more features only for a gain of two standard errors in reward."""
    remembered, same_for_all_arms = layout.named(["prior", "ridge", "vote"]), layout.within(layout.raw)
    best = fit_linear(pairs, layout, used & remembered & (same_for_all_arms | layout.named(["prior"])))
    for features in (used & layout.named(["prior", "vote"]), used & remembered, used):
        richer = fit_linear(pairs, layout, features)
        gains = earned(richer) - earned(best)
        if gains.sum() > 2 * np.linalg.norm(np.bincount(groups, gains - gains.mean())):
            best = richer
    return best
