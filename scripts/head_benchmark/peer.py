"""Quality and time beside the authors' package, and quality on the sets that it was not run on."""

import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import fmean, geometric_mean

from tabagent_cli.base.progress import no_report
from tabagent_cli.benchmarks import Source
from tabagent_cli.decisions import read_set, write_set
from tabagent_cli.evaluation.config import read_experiment, shipped_configs
from tabagent_cli.evaluation.cross_validation import FoldSettings, fold_of_groups

REGROUPED = ("tau2-airline", "tau2-retail", "tau2-all")
OTHER_SETS = {
    "metatool": ("--metric", "p_at_r", "--method", "bm25"),
    "routing": ("--metric", "route_at_1", "--method", "best-fixed"),
    "appworld-routing": ("--metric", "route_at_1", "--method", "best-fixed"),
    "mind2web-operation": ("--kind", "single-class", "--metric", "macro_f1", "--method", "tag-lookup"),
}


def printed_json(*command):
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])


def beside_the_peer(options):
    with (options.harness / "reference.csv").open() as file:
        names = [row["set"] for row in csv.DictReader(file)]
    return compared([options.sets / name for name in names], options)


def beside_the_peer_regrouped(options):
    """The reference sets of τ² trust some wrong task ids, so their folds leak. Our loader's groups do not."""
    with tempfile.TemporaryDirectory() as folder:
        yield from compared([write_regrouped(options.sets / name, Path(folder)) for name in REGROUPED], options)


def write_regrouped(reference, parent):
    config = shipped_configs()["tau2"]
    benchmark = Source("tau2", read_experiment(config).data, config).load("compact", no_report)
    tasks = (task for task in benchmark.tasks if (task.name, task.protocol) == ("tool-shortlisting", "strict"))
    group_of = {decision.id: decision.group for decision in next(tasks).decisions.decisions}
    given = read_set(reference)
    regrouped = [each.model_copy(update={"group": group_of[each.id.split("/")[0]]}) for each in given.decisions]
    fold_of = fold_of_groups(given.with_decisions(regrouped), FoldSettings(pinned=False))
    pinned = (each.model_copy(update={"fold": fold_of[each.group]}) for each in regrouped)
    write_set(given.with_decisions(pinned), parent / reference.name)
    return parent / reference.name


def compared(folders, options):
    rows = []
    for folder in folders:
        ours = printed_json(sys.executable, "-B", options.harness / "ours.py", folder)
        theirs = printed_json(options.peer_python, "-B", options.harness / "peer.py", folder)
        row = {"set": folder.name}
        for key in ("p_at_r", "recall_at_9", "decide_ms", "cv_seconds"):
            row |= {key: ours[key], f"peer_{key}": theirs[key]}
        row["error_reduction_pct"] = round(100 * (1 - (100 - ours["p_at_r"]) / (100 - theirs["p_at_r"])), 1)
        row["decide_times_faster"] = round(theirs["decide_ms"] / ours["decide_ms"], 1)
        row["cv_times_faster"] = round(theirs["cv_seconds"] / ours["cv_seconds"], 1)
        rows.append(row)
        yield row
    means = {"error_reduction_pct": fmean, "decide_times_faster": geometric_mean, "cv_times_faster": geometric_mean}
    yield {"set": "mean", **{key: round(mean(row[key] for row in rows), 1) for key, mean in means.items()}}


def other_sets(options):
    for name, arguments in OTHER_SETS.items():
        with tempfile.TemporaryDirectory() as out:
            command = (sys.executable, "-m", "tabagent_cli", "eval", options.sets / name, "--out", out, "--json")
            printed = printed_json(*command, "--method", "tabagent", *arguments)
        ours, baseline = (cell for cell in printed["cells"] if cell["slice"] == "all")
        (gain,) = (row for row in printed["comparisons"] if row["slice"] == "all")
        yield {
            "set": name,
            "metric": ours["metric"],
            **{key: round(ours[key], 1) for key in ("value", "ci_low", "ci_high")},
            "baseline": baseline["method"],
            "baseline_value": round(baseline["value"], 1),
            **{f"gain_{key}": round(gain[key], 1) for key in ("ci_low", "ci_high")},
        }
