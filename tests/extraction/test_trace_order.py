"""Where each call of a model is a trace of its own, the order of the traces changes no decision."""

import json
import pickle
import random

import pytest

from tabagent_cli.decisions import read_set
from tabagent_cli.extraction import Options, extract, extract_set, logged_usage
from tabagent_cli.traces import repeats
from tests.log_files import TOOLS, span, write_lines

IDS = {
    "random": lambda rng, _: f"call_A{rng.getrandbits(80):020x}",
    "numbered": lambda _, at: f"call_{at}",
    "none": lambda *_: None,
}


def conversation(rng, ids):
    """Requests, tools and arguments are few, so that conversations open alike."""
    messages = [{"role": "user", "content": rng.choice(["Where is it?", "Send it back"])}]
    for at in range(rng.randint(1, 4)):
        if rng.random() < 0.3:
            messages += [{"role": "assistant", "content": "Which one?"}, {"role": "user", "content": "The red one"}]
        function = {"name": rng.choice(["track", "refund"]), "arguments": json.dumps({"by": rng.choice("ab")})}
        messages += [
            {"role": "assistant", "tool_calls": [{"id": IDS[ids](rng, at), "function": function}]},
            {"role": "tool", "content": f"result {rng.random()}"},
        ]
    return messages


def langfuse(name, start, prompt, reply):
    call = {"type": "GENERATION", "startTime": start, "input": {"messages": prompt, "tools": TOOLS}, "output": reply}
    return {"id": name, "observations": [call | {"usage": {"input": len(prompt)}}]}


def otel(name, start, prompt, reply):
    sides = {"gen_ai.input.messages": json.dumps(prompt), "gen_ai.output.messages": json.dumps([reply])}
    return span(name, start, sides | {"gen_ai.usage.input_tokens": len(prompt)}, trace_id=name)


def traces_of(conversations, trace=langfuse):
    return [
        trace(f"{number}/{at}", 1 + number + at, messages[:at], reply)
        for number, messages in enumerate(conversations)
        for at, reply in enumerate(messages)
        if reply["role"] == "assistant"
    ]


def shown(decisions):
    return sorted((each.history, each.chosen, list(each.context.items())) for each in decisions)


def found(records, decision="next-tool", **options):
    return shown(extract_set(records, decision, Options(**options))[0].decisions)


@pytest.mark.parametrize("ids", IDS)
@pytest.mark.parametrize("trace", [langfuse, otel])
@pytest.mark.parametrize("seed", range(3))
def test_any_order_gives_the_decisions_of_the_whole_conversations(monkeypatch, seed, trace, ids):
    monkeypatch.setattr(repeats, "EVENTS_HELD_BACK", 20)  # As in a log that is longer than what is held back.
    rng = random.Random(seed)
    conversations = [conversation(rng, ids) for _ in range(8)]
    whole = [{"messages": messages, "session_id": f"s{at}"} for at, messages in enumerate(conversations)]
    traces = traces_of(conversations, trace)
    for decision in ("next-tool", "task-tools", "argument:track.by"):
        expected = found(whole, decision)
        for _ in range(3):
            rng.shuffle(traces)
            assert found(traces, decision) == expected
    assert all(map(logged_usage, extract_set(traces)[0].decisions))


@pytest.mark.parametrize("seed", range(5))
def test_a_call_counts_once_among_traces_that_are_copied_or_have_an_outcome(seed):
    rng = random.Random(seed)
    conversations = [conversation(rng, "random") for _ in range(8)]
    traces = traces_of(conversations)
    for trace in rng.sample(traces, 6):
        trace["scores"] = [{"name": "success", "value": 1}]
    traces += [trace for trace in rng.sample(traces, 10) if "tool_calls" in json.dumps(trace)]
    expected = found([{"messages": messages} for messages in conversations])
    for _ in range(3):
        rng.shuffle(traces)
        assert found(traces, all_runs=True) == expected


def calls(*tools):
    messages = [{"role": "user", "content": "Send it back"}]
    for tool in tools:
        call = {"id": f"call_Zx81Kq7LmP02{tool}", "function": {"name": tool, "arguments": "{}"}}
        messages += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "ok"}]
    return messages


@pytest.mark.parametrize("step", [1, -1])
def test_a_lost_trace_a_second_try_and_a_second_log_of_a_conversation(step):
    messages = calls("check", "find", "refund")
    first, second, third = traces_of([messages])
    again = traces_of([calls("check", "cancel")])[1]
    whole = found([{"messages": messages}])
    assert found([first, third][::step]) == found([first, second, third, {"messages": messages}][::step]) == whole
    chosen = [each[1] for each in found([first, second, again, third][::step])]
    assert chosen == [("check",), ("cancel",), ("find",), ("refund",)]


@pytest.mark.parametrize("on_workers", [False, True])
def test_traces_in_files_that_overlap(tmp_path, on_workers):
    def spread(tagged):
        return ((tag, pickle.loads(pickle.dumps(call()))) for tag, call in tagged)

    conversations = [conversation(random.Random(seed), "numbered") for seed in range(3)]
    traces = traces_of(conversations)
    for at, trace in enumerate(traces):
        write_lines(tmp_path / "logs" / f"{len(traces) - at}.jsonl", [trace])
    write_lines(tmp_path / "logs" / "again.jsonl", traces[1::2])
    extract([tmp_path / "logs"], tmp_path / "set", spread=spread if on_workers else None)
    whole = [{"messages": messages, "session_id": f"s{at}"} for at, messages in enumerate(conversations)]
    assert shown(read_set(tmp_path / "set").decisions) == found(whole)
