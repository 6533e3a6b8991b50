"""What the loaders share for reading other people's files."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, RootModel

from tabagent_cli.base.reading import Model, read_json, read_json_lines, validate

STRICT_ONLY = "the strict protocol is not the paper's"

Shape = TypeVar("Shape")


class Record(BaseModel):
    """The fields that we read of a record. All others are ignored, and so can never become features."""

    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True)


def read_as(shape: type[Shape], path: Path) -> Shape:
    """Read a JSON file as a record, or as a list or a dict of records."""
    return validate(RootModel[shape], read_json(path), path).root  # type: ignore[valid-type]


def read_lines_as(record: type[Model], path: Path) -> Iterator[Model]:
    return (validate(record, line, place) for place, line in read_json_lines(path))
