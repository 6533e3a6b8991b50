import sys
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec

import pytest

from tabagent_cli.evaluation.studies.head_ablation import LEARNERS
from tests.studies.stored import TOOLS, mean, not_run, plain_decisions


@pytest.fixture
def package(monkeypatch):
    """Stand in for a package whose weights a test cannot fetch."""

    def install(module, **members):
        for name in {module, module.partition(".")[0]}:
            monkeypatch.setitem(sys.modules, name, module_from_spec(ModuleSpec(name, None, is_package=True)))
        vars(sys.modules[module]).update(members)

    return install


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


def test_tabstar_is_given_raw_text_and_the_sampled_rows(study, package):
    frames = []

    class Classifier:
        def __init__(self, **options): ...

        def fit(self, frame, labels):
            frames.append((frame, labels))

        def predict_proba(self, frame):
            return [0.5] * len(frame)

    package("tabstar.tabstar_model", TabSTARClassifier=Classifier)
    study("head-ablation", TOOLS, plain_decisions(12), "--neural", heads=["tabstar"], negatives_per_positive=1)
    (card, labels), (bare, _) = frames[0], frames[-1]
    assert (len(card), labels.sum()) == (12, 6)
    assert set(card[labels == 1]["candidate_description"]) == set(TOOLS.values())
    assert card["cosine"][labels == 1].min() > card["cosine"][labels == 0].max()
    assert list(bare) == ["task", "candidate"]


def test_weights_that_cannot_be_had_give_not_run_with_the_cause(study, package):
    def unreachable(**options):
        raise OSError("no route to the hub")

    package("tabstar.tabstar_model", TabSTARClassifier=unreachable)
    results = study("head-ablation", TOOLS, plain_decisions(12), "--neural", heads=["logistic-regression", "tabstar"])
    assert not_run(results) == {"tabstar": "cannot load or fit TabSTAR (no route to the hub)"}


@pytest.mark.skipif(not find_spec("rtdl_revisiting_models"), reason="needs the heads extra")
def test_ft_transformer_learns_from_the_card(study):
    results = study("head-ablation", TOOLS, plain_decisions(), "--neural", heads=["ft-transformer"], dimensions=4)
    assert mean(results, "ft-transformer", "with-card") == 100
