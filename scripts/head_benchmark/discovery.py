"""The request alone and every field against the discovered card, written to results/discovery/cards.csv.

    python scripts/head_benchmark/discovery.py

It needs $TABAGENT_SETS, and $TABAGENT_MIRROR for the τ² logs. docs/measurements.md has the method.
"""

import csv
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tabagent_cli.decisions import Kind, read_set
from tabagent_cli.evaluation.config import BootstrapSettings, FoldSettings
from tabagent_cli.evaluation.metrics import DEFAULT_METRICS, metric_named
from tabagent_cli.evaluation.runner import CrossValidation, fold_of_groups
from tabagent_cli.evaluation.statistics import bootstrap
from tabagent_cli.head.card_losses import discover_card
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.head.training import HeadMethod, default_card
from tabagent_cli.schema.card import Card, DiscoverySettings

RESULTS = Path(__file__).parents[2] / "results" / "discovery" / "cards.csv"
KINDS = {"mind2web-operation": Kind.SINGLE_CLASS}
BASELINES = ("request", "every_field")


def compared(folder):
    decisions = read_set(folder, KINDS.get(folder.name))
    name = DEFAULT_METRICS[decisions.kind][0]
    metric = metric_named(name, decisions.kind)
    validation = CrossValidation(decisions, fold_of_groups(decisions, FoldSettings()), {name: metric})
    values, kept, seconds = {key: {} for key in (*BASELINES, "discovered")}, Counter(), []
    for train, test in validation.splits():
        start = time.process_time()
        found = discover_card(train, DiscoverySettings(), HeadSettings()).card
        seconds.append(time.process_time() - start)
        kept.update(feature.name for feature in found.features[1:])
        measured = {}
        for key, card in zip(values, (Card(features=found.features[:1]), default_card(train), found), strict=True):
            if (same := card.model_dump_json()) not in measured:
                fitted = HeadMethod(HeadSettings(), card).fit(train)
                measured[same] = validation.measures(validation.score(fitted, train, test))
            values[key] |= measured[same]

    scored = validation.scored
    columns = {key: (metric, [by_id[each.id][name] for each in scored]) for key, by_id in values.items()}
    estimates = bootstrap(columns, [each.group for each in scored], BootstrapSettings())
    row = {"set": folder.name, "metric": name, "decisions": len(scored)}
    row |= {key: round(estimate.value, 2) for key, estimate in estimates.items()}
    for key in BASELINES:
        gain = estimates["discovered"].minus(estimates[key])
        ends = zip(("", "_ci_low", "_ci_high"), (gain.value, *gain.interval("percentile")), strict=True)
        row |= {f"gain_over_{key}{end}": round(value, 2) for end, value in ends}
    row["kept_in_folds"] = "; ".join(f"{feature} ({folds})" for feature, folds in kept.most_common())
    return row | {"slowest_discovery_cpu_seconds": round(max(seconds), 1)}


with tempfile.TemporaryDirectory() as scratch:
    extracted, logs = Path(scratch, "tau2-extracted"), Path(os.environ["TABAGENT_MIRROR"], "*", "tau2-bench")
    command = sys.executable, "-m", "tabagent_cli", "extract", logs, "--out", extracted
    subprocess.run(command, check=True, capture_output=True)
    rows = []
    for folder in (extracted, *sorted(Path(os.environ["TABAGENT_SETS"]).iterdir())):
        rows.append(compared(folder))
        print(rows[-1], flush=True)

RESULTS.parent.mkdir(parents=True, exist_ok=True)
with RESULTS.open("w", newline="") as file:
    writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
