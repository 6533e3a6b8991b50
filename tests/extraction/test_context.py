"""What a next-tool context says of the run so far."""

import json

import pytest

from tabagent_cli.traces.context import RESULTS_WITH_KEYS, RunState, next_tool_query
from tabagent_cli.traces.run import ModelStep, ToolCall, ToolResult, UserText


def context(*events):
    return next_tool_query([UserText("Cancel my order"), *events]).context


def called(content, is_error=False):
    return ToolCall("find"), ToolResult("find", content, is_error)


def test_keys_gather_over_results_and_leave_out_ids_and_secrets():
    order = {"order_id": 1, "items": {"ann@example.com": {"price": 2}, "W123": 3}}
    found = context(*called({"user_id": "u"}), *called(json.dumps(order)), *called("done"))
    assert (found["result_keys"], found["after"]) == ("items order_id price user_id", "result")


@pytest.mark.parametrize(
    ("content", "is_error", "failed"),
    [
        ("no such order", True, True),
        ("Error: no such order", False, True),
        ({"error": "no such order"}, False, True),
        ({"error": None, "order": 1}, False, False),
        ("Errors are rare", False, False),
    ],
)
def test_a_failure_is_flagged_or_spelled_out(content, is_error, failed):
    assert context(*called(content, is_error))["last_failed"] is failed
    assert context(*called(content, is_error), *called("fine"))["last_failed"] is False


def test_the_models_words_show_only_once_the_user_has_answered_them():
    asking = ModelStep("", "Shall I write to ann@example.com?")
    assert context(asking)["last_reply"] == ""
    answered = context(asking, UserText("Yes"), ModelStep("", "I will now call cancel"))
    assert answered["last_reply"].startswith("Shall I write to")
    assert "ann@" not in answered["last_reply"]


def test_following_a_long_run_gives_the_context_that_reading_it_at_once_does():
    events, known = [UserText("Go")], RunState()
    for number in range(RESULTS_WITH_KEYS + 4):
        events += called({"k" + "x" * (number + 1): number})
    for event in events:
        known.see(event)
        known.context()
    assert known.context() == next_tool_query(events).context
    assert len(known.context()["result_keys"].split()) == RESULTS_WITH_KEYS
