"""The page on extending, run as a reader would, and the description of the results that it relies on."""

import csv
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tabagent_cli.evaluation import results
from tests.doc_files import ROOT, blocks
from tests.set_files import travel_decisions, write_folder


@pytest.fixture
def follow(tabagent, tmp_path, monkeypatch):
    """Save the blocks of a section under these names, and run its commands."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("tabagent_cli.report.grids.Grid.figure", lambda grid: None)

    def run(section, names, change=None, env=None):
        for language, block in blocks("extending.md", section):
            if language != "sh":
                (tmp_path / names[language]).write_text(block)
            for old, new in (change or {}).items():
                block = block.replace(old, new)
            for line in block.splitlines() if language == "sh" else ():
                tabagent(*shlex.split(line)[1:], env=env)

    return run


def table_of(follow, folder, **how):
    """Follow the first section to its end, and give the methods and benchmarks in its table."""
    follow("From a method", {"python": "mine.py", "latex": "paper.tex"}, **how)
    if shutil.which("pdflatex"):
        subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=folder, check=True, capture_output=True)
        assert "Overfull" not in (folder / "paper.log").read_text("latin-1")
    rows = csv.DictReader((folder / "merged/tables/comparison.csv").read_text().splitlines())
    return {(row["method"], row["benchmark"]) for row in rows if row["value"]}


def test_a_short_method_ends_in_a_table_beside_the_stored_rows(follow, tmp_path, mirror, appworld_root):
    shutil.copytree(ROOT / "results" / "all", tmp_path / "results" / "all")
    found = table_of(follow, tmp_path, env={"TABAGENT_MIRROR": str(mirror), "APPWORLD_ROOT": str(appworld_root)})
    methods = "Neighbours", "tabagent", "tabagent-paper", "bm25"
    assert found >= {(method, benchmark) for method in methods for benchmark in ("appworld", "oak")}


def test_the_same_steps_work_on_made_up_data(follow, tabagent, tmp_path):
    write_folder(tmp_path / "set", travel_decisions(10))
    (tmp_path / "travel.yaml").write_text("benchmark: travel\nsets: {tool-shortlisting: set}\nfolds: {count: 2}")
    tabagent("reproduce", "travel.yaml", "-m", "bm25", "--out", "results/all")
    change = {"appworld oak": "travel.yaml", "tabagent-paper": "bm25"}
    assert table_of(follow, tmp_path, change=change) == {("Neighbours", "travel"), ("bm25", "travel")}


def test_a_benchmark_is_a_yaml_file(follow, tmp_path):
    write_folder(tmp_path / "my-set", travel_decisions(10))
    follow("A benchmark of your own", {"yaml": "support.yaml"})
    assert "0 of 9 cells drifted" in (tmp_path / "tabagent-out" / "support" / "check.md").read_text()


@pytest.mark.parametrize("record", ["Results", "TaskResult", "MethodRun", "DecisionResult", "Measurement"])
def test_every_stored_key_is_documented(record):
    section = (ROOT / "docs" / "results.md").read_text().partition("## scores.jsonl")[2].partition("\n## ")[0]
    # A task's decisions are the lines of scores.jsonl, and no key.
    assert set(getattr(results, record).model_fields) - {"decisions"} <= set(re.findall(r"`(\w+)`", section))
