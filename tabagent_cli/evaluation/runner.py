"""Cross-validation. Only this module splits, and what it hands to `score` carries no label.

Assign whole groups to folds.
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.decisions import Decision, DecisionSet, Kind, Method
from tabagent_cli.evaluation.config import FoldSettings
from tabagent_cli.evaluation.metrics import Floats, Metric, Scored, Value


def fold_of_groups(decision_set: DecisionSet, settings: FoldSettings) -> dict[str, int]:
    """A group with nothing to score has no fold: it only ever trains."""
    if settings.pinned and any(decision.fold is not None for decision in decision_set.decisions):
        return _pinned(decision_set)
    decisions = decision_set.scored
    names, groups = np.unique([decision.group for decision in decisions], return_inverse=True)
    if len(names) < settings.count:
        raise TabAgentError(
            f"{settings.count} folds need at least {settings.count} groups with a labelled decision among two or more"
            f" candidates, and there are {len(names)}; add groups"
            + (f", or use --set folds.count={len(names)}" if len(names) > 1 else "")
        )
    strata = _strata(decisions, decision_set.kind) if settings.stratify else np.zeros(len(decisions), int)
    # The splitters go by size and then by number, so renumbering the groups is what shuffles them.
    shuffled = np.random.RandomState(settings.seed).permutation(len(names))[groups]
    return {
        decisions[row].group: fold
        for fold, held_out in enumerate(_split(strata, shuffled, settings.count))
        for row in held_out
    }


def is_scored(decision: Decision) -> bool:
    return bool(decision.labels) and not decision.synthetic


def _split(strata: NDArray[np.int_], groups: NDArray[np.int_], count: int) -> list[NDArray[np.int_]]:
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

    can_stratify = strata.any() and np.bincount(strata).max() >= count
    splitter = StratifiedGroupKFold(count) if can_stratify else GroupKFold(count)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # A rare stratum cannot be in every fold.
        return [held_out for _, held_out in splitter.split(groups, strata, groups)]


def _strata(decisions: Sequence[Decision], kind: Kind) -> NDArray[np.int_]:
    """The class of a single-class decision; else the slice and the decile of the number of right ids."""
    if kind is Kind.SINGLE_CLASS:
        keys = [min(decision.labels) for decision in decisions]
    else:
        sizes = [len(decision.labels) for decision in decisions]
        deciles = np.searchsorted(np.quantile(sizes, np.linspace(0.1, 0.9, 9)), sizes)
        keys = [f"{decile}/{decision.slice}" for decision, decile in zip(decisions, deciles, strict=True)]
    return np.unique(keys, return_inverse=True)[1]


def _pinned(decision_set: DecisionSet) -> dict[str, int]:
    advice = "; fix it, or make new folds with --set folds.pinned=false"
    folds: dict[str, int] = {}
    for decision in (decision for decision in decision_set.decisions if not decision.synthetic):
        if decision.fold is None:
            raise TabAgentError(f"decision {decision.id!r} has no 'fold', although others do{advice}")
        if folds.setdefault(decision.group, decision.fold) != decision.fold:
            raise TabAgentError(
                f"decision {decision.id!r} is pinned to fold {decision.fold}, but its group {decision.group!r} is"
                f" also in fold {folds[decision.group]}, which would leak{advice}"
            )
    if len({decision.fold for decision in decision_set.scored}) < 2:
        raise TabAgentError(f"the labelled decisions are pinned to fewer than two folds{advice}")
    return folds


PAIRS_AT_ONCE = 2_000_000
STORED_DIGITS = 8

Measures = dict[str, Value]


class HeldOut(NamedTuple):
    """A decision as scored by a method that was fitted without its fold."""

    decision: Decision
    scored: Scored
    method: Method


@dataclass(frozen=True)
class CrossValidation:
    decision_set: DecisionSet
    fold_of: Mapping[str, int]
    """By group."""
    metrics: Mapping[str, Metric]
    cost_weight: float = 0.0

    @property
    def scored(self) -> Sequence[Decision]:
        return self.decision_set.scored

    @cached_property
    def folds(self) -> list[int]:
        return sorted({self.fold_of[decision.group] for decision in self.scored})

    def run(
        self, makers: Sequence[Callable[[], Method]], after_fit: Callable[[], None] = lambda: None
    ) -> dict[str, Measures]:
        """Each decision's held-out measures by its id, averaged over the makers, of which there is one per seed."""
        return self.measures(self.held_out(makers, after_fit))

    def held_out(
        self, makers: Sequence[Callable[[], Method]], after_fit: Callable[[], None] = lambda: None
    ) -> Iterator[HeldOut]:
        for train, test in self.splits():
            for make in makers:
                yield from self.score(make().fit(train), train, test)
                after_fit()

    def score(self, fitted: Method, train: DecisionSet, test: list[Decision]) -> Iterator[HeldOut]:
        penalty = self._cost_penalty(train)
        for decision, scores in zip(test, self._scores(fitted, test), strict=True):
            yield HeldOut(decision, self._scored(decision, scores, penalty), fitted)

    def measures(self, held_out: Iterable[HeldOut]) -> dict[str, Measures]:
        measures: dict[str, list[Measures]] = defaultdict(list)
        for decision, scored, _ in held_out:
            measures[decision.id].append(self.measure(scored))
        return {name: averaged(per_seed) for name, per_seed in measures.items()}

    def oracle(self) -> dict[str, Measures]:
        no_penalty = np.zeros(len(self.decision_set.ids))
        perfect = {each.id: self._scored(each, self._spread(each, each.labels), no_penalty) for each in self.scored}
        return {name: averaged([self.measure(scored)]) for name, scored in perfect.items()}

    def splits(self) -> Iterator[tuple[DecisionSet, list[Decision]]]:
        return map(self.split, self.folds)

    def split(self, fold: int) -> tuple[DecisionSet, list[Decision]]:
        train = (decision for decision in self.decision_set.decisions if self.fold_of.get(decision.group) != fold)
        test = [decision for decision in self.scored if self.fold_of[decision.group] == fold]
        return self.decision_set.with_decisions(train), test

    def _scores(self, method: Method, test: list[Decision]) -> Iterator[np.ndarray]:
        step = max(1, PAIRS_AT_ONCE // len(self.decision_set.ids))
        for start in range(0, len(test), step):
            yield from method.score([decision.query for decision in test[start : start + step]])

    def _scored(self, decision: Decision, scores: np.ndarray, penalty: Floats) -> Scored:
        if not np.isfinite(scores).all():
            raise TabAgentError(f"decision {decision.id!r} got a score that is not a finite number")
        columns = self.decision_set.columns(decision.candidates)
        costs = None if decision.costs is None else self._spread(decision, decision.costs)
        return Scored(scores - penalty[columns], self._spread(decision, decision.labels), columns, costs)

    def measure(self, scored: Scored) -> Measures:
        return {name: metric.measure(scored) for name, metric in self.metrics.items()}

    def _spread(self, decision: Decision, by_id: Mapping[str, float]) -> Floats:
        dense = np.zeros(len(self.decision_set.ids))
        dense[self.decision_set.columns(list(by_id))] = list(by_id.values())
        return dense[self.decision_set.columns(decision.candidates)]

    def _cost_penalty(self, train: DecisionSet) -> Floats:
        """A decision's own costs are outcomes, so an arm is charged its mean cost in training."""
        if not self.cost_weight:
            return np.zeros(len(train.ids))
        paid: dict[str, list[float]] = defaultdict(list)
        for decision in train.decisions:
            for arm, cost in (decision.costs or {}).items():
                paid[arm].append(cost)
        if not paid:
            raise TabAgentError("cost_weight needs decisions with 'costs'")
        means = {arm: fmean(costs) for arm, costs in paid.items()}
        typical = fmean(means.values())
        return self.cost_weight * np.array([means.get(arm, typical) for arm in train.ids])


def averaged(per_seed: Sequence[Measures]) -> Measures:
    def mean(amounts: list[float]) -> float:
        return float(f"{fmean(amounts):.{STORED_DIGITS}g}")

    def mean_value(values: list) -> Value:
        if not isinstance(values[0], dict):
            return mean(values)
        return {part: mean([value.get(part, 0.0) for value in values]) for part in sorted(set().union(*values))}

    return {name: mean_value([measures[name] for measures in per_seed]) for name in per_seed[0]}
