"""What `reproduce`, `eval` and `report` share: run a plan, check the results, write them and print them."""

import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from tabagent_cli.base.places import COMMITTED_RESULTS, cache_folder
from tabagent_cli.base.progress import Report, progress_bar
from tabagent_cli.cli.options import DEFAULT_TOLERANCE
from tabagent_cli.cli.output import fail, print_json, say, warn

if TYPE_CHECKING:
    from tabagent_cli.evaluation.plan import Plan
    from tabagent_cli.evaluation.results import Results


class Reference(NamedTuple):
    stored: "Results"
    against: str
    tolerance: float


def reference(name: str, out: Path, check: bool, against: Path | None, tolerance: float | None) -> Reference | None:
    """Read what `--check` compares with. Call this first, so that a mistake shows before a long run."""
    from tabagent_cli.evaluation.results import read_results

    if not check and against is None and tolerance is None:
        return None
    if tolerance is not None and not 0 <= tolerance < math.inf:
        fail("--tolerance: expected a finite number, 0 or more")
    usual = COMMITTED_RESULTS / name, COMMITTED_RESULTS / "all"
    if not (against := against or next(filter(Path.is_dir, usual), None)):
        fail(f"--check: there is no {usual[0]} to check against; name a results folder with --against")
    if against.resolve() == out.resolve():
        fail(f"{out}: is what --check compares with, and would be replaced; give --out another folder")
    return Reference(read_results(against), str(against), DEFAULT_TOLERANCE if tolerance is None else tolerance)


def measure_and_publish(
    make_plan: Callable[[Report], "Plan"],
    out: Path,
    as_json: bool,
    stored: Reference | None,
    jobs: int,
    cluster: str | None,
    shard: str | None,
    cache: bool,
    trec: Path | None,
) -> None:
    from tabagent_cli.evaluation.cache import UnitCache
    from tabagent_cli.evaluation.collect import SHARD_FORMAT, collect, shard_folder, shard_named
    from tabagent_cli.evaluation.results import RESULTS_FORMAT
    from tabagent_cli.evaluation.run import run
    from tabagent_cli.evaluation.trec import TREC_FORMAT

    if cluster is not None and jobs != 1:
        fail("--jobs uses this machine, and --cluster uses others; give one of the two")
    if shard is not None and stored:
        fail("a shard has no cells to check; give --check to the `tabagent report` that merges the shards")
    if trec and shard is not None:
        fail("a shard has only some of the rankings; give --trec to a whole run, which can use the shards' cache")
    if trec and trec.resolve().is_relative_to(out.resolve()):
        fail(f"--trec {trec}: the qrels are labels, which a results folder never holds; name a folder outside {out}")
    if trec:
        TREC_FORMAT.check_writable(trec)
    share = (1, 1) if shard is None else shard_named(shard)
    units = UnitCache(cache_folder() / "units") if cache else None
    folder, written = (out, RESULTS_FORMAT) if shard is None else (shard_folder(out, *share), SHARD_FORMAT)
    written.check_writable(folder)
    with progress_bar() as progress:
        progress("Loading the data", 0, None)
        done = run(make_plan, progress, cache=units, jobs=jobs, cluster=cluster, shard=share, trec_folder=trec)
    if units and units.problem:
        warn(units.problem)
    if done.units.cached and not as_json:
        say(f"{done.units.cached} of {done.units.total} units came from the cache; --no-cache computes them again.")
    if shard is None:
        results = collect([done])
        finish(results.failures, publish(results, out, as_json, stored=stored))
        return
    done.write(folder)
    if as_json:
        print_json({"out": str(folder), "units": done.units.model_dump()})
    else:
        say(f"Wrote {folder}: {done.units.total} units. With all {done.count} shards there, run: tabagent report {out}")


def publish(
    results: "Results", out: Path, as_json: bool, every_figure: bool = False, stored: Reference | None = None
) -> bool:
    """Write the results folder and print its tables. Returns whether `--check` failed."""
    from tabagent_cli.base.terminal import print_tables
    from tabagent_cli.report.check import Check
    from tabagent_cli.report.report import Report

    report = Report(results)
    check = Check(results, report.cells, *stored) if stored else None
    report.save(out, every_figure, check.files() if check else {})
    if as_json:
        checked = (
            {"check": {"passed": check.passed, "cells": dict(check.counts), "causes": check.causes}} if check else {}
        )
        print_json({"out": str(out), **report.as_json(), **checked})
    else:
        print_tables(report.for_terminal(), results.notes)
        say(f"Wrote {out}: open report.html, or see cells.csv, report.md and report.tex")
        if check:
            print_tables([check.table()], [])
    if check and (job_summary := os.environ.get("GITHUB_STEP_SUMMARY")):
        with Path(job_summary).open("a", encoding="utf-8") as file:
            file.write(check.files()["check.md"])
    return bool(check and not check.passed)


def finish(failures: list[str], has_drifted: bool) -> None:
    if failures:
        fail("\n".join(failures))
    if has_drifted:
        sys.exit(1)
