"""The paper's metrics. Tied scores count as their expectation under a random order.

A metric gives each decision a value, or named parts where the whole is not a mean (macro-F1, headroom). Either
adds up over decisions, so stored values are enough to compute any slice or resample.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.decisions import Kind

Floats = NDArray[np.float64]
Value = float | dict[str, float]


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
    """The probability that each candidate is among the best k."""
    if k >= len(scores):
        return np.ones(len(scores))
    cut = np.partition(scores, -k)[-k]
    above, tied = scores > cut, scores == cut
    return above + tied * ((k - above.sum()) / tied.sum())


def _recall_at(k: int, scored: Scored) -> float:
    return float(top_shares(scored.scores, k) @ scored.labels / scored.labels.sum())


def _p_at_r(scored: Scored) -> float:
    return _recall_at(int(scored.labels.sum()), scored)


def _label_of_best(scored: Scored) -> float:
    return float(top_shares(scored.scores, 1) @ scored.labels)


def _cost_of_best(scored: Scored) -> float:
    if scored.costs is None:
        raise TabAgentError("the metric 'cost' needs 'costs' in every decision")
    return float(top_shares(scored.scores, 1) @ scored.costs)


def _of_answer(formula: Callable[[float, float, float, int], float], scored: Scored) -> float:
    """A multi-label answer is every candidate at 0.5 or above, or else the best one."""
    passing = scored.scores >= 0.5
    answer = passing.astype(float) if passing.any() else top_shares(scored.scores, 1)
    return formula(float(answer @ scored.labels), answer.sum(), scored.labels.sum(), len(answer))


_precision = partial(_of_answer, lambda hits, answered, right, offered: hits / answered)
_recall = partial(_of_answer, lambda hits, answered, right, offered: hits / right)
_f1 = partial(_of_answer, lambda hits, answered, right, offered: 2 * hits / (answered + right))
_agreement = partial(_of_answer, lambda hits, answered, right, offered: 1 - (answered + right - 2 * hits) / offered)


def _class_counts(scored: Scored) -> Value:
    """By class number: its hits, and its mentions as the answer or as the truth."""
    answer = top_shares(scored.scores, 1)
    counts = {"hits": answer * scored.labels, "mentions": answer + scored.labels}
    return {f"{name}:{scored.columns[at]}": count[at] for name, count in counts.items() for at in count.nonzero()[0]}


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
    if name in _METRICS[kind]:
        return _METRICS[kind][name]
    known = list(_METRICS[kind])
    if kind is not Kind.POLICY:
        if match := re.fullmatch(r"recall_at_([1-9]\d{0,8})", name):
            return Metric(f"Recall@{match[1]}", partial(_recall_at, int(match[1])))
        known.append("recall_at_9")
    raise TabAgentError(f"a {kind} decision has no metric {name!r}{suggestion(name, known)}")
