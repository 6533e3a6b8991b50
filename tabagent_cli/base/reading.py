"""Read JSON, JSON Lines and YAML into validated records, with errors that name the file and the place."""

import codecs
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import orjson
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from tabagent_cli.base.errors import TabAgentError, suggestion

MAX_LINE_BYTES = 64 * 2**20
MAX_YAML_BYTES = 2**20
MAX_YAML_VALUES = 5_000_000

Model = TypeVar("Model", bound=BaseModel)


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
        *parents, last = override_keys(override)
        block = given = settings.model_dump()
        for parent in parents:
            block = block.setdefault(parent, {})
            if not isinstance(block, dict):
                raise TabAgentError(f"{place}: {parent!r} has no keys inside it")
        block[last] = parse_yaml(text, place)
        settings = validate(type(settings), given, place)
    return settings


def read_json(path: Path) -> Any:
    try:
        return orjson.loads(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise _not_json(path, error.lineno, error) from None
    except OSError as error:
        raise _unreadable(path, error) from None


def read_json_lines(path: Path) -> Iterator[tuple[str, Any]]:
    """Each value of a JSON Lines file, after the place to name in an error about it."""
    try:
        with path.open("rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES + 1), b""), 1):
                if len(line) > MAX_LINE_BYTES:
                    raise TabAgentError(f"{path}, line {number}: longer than the limit of {MAX_LINE_BYTES >> 20} MB")
                if text := line.removeprefix(codecs.BOM_UTF8).rstrip():
                    yield f"{path}, line {number}", orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise _not_json(path, number, error) from None
    except OSError as error:
        raise _unreadable(path, error) from None


def read_yaml(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_YAML_BYTES:
            raise TabAgentError(f"{path}: larger than the limit of {MAX_YAML_BYTES >> 20} MB")
        return parse_yaml(path.read_bytes(), path)
    except OSError as error:
        raise _unreadable(path, error) from None


def parse_yaml(text: str | bytes, place: object) -> Any:
    import yaml

    from tabagent_cli.base.yaml_dialect import Loader

    try:
        return _bounded(yaml.load(text, Loader))
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        cause = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise TabAgentError(f"{place}{line}: not valid YAML ({cause})") from None


def _bounded(document: Any) -> Any:
    """A few lines of aliases can stand for more values than memory holds."""
    waiting, count = [document], 1
    while waiting:
        if isinstance(value := waiting.pop(), dict | list):
            waiting += value.values() if isinstance(value, dict) else value
            if (count := count + len(value)) > MAX_YAML_VALUES:
                raise ValueError(f"its aliases expand to more than the limit of {MAX_YAML_VALUES:,} values")
    return document


def _not_json(path: Path, line: int, error: orjson.JSONDecodeError) -> TabAgentError:
    if "not valid UTF-8" in error.msg:
        return TabAgentError(f"{path}: is in another encoding; save it as UTF-8")
    return TabAgentError(f"{path}, line {line}, column {error.colno}: not valid UTF-8 JSON ({error.msg})")


def _unreadable(path: Path, error: OSError) -> TabAgentError:
    return TabAgentError(f"{path}: {error.strerror}")
