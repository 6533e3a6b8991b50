"""Computing a run's units: from a cache, on several cores, on a cluster, or as one shard of many.

Compute the units of a run, or of one shard of it.
The outcomes of units on disk, one file each.
"""

import hashlib
import os
import pickle
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from tabagent_cli.benchmarks import Report
from tabagent_cli.evaluation.plan import Work
from tabagent_cli.evaluation.results import UnitCounts
from tabagent_cli.evaluation.shards import Shard
from tabagent_cli.evaluation.units import Outcome, Unit, code_version, compute, versions
from tabagent_cli.evaluation.workers import Workers, cluster_workers, local_workers

MAX_BYTES = 2**30


class UnitCache:
    """A file is a line with a checksum of its key and its content, and then the outcome as JSON."""

    def __init__(self, folder: Path, max_bytes: int = MAX_BYTES) -> None:
        self._folder, self._max_bytes = folder, max_bytes
        self.problem = ""
        """Why something could not be kept. A run goes on without its cache."""

    def get(self, key: str) -> Outcome | None:
        try:
            checksum, _, content = (self._folder / key).read_bytes().partition(b"\n")
        except OSError:
            return None
        if checksum != _checksum(key, content):
            return None
        with suppress(OSError):
            (self._folder / key).touch()
        return Outcome.model_validate_json(content)

    def put(self, key: str, outcome: Outcome) -> None:
        content = outcome.model_dump_json(exclude_defaults=True).encode()
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._folder, prefix=".staged-", delete=False) as staged:
                staged.write(_checksum(key, content) + b"\n" + content)
            Path(staged.name).replace(self._folder / key)
        except OSError as error:
            self.problem = f"{self._folder}: cannot cache the units, so a rerun computes them again: {error.strerror}"

    def trim(self) -> None:
        """Drop what was used longest ago, down to the limit."""
        with suppress(OSError):  # Such as another run that trims too.
            size = 0
            for entry in sorted(os.scandir(self._folder), key=lambda entry: -entry.stat().st_mtime_ns):
                if (size := size + entry.stat().st_size) > self._max_bytes:
                    Path(entry).unlink()


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).hexdigest().encode()


@dataclass(frozen=True)
class Batch:
    cache: UnitCache | None = None
    jobs: int = 1
    cluster: str | None = None
    shard: tuple[int, int] = (1, 1)
    """Its number from 1, and how many there are. A whole run is its own only shard."""

    def run(self, lay_out: Callable[[Report], Work], report: Report) -> Shard:
        started, clock, code = datetime.now(UTC), time.perf_counter(), code_version()
        number, count = self.shard
        with self._workers() as workers:
            work = lay_out(report)
            # Neighbours are folds of one method and cost alike, so dealing them out in turn balances the shards.
            units = list(work.units.values())[number - 1 :: count]
            outcomes = {unit.key: kept for unit in units if self.cache and (kept := self.cache.get(unit.key))}
            counts = UnitCounts(total=len(units), cached=len(outcomes))
            missing = [unit for unit in units if unit.key not in outcomes]
            for unit, outcome in _computed(missing, workers, lambda label: report(label, len(outcomes), len(units))):
                outcomes[unit.key] = outcome
                if self.cache and outcome.lasts and not unit.has_users_code:
                    self.cache.put(unit.key, outcome)
        if self.cache:
            self.cache.trim()
        return Shard(
            number=number,
            count=count,
            code=code,
            versions=versions(),
            started=started.isoformat(timespec="seconds"),
            seconds=round(time.perf_counter() - clock, 2),
            units=counts,
            draft=work.draft,
            outcomes=outcomes,
        )

    def _workers(self) -> AbstractContextManager[Workers | None]:
        if self.cluster is not None:
            return cluster_workers(self.cluster)
        return nullcontext() if self.jobs == 1 else local_workers(self.jobs)


def _computed(
    units: Sequence[Unit], workers: Workers | None, announce: Callable[[str], None]
) -> Iterator[tuple[Unit, Outcome]]:
    stopped: dict[str, Outcome] = {}
    spared: list[Unit] = []

    def worth_trying(units: Iterable[Unit]) -> Iterator[Unit]:
        for unit in units:
            if unit.family in stopped:
                spared.append(unit)
            else:
                announce(unit.label)
                yield unit

    def attempts() -> Iterator[tuple[Unit, Outcome]]:
        if workers:
            # Studies come last and take longest, so they start first.
            sent, pack = worth_trying(unit for unit in reversed(units) if not unit.stays_here), lru_cache(1)(_packed)
            yield from workers.run((unit, partial(_compute_packed, unit.work, pack(unit.plan))) for unit in sent)
        for unit in worth_trying(unit for unit in units if unit.stays_here or not workers):
            yield unit, compute(unit.work, unit.plan)

    for unit, outcome in attempts():
        if unit.family and (outcome.not_run or outcome.failure):
            stopped.setdefault(unit.family, outcome)
        yield unit, outcome
    yield from ((unit, stopped[unit.family]) for unit in spared)


def _packed(plan: Any) -> bytes:
    """For the way to a worker only. Nothing that is stored is a pickle."""
    return zlib.compress(pickle.dumps(plan), 1)


@lru_cache(maxsize=1)
def _unpacked(plan: bytes) -> Any:
    return pickle.loads(zlib.decompress(plan))


def _compute_packed(work: Callable[[Any], Outcome], plan: bytes) -> Outcome:
    return compute(work, _unpacked(plan))
