"""The baselines on a frozen encoder, with the real weights."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from tabagent_cli.base.encoders import E5, encoder_named
from tabagent_cli.base.errors import NotAvailable
from tabagent_cli.decisions import Candidate, Decision, DecisionSet, Kind, Query
from tabagent_cli.evaluation.baselines.embedding import DenseRetrieval, EmbeddingClassifier
from tabagent_cli.evaluation.baselines.settings import DsrSettings
from tests.tickets import ANSWER_TO, DESKS, set_of, tickets

pytestmark = pytest.mark.usefixtures("e5", "minilm")

QUERIES = [Query({"request": f"my {word} is broken"}) for word in ANSWER_TO]


def test_dense_retrieval_is_the_plain_cosine_of_e5():
    encoder = encoder_named(E5)
    passages = encoder.encode([f"{desk.id}: {desk.description}" for desk in DESKS], "passage")
    cosines = passages @ encoder.encode(["my invoice is broken"], "query")[0]
    method = DenseRetrieval(DsrSettings()).fit(tickets())
    assert np.log(method.score(QUERIES)[0]) * 0.05 == pytest.approx(cosines - cosines.max(), abs=1e-5)
    assert method.model == "intfloat/e5-small-v2@45bfa600"


@pytest.mark.parametrize("kind", Kind)
def test_the_classifier_learns_each_kind_and_scores_the_offer_in_its_order(kind):
    method = EmbeddingClassifier().fit(tickets(kind, repeats=4))
    scores = np.array(method.score(QUERIES))
    assert (scores >= 0.5).tolist() == [[0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    offer = [DESKS[2].id, DESKS[1].id]
    assert method.score([QUERIES[0]._replace(candidates=offer)])[0] == pytest.approx(scores[0, [2, 1]], rel=1e-4)


def test_the_classifier_counts_each_description_as_an_example():
    train = tickets(repeats=4)
    encode = encoder_named(EmbeddingClassifier.ENCODER).encode
    texts = [f"{desk.id}. {desk.description}" for desk in DESKS] + [each.context["request"] for each in train.decisions]
    labels = [desk.id for desk in DESKS] + [each.chosen[0] for each in train.decisions]
    reference = LogisticRegression(C=20, max_iter=200).fit(encode(texts, "query"), labels)
    (expected,) = reference.predict_proba(encode(["my invoice is broken"], "query"))
    assert EmbeddingClassifier().fit(train).score(QUERIES)[0] == pytest.approx(expected / expected.max(), rel=0.02)


def test_candidates_that_are_never_offered_twice_are_ranked_by_their_texts():
    texts = {"a": "Search button", "b": "Logo", "c": "Password field", "d": "Button that adds to the cart"}
    elements = [Candidate(id=name, description=text) for name, text in texts.items()]
    train = set_of({"context": "search for shoes", "candidates": ["a", "b"], "chosen": "b"}, candidates=elements)
    (scores,) = (
        EmbeddingClassifier().fit(train).score([Query({"request": "put this item in my cart"}, (), ["b", "c", "d"])])
    )
    assert scores.argmax() == 2


def test_a_regression_too_large_for_memory_is_not_run(monkeypatch):
    monkeypatch.setattr(EmbeddingClassifier, "MAX_CELLS", 20)
    with pytest.raises(NotAvailable, match="over 20 examples x candidates"):
        EmbeddingClassifier().fit(tickets())


def test_a_candidate_that_training_never_chose_is_found_when_no_task_repeats():
    trades = ["baker", "dentist", "driver", "farmer", "lawyer", "painter", "pilot", "plumber", "tailor", "teacher"]
    catalog = [Candidate(id=trade, description="A service") for trade in trades]
    asked = "Hello, I am new in town, my week is very busy, and it rains all day. Please could you find me a good {}?"
    tasks = [
        Decision(id=f"{trade}-{run}", group=trade, context=asked.format(trade), chosen=trade)
        for trade in trades[:7]
        for run in range(5)
    ]
    method = EmbeddingClassifier().fit(DecisionSet.build(catalog, tasks))
    scores = method.score([Query({"request": asked.format(trade)}) for trade in trades[7:]])
    assert np.argmax(scores, axis=1).tolist() == [7, 8, 9]
