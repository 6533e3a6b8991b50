"""Put the repeats and near-duplicates of a task in one group, so that no fold is tested on what it trained on.

Requests are compared as sets of words by MinHash, in time and memory that grow in line with their number.
"""

import hashlib
import unicodedata
import zlib
from array import array
from itertools import pairwise
from string import digits, punctuation

import numpy as np
from numpy.typing import NDArray

SIMILARITY = 0.72
"""The share of their words that near-duplicates have in common, as estimated: about three in four."""
FEWEST_GROUPS = 5
MAX_WORDS = 160
PREAMBLE_WORDS = PREAMBLE_REQUESTS = 20
GUESSED = (
    "Groups were guessed from the requests' words, so a reworded repeat counts as a new task and scores can be far too"
    " high for really new ones. Name the tasks: task_id in a log, --group for a table, X-Tabagent-Task at the proxy."
)
ONLY_EXACT_REPEATS = (
    f"The requests are so alike that near-duplicates make fewer than {FEWEST_GROUPS} groups, so only exact repeats"
    " share one. Scores on this set will be optimistic."
)
_HASHES, _BANDS = 96, 16
_TEXTS_AT_ONCE = 4096
_SPACED = bytes.maketrans(f"{punctuation}{digits}".encode(), b" " * len(punctuation) + b"0" * len(digits))
_ZERO = ord("0")


def as_compared(text: str) -> str:
    """Without the differences of case, spacing, Unicode form and full stop that typing and pasting bring."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")


class Grouper:
    """`add` every task, then ask for their `names`."""

    def __init__(self) -> None:
        self._named: dict[str, int] = {}
        self._wordings: dict[bytes, int] = {}
        self._words = array("I")
        self._starts = array("q", [0])
        self._tasks = array("q")
        """For each task added: its wording, or below zero its name."""
        self._exact = array("L")
        self.is_exact = False
        """Whether near-duplicates had to stay apart, because joining them left too few groups to evaluate on."""

    def add(self, name: str | None, text: str) -> None:
        """A log that names its tasks is taken at its word."""
        if name:
            self._tasks.append(self._named.setdefault(name, -1 - len(self._named)))
            self._exact.append(0)
            return
        plain = unicodedata.normalize("NFKC", text).casefold().encode()
        # A word with a digit in it is an id, a date or an amount, which varies between repeats of one task.
        words = [word for word in plain.translate(_SPACED).split() if _ZERO not in word] or [plain]
        wording = hashlib.blake2b(b" ".join(words), digest_size=6).digest()
        if wording not in self._wordings:
            self._wordings[wording] = len(self._wordings)
            self._keep_words(words, text)
        self._tasks.append(self._wordings[wording])
        self._exact.append(zlib.crc32(b"".join(plain.split())))

    def names(self) -> list[str]:
        """The group of each task, in the order they were added."""
        wordings = list(self._wordings)
        components = self._components().tolist()
        least: dict[int, bytes] = {}
        for wording, component in zip(wordings, components, strict=True):
            least[component] = min(wording, least.get(component, wording))
        by_component = {component: wording.hex() for component, wording in least.items()}
        named = list(self._named)
        names = [named[-1 - task] if task < 0 else by_component[components[task]] for task in self._tasks]
        if len(least) + len(named) < FEWEST_GROUPS:
            apart = [
                name if task < 0 else f"{exact:08x}"
                for name, task, exact in zip(names, self._tasks, self._exact, strict=True)
            ]
            self.is_exact = len(set(apart)) >= 4 * FEWEST_GROUPS
            return apart if self.is_exact else names
        return names

    def notes(self) -> list[str]:
        """What the user should know about the `names`."""
        return [GUESSED] * bool(self._wordings) + [ONLY_EXACT_REPEATS] * self.is_exact

    def _keep_words(self, words: list[bytes], text: str) -> None:
        if not text.isascii() and len(text) > 12 * len(words):  # Chinese, Japanese and Thai have no spaces.
            letters = [letter for letter in text.casefold() if letter.isalpha()]
            words = [(one + other).encode() for one, other in pairwise(letters)] or words
        if len(words) > MAX_WORDS:
            words = words[: MAX_WORDS // 2] + words[-MAX_WORDS // 2 :]
        self._words.extend(set(map(zlib.crc32, words)))
        self._starts.append(len(self._words))

    def _components(self) -> NDArray[np.int_]:
        count = len(self._wordings)
        components = np.arange(count)
        if count < 2:
            return components
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        signatures = self._signatures()
        for band in range(_BANDS):
            keys = signatures[:, 4 * band : 4 * band + 4].copy().view(np.uint64).ravel()
            order = np.argsort(keys, kind="stable")
            first_alike = order[np.searchsorted(keys[order], keys[order])]
            # Comparing each with its bucket's first and with its neighbour avoids comparing all pairs.
            left, right = np.concatenate([order, order[1:]]), np.concatenate([first_alike, order[:-1]])
            open_pairs = (keys[left] == keys[right]) & (components[left] != components[right])
            left, right = left[open_pairs], right[open_pairs]
            near = _agreement(signatures, left, right) >= SIMILARITY
            links = coo_array((np.ones(near.sum()), (components[left[near]], components[right[near]])), (count, count))
            components = connected_components(links, directed=False)[1][components]
        return components

    def _signatures(self) -> NDArray[np.uint16]:
        words, starts = np.frombuffer(self._words, np.uint32), np.frombuffer(self._starts, np.int64)
        count = len(starts) - 1
        preamble = _preamble(words, starts)
        multipliers = np.random.RandomState(0).randint(0, 2**32, _HASHES, np.uint32) | 1
        signatures = np.empty((count, _HASHES), np.uint16)
        for at in range(0, count, _TEXTS_AT_ONCE):
            bounds = starts[at : at + _TEXTS_AT_ONCE + 1]
            batch = words[bounds[0] : bounds[-1]]
            batch = np.where(np.isin(batch, preamble), preamble[0], batch) if len(preamble) else batch
            for column, multiplier in enumerate(multipliers):
                smallest = np.minimum.reduceat(batch * multiplier, bounds[:-1] - bounds[0])
                signatures[at : at + _TEXTS_AT_ONCE, column] = smallest >> 4
        return signatures


def _preamble(words: NDArray[np.uint32], starts: NDArray[np.int64]) -> NDArray[np.uint32]:
    """The words of a template that most requests share. They count as one word, or all requests would be alike."""
    sampled = min(len(starts) - 1, _TEXTS_AT_ONCE)
    distinct, counts = np.unique(words[: starts[sampled]], return_counts=True)
    common = distinct[counts > sampled / 2]
    return common if sampled >= PREAMBLE_REQUESTS and len(common) >= PREAMBLE_WORDS else common[:0]


def _agreement(signatures: NDArray[np.uint16], left: NDArray[np.int_], right: NDArray[np.int_]) -> NDArray[np.float64]:
    shares = np.empty(len(left))
    for at in range(0, len(left), _TEXTS_AT_ONCE):
        pairs = slice(at, at + _TEXTS_AT_ONCE)
        shares[pairs] = (signatures[left[pairs]] == signatures[right[pairs]]).mean(axis=1)
    return shares
