import json
from random import Random

import pytest

from tabagent_cli.extraction.choices import answers_of
from tabagent_cli.traces import ModelStep
from tests.extraction.test_grouping import sentences
from tests.log_files import chat_run, write_lines

TOPICS = {"refund my invoice": "billing", "parcel is late": "shipping", "cannot log in": "account"}


@pytest.fixture
def logs(tmp_path):
    """A router whose team follows from the request and whose mood does not, a writer of prose, and one tool call."""
    random, lines = Random(0), [chat_run("Where is it?", "track")]
    for filler in sentences(90, 6):
        topic = random.choice(sorted(TOPICS))
        routed = json.dumps(
            {
                "team": TOPICS[topic],
                "mood": random.choice(["calm", "cross"]),
                "why": filler,
                "token": "ab"[len(lines) % 4 // 2],
            }
        )
        for system, answer in (("Route the ticket.", f"```json\n{routed}\n```"), ("Write a reply.", filler)):
            messages = [{"role": "system", "content": system}, {"role": "user", "content": f"{topic} {filler}"}]
            response = {
                "choices": [{"message": {"role": "assistant", "content": answer}}],
                "usage": {"prompt_tokens": 50},
            }
            lines.append({"request": {"messages": messages}, "response": response, "latency": 0.5, "cost": 0.25})
    return write_lines(tmp_path / "logs.jsonl", lines)


def test_scan_lists_closed_decisions_that_extract_then_takes(tabagent, extracted, logs):
    found = {
        one["decision"].rpartition(".")[2]: one
        for one in json.loads(tabagent("scan", logs, "--json").stdout)["decisions"]
    }
    assert list(found) == ["next-tool", "task-tools", "mood", "team"]
    team = found["team"]
    assert (team["count"], team["distinct_answers"]) == (90, 3)
    assert team["totals"] == {"seconds": 45, "cost": 22.5, "input_tokens": 4500}
    assert team["learnability"]["verdict"] == "learnable"
    assert team["learnability"]["tabagent"] > 90 > 60 > team["learnability"]["popularity"]
    assert found["mood"]["learnability"]["verdict"] != "learnable"
    assert found["next-tool"]["learnability"]["verdict"] == "too few tasks"

    _, decision_set = extracted(logs, decision=team["decision"])
    assert len(decision_set.decisions) == 90
    assert all(one.chosen == (TOPICS[" ".join(one.context["request"].split()[:3])],) for one in decision_set.decisions)


def test_scan_describes_failed_runs_without_learning_from_them(tabagent, tmp_path):
    runs = [chat_run(text, "track", reward=0) for text in sentences(6)]
    runs[0]["messages"][1]["usage"] = {"prompt_tokens": 1200, "cost": 0.5}
    report = tabagent("scan", write_lines(tmp_path / "log", runs)).stdout
    assert "next-tool: made 6 times" in report
    assert "0.5000 USD (0.50000 each), 1,200 tokens in" in report
    assert "too few tasks (0 decisions" in report


def test_an_unknown_step_points_to_scan(extracted, logs):
    assert "`tabagent scan` lists the steps" in extracted(logs, decision="step:nothing")[0].problem


def test_a_field_of_private_numbers_is_no_decision():
    step = ModelStep("", {"phone": 4155552671, "card_number": "12345678", "password": "x", "mobile": "yes"})
    assert answers_of(step) == {"step:reply.mobile": ["yes"]}
