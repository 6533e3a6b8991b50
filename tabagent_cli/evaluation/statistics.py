"""The paired bootstrap over groups, and Holm's correction."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from itertools import chain
from statistics import NormalDist
from typing import Literal, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from tabagent_cli.base.reading import Settings
from tabagent_cli.evaluation.metrics import Floats, Metric, Value
from tabagent_cli.head.settings import Seed

ALPHA = 0.05
_DRAWN_AT_ONCE = 2_000_000
_NOISE_DECIMALS = 9
"""Sums differ in their last bits between machines; rounding that away keeps ties, and the tables, the same."""
_NORMAL = NormalDist()

Key = TypeVar("Key")


class BootstrapSettings(Settings):
    resamples: int = Field(default=2000, ge=100, le=100_000)
    interval: Literal["percentile", "bca"] = "percentile"
    seed: Seed = 0


@dataclass(frozen=True)
class Estimate:
    """A statistic on the data, on each resample of its groups, and with each group left out."""

    value: float
    resampled: Floats
    left_out: Floats

    def minus(self, other: "Estimate") -> "Estimate":
        return _estimate(self.value - other.value, self.resampled - other.resampled, self.left_out - other.left_out)

    def percent_above(self, other: "Estimate") -> "Estimate":
        with np.errstate(invalid="ignore", divide="ignore"):
            return self.derived(lambda pair: {"gain": 100 * (pair[0] / pair[1] - 1)}, [self, other])["gain"]

    @staticmethod
    def derived(
        function: Callable[[Floats], Mapping[Key, Floats]], paired: Sequence["Estimate"]
    ) -> dict[Key, "Estimate"]:
        """Apply a function to an array of shape (estimates, samples). Each of its results has one value a sample."""
        samples = np.array([np.concatenate([[each.value], each.resampled, each.left_out]) for each in paired])
        return {key: _from_samples(values, len(paired[0].left_out)) for key, values in function(samples).items()}

    def interval(self, method: str, alpha: float = ALPHA) -> tuple[float, float] | None:
        """Return the ends of the `percentile` or `bca` interval, by default at 95%. One group has none."""
        resampled = self.resampled[np.isfinite(self.resampled)]
        if len(self.left_out) < 2 or not len(resampled):
            return None
        levels = [alpha / 2, 1 - alpha / 2]
        if method == "bca" and (correction := self._bca(resampled)):
            bias, acceleration = correction
            shifted = [bias + _NORMAL.inv_cdf(level) for level in levels]
            levels = [_NORMAL.cdf(bias + z / (1 - acceleration * z)) for z in shifted]
        low, high = np.quantile(resampled, levels).round(_NOISE_DECIMALS)
        return float(low), float(high)

    @property
    def least_p_value(self) -> float:
        """The limit that the number of resamples sets, or the chance that all groups lean the same way by luck."""
        return max(1 / (1 + int(np.isfinite(self.resampled).sum())), 0.5 ** (len(self.left_out) - 1))

    def p_value(self, method: str) -> float:
        """Return the smallest alpha at which the interval excludes 0, so that the two can never disagree.

        It is two-sided, and at least `least_p_value`.
        """
        resampled = np.sort(self.resampled[np.isfinite(self.resampled)])
        correction = self._bca(resampled) if method == "bca" else None
        tails = []
        for sign in (1, -1):  # The upper end is the lower end of the mirrored resamples.
            level = _level_of_zero(sign * resampled[::sign])
            if correction and 0 < level < 1:
                bias, acceleration = (sign * each for each in correction)
                w = _NORMAL.inv_cdf(level) - bias
                level = _NORMAL.cdf(w / max(1 + acceleration * w, 1e-9) - bias)
            tails.append(level)
        return float(np.clip(2 * min(tails), self.least_p_value, 1))

    def _bca(self, resampled: Floats) -> tuple[float, float] | None:
        """Return the bias and the acceleration by which BCa shifts the percentile levels, where they are defined."""
        share_below = float(np.mean(resampled < self.value) + np.mean(resampled <= self.value)) / 2
        influence = self.left_out.mean() - self.left_out
        if not (0 < share_below < 1 and 0 < np.ptp(self.left_out) < np.inf):
            return None
        return _NORMAL.inv_cdf(share_below), np.sum(influence**3) / (6 * np.sum(influence**2) ** 1.5)


def _level_of_zero(ascending: Floats) -> float:
    """Invert `np.quantile`: return the highest level whose quantile is not above 0."""
    count = int(np.searchsorted(ascending, 0, side="right"))
    if count in (0, len(ascending)):
        return float(count > 0)
    below, above = ascending[count - 1 : count + 1]
    return float(count - 1 - below / (above - below)) / (len(ascending) - 1)


@dataclass(frozen=True)
class Interval:
    """A value with its 95% interval, which one group alone cannot give. It prints as `71.2 [68.0, 74.1]`."""

    value: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, estimate: Estimate, method: str = "percentile", alpha: float = ALPHA) -> Self:
        return cls(estimate.value, *estimate.interval(method, alpha) or ())

    @property
    def bounds(self) -> tuple[float, float]:
        """The two ends, or the value twice where there is no interval."""
        return (self.value, self.value) if self.low is None or self.high is None else (self.low, self.high)

    def is_above(self, point: float = 0.0) -> bool:
        """Whether there is an interval, and all of it lies above the point."""
        return self.low is not None and self.low > point

    def is_below(self, point: float = 0.0) -> bool:
        return self.high is not None and self.high < point

    def rounded(self, digits: int) -> Self:
        return type(self)(*(round(number, digits) for number in astuple(self) if number is not None))

    def __format__(self, style: str) -> str:
        """Write all three numbers in one style, such as `+.1f`. The default is one decimal."""
        style = style or "z.1f"
        ends = "" if self.low is None or self.high is None else f" [{self.low:{style}}, {self.high:{style}}]"
        return f"{self.value:{style}}{ends}"

    def __str__(self) -> str:
        return format(self)


def bootstrap(
    columns: Mapping[Key, tuple[Metric, Sequence[Value]]], groups: Sequence[str], settings: BootstrapSettings
) -> dict[Key, Estimate]:
    """Estimate each column of per-decision values on the same resamples, so that their differences are paired."""
    group_of = np.unique(groups, return_inverse=True)[1]
    sums = {key: _group_sums(values, group_of) for key, (_, values) in columns.items()}
    by_group = np.column_stack([np.bincount(group_of), *(table for _, table in sums.values())])
    count = len(by_group)
    whole = by_group.sum(axis=0)
    samples = np.vstack([whole, *(draws @ by_group for draws in _draws(count, settings)), whole - by_group])

    estimates, start = {}, 1
    for key, (parts, _) in sums.items():
        metric = columns[key][0]
        with np.errstate(invalid="ignore", divide="ignore"):  # Leaving out the only group leaves nothing.
            values = metric.scale * metric.combine(samples[:, start : start + len(parts)], samples[:, 0], parts)
        estimates[key] = _from_samples(values, count)
        start += len(parts)
    return estimates


def bootstrap_statistics(
    statistics: Callable[[Floats], Mapping[Key, float]], groups: Sequence[str], settings: BootstrapSettings
) -> dict[Key, Estimate]:
    """Estimate statistics that are not sums. `statistics` is given how often each decision is in a sample."""
    names, group_of = np.unique(groups, return_inverse=True)
    count = len(names)
    left_out = (np.arange(count) != group for group in range(count))
    with np.errstate(invalid="ignore", divide="ignore"):
        samples = [
            statistics(times[group_of].astype(float))
            for times in chain([np.ones(count)], chain.from_iterable(_draws(count, settings)), left_out)
        ]
    columns = {key: np.array([sample[key] for sample in samples]) for key in samples[0]}
    return {key: _from_samples(values, count) for key, values in columns.items()}


def percentages(columns: Mapping[Key, ArrayLike]) -> Callable[[Floats], dict[Key, float]]:
    """Make statistics for `bootstrap_statistics`: the mean of each column, on a scale of 0 to 100."""
    arrays = {key: np.asarray(values, float) for key, values in columns.items()}
    return lambda times: {key: float(100 * times @ values / times.sum()) for key, values in arrays.items()}


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust a family of p-values by Holm's step-down method."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return adjusted.clip(max=1).tolist()


def holm_alphas(p_values: Sequence[float]) -> list[float]:
    """Return the alpha at which Holm's procedure tests each p-value. Those after it stops share the last one."""
    ranks = np.argsort(np.argsort(p_values, kind="stable"))
    rejected = sum(p < ALPHA for p in holm(p_values))
    return (ALPHA / (len(ranks) - np.minimum(ranks, rejected))).tolist()


def _draws(count: int, settings: BootstrapSettings) -> Iterator[Floats]:
    """Yield how often each group is in each resample, in blocks of shape (resamples, groups), which multiply fast."""
    # RandomState's stream is frozen across numpy releases; Generator's is not.
    random, step = np.random.RandomState(settings.seed), max(1, _DRAWN_AT_ONCE // count)
    for start in range(0, settings.resamples, step):
        drawn = random.randint(count, size=(min(step, settings.resamples - start), count))
        yield np.array([np.bincount(groups, minlength=count) for groups in drawn], float)


def _from_samples(values: Floats, groups: int) -> Estimate:
    """Split an array of the value on the data, then on each resample, then with each group left out."""
    return _estimate(values[0], values[1:-groups], values[-groups:])


def _estimate(value: float, resampled: Floats, left_out: Floats) -> Estimate:
    digits = _NOISE_DECIMALS
    return Estimate(float(np.round(value, digits)), resampled.round(digits), left_out.round(digits))


def _group_sums(values: Sequence[Value], group_of: np.ndarray) -> tuple[list[str], Floats]:
    """Return the names of the values' parts, and their sums in an array of shape (groups, parts)."""
    named = [value if isinstance(value, dict) else {"": value} for value in values]
    column = {part: place for place, part in enumerate(sorted(set().union(*named)))}
    table = np.zeros((group_of.max() + 1, len(column)))
    rows = np.repeat(group_of, [len(parts) for parts in named])
    columns = np.fromiter(map(column.__getitem__, chain.from_iterable(named)), int)
    np.add.at(table, (rows, columns), np.fromiter(chain.from_iterable(map(dict.values, named)), float))
    return list(column), table
