import json
import shutil

import pytest

from tabagent_cli.evaluation import config
from tabagent_cli.evaluation.results import read_results
from tests.appworld_files import write
from tests.set_files import travel_decisions, write_folder

EVAL = "eval", "set", "-m", "bm25", "-m", "popularity", "-m", "oracle", "-m", "chance"
FILES = "cells.csv", "comparisons.csv", "scores.jsonl"


def contents(folder):
    return [(folder / name).read_bytes() for name in FILES]


@pytest.mark.parametrize("count", [1, 4, 16])
def test_merged_shards_are_the_whole_run_and_need_no_data(run, tmp_path, count):
    run(*EVAL, "--out", "whole", "--no-cache")
    for number in range(1, count + 1):
        run(*EVAL, "--out", "R", "--shard", f"{number}/{count}")
    shutil.rmtree(tmp_path / "set")
    shutil.rmtree(tmp_path / "cache")
    run("report", "R")
    run("report", *sorted((tmp_path / "R").glob("shard-*"), reverse=True), "--out", "merged")
    assert contents(tmp_path / "whole") == contents(tmp_path / "R") == contents(tmp_path / "merged")
    assert read_results(tmp_path / "R").units.model_dump() == {"total": 15, "cached": 0}


def test_a_run_in_shards_merges_with_another_run(run, tmp_path):
    for number in (1, 2):
        run("eval", "set", "-m", "bm25", "--out", "mine", "--shard", f"{number}/2")
    run("eval", "set", "-m", "chance", "--out", "stored")
    run("report", "mine", "stored", "--out", "before")
    run("report", "mine")
    run("report", "mine", "stored", "--out", "after")
    assert [each.name for each in read_results(tmp_path / "after").tasks[0].methods] == ["bm25", "chance"]
    assert contents(tmp_path / "before") == contents(tmp_path / "after")


def test_a_folder_of_shards_remembers_its_baseline(run, tmp_path):
    run(*EVAL, "--out", "R", "--shard", "1/1")
    run("report", "R", "--baseline", "chance")
    table = (tmp_path / "R/tables/comparison.md").read_text()
    run("report", "R")
    assert "↑" in table
    assert (tmp_path / "R/tables/comparison.md").read_text() == table


def test_shards_carry_studies_and_failures(run, tmp_path, monkeypatch):
    monkeypatch.setattr(config, "shipped", tmp_path.joinpath)
    desk = {"benchmark": "example", "methods": ["chance"], "decisions": {"ticket-triage": {}}}
    write(tmp_path / "configs" / "desk.yaml", desk | {"bootstrap": {"resamples": 100}})
    for study in ("errors", "shap"):
        sets = [{"source": "desk", "decision": "ticket-triage"}]
        write(tmp_path / "configs" / "studies" / f"{study}.yaml", {"study": study, "sets": sets, "methods": ["bm25"]})
    run("reproduce", "all", "--out", "whole", "--no-cache", status=2)
    for number in (1, 2):
        run("reproduce", "all", "--out", f"runner-{number}", "--shard", f"{number}/2")
    assert "shap: desk: methods: bm25 has no card" in run("report", "runner-1", "runner-2", "--out", "R", status=2)
    assert contents(tmp_path / "whole") == contents(tmp_path / "R")
    assert b"study:errors" in contents(tmp_path / "R")[0]


def test_shards_that_do_not_make_one_run_are_refused(run, tmp_path, monkeypatch):
    def refusal(*folders):
        return run("report", *folders, "--out", "merged", status=2)

    run(*EVAL, "--out", "a", "--shard", "1/3")
    assert "shards are missing: 2/3, 3/3" in refusal("a")
    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    assert "shard 1/3 is here twice" in refusal("a", "copy")
    run(*EVAL, "--out", "halves", "--shard", "2/2")
    assert "it is one of 2 shards, and that is one of 3" in refusal("a", "halves")
    run(*EVAL, "--out", "options", "--shard", "2/3", "--set", "bootstrap.seed=1")
    assert "the data or the options differ, first in set: ranking" in refusal("a", "options")
    with monkeypatch.context() as patch:
        patch.setattr("tabagent_cli.evaluation.run.code_version", lambda: {"numpy": "1.0"})
        run(*EVAL, "--out", "code", "--shard", "2/3")
    assert "numpy 1.0 against" in refusal("a", "code")
    write_folder(tmp_path / "set", travel_decisions(15, seed=1))
    run(*EVAL, "--out", "data", "--shard", "2/3")
    assert "the data or the options differ" in refusal("a", "data")
    assert "shards are missing: 2/3, 3/3" in refusal("a", "set")
    (tmp_path / "copy" / "shard-1-of-3" / "units.json").write_text("{}")
    assert "is damaged" in refusal("copy")
    assert "need --out" in run("report", "a", "copy", status=2)
    assert not (tmp_path / "merged").exists()


def test_a_later_whole_run_outdates_the_shards_in_its_folder(run, tmp_path):
    run(*EVAL, "--out", "R", "--shard", "1/1")
    run("eval", "set", "-m", "chance", "--out", "R")
    manifest = json.loads((tmp_path / "R" / "manifest.json").read_text())
    (tmp_path / "R" / "manifest.json").write_text(json.dumps(manifest | {"started": "2999-01-01T00:00:00+00:00"}))
    run("report", "R")
    assert [method.name for method in read_results(tmp_path / "R").tasks[0].methods] == ["chance"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *((("--shard", text), "expected I/N") for text in ("0/2", "3/2", "1", "a/b", "1/0", "", "1/99999")),
        (("--jobs", "2", "--cluster", "x"), "give one of the two"),
        (("--cluster", ""), "expected the scheduler's address"),
        (("--kind", "rankin"), "error: unknown kind 'rankin'; did you mean 'ranking'?"),
    ],
)
def test_a_wrong_option_is_named(run, options, message):
    assert message in run(*EVAL, *options, status=2)
