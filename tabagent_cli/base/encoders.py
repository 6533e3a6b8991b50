"""Text as unit vectors: a static table that needs no torch, or a transformer through the `embed` extra."""

from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from tabagent_cli.base.errors import NotAvailable, TabAgentError

if TYPE_CHECKING:
    from sentence_transformers import SentenceTransformer
    from tokenizers import Tokenizer

STATIC = "static"
E5 = "intfloat/e5-small-v2"
MAX_TOKENS = 256

_TINY = np.array(1e-12, np.float32)

Vectors = NDArray[np.float32]
Role = Literal["query", "passage"]


class Encoder(Protocol):
    name: str

    def encode(self, texts: Sequence[str], role: Role) -> Vectors:
        """A unit vector per text."""


class StaticEncoder:
    """The mean of WordLlama's token vectors."""

    name = "static embedding (WordLlama)"

    def encode(self, texts: Sequence[str], role: Role) -> Vectors:
        tokenizer, table = static_embedding()
        pieces = tokenizer.encode_batch_fast(list(texts), add_special_tokens=False)
        return unit_length(np.stack([table[piece.ids[:MAX_TOKENS]].sum(axis=0) for piece in pieces]))


class TransformerEncoder:
    """A sentence-transformers model, by its name on the Hugging Face hub or its folder."""

    def __init__(self, name: str) -> None:
        self.name = name

    def encode(self, texts: Sequence[str], role: Role) -> Vectors:
        prefix = f"{role}: " if "e5-" in self.name.lower() else None
        model = _transformer(self.name)
        return model.encode(list(texts), prompt=prefix, normalize_embeddings=True, show_progress_bar=False)


def encoder_named(name: str) -> Encoder:
    return StaticEncoder() if name == STATIC else TransformerEncoder(name)


def has_embed_extra() -> bool:
    return find_spec("sentence_transformers") is not None


def unit_length(vectors: Vectors) -> Vectors:
    """Scale the last axis to length 1. A zero vector stays zero."""
    return vectors / np.sqrt(np.vecdot(vectors, vectors) + _TINY)[..., None]


@cache
def static_embedding() -> tuple["Tokenizer", Vectors]:
    """The tokenizer and table in WordLlama's wheel. Its own loader is slow to import and may try the network."""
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


@cache
def _transformer(name: str) -> "SentenceTransformer":
    if not has_embed_extra():
        raise NotAvailable(f"the encoder {name!r} needs the embed extra: in the checkout, run pip install '.[embed]'")
    from sentence_transformers import SentenceTransformer
    from transformers.utils.logging import disable_progress_bar

    # Its bar would draw over ours, and into piped output.
    disable_progress_bar()
    try:
        model = SentenceTransformer(name)
    except (OSError, ValueError) as error:
        raise NotAvailable(f"cannot load the encoder {name!r}: {str(error).splitlines()[0]}") from None
    model.max_seq_length = min(model.max_seq_length or MAX_TOKENS, MAX_TOKENS)
    return model
