"""What training decisions like this one chose: a kernel ridge regression and a vote of the nearest.

Each candidate's typical request. Unlike a shard of the memory, a profile draws on all of training.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tabagent_cli.head.sparse import Floats, Ints, Postings, Vectors, constant, products

_LEAST_SIMILARITY, _HALF = constant(1e-3), constant(0.5)


@dataclass(slots=True)
class Index:
    """One field of the examples. A value that many of them share is held once."""

    embeddings: Floats
    common: Floats
    """A row for each common term, of which a query reads only the few that it has."""
    postings: Postings
    value_of: Ints

    @classmethod
    def of(cls, values: Vectors, value_of: Ints, width: int, dense_terms: int) -> Self:
        rare = values.bags.where(values.bags.columns >= dense_terms)
        embeddings, common = np.hsplit(values.dense, [values.dense.shape[1] - dense_terms])
        return cls(embeddings.copy(), common.T.copy(), Postings.of(rare, width), value_of)

    def similarity(self, queries: Vectors) -> Floats:
        """Queries by examples."""
        similar = self.postings.dot(queries.bags)
        if size := self.embeddings.shape[1]:
            similar += products(queries.dense[:, :size], self.embeddings)
            weights = queries.dense[:, size:]
            terms = weights[0].nonzero()[0] if len(weights) == 1 else np.arange(len(self.common))
            similar += weights.take(terms, axis=1).dot(self.common.take(terms, axis=0))
        return similar.take(self.value_of, axis=1)


class Recollection(NamedTuple):
    ridge: Floats
    """How far each candidate's label should lie from its prior."""
    vote: Floats
    nearest: Floats
    """The request's similarity to the nearest example's."""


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

    def recall(self, texts: Sequence[Vectors], state: Vectors | None, candidates: int) -> Recollection:
        similar, familiar = self.similarities(texts, state)
        ridge = _spread(products(similar, self.ridge_weights), self.ridge_candidates, candidates)
        return Recollection(ridge, self.vote(similar, candidates), np.maximum.reduce(familiar, axis=1))

    def similarities(self, texts: Sequence[Vectors], state: Vectors | None) -> tuple[Floats, Floats]:
        """Of whole decisions, and of their requests alone."""
        fields = [index.similarity(field) for index, field in zip(self.texts, texts, strict=True)]
        return blend(fields, self.state.similarity(state) if self.state and state else None), fields[0]

    def vote(self, similar: Floats, candidates: int) -> Floats:
        weights = np.maximum(similar[:, : len(self.decisions)], _LEAST_SIMILARITY)
        for _ in range(self.vote_squarings):
            weights *= weights
        totals = np.add.reduceat(weights.take(self.voters, axis=1) * self.votes, self.vote_starts, axis=1)
        totals /= np.add.reduce(weights, axis=1, keepdims=True)
        return _spread(totals, self.vote_candidates, candidates)


def _spread(values: Floats, columns: Ints, count: int) -> Floats:
    if len(columns) == count:
        return values
    whole = np.zeros((len(values), count), np.float32)
    whole[:, columns] = values
    return whole


def blend(fields: Sequence[Floats], state: Floats | None) -> Floats:
    """The product lets the state, such as the app or the last call, change what a text means."""
    text = fields[0] if len(fields) == 1 else sum(fields[1:], fields[0]) / np.float32(len(fields))
    if state is None:
        return text
    state = state * state
    return text * state + (text + state) * _HALF


@dataclass(slots=True)
class Memory:
    """One shard for a small set. A large one has many, so that time and space grow in proportion to it."""

    shards: list[Shard]
    centres: Floats

    def shard_of(self, texts: Sequence[Vectors]) -> Ints:
        return products(routing_keys(texts), self.centres).argmax(axis=1)

    def recall(self, texts: Sequence[Vectors], state: Vectors | None, candidates: int) -> Recollection:
        if len(self.shards) == 1:
            return self.shards[0].recall(texts, state, candidates)
        homes = self.shard_of(texts)
        whole = blank_recollection(len(homes), candidates)
        for home in set(homes.tolist()):
            rows = (homes == home).nonzero()[0]
            part = self.shards[home].recall(
                [field.take(rows) for field in texts], state and state.take(rows), candidates
            )
            for array, values in zip(whole, part, strict=True):
                array[rows] = values
        return whole


def routing_keys(texts: Sequence[Vectors]) -> Floats:
    return sum((field.dense for field in texts[1:]), texts[0].dense)


def blank_recollection(queries: int, candidates: int) -> Recollection:
    ridge, vote = np.zeros((2, queries, candidates), np.float32)
    return Recollection(ridge, vote, np.zeros(queries, np.float32))


PROFILES = ("profile-embedding", "profile-words")


@dataclass(slots=True)
class Profiles:
    embeddings: Floats
    words: Postings | None

    def matches(self, requests: Vectors) -> list[Floats]:
        """For each of PROFILES that there is, an array of queries by candidates."""
        by_embedding = products(requests.dense[:, : self.embeddings.shape[1]], self.embeddings)
        return [by_embedding, self.words.dot(requests.bags)] if self.words else [by_embedding]
