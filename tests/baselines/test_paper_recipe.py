import numpy as np
import pytest
from scipy.sparse import csc_array

from tabagent_cli.base.encoders import STATIC
from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.decisions import Candidate, Decision, DecisionSet, Kind, Query
from tabagent_cli.evaluation.baselines import paper_recipe as boosting
from tabagent_cli.evaluation.baselines.paper_recipe import PaperRecipe
from tabagent_cli.evaluation.baselines.simple import Bm25, Chance, Popularity
from tabagent_cli.evaluation.methods import MethodSettings
from tabagent_cli.evaluation.synthesis import recipe_with_synthesis
from tabagent_cli.synth import synthesize

TOPICS = {"bill": "invoice", "door": "badge", "wifi": "network"}
CATALOG = [Candidate(id=name, description=f"Deal with {name} trouble") for name in ("alarm", *TOPICS)]
METHODS = {
    "chance": Chance,
    "popularity": Popularity,
    "bm25": Bm25,
    "recipe": lambda: PaperRecipe(0, STATIC),
    "recipe-synth": lambda: recipe_with_synthesis(None, MethodSettings().synth, MethodSettings().llm, 0, STATIC),
}


def outcome(kind, right, low=0.0, high=1.0):
    if kind is Kind.POLICY:
        return {"rewards": {candidate.id: high if candidate.id == right else low for candidate in CATALOG}}
    return {"chosen": [right]}


def make_set(kind, rows, catalog=CATALOG):
    decisions = [Decision(id=f"d{number:02}", group=f"g{number}", **row) for number, row in enumerate(rows)]
    return DecisionSet.build(catalog, decisions, kind)


def help_desk(kind, **rewards):
    """One word of the request gives the answer, and `alarm` is never right."""
    rows = [
        {"context": f"My {word} is broken. It is day {day}.", **outcome(kind, name, **rewards)}
        for day in range(10, 22)
        for name, word in TOPICS.items()
    ]
    return make_set(kind, rows)


def ask(method, text, **rest):
    return method.score([Query({"request": text}, **rest)])[0]


@pytest.mark.parametrize("kind", Kind)
def test_the_recipe_learns_each_kind(kind):
    everything = help_desk(kind)
    held_out = everything.decisions[0:9:4]  # each topic, on a different day
    recipe = PaperRecipe(0, STATIC).fit(everything.with_decisions(d for d in everything.decisions if d not in held_out))
    for name, scores in zip(TOPICS, recipe.score([decision.query for decision in held_out]), strict=True):
        assert [candidate.id for candidate, score in zip(CATALOG, scores, strict=True) if score >= 0.5] == [name]


def test_single_class_is_a_softmax_over_the_seen_classes():
    scores = ask(PaperRecipe(0, STATIC).fit(help_desk(Kind.SINGLE_CLASS)), "Something else.")
    assert scores[0] == 0
    assert scores.sum() == pytest.approx(1)


@pytest.mark.parametrize(("low", "high"), [(0.25, 0.75), (-10, 30)])
def test_a_policy_scores_in_the_units_of_its_rewards(low, high):
    recipe = PaperRecipe(0, STATIC).fit(help_desk(Kind.POLICY, low=low, high=high))
    scores = ask(recipe, "My invoice is broken. It is day 10.")
    assert scores == pytest.approx([low, high, low, low], abs=(high - low) / 10)


@pytest.mark.parametrize("kind", Kind)
@pytest.mark.parametrize("name", METHODS)
def test_a_score_depends_on_neither_batch_nor_order_nor_an_earlier_fit(name, kind, monkeypatch):
    monkeypatch.setitem(boosting.PAPER_SETTINGS, "iterations", 20)
    queries = [
        Query({"request": "The wifi network is down."}, history=["door", "gone"]),
        Query({"request": "A door badge, please."}, candidates=["wifi", "door"]),
        Query({}),
    ]
    train = help_desk(kind)
    method = METHODS[name]().fit(train)
    together = [scores.tolist() for scores in method.score(queries)]
    assert [len(scores) for scores in together] == [4, 2, 4]
    assert [method.score([query])[0].tolist() for query in queries] == together
    assert ask(method, "A door badge, please.")[[3, 2]].tolist() == pytest.approx(together[1])
    assert method.score([]) == []
    method.fit(train.with_decisions(train.decisions[:2])).fit(train)
    assert [scores.tolist() for scores in method.score(queries)] == together


@pytest.mark.parametrize("kind", Kind)
@pytest.mark.parametrize("name", METHODS)
@pytest.mark.parametrize(
    "rows",
    [
        pytest.param([("help", "bill")], id="one decision"),
        pytest.param([("one thing", "bill"), ("another thing", "bill")], id="one class"),
        pytest.param([("", "bill"), ("", "door")], id="no words"),
        pytest.param([("same", "bill"), ("same", "door")], id="one text"),
    ],
)
def test_a_degenerate_fold_still_gives_scores(name, kind, rows):
    train = make_set(kind, [{"context": text, **outcome(kind, right)} for text, right in rows])
    scores = ask(METHODS[name]().fit(train), "help")
    assert scores.shape == (4,)
    assert np.isfinite(scores).all()


@pytest.mark.parametrize(
    ("kind", "labels", "expected"),
    [
        (Kind.RANKING, {"chosen": []}, 0),
        (Kind.SINGLE_CLASS, {"chosen": []}, 0),
        (Kind.MULTI_LABEL, {"chosen": ["alarm"]}, 1),
        (Kind.POLICY, {"rewards": {"alarm": 7}}, 7),
    ],
)
def test_a_constant_label_is_the_score(kind, labels, expected):
    train = make_set(kind, [{"context": text, **labels} for text in ("one thing", "another")], CATALOG[:1])
    assert ask(PaperRecipe(0, STATIC).fit(train), "help").tolist() == [expected]


def test_an_unknown_candidate_is_one_clear_error():
    with pytest.raises(TabAgentError, match="'wify' is not in the catalog; did you mean 'wifi'"):
        ask(Popularity().fit(help_desk(Kind.RANKING)), "help", candidates=["wify"])


def test_the_seed_reaches_catboost_which_leaves_no_trace(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    first, second = (ask(PaperRecipe(seed, STATIC).fit(help_desk(Kind.RANKING)), "help") for seed in (1, 2))
    assert first.tolist() != second.tolist()
    assert capfd.readouterr() == ("", "")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("kind", "copied"), [(Kind.RANKING, 4), (Kind.POLICY, 3)])
def test_a_variant_differs_from_its_source_in_text_features_only(kind, copied, monkeypatch):
    matrices = []
    monkeypatch.setattr(boosting.RewardTrees, "fit", lambda _, features, labels: matrices.append(features.toarray()))
    train = help_desk(kind)
    PaperRecipe(0, STATIC).fit(train)
    recipe_with_synthesis(None, MethodSettings().synth, MethodSettings().llm, 0, STATIC).fit(train)
    PaperRecipe(0, STATIC).fit(synthesize(train))
    real, inside_fit, beforehand = matrices

    assert np.array_equal(inside_fit, beforehand)
    source, first, second = inside_fit.reshape(len(train.decisions), 3, len(CATALOG), -1).swapaxes(0, 1)
    assert not np.array_equal(source, first)
    # The card ends with its similarities and label statistics.
    for rows in (source, first, second):
        assert np.array_equal(rows[..., -copied:].reshape(-1, copied), real[:, -copied:])


def test_the_model_names_its_encoder_and_its_weights():
    assert PaperRecipe(0).model == "CatBoost, generic card, intfloat/e5-small-v2@45bfa600"
    assert list(PaperRecipe(0).checksums) == ["intfloat/e5-small-v2/model.safetensors"]
    assert PaperRecipe(0, STATIC).model == "CatBoost, generic card, static embedding in place of e5"
    assert PaperRecipe(0, "my/encoder").model == "CatBoost, generic card, my/encoder in place of e5"


def test_only_columns_without_a_split_of_their_own_are_dropped():
    columns = [[0, 0, 0], [5, 5, 5], [0, 1, 2], [0, 10, 70], [0, 2, 1], [0, -2, -1], [0, 1, 1]]
    assert boosting.informative_columns(csc_array(np.array(columns, dtype=float).T)).tolist() == [2, 4, 5, 6]
