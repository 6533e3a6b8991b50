"""The request alone and every field against the discovered card, written to results/discovery/cards.csv.

    python scripts/head_benchmark/discovery.py

It needs $TABAGENT_SETS, and $TABAGENT_MIRROR for the τ² logs. docs/measurements.md has the method.
"""

import csv
import os
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import astuple
from pathlib import Path

from tabagent_cli.decisions import Kind, read_set
from tabagent_cli.evaluation.comparison import cross_validate
from tabagent_cli.evaluation.metrics import DEFAULT_METRICS
from tabagent_cli.evaluation.wrappers import WithCard
from tabagent_cli.head.card_losses import discover_card
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.head.training import default_card
from tabagent_cli.schema.card import Card, DiscoverySettings

RESULTS = Path(__file__).parents[2] / "results" / "discovery" / "cards.csv"
SETS = ("appworld-routing", "appworld-tools", "mind2web-operation", "routing", "tau2-all", "tau2-next")
"""The reference sets of the paper that have a further field, a history, attributes or rewards to make features of."""
KINDS = {"mind2web-operation": Kind.SINGLE_CLASS}
BASELINES = ("request", "every_field")


def compared(folder):
    decisions = read_set(folder, KINDS.get(folder.name))
    metric, kept = DEFAULT_METRICS[decisions.kind][0], Counter()

    def discovered(train):
        card = discover_card(train, DiscoverySettings(), HeadSettings()).card
        kept.update(feature.name for feature in card.features[1:])
        return card

    finders = {
        "request": lambda train: Card(features=default_card(train).features[:1]),
        "every_field": default_card,
        "discovered": discovered,
    }
    methods = {name: lambda _, find=find: WithCard(HeadSettings(), find) for name, find in finders.items()}
    comparison = cross_validate(decisions, methods, metrics=[metric])
    row = {"set": folder.name, "metric": metric, "decisions": len(decisions.scored)}
    row |= {name: round(comparison.estimate(name).value, 2) for name in finders}
    for name in BASELINES:
        gain = astuple(comparison.lead("discovered", name).rounded(2))
        row |= {f"gain_over_{name}{end}": value for end, value in zip(("", "_ci_low", "_ci_high"), gain, strict=True)}
    return row | {"kept_in_folds": "; ".join(f"{feature} ({folds})" for feature, folds in kept.most_common())}


with tempfile.TemporaryDirectory() as scratch:
    extracted, logs = Path(scratch, "tau2-extracted"), Path(os.environ["TABAGENT_MIRROR"], "*", "tau2-bench")
    command = sys.executable, "-m", "tabagent_cli", "extract", logs, "--out", extracted
    subprocess.run(command, check=True, capture_output=True)
    rows = []
    for folder in (extracted, *(Path(os.environ["TABAGENT_SETS"], name) for name in SETS)):
        rows.append(compared(folder))
        print(rows[-1], flush=True)

RESULTS.parent.mkdir(parents=True, exist_ok=True)
with RESULTS.open("w", newline="") as file:
    writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
