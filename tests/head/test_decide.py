import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tabagent_cli import TabAgentError
from tests.set_files import TOOLS, travel_decisions


def test_it_learns_a_tool_that_no_request_mentions(head):
    answer = head.decide("I need a plane ticket to Hanoi", k=2)
    assert set(answer.ids) == {"book_flight", "sign_in"}
    assert answer.probabilities == sorted(answer.probabilities, reverse=True)
    assert answer == head.decide({"request": "I need a plane ticket to Hanoi"}, k=2)


def test_a_text_is_also_the_latest_message_for_a_head_that_reads_it(train):
    head = train(
        [each | {"context": each["context"] | {"last_user": each["context"]["request"]}} for each in travel_decisions()]
    )
    text = "is a hotel cheaper than a ticket"
    assert head.decide(text) == head.decide({"request": text, "last_user": text}) != head.decide({"request": text})


def test_a_familiar_request_is_answered_and_a_strange_one_defers(head):
    familiar = head.decide("will it rain in Oslo")
    assert (familiar.ids, familiar.defer) == (["get_weather"], False)
    for strange in ("", "prove that every finite field has prime power order", "请把这份合同翻译成法语"):
        answer = head.decide(strange)
        assert answer.defer
        assert answer.unfamiliar
        assert answer.ids


def test_only_offered_ids_come_back_each_once(head):
    answer = head.decide("will it rain in Oslo", candidates=["sign_in", "find_food", "sign_in"], k=50)
    assert sorted(answer.ids) == ["find_food", "sign_in"]
    assert sorted(head.decide("hello", k=50).ids) == sorted(TOOLS)


def test_a_candidate_unseen_in_training_is_ranked_by_its_description_or_its_id(head):
    offer = [*TOOLS, {"id": "t17", "description": "Translate a document into another language."}, "play_music"]
    assert head.decide("translate this document into French", candidates=offer).ids[0] == "t17"
    assert head.decide("play some music", candidates=offer).ids[0] == "play_music"
    assert head.decide("will it rain in Oslo", candidates=offer).ids[0] == "get_weather"


def test_one_of_many_new_candidates_that_are_alike_does_not_win_by_a_fluke(head):
    spares = [{"id": f"spare_{number}", "description": "Kept for another day."} for number in range(400)]
    assert set(head.decide("fly me to Lima", candidates=[*TOOLS, *spares], k=2).ids) == {"book_flight", "sign_in"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"context": None}, "context: expected a text or an object"),
        ({"context": "x", "history": "sign_in"}, "history: expected a list"),
        ({"context": "x", "history": [1]}, "history: expected a list of ids"),
        ({"context": "x", "candidates": []}, "candidates: is empty"),
        ({"context": "x", "candidates": [{"name": "a"}]}, "candidates: expected ids"),
        ({"context": "x", "k": 0}, "k: expected a whole number above 0"),
    ],
)
def test_a_wrong_argument_is_named(head, arguments, message):
    with pytest.raises(TabAgentError, match=message):
        head.decide(**arguments)


TEXTS = st.text(st.characters(), max_size=40) | st.sampled_from(["fly me to Lima", "x" * 50_000, "a b " * 9000])
VALUES = TEXTS | st.none() | st.integers() | st.floats() | st.lists(TEXTS, max_size=2)
REQUESTS = st.fixed_dictionaries(
    {
        "context": TEXTS | st.dictionaries(st.sampled_from(["request", "note", "tier", "age"]), VALUES),
        "history": st.lists(st.sampled_from([*TOOLS, "unknown"]), max_size=3),
        "candidates": st.none() | st.lists(st.sampled_from([*TOOLS, "new_tool"]), min_size=1),
        "k": st.just(9),
    }
)


@pytest.fixture(scope="module")
def head_with_fields(train):
    decisions = travel_decisions(noise=0.3)
    for number, decision in enumerate(decisions):
        decision["context"] |= {"note": f"remark {number}", "tier": "abc"[number % 3], "age": number % 40}
        decision["history"] = ["sign_in"] * (number % 2)
    return train(decisions)


@given(st.lists(REQUESTS, min_size=2, max_size=4))
def test_any_request_gets_the_same_answer_alone_as_in_a_batch(head_with_fields, requests):
    for request, batched in zip(requests, head_with_fields.decide_many(requests), strict=True):
        alone = head_with_fields.decide(**request)
        assert all(0 <= probability <= 1 for probability in alone.probabilities)
        by_id = dict(zip(alone.ids, alone.probabilities, strict=True))
        assert dict(zip(batched.ids, batched.probabilities, strict=True)) == pytest.approx(by_id, abs=1e-4)


def test_a_batch_takes_plain_texts_and_refuses_a_misspelt_key(head):
    assert head.decide_many(["forecast for Lima", {"context": {"request": {1: 2**70}}}])[0].ids == ["get_weather"]
    with pytest.raises(TabAgentError, match="unknown key 'candidate'; did you mean 'candidates'"):
        head.decide_many([{"context": "hi", "candidate": ["sign_in"]}])


def test_threads_share_a_head(head):
    requests = [f"fly me to city{number} or find a bed in town{number}" for number in range(300)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(head.decide, requests)) == list(map(head.decide, requests))


def test_an_explanation_names_the_families_and_similar_training_decisions(head):
    explanation = head.explain("I need a room in Oslo", k=6)
    assert list(explanation.families) == head.decide("I need a room in Oslo", k=6).ids
    sign_in = explanation.families["sign_in"]
    assert sign_in["state"] > max(0, sign_in["schema"])
    chosen = {decision["id"]: decision["chosen"][0] for decision in travel_decisions()}
    assert [chosen[name] for name in explanation.nearest] == ["book_hotel"] * 5


@pytest.mark.parametrize("field", ["query", "User question"])
def test_a_bare_text_stands_for_the_text_field_of_a_set_that_has_no_request(train, field):
    head = train([{**each, "context": {field: each["context"]["request"]}} for each in travel_decisions(40)])
    assert head.decide("will it rain in Oslo") == head.decide({field: "will it rain in Oslo"})
    assert head.decide("will it rain in Oslo").ids[0] == "get_weather"


def test_a_bare_text_is_the_request_wherever_the_card_lists_that(train, tmp_path):
    features = [
        {"name": name, "family": "state", "type": "text", "operator": "text", "source": f"context.{name}"}
        for name in ("mood", "request")
    ]
    (tmp_path / "card.yaml").write_text(json.dumps({"features": features}))
    decisions = [{**each, "context": each["context"] | {"mood": "in a hurry"}} for each in travel_decisions(40)]
    head = train(decisions, card=tmp_path / "card.yaml")
    assert head.decide("will it rain in Oslo") == head.decide({"request": "will it rain in Oslo"})
