from tests.set_files import TOOLS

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
