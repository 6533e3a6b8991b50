"""Only what a log shows to be a good choice becomes a label, with the context that a served head will get."""

import pytest

from tabagent_cli.extraction import extract_set
from tabagent_cli.extraction.choices import next_query
from tabagent_cli.traces.messages import events_of


def user(text):
    return {"role": "user", "content": text}


def calling(tool, **more):
    return {
        "role": "assistant",
        "tool_calls": [{"id": f"call_Zx81Kq7LmP02{tool}", "function": {"name": tool, "arguments": "{}"}}],
        **more,
    }


def chat(request, calls, metadata):
    return [{"messages": [*calls[0][0], calls[0][1]], "metadata": metadata}]


def langsmith(request, calls, metadata):
    root = {"id": request, "trace_id": request, "run_type": "chain", "inputs": {"question": request}}
    return [root | {"extra": {"metadata": metadata}}] + [
        {"id": f"{request}{at}", "trace_id": request, "parent_run_id": request, "run_type": "llm", "start_time": at + 1}
        | {"inputs": {"messages": prompt}, "outputs": {"choices": [{"message": reply}]}}
        for at, (prompt, reply) in enumerate(calls)
    ]


def langfuse(request, calls, metadata):
    observations = [
        {"id": str(at), "type": "GENERATION", "startTime": at + 1, "input": prompt, "output": reply}
        for at, (prompt, reply) in enumerate(calls)
    ]
    return [{"id": request, "input": request, "metadata": metadata, "observations": observations}]


def chosen(records, decision="next-tool"):
    return [each.chosen for each in extract_set(records, decision)[0].decisions]


@pytest.mark.parametrize("logger", [chat, langsmith, langfuse])
def test_an_outcome_in_the_metadata_counts(logger):
    runs = [logger(tool, [([user(tool)], calling(tool))], {"success": tool == "good"}) for tool in ("good", "bad")]
    assert chosen([record for run in runs for record in run]) == [("good",)]


def test_the_records_own_outcome_goes_before_its_metadatas():
    assert chosen([{"messages": [user("Go"), calling("go")], "reward": 1, "metadata": {"passed": False}}]) == [("go",)]


def test_a_reply_of_weight_zero_is_history_and_no_label():
    records = [{"messages": [user("Pay it"), calling("delete", weight=0), user("No!"), calling("pay", weight=1)]}]
    found, summary = extract_set(records)
    assert [(each.history, each.chosen) for each in found.decisions] == [(("delete",), ("pay",))]
    assert summary.skipped == {"replies with a weight of 0": 1}
    assert chosen(records, "task-tools") == [("pay",)]
    answers = [{"role": "assistant", "content": text, "weight": weight} for text, weight in (("sad", 0), ("glad", 1))]
    assert chosen([{"messages": [user("Hooray"), answers[0], user("Again"), answers[1]]}], "step:reply") == [("glad",)]


@pytest.mark.parametrize("order", [1, -1])
def test_a_reply_counts_if_any_snapshot_gives_it_a_weight(order):
    first = {"messages": [user("Pay it"), calling("find", weight=1)]}
    second = {"messages": [user("Pay it"), calling("find", weight=0), user("Go on"), calling("pay", weight=1)]}
    assert chosen([first, second][::order]) == [("find",), ("pay",)]


@pytest.mark.parametrize("logger", [langsmith, langfuse])
def test_a_choice_has_the_request_as_its_own_prompt_wrapped_it(logger):
    request = "Where is my parcel?"
    routing, working = [user(f"Name the team for this message: {request}")], [user(f"Customer: {request}")]
    records = logger(request, [(routing, {"role": "assistant", "content": "post"}), (working, calling("track"))], {})
    for decision, prompt in (("step:reply", routing), ("next-tool", working), ("task-tools", working)):
        (found,) = extract_set(records, decision)[0].decisions
        assert found.context["request"] == next_query(decision, events_of(prompt)).context["request"]


def shown_examples(*turns):
    """Make a conversation of alternating turns, after two worked examples."""
    texts = ["I love it", "glad", "It broke", "sad", *turns]
    return {"messages": [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]}


def test_worked_examples_are_no_labels_although_one_real_answer_is_none_either():
    records = [shown_examples(f"message {'abcdefghijklmnopqrstuvwxy'[at] * 5}", "calm") for at in range(25)]
    records.append(shown_examples("Who are you?", "I am sorry, but I cannot tell the mood of that."))
    assert chosen(records, "step:reply") == [("calm",)] * 25


def test_the_first_runs_are_grouped_by_their_request_too_after_worked_examples():
    request = "my parcel went missing in Tromsø yesterday"
    records = [shown_examples(request, "sad", later, "calm") for later in ("thanks", "please hurry")]
    records += [shown_examples(f"message {'abcdefghijklmnopqrstuvwxy'[at] * 5}", "calm") for at in range(25)]
    found = extract_set([*records, shown_examples(request, "cross")], "step:reply")[0].decisions
    groups = [each.group for each in found if each.context["last_user"] == request]
    assert groups == groups[:1] * 3
