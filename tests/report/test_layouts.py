import re
from xml.etree import ElementTree

import pytest

from tabagent_cli.evaluation.results import REPORTS
from tabagent_cli.report.paper import published, table_specs
from tests.report.stored import APPS, SHORTLISTING, around, contents, measurement, row, rows, task

METRICS = "p_at_r", "recall_at_7", "recall_at_9"


def lines(folder, name):
    return (folder / "tables" / name).read_text().splitlines()


def test_a_table_has_intervals_keeps_our_head_apart_and_lists_what_it_leaves_out(saved):
    bm25 = {app: around(10 * number, 0) for number, app in enumerate(APPS, 1)}
    values = {"tabagent": around(90, 0), "bm25": bm25, "tabagent-paper-synth": around(60, 0)}
    folder = saved(task(values, **SHORTLISTING, slices=APPS[:4], metrics=METRICS, reason="other runs"))
    markdown = lines(folder, "v1-table-1.md")
    assert markdown[2] == "| Metric | Method | amazon | gmail | phone | simple_note |"
    assert markdown[4].startswith("| P@R | bm25 | 10.0 [10.0, 10.0] (28) | 20.0 [20.0, 20.0] (19) |")
    assert markdown[6].startswith("|  | Our head: tabagent | 90.0 [90.0, 90.0] | 90.0")
    assert "Not run here, and left out: dsr-zs; dsr-ft; dsr-ft-synth; llama-3.2-1b; spotify." in markdown
    assert markdown[-1].endswith("(paper data, strict protocol). Not comparable: other runs.")
    numbers = row(folder / "tables/v1-table-1.csv", metric="recall_at_9", method="bm25")
    assert (numbers["gmail value"], numbers["gmail paper_value"]) == ("20", "58")
    markdown = lines(folder, "v2-table-1.md")
    assert markdown[2] == "| Slice | tabagent-paper-synth | bm25 | Our head: tabagent |"
    assert markdown[4] == "| amazon | 60.0 [60.0, 60.0] (71) | 10.0 [10.0, 10.0] | 90.0 [90.0, 90.0] |"


def test_the_figure_has_each_published_value_against_ours(saved):
    folder = saved(task({"tabagent": around(90), "tabagent-paper": around(50, 0), "bm25": around(65, 0)}))
    figure = ElementTree.parse(folder / "figures/published-against-ours.svg")
    points = {each.findtext("{*}title"): each.find("{*}circle").attrib for each in figure.findall(".//{*}title/..")}
    assert {title: (float(at["cx"]) / 1.7, 100 - float(at["cy"]) / 1.7) for title, at in points.items()} == {
        "tabagent-paper, all, P@R: 50.0 [50.0, 50.0] against 80; below": (80, 50),
        "bm25, all, P@R: 65.0 [65.0, 65.0] against 65; matches": (65, 65),
    }
    assert "<svg" in (folder / "report.html").read_text()


def test_each_table_is_judged_against_its_own_version(saved):
    selection = {"benchmark": "appworld", "name": "app-selection", "kind": "multi-label", "metrics": ["macro_f1"]}
    folder = saved(task({"dsr-ft": around(92, 0)}, **selection))
    assert "(90.13, above)" in (folder / "tables/v1-table-13.md").read_text()
    assert "92.0 [92.0, 92.0] (92, matches)" in (folder / "tables/v2-table-1.md").read_text()


def test_table_13_of_v1_has_auc_and_accuracy(saved):
    selection = {"benchmark": "appworld", "name": "app-selection", "kind": "multi-label"}
    folder = saved(task({"tabagent-paper": around(99, 0)}, **selection, metrics=["accuracy", "auc"]))
    assert lines(folder, "v1-table-13.md")[2:5:2] == [
        "| Method | AUC | Accuracy |",
        "| tabagent-paper | 99.0 [99.0, 99.0] (99.45, matches) | 99.0 [99.0, 99.0] (98.63, matches) |",
    ]


def test_the_significance_grid_marks_gains_and_not_losses(saved):
    ours = dict.fromkeys(APPS, around(50)) | {"gmail": around(70), "phone": around(30)}
    folder = saved(task({"dsr-ft-synth": around(50, 0), "tabagent-paper-synth": ours}, **SHORTLISTING, slices=APPS))
    assert lines(folder, "v1-table-7.md")[4].endswith("| no (no) | yes (yes) | no (no) | no (no) | no (no) |")
    assert re.search(r"\| \+20\.0 \[.*\] \(10\.3, above\) \|$", lines(folder, "v1-table-9.md")[5])


def test_the_papers_tables_show_its_protocol_and_the_report_what_that_adds(saved):
    folder = saved(task({"bm25": around(50)}), task({"bm25": around(57)}, protocol="paper"))
    assert row(folder / "tables/v2-table-1.csv", decision="skill-selection", metric="p_at_r")["bm25 value"] == "57"
    assert "| all | bm25 | 57.0 | 50.0 | +7.0 [+7.0, +7.0] |" in (folder / "report.md").read_text()
    assert not (folder / "tables/v1-table-1.md").exists()


def test_a_curve_is_in_the_order_of_its_numbers(saved):
    folder = saved(task({"tabagent": around(90)}, slices=["k-10", "k-100", "k-3"], study="overload"))
    curve = [each["slice"] for each in rows(folder / "tables/v2-figure-2.csv") if each["tabagent value"]]
    assert curve == ["k-3", "k-10", "k-100"]
    assert "data:image/png" in (folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("records", "name"),
    [
        ([task({"tabagent-trained-on-a": around(70)}, slices=["aa", "b"], study="transfer")], "v2-table-2"),
        ([measurement("cost", "latency_s", 0.01), measurement("cost", "p_at_r", 60)], "v2-figure-4"),
        ([measurement("calibration", "risk_pct", 9, slice="coverage-10")], "study-risk-coverage"),
        ([measurement("data-efficiency", "p_at_r", 9, (5, 12), slice="a/n-4")], "study-data-efficiency"),
    ],
)
def test_each_kind_of_chart_is_drawn(saved, records, name):
    assert {f"figures/{name}.png", f"figures/{name}.pdf", f"tables/{name}.csv"} < set(contents(saved(*records)))


def test_a_study_that_did_not_run_says_why(saved):
    folder = saved(measurement("in-the-loop", "", None, method="", reason="give two folders of outcomes"))
    assert "Not run (in-the-loop: appworld): give two folders of outcomes." in (folder / "report.md").read_text()


def test_every_layout_names_tables_of_the_paper_and_files_of_a_results_folder(tmp_path):
    for name, layout in table_specs().layouts.items():
        assert all(len(published([source])) for source in layout.sources), name
        for path in [f"tables/{name}.md"] * layout.table + [f"figures/{name}.png"] * bool(layout.chart):
            assert any((tmp_path / path).match(pattern) for pattern in REPORTS), path
