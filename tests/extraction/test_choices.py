"""Decisions inside a call's arguments, and corrections of what an agent chose."""

import pytest

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.extraction import Options, extract_set
from tabagent_cli.extraction.choices import next_query
from tabagent_cli.extraction.survey import survey
from tabagent_cli.traces.messages import events_of
from tests.log_files import calling, chat_run, write_lines

TEAMS = {"type": "object", "properties": {"team": {"anyOf": [{"$ref": "#/$defs/Team"}, {"type": "null"}]}}}
ROUTE = [{"name": "desk.route", "parameters": TEAMS | {"$defs": {"Team": {"enum": ["billing", "parcels", "legal"]}}}}]


def shown(decision_set):
    return [(decision.context["request"], *decision.chosen) for decision in decision_set.decisions]


def test_an_arguments_value_is_the_choice_and_its_enum_the_catalog():
    run = calling("Charged twice", "desk.route", {"team": "parcels"}, {"note": "x"}, {"team": "billing"}, tools=ROUTE)
    decision_set, _ = extract_set([run], "argument:desk.route.team")
    assert decision_set.ids == ("billing", "legal", "parcels")
    first, second = decision_set.decisions
    assert (first.chosen, second.history, second.chosen) == (("parcels",), ("parcels",), ("billing",))
    live = next_query("argument:desk.route.team", events_of(run["messages"][:5]))
    assert (live.context, live.history) == (second.context, ["parcels"])


def test_a_gateways_two_arguments_name_a_tool_of_the_catalog():
    catalog = [{"name": f"{server}__search", "description": f"Search the {server}."} for server in ("crm", "wiki")]
    run = calling("Holiday rules", "execute", {"server": "wiki", "tool": "search"})
    decision_set, _ = extract_set([run], "argument:execute.server+tool", Options(catalog=catalog))
    assert [tool.description for tool in decision_set.candidates] == ["Search the crm.", "Search the wiki."]
    assert shown(decision_set) == [("Holiday rules", "wiki__search")]


@pytest.mark.parametrize(
    ("decision", "message"),
    [
        ("argument:route", "expected argument:TOOL.FIELD"),
        ("argument:route.teem", "`tabagent scan` lists the arguments"),
    ],
)
def test_a_wrong_argument_is_explained(decision, message):
    with pytest.raises(TabAgentError, match=message):
        extract_set([calling("Hi", "route", {"team": "a"})], decision)


def test_choices_in_arguments_are_found_and_data_is_not(tmp_path):
    def run(number):
        city, skill = ("Oslo", "Rome")[number % 2], ("pdf", "slides", "sheets")[number % 3]
        given = {"name": skill, "order": f"W100{number % 2}", "note": "n" * number}
        return [
            calling(f"Make a {skill} {number}", "Skill", given),
            calling(f"{city} {number}?", "weather", {"city": city}),
        ]

    _, found = survey([write_lines(tmp_path / "log", [one for number in range(12) for one in run(number)])], Options())
    assert list(found) == ["next-tool", "task-tools", "argument:Skill.name"]
    assert found["argument:Skill.name"].sample.ids == ("pdf", "sheets", "slides")


def test_livemcpbench_as_logged(mirror):
    logs = mirror / "icip-cas/LiveMCPBench"
    options = Options(catalog=logs / "direct/tools.json", all_runs=True)
    decision_set, summary = extract_set(
        logs / "baseline/annotation", "argument:execute-tool.server_name+tool_name", options
    )
    listed = {tool.id for tool in options.read_catalog()}
    real = [decision.chosen for decision in decision_set.decisions if decision.chosen[0] in listed]
    assert (summary.runs, len(real), len(set(real))) == (95, 528, 123)


RUNS = [
    chat_run("Where is it?", "track"),
    chat_run("Money back", "track", "cancel"),
    chat_run("money  back.", "refund"),
]
CORRECTIONS = "request,label\nMoney back,cancel\nMONEY BACK,Refund\nWill it rain?,weather\n"


@pytest.mark.parametrize("decision", ["next-tool", "task-tools"])
@pytest.mark.parametrize("paths", [["in/log", "in/fixes.csv"], ["in/fixes.csv", "in/log"], ["in"]])
def test_a_correction_wins_over_the_logged_choice(extracted, tmp_path, paths, decision):
    write_lines(tmp_path / "in/log", RUNS)
    (tmp_path / "in/fixes.csv").write_text(CORRECTIONS)
    summary, decision_set = extracted(*(tmp_path / path for path in paths), decision=decision)
    assert shown(decision_set) == [
        ("Where is it?", "track"),
        ("Money back", "refund"),
        ("money  back.", "refund"),
        ("Will it rain?", "weather"),
    ]
    assert decision_set.decisions[1].corrected == "fixes.csv, line 3"
    assert decision_set.decisions[3].context.keys() == decision_set.decisions[0].context.keys()
    assert any("replaced: 1. Requests that were not in the logs and were added: 1." in note for note in summary.notes)


def test_a_table_of_something_else_in_the_folder_corrects_nothing(extracted, tmp_path):
    write_lines(tmp_path / "in/log", [*RUNS, {"prompt": "Where is it?", "model": "track"}])
    (tmp_path / "in/costs.csv").write_text("prompt,model\nWhere is it?,gpt\n")
    summary, decision_set = extracted(tmp_path / "in")
    assert shown(decision_set)[0] == ("Where is it?", "track")
    assert summary.skipped == {"rows of tables that lie among the logs": 2}


@pytest.mark.parametrize(("answer", "decision"), [("billing", "step:reply"), ('{"to": "billing"}', "step:reply.to")])
def test_a_reasoning_models_answer_is_what_follows_its_thoughts(answer, decision):
    reply = {"role": "assistant", "content": f"<think>\nThis one is about money, I think.\n</think>\n\n{answer}"}
    decision_set, _ = extract_set([[{"role": "user", "content": "Charged twice"}, reply]], decision)
    assert shown(decision_set) == [("Charged twice", "billing")]
