"""Read JSON, JSON Lines and YAML into validated records, with errors that name the file and the place."""

import codecs
import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

import orjson
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from tabagent_cli.base.errors import TabAgentError, suggestion

LENIENT = json.JSONDecoder(
    parse_constant=lambda _: None,
    parse_int=lambda text: text if len(text) > 18 and not -(2**63) <= int(text[:40]) < 2**64 else int(text),
)
"""Reads NaN as null, and an integer beyond 64 bits, such as a trace's id, as a text."""
_SURROGATES = re.compile(r"(?i)\\u(?:(d[89ab]\w\w\\ud[c-f]\w\w)|d[89a-f]\w\w)")
_NESTED = (dict, list, tuple)
MAX_NESTING = 64
MAX_LINE_BYTES = 64 * 2**20
MAX_YAML_BYTES = 2**20
MAX_YAML_VALUES = 5_000_000

Model = TypeVar("Model", bound=BaseModel)


class LineTooLong(TabAgentError):
    """The file may still be one JSON document, which has a limit of its own."""


class Settings(BaseModel):
    """A block of a file that people type, where an unknown key is a mistake."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}{suggestion(str(key), cls.model_fields)}")
        return given


def validate(model: type[Model], given: Any, place: object) -> Model:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ")
        if first["type"] == "model_type":
            cause = "expected an object of keys and values"
        elif first["type"] == "tuple_type":
            cause = "expected a list"
        key = ".".join(map(str, first["loc"]))
        raise TabAgentError(": ".join(filter(None, [str(place), key, cause]))) from None


def override_keys(override: str) -> list[str]:
    """Split the dotted key of a `--set` option: `head.risk=0.1` gives ["head", "risk"]."""
    return override.partition("=")[0].strip().split(".")


def with_overrides(settings: Model, overrides: Sequence[str]) -> Model:
    """Apply `--set` options: a dotted key, `=`, and a value in YAML."""
    for override in overrides:
        key, equals, text = override.partition("=")
        place = f"--set {key}"  # Never the value, which may be a key pasted by mistake.
        if not equals:
            raise TabAgentError(f"{place}: expected KEY=VALUE")
        settings = with_value(settings, override_keys(override), parse_yaml(text, place), place)
    return settings


def with_value(settings: Model, keys: Sequence[str], value: Any, place: str) -> Model:
    """Set the value that the keys lead to, and validate the result."""
    *parents, last = keys
    block = given = settings.model_dump()
    for parent in parents:
        block = block.setdefault(parent, {})
        if not isinstance(block, dict):
            raise TabAgentError(f"{place}: {parent!r} has no keys inside it")
    block[last] = value
    return validate(type(settings), given, place)


def parse_json(text: bytes | bytearray, lenient: bool = False) -> Any:
    """Parse JSON, or raise what `not_json` explains.

    `lenient` also takes what real logs and clients write: NaN for a missing number, and half an emoji.
    """
    try:
        return orjson.loads(text.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError:
        if not lenient:
            raise
    return LENIENT.decode(without_half_characters(text.decode("utf-8-sig").rstrip()))


def without_half_characters(text: str) -> str:
    """Replace each escaped surrogate that has no partner. JavaScript writes one when it cuts a text in an emoji."""
    return _SURROGATES.sub(lambda found: found[0] if found[1] else r"\ufffd", text)


def not_json(place: object, error: Exception, line: int | None = None) -> TabAgentError:
    """Explain why a text could not be parsed. `line` is where it stands in a file of many."""
    if isinstance(error, UnicodeError) or "not valid UTF-8" in getattr(error, "msg", ""):
        cause = "not UTF-8 text; save it as UTF-8"
    elif isinstance(error, json.JSONDecodeError):
        cause = error.msg.removesuffix(" at").removesuffix(" starting")
        return TabAgentError(f"{place}, line {line or error.lineno}, column {error.colno}: not valid JSON ({cause})")
    else:
        cause = "nested deeper than the limit of 250 levels"
    return TabAgentError(f"{place}, line {line}: {cause}" if line else f"{place}: {cause}")


def check_nesting(value: Any, limit: int = MAX_NESTING) -> None:
    """Refuse lists and objects that lie more than `limit` deep inside each other, before code recurses into them."""
    level = [value]
    for _ in range(limit):
        members = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, _NESTED))
        if not (level := [inner for each in members for inner in each if isinstance(inner, _NESTED)]):
            return
    raise TabAgentError(f"nested deeper than the limit of {limit} levels")


def numbered_lines(file: IO[bytes], place: object) -> Iterator[tuple[int, bytes]]:
    """Give the lines that are not blank, each after its number."""
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES + 1), b""), 1):
        if len(line) > MAX_LINE_BYTES:
            raise LineTooLong(f"{place}, line {number}: longer than the limit of {MAX_LINE_BYTES >> 20} MB")
        if (line := line.removeprefix(codecs.BOM_UTF8)) and not line.isspace():
            yield number, line


def read_text(path: Path) -> str:
    with _reading(path):
        return path.read_text(encoding="utf-8-sig")


def read_json(path: Path) -> Any:
    with _reading(path):
        return parse_json(path.read_bytes())


def read_json_lines(path: Path, lenient: bool = False) -> Iterator[tuple[str, Any]]:
    """Give each value of a JSON Lines file, after the place to name in an error about it."""
    with _reading(path), path.open("rb") as file:
        for number, line in numbered_lines(file, path):
            try:
                value = parse_json(line.rstrip(), lenient)
            except (ValueError, RecursionError) as error:
                advice = "; each line must hold one whole record" if line.strip() in (b"[", b"{") else ""
                raise TabAgentError(f"{not_json(path, error, number)}{advice}") from None
            yield f"{path}, line {number}", value


def read_yaml(path: Path) -> Any:
    with _reading(path):
        if path.stat().st_size > MAX_YAML_BYTES:
            raise TabAgentError(f"{path}: larger than the limit of {MAX_YAML_BYTES >> 20} MB")
        return parse_yaml(path.read_bytes(), path)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TabAgentError(f"{path}: {error.strerror}") from None
    except (UnicodeError, json.JSONDecodeError) as error:
        raise not_json(path, error) from None


def parse_yaml(text: str | bytes, place: object) -> Any:
    import yaml

    from tabagent_cli.base.yaml_dialect import Loader

    try:
        document = yaml.load(text, Loader)
        if _count_values(document, {}) > MAX_YAML_VALUES:
            raise ValueError(f"its aliases expand to more than the limit of {MAX_YAML_VALUES:,} values")
        return document
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        cause = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise TabAgentError(f"{place}{line}: not valid YAML ({cause})") from None


def _count_values(value: Any, counts: dict[int, float]) -> float:
    """Count the values with every alias written out. A few lines can stand for more of them than memory holds."""
    if not isinstance(value, dict | list):
        return 1
    if id(value) not in counts:
        counts[id(value)] = math.inf  # What it counts as if it holds itself.
        members = value.values() if isinstance(value, dict) else value
        counts[id(value)] = 1.0 + sum(_count_values(member, counts) for member in members)
    return counts[id(value)]
