"""A small logistic regression whose weights have bounds, and shrink to a sensible guess when data is scarce."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tabagent_cli.head.sparse import Floats, Ints, Mask, constant

PENALTY = 4.0
INNER_FOLDS = 3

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


def inner_folds(groups: Ints) -> list[Mask]:
    """Which rows each fold holds out. Fewer groups make fewer folds, and a single group none."""
    fold_of = np.unique(groups, return_inverse=True)[1] % INNER_FOLDS
    return [fold_of == fold for fold in np.unique(fold_of)] if fold_of.any() else []


def sigmoid(logits: NDArray) -> NDArray[np.float64]:
    odds = np.exp(np.minimum(logits, _MOST_LOGIT), dtype=float)
    return odds / (odds + _ONE)
