import csv
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tabagent_cli.base.errors import NotAvailable
from tabagent_cli.cli.options import Methods
from tabagent_cli.evaluation.baselines import tuning
from tabagent_cli.evaluation.methods import MethodSettings
from tabagent_cli.evaluation.registry import METHOD_NAMES, METHODS
from tests.tickets import tickets

NEURAL = [name for name, entry in METHODS.items() if entry.cost == "neural"]
NEEDS = {"few-shot": "--set llm.base_url=", "tabagent-llm-card": "llm.base_url="}


@pytest.mark.parametrize("name", NEURAL)
def test_a_baseline_without_its_needs_names_its_model_and_how_to_enable_it(name, monkeypatch):
    monkeypatch.setattr(tuning, "find_spec", lambda module: None)
    settings = MethodSettings(**{block: {"model": "my/model"} for block in ("dsr", "cross_encoder", "slm", "llm")})
    method = METHODS[name].make(settings, 0)
    assert method.model.startswith("my/model")
    with pytest.raises(NotAvailable, match=re.escape(NEEDS.get(name, "pip install '.[neural]'"))):
        method.fit(tickets())


def test_without_weights_the_methods_that_need_them_are_not_run_and_say_what_to_run(tabagent, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "no-models")}
    needs = {"tabagent-paper": "e5", "tabagent-paper-synth": "e5", "dsr-zs": "e5", "minilm-lr": "minilm"}
    methods = [f"--method={name}" for name in (*needs, "chance")]
    tabagent("reproduce", "example", "--decision=app-selection", *methods, "--out=out", env=offline, own_process=True)
    with (tmp_path / "out" / "cells.csv").open() as file:
        cells = {cell["method"]: cell for cell in csv.DictReader(file)}
    assert cells["chance"]["value"]
    for name, model in needs.items():
        assert not cells[name]["value"]
        assert f"`tabagent data get {model}`" in cells[name]["reason"]


def test_the_help_and_the_docs_list_every_method():
    page = (Path(__file__).parents[2] / "docs" / "methods.md").read_text()
    assert set(METHOD_NAMES) <= set(re.findall(r"[\w-]+", Methods.__metadata__[0].help))
    assert set(METHOD_NAMES) <= set(re.findall(r"^\| `([\w-]+)`", page, re.MULTILINE))


def test_the_registry_loads_no_heavy_library():
    code = "import sys, tabagent_cli.evaluation.methods; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "openai", "catboost", "sklearn"}.intersection(loaded)
