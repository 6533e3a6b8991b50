"""Quality and time beside the rival and the authors' package, and quality on the sets that neither was run on."""

import csv
import json
import subprocess
import sys
import tempfile
from functools import partial
from importlib import import_module
from statistics import geometric_mean

TIMED = 50
OTHER_SETS = {
    "routing": ("--metric", "route_at_1", "--method", "best-fixed"),
    "appworld-routing": ("--metric", "route_at_1", "--method", "best-fixed"),
    "mind2web-operation": ("--kind", "single-class", "--metric", "macro_f1", "--method", "tag-lookup"),
}


def printed_json(*command):
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])


def from_harness(options, module):
    sys.path.append(str(options.harness))
    return import_module(module)


def cases(options, table):
    """Read the rows of one of the harness's tables, each with its catalog, decisions, folds and shots."""
    with (options.harness / table).open() as file:
        for row in csv.DictReader(file):
            shots = None if row.get("shots", "all") == "all" else int(row["shots"])
            catalog, decisions = from_harness(options, "harness").read_set(options.sets / row["set"])
            yield row, catalog, decisions, int(row.get("folds", 5)), shots


def quality(options, table, other):
    """Run our head on the pinned folds, beside the figures that the harness has recorded for the other."""
    harness, ours = from_harness(options, "harness"), from_harness(options, "ours")
    for row, catalog, decisions, folds, shots in cases(options, table):
        figures = harness.cross_validate(partial(ours.fit, catalog, {}), decisions, folds, shots)
        theirs = float(row[f"{other}_p_at_r"])
        yield {
            "set": row["set"],
            "shots": row.get("shots", "all"),
            "p_at_r": figures["p_at_r"],
            f"{other}_p_at_r": theirs,
            "error_reduction_pct": round(100 * (1 - (100 - figures["p_at_r"]) / (100 - theirs)), 1),
            "recall_at_9": figures["recall_at_9"],
            f"{other}_recall_at_9": row[f"{other}_recall_at_9"],
        }


def times_beside_the_rival(options):
    """Fit both on the first fold, and time the same new requests."""
    harness, ours, rival = (from_harness(options, name) for name in ("harness", "ours", "rival"))
    ratios = []
    for row, catalog, decisions, _, shots in cases(options, "rival.csv"):
        few = [each for each in decisions if each["fold"]] + [each for each in decisions if not each["fold"]][:TIMED]
        fits = partial(ours.fit, catalog, {}), partial(rival.fit, catalog)
        our_ms, their_ms = (harness.cross_validate(fit, few, 1, shots)["decide_mean_ms"] for fit in fits)
        ratios.append(their_ms / our_ms)
        times = {"decide_mean_ms": our_ms, "rival_decide_mean_ms": their_ms, "times_faster": round(ratios[-1], 1)}
        yield {"set": row["set"], "shots": row["shots"], **times}
    yield {"set": "geometric mean", "times_faster": round(geometric_mean(ratios), 1)}


def times_beside_the_peer(options):
    rows = []
    for case, *_ in cases(options, "reference.csv"):
        ours = printed_json(sys.executable, "-B", options.harness / "ours.py", options.sets / case["set"])
        theirs = printed_json(options.peer_python, "-B", options.harness / "peer.py", options.sets / case["set"])
        rows.append({key: theirs[key] / ours[key] for key in ("decide_mean_ms", "cv_seconds")})
        yield {
            "set": case["set"],
            **{key: ours[key] for key in rows[-1]},
            **{f"{key}_times_faster": round(ratio, 1) for key, ratio in rows[-1].items()},
        }
    means = {f"{key}_times_faster": round(geometric_mean(row[key] for row in rows), 1) for key in rows[0]}
    yield {"set": "geometric mean", **means}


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
