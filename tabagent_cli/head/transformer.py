"""Read requests and descriptions with a transformer, which a head consults when its static scores are in doubt."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from tabagent_cli.base.encoders import (
    MINILM,
    MULTILINGUAL,
    OnnxEncoder,
    Role,
    VectorCache,
    encoder_named,
    prefix_for,
    static_embedding,
    unit_length,
    usable_threads,
)
from tabagent_cli.base.weights import WEIGHTS, weights_named
from tabagent_cli.head.space import Described, centred
from tabagent_cli.head.sparse import Floats, Ints, Mask, half_precision, products
from tabagent_cli.head.token_matching import DescriptionTokens, Tokens
from tabagent_cli.schema.fields import id_words, tokens

MAX_TOKENS, END_TOKENS = 192, 48
"""A long text usually says what it wants at its start or its end."""
CLAUSE_ENDS = ".?!;,\u3002\uff0c"
MIN_CLAUSE_TOKENS, MAX_CLAUSES = 5, 7
CACHED_BYTES = 200_000_000
KEYWORD_PROMISE = 0.045
"""What a point of BM25 is worth beside a cosine, in choosing the descriptions to compare token by token."""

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
    tokens: list[Tokens]
    """Empty, unless the transformer keeps them."""

    @property
    def whole(self) -> Floats:
        return self.vectors[self.starts]


class Transformer:
    def __init__(self, name: str, folder: Path | None = None, with_tokens: bool = False) -> None:
        """`folder` may hold the model's files. Raise `WeightsUnavailable` if they are nowhere to be had."""
        self.name, self._encoder = name, encoder_named(name, folder, MAX_TOKENS, END_TOKENS)
        self._with_tokens = with_tokens
        self._encoder.encode([name], "query")

    def requests(self, texts: Sequence[str]) -> Meanings:
        return self._read(texts, "query")

    def passages(self, texts: Sequence[str]) -> Floats:
        return self._encoder.encode(texts, "passage")

    def encode(self, texts: Sequence[str], role: Role) -> Floats:
        """Return the vectors of whole texts, as an `Encoder` does. Those that a head has read are not read again."""
        return self._read(texts, role).whole if role == "query" or self._with_tokens else self.passages(texts)

    def candidates(self, candidates: Sequence[Described]) -> Meanings:
        texts = list(map(passage_of, candidates))
        if self._with_tokens:
            return self._read(texts, "passage")
        return Meanings(self.passages(texts), np.arange(len(texts)), [])

    def _read(self, texts: Sequence[str], role: Role) -> Meanings:
        if isinstance(encoder := self._encoder, OnnxEncoder):
            readings = _clause_reader(encoder, role, self._with_tokens).read(texts)
        else:
            readings = [_Reading(whole, None) for whole in encoder.encode(texts, role)[:, None]]
        # An empty request is like no other.
        readings = [each if text.strip() else each.blank() for each, text in zip(readings, texts, strict=True)]
        runs, tokens = [each.clauses for each in readings], [each.tokens for each in readings if each.tokens]
        return Meanings(np.concatenate(runs, dtype=np.float32), np.cumsum([0, *map(len, runs[:-1])]), tokens)


def passage_of(candidate: Described) -> str:
    return f"{id_words(candidate.id)}. {candidate.description}"


class _Reading(NamedTuple):
    clauses: Floats
    """The whole text, and then each of its clauses."""
    tokens: Tokens | None

    @property
    def nbytes(self) -> int:
        return self.clauses.nbytes + (self.tokens.vectors.nbytes if self.tokens else 0)

    def blank(self) -> "_Reading":
        return _Reading(0 * self.clauses, self.tokens and self.tokens._replace(vectors=0 * self.tokens.vectors))


class _ClauseReader:
    """Pools the token vectors of one pass by clause, so that each wish of a long request can find its own tool."""

    def __init__(self, encoder: OnnxEncoder, role: Role, with_tokens: bool) -> None:
        self._encoder, self._cache = encoder, VectorCache[_Reading](CACHED_BYTES)
        self._prefix, self._with_tokens = prefix_for(encoder.weights.repository, role), with_tokens
        self._ends = {encoder.token_ids(f"a{mark}")[-2] for mark in CLAUSE_ENDS}

    def read(self, texts: Sequence[str]) -> list[_Reading]:
        return self._cache.get(texts, self._read_new)

    def _read_new(self, texts: list[str]) -> list[_Reading]:
        if len(texts) == 1:
            return [self._pooled(texts[0])]
        with ThreadPoolExecutor(usable_threads()) as workers:
            return list(workers.map(self._pooled, texts))

    def _pooled(self, text: str) -> _Reading:
        ids = self._encoder.token_ids(self._prefix + text)
        vectors, starts = self._encoder.token_vectors(ids), [0]
        shortest = max(MIN_CLAUSE_TOKENS, len(ids) // MAX_CLAUSES)
        for place, token in enumerate(ids[:-3], 1):
            if token in self._ends and place - starts[-1] >= shortest:
                starts.append(place)
        sums = np.add.reduceat(vectors, starts)
        if len(starts) > 1:
            sums = np.vstack([sums.sum(axis=0), sums])
        unmarked = slice(1, -1) if len(ids) > 2 else slice(None)
        tokens = Tokens.of(ids[unmarked], vectors[unmarked]) if self._with_tokens else None
        # Half precision halves the cache's size, and is far finer than int8 weights.
        return _Reading(unit_length(sums).astype(np.float16), tokens)


_clause_reader = lru_cache(maxsize=4)(_ClauseReader)


@dataclass
class MeaningSpace:
    """The catalog and the mean training request, as a transformer reads them."""

    encoder: str
    checksum: str
    """The SHA-256 of its weights. It is empty for a model that this package does not pin."""
    descriptions: Floats
    centre: Floats
    tokens: DescriptionTokens | None = None
    agreement_weight: float = 0.0
    """How much the best score of the joint ridge adds to a request's familiarity."""

    @classmethod
    def of(cls, transformer: Transformer, candidates: Sequence[Described], centre: Floats | None) -> Self:
        read, weights = transformer.candidates(candidates), weights_named(transformer.name)
        centre = np.zeros_like(read.vectors[0]) if centre is None else centre
        tokens = DescriptionTokens.of(read.tokens) if read.tokens else None
        return cls(transformer.name, weights.checksum if weights else "", half_precision(read.whole), centre, tokens)

    def describing(self, candidates: Meanings) -> Self:
        """Put other candidates in the same space, so that their matches compare with the trained ones'."""
        tokens = DescriptionTokens.of(candidates.tokens, self.tokens) if candidates.tokens else None
        return replace(self, descriptions=candidates.whole, tokens=tokens)

    @cached_property
    def model(self) -> str:
        """What to load: `encoder`, or the weights' name on the hub if it was a folder that no longer holds them."""
        pinned = next((weights for weights in WEIGHTS.values() if weights.checksum == self.checksum), None)
        return pinned.repository if pinned and weights_named(self.encoder) is not pinned else self.encoder

    @cached_property
    def centred_descriptions(self) -> Floats:
        return centred(self.descriptions)[0]

    def matches(self, requests: Meanings, keywords: Floats, offered: Mask, new: Self | None = None) -> list[Floats]:
        """Match requests with the descriptions, and then the `new` ones, into arrays of requests by them.

        The first is by each request's closest clause, less the mean request, and the second is token by token.
        """
        clauses = requests.vectors - self.centre
        similar = [products(clauses, each.descriptions) for each in (self, new) if each]
        by_clause = np.maximum.reduceat(np.concatenate(similar, axis=1), requests.starts)
        if self.tokens is None:
            return [by_clause]
        promise = by_clause + KEYWORD_PROMISE * keywords
        return [by_clause, self.tokens.matches(requests.tokens, promise, offered, new.tokens if new else None)]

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
