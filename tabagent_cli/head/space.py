"""Turn text into vectors, and match it with the candidates' own words.

A text becomes hashed terms (word stems, pairs of words and character grams) and a static embedding. The dot product of
two such vectors blends the four cosines. A head keeps the hashes, and never the text.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from struct import pack
from typing import NamedTuple, Protocol, Self
from zlib import crc32

import numpy as np

from tabagent_cli.base.encoders import STATIC, Role, encoder_named, static_embedding, unit_length
from tabagent_cli.head.sparse import Bags, Floats, Ints, Postings, Vectors, chunks, constant, products
from tabagent_cli.schema.fields import id_words

MATCHES = ("description-words", "name-words", "name-coverage", "description-embedding")

MAX_CHARACTERS = 8000
STEM_LENGTH = 5
GRAM_LENGTHS = (3, 4)
MAX_WORD_LENGTH = 32
REMEMBERED_WORDS = 100_000

WORD, PAIR, GRAM = range(3)
KIND_BITS = 3
"""A term's two lowest bits tell its kind."""
TERMS = 2**20

MAX_VOCABULARY = 2**17
SPARE_COLUMNS = 2**14
"""Terms outside the vocabulary share these, so that a new word still matches a new candidate."""
MAX_DENSE_TERMS = 256
DENSE_SHARE = 1 / 24
"""A term in more texts than this is cheaper in a dense product than in an inverted index."""

COMMON_GRAM_SHARE = 0.06
"""Character grams matter for rare words. A common one repeats what its word says, and is slow to look up."""
SHARES = np.array([0.215, 0.17, 0.215, 0.4])
"""Of words, pairs of words, character grams and the embedding, in a similarity."""

STORED_TERMS, FEWEST_TERMS = 5_000_000, 80
"""Training texts share this many terms. A text that has more than its part keeps the most telling ones."""
KEYWORD_WEIGHTS = np.array([1, 0.3, 0.08], np.float32)
"""Of a word, a pair of words and a character gram, in BM25."""
TYPICAL_LENGTH = 16
"""Of the static vector of a word that says something. Those of "the" and "can" are far shorter."""

_KIND_BITS, _TINY = constant(KIND_BITS, np.int64), constant(1e-12, np.float64)
_KEYWORD_POWER = constant(0.75)
_DAMPED_COUNTS = 1 + np.log(np.arange(256).clip(1), dtype=np.float32)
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
        # A key holds its text's number above bit 32, and its term below. A pair mixes the hashes of two stems.
        firsts, seconds = stems[:-1], stems[1:]
        pairs = firsts ^ (seconds * _PAIR_MIXER & _TERM_MASK | _PAIR)
        if len(texts) > 1:
            pairs = pairs[firsts >> 32 == seconds >> 32]
        # Sorting puts equal keys in runs, whose lengths are the counts.
        keys = np.concatenate((_OUTSIDE, stems, pairs, grams))
        keys.sort()
        ends = (keys[1:] != keys[:-1]).nonzero()[0]
        distinct = keys[ends[1:]]
        return Terms(distinct >> _ROW_SHIFT, distinct & _TERM_MASK, ends[1:] - ends[:-1], embeddings)

    def _cut_chunk(self, chunk: str) -> _Cut:
        """Cut whatever stands between two spaces."""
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
    """Keep the start and the end, where a long text usually says what it wants."""
    half = MAX_CHARACTERS // 2
    return text if len(text) <= MAX_CHARACTERS else f"{text[:half]} {text[-half:]}"


def _joined(cuts: list[_Cut]) -> _Cut:
    if not cuts:
        return b"", b"", b""
    stems, grams, tokens = zip(*cuts, strict=True)
    return b"".join(stems), b"".join(grams), b"".join(tokens)


def _with_rows(packed: list[bytes]) -> Ints:
    """Unpack the hashes of all texts, and put each one's text number in its upper 32 bits."""
    hashes = np.frombuffer(b"".join(packed), np.int64)
    if len(packed) == 1:
        return hashes
    return hashes | (np.arange(len(packed)) << 32).repeat([len(part) // 8 for part in packed])


class Reader:
    """Turns raw text into term counts and a unit embedding."""

    def __init__(self, encoder: str = STATIC) -> None:
        """Only a head of version 1 or 2 can have another `encoder`, which then replaces the static embedding."""
        self._lexicon = Lexicon()
        self._encoder = None if encoder == STATIC else encoder_named(encoder)

    def read(self, texts: Sequence[str], role: Role) -> Terms:
        terms = self._lexicon.count(texts)
        if self._encoder is None:
            terms.embeddings = unit_length(terms.embeddings)
        else:
            terms.embeddings = self._encoder.encode(texts, role) * terms.embeddings.any(axis=1, keepdims=True)
        return terms

    def importance(self, texts: Iterable[str]) -> Floats:
        """Weigh each term by how much its word says. A catalog is too small to show that "my" says little."""
        importance = np.full(TERMS, 0.7, np.float32)
        words = sorted({word for text in texts for word in id_words(_shortened(text)).split()})
        for part in chunks(len(words), 8192):
            terms = self._lexicon.count(words[part[0] : part[-1] + 1])
            lengths = np.linalg.norm(terms.embeddings, axis=1)
            importance[terms.terms] = np.minimum(lengths / TYPICAL_LENGTH, 1.5)[terms.rows]
        return importance


@dataclass
class TextSpace:
    vocabulary: Ints
    """The term of each column, commonest first. The spare columns follow."""
    idf: Floats
    dense_terms: int
    scales: Floats
    max_terms: int = TERMS

    def __post_init__(self) -> None:
        size = len(self.vocabulary)
        self._column_of = np.tile(np.arange(size, size + SPARE_COLUMNS, dtype=np.int32), TERMS // SPARE_COLUMNS)
        self._column_of[self.vocabulary] = np.arange(size)

    @classmethod
    def fit(cls, corpus: Iterable[Terms], characters: bool, embedding: bool) -> Self:
        texts, counts = 0, np.zeros(TERMS, np.int32)
        for terms in corpus:
            texts += len(terms.embeddings)
            np.add.at(counts, terms.terms, np.int32(1))
        vocabulary = (counts > 0).nonzero()[0]
        frequency: Ints = counts[vocabulary]
        ignored = (vocabulary & KIND_BITS == GRAM) & (frequency > max(8, COMMON_GRAM_SHARE * texts))
        commonest = np.argsort(-frequency, kind="stable")[:MAX_VOCABULARY]
        commonest = commonest[np.argsort(ignored[commonest], kind="stable")]
        vocabulary, frequency, ignored = vocabulary[commonest], frequency[commonest], ignored[commonest]
        idf = 1 + np.log((1 + texts) / (1 + np.append(frequency, np.zeros(SPARE_COLUMNS))))
        idf[ignored.nonzero()] = 0
        max_terms = max(FEWEST_TERMS, STORED_TERMS // texts)
        common = int((frequency[~ignored] > max(8, DENSE_SHARE * texts)).sum())
        mostly_pruned = frequency[~ignored].sum() > 2 * max_terms * texts  # Common terms are the first to go.
        return cls(
            vocabulary=vocabulary,
            idf=idf.astype(np.float32),
            dense_terms=0 if mostly_pruned else min(MAX_DENSE_TERMS, common),
            scales=np.sqrt(SHARES * [1, 1, characters, embedding], dtype=np.float32),
            max_terms=max_terms,
        )

    @property
    def width(self) -> int:
        return len(self.idf)

    def columns(self, terms: Terms) -> Ints:
        return self._column_of[terms.terms].astype(np.intp)

    def pruned(self, terms: Terms) -> Terms:
        """Keep the `max_terms` most telling terms of each text."""
        if len(terms.terms) <= self.max_terms or np.bincount(terms.rows).max() <= self.max_terms:
            return terms
        weights = _DAMPED_COUNTS.take(terms.counts, mode="clip") * self.idf.take(self.columns(terms))
        weights *= np.sqrt(KEYWORD_WEIGHTS).take(terms.terms & _KIND_BITS)
        # No weight reaches 128, so this sorts by text, and within a text from the heaviest term down.
        order = np.argsort(terms.rows * 128.0 - weights, kind="stable")
        firsts = terms.rows.searchsorted(np.arange(len(terms.embeddings)))
        kept = np.sort(order[np.arange(len(order)) - firsts[terms.rows] < self.max_terms])
        return Terms(terms.rows[kept], terms.terms[kept], terms.counts[kept], terms.embeddings)

    def vectors(self, terms: Terms, centre: Floats) -> Vectors:
        """Weigh the terms. The dense part is the embedding, less `centre`, and then a copy of the commonest terms."""
        count, size = terms.embeddings.shape
        columns = self.columns(terms)
        weights = _DAMPED_COUNTS.take(terms.counts, mode="clip")
        weights *= self.idf[columns]
        # Each kind of term of each text is scaled to its own share of the length.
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


def bm25_idf(frequency: np.ndarray, documents: int) -> np.ndarray:
    """Weigh terms by how few of the documents hold them."""
    return np.log1p((documents - frequency + 0.5).clip(0.5) / (frequency + 0.5))


class Described(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def description(self) -> str: ...


class CatalogTerms(NamedTuple):
    described: Terms
    """Each description, after its id."""
    named: Terms
    importance: Floats
    """Of each of the entries in `described`."""


def read_candidates(reader: Reader, candidates: Sequence[Described]) -> CatalogTerms:
    texts = [f"{candidate.id} {candidate.description}" for candidate in candidates]
    described, named = reader.read(texts, "passage"), reader.read([each.id for each in candidates], "passage")
    return CatalogTerms(described, named, reader.importance(texts)[described.terms])


def centred(vectors: Floats) -> tuple[Floats, Floats]:
    """Take away what the rows have in common. Return them as unit vectors, and what was taken away."""
    centre = vectors.sum(axis=0) / np.float32(len(vectors) + 1)
    return unit_length(vectors - centre), centre


@dataclass(slots=True)
class Keywords:
    """BM25 over the descriptions."""

    postings: Postings
    mean_length: float

    @classmethod
    def of(cls, terms: CatalogTerms, space: TextSpace, trained: "Keywords | None") -> Self:
        """New candidates take their statistics also from the `trained` ones, so that their scores compare."""
        described, columns = terms.described, space.columns(terms.described)
        count, frequency = len(described.embeddings), np.bincount(columns, minlength=space.width)
        lengths = np.bincount(described.rows, described.counts, count).astype(float)
        mean_length = trained.mean_length if trained else float(lengths.mean()) + 1e-6
        if trained:
            count, frequency = count + trained.postings.count, frequency + np.diff(trained.postings.starts)
        idf = bm25_idf(frequency[columns], count)
        saturated = 2.5 * described.counts / (described.counts + 0.375 + 1.125 * lengths[described.rows] / mean_length)
        kinds = described.terms & KIND_BITS
        weights = idf * saturated * terms.importance * KEYWORD_WEIGHTS[kinds]
        weights *= (space.idf[columns] > 0) & (space.scales[kinds] > 0)
        bags = Bags(len(lengths), described.rows, columns, weights.astype(np.float32))
        return cls(Postings.of(bags, space.width), mean_length)

    def matches(self, requests: Bags) -> Floats:
        """Score requests by candidates. The power keeps many shared words from drowning all other evidence."""
        return self.postings.dot(requests, weighted=False) ** _KEYWORD_POWER


@dataclass(slots=True)
class Catalog:
    """How well a text matches each candidate's own words. Heads of versions 1 and 2 lack the last two fields."""

    postings: Postings
    embeddings: Floats
    usual: Floats
    """Each match with the mean training text, by field. Taking it off stops a bland description from always winning."""
    keywords: Keywords | None = None
    centre: Floats | None = None
    """What was taken off each embedding."""

    @classmethod
    def of(cls, terms: CatalogTerms, space: TextSpace, mean_texts: Vectors, trained: "Catalog | None" = None) -> Self:
        """Index the training catalog, or further candidates in the way that the `trained` ones were."""
        described, named, _ = terms
        no_centre = np.zeros(described.embeddings.shape[1], np.float32)
        names = space.vectors(named, no_centre).bags
        # With these weights, a match grows with the share of the name that the text holds.
        covers = names.where(named.terms & KIND_BITS == WORD)
        idf = space.idf[covers.columns]
        covers.weights = (idf / np.bincount(covers.rows, idf**2)[covers.rows]).astype(np.float32)
        documents = Bags.stack([space.vectors(described, no_centre).bags, names, covers])
        catalog = cls(Postings.of(documents, space.width), described.embeddings, np.empty(0, np.float32))
        if trained is None:
            catalog.embeddings, catalog.centre = centred(described.embeddings)
            catalog.keywords = Keywords.of(terms, space, None)
        elif trained.centre is not None:
            catalog.embeddings = unit_length(described.embeddings - trained.centre)
            catalog.keywords = Keywords.of(terms, space, trained.keywords)
        catalog.usual = catalog._match(mean_texts)
        return catalog

    def matches(self, fields: Vectors) -> Floats:
        """Match texts that are stacked field after field, as queries by `MATCHES` of each field by candidates."""
        count = len(self.embeddings)
        if len(fields.dense) == len(self.usual):  # One query, whose fields are already in order.
            return (self._match(fields) - self.usual).reshape(1, -1, count)
        by_query = self._match(fields).reshape(len(self.usual), -1, self.usual.shape[1]).transpose(1, 0, 2)
        return (by_query - self.usual).reshape(len(by_query), -1, count)

    def _match(self, texts: Vectors) -> Floats:
        size = self.embeddings.shape[1]
        by_embedding = products(texts.dense[:, :size], self.embeddings)
        return np.concatenate((self.postings.dot(texts.bags), by_embedding), axis=1)
