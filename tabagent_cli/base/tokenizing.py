"""Turn text into a pretrained model's token ids, as its `tokenizer.json` describes."""

import math
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import orjson
from tokenizers import Tokenizer

_UNKNOWN_PENALTY = 10.0
_REMEMBERED_WORDS = 20_000


class TextTokenizer:
    """The `tokenizers` library, except for the pieces of a Unigram model.

    For the 250,000 pieces of a multilingual model, the library takes 290 MB and a second to build its tree.
    """

    def __init__(self, path: Path) -> None:
        described = orjson.loads(path.read_bytes()) | {"padding": None, "truncation": None}
        self._unigram = None
        if described["model"].get("type") == "Unigram":
            self._unigram = _Unigram(described["model"])
            self._special = {token["content"]: token["id"] for token in described["added_tokens"]}
            self._around_special = re.compile(f"({'|'.join(map(re.escape, self._special))})")
            described["model"] = {"type": "BPE", "vocab": self._special, "merges": []}
        self._library = Tokenizer.from_buffer(orjson.dumps(described))
        self.opening, self.closing = self._library.encode("").ids

    def ids(self, text: str) -> list[int]:
        """Tokenize a text, without the markers that open and close it."""
        if self._unigram is None:
            return self._library.encode(text, add_special_tokens=False).ids
        ids = []
        for part in self._around_special.split(text):
            if part in self._special:
                ids.append(self._special[part])
                continue
            for word, _ in self._library.pre_tokenizer.pre_tokenize_str(self._library.normalizer.normalize_str(part)):
                ids += self._unigram.ids(word)
        return ids


class _Unigram:
    def __init__(self, model: dict[str, Any]) -> None:
        self._id_of = {piece: number for number, (piece, _) in enumerate(model["vocab"])}
        self._scores = [score for _, score in model["vocab"]]
        self._unknown, self._unknown_score = model["unk_id"], min(self._scores) - _UNKNOWN_PENALTY
        self._longest = max(map(len, self._id_of))
        self._remembered = lru_cache(_REMEMBERED_WORDS)(self._split)

    def ids(self, word: str) -> list[int]:
        return self._remembered(word) if len(word) <= 2 * self._longest else self._split(word)

    def _split(self, word: str) -> list[int]:
        """Find the likeliest pieces by Viterbi's algorithm. A run of unknown characters becomes one token."""
        # For each place: the score of the best split up to it, and where its last piece starts, with that piece's id.
        best = [(0.0, 0, 0)] + [(-math.inf, 0, 0)] * len(word)
        for start in range(len(word)):
            for end in range(start + 1, min(start + self._longest, len(word)) + 1):
                piece = self._id_of.get(word[start:end])
                if piece is not None or end == start + 1:
                    score = best[start][0] + (self._unknown_score if piece is None else self._scores[piece])
                    if score > best[end][0]:
                        best[end] = score, start, self._unknown if piece is None else piece
        ids: list[int] = []
        place = len(word)
        while place:
            _, place, piece = best[place]
            if ids[-1:] != [piece] or piece != self._unknown:
                ids.append(piece)
        return ids[::-1]
