"""What a next-tool context says of the run so far."""

import json

import pytest

from tabagent_cli.traces.context import RESULTS_WITH_KEYS, RunState, next_tool_query
from tabagent_cli.traces.messages import events_of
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


@pytest.mark.parametrize(
    "sent",
    [
        "<system-reminder>\nRules\n</system-reminder>\nTrack <b>it</b>",
        "Track <b>it</b><environment_details>Open tabs</environment_details>",
        "<user_info>macOS</user_info><rules>Be brief</rules><user_query>Track <b>it</b></user_query>",
        "# Context from my IDE setup:\n## Open tabs\n## My request for Codex:\nTrack <b>it</b>",
    ],
)
def test_what_a_client_injects_is_not_the_request(sent):
    texts = ["<environment_context>bash</environment_context>", sent, "<system-reminder>Later</system-reminder>"]
    events = events_of([{"role": "user", "content": text} for text in texts])
    context = next_tool_query(events).context
    assert (context["request"], context["last_user"]) == ("Track <b>it</b>",) * 2
    older = next_tool_query(events, as_sent=True).context
    assert (older["request"], older["last_user"]) == (texts[0], texts[2])


@pytest.mark.parametrize("masked", [True, False])
def test_a_long_request_keeps_its_start_and_its_end(masked):
    text = "Read this. " + "So it goes. " * 2000 + "Send it to jo@example.com"
    request = next_tool_query([UserText(text)], masked).context["request"]
    assert len(request) <= 4000
    assert request.startswith("Read this.")
    assert request.endswith("Send it to [EMAIL]" if masked else "jo@example.com")
    assert next_tool_query([UserText(request)], masked).context["request"] == request
    assert next_tool_query([UserText(text)], masked, as_sent=True).context["request"] == text[:4000]


def test_a_head_of_0_2_0_gets_the_names_that_it_learned_without_their_namespace():
    call = {"type": "function_call", "namespace": "crm", "name": "search", "call_id": "a", "arguments": "{}"}
    events = events_of([{"role": "user", "content": "Find Ann"}, call])
    assert next_tool_query(events).history == ["crm.search"]
    assert next_tool_query(events, as_sent=True).history == ["search"]


@pytest.mark.parametrize(
    ("content", "request_text"),
    [
        ("<skill>\n<name>pdf</name>\nRead it all.\n</skill>\nSum it up", "Sum it up"),
        ("Why does <env>prod</env> fail?", "Why does <env>prod</env> fail?"),
        ([{"guardContent": {"text": {"text": "Refund me", "qualifiers": ["query"]}}}], "Refund me"),
    ],
)
def test_the_request_is_all_that_the_user_wrote_and_no_more(content, request_text):
    assert next_tool_query(events_of([{"role": "user", "content": content}])).context["request"] == request_text
