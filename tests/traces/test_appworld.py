import pytest

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.traces import ToolCall
from tabagent_cli.traces.formats.appworld import CallReader, read_apis, read_outcomes
from tests.appworld_files import calls, write, write_root


@pytest.fixture
def reader(tmp_path):
    return CallReader(read_apis(write_root(tmp_path) / "data/api_docs/standard/phone.json"))


@pytest.mark.parametrize(
    ("call", "tools"),
    [
        ("GET /phone/rings/7", ["phone.show_ring"]),
        ("DELETE /phone/rings/7", ["phone.delete_ring"]),
        ("GET /phone/rings/loudest", ["phone.show_loudest_ring"]),
        ("GET /phone/rings/7/8", []),
        ("GET /phone/rings/", []),
        ("PUT /phone/rings/7", []),
    ],
)
def test_a_call_matches_by_method_and_whole_path(reader, tmp_path, call, tools):
    run = reader.read_solution(write(tmp_path / "calls.json", calls(call)), task="t", request="r")
    assert run.tools_called == tools
    assert reader.unmatched == 1 - len(tools)


def test_a_log_keeps_order_repeats_and_arguments(reader, tmp_path):
    line = '{"method": "get", "url": "/phone/rings/%s", "data": {"volume": 2}}\n'
    log = write(tmp_path / "api_calls.jsonl", line % 1 + line % "loudest" + line % 2)
    run = reader.read_run(log, task="t", request="r", succeeded=False)
    assert run.events == [ToolCall(f"phone.show_{name}", {"volume": 2}) for name in ("ring", "loudest_ring", "ring")]
    assert (run.task, run.request, run.succeeded) == ("t", "r", False)


def test_outcomes_under_the_older_key(tmp_path):
    path = write(tmp_path / "dev.json", {"individual": {"a": {"passes_fully": True}, "b": {"success": False}}})
    assert read_outcomes(path) == {"a": True, "b": False}


def test_an_outcome_that_is_absent_is_not_a_failure(tmp_path):
    path = write(tmp_path / "dev.json", {"individual": {"a": {"difficulty": 1}}})
    with pytest.raises(TabAgentError, match=r"dev\.json: individual\.a\.success: Field required"):
        read_outcomes(path)
