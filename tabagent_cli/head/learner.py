"""Weigh the features: a logistic regression with bounded weights, and optionally boosted trees on top of it.

Both are fitted on held-out features of the training decisions. Trees start from the linear scores, because on a few
hundred decisions trees alone do far worse, and are stored in their library's own format.
"""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tabagent_cli.decisions import cluster_error, inner_folds
from tabagent_cli.head.features import FeatureLayout
from tabagent_cli.head.settings import Ingredient
from tabagent_cli.head.space import MATCHES
from tabagent_cli.head.sparse import Floats, Ints, Mask, Offers, constant

PENALTY, SCARCITY_PENALTY = 4.0, 2000.0
"""The second fades as decisions come in. It keeps a handful of them from undoing the starting weights."""
HARD_NEGATIVES, RANDOM_NEGATIVES = 28, 10
ROUNDS, RATE = 60, 0.04

STATIC_WEIGHTS = {"keywords": 0.55, "name-coverage": 1.5, "description-embedding": 11.3}
TRANSFORMER_WEIGHTS = {
    "keywords": 0.46,
    "name-coverage": 1.1,
    "description-embedding": 3.2,
    "description-meaning": 10.5,
}
TOKEN_WEIGHTS = {"keywords": 0.27, "description-embedding": 2.7, "description-meaning": 2.4, "description-tokens": 12.5}
"""The weights of a head that has seen no decision. Training starts from them. `scripts/fit_catalog_weights.py` fits
them; `name-coverage` has less weight here than in that fit, which changes P@R by under a point on average."""
MEMORY_WEIGHTS = {"ridge": 2.0, "joint-ridge": 2.0}
LEAST_SHARE = 0.01
"""Of its starting weight, which a feature keeps even where no held-out decision shows its worth."""
FEWEST_GROUPS, LEAST_GAIN = 20, 0.005
RARE_MARGIN, USUAL_MARGIN, RARE_GROUPS = 0.7, 2.5, 2
"""How far a score may fall below what the description alone would give. Of a candidate that at most two groups chose,
training says little: it may be a new tool. No choice at all is treated like one or two, and so earns nothing."""
CASCADE_LOSS = 0.0006
"""The P@R that a head may expect to lose by answering from its static scores alone where they are sure."""
SURE_LEAD = 3.0
"""From a catalog alone, a best static score that leads by this many standard deviations, and by this much at least, is
right as often as MiniLM's first choice."""
CASCADE_UNFAMILIAR = 2.5
"""The transformer also judges the least familiar requests: this many times the share that will count as unfamiliar."""

Predict = Callable[[Floats], np.ndarray]

_STANDING_OUT, _FALL, _ZERO = constant(2.5), constant(3), constant(0)
_MOST_LOGIT, _ONE = constant(500), constant(1, np.float64)


@dataclass(slots=True)
class Linear:
    weights: Floats
    bias: Floats

    def logits(self, features: Floats) -> Floats:
        """Weigh the features, which run along the last axis but one."""
        logits = self.weights @ features
        logits += self.bias[0]
        return logits


def fit_logistic(
    features: Floats,
    labels: NDArray,
    weights: NDArray,
    guess: ArrayLike,
    low: ArrayLike,
    strength: float = PENALTY,
) -> Linear:
    """Fit to features by rows and labels from 0 to 1. The weights shrink to `guess`, and stay at `low` or above."""
    from scipy.optimize import Bounds, minimize

    labels, weights = labels.astype(np.float32), weights.astype(np.float32)
    total = float(weights.sum())
    # Centring on the rarer outcome's rows, where the loss bends, makes the solver converge in few steps.
    emphasis = weights / total / 2 + weights * (labels + 1e-6) / float(weights @ (labels + 1e-6)) / 2
    mean = features @ emphasis
    design = np.ones((len(features) + 1, len(labels)), np.float32)
    np.subtract(features, mean[:, None], out=design[:-1])
    scale = np.sqrt(design[:-1] ** 2 @ emphasis) + 1e-3
    design[:-1] /= scale[:, None]

    rate = (float(weights @ labels) + 0.5) / (total + 1)
    centre = np.append(np.multiply(guess, scale), np.log(rate / (1 - rate)))
    penalty = np.append(np.full(len(features), strength), 0.01)

    def loss_and_slope(parameters: NDArray) -> tuple[float, NDArray]:
        logits = parameters.astype(np.float32) @ design
        small = np.exp(-np.abs(logits))
        losses = np.log1p(small) + np.maximum(logits, 0) - labels * logits
        errors = np.where(logits > 0, 1, small) / (1 + small) - labels
        pull = penalty * (parameters - centre)
        return float((losses * weights).sum(dtype=float) + pull @ (parameters - centre) / 2), design @ (
            errors * weights
        ) + pull

    bounds = Bounds(np.append(np.multiply(low, scale), [-np.inf]), np.inf)
    found = minimize(loss_and_slope, centre, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-5}).x
    return Linear(
        (found[:-1] / scale).astype(np.float32), np.array([found[-1] - found[:-1] / scale @ mean], np.float32)
    )


def sigmoid(logits: NDArray) -> NDArray[np.float64]:
    odds = np.exp(np.minimum(logits, _MOST_LOGIT), dtype=float)
    return odds / (odds + _ONE)


class Pairs(NamedTuple):
    """Pairs of a decision and a candidate, weighted to stand for all pairs."""

    features: Floats
    """A row per feature."""
    labels: Floats
    weights: Floats
    decisions: Ints


def left_out(layout: FeatureLayout, without: Sequence[Ingredient]) -> Mask:
    return layout.where(lambda trait: not set(without).isdisjoint(trait.ingredients))


def sample_pairs(
    features: Floats, layout: FeatureLayout, labels: Floats, offered: Mask, weights: Floats, random: np.random.Generator
) -> Pairs:
    """Take every right candidate, the wrong ones that look best, and a few of the rest."""
    chances = offered.astype(np.float32)
    if offered.shape[1] > HARD_NEGATIVES + RANDOM_NEGATIVES:
        rough = layout.is_standard * np.where(layout.named(MATCHES), np.float32(1), 3)
        rough *= ~layout.named(layout.computed)
        promise = np.where(offered, rough @ features, -np.inf)
        hard = promise > np.partition(promise, -HARD_NEGATIVES - 1, axis=1)[:, -HARD_NEGATIVES - 1, None]
        easy = offered & ~hard & (labels == 0)
        chances = np.where(easy, RANDOM_NEGATIVES / easy.sum(axis=1, keepdims=True).clip(RANDOM_NEGATIVES), chances)
    rows, columns = (random.random(chances.shape, np.float32) < chances).nonzero()
    pair_weights = (weights[rows] / weights.mean() / chances[rows, columns]).astype(np.float32)
    return Pairs(np.ascontiguousarray(features[rows, :, columns].T), labels[rows, columns], pair_weights, rows)


def starting_weights(layout: FeatureLayout, used: Mask) -> Floats:
    """Return the weights that hold before any decision has been seen."""
    by_name = TRANSFORMER_WEIGHTS if used[~layout.is_static].any() else STATIC_WEIGHTS
    if used[layout.named(["description-tokens"])].any():
        by_name = TOKEN_WEIGHTS
    return layout.weights(by_name | MEMORY_WEIGHTS) * used


def policy_guess(layout: FeatureLayout) -> Floats:
    """Return the starting weights of a policy, whose arms' descriptions seldom say which of them will do best."""
    return np.float32(0.2) * (layout.is_standard & layout.named(["ridge", "joint-ridge", "vote"]))


def fit_linear(pairs: Pairs, layout: FeatureLayout, used: Mask, guess: Floats | None = None) -> Linear:
    """Fit a logistic regression on the features that are `used`; the rest get no weight."""
    guess = starting_weights(layout, used) if guess is None else guess
    low = np.where(layout.where(lambda trait: trait.either_sign), -np.inf, LEAST_SHARE * guess)
    strength = PENALTY + SCARCITY_PENALTY / len(np.unique(pairs.decisions)) ** 1.5
    used = used & ((guess > 0) | (np.ptp(pairs.features, axis=1) > 0))
    fitted = fit_logistic(pairs.features[used], pairs.labels, pairs.weights, guess[used], low[used], strength)
    weights = np.zeros(len(used), np.float32)
    weights[used] = fitted.weights
    return Linear(weights, fitted.bias)


def precision_at_r(scores: Floats, values: Floats, labels: Floats, offers: Offers) -> Floats:
    """Average each decision's `values` over its best-scored candidates: as many as it has labels, or else one."""
    needs = np.count_nonzero(labels, axis=1).clip(1)[:, None]
    ranked, most = -np.minimum(scores, offers.ceilings), int(needs.max())
    best = np.argpartition(ranked, range(most), axis=1)[:, :most]
    return (np.take_along_axis(values, best, 1) * (np.arange(most) < needs) / needs).sum(axis=1)


def fit_choices(
    pairs: Pairs, layout: FeatureLayout, used: Mask, earned: Callable[[Linear], Floats], groups: Ints
) -> Linear:
    """Fit all the features. Where they rank hardly better than the ridges alone, meet those halfway.

    The other features then lower the loss only on candidates that were far from the top anyway.
    """
    full = fit_linear(pairs, layout, used)
    remembered = used & layout.named(["ridge", "joint-ridge", "prior"])
    if len(np.unique(groups)) < FEWEST_GROUPS or not remembered.any():
        return full
    plain = fit_linear(pairs, layout, remembered)
    if (earned(full) - earned(plain)).mean() >= LEAST_GAIN:
        return full
    return Linear((full.weights + plain.weights) / 2, (full.bias + plain.bias) / 2)


def fit_policy(
    pairs: Pairs, layout: FeatureLayout, used: Mask, earned: Callable[[Linear], Floats], groups: Ints
) -> Linear:
    """Start from the best fixed arm, and take on more features only for a gain of two standard errors in reward."""
    remembered = layout.named(["prior", "ridge", "vote"])
    guess = policy_guess(layout)
    # In a policy, a feature that is not standardised is the same for all arms.
    best = fit_linear(pairs, layout, used & remembered & (layout.is_raw | layout.named(["prior"])), guess)
    steps = [layout.named(["prior", "vote"]), remembered, layout.is_static]
    if used[~layout.is_static].any():
        steps += [remembered | layout.named(["joint-ridge"]), used]
    for features in steps:
        richer = fit_linear(pairs, layout, used & features, guess)
        gains = earned(richer) - earned(best)
        if gains.sum() > 2 * cluster_error(gains, groups):
            best = richer
    return best


@dataclass(slots=True)
class Cascade:
    """The weights that include the transformer's features, and when a head needs them."""

    linear: Linear
    newcomer: Linear
    max_doubt: float = -1.0
    min_familiarity: float = 0.0
    familiarity_shift: float = 0.0
    """Puts the transformer's familiarity on the scale of the static one."""
    sure_lead: float | None = None
    """In place of the thresholds, for a head that had no decision to fit them on."""

    def is_needed(self, scores: Floats, offers: Offers, familiarity: Floats) -> Mask:
        """Tell for each query whether its static scores leave too much in doubt."""
        if self.sure_lead is not None:
            best = np.sort(np.minimum(scores, offers.ceilings), axis=1)[:, -2:]
            return best[:, -1] - best[:, 0] < self.sure_lead * np.maximum(scores.std(axis=1), 1)
        return (_doubt(scores, offers) > self.max_doubt) | (familiarity < self.min_familiarity)

    def fit_thresholds(
        self, static: Floats, full: Floats, labels: Floats, offers: Offers, familiarity: Floats, unfamiliar: float
    ) -> None:
        """Let the static scores answer alone, from the surest up, while the `full` scores expect little loss by it.

        The expected loss is used because the real one is too noisy on a few hundred decisions.
        """
        chances, chosen = (sigmoid(full) * offers.offered).astype(np.float32), labels * (labels == 1)
        losses = precision_at_r(full, chances, chosen, offers) - precision_at_r(static, chances, chosen, offers)
        self.min_familiarity = float(np.quantile(familiarity, min(1, CASCADE_UNFAMILIAR * unfamiliar)))
        doubts = _doubt(static, offers)
        order = np.argsort(doubts, kind="stable")
        lost = np.cumsum((losses * (familiarity >= self.min_familiarity))[order])
        allowed = order[lost <= CASCADE_LOSS * len(order)]
        self.max_doubt = float(doubts[allowed[-1]]) if len(allowed) else -1.0


def _doubt(scores: Floats, offers: Offers) -> NDArray:
    """Count the wrong calls to expect from taking the best candidate, and any other that is more likely than not."""
    scores = np.minimum(scores, offers.ceilings)
    best = np.maximum.reduce(scores, axis=1)
    return np.add.reduce(sigmoid(-np.abs(scores)), axis=1) + sigmoid(-best) - sigmoid(-np.abs(best))


def floor_margins(choosing_groups: Ints, mean_needs: float) -> Floats:
    """Set each candidate's margin. A new tool would be one of those that a decision needs, however many they are."""
    margins = np.where(choosing_groups <= RARE_GROUPS, RARE_MARGIN, USUAL_MARGIN) + np.log(max(1, mean_needs))
    return margins.astype(np.float32)


def floored(scores: Floats, described: Floats, margins: Floats) -> Floats:
    """Raise the trained candidates' `scores`, in place, to their `described` ones less their margins.

    The floor falls away under a description that does not stand out, or it would bury what the memory knows.
    """
    trained, described = scores[:, : len(margins)], described[:, : len(margins)]
    mean = np.add.reduce(described, axis=1, keepdims=True) / len(margins)
    shortfall = np.minimum(described - (mean + _STANDING_OUT), _ZERO)
    np.maximum(trained, described + _FALL * shortfall - margins[None], out=trained)
    return scores


def _fit_lightgbm(rows: Floats, labels: Floats, weights: Floats, start: Floats, seed: int) -> bytes:
    import lightgbm

    settings = {"objective": "cross_entropy", "num_leaves": 15, "feature_fraction": 0.6, "lambda_l2": 30}
    settings |= {"learning_rate": RATE, "seed": seed, "deterministic": True, "num_threads": 1, "verbose": -1}
    return (
        lightgbm.train(settings, lightgbm.Dataset(rows, labels, weight=weights, init_score=start), ROUNDS)
        .model_to_string()
        .encode()
    )


def _load_lightgbm(model: bytes) -> Predict:
    import lightgbm

    booster = lightgbm.Booster(model_str=model.decode())
    return lambda rows: np.asarray(booster.predict(rows, raw_score=True, num_threads=1))


def _fit_xgboost(rows: Floats, labels: Floats, weights: Floats, start: Floats, seed: int) -> bytes:
    import xgboost

    settings = {"objective": "reg:logistic", "max_depth": 4, "colsample_bytree": 0.6, "lambda": 30, "base_score": 0.5}
    settings |= {"eta": RATE, "seed": seed, "nthread": 1}
    return bytes(
        xgboost.train(settings, xgboost.DMatrix(rows, labels, weight=weights, base_margin=start), ROUNDS).save_raw()
    )


def _load_xgboost(model: bytes) -> Predict:
    import xgboost

    booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(model))
    return lambda rows: booster.inplace_predict(rows, predict_type="margin")


def _fit_catboost(rows: Floats, labels: Floats, weights: Floats, start: Floats, seed: int) -> bytes:
    import catboost

    settings = {"loss_function": "CrossEntropy", "depth": 4, "iterations": ROUNDS, "learning_rate": RATE}
    settings |= {"random_seed": seed, "allow_const_label": True, "allow_writing_files": False, "verbose": False}
    with tempfile.TemporaryDirectory() as folder:
        catboost.CatBoost(settings).fit(rows, labels, sample_weight=weights, baseline=start).save_model(
            path := Path(folder, "model")
        )
        return path.read_bytes()


def _load_catboost(model: bytes) -> Predict:
    import catboost

    booster = catboost.CatBoost().load_model(blob=model)
    return lambda rows: booster.predict(rows, prediction_type="RawFormulaVal", thread_count=1)


_LIBRARIES = {
    "lightgbm": (_fit_lightgbm, _load_lightgbm),
    "xgboost": (_fit_xgboost, _load_xgboost),
    "catboost": (_fit_catboost, _load_catboost),
}


@dataclass
class Trees:
    learner: str
    model: bytes

    def __post_init__(self) -> None:
        self._predict = _LIBRARIES[self.learner][1](self.model)

    def __reduce__(self) -> tuple:
        return Trees, (self.learner, self.model)

    def logits(self, features: Floats) -> Floats:
        """Compute what to add to the linear scores, from the static features."""
        rows = features.transpose(0, 2, 1).reshape(-1, features.shape[1])
        return self._predict(rows).astype(np.float32).reshape(len(features), -1)


def fit_trees(
    learner: str, pairs: Pairs, start: Linear, features: Floats, groups: Ints, seed: int
) -> tuple[Trees, Floats]:
    """Fit trees on the static `features`. Their logits are out of fold, as they fit their own rows too well."""

    def fit(decisions: np.ndarray) -> Trees:
        kept = decisions[pairs.decisions]
        own = pairs.features[:, kept]
        rows, fit_library = own[: features.shape[1]].T, _LIBRARIES[learner][0]
        return Trees(learner, fit_library(rows, pairs.labels[kept], pairs.weights[kept], start.logits(own), seed))

    logits = np.zeros((len(features), features.shape[2]), np.float32)
    for held_out in inner_folds(groups):
        logits[held_out] = fit(~held_out).logits(features[held_out])
    return fit(np.ones(len(features), bool)), logits
