import json

import pytest
from typer.testing import CliRunner

import tabagent_cli
from tabagent_cli import TabAgentError
from tabagent_cli.cli import app
from tests.discovery.scripted_designer import Designer, asked_for, entry
from tests.scripted_llm import serving
from tests.set_files import travel_decisions, write_folder

REQUEST = "{name: request, family: state, type: text, operator: text, source: context.request}"


def run(*arguments, status=0):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done.output


def write_card(path, *features):
    path.write_text(f"features: [{', '.join(features)}]")


@pytest.fixture(autouse=True)
def _a_set_with_a_useful_and_a_leaking_field(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TABAGENT_CACHE", str(tmp_path / "cache"))
    decisions = travel_decisions(30)
    for number, line in enumerate(decisions):
        fields = {"page": f"page {number // 2 % 5}", "closed_by": line["chosen"][0], "task": f"task {line['group']}."}
        line["context"] = {"request": ["help me", "one thing"][number % 2], **fields}
    write_folder(tmp_path / "set", decisions)


@pytest.fixture
def server():
    with serving() as server:
        server.respond = Designer([entry("where", 'context . "page"', "category"), entry("usual", operator="prior")])
        server.options = "--set", f"llm.base_url={server.url}", "--set", "llm.model=scripted"
        yield server


def test_a_discovered_card_is_shown_checked_trained_and_evaluated(tmp_path):
    assert "context.page" in run("schema", "discover", "set", "--out", "found")
    assert "guard: reads context.closed_by" in run("schema", "show", "found")
    assert "impact" in run("schema", "show", "found", "--feature", "page")
    assert "closed_by" not in run("schema", "show", "found/card.yaml")
    run("schema", "check", "found", "set")
    run("train", "set", "--card", "found/card.yaml", "--out", "head")
    assert tabagent_cli.load("head").decide({"request": "help me", "page": "page 0"}).ids[0] == "get_weather"

    write_card(tmp_path / "bare.yaml", REQUEST)
    scores = {}
    for card in ("found/card.yaml", "bare.yaml"):
        cells = json.loads(run("eval", "set", "--card", card, "-m", "tabagent", "--set", "seeds=[0]", "--json"))[
            "cells"
        ]
        scores[card] = next(cell["value"] for cell in cells if cell["metric"] == "p_at_r")
    assert scores["bare.yaml"] < 60 < 95 < scores["found/card.yaml"]


@pytest.mark.parametrize("field", ["task", "page"])
def test_a_card_that_is_found_for_contexts_with_no_request_can_be_trained_on(tmp_path, field):
    lines = map(json.loads, (tmp_path / "set" / "decisions.jsonl").read_text().splitlines())
    write_folder(tmp_path / "own", [each | {"context": {"[]": 1, "query": each["context"][field]}} for each in lines])
    run("schema", "discover", "own", "--out", "found")
    run("schema", "check", "found", "own")
    run("train", "own", "--card", "found")
    first = json.loads(run("schema", "show", "found", "--json"))["card"]["features"][0]
    assert (first["source"], first["type"]) == ("context.query", "text")


def test_an_edited_card_is_never_replaced(tmp_path, server):
    run("schema", "discover", "set", "--out", "found", "--llm", *server.options)
    write_card(tmp_path / "found" / "card.yaml", REQUEST)
    assert "edited after discovery" in run("schema", "show", "found")
    with pytest.raises(TabAgentError, match=r"card\.yaml: was edited"):
        run("schema", "discover", "set", "--out", "found")


def test_check_names_every_problem(tmp_path):
    feature = "{{name: {}, family: state, type: {type}, operator: {type}, source: context.{}}}".format
    wrong = [
        feature("a", "pgae", type="text"),
        feature("b", "closed_by", type="text"),
        feature("b", "page", type="number"),
    ]
    write_card(tmp_path / "mine.yaml", REQUEST, *wrong)
    printed = run("schema", "check", "mine.yaml", "set", status=2)
    for problem in (
        "mine.yaml: features.1 (a): 'context.pgae' finds nothing in any decision; did you mean 'context.page'",
        "features.2 (b): reads context.closed_by, which names the right candidate",
        "features.3 (b): the name is used twice",
        "features.3 (b): 'context.page' never gives a number",
    ):
        assert problem in printed


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ("family: schema, operator: length, source: descripton", "any candidate; did you mean 'description'"),
        ("family: state, operator: jaccard, against: descripton", "any candidate; did you mean 'description'"),
        ("family: state, operator: number, source: context.page", "'context.page' never gives a number"),
    ],
)
def test_a_feature_that_can_have_no_value_stops_training_as_it_fails_the_check(tmp_path, keys, problem):
    write_card(tmp_path / "mine.yaml", REQUEST, f"{{name: mine, type: number, {keys}}}")
    assert problem in run("schema", "check", "mine.yaml", "set", status=2)
    with pytest.raises(TabAgentError, match=f"mine.yaml: card feature 'mine': .*{problem}"):
        run("train", "set", "--card", "mine.yaml")


def test_cards_are_compared_by_what_they_compute(tmp_path, server):
    run("schema", "discover", "set", "--out", "found", "--llm", *server.options)
    write_card(
        tmp_path / "mine.yaml",
        "{name: p, family: state, type: category, operator: category, source: context.page}",
        REQUEST.replace("request", "task"),
    )
    compared = json.loads(run("schema", "compare", "found", "mine.yaml", "--json"))
    names = [[each and each["name"] for each in row] for row in compared["features"]]
    assert names == [["where", "p"], ["request", None], ["usual", None], [None, "task"]]
    assert "1 of 4 distinct features are in every card" in run("schema", "compare", "found", "mine.yaml")


def test_nothing_is_sent_unless_it_is_asked_for(tmp_path, server):
    with pytest.raises(TabAgentError, match="has no effect here"):
        run("schema", "discover", "set", *server.options)
    for options in (server.options, ()):
        printed = run("schema", "discover", "set", "--llm", "--dry-run", "--out", "found", *options)
        assert "Nothing was sent" in printed
        assert '"page":"page ' in printed
    with pytest.raises(TabAgentError, match=r"llm\.base_url"):
        run("schema", "discover", "set", "--llm", "--out", "found")
    assert not server.requests
    assert not (tmp_path / "found").exists()


def test_the_llm_sees_one_training_fold_at_a_time(server):
    evaluating = "eval", "set", "-m", "tabagent-llm-card", "-m", "chance", "--json", "--set", "seeds=[0]"
    cell = json.loads(run(*evaluating))["cells"][0]
    assert (cell["method"], cell["value"]) == ("tabagent-llm-card", None)
    assert "llm.base_url" in cell["reason"]

    cell = json.loads(run(*evaluating, *server.options, "--set", "discovery.points=30"))["cells"][0]
    assert cell["value"] > 95
    tasks = [data["record"]["context"]["task"] for data in asked_for(server, "Analysis")]
    assert (len(set(tasks[:30])), len(set(tasks))) == (24, 30)
