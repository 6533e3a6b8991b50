import json
import sys

import pytest

from tabagent_cli import cli
from tabagent_cli.evaluation import config
from tabagent_cli.evaluation.baselines import paper_recipe as boosting
from tabagent_cli.evaluation.results import read_results, write_results
from tests.appworld_files import write


@pytest.fixture(autouse=True)
def few_trees(monkeypatch):
    monkeypatch.setitem(boosting.PAPER_SETTINGS, "iterations", 20)
    monkeypatch.setitem(boosting.PAPER_SETTINGS, "learning_rate", 0.5)


@pytest.fixture
def reproduce(tmp_path, monkeypatch, capsys):
    """Run the command in this process. Gives the stored results, or the error message if `status` is not 0."""

    def run(*arguments, status=0):
        monkeypatch.setattr(
            sys, "argv", ["tabagent", "reproduce", *map(str, arguments), "--out", str(tmp_path / "out")]
        )
        with pytest.raises(SystemExit) as ending:
            cli.main()
        printed = capsys.readouterr()
        assert ending.value.code == status, printed.err
        return printed.err if status else read_results(tmp_path / "out")

    return run


@pytest.fixture
def study(tmp_path, monkeypatch, reproduce):
    """Run a study on these decisions. Each is its own group, and the folds alternate, unless it says otherwise."""
    # The figures are the report's to test, and slow to draw.
    monkeypatch.setattr(
        "tabagent_cli.cli.results.publish", lambda results, out, *_, **__: write_results(results, {}, out)
    )

    def run(name, tools, decisions, *arguments, status=0, choice=None, **settings):
        folder = tmp_path / "set"
        described = tools if isinstance(tools, dict) else dict.fromkeys(tools, "")
        write(folder / "candidates.jsonl", _lines({"id": id, "description": text} for id, text in described.items()))
        defaults = ({"id": f"d{n:03}", "group": f"g{n}", "fold": n % 2, "context": "x"} for n in range(len(decisions)))
        write(folder / "decisions.jsonl", _lines(map(dict.__or__, defaults, decisions)))
        path = write(
            tmp_path / "study.yaml", {"study": name, "sets": [{"source": str(folder), **(choice or {})}], **settings}
        )
        return reproduce(path, "--set", "bootstrap.resamples=100", *arguments, status=status)

    return run


@pytest.fixture
def shipped_here(tmp_path, monkeypatch):
    """A folder that stands in for the shipped configs."""
    monkeypatch.setattr(config, "shipped", tmp_path.joinpath)
    return tmp_path / "configs"


def _lines(records):
    return "\n".join(map(json.dumps, records))
