"""Shares and their intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from tabagent_cli.evaluation.config import BootstrapSettings
from tabagent_cli.evaluation.metrics import Metric
from tabagent_cli.evaluation.statistics import Estimate, bootstrap

_RATIO = Metric("", lambda _: 0, lambda sums, *_: sums[:, 0] / np.maximum(sums[:, 1], 1e-30))


@dataclass(frozen=True)
class Figure:
    """In percent, with a 95% interval over groups. One group has none."""

    value: float
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, estimate: Estimate) -> Self:
        return cls(*(round(number, 3) for number in (estimate.value, *(estimate.interval("bca") or ()))))

    def __str__(self) -> str:
        return f"{self.value:.1f}" + (f" [{self.low:.1f}, {self.high:.1f}]" if self.low != self.high else "")


def ratios(parts: Mapping[str, Sequence[tuple[float, float]]], groups: Sequence[str]) -> dict[str, Estimate]:
    """For each name, the sum of the pairs' first numbers over that of their second, all on the same resamples."""
    columns = {name: (_RATIO, [dict(zip("ab", pair, strict=True)) for pair in pairs]) for name, pairs in parts.items()}
    return bootstrap(columns, groups, BootstrapSettings())
