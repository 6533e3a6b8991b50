"""What the loaders share for reading other people's files."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, RootModel

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.reading import read_json, validate

STRICT_ONLY = "the strict protocol is not the paper's"

Shape = TypeVar("Shape")


class Record(BaseModel):
    """The fields that we read of a record. All others are ignored, and so can never become features."""

    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True)


def read_as(shape: type[Shape], path: Path) -> Shape:
    """Read a JSON file as a record, or as a list or a dict of records."""
    return validate(RootModel[shape], read_json(path), path).root  # type: ignore[valid-type]


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError as error:
        raise TabAgentError(f"{path}: not UTF-8 text ({error})") from None
