from math import log

import pytest

from tabagent_cli.decisions import Candidate, Decision, DecisionSet, Query
from tabagent_cli.evaluation.baselines.simple import Bm25, Chance, Popularity

FRUIT = {"a": "red apple", "b": "red red cherry pie", "c": "plum"}


def make_set(descriptions, *outcomes):
    decisions = [
        Decision(**{"id": f"d{number}", "group": f"g{number}", "context": "anything", **outcome})
        for number, outcome in enumerate(outcomes)
    ]
    return DecisionSet.build([Candidate(id=name, description=text) for name, text in descriptions.items()], decisions)


def ask(method, request="", candidates=None, **fields):
    return method.score([Query({"request": request, **fields}, candidates=candidates)])[0].tolist()


def test_chance_ties_whatever_is_on_offer():
    chance = Chance().fit(make_set(FRUIT, {"chosen": ["a"]}))
    assert ask(chance) == [0, 0, 0]
    assert ask(chance, candidates=["c", "a"]) == [0, 0]


def test_popularity_is_the_share_of_all_real_decisions():
    train = make_set(
        FRUIT,
        {"chosen": ["a", "b"]},
        {"chosen": ["a"], "candidates": ["a", "c"]},
        {"chosen": ["a"]},
        {"chosen": []},
        {"chosen": ["c"], "synthetic": True},
    )
    assert ask(Popularity().fit(train)) == [0.75, 0.25, 0]


def test_popularity_of_an_arm_is_its_mean_reward_where_it_ran():
    train = make_set(
        FRUIT, {"rewards": {"a": 1, "b": -2}, "candidates": ["a", "b"]}, {"rewards": {"a": 4}, "candidates": ["a"]}
    )
    assert ask(Popularity().fit(train)) == [2.5, -2, 1]


def test_bm25_counts_a_candidate_once_for_each_row_of_the_table():
    often = {"chosen": ["a"], "candidates": ["a", "c"]}
    bm25 = Bm25().fit(make_set({"a": "apple", "b": "pear", "c": "plum"}, often, often, often, {"chosen": ["b"]}))
    # Of the 9 rows, 4 have the apple and 1 has the pear.
    assert ask(bm25, "apple pear") == pytest.approx([log(1 + 5.5 / 4.5) / log(1 + 8.5 / 1.5), 1, 0])


def test_bm25_matches_the_formula():
    # The one-letter ids are no tokens, so the documents have 2, 4 and 1 tokens.
    def term(count, length, documents_with_term):
        idf = log(1 + (3 - documents_with_term + 0.5) / (documents_with_term + 0.5))
        return idf * count * 2.5 / (count + 1.5 * (0.25 + 0.75 * length / (7 / 3)))

    apple, pie = term(1, 2, 2) + term(1, 2, 1), term(2, 4, 2)
    bm25 = Bm25().fit(make_set(FRUIT, {"chosen": ["c"]}))
    assert ask(bm25, "a RED apple") == pytest.approx([1, pie / apple, 0])
    assert ask(bm25, "red red red apple") == pytest.approx([1, pie / apple, 0])
    assert ask(bm25, "red apple", candidates=["c", "b"]) == [0, 1]


@pytest.mark.parametrize("name", ["mail.send_draft", "sendDraft", "SEND-draft"])
def test_bm25_reads_the_words_of_an_id(name):
    bm25 = Bm25().fit(make_set({name: "", "other": ""}, {"chosen": []}))
    assert ask(bm25, "send it", candidates=[name, "other"]) == [1, 0]


def test_bm25_reads_every_text_field():
    notes = [{"chosen": [], "context": {"request": "hm", "note": f"note number {number}"}} for number in range(4)]
    assert ask(Bm25().fit(make_set(FRUIT, *notes)), "hm", note="first\nplum") == [0, 0, 1]


@pytest.mark.parametrize(
    ("descriptions", "text"), [(FRUIT, ""), (FRUIT, "banana"), ({"a": "", "b": "?", "c": ""}, "red apple")]
)
def test_bm25_ties_when_nothing_can_match(descriptions, text):
    assert ask(Bm25().fit(make_set(descriptions, {"chosen": []})), text) == [0, 0, 0]
