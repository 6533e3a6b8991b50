"""Find the fields of a set's contexts and candidates, and tell text from categories and numbers.

Ids and JSON values as plain words, for everything that matches text against text.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import orjson

from tabagent_cli.decisions import Candidate, Decision
from tabagent_cli.schema.card import Family, Feature, ValueType

MAX_FIELDS = 24
MAX_CATEGORIES = 64
MAX_CATEGORY_LENGTH = 40
MAX_FIELD_DEPTH = 3

FieldPath = tuple[str, ...]


def context_features(decisions: Sequence[Decision]) -> tuple[Feature, ...]:
    """A state feature for each field that varies. `request` is always there, as text, and comes first."""
    return tuple(
        _feature(path, value_type, "state", ["context"], "A field of the context.")
        for path, value_type in _context_types(decisions).items()
    )


def text_paths(decisions: Sequence[Decision]) -> set[FieldPath]:
    """The keys that lead to each text field among `context_features`."""
    return {path for path, value_type in _context_types(decisions).items() if value_type == "text"}


def attribute_features(candidates: Sequence[Candidate]) -> tuple[Feature, ...]:
    """A schema feature for each attribute that varies between candidates."""
    columns = _varying_columns([candidate.model_extra or {} for candidate in candidates])
    # A catalog is small and closed, so a short value names a category even if only one candidate has it.
    return tuple(
        _feature(path, _type_of(values, MAX_CATEGORIES), "schema", [], "An attribute of the candidate.")
        for path, values in columns.items()
    )


def as_text(value: Any) -> str:
    """Any JSON value as the text that features read."""
    if isinstance(value, str):
        return value
    try:
        return "" if value is None else orjson.dumps(value, default=str, option=orjson.OPT_SORT_KEYS).decode()
    except orjson.JSONEncodeError:  # A caller's own objects need not be strict JSON.
        return str(value)


def _context_types(decisions: Sequence[Decision]) -> dict[FieldPath, ValueType]:
    others = [{key: value for key, value in decision.context.items() if key != "request"} for decision in decisions]
    types: dict[FieldPath, ValueType] = {("request",): "text"}
    for path, values in _varying_columns(others).items():
        types[path] = _type_of(values, min(MAX_CATEGORIES, max(2, len(values) // 3)))
    return types


def _varying_columns(records: Sequence[dict[str, Any]]) -> dict[FieldPath, list[Any]]:
    columns: dict[FieldPath, list[Any]] = defaultdict(list)
    for record in records:
        for path, value in _leaves(record, ()):
            columns[path].append(value)
    varying = [
        path for path, values in columns.items() if len(values) < len(records) or values.count(values[0]) < len(values)
    ]
    fullest = sorted(varying, key=lambda path: (-len(columns[path]), path))[:MAX_FIELDS]
    return {path: columns[path] for path in sorted(fullest)}


def _leaves(node: dict[str, Any], path: FieldPath) -> Iterator[tuple[FieldPath, Any]]:
    for key, value in node.items():
        inner = (*path, key)
        if isinstance(value, dict) and len(inner) < MAX_FIELD_DEPTH:
            yield from _leaves(value, inner)
        elif value not in (None, "", []):
            yield inner, value


def _type_of(values: list[Any], max_categories: int) -> ValueType:
    if all(type(value) in (int, float) for value in values):
        return "number"
    distinct = set(map(as_text, values))
    few = len(distinct) <= max_categories
    return "category" if few and max(map(len, distinct)) <= MAX_CATEGORY_LENGTH else "text"


def _feature(path: FieldPath, value_type: ValueType, family: Family, root: list[str], reason: str) -> Feature:
    steps = [key if key.isascii() and key.isidentifier() else orjson.dumps(key).decode() for key in path]
    return Feature(
        name=".".join(steps),
        family=family,
        type=value_type,
        operator=value_type,
        source=".".join([*root, *steps]),
        reason=reason,
    )


_TOKEN = re.compile(r"[^\W_]+")
_NAME = re.compile(r"[\w-]{1,64}")
_CAMEL_JOINT = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


def tokens(text: str) -> list[str]:
    """The lower-case runs of letters and digits."""
    return _TOKEN.findall(text.lower())


def names_in(text: str) -> list[str]:
    """The words, with `user_id` and `user-id` left whole."""
    return _NAME.findall(text)


def id_words(name: str) -> str:
    """`mail.sendHTMLDraft_now` as `mail send html draft now`."""
    return " ".join(tokens(_CAMEL_JOINT.sub(" ", name)))


def plain_text(value: Any) -> str:
    """The values inside any JSON as running text, without its keys, quotes and escapes."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list | tuple):
        return " ".join(filter(None, map(plain_text, value)))
    return as_text(value)
