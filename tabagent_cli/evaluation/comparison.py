"""Cross-validate several methods on the same folds, and compare them on the same resamples of groups."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import fmean
from typing import Any, cast

import numpy as np

from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.base.progress import Report, no_report
from tabagent_cli.base.reading import validate
from tabagent_cli.decisions import Decision, DecisionSet, Method
from tabagent_cli.evaluation.config import known_methods
from tabagent_cli.evaluation.cross_validation import CrossValidation, FoldSettings, HeldOut, Measures, fold_of_groups
from tabagent_cli.evaluation.methods import MethodSettings
from tabagent_cli.evaluation.metrics import DEFAULT_METRICS, metric_named
from tabagent_cli.evaluation.registry import METHODS, ORACLE
from tabagent_cli.evaluation.statistics import BootstrapSettings, Estimate, Interval, bootstrap
from tabagent_cli.evaluation.wrappers import WithTrainingData

Maker = Callable[[int], Method]
"""Makes a method that is not yet fitted, from a seed."""
MethodLike = str | Method | type[Method] | Maker
"""A name from the registry, an object (which is copied for each fit), a class, or a maker."""


@dataclass
class Comparison:
    """The held-out scores of some methods. Quality is on a scale of 0 to 100, and intervals resample groups."""

    validation: CrossValidation
    seeds: Sequence[int] = (0,)
    bootstrap: BootstrapSettings = field(default_factory=BootstrapSettings)
    held_out: dict[str, list[HeldOut]] = field(default_factory=dict)
    """By method: fold by fold, each scored decision once for each seed."""
    measures: dict[str, dict[str, Measures]] = field(default_factory=dict)
    """By method and decision id: each metric on a scale of 0 to 1, averaged over the seeds."""
    _makers: dict[str, Maker] = field(default_factory=dict)

    @property
    def methods(self) -> list[str]:
        return list(self.measures)

    @property
    def metrics(self) -> list[str]:
        return list(self.validation.metrics)

    def __repr__(self) -> str:
        width, scores = max(map(len, self.methods), default=0), {name: self.estimates(name) for name in self.metrics}
        return "\n".join(
            f"{method:{width}}"
            + "".join(f"  {name} {Interval.of(by[method], self.bootstrap.interval)}" for name, by in scores.items())
            for method in self.methods
        )

    def add(self, name: str, make: Maker, after_fit: Callable[[], None] = lambda: None) -> None:
        """Cross-validate one more method."""
        held_out = list(self.validation.held_out([partial(make, seed) for seed in self.seeds], after_fit))
        self.held_out[name], self._makers[name] = held_out, make
        self.measures[name] = self.validation.measures(held_out)

    def estimate(self, method: str, metric: str | None = None) -> Interval:
        """Return the method's score on a metric, by default the first."""
        return Interval.of(self.estimates(metric, [method])[method], self.bootstrap.interval)

    def lead(self, method: str, other: str, metric: str | None = None) -> Interval:
        """Return the score of `method` minus that of `other`, paired."""
        estimates = self.estimates(metric, [method, other])
        return Interval.of(estimates[method].minus(estimates[other]), self.bootstrap.interval)

    def estimates(self, metric: str | None = None, methods: Iterable[str] | None = None) -> dict[str, Estimate]:
        """Return each method's score on every resample, from which further statistics can be derived."""
        names = [_among(self.methods, "method", name) for name in methods or self.methods]
        return self.paired({name: self.measures[name] for name in names}, metric)

    def paired(self, measures: Mapping[Any, Mapping[str, Measures]], metric: str | None = None) -> dict[Any, Estimate]:
        """Bootstrap several tables of measures, each by decision id, on the same resamples."""
        name, scored = _among(self.metrics, "metric", metric or self.metrics[0]), self.validation.scored
        columns = {
            key: (self.validation.metrics[name], [by_id[decision.id][name] for decision in scored])
            for key, by_id in measures.items()
        }
        return bootstrap(columns, [decision.group for decision in scored], self.bootstrap)

    def learning_curve(self, method: str, sizes: Iterable[int], by_group: bool = False) -> dict[float, Estimate]:
        """Refit a method on samples of each training fold, of `sizes` scored decisions or else of whole groups.

        Returns the first metric by size. Sizes that some fold cannot fill are left out. The last point is the fit
        on whole folds, under their mean size.
        """
        pools = [len(_sampling_units(train, by_group)) for train, _ in self.validation.splits()]
        smaller = replace(self, held_out={}, measures={}, _makers={})
        points: dict[float, dict[str, Measures]] = {}
        for size in sorted(size for size in set(sizes) if size < min(pools)):
            smaller.add(method, partial(_on_sample, self._makers[method], size, by_group))
            points[size] = smaller.measures[method]
        return self.paired(points | {fmean(pools): self.measures[method]})


def cross_validate(
    decision_set: DecisionSet,
    methods: Sequence[MethodLike] | Mapping[str, MethodLike],
    folds: int | FoldSettings = 5,
    metrics: Sequence[str] = (),
    *,
    settings: MethodSettings | None = None,
    seeds: Sequence[int] = (0,),
    bootstrap: BootstrapSettings | None = None,
    cost_weight: float = 0.0,
    progress: Report = no_report,
) -> Comparison:
    """Fit each method on all folds but one, and score it on that one, with whole groups in each fold.

    A method in a sequence goes by its name in the registry or by its class's; a mapping gives the names itself.
    `metrics` defaults to those of the set's kind. `settings` are read by the methods that are given by name.
    """
    kind = decision_set.kind
    named = dict(methods) if isinstance(methods, Mapping) else _by_name(methods)
    known_methods([method for method in named.values() if isinstance(method, str)])
    chosen = {name: metric_named(name, kind) for name in metrics or DEFAULT_METRICS[kind]}
    folds = folds if isinstance(folds, FoldSettings) else validate(FoldSettings, {"count": folds}, "folds")
    validation = CrossValidation(decision_set, fold_of_groups(decision_set, folds), chosen, cost_weight)
    comparison = Comparison(validation, seeds, bootstrap or BootstrapSettings())
    total = len(named) * len(validation.folds) * len(seeds)
    done = iter(range(1, total + 1))
    progress("Cross-validating", 0, total)
    for name, method in named.items():
        if method == ORACLE:
            comparison.measures[name] = validation.oracle()
        else:
            make = _maker(method, settings or MethodSettings())
            comparison.add(name, make, lambda: progress("Cross-validating", next(done), total))
    return comparison


def _among(known: Sequence[str], what: str, name: str) -> str:
    if name not in known:
        raise TabAgentError(f"this comparison has no {what} {name!r}{suggestion(name, known)}")
    return name


def _by_name(methods: Sequence[MethodLike]) -> dict[str, MethodLike]:
    """Name each method. A second object of one class is numbered, as in `Mine-2`."""
    named: dict[str, MethodLike] = {}
    for method in methods:
        name = method if isinstance(method, str) else getattr(method, "__name__", type(method).__name__)
        numbered = (f"{name}-{number}" for number in range(2, len(methods) + 1))
        if name in named and not isinstance(method, str):
            name = next(free for free in numbered if free not in named)
        named[name] = method
    return named


def _maker(method: MethodLike, settings: MethodSettings) -> Maker:
    if isinstance(method, str):
        return partial(METHODS[method].make, settings)
    if isinstance(method, type):
        return lambda seed: method()
    if hasattr(method, "fit"):
        return lambda seed: cast(Method, deepcopy(method))
    if not callable(method):
        raise TabAgentError(f"a {type(method).__name__} is no method: it needs fit(train) and score(queries)")
    return method


def _sampling_units(train: DecisionSet, by_group: bool) -> list[str]:
    return list(dict.fromkeys(decision.group if by_group else decision.id for decision in train.scored))


def _on_sample(make: Maker, size: int, by_group: bool, seed: int) -> Method:
    def sample(train: DecisionSet) -> DecisionSet:
        units = _sampling_units(train, by_group)
        # One order per seed, so that a larger sample holds each smaller one.
        kept = {units[place] for place in np.random.RandomState(seed).permutation(len(units))[:size]}

        def is_kept(decision: Decision) -> bool:
            return (decision.group if by_group else decision.id) in kept

        return train.with_decisions(filter(is_kept, train.decisions))

    return WithTrainingData(make(seed), sample)
