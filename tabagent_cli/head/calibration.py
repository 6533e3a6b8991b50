"""Turn scores into probabilities, and those into whether to defer and how long a shortlist to give."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tabagent_cli.decisions import Kind, inner_folds
from tabagent_cli.head.learner import Linear, fit_logistic, sigmoid
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.head.sparse import LOWEST_SCORE, Floats, Ints, Mask, Offers, constant

MIN_GROUPS = 3
"""With fewer groups, single decisions are held out in place of whole groups."""
GATE_PENALTY = 60.0
FIRST_RANK_WEIGHT = 3
CALIBRATED_RANKS = 10
UNFAMILIAR_SHARE = 0.02
"""A request defers if it is further from all training requests than all but this share of held-out ones were."""

_FLOOR, _ZERO, _LEAST_RIVALS = constant(LOWEST_SCORE), constant(0), constant(1e-3)


class Ranking(NamedTuple):
    """A row per query, best candidate first. Those that are not on offer come last."""

    order: Ints
    probabilities: NDArray[np.float64]
    confidence: list[float]
    """The probability that the first candidate is right."""


class HeldOut(NamedTuple):
    """Training decisions, scored without their own groups."""

    features: Floats
    scores: Floats
    labels: Floats
    offers: Offers
    familiarity: Floats
    groups: Ints


@dataclass(slots=True)
class Calibrator:
    kind: Kind
    calibration: Linear
    gate: Linear
    min_confidence: float
    min_familiarity: float
    min_shortlisted: float

    @classmethod
    def fit(cls, held: HeldOut, label_free: Mask, kind: Kind, settings: HeadSettings) -> Self:
        """`label_free` marks the features that no training label went into."""
        order, views = _ranked_views(held.scores, held.offers)
        labels, offered = np.take_along_axis(held.labels, order, 1), np.take_along_axis(held.offers.offered, order, 1)
        rows, ranks = offered[:, :CALIBRATED_RANKS].nonzero()
        calibration = fit_logistic(
            views[rows, :, ranks].T,
            labels[rows, ranks],
            np.where(ranks, 1, FIRST_RANK_WEIGHT),
            guess=[1, 1, 0],
            low=[0.02, 0.02, 0],
        )
        right = first_is_right(labels, kind)
        signs = _signs(calibration.logits(views), held.familiarity, held.features, order)
        gate, confidence = _fit_gate(signs, label_free, right, held.groups)
        calibrator = cls(kind, calibration, gate, 0.0, float(np.quantile(held.familiarity, UNFAMILIAR_SHARE)), 0.0)

        familiar = ~calibrator.is_unfamiliar(held.familiarity)
        # Errors within a group are alike but not the same, so the margin lies between one error and a whole group.
        margin = (len(right) / len(np.unique(held.groups))) ** 0.5
        calibrator.min_confidence = _confidence_for_risk(confidence[familiar], right[familiar], margin, settings.risk)
        ranking = calibrator.rank(held.features, held.scores, held.offers, held.familiarity)
        weakest_needed = np.where(labels > 0, ranking.probabilities, 1).min(axis=1)
        needs = labels.any(axis=1)
        calibrator.min_shortlisted = _threshold_for_coverage(
            weakest_needed[needs], held.groups[needs], settings.coverage
        )
        return calibrator

    def rank(self, features: Floats, scores: Floats, offers: Offers, familiarity: Floats) -> Ranking:
        order, views = _ranked_views(scores, offers)
        logits = self.calibration.logits(views)
        probabilities = sigmoid(logits)
        if self.kind is Kind.SINGLE_CLASS:
            probabilities *= np.take_along_axis(offers.offered, order, 1)
            probabilities /= probabilities.sum(axis=1, keepdims=True)
        gate_logits = self.gate.logits(_signs(logits, familiarity, features, order)).tolist()
        return Ranking(order, probabilities, [0.5 + 0.5 * math.tanh(logit / 2) for logit in gate_logits])

    def defers(self, confidence: float, familiarity: float) -> bool:
        return confidence < self.min_confidence or self.is_unfamiliar(familiarity)

    def is_unfamiliar(self, familiarity: Any) -> Any:
        """Of one request or an array of them."""
        return familiarity < self.min_familiarity

    def answer_length(self, probabilities: NDArray) -> int:
        """How many of one query's candidates make the answer when no number is asked for."""
        if self.kind in (Kind.SINGLE_CLASS, Kind.POLICY):
            return 1
        least = self.min_shortlisted if self.kind is Kind.RANKING else 0.5
        return max(1, int(np.count_nonzero(probabilities >= least)))


def first_is_right(ranked_labels: Floats, kind: Kind) -> Mask:
    """It was chosen, or no arm earned more."""
    return ranked_labels[:, 0] >= (ranked_labels.max(axis=1) if kind is Kind.POLICY else 1)


def _ranked_views(scores: Floats, offers: Offers) -> tuple[Ints, Floats]:
    """Each score's part below 0 and its part above, so that calibration can bend, and its odds against its rivals."""
    ranked = np.minimum(np.maximum(scores, _FLOOR), offers.ceilings)
    order = (-ranked).argsort(axis=1, kind="stable")
    ranked.sort(axis=1)
    ranked = ranked[:, ::-1]
    behind = ranked - ranked[:, :1]
    shares = np.exp(behind)
    odds = behind - np.log(np.add.reduce(shares, axis=1, keepdims=True) - shares + _LEAST_RIVALS)
    views = np.concatenate((np.minimum(ranked, _ZERO), np.maximum(ranked, _ZERO), odds), axis=1)
    return order, views.reshape(len(scores), 3, -1)


def _signs(logits: Floats, familiarity: Floats, features: Floats, order: Ints) -> Floats:
    """Of a right first choice: its own logit, its lead over the second, a familiar request, and its features."""
    signs = np.empty((3 + features.shape[1], len(order)), np.float32)
    for row, (top, familiar) in enumerate(zip(logits[:, :2].tolist(), familiarity.tolist(), strict=True)):
        signs[:3, row] = top[0], min(top[0] - top[-1], 8), familiar
        signs[3:, row] = features[row, :, order.item(row, 0)]
    return signs


def _fit_gate(signs: Floats, label_free: Mask, right: Mask, groups: Ints) -> tuple[Linear, NDArray]:
    """The gate, and its out-of-fold confidences: on its own rows it would promise a lower risk than it keeps."""
    # Leaving a group out lowers its own choices' scores, so a negative weight on those would read the label.
    low = np.append(np.zeros(len(signs) - len(label_free)), np.where(label_free, -np.inf, 0))
    guess = np.arange(len(signs)) == 0

    def fit(rows: Mask) -> Linear:
        return fit_logistic(signs[:, rows], right[rows], np.ones(rows.sum()), guess, low, strength=GATE_PENALTY)

    confidence = np.zeros(len(right))
    for held_out in inner_folds(groups):
        confidence[held_out] = sigmoid(fit(~held_out).logits(signs[:, held_out]))
    return fit(np.ones(len(right), bool)), confidence


def _confidence_for_risk(confidence: NDArray, right: Mask, margin: float, risk: float) -> float:
    """The lowest threshold at which the kept decisions, plus `margin` errors for safety, stay within the risk."""
    order = np.argsort(-confidence, kind="stable")
    risks = (np.cumsum(~right[order]) + margin) / (np.arange(1, len(order) + 1) + margin)
    last_of_ties = np.append(np.diff(confidence[order]) < 0, True)
    allowed = ((risks <= risk) & last_of_ties).nonzero()[0]
    return float(confidence[order[allowed[-1]]]) if len(allowed) else 2.0


def _threshold_for_coverage(weakest_needed: NDArray, groups: Ints, coverage: float) -> float:
    """Conformal risk control with the group as the unit. Too few groups give 0, which keeps every candidate."""
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    allowed_misses = (1 - coverage) * (len(sizes) + 1) - 1
    if allowed_misses < 0:
        return 0.0
    order = np.argsort(weakest_needed, kind="stable")
    missed = np.cumsum(1 / sizes[group_of[order]])
    return float(weakest_needed[order[missed[:-1].searchsorted(allowed_misses, side="right")]])


def measure_quality(calibrator: Calibrator, held: HeldOut) -> dict[str, float]:
    """The thresholds were fitted on these same decisions, so `tabagent eval` is the independent check."""
    ranking = calibrator.rank(held.features, held.scores, held.offers, held.familiarity)
    labels = np.take_along_axis(held.labels, ranking.order, 1)
    lengths = np.minimum(list(map(calibrator.answer_length, ranking.probabilities)), held.offers.sizes)
    deferred = list(map(calibrator.defers, ranking.confidence, held.familiarity.tolist()))
    return {
        "decisions": len(labels),
        "groups": len(np.unique(held.groups)),
        "first_choice_right": float(first_is_right(labels, calibrator.kind).mean()),
        "brier_score": float(((ranking.probabilities - labels) ** 2).sum(axis=1).mean()),
        "deferred": float(np.mean(deferred)),
        "mean_answer_length": float(lengths.mean()),
    }
