"""Texts as unit vectors. `encoder_named` picks one of three kinds of encoder:

- `static`: a table of token vectors that comes with the install.
- A model that `weights.py` pins, on onnxruntime. By its short name, such as `minilm`, it runs in int8,
  for speed. By its name on the hub, or from a folder, it runs in float32 and gives the vectors that torch gives.
- Any other sentence-transformers model, through the `embed` extra.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property, lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Generic, Literal, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from tabagent_cli.base.errors import NotAvailable, TabAgentError
from tabagent_cli.base.weights import CONFIG, TENSORS, TOKENIZER, WEIGHTS, Weights, WeightsUnavailable, weights_named

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer
    from tokenizers import Tokenizer

    from tabagent_cli.base.bert import Bert
    from tabagent_cli.base.tokenizing import TextTokenizer

STATIC = "static"
MINILM = "minilm"
MULTILINGUAL = "multilingual"
E5 = WEIGHTS["e5"].repository
MAX_TOKENS = 256
MAX_CACHED_BYTES = 100_000_000
"""For each encoder."""

_TOKENS_PER_BATCH = 512
_TINY = np.array(1e-12, np.float32)

Vectors = NDArray[np.float32]
Role = Literal["query", "passage"]
TokenIds = tuple[int, ...]


class Encoder(Protocol):
    name: str

    def encode(self, texts: Sequence[str], role: Role) -> Vectors:
        """Return unit vectors of shape (texts, width)."""


class StaticEncoder:
    """The mean of WordLlama's token vectors."""

    name = "static embedding (WordLlama)"

    def encode(self, texts: Sequence[str], role: Role) -> Vectors:
        tokenizer, table = static_embedding()
        pieces = tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)
        return unit_length(np.stack([table[piece.ids[:MAX_TOKENS]].sum(axis=0) for piece in pieces]))


class _Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


Cached = TypeVar("Cached", bound=_Sized)


class VectorCache(Generic[Cached]):
    """The latest vectors of a frozen encoder. They depend on no label, so folds and methods may share them."""

    def __init__(self, max_bytes: int = MAX_CACHED_BYTES) -> None:
        self._max_bytes, self._bytes = max_bytes, 0
        self._vectors: dict[bytes, Cached] = {}

    def get(self, texts: Sequence[str], compute: Callable[[list[str]], Iterable[Cached]]) -> list[Cached]:
        """List the texts' vectors, and call `compute` once with the distinct texts that are not here."""
        # Digests, so that the cache holds no text, and its size does not depend on their lengths.
        keys = {text: hashlib.sha256(text.encode(errors="replace")).digest() for text in texts}
        found = {text: vector for text, key in keys.items() if (vector := self._vectors.get(key)) is not None}
        if new := [text for text in keys if text not in found]:
            for text, vector in zip(new, compute(new), strict=True):
                if self._bytes + vector.nbytes > self._max_bytes:
                    self._vectors, self._bytes = {}, 0
                found[text] = self._vectors[keys[text]] = vector
                self._bytes += vector.nbytes
        return [found[text] for text in texts]


class OnnxEncoder:
    """The mean of a pinned BERT's token vectors. A text's vector never depends on the texts that come with it.

    A long text is cut to `max_tokens`, of which the last `end_tokens` are taken from its end.
    """

    def __init__(self, name: str, weights: Weights, folder: Path | None, max_tokens: int, end_tokens: int) -> None:
        self.name, self.weights = name, weights
        self.cache = VectorCache[Vectors]()
        self._folder, self._int8 = folder, name in WEIGHTS
        self._room = min(max_tokens, weights.max_tokens) - 2  # A marker opens the text, and one closes it.
        self._end_tokens = min(end_tokens, self._room // 2)

    def encode(self, texts: Sequence[str], role: Role) -> Vectors:
        if not texts:
            return np.zeros((0, self._model[1].width), np.float32)
        prefix = prefix_for(self.weights.repository, role)
        return np.array(self.cache.get([prefix + text for text in texts], self._encode_new))

    def token_ids(self, text: str) -> TokenIds:
        """Tokenize a text, with the markers at both ends. Only as much of a long text is read as fits."""
        text = text.strip().encode(errors="replace").decode()  # The tokenizer refuses half of a surrogate pair.
        ids = self._enough_ids(text, self._room, from_end=False)
        if len(ids) > self._room and self._end_tokens:
            end = self._enough_ids(text, self._end_tokens, from_end=True)[-self._end_tokens :]
            ids = ids[: self._room - self._end_tokens] + end
        return self._model[0].opening, *ids[: self._room], self._model[0].closing

    def token_vectors(self, ids: Sequence[int]) -> Vectors:
        """Return the last layer's vectors of one text, of shape (tokens, width), before they are pooled."""
        return self._model[1].run(np.array([ids]))[0]

    @cached_property
    def _model(self) -> tuple["TextTokenizer", "Bert"]:
        return _load_bert(self.weights, self._folder, self._int8)

    def _enough_ids(self, text: str, count: int, from_end: bool) -> list[int]:
        """Tokenize one end of a text, far enough beyond `count` tokens that the cut changes none of those."""
        characters = 8 * count
        while True:
            part = text[-characters:] if from_end else text[:characters]
            ids = self._model[0].ids(part)
            if characters >= len(text) or len(ids) > count + 32:
                return ids
            characters *= 4

    def _encode_new(self, texts: list[str]) -> list[Vectors]:
        tokenized = [self.token_ids(text) for text in texts]
        batches = self._batches(tokenized)
        if len(batches) == 1 or (threads := usable_threads()) == 1:
            pooled = list(map(self._pool, batches))
        else:
            with ThreadPoolExecutor(threads) as workers:
                pooled = list(workers.map(self._pool, batches))
        vector_of: dict[TokenIds, Vectors] = {}
        for batch, vectors in zip(batches, pooled, strict=True):
            vector_of.update(zip(batch, vectors, strict=True))
        return [vector_of[ids] for ids in tokenized]

    def _batches(self, tokenized: list[TokenIds]) -> list[list[TokenIds]]:
        """Put distinct texts of the same length together, so that nothing is padded."""
        by_length = defaultdict(list)
        for ids in dict.fromkeys(tokenized):
            by_length[len(ids)].append(ids)
        batches = []
        for length, same in by_length.items():
            # int8 scales a batch as a whole, so there each text goes alone. It is no slower for that.
            size = 1 if self._int8 else max(1, _TOKENS_PER_BATCH // length)
            batches += [same[start : start + size] for start in range(0, len(same), size)]
        return batches

    def _pool(self, batch: list[TokenIds]) -> Vectors:
        return unit_length(self._model[1].run(np.array(batch)).sum(axis=1))


class TorchEncoder:
    """Any sentence-transformers model, by its name on the hub or its folder."""

    def __init__(self, name: str, max_tokens: int) -> None:
        self.name, self._max_tokens = name, max_tokens
        self._caches: dict[Role, VectorCache[Vectors]] = {"query": VectorCache(), "passage": VectorCache()}

    def encode(self, texts: Sequence[str], role: Role) -> Vectors:
        prompt = prefix_for(self.name, role) or None
        encode = partial(self._model.encode, prompt=prompt, normalize_embeddings=True, show_progress_bar=False)
        return np.array(self._caches[role].get(texts, encode))

    @cached_property
    def _model(self) -> "SentenceTransformer":
        if find_spec("sentence_transformers") is None:
            raise NotAvailable(
                f"the encoder {self.name!r} needs the embed extra: in the checkout, run pip install '.[embed]'"
            )
        from sentence_transformers import SentenceTransformer
        from transformers.utils.logging import disable_progress_bar

        disable_progress_bar()  # Its bar would draw over ours, and into piped output.
        try:
            model = SentenceTransformer(self.name)
        except (OSError, ValueError) as error:
            raise WeightsUnavailable(f"cannot load the encoder {self.name!r}: {str(error).splitlines()[0]}") from None
        model.max_seq_length = min(model.max_seq_length or self._max_tokens, self._max_tokens)
        return model


def encoder_named(name: str, folder: Path | None = None, max_tokens: int = MAX_TOKENS, end_tokens: int = 0) -> Encoder:
    """Return the encoder of this name, which all callers share. Its weights are read when it first encodes.

    A pinned model's files are looked for in `folder` first, which is how a head brings its own.
    """
    return StaticEncoder() if name == STATIC else _shared_encoder(name, folder, max_tokens, end_tokens)


def forget_vectors() -> None:
    """Make the encoders that are asked for from now on start with empty caches, as a measurement of latency needs."""
    _shared_encoder.cache_clear()


def model_label(name: str) -> str:
    """Name a model for results, with the start of its weights' checksum if it is pinned."""
    weights = weights_named(name)
    return f"{name}@{weights.checksum[:8]}" if weights else name


def model_checksums(name: str) -> dict[str, str]:
    """Return the SHA-256 of a pinned model's weights, by their file, as results record it."""
    weights = weights_named(name)
    return {f"{weights.repository}/{TENSORS}": weights.checksum} if weights else {}


def prefix_for(model: str, role: Role) -> str:
    """Return what goes before a text: e5 models were trained with the role there."""
    return f"{role}: " if model == "e5" or "e5-" in model.lower() else ""


def unit_length(vectors: Vectors) -> Vectors:
    """Scale the last axis to length 1. A zero vector stays zero."""
    return vectors / np.sqrt(np.vecdot(vectors, vectors) + _TINY)[..., None]


def usable_threads() -> int:
    """Count the cores that this process may use. Parallel workers are given their share in `OMP_NUM_THREADS`."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    allowed = os.environ.get("OMP_NUM_THREADS", "")
    return (allowed.isdecimal() and int(allowed)) or cores or 1


@cache
def static_embedding() -> tuple["Tokenizer", Vectors]:
    """Load the tokenizer and table in WordLlama's wheel. Its own loader is slow to import and may try the network."""
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    spec = find_spec("wordllama")
    if spec is None or spec.origin is None:
        raise TabAgentError("the package wordllama is missing; reinstall tabagent-cli")
    package = Path(spec.origin).parent
    tokenizer = Tokenizer.from_file(str(package / "tokenizers" / "l2_supercat_tokenizer_config.json"))
    tokenizer.model._resize_cache(0)  # Each head remembers its own words; a shared cache would only hold them twice.
    table = load_file(package / "weights" / "l2_supercat_256.safetensors")["embedding.weight"]
    return tokenizer, table.astype(np.float32)


@lru_cache(maxsize=8)
def _shared_encoder(name: str, folder: Path | None, max_tokens: int, end_tokens: int) -> Encoder:
    if (weights := weights_named(name)) is None:
        return TorchEncoder(name, max_tokens)
    named_folder = None if name in (weights.name, weights.repository) else Path(name)
    return OnnxEncoder(name, weights, folder or named_folder, max_tokens, end_tokens)


@lru_cache(maxsize=4)
def _load_bert(weights: Weights, folder: Path | None, int8: bool) -> tuple["TextTokenizer", "Bert"]:
    paths = weights.paths(folder)

    from tabagent_cli.base.bert import Bert
    from tabagent_cli.base.tokenizing import TextTokenizer

    return TextTokenizer(paths[TOKENIZER]), Bert(paths[CONFIG], paths[TENSORS], int8)
