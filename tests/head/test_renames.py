import pytest

import tabagent_cli
from tests.set_files import TOOLS, travel_decisions

NEW_NAMES = {name: f"tool_{number}" for number, name in enumerate(TOOLS)}


def described(name):
    return {"id": NEW_NAMES[name], "description": TOOLS[name][0]}


def test_a_catalog_under_new_names_gets_the_answers_of_the_old_one(head):
    offer = [described(name) for name in TOOLS]
    before = head.decide("fly me to Oslo", ["sign_in"])
    after = head.decide("fly me to Oslo", [NEW_NAMES["sign_in"]], offer)
    assert after.ids == [NEW_NAMES[name] for name in before.ids]
    assert after.probabilities == before.probabilities
    assert head.renamed(offer) == {new: old for old, new in NEW_NAMES.items()}
    assert head.decide_many([{"context": "fly me to Oslo", "candidates": offer}])[0].ids == after.ids


def test_one_renamed_tool_keeps_what_was_learned_of_it(head):
    offer = [name for name in TOOLS if name != "sign_in"] + [described("sign_in")]
    assert set(head.decide("fly me to Oslo", candidates=offer, k=2).ids) == {"book_flight", NEW_NAMES["sign_in"]}


def test_a_new_tool_is_not_taken_for_one_that_is_gone_or_one_that_is_still_on_offer(head):
    translate = {"id": "translate", "description": "Put a sentence into another language."}
    assert head.renamed(["get_weather", "book_flight", translate]) == {}
    assert head.renamed(["get_weather", "book_flight", described("book_flight")]) == {}


REWORDED = {
    "get_weather": "Tell whether it will be sunny or wet.",
    "book_flight": "Buy an airline seat.",
    "book_hotel": "Arrange overnight lodging.",
    "convert_money": "Turn dollars into foreign cash.",
    "find_food": "Look for somewhere to dine.",
    "sign_in": "Log the passenger in.",
}
REWORDED_OFFER = [{"id": NEW_NAMES[name], "description": text} for name, text in REWORDED.items()]


@pytest.fixture(scope="module")
def reader(train, minilm):
    return train(travel_decisions(), encoder=minilm)


def test_a_catalog_with_new_names_and_new_words_inherits_what_no_description_says(reader):
    answer = reader.decide("fly me to Oslo", candidates=REWORDED_OFFER, k=2)
    assert set(answer.ids) == {NEW_NAMES["book_flight"], NEW_NAMES["sign_in"]}
    assert min(answer.probabilities) > 0.5
    assert reader.renamed(REWORDED_OFFER) == {new: old for old, new in NEW_NAMES.items()}


def test_inheriting_gives_the_same_answers_in_a_batch_and_after_saving(reader, tmp_path):
    offers = (REWORDED_OFFER, [*REWORDED_OFFER, "book_hotel"])
    requests = [{"context": text, "candidates": offer, "k": 9} for text in ("fly me to Lima", "") for offer in offers]
    reader.save(tmp_path)
    for request, batched in zip(requests, tabagent_cli.load(tmp_path).decide_many(requests), strict=True):
        alone = reader.decide(**request)
        assert len(alone.ids) == len(request["candidates"])
        assert alone.probabilities == pytest.approx(sorted(batched.probabilities, reverse=True), abs=1e-4)
        assert list(reader.explain(**request).families) == alone.ids


def test_an_unrelated_catalog_of_the_same_size_is_ranked_by_its_own_descriptions(reader):
    asked = {
        "Run the unit tests of a repository.": "run the tests for me",
        "Merge a pull request.": "I need my pull request merged",
        "Water the plants in a greenhouse.": "the tomatoes need water",
        "Solve a quadratic equation.": "what is x if x squared is 9",
        "Compose a poem.": "write me a sonnet",
        "Resize a photograph.": "make this picture smaller",
    }
    offer = [{"id": f"tool_{number}", "description": text} for number, text in enumerate(asked)]
    assert reader.renamed(offer) == {}
    assert [reader.decide(text, candidates=offer).ids[0] for text in asked.values()] == [each["id"] for each in offer]
