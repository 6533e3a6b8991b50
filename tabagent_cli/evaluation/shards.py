"""A runner's share of a run, as a folder, and the results that all the shares make together."""

import re
from collections.abc import Sequence
from pathlib import Path

import orjson
from pydantic import BaseModel

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.folders import FolderFormat
from tabagent_cli.base.reading import validate
from tabagent_cli.evaluation.draft import Draft
from tabagent_cli.evaluation.results import RESULTS_FORMAT, SCORES, Results, UnitCounts, read_results
from tabagent_cli.evaluation.units import Outcome, differences

MAX_SHARDS = 1000
UNITS = "units.json"
SHARD_FORMAT = FolderFormat("shard", 1, (UNITS,))


class Shard(BaseModel):
    number: int
    count: int
    code: dict[str, str]
    versions: dict[str, str]
    started: str
    seconds: float
    units: UnitCounts
    draft: Draft
    """Of the whole run."""
    outcomes: dict[str, Outcome]

    def write(self, folder: Path) -> None:
        SHARD_FORMAT.write(folder, {UNITS: self.model_dump_json(exclude_defaults=True).encode()})


def shard_named(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
    if not (found and 1 <= int(found[1]) <= int(found[2]) <= MAX_SHARDS):
        raise TabAgentError(f"--shard {text}: expected I/N, such as 2/4, with I from 1 to N and N up to {MAX_SHARDS}")
    return int(found[1]), int(found[2])


def shard_folder(out: Path, number: int, count: int) -> Path:
    return out / f"shard-{number}-of-{count}"


def joined(shards: Sequence[Shard]) -> Results:
    blank = Results(
        tasks=[],
        notes=[],
        configs=[],
        versions=shards[0].versions,
        started=min(shard.started for shard in shards),
        seconds=round(sum(shard.seconds for shard in shards), 2),
        units=UnitCounts(
            total=sum(shard.units.total for shard in shards), cached=sum(shard.units.cached for shard in shards)
        ),
    )
    return shards[0].draft.completed({key: each for shard in shards for key, each in shard.outcomes.items()}, blank)


def read_or_merge(folders: Sequence[Path]) -> tuple[Results, int]:
    """The results in one folder, or those of the shards in any number. Also the number of shards merged."""
    places = [(folder, _shard_folders(folder)) for folder in folders]
    if len(folders) == 1 and not places[0][1]:
        return read_results(folders[0]), 0
    for folder, own in places:
        if not own:
            raise TabAgentError(f"{folder}: holds no shard; only what --shard wrote can be merged")
    shards = [(path, _read_shard(path)) for _, own in places for path in own]
    stored = RESULTS_FORMAT.read_manifest(folders[0]) if len(folders) == 1 and (folders[0] / SCORES).exists() else {}
    if str(stored.get("started", "")) > max(shard.started for _, shard in shards):
        return read_results(folders[0]), 0  # A later whole run into the same folder outdates the shards in it.
    _check_one_whole_run(shards)
    return joined(sorted((shard for _, shard in shards), key=lambda shard: shard.number)), len(shards)


def _shard_folders(folder: Path) -> list[Path]:
    return [folder] if _is_shard(folder) else sorted(folder.glob("shard-*-of-*/"))


def _is_shard(folder: Path) -> bool:
    return (folder / UNITS).is_file() and not (folder / SCORES).exists()


def _read_shard(folder: Path) -> Shard:
    content = SHARD_FORMAT.read_file(folder, SHARD_FORMAT.read_manifest(folder), UNITS)
    return validate(Shard, orjson.loads(content), folder / UNITS)


def _check_one_whole_run(shards: Sequence[tuple[Path, Shard]]) -> None:
    (first_path, first), seen = shards[0], dict[int, Path]()
    for path, shard in shards:
        if shard.count != first.count:
            how = f"it is one of {shard.count} shards, and that is one of {first.count}"
        elif shard.code != first.code:
            how = f"the code version differs: {differences(first.code, shard.code)}"
        elif (shard.draft.tasks, shard.draft.studies) != (first.draft.tasks, first.draft.studies):
            how = f"the data or the options differ{_first_difference(first.draft, shard.draft)}"
        elif shard.number in seen:
            raise TabAgentError(f"{path}: shard {shard.number}/{shard.count} is here twice; also {seen[shard.number]}")
        else:
            seen[shard.number] = path
            continue
        raise TabAgentError(f"{path}: is not from the same run as {first_path}: {how}")
    if missing := [f"{number}/{first.count}" for number in range(1, first.count + 1) if number not in seen]:
        raise TabAgentError(f"{first_path.parent}: shards are missing: {', '.join(missing)}; run each with --shard")


def _first_difference(one: Draft, other: Draft) -> str:
    odd = [each.task for each in one.tasks if each not in other.tasks]
    return f", first in {odd[0].benchmark}: {odd[0].name}" if odd else ""
