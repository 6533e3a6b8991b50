"""The cache of units on disk, and what goes into its keys beside the data and the settings."""

import hashlib
import io
import platform
from collections.abc import Iterator
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from pydantic_core import to_jsonable_python

from tabagent_cli.base.cache import FileCache
from tabagent_cli.base.encoders import STATIC
from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.folders import file_checksum
from tabagent_cli.evaluation.collect import Outcome
from tabagent_cli.evaluation.own_methods import file_stamp
from tabagent_cli.schema.operators import BUILT_IN

MAX_CACHE_BYTES = 2**30
LIBRARIES = (
    *("tabagent-cli", "numpy", "scipy", "scikit-learn", "wordllama", "tokenizers", "onnxruntime", "jmespath"),
    *("catboost", "lightgbm", "xgboost", "xgboost-cpu", "phonenumberslite", "datasketch"),
    *("torch", "transformers", "sentence-transformers", "peft", "rtdl-revisiting-models"),
)
"""The libraries that can change a score, if only by being installed."""


class UnitCache:
    """An entry has a line each for a checksum, the outcome, and the files that it depends on, and then any scores."""

    def __init__(self, folder: Path) -> None:
        self._files = FileCache(folder, "the units, so a rerun computes them again")
        self.problem = ""
        """Why something could not be kept. A run goes on without its cache."""

    def get(self, key: str) -> Outcome | None:
        checksum, _, content = (self._files.get(key) or b"").partition(b"\n")
        if checksum != _entry_checksum(key, content):
            return None
        stored, files_read, scores = content.split(b"\n", 2)
        outcome = Outcome.model_validate_json(stored)
        outcome.files_read, outcome.scores = orjson.loads(files_read), np.load(io.BytesIO(scores)) if scores else None
        return outcome if all(file_stamp(path) == stamp for path, stamp in outcome.files_read.items()) else None

    def put(self, key: str, outcome: Outcome) -> None:
        stored, scores = outcome.model_dump_json(exclude_defaults=True).encode(), io.BytesIO()
        if outcome.scores is not None:
            np.save(scores, outcome.scores)
        content = b"\n".join([stored, orjson.dumps(outcome.files_read), scores.getvalue()])
        try:
            self._files.put(key, _entry_checksum(key, content) + b"\n" + content)
        except TabAgentError as error:
            self.problem = str(error)

    def trim(self) -> None:
        self._files.trim(MAX_CACHE_BYTES)


def _entry_checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).hexdigest().encode()


def asks_an_llm(settings: Any) -> bool:
    """Say whether a unit names an endpoint. It then stays in this process, which holds the key and the spend cap."""
    return any(_values_of(("base_url",), to_jsonable_python(settings)))


def names_users_operator(settings: Any) -> bool:
    """Say whether a card names an operator that a program registered. No key can see its code, and no worker has it."""
    return not BUILT_IN.issuperset(_values_of(("operator",), to_jsonable_python(settings)))


def local_models(settings: Any) -> list[list[str]]:
    """Return the checksums of each model that is named by its folder, since it can change while its name stays."""
    names = set(_values_of(("model", "encoder"), to_jsonable_python(settings))) - {"", STATIC}
    return [_checksums(Path(name)) for name in sorted(names)]


@cache
def _checksums(folder: Path) -> list[str]:
    return [file_checksum(path) for path in sorted(folder.rglob("*")) if path.is_file()]


@cache
def versions() -> dict[str, str]:
    installed = {name: each.version for name in LIBRARIES for each in list(distributions(name=name))[:1]}
    return {"python": platform.python_version(), **installed}


@cache
def code_version() -> dict[str, str]:
    """Return what two machines must share for their units to be the same."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for name in sorted(path.relative_to(package).as_posix() for path in package.rglob("[!.]*.py")):
        digest.update(b"%b\0%b\0" % (name.encode(), (package / name).read_bytes().replace(b"\r\n", b"\n")))
    return versions() | {"python": versions()["python"].rpartition(".")[0], "source": digest.hexdigest()[:16]}


def _values_of(keys: tuple[str, ...], value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (value[key] for key in keys if isinstance(value.get(key), str))
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _values_of(keys, inner)
