"""Made-up logs: one conversation, as each format would record it."""

import json

REQUEST = "Where is my parcel, and will it rain there?"
FOLLOW_UP = "Then cancel it"
CALLS = [("a", "track"), ("b", "weather"), ("c", "cancel")]
"""The first two are made in one reply."""
RESULTS = {"a": "in Oslo", "b": "rain", "c": "cancelled"}
SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}, "required": ["id"]}
FLAT_TOOLS = [
    {"name": name, "description": f"Does {name}.", "parameters": SCHEMA}
    for name in ("track", "weather", "cancel", "refund")
]
TOOLS = [{"type": "function", "function": tool} for tool in FLAT_TOOLS]


def write_lines(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=1))
    return path


def conversation(user, calls, result, answer):
    """Each argument makes a list of the format's own messages."""
    return [
        *user(REQUEST),
        *calls(CALLS[:2]),
        *result(*CALLS[0]),
        *result(*CALLS[1]),
        *answer("It is in Oslo, and it will rain there all week long."),
        *user(FOLLOW_UP),
        *calls(CALLS[2:]),
        *result(*CALLS[2]),
    ]


def said(role, key="role"):
    return lambda text: [{key: role, "content": text}]


def chat_calls(calls):
    listed = [{"id": id, "type": "function", "function": {"name": name, "arguments": "{}"}} for id, name in calls]
    return [{"role": "assistant", "content": None, "tool_calls": listed}]


def chat_run(request, *tools, **fields):
    messages = [{"role": "user", "content": request}]
    for tool in tools:
        messages += [*chat_calls([("x", tool)]), {"role": "tool", "tool_call_id": "x", "content": f"{tool} done"}]
    return {"messages": messages, **fields}


def calling(request, tool, *arguments, **fields):
    run = chat_run(request, *[tool] * len(arguments), **fields)
    for message, given in zip(run["messages"][1::2], arguments, strict=True):
        message["tool_calls"][0]["function"]["arguments"] = json.dumps(given)
    return run


CHAT = conversation(
    said("user"),
    chat_calls,
    lambda id, _: [{"role": "tool", "tool_call_id": id, "content": RESULTS[id]}],
    said("assistant"),
)
ITEMS = conversation(
    said("user"),
    lambda calls: [
        {"type": "reasoning", "summary": []},
        *({"type": "function_call", "id": "fc", "call_id": id, "name": name, "arguments": "{}"} for id, name in calls),
    ],
    lambda id, _: [{"type": "function_call_output", "call_id": id, "output": RESULTS[id]}],
    lambda text: [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}],
)
BLOCKS = conversation(
    lambda text: [{"role": "user", "content": [{"type": "text", "text": text}]}],
    lambda calls: [
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": id, "name": name, "input": {}} for id, name in calls],
        }
    ],
    lambda id, _: [
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": id, "content": [{"type": "text", "text": RESULTS[id]}]}],
        }
    ],
    said("assistant"),
)
LANGCHAIN = conversation(
    said("human", "type"),
    lambda calls: [
        {
            "type": "ai",
            "content": [{"type": "tool_use", "id": id, "name": name, "input": {}} for id, name in calls],
            "tool_calls": [{"id": id, "name": name, "args": {}} for id, name in calls],
            "additional_kwargs": {"tool_calls": chat_calls(calls)[0]["tool_calls"]},
        }
    ],
    lambda id, _: [{"type": "tool", "tool_call_id": id, "content": RESULTS[id], "status": "success"}],
    said("ai", "type"),
)
OTEL_PARTS = conversation(
    lambda text: [{"role": "user", "parts": [{"type": "text", "content": text}]}],
    lambda calls: [
        {"role": "assistant", "parts": [{"type": "tool_call", "id": id, "name": name} for id, name in calls]}
    ],
    lambda id, _: [{"role": "tool", "parts": [{"type": "tool_call_response", "id": id, "response": RESULTS[id]}]}],
    lambda text: [{"role": "assistant", "parts": [{"type": "text", "content": text}]}],
)


def gemini(call_key, result_key):
    return conversation(
        lambda text: [{"role": "user", "parts": [{"text": text}]}],
        lambda calls: [
            {
                "role": "model",
                "parts": [{"text": "On it."}, *({call_key: {"name": name, "args": {}}} for _, name in calls)],
            }
        ],
        lambda id, name: [{"role": "user", "parts": [{result_key: {"name": name, "response": RESULTS[id]}}]}],
        lambda text: [{"role": "model", "parts": [{"text": text}]}],
    )


def turns(speaker):
    return lambda text: [{"from": speaker, "value": text}]


SHAREGPT = conversation(
    turns("human"),
    lambda calls: turns("function_call")(json.dumps([{"name": name, "arguments": {}} for _, name in calls])),
    lambda id, _: turns("observation")(RESULTS[id]),
    turns("gpt"),
)
HERMES = turns("system")(
    f"See <tools></tools>: <tools>{FLAT_TOOLS}</tools> Call one as <tool_call>{{'name': 'sample'}}</tool_call>"
) + conversation(
    turns("human"),
    lambda calls: turns("gpt")(
        "".join(f"<tool_call>\n{{'name': '{name}', 'arguments': {{}}}}\n</tool_call>" for _, name in calls)
    ),
    lambda id, _: turns("tool")(f"<tool_response>\n{RESULTS[id]}\n</tool_response>"),
    turns("gpt"),
)
TAU2 = said("assistant")("Hi!") + conversation(
    said("user"),
    lambda calls: [
        {"role": "assistant", "tool_calls": [{"id": id, "name": name, "arguments": {}} for id, name in calls]}
    ],
    lambda id, _: [{"role": "tool", "id": id, "content": RESULTS[id], "requestor": "assistant"}],
    lambda text: [
        *said("assistant")(text),
        {"role": "user", "tool_calls": [{"id": "u", "name": "reboot", "requestor": "user"}]},
        {"role": "tool", "id": "u", "content": "unseen", "requestor": "user"},
    ],
)
REPLIES = (1, 4, 6)
"""Where the model speaks, in every list above that has a message per reply."""


def model_calls(messages):
    """For each call of the model: its start in seconds, its prompt and its reply."""
    return [(10 * at, messages[:at], messages[at]) for at in REPLIES]


TOOL_TIMES = [(12, *CALLS[0]), (14, *CALLS[1]), (62, *CALLS[2])]


def dotted(prefix, value):
    if not isinstance(value, dict | list):
        return {} if value is None else {prefix: value}
    pairs = value.items() if isinstance(value, dict) else enumerate(value)
    return {name: leaf for key, inner in pairs for name, leaf in dotted(f"{prefix}.{key}", inner).items()}


def span(id, start, attributes, parent="root", **fields):
    times = {"start_time": 1_700_000_000 + start, "end_time": 1_700_000_001 + start}
    return {
        "trace_id": "t",
        "span_id": id,
        "parent_span_id": parent,
        "name": "step",
        **times,
        "attributes": attributes,
        **fields,
    }


def otlp(flat):
    converted = {
        "traceId": "dA==",
        "spanId": flat["span_id"],
        "parentSpanId": flat["parent_span_id"],
        "startTimeUnixNano": f"{flat['start_time']}000000000",
        "endTimeUnixNano": f"{flat['end_time']}000000000",
        "attributes": [{"key": key, "value": {"stringValue": value}} for key, value in flat["attributes"].items()],
    }
    return {"resourceSpans": [{"scopeSpans": [{"spans": [converted]}]}]}


def genai_tool_spans():
    def attributes(id, name):
        return {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.result": RESULTS[id],
        }

    return [span(id, start, attributes(id, name)) for start, id, name in TOOL_TIMES]


def genai_model_spans(layer="", parent=lambda start: "root"):
    def attributes(prompt, reply):
        return {"gen_ai.input.messages": json.dumps(prompt), "gen_ai.output.messages": json.dumps([reply])}

    return [
        span(f"m{start}{layer}", start, attributes(*sides), parent(start)) for start, *sides in model_calls(OTEL_PARTS)
    ]


def inference_message(message):
    calls = [{"tool_call": call} for call in message.get("tool_calls", ())]
    return {"message": {**message, "tool_calls": calls}}
