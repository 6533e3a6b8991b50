"""Cross-validation. Only this module splits, and what it hands to `score` carries no label."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np

from tabagent_cli.decisions import Decision, DecisionSet, Method
from tabagent_cli.errors import TabAgentError
from tabagent_cli.evaluation.folds import is_scored
from tabagent_cli.evaluation.metrics import Floats, Metric, Scored, Value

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

    @cached_property
    def scored(self) -> list[Decision]:
        return [decision for decision in self.decision_set.decisions if is_scored(decision)]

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
