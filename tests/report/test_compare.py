import json

import pytest

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.report.paired import compare_folders
from tests.report.stored import around, task

BEFORE = task({"tabagent": around(50, 30), "bm25": around(20)})


def test_differences_are_paired_by_id(saved, tabagent):
    after = task({"tabagent": around(52, 30), "bm25": around(20)})
    after.decisions.reverse()
    a, b = saved(after, task({"bm25": around(5)}, name="other")), saved(BEFORE)
    printed = json.loads(tabagent("compare", a, b, "--json").stdout)
    keys = "method", "a", "b", "difference", "ci_low", "ci_high", "verdict"
    assert [[row[key] for key in keys] for row in printed["differences"]] == [
        ["tabagent", 52, 50, 2, 2, 2, "above"],
        ["bm25", 20, 20, 0, 0, 0, "no clear difference"],
    ]
    assert printed["notes"][1:] == ["Only in A: skillsbench: other (paper data, strict protocol)."]
    assert "-2.0 [-2.0, -2.0]" in tabagent("compare", b, a).stdout


def test_folders_with_no_method_in_common_compare_each_with_each(saved):
    found = compare_folders(saved(task({"dsr-zs": around(30)}, benchmark="a copy")), saved(BEFORE))
    assert [(row.against, row.difference) for row in found.differences] == [("tabagent", -20), ("bm25", 10)]


def test_other_folds_are_pointed_out(saved):
    other = BEFORE.model_copy(deep=True)
    other.decisions[0].fold += 1
    assert "folds differ" in compare_folders(saved(other), saved(BEFORE)).notes[1]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (BEFORE.model_copy(update={"data_sha256": "def"}), "the data differs: .* def against .* abc"),
        (BEFORE.model_copy(update={"decisions": BEFORE.decisions[1:]}), "1 decisions are in only one.*None/0"),
        (BEFORE.model_copy(update={"kind": "multi-label"}), "multi-label decision in one"),
        (BEFORE.model_copy(update={"name": "other"}), "share no decision.*Only in A.*Only in B"),
        (task({"bm25": around(20)}, metrics=["recall_at_9"]), "No metric in common"),
    ],
)
def test_what_cannot_be_paired_is_refused(saved, other, message):
    with pytest.raises(TabAgentError, match=f"cannot be paired: .*{message}"):
        compare_folders(saved(other.model_validate(other.model_dump(warnings=False))), saved(BEFORE))
