"""Turn text into vectors, and match it with the candidates' own words.

A text becomes hashed terms (word stems, pairs of words and character grams) and a static embedding. The dot product of
two such vectors blends the four cosines. A head keeps the hashes, and never the text.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from struct import pack
from typing import Protocol, Self
from zlib import crc32

import numpy as np

from tabagent_cli.base.encoders import STATIC, Role, encoder_named, static_embedding, unit_length
from tabagent_cli.head.sparse import Bags, Floats, Ints, Postings, Vectors, constant, products
from tabagent_cli.schema.fields import id_words

MAX_CHARACTERS = 8000
STEM_LENGTH = 5
GRAM_LENGTHS = (3, 4)
MAX_WORD_LENGTH = 32
REMEMBERED_WORDS = 100_000

WORD, PAIR, GRAM = range(3)
KIND_BITS = 3
"""A term's two lowest bits tell its kind."""
TERMS = 2**20

_HASH_BITS = TERMS - 1 - KIND_BITS
_TERM_MASK, _ROW_SHIFT, _PAIR_MIXER, _PAIR = (constant(value, np.int64) for value in (TERMS - 1, 32, 0x3779B1, PAIR))
_OUTSIDE = np.array([-1, 1 << 62])
"""A key below all others and one above, so that every run of equal keys has a change on each side."""
_SPACELESS_SCRIPT = re.compile("([\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff])")

_Cut = tuple[bytes, bytes, bytes]
"""Stems, character grams and token ids, packed so that a text is a few joins."""


@dataclass(slots=True)
class Terms:
    """How often each term occurs in each of some texts, sorted by text."""

    rows: Ints
    terms: Ints
    counts: Ints
    embeddings: Floats
    """The sum of each text's token vectors."""


class _Memo(dict[str, _Cut]):
    def __init__(self, compute: Callable[[str], _Cut]) -> None:
        self._compute = compute

    def __missing__(self, key: str) -> _Cut:
        if len(self) >= REMEMBERED_WORDS:
            self.clear()
        cut = self._compute(key)
        if len(key) <= 2 * MAX_WORD_LENGTH:
            self[key] = cut
        return cut


class Lexicon:
    """Each head has its own, so no work passes from one training run to the next."""

    def __init__(self) -> None:
        tokenizer, self._table = static_embedding()
        self._tokenize = tokenizer.model.tokenize
        self._words = _Memo(self._cut_word)
        self._chunks = _Memo(self._cut_chunk)

    def count(self, texts: Sequence[str]) -> Terms:
        embeddings, packed_stems, packed_grams = np.empty((len(texts), self._table.shape[1]), np.float32), [], []
        for row, text in enumerate(texts):
            own_stems, own_grams, tokens = _joined(list(map(self._chunks.__getitem__, _shortened(text).split())))
            np.add.reduce(self._table.take(np.frombuffer(tokens, np.int64), axis=0), out=embeddings[row])
            packed_stems.append(own_stems)
            packed_grams.append(own_grams)

        stems, grams = _with_rows(packed_stems), _with_rows(packed_grams)
        firsts, seconds = stems[:-1], stems[1:]
        pairs = firsts ^ (seconds * _PAIR_MIXER & _TERM_MASK | _PAIR)
        if len(texts) > 1:
            pairs = pairs[firsts >> 32 == seconds >> 32]
        keys = np.concatenate((_OUTSIDE, stems, pairs, grams))
        keys.sort()
        ends = (keys[1:] != keys[:-1]).nonzero()[0]
        distinct = keys.take(ends[1:])
        return Terms(distinct >> _ROW_SHIFT, distinct & _TERM_MASK, ends[1:] - ends[:-1], embeddings)

    def _cut_chunk(self, chunk: str) -> _Cut:
        """A chunk is whatever stands between spaces."""
        if chunk.isascii() and chunk.isalpha() and chunk[1:].islower():
            return self._words[chunk.lower()]
        spaced = chunk if chunk.isascii() else _SPACELESS_SCRIPT.sub(r" \1 ", chunk)
        return _joined([self._words[word[:MAX_WORD_LENGTH]] for word in id_words(spaced).split()])

    def _cut_word(self, word: str) -> _Cut:
        padded = f" {word} ".encode()
        grams = [
            crc32(padded[start : start + length]) & _HASH_BITS | GRAM
            for length in GRAM_LENGTHS
            for start in range(len(padded) - length + 1)
        ]
        tokens = [token.id for token in self._tokenize("▁" + word)]
        stem = crc32(word[:STEM_LENGTH].encode()) & _HASH_BITS | WORD
        return pack("q", stem), pack(f"{len(grams)}q", *grams), pack(f"{len(tokens)}q", *tokens)


def _shortened(text: str) -> str:
    """A long text usually says what it wants at its start or its end."""
    half = MAX_CHARACTERS // 2
    return text if len(text) <= MAX_CHARACTERS else f"{text[:half]} {text[-half:]}"


def _joined(cuts: list[_Cut]) -> _Cut:
    if not cuts:
        return b"", b"", b""
    stems, grams, tokens = zip(*cuts, strict=True)
    return b"".join(stems), b"".join(grams), b"".join(tokens)


def _with_rows(packed: list[bytes]) -> Ints:
    """The hashes of all texts, each with its text's number in the upper half."""
    hashes = np.frombuffer(b"".join(packed), np.int64)
    if len(packed) == 1:
        return hashes
    return hashes | (np.arange(len(packed)) << 32).repeat([len(part) >> 3 for part in packed])


MAX_VOCABULARY = 2**17
SPARE_COLUMNS = 2**14
"""Terms outside the vocabulary share these, so that a new word still matches a new candidate."""
MAX_DENSE_TERMS = 256
DENSE_SHARE = 1 / 24
"""A term in more texts than this is cheaper in a dense product than in an inverted index."""

COMMON_GRAM_SHARE = 0.06
"""Character grams matter for rare words. A common one repeats what its word says, and is slow to look up."""
SHARES = np.array([0.25, 0.2, 0.25, 0.3])
"""Of words, pairs of words, character grams and the embedding, in a similarity."""

_KIND_BITS, _TINY = constant(KIND_BITS, np.int64), constant(1e-12, np.float64)
_DAMPED_COUNTS = 1 + np.log(np.arange(256).clip(1), dtype=np.float32)


class Reader:
    """Raw text to term counts and a unit embedding."""

    def __init__(self, encoder: str) -> None:
        self._lexicon = Lexicon()
        self._encoder = None if encoder == STATIC else encoder_named(encoder)

    def read(self, texts: Sequence[str], role: Role) -> Terms:
        terms = self._lexicon.count(texts)
        if self._encoder is None:
            terms.embeddings = unit_length(terms.embeddings)
        else:
            terms.embeddings = self._encoder.encode(texts, role) * terms.embeddings.any(axis=1, keepdims=True)
        return terms


@dataclass
class TextSpace:
    vocabulary: Ints
    """The term of each column, commonest first. The spare columns follow."""
    idf: Floats
    dense_terms: int
    scales: Floats

    def __post_init__(self) -> None:
        size = len(self.vocabulary)
        self._column_of = np.tile(np.arange(size, size + SPARE_COLUMNS, dtype=np.int32), TERMS // SPARE_COLUMNS)
        self._column_of[self.vocabulary] = np.arange(size)

    @classmethod
    def fit(cls, corpus: Sequence[Terms], characters: bool, embedding: bool) -> Self:
        texts = sum(len(terms.embeddings) for terms in corpus)
        vocabulary, frequency = np.unique(np.concatenate([terms.terms for terms in corpus]), return_counts=True)
        ignored = (vocabulary & KIND_BITS == GRAM) & (frequency > max(8, COMMON_GRAM_SHARE * texts))
        commonest = np.argsort(-frequency, kind="stable")[:MAX_VOCABULARY]
        commonest = commonest[np.argsort(ignored[commonest], kind="stable")]
        vocabulary, frequency, ignored = vocabulary[commonest], frequency[commonest], ignored[commonest]
        idf = 1 + np.log((1 + texts) / (1 + np.append(frequency, np.zeros(SPARE_COLUMNS))))
        idf[ignored.nonzero()] = 0
        return cls(
            vocabulary=vocabulary,
            idf=idf.astype(np.float32),
            dense_terms=min(MAX_DENSE_TERMS, int((frequency[~ignored] > max(8, DENSE_SHARE * texts)).sum())),
            scales=np.sqrt(SHARES * [1, 1, characters, embedding], dtype=np.float32),
        )

    @property
    def width(self) -> int:
        return len(self.idf)

    def vectors(self, terms: Terms, centre: Floats) -> Vectors:
        """The dense part is the embedding, less `centre`, and then a copy of the commonest terms."""
        count, size = terms.embeddings.shape
        columns = self._column_of.take(terms.terms).astype(np.intp)
        weights = _DAMPED_COUNTS.take(terms.counts, mode="clip")
        weights *= self.idf.take(columns)
        part = terms.terms & _KIND_BITS
        if count > 1:
            part += 4 * terms.rows
        lengths = np.sqrt(np.bincount(part, weights * weights, 4 * count) + _TINY).astype(np.float32)
        weights *= (self.scales / lengths.reshape(count, 4)).take(part)

        dense = np.zeros((count, size + self.dense_terms + 1), np.float32)
        dense[:, size:][terms.rows, np.minimum(columns, self.dense_terms)] = weights
        # An empty text has a zero embedding, and centring must leave it so.
        present = np.vecdot(terms.embeddings, terms.embeddings)[:, None]
        np.multiply(unit_length(terms.embeddings - present * centre), self.scales[-1:], out=dense[:, :size])
        return Vectors(dense[:, :-1], Bags(count, terms.rows, columns, weights))


MATCHES = ("description-words", "name-words", "name-coverage", "description-embedding")


class Described(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def description(self) -> str: ...


def read_candidates(reader: Reader, candidates: Sequence[Described]) -> tuple[Terms, Terms]:
    """Their descriptions, each after its id, and their ids alone."""
    return (
        reader.read([f"{candidate.id} {candidate.description}" for candidate in candidates], "passage"),
        reader.read([candidate.id for candidate in candidates], "passage"),
    )


@dataclass(slots=True)
class Catalog:
    postings: Postings
    embeddings: Floats
    usual: Floats
    """Each match with the mean training text, by field. Taking it off stops a bland description from always winning."""

    @classmethod
    def of(cls, described: Terms, named: Terms, space: TextSpace, mean_texts: Vectors) -> Self:
        no_centre = np.zeros(described.embeddings.shape[1], np.float32)
        names = space.vectors(named, no_centre).bags
        # With these weights, a match grows with the share of the name that the text holds.
        covers = names.where(named.terms & KIND_BITS == WORD)
        idf = space.idf[covers.columns]
        covers.weights = (idf / np.bincount(covers.rows, idf**2)[covers.rows]).astype(np.float32)
        documents = Bags.stack([space.vectors(described, no_centre).bags, names, covers])
        catalog = cls(Postings.of(documents, space.width), described.embeddings, np.empty(0, np.float32))
        catalog.usual = catalog._match(mean_texts)
        return catalog

    def matches(self, fields: Vectors) -> Floats:
        """Queries by MATCHES of each field by candidates, from the queries' texts stacked field after field."""
        count = len(self.embeddings)
        by_query = self._match(fields).reshape(len(self.usual), -1, self.usual.shape[1]).transpose(1, 0, 2)
        return (by_query - self.usual).reshape(len(by_query), -1, count)

    def _match(self, texts: Vectors) -> Floats:
        size = self.embeddings.shape[1]
        by_embedding = products(texts.dense[:, :size], self.embeddings)
        return np.concatenate((self.postings.dot(texts.bags), by_embedding), axis=1)
