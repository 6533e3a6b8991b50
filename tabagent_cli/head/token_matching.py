"""Match a request with descriptions token by token, which is known as late interaction.

A text's one vector blurs the details that tell sibling tools apart. Here each token of the request looks for its like
in a description, and each token of the description for its like in the request. Only the most promising descriptions
are compared so.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tabagent_cli.head.space import bm25_idf
from tabagent_cli.head.sparse import Floats, Ints, Mask

COMPARED = 12
PROMISE_SHARE = 0.5
"""How steeply a match falls with the promise, for the descriptions that are not compared."""
KEPT_TOKENS = 64
"""A longer text keeps its weightiest ones."""
MAX_CANDIDATES = 5000
"""The tokens of more would take too much memory."""
OWN_MEAN_SHARE = 0.6
"""Each token's vector also repeats its whole text. This much of that is taken out."""
REQUEST_SHARE = 0.65
"""Of a match. The rest is how much of the description the request covers."""
LEADING_TOKENS = 4
"""A description's token counts half after this many others, since its name and its first words say the most."""

_SCALE, _MOST, _ZERO_LEVEL = 192, 63, 64
"""Unit vectors are rounded to seven bits. With eight, sums overflow on x86 processors that lack VNNI instructions."""


def tokens_pay(candidates: int, decisions: int) -> bool:
    """With more decisions than candidates, tokens add no accuracy, and still take a tenth of a decision's time."""
    return decisions <= candidates <= MAX_CANDIDATES


class Tokens(NamedTuple):
    """Of one text."""

    ids: Ints
    places: Ints
    weights: Floats
    """The squared length of each vector, which is greater for a token that says more."""
    vectors: NDArray[np.int8]

    @classmethod
    def of(cls, ids: Sequence[int], vectors: Floats) -> Self:
        distinctive = vectors - np.add.reduce(vectors) * np.float32(OWN_MEAN_SHARE / len(vectors))
        weights = np.vecdot(distinctive, distinctive) + np.float32(1e-12)
        places = np.arange(len(ids)) if len(ids) <= KEPT_TOKENS else np.argsort(-weights)[:KEPT_TOKENS]
        levels = np.rint(distinctive[places] * (_SCALE / np.sqrt(weights[places]))[:, None])
        return cls(np.array(ids)[places], places, weights[places], levels.clip(-_MOST, _MOST).astype(np.int8))


@dataclass
class DescriptionTokens:
    """The tokens of each description, in runs that end at `stops`."""

    vectors: NDArray[np.uint8]
    shares: Floats
    """Of each token in its description's match."""
    stops: Ints
    rarity: Floats
    """The inverse document frequency of each token id. The last stands for all higher ones too."""

    @classmethod
    def of(cls, descriptions: Sequence[Tokens], trained: Self | None = None) -> Self:
        """New candidates take the `trained` ones' rarities, so that their matches compare."""
        rarity = trained.rarity if trained else _rarity(descriptions)
        vectors, shares = [], []
        for ids, places, weights, levels in descriptions:
            weights = weights * rarity.take(ids, mode="clip") / (places + LEADING_TOKENS)
            vectors.append((levels + _ZERO_LEVEL).view(np.uint8))
            shares.append(weights / weights.sum())
        return cls(np.concatenate(vectors), np.concatenate(shares, dtype="f"), np.cumsum([*map(len, shares)]), rarity)

    @cached_property
    def runs(self) -> list[tuple[NDArray[np.uint8], Floats]]:
        return list(zip(np.split(self.vectors, self.stops[:-1]), np.split(self.shares, self.stops[:-1]), strict=True))

    def matches(self, requests: Sequence[Tokens], promise: Floats, offered: Mask, new: Self | None) -> Floats:
        """Match requests with the trained descriptions and then the `new` ones, into an array shaped like `promise`.

        A match is the lead over the worst of those compared. The others fall below 0, by the promise that they lack.
        """
        from tabagent_cli.base.bert import byte_products

        runs, matches = self.runs + new.runs if new else self.runs, np.empty_like(promise)
        for request, own_promise, on_offer, own_matches in zip(requests, promise, offered, matches, strict=True):
            order = (-own_promise).argsort(kind="stable")
            best = order[on_offer[order]][:COMPARED]
            own_matches[:] = PROMISE_SHARE * np.minimum(own_promise - own_promise[best[-1]], 0)
            vectors, shares = zip(*map(runs.__getitem__, best.tolist()), strict=True)
            starts = np.add.accumulate([0, *map(len, shares[:-1])])
            similar = byte_products(np.concatenate(vectors), request.vectors, _ZERO_LEVEL)
            weights = request.weights * self.rarity.take(request.ids, mode="clip")
            of_request = np.maximum.reduceat(similar, starts) @ (weights / np.add.reduce(weights))
            of_description = np.add.reduceat(np.maximum.reduce(similar, axis=1) * np.concatenate(shares), starts)
            both = REQUEST_SHARE * of_request + (1 - REQUEST_SHARE) * of_description
            own_matches[best] = (both - np.minimum.reduce(both)) / _SCALE**2
        return matches


def _rarity(descriptions: Sequence[Tokens]) -> Floats:
    frequency = np.append(np.bincount(np.concatenate([np.unique(each.ids) for each in descriptions])), 0)
    return bm25_idf(frequency, len(descriptions)).astype(np.float16).astype(np.float32)
