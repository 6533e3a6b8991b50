"""Compute a plan's units, or one shard of them: from the cache, in this process, on several cores or on a cluster."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.progress import Report, no_report
from tabagent_cli.evaluation import trec
from tabagent_cli.evaluation.cache import UnitCache, code_version, versions
from tabagent_cli.evaluation.collect import Outcome, Shard
from tabagent_cli.evaluation.plan import Plan
from tabagent_cli.evaluation.results import UnitCounts
from tabagent_cli.evaluation.units import Fit, Unit
from tabagent_cli.evaluation.workers import Workers, cluster_workers, local_workers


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
    with_scores: dict[str, Outcome] = {}

    def keep(unit: Unit, outcome: Outcome) -> None:
        outcomes[unit.key] = outcome.model_copy(update={"scores": None})
        if isinstance(unit, Fit) and outcome.scores is not None and (trec_folder or unit.scores_key in reused):
            with_scores[unit.scores_key] = outcome

    def announce(unit: Unit) -> None:
        report(unit.label, len(outcomes), len(units))

    with _workers(jobs, cluster) as workers:
        plan = make_plan(report)
        # Two protocols often differ for only some methods, and the others then run once. Neighbours are folds of one
        # method and cost alike, so dealing them out in turn balances the shards.
        units = list({unit.key: unit for unit in plan.units}.values())[number - 1 :: count]
        reused = {key for unit in units for key in unit.reuses}
        for unit in units:
            if cache and (kept := _cached(unit, cache, needs_scores=bool(trec_folder))):
                keep(unit, kept)
        counts = UnitCounts(total=len(units), cached=len(outcomes))
        for are_fits in (True, False):  # The studies wait for the fits, whose scores they reuse.
            missing = [unit for unit in units if unit.key not in outcomes and isinstance(unit, Fit) == are_fits]
            for unit in missing:
                unit.reuses = {key: with_scores.get(key) or (cache.get(key) if cache else None) for key in unit.reuses}
            for unit, outcome in _computed(missing, workers, announce):
                keep(unit, outcome)
                if cache and unit.is_cached and outcome.lasts:
                    if isinstance(unit, Fit):
                        cache.put(unit.scores_key, outcome.model_copy(update={"measures": []}))
                    cache.put(unit.key, outcomes[unit.key])
    if cache:
        cache.trim()
    if trec_folder:
        trec.write([unit for unit in plan.units if isinstance(unit, Fit)], with_scores, trec_folder)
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


def _cached(unit: Unit, cache: UnitCache, needs_scores: bool) -> Outcome | None:
    """Look a unit up. A fit that was measured on other metrics is measured again from its scores."""
    if not isinstance(unit, Fit):
        return cache.get(unit.key)
    if not needs_scores and (kept := cache.get(unit.key)):
        return kept
    if kept := cache.get(unit.scores_key):
        with suppress(TabAgentError):  # Computing the unit will report a metric that does not suit the data.
            cache.put(unit.key, unit.measured(kept).model_copy(update={"scores": None}))
            return kept
    return None


def _computed(
    units: Sequence[Unit], workers: Workers | None, announce: Callable[[Unit], None]
) -> Iterator[tuple[Unit, Outcome]]:
    """Compute the units. Once a fit could not run, the other folds and seeds of its method do not try."""
    # A worker keeps the vectors of the texts that it has encoded, so it stays with one benchmark while it can.
    by_benchmark, here = defaultdict[str, list[Unit]](list), list[Unit]()
    for unit in units:
        (by_benchmark[unit.task.experiment.benchmark] if workers and not unit.stays_here else here).append(unit)
    queues = list(by_benchmark.values())

    def send(unit: Unit) -> Callable[[], Outcome]:
        announce(unit)
        return unit.for_a_worker()

    def attempts() -> Iterator[tuple[Unit, Outcome]]:
        if workers:
            yield from workers.work_off(queues, send)
        while here:
            announce(unit := here.pop(0))
            yield unit, unit.compute()

    for unit, outcome in attempts():
        yield unit, outcome
        if isinstance(unit, Fit) and (outcome.not_run or outcome.failure):
            for queue in (*queues, here):
                yield from ((other, outcome) for other in queue if unit.is_like(other))
                queue[:] = [other for other in queue if not unit.is_like(other)]
