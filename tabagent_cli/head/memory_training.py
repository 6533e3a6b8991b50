"""Fit all that reads the labels, and score each training decision as if its own group had never been seen.

A learner that saw in-sample scores would trust them far too much. The ridge regression's leave-group-out predictions
have a closed form, so one matrix inverse stands in for a fold per group.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack
from scipy.sparse import csr_array

from tabagent_cli.base.encoders import unit_length
from tabagent_cli.decisions import DecisionSet, Kind, inner_folds
from tabagent_cli.head.calibration import MIN_GROUPS
from tabagent_cli.head.memory import (
    STATE_WIDTH,
    Index,
    Memory,
    NeighbourScores,
    Profiles,
    Shard,
    blank_scores,
    blend,
    routing_keys,
)
from tabagent_cli.head.space import KIND_BITS, WORD, Terms, TextSpace
from tabagent_cli.head.sparse import Bags, Floats, Ints, Mask, Postings, Vectors, chunks
from tabagent_cli.synth import source_id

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


ONE_SHARD_LIMIT = 5000
SHARD_SIZE = 2500
SHARD_OVERLAP = 1.75
MAX_RIDGE_CANDIDATES = 256
DESCRIPTION_LABEL = 1.5
ROWS_AT_ONCE = 128


class Smoothing(NamedTuple):
    ridge: float
    vote_squarings: int


CHOICES = Smoothing(ridge=0.35, vote_squarings=3)
REWARDS = Smoothing(ridge=8.0, vote_squarings=1)
"""Rewards are far noisier than choices, so they are averaged over far more examples."""


class Column(NamedTuple):
    """One field of the training decisions: its distinct values, and which of them each decision has."""

    values: Vectors
    value_of: Ints

    def take(self, rows: Ints) -> Vectors:
        return self.values.take(self.value_of[rows])


@dataclass
class MemoryTrainer:
    space: TextSpace
    texts: Sequence[Column]
    state: Column | None
    descriptions: Vectors | None
    outcomes: Outcomes
    prior: Floats

    def fit(self, sample: Ints, sample_prior: Floats, random: np.random.Generator) -> tuple[Memory, NeighbourScores]:
        """The memory, and its recollection of each decision in `sample` without that decision's group."""
        centres, homes, members = self._partition(sample, random)
        shards, neighbours = [], blank_scores(len(sample), len(self.prior))
        for home, rows in enumerate(members):
            places = (homes[sample] == home).nonzero()[0]
            shard, part = self._fit_shard(rows, sample[places], sample_prior[places])
            shards.append(shard)
            for array, values in zip(neighbours, part, strict=True):
                array[places] = values
        return Memory(shards, centres), neighbours

    def _partition(self, sample: Ints, random: np.random.Generator) -> tuple[Floats, Ints, list[Ints]]:
        """Cluster the decisions. A shard holds its cluster, and then the outsiders that came closest to joining."""
        count = len(self.outcomes.groups)
        if fits_one_shard(count):
            return np.empty((1, 0), np.float32), np.zeros(count, int), [np.arange(count)]
        no_bags = Bags.empty(count)
        keys = routing_keys([Vectors(column.values.dense[column.value_of], no_bags) for column in self.texts])
        centres = unit_length(keys[random.choice(count, int(SHARD_OVERLAP * count / SHARD_SIZE) + 1, replace=False)])
        for _ in range(8):
            homes = (keys @ centres.T).argmax(axis=1)
            centres = unit_length(csr_array((np.ones(count, np.float32), (homes, np.arange(count)))) @ keys)
        nearness = centres @ keys.T
        margins = nearness - nearness.max(axis=0)
        # A cluster of one boilerplate text can be any size; a shuffle makes its shard a fair sample of it.
        shuffled, homes = random.permutation(count), nearness.argmax(axis=0)
        margins[homes[sample], sample] = 1  # These must be in their shard, to be neighbours from it.
        sizes = np.bincount(homes, minlength=len(centres)).clip(SHARD_SIZE, ONE_SHARD_LIMIT)
        nearest = (shuffled[np.argsort(-margin[shuffled], kind="stable")] for margin in margins)
        return centres, homes, [np.sort(rows[:size]) for rows, size in zip(nearest, sizes, strict=True)]

    def _fit_shard(self, rows: Ints, sampled: Ints, sampled_prior: Floats) -> tuple[Shard, NeighbourScores]:
        outcomes, candidates = self.outcomes, len(self.prior)
        smoothing = REWARDS if outcomes.is_policy else CHOICES
        labels, groups = outcomes.labels[rows], outcomes.groups[rows]
        by_group = csr_array(
            (np.ones(len(rows)), (groups, np.arange(len(rows)))), (outcomes.groups.max() + 1, len(rows))
        )
        chosen_by_group = (by_group @ labels) > 0
        popularity = chosen_by_group.sum(axis=0)
        needed = np.sort(popularity)[-MAX_RIDGE_CANDIDATES - 1] + 1 if candidates > MAX_RIDGE_CANDIDATES else 0
        columns = (popularity >= needed).nonzero()[0]
        described = columns[:0] if self.descriptions is None else columns

        shard, gram, familiar = self._index(rows, described, labels, smoothing)
        chosen = np.vstack([labels[:, columns].toarray(), DESCRIPTION_LABEL * np.eye(len(described), len(columns))])
        offered = np.vstack([outcomes.offered(rows, columns), np.zeros((len(described), len(columns)))])
        targets = np.hstack([chosen, offered], dtype=np.float32)
        inverse = _inverse(gram, smoothing.ridge)
        weights = inverse @ targets
        shard.ridge_candidates = columns
        shard.ridge_weights = (weights[:, : len(columns)] - weights[:, len(columns) :] * self.prior[columns]).T.copy()

        places = rows.searchsorted(sampled)
        neighbours = blank_scores(len(sampled), candidates)
        held_out = targets[places] - _leave_group_out_residuals(inverse, weights, groups)[places]
        ridge = held_out[:, : len(columns)] - held_out[:, len(columns) :] * sampled_prior[:, columns]
        # Whether a candidate has a ridge at all must not depend on the group's own labels either.
        popular_elsewhere = popularity[columns] - chosen_by_group[:, columns][groups[places]].toarray() >= needed
        neighbours.ridge[:, columns] = ridge * popular_elsewhere
        for part in chunks(len(places), ROWS_AT_ONCE):
            others = np.ones((len(part), len(gram)), bool)
            others[:, : len(rows)] = groups[places[part], None] != groups
            neighbours.vote[part] = shard.vote(gram[places[part]] * others, candidates)
            neighbours.nearest[part] = (familiar[places[part]] * others).max(axis=1)
        return shard, neighbours

    def _index(
        self, rows: Ints, described: Ints, labels: csr_array, smoothing: Smoothing
    ) -> tuple[Shard, Floats, Floats]:
        """A shard that lacks only its ridge, and its examples' similarities: in all, and by request."""
        requests = self.descriptions.take(described) if self.descriptions else None
        extras = [requests, *[None] * (len(self.texts) - 1)]
        indexed = [
            _indexed(column, rows, extra, len(described), self.space.width, self.space.dense_terms)
            for column, extra in zip(self.texts, extras, strict=True)
        ]
        state_index, state_gram = (
            _indexed(self.state, rows, None, len(described), STATE_WIDTH, 0) if self.state else (None, None)
        )
        by_candidate = labels.tocsc()
        voted = np.diff(by_candidate.indptr).nonzero()[0]
        shard = Shard(
            decisions=rows,
            texts=[index for index, _ in indexed],
            state=state_index,
            ridge_candidates=described,
            ridge_weights=np.empty(0, np.float32),
            vote_candidates=voted,
            vote_starts=by_candidate.indptr[voted].astype(np.intp),
            voters=by_candidate.indices.astype(np.intp),
            votes=by_candidate.data,
            vote_squarings=smoothing.vote_squarings,
        )
        return shard, blend([gram for _, gram in indexed], state_gram), indexed[0][1]


def fits_one_shard(decisions: int) -> bool:
    return decisions <= ONE_SHARD_LIMIT


def _indexed(
    column: Column, rows: Ints, extra: Vectors | None, extra_count: int, width: int, dense_terms: int
) -> tuple[Index, Floats]:
    """The index of `rows` and of the examples that follow them, which without `extra` are blank in this field."""
    distinct, value_of = np.unique(column.value_of[rows], return_inverse=True)
    values = column.values.take(distinct)
    if extra is None:
        blank = Vectors(np.zeros_like(values.dense[:1]), Bags.empty(1))
        values, following = Vectors.stack([values, blank]), np.full(extra_count, len(distinct))
    else:
        values, following = Vectors.stack([values, extra]), len(distinct) + np.arange(extra_count)
    index = Index.of(values, np.append(value_of, following), width, dense_terms)
    gram = np.concatenate([index.similarity(values.take(part)) for part in chunks(len(values.dense), ROWS_AT_ONCE)])
    return index, gram[index.value_of]


def _inverse(gram: Floats, ridge: float) -> Floats:
    penalised = gram.copy()
    penalised.flat[:: len(gram) + 1] += ridge
    factor, _ = lapack.spotrf(penalised.T, overwrite_a=True, clean=True)
    upper, _ = lapack.spotri(factor, overwrite_c=True)
    inverse = upper + upper.T
    inverse.flat[:: len(gram) + 1] /= 2
    return inverse


def _leave_group_out_residuals(inverse: Floats, weights: Floats, groups: Ints) -> Floats:
    order = np.argsort(groups, kind="stable")
    sizes = np.bincount(groups)[groups[order]]
    residuals = np.empty((len(groups), weights.shape[1]), np.float32)
    for size in np.unique(sizes):
        blocks = order[sizes == size].reshape(-1, size)
        residuals[blocks] = np.linalg.inv(inverse[blocks[:, :, None], blocks[:, None, :]]) @ weights[blocks]
    return residuals


DAMPING = 0.2
"""Keeps a profile that rests on few requests from looking as sure as one that rests on many."""


def fit_profiles(
    requests: Column, size: int, space: TextSpace, outcomes: Outcomes, sample: Ints, with_words: bool
) -> tuple[Profiles, list[Floats]]:
    """`size` is the length of an embedding."""
    embeddings, words = requests.values.dense[requests.value_of, :size], _rare_words(requests, space, with_words)
    labels = outcomes.labels
    counts, sums, word_sums = labels.sum(axis=0), labels.T @ embeddings, (labels.T @ words).tocoo()
    mean_words = Bags(len(counts), word_sums.row, word_sums.col, word_sums.data / (counts[word_sums.row] + 1))
    profiles = Profiles(_damped(sums), Postings.of(mean_words, space.width) if with_words else None)
    by_embedding = embeddings[sample] @ profiles.embeddings.T
    word_totals, word_counts = (words[sample] @ word_sums.T).toarray(), np.tile(counts, (len(sample), 1))

    # Only the candidates that a decision's own group chose change when that group is left out.
    labelled = labels.tocoo()
    keys, pair_of = np.unique(outcomes.groups[labelled.row] * len(counts) + labelled.col, return_inverse=True)
    by_pair = csr_array((labelled.data, (pair_of, labelled.row)), (len(keys), len(embeddings)))
    places, candidates = (outcomes.by_group @ labels)[outcomes.groups[sample]].nonzero()
    for part in chunks(len(places), 2048):
        place, candidate, rows = places[part], candidates[part], sample[places[part]]
        pairs, pair_of = np.unique(
            keys.searchsorted(outcomes.groups[rows] * len(counts) + candidate), return_inverse=True
        )
        own = by_pair[pairs]
        by_embedding[place, candidate] = np.vecdot(
            embeddings[rows], _damped(sums[candidate] - (own @ embeddings)[pair_of])
        )
        word_totals[place, candidate] -= (words[rows] * (own @ words)[pair_of]).sum(axis=1)
        word_counts[place, candidate] -= own.sum(axis=1)[pair_of]
    return profiles, [by_embedding, word_totals / (word_counts + 1)]


def _rare_words(requests: Column, space: TextSpace, wanted: bool) -> csr_array:
    """Common words are in every profile: they tell none from another, and are slow to look up."""
    kept = np.zeros(space.width, bool)
    kept[space.dense_terms : len(space.vocabulary)] = space.vocabulary[space.dense_terms :] & KIND_BITS == WORD
    bags = requests.values.bags.where(kept[requests.values.bags.columns] & wanted)
    return csr_array((bags.weights, (bags.rows, bags.columns)), (bags.count, space.width))[requests.value_of]


def _damped(sums: Floats) -> Floats:
    return sums / np.sqrt(np.vecdot(sums, sums) + DAMPING)[:, None]
