import json
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tabagent_cli.base.errors import NotAvailable
from tabagent_cli.benchmarks import Source
from tabagent_cli.evaluation.baselines.simple import Bm25
from tests.set_files import travel_decisions, write_folder

ROOT = Path(__file__).parents[2]
EVAL = "eval", "set", "-m", "bm25", "-m", "chance", "--no-cache"


@pytest.fixture
def committed(run):
    run(*EVAL, "--out", "results/set")


def junit(folder):
    """Each case's name under what happened to it."""
    root, found = ElementTree.parse(folder / "check.xml").getroot(), {"passed": [], "failure": [], "skipped": []}
    for case in root.iter("testcase"):
        found[case[0].tag if len(case) else "passed"].append(case.get("name"))
    totals = [int(root.get(name)) for name in ("tests", "failures", "skipped")]
    assert totals == [sum(map(len, found.values())), len(found["failure"]), len(found["skipped"])]
    return found


def worsen_bm25(monkeypatch):
    monkeypatch.setattr(Bm25, "score", lambda *given, score=Bm25.score: [-row for row in score(*given)])


def test_the_same_cells_pass_and_reach_the_job_summary(run, committed, tmp_path, monkeypatch):
    (summary := tmp_path / "summary").write_text("An earlier step.\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    assert "0 of 6 cells drifted" in run(*EVAL, "--out", "R", "--check", "--tolerance", "0")
    assert len(junit(tmp_path / "R")["passed"]) == 6
    assert summary.read_text() == "An earlier step.\n" + (tmp_path / "R" / "check.md").read_text()
    run(*EVAL, "--out", "R")
    assert not (tmp_path / "R" / "check.xml").exists()


def test_a_drift_fails_just_past_the_tolerance(run, committed, tmp_path, monkeypatch):
    def values(*command, status):
        return [cell["value"] for cell in json.loads(run(*command, "--out", "R", "--json", status=status))["cells"]]

    before = values(*EVAL, status=0)
    worsen_bm25(monkeypatch)
    drift = max(abs(one - other) for one, other in zip(before, values(*EVAL, "--check", status=1), strict=True))
    assert junit(tmp_path / "R")["failure"] == ["all: bm25: p_at_r", "all: bm25: recall_at_3"]
    assert "| all: bm25: p_at_r | was " in (tmp_path / "R" / "check.md").read_text()
    run("report", "R", "--against", "results/set", "--tolerance", drift - 0.01, status=1)
    run("report", "R", "--against", "results/set", "--tolerance", drift)


def test_a_drift_comes_with_the_model_and_the_file_that_differ(run, tmp_path, monkeypatch):
    monkeypatch.setattr(Bm25, "checksums", {"weights.bin": "aaaa"}, raising=False)
    run(*EVAL, "--out", "results/set")
    assert json.loads(run(*EVAL, "--out", "R", "--check", "--json"))["check"]["causes"] == []
    before = Bm25().model
    worsen_bm25(monkeypatch)
    monkeypatch.setattr(Bm25, "model", "BM26")
    monkeypatch.setattr(Bm25, "checksums", {"weights.bin": "bbbb"})
    run(*EVAL, "--out", "R", "--check", status=1)
    said = (tmp_path / "R" / "check.md").read_text()
    assert f"; the model was {before}, and is BM26 |" in said
    assert "The model of bm25 differs: checksums.weights.bin was aaaa, and is bbbb." in said
    assert "chance differs" not in said


def test_other_folds_and_settings_are_named(run, committed):
    check = "--against", "results/set", "--tolerance", 99
    printed = json.loads(run(*EVAL, "--set", "folds.count=3", "--out", "R", *check, "--json"))
    folds, settings = printed["check"]["causes"]
    assert folds.startswith("The folds differ (set: ")
    assert "folds.count was 5, and is 3" in settings


def test_a_cell_that_can_no_longer_be_run_fails(run, committed, tmp_path, monkeypatch):
    def unavailable(*_):
        raise NotAvailable("an extra is missing")

    monkeypatch.setattr(Bm25, "fit", unavailable)
    run(*EVAL, "--out", "R", "--check", status=1)
    assert len(junit(tmp_path / "R")["failure"]) == 3


def test_a_decision_or_a_studys_set_that_is_lost_fails(run, tmp_path, monkeypatch):
    def without_triage(*given, load=Source.load):
        whole = load(*given)
        tasks = [task for task in whole.tasks if task.name != "ticket-triage"]
        return replace(whole, tasks=tasks, missing={"ticket-triage": "a file is gone"})

    desk = {"benchmark": "example", "methods": ["chance"], "bootstrap": {"resamples": 100}}
    (tmp_path / "desk.yaml").write_text(json.dumps(desk))
    sets = [{"source": "desk.yaml", "decision": "ticket-triage"}, {"source": "set"}]
    (tmp_path / "errors.yaml").write_text(json.dumps({"study": "errors", "sets": sets, "methods": ["bm25"]}))
    for name in ("desk", "errors"):
        run("reproduce", f"{name}.yaml", "--out", f"results/{name}")
    monkeypatch.setattr(Source, "load", without_triage)
    for name in ("desk", "errors"):
        assert "now has no value: a file is gone" in run("reproduce", f"{name}.yaml", "--out", "R", "--check", status=1)
        assert junit(tmp_path / "R")["passed"]


def test_comparing_nothing_does_not_pass(run, committed, tmp_path):
    assert "no cell could be compared" in run("eval", "set", "-m", "popularity", "--out", "R", "--check", status=1)
    write_folder(tmp_path / "set", travel_decisions(15, seed=1))
    said = run(*EVAL, "--out", "R", "--check", status=1)
    assert "has another data checksum" in said
    assert re.search(r"The data differs \(set: .*\): it was \d+ decisions .* and is \d+ decisions", said)
    found = junit(tmp_path / "R")
    assert (found["passed"], found["failure"], len(found["skipped"])) == ([], ["any cell"], 6)


def test_a_studys_figures_are_checked_and_its_times_are_not(run, tmp_path, monkeypatch):
    (tmp_path / "cost.yaml").write_text("{study: cost, sets: [{source: set}], methods: [bm25]}")
    run("reproduce", "cost.yaml", "--out", "results/cost")
    run("reproduce", "cost.yaml", "--out", "R", "--check")
    assert "all: bm25: latency_s" in junit(tmp_path / "R")["skipped"]
    worsen_bm25(monkeypatch)
    run("reproduce", "cost.yaml", "--out", "R", "--check", status=1)
    assert junit(tmp_path / "R")["failure"] == ["all: bm25: p_at_r"]


def test_names_stay_text(run, tmp_path, monkeypatch):
    write_folder(tmp_path / "set", [each | {"slice": '<b>"|\x1b]]>'} for each in travel_decisions(10)])
    run(*EVAL, "--out", "results/set")
    worsen_bm25(monkeypatch)
    run(*EVAL, "--out", "R", "--check", status=1)
    assert '<b>"|\\x1b]]>: bm25: p_at_r' in junit(tmp_path / "R")["failure"]
    assert "<b>" not in (tmp_path / "R" / "check.md").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--against", "set"), "not a results folder"),
        (("--check", "--out", "results/set"), "would be replaced"),
        (("--check", "--shard", "1/2"), "a shard has no cells"),
        *((("--tolerance", text), "expected a finite number") for text in ("nan", "inf", "-1")),
    ],
)
def test_a_check_that_cannot_work_is_refused(run, committed, options, message):
    assert message in run(*EVAL, *options, status=2)


def test_check_without_committed_results_says_what_to_do(run):
    assert "name a results folder with --against" in run(*EVAL, "--check", status=2)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on the PATH")
def test_the_workflow_passes_actionlint():
    done = subprocess.run(["actionlint", ROOT / ".github/workflows/tables.yml"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_merged_shards_are_checked_against_their_benchmarks_results(run, committed):
    run(*EVAL, "--out", "shards", "--shard", "1/1")
    assert "0 of 6 cells drifted" in run("report", "shards", "--check")
