"""A benchmark that is only a YAML file, several names in one run, and overrides that would have no effect."""

import csv
import json

import pytest

from tabagent_cli.evaluation.results import read_results
from tests.set_files import travel_decisions, write_folder

CONFIG = {
    "benchmark": "travel",
    "sets": {"tools": "data/tools", "first-tool": "data/first"},
    "decisions": {"tools": {"metrics": ["map"]}, "first-tool": {"kind": "single-class", "metrics": ["accuracy"]}},
    "methods": ["bm25", "chance"],
}


@pytest.fixture(autouse=True)
def config(tmp_path):
    decisions = [each | {"slice": "ab"[number // 10]} for number, each in enumerate(travel_decisions(10))]
    write_folder(tmp_path / "lab/data/tools", decisions)
    write_folder(tmp_path / "lab/data/first", [each | {"chosen": each["chosen"][0]} for each in decisions])

    def write(name="travel", **changes):
        (tmp_path / "lab" / f"{name}.yaml").write_text(json.dumps(CONFIG | changes))

    write()
    return write


def test_it_gets_slices_intervals_shards_and_the_check(tabagent, tmp_path):
    tabagent("reproduce", "lab/travel.yaml", "--out", "results/travel")
    cells = list(csv.DictReader((tmp_path / "results/travel/cells.csv").read_text().splitlines()))
    assert {(cell["benchmark"], cell["comparable"], bool(cell["ci_low"])) for cell in cells} == {
        ("travel", "false", True)
    }
    assert [(cell["decision"], cell["metric"], cell["slice"]) for cell in cells if cell["method"] == "bm25"] == [
        (decision, metric, part)
        for decision, metric in (("tools", "map"), ("first-tool", "accuracy"))
        for part in ("all", "a", "b")
    ]
    for shard in ("1/2", "2/2"):
        tabagent("reproduce", "lab/travel.yaml", "--shard", shard, "--out", "shards")
    assert "Check passed" in tabagent("report", "shards", "--check").stdout
    tabagent("reproduce", "lab/travel.yaml", "--check", "--set", "folds.seed=1", "-m", "bm25", "--decision", "tools")


def test_several_names_and_files_make_one_results_folder(tabagent, tmp_path, config):
    config("other", benchmark="other", sets={"tools": "data/first"}, decisions={})
    (tmp_path / "study.yaml").write_text(json.dumps({"study": "errors", "sets": [{"source": "lab/other.yaml"}]}))
    names = "lab/travel.yaml", "lab/other.yaml", "study.yaml", "lab/other.yaml"
    tabagent("reproduce", *names, "-m", "chance", "--set", "rare=2", "--set", "bootstrap.resamples=100")
    results = read_results(tmp_path / "tabagent-out" / "travel+other+study")
    assert [(task.study, task.benchmark, task.name) for task in results.tasks] == [
        ("", "travel", "tools"),
        ("", "travel", "first-tool"),
        ("", "other", "tools"),
        ("errors", "other", "tools"),
    ]
    assert {(task.methods[0].name, task.bootstrap.resamples) for task in results.tasks} == {("chance", 100)}
    assert results.configs[-1]["rare"] == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sets": {"tools": "gone"}}, "lab/gone: no such folder"),
        ({"sets": {"tool": "data/tools"}}, "unknown decision 'tools'; did you mean 'tool'?"),
        ({"sets": ["data/tools"]}, "wrong.yaml: sets: "),
        ({"data": {"root": "x"}}, "there can be no `data`"),
        ({}, "another config is named 'travel' too"),
    ],
)
def test_a_mistake_in_the_file_is_named(tabagent, config, changes, message):
    config("wrong", **changes)
    assert message in tabagent("reproduce", "lab/travel.yaml", "lab/wrong.yaml", status=2).stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("eval lab/data/tools --set dsr.epochs=2", "no method that runs here reads it"),
        ("eval lab/data/tools -m bm25 --set risk=0.2", "no method that runs here reads it"),
        ("eval lab/data/tools -m bm25 --set methods=[chance]", "--method names the methods already"),
        ("eval lab/data/tools --set benchmark=x", "has no effect"),
        ("eval lab/data/tools --set data.root=x", "has no effect"),
        ("eval lab/data/tools --set decisions.rankin.seeds=[1]", "did you mean 'ranking'?"),
        ("reproduce lab/travel.yaml --set synth.kind=rules", "no method that runs here reads it"),
        ("reproduce errors --set metrics=[map]", "this study has metrics of its own"),
        ("reproduce statistics -m bm25", "compares no methods"),
        ("reproduce in-the-loop --set folds.seed=1", "unknown key 'folds'"),
    ],
)
def test_an_override_that_nothing_reads_is_an_error(tabagent, command, message):
    assert message in tabagent(*command.split(), status=2).stderr
