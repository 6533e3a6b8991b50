"""A saved head: JSON and arrays under a manifest of checksums. Loading one runs no code."""

import hashlib
import math
from dataclasses import asdict, fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
import orjson
import safetensors.numpy
from pydantic import BaseModel

from tabagent_cli.base.errors import NotAvailable, TabAgentError
from tabagent_cli.base.folders import FolderFormat
from tabagent_cli.head.computed import Computed
from tabagent_cli.head.head import Head, Parts
from tabagent_cli.head.model_card import model_card

STRUCTURE, ARRAYS, TREES, MODEL_CARD = "head.json", "arrays.safetensors", "trees.model", "model-card.md"
HEAD_FORMAT = FolderFormat("head", 2, (STRUCTURE, ARRAYS, TREES, MODEL_CARD))
DECIDING_FILES = (STRUCTURE, ARRAYS, TREES)  # Not the model card, which people may edit.


def version_of(manifest: dict) -> str:
    return hashlib.sha256(orjson.dumps(list(map(manifest["files"].get, DECIDING_FILES)))).hexdigest()[:12]


def save_head(parts: Parts, folder: Path) -> None:
    arrays: dict[str, np.ndarray] = {}
    contents: dict[str, bytes] = {}

    def flatten(value: Any, path: str) -> Any:
        """Arrays and the native model go to files of their own, and leave their names behind."""
        if isinstance(value, np.ndarray):
            arrays[path] = np.ascontiguousarray(value)
            return path
        if isinstance(value, bytes):
            contents[TREES] = value
            return TREES
        if isinstance(value, BaseModel):
            return value.model_dump(mode="json")
        if is_dataclass(value):
            return {part.name: flatten(getattr(value, part.name), f"{path}.{part.name}") for part in fields(value)}
        if isinstance(value, list):
            return [flatten(item, f"{path}.{number}") for number, item in enumerate(value)]
        if isinstance(value, dict):
            return {key: flatten(item, f"{path}.{key}") for key, item in value.items()}
        return value

    contents[MODEL_CARD] = model_card(parts).encode()
    contents[STRUCTURE] = orjson.dumps(flatten(parts, "head"), option=orjson.OPT_INDENT_2)
    contents[ARRAYS] = safetensors.numpy.save(arrays)
    HEAD_FORMAT.write(folder, contents, {"kind": parts.kind, "quality": parts.quality})


def load_head(folder: Path) -> Head:
    _, files = HEAD_FORMAT.read(folder, DECIDING_FILES)

    def restore(hint: Any, value: Any) -> Any:
        origin = get_origin(hint) or hint
        if value is None:
            return None
        if origin is UnionType:
            return restore(next(option for option in get_args(hint) if option is not NoneType), value)
        if origin is np.ndarray or get_origin(getattr(origin, "__value__", None)) is np.ndarray:
            return arrays[value]
        if origin is bytes:
            return files[TREES]
        if origin is list:
            return value if get_args(hint) == (str,) else [restore(get_args(hint)[0], item) for item in value]
        if origin is dict:
            return {key: restore(get_args(hint)[1], item) for key, item in value.items()}
        if is_dataclass(origin):
            return hint(**{name: restore(part, value[name]) for name, part in get_type_hints(hint).items()})
        return origin.model_validate(value) if issubclass(origin, BaseModel) else origin(value)

    try:
        arrays = safetensors.numpy.load(files[ARRAYS])
        head = Head(restore(Parts, _migrated(orjson.loads(files[STRUCTURE]))))
        _try_out(head)
    except TabAgentError as error:
        raise type(error)(f"{folder}: {error}") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, safetensors.SafetensorError) as error:
        raise TabAgentError(f"{folder}: is damaged: its files do not describe a head ({error!r:.200})") from None
    return head


def _try_out(head: Head) -> None:
    """Shows that the parts fit together, and reads the embedding table before the first real request."""
    for candidates in (None, [*head.parts.candidates[:1], "a_new_candidate"]):
        try:
            answer = head.decide("Warm up.", candidates=candidates, k=2)
        except NotAvailable:
            raise
        except TabAgentError:  # A card may need a field that this request lacks.
            return
        if not math.isfinite(sum(answer.probabilities, answer.confidence)):
            raise TabAgentError("is damaged: its probabilities are not numbers")


def _migrated(structure: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had no operators."""
    structure["knowledge"].setdefault("computed", asdict(Computed()))
    return structure
