"""Recognise a trained candidate under a new name, by its description."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tabagent_cli.base.encoders import unit_length
from tabagent_cli.head.features import Knowledge
from tabagent_cli.head.requests import Newcomer
from tabagent_cli.head.space import Reader
from tabagent_cli.head.sparse import Floats, Mask, chunks

CHOICES = 3
"""Siblings such as enable_x and disable_x can swap places, so a newcomer whose best match is taken gets its next."""
PLAUSIBLE = 0.25
SURE, SURE_LEAD = 0.5, 0.2
WHOLESALE, TYPICAL = 0.75, 0.4


class _Pair(NamedTuple):
    similarity: float
    lead: float
    """Over the trained candidate that is most like the newcomer, after this one."""
    name: str
    column: int


def former_columns(
    newcomers: Sequence[Newcomer], offered: Mask, knowledge: Knowledge, reader: Reader
) -> dict[str, int]:
    """For each newcomer that reads like a trained candidate that is no longer `offered`, that candidate's column."""
    if offered.all():
        return {}
    matched: dict[str, _Pair] = {}
    taken = set()
    for pair in sorted(_plausible_pairs(newcomers, offered, knowledge, reader), reverse=True):
        if pair.name not in matched and pair.column not in taken:
            matched[pair.name] = pair
            taken.add(pair.column)
    # When nearly the whole offer matches, a catalog was renamed. A lone match is more often a new tool of a known sort.
    similarities = [pair.similarity for pair in matched.values()]
    wholesale = len(matched) >= WHOLESALE * (len(newcomers) + offered.sum()) and np.median(similarities) >= TYPICAL
    return {
        name: pair.column
        for name, pair in matched.items()
        if wholesale or (pair.similarity >= SURE and pair.lead >= SURE_LEAD)
    }


def _plausible_pairs(
    newcomers: Sequence[Newcomer], offered: Mask, knowledge: Knowledge, reader: Reader
) -> Iterator[_Pair]:
    described = [newcomer for newcomer in newcomers if newcomer.description]
    for rows in chunks(len(described), 128):
        for row, similar in zip(rows, _similarities([described[row] for row in rows], knowledge, reader), strict=True):
            best = np.argsort(-similar, kind="stable")[:CHOICES].tolist()
            for column in best:
                if similar[column] >= PLAUSIBLE and not offered[column]:
                    rival = max((similar[other] for other in best if other != column), default=0)
                    yield _Pair(similar[column], similar[column] - rival, described[row].id, column)


def _similarities(newcomers: list[Newcomer], knowledge: Knowledge, reader: Reader) -> Floats:
    """A new name may be noise or may say what the old one said, so each is read with and without it."""
    texts = [text for name, description in newcomers for text in (description, f"{name} {description}")]
    terms, trained = reader.read(texts, "passage"), knowledge.catalog.embeddings
    centre = trained.mean(axis=0)
    by_words = knowledge.catalog.postings.dot(knowledge.space.vectors(terms, centre).bags)[:, : len(trained)]
    by_embedding = unit_length(terms.embeddings - centre) @ unit_length(trained - centre).T
    return (by_words + knowledge.space.scales[-1] ** 2 * by_embedding).reshape(len(newcomers), 2, -1).max(axis=1)
