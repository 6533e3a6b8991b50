import random

import numpy as np
import pytest

from tabagent_cli import TabAgentError
from tabagent_cli.head import feature_training, memory_training, space
from tests.set_files import CANDIDATES, CITIES, TOOLS, travel_decisions

AB = [{"id": "a"}, {"id": "b"}]


def accuracy(head, decisions):
    answers = head.decide_many(decisions)
    return np.mean([answer.ids[0] in each["chosen"] for answer, each in zip(answers, decisions, strict=True)])


@pytest.mark.parametrize("noise", [0.15, 0.5])
def test_probabilities_shortlists_and_the_gate_keep_their_promises_on_new_groups(train, noise):
    head = train(travel_decisions(400, noise=noise), coverage=0.9, risk=0.2)
    test = travel_decisions(1000, seed=1, noise=noise)
    pairs = list(zip(head.decide_many(test), test, strict=True))
    right = np.array([answer.ids[0] in each["chosen"] for answer, each in pairs])
    assert np.mean([answer.probabilities[0] for answer, _ in pairs]) == pytest.approx(right.mean(), abs=0.05)
    assert 0.87 < np.mean([set(each["chosen"]) <= set(answer.ids) for answer, each in pairs]) < 0.95
    kept = np.array([not answer.defer for answer, _ in pairs])
    assert kept.mean() > 0.9 if right.mean() > 0.8 else kept.mean() < 0.3


def test_balanced_classes_with_random_labels_give_no_false_confidence(train):
    # Leaving a decision out lowers its own class's prior, and a learner that noticed would seem perfect.
    rng, ids = random.Random(0), list(TOOLS)
    decisions = [{"id": n, "group": n, "context": f"{rng.random()}", "chosen": ids[n % 6]} for n in range(240)]
    head = train(decisions)
    assert head.parts.quality["first_choice_right"] < 0.3
    assert len(head.decide("0.5").ids) >= 5


def random_words(rng, count=6):
    return " ".join("".join(rng.choices("bcdfgklmnprstvaeiou", k=6)) for _ in range(count))


@pytest.mark.parametrize(("labels", "tasks"), [(200, 1), (100, 2), (60, 3), (20, 10), (300, 1), (5, 40)])
@pytest.mark.parametrize("repeats", [1, 2])
def test_on_random_labels_the_reported_quality_is_chance_at_any_number_of_tasks_per_label(
    train, labels, tasks, repeats
):
    rng = random.Random(labels)
    catalog = [{"id": f"l{n}", "description": random_words(rng, 3)} for n in range(labels)]
    asked = [(random_words(rng), each["id"]) for each in catalog for _ in range(tasks)]
    decisions = [
        {"id": f"{task}-{run}", "group": task, "context": text, "chosen": label}
        for task, (text, label) in enumerate(asked)
        for run in range(repeats)
    ]
    quality, chance = train(decisions, catalog).parts.quality, 1 / labels
    assert quality["first_choice_right"] <= chance + 3 * (chance / len(asked)) ** 0.5
    assert quality["deferred"] == 1
    assert quality["mean_answer_length"] > 0.8 * labels


def test_decisions_with_one_candidate_do_not_loosen_the_risk(train):
    real = [each | {"candidates": list(TOOLS)} for each in travel_decisions(300, noise=0.3)]
    forced = [
        {"id": f"f{n}", "group": f"f{n}", "context": f"log in {n}", "candidates": ["only"], "chosen": "only"}
        for n in range(900)
    ]
    head = train(real + forced, [*CANDIDATES, {"id": "only"}])
    assert head.parts.quality["decisions"] == len(real)
    assert head.decide("will it rain in Oslo", candidates=list(TOOLS)).defer


@pytest.mark.parametrize(("groups", "defers"), [(10, True), (100, False)])
def test_many_right_decisions_in_few_groups_do_not_prove_a_low_risk(train, groups, defers):
    decisions = [each | {"group": n % groups} for n, each in enumerate(travel_decisions(100))]
    head = train(decisions)
    assert head.parts.quality["first_choice_right"] == 1
    assert head.decide("will it rain in Oslo").defer == defers


def test_a_listed_tool_that_training_never_chose_is_still_found(train):
    listed = {"id": "translate_text", "description": "Translate a document into another language."}
    head = train(travel_decisions(), [*CANDIDATES, listed])
    assert "translate_text" in head.decide("translate this document into French", k=2).ids
    assert "translate_text" not in head.decide("fly me to Lima", k=2).ids


def test_long_texts_keep_their_most_telling_terms_and_are_still_learned(train, monkeypatch):
    monkeypatch.setattr(space, "STORED_TERMS", 1)
    monkeypatch.setattr(feature_training, "CHARACTERS_KEPT", 0)
    filler = "and that is all there is to be said about it for the time being, with kind regards from all of us here"
    decisions, test = (
        [each | {"context": f"{filler} {each['context']['request']}"} for each in travel_decisions(seed=seed)]
        for seed in (0, 1)
    )
    head = train(decisions)
    index = head.parts.featurizer.memory.shards[0].texts[0]
    assert np.bincount(index.postings.documents)[: -len(CANDIDATES)].max() <= space.FEWEST_TERMS
    assert accuracy(head, test) > 0.97


def test_running_out_of_memory_is_an_error_that_says_what_to_do(train, monkeypatch):
    monkeypatch.setattr(memory_training, "_inverse", lambda *_: np.empty(2**60, np.uint8))
    with pytest.raises(TabAgentError, match=r"ran out of memory while training on 120 decisions.*fewer decisions"):
        train(travel_decisions())


def test_one_example_for_each_tool_is_recalled_although_labels_never_recur(train):
    asked = {name: phrases[0] for name, (_, phrases) in TOOLS.items() if phrases}
    head = train([{"id": name, "group": name, "context": text, "chosen": name} for name, text in asked.items()])
    assert [head.decide(text).ids[0] for text in asked.values()] == list(asked)


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("learner", ["linear", "lightgbm", "xgboost", "catboost"])
def test_too_few_groups_train_a_head_that_keeps_everything_and_defers(train, count, learner):
    answer = train(travel_decisions()[:count], learner=learner).decide("fly me to Lima")
    assert sorted(answer.ids) == sorted(TOOLS)
    assert answer.defer


@pytest.mark.parametrize(
    "state",
    [
        lambda dry: {"history": ["sign_in", "get_weather"] if dry else ["get_weather", "sign_in"]},
        lambda dry: {"context": {"request": "go on", "user": {"mood": "calm" if dry else "cross"}}},
        lambda dry: {"context": {"request": "go on", "hour": random.uniform(0, 11) + 12 * dry}},
        lambda dry: {"context": {"request": "go on", "seen": f"{'sun' if dry else 'storm'} {random.random()}"}},
    ],
    ids=["history", "category", "number", "second text"],
)
def test_what_is_known_besides_the_request_can_decide(train, state):
    random.seed(0)
    decisions = [
        {"id": n, "group": n, "context": "go on", "chosen": ["find_food" if n % 2 else "book_hotel"], **state(n % 2)}
        for n in range(160)
    ]
    assert accuracy(train(decisions[:120]), decisions[120:]) > 0.9


@pytest.mark.parametrize("telling", [True, False])
def test_a_small_set_keeps_its_history_only_if_that_helps(train, telling):
    rng = random.Random(0)
    decisions = [
        each | {"history": each["chosen"][:1] if telling else rng.sample(list(TOOLS), 3)}
        for each in travel_decisions(noise=0.2 * telling)
    ]
    assert train(decisions).parts.settings.without == (() if telling else ("history",))


def test_each_kind_gives_its_own_answer(train):
    decisions = travel_decisions()
    assert set(train(decisions, kind="multi-label").decide("find a bed in Oslo").ids) == {"book_hotel", "sign_in"}
    single = train([{**each, "chosen": each["chosen"][0]} for each in decisions], kind="single-class")
    assert single.decide("find a bed in Oslo").ids == ["book_hotel"]
    assert sum(single.decide("hm", candidates=["find_food", "sign_in"], k=9).probabilities) == pytest.approx(1)


@pytest.mark.parametrize(("signal", "share_to_small"), [(True, 1), (False, 0)])
def test_a_policy_routes_only_where_that_clearly_beats_the_best_fixed_arm(train, signal, share_to_small):
    rng, routed = random.Random(0), []
    for _ in range(8):
        decisions = travel_decisions(150)
        for each in decisions:
            suits_small = signal and each["chosen"] == ["get_weather"]
            chances = {"big": 0.2, "small": 0.9} if suits_small else {"big": 0.7, "small": 0.5}
            each |= {"chosen": None, "rewards": {arm: 10.0 * (rng.random() < odds) for arm, odds in chances.items()}}
        head = train(decisions, [{"id": "big"}, {"id": "small"}])
        assert head.decide("find a bed in Lima").ids == ["big"]
        routed += [head.decide(f"forecast for {city}").ids == ["small"] for city in CITIES]
    assert np.mean(routed) == pytest.approx(share_to_small, abs=0.05)


def test_candidates_that_are_offered_only_once_are_told_apart_by_their_words(train):
    tags = ["button", "span", "image", "table"]
    candidates = [{"id": f"e{n}", "description": f"{tags[(n + n // 4) % 4]} item{n}"} for n in range(400)]
    pages = [candidates[start : start + 4] for start in range(0, 400, 4)]
    decisions = [
        {"id": n, "group": n, "context": "go on", "candidates": [element["id"] for element in page]}
        | {"chosen": [element["id"] for element in page if "table" in element["description"]]}
        for n, page in enumerate(pages)
    ]
    assert accuracy(train(decisions[:70], candidates), decisions[70:]) == 1


@pytest.mark.parametrize("bulky_characters", [0, 10**9])
def test_a_large_set_is_split_into_shards_and_still_learned(train, monkeypatch, bulky_characters):
    monkeypatch.setattr(feature_training, "BULKY_CHARACTERS", bulky_characters)
    monkeypatch.setattr(memory_training, "ONE_SHARD_LIMIT", 100)
    monkeypatch.setattr(memory_training, "SHARD_SIZE", 60)
    monkeypatch.setattr(memory_training, "MAX_RIDGE_CANDIDATES", 4)
    fillers = [{"id": f"unused_{number}"} for number in range(60)]
    head, test = train(travel_decisions(200), CANDIDATES + fillers), travel_decisions(seed=1)
    assert len(head.parts.featurizer.memory.shards) > 3
    assert accuracy(head, test) > 0.97
    assert head.decide(test[0]["context"]).ids == head.decide_many(test)[0].ids
    assert len(head.explain("fly me to Lima").nearest) == 5


def test_a_set_with_no_labels_or_a_wrong_setting_is_refused(train):
    with pytest.raises(TabAgentError, match="there is nothing to learn from"):
        train([{**each, "chosen": []} for each in travel_decisions(3)])
    with pytest.raises(TabAgentError, match="unknown key 'leaner'; did you mean 'learner'"):
        train(travel_decisions(3), leaner="linear")


@pytest.mark.parametrize("seed", range(4))
def test_the_gate_defers_where_labels_are_coin_flips(train, seed):
    rng = random.Random(seed)
    head = train([{"id": n, "group": n, "context": "hi", "chosen": rng.choice("ab")} for n in range(600)], AB)
    assert head.decide("hi").defer


def test_decisions_that_chose_nothing_lower_the_probabilities(train):
    decisions = [each | ({"chosen": []} if n // 10 % 5 else {}) for n, each in enumerate(travel_decisions(300))]
    answer = train(decisions).decide("will it rain in Oslo")
    assert answer.probabilities[0] == pytest.approx(0.2, abs=0.1)
    assert answer.defer


def test_a_narrower_offer_than_in_training_lowers_no_probability(train):
    head = train(travel_decisions(noise=0.2), CANDIDATES + [{"id": f"unused_{n}"} for n in range(100)])
    whole, narrow = (head.decide("forecast for Lima", candidates=offer) for offer in (None, ["get_weather", "sign_in"]))
    assert narrow.ids[0] == whole.ids[0] == "get_weather"
    assert narrow.probabilities[0] >= whole.probabilities[0] - 0.01


def test_one_boilerplate_request_larger_than_a_shard_is_still_learned_from_its_state(train, monkeypatch):
    monkeypatch.setattr(memory_training, "ONE_SHARD_LIMIT", 100)
    monkeypatch.setattr(memory_training, "SHARD_SIZE", 60)
    monkeypatch.setattr(feature_training, "MAX_HELD_OUT", 100)
    stages = enumerate(random.Random(0).choices("ab", k=300))
    decisions = [{"id": n, "group": n, "context": {"request": "go", "at": ord(at)}, "chosen": at} for n, at in stages]
    assert train(decisions, AB).parts.quality["first_choice_right"] == 1


def test_a_candidate_that_was_never_offered_does_not_win_for_a_popular_one_s_words(train):
    ids = [candidate["id"] for candidate in CANDIDATES]
    decisions = [{**each, "candidates": ids} for each in travel_decisions(noise=0.3)]
    twin = {"id": "sign_out", "description": "Authenticate the traveller."}
    head = train(decisions, [*CANDIDATES, twin])
    answers = head.decide_many({"context": each["context"], "k": 2} for each in travel_decisions(10, seed=1))
    assert not any("sign_out" in answer.ids for answer in answers if "book" in answer.ids[0] + answer.ids[1])
