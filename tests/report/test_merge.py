"""`report` on several runs, and the table of methods by benchmarks."""

import json
import shutil

import pytest

from tabagent_cli.evaluation.results import NEURAL_IS_OFF, read_results, write_results
from tabagent_cli.evaluation.run_files import MADE_ELSEWHERE
from tests.report.stored import GROUPS, around, compiled, contents, measurement, results, row, rows, task

OAK = {"benchmark": "oak", "name": "tool-shortlisting", "data_sha256": "oak"}
BPO = {"benchmark": "bpo", "name": "tool-shortlisting", "data_sha256": "bpo"}
STORED = {"bm25": around(50, 30), "chance": around(10, 0), "oracle": around(100, 0)}


@pytest.fixture(autouse=True)
def without_charts(monkeypatch):
    """Drawing takes a second each time, and other tests look at it."""
    monkeypatch.setattr("tabagent_cli.report.grids.Grid.figure", lambda grid: None)


def table(folder):
    return [line for line in (folder / "tables/comparison.md").read_text().splitlines() if line.startswith("| ")]


def test_a_new_method_is_paired_with_stored_baselines(saved, tabagent, tmp_path):
    ahead = task({"Mine": around(52, 30)}, not_run=["bm25"])
    ahead.decisions.reverse()
    mine = saved(ahead, task({"Mine": around(40, 30)}, **OAK))
    stored = saved(task(STORED, **OAK), task(STORED), task(STORED, **BPO), measurement("cost", "latency_s", 0.1))
    assert "52.0↑" in tabagent("report", mine, stored, "--baseline", "bm25", "--out", "both").stdout
    both = tmp_path / "both"
    assert table(both) == [
        "| Method | skillsbench: P@R | oak: P@R |",
        "| --- | ---: | ---: |",
        "| bm25 | 50.0 | **50.0** |",
        "| Mine | **52.0↑** | 40.0↓ |",
        "| chance | 10.0↓ | 10.0↓ |",
        "| oracle | 100.0 | 100.0 |",
    ]
    lead = row(both / "tables/comparison.csv", benchmark="skillsbench", method="Mine")
    assert [lead[name] for name in ("difference_low", "difference_high", "verdict", "best")] == [
        "2",
        "2",
        "above",
        "true",
    ]
    assert {cell["benchmark"] for cell in rows(both / "cells.csv")} == {"skillsbench", "oak", "bpo", "appworld"}
    assert (
        "paired bootstrap test over groups (percentile, 400 resamples)" in (both / "tables/comparison.tex").read_text()
    )
    before = contents(both)
    tabagent("report", both)
    assert contents(both) == before


def test_holm_corrects_over_the_methods_in_the_table(saved, tabagent):
    slightly = [0.6] * 15 + [0.4] * 5
    ties = {f"tie-{number}": around(50) for number in range(4)}
    folder = saved(task({"bm25": [0.5] * GROUPS, "Mine": slightly, **ties}, benchmark="tickets"))

    def mine(*options):
        printed = json.loads(tabagent("report", folder, "--baseline", "bm25", "--json", *options).stdout)
        return next(each for each in printed["comparison"] if each["method"] == "Mine")

    among_five, alone = mine(), mine("-m", "Mine")
    assert among_five["p_holm"] == pytest.approx(5 * alone["p_holm"])
    assert (among_five["verdict"], among_five["difference_level"]) == ("no clear difference", 99)
    assert (alone["verdict"], alone["difference_level"]) == ("above", 95)
    assert among_five["difference_low"] <= 0 < alone["difference_low"]


def test_columns_are_chosen_by_name_and_a_lower_cost_is_better(saved, tabagent):
    routing = {"benchmark": "own", "name": "routing", "kind": "policy", "metrics": ["route_at_1", "cost"]}
    values = {"cheap": around(20), "dear": around(60)}
    folder = saved(task(values, **routing), task(values, **OAK))
    tabagent("report", folder, "-d", "own/routing", "--metric", "cost", "--metric", "route_at_1")
    assert table(folder)[2:] == ["| cheap | **0.2** | 20.0 |", "| dear | 0.6 | **60.0** |"]


def test_the_strict_protocol_fills_a_column_and_runs_on_other_benchmarks_add_columns(saved, tabagent, tmp_path):
    first = saved(task({"bm25": around(70)}, protocol="paper"), task({"bm25": around(50)}))
    tabagent("report", first, saved(task({"Mine": around(40)}, **OAK)), "--out", "both")
    assert table(tmp_path / "both")[2:] == ["| bm25 | **50.0** | - |", "| Mine | - | **40.0** |"]


def test_a_method_in_both_runs_is_one_row_if_it_agrees_and_else_two(saved, tabagent, tmp_path):
    a = saved(task({"bm25": around(50), "Mine": around(60)}, metrics=["p_at_r", "recall_at_9"]))
    b = saved(task({"bm25": around(50), "Mine": around(61)}, benchmark="a copy"), folder=tmp_path / "tuned")
    warnings = tabagent("report", a, b, "--out", "both").stderr
    assert "they are kept as Mine (tuned)" in warnings
    assert table(tmp_path / "both")[2:] == ["| bm25 | 50.0 |", "| Mine | 60.0 |", "| Mine (tuned) | **61.0** |"]


def test_each_method_keeps_the_metrics_that_it_was_measured_on(saved, tabagent, tmp_path):
    mine = saved(task({"Mine": around(60, 30), "bm25": STORED["bm25"]}, metrics=["p_at_r", "mrr"]))
    stored = saved(task(STORED, metrics=["p_at_r", "recall_at_9"]))
    metrics = "--metric", "mrr", "--metric", "recall_at_9"
    tabagent("report", mine, stored, "--baseline", "bm25", *metrics, "--out", "both")
    both = tmp_path / "both"
    assert table(both)[2:5] == ["| bm25 | 50.0 | **50.0** |", "| Mine | **60.0↑** | - |", "| chance | - | 10.0↓ |"]
    assert row(both / "cells.csv", method="Mine", metric="recall_at_9")["verdict"] == "not run"
    assert [each["metric"] for each in rows(both / "comparisons.csv", method="Mine", against="chance")] == ["p_at_r"]
    assert len({line.count("|") for line in (both / "report.md").read_text().splitlines() if "| not run" in line}) == 1
    tabagent("compare", both, stored)
    tabagent("report", both, "--out", "again", "--against", stored)


def test_the_manifest_says_which_run_gave_each_method_and_a_check_asks_only_that_one(tabagent, tmp_path):
    def save(name, python, *records):
        write_results(results(*records).model_copy(update={"versions": {"python": python, "numpy": "2"}}), {}, name)
        return name

    def study(values, **fields):
        return task(values, study="overload", **fields)

    def fit(method, value):
        return measurement("overload", "fit_exponent", value, method=method, data_sha256="abc")

    on_cpu = [made({"bm25": around(50)}, not_run=["dsr-ft"]) for made in (task, study)]
    for each in on_cpu:
        each.methods[1].not_run = NEURAL_IS_OFF
    cpu = save(tmp_path / "cpu", "3.11", *on_cpu, fit("bm25", -0.2))
    neural = {"dsr-ft": around(70)}
    on_gpu = task(neural), study({"bm25": around(40)} | neural), fit("bm25", -0.3), fit("dsr-ft", -0.1)
    said = tabagent("report", cpu, save(tmp_path / "gpu", "3.12", *on_gpu), "--out", "both").stderr
    assert "The overload study has other figures in gpu; those of cpu are kept." in said
    tabagent("report", "both", save(tmp_path / "mine", "3.13", task({"Mine": around(60)})), "--out", "all")
    merged = read_results(tmp_path / "all")
    assert [{run.name: run.source for run in each.methods} for each in merged.tasks] == [
        {"bm25": "cpu", "dsr-ft": "gpu", "Mine": "mine"},
        {"bm25": "cpu", "dsr-ft": "gpu"},
    ]
    assert [(each.value, each.source) for each in merged.measurements] == [(-0.2, "cpu"), (-0.1, "gpu")]
    assert [each.versions["python"] for each in merged.sources.values()] == ["3.11", "3.12", "3.13"]
    assert merged.versions == {"numpy": "2"}

    def check(folder):
        return json.loads(tabagent("report", folder, "--against", "all", "--json").stdout)["check"]

    assert check(cpu) == {"passed": True, "cells": {"passed": 3, "skipped": 2}, "causes": []}
    later = save(tmp_path / "later", "3.14", *on_cpu)
    assert check(later)["causes"] == ["Packages differ: python was 3.11, and is 3.14."]


def test_a_study_on_other_data_is_refused_and_one_that_could_not_run_gives_way(saved, tabagent, tmp_path):
    first = saved(measurement("cost", "latency_s", 0.1, data_sha256="abc"))
    other = saved(measurement("cost", "latency_s", 0.2, method="bm25", data_sha256="def"))
    said = tabagent("report", first, other, "--out", "both", status=2).stderr
    assert "the data of the cost study differs" in " ".join(said.split())
    tabagent("report", saved(measurement("cost", "", None, method="", reason="no data")), first, "--out", "both")
    assert [each["value"] for each in rows(tmp_path / "both" / "cells.csv")] == ["0.1"]


def test_a_merge_never_replaces_one_of_its_runs(saved, tabagent):
    mine, stored = saved(task({"Mine": around(52)})), saved(task(STORED, metrics=["p_at_r", "recall_at_9"]))
    before = contents(stored)
    assert "is one of the runs to merge" in tabagent("report", mine, stored, "--out", stored, status=2).stderr
    assert contents(stored) == before


def test_the_caption_names_a_method_that_was_not_cross_validated_here(saved, tabagent):
    own = task({"bm25": around(50), "theirs": around(60)})
    own.methods[1].caveat = MADE_ELSEWHERE
    assert "not cross-validated here: theirs." in tabagent("report", saved(own), "--baseline", "bm25").stdout


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda own: setattr(own, "data_sha256", "def"), "the data differs: paper data with checksum def against"),
        (lambda own: setattr(own.decisions[3], "fold", 9), "the folds differ for 1 of 20 decisions, such as 'None/3'"),
        (lambda own: setattr(own.decisions[3], "group", "x"), "the folds differ"),
        (lambda own: setattr(own.decisions[3], "apart", True), "the folds differ"),
        (lambda own: own.decisions.pop(), "1 decisions are in only one of them"),
        (lambda own: own.metrics.remove("p_at_r"), "no metric is in both: recall_at_9 against p_at_r"),
    ],
)
def test_other_data_or_folds_are_refused_by_name(saved, tabagent, tmp_path, change, message):
    change(own := task({"Mine": around(52)}, metrics=["p_at_r", "recall_at_9"]))
    a, b = saved(own), saved(task(STORED))
    said = " ".join(tabagent("report", a, b, "--out", "both", status=2).stderr.split())
    assert f"{a} and {b} cannot be merged: skillsbench: skill-selection: {message}" in said
    assert not (tmp_path / "both").exists()


@pytest.mark.parametrize(
    ("option", "name", "meant"),
    [("--baseline", "BM25", "bm25"), ("-m", "chanse", "chance"), ("-d", "oaks", "oak"), ("--metric", "p@r", "p_at_r")],
)
def test_an_unknown_name_is_refused(saved, tabagent, option, name, meant):
    said = tabagent("report", saved(task(STORED, **OAK)), option, name, status=2).stderr
    assert f"the results have no {name!r}" in said
    assert meant in said


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize(("benchmarks", "environment"), [(2, "table"), (24, "table*")])
def test_the_table_fits_a_page_of_two_columns(saved, tabagent, tmp_path, benchmarks, environment):
    values = STORED | {"my_method 100%": around(70)}
    folder = saved(*(task(values, benchmark=f"bench_{number}") for number in range(benchmarks)))
    tabagent("report", folder, "--baseline", "bm25")
    assert (folder / "tables/comparison.tex").read_text().startswith(rf"\begin{{{environment}}}")
    log = compiled(tmp_path, rf"Text.\input{{{folder}/tables/comparison.tex}}", "twocolumn,11pt", width="6.3in")
    assert "Overfull" not in log
