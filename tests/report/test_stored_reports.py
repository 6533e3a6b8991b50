"""What we publish in results/, and the page that sums it up."""

import runpy
import shutil
from pathlib import Path

import pytest

from tabagent_cli.report.paper import claims, is_our_head
from tests.report.stored import compiled, rows

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "results"
FOLDERS = sorted(path.parent.name for path in RESULTS.glob("*/comparisons.csv"))


def side(row):
    return "above" if float(row["ci_low"]) > 0 else "below" if float(row["ci_high"]) < 0 else "no clear difference"


@pytest.mark.parametrize("folder", FOLDERS)
def test_every_comparison_agrees_with_its_interval_and_its_p_value(folder):
    found = rows(RESULTS / folder / "comparisons.csv")
    assert found
    assert not [row for row in found if row["verdict"] != side(row)]
    assert not [row for row in found if (float(row["p_holm"]) < 0.05) == (side(row) == "no clear difference")]


@pytest.mark.parametrize("name", ["scorecard.csv", "findings.csv"])
def test_no_verdict_on_a_claim_contradicts_its_interval(name):
    tests = {claim.says: claim.test for claim in claims() if claim.bound is None}
    found = [row for row in rows(RESULTS / "all" / name) if row["ci_low"] and row["metric"].endswith("_delta")]
    found = [
        row for row in found if row["claim"] in tests
    ]  # The others are weighed against a bound, and not against 0.
    assert found
    for row in found:
        test = tests[row["claim"]]
        claimed, opposite = ("below", "above") if test == "loss" else ("above", "below")
        allowed = {
            claimed: {"holds", "smaller than published"},
            opposite: {"fails"},
            "no clear difference": {"holds" if test == "no-loss" else "fails", "inconclusive"},
        }
        assert row["verdict"] in allowed[side(row)], row


@pytest.mark.parametrize("folder", FOLDERS)
def test_no_published_value_stands_beside_our_own_head(folder):
    assert not [
        row for row in rows(RESULTS / folder / "cells.csv") if is_our_head(row["method"]) and row["paper_value"]
    ]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_every_table_fits_a_text_block_of_five_and_a_half_inches(tmp_path):
    # The comparison is made for a page of two columns, and has its own test there.
    tables = sorted(path for path in RESULTS.glob("all/tables/*.tex") if path.stem != "comparison")
    assert len(tables) > 20
    assert "Overfull" not in compiled(tmp_path, "".join(rf"\par\noindent\input{{{path}}}" for path in tables))


def test_the_page_on_reproducing_has_the_stored_verdicts():
    script = runpy.run_path(str(ROOT / "scripts" / "reproducing_page.py"))
    page = script["PAGE"].read_text(encoding="utf-8")
    assert all(claim.topic in page for claim in claims())
    assert page == script["current_page"](), "run: python scripts/reproducing_page.py"
