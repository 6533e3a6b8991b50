from itertools import product

import pytest

from tabagent_cli.report.paper import KEY, Key, claims, published_for_ours, sources_of
from tests.report.stored import APPS, GROUPS, SHORTLISTING, around, measurement, rows, task

VALUE = "On SkillsBench, TabAgent selects skills as well as published."
BEATS_BM25 = "On SkillsBench, TabAgent beats BM25."
BEATS_DENSE = "On SkillsBench, TabAgent beats dense retrieval."
FLAT = [0.5] * GROUPS


def findings(folder, claim):
    found = rows(folder / "scorecard.csv", claim=claim)
    assert found
    return found


@pytest.mark.parametrize(
    ("percent", "reason", "verdict"), [(91, "", "holds"), (80, "", "fails"), (91, "other tasks", "not tested")]
)
def test_a_value_is_tested_only_on_a_comparable_cell(saved, percent, reason, verdict):
    folder = saved(task({"tabagent-paper": around(percent)}, metrics=["p_at_r", "recall_at_9"], reason=reason))
    (found,) = findings(folder, VALUE)
    assert (found["verdict"], found["reason"], found["cell"]) == (verdict, reason, "Recall@9")
    assert float(found["ci_low"]) < float(found["value"]) == percent


@pytest.mark.parametrize(("percent", "verdict"), [(60, "holds"), (50.5, "inconclusive"), (40, "fails")])
def test_a_direction_is_tested_on_other_data_and_says_which(saved, percent, verdict):
    folder = saved(task({"bm25": FLAT, "tabagent": around(percent)}, edition="compact", reason="other tasks"))
    (found,) = findings(folder, BEATS_BM25)
    assert (found["verdict"], found["head"]) == (verdict, "tabagent")
    assert (found["basis"], found["reason"]) == ("compact data, strict protocol", "other tasks")
    assert float(found["value"]) == percent - 50


@pytest.mark.parametrize(("share", "verdict"), [(30, "holds"), (48, "inconclusive"), (70, "fails")])
def test_a_share_is_held_against_the_claims_bound(saved, share, verdict):
    folder = saved(measurement("shap", "shap_share_pct", share, (share - 5, share + 5), slice="family:schema"))
    (found,) = findings(folder, next(claim.says for claim in claims() if claim.study == "shap"))
    assert found["verdict"] == verdict


@pytest.mark.parametrize(
    ("gain", "reason", "verdict"), [(22, "", "holds"), (10, "", "fails"), (10, "a stand-in", "not tested")]
)
def test_headroom_must_reach_its_bound_on_every_policy_of_the_papers(saved, gain, reason, verdict):
    policies = [("appworld", "subagent-routing", 50), ("llmrouterbench", "model-routing", gain)]
    folder = saved(
        *(
            task(
                {"tabagent": [{"gain": value, "room": 1} for value in around(percent)]},
                **{"metrics": ["headroom"], "kind": "policy", "benchmark": benchmark, "name": name, "reason": reason},
            )
            for benchmark, name, percent in [*policies, ("skillsbench", "skill-gating", 30)]
        )
    )
    (found,) = findings(folder, next(claim.says for claim in claims() if "headroom" in claim.paper))
    assert (found["verdict"], float(found["value"])) == (verdict, gain)


def test_the_papers_recipe_under_its_protocol_gives_the_verdict(saved):
    strict = task({"tabagent": around(90), "tabagent-paper": around(60), "bm25": FLAT})
    paper = task({"tabagent": around(90), "tabagent-paper": around(40), "bm25": FLAT}, protocol="paper")
    folder = saved(strict, paper)
    assert [(each["head"], each["basis"], each["verdict"]) for each in findings(folder, BEATS_BM25)][:3] == [
        ("tabagent-paper", "paper data, paper protocol", "fails"),
        ("tabagent-paper", "paper data, strict protocol", "holds"),
        ("tabagent", "paper data, paper protocol", "holds"),
    ]
    # The other that fails is the value: 40 is under the published 80.
    assert "holds 0, fails 2," in (folder / "report.md").read_text()


def test_a_rival_that_did_not_run_cannot_be_beaten_but_one_that_wins_refutes(saved):
    (ahead,) = findings(saved(task({"tabagent": around(60), "dsr-zs": FLAT}, not_run=["dsr-ft"])), BEATS_DENSE)
    assert (ahead["verdict"], ahead["reason"]) == ("not tested", "holds on 1 of 2 cells, and not run: dsr-ft")
    (behind,) = findings(saved(task({"tabagent": around(40), "dsr-zs": FLAT}, not_run=["dsr-ft"])), BEATS_DENSE)
    assert behind["verdict"] == "fails"


def test_a_claim_with_no_figure_says_why(saved):
    folder = saved(task({"tabagent": around(60), "bm25": FLAT}, not_run=["dsr-zs", "dsr-ft"]))
    assert findings(folder, BEATS_DENSE)[0]["reason"] == "not run: add --neural"
    assert "tabagent reproduce tau2" in findings(folder, "On each τ²-bench domain, TabAgent beats BM25.")[0]["reason"]


@pytest.mark.parametrize(("losses", "verdict"), [(15, "inconclusive"), (20, "fails")])
def test_a_tie_fails_on_its_worst_slice_once_that_survives_holm(saved, losses, verdict):
    gmail = [0.5 + (-0.1 if number < losses else 0.1) for number in range(GROUPS)]
    ours = dict.fromkeys(APPS, around(50)) | {"gmail": gmail}
    folder = saved(task({"tabagent": ours, "bm25": FLAT}, **SHORTLISTING, slices=APPS))
    (found,) = findings(folder, "On each AppWorld app, TabAgent leads or ties BM25.")
    assert (found["verdict"], found["cell"]) == (verdict, "Δ P@R, gmail")


@pytest.mark.parametrize(("runs", "verdict"), [(60, "holds"), (300, "fails")])
def test_lower_can_be_what_is_claimed(saved, runs, verdict):
    folder = saved(measurement("data-efficiency", "trajectories_to_90_pct", runs, (runs - 9, runs + 9)))
    assert rows(folder / "scorecard.csv")[0]["verdict"] == verdict


@pytest.mark.parametrize(("interval", "verdict"), [((-9, -1), "holds"), ((-9, 1), "inconclusive"), ((1, 9), "fails")])
def test_a_loss_can_be_what_is_claimed(saved, interval, verdict):
    where = {"benchmark": "tau2", "slice": "own-agent-mean", "method": "tabagent-hashed-names-minus-tabagent"}
    folder = saved(measurement("renamed-tools", "p_at_r_delta", sum(interval) / 2, interval, **where))
    assert findings(folder, "Renaming the tools lowers the head's quality.")[0]["verdict"] == verdict


@pytest.mark.parametrize(("seconds", "verdict"), [(0.5, "holds"), (7.25, "inconclusive"), (9.5, "fails")])
def test_a_claim_can_subtract_two_cells(saved, seconds, verdict):
    ours = measurement("cost", "latency_s", seconds, (seconds - 0.5, seconds + 0.5))
    folder = saved(ours, measurement("cost", "latency_s", 7.5, method="gpt-5.4"))
    (found,) = rows(folder / "scorecard.csv", metric="latency_s_delta")
    assert (found["verdict"], float(found["value"])) == (verdict, seconds - 7.5)


def test_two_plain_figures_get_no_made_up_interval(saved):
    folder = saved(measurement("cost", "cost_usd", 0.002), measurement("cost", "cost_usd", 0.052, method="gpt-5.4"))
    (found,) = rows(folder / "scorecard.csv", metric="cost_usd_delta")
    assert (found["verdict"], found["value"], found["ci_low"]) == ("holds", "-0.05", "")


def test_own_data_has_no_scorecard(saved):
    folder = saved(task({"tabagent": around(60), "bm25": FLAT}, benchmark="tickets"))
    assert not (folder / "scorecard.csv").exists()
    assert "Scorecard" not in (folder / "report.html").read_text()


def test_every_claim_about_a_value_names_cells_that_the_paper_has():
    for claim in (each for each in claims() if each.test in ("reaches", "stays-under") and each.bound is None):
        (cells,) = claim.cells
        for head, *names in product(claim.heads, *(cells.get(field, ["all"]) for field in Key._fields)):
            key = Key(*(name.format(M=head) for name in names))
            assert key in published_for_ours(sources_of(claim.study) if claim.study else None).set_index(KEY).index
