"""Check the arguments of `decide`."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from numbers import Integral
from typing import Any, NamedTuple

from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.base.masking import mask_value
from tabagent_cli.decisions import Decision, Query

Context = str | Mapping[str, Any]
Offer = Iterable[str | Mapping[str, Any]]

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
    if not isinstance(context, dict | Mapping):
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
    with suppress(TypeError):  # An object with a description cannot be looked up.
        if all(map(known.__contains__, offer)):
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
