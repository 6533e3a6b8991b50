import csv

import pytest

from tabagent_cli.base.errors import NotAvailable, TabAgentError
from tabagent_cli.base.reading import validate
from tabagent_cli.decisions import Kind, Query
from tabagent_cli.evaluation.baselines.settings import LookupSettings
from tabagent_cli.evaluation.baselines.simple import TagLookup
from tests.tickets import set_of, tickets


def scores(lookup, **context):
    return lookup.score([Query(context)])[0]


def test_a_role_gets_its_own_shares_and_popularity_settles_the_rest():
    steps = [("[box] Name", "door"), ("[box] City", "wifi"), ("[link] Home", "wifi"), ("[icon] Up", "bill")]
    rows = [{"context": {"target": target}, "chosen": name} for target, name in steps]
    lookup = TagLookup(LookupSettings()).fit(set_of(*rows, {**rows[0], "synthetic": True}))
    box = scores(lookup, target="[box] Street")
    assert box == pytest.approx([0, 0, 0.5, 0.5], abs=1e-3)
    assert box[3] > box[2]
    assert scores(lookup, target="[video] Play") == pytest.approx([0, 0.25, 0.25, 0.5])


def test_a_policy_gets_mean_rewards_on_any_key():
    lookup = TagLookup(LookupSettings(source="[context.request]", pattern=None)).fit(tickets(Kind.POLICY))
    assert scores(lookup, request="my badge is broken") == pytest.approx([2, 2, 10, 2], abs=0.01)


def test_a_set_without_the_key_is_not_run():
    with pytest.raises(NotAvailable, match=r"set lookup\.source"):
        TagLookup(LookupSettings()).fit(tickets())


@pytest.mark.parametrize("given", [{"source": "a..b"}, {"source": "abs(context)"}, {"pattern": "("}])
def test_a_bad_expression_is_named(given):
    with pytest.raises(TabAgentError, match=f"{next(iter(given))}: "):
        TagLookup(validate(LookupSettings, given, "config")).fit(tickets())


def test_the_lookup_gives_the_known_figure_on_mind2web(tabagent, reference_sets, tmp_path):
    tabagent("eval", reference_sets / "mind2web-operation", "--kind", "single-class", "-m", "tag-lookup", "--out", "r")
    cells = csv.DictReader((tmp_path / "r" / "cells.csv").read_text().splitlines())
    (value,) = [cell["value"] for cell in cells if (cell["slice"], cell["metric"]) == ("all", "macro_f1")]
    assert float(value) == pytest.approx(83.9, abs=0.06)
