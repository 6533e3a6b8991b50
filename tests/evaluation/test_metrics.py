from itertools import permutations

import ir_measures
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sklearn_metrics

from tabagent_cli.decisions import Kind
from tabagent_cli.evaluation.metrics import Scored, metric_named
from tabagent_cli.evaluation.statistics import BootstrapSettings, bootstrap


def value(name, kind, scores, labels):
    metric = metric_named(name, kind)
    rows = zip(np.array(scores, float), np.array(labels, float), strict=True)
    values = [metric.measure(Scored(score, label, np.arange(len(label)))) for score, label in rows]
    groups = list(map(str, range(len(values))))
    return bootstrap({name: (metric, values)}, groups, BootstrapSettings(resamples=100))[name].value / 100


@given(
    st.lists(st.tuples(st.integers(0, 2), st.booleans()), min_size=1, max_size=5).filter(
        lambda pairs: any(label for _, label in pairs)
    )
)
def test_ties_count_as_the_mean_of_trec_eval_over_every_order(pairs):
    scores, labels = zip(*pairs, strict=True)
    orders = list(permutations(range(len(pairs))))
    truth = {str(n): {str(at): int(label) for at, label in enumerate(labels)} for n in range(len(orders))}
    run = {
        str(n): {str(at): score + order[at] / 10 for at, score in enumerate(scores)} for n, order in enumerate(orders)
    }
    theirs = {"p_at_r": ir_measures.Rprec, "recall_at_1": ir_measures.R @ 1, "recall_at_3": ir_measures.R @ 3}
    expected = ir_measures.calc_aggregate(theirs.values(), truth, run)
    for name, measure in theirs.items():
        assert value(name, Kind.RANKING, [scores], [labels]) == pytest.approx(expected[measure])


def test_multi_label_metrics_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    scores, labels = random.random((200, 4)) ** 2, random.random((200, 4)) < 0.3
    labels[:, 0] |= ~labels.any(axis=1)
    answers = (scores >= 0.5) | (scores == scores.max(axis=1, keepdims=True))
    *expected, _ = sklearn_metrics.precision_recall_fscore_support(labels, answers, average="samples")
    expected.append(1 - sklearn_metrics.hamming_loss(labels, answers))
    names = ("precision", "recall", "macro_f1", "accuracy")
    assert [value(name, Kind.MULTI_LABEL, scores, labels) for name in names] == pytest.approx(expected)


def test_single_class_metrics_agree_with_scikit_learn_when_a_class_never_occurs():
    random = np.random.default_rng(1)
    scores, truth = random.random((80, 5)) * [1, 1, 1, 1, 0], random.integers(3, size=80)
    labels, answers = np.eye(5)[truth], scores.argmax(axis=1)
    expected = sklearn_metrics.f1_score(truth, answers, average="macro")
    assert value("macro_f1", Kind.SINGLE_CLASS, scores, labels) == pytest.approx(expected)
    assert value("accuracy", Kind.SINGLE_CLASS, scores, labels) == pytest.approx(np.mean(truth == answers))


def test_a_policy_earns_the_mean_reward_of_its_tied_arms_and_headroom_is_a_ratio_of_means():
    scores, rewards = [[1, 1, 0], [0, 0, 1]], [[1, 0.5, 0], [0, 0.6, 0.3]]
    assert value("route_at_1", Kind.POLICY, scores, rewards) == pytest.approx(0.525)
    assert value("headroom", Kind.POLICY, scores, rewards) == pytest.approx((0.525 - 0.4) / (0.8 - 0.4))
