"""Score candidates by what similar training decisions chose.

Two decisions are similar by their texts and by their state: categories, numbers and the history. The memory holds a
kernel ridge regression and a vote of the nearest neighbours, and a profile is a candidate's mean request.
"""

from bisect import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Self
from zlib import crc32

import numpy as np

from tabagent_cli.head.space import SHARES
from tabagent_cli.head.sparse import Bags, Floats, Ints, Mask, Postings, Vectors, constant, products
from tabagent_cli.schema.card import Feature
from tabagent_cli.schema.fields import as_text

STATE_WIDTH = 2**16
NUMBER_BINS = 12
NUMBER_OVERLAP = 3
"""A number has this many terms, each shared with some neighbouring bins, so that near numbers are alike."""

ROUNDING = 2e-4
NEAREST = 5
PROFILES = ("profile-embedding", "profile-words")

_LEAST_SIMILARITY, _HALF, _ONE = constant(1e-3), constant(0.5), constant(1)
_NOTHING = np.zeros((1, 1), np.float32)

State = tuple[tuple[str, float], ...]
Record = dict[str, Any]
Columns = Mapping[str, list[float]]
"""By feature name, what its operator gave for each record."""


@dataclass(slots=True)
class StateSpace:
    features: list[Feature]
    edges: list[list[float]]
    """For each feature that is a number, where its bins meet."""
    with_history: bool

    @classmethod
    def fit(cls, features: list[Feature], records: Sequence[Record], computed: Columns, with_history: bool) -> Self:
        def edges(feature: Feature) -> list[float]:
            values = () if feature.operator == "category" else _column(feature, records, computed)
            numbers = list(filter(_is_number, values))
            levels = np.arange(1, NUMBER_BINS) / NUMBER_BINS
            return np.quantile(np.array(numbers, float), levels).tolist() if numbers else []

        return cls(features, [edges(feature) for feature in features], with_history)

    def __bool__(self) -> bool:
        return self.with_history or bool(self.features)

    def states(self, records: Sequence[Record], computed: Columns) -> list[State]:
        columns = [_column(feature, records, computed) for feature in self.features]
        return [self._state(record["history"], values) for record, *values in zip(records, *columns, strict=True)]

    def _state(self, history: list[str], values: list[Any]) -> State:
        """Describe a decision by parts of equal weight, each a unit vector over some terms."""
        parts = []
        for feature, edges, value in zip(self.features, self.edges, values, strict=True):
            if edges and _is_number(value):
                place = bisect(edges, value)
                parts.append([f"{feature.name}~{n}:{(place + n) // NUMBER_OVERLAP}" for n in range(NUMBER_OVERLAP)])
            else:
                parts.append([f"{feature.name}={as_text(value).strip().casefold()}"])
        if self.with_history:
            last = history[-1] if history else ""
            parts.append([f"last {last}", f"last {last} for time {min(history.count(last), 4)}"])
            parts.append([f"used {name}" for name in sorted(set(history))] or ["used nothing"])
        return tuple((term, (len(parts) * len(part)) ** -0.5) for part in parts for term in part)


def state_vectors(states: Sequence[State]) -> Vectors:
    rows = [row for row, state in enumerate(states) for _ in state]
    columns = [crc32(term.encode(errors="replace")) % STATE_WIDTH for state in states for term, _ in state]
    weights = [weight for state in states for _, weight in state]
    bags = Bags(len(states), np.array(rows, np.intp), np.array(columns, np.intp), np.array(weights, np.float32))
    return Vectors(np.empty((len(states), 0), np.float32), bags)


def _column(feature: Feature, records: Sequence[Record], computed: Columns) -> list[Any]:
    return computed.get(feature.name) or list(map(feature.read, records))


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300


@dataclass(slots=True)
class Index:
    """One field of the examples. A value that many of them share is held once."""

    embeddings: Floats
    common: Floats
    """A row for each common term, of which a query reads only the few that it has."""
    postings: Postings
    value_of: Ints
    is_sharp: bool = False
    """Whether the embeddings' cosine is `sharpened`, which it was not in versions 1 and 2."""

    @classmethod
    def of(cls, values: Vectors, value_of: Ints, width: int, dense_terms: int) -> Self:
        rare = values.bags.where(values.bags.columns >= dense_terms)
        embeddings, common = np.hsplit(values.dense, [values.dense.shape[1] - dense_terms])
        return cls(embeddings.copy(), common.T.copy(), Postings.of(rare, width), value_of, True)

    def similarity(self, queries: Vectors) -> Floats:
        """Compare queries with the examples, into an array of queries by examples."""
        similar = self.postings.dot(queries.bags)
        if size := self.embeddings.shape[1]:
            embedded = products(queries.dense[:, :size], self.embeddings)
            similar += sharpened(embedded, SHARES[-1]) if self.is_sharp else embedded
            weights = queries.dense[:, size:]
            terms = weights[0].nonzero()[0] if len(weights) == 1 else np.arange(len(self.common))
            similar += weights.take(terms, axis=1).dot(self.common.take(terms, axis=0))
        return similar.take(self.value_of, axis=1)


def sharpened(products: Floats, share: float = 1) -> Floats:
    """Bend cosines so that near neighbours count for more. With this kernel a ridge does as well as a softmax.

    The `products` are the cosines times their `share` of a similarity, and so is the result.
    """
    inner, outer = _sharpening(share)
    return (np.exp(products * inner) - _ONE) * outer


@cache
def _sharpening(share: float) -> tuple[Floats, Floats]:
    return constant(2 / share), constant(share / np.expm1(2))


class NeighbourScores(NamedTuple):
    """Arrays of queries by candidates, except for `nearest`."""

    ridge: Floats
    """How far each candidate's label should lie from its prior."""
    vote: Floats
    description: Floats
    """The weight that the ridge gives to each candidate's description: its match, less what examples explain."""
    nearest: Floats
    """For each query, the `nearness` of its request."""


@dataclass(slots=True)
class JointRidge:
    """A second ridge over a shard's examples, in whose kernel the transformer has a share of the request."""

    share: float
    embeddings: Floats
    """For each distinct request, in the order of the first field's index."""
    weights: Floats
    """A row for each of the ridge's candidates, and then one for each description, where those are kept."""

    def mixed(self, static: Floats, requests: Floats, value_of: Ints) -> Floats:
        """Mix the `static` similarities of requests by examples with those of the transformer's vectors."""
        similar = sharpened(products(requests, self.embeddings)).take(value_of, axis=1)
        return static + np.float32(self.share) * (similar - static)


@dataclass(slots=True)
class Shard:
    """Some training decisions, followed by some candidates' descriptions, which stand in as further examples."""

    decisions: Ints
    texts: list[Index]
    state: Index | None
    ridge_candidates: Ints
    ridge_weights: Floats
    vote_candidates: Ints
    vote_starts: Ints
    voters: Ints
    """The examples with a label for each of `vote_candidates`, in runs that begin at `vote_starts`."""
    votes: Floats
    vote_squarings: int
    """How much nearer examples outweigh the others. With 0 there is no vote."""
    joint: JointRidge | None = None

    def recall(
        self, texts: Sequence[Vectors], state: Vectors | None, candidates: int, requests: Floats | None
    ) -> NeighbourScores:
        similar, familiar = self.similarities(texts, state, requests)
        nearest, columns = nearness(familiar, is_joint=requests is not None), self.ridge_candidates
        if requests is None or self.joint is None:
            ridge = _spread(products(similar, self.ridge_weights), columns, candidates)
            return NeighbourScores(ridge, self.vote(similar, candidates), _NOTHING, nearest)
        both = products(similar, self.joint.weights)
        ridge, described = both[:, : len(columns)], both[:, len(columns) :]
        described = _spread(described, columns[: described.shape[1]], candidates)
        return NeighbourScores(_spread(ridge, columns, candidates), _NOTHING, described, nearest)

    def similarities(
        self, texts: Sequence[Vectors], state: Vectors | None, requests: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Compare whole decisions, and their requests alone, with the examples."""
        first, *others = map(Index.similarity, self.texts, texts)
        if requests is not None and self.joint:
            first = self.joint.mixed(first, requests, self.texts[0].value_of)
        text = sum(others, first) / np.float32(len(texts)) if others else first
        return blend(text, self.state.similarity(state) if self.state and state else None), first

    def vote(self, similar: Floats, candidates: int) -> Floats:
        if not self.vote_squarings:
            return np.zeros((len(similar), candidates), np.float32)
        weights = np.maximum(similar[:, : len(self.decisions)], _LEAST_SIMILARITY)
        for _ in range(self.vote_squarings):
            weights *= weights
        totals = np.add.reduceat(weights.take(self.voters, axis=1) * self.votes[None], self.vote_starts, axis=1)
        totals /= np.add.reduce(weights, axis=1, keepdims=True)
        return _spread(totals, self.vote_candidates, candidates)


def nearness(similar: Floats, is_joint: bool) -> Floats:
    """Take each query's similarity to the nearest example or, with the transformer, its mean over the nearest few."""
    if not is_joint:
        return np.maximum.reduce(similar, axis=1)
    count = min(NEAREST, similar.shape[1])
    return np.add.reduce(np.partition(similar, -count, axis=1)[:, -count:], axis=1) / count


def _spread(values: Floats, columns: Ints, count: int) -> Floats:
    if len(columns) == count:
        return values
    whole = np.zeros((len(values), count), np.float32)
    whole[:, columns] = values
    return whole


def blend(text: Floats, state: Floats | None) -> Floats:
    """Join two similarities. Their product lets the state, such as the last call, change what a text means."""
    if state is None:
        return text
    state = state * state
    return text * state + (text + state) * _HALF


@dataclass(slots=True)
class Memory:
    """No shard without training, and one for a small set. A large set has many, so that its cost grows linearly."""

    shards: list[Shard]
    centres: Floats

    def shard_of(self, texts: Sequence[Vectors]) -> Ints:
        """Find the shard that each query consults."""
        if len(self.shards) <= 1:
            return np.zeros(len(texts[0].dense), int)
        return products(routing_keys(texts), self.centres).argmax(axis=1)

    def recall(
        self, texts: Sequence[Vectors], state: Vectors | None, candidates: int, requests: Floats | None = None
    ) -> NeighbourScores:
        """Score by the static ridge and the vote or, given the transformer's `requests`, by the joint ridge."""
        if len(self.shards) == 1:
            return self.shards[0].recall(texts, state, candidates, requests)
        homes = self.shard_of(texts)
        if len(homes) == 1 and self.shards:
            return self.shards[homes[0]].recall(texts, state, candidates, requests)
        whole = blank_scores(len(homes), candidates)
        for home in set(homes.tolist()) if self.shards else ():
            rows = (homes == home).nonzero()[0]
            asked, own = [field.take(rows) for field in texts], None if requests is None else requests[rows]
            part = self.shards[home].recall(asked, state and state.take(rows), candidates, own)
            for array, values in zip(whole, part, strict=True):
                array[rows] = values
        return whole

    def holds(self, texts: Sequence[Vectors]) -> Mask:
        """Find the queries with the very request of an example, and those with all its texts, as 2 by queries."""
        homes = self.shard_of(texts)
        held = np.zeros((2, len(homes)), bool)
        for home in set(homes.tolist()):
            shard, rows, same = self.shards[home], (homes == home).nonzero()[0], []
            for index, field in zip(shard.texts, texts, strict=True):
                asked = field.take(rows)
                embedded, bags = asked.dense[:, : index.embeddings.shape[1]], asked.bags
                to_itself = np.vecdot(embedded, embedded) + np.bincount(bags.rows, bags.weights**2, len(rows))
                same.append(np.abs(index.similarity(asked)[:, : len(shard.decisions)] - to_itself[:, None]) < ROUNDING)
            held[:, rows] = same[0].any(axis=1), np.all(same, axis=0).any(axis=1)
        return held


def routing_keys(texts: Sequence[Vectors]) -> Floats:
    return sum((field.dense for field in texts[1:]), texts[0].dense)


def blank_scores(queries: int, candidates: int) -> NeighbourScores:
    ridge, vote, description = (np.zeros((queries, candidates), np.float32) for _ in range(3))
    return NeighbourScores(ridge, vote, description, np.zeros(queries, np.float32))


@dataclass(slots=True)
class Profiles:
    """Each candidate's mean request. Unlike a shard, a profile draws on all of training."""

    embeddings: Floats
    words: Postings | None

    def matches(self, requests: Vectors) -> list[Floats]:
        """Match requests with each of the `PROFILES` that there is, as arrays of queries by candidates."""
        by_embedding = products(requests.dense[:, : self.embeddings.shape[1]], self.embeddings)
        return [by_embedding, self.words.dot(requests.bags)] if self.words else [by_embedding]
