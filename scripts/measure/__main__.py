"""Measure each PART, store it in results/measurements, and rewrite the figures in docs/measurements.md and README.md.

Two of these commands may run side by side, but the parts of `timing` need an idle machine.
docs/measurements.md has each part's method.
"""

import argparse
import csv
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
import traceback
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import pages
from bench import TABAGENT, Bench, NotRun, Record, read_lines, run, write_lines, write_set
from filelock import FileLock

from tabagent_cli.base.places import cache_folder

QUALITY = {
    "rival": "quality.beside_the_rival",
    "catalog": "quality.from_the_catalog",
    "peer": "quality.beside_the_peer",
    "calibration": "quality.calibration",
    "router": "router.measure",
    "replay": "replay.measure",
    "misleading-catalogs": "replay.misleading_catalogs",
    "out-of-scope": "quality.out_of_scope",
    "languages": "quality.languages",
    "new-tools": "quality.new_tools",
    "drift": "quality.drift",
    "cuga": "quality.cuga",
    "ablation": "variants.ablation",
    "discovery": "variants.discovery",
    "synthesis": "variants.synthesis",
    "long-texts": "speed.long_texts",
}
TIMING = {
    "rival-time": "speed.beside_the_rival",
    "peer-time": "speed.beside_the_peer",
    "service": "service.measure",
    "proxy": "proxy.measure",
    "commands": "commands.usual",
    "commands-tenfold": "commands.tenfold",
    "reading-logs": "reading_logs.measure",
    "batch": "commands.batch",
}
PARTS = QUALITY | TIMING
"""Each part's function. Its module is imported only when it runs, since some need the `test` extra."""
GROUPS = {"quality": QUALITY, "timing": TIMING, "pages": {}}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python scripts/measure", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; quality or timing for a group; pages for none")
    add("--sets", type=absolute, default=os.environ.get("TABAGENT_SETS"), help="the folder of the reference sets")
    add("--harness", type=absolute, help="the folder with ours.py, rival.py, peer.py and their tables")
    add("--peer-python", type=absolute, help="a Python that has the authors' package")
    add("--text", default="bioskills", help="the set whose sentences the commands are timed on")
    add("--runs", type=int, default=500, help="the usual size of the logs that the commands are timed on")
    add("--not-run", metavar="REASON", help="measure nothing, and give this reason in place of the parts' figures")
    add("--smoke", action="store_true", help="only try the parts on tiny inputs, and change no stored file")
    options = parser.parse_args()
    if unknown := set(options.parts) - {*PARTS, *GROUPS}:
        parser.error(f"unknown part {min(unknown)}")
    if os.environ.get("TABAGENT_ENCODER"):
        parser.error("unset TABAGENT_ENCODER: the figures are those of the default head")
    options.parts = [part for name in options.parts or PARTS for part in GROUPS.get(name, [name])]
    return options


def absolute(path: str) -> Path:
    return Path(path).absolute()


def commit() -> str:
    def git(*words: str) -> str:
        return subprocess.check_output(["git", *words], cwd=pages.ROOT, text=True).strip()

    return git("rev-parse", "--short", "HEAD") + "-dirty" * bool(git("status", "--porcelain", "tabagent_cli"))


def machine() -> str:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores, threads = len(os.sched_getaffinity(0)), os.environ.get("OMP_NUM_THREADS")
    used = f"{cores} {processor[1] if processor else platform.machine()} cores"
    return used + f" with OMP_NUM_THREADS={threads}" * bool(threads) + f", Python {platform.python_version()}"


def write_tiny_sets(sets: Path, folder: Path) -> None:
    """Copy each set with a few decisions of each fold and of its first slices, and only the candidates they name."""
    for source in sets.iterdir():
        cells = defaultdict(list)
        for each in read_lines(source / "decisions.jsonl"):
            cells[each["fold"], each.get("slice") in ("en", "test")].append(each)
        decisions = [each for cell in cells.values() for each in cell[:: len(cell) // 12 + 1]]
        named = {
            name for each in decisions for key in ("chosen", "history", "candidates") for name in each.get(key, ())
        }
        catalog = [each for each in read_lines(source / "candidates.jsonl") if each["id"] in named or not named]
        write_set(folder / source.name, catalog, decisions)
        if (others := source / "out_of_scope.jsonl").exists():
            write_lines(folder / source.name / others.name, read_lines(others)[:20])


def measured(part: str, bench: Bench) -> list[Record]:
    module, function = PARTS[part].split(".")
    rows = []
    for row in getattr(import_module(module), function)(bench):
        print(f"{part}:", ", ".join(f"{key} {value}" for key, value in row.items()), flush=True)
        rows.append(row)
    return rows


def store(path: Path, rows: list[Record]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def main(options: argparse.Namespace, scratch: Path) -> bool:
    """Return whether every part ran. One that fails keeps its stored figures, and the others go on."""
    results, sets, missing = pages.RESULTS, options.sets, []
    if options.smoke:
        results, os.environ["TABAGENT_CACHE"] = scratch, str(scratch)
        if sets:
            write_tiny_sets(sets, sets := Path(tempfile.mkdtemp(dir=scratch)))
    bench = Bench(sets, options.harness, options.peer_python, options.text, options.runs, options.smoke)
    if options.parts and not options.not_run:
        run(*TABAGENT, "data", "get", "minilm")  # Without these weights, training would quietly make static heads.
    origin = {"commit": commit(), "machine": machine()}
    cache_folder().mkdir(parents=True, exist_ok=True)
    results.mkdir(exist_ok=True)
    lock = FileLock(cache_folder() / "measure.lock")
    for part in options.parts:
        start, cpu, path = time.monotonic(), sum(os.times()[:4]), results / f"{part}.csv"
        try:
            rows = [{"not_run": options.not_run}] if options.not_run else measured(part, bench)
        except Exception as error:
            missing.append(part)
            print(f"{part}: not run: {error}" if isinstance(error, NotRun) else traceback.format_exc(), file=sys.stderr)
            if path.exists():
                continue
            rows = [{"not_run": str(error) if isinstance(error, NotRun) else "it failed"}]
        with lock:
            store(path, [row | origin for row in rows])
            if options.smoke:
                print(pages.block(part, results))
            else:
                pages.rewrite()
        print(f"{part} took {time.monotonic() - start:.0f} s, {sum(os.times()[:4]) - cpu:.0f} s of CPU", flush=True)
    if not options.parts:
        with lock:
            pages.rewrite()
    if missing:
        print(f"error: not run: {', '.join(missing)}", file=sys.stderr)
    return not missing


with tempfile.TemporaryDirectory() as folder:
    sys.exit(not main(arguments(), Path(folder)))
