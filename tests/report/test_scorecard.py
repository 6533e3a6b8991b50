from itertools import product

import pytest

from tabagent_cli.benchmarks.appworld import OTHER_CUGA_RUNS, OTHER_LABELS
from tabagent_cli.report.cells import summarise
from tabagent_cli.report.paper import KEY, Key, claims, published_for
from tabagent_cli.report.scorecard import Scorecard
from tests.report.stored import APPS, GROUPS, SHORTLISTING, around, measurement, results, rows, task

RECIPE = "tabagent-paper"
FLAT = [0.5] * GROUPS
OTHER_DATA = {"edition": "compact", "reason": "other tasks"}


def scored(topic, *records):
    stored = results(*records)
    card = Scorecard(summarise(stored.tasks, stored.measurements))
    (claim,) = (each for each in card.claims if each.verdict.topic == topic)
    return claim


def verdict(topic, *records):
    return scored(topic, *records).verdict


@pytest.mark.parametrize(
    ("percent", "data", "expected"),
    [
        (91, {}, "holds"),
        (80, {}, "fails"),
        (80, OTHER_DATA, "lower on other data"),
        (91, OTHER_DATA, "consistent on other data"),
        (95, OTHER_DATA, "higher on other data"),
        (91, {"caveats": {RECIPE: "another encoder"}}, "inconclusive"),
    ],
)
def test_a_value_holds_or_fails_only_on_the_papers_data(percent, data, expected):
    skills = task({RECIPE: around(percent)}, metrics=["p_at_r", "recall_at_9"], **data)
    found = verdict("SkillsBench P@R and Recall@9", skills)
    assert (found.verdict, found.cell, found.value, found.paper_value) == (expected, "Recall@9", percent, 91)


@pytest.mark.parametrize(
    ("gain", "spread", "expected"),
    [
        (30, 5, "holds"),
        (14, 5, "holds"),
        (5, 5, "smaller than published"),
        (0.3, 5, "fails"),
        (-10, 5, "fails"),
        (5, 40, "inconclusive"),
    ],
)
def test_a_gain_is_weighed_by_its_size_as_well_as_its_direction(gain, spread, expected):
    found = verdict("beats BM25 on SkillsBench", task({"bm25": FLAT, RECIPE: around(50 + gain, spread)}, **OTHER_DATA))
    assert (found.verdict, found.value, found.paper_value) == (expected, pytest.approx(gain), 14.7)
    assert (found.head, found.basis, found.reason) == (RECIPE, "compact data, strict protocol", "other tasks")


@pytest.mark.parametrize(
    ("interval", "expected"),
    [
        ((-30, -15), "holds"),
        ((-1.9, -0.5), "smaller than published"),
        ((-9, 1), "fails"),
        ((1, 9), "fails"),
        ((-30, 1), "inconclusive"),
    ],
)
def test_so_is_a_loss(interval, expected):
    where = {"benchmark": "tau2", "slice": "own-agent-mean", "method": f"{RECIPE}-hashed-names-minus-{RECIPE}"}
    loss = measurement("renamed-tools", "p_at_r_delta", sum(interval) / 2, interval, **where)
    assert verdict("renaming tools hurts", loss).verdict == expected


def test_a_size_that_the_paper_does_not_print_is_the_difference_of_its_cells():
    apps = task({RECIPE: around(50), f"{RECIPE}-synth": around(48)}, **SHORTLISTING, slices=["spotify"])
    found = verdict("synthesis harms on Spotify", apps)
    assert (found.verdict, found.paper_value) == ("smaller than published", 61 - 70)


@pytest.mark.parametrize(
    ("gmail", "expected"),
    [
        ([0.51] * 10 + [0.49] * 10, "holds"),
        ([0.6] * 7 + [0.4] * 13, "inconclusive"),
        ([0.9] * 10 + [0.1] * 10, "inconclusive"),
        ([0.4] * 20, "fails"),
    ],
)
def test_a_tie_must_rule_out_a_real_loss_on_its_worst_slice(gmail, expected):
    ours = dict.fromkeys(APPS, around(60)) | {"gmail": gmail}
    found = verdict("leads or ties BM25 on AppWorld", task({RECIPE: ours, "bm25": FLAT}, **SHORTLISTING, slices=APPS))
    assert (found.verdict, found.cell) == (expected, "Δ P@R, gmail")
    assert (found.ci_high < 0) == (expected == "fails")
    assert found.counts == f"holds for {5 if expected == 'holds' else 4} of 5 apps"


def test_a_claim_over_several_heads_says_for_how_many_it_holds_on_paired_intervals():
    heads = ["catboost", "histgbm", "random-forest", "logistic-regression"]
    values = {name: {"with-card": around(50, 30), "without-card": around(35, 30)} for name in heads}
    values["mlp"] = dict.fromkeys(["with-card", "without-card"], FLAT)
    ablation = task(values, slices=["with-card", "without-card"], study="head-ablation")
    for decision in ablation.decisions:
        decision.group = decision.group.partition("/")[2]
    claim = scored("classical heads need the card", ablation)
    assert (claim.verdict.verdict, claim.verdict.ours) == ("smaller than published", "+15.0 [+15.0, +15.0]")
    assert claim.verdict.counts == "holds for 4 of 5 heads (4 smaller than published)"
    assert claim.cells[-1].verdict == "fails"


@pytest.mark.parametrize(
    ("share", "reason", "expected"),
    [(30, "", "holds"), (48, "", "inconclusive"), (70, OTHER_CUGA_RUNS, "fails"), (30, OTHER_LABELS, "not tested")],
)
def test_a_claim_about_the_agents_thoughts_is_tested_only_on_data_that_has_them(share, reason, expected):
    schema = measurement("shap", "shap_share_pct", share, (share - 5, share + 5), slice="family:schema", reason=reason)
    found = verdict("state and dependency features carry the scores", schema)
    assert (found.verdict, found.value is None) == (expected, expected == "not tested")


@pytest.mark.parametrize(("gain", "expected"), [(22, "holds"), (10, "fails")])
def test_headroom_must_reach_its_bound_on_every_policy_whichever_protocols_it_has(gain, expected):
    policies = [
        ("appworld", "subagent-routing", "paper", 50),
        ("llmrouterbench", "model-routing", "strict", gain),
        ("skillsbench", "skill-gating", "strict", 30),
    ]
    tasks = [
        task(
            {RECIPE: [{"gain": value, "room": 1} for value in around(percent)]},
            **{"metrics": ["headroom"], "kind": "policy", "benchmark": benchmark, "name": name, "protocol": protocol},
        )
        for benchmark, name, protocol, percent in policies
    ]
    found = verdict("routing closes 22% of the headroom", *tasks)
    assert (found.verdict, found.value) == (expected, gain)


def test_a_claim_has_one_row_for_the_recipe_and_our_head_is_among_the_details(saved):
    strict = task({"tabagent": around(90), RECIPE: around(65), "bm25": FLAT})
    paper = task({"tabagent": around(90), RECIPE: around(40), "bm25": FLAT}, protocol="paper")
    folder = saved(strict, paper)
    assert sorted(row["claim"] for row in rows(folder / "scorecard.csv")) == sorted(claim.says for claim in claims())
    found = [row for name in ("scorecard", "findings") for row in rows(folder / f"{name}.csv")]
    assert [(row["head"], row["basis"], row["verdict"]) for row in found if "BM25 on Skills" in row["topic"]] == [
        (RECIPE, "paper data, paper protocol", "fails"),
        (RECIPE, "paper data, strict protocol", "holds"),
        ("tabagent", "paper data, paper protocol", "holds"),
        ("tabagent", "paper data, strict protocol", "holds"),
    ]
    assert rows(folder / "scorecard.csv", topic="beats BM25 on SkillsBench")[0]["if_strict"] == "holds"
    above, folded = (folder / "report.md").read_text().split("<details>")
    assert above.count("On SkillsBench, TabAgent beats BM25.") == folded.count("| tabagent-paper | paper data, s") - 1


def test_a_baseline_that_ran_under_the_strict_protocol_alone_does_not_complete_the_papers():
    strict = task({RECIPE: around(60), "dsr-zs": FLAT, "dsr-ft": FLAT})
    paper = task({RECIPE: around(80), "dsr-zs": FLAT}, protocol="paper")
    found = verdict("beats dense retrieval on SkillsBench", strict, paper)
    assert (found.verdict, found.counts) == ("inconclusive", "holds for 1 of 2 retrievers; not run: dsr-ft")
    assert (found.basis, found.if_strict) == ("paper data, paper protocol", "smaller than published")


def test_cells_that_were_not_run_under_the_strict_protocol_are_no_verdict_on_it():
    strict = task({RECIPE: around(90), "dsr-zs": FLAT})
    paper = task({RECIPE: around(90), "dsr-zs": FLAT, "dsr-ft": FLAT}, protocol="paper")
    found = verdict("beats dense retrieval on SkillsBench", strict, paper)
    assert (found.verdict, found.if_strict) == ("holds", "")


@pytest.mark.parametrize(
    ("gap", "expected"), [((-1.4, -2.3, -0.5), "holds"), ((-3, -5, -1), "holds"), ((-9, -12, -6), "fails")]
)
def test_transfer_is_judged_by_the_loss_on_another_agent_and_names_its_protocol(gap, expected):
    where = {"benchmark": "tau2", "slice": "cross-minus-own", "method": RECIPE, "protocol": "strict"}
    stored = measurement("transfer", "p_at_r_delta", gap[0], gap[1:], **where)
    found = verdict("change in P@R on another agent", stored)
    assert (found.verdict, found.basis) == (expected, "paper data, transfer study, strict protocol")


def test_our_head_never_stands_in_for_the_recipe():
    claim = scored("beats BM25 on SkillsBench", task({"tabagent": around(90), "bm25": FLAT}))
    assert (claim.verdict.verdict, claim.verdict.value) == ("not tested", None)
    assert claim.verdict.reason.startswith("these results lack tabagent-paper")
    assert [(each.head, each.verdict, each.paper_value) for each in claim.others] == [("tabagent", "holds", None)]


def test_a_rival_that_did_not_run_cannot_be_beaten_but_one_that_wins_refutes():
    topic = "beats dense retrieval on SkillsBench"
    ahead = verdict(topic, task({RECIPE: around(80), "dsr-zs": FLAT}, not_run=["dsr-ft"]))
    assert (ahead.verdict, ahead.ours, ahead.counts) == (
        "inconclusive",
        "",
        "holds for 1 of 2 retrievers; not run: dsr-ft",
    )
    assert verdict(topic, task({RECIPE: around(40), "dsr-zs": FLAT}, not_run=["dsr-ft"])).verdict == "fails"


def test_a_claim_with_no_figure_says_why():
    skills = task({RECIPE: around(60), "bm25": FLAT}, not_run=["dsr-zs", "dsr-ft"])
    assert verdict("beats dense retrieval on SkillsBench", skills).reason == "not run: add --neural"
    assert "tabagent reproduce tau2" in verdict("beats BM25 on τ²", skills).reason


@pytest.mark.parametrize(("runs", "expected"), [(60, "holds"), (300, "fails")])
def test_lower_can_be_what_is_claimed(runs, expected):
    needed = measurement("data-efficiency", "trajectories_to_90_pct", runs, (runs - 9, runs + 9))
    assert verdict("runs needed for 90% of its quality", needed).verdict == expected


@pytest.mark.parametrize(("cost", "expected"), [(0.002, "holds"), (0.06, "fails")])
def test_two_plain_figures_are_subtracted_and_get_no_made_up_interval(cost, expected):
    costs = measurement("cost", "cost_usd", cost), measurement("cost", "cost_usd", 0.052, method="gpt-5.4")
    found = verdict("cheaper than the LLM", *costs)
    assert (found.verdict, found.value, found.ci_low) == (expected, cost - 0.052, None)


def test_own_data_has_no_scorecard(saved):
    folder = saved(task({"tabagent": around(60), "bm25": FLAT}, benchmark="tickets"))
    assert not (folder / "scorecard.csv").exists()
    assert not (folder / "figures").exists()
    assert "Scorecard" not in (folder / "report.html").read_text()


def test_every_claim_about_a_value_names_cells_that_the_paper_has():
    for claim in (each for each in claims() if each.test in ("reaches", "stays-under") and each.bound is None):
        (cells,) = claim.cells
        for head, *names in product(claim.heads, *(cells.get(field, ["all"]) for field in KEY)):
            assert Key(*(name.format(M=head) for name in names)) in published_for(claim.study).set_index(KEY).index


@pytest.mark.parametrize(("method", "is_said"), [("tabagent", True), (RECIPE, False)])
def test_results_without_the_papers_recipe_say_why_no_claim_was_tested(method, is_said):
    stored = results(task({"bm25": FLAT, method: around(80)}, **OTHER_DATA))
    card = Scorecard(summarise(stored.tasks, stored.measurements))
    for table in (card.brief_table(), card.table()):
        assert ("without --quick" in table.notes[0]) is is_said
