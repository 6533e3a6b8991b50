"""Made-up files as the first release of each format wrote them. Never write them again. Heads are in tests/head."""

import csv
import json
import shutil
from pathlib import Path

import pytest

import tabagent_cli
from tabagent_cli.decisions import read_set, write_set

V1 = Path(__file__).parent / "v1"


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_set_opens_with_every_field(tmp_path):
    decisions = read_set(V1 / "set")
    write_set(decisions, tmp_path)
    assert decisions.masked
    for name in ("candidates.jsonl", "decisions.jsonl"):
        assert lines(tmp_path / name) == sorted(lines(V1 / "set" / name), key=lambda record: record["id"])


def test_a_set_of_a_newer_format_is_refused(tmp_path):
    manifest = shutil.copytree(V1 / "set", tmp_path / "set") / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 99}))
    with pytest.raises(tabagent_cli.TabAgentError, match="has format version 99"):
        read_set(tmp_path / "set")


def test_a_card_trains_a_head():
    head = tabagent_cli.train(V1 / "set", card=V1 / "card.yaml")
    assert [feature.name for feature in head.parts.card.features] == ["request", "last_result", "last_user"]
    assert head.decide(dict.fromkeys(("request", "last_user"), "forecast for Lima"), k=1).ids == ["get_weather"]


def test_results_give_the_cells_that_they_gave(tabagent, tmp_path):
    tabagent("report", V1 / "results", "--out", "again")
    then, now = (
        list(csv.DictReader((folder / "cells.csv").read_text().splitlines()))
        for folder in (V1 / "results", tmp_path / "again")
    )
    assert [{key: new[key] for key in old} for old, new in zip(then, now, strict=True)] == then
