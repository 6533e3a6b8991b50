"""Put the repeats and rewordings of a task in one group, so that no fold is tested on what it trained on.

Two requests are rewordings if they share their telling words: the cosine of their IDF-weighted terms is high. Only
requests that share rare terms are compared, so time and memory grow in line with their number.
"""

import hashlib
import re
import unicodedata
import zlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, pairwise
from operator import itemgetter
from string import digits, punctuation
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tabagent_cli.decisions import Decision

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Indices = NDArray[np.intp]

RARE_TERMS_SHARED, COSINE_NEEDED = (1.2, 2.5), (0.9, 0.55)
"""Requests of one intent share a few common words, so they must be nearly the same to count as rewordings. Less is
needed the more they share that is rare, counted in terms as rare as can be."""
FEWEST_GROUPS = 5
GREETING_WORDS = 3
MAX_TERMS = 160
STEM_LETTERS = 6
TEMPLATE_TERMS = TEMPLATE_REQUESTS = 20
GUESSED = (
    "Groups were guessed from the requests' words, so a repeat that shares few words with its original counts as a new"
    " task. To avoid that, name the tasks: task_id in a log, --group for a table, X-Tabagent-Task at the proxy."
)
ONLY_EXACT_REPEATS = (
    f"The requests are so alike that rewordings make fewer than {FEWEST_GROUPS} groups, so only exact repeats"
    " share one. Scores on this set will be optimistic."
)
CHAINED = (
    "Requests that many tasks have in common, such as a greeting, would chain most tasks into one group,"
    " so {:,} of those links were left out. Scores can be optimistic where related runs are now in two groups."
)
_RAREST_TERMS, _NEIGHBOURS, _RARE, _ROUNDS = 5, 2, 8, 8
_stem = itemgetter(slice(STEM_LETTERS))
_PAIRS_AT_ONCE = 50_000
_SPACED = bytes.maketrans(f"{punctuation}{digits}".encode(), b" " * len(punctuation) + b"0" * len(digits))
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese put no space between words, and Korean none before particles.
_UNSPACED = re.compile("([\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]+)")


def as_compared(text: str) -> str:
    """Remove the differences of case, spacing, Unicode form and full stop that typing and pasting bring."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")


def opening_of(said: Sequence[str]) -> str:
    """Give the words that tell a task from others: the user's first message, and after a bare greeting the next too."""
    request = said[0]
    is_plainly_long = request.isascii() and request.count(" ") > 4 * GREETING_WORDS
    if len(said) == 1 or is_plainly_long or len(_words(request)) > GREETING_WORDS:
        return request
    return f"{request} {next((text for text in said if text != request), '')}"


class Grouper:
    """`add` every run or row, then ask for their `names`."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        """What the user should know about the `names`."""
        self._wordings = _Wordings()
        self._tasks: list[str | None] = []
        self._wording = array("q")
        self._exact = array("L")
        self._later = array("L")

    def add(self, task: str | None, said: Sequence[str]) -> None:
        """Take the task's name in the log, if it has one, and the user's messages."""
        opening = opening_of(said)
        self._tasks.append(task or None)
        self._wording.append(self._wordings.add(opening))
        self._exact.append(zlib.crc32(opening.casefold().encode().translate(None, b" \t\r\n.")))
        self._later.append(zlib.crc32("".join(said[1:]).encode()))

    def names(self) -> list[str]:
        """Name the group of each run, in the order they were added: after its first task, or else by a hash."""
        cluster_of, digests = self._wordings.clusters().tolist(), list(self._wordings.numbers)
        clusters = [cluster_of[wording] for wording in self._wording]
        labels = [digests[wording].hex() for wording in self._wording]
        self.notes = [GUESSED] if None in self._tasks else []
        if len(set(clusters)) < FEWEST_GROUPS and len(set(self._exact)) >= 4 * FEWEST_GROUPS:
            clusters, labels = list(self._exact), [f"{exact:08x}" for exact in self._exact]
            self.notes += [ONLY_EXACT_REPEATS] if None in self._tasks else []
        # The surest sign of a repeat comes first: the whole conversation, and then a real task's name or the opening.
        others = [self._tasks, clusters] if _are_tasks(self._tasks, clusters) else [clusters, self._tasks]
        groups, refused = _joined([list(zip(clusters, self._later, strict=True)), *others])
        self.notes += [CHAINED.format(refused)] if refused else []
        first: dict[int, tuple[bool, str]] = {}
        for group, task, label in zip(groups, self._tasks, labels, strict=True):
            own = (task is None, task or label)
            first[group] = min(own, first.get(group, own))
        uses = Counter[str]()
        names = {}
        for group, (_, name) in first.items():
            uses[name] += 1
            names[group] = name if uses[name] == 1 else f"{name} ({uses[name]})"
        return [names[group] for group in groups]


def request_hashes(decisions: Iterable[Decision]) -> dict[str, NDArray[Any]]:
    """Hash the tasks and the requests' terms of decisions, for a head to store. `repeats_of` reads the arrays."""
    runs, wordings, tasks = _by_run(decisions), _Wordings(), set[int]()
    for run, opening in zip(runs, _openings(runs), strict=True):
        wordings.add(opening)
        tasks.update(_task_hashes(run))
    terms, starts = np.array(wordings.terms, np.uint32), np.array(wordings.starts, np.int64)
    return {"tasks": np.array(sorted(tasks), np.uint64), "terms": terms, "starts": starts}


def repeats_of(hashes: Mapping[str, NDArray[Any]], decisions: Sequence[Decision]) -> NDArray[np.bool_]:
    """Tell for each decision whether its group has a task or a rewording of a request that is in `request_hashes`."""
    runs, wordings = _by_run(decisions), _Wordings()
    numbers = list(map(wordings.add, _openings(runs)))
    terms = np.concatenate([np.array(wordings.terms, np.uint32), hashes["terms"]])
    starts = np.concatenate([wordings.starts, hashes["starts"][1:] + len(wordings.terms)])
    clusters = _clusters(terms, starts).tolist()
    trained, tasks = set(clusters[len(wordings.numbers) :]), set(hashes["tasks"].tolist())
    groups = {
        run[0].group
        for run, number in zip(runs, numbers, strict=True)
        if clusters[number] in trained or not tasks.isdisjoint(_task_hashes(run))
    }
    return np.array([decision.group in groups for decision in decisions], bool)


def _by_run(decisions: Iterable[Decision]) -> list[list[Decision]]:
    runs = defaultdict(list)
    for decision in decisions:
        runs[decision.group, decision.run_id].append(decision)
    return list(runs.values())


def _openings(runs: list[list[Decision]]) -> list[str]:
    """Give each run's opening. One that all runs share is a part of the prompt, so there the next message counts."""
    openings = list(map(_opening_of_run, runs))
    if len(runs) > 1 and len(set(openings)) == 1:
        return [str(run[0].context.get("last_user") or openings[0]) for run in runs]
    return openings


def _opening_of_run(run: list[Decision]) -> str:
    context = run[0].context
    request = context.get("request") or " ".join(value for value in context.values() if isinstance(value, str))
    return opening_of([str(request), *(str(each.context["last_user"]) for each in run if "last_user" in each.context)])


def _task_hashes(run: list[Decision]) -> set[int]:
    """Hash the group's name, and the task's own where the group goes by another's."""
    names = {run[0].group, str((run[0].model_extra or {}).get("task") or run[0].group)}
    return {int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()) for name in names}


def _are_tasks(names: Sequence[str | None], clusters: Sequence[int]) -> bool:
    """Tell the names of tasks from those of sessions: the runs of a task open alike far more often than any two do."""

    def pairs(keys: Iterable[Any]) -> int:
        return sum(count * (count - 1) for count in Counter(keys).values())

    named = [(name, cluster) for name, cluster in zip(names, clusters, strict=True) if name]
    alike_in_task = pairs(named) / max(1, pairs(name for name, _ in named))
    alike_anywhere = pairs(clusters) / max(1, len(clusters) * (len(clusters) - 1))
    return alike_in_task > 3 * alike_anywhere


def _joined(links: list[Sequence[Any]]) -> tuple[list[int], int]:
    """Join the runs that share a key in any of the lists, and return each run's group with the links left out.

    Requests such as "yes" can chain most tasks together. Only then are the links that make a group too large left
    out, those of the later lists first. A group may always be as large as the runs of one key are many.
    """
    count = len(links[0])
    largest = max((max(Counter(filter(_is_key, keys)).values(), default=0) for keys in links), default=0)
    groups, _ = _joined_up_to(links, count)
    fold = count // FEWEST_GROUPS
    if max(Counter(groups).values(), default=0) <= max(fold, largest + min(largest, fold), 20):
        return groups, 0
    return _joined_up_to(links, max(count // (4 * FEWEST_GROUPS), largest))


def _joined_up_to(links: list[Sequence[Any]], limit: int) -> tuple[list[int], int]:
    """Union-find over runs."""
    parents, sizes, refused = list(range(len(links[0]))), [1] * len(links[0]), 0

    def root(run: int) -> int:
        while parents[run] != run:
            parents[run] = parents[parents[run]]
            run = parents[run]
        return run

    for keys in links:
        anchors: dict[Any, int] = {}
        for run, key in enumerate(keys):
            if not _is_key(key) or (anchor := anchors.setdefault(key, run)) == run:
                continue
            one, other = root(anchor), root(run)
            if one != other and sizes[one] + sizes[other] <= limit:
                parents[other] = one
                sizes[one] += sizes[other]
            elif one != other:
                refused += 1
                anchors[key] = run if sizes[other] < sizes[one] else anchor
    return list(map(root, range(len(parents)))), refused


def _is_key(key: Any) -> bool:
    return key is not None


class _Wordings:
    """The distinct requests, each as the hashes of its terms."""

    def __init__(self) -> None:
        self.numbers: dict[bytes, int] = {}
        self.terms = array("I")
        self.starts = array("q", [0])

    def add(self, text: str) -> int:
        words = _words(text) or [text]
        digest = hashlib.blake2b(" ".join(words).encode(), digest_size=6).digest()
        if digest not in self.numbers:
            self.numbers[digest] = len(self.numbers)
            if len(words) > MAX_TERMS:
                words = words[: MAX_TERMS // 2] + words[-MAX_TERMS // 2 :]
            self.terms.extend(set(map(zlib.crc32, map(str.encode, map(_stem, words)))))
            self.starts.append(len(self.terms))
        return self.numbers[digest]

    def clusters(self) -> Indices:
        return _clusters(np.array(self.terms, np.uint32), np.array(self.starts, np.int64))


def _words(text: str) -> list[str]:
    """Split a text into words, or into pairs of letters in a script without spaces.

    A word with a digit in it is left out: it is an id, a date or an amount, which varies between repeats of a task.
    """
    if text.isascii():
        return [word for word in text.lower().encode().translate(_SPACED).decode().split() if "0" not in word]
    words = []
    for place, piece in enumerate(_UNSPACED.split(unicodedata.normalize("NFKC", text).casefold().translate(_PLAIN))):
        if place % 2:
            words += [one + other for one, other in pairwise(piece)] or [piece]
        else:
            words += [word for word in piece.split() if "0" not in word]
    return words


class _Plain(dict[int, str]):
    """A table for `str.translate`: a space for any punctuation or symbol, and 0 for any digit."""

    def __missing__(self, code: int) -> str:
        category = unicodedata.category(chr(code))
        self[code] = "0" if category == "Nd" else chr(code) if category[0] in "LMN" else " "
        return self[code]


_PLAIN = _Plain()


def _clusters(terms: NDArray[np.uint32], starts: NDArray[np.int64]) -> Indices:
    """Cluster requests by average linkage, so that a chain of similar ones does not swallow a whole intent.

    `terms[starts[i]:starts[i + 1]]` are those of request i. Returns a cluster's number for each request.
    """
    count = len(starts) - 1
    clusters = np.arange(count)
    if count < 2:
        return clusters
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    vectors, lengths, frequency = _vectors(terms, starts)
    left, right = _pairs_to_compare(vectors, frequency)
    means, mean_lengths = vectors, lengths
    for _ in range(_ROUNDS):
        similarity = _dot_products(means, clusters[left], clusters[right])
        shared = similarity * mean_lengths[clusters[left]] * mean_lengths[clusters[right]]
        near = similarity >= np.interp(shared, RARE_TERMS_SHARED, COSINE_NEEDED)
        if not near.any():
            break
        left, right, similarity = left[near], right[near], similarity[near]
        # Each cluster joins its nearest only. The dot product of two means is the mean cosine of their members.
        ends = np.concatenate([clusters[left], clusters[right]]), np.concatenate([clusters[right], clusters[left]])
        best_first = np.argsort(-np.tile(similarity, 2), kind="stable")
        best = best_first[np.unique(ends[0][best_first], return_index=True)[1]]
        links = coo_array((np.ones(len(best)), (ends[0][best], ends[1][best])), (count, count))
        clusters = connected_components(links, directed=False)[1][clusters]
        shares = (1 / np.bincount(clusters)[clusters]).astype(np.float32)
        averaging = coo_array((shares, (clusters, np.arange(count))), (count, count)).tocsr()
        means, mean_lengths = averaging @ vectors, averaging @ lengths
        apart = clusters[left] != clusters[right]
        left, right = left[apart], right[apart]
    return clusters


def _vectors(terms: NDArray[np.uint32], starts: NDArray[np.int64]) -> tuple["csr_array", NDArray[Any], Indices]:
    """Make unit vectors (requests, terms), whose columns go from the rarest term to the commonest.

    Also returns each vector's length before scaling, where the rarest term weighs 1, and each term's frequency.
    """
    from scipy.sparse import csr_array

    count = len(starts) - 1
    _, columns, frequency = np.unique(terms, return_inverse=True, return_counts=True)
    rarest_first = np.argsort(frequency, kind="stable")
    columns, frequency = np.argsort(rarest_first)[columns], frequency[rarest_first]
    # The 20 keeps the weights even in a small set, and the 4 keeps a typing error from outweighing the shared words.
    weights = (np.log((count + 20) / np.maximum(frequency, 4)) / np.log((count + 20) / 4)).astype(np.float32)
    is_common = frequency > count / 2
    if count >= TEMPLATE_REQUESTS and is_common.sum() >= TEMPLATE_TERMS:
        weights[is_common] /= 100  # A template that most requests share would make them all alike.
    values = weights[columns]
    lengths = np.sqrt(np.add.reduceat(values**2, starts[:-1]))
    vectors = csr_array((values / np.repeat(lengths, np.diff(starts)), columns, starts), (count, len(frequency)))
    vectors.sort_indices()
    return vectors, lengths, frequency


def _pairs_to_compare(vectors: "csr_array", frequency: Indices) -> tuple[Indices, Indices]:
    """Pair the requests that share two of their rarest terms, or one that is rare in the whole set."""
    count, width = vectors.shape
    shared = vectors[:, int(np.searchsorted(frequency, 2)) :]  # A term of one request alone finds no other.
    frequency, lengths = frequency[width - shared.shape[1] :], np.diff(shared.indptr)
    keys, rows = [], []
    for one, other in [*combinations(range(_RAREST_TERMS), 2), (0, 0), (1, 1)]:
        having = (lengths > other).nonzero()[0]
        first, second = (shared.indices[shared.indptr[having] + rank].astype(np.int64) for rank in (one, other))
        is_telling = (one != other) | (frequency[first] <= _RARE) | (lengths[having] == 1)
        keys.append((first * width + second)[is_telling])
        rows.append(having[is_telling])
    key, row = np.concatenate(keys), np.concatenate(rows)
    order = np.argsort(key, kind="stable")
    key, row = key[order], row[order]
    # Comparing each with its next few in a bucket, and not with all, keeps a large bucket linear.
    pairs = [(row[:-gap] * count + row[gap:])[key[:-gap] == key[gap:]] for gap in range(1, _NEIGHBOURS + 1)]
    return np.divmod(np.unique(np.concatenate(pairs)), count)


def _dot_products(vectors: "csr_array", left: Indices, right: Indices) -> NDArray[np.float32]:
    products = np.empty(len(left), np.float32)
    for start in range(0, len(left), _PAIRS_AT_ONCE):
        some = slice(start, start + _PAIRS_AT_ONCE)
        products[some] = vectors[left[some]].multiply(vectors[right[some]]).sum(axis=1)
    return products
