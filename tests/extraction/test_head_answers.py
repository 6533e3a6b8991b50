"""What a head answered through the proxy is no label, in whichever format the agent logged it."""

import json

import pytest

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.extraction import extract_set
from tests.log_files import calling, span

HEX = "0123456789abcdef01234567"
HEAD = {"id": f"chatcmpl_tabagent{HEX}", "model": f"tabagent-{HEX[:12]}"}
LLM = {"id": "chatcmpl-7", "model": "gpt-tabagent-tuned"}
SKIPPED = {"answers that a head gave through the proxy": 1}


def traced(attributes):
    return lambda asked, answer, by: [span("m", 1, attributes(asked, answer, by), name="", trace_id=by["id"])]


def genai(asked, answer, **more):
    return {"gen_ai.input.messages": json.dumps([asked]), "gen_ai.output.messages": json.dumps([answer]), **more}


def completion(answer, **more):
    return {"choices": [{"message": answer}], **more}


def two_layers(asked, answer, by):
    outer = span("outer", 1, genai(asked, answer), name="", trace_id=by["id"])
    inner = genai(asked, answer, **{"gen_ai.response.id": by["id"]})
    return [outer, span("inner", 1, inner, "outer", name="", trace_id=by["id"])]


LOGGERS = {
    "gen_ai model": traced(lambda asked, answer, by: genai(asked, answer, **{"gen_ai.response.model": by["model"]})),
    "gen_ai layers": two_layers,
    "openinference": traced(
        lambda asked, answer, by: {
            "openinference.span.kind": "LLM",
            "input.value": json.dumps([asked]),
            "output.value": json.dumps(completion(answer, id=by["id"])),
        }
    ),
    "vercel": traced(
        lambda asked, answer, by: {
            "ai.prompt.messages": json.dumps([asked]),
            "ai.response.text": answer["content"],
            "ai.response.id": by["id"],
        }
    ),
    "mlflow": traced(
        lambda asked, answer, by: {
            "mlflow.spanType": '"CHAT_MODEL"',
            "mlflow.spanInputs": json.dumps({"messages": [asked]}),
            "mlflow.spanOutputs": json.dumps(completion(answer, **by)),
        }
    ),
    "langsmith": lambda asked, answer, by: [
        {"id": by["id"][:9], "run_type": "llm", "inputs": {"messages": [asked]}, "outputs": completion(answer, **by)}
    ],
    "langfuse": lambda asked, answer, by: [
        {"id": "o", "traceId": by["id"], "type": "GENERATION", "input": [asked], "output": answer, "model": by["model"]}
    ],
    "a gateway that renames the model": lambda asked, answer, by: [
        {"request": {"messages": [asked]}, "response": completion(answer, id=by["id"], model="router")}
    ],
    "langchain": lambda asked, answer, by: [
        [asked, {"type": "ai", "content": answer["content"], "response_metadata": {"model_name": by["model"]}}]
    ],
    "a message's id": lambda asked, answer, by: [[asked, answer | {"id": by["id"]}]],
    "a message's name": lambda asked, answer, by: [[asked, answer | {"name": by["model"]}]],
    "the record's model": lambda asked, answer, by: [{"messages": [asked, answer], "model": by["model"]}],
    "atif": lambda asked, answer, by: [
        {
            "schema_version": "ATIF-v1.6",
            "steps": [
                {"source": "user", "message": asked["content"]},
                {"source": "agent", "message": answer["content"], "model_name": by["model"]},
            ],
        }
    ],
}


def said(request, answer):
    return {"role": "user", "content": request}, {"role": "assistant", "content": answer}


@pytest.mark.parametrize("log", LOGGERS.values(), ids=LOGGERS)
def test_the_heads_answer_is_skipped_and_the_llms_kept(log):
    records = [*log(*said("Charged twice", "billing"), HEAD), *log(*said("Where is it?", "parcels"), LLM)]
    decision_set, summary = extract_set(records, "step:reply")
    assert [decision.chosen for decision in decision_set.decisions] == [("parcels",)]
    assert summary.skipped == SKIPPED


def test_a_call_is_known_by_its_id_and_stays_in_the_history():
    run = calling("Charged twice", "route", {"team": "parcels"}, {"team": "billing"})
    run["messages"][1]["tool_calls"][0]["id"] = f"call_tabagent{HEX}"
    decision_set, summary = extract_set([run], "argument:route.team")
    assert [(each.history, each.chosen) for each in decision_set.decisions] == [(("parcels",), ("billing",))]
    assert summary.skipped == SKIPPED


def test_a_mark_in_a_spans_prompt_is_not_that_of_its_reply():
    asked, answer = said("Where is it?", "parcels")
    attributes = genai(asked, answer) | {"gen_ai.input.messages": json.dumps([answer | HEAD, asked])}
    assert len(extract_set([span("m", 1, attributes, name="")], "step:reply")[0].decisions) == 1


def test_a_longer_snapshot_keeps_the_mark_of_a_shorter_one():
    first, second = said("Charged twice", "billing"), said("And where is it?", "parcels")
    decision_set, _ = extract_set([{"messages": first, **HEAD}, {"messages": first + second, **LLM}], "step:reply")
    assert [decision.chosen for decision in decision_set.decisions] == [("parcels",)]


def test_logs_of_the_head_alone_say_so():
    with pytest.raises(TabAgentError, match="a head gave every answer"):
        extract_set([{"messages": said("Charged twice", "billing"), **HEAD}], "step:reply")
