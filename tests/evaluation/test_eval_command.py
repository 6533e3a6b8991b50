import csv
import json
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.set_files import CANDIDATES, travel_decisions, write_folder

CHEAP = ("--method", "popularity", "--method", "chance")


def cells(folder):
    with (folder / "cells.csv").open(newline="") as file:
        return {(row["slice"], row["method"], row["metric"]): row for row in csv.DictReader(file)}


def stored(folder):
    return [json.loads(line) for line in (folder / "scores.jsonl").read_text().splitlines()]


def snapshot(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_order_of_rows_and_ids_changes_no_result(tabagent, tmp_path):
    ids = [candidate["id"] for candidate in CANDIDATES]
    decisions = [{**each, "candidates": ids} for each in travel_decisions(20, noise=0.4)]
    shuffled = [{**each, "candidates": ids[::-1], "chosen": each["chosen"][::-1]} for each in decisions]
    random.Random(0).shuffle(shuffled)
    methods = ("-m", "tabagent", "-m", "tabagent-paper-synth", "-m", "bm25", "--set", "folds.count=3")
    tabagent("eval", write_folder(tmp_path / "a" / "set", decisions), "--out", "A", *methods)
    tabagent("eval", write_folder(tmp_path / "b" / "set", shuffled, CANDIDATES[::-1]), "--out", "B", *methods)
    assert stored(tmp_path / "A") == stored(tmp_path / "B")
    assert cells(tmp_path / "A") == cells(tmp_path / "B")


def test_pinned_folds_are_honoured_and_unlabelled_decisions_are_not_scored(tabagent, tmp_path):
    decisions = [{**each, "fold": int(each["group"][1:]) % 3} for each in travel_decisions(10)]
    decisions[0]["chosen"] = []
    done = tabagent("eval", write_folder(tmp_path / "set", decisions), "--out", "R", *CHEAP)
    assert {row["id"]: row["fold"] for row in stored(tmp_path / "R")} == {d["id"]: d["fold"] for d in decisions[1:]}
    assert float(cells(tmp_path / "R")["all", "chance", "recall_at_3"]["value"]) == 50
    assert "\x1b" not in done.stdout + done.stderr


def test_stratified_folds_share_out_a_rare_slice(tabagent, tmp_path):
    decisions = [{**each, "slice": each["chosen"][0]} for each in travel_decisions(25)]
    tabagent("eval", write_folder(tmp_path / "set", decisions), "--out", "R", "--set", "folds.stratify=true", *CHEAP)
    assert set(Counter((row["slice"], row["fold"]) for row in stored(tmp_path / "R")).values()) == {2}


def test_a_cost_weight_moves_a_policy_to_the_cheaper_arm(tabagent, tmp_path):
    outcome = {"rewards": {"big": 0.9, "small": 0.8}, "costs": {"big": 10, "small": 1}}
    decisions = [{"id": n, "group": n, "context": f"question {n}", **outcome} for n in range(10)]
    folder = write_folder(tmp_path / "set", decisions, [{"id": "big"}, {"id": "small"}])
    for weight, expected in ((0, [90, 10]), (0.02, [80, 1])):
        options = ("-m", "best-fixed", "--metric", "route_at_1", "--metric", "cost", "--cost-weight", weight, "--json")
        assert [cell["value"] for cell in json.loads(tabagent("eval", folder, *options).stdout)["cells"]] == expected


def with_line(text):
    def change(folder):
        with (folder / "decisions.jsonl").open("a") as file:
            file.write(text)

    return change


def with_decisions(decisions):
    return lambda folder: write_folder(folder, decisions)


@pytest.mark.parametrize(
    ("damage", "options", "message"),
    [
        (lambda folder: (folder / "candidates.jsonl").unlink(), (), "has no candidates.jsonl"),
        (with_line('{"id": "cut'), (), "decisions.jsonl, line 21, column 8: not valid JSON"),
        (with_line('{"id":1,"group":1,"context":{},"chosen":["x"]}'), (), "line 21: 'chosen' names the unknown"),
        (with_decisions(travel_decisions(3)), (), "5 folds need at least 5 groups"),
        (with_decisions([{**d, "fold": n % 2} for n, d in enumerate(travel_decisions(9))]), (), "which would leak"),
        (lambda _: None, ("--set", "fold.count=3"), "unknown key 'fold'; did you mean 'folds'?"),
        (lambda _: None, ("--method", "bm52"), "unknown method 'bm52'; did you mean 'bm25'?"),
        (lambda _: None, ("--metric", "route_at_1"), "a ranking decision has no metric 'route_at_1'"),
        (lambda _: None, ("--out", "set/decisions.jsonl"), "is a file, and the output needs a folder"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(tabagent, tmp_path, damage, options, message):
    damage(write_folder(tmp_path / "set", travel_decisions(10)))
    done = tabagent("eval", "set", *options, status=2)
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["set"]


def test_a_wrong_config_key_is_named_with_a_suggestion(tabagent, tmp_path):
    (tmp_path / "mine.yaml").write_text("benchmark: example\nbootstrap: {resample: 500}\n")
    message = tabagent("reproduce", "mine.yaml", status=2).stderr
    assert message == "error: mine.yaml: bootstrap: unknown key 'resample'; did you mean 'resamples'?\n"


def test_results_never_replace_a_user_s_file(tabagent, tmp_path):
    write_folder(tmp_path / "set", travel_decisions(10))
    (tmp_path / "cells.csv").write_text("mine")
    assert "cells.csv: is not part of a results folder" in tabagent("eval", "set", "--out", ".", status=2).stderr
    assert (tmp_path / "cells.csv").read_text() == "mine"


def test_ctrl_c_leaves_earlier_results_whole(tabagent, tmp_path):
    write_folder(tmp_path / "set", travel_decisions(10))
    tabagent("eval", "set", "--out", "R", *CHEAP)
    before = snapshot(tmp_path / "R")
    cached = len(list((units := tmp_path / "cache" / "units").iterdir()))
    endless = ["eval", "set", "--out", "R", "--set", f"seeds={list(range(500))}"]
    with subprocess.Popen(
        [sys.executable, "-m", "tabagent_cli", *endless],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while len(list(units.iterdir())) == cached and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert snapshot(tmp_path / "R") == before


@pytest.mark.parametrize("moves_before_ctrl_c", [0, 1, 3])
def test_ctrl_c_in_the_middle_of_saving_leaves_a_whole_folder(tmp_path, monkeypatch, moves_before_ctrl_c):
    from tabagent_cli.base.folders import FolderFormat

    notes = FolderFormat("note", 1, ("a", "b", "c"))
    notes.write(tmp_path, dict.fromkeys("abc", b"old"))
    moves, replace = iter(range(99)), Path.replace

    def interrupted(source, target):
        if next(moves) == moves_before_ctrl_c:
            raise KeyboardInterrupt
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        notes.write(tmp_path, dict.fromkeys("abc", b"new"))
    assert len({notes.read_file(tmp_path, notes.read_manifest(tmp_path), name) for name in "abc"}) == 1


def test_eval_and_train_name_a_field_that_gives_the_answer_away(tabagent, tmp_path):
    decisions = travel_decisions(20)
    write_folder(tmp_path / "clean", decisions)
    for each in decisions:
        each["context"]["note"] = f"then it called {each['chosen'][0]}"
    write_folder(tmp_path / "leaky", decisions)
    warning = "Left out as a leak: note: reads context.note, which names the right candidate"
    assert warning in tabagent("train", "leaky").stderr
    tabagent("eval", "leaky", "--out", "R", *CHEAP)
    assert warning in (tmp_path / "R" / "report.md").read_text()
    assert tabagent("train", "clean").stderr == ""
