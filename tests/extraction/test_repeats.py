"""History that is logged again counts once, and a conversation that only looks like another counts too."""

import json
from itertools import permutations

import pytest

from tabagent_cli.extraction import Options, extract_set, logged_usage
from tabagent_cli.extraction.grouping import repeats_of, request_hashes
from tabagent_cli.traces import repeats
from tabagent_cli.traces.context import next_tool_query
from tabagent_cli.traces.messages import events_of
from tests.log_files import CHAT, chat_run, model_calls, span, write_lines

TOOLS = ("search", "open", "edit", "submit")


def snapshots(request="Fix the total", **fields):
    return [chat_run(request, *TOOLS[:count], **fields) for count in range(1, 5)]


def with_provider_ids(run):
    return json.loads(json.dumps(run).replace('"x"', '"call_Ab3dE6gH9jK2mN5pQ8sT1vW4"'))


def counts(records, decision="next-tool"):
    summary = extract_set(records, decision)[1]
    return summary.runs, summary.tool_calls, summary.decisions


@pytest.mark.parametrize(
    "records",
    [
        snapshots(),
        snapshots()[::-1],
        [{"steps": snapshots(), "final": snapshots()[-1]["messages"]}],
        [snapshots(session_id="s")[-1]] * 2,
        [with_provider_ids(snapshots()[-1])] * 2,
    ],
    ids=["growing", "newest first", "in one record", "one session twice", "one call id twice"],
)
def test_one_conversation_counts_once(records):
    assert counts(records) == (1, 4, 4)
    assert [one.chosen for one in extract_set(records, "task-tools")[0].decisions] == [tuple(sorted(TOOLS))]


def test_snapshots_of_sessions_that_run_side_by_side():
    pairs = zip(snapshots(session_id="a"), snapshots(session_id="b"), strict=True)
    assert counts([run for pair in pairs for run in pair]) == (2, 8, 8)


def test_the_last_snapshot_has_the_outcome():
    records = [*snapshots()[:3], snapshots(success=False)[3], chat_run("Another", "search", success=True)]
    assert counts(records) == (2, 5, 1)


def test_users_who_ask_the_same_count_each():
    assert counts([chat_run("Where is it?", "track")] * 3) == (3, 3, 3)


def test_a_resumed_session_adds_only_what_is_new(monkeypatch):
    monkeypatch.setattr(repeats, "EVENTS_HELD_BACK", 0)
    first, *resumed = (with_provider_ids(chat_run("Fix it", "search", *more)) for more in ((), ["open"], ["edit"]))
    decisions = extract_set([first, chat_run("Another", "track"), *resumed])[0].decisions
    assert [(*one.history, *one.chosen) for one in decisions] == [
        ("search",),
        ("track",),
        ("search", "open"),
        ("search", "edit"),
    ]


def test_copies_and_overlapping_exports(extracted, tmp_path):
    runs = [chat_run(text, "track") for text in ("one", "two", "three")]
    for name, records in {"a": runs[:2], "b": runs[1:], "c": CHAT, "copy of c": CHAT}.items():
        write_lines(tmp_path / "logs" / name, records)
    summary, _ = extracted(tmp_path / "logs")
    assert (summary.runs, summary.decisions) == (4, 6)
    assert summary.skipped == {"files that are copies of others": 1, "runs that were logged again": 1}


def test_lines_of_one_message_count_once_in_exports_that_overlap():
    lines = [{**message, "session_id": "s", "id": at} for at, message in enumerate(snapshots()[-1]["messages"])]
    decisions = extract_set(lines[:5] + lines[1:])[0].decisions
    assert [decision.chosen[0] for decision in decisions] == list(TOOLS)


def test_a_tool_that_only_the_history_of_a_resumed_run_has_is_a_candidate():
    failed = with_provider_ids(chat_run("Fix the total", "search", "open", success=False))
    resumed = with_provider_ids(chat_run("Fix the total", "search", "edit", success=True))
    decision_set, _ = extract_set([failed, resumed], options=Options(catalog=[{"name": "edit"}]))
    assert [(each.history, each.chosen) for each in decision_set.decisions] == [(("search",), ("edit",))]


def traces_of_one_call_each(call_ids):
    chat = json.loads(json.dumps(CHAT).replace('"a"', f'"{call_ids}"'))
    return [
        {
            "id": f"t{start}",
            "input": [message for message in prompt if message["role"] == "user"][-1:],
            "observations": [{"type": "GENERATION", "input": prompt, "output": reply, "usage": {"input": start}}],
        }
        for start, prompt, reply in model_calls(chat)
    ]


@pytest.mark.parametrize("call_ids", ["a", "call_Zx81Kq7LmP02aa9Q"])
@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_trace_for_each_call_gives_the_decisions_of_the_whole_conversation(order, call_ids):
    def shown(decisions):
        return [(each.history, each.context, each.chosen) for each in decisions]

    traces = traces_of_one_call_each(call_ids)
    decisions = extract_set([traces[at] for at in order])[0].decisions
    decisions = sorted(decisions, key=lambda each: len(each.history))
    assert shown(decisions) == shown(extract_set([{"messages": CHAT}])[0].decisions)
    assert len(extract_set([traces[at] for at in order], "task-tools")[0].decisions) == 1
    assert [usage and usage.input_tokens for usage in map(logged_usage, decisions)] == [10, None, 60]


@pytest.mark.parametrize("rule", [None, "scores[0].value"])
def test_the_calls_of_a_failed_turn_are_only_history_for_the_next(rule):
    first, _, last = traces_of_one_call_each("call_Zx81Kq7LmP02aa9Q")
    first["scores"], last["scores"] = ([{"name": rule or "success", "value": value}] for value in (0, 1))
    (decision,) = extract_set([first, last], options=Options(success=rule))[0].decisions
    assert (decision.history, decision.chosen) == (("track", "weather"), ("cancel",))


def test_a_span_that_two_exports_hold_counts_once():
    sides = {"gen_ai.input.messages": "Charged twice", "gen_ai.output.messages": "billing"}
    assert len(extract_set([span("m", 1, sides, name="")] * 2, "step:reply")[0].decisions) == 1


@pytest.mark.parametrize("as_trace", [False, True])
def test_a_prompts_worked_examples_are_no_decisions_and_no_request(as_trace):
    def turn(request, answer):
        return [{"role": "user", "content": request}, {"role": "assistant", "content": answer}]

    requests = [f"Question about {letter * 5}" for letter in "abcdefghijklmnopqrstuvwa"]
    records = [turn("Charged twice", "billing") + turn("Lost box", "parcels") + turn(one, "legal") for one in requests]
    if as_trace:
        calls = ({"type": "GENERATION", "input": messages[:-1], "output": messages[-1]} for messages in records)
        records = [{"id": "t", "observations": [call]} for call in calls]
    decisions = extract_set(records, "step:reply")[0].decisions
    assert [(each.context["last_user"], *each.chosen) for each in decisions] == [(one, "legal") for one in requests]
    assert (len({each.group for each in decisions}), decisions[0].group) == (23, decisions[-1].group)
    assert repeats_of(request_hashes(decisions[:12]), decisions[12:]).tolist() == [False] * 11 + [True]


def test_a_later_turns_trace_has_the_conversations_first_message_as_its_request():
    prompt = [CHAT[0], {"role": "assistant", "content": "Which one?"}, {"role": "user", "content": "The red one"}]
    call = {"type": "GENERATION", "input": prompt, "output": CHAT[1]}
    decision = extract_set([{"id": "t", "input": "The red one", "observations": [call]}])[0].decisions[0]
    assert decision.context == next_tool_query(events_of(prompt)).context
