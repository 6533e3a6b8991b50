"""Every format, in each of its shapes, has to give the same decisions for the same conversation."""

import json
from types import SimpleNamespace

import pyarrow
import pyarrow.parquet
import pytest

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.extraction import extract_set, logged_usage
from tabagent_cli.traces import Usage, UserAction
from tabagent_cli.traces.context import next_tool_query
from tabagent_cli.traces.formats import tau2
from tabagent_cli.traces.messages import events_of
from tests import log_files as made
from tests.log_files import (
    CHAT,
    FOLLOW_UP,
    REQUEST,
    RESULTS,
    TOOL_TIMES,
    TOOLS,
    model_calls,
    span,
    write_json,
    write_lines,
)

REPLY = "It is in Oslo, and it will rain there all week long."
NO_RESULT = {"last_reply": "", "last_result": "", "last_failed": False, "result_keys": "", "after": "user"}
AT_FIRST = {"request": REQUEST, "last_user": REQUEST, **NO_RESULT}
LATER = {**AT_FIRST, "last_user": FOLLOW_UP, "last_reply": REPLY, "last_result": "rain"}
EXPECTED = [
    (AT_FIRST, (), ("track",)),
    (AT_FIRST, ("track",), ("weather",)),
    (LATER, ("track", "weather"), ("cancel",)),
]


def chat_exchanges():
    return [
        {"request": {"messages": prompt, "tools": TOOLS}, "response": {"choices": [{"message": reply}]}}
        for _, prompt, reply in model_calls(CHAT)
    ]


def response_chain():
    items = made.ITEMS
    sides = [(REQUEST, items[1:4]), (items[4:6], items[6:7]), (items[7:8], items[8:10])]
    return [
        {
            "request": {"input": given, "previous_response_id": f"r{at - 1}" if at else None},
            "response": {"id": f"r{at}", "object": "response", "output": output},
        }
        for at, (given, output) in enumerate(sides)
    ]


def claude_code():
    command = f"<command-name>/go</command-name><command-args>{REQUEST}</command-args>"
    calls = made.BLOCKS[1]["content"]
    halves = [{"id": "m1", "role": "assistant", "content": [call]} for call in calls]
    messages = [{"role": "user", "content": command}, halves[0], made.BLOCKS[2], halves[1], *made.BLOCKS[3:]]
    lines = [{"type": message["role"], "sessionId": "s", "message": message} for message in messages]
    injected = {"type": "user", "sessionId": "s", "isMeta": True, "message": {"role": "user", "content": "Caveat"}}
    return [{"type": "summary", "summary": "x"}, injected, *lines]


def langsmith_children():
    models = [
        {"id": f"m{start}", "run_type": "llm", "start_time": start, "inputs": {"messages": [prompt]}}
        | {"outputs": {"generations": [[{"message": reply}]]}}
        for start, prompt, reply in model_calls(made.LANGCHAIN)
    ]
    tools = [
        {"id": id, "run_type": "tool", "name": name, "start_time": start, "outputs": {"output": RESULTS[id]}}
        for start, id, name in TOOL_TIMES
    ]
    return models + tools


LANGSMITH_ROOT = {"id": "t", "run_type": "chain", "inputs": {"messages": [["user", REQUEST]]}}


def langsmith_halves():
    children = [{**child, "trace_id": "t", "parent_run_id": "t"} for child in langsmith_children()]
    patches = [
        {"operation": "patch", "id": child["id"], "outputs": child.pop("outputs")} | {"trace_id": "t"}
        for child in children
    ]
    return [*patches, *children, {**LANGSMITH_ROOT, "trace_id": "t"}]


def observations():
    def at(start):
        return {"id": str(start), "traceId": "t", "startTime": f"2025-01-01T00:{start // 60:02}:{start % 60:02}Z"}

    models = [
        {**at(start), "type": "GENERATION", "input": json.dumps(prompt), "output": reply}
        for start, prompt, reply in model_calls(CHAT)
    ]
    tools = [
        {**at(start), "type": "TOOL", "name": f"running tool: {name}", "output": RESULTS[id]}
        for start, id, name in TOOL_TIMES
    ]
    return tools + models


def genai_events():
    def events(prompt, reply):
        asked = [
            {"name": f"gen_ai.{one['role']}.message", "attributes": {"gen_ai.event.content": json.dumps(one)}}
            for one in prompt
        ]
        return [*asked, {"name": "gen_ai.choice", "attributes": {"message": json.dumps(reply)}}]

    return [
        span(str(start), start, {"gen_ai.system": "x"}, events=events(*sides)) for start, *sides in model_calls(CHAT)
    ]


def genai_indexed():
    return [
        span(str(start), start, made.dotted("gen_ai.prompt", prompt) | made.dotted("gen_ai.completion", [reply]))
        for start, prompt, reply in model_calls(CHAT)
    ]


def openinference():
    def attributes(prompt, reply):
        sides = {
            "input_messages": list(map(made.inference_message, prompt)),
            "output_messages": [made.inference_message(reply)],
        }
        return {"openinference.span.kind": "LLM", **made.dotted("llm", sides)}

    tools = [
        span(id, start, {"openinference.span.kind": "TOOL", "tool.name": name, "output.value": RESULTS[id]})
        for start, id, name in TOOL_TIMES
    ]
    return tools + [span(str(start), start, attributes(*sides)) for start, *sides in model_calls(CHAT)]


def phoenix_rows():
    def row(message):
        calls = [made.dotted("tool_call", call) for call in message.get("tool_calls", ())]
        return {"message.role": message["role"], "message.content": message["content"], "message.tool_calls": calls}

    return [
        {"context.trace_id": "t", "context.span_id": str(start), "span_kind": "LLM", "start_time": start}
        | {"attributes.llm.input_messages": list(map(row, prompt)), "attributes.llm.output_messages": [row(reply)]}
        for start, prompt, reply in model_calls(CHAT)
    ]


def atif_step(calls):
    return {
        "source": "agent",
        "tool_calls": [{"tool_call_id": id, "function_name": name, "arguments": {}} for id, name in calls],
        "observation": {"results": [{"source_call_id": id, "content": RESULTS[id]} for id, _ in calls]},
    }


def atif(*steps, **fields):
    return {"schema_version": "ATIF-v1.6", "agent": {}, "steps": list(steps), **fields}


ASKED, ASKED_AGAIN = ({"source": "user", "message": text} for text in (REQUEST, [{"type": "text", "text": FOLLOW_UP}]))
ANSWERED = {"source": "agent", "message": REPLY}


def adk(*keys):
    def author(content):
        return "user" if content["role"] == "user" and "text" in content["parts"][0] else "helper"

    events = [{"author": author(content), "content": content} for content in made.gemini(*keys)]
    return {"id": "s", "app_name": "shop", "events": [*events, {"author": "helper"}], "event_logs": events}


def simulation(id="s", **fields):
    return {
        "id": id,
        "task_id": "7",
        "termination_reason": "user_stop",
        "reward_info": {"reward": 1.0},
        "messages": made.TAU2,
    } | fields


TAU2_INFO = {
    "agent_info": {"implementation": "llm_agent", "llm": "some-model", "llm_args": {"api_key": "very-secret"}},
    "environment_info": {"domain_name": "retail"},
}
CLASSES = {"human": "HumanMessage", "ai": "AIMessage", "tool": "ToolMessage"}


def codex():
    rules = "# AGENTS.md instructions for /srv\n\n<INSTRUCTIONS>Lint first.</INSTRUCTIONS>"
    injected = [*made.said("user")(rules), *made.said("user")("<environment_context>bash</environment_context>")]
    lines = [("session_meta", {"id": "s", "base_instructions": {"text": "Help."}})]
    lines += [("response_item", item) for item in injected + made.ITEMS]
    lines += [("event_msg", {"type": "user_message", "message": REQUEST}), ("compacted", {"replacement_history": CHAT})]
    return [{"timestamp": "2026-01-01T00:00:00Z", "type": kind, "payload": payload} for kind, payload in lines]


def swe_agent():
    steps = [{"action": "track", "observation": "ok", "query": CHAT[:at]} for at in made.REPLIES]
    demonstration = {"role": "user", "content": "Another task", "is_demo": True}
    return [{"trajectory": steps, "history": [demonstration, *CHAT], "info": {"exit_status": "submitted"}}]


def ai_parts(kind, calls):
    return [{"type": kind, "toolCallId": id, "toolName": name, "input": {}} for id, name in calls]


AI_MESSAGES = made.conversation(
    made.said("user"),
    lambda calls: [{"role": "assistant", "content": ai_parts("tool-call", calls)}],
    lambda id, _: [
        {
            "role": "tool",
            "content": [{"type": "tool-result", "toolCallId": id, "output": {"type": "text", "value": RESULTS[id]}}],
        }
    ],
    made.said("assistant"),
)


def ai_ui_messages(part):
    def step(calls):
        return [{"type": "step-start"}, *(part(id, name) for id, name in calls)]

    def text(words):
        return {"type": "text", "text": words}

    return [
        {"role": "user", "parts": [text(REQUEST)]},
        {"role": "assistant", "parts": [*step(made.CALLS[:2]), *step([]), text(REPLY)]},
        {"role": "user", "parts": [text(FOLLOW_UP)]},
        {"role": "assistant", "parts": step(made.CALLS[2:])},
    ]


def ai_spans():
    def model(prompt, reply):
        key = "ai.response.text" if isinstance(reply["content"], str) else "ai.response.toolCalls"
        answer = reply["content"] if key.endswith("text") else json.dumps(reply["content"])
        return {"ai.prompt.messages": json.dumps(prompt), "ai.prompt.tools": list(map(json.dumps, TOOLS)), key: answer}

    tools = [
        span(id, start, {"ai.toolCall.name": name, "ai.toolCall.id": id, "ai.toolCall.result": RESULTS[id]})
        for start, id, name in TOOL_TIMES
    ]
    whole = span("root", 0, {"ai.prompt": "{}", "ai.response.toolCalls": '[{"toolName": "cancel"}]'}, None)
    return [whole, *tools, *(span(f"m{start}", start, model(*sides)) for start, *sides in model_calls(AI_MESSAGES))]


def mlflow_spans():
    def logged(kind, given, output):
        return {"mlflow.spanType": f'"{kind}"', "mlflow.spanInputs": json.dumps(given), "mlflow.spanOutputs": output}

    models = [
        span(f"m{start}", start, logged("CHAT_MODEL", {"messages": prompt, "tools": TOOLS}, json.dumps(reply)))
        for start, prompt, reply in model_calls(CHAT)
    ]
    return models + [
        span(id, at, logged("TOOL", {}, json.dumps(RESULTS[id])), name=name) for at, id, name in TOOL_TIMES
    ]


CONVERSE = made.conversation(
    lambda text: [{"role": "user", "content": [{"text": text}]}],
    lambda calls: [
        {
            "role": "assistant",
            "content": [{"toolUse": {"toolUseId": id, "name": name, "input": {}}} for id, name in calls],
        }
    ],
    lambda id, _: [
        {"role": "user", "content": [{"toolResult": {"toolUseId": id, "content": [{"text": RESULTS[id]}]}}]}
    ],
    lambda text: [{"role": "assistant", "content": [{"text": text}]}],
)
TOOL_CONFIG = {
    "tools": [
        {"toolSpec": {"name": tool["name"], "description": tool["description"], "inputSchema": {"json": made.SCHEMA}}}
        for tool in made.FLAT_TOOLS
    ]
}


def converse_calls():
    return [
        ({"messages": prompt, "toolConfig": TOOL_CONFIG}, {"output": {"message": reply}, "stopReason": "end_turn"})
        for _, prompt, reply in model_calls(CONVERSE)
    ]


def invocation(request, response):
    return {
        "schemaType": "ModelInvocationLog",
        "input": {"inputBodyJson": request},
        "output": {"outputBodyJson": response},
    }


def chunks(reply):
    if isinstance(reply["content"], str):
        return [{"type": "content_block_delta", "index": 0, "delta": {"text": half}} for half in (REPLY[:9], REPLY[9:])]
    return [
        {"type": "content_block_start", "index": at, "content_block": one} for at, one in enumerate(reply["content"])
    ]


def litellm(request_as):
    return [
        {"call_type": "acompletion", "session_id": str(at), "response": line["response"], **request_as(line["request"])}
        for at, line in enumerate(chat_exchanges())
    ]


SHAPES = {
    "codex": {"rollout": codex()},
    "swe-agent": {"trajectory": swe_agent()},
    "vercel-ai": {
        "model messages": [{"messages": AI_MESSAGES}],
        "UI messages": [
            ai_ui_messages(
                lambda id, name: {
                    "type": f"tool-{name}",
                    "toolCallId": id,
                    "state": "output-available",
                    "output": RESULTS[id],
                }
            )
        ],
        "UI messages of version 4": [
            ai_ui_messages(
                lambda id, name: {
                    "type": "tool-invocation",
                    "toolInvocation": {"toolCallId": id, "toolName": name, "state": "result", "result": RESULTS[id]},
                }
            )
        ],
        "spans": ai_spans(),
    },
    "mlflow": {"trace": [{"info": {"trace_id": "t"}, "data": {"spans": mlflow_spans()}}], "spans": mlflow_spans()},
    "bedrock": {
        "exchanges": [{"request": request, "response": response} for request, response in converse_calls()],
        "invocations": [invocation(*call) for call in converse_calls()],
        "from CloudWatch": [{"events": [{"message": json.dumps(invocation(*call))} for call in converse_calls()]}],
        "streamed": [invocation({"messages": prompt}, chunks(reply)) for _, prompt, reply in model_calls(made.BLOCKS)],
    },
    "litellm": {
        "payloads": litellm(lambda body: {"messages": body["messages"], "model_parameters": {"tools": TOOLS}}),
        "spend logs": litellm(lambda body: {"messages": "{}", "proxy_server_request": json.dumps(body)}),
    },
    "openai-chat": {
        "record": [{"messages": CHAT, "tools": TOOLS}],
        "bare list": [CHAT],
        "a message a line": CHAT,
        "JSON in a string": [{"messages": json.dumps(json.dumps(CHAT)), "tools": json.dumps(TOOLS)}],
        "wrapped": [{"export": {"data": [{"messages": CHAT}]}}],
        "exchanges": chat_exchanges(),
        "exchanges, newest first": chat_exchanges()[::-1],
        "flat exchanges": [line["request"] | line["response"] for line in chat_exchanges()],
    },
    "openai-responses": {
        "rollout": [
            {"responses_create_params": {"input": made.ITEMS[:6]}, "response": {"output": made.ITEMS[6:]}, "reward": 1}
        ],
        "bare items": [made.ITEMS],
        "chain": response_chain(),
        "chain, newest first": response_chain()[::-1],
    },
    "anthropic": {
        "body": [{"system": "Help.", "messages": made.BLOCKS, "tools": [{"name": "track", "input_schema": {}}]}],
        "transcript": claude_code(),
        "exchanges": [
            {"request": {"messages": prompt}, "response": {"type": "message", **reply}}
            for _, prompt, reply in model_calls(made.BLOCKS)
        ],
    },
    "langchain": {
        "flat": [{"messages": made.LANGCHAIN}],
        "constructors": [
            [
                {"lc": 1, "type": "constructor", "id": ["x", CLASSES[one["type"]]], "kwargs": one}
                for one in made.LANGCHAIN
            ]
        ],
        "dicts": [[{"type": one["type"], "data": one} for one in made.LANGCHAIN]],
    },
    "langsmith": {
        "nested": [{**LANGSMITH_ROOT, "child_runs": langsmith_children()}],
        "posts and patches": langsmith_halves(),
    },
    "langfuse": {
        "download": [{"trace": {"id": "t", "observations": observations()}, "observations": observations()}],
        "API": [
            {
                "id": "t",
                "input": {"args": [1]},
                "observations": observations(),
                "scores": [{"name": "toxicity", "value": 0}],
            }
        ],
        "flat": observations(),
    },
    "otel-genai": {
        "flat": [made.genai_tool_spans() + made.genai_model_spans()],
        "a document a line": list(map(made.otlp, made.genai_tool_spans() + made.genai_model_spans())),
        "two layers": made.genai_model_spans() + made.genai_model_spans("inner", lambda start: f"m{start}"),
        "events": genai_events(),
        "indexed": genai_indexed(),
    },
    "openinference": {
        "flat": openinference(),
        "OTLP": list(map(made.otlp, openinference())),
        "integer ids": [{**one, "trace_id": 2**127 + 1} for one in openinference()],
        "Phoenix": phoenix_rows(),
    },
    "sharegpt": {
        "turns": [{"conversations": made.SHAREGPT, "tools": json.dumps(made.FLAT_TOOLS)}],
        "Hermes": [{"conversations": made.HERMES}],
    },
    "atif": {"trajectory": [atif(ASKED, atif_step(made.CALLS[:2]), ANSWERED, ASKED_AGAIN, atif_step(made.CALLS[2:]))]},
    "adk": {
        "session": [adk("function_call", "function_response")],
        "camel case": [adk("functionCall", "functionResponse")],
        "Gemini": [
            {
                "contents": made.gemini("functionCall", "functionResponse"),
                "tools": [{"functionDeclarations": made.FLAT_TOOLS}],
            }
        ],
    },
    "tau-bench": {
        "run": [{"task_id": 0, "reward": 1.0, "info": {"task": {"actions": [{"name": "gold"}]}}, "traj": CHAT}]
    },
    "tau2": {"results": [{"info": TAU2_INFO, "tasks": [], "simulations": [simulation()]}]},
}


def shown(decision_set):
    return [(decision.context, decision.history, decision.chosen) for decision in decision_set.decisions]


@pytest.mark.parametrize("write", [write_lines, write_json])
@pytest.mark.parametrize(("format", "shape"), [(format, shape) for format in SHAPES for shape in SHAPES[format]])
def test_a_shape_gives_the_conversations_decisions(extracted, tmp_path, format, shape, write):
    summary, decision_set = extracted(write(tmp_path / "log.txt", SHAPES[format][shape]))
    assert (summary.format, summary.runs, summary.tool_calls, summary.skipped) == (format, 1, 3, {})
    assert shown(decision_set) == EXPECTED


def test_phoenix_as_parquet(extracted, tmp_path):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(phoenix_rows()), tmp_path / "spans")
    assert shown(extracted(tmp_path / "spans")[1]) == EXPECTED


@pytest.mark.parametrize("messages", [CHAT[:6], made.ITEMS[:8], made.BLOCKS[:6], made.LANGCHAIN[:6]])
def test_live_messages_give_the_context_that_was_trained_on(messages):
    as_objects = [SimpleNamespace(model_dump=lambda exclude_none, one=one: one) for one in messages]
    for given in (messages, as_objects):
        assert next_tool_query(events_of(given))[:2] == (LATER, ["track", "weather"])


@pytest.mark.parametrize(
    ("format", "shape"),
    [
        ("sharegpt", "Hermes"),
        ("adk", "Gemini"),
        ("openai-chat", "exchanges"),
        ("bedrock", "invocations"),
        ("litellm", "payloads"),
        ("mlflow", "trace"),
        ("vercel-ai", "spans"),
    ],
)
def test_the_catalog_comes_from_the_log(extracted, tmp_path, format, shape):
    refund = extracted(write_lines(tmp_path / "log", SHAPES[format][shape]))[1].candidates[1]
    assert (refund.id, refund.description, refund.required) == ("refund", "Does refund.", ["id"])
    assert refund.schema_chars > len(json.dumps(made.SCHEMA))


def test_traces_whose_integer_ids_differ_in_the_last_digit_stay_apart(extracted, tmp_path):
    spans = [{**one, "trace_id": 2**127 + number} for number in (1, 2) for one in openinference()]
    assert extracted(write_lines(tmp_path / "log", spans))[0].runs == 2


@pytest.mark.parametrize(
    "counts",
    [
        {"input": 100, "input_cached_tokens": 900, "output": 5},
        {"input": 100, "input_cache_read": 900, "output": 5},
        {"input": 50, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 50, "output": 5},
        {"inputTokens": 100, "cacheReadInputTokens": 900, "outputTokens": 5},
        {"inputTokens": 1000, "cachedInputTokens": 900, "outputTokens": 5},
    ],
)
def test_input_tokens_include_the_cached_ones(counts):
    logged = [{**one, "usageDetails": counts} for one in observations()]
    usage = logged_usage(extract_set(logged)[0].decisions[0])
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (1000, 900, 5)


def test_codex_counts_a_replys_tokens():
    counts = {"type": "token_count", "info": {"last_token_usage": {"input_tokens": 90, "cached_input_tokens": 64}}}
    decisions = extract_set([*codex(), {"type": "event_msg", "payload": counts}])[0].decisions
    assert list(map(logged_usage, decisions)) == [None, None, Usage(input_tokens=90, cached_tokens=64)]


def test_swe_agent_without_function_calling():
    history = [CHAT[0], {"role": "assistant", "content": "Look.", "action": "open a.py"}, *made.said("user")("1: x")]
    history.append({"role": "assistant", "content": "Done.", "action": "submit"})
    decisions = extract_set([{**swe_agent()[0], "history": history}])[0].decisions
    assert [(one.chosen, one.context["last_result"]) for one in decisions] == [(("open",), ""), (("submit",), "1: x")]


def test_mlflow_feedback_is_an_outcome():
    def trace(value):
        info = {"assessments": [{"assessment_name": "correctness", "feedback": {"value": value}}]}
        return {"info": info, "data": {"spans": mlflow_spans()}}

    assert extract_set([trace("yes"), trace("no")])[1].skipped == {"failed runs": 1}


def test_tools_of_one_name_in_two_namespaces_and_tools_added_later():
    def search(description):
        return [{"type": "function", "name": "search", "description": description}]

    tools = [{"type": "namespace", "name": name, "tools": search(f"In {name}")} for name in ("crm", "wiki")]
    added = {"type": "additional_tools", "role": "developer", "tools": search("Anywhere")}
    call = {"type": "function_call", "call_id": "a", "name": "search", "namespace": "wiki", "arguments": "{}"}
    decision_set, _ = extract_set([{"input": [CHAT[0], added, call], "tools": [{"type": "web_search"}, *tools]}])
    described = {tool.id: tool.description for tool in decision_set.candidates}
    assert described == {"crm.search": "In crm", "wiki.search": "In wiki", "search": "Anywhere"}
    assert decision_set.decisions[0].chosen == ("wiki.search",)


def test_an_mcp_recording_under_messages(extracted, tmp_path):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "track"}}
    summary, _ = extracted(write_json(tmp_path / "log", {"messages": [{"direction": "out", "payload": call}]}))
    assert (summary.format, summary.runs, summary.tool_calls) == ("mcp", 1, 1)


def answered(**reply):
    return {"messages": [CHAT[0], {"role": "assistant", **reply}]}


@pytest.mark.parametrize(
    ("record", "named"),
    [
        (answered(content=[{"type": "toolCall", "tool": "track"}]), "parts of the type 'toolCall'"),
        (answered(content="", actions=[{"name": "track"}]), "values of the key 'actions'"),
        (answered(content="Thought: look\nAction: track"), "calls that a model wrote as text"),
        ({"messages": [CHAT[0], CHAT[2]]}, "calls, whose results are there"),
        (span("a", 0, {"acme.tool.name": "track"}), "spans with the attribute 'acme.tool.name'"),
        ({**observations()[0], "type": "GENERATION", "input": None, "output": None}, "'input' and 'output'"),
        ({"call_type": "completion", "messages": "{}"}, "'messages' were not stored"),
        (invocation(None, None), "no 'inputBodyJson'"),
    ],
)
def test_what_looks_like_a_call_is_reported_as_unread(extracted, tmp_path, record, named):
    problem = extracted(write_lines(tmp_path / "log", [record]))[0].problem
    assert "unread" in problem
    assert named in problem


def test_legacy_functions(extracted, tmp_path):
    call = {"role": "assistant", "function_call": {"name": "track", "arguments": "{'id': 1}"}}
    messages = [CHAT[0], call, {"role": "function", "name": "track", "content": "lost"}, call]
    _, decision_set = extracted(write_lines(tmp_path / "log", [{"messages": messages, "functions": made.FLAT_TOOLS}]))
    assert [decision.context["last_result"] for decision in decision_set.decisions] == ["", "lost"]
    assert len(decision_set.ids) == 4


def test_equal_conversations_in_one_log_of_exchanges_stay_apart(extracted, tmp_path):
    summary, _ = extracted(write_lines(tmp_path / "log", [line for line in chat_exchanges() for _ in range(2)]))
    assert (summary.runs, summary.tool_calls, summary.groups) == (2, 6, 1)


def test_a_result_is_unknown_until_its_tool_ends(extracted, tmp_path):
    outer, inner, last = made.genai_tool_spans()
    outer["end_time"] += 20
    agent = span(
        "root", 0, {"gen_ai.operation.name": "invoke_agent", "gen_ai.input.messages": json.dumps(CHAT[:1])}, None
    )
    _, decision_set = extracted(write_lines(tmp_path / "log", [last, inner, outer, agent]))
    assert [decision.context["last_result"] for decision in decision_set.decisions] == ["", "", "in Oslo"]


def test_usage_is_kept_once_per_reply(extracted, tmp_path):
    lines = chat_exchanges()
    lines[0]["response"]["usage"] = {
        "prompt_tokens": 90,
        "completion_tokens": 9,
        "prompt_tokens_details": {"cached_tokens": 64},
    }
    lines[0] |= {"latency_ms": 1500, "cost": 0.25}
    lines[2]["response"]["usage"] = {
        "input_tokens": 5,
        "cache_read_input_tokens": 90,
        "cache_creation_input_tokens": 15,
    }
    log = write_lines(tmp_path / "log", lines)
    each = list(map(logged_usage, extracted(log)[1].decisions))
    assert each == [Usage(1.5, 0.25, 90, 64, 9), None, Usage(None, None, 110, 90, None)]
    assert logged_usage(extracted(log, decision="task-tools")[1].decisions[0]) == Usage(1.5, 0.25, 200, 154, 9)


def test_langsmith_feedback_is_an_outcome(extracted, tmp_path):
    root = {**LANGSMITH_ROOT, "child_runs": langsmith_children(), "feedback_stats": {"correctness": {"n": 1, "avg": 0}}}
    assert extracted(write_lines(tmp_path / "log", [root]))[0].skipped == {"failed runs": 1}


def test_harbor_trials_join_their_files_and_take_their_reward(extracted, tmp_path):
    delegating = atif_step(made.CALLS[:1])
    delegating["observation"]["results"][0]["subagent_trajectory_ref"] = [
        {"trajectory_path": "a-sub.json"},
        {"trajectory_path": "../../x.json"},
    ]
    for trial in ("won", "lost"):
        agent = tmp_path / "job" / trial / "agent"
        write_json(agent / "trajectory.json", atif(ASKED, delegating, continued_trajectory_ref="more.json"))
        write_json(agent / "a-sub.json", atif({"source": "user", "message": "brief"}, atif_step(made.CALLS[1:2])))
        write_json(agent / "more.json", atif({**delegating, "is_copied_context": True}, atif_step(made.CALLS[2:])))
    write_json(tmp_path / "job/won/result.json", {"task_name": "parcel", "verifier_result": {"rewards": {"reward": 1}}})
    write_json(tmp_path / "job/lost/verifier/reward.txt", 0)
    summary, decision_set = extracted(tmp_path / "job")
    assert (summary.runs, summary.tool_calls, summary.skipped["failed runs"]) == (2, 6, 1)
    assert [decision.context["last_user"] for decision in decision_set.decisions] == [REQUEST, "brief", REQUEST]
    write_json(tmp_path / "job/x.json", atif(ASKED, delegating))
    assert extracted(tmp_path / "job/won/agent/trajectory.json")[0].tool_calls == 3


def test_mcp_has_counts_and_a_catalog_but_no_request(extracted, tmp_path):
    listing = {"tools": [{"name": "add", "inputSchema": {}}]}
    bodies = [
        {"method": "initialize"},
        {"result": listing},
        {"method": "tools/call", "params": {"name": "add"}},
        {"result": {}},
    ]
    messages = [{"jsonrpc": "2.0", "id": 1, **body} for body in bodies] * 2
    wrapped = [{"method": one.get("method"), "raw": f"data: {json.dumps(one)}"} for one in messages]
    for records in (messages, wrapped):
        summary, _ = extracted(write_lines(tmp_path / "log", records))
        assert (summary.format, summary.runs, summary.tool_calls, summary.distinct_tools) == ("mcp", 2, 2, 1)
        assert "no request was logged" in summary.problem
    summary, _ = extracted(write_json(tmp_path / "log", listing))
    assert (summary.format, summary.runs) == ("mcp", 0)
    assert "--catalog" in summary.problem


def test_tau2_as_a_folder_and_as_files_per_task(extracted, tmp_path):
    index = write_json(tmp_path / "run/results.json", {"info": TAU2_INFO, "tasks": [], "simulation_index": []})
    write_json(tmp_path / "run/simulations/s.json", simulation())
    task = {"user_scenario": {"instructions": {"domain": "retail"}}}
    write_json(tmp_path / "some-model/task_7.json", simulation(task=task, run_info={"simulation_id": "s"}))
    for path in (index, index.parent, tmp_path / "some-model"):
        assert shown(extracted(path)[1]) == EXPECTED
        (run,) = tau2.read_runs(path)
        assert (run.id, run.domain, run.task_id, run.agent, run.reward, run.solo) == (
            "s",
            "retail",
            "7",
            "some-model",
            1,
            False,
        )
        assert UserAction("reboot") in run.events
        assert "very-secret" not in repr((run, run.record))


def test_tau2_solo_and_voice_runs(tmp_path):
    info = {"agent_info": {"implementation": "llm_agent_solo"}}
    results = {
        "info": info,
        "tasks": [{"id": 7, "ticket": "No signal"}],
        "simulations": [simulation(messages=made.TAU2[2:5])],
    }
    (solo,) = tau2.read_runs(write_json(tmp_path / "solo.json", results))
    assert (solo.solo, solo.request) == (True, "No signal")
    ticks = [{"user_chunk": {"role": "user", "content": words}} for words in ("Where ", "is it?")]
    ticks += [{"agent_tool_calls": [{"name": "track"}]}, ticks[0]]
    (voice,) = tau2.read_runs(write_json(tmp_path / "voice.json", simulation(messages=None, ticks=ticks)))
    assert (voice.request, voice.tools_called) == ("Where is it?", ["track"])


def test_cuga_joins_a_trajectory_and_its_calls(extracted, tmp_path):
    call = {"name": "api_call", "data": json.dumps({"function_name": "ring"})}
    write_json(
        tmp_path / "cuga/a/t1.json",
        {"intent": "Ring Bo", "task_id": "t1", "score": 1, "steps": [{"name": "Planner", "data": "go"}]},
    )
    write_json(tmp_path / "cuga/b/t1.json", {"intent": "", "task_id": "default", "steps": [call]})
    summary, decision_set = extracted(tmp_path / "cuga", decision="task-tools")
    assert (summary.format, summary.runs, shown(decision_set)) == ("cuga", 1, [({"request": "Ring Bo"}, (), ("ring",))])


def test_appworld_outputs_are_named_by_the_root_above_them(extracted, tmp_path):
    api = {"app_name": "bell", "api_name": "ring", "path": "/bell/{id}", "method": "POST", "description": "Rings."}
    write_json(tmp_path / "data/api_docs/standard/bell.json", {"ring": api})
    experiment = tmp_path / "experiments/outputs/mine"
    for task in ("abcdefg_1", "abcdefg_2"):
        write_json(tmp_path / "data/tasks" / task / "specs.json", {"instruction": "Ring Bo"})
        write_lines(
            experiment / "tasks" / task / "logs/api_calls.jsonl", [{"method": "post", "url": "/bell/4", "data": {}}]
        )
    write_json(
        experiment / "evaluations/dev.json",
        {"individual": {"abcdefg_1": {"success": True}, "abcdefg_2": {"success": False}}},
    )
    summary, decision_set = extracted(experiment)
    (decision,) = decision_set.decisions
    assert (summary.format, summary.runs, decision.group, decision.chosen) == ("appworld", 2, "abcdefg", ("bell.ring",))


def test_a_mapping_reads_a_format_of_ones_own(extracted, tmp_path):
    steps = [
        {"ask": REQUEST, "do": ["track", "weather"], "got": "rain"},
        {"ask": FOLLOW_UP, "do": "cancel", "state": "done"},
    ]
    log = write_lines(
        tmp_path / "log", [{"chat": 1, **steps[0]}, {"chat": 2, **steps[0], "state": "lost"}, {"chat": 1, **steps[1]}]
    )
    mapping = tmp_path / "mapping.yaml"
    mapping.write_text("run: chat\nuser: ask\ntool: do\nresult: got\nsuccess: state && state == 'done'\n")
    summary, decision_set = extracted(log, mapping=mapping)
    assert (summary.format, summary.runs, summary.skipped) == ("mapping", 2, {"failed runs": 1})
    assert shown(decision_set) == [({**context, "last_reply": ""}, *rest) for context, *rest in EXPECTED]


def test_a_bedrock_stream_of_converse_events_gives_its_call():
    stream = [
        {"messageStart": {"role": "assistant"}},
        {"contentBlockDelta": {"contentBlockIndex": 0, "delta": {"text": "One moment."}}},
        {"contentBlockStart": {"contentBlockIndex": 1, "start": {"toolUse": {"toolUseId": "a", "name": "route"}}}},
        {"contentBlockDelta": {"contentBlockIndex": 1, "delta": {"toolUse": {"input": '{"team": "bil'}}}},
        {"contentBlockDelta": {"contentBlockIndex": 1, "delta": {"toolUse": {"input": 'ling"}'}}}},
        {"metadata": {"usage": {"inputTokens": 40, "outputTokens": 9}}},
    ]
    request = {"messages": [{"role": "user", "content": [{"text": REQUEST}]}]}
    (decision,) = extract_set([invocation(request, stream)], "argument:route.team")[0].decisions
    assert (decision.chosen, logged_usage(decision)) == (("billing",), Usage(input_tokens=40, output_tokens=9))


def test_the_tools_beside_a_list_of_messages_under_any_key_are_its_catalog():
    assert extract_set([{"tools": TOOLS, "dialogue": CHAT}])[0].ids == ("cancel", "refund", "track", "weather")


@pytest.mark.parametrize("response", ['data: {"choices": [{"delta": {}}]}', [{"choices": [{"delta": {}}]}]])
def test_a_response_that_was_logged_as_a_stream_is_reported_as_unread(response):
    with pytest.raises(TabAgentError, match="unread responses that were logged as the chunks of a stream"):
        extract_set([{"request": {"messages": CHAT[:1]}, "response": response}])


def test_conversations_in_a_column_named_chosen_are_no_labels():
    with pytest.raises(TabAgentError, match="'chosen' holds messages and no label"):
        extract_set([{"prompt": REQUEST, "chosen": CHAT, "rejected": CHAT[:1]}])
