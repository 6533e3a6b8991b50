from importlib.util import find_spec

import pytest

from tabagent_cli.evaluation.studies.ablations import LEARNERS
from tests.studies.stored import TOOLS, mean, not_run, plain_decisions


def test_every_plain_learner_learns_from_the_card(study, monkeypatch):
    plain = [name for name, learner in LEARNERS.items() if not learner.extra_module]
    for name in plain:
        for key in {"iterations", "n_estimators", "max_iter"} & LEARNERS[name].options.keys():
            monkeypatch.setitem(LEARNERS[name].options, key, 20)
    results = study("head-ablation", TOOLS, plain_decisions(72), dimensions=4)
    assert {name: mean(results, name, "with-card") for name in plain} == dict.fromkeys(plain, 100)
    # A linear model of two vectors side by side cannot relate the one to the other.
    assert mean(results, "logistic-regression", "without-card") < 70
    assert mean(results, "mlp", "without-card") == 100
    assert list(not_run(results)) == ["ft-transformer", "tabstar", "tabpfn", "carte", "tp-berta"]


@pytest.mark.skipif(not find_spec("rtdl_revisiting_models"), reason="needs the heads extra")
def test_ft_transformer_learns_from_the_card(study):
    results = study("head-ablation", TOOLS, plain_decisions(), "--neural", heads=["ft-transformer"], dimensions=4)
    assert mean(results, "ft-transformer", "with-card") == 100
