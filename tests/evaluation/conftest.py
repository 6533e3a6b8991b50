import pytest


@pytest.fixture(autouse=True)
def few_trees(monkeypatch):
    """Spare CatBoost most of its work. The controls in test_no_leak.py show that this many trees still find a leak."""
    from tabagent_cli.evaluation.baselines.paper_recipe import PAPER_SETTINGS

    monkeypatch.setitem(PAPER_SETTINGS, "iterations", 30)
