"""Check the arguments of `decide`, and recognise a trained candidate that is offered under a new name."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from tabagent_cli.base.encoders import unit_length
from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.base.masking import mask_value
from tabagent_cli.decisions import Decision, Query
from tabagent_cli.head.features import Featurizer
from tabagent_cli.head.space import Reader
from tabagent_cli.head.sparse import Floats, Mask, chunks

Context = str | Mapping[str, Any]
Offer = Iterable[str | Mapping[str, Any]]

_ARGUMENTS = ("context", "history", "candidates", "k")
_REQUEST_KEYS = {*_ARGUMENTS, *Decision.model_fields}


class Newcomer(NamedTuple):
    """A candidate that was not in the training catalog."""

    id: str
    description: str


def arguments_of(request: Any, also_known: Sequence[str] = ()) -> list[Any]:
    """The arguments in one request of a batch. It may also have the other keys of a decision."""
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
    """The ids on offer, and those among them that training never saw. A known id keeps its trained description."""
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
        Newcomer(*entry) for entry in sorted(descriptions.items()) if entry[0] not in known
    )


def checked_k(k: Any) -> int | None:
    if k is not None and not (isinstance(k, int | Integral) and int(k) > 0):
        raise TabAgentError(f"k: expected a whole number above 0, not {k!r}")
    return None if k is None else int(k)


def _listed(name: str, values: Any) -> list:
    if not isinstance(values, list | tuple) and (isinstance(values, str | Mapping) or not isinstance(values, Iterable)):
        raise TabAgentError(f"{name}: expected a list, not {type(values).__name__}")
    return list(values)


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
    newcomers: Sequence[Newcomer], offered: Mask, featurizer: Featurizer, reader: Reader
) -> dict[str, int]:
    """For each newcomer that reads like a trained candidate that is no longer `offered`, that candidate's column."""
    if offered.all():
        return {}
    matched: dict[str, _Pair] = {}
    taken = set()
    for pair in sorted(_plausible_pairs(newcomers, offered, featurizer, reader), reverse=True):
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
    newcomers: Sequence[Newcomer], offered: Mask, featurizer: Featurizer, reader: Reader
) -> Iterator[_Pair]:
    described = [newcomer for newcomer in newcomers if newcomer.description]
    for rows in chunks(len(described), 128):
        for row, similar in zip(rows, _similarities([described[row] for row in rows], featurizer, reader), strict=True):
            best = np.argsort(-similar, kind="stable")[:CHOICES].tolist()
            for column in best:
                if similar[column] >= PLAUSIBLE and not offered[column]:
                    rival = max((similar[other] for other in best if other != column), default=0)
                    yield _Pair(similar[column], similar[column] - rival, described[row].id, column)


def _similarities(newcomers: list[Newcomer], featurizer: Featurizer, reader: Reader) -> Floats:
    """A new name may be noise or may say what the old one said, so each is read with and without it."""
    texts = [text for name, description in newcomers for text in (description, f"{name} {description}")]
    terms, trained = reader.read(texts, "passage"), featurizer.catalog.embeddings
    centre = trained.mean(axis=0)
    by_words = featurizer.catalog.postings.dot(featurizer.space.vectors(terms, centre).bags)[:, : len(trained)]
    by_embedding = unit_length(terms.embeddings - centre) @ unit_length(trained - centre).T
    return (by_words + featurizer.space.scales[-1] ** 2 * by_embedding).reshape(len(newcomers), 2, -1).max(axis=1)
