"""Read requests and descriptions with a transformer, which a head consults when its static scores are in doubt."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from tabagent_cli.base.encoders import (
    MINILM,
    MULTILINGUAL,
    OnnxEncoder,
    VectorCache,
    encoder_named,
    prefix_for,
    static_embedding,
    unit_length,
    usable_threads,
)
from tabagent_cli.base.weights import WEIGHTS, weights_named
from tabagent_cli.head.space import Described, centred
from tabagent_cli.head.sparse import Floats, Ints, half_precision, products
from tabagent_cli.schema.fields import id_words, tokens

MAX_TOKENS, END_TOKENS = 192, 48
"""A long text usually says what it wants at its start or its end."""
CLAUSE_ENDS = ".?!;,\u3002\uff0c"
MIN_CLAUSE_TOKENS, MAX_CLAUSES = 5, 7
CACHED_REQUESTS = 30_000

FOREIGN_SHARE = 0.15
"""With this share of requests in other languages than English, a multilingual encoder is the better one."""
_ENGLISH = frozenset(
    tokens(
        "about and are by can could does for from get have how it my need not of off on"
        " please should that the this to want what when where which with would you your"
    )
)


class Meanings(NamedTuple):
    """Unit vectors of some texts. Each text has a run of rows: first the whole text, and then each of its clauses."""

    vectors: Floats
    starts: Ints

    @property
    def whole(self) -> Floats:
        return self.vectors[self.starts]


class Transformer:
    def __init__(self, name: str, folder: Path | None = None) -> None:
        """`folder` may hold the model's files. Raise `WeightsUnavailable` if they are nowhere to be had."""
        self.name, self._encoder = name, encoder_named(name, folder, MAX_TOKENS, END_TOKENS)
        self._encoder.encode([name], "query")

    def requests(self, texts: Sequence[str]) -> Meanings:
        if isinstance(encoder := self._encoder, OnnxEncoder):
            runs = _clause_reader(encoder).read(texts)
        else:
            runs = list(encoder.encode(texts, "query")[:, None])
        # An empty request is like no other.
        runs = [run if text.strip() else 0 * run for run, text in zip(runs, texts, strict=True)]
        return Meanings(np.concatenate(runs, dtype=np.float32), np.cumsum([0, *map(len, runs[:-1])]))

    def passages(self, texts: Sequence[str]) -> Floats:
        return self._encoder.encode(texts, "passage")

    def candidates(self, candidates: Sequence[Described]) -> Floats:
        return self.passages(list(map(passage_of, candidates)))


def passage_of(candidate: Described) -> str:
    return f"{id_words(candidate.id)}. {candidate.description}"


class _ClauseReader:
    """Pools the token vectors of one pass by clause, so that each wish of a long request can find its own tool."""

    def __init__(self, encoder: OnnxEncoder) -> None:
        self._encoder, self._cache = encoder, VectorCache(CACHED_REQUESTS)
        self._ends = {encoder.token_ids(f"a{mark}")[-2] for mark in CLAUSE_ENDS}

    def read(self, texts: Sequence[str]) -> list[Floats]:
        return self._cache.each(texts, self._read_new)

    def _read_new(self, texts: list[str]) -> list[Floats]:
        if len(texts) == 1:
            return [self._pooled(texts[0])]
        with ThreadPoolExecutor(usable_threads()) as workers:
            return list(workers.map(self._pooled, texts))

    def _pooled(self, text: str) -> Floats:
        ids = self._encoder.token_ids(prefix_for(self._encoder.weights.repository, "query") + text)
        vectors, starts = self._encoder.token_vectors(ids), [0]
        shortest = max(MIN_CLAUSE_TOKENS, len(ids) // MAX_CLAUSES)
        for place, token in enumerate(ids[:-3], 1):
            if token in self._ends and place - starts[-1] >= shortest:
                starts.append(place)
        sums = np.add.reduceat(vectors, starts)
        if len(starts) > 1:
            sums = np.vstack([sums.sum(axis=0), sums])
        return unit_length(sums).astype(np.float16)  # Half the cache's size, and far finer than int8 weights.


_clause_reader = lru_cache(maxsize=2)(_ClauseReader)


@dataclass
class MeaningSpace:
    """The catalog and the mean training request, as a transformer reads them."""

    encoder: str
    checksum: str
    """The SHA-256 of its weights. It is empty for a model that this package does not pin."""
    descriptions: Floats
    centre: Floats

    @classmethod
    def of(cls, transformer: Transformer, candidates: Sequence[Described], centre: Floats | None) -> Self:
        descriptions, weights = half_precision(transformer.candidates(candidates)), weights_named(transformer.name)
        centre = np.zeros_like(descriptions[0]) if centre is None else centre
        return cls(transformer.name, weights.checksum if weights else "", descriptions, centre)

    @cached_property
    def model(self) -> str:
        """What to load: `encoder`, or the weights' name on the hub if it was a folder that no longer holds them."""
        pinned = next((weights for weights in WEIGHTS.values() if weights.checksum == self.checksum), None)
        return pinned.repository if pinned and weights_named(self.encoder) is not pinned else self.encoder

    @cached_property
    def centred_descriptions(self) -> Floats:
        return centred(self.descriptions)[0]

    def matches(self, requests: Meanings, descriptions: Floats) -> Floats:
        """Match each request's closest clause, less the mean request, with each description: requests by them."""
        return np.maximum.reduceat(products(requests.vectors - self.centre, descriptions), requests.starts)

    def centred(self, requests: Floats) -> Floats:
        return unit_length(requests - self.centre * requests.any(axis=1, keepdims=True))


def encoder_for(texts: Sequence[str]) -> str:
    """Choose between the English and the multilingual encoder by a sample of the texts."""
    sample = texts[:: len(texts) // 500 + 1]
    return MULTILINGUAL if sum(map(_is_foreign, sample)) > FOREIGN_SHARE * len(sample) else MINILM


def _is_foreign(text: str) -> bool:
    """Tell by another script, or by no common English word and many words that an English tokenizer has to split."""
    words = [word for word in tokens(text[:1000]) if word.isalpha()]
    letters = "".join(words)
    if 3 * len(letters.encode("ascii", "ignore")) < 2 * len(letters):
        return True
    if len(words) < 3 or not _ENGLISH.isdisjoint(words):
        return False
    tokenize = static_embedding()[0].model.tokenize
    return 3 * sum(len(tokenize(f"▁{word}")) > 1 for word in words) > len(words)
