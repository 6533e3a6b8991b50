from collections import Counter

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, cross_val_predict

from tabagent_cli.benchmarks import Source
from tabagent_cli.decisions import Kind


def example_sets(**options):
    return {task.name: task.decisions for task in Source("example", options, "config").load().tasks}


@pytest.fixture(scope="module")
def sets():
    return example_sets()


def labels_and_scores(decision_set):
    """Three simple methods that share no code with ours, so that these tests judge the data alone."""
    decisions = decision_set.decisions
    labels = np.array([[decision.labels.get(name, 0) for name in decision_set.ids] for decision in decisions])
    requests = [decision.context["request"] for decision in decisions]
    descriptions = [
        f"{candidate.id.replace('_', ' ')} {candidate.description}" for candidate in decision_set.candidates
    ]
    words = TfidfVectorizer(stop_words="english").fit(descriptions)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5)).fit_transform(requests)
    groups = [decision.group for decision in decisions]
    return labels, {
        "keywords": (words.transform(requests) @ words.transform(descriptions).T).toarray(),
        "popularity": np.broadcast_to(labels.mean(axis=0), labels.shape),
        "trained": cross_val_predict(Ridge(), letters, labels, groups=groups, cv=GroupKFold(5)),
    }


def test_has_every_kind_and_says_that_it_is_made_up():
    benchmark = Source("example", {}, "config").load()
    assert {task.name: task.decisions.kind for task in benchmark.tasks} == {
        "tool-shortlisting": Kind.RANKING,
        "app-selection": Kind.MULTI_LABEL,
        "ticket-triage": Kind.SINGLE_CLASS,
        "model-routing": Kind.POLICY,
    }
    for label in (benchmark.edition, *benchmark.notes, *(task.differs_from_paper for task in benchmark.tasks)):
        assert "made-up" in label.lower()


def test_the_seed_decides_everything(sets):
    assert example_sets(seed=0) == sets
    assert example_sets(seed=1) != sets


def test_variants_share_a_group_and_some_tools_are_rare(sets):
    tools = sets["tool-shortlisting"]
    assert (len(tools.candidates), len(tools.decisions)) == (40, 399)
    assert set(Counter(decision.group for decision in tools.decisions).values()) == {3}
    assert {decision.slice for decision in tools.decisions} == {"accounts", "billing", "devices", "orders"}
    uses = Counter(name for decision in tools.decisions for name in decision.chosen)
    assert uses.keys() == set(tools.ids)
    assert max(uses.values()) > 8 * min(uses.values())


def test_shortlisting_separates_methods(sets):
    labels, scores = labels_and_scores(sets["tool-shortlisting"])
    needed = labels.sum(axis=1, keepdims=True)
    tie_breaks = np.random.default_rng(0).random(labels.shape) * 1e-9

    def precision_at_r(score):
        ranks = (-score - tie_breaks).argsort(axis=1).argsort(axis=1)
        return ((ranks < needed) * labels / needed).sum(axis=1).mean()

    chance, trained = labels.mean(), precision_at_r(scores["trained"])
    for baseline in ("keywords", "popularity"):
        assert chance + 0.08 < precision_at_r(scores[baseline]) < trained - 0.15
    assert trained < 0.85


def test_routing_can_beat_the_best_fixed_model(sets):
    routing = sets["model-routing"]
    rewards, scores = labels_and_scores(routing)
    routed = rewards[np.arange(len(rewards)), scores["trained"].argmax(axis=1)].mean()
    assert routed > rewards.mean(axis=0).max() + 0.05
    assert all(min(decision.costs.values()) > 0 for decision in routing.decisions)
