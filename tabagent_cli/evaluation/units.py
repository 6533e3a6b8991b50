"""The smallest piece of a run: it is computed alone, on any machine, and kept under a hash of all that decides it."""

import hashlib
import platform
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import orjson
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from tabagent_cli.base.encoders import STATIC
from tabagent_cli.base.folders import file_checksum
from tabagent_cli.evaluation.results import Measurement, TaskResult
from tabagent_cli.evaluation.runner import Measures
from tabagent_cli.schema.operators import BUILT_IN

LIBRARIES = (
    *("tabagent-cli", "numpy", "scipy", "scikit-learn", "wordllama", "tokenizers", "bm25s", "jmespath"),
    *("catboost", "lightgbm", "xgboost", "xgboost-cpu", "phonenumberslite", "datasketch"),
    *("torch", "transformers", "sentence-transformers", "peft", "tabpfn", "tabstar", "rtdl-revisiting-models"),
)
"""Those that can change a score, if only by being installed."""


class Outcome(BaseModel):
    """Of one fit, or of one study on one set. It holds no more than the results do."""

    seconds: float = 0.0
    """As measured when it was computed."""
    model: str = ""
    measures: list[Measures] = []
    """For each decision of the held-out fold, in order."""
    tasks: list[TaskResult] = []
    measurements: list[Measurement] = []
    not_run: str = ""
    failure: str = ""
    lasts: bool = True
    """False if another attempt could end otherwise, so that it must not be cached."""


@dataclass(frozen=True)
class Unit:
    key: str
    label: str
    plan: Any
    """The data and the config, which many units share."""
    work: Callable[[Any], Outcome]
    """Of the plan."""
    family: str = ""
    """The folds and seeds of one method share this. Where one of them cannot run, the others do not try."""
    stays_here: bool = False
    """Whether it must run in the command's own process."""
    has_users_code: bool = False
    """No key can see that change, and no worker need have it, so the unit is never cached and stays here."""


def compute(work: Callable[[Any], Outcome], plan: Any) -> Outcome:
    from threadpoolctl import threadpool_limits

    # BLAS's last digits depend on its number of threads, and a score must not depend on where it was computed.
    with threadpool_limits(1, "blas"):
        clock = time.perf_counter()
        outcome = work(plan)
    outcome.seconds = time.perf_counter() - clock
    return outcome


def fingerprint(*inputs: Any) -> str:
    return hashlib.sha256(orjson.dumps(to_jsonable_python(inputs), option=orjson.OPT_SORT_KEYS)).hexdigest()


def asks_an_llm(settings: Any) -> bool:
    """The spend cap and the key belong to one process."""
    return any(_values_of(("base_url",), to_jsonable_python(settings)))


def names_users_code(settings: Any) -> bool:
    return not BUILT_IN.issuperset(_values_of(("operator",), to_jsonable_python(settings)))


def local_models(settings: Any) -> list[list[str]]:
    """A model that is named by its folder can change while its name stays."""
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
    """What two machines must share for their units to be the same."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    for name in sorted(path.relative_to(package).as_posix() for path in package.rglob("[!.]*.py")):
        digest.update(b"%b\0%b\0" % (name.encode(), (package / name).read_bytes().replace(b"\r\n", b"\n")))
    return versions() | {"python": versions()["python"].rpartition(".")[0], "source": digest.hexdigest()[:16]}


def differences(ours: dict[str, str], theirs: dict[str, str]) -> str:
    names = sorted(name for name in ours | theirs if ours.get(name) != theirs.get(name))
    return ", ".join(f"{name} {theirs.get(name, 'missing')} against {ours.get(name, 'missing')}" for name in names)


def _values_of(keys: tuple[str, ...], value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (value[key] for key in keys if isinstance(value.get(key), str))
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _values_of(keys, inner)
