"""What the reader of a format is given, and what it gives back.

Readers trust a record's shape, for speed, and so do the JMESPath expressions that users type. `explained` turns what a
wrong shape raises into a message about its place.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jmespath
from jmespath.exceptions import JMESPathError, JMESPathTypeError
from jmespath.parser import ParsedResult

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.decisions import Candidate
from tabagent_cli.traces.run import Run


class Malformed(Exception):
    """A record breaks its format. The message gives the cause, quotes no value, and leaves the place to the caller."""


@dataclass(slots=True)
class Source:
    path: Path
    place: str
    """The file and the line, for messages."""
    wrapper: dict[str, Any] | None = None
    """The object of an unknown shape that holds the record, if there is one."""


Assemble = Callable[[Iterator[Any]], Iterable[Run]]


@dataclass(slots=True)
class Piece:
    """A part of a run that is spread over lines or files. The parts with one key go to `assemble` together."""

    assemble: Assemble
    key: str
    content: Any
    order: float = 0
    aliases: Sequence[str] = ()
    """Further keys by which other pieces join this one. Those come after it."""


@dataclass(slots=True)
class Tools:
    """A catalog that belongs to no run."""

    format: str
    catalog: Sequence[Candidate]


Found = Run | Piece | Tools


class Reader(NamedTuple):
    """How to read one format."""

    name: str
    """What one record is called in a message."""
    recognises: Callable[[dict[str, Any]], bool]
    """Asked of every record, so it has to be quick."""
    read: Callable[[dict[str, Any], Source], Iterable[Found]]


FAULTS = (Malformed, RecursionError, TypeError, AttributeError, LookupError, ValueError)


def explained(error: Exception, place: str, what: str) -> TabAgentError:
    """Python's own wording is left out, because it can quote a value, and a value can be a secret."""
    if isinstance(error, TabAgentError):
        return error
    if isinstance(error, Malformed):
        cause = str(error)
    elif isinstance(error, RecursionError) or "Recursion limit" in str(error):
        cause = "it is nested deeper than the limit of 250 levels"
    else:
        cause = "a field is missing, or holds a type of value that the format does not allow"
    return TabAgentError(f"{place}: not a valid {what}: {cause}")


@contextmanager
def reading(place: str, what: str) -> Iterator[None]:
    try:
        yield
    except FAULTS as error:
        raise explained(error, place, what) from None


MAX_EXPRESSION_LENGTH = 2000
# JMESPath wants backticks around a constant. Without them it refuses `1`, and silently takes `true` for a field.
_BARE_CONSTANT = re.compile(
    r"""('[^']*'|"[^"]*"|`[^`]*`)|([=!]=|[<>]=?)\s*(-?\d+(?:\.\d+)?|(?i:true|false|null))(?![\w.])"""
)


def field_path(key: str) -> str:
    """Write a key as a JMESPath expression, which needs double quotes around all but a plain name."""
    return key if key.isascii() and key.isidentifier() else json.dumps(key, ensure_ascii=False)


class Expression:
    """A JMESPath expression that a user typed. Call it with a record."""

    def __init__(self, text: str, place: str) -> None:
        if len(text) > MAX_EXPRESSION_LENGTH:
            raise TabAgentError(f"{place}: longer than the limit of {MAX_EXPRESSION_LENGTH} characters")
        try:
            self._parsed = jmespath.compile(_BARE_CONSTANT.sub(lambda at: at[1] or f"{at[2]} `{at[3].lower()}`", text))
            self._unseen = [ParsedResult(text, side) for side in _sides_true_if_missing(self._parsed.parsed)]
        except (JMESPathError, RecursionError):
            raise TabAgentError(f"{place}: {text!r} is not a JMESPath expression, such as: status == 'done'") from None
        self._place = place

    def __call__(self, record: Any) -> Any:
        try:
            if self._unseen:
                self._unseen = [side for side in self._unseen if side.search(record) is None]
            return self._parsed.search(record)
        except (JMESPathTypeError, TypeError):  # Their messages quote the value.
            raise Malformed(f"{self._place} meets a value of a type that it cannot take") from None
        except JMESPathError as error:
            raise TabAgentError(f"{self._place}: {error}") from None

    def check_fields(self) -> None:
        """Refuse a comparison that held only because no record so far had its field, as in `status != failed`."""
        if self._unseen:
            raise TabAgentError(
                f"{self._place} compares with a field that no record has; check its keys, and put a text in single"
                " quotes, as in status != 'failed'"
            )


def _sides_true_if_missing(node: Any) -> list[Any]:
    """List the fields in a parsed expression whose absence makes a comparison true: `a != 'x'`, or `a == b`."""
    if node["type"] in ("and_expression", "or_expression"):
        return [side for child in node["children"] for side in _sides_true_if_missing(child)]
    if node["type"] != "comparator" or {"type": "literal", "value": None, "children": []} in node["children"]:
        return []
    fields = [child for child in node["children"] if child["type"] in ("field", "subexpression")]
    return fields if node["value"] == "ne" or len(fields) == 2 else []
