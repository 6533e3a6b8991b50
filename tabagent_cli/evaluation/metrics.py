"""The paper's metrics, and the standard ones of ranking. Tied scores count as their expectation under a random order.

A metric gives each decision a value, or named parts where the whole is not a mean (macro-F1, headroom). Either
adds up over decisions, so stored values are enough to compute any slice or resample.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.decisions import Kind

Floats = NDArray[np.float64]
Value = float | dict[str, float]

UNRANKED = -np.inf
"""The score of a candidate that a run file does not list. It is never among the best k."""


class Scored(NamedTuple):
    """One held-out decision, with an entry per offered candidate."""

    scores: Floats
    labels: Floats
    columns: NDArray[np.int_]
    """Each candidate's place in the catalog."""
    costs: Floats | None = None


def _mean(totals: Floats, counts: Floats, parts: Sequence[str]) -> Floats:
    return totals[:, 0] / counts


@dataclass(frozen=True)
class Metric:
    title: str
    measure: Callable[[Scored], Value]
    combine: Callable[[Floats, Floats, Sequence[str]], Floats] = _mean
    """From each sample's summed parts and its number of decisions to that sample's value."""
    scale: float = 100


def top_shares(scores: Floats, k: int) -> Floats:
    """Return the probability that each candidate is among the best k."""
    cut = np.partition(scores, -k)[-k] if k < len(scores) else UNRANKED
    if cut == UNRANKED:
        return (scores > cut).astype(float)
    above, tied = scores > cut, scores == cut
    return np.where(tied, (k - np.count_nonzero(above)) / np.count_nonzero(tied), above)


def _recall_at(k: int, scored: Scored) -> float:
    return float(top_shares(scored.scores, k) @ scored.labels) / int(np.count_nonzero(scored.labels))


def _p_at_r(scored: Scored) -> float:
    return _recall_at(int(np.count_nonzero(scored.labels)), scored)


def _label_of_best(scored: Scored) -> float:
    return float(top_shares(scored.scores, 1) @ scored.labels)


def _cost_of_best(scored: Scored) -> float:
    if scored.costs is None:
        raise TabAgentError("the metric 'cost' needs 'costs' in every decision")
    return float(top_shares(scored.scores, 1) @ scored.costs)


def _of_answer(formula: Callable[[float, float, float, int], float], scored: Scored) -> float:
    """Measure a multi-label answer, which is every candidate at 0.5 or above, or else the best one."""
    passing = scored.scores >= 0.5
    answer = passing.astype(float) if passing.any() else top_shares(scored.scores, 1)
    return formula(float(answer @ scored.labels), float(answer.sum()), float(scored.labels.sum()), len(answer))


_precision = partial(_of_answer, lambda hits, answered, right, offered: hits / max(answered, 1e-9))
_recall = partial(_of_answer, lambda hits, answered, right, offered: hits / right)
_f1 = partial(_of_answer, lambda hits, answered, right, offered: 2 * hits / (answered + right))
_agreement = partial(_of_answer, lambda hits, answered, right, offered: 1 - (answered + right - 2 * hits) / offered)


def _class_counts(scored: Scored) -> Value:
    """Count, by class number, its hits and its mentions as the answer or as the truth."""
    answer = top_shares(scored.scores, 1)
    parts: dict[str, float] = {}
    for name, counts in (("hits", answer * scored.labels), ("mentions", answer + scored.labels)):
        at = counts.nonzero()[0]
        parts.update(
            zip([f"{name}:{column}" for column in scored.columns[at].tolist()], counts[at].tolist(), strict=True)
        )
    return parts


def _macro_f1(totals: Floats, counts: Floats, parts: Sequence[str]) -> Floats:
    column = dict(zip(parts, totals.T, strict=True))
    classes = [part.removeprefix("mentions:") for part in parts if part.startswith("mentions:")]
    mentions = np.array([column[f"mentions:{name}"] for name in classes])
    hits = np.array([column.get(f"hits:{name}", 0 * counts) for name in classes])
    present = mentions > 1e-9
    return (2 * hits / np.where(present, mentions, np.inf)).sum(axis=0) / present.sum(axis=0)


def _headroom(measure: Callable[[Scored], float]) -> Metric:
    def parts(scored: Scored) -> Value:
        chance = measure(scored._replace(scores=np.zeros(len(scored.scores))))
        return {"gain": measure(scored) - chance, "room": measure(scored._replace(scores=scored.labels)) - chance}

    def gain_over_room(totals: Floats, counts: Floats, parts: Sequence[str]) -> Floats:
        gain, room = totals.T
        return gain / np.where(room > 1e-9, room, np.nan)

    return Metric("Headroom", parts, gain_over_room)


def _hits_by_score(scored: Scored) -> Iterator[tuple[int, int, int]]:
    """For each score that a right candidate has, best first: how many candidates beat it, share it, and are right."""
    right, hits = np.unique(scored.scores[(scored.labels > 0) & (scored.scores > UNRANKED)], return_counts=True)
    for score, count in zip(right[::-1], hits[::-1], strict=True):
        yield int(np.count_nonzero(scored.scores > score)), int(np.count_nonzero(scored.scores == score)), int(count)


def _ndcg_at(k: int, scored: Scored) -> float:
    discounts = 1 / np.log2(np.arange(min(k, len(scored.scores))) + 2)
    gain = sum(hits / tied * discounts[above : above + tied].sum() for above, tied, hits in _hits_by_score(scored))
    return float(gain / discounts[: int(scored.labels.sum())].sum())


def _reciprocal_rank(scored: Scored) -> float:
    for above, tied, hits in _hits_by_score(scored):
        places = np.arange(tied - hits + 1)
        hit_here = hits / (tied - places)  # If no earlier place of the tie had one.
        none_before = np.cumprod(np.append(1, 1 - hit_here[:-1]))
        return float((none_before * hit_here / (above + places + 1)).sum())
    return 0.0


def _average_precision(scored: Scored) -> float:
    total, hits_above = 0.0, 0
    for above, tied, hits in _hits_by_score(scored):
        places = np.arange(tied)
        # Given a hit at one place of the tie, its other hits are spread evenly over the other places.
        hits_so_far = hits_above + 1 + places * (hits - 1) / max(tied - 1, 1)
        total += hits / tied * (hits_so_far / (above + places + 1)).sum()
        hits_above += hits
    return float(total / scored.labels.sum())


def _auc(scored: Scored) -> Value:
    """Return the share of pairs of a right and a wrong candidate that are in order. A tie counts half."""
    right, wrong = scored.scores[scored.labels > 0], np.sort(scored.scores[scored.labels == 0])
    if not len(wrong):
        return {"undefined": 1.0}
    return float((wrong.searchsorted(right, "left") + wrong.searchsorted(right, "right")).mean() / (2 * len(wrong)))


def _mean_where_defined(totals: Floats, counts: Floats, parts: Sequence[str]) -> Floats:
    column = dict(zip(parts, totals.T, strict=True))
    return column.get("", 0 * counts) / (counts - column.get("undefined", 0))


_OF_RANKS = {
    "mrr": Metric("MRR", _reciprocal_rank),
    "map": Metric("MAP", _average_precision),
    "auc": Metric("AUC", _auc, _mean_where_defined),
}
_AT_K = {"recall": ("Recall", _recall_at), "ndcg": ("nDCG", _ndcg_at)}
"""These two tables hold for every kind of decision that has right ids, which is all but a policy."""
_P_AT_R = Metric("P@R", _p_at_r)
_METRICS = {
    Kind.RANKING: {"p_at_r": _P_AT_R, "headroom": _headroom(_p_at_r)},
    Kind.MULTI_LABEL: {
        "macro_f1": Metric("Macro-F1", _f1),
        "precision": Metric("Precision", _precision),
        "recall": Metric("Recall", _recall),
        "accuracy": Metric("Accuracy", _agreement),
        "p_at_r": _P_AT_R,
        "headroom": _headroom(_f1),
    },
    Kind.SINGLE_CLASS: {
        "macro_f1": Metric("Macro-F1", _class_counts, _macro_f1),
        "accuracy": Metric("Accuracy", _label_of_best),
        "p_at_r": _P_AT_R,
        "headroom": _headroom(_label_of_best),
    },
    Kind.POLICY: {
        "route_at_1": Metric("Route@1", _label_of_best),
        "headroom": _headroom(_label_of_best),
        "cost": Metric("Cost", _cost_of_best, scale=1),
    },
}
DEFAULT_METRICS = {
    Kind.RANKING: ("p_at_r", "recall_at_3", "recall_at_9"),
    Kind.MULTI_LABEL: ("macro_f1", "precision", "recall"),
    Kind.SINGLE_CLASS: ("macro_f1", "accuracy"),
    Kind.POLICY: ("route_at_1", "headroom"),
}


def metric_named(name: str, kind: Kind) -> Metric:
    fixed, at_k = (_METRICS[kind], {}) if kind is Kind.POLICY else (_METRICS[kind] | _OF_RANKS, _AT_K)
    if name in fixed:
        return fixed[name]
    if (match := re.fullmatch(r"(\w+)_at_([1-9]\d{0,8})", name)) and match[1] in at_k:
        title, measure = at_k[match[1]]
        return Metric(f"{title}@{match[2]}", partial(measure, int(match[2])))
    known = [*fixed, *(f"{prefix}_at_9" for prefix in at_k)]
    raise TabAgentError(f"a {kind} decision has no metric {name!r}{suggestion(name, known)}")
