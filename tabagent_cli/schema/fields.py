"""Find the fields of contexts and candidates, tell their types, and turn their values into plain words."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from typing import Any

import orjson

from tabagent_cli.decisions import Candidate, Decision
from tabagent_cli.schema.card import Family, Feature, ValueType

MAX_FIELDS = 24
MAX_CATEGORIES = 64
MAX_CATEGORY_LENGTH = 40
MAX_FIELD_DEPTH = 3

ITEM = "[]"
"""The step of a path that leads into any item of a list."""

EMPTY: tuple[Any, ...] = (None, "", [], {})

FieldPath = tuple[str, ...]


def walk(node: Any, max_depth: int, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Any]]:
    """Yield a JSON value and every value inside it, each with its path, down to paths of `max_depth` steps."""
    yield path, node
    if len(path) < max_depth and isinstance(node, dict | list):
        for key, inner in node.items() if isinstance(node, dict) else zip(repeat(ITEM), node):
            yield from walk(inner, max_depth, (*path, key))


def replaced(node: Any, keys: FieldPath, change: Callable[[Any], Any]) -> Any:
    """Return a copy of a JSON value with `change` applied to what the keys lead to, through any lists on the way."""
    if not keys:
        return change(node)
    if isinstance(node, list):
        return [replaced(item, keys, change) for item in node]
    if not isinstance(node, dict) or keys[0] not in node:
        return node
    return {**node, keys[0]: replaced(node[keys[0]], keys[1:], change)}


def expression_for(path: FieldPath) -> str:
    """Write a path as a JMESPath expression."""
    steps = (
        key if key == ITEM or (key.isascii() and key.isidentifier()) else orjson.dumps(key).decode() for key in path
    )
    return "".join(step if step == ITEM else f".{step}" for step in steps).removeprefix(".")


def context_features(decisions: Sequence[Decision]) -> tuple[Feature, ...]:
    """Return a state feature for each field that varies. `request` is always there, as text, and comes first."""
    return tuple(
        _feature(path, value_type, "state", ["context"], "A field of the context.")
        for path, value_type in _context_types(decisions).items()
    )


def text_paths(decisions: Sequence[Decision]) -> set[FieldPath]:
    """Return the keys that lead to each text field among `context_features`."""
    return {path for path, value_type in _context_types(decisions).items() if value_type == "text"}


def attribute_features(candidates: Sequence[Candidate]) -> tuple[Feature, ...]:
    """Return a schema feature for each attribute that varies between candidates."""
    columns = _varying_columns([candidate.model_extra or {} for candidate in candidates])
    # A catalog is small and closed, so a short value names a category even if only one candidate has it.
    return tuple(
        _feature(path, _type_of(values, MAX_CATEGORIES), "schema", [], "An attribute of the candidate.")
        for path, values in columns.items()
    )


def as_text(value: Any) -> str:
    """Turn any JSON value into the text that features read."""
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
        for path, value in walk(record, MAX_FIELD_DEPTH):
            # A list is one field, and so is an object that lies too deep to be opened.
            is_opened = isinstance(value, dict) and len(path) < MAX_FIELD_DEPTH
            if not is_opened and ITEM not in path and value not in (None, "", []):
                columns[path].append(value)
    varying = [
        path for path, values in columns.items() if len(values) < len(records) or values.count(values[0]) < len(values)
    ]
    fullest = sorted(varying, key=lambda path: (-len(columns[path]), path))[:MAX_FIELDS]
    return {path: columns[path] for path in sorted(fullest)}


def _type_of(values: list[Any], max_categories: int) -> ValueType:
    if all(type(value) in (int, float) for value in values):
        return "number"
    distinct = set(map(as_text, values))
    few = len(distinct) <= max_categories
    return "category" if few and max(map(len, distinct)) <= MAX_CATEGORY_LENGTH else "text"


def _feature(path: FieldPath, value_type: ValueType, family: Family, root: list[str], reason: str) -> Feature:
    return Feature(
        name=expression_for(path),
        family=family,
        type=value_type,
        operator=value_type,
        source=expression_for((*root, *path)),
        reason=reason,
    )


_TOKEN = re.compile(r"[^\W_]+")
_NAME = re.compile(r"[\w-]{1,64}")
_CAMEL_JOINT = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


def tokens(text: str) -> list[str]:
    """Return the lower-case runs of letters and digits."""
    return _TOKEN.findall(text.lower())


def names_in(text: str) -> list[str]:
    """Return the words, with `user_id` and `user-id` left whole."""
    return _NAME.findall(text)


def id_words(name: str) -> str:
    """Spell an id in words: `mail.sendHTMLDraft_now` becomes `mail send html draft now`."""
    return " ".join(tokens(_CAMEL_JOINT.sub(" ", name)))


def plain_text(value: Any) -> str:
    """Join the values inside any JSON into running text, without its keys, quotes and escapes."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list | tuple):
        return " ".join(filter(None, map(plain_text, value)))
    return as_text(value)
