import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest
import xlsxwriter

import tabagent_cli
from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.decisions import Kind
from tabagent_cli.extraction import Columns, Options, extract_set
from tests.log_files import write_lines

HEADER = ["request", "choice", "reward", "cost"]
ROWS = [
    ["Add, café", "small", 0.5, 1],
    ["Add, café", "large", 1, 9],
    ["Prove it", "small", 0, 1],
    ["Prove it", "large", 0.75, 8],
]
POLICY = [
    ("Add, café", {"small": 0.5, "large": 1}, {"small": 1, "large": 9}),
    ("Prove it", {"small": 0, "large": 0.75}, {"small": 1, "large": 8}),
]
LONG = 'request,choice,reward,cost\n"Add, café",small,0.5,1\n'
LONG += '"Add, café",large,1,9\nProve it,small,0,1\nProve it,large,0.75,8\n'
WIDE = "Prompt,reward_small,large reward,cost_small,cost_large\n"
WIDE += '"Add, café",50%,TRUE,$1,$9\nProve it,no,0.75,1,8\n'
EUROPEAN = (
    "Routing, 2025\r\n;;;\r\n Request ;CHOICE;Reward;Cost\r\nAdd, café;small;0,5;1\r\n\r\n"
    "Add, café;large;1;9\r\nProve it;Small. ;0;1\r\nProve\u00a0it.;large;0,75;8;\r\n"
)


def policy(decision_set):
    assert decision_set.kind is Kind.POLICY
    return [(decision.context["request"], decision.rewards, decision.costs) for decision in decision_set.decisions]


@pytest.fixture
def table(tmp_path, extracted):
    def read(text, saved_as="utf-8", success=None, **columns):
        (tmp_path / "table").write_bytes(text.encode(saved_as))
        return extracted(tmp_path / "table", columns=Columns(**columns), success=success)

    return read


@pytest.mark.parametrize("saved_as", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [LONG, EUROPEAN, EUROPEAN.replace(";", "\t"), WIDE], ids=range(4))
def test_long_and_wide_tables_give_one_policy(table, text, saved_as):
    assert policy(table(text, saved_as)[1]) == POLICY


def test_parquet_json_and_workbooks_too(extracted, tmp_path):
    records = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), tmp_path / "a")
    with xlsxwriter.Workbook(tmp_path / "b") as workbook:
        workbook.add_worksheet().write(0, 0, "Notes")
        sheet = workbook.add_worksheet()
        sheet.merge_range(3, 1, 4, 1, "")
        for number, row in enumerate([HEADER, ROWS[0], [None, *ROWS[1][1:]], *ROWS[2:]], 2):
            sheet.write_row(number, 1, row)
    for path in (tmp_path / "a", tmp_path / "b", write_lines(tmp_path / "c", records)):
        assert policy(extracted(path)[1]) == POLICY


def test_named_columns_and_what_is_left_out(table):
    text = "ask,team,who,tier,note\nMail jo@example.com,billing,7,2,solved\nReset it,it,7,1,\n,it,8,1,\nHello,,8,1,\n"
    summary, decision_set = table(text, request="Ask", choice=["team"], group="who", context=["tier"])
    assert [(one.context, one.chosen, one.group) for one in decision_set.decisions] == [
        ({"request": "Mail [EMAIL]", "tier": 2}, ("billing",), "7"),
        ({"request": "Reset it", "tier": 1}, ("it",), "7"),
    ]
    assert summary.skipped == {"rows with no request": 1, "rows with no choice": 1}
    used = "Columns used: request 'ask'; choice 'team'; context 'tier'; group 'who'. Columns left out: note."
    assert summary.notes[-1].startswith(used)


def test_a_label_wins_over_the_model_that_gave_it(table):
    assert table("text,intent,model\nx,refund,gpt\n")[1].ids == ("refund",)


def test_markers_of_a_missing_value_can_be_labels(table):
    labels = ["NA", "", "null", "#N/A", *["EMEA", "N/A"] * 4]
    summary, decision_set = table("request,label\n" + "".join(f"ask {n},{label}\n" for n, label in enumerate(labels)))
    assert decision_set.ids == ("EMEA", "N/A", "NA")
    assert summary.skipped == {"rows with no choice": 3}


def test_numbers_read_alike_as_context_and_for_success(table):
    text = "text;label;sum;zip;rating\na;x;1.234,50 €;01234;4,5\nb;y;12%;10115;5\nc;y;n/a;10115;4,25\nd;y;1;10115;2,5\n"
    decisions = table(text, context=["sum", "zip"], success="rating > 4")[1].decisions
    assert [(one.context["sum"], one.context["zip"]) for one in decisions] == [
        (1234.5, "01234"),
        (0.12, 10115),
        (None, 10115),
    ]


def test_an_accountants_negatives_and_a_header_in_capitals(table):
    _, decision_set = table(
        "text,label,sum,RATING\na,x,($3),5\nb,y,2.5-,5\nc,y,1,1\n", context=["sum"], success="rating > 4"
    )
    assert [decision.context["sum"] for decision in decision_set.decisions] == [-3, -2.5]


def test_a_data_frame_gives_the_set_that_its_file_does(table):
    assert extract_set(pd.DataFrame(ROWS, columns=HEADER))[0] == table(LONG)[1]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("id,request,choice\n1,one,a\n1,one,b\n2,two,b\n", {}),
        ('request,choice\none,"[""a"", ""b""]"\ntwo,b\n', {}),
        ("request,a,b\none,1,x\ntwo,0,yes\n", {"choice": ["a", "b"]}),
        ("request,choice,reward\none,\"['a', 'b']\",1\ntwo,b,1\nthree,a,0\n", {}),
        ("id,request,choice,score\n1,one,a,4\n1,one,b,5\n2,two,a,1\n2,two,b,5\n", {"success": "score > 3"}),
    ],
)
def test_ways_to_write_several_choices(table, text, options):
    assert [decision.chosen for decision in table(text, **options)[1].decisions] == [("a", "b"), ("b",)]


def test_another_encoding_has_to_be_named(table):
    with pytest.raises(TabAgentError, match=r"table, line 2: not UTF-8 text; .*--encoding"):
        table(LONG, "cp1252")
    assert policy(table(LONG, "cp1252", encoding="cp1252")[1]) == POLICY


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("ask,team\nx,y\n", {}, r"line 1: no column is named 'request'.*\(the columns are ask, team\)"),
        ("request,team\nx,y\n", {"choice": ["teem"]}, "no column 'teem'; did you mean 'team'"),
        ("request,choice,Choice\nx,y,z\n", {}, "line 1: two columns are named 'choice'"),
        ("request,choice\nx, and y,z\n", {}, "line 2: more cells than the header"),
        ('request,choice\nx,y\n"x,y\nx,y\n', {}, "line 3: a quote opens here and never closes"),
        ("request;choice;reward\nx;y;1,234\n", {}, "line 2: '1,234' in 'reward' could have a decimal comma"),
        ("request,choice,reward\nx,y,high\n", {}, "line 2: the column 'reward' should hold a number"),
        (
            "text,question,label\nx,y,z\n",
            {},
            "'question' and 'text' could each be the request; name one with --request",
        ),
        ("text,intent,tool\nx,y,z\n", {}, "'tool' and 'intent' could each be the choice"),
        ("text,dept,model\n" + "a,it,m\nb,hr,m\n" * 2, {}, "'model' and 'dept' could each be the choice"),
        ("text,label,Group\n" + "".join(f"{n},a,sales\n" for n in range(20)), {}, "'Group' has only 1 values"),
        ("text,label,score\nx,a,1\ny,b,0.9\n", {}, "'score' goes from 0.9 to 1, so it does not say which rows"),
        ("text,label,reward\nx,a,1\ny,b,5\n", {}, "'reward' goes from 1 to 5"),
        ("text;label;sum\nx;a;1.234\ny;b;0,5\n", {"context": ["sum"]}, "'1.234' in 'sum' could have a decimal comma"),
        ("request,choice\n", {}, "line 1: there is no row below this header"),
        ('// mine\n{"a": 1, "b": 2}', {}, "line 1: JSON cannot have a comment"),
        ("PK\x03\x04 broken", {}, "is not an Excel workbook"),
        ("PAR1 broken", {}, "Parquet data is damaged"),
    ],
)
def test_a_bad_table_is_explained(table, text, columns, message):
    with pytest.raises(TabAgentError, match=message):
        table(text, **columns)


@pytest.mark.parametrize("damage", [lambda whole: whole[:-20], lambda whole: whole[:4] + b"\xff" * 40 + whole[44:]])
def test_damaged_parquet_gives_one_message(extracted, tmp_path, capfd, damage):
    path = tmp_path / "table"
    pyarrow.parquet.write_table(pyarrow.table({"request": ["Add it"], "choice": ["small"]}), path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(TabAgentError, match="table: the Parquet data is damaged"):
        extracted(path)
    assert not capfd.readouterr().err


@pytest.mark.parametrize(("column", "placeholder"), [("phone", "[PHONE]"), ("api_key", "[SECRET]")])
def test_a_group_is_masked_by_the_name_of_its_column(tmp_path, extracted, column, placeholder):
    (tmp_path / "t").write_text(f"prompt,label,{column}\nhi,a,4155552671\nyo,b,4155552671\nhey,b,4155552672")
    first, second, third = (
        each.group for each in extracted(tmp_path / "t", columns=Columns(group=column))[1].decisions
    )
    assert first == second != third
    assert first.startswith(placeholder)


@pytest.mark.parametrize(("column", "message"), [("label", "holds the answer"), ("request", "rename that column")])
def test_a_column_that_cannot_be_context_is_refused(tmp_path, extracted, column, message):
    (tmp_path / "t").write_text("prompt,label,request\nhi,a,r1")
    with pytest.raises(TabAgentError, match=message):
        extracted(tmp_path / "t", columns=Columns("prompt", ["label"], context=[column]))


def labels_of(rows, **columns):
    return [each.chosen[0] for each in extract_set(rows, options=Options(columns=Columns(**columns)))[0].decisions]


def test_a_hash_tag_is_a_label_and_a_spreadsheets_error_is_none():
    assert labels_of([{"text": "Hi", "label": label} for label in ("#SALES", "#N/A", "#DIV/0!")]) == ["#SALES"]


@pytest.mark.parametrize("other", [{"role": "user"}, {"messages": "3"}, {"run_type": "batch"}])
def test_a_table_whose_columns_are_named_is_never_taken_for_a_log(other):
    rows = pd.DataFrame([{"content": "Refund me", "team": "billing", **other}])
    assert labels_of(rows, request="content", choice="team") == ["billing"]


def test_a_column_of_corrected_answers_is_never_passed_over():
    assert labels_of([{"request": "Refund me", "Correct tool": "refund"}]) == ["refund"]
    with pytest.raises(TabAgentError, match="'choice' and 'correct_choice' could each be the choice"):
        labels_of([{"request": "Refund me", "choice": "track", "correct_choice": "refund"}])


@pytest.mark.filterwarnings("ignore")
def test_candidates_given_with_a_table_in_memory_keep_their_attributes():
    rows = [{"request": "Where is it?", "label": "track"}, {"request": "Money back", "label": "refund"}]
    candidates = [{"id": "refund", "description": "Pay back.", "app": "billing"}, {"id": "track", "app": "post"}]
    seen = tabagent_cli.evaluate(rows, "chance", folds=2, candidates=candidates).validation.decision_set
    assert [each.model_dump(exclude_defaults=True) for each in seen.candidates] == candidates


def test_a_row_of_totals_is_no_request(extracted, tmp_path):
    (tmp_path / "t.csv").write_text("prompt,reward_a,reward_b\nAdd up,1,0\nTotal of my bill,0,1\nTotal,1,1\n")
    summary, decision_set = extracted(tmp_path / "t.csv")
    assert [each.context["request"] for each in decision_set.decisions] == ["Add up", "Total of my bill"]
    assert summary.skipped == {"rows of totals": 1}


def test_a_context_column_has_one_key_however_the_files_spell_it(extracted, tmp_path):
    (tmp_path / "a.csv").write_text("request,label,plan\nWhere is it?,track,free\n")
    (tmp_path / "b.csv").write_text("Request,Label,Plan\nMoney back,refund,paid\n")
    _, decision_set = extracted(tmp_path / "a.csv", tmp_path / "b.csv", columns=Columns(context="plan"))
    assert [each.context["plan"] for each in decision_set.decisions] == ["free", "paid"]
