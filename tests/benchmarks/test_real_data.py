"""The compact editions against their published counts and the reference sets."""

from collections import defaultdict
from functools import cache

import pytest

from tabagent_cli.benchmarks import Source
from tabagent_cli.decisions import read_set


@cache
def compact(name):
    source = Source(name, {}, "config")
    (holding,) = source.holdings("compact", lambda *_: None, by_size_only=False)
    assert holding.complete, "the mirror lacks files, and this test must not download them"
    return source.load("compact", lambda *_: None)


def task_of(name, decision, protocol="strict"):
    return next(task for task in compact(name).tasks if (task.name, task.protocol) == (decision, protocol))


def groups(decision_set):
    members = defaultdict(set)
    for decision in decision_set.decisions:
        members[decision.group].add(decision.id)
    return set(map(frozenset, members.values()))


@pytest.mark.parametrize(
    ("reference", "where", "domain", "counts"),
    [
        ("tau2-airline", ("tau2", "tool-shortlisting"), "airline", (216, 43, 14)),
        ("tau2-retail", ("tau2", "tool-shortlisting"), "retail", (461, 112, 15)),
        ("tau2-all", ("tau2", "tool-shortlisting"), None, (751, 172, 38)),
        ("tau2-next", ("tau2", "next-tool-call"), None, (5127, 172, 38)),
        ("skillsbench", ("skillsbench", "skill-selection"), None, (86, 86, 189)),
        ("mind2web-operation", ("mind2web", "operation-selection", "paper"), None, (1291, 195, 3)),
        ("routing", ("llmrouterbench", "model-routing"), None, (5608, 5607, 9)),
        ("oak", ("oak", "tool-shortlisting"), None, (39, 34, 19)),
        ("bpo", ("bpo", "tool-shortlisting"), None, (32, 30, 32)),
    ],
)
def test_a_loader_gives_its_reference_set(mirror, reference_sets, reference, where, domain, counts):
    task, expected = task_of(*where), read_set(reference_sets / reference)
    loaded = task.apart[domain] if domain else task.decisions
    assert (len(loaded.decisions), len(groups(loaded)), len(loaded.ids)) == counts
    assert (loaded.ids, groups(loaded)) == (expected.ids, groups(expected))
    for ours, theirs in zip(loaded.decisions, expected.decisions, strict=True):
        assert (ours.labels, ours.history) == (theirs.labels, theirs.history)
        assert ours.context.items() >= theirs.context.items()
        assert ours.slice == (theirs.slice and theirs.slice.lower())
    if reference != "mind2web-operation":  # Its three classes are described in our own words.
        assert [each.description for each in loaded.candidates] == [each.description for each in expected.candidates]


def test_tau2_counts_every_run(mirror):
    assert "airline 397/217/1310, retail 690/461/3411, telecom 200/128/1155" in compact("tau2").notes[1]
    assert compact("tau2").notes[2].startswith("122 of them are logged under a wrong task id")


def test_the_smoke_test_of_elements_has_every_step_and_candidate(mirror):
    elements = task_of("mind2web", "element-selection").decisions
    assert (len(elements.decisions), len(groups(elements))) == (200, 177)
    assert {len(each.candidates) for each in elements.decisions} == {30}
    assert sum(len(each.chosen) > 1 for each in elements.decisions) == 5
    assert all(each.chosen for each in elements.decisions)


def test_the_table_with_costs_has_its_published_totals(mirror):
    decisions = task_of("llmrouterbench", "model-routing-with-cost").decisions.decisions
    assert len(decisions) == 809
    assert [round(sum(each.costs[model] for each in decisions), 3) for model in decisions[0].costs] == [0.142, 0.038]
