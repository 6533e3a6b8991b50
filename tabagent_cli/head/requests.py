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
UNRELATED, CLEARLY_ANOTHER = 0.1, 0.35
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


def has_new_meaning(similar: Floats, column: int) -> bool:
    """Tell from a description's `similarities` whether it no longer describes the trained candidate in `column`."""
    return bool(similar[column] < UNRELATED or similar.max() - similar[column] > CLEARLY_ANOTHER)


def former_columns(newcomers: Sequence[Newcomer], similar: Iterable[Floats], offered: Mask) -> dict[str, int]:
    """Find the newcomers that read like a trained candidate that is no longer `offered`, each with its column."""
    if offered.all():
        return {}
    matched: dict[str, _Pair] = {}
    taken = set()
    for pair in sorted(_plausible_pairs(newcomers, similar, offered), reverse=True):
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


def _plausible_pairs(newcomers: Sequence[Newcomer], similarities: Iterable[Floats], offered: Mask) -> Iterator[_Pair]:
    for newcomer, similar in zip(newcomers, similarities, strict=True):
        best = np.argsort(-similar, kind="stable")[:CHOICES].tolist()
        for column in best if newcomer.description else ():
            if similar[column] >= PLAUSIBLE and not offered[column]:
                rival = max((similar[other] for other in best if other != column), default=0)
                yield _Pair(similar[column], similar[column] - rival, newcomer.id, column)


def similarities(
    newcomers: Sequence[Newcomer], featurizer: Featurizer, reader: Reader, transformer: Transformer | None
) -> Iterator[Floats]:
    """Compare each newcomer's description with those of the trained candidates.

    A new name may be noise or may say what the old one said, so each is read with and without it.
    """
    catalog, space = featurizer.catalog, featurizer.space
    trained, centre = catalog.embeddings, catalog.centre
    if centre is None:
        centre = trained.mean(axis=0)
        trained = unit_length(trained - centre)
    for rows in chunks(len(newcomers), 128):
        some = newcomers[rows[0] : rows[-1] + 1]
        texts = [text for name, description in some for text in (description, f"{name} {description}")]
        terms = reader.read(texts, "passage")
        similar = catalog.postings.dot(space.vectors(terms, centre).bags)[:, : len(trained)]
        similar += space.scales[-1] ** 2 * (unit_length(terms.embeddings - centre) @ trained.T)
        if transformer and featurizer.meaning:
            meant = transformer.passages([text for each in some for text in (each.description, passage_of(each))])
            descriptions, middle = centred(featurizer.meaning.descriptions)
            similar = np.maximum(similar, (similar + 2 * unit_length(meant - middle) @ descriptions.T) / 2.5)
        yield from similar.reshape(len(some), 2, -1).max(axis=1)
