"""Compute a plan's units, or one shard of them: from the cache, in this process, on several cores or on a cluster."""

import hashlib
import io
import pickle
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import UTC, datetime
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import orjson

from tabagent_cli.base.cache import FileCache
from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.progress import Report, no_report
from tabagent_cli.evaluation.collect import Outcome, Shard
from tabagent_cli.evaluation.own_methods import file_stamp
from tabagent_cli.evaluation.plan import Plan
from tabagent_cli.evaluation.results import UnitCounts
from tabagent_cli.evaluation.units import TaskPlan, Unit, code_version, versions
from tabagent_cli.evaluation.workers import Workers, cluster_workers, local_workers

MAX_CACHE_BYTES = 2**30


class UnitCache:
    """A fit has two entries: its measures, and its scores, from which any other metric follows with no new fit.

    An entry has a line each for a checksum, the outcome, and the files that it depends on. Any scores follow as `.npy`.
    """

    def __init__(self, folder: Path) -> None:
        self.files = FileCache(folder, "the units, so a rerun computes them again")
        self.problem = ""
        """Why something could not be kept. A run goes on without its cache."""

    def get(self, unit: Unit, with_scores: bool) -> Outcome | None:
        if not (with_scores and unit.fit) and (kept := self._read(unit.key)):
            return kept
        if unit.fit and (kept := self._read(unit.scores_key)):
            with suppress(TabAgentError):  # Computing the unit will report a metric that does not suit the data.
                self._write(unit.key, unit.task.measured(unit.fit, kept))
                return kept
        return None

    def put(self, unit: Unit, outcome: Outcome) -> None:
        if outcome.lasts and unit.is_cached:
            if outcome.scores is not None:
                np.save(scores := io.BytesIO(), outcome.scores)
                self._write(unit.scores_key, outcome.model_copy(update={"measures": []}), scores.getvalue())
            self._write(unit.key, outcome)

    def _read(self, key: str) -> Outcome | None:
        checksum, _, content = (self.files.get(key) or b"").partition(b"\n")
        if checksum != _checksum(key, content):
            return None
        stored, files_read, scores = content.split(b"\n", 2)
        outcome = Outcome.model_validate_json(stored)
        outcome.files_read, outcome.scores = orjson.loads(files_read), np.load(io.BytesIO(scores)) if scores else None
        return outcome if all(file_stamp(path) == stamp for path, stamp in outcome.files_read.items()) else None

    def _write(self, key: str, outcome: Outcome, scores: bytes = b"") -> None:
        stored = outcome.model_dump_json(exclude_defaults=True).encode()
        content = b"\n".join([stored, orjson.dumps(outcome.files_read), scores])
        try:
            self.files.put(key, _checksum(key, content) + b"\n" + content)
        except TabAgentError as error:
            self.problem = str(error)


def run(
    make_plan: Callable[[Report], Plan],
    report: Report = no_report,
    *,
    cache: UnitCache | None = None,
    jobs: int = 1,
    cluster: str | None = None,
    shard: tuple[int, int] = (1, 1),
    trec_folder: Path | None = None,
) -> Shard:
    """Start the workers, make the plan, and compute its units. `shard` is a number from 1, and how many there are."""
    started, clock, code, (number, count) = datetime.now(UTC), time.perf_counter(), code_version(), shard
    outcomes: dict[str, Outcome] = {}

    def keep(unit: Unit, outcome: Outcome) -> None:
        outcomes[unit.key] = outcome if trec_folder else outcome.model_copy(update={"scores": None})

    with _workers(jobs, cluster) as workers:
        plan = make_plan(report)
        # Two protocols often differ for only some methods, and the others then run once. Neighbours are folds of one
        # method and cost alike, so dealing them out in turn balances the shards.
        units = list({unit.key: unit for unit in plan.units}.values())[number - 1 :: count]
        for unit in units:
            if cache and (kept := cache.get(unit, with_scores=bool(trec_folder))):
                keep(unit, kept)
        counts = UnitCounts(total=len(units), cached=len(outcomes))
        missing = [unit for unit in units if unit.key not in outcomes]
        for unit, outcome in _computed(missing, workers, lambda label: report(label, len(outcomes), len(units))):
            keep(unit, outcome)
            if cache:
                cache.put(unit, outcome)
    if cache:
        cache.files.trim(MAX_CACHE_BYTES)
    if trec_folder:
        plan.write_trec(outcomes, trec_folder)
    return Shard(
        number=number,
        count=count,
        code=code,
        versions=versions(),
        started=started.isoformat(timespec="seconds"),
        seconds=round(time.perf_counter() - clock, 2),
        units=counts,
        draft=plan.draft,
        outcomes=outcomes,
    )


def _workers(jobs: int, cluster: str | None) -> AbstractContextManager[Workers | None]:
    if cluster is not None:
        return cluster_workers(cluster)
    return nullcontext() if jobs == 1 else local_workers(jobs)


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
            yield from workers.run((unit, partial(_compute_packed, unit.work, pack(unit.task))) for unit in sent)
        for unit in worth_trying(unit for unit in units if unit.stays_here or not workers):
            yield unit, _compute(unit.work, unit.task)

    for unit, outcome in attempts():
        if unit.family and (outcome.not_run or outcome.failure):
            stopped.setdefault(unit.family, outcome)
        yield unit, outcome
    yield from ((unit, stopped[unit.family]) for unit in spared)


def _compute(work: Callable[[TaskPlan], Outcome], task: TaskPlan) -> Outcome:
    from threadpoolctl import threadpool_limits

    # BLAS's last digits depend on its number of threads, and a score must not depend on where it was computed.
    with threadpool_limits(1, "blas"):
        clock = time.perf_counter()
        outcome = work(task)
    outcome.seconds = time.perf_counter() - clock
    return outcome


def _compute_packed(work: Callable[[TaskPlan], Outcome], task: bytes) -> Outcome:
    return _compute(work, _unpacked(task))


def _packed(task: TaskPlan) -> bytes:
    """Pickle a task for the way to a worker. Nothing that is stored is a pickle."""
    return zlib.compress(pickle.dumps(task), 1)


@lru_cache(maxsize=1)
def _unpacked(task: bytes) -> TaskPlan:
    return pickle.loads(zlib.decompress(task))


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).hexdigest().encode()
