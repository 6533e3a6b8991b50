"""Fit all that reads the labels, and score each training decision as if its own group had never been seen.

A learner that saw in-sample scores would trust them far too much. The ridge regression's leave-group-out predictions
have a closed form, so one matrix inverse stands in for a fold per group.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple, cast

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
    JointRidge,
    Memory,
    NeighbourScores,
    Profiles,
    Shard,
    blank_scores,
    blend,
    nearness,
)
from tabagent_cli.head.space import KIND_BITS, WORD, Terms, TextSpace
from tabagent_cli.head.sparse import Bags, Floats, Ints, Mask, Postings, Vectors, chunks, half_precision, on_grid
from tabagent_cli.synth import source_id

PRIOR_STRENGTH = 0.5
ONE_SHARD_LIMIT = 5000
SHARD_SIZE = 2500
SHARD_OVERLAP = 1.75
BULKY_CHARACTERS = 12_000_000
"""With more text than this in its contexts, a set is split sooner and its shards do not overlap, to save space."""
MAX_RIDGE_CANDIDATES = 256
"""Of a shard. The one shard of a head with a transformer may have three times as many."""
DESCRIPTION_LABEL = 1.5
ROWS_AT_ONCE = 128
DAMPING = 0.2
"""Keeps a profile that rests on few requests from looking as sure as one that rests on many."""


class Usage(NamedTuple):
    prior: Floats
    lookalikes: Floats
    """Fades as the candidate is offered more often and its own prior takes over."""


class Outcomes:
    """The training labels and offers as sparse tables of decisions by candidates."""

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
        """Count real decisions over all of training, and for each of `rows` without its group."""
        by_group = csr_array(self.by_group * self._real)
        chosen, listed = by_group @ self.labels, by_group @ self._offered
        everything = by_group @ self._offers_all.astype(np.float32)
        all_chosen, all_offered = chosen.sum(axis=0), listed.sum(axis=0) + everything.sum()
        base_rate = all_chosen.sum() / all_offered.sum()

        def usage(chosen: Floats, offered: Floats, lookalikes: Floats) -> Usage:
            prior = (chosen + PRIOR_STRENGTH * base_rate) / (offered + PRIOR_STRENGTH)
            fading = PRIOR_STRENGTH / (offered + PRIOR_STRENGTH)
            return Usage(prior.astype(np.float32), (lookalikes * fading).astype(np.float32))

        groups = self.groups[rows]
        own_offered = listed[groups].toarray() + everything[groups, None]
        lookalikes, held_lookalikes = self._lookalikes(described, rows)
        held = usage(all_chosen - chosen[groups].toarray(), all_offered - own_offered, held_lookalikes)
        return usage(all_chosen, all_offered, lookalikes), held

    def _lookalikes(self, described: Terms, rows: Ints) -> tuple[Floats, Floats]:
        """Estimate how often candidates with the same words were right: in all, and out of fold for `rows`.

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
    """Group each decision with its synthetic copies only: a copy that stayed behind would give the answer away."""
    row_of = {decision.id: row for row, decision in enumerate(train.decisions)}
    return np.array([row_of.get(source_id(each) or each.id, row) for row, each in enumerate(train.decisions)])


def _table(train: DecisionSet, ids: Sequence[Sequence[str]], values: NDArray | None) -> csr_array:
    columns = train.columns([name for row in ids for name in row])
    starts = np.cumsum([0, *map(len, ids)])
    data = np.ones(len(columns)) if values is None else values
    return csr_array((data.astype(np.float32), columns, starts), (len(ids), len(train.ids)))


class Smoothing(NamedTuple):
    ridge: float
    vote_squarings: int


CHOICES = Smoothing(ridge=0.2, vote_squarings=3)
REWARDS = Smoothing(ridge=8.0, vote_squarings=1)
"""Rewards are far noisier than choices, so they are averaged over far more examples."""


class Column(NamedTuple):
    """One field of the training decisions: its distinct values, and which of them each decision has."""

    values: Vectors
    value_of: Ints

    def take(self, rows: Ints) -> Vectors:
        return self.values.take(self.value_of[rows])


class MeaningColumn(NamedTuple):
    """The transformer's centred vectors of the distinct requests and of the descriptions, and their kernel share."""

    requests: Floats
    descriptions: Floats
    share: float


class _Kernel(NamedTuple):
    """The similarities among a shard's examples. Those of requests and states have a row for each distinct value."""

    shard: Shard
    requests: Floats
    other_texts: Floats | None
    states: Floats | None

    def matrix(self, groups: Ints, joint: JointRidge | None) -> tuple[Floats, Floats]:
        """Return examples by examples, and each decision's request's similarity to the nearest of another group."""
        shard, value_of = self.shard, self.shard.texts[0].value_of
        groups = np.append(groups, np.full(len(value_of) - len(groups), -1))
        gram, nearest = np.empty((len(groups), len(groups)), np.float32), np.empty(len(groups), np.float32)
        for rows in chunks(len(groups), ROWS_AT_ONCE):
            text = self.requests[value_of[rows]]
            if joint:
                text = joint.mixed(text, joint.embeddings[value_of[rows]], value_of)
            nearest[rows] = nearness(text * (groups[rows, None] != groups), is_joint=joint is not None)
            if self.other_texts is not None:
                text = (text + self.other_texts[rows]) / np.float32(len(shard.texts))
            gram[rows] = blend(
                text, self.states[shard.state.value_of[rows]] if shard.state and self.states is not None else None
            )
        return gram, nearest


@dataclass
class MemoryTrainer:
    space: TextSpace
    texts: Sequence[Column]
    state: Column | None
    descriptions: Vectors | None
    outcomes: Outcomes
    prior: Floats
    meaning: MeaningColumn | None
    is_bulky: bool

    def fit(
        self, sample: Ints, sample_prior: Floats, random: np.random.Generator
    ) -> tuple[Memory, list[NeighbourScores]]:
        """Fit the memory, and score each decision in `sample` without its group: statically, and then jointly."""
        centres, homes, members = self._partition(sample, random)
        shards, held_out = [], [blank_scores(len(sample), len(self.prior)) for _ in range(2 if self.meaning else 1)]
        for home, rows in enumerate(members):
            places = (homes[sample] == home).nonzero()[0]
            shard, parts = self._fit_shard(rows, rows.searchsorted(sample[places]), sample_prior[places])
            shards.append(shard)
            for whole, part in zip(held_out, parts, strict=True):
                for array, values in zip(whole, part, strict=True):
                    array[places] = values
        return Memory(shards, centres), held_out

    def _partition(self, sample: Ints, random: np.random.Generator) -> tuple[Floats, Ints, list[Ints]]:
        """Cluster the decisions. A shard holds its cluster, and then the outsiders that came closest to joining."""
        count = len(self.outcomes.groups)
        if fits_one_shard(count, self.is_bulky):
            return np.empty((1, 0), np.float32), np.zeros(count, int), [np.arange(count)]
        keys = reduce(np.add, (column.values.dense[column.value_of] for column in self.texts))
        overlap = 1 if self.is_bulky else SHARD_OVERLAP
        centres = unit_length(
            keys[random.choice(count, int(overlap * count / SHARD_SIZE) + 1 + self.is_bulky, replace=False)]
        )
        for _ in range(8):
            homes = (keys @ centres.T).argmax(axis=1)
            centres = unit_length(csr_array((np.ones(count, np.float32), (homes, np.arange(count)))) @ keys)
        nearness = centres @ keys.T
        margins = nearness - nearness.max(axis=0)
        # A cluster of one boilerplate text can be any size; a shuffle makes its shard a fair sample of it.
        shuffled, homes = random.permutation(count), nearness.argmax(axis=0)
        margins[homes[sample], sample] = 1  # These must be in their shard, to be neighbours from it.
        sizes = np.bincount(homes, minlength=len(centres)).clip(SHARD_SIZE if overlap > 1 else 1, ONE_SHARD_LIMIT)
        nearest = (shuffled[np.argsort(-margin[shuffled], kind="stable")] for margin in margins)
        return centres, homes, [np.sort(rows[:size]) for rows, size in zip(nearest, sizes, strict=True)]

    def _fit_shard(self, rows: Ints, places: Ints, held_prior: Floats) -> tuple[Shard, list[NeighbourScores]]:
        """Fit on the decisions in `rows`, and score those at `places` among them without their groups."""
        outcomes, candidates = self.outcomes, len(self.prior)
        smoothing = REWARDS if outcomes.is_policy else CHOICES
        labels, groups, is_whole = outcomes.labels[rows], outcomes.groups[rows], len(rows) == len(outcomes.groups)
        chosen_by_group = (outcomes.by_group[:, rows] @ labels) > 0
        popularity, most = chosen_by_group.sum(axis=0), MAX_RIDGE_CANDIDATES * (3 if self.meaning and is_whole else 1)
        needed = np.sort(popularity)[-most - 1] + 1 if candidates > most else 0
        columns = (popularity >= needed).nonzero()[0]
        # Whether a candidate has a ridge at all must not depend on the group's own labels either.
        popular_elsewhere = popularity[columns] - chosen_by_group[:, columns][groups[places]].toarray() >= needed
        described = columns[:0] if self.descriptions is None else columns
        kernel = self._kernel(rows, described, labels, smoothing)
        shard, chosen, offered = kernel.shard, labels[:, columns], outcomes.offered(rows, columns).astype(np.float32)
        if offered.all():
            offered = offered[:, :1]

        def fit_ridge(gram: Floats, scores: NeighbourScores, with_descriptions: bool) -> Floats:
            """Return the weights, as outputs by examples, and fill in the held-out `scores`."""
            inverse = _inverse(gram, smoothing.ridge)
            of_decisions, of_descriptions = inverse[: len(rows)], inverse[len(rows) :]
            to_chosen, to_offered = chosen.T @ of_decisions, offered.T @ of_decisions
            to_chosen[: len(described)] += DESCRIPTION_LABEL * of_descriptions
            kept = of_descriptions if with_descriptions else of_descriptions[:0]
            errors = _leave_group_out_residuals(inverse, np.vstack([to_chosen, to_offered, kept]).T, groups)[places]
            in_chosen, in_offered, in_kept = np.hsplit(errors, np.cumsum([len(to_chosen), len(to_offered)]))
            ridge = chosen[places].toarray() - in_chosen - (offered[places] - in_offered) * held_prior[:, columns]
            scores.ridge[:, columns] = ridge * popular_elsewhere
            scores.description[:, columns[: len(kept)]] = -in_kept * popular_elsewhere[:, : len(kept)]
            return half_precision(np.vstack([to_chosen - to_offered * self.prior[columns, None], kept]))

        gram, nearest = kernel.matrix(groups, None)
        held_out = [blank_scores(len(places), candidates)._replace(nearest=nearest[places])]
        for part in chunks(len(places), ROWS_AT_ONCE):
            others = gram[places[part], : len(rows)] * (groups[places[part], None] != groups)
            held_out[0].vote[part] = shard.vote(others, candidates)
        shard.ridge_candidates, shard.ridge_weights = columns, fit_ridge(gram, held_out[0], False)
        del gram
        if self.meaning:
            requests = self.meaning.requests[np.unique(self.texts[0].value_of[rows])]
            following = (
                0 * self.meaning.descriptions[:1] if self.descriptions is None else self.meaning.descriptions[described]
            )
            shard.joint = JointRidge(self.meaning.share, on_grid(np.vstack([requests, following])), shard.ridge_weights)
            gram, nearest = kernel.matrix(groups, shard.joint)
            del kernel
            held_out.append(blank_scores(len(places), candidates)._replace(nearest=nearest[places]))
            shard.joint.weights = fit_ridge(gram, held_out[1], is_whole)
        return shard, held_out

    def _kernel(self, rows: Ints, described: Ints, labels: csr_array, smoothing: Smoothing) -> _Kernel:
        """Index the decisions in `rows` and the `described` candidates, as a shard that lacks only its ridges."""
        indexed = partial(_indexed, rows=rows, extra_count=len(described))
        of_text = partial(indexed, width=self.space.width, dense_terms=self.space.dense_terms)
        index, values = of_text(self.texts[0], self.descriptions and self.descriptions.take(described))
        indexes, requests, size = [index], _similarities(index, values), len(index.value_of)
        others = np.zeros((size, size), np.float32) if len(self.texts) > 1 else None
        for column in self.texts[1:]:
            index, values = of_text(column, None)
            indexes.append(index)
            for part, similar in _compared(index, values):
                examples = ((index.value_of >= part[0]) & (index.value_of <= part[-1])).nonzero()[0]
                cast(Floats, others)[examples] += similar[index.value_of[examples] - part[0]]
        state_index = states = None
        if self.state:
            state_index, values = indexed(self.state, None, width=STATE_WIDTH, dense_terms=0)
            states = _similarities(state_index, values)
        by_candidate = labels.tocsc()
        voted = np.diff(by_candidate.indptr).nonzero()[0]
        shard = Shard(
            decisions=rows,
            texts=indexes,
            state=state_index,
            ridge_candidates=described,
            ridge_weights=np.empty(0, np.float32),
            vote_candidates=voted,
            vote_starts=by_candidate.indptr[voted].astype(np.intp),
            voters=by_candidate.indices.astype(np.intp),
            votes=by_candidate.data,
            # Among choices by text alone, a vote adds nothing to the ridge.
            vote_squarings=smoothing.vote_squarings if self.state or self.outcomes.is_policy else 0,
        )
        return _Kernel(shard, requests, others, states)


def fits_one_shard(decisions: int, is_bulky: bool) -> bool:
    return decisions <= (SHARD_SIZE if is_bulky else ONE_SHARD_LIMIT)


def _indexed(
    column: Column, extra: Vectors | None, rows: Ints, extra_count: int, width: int, dense_terms: int
) -> tuple[Index, Vectors]:
    """Index `rows` and the examples that follow them, which without `extra` are blank in this field.

    Also return the distinct values that it holds.
    """
    distinct, value_of = np.unique(column.value_of[rows], return_inverse=True)
    values = column.values.take(distinct)
    if extra is None:
        blank = Vectors(np.zeros_like(values.dense[:1]), Bags.empty(1))
        values, following = Vectors.stack([values, blank]), np.full(extra_count, len(distinct))
    else:
        values, following = Vectors.stack([values, extra]), len(distinct) + np.arange(extra_count)
    return Index.of(values, np.append(value_of, following), width, dense_terms), values


def _compared(index: Index, values: Vectors) -> Iterator[tuple[Ints, Floats]]:
    """Compare the distinct `values` with the examples, a run of them at a time."""
    # The postings that a run visits take the memory, and long texts visit many.
    for part in chunks(len(values.dense), ROWS_AT_ONCE if len(values.bags.rows) < 500_000 else ROWS_AT_ONCE // 8):
        yield part, index.similarity(values.take(part))


def _similarities(index: Index, values: Vectors) -> Floats:
    similarities = np.empty((len(values.dense), len(index.value_of)), np.float32)
    for part, similar in _compared(index, values):
        similarities[part] = similar
    return similarities


def _inverse(gram: Floats, ridge: float) -> Floats:
    """Invert the symmetric `gram` plus `ridge` on its diagonal, in the same memory."""
    gram.flat[:: len(gram) + 1] += ridge
    factor, _ = lapack.spotrf(gram.T, overwrite_a=True, clean=True)
    inverse = lapack.spotri(factor, overwrite_c=True)[0].T
    for start in range(0, len(inverse), ROWS_AT_ONCE):  # LAPACK fills in only one triangle.
        block = slice(start, start + ROWS_AT_ONCE)
        inverse[block, start:] += np.triu(inverse[start:, block].T, 1)
    return inverse


def _leave_group_out_residuals(inverse: Floats, weights: Floats, groups: Ints) -> Floats:
    """Compute each decision's target less its prediction from all other groups, as decisions by outputs."""
    order = np.argsort(groups, kind="stable")
    sizes = np.bincount(groups)[groups[order]]
    residuals = np.empty((len(groups), weights.shape[1]), np.float32)
    for size in np.unique(sizes):
        blocks = order[sizes == size].reshape(-1, size)
        residuals[blocks] = np.linalg.inv(inverse[blocks[:, :, None], blocks[:, None, :]]) @ weights[blocks]
    return residuals


def fit_profiles(
    requests: Column, size: int, space: TextSpace, outcomes: Outcomes, sample: Ints
) -> tuple[Profiles, list[Floats]]:
    """Fit the profiles, and match the `sample` with them without its groups. `size` is an embedding's length."""
    embeddings, words = requests.values.dense[requests.value_of, :size], _rare_words(requests, space)
    labels = outcomes.labels
    counts, sums, word_sums = labels.sum(axis=0), labels.T @ embeddings, (labels.T @ words).tocoo()
    mean_words = Bags(len(counts), word_sums.row, word_sums.col, word_sums.data / (counts[word_sums.row] + 1))
    profiles = Profiles(_damped(sums), Postings.of(mean_words, space.width))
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


def _rare_words(requests: Column, space: TextSpace) -> csr_array:
    """Drop the common words, which are in every profile: they tell none from another, and are slow to look up."""
    kept = np.zeros(space.width, bool)
    kept[space.dense_terms : len(space.vocabulary)] = space.vocabulary[space.dense_terms :] & KIND_BITS == WORD
    bags = requests.values.bags.where(kept[requests.values.bags.columns])
    return csr_array((bags.weights, (bags.rows, bags.columns)), (bags.count, space.width))[requests.value_of]


def _damped(sums: Floats) -> Floats:
    return sums / np.sqrt(np.vecdot(sums, sums) + DAMPING)[:, None]
