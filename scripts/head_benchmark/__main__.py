"""Measure the default head, and write a table per part to results/head.

    python scripts/head_benchmark [PART]... --harness FOLDER [--peer-python PYTHON]

The reference sets come from $TABAGENT_SETS. Run it on an idle machine. docs/measurements.md has the method.
"""

import argparse
import csv
import os
from functools import partial
from pathlib import Path

import ablation
import catalog
import change
import peer
import speed
import trust

RESULTS = Path(__file__).parents[2] / "results" / "head"
PARTS = {
    "rival": partial(peer.quality, table="rival.csv", other="rival"),
    "peer": partial(peer.quality, table="reference.csv", other="peer"),
    "rival-times": peer.times_beside_the_rival,
    "peer-times": peer.times_beside_the_peer,
    "out-of-scope": change.out_of_scope,
    "languages": change.languages,
    "catalog": catalog.constants,
    "other-sets": peer.other_sets,
    "trust": trust.promises,
    "ablation": ablation.ingredients,
    "scale": speed.scale,
    "long-texts": speed.long_texts,
    "start": speed.start_and_batch,
}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; default: all")
parser.add_argument("--sets", type=Path, default=os.environ.get("TABAGENT_SETS"))
parser.add_argument("--harness", type=Path, help="the folder with ours.py, rival.py, peer.py and their tables")
parser.add_argument("--peer-python", type=Path, help="a Python that has the authors' package")
options = parser.parse_args()
parts = options.parts or list(PARTS)
if unknown := set(parts) - set(PARTS):
    parser.error(f"unknown part {min(unknown)}")
if not (options.sets and options.harness) or ("peer-times" in parts and not options.peer_python):
    parser.error("give --sets or TABAGENT_SETS, --harness, and for peer-times also --peer-python")

RESULTS.mkdir(parents=True, exist_ok=True)
for part in parts:
    rows = []
    for row in PARTS[part](options):
        print(part, row, flush=True)
        rows.append(row)
    with (RESULTS / f"{part}.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
