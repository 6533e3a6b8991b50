import json

import pytest

import tabagent_cli
from tests.set_files import CANDIDATES, TOOLS, travel_decisions

ASKED = {
    "book a flight to Lima": "book_flight",
    "weather forecast for Oslo": "get_weather",
    "a hotel room": "book_hotel",
}


@pytest.fixture
def catalog(tmp_path):
    tools = [{"name": name, "description": description} for name, (description, _) in TOOLS.items()]
    (tmp_path / "tools.json").write_text(json.dumps(tools))
    return "tools.json"


def test_the_command_makes_a_head_that_ranks_and_promises_nothing(tabagent, tmp_path, catalog):
    printed = tabagent("train", "--catalog", catalog, "--out", "head").stdout
    assert "promises no risk" in printed
    assert "tabagent proxy head --upstream" in printed
    head = tabagent_cli.load(tmp_path / "head")
    for request, answer in zip(ASKED, head.decide_many(ASKED), strict=True):
        assert answer.ids[0] == ASKED[request] == next(iter(head.explain(request).families))
        assert (len(answer.ids), answer.defer, answer.unfamiliar) == (len(TOOLS), True, False)
    assert "Nothing was measured" in (tmp_path / "head" / "model-card.md").read_text()
    assert head.training_choices() == {}


def test_a_new_tool_competes_on_equal_terms(train):
    new = {"id": "t17", "description": "Translate a document into another language."}
    head = train([])
    assert head.decide("translate this document", candidates=[*TOOLS, new]).ids[0] == "t17"
    assert head.decide("weather forecast for Oslo", candidates=[*TOOLS, new]).ids[0] == "get_weather"


@pytest.mark.parametrize("count", [1, 2, 3, 5, 10])
def test_a_few_examples_do_not_spoil_what_the_descriptions_get_right(train, count):
    decisions = [each | {"chosen": each["chosen"][:1]} for each in travel_decisions()[:count]]
    assert [answer.ids[0] for answer in train(decisions).decide_many(ASKED)] == list(ASKED.values())


def test_a_catalog_of_one_tool_without_a_description_trains(train):
    assert train([], [{"id": CANDIDATES[0]["id"]}]).decide("").ids == [CANDIDATES[0]["id"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "give either a decision set or --catalog"),
        (("set", "--catalog", "tools.json"), "give either a decision set or --catalog"),
        (("--catalog", "tools.json", "--kind", "policy"), "need decisions"),
        (("--catalog", "tools.json", "--synth", "auto"), "need decisions"),
        (("--catalog", "missing.json"), "missing.json"),
    ],
)
def test_what_a_catalog_cannot_give_is_refused(tabagent, catalog, arguments, message):
    assert message in " ".join(tabagent("train", *arguments, status=2).stderr.split())
