from tabagent_cli.decisions import Candidate, Query
from tabagent_cli.evaluation.baselines.texts import DecisionTexts
from tests.tickets import set_of

TRAIN = set_of(
    {"context": {"request": "a rather long request", "user": {"tier": "gold"}}, "chosen": ["a"]},
    {"context": {"request": "another long request", "user": {"tier": "free"}}, "chosen": []},
    candidates=[Candidate(id="a", description="First\nline", app="mail"), Candidate(id="b")],
)
QUERY = Query({"request": "help me", "user": {"tier": "gold"}}, history=["a", "b", "b"])


def test_everything_is_shown_with_the_longest_field_last():
    texts = DecisionTexts(TRAIN)
    assert texts.context(QUERY) == "user.tier: gold\nused so far, latest first: b, a\nrequest: help me"
    assert texts.context(Query({"request": "just this"})) == "just this"
    assert texts.candidates == ["a: First line; app: mail", "b"]


def test_a_policy_is_answered_by_its_best_arms_unless_all_tie():
    rewards = [(-3, -1, -1, -2), (1, 1, 1, 1)]
    ids = ("alarm", "bill", "door", "wifi")
    train = set_of(*({"context": "x", "rewards": dict(zip(ids, each, strict=True))} for each in rewards))
    assert list(map(DecisionTexts(train).right_positions, train.decisions)) == [[1, 2], []]


def test_an_id_that_is_a_hash_is_left_out_of_a_described_candidate():
    elements = [Candidate(id="00241c9d211633", description="Team schedules"), Candidate(id="5be1a07c33d2f0")]
    train = set_of({"context": "x", "chosen": "00241c9d211633"}, candidates=elements)
    assert DecisionTexts(train).candidates == ["Team schedules", "5be1a07c33d2f0"]
