"""Compute the units of a run, or of one shard of it."""

import pickle
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import Any

from tabagent_cli.batch.cache import UnitCache
from tabagent_cli.batch.shards import Shard
from tabagent_cli.batch.workers import Workers, cluster_workers, local_workers
from tabagent_cli.benchmarks import Report
from tabagent_cli.evaluation.experiment import Work
from tabagent_cli.evaluation.results import UnitCounts
from tabagent_cli.evaluation.units import Outcome, Unit, code_version, compute, versions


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
