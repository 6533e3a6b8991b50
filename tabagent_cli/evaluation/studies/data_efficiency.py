"""How many recorded runs does a head need?"""

from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from tabagent_cli.evaluation.comparison import Comparison
from tabagent_cli.evaluation.metrics import Floats
from tabagent_cli.evaluation.statistics import Estimate
from tabagent_cli.evaluation.studies.study import WHOLE, Findings, SetChoice, SetStudy, Subject

MIN_POINTS = 4
"""The curve has three parameters."""
SHARES = (50, 90)

_EXPONENTS = np.geomspace(0.01, 4, 300)


class _CurveSet(SetChoice):
    per_agent: bool = False
    """Whether the slices are agents, each of which gets a curve of its own."""


class DataEfficiency(SetStudy):
    sizes: tuple[Annotated[int, Field(ge=1)], ...] = Field(default=(4, 8, 16, 32, 64, 128, 256), min_length=1)
    sets: tuple[_CurveSet, ...] = Field(min_length=1)

    def measure(self, subject: Subject) -> Findings:
        has_agents = isinstance(subject.choice, _CurveSet) and subject.choice.per_agent
        parts = subject.by_slice() if has_agents else {WHOLE: subject.comparison}
        for method in subject.methods:
            for name, part in parts.items():
                yield from self._curve(subject, method, part, name, f"{name}/" if has_agents else "")

    def _curve(self, subject: Subject, method: str, part: Comparison, name: str, prefix: str) -> Findings:
        full = subject.evaluate(method, over=[part])
        if not full.measures:
            yield subject.row(name, full.run, "p_at_r", None)
            return
        points = part.learning_curve(method, self.sizes)
        for size, point in points.items():
            label = "full" if size == max(points) else size
            yield from subject.rows(f"{prefix}n-{label}", full.run, {"p_at_r": point, "n_trajectories": size})
        if len(points) < MIN_POINTS:
            too_few = full.run.model_copy(update={"not_run": f"a curve needs {MIN_POINTS} sizes; add smaller ones"})
            yield subject.row(name, too_few, "trajectories_to_90_pct", None)
            return
        yield from subject.rows(
            name, full.run, Estimate.derived(partial(fit_curve, np.array([*points])), [*points.values()])
        )


def fit_curve(sizes: Floats, curves: Floats) -> dict[str, Floats]:
    """Fit y = ceiling - scale N^-exponent to each column of `curves` (sizes, samples). The last size is the full pool.

    Given the exponent the rest is linear, so a grid of exponents fits all resamples at once and always converges.
    """
    powers = sizes ** -_EXPONENTS[:, None]
    centred = powers - powers.mean(axis=1, keepdims=True)
    covariances, spreads = centred @ curves, (centred**2).sum(axis=1, keepdims=True)
    scales = -covariances / spreads
    ceilings = curves.mean(axis=0) + scales * powers.mean(axis=1, keepdims=True)
    # A curve that is still rising would take a ceiling that no P@R can reach.
    best = np.argmax(np.where(ceilings <= 100, covariances**2 / spreads, -ceilings), axis=0)
    scale, ceiling = (values[best, np.arange(len(best))] for values in (scales, ceilings))
    exponent = _EXPONENTS[best]
    figures = {"fit_ceiling": ceiling, "fit_scale": scale, "fit_exponent": exponent}
    for share in SHARES:
        gap = ceiling - curves[-1] * share / 100
        with np.errstate(all="ignore"):
            needed = np.where(scale <= 0, 0, np.where(gap <= 0, np.inf, (scale / gap) ** (1 / exponent)))
        # Nothing was measured outside the sizes, so the answer stays within them.
        figures[f"trajectories_to_{share}_pct"] = needed.clip(sizes[0], sizes[-1])
    return figures
