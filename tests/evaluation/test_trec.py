"""Rankings out as TREC files, and a run file back in as a method."""

import json

import ir_measures
import numpy as np
import pytest

from tabagent_cli.evaluation.baselines.simple import Chance
from tabagent_cli.evaluation.results import read_results
from tests.set_files import CANDIDATES, travel_decisions, write_folder

METRICS = {"ndcg_at_3": ir_measures.nDCG @ 3, "mrr": ir_measures.RR, "map": ir_measures.AP}
RUN, QRELS = "trec/runs/set.ranking.chance.run", "trec/qrels/set.ranking.qrels"


@pytest.fixture(autouse=True)
def my_set(tmp_path, monkeypatch):
    """Its ids hold spaces, some decisions offer only a part of the catalog, and `chance` gives no two equal scores."""
    decisions = [each | {"id": f"run {each['id']}"} for each in travel_decisions(10)]
    for each in decisions[::3]:
        each["candidates"] = [*each["chosen"], "an extra", "find_food"]
    write_folder(tmp_path / "set", decisions, [*CANDIDATES, {"id": "an extra"}])
    random = np.random.RandomState(0)
    monkeypatch.setattr(
        Chance, "score", lambda _, queries: [random.rand(len(q.candidates or "7" * 7)) for q in queries]
    )


@pytest.fixture
def values(tabagent):
    def run(method, *options):
        metrics = [word for name in METRICS for word in ("--metric", name)]
        cells = json.loads(tabagent("eval", "set", "-m", method, *metrics, "--out", "R", "--json", *options).stdout)
        return {cell["metric"]: cell["value"] for cell in cells["cells"]}

    return run


def by_ir_measures(qrels, run):
    found = ir_measures.calc_aggregate(
        METRICS.values(), ir_measures.read_trec_qrels(str(qrels)), ir_measures.read_trec_run(str(run))
    )
    return pytest.approx({name: 100 * found[measure] for name, measure in METRICS.items()}, abs=0.01)


@pytest.mark.parametrize("options", [(), ("--no-cache",)])
def test_exported_rankings_score_the_same_in_ir_measures_and_as_a_method(values, tmp_path, options):
    ours = values("chance", "--trec", "trec", *options)
    assert ours == by_ir_measures(tmp_path / QRELS, tmp_path / RUN) == values(RUN)
    folds = dict(line.split("\t") for line in (tmp_path / "trec/folds/set.ranking.tsv").read_text().splitlines())
    (task,) = read_results(tmp_path / "R").tasks
    assert folds == {each.id.replace(" ", "%20"): str(each.fold) for each in task.decisions}
    assert (task.methods[0].name, "held out" in task.methods[0].caveat) == ("set.ranking.chance", True)


def test_a_new_metric_and_an_export_need_no_refit(tabagent, values, tmp_path, monkeypatch):
    tabagent("eval", "set", "-m", "chance")
    monkeypatch.delattr(Chance, "fit")
    assert values("chance") == values("chance", "--trec", "trec") == by_ir_measures(tmp_path / QRELS, tmp_path / RUN)


def test_what_a_run_file_leaves_out_counts_as_not_retrieved(values, tmp_path):
    values("chance", "--trec", "trec")
    lines = [line.split() for line in (tmp_path / RUN).read_text().splitlines()]
    kept = ["\t".join(line) for line in lines if int(line[3]) <= 2 and line[0] != lines[0][0]]
    (tmp_path / "short.txt").write_text("\n".join(kept))
    (tmp_path / "saved.run").write_text("\r\n\r\n".join(kept[::-1]), encoding="utf-8-sig")
    assert values("short.txt") == values("saved.run") == by_ir_measures(tmp_path / QRELS, tmp_path / "short.txt")
    assert read_results(tmp_path / "R").tasks[0].methods[0].model == "a run file that lacks 1 of the 20 decisions"


def test_each_seed_gets_a_run_file(tabagent, tmp_path):
    tabagent("eval", "set", "-m", "tabagent", "--set", "seeds=[3, 4]", "--set", "folds.count=2", "--trec", "trec")
    names = sorted(path.name for path in (tmp_path / "trec" / "runs").iterdir())
    assert names == ["set.ranking.tabagent.seed-3.run", "set.ranking.tabagent.seed-4.run"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("run%20t0-0 0 sign_in 1", "x.run, line 1: has 4 columns"),
        ("\nrun%20t0-0 Q0 sign_in 1 nan x", "x.run, line 2: the score 'nan' is not a finite number"),
        ("run%20t0-0 Q0 sign_in 1 1 x\n" * 2, "line 2: lists 'sign_in' a second time"),
        ("run%20t0-0 Q0 signin 1 1 x", "unknown candidate 'signin'; did you mean 'sign_in'?"),
        ("other Q0 sign_in 1 1 x", "no result at all"),
        ("", "x.run: is empty"),
    ],
)
def test_a_wrong_run_file_is_named(tabagent, tmp_path, text, message):
    (tmp_path / "x.run").write_text(text)
    assert message in tabagent("eval", "set", "-m", "x.run", status=2).stderr


def test_labels_go_neither_into_the_results_nor_over_a_users_file(tabagent, tmp_path):
    command = "eval", "set", "-m", "chance", "--out", "R", "--trec"
    assert "a results folder never holds" in tabagent(*command, "R/trec", status=2).stderr
    (tmp_path / "trec" / "runs").mkdir(parents=True)
    (tmp_path / RUN).write_text("mine")
    assert "choose another folder" in tabagent(*command, "trec", status=2).stderr
    assert (tmp_path / RUN).read_text() == "mine"


def test_a_policy_cannot_save_cost_by_leaving_decisions_out(tabagent, tmp_path):
    outcomes = {"rewards": {"small": 0, "large": 1}, "costs": {"small": 1, "large": 3}}
    decisions = [{"id": f"d{n}", "group": f"g{n}", "context": {"request": "hi"}, **outcomes} for n in range(5)]
    write_folder(tmp_path / "routes", decisions, [{"id": "small"}, {"id": "large"}])
    lines = [f"d{n} Q0 large 1 1 x\n" for n in range(5)]
    command = "eval", "routes", "-m", "x.run", "--metric", "cost", "--json"
    (tmp_path / "x.run").write_text("".join(lines))
    assert json.loads(tabagent(*command).stdout)["cells"][0]["value"] == 3
    (tmp_path / "x.run").write_text("".join(lines[:4]))
    assert "x.run: scores no arm of 'd4'" in tabagent(*command, status=2).stderr
