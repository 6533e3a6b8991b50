"""Each study, on a set small enough to know the answer."""

from types import SimpleNamespace

import numpy as np
import pytest

from tabagent_cli.evaluation.baselines.simple import Chance
from tabagent_cli.evaluation.studies.efficiency import fit_curve
from tabagent_cli.head.head import Answer, Head
from tests.studies.stored import TOOLS, mean, not_run, plain_decisions, values

HEADS = ["tabagent", "tabagent-paper"]


def test_transfer_fails_between_agents_with_other_habits_and_weighs_agents_alike(study):
    habits = [("ann", "a")] * 8 + [("bob", "a")] * 4 + [("cy", "b")] * 4
    results = study(
        "transfer", "ab", [{"slice": who, "chosen": [tool]} for who, tool in habits], methods=["popularity"]
    )
    assert [mean(results, "popularity-trained-on-ann", agent) for agent in ("ann", "bob", "cy")] == [100, 100, 0]
    assert values(results, "p_at_r") == pytest.approx(
        {("own-agent-mean", "popularity"): 100, ("cross-agent-mean", "popularity"): 100 / 3}
    )


def test_renaming_hurts_only_what_depends_on_the_name(study):
    decisions = [each | {"slice": "ann"} for each in plain_decisions()]
    undescribed = dict.fromkeys(TOOLS, "")
    results = study("renamed-tools", undescribed, decisions, methods=["tabagent-paper", "popularity"])
    assert mean(results, "tabagent-paper") == 100
    assert mean(results, "tabagent-paper-hashed-names") < 70
    assert list(not_run(results)) == ["popularity-hashed-names"]

    results = study("renamed-tools", undescribed, decisions, methods=["tabagent"])
    assert mean(results, "tabagent-hashed-names") == 100
    assert values(results, "p_at_r_delta")["own-agent-mean", "tabagent-as-new-tools-minus-tabagent"] < -30
    assert mean(study("renamed-tools", TOOLS, decisions, methods=["bm25"]), "bm25-as-new-tools") == 100


def test_feature_ablation_finds_the_family_that_holds_the_answer(study):
    decisions = [
        {"context": {"request": "do it", "app": each["chosen"][0][::-1]}, "chosen": each["chosen"]}
        for each in plain_decisions()
    ]
    results = study("feature-ablation", TOOLS, decisions, methods=HEADS)
    for head in HEADS:
        assert mean(results, head) == mean(results, f"{head}-without-dependency") == 100
        assert mean(results, f"{head}-without-state") == mean(results, f"{head}-description-only") == 33.3
        assert values(results, "p_at_r_gain_pct")["all", f"{head}-minus-description-only"] == pytest.approx(200)


def test_shap_gives_nothing_to_a_feature_that_never_varies(study):
    results = study("shap", TOOLS, [{"context": "do it", "chosen": ["mail"]}] * 8)
    shares = {name: value for (name, _), value in values(results, "shap_share_pct").items()}
    assert shares["feature:request"] == 0
    assert shares["family:schema"] == pytest.approx(
        shares["feature:candidate"] + shares["feature:candidate_description"]
    )
    assert shares["family:schema"] > 50
    assert sum(value for name, value in shares.items() if name.startswith("feature:")) == pytest.approx(100)


def test_shap_explains_a_single_class_decision(study):
    results = study("shap", TOOLS, plain_decisions(), "--set", "kind=single-class")
    assert values(results, "shap_share_pct")["feature:request", "tabagent-paper"] == pytest.approx(100)


def test_cost_prices_the_measured_time_and_drops_beaten_points_from_the_front(study, monkeypatch):
    def tick(seconds):
        clock.now += seconds
        return clock.now

    clock = SimpleNamespace(now=0.0, perf_counter=lambda: tick(0.001))
    monkeypatch.setattr("tabagent_cli.evaluation.studies.efficiency.time", clock)
    monkeypatch.setattr(Chance, "score", lambda *given, score=Chance.score: tick(0.05) and score(*given))
    references = {
        "dear": {"p_at_r": 100, "latency_s": 9, "cost_usd": 9},
        "free": {"p_at_r": 1, "latency_s": 9, "cost_usd": 0},
    }
    settings = {"references": references, "requests": 3, "prices": {"cpu_threads": 2, "vcpu_hour_usd": 1800}}
    results = study("cost", TOOLS, plain_decisions(), methods=["tabagent", "chance", "dsr-ft"], **settings)
    for metric in ("latency_s", "cost_usd"):
        assert values(results, metric)["all", "chance"] == pytest.approx(0.051)
    front = {method: value for (_, method), value in values(results, "on_pareto_front").items()}
    assert front == {"tabagent": 1, "free": 1, "dear": 0, "chance": 0}
    assert all("--neural" in row.reason for row in results.measurements if row.method == "dsr-ft")
    (reason,) = {row.reason for row in results.measurements if row.method == "chance"}
    assert reason.startswith("your own data; timed from request to ranking")


def test_data_efficiency_trains_on_as_many_runs_as_it_says(study, monkeypatch):
    sizes = []
    monkeypatch.setattr(
        Chance, "fit", lambda self, train, fit=Chance.fit: sizes.append(len(train.decisions)) or fit(self, train)
    )
    results = study("data-efficiency", TOOLS, plain_decisions(), methods=["chance"], sizes=[8, 2, 4, 64])
    assert sorted(set(sizes)) == [2, 4, 8, 18]
    assert [name for name, _ in values(results, "n_trajectories")] == ["n-2", "n-4", "n-8", "n-full"]
    assert values(results, "trajectories_to_90_pct") == {("all", "chance"): 2}


def test_the_learning_curve_is_recovered():
    sizes = np.array([4, 16, 64, 256.0])
    fit = {name: value[0] for name, value in fit_curve(sizes, (85 - 80 * sizes**-0.5)[:, None]).items()}
    expected = {"fit_ceiling": 85, "fit_scale": 80, "fit_exponent": 0.5, "trajectories_to_90_pct": (80 / 13) ** 2}
    assert {name: fit[name] for name in expected} == pytest.approx(expected, rel=0.02)
    assert fit_curve(sizes, np.array([[50.0], [60], [70], [80]]))["fit_ceiling"] <= 100


@pytest.mark.parametrize(("pooled", "right", "counts"), [(False, 1, [1, 3, 9]), (True, 2, [1, 3, 9, 15])])
def test_overload_of_a_random_order_is_right_over_offered(study, pooled, right, counts):
    decisions = [{"group": f"g{n // 2}", "fold": n // 2 % 2, "chosen": ["a"]} for n in range(8)]
    settings = {"methods": ["chance", "popularity"], "negatives": [1, 3, 9, 15, 50], "draws": 2}
    results = study("overload", "abcdefghij", decisions, choice={"pool_groups": pooled}, **settings)
    assert {each.slice for each in results.tasks[0].decisions if each.apart} == {f"k-{k}" for k in counts}
    assert [mean(results, "chance", f"k-{k}") for k in counts] == [round(100 * right / (right + k), 1) for k in counts]
    assert values(results, "fit_exponent")["all", "chance"] < -0.5
    assert values(results, "p_at_r_projected")["k-800", "popularity"] == pytest.approx(100)


def test_calibration_rewards_a_confidence_that_spots_the_errors(study, monkeypatch):
    def decide(head, context, *rest):
        is_vague = context["request"] == "hmm"
        return Answer([], [], defer=is_vague, confidence=0.5 if is_vague else 1.0, unfamiliar=False)

    monkeypatch.setattr(Head, "decide", decide)
    vague = [{"context": "hmm", "chosen": [tool]} for tool in list(TOOLS) * 12]
    results = study("calibration", TOOLS, plain_decisions() + vague, methods=["tabagent", "chance"])
    risk, auroc = values(results, "risk_pct"), values(results, "error_detection_auroc")
    for rule in ("tabagent", "tabagent-score-gap"):
        assert (risk["coverage-50", rule], risk["coverage-100", rule]) == pytest.approx((0, 100 / 3))
        assert auroc["all", rule] == pytest.approx(87.5)
    assert (auroc["all", "chance-score-gap"], risk["coverage-10", "chance-score-gap"]) == pytest.approx((50, 200 / 3))
    assert values(results, "coverage_pct")["all", "tabagent"] == 50
    assert values(results, "ece")["all", "tabagent"] == pytest.approx(50 * (1 / 2 - 1 / 3))
    assert sum(values(results, "n_decisions").values()) == 72


def test_errors_are_judged_against_the_training_fold_alone(study):
    chosen = ["a", "a", "a", "a", "b", "b", "ab", "c"]
    results = study("errors", "abcd", [{"chosen": list(each)} for each in chosen], methods=["popularity"], rare=1)
    assert values(results, "novel_composition_share_pct") == {("all", "dataset"): 25}
    assert values(results, "unseen_tool_share_pct") == {("all", "dataset"): 12.5}
    expected = {"seen-combination": 66.7, "unseen-combination": 75, "unseen-tool": 0, "tools-2": 75}
    assert {name: mean(results, "popularity", name) for name in expected} == expected
    for frequency, missed in {"unseen": 1, "rare": 1.5, "common": 1}.items():
        assert values(results, f"misses_{frequency}_pct")["all", "popularity"] == pytest.approx(100 * missed / 3.5)


def test_statistics_count_by_slice_and_by_size(study):
    decisions = [
        {"chosen": ["a"], "slice": "mail", "candidates": ["a", "b"], "difficulty": "easy"},
        {"chosen": ["a", "b", "c"], "slice": "mail", "candidates": ["a", "b", "c"]},
        {"chosen": list("abcdefg"), "slice": "music"},
    ]
    results = study("statistics", "abcdefg", decisions)
    mail = {row.metric: row.value for row in results.measurements if row.slice == "mail"}
    expected = {
        "n_apis": 3,
        "tools_per_task_mean": 2,
        "tools_per_task_sd": 2**0.5,
        "n_tasks_easy": 1,
        "n_tasks_hard": 0,
    }
    assert {name: mail[name] for name in expected} == pytest.approx(expected)
    counts = {name: count for (name, _), count in values(results, "n_tasks").items()}
    assert counts == {"all": 3, "mail": 2, "music": 1, "tools-1": 1, "tools-3": 1, "tools-6": 1}
