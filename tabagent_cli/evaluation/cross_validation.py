"""Split a set into folds of whole groups, and score a method on each held-out fold.

Only this module splits, and what it hands to a method's `score` carries no label.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.reading import Settings
from tabagent_cli.decisions import Decision, DecisionSet, Kind, Method, Query, Scores
from tabagent_cli.evaluation.metrics import Floats, Metric, Scored, Value
from tabagent_cli.head.settings import Seed

PAIRS_AT_ONCE = 2_000_000
STORED_DIGITS = 8

Measures = dict[str, Value]
"""One decision's value of each metric."""


class FoldSettings(Settings):
    count: int = Field(default=5, ge=2)
    stratify: bool = False
    seed: Seed = 0
    pinned: bool = True
    """Whether to honour the folds that a set pins."""


def fold_of_groups(decision_set: DecisionSet, settings: FoldSettings) -> dict[str, int]:
    """Give each group its fold. A group with nothing to score has none, and only ever trains."""
    made_by = (getattr(decision, "made_by", None) for decision in decision_set.decisions if decision.synthetic)
    if kind := next((kind for kind in made_by if kind in ("allocation", "llm")), None):
        raise TabAgentError(
            f"this set's synthesis ({kind}) read decisions that would be held out, which would leak; use the original"
            f" set, and measure with -m tabagent-synth --set synth.kind={kind}"
        )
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
    # The splits go by size and then by number, so renumbering the groups is what shuffles them.
    shuffled = np.random.RandomState(settings.seed).permutation(len(names))
    strata = _strata(decisions, decision_set.kind) if settings.stratify else np.zeros(len(decisions), int)
    counts = np.zeros((len(names), strata.max() + 1))
    np.add.at(counts, (shuffled[groups], strata), 1)
    can_stratify = strata.any() and counts.sum(axis=0).max() >= settings.count
    folds = (_folds_by_strata if can_stratify else _folds_by_size)(counts, settings.count)
    return dict(zip(names.tolist(), folds[shuffled].tolist(), strict=True))


def _folds_by_size(counts: Floats, fold_count: int) -> NDArray[np.int_]:
    """Put each group, largest first, into the smallest fold. `counts` has the shape (groups, strata).

    This and the next function give the folds of `GroupKFold` and `StratifiedGroupKFold` in scikit-learn 1.9. They are
    written out because earlier releases order groups of equal size differently.
    """
    sizes, filled, folds = counts.sum(axis=1), np.zeros(fold_count), np.zeros(len(counts), int)
    for group in np.argsort(sizes, kind="stable")[::-1]:
        folds[group] = filled.argmin()
        filled[folds[group]] += sizes[group]
    return folds


def _folds_by_strata(counts: Floats, fold_count: int) -> NDArray[np.int_]:
    """Put each group, most lopsided first, where it spreads the strata most evenly; on a tie, the smaller fold."""
    totals, filled, folds = counts.sum(axis=0), np.zeros((fold_count, counts.shape[1])), np.zeros(len(counts), int)
    for group in np.argsort(-counts.std(axis=1), kind="stable"):
        if_added = filled + np.eye(fold_count)[:, :, None] * counts[group]  # (fold that takes it, folds, strata)
        spreads, sizes, best = (if_added / totals).std(axis=1).mean(axis=1), filled.sum(axis=1), 0
        for fold in range(1, fold_count):
            if spreads[fold] < spreads[best] or (
                sizes[fold] < sizes[best] and np.isclose(spreads[fold], spreads[best])
            ):
                best = fold
        folds[group] = best
        filled[best] += counts[group]
    return folds


def _strata(decisions: Sequence[Decision], kind: Kind) -> NDArray[np.int_]:
    """Number the decisions by their class if there is one, else by slice and decile of the number of right ids."""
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

    def splits(self) -> Iterator[tuple[DecisionSet, list[Decision]]]:
        return map(self.split, self.folds)

    def split(self, fold: int) -> tuple[DecisionSet, list[Decision]]:
        """Return the set to train on, and the decisions to score."""
        train = (decision for decision in self.decision_set.decisions if self.fold_of.get(decision.group) != fold)
        return self.decision_set.with_decisions(train), self.held_out_in(fold)

    def held_out_in(self, fold: int) -> list[Decision]:
        return [decision for decision in self.scored if self.fold_of[decision.group] == fold]

    def held_out(
        self, makers: Sequence[Callable[[], Method]], after_fit: Callable[[], None] = lambda: None
    ) -> Iterator[HeldOut]:
        for train, test in self.splits():
            for make in makers:
                yield from self.score(fitted(make(), train), train, test)
                after_fit()

    def score(self, method: Method, train: DecisionSet, test: Sequence[Decision]) -> Iterator[HeldOut]:
        for decision, scored in zip(test, self.labelled(self.ask(method, test), train, test), strict=True):
            yield HeldOut(decision, scored, method)

    def ask(self, method: Method, test: Sequence[Decision]) -> Iterator[Scores]:
        """Yield the method's scores of the candidates that each decision offers."""
        step = max(1, PAIRS_AT_ONCE // len(self.decision_set.ids))
        for start in range(0, len(test), step):
            queries = [decision.query for decision in test[start : start + step]]
            yield from checked_scores(method.score(queries), queries, self.decision_set, type(method).__name__)

    def labelled(self, scores: Iterable[Scores], train: DecisionSet, test: Sequence[Decision]) -> Iterator[Scored]:
        """Put the labels beside the scores, and charge each candidate its cost."""
        penalty = self._cost_penalty(train)
        for decision, row in zip(test, scores, strict=True):
            columns = self.decision_set.columns(decision.candidates)
            costs = None if decision.costs is None else self._in_order(decision.costs, decision)
            yield Scored(row - penalty[columns], self._in_order(decision.labels, decision), columns, costs)

    def measure(self, scored: Scored) -> Measures:
        return {name: metric.measure(scored) for name, metric in self.metrics.items()}

    def measures(self, held_out: Iterable[HeldOut]) -> dict[str, Measures]:
        """Return each decision's measures by its id, averaged over the seeds."""
        measures: dict[str, list[Measures]] = defaultdict(list)
        for decision, scored, _ in held_out:
            measures[decision.id].append(self.measure(scored))
        return {name: averaged(per_seed) for name, per_seed in measures.items()}

    def measures_of(self, scores_of: Callable[[Decision], Mapping[str, float]], others: float) -> dict[str, Measures]:
        """Measure scores that need no fit. They are given by candidate id, and any other candidate gets `others`."""
        rows = (self._in_order(scores_of(each), each, others) for each in self.scored)
        scored = replace(self, cost_weight=0).labelled(rows, self.decision_set, self.scored)
        return {each.id: averaged([self.measure(row)]) for each, row in zip(self.scored, scored, strict=True)}

    def oracle(self) -> dict[str, Measures]:
        return self.measures_of(lambda decision: decision.labels, others=0.0)

    def _in_order(self, by_id: Mapping[str, float], decision: Decision, others: float = 0.0) -> Floats:
        """Return a value for each candidate that the decision offers."""
        if decision.candidates:
            return np.array([by_id.get(name, others) for name in decision.candidates], float)
        dense = np.full(len(self.decision_set.ids), others)
        for name, value in by_id.items():
            dense[self.decision_set.column_of[name]] = value
        return dense

    def _cost_penalty(self, train: DecisionSet) -> Floats:
        """Price each arm at its mean cost in training, since a decision's own costs are outcomes."""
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


def fitted(method: Method, train: DecisionSet) -> Method:
    """Fit a method. Forgive a `fit` that returns nothing, or something else, such as the model inside it."""
    returned = method.fit(train)
    return returned if isinstance(returned, type(method)) else method


def checked_scores(given: Any, queries: Sequence[Query], catalog: DecisionSet, place: str) -> list[Scores]:
    """Return what a method's `score` gave as one array for each query, or say what is wrong with it."""
    wanted = "give a list with a row for each query, and in it one number for each candidate on offer"
    try:
        # A data frame would be read by its column names, and its array is read by rows.
        rows = [np.asarray(row) for row in (given.to_numpy() if hasattr(given, "to_numpy") else given)]
    except (TypeError, ValueError, RuntimeError):
        raise TabAgentError(f"{place}: score returned a {type(given).__name__}; {wanted}") from None
    if len(rows) != len(queries):
        raise TabAgentError(f"{place}: score returned {len(rows)} rows for {len(queries)} queries; {wanted}")
    for row, query in zip(rows, queries, strict=True):
        if row.dtype.kind not in "biuf":  # Booleans, integers and floats.
            raise TabAgentError(f"{place}: score returned something other than numbers; {wanted}")
        if row.shape != (offered := len(catalog.offered(query)),):
            raise TabAgentError(
                f"{place}: score returned the shape {row.shape} for a query that offers {offered} candidates; give one"
                " number for each of query.candidates, or for each of train.candidates where that is None"
            )
        if not np.isfinite(row).all():
            raise TabAgentError(f"{place}: score returned NaN or infinity, and each score must be a finite number")
    return rows


def averaged(per_seed: Sequence[Measures]) -> Measures:
    """Average one decision's measures over the seeds, to the digits that are stored."""

    def mean_value(values: list) -> Value:
        if not isinstance(values[0], dict):
            return _stored(fmean(values))
        if len(values) == 1:  # The usual case, and a tie gives a part for every class.
            return {part: _stored(amount) for part, amount in sorted(values[0].items())}
        parts = sorted(set().union(*values))
        return {part: _stored(fmean([value.get(part, 0.0) for value in values])) for part in parts}

    return {name: mean_value([measures[name] for measures in per_seed]) for name in per_seed[0]}


@lru_cache(maxsize=4096)
def _stored(amount: float) -> float:
    return float(f"{amount:.{STORED_DIGITS}g}")
