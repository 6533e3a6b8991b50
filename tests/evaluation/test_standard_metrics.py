"""nDCG, MRR, MAP and AUC, against independent libraries and against every order of a tie."""

from itertools import permutations

import ir_measures
import numpy as np
import pytest
from sklearn.metrics import ndcg_score, roc_auc_score

from tabagent_cli.decisions import Kind
from tabagent_cli.evaluation.metrics import UNRANKED, Scored, metric_named
from tabagent_cli.evaluation.statistics import BootstrapSettings, bootstrap

THEIR_NAMES = {"ndcg_at_3": "nDCG@3", "ndcg_at_50": "nDCG@50", "mrr": "RR", "map": "AP", "recall_at_3": "R@3"}
THEIR_NAMES |= {"recall_at_50": "R@50", "p_at_r": "Rprec"}


def measure(name, scores, labels):
    scored = Scored(np.array(scores, float), np.array(labels, float), np.arange(len(labels)))
    return metric_named(name, Kind.RANKING).measure(scored)


def random_labels(random, size):
    return random.permutation(size) < random.randint(1, size)


@pytest.mark.parametrize("name", THEIR_NAMES)
@pytest.mark.parametrize("listed", [4, 99])
def test_a_ranking_scores_as_in_ir_measures_also_when_it_is_cut_short(name, listed):
    random, theirs = np.random.RandomState(0), ir_measures.parse_measure(THEIR_NAMES[name])
    for size in random.randint(2, 20, 40):
        ranks, labels = random.permutation(size), random_labels(random, size)
        qrels = {"q": {str(place): int(label) for place, label in enumerate(labels)}}
        run = {"q": {str(place): -float(rank) for place, rank in enumerate(ranks) if rank < listed}}
        expected = ir_measures.calc_aggregate([theirs], qrels, run)[theirs]
        assert measure(name, np.where(ranks < listed, -ranks, UNRANKED), labels) == pytest.approx(expected)


def test_auc_and_ndcg_with_ties_are_those_of_scikit_learn():
    random = np.random.RandomState(0)
    for size in random.randint(2, 20, 40):
        scores, labels = random.randint(4, size=size), random_labels(random, size)
        assert measure("auc", scores, labels) == pytest.approx(roc_auc_score(labels, scores))
        assert measure("ndcg_at_5", scores, labels) == pytest.approx(ndcg_score([labels], [scores], k=5))


@pytest.mark.parametrize("name", ["mrr", "map", "ndcg_at_2"])
def test_a_tie_counts_as_the_mean_over_its_orders(name):
    random = np.random.RandomState(0)
    for _ in range(10):
        scores, labels = random.randint(2, size=5), random_labels(random, 5)
        broken = [measure(name, scores + np.array(order) / 10, labels) for order in permutations(range(5))]
        assert measure(name, scores, labels) == pytest.approx(np.mean(broken))


def test_auc_leaves_out_a_decision_that_has_no_wrong_candidate():
    values = [measure("auc", [2, 1], labels) for labels in ([1, 0], [1, 1], [0, 1], [1, 0])]
    columns = {"auc": (metric_named("auc", Kind.MULTI_LABEL), values)}
    assert bootstrap(columns, list("abcd"), BootstrapSettings())["auc"].value == pytest.approx(200 / 3)
