import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from tabagent_cli import TabAgentError
from tabagent_cli.estimators import HeadClassifier, HeadRanker, HeadRouter
from tests.extraction.test_grouping import sentences

TOPICS = {"billing": "refund the charge", "bugs": "the app crashes", "shipping": "my parcel is late"}
ASIDES = ["today", "again", "please", "since Monday", "in Oslo", "at work", "at home", "right now"]
TEXTS = [f"{words} {aside}" for aside in ASIDES for words in TOPICS.values()]
LABELS = [*TOPICS] * len(ASIDES)
GROUPS = np.repeat(ASIDES, len(TOPICS))
NEEDED = [[label, "log"] for label in LABELS]
REWARDS = pd.DataFrame({arm: [5.0 if label == arm else 1.0 for label in LABELS] for arm in reversed(TOPICS)})


@parametrize_with_checks([HeadClassifier(), HeadRanker(), HeadRouter()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("estimator", "y", "best"), [(HeadClassifier(), LABELS, 1), (HeadRanker(), NEEDED, 1), (HeadRouter(), REWARDS, 5)]
)
def test_cross_validation_in_a_pipeline_and_pickling(estimator, y, best):
    pipeline = make_pipeline(FunctionTransformer(np.char.lower), clone(estimator))
    params = {f"{pipeline.steps[-1][0]}__groups": GROUPS}
    scores = cross_val_score(pipeline, TEXTS, y, groups=GROUPS, cv=GroupKFold(2), params=params, error_score="raise")
    assert scores == pytest.approx([best, best])
    restored = pickle.loads(pickle.dumps(pipeline.fit(TEXTS, y)))
    assert "shipping" in np.ravel(restored.predict(["The parcel is late"]))[:2]


def test_a_frames_other_columns_count_and_may_have_gaps():
    frame = pd.DataFrame({"plan": ["free", "paid"] * 12, "ask": TEXTS, "seats": pd.array([3, None, 8] * 8, "Int64")})
    model = HeadClassifier().fit(frame, frame["plan"] == "paid")
    assert model.predict(frame.assign(ask="a new text")[:2]).tolist() == [False, True]
    assert model.defers(frame.assign(ask="Quarks und Gluonen")[:1]).tolist() == [True]


def test_a_ranker_takes_flags_and_counts_an_unknown_label_as_missed():
    flags = pd.get_dummies(LABELS)
    ranker = HeadRanker().fit(TEXTS, flags)
    assert ranker.shortlist(["it crashes"], k=1) == [["bugs"]]
    assert ranker.score(TEXTS, flags[flags.columns[::-1]]) == 1
    assert ranker.score(TEXTS[:2], [["billing"], ["never seen"]]) == 0.5


@pytest.mark.parametrize(
    ("estimator", "X", "y", "message"),
    [
        (HeadClassifier(risk=2), TEXTS, LABELS, "risk"),
        (HeadClassifier(text_column="aks"), pd.DataFrame({"ask": TEXTS}), LABELS, "did you mean 'ask'"),
        (HeadClassifier(), np.zeros((24, 300)), LABELS, "not vectors"),
        (HeadRanker(), TEXTS, REWARDS, "flags, 0 or 1"),
    ],
)
def test_bad_input_is_named(estimator, X, y, message):
    with pytest.raises(TabAgentError, match=message):
        estimator.fit(X, y)


def test_a_column_named_request_is_kept_when_another_holds_the_text():
    table = pd.DataFrame({"ask": [f"case {number}" for number in range(24)], "request": ["money", "box"] * 12})
    model = HeadClassifier(text_column="ask").fit(table, ["refund", "parcel"] * 12)
    new = pd.DataFrame({"ask": ["case"] * 2, "request": ["box", "money"]})
    assert model.predict(new).tolist() == ["parcel", "refund"]


def test_reworded_repeats_with_random_labels_do_not_vouch_for_each_other():
    tasks, labels = sentences(60), np.random.default_rng(0).choice(list(TOPICS), 60)
    texts = [f"{aside} {task}" for task in tasks for aside in ASIDES[:4]]
    unaided = HeadClassifier(encoder="static").fit(texts, labels.repeat(4))
    misled = HeadClassifier(encoder="static").fit(texts, labels.repeat(4), groups=np.arange(240))
    assert unaided.defers(texts).all()
    assert not misled.defers(texts).any()
