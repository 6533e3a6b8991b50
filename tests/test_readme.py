"""What the README tells a new user to run."""

import csv
import shutil
from pathlib import Path

import pytest

RESULTS = Path(__file__).parents[1] / "results"


def test_the_example_runs_offline_says_that_it_is_made_up_and_tells_methods_apart(tabagent, tmp_path):
    assert "made-up" in tabagent("reproduce", "example").stdout
    with (tmp_path / "tabagent-out" / "example" / "cells.csv").open(newline="") as file:
        cells = list(csv.DictReader(file))
    assert {cell["edition"] for cell in cells} == {"made-up"}
    wanted = ("tool-shortlisting", "all", "p_at_r")
    by_method = {row["method"]: row for row in cells if (row["decision"], row["slice"], row["metric"]) == wanted}
    for better, worse in (("tabagent-static", "popularity"), ("tabagent-paper-static", "bm25"), ("bm25", "chance")):
        assert float(by_method[better]["ci_low"]) > float(by_method[worse]["ci_high"])


@pytest.mark.parametrize("folder", sorted(path.parent.name for path in RESULTS.glob("*/manifest.json")))
def test_report_makes_our_committed_cells_again_byte_for_byte_with_no_data(tabagent, tmp_path, folder):
    (tmp_path / "stored").mkdir()
    for name in ("manifest.json", "scores.jsonl"):
        shutil.copy(RESULTS / folder / name, tmp_path / "stored")
    tabagent("report", "stored")
    for name in [path.name for path in (RESULTS / folder).glob("*.csv")]:
        assert (tmp_path / "stored" / name).read_bytes() == (RESULTS / folder / name).read_bytes()
