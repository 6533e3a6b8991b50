"""Check the arguments of `decide`, and recognise a trained candidate that is offered under a new name."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from tabagent_cli.base.encoders import unit_length
from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.base.masking import mask_value
from tabagent_cli.decisions import Decision, Query
from tabagent_cli.head.features import Featurizer
from tabagent_cli.head.space import Reader, centred
from tabagent_cli.head.sparse import Floats, Mask, chunks
from tabagent_cli.head.transformer import Transformer, passage_of

Context = str | Mapping[str, Any]
Offer = Iterable[str | Mapping[str, Any]]

CHOICES = 3
"""Siblings such as enable_x and disable_x can swap places, so a newcomer whose best match is taken gets its next."""
PLAUSIBLE = 0.25
SURE, SURE_LEAD = 0.5, 0.2
WHOLESALE, TYPICAL = 0.75, 0.4
PLAUSIBLE_MEANING, TYPICAL_MEANING, MAX_ASSIGNED = 0.05, 0.22, 4_000_000
UNRELATED_WORDS, UNRELATED_MEANING, CLEARLY_ANOTHER = 0.05, 0.24, 0.3
"""A description says something new if it is less like the trained one than this, or this much more like another."""

_ARGUMENTS = ("context", "history", "candidates", "k")
_REQUEST_KEYS = {*_ARGUMENTS, *Decision.model_fields}


class Newcomer(NamedTuple):
    """A candidate that is ranked by its own words, as it was not in the training catalog."""

    id: str
    description: str


def arguments_of(request: Any, also_known: Sequence[str] = ()) -> list[Any]:
    """Read the arguments in one request of a batch. It may also have the other keys of a decision."""
    given = request if isinstance(request, Mapping) else {"context": request}
    for key in given.keys() - _REQUEST_KEYS:
        raise TabAgentError(f"a request has the unknown key {key!r}{suggestion(str(key), [*_ARGUMENTS, *also_known])}")
    return [given.get(key) for key in _ARGUMENTS]


def checked_query(context: Any, history: Any, candidates: Sequence[str] | None, masked: bool) -> Query:
    if isinstance(context, str):
        context = {"request": context}
    elif not isinstance(context, dict | Mapping):
        raise TabAgentError(f"context: expected a text or an object, not {type(context).__name__}")
    earlier = [] if history is None else _listed("history", history)
    if not all(isinstance(name, str) for name in earlier):
        raise TabAgentError("history: expected a list of ids")
    return Query(mask_value(dict(context)) if masked else dict(context), earlier, candidates)


def read_offer(candidates: Any, known: Mapping[str, int]) -> tuple[list[str] | None, tuple[Newcomer, ...]]:
    """Read the ids on offer, and those among them that are not `known` or that come with a description."""
    if candidates is None:
        return None, ()
    offer = _listed("candidates", candidates)
    if not offer:
        raise TabAgentError("candidates: is empty; leave it out to offer every candidate")
    if set(map(type, offer)) == {str} and known.keys() >= set(offer):
        return offer, ()
    descriptions: dict[str, str] = {}
    for entry in offer:
        name, description = (
            (entry.get("id"), entry.get("description") or "") if isinstance(entry, Mapping) else (entry, "")
        )
        if not (isinstance(name, str) and isinstance(description, str)):
            raise TabAgentError("candidates: expected ids, or objects with an id and a description, all as text")
        descriptions[name] = descriptions.get(name) or description
    return list(descriptions), tuple(
        Newcomer(name, text) for name, text in sorted(descriptions.items()) if text or name not in known
    )


def checked_k(k: Any) -> int | None:
    if k is not None and not (isinstance(k, int | Integral) and int(k) > 0):
        raise TabAgentError(f"k: expected a whole number above 0, not {k!r}")
    return None if k is None else int(k)


def _listed(name: str, values: Any) -> list:
    if not isinstance(values, list | tuple) and (isinstance(values, str | Mapping) or not isinstance(values, Iterable)):
        raise TabAgentError(f"{name}: expected a list, not {type(values).__name__}")
    return list(values)


class _Pair(NamedTuple):
    similarity: float
    lead: float
    """Over the trained candidate that is most like the newcomer, after this one."""
    name: str
    column: int


@dataclass
class DescriptionMatcher:
    """Compares the descriptions on offer with those that a head was trained with."""

    featurizer: Featurizer
    reader: Reader
    transformer: Transformer | None

    def changed(self, rewritten: Sequence[Newcomer], columns: Sequence[int]) -> list[str]:
        """Find the ids whose new description is no rewording of the trained one in their column."""
        # Without its id, which has not changed and would vouch for any description.
        bare, meaning = [each._replace(id="") for each in rewritten], self.featurizer.meaning
        rows, least = self._similarities(bare), UNRELATED_WORDS
        if bare and self.transformer and meaning:
            vectors = self.transformer.passages([each.description for each in bare])
            rows, least = (meaning.descriptions @ vector for vector in vectors), UNRELATED_MEANING
        return [
            each.id
            for each, column, similar in zip(rewritten, columns, rows, strict=True)
            if similar[column] < least or similar.max() - similar[column] > CLEARLY_ANOTHER
        ]

    def former_columns(self, newcomers: Sequence[Newcomer], offered: Mask, offer_size: int) -> dict[str, int]:
        """Find the newcomers that read like a trained candidate that is no longer `offered`, each with its column.

        When nearly the whole offer matches, a catalog was renamed. A lone match is more often a new tool of a known
        sort, so it has to be much closer.
        """
        if offered.all() or not newcomers:
            return {}
        needed, rows = WHOLESALE * offer_size, self._similarities(newcomers)
        if self.transformer and needed <= len(newcomers) <= MAX_ASSIGNED / len(offered):
            from scipy.optimize import linear_sum_assignment

            # Reworded siblings are easily confused one by one, and seldom in the best assignment of them all.
            table = np.array(list(rows))
            places, columns = linear_sum_assignment(table * ~offered, maximize=True)
            closeness, rows = table[places, columns] * ~offered[columns], iter(table)
            if (kept := closeness >= PLAUSIBLE_MEANING).sum() >= needed and np.median(closeness) >= TYPICAL_MEANING:
                return {newcomers[at].id: int(column) for at, column in zip(places[kept], columns[kept], strict=True)}
        matched: dict[str, _Pair] = {}
        taken = set()
        for pair in sorted(_plausible_pairs(newcomers, rows, offered), reverse=True):
            if pair.name not in matched and pair.column not in taken:
                matched[pair.name] = pair
                taken.add(pair.column)
        is_wholesale = len(matched) >= needed and np.median([each.similarity for each in matched.values()]) >= TYPICAL
        return {
            name: pair.column
            for name, pair in matched.items()
            if is_wholesale or (pair.similarity >= SURE and pair.lead >= SURE_LEAD)
        }

    def _similarities(self, newcomers: Sequence[Newcomer]) -> Iterator[Floats]:
        """Compare each newcomer with the trained candidates. Its name may be noise, so it is also read without it."""
        catalog, space, meaning = self.featurizer.catalog, self.featurizer.space, self.featurizer.meaning
        trained, centre = catalog.embeddings, catalog.centre
        if centre is None:
            centre = trained.mean(axis=0)
            trained = unit_length(trained - centre)
        for rows in chunks(len(newcomers), 128):
            some = newcomers[rows[0] : rows[-1] + 1]
            terms = self.reader.read([text for name, own in some for text in (own, f"{name} {own}")], "passage")
            similar = catalog.postings.dot(space.vectors(terms, centre).bags)[:, : len(trained)]
            similar += space.scales[-1] ** 2 * (unit_length(terms.embeddings - centre) @ trained.T)
            if self.transformer and meaning:
                meant = self.transformer.passages([text for one in some for text in (one.description, passage_of(one))])
                descriptions, middle = centred(meaning.descriptions)
                similar += unit_length(meant - middle) @ descriptions.T
                similar *= 0.6
            yield from similar.reshape(len(some), 2, -1).max(axis=1)


def _plausible_pairs(newcomers: Sequence[Newcomer], similarities: Iterable[Floats], offered: Mask) -> Iterator[_Pair]:
    for newcomer, similar in zip(newcomers, similarities, strict=True):
        best = np.argsort(-similar, kind="stable")[:CHOICES].tolist()
        for column in best:
            if similar[column] >= PLAUSIBLE and not offered[column]:
                rival = max((similar[other] for other in best if other != column), default=0)
                yield _Pair(similar[column], similar[column] - rival, newcomer.id, column)
