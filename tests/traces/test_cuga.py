import pytest

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.traces import ModelStep, ToolCall, ToolResult
from tabagent_cli.traces.formats.cuga import read_runs, tool_name
from tests.appworld_files import call_steps, code_step, coder_step, step, write, write_trajectory


def test_tool_name():
    assert tool_name("simple_note", "show_x", "/simple_note/xs/{x_id}", "GET") == "simple_note_show_x_xs_x_id_get"


def test_steps_become_events(tmp_path):
    steps = [{"name": "FinalAnswerAgent", "data": "plain text"}, {"name": "Empty", "data": None}, *call_steps("ring")]
    paths = [write_trajectory(tmp_path / "a.json", steps), write(tmp_path / "metadata.json", {"task_ids": ["a"]})]
    [run] = read_runs(paths)
    assert (run.task, run.request) == ("a", "Ring me.")
    assert run.events == [
        ModelStep("FinalAnswerAgent", "plain text"),
        ModelStep("Empty", None),
        ToolCall("ring", {"volume": 3}),
        ToolResult("ring", {"ok": "ANSWER"}),
    ]


def test_a_current_release_s_code_and_tool_calls_become_calls(tmp_path):
    code = """
from json import dumps as as_text
async def louder(pick):
    return pick(await ring(volume=3, name=str(x)))
found = await find_tools("rings", "phone")
print(as_text(await hum(tune=await tune_of())))
"""
    steps = [
        code_step(code),
        {"name": "User_output", "data": "la"},
        *call_steps("hum"),
        code_step("await louder(max)"),
        code_step("await broken("),
        step("Assistant_tool_calls", [{"name": "ring", "args": {"volume": 1}, "id": "a"}]),
        step("Tool_results", [{"tool_call_id": "a", "name": "ring", "status": "error", "content": "busy"}]),
    ]
    [run] = read_runs([write_trajectory(tmp_path / "a.json", steps)])
    assert run.events == [
        ToolCall("ring", {"volume": 3}),
        ModelStep("find_tools", {"query": "rings", "app_name": "phone"}),
        ToolCall("tune_of", {}, parallel=True),
        ToolCall("hum", {}, parallel=True),
        ToolResult("hum", "la"),
        ToolCall("ring", {"volume": 1}),
        ToolResult("ring", "busy", is_error=True),
    ]


@pytest.mark.parametrize(("score", "succeeded"), [(1, True), (0.5, False), (0, False), (None, None)])
def test_only_a_full_score_is_a_success(tmp_path, score, succeeded):
    [run] = read_runs([write_trajectory(tmp_path / "a.json", [coder_step()], score)])
    assert run.succeeded is succeeded


def test_a_separate_file_of_calls_joins_the_nearest_trajectory(tmp_path):
    plans = [coder_step("ring"), coder_step("hum")]
    logged = [*call_steps("ring"), *call_steps("unplanned"), *call_steps("hum"), *call_steps("ring")]
    far, near = read_runs(
        [
            write_trajectory(tmp_path / "monday" / "a.json", plans),
            write_trajectory(tmp_path / "tuesday" / "a.json", plans),
            write_trajectory(tmp_path / "tuesday" / "registry" / "a.json", logged, score=0, task="default"),
        ]
    )
    assert far.tools_called == []
    assert near.succeeded
    names = [event.name for event in near.events if not isinstance(event, ToolResult)]
    assert names == ["APIPlannerAgent", "ring", "unplanned", "APIPlannerAgent", "hum", "ring"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([], "expected an object"),
        ({"intent": "x"}, "steps: Field required"),
        ({"steps": ["x"]}, "steps.0: expected an object"),
        ({"steps": [], "score": "good"}, "score: "),
        ({"steps": [step("api_call", {"args": {}})]}, "steps.0.data: function_name"),
        ({"steps": [step("APIPlannerAgent", {"action_input_coder_agent": 1})]}, "steps.0.data: action_input_coder"),
    ],
)
def test_a_wrong_shape_names_the_place(tmp_path, content, message):
    with pytest.raises(TabAgentError, match=f"a.json: {message}"):
        read_runs([write(tmp_path / "a.json", content)])
