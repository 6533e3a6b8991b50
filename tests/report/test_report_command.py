import json
import os
import pty
import re
import subprocess
import sys

import pytest

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.evaluation.results import read_results
from tests.report.stored import APPS, SHORTLISTING, around, contents, measurement, task

METRICS = "p_at_r", "recall_at_7", "recall_at_9"
APPWORLD = task(
    {"tabagent": around(97, 3), "tabagent-paper-synth": around(60), "bm25": around(30)},
    **SHORTLISTING,
    slices=APPS,
    metrics=METRICS,
    reason="other runs",
)
SHAP = measurement("shap", "shap_share_pct", 40, slice="family:state")


def test_report_gives_the_same_bytes_with_no_data_and_adds_only_figures(saved, tabagent, tmp_path):
    folder = saved(APPWORLD, SHAP)
    as_run = contents(folder)
    (tmp_path / "matplotlibrc").write_text("font.size: 30\n")
    tabagent("report", folder, "--out", "copy", env={"PYTHONHASHSEED": "1"}, own_process=True)
    assert contents(folder) == as_run
    copy = contents(tmp_path / "copy")
    changed = {name for name in copy if copy[name] != as_run.get(name)}
    assert changed == {"manifest.json", "figures/benchmarks-overview.png", "figures/benchmarks-overview.pdf"}
    printed = json.loads(tabagent("report", "copy", "--json").stdout)
    assert contents(tmp_path / "copy") == copy
    assert printed["cells"][0]["value"] == 97
    assert printed["scorecard"][0]["verdict"] == "holds"


def test_a_run_without_studies_does_not_load_the_plotting_library(saved, tmp_path):
    script = (
        "import sys, pathlib; from tabagent_cli.cli.results import publish;"
        "from tabagent_cli.evaluation.results import read_results; folder = pathlib.Path(sys.argv[1]);"
        "publish(read_results(folder), folder, True); sys.exit('matplotlib' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, saved(APPWORLD)], check=True, capture_output=True)


def test_a_new_run_removes_its_own_old_files_and_no_others(saved):
    folder = saved(APPWORLD, SHAP)
    mine = [folder / "figures/mine.png", folder / "tables/v1-table-1.aux", folder / "notes.md"]
    for path in mine:
        path.write_text("mine")
    saved(task({"bm25": around(1)}, benchmark="tickets"), folder=folder)
    assert set(folder.glob("*/*")) == set(mine[:2])
    assert not (folder / "scorecard.csv").exists()
    assert all(path.read_text() == "mine" for path in mine)


@pytest.mark.parametrize("name", ["report.html", "tables/v1-table-1.csv", "figures/study-mine.png", "tables"])
def test_somebody_elses_file_is_never_replaced(saved, tmp_path, name):
    mine = tmp_path / "out" / name
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    with pytest.raises(TabAgentError, match=re.escape(str(mine))):
        saved(APPWORLD, folder=tmp_path / "out")
    assert contents(tmp_path / "out") == {name: b"mine"}


def test_a_manifest_cannot_have_a_file_outside_deleted(saved, tmp_path):
    folder = saved(APPWORLD)
    (outside := tmp_path / "v1-mine.csv").write_text("mine")
    edit_manifest(folder, lambda manifest: manifest["files"].update({"tables/../../v1-mine.csv": ""}))
    saved(APPWORLD, folder=folder)
    assert outside.exists()


def edit_manifest(folder, change):
    manifest = json.loads((folder / "manifest.json").read_text())
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda manifest: manifest.update(version=99), "version 99.*upgrade"),
        (lambda manifest: manifest.update(format="other"), "does not describe a results folder"),
        (lambda manifest: manifest.pop("tasks"), "tasks: Field required"),
        (lambda manifest: manifest["tasks"][0]["methods"][0].update(name="other"), "lacks the p_at_r of other"),
        (lambda manifest: manifest["tasks"][0].update(name="other"), "other: scores.jsonl lacks"),
        (lambda manifest: manifest["tasks"][0].update(metrics=["speed"]), "no metric 'speed'"),
        (lambda manifest: manifest["tasks"][0].update(metrics=[]), "lists no metric"),
    ],
)
def test_a_damaged_or_newer_manifest_is_named(saved, change, message):
    folder = saved(task({"bm25": around(50)}))
    edit_manifest(folder, change)
    with pytest.raises(TabAgentError, match=f"manifest.json: .*{message}"):
        read_results(folder)


def test_damaged_scores_give_one_message_and_change_nothing(saved, tabagent):
    folder = saved(APPWORLD)
    (folder / "scores.jsonl").write_bytes((folder / "scores.jsonl").read_bytes()[:-30])
    before = contents(folder)
    assert "scores.jsonl: is damaged" in tabagent("report", folder, status=2).stderr
    assert contents(folder) == before
    assert "no such folder" in tabagent("report", "nowhere", status=2).stderr


def on_terminal(columns, *arguments):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "tabagent_cli", *arguments]
    output = b""
    with subprocess.Popen(command, stdout=theirs, env={**os.environ, "COLUMNS": str(columns), "TERM": "xterm"}):
        os.close(theirs)
        try:
            while chunk := os.read(ours, 65536):
                output += chunk
        except OSError:  # How Linux ends a terminal.
            pass
    os.close(ours)
    return re.sub(r"\x1b\[[\d;]*m", "", output.decode())


def test_a_narrow_terminal_keeps_a_figure_with_its_verdict_and_names_what_it_left_out(saved):
    shown = on_terminal(80, "report", saved(APPWORLD))
    assert re.search(r"tabagent-paper-synth +60\.0 \[\d\d\.\d, \d\d\.\d\] +96 +not comparable", shown)
    assert "for: Recall@7, Recall@9." in shown


def test_several_benchmarks_get_a_line_for_each_decision(saved, tabagent):
    skills = task({"tabagent": around(90), "tabagent-paper": around(80), "bm25": around(50)})
    shown = tabagent("report", saved(APPWORLD, skills)).stdout.replace("|", "")
    assert re.search(r"skill-selection +P@R +90\.0 \[.*\] +50\.0 bm25 +80\.0 \[.*\] +80 +matches", shown)
    assert "amazon" not in shown
