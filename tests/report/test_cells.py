import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tabagent_cli.evaluation.results import QUOTED
from tabagent_cli.evaluation.statistics import BootstrapSettings, Interval
from tabagent_cli.report.cells import summarise, written
from tests.report.stored import APPS, GROUPS, SHORTLISTING, around, measurement, row, rows, task

TOPS = {"strong": 1, "middling": 0.5, "weak": 0.3}


def test_cells_has_the_columns_of_the_contract(saved):
    lines = (saved(task({"bm25": [0.65] * GROUPS})) / "cells.csv").read_text().splitlines()
    assert lines == [
        "benchmark,edition,protocol,decision,slice,method,model,metric,value,ci_low,ci_high,"
        "n_decisions,n_groups,paper_value,comparable,verdict,reason",
        "skillsbench,paper,strict,skill-selection,all,bm25,bm25 model,p_at_r,65,65,65,20,20,65,true,matches,",
    ]


@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        (around(75), "above"),
        (around(66), "matches"),
        (around(55), "below"),
        (around(65.4, spread=0), "matches"),
        (around(65.6, spread=0), "above"),
    ],
)
def test_a_comparable_cell_is_judged_by_its_interval_and_the_papers_rounding(saved, values, verdict):
    cell = row(saved(task({"bm25": values})) / "cells.csv")
    assert (cell["comparable"], cell["verdict"], cell["reason"]) == ("true", verdict, "")


@pytest.mark.parametrize(
    ("groups", "p_value", "verdict", "low"), [(5, 1 / 16, "no clear difference", ""), (6, 1 / 32, "above", "25")]
)
def test_a_handful_of_groups_shows_no_difference_even_if_they_all_agree(saved, groups, p_value, verdict, low):
    few = task({"bm25": around(50), "chance": around(25)})
    del few.decisions[groups:]
    found = row(saved(few) / "comparisons.csv")
    assert (float(found["p_value"]), found["verdict"], found["ci_low"]) == (p_value, verdict, low)


def test_another_protocol_a_caveat_and_a_missing_cell_each_prevent_a_verdict(saved):
    values = {"bm25": around(65), "dsr-zs": around(51), "popularity": around(9)}
    cells = saved(task(values, caveats={"dsr-zs": "another encoder"}, not_run=["dsr-ft"])) / "cells.csv"
    assert [(each["paper_value"], each["comparable"], each["verdict"], each["reason"]) for each in rows(cells)] == [
        ("65", "true", "matches", ""),
        ("51", "false", "not comparable", "dsr-zs: another encoder"),
        ("", "false", "not comparable", "the paper has no such cell"),
        ("74", "false", "not run", "add --neural"),
    ]
    assert row(cells, method="dsr-ft")["value"] == ""
    other = row(saved(task(values, reason="other folds")) / "cells.csv", method="bm25")
    assert (other["paper_value"], other["verdict"], other["reason"]) == ("65", "not comparable", "other folds")


def test_a_caveat_about_a_method_shows_also_where_the_data_differs(saved):
    values = {"tabagent-paper": around(80), "bm25": around(65)}
    folder = saved(task(values, reason="other tasks", caveats={"bm25": "another tokenizer"}))
    both = "other tasks; bm25: another tokenizer"
    assert [cell["reason"] for cell in rows(folder / "cells.csv")] == ["other tasks", both]
    assert row(folder / "scorecard.csv", topic="beats BM25 on SkillsBench")["reason"] == both


def test_a_value_on_other_data_gets_its_own_verdict_and_is_not_comparable(saved):
    values = {"bm25": around(65), "dsr-zs": around(40), "dsr-ft": around(90)}
    quoted = measurement("cost", "latency_s", 7.5, method="gpt-5.4", edition="compact", reason=QUOTED)
    cells = rows(saved(task(values, edition="compact", reason="other tasks"), quoted) / "cells.csv")
    assert {cell["comparable"] for cell in cells} == {"false"}
    assert [cell["verdict"] for cell in cells] == [
        "consistent on other data",
        "lower on other data",
        "higher on other data",
        "not comparable",
    ]


def test_paper_values_are_the_newest_and_stand_beside_its_recipe_only(saved):
    values = dict.fromkeys(["tabagent", "tabagent-paper", "tabagent-paper-synth", "dsr-ft"], around(50))
    tau2 = task(values, benchmark="tau2", name="tool-shortlisting", slices=["airline"])
    apps = task(values, **SHORTLISTING, slices=["amazon", "spotify"])
    selection = task(values, benchmark="appworld", name="app-selection", kind="multi-label", metrics=["macro_f1"])
    cells = saved(tau2, apps, selection) / "cells.csv"

    def published(**where):
        return [each["paper_value"] for each in rows(cells, **where)]

    assert published(slice="airline") == ["", "72", "71", "44"]
    assert published(benchmark="tau2", slice="all") == ["", "77", "78", "42"]
    assert published(slice="amazon") == ["", "", "71", "45"]
    assert published(slice="spotify") == ["", "70", "61", "46"]
    assert published(decision="app-selection") == ["", "97", "", "92"]


def test_holm_corrects_over_the_slices_and_leaves_the_whole_alone(saved):
    slightly = [0.5 + (0.1 if number < 15 else -0.1) for number in range(GROUPS)]
    ours = dict.fromkeys(APPS, around(50)) | {"gmail": slightly}
    values = {"tabagent": ours, "bm25": [0.5] * GROUPS, "chance": [0.1] * GROUPS}
    table = saved(task(values, slices=APPS, metrics=["p_at_r", "recall_at_9"])) / "comparisons.csv"
    gmail, whole = (
        row(table, slice=name, method="tabagent", against="bm25", metric="p_at_r") for name in ("gmail", "all")
    )
    assert float(gmail["difference"]) == 5
    assert float(gmail["p_value"]) < 0.05
    assert float(gmail["p_holm"]) == pytest.approx(5 * float(gmail["p_value"]), rel=1e-3)
    assert (gmail["verdict"], gmail["ci_level"], whole["ci_level"]) == ("no clear difference", "99", "95")
    assert float(gmail["ci_low"]) <= 0
    assert whole["p_holm"] == whole["p_value"]
    assert {each["verdict"] for each in rows(table, against="chance")} == {"above"}


@given(st.integers(0, 999), st.sampled_from(["percentile", "bca"]), st.sampled_from([100, 400]))
@settings(max_examples=20)
def test_verdict_interval_and_p_value_always_agree(seed, interval, resamples):
    random = np.random.default_rng(seed)
    parts = "abcdefg"  # So many that 100 resamples cannot reach the corrected level.
    values = {name: {part: random.choice([0, 0, 0.5, 1], GROUPS) * top for part in parts} for name, top in TOPS.items()}
    skewed = task(values, slices=parts)
    skewed.bootstrap = BootstrapSettings(resamples=resamples, interval=interval)
    for each in summarise([skewed], []).comparisons_of(0):
        assert (each.verdict == "above", each.verdict == "below") == (
            each.interval.is_above(),
            each.interval.is_below(),
        )
        assert (each.p_holm < 0.05) == (each.verdict != "no clear difference")


def test_an_end_that_only_just_misses_zero_is_not_written_as_zero():
    assert written("p_at_r_delta", Interval(1.5, 0.03, 3)) == "+1.50 [+0.03, +3.00]"
    assert written("p_at_r_delta", Interval(1.5, 0, 3), 98.75) == "+1.5 [+0.0, +3.0; 98.75%]"


def test_a_decision_that_did_not_run_keeps_its_rows(saved):
    absent = task({"tabagent-paper": around(1)}, reason="no data here").model_copy(
        update={"kind": None, "decisions": []}
    )
    cell = row(saved(absent) / "cells.csv")
    assert (cell["value"], cell["paper_value"], cell["verdict"], cell["reason"]) == (
        "",
        "80",
        "not run",
        "no data here",
    )


def test_study_rows_come_last_and_meet_only_their_own_table_of_the_paper(saved):
    tau2 = {"benchmark": "tau2", "name": "tool-shortlisting"}
    cells = saved(
        task({"tabagent-paper": around(70)}, **tau2, study="renamed-tools"),
        task({"tabagent-paper": around(70)}, **tau2),
        measurement("cost", "latency_s", 0.004),
    )
    assert [(each["protocol"], each["paper_value"], each["verdict"]) for each in rows(cells / "cells.csv")] == [
        ("strict", "77", "below"),
        ("study:renamed-tools", "", "not comparable"),
        ("study:cost", "0.002682", "above"),
    ]
