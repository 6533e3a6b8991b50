import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from tabagent_cli.base.encoders import unit_length
from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.decisions import Candidate, Decision, DecisionSet, Query
from tabagent_cli.schema import operators_outcomes
from tabagent_cli.schema.card import Feature
from tabagent_cli.schema.operators import operator_for
from tabagent_cli.schema.operators_base import row_owners
from tabagent_cli.schema.table import Table, TrainingTable

CATALOG = [Candidate(id="a", description="east"), Candidate(id="b", description="north"), Candidate(id="c")]


class Compass:
    """The last word of a text is a direction."""

    name = "compass"

    def encode(self, texts, role):
        directions = {"east": (1, 0), "north": (0, 1), "west": (-1, 0), "northeast": (3, 4)}
        return unit_length(np.array([directions.get(text.split()[-1], (0, -1)) for text in texts], dtype=np.float32))


def training(*rows, catalog=CATALOG):
    defaults = {"context": "east", "chosen": []}
    decisions = [
        Decision(**{"id": f"d{number:03}", "group": f"g{number}", **defaults, **row}) for number, row in enumerate(rows)
    ]
    return TrainingTable.of(DecisionSet.build(catalog, decisions))


def fitted(name, train, source="context.request", family="state"):
    operator = operator_for(Feature(name=name, family=family, type="number", operator=name, source=source), Compass())
    operator.fit(train)
    return operator


def rows_of(operator, table):
    per, values = operator.compute(table)
    return values[row_owners(table, per)].toarray()


def values(name, train, *queries, **feature):
    table = Table(train.catalog, queries) if queries else train
    return rows_of(fitted(name, train, **feature), table).ravel().tolist()


def request(value, **rest):
    return Query({"request": value}, **rest)


def test_the_prior_counts_real_decisions_that_offered_the_candidate():
    train = training(
        {"chosen": ["a", "b"], "candidates": ["a", "b"]},
        {"chosen": [], "candidates": ["a"]},
        {"chosen": ["c"], "synthetic": True},
    )
    assert values("prior", train, request("")) == [0.5, 1, 0]
    assert values("prior-rank", train, request("")) == [2, 1, 3]


def test_an_unseen_arm_has_the_mean_reward_as_its_prior():
    train = training({"chosen": None, "rewards": {"a": 1, "b": 0.5}, "candidates": ["a", "b"]})
    assert values("prior", train, request("")) == [1, 0.5, 0.75]


def test_co_usage_matches_the_formula():
    train = training(
        {"chosen": ["a"]},
        {"chosen": ["b"], "history": ["a", "a"]},
        {"chosen": ["b"], "history": ["a"], "candidates": ["a", "b"]},
        {"chosen": ["c"], "history": ["a", "b"]},
        {"chosen": ["a"], "history": ["a"], "synthetic": True},
    )
    prior = np.array([1 / 4, 2 / 4, 1 / 3])
    after_a = (np.array([0, 2, 1]) + prior) / [4, 4, 3]
    after_b = (np.array([0, 0, 1]) + prior) / [2, 2, 2]
    for history, expected in [
        ([], prior),
        (["c"], prior),
        (["a"], after_a),
        (["a", "b", "a"], (after_a + after_b) / 2),
    ]:
        assert values("co-usage", train, request("", history=history)) == pytest.approx(expected)


def test_jaccard_is_over_sets_of_lower_case_tokens():
    catalog = [Candidate(id="-"), Candidate(id="mail.sendDraft", description="Send a draft")]
    train = training({}, catalog=catalog)
    assert values("jaccard", train, request("SEND my mail, my_mail!"), request("")) == pytest.approx([0, 2 / 5, 0, 0])


def test_the_cosine_is_centred_on_distinct_real_texts():
    offer = {"candidates": ["a", "b"]}
    train = training(offer, offer, {"context": "west", **offer}, {"context": "south", "synthetic": True})
    # East, west, east and north have the mean (1/4, 1/4), which leaves east at (3, -1) and north at (-1, 3).
    assert values("centred-cosine", train, request("east", **offer)) == pytest.approx([1, -6 / 10])


def test_neighbours_are_the_nearest_real_decisions_outside_a_training_rows_group(monkeypatch):
    monkeypatch.setattr(operators_outcomes, "NEIGHBOURS", 2)
    train = training(
        {"context": "east", "chosen": ["a"], "group": "twins"},
        {"context": "due east", "chosen": ["a"], "group": "twins"},
        {"context": "northeast", "chosen": ["b"]},
        {"context": "north", "chosen": ["b", "c"]},
        {"context": "west", "chosen": ["c"]},
        {"context": "east", "chosen": ["c"], "synthetic": True},
    )
    assert values("neighbour-outcome", train, request("east")) == [1, 0, 0]
    assert values("neighbour-outcome", train)[:3] == [0, 1, 0.5]


def test_a_training_row_with_no_neighbour_gets_the_prior():
    assert values("neighbour-outcome", training({"chosen": ["b"]})) == [0, 1, 0]


def test_categories_are_coded_by_first_appearance():
    train = training({"context": "z"}, {"context": "y"}, {"context": "z"})
    queries = [request(text, candidates=["a"]) for text in "yzx"]
    assert values("category", train, *queries) == [1, 0, -1]
    offers = training({"candidates": ["c"]}, {"candidates": ["a", "c"]})
    assert values("category", offers, request(""), source="id", family="schema") == [1, -1, 0]


def test_a_missing_number_is_the_median_of_the_training_rows():
    one_row = {"candidates": ["a"]}
    train = training({"context": {"request": 9}}, *({"context": {"request": n}, **one_row} for n in (1, 2, None)))
    queries = [request(value, **one_row) for value in (4, None, "many", 1e300)]
    assert values("number", train, *queries) == [4, 9, 9, np.finfo(np.float32).max]


def test_words_are_counted_between_spaces():
    assert values("word-count", training({}), request(" it's  a\ntest ", candidates=["a"])) == [3]


sentences = st.lists(st.sampled_from(["red", "Red", "green", "blue", "sky", "x"]), max_size=6).map(" ".join)


@given(st.lists(st.tuples(sentences, st.sets(st.sampled_from("abc"), min_size=1)), max_size=8), sentences)
def test_tf_idf_equals_scikit_learn_on_one_text_per_row(rows, unseen):
    rows = [("blue sky", {"a", "b"}), *rows]
    train = training(*({"context": text, "candidates": offer} for text, offer in rows))
    reference = TfidfVectorizer(ngram_range=(1, 2), min_df=2).fit([text for text, offer in rows for _ in offer])
    ours = rows_of(fitted("text", train), Table(train.catalog, [request(unseen, candidates=["a"])]))
    assert ours == pytest.approx(reference.transform([unseen]).toarray(), abs=1e-6)


def test_tf_idf_keeps_the_400_terms_that_rows_use_most():
    rare = {"context": " ".join(f"w{number}" for number in range(500)), "candidates": ["a", "b"]}
    terms = fitted("text", training(rare, {"context": "zebra"})).terms
    assert len(terms) == 400
    assert "zebra" in terms


def test_an_unknown_operator_gets_a_suggestion():
    with pytest.raises(TabAgentError, match="feature 'jacard': unknown operator 'jacard'; did you mean 'jaccard'"):
        fitted("jacard", training({}))


TOOLS = [
    Candidate(
        id="cancelOrder", description="Cancel it", required=["order_id", "reason"], argument_types=["string"] * 2
    ),
    Candidate(id="list_items", required=["itemIds"], argument_types=["array"]),
    Candidate(id="ping", argument_types=["string"]),
]


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("count", ["a", "b"], [2, 2, 2]),
        ("count", None, [0, 0, 0]),
        ("length", "four", [4, 4, 4]),
        ("match", "Please cancel the order, and list it", [1, 0, 0]),
        ("overlap", "cancel list items", [1 / 3, 1, 0]),
        ("arguments-seen", "order_id item_id", [0.5, 1, 1]),
        ("arguments-seen", [{"order": {"orderId": 1, "reason": 2}}], [1, 0, 1]),
        ("times-used", None, [1, 0, 2]),
        ("last-call-failed", True, [0, 0, 1]),
        ("last-call-failed", False, [0, 0, 0]),
    ],
)
def test_operators_that_read_no_labels(name, value, expected):
    query = request(value, history=["ping", "cancelOrder", "gone", "ping"])
    assert values(name, training({}, catalog=TOOLS), query) == pytest.approx(expected)


def test_precedence_looks_at_the_last_calls_only():
    train = training({"chosen": ["b"], "history": ["c", "a"]}, {"chosen": ["c"], "history": ["a", "b"]})
    prior = np.array([0, 0.5, 0.5])
    after_a = (np.array([0, 1, 0]) + prior) / 2
    assert values("precedence", train, request("", history=["b", "c", "a"])) == pytest.approx(after_a)
    assert values("precedence", train, request("", history=["b", "a"])) == pytest.approx((after_a + prior) / 2)


def test_a_value_has_its_own_prior_in_any_letter_case():
    train = training({"context": "EU", "chosen": ["a"]}, {"context": "us", "chosen": ["b"]})
    assert values("value-prior", train, request("eu"), request("new")) == [0.75, 0.25, 0, 0.5, 0.5, 0]


def test_tools_with_the_same_argument_types_share_a_prior():
    train = training({"chosen": ["ping"]}, catalog=TOOLS)
    shared = (1 + 1 / 3) / 3
    assert values("argument-types", train, source="@", family="schema") == pytest.approx([shared, 1 / 6, shared])


def test_an_operator_in_the_wrong_family_says_which_is_right():
    with pytest.raises(TabAgentError, match="so its family is state or dependency"):
        fitted("overlap", training({}), family="schema")
