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
RISK_CONFIDENCE = 0.9
"""How sure a head must be, from its held-out groups, that a threshold keeps the risk."""
CATALOG_CALIBRATION, CATALOG_BIAS = (5.57, 0.11, 0.49), -0.79
"""For a head that has seen no decision, from `scripts/fit_catalog_weights.py`."""
NEVER = 2.0
"""A confidence that no answer reaches."""
GATE_PENALTY = 60.0
FIRST_RANK_WEIGHT = 3
CALIBRATED_RANKS = 10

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
    """The calibration of scores, the gate that estimates whether a first choice is right, and the thresholds."""

    kind: Kind
    calibration: Linear
    gate: Linear
    min_confidence: float
    min_familiarity: float
    min_shortlisted: float

    @classmethod
    def unmeasured(cls, kind: Kind, features: int) -> Self:
        """Make one that promises nothing: it always defers, and its shortlist holds every candidate."""
        calibration = Linear(np.array(CATALOG_CALIBRATION, np.float32), np.array([CATALOG_BIAS], np.float32))
        gate = Linear(np.eye(1, 3 + features, dtype=np.float32)[0], np.zeros(1, np.float32))
        return cls(kind, calibration, gate, NEVER, -1e9, 0.0)

    @classmethod
    def fit(cls, held: HeldOut, label_free: Mask, kind: Kind, settings: HeadSettings) -> Self:
        """Fit to held-out scores. `label_free` marks the features that no training label went into."""
        order, views = ranked_views(held.scores, held.offers)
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
        calibrator = cls(kind, calibration, gate, 0.0, float(np.quantile(held.familiarity, settings.unfamiliar)), 0.0)

        familiar = ~calibrator.is_unfamiliar(held.familiarity)
        calibrator.min_confidence = _confidence_for_risk(
            confidence[familiar], right[familiar], held.groups[familiar], settings.risk
        )
        ranking = calibrator.rank(held.features, held.scores, held.offers, held.familiarity)
        weakest_needed = np.where(labels > 0, ranking.probabilities, 1).min(axis=1)
        needs = labels.any(axis=1)
        calibrator.min_shortlisted = _threshold_for_coverage(
            weakest_needed[needs], held.groups[needs], settings.coverage
        )
        return calibrator

    def rank(self, features: Floats, scores: Floats, offers: Offers, familiarity: Floats) -> Ranking:
        order, views = ranked_views(scores, offers)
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
        """Judge one request, or an array of them."""
        return familiarity < self.min_familiarity

    def answer_length(self, probabilities: NDArray) -> int:
        """Count how many of one query's candidates make the answer when no number is asked for."""
        if self.kind in (Kind.SINGLE_CLASS, Kind.POLICY):
            return 1
        least = self.min_shortlisted if self.kind is Kind.RANKING else 0.5
        return max(1, int(np.count_nonzero(probabilities >= least)))


def first_is_right(ranked_labels: Floats, kind: Kind) -> Mask:
    """Tell for each decision whether its first candidate was chosen, or no arm earned more."""
    return ranked_labels[:, 0] >= (ranked_labels.max(axis=1) if kind is Kind.POLICY else 1)


def ranked_views(scores: Floats, offers: Offers) -> tuple[Ints, Floats]:
    """Sort each query's scores. Return the order, and an array of queries by 3 by ranks.

    The three are a score's part below 0 and its part above, so that calibration can bend, and its odds against rivals.
    """
    negated = -np.minimum(np.maximum(scores, _FLOOR), offers.ceilings)
    order = negated.argsort(axis=1, kind="stable")
    negated.sort(axis=1)
    ranked = -negated
    behind = ranked - ranked[:, :1]
    shares = np.exp(behind)
    odds = behind - np.log(np.add.reduce(shares, axis=1, keepdims=True) - shares + _LEAST_RIVALS)
    views = np.concatenate((np.minimum(ranked, _ZERO), np.maximum(ranked, _ZERO), odds), axis=1)
    return order, views.reshape(len(scores), 3, -1)


def _signs(logits: Floats, familiarity: Floats, features: Floats, order: Ints) -> Floats:
    """Gather the gate's inputs by queries: the first choice's logit, its lead, the familiarity, and its features."""
    signs = np.empty((3 + features.shape[1], len(order)), np.float32)
    for row, (top, familiar) in enumerate(zip(logits[:, :2].tolist(), familiarity.tolist(), strict=True)):
        signs[:3, row] = top[0], min(top[0] - top[-1], 8), familiar
        signs[3:, row] = features[row, :, order.item(row, 0)]
    return signs


def _fit_gate(signs: Floats, label_free: Mask, right: Mask, groups: Ints) -> tuple[Linear, NDArray]:
    """Fit the gate. Its confidences are out of fold: on its own rows it would promise a lower risk than it keeps."""
    # Leaving a group out lowers its own choices' scores, so a negative weight on those would read the label.
    low = np.append(np.zeros(len(signs) - len(label_free)), np.where(label_free, -np.inf, 0))
    guess = np.arange(len(signs)) == 0

    def fit(rows: Mask) -> Linear:
        return fit_logistic(signs[:, rows], right[rows], np.ones(rows.sum()), guess, low, strength=GATE_PENALTY)

    confidence = np.zeros(len(right))
    for held_out in inner_folds(groups):
        confidence[held_out] = sigmoid(fit(~held_out).logits(signs[:, held_out]))
    return fit(np.ones(len(right), bool)), confidence


def _confidence_for_risk(confidence: NDArray, right: Mask, groups: Ints, risk: float) -> float:
    """Find the lowest threshold at which an upper bound on the kept decisions' risk is within `risk`.

    The bound is Clopper and Pearson's. It takes all decisions of a group to be right or wrong together, so that they
    count as Kish's effective sample size.
    """
    from scipy.special import betaincinv

    order = np.argsort(-confidence, kind="stable")
    kept, by_group = np.arange(1, len(order) + 1), np.argsort(groups[order], kind="stable")
    earlier = np.empty(len(order))  # Of the same group, among the more confident decisions.
    earlier[by_group] = kept - 1 - groups[order][by_group].searchsorted(groups[order][by_group])
    effective = kept**2 / np.cumsum(2 * earlier + 1)
    errors = effective * np.cumsum(~right[order]) / kept
    bounds = betaincinv(errors + 1, effective - errors + 1e-9, RISK_CONFIDENCE)
    last_of_ties = np.append(np.diff(confidence[order]) < 0, True)
    allowed = ((bounds <= risk) & last_of_ties).nonzero()[0]
    return float(confidence[order[allowed[-1]]]) if len(allowed) else NEVER


def _threshold_for_coverage(weakest_needed: NDArray, groups: Ints, coverage: float) -> float:
    """Apply conformal risk control with the group as the unit. Too few groups give 0, which keeps every candidate."""
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    allowed_misses = (1 - coverage) * (len(sizes) + 1) - 1
    if allowed_misses < 0:
        return 0.0
    order = np.argsort(weakest_needed, kind="stable")
    missed = np.cumsum(1 / sizes[group_of[order]])
    return float(weakest_needed[order[missed[:-1].searchsorted(allowed_misses, side="right")]])


def measure_quality(calibrator: Calibrator, held: HeldOut) -> dict[str, float]:
    """Summarise the held-out answers. The thresholds were fitted on these, so `eval` is the independent check."""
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
