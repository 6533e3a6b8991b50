import pytest

from tabagent_cli.decisions import Candidate, Decision, DecisionSet, Kind
from tabagent_cli.schema.card import Card
from tabagent_cli.schema.card_files import paper_card
from tabagent_cli.schema.fields import id_words, plain_text

ARMS = [
    Candidate(id=name, llm=llm, price=price, region="eu")
    for name, llm, price in [("a", "small", 1), ("b", "medium", 2.5), ("c", "large", 9)]
]
STATE = {"request": "text", '"last reply"': "text", "step": "number", "user.plan": "category"}


def card_for(kind):
    outcome = {"rewards": {"a": 1, "b": 0, "c": 1}} if kind is Kind.POLICY else {"chosen": ["a"]}
    contexts = [
        {"request": "help", "last reply": f"reply {n}", "step": n, "user": {"plan": "ab"[n % 2]}, "constant": 1}
        for n in range(6)
    ]
    decisions = [Decision(id=n, group=n, context=context, **outcome) for n, context in enumerate(contexts)]
    return paper_card(DecisionSet.build(ARMS, decisions, kind))


@pytest.mark.parametrize(
    ("kind", "further"),
    [
        (Kind.RANKING, ["category", "text", "centred-cosine", "jaccard", "prior", "co-usage"]),
        (
            Kind.POLICY,
            ["word-count", "text", "category", "number", "prior", "prior-rank", "neighbour-outcome", "neighbour-ease"],
        ),
        (Kind.SINGLE_CLASS, ["text"]),
    ],
)
def test_a_card_has_the_varying_fields_and_the_features_of_its_kind(kind, further):
    card = card_for(kind)
    assert {feature.name: feature.operator for feature in card.features[: len(STATE)]} == STATE
    assert [feature.operator for feature in card.features[len(STATE) :]] == further
    assert Card.model_validate_json(card.model_dump_json()) == card


def test_the_cosine_reads_all_text_of_the_context():
    cosine = next(feature for feature in card_for(Kind.RANKING).features if feature.name == "cosine")
    context = {"request": "help", "last reply": ["no", {"why": "busy"}], "step": 3}
    assert plain_text(cosine.read({"context": context})) == "help no busy"


@pytest.mark.parametrize(
    ("name", "words"),
    [("mail.sendHTMLDraft_now", "mail send html draft now"), ("listIDs", "list ids"), ("größe-2", "größe 2")],
)
def test_an_id_splits_into_words(name, words):
    assert id_words(name) == words
