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
from tabagent_cli.head.features import SCORES, FeatureLayout
from tabagent_cli.head.settings import Ingredient
from tabagent_cli.head.sparse import Floats, Ints, Mask, constant

PENALTY = 4.0

_MOST_LOGIT, _ONE = constant(500), constant(1, np.float64)


@dataclass(slots=True)
class Linear:
    weights: Floats
    bias: Floats

    def logits(self, features: Floats) -> Floats:
        """The features run along the last axis but one."""
        return self.weights @ features + self.bias


def fit_logistic(
    features: Floats,
    labels: NDArray,
    weights: NDArray,
    guess: ArrayLike,
    low: ArrayLike,
    high: ArrayLike = np.inf,
    strength: float = PENALTY,
) -> Linear:
    """`features` has a row per feature, and labels lie between 0 and 1. The guess and bounds are in features' units."""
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

    bounds = Bounds(np.append(np.multiply(low, scale), [-np.inf]), np.append(np.multiply(high, scale), [np.inf]))
    found = minimize(loss_and_slope, centre, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-5}).x
    return Linear(
        (found[:-1] / scale).astype(np.float32), np.array([found[-1] - found[:-1] / scale @ mean], np.float32)
    )


def sigmoid(logits: NDArray) -> NDArray[np.float64]:
    odds = np.exp(np.minimum(logits, _MOST_LOGIT), dtype=float)
    return odds / (odds + _ONE)


HARD_NEGATIVES = 20
RANDOM_NEGATIVES = 12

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


def left_out(layout: FeatureLayout, without: Sequence[Ingredient]) -> Mask:
    return layout.where(lambda trait: not set(without).isdisjoint(trait.ingredients))


def sample_pairs(
    features: Floats, layout: FeatureLayout, labels: Floats, offered: Mask, weights: Floats, random: np.random.Generator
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


def fit_linear(pairs: Pairs, layout: FeatureLayout, used: Mask) -> Linear:
    """A logistic regression on the features that are `used`; the rest get no weight."""
    trusted = layout.within(layout.standard_request_matches)
    trusted |= layout.within(layout.standard) & layout.named(["ridge", "vote"])
    low = np.where(layout.where(lambda trait: trait.either_sign), -np.inf, _LEAST * trusted)
    high = np.where(layout.named(["fresh"]), _MOST_FOR_FRESH, np.inf)
    used = used & (trusted | (np.ptp(pairs.features, axis=1) > 0))
    fitted = fit_logistic(
        pairs.features[used], pairs.labels, pairs.weights, (_GUESS * trusted)[used], low[used], high[used]
    )
    weights = np.zeros(len(used), np.float32)
    weights[used] = fitted.weights
    return Linear(weights, fitted.bias)


def fit_policy(
    pairs: Pairs, layout: FeatureLayout, used: Mask, earned: Callable[[Linear], Floats], groups: Ints
) -> Linear:
    """Start from the best fixed arm, and take on more features only for a gain of two standard errors in reward."""
    remembered, same_for_all_arms = layout.named(["prior", "ridge", "vote"]), layout.within(layout.raw)
    best = fit_linear(pairs, layout, used & remembered & (same_for_all_arms | layout.named(["prior"])))
    for features in (used & layout.named(["prior", "vote"]), used & remembered, used):
        richer = fit_linear(pairs, layout, features)
        gains = earned(richer) - earned(best)
        if gains.sum() > 2 * cluster_error(gains, groups):
            best = richer
    return best


ROUNDS = 60
RATE = 0.04

Predict = Callable[[Floats], np.ndarray]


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
        """What to add to the linear learner's scores."""
        rows = features.transpose(0, 2, 1).reshape(-1, features.shape[1])
        return self._predict(rows).astype(np.float32).reshape(len(features), -1)


def fit_trees(
    learner: str, pairs: Pairs, start: Linear, features: Floats, groups: Ints, seed: int
) -> tuple[Trees, Floats]:
    """The trees, and their out-of-fold logits for `features`: they fit their own rows too well for calibration."""

    def fit(decisions: np.ndarray) -> Trees:
        kept = decisions[pairs.decisions]
        own = pairs.features[:, kept]
        return Trees(
            learner, _LIBRARIES[learner][0](own.T, pairs.labels[kept], pairs.weights[kept], start.logits(own), seed)
        )

    logits = np.zeros((len(features), features.shape[2]), np.float32)
    for held_out in inner_folds(groups):
        logits[held_out] = fit(~held_out).logits(features[held_out])
    return fit(np.ones(len(features), bool)), logits
