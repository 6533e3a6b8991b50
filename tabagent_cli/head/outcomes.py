"""The training labels as sparse tables, and what they say of each candidate with a decision's own group left out."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from tabagent_cli.decisions import DecisionSet, Kind
from tabagent_cli.head.logistic import inner_folds
from tabagent_cli.head.space import KIND_BITS, WORD, Terms
from tabagent_cli.head.sparse import Floats, Ints, Mask
from tabagent_cli.synth import source_id

MIN_GROUPS = 3
PRIOR_STRENGTH = 0.5


class Usage(NamedTuple):
    prior: Floats
    seen: Floats
    """1 where the candidate was ever right."""
    lookalikes: Floats
    """Fades as the candidate is offered more often and its own prior takes over."""


class Outcomes:
    def __init__(self, train: DecisionSet) -> None:
        decisions = train.decisions
        self.is_policy = train.kind is Kind.POLICY
        self.true_groups = np.unique([decision.group for decision in decisions], return_inverse=True)[1]
        self._real = np.array([not decision.synthetic for decision in decisions])
        # With hardly any groups, leaving one out would leave nothing to learn from.
        enough = len(np.unique(self.true_groups[self._real])) >= MIN_GROUPS
        self.groups = self.true_groups if enough else _source_rows(train)
        self.weights = (np.bincount(self.groups, self._real).clip(1)[self.groups] ** -0.5).astype(np.float32)
        """A task that was run many times says more than one run does, but not as much as many tasks."""

        labels = [decision.labels for decision in decisions]
        values = np.array([value for label in labels for value in label.values()])
        self.low, self.high = min(0.0, float(values.min())), max(1.0, float(values.max()))
        if self.is_policy and np.ptp(values) > 0:
            self.low, self.high = float(values.min()), float(values.max())
        self.labels = _table(train, [list(label) for label in labels], (values - self.low) / (self.high - self.low))
        self._offered = _table(train, [decision.candidates or () for decision in decisions], None)
        self._offers_all = np.array([decision.candidates is None for decision in decisions])
        self.by_group = csr_array((self.weights, (self.groups, np.arange(len(decisions)))))

    @property
    def usual_offer(self) -> int:
        """A number of candidates that nine in ten training decisions offered at least."""
        sizes = np.where(self._offers_all, self.labels.shape[1], np.diff(self._offered.indptr))
        return int(np.quantile(sizes[self._real], 0.1))

    def offered(self, rows: Ints, columns: Ints | None = None) -> Mask:
        listed = self._offered[rows] if columns is None else self._offered[rows][:, columns]
        return (listed.toarray() > 0) | self._offers_all[rows, None]

    def usage(self, described: Terms, rows: Ints) -> tuple[Usage, Usage]:
        """Over all of training, and for each of `rows` without its group. Only real decisions count."""
        by_group = csr_array(self.by_group * self._real)
        chosen, listed = by_group @ self.labels, by_group @ self._offered
        everything = by_group @ self._offers_all.astype(np.float32)
        all_chosen, all_offered = chosen.sum(axis=0), listed.sum(axis=0) + everything.sum()
        base_rate = all_chosen.sum() / all_offered.sum()

        def usage(chosen: Floats, offered: Floats, lookalikes: Floats) -> Usage:
            prior = (chosen + PRIOR_STRENGTH * base_rate) / (offered + PRIOR_STRENGTH)
            seen = (chosen > 1e-3).astype(np.float32)
            return Usage(
                prior.astype(np.float32), seen, (lookalikes * PRIOR_STRENGTH / (offered + PRIOR_STRENGTH)).astype("f")
            )

        groups = self.groups[rows]
        own_offered = listed[groups].toarray() + everything[groups, None]
        lookalikes, held_lookalikes = self._lookalikes(described, rows)
        held = usage(all_chosen - chosen[groups].toarray(), all_offered - own_offered, held_lookalikes)
        return usage(all_chosen, all_offered, lookalikes), held

    def _lookalikes(self, described: Terms, rows: Ints) -> tuple[Floats, Floats]:
        """How often candidates with the same words were right: over all of training, and out of fold for `rows`.

        This is the prior of a candidate that is offered only once, such as an element of a page.
        """
        is_word = described.terms & KIND_BITS == WORD
        owners, words = described.rows[is_word], np.unique(described.terms[is_word], return_inverse=True)[1]
        count = self.labels.shape[1]

        def mean_lift(weights: Floats) -> Floats:
            chosen, offered = weights @ self.labels, weights @ self._offered + weights @ self._offers_all
            expected = offered * chosen.sum() / offered.sum()
            lifts = np.log((np.bincount(words, chosen[owners]) + 1) / (np.bincount(words, expected[owners]) + 1))
            return (np.bincount(owners, lifts[words], count) / (np.bincount(owners, minlength=count) + 1)).astype("f")

        held_out = np.zeros((len(rows), count), np.float32)
        for fold in inner_folds(self.groups):
            held_out[fold[rows]] = mean_lift(self.weights * self._real * ~fold)
        return mean_lift(self.weights * self._real), held_out


def _source_rows(train: DecisionSet) -> Ints:
    """Each decision's own row, or its source's: a copy that stayed behind would give the answer away."""
    row_of = {decision.id: row for row, decision in enumerate(train.decisions)}
    return np.array([row_of.get(source_id(each) or each.id, row) for row, each in enumerate(train.decisions)])


def _table(train: DecisionSet, ids: Sequence[Sequence[str]], values: NDArray | None) -> csr_array:
    columns = train.columns([name for row in ids for name in row])
    starts = np.cumsum([0, *map(len, ids)])
    data = np.ones(len(columns)) if values is None else values
    return csr_array((data.astype(np.float32), columns, starts), (len(ids), len(train.ids)))
