"""The three measured judges. Each compares held-out losses with and without a feature, group by group."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr

from tabagent_cli.discovery.findings import Verdict

FEWEST_GROUPS = 5
PARTS = 5
LEAST_GAIN = 0.003
RELEVANT = 0.7
SURE_OF_FIELD = 0.8
"""A head with no card reads every field, so a field needs less proof than a feature that is made from one."""
SURE = 0.95


def relevance(before: NDArray, after: NDArray, groups: NDArray) -> Verdict:
    return _gain("relevance", before, after, groups, RELEVANT, "the request and the history alone")


def generality(before: NDArray, after: NDArray, groups: NDArray) -> Verdict:
    """The gain must not come from a few tasks."""
    parts = np.unique(groups, return_inverse=True)[1] % PARTS
    helped = int((np.bincount(parts, before - after) > 0).sum())
    reason = f"helps in {helped} of {PARTS} parts of the groups"
    return Verdict(judge="generality", passed=helped > PARTS / 2, score=helped / PARTS, reason=reason)


def impact(before: NDArray, after: NDArray, groups: NDArray, is_field: bool) -> Verdict:
    return _gain("impact", before, after, groups, SURE_OF_FIELD if is_field else SURE, "the features kept before it")


def _gain(judge: str, before: NDArray, after: NDArray, groups: NDArray, needed: float, beside: str) -> Verdict:
    gains, count = before - after, len(np.unique(groups))
    error = np.linalg.norm(np.bincount(groups, gains - gains.mean())) * (count / (count - 1)) ** 0.5
    share = float(gains.sum() / (before.sum() + 1e-9))
    confidence = float(stdtr(count - 1, gains.sum() / (error + 1e-9)))
    return Verdict(
        judge=judge,
        passed=share >= LEAST_GAIN and confidence >= needed,
        score=round(share, 4),
        confidence=round(confidence, 3),
        reason=f"held-out loss is {abs(share):.1%} {'lower' if share >= 0 else 'higher'} than with {beside}",
    )
