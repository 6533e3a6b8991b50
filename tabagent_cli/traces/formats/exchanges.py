"""Requests logged with their responses, from Chat Completions, Responses, Anthropic, Gemini or Bedrock.

A conversation takes many such records. Each repeats the history, or names the response that it follows.
Bedrock's invocation logs and LiteLLM's logs are such records under other keys. A line that `tabagent proxy` recorded
names the earlier lines that it repeats.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tabagent_cli.traces.formats.message_list import transcript_of
from tabagent_cli.traces.messages import ANTHROPIC, BEDROCK, RESPONSES, Transcript, answer_in, reply_in, request_in
from tabagent_cli.traces.reader import Found, Malformed, Piece, Source
from tabagent_cli.traces.run import ClientText, Event, Run, ToolCall, UserText, mark_as_the_heads, name_steps
from tabagent_cli.traces.tools import merged, tools_of
from tabagent_cli.traces.values import as_text, conversation_in, dig, first, names_a_head, number, parsed, usage_of

RECORDING, RECORDING_VERSION = "tabagent_recording", 1
ROLLOUT = "responses_create_params"
_REQUESTS = (ROLLOUT, "request", "request_body", "kwargs", "body")
_RESPONSES = ("response", "response_body", "completion")
_LOGGER = "tabagent_format"
_PROMPTS = ("messages", "input", "contents")
_ANSWERS = ("choices", "candidates")


def recognises(record: dict[str, Any]) -> bool:
    if RECORDING in record:
        return True
    if "choices" in record or "candidates" in record:
        if isinstance(answers := first(record, *_ANSWERS), list) and answers and reply_in(record):
            return True
    elif ROLLOUT in record or record.get("object") == "response":
        return True
    if "input" in record and isinstance(record.get("output"), list) and dig((record["output"] or [0])[0], "type"):
        return True
    if record.keys().isdisjoint(_REQUESTS + _RESPONSES):
        return False
    request, response = _sides(record)
    if request.keys().isdisjoint(_PROMPTS):
        return response.get("object") in ("response", "chat.completion")
    return bool(_reply(record, response)) or (request is not record and not isinstance(request.get("input"), str))


def read(record: dict[str, Any], source: Source) -> Iterator[Found]:
    if ROLLOUT in record:  # NeMo Gym keeps a whole run in one record.
        yield _run_of(record)
        return
    request, response = _sides(record)
    if RECORDING in record:
        if record[RECORDING] != RECORDING_VERSION:
            raise Malformed("a newer tabagent recorded it; upgrade to read it")
        aliases = [response["id"]] if record["api"] in (RESPONSES, ANTHROPIC) and response["id"] else ()
        yield Piece(_assemble_recording, record["opening"], record, float(record["time"]), aliases)
        return
    key = _previous(request, response)
    order = 0
    if not key:
        events = transcript_of(request).events
        key, order = f"{conversation_in(record)}/{hash(request_in(events))}", len(events)
    is_chainable = (isinstance(response.get("output"), list) or "thread" in request) and isinstance(
        response.get("id"), str
    )
    yield Piece(_assemble, key, record, order, [response["id"]] if is_chainable else ())


def is_bedrock_log(record: dict[str, Any]) -> bool:
    return record.get("schemaType") == "ModelInvocationLog" or (
        isinstance(record.get("input"), dict) and "inputBodyJson" in record["input"]
    )


def read_bedrock_log(record: dict[str, Any], source: Source) -> Iterator[Found]:
    request, response = (parsed(dig(record, side, f"{side}BodyJson")) for side in ("input", "output"))
    if not isinstance(request, dict) or request.keys().isdisjoint(_PROMPTS):
        unread = [] if request else ["Bedrock calls with no 'inputBodyJson', which goes to S3 when it is large"]
        yield Run("", None, "", [], unread=unread)
        return
    response = _streamed_message(response) if isinstance(response, list) else response or {}
    others = {key: value for key, value in record.items() if key not in ("input", "output")}
    yield from read({**others, "request": request, "response": response, _LOGGER: BEDROCK}, source)


def _streamed_message(chunks: list[Any]) -> dict[str, Any]:
    """Join the chunks of a stream as Bedrock logs them: Anthropic's, or the Converse events that Nova sends."""
    blocks: dict[Any, dict[str, Any]] = defaultdict(lambda: {"type": "text"})
    usage: dict[str, Any] = {}
    for chunk in chunks:
        event = first(chunk, "contentBlockStart", "contentBlockDelta", "metadata", "message") or chunk
        index, delta = first(event, "index", "contentBlockIndex"), event.get("delta")
        usage |= event.get("usage") or {}
        if block := event.get("content_block") or dig(event, "start", "toolUse"):
            blocks[index] = {"type": "tool_use", **block, "input": ""}
        arguments = dig(delta, "partial_json") or dig(delta, "toolUse", "input")
        for key, piece in (("text", dig(delta, "text")), ("input", arguments)):
            if piece:
                blocks[index][key] = blocks[index].get(key, "") + piece
    return {"role": "assistant", "content": list(blocks.values()), "usage": usage}


def is_litellm_log(record: dict[str, Any]) -> bool:
    return "call_type" in record and ("messages" in record or "proxy_server_request" in record)


def read_litellm_log(record: dict[str, Any], source: Source) -> Iterator[Found]:
    """Read a standard logging payload or a row of the spend logs."""
    request = _body(record.get("proxy_server_request"), {})
    if request.keys().isdisjoint(_PROMPTS):
        parameters = {"tools": tools_of(record), "system": dig(record, "model_parameters", "system")}
        messages = parsed(record.get("messages"))
        request = (
            messages
            if isinstance(messages, dict)
            else {"input" if isinstance(messages, str) else "messages": messages, **parameters}
        )
    if "embedding" in as_text(record["call_type"]):
        yield Run("", None, "", [])
    elif not first(request, *_PROMPTS) or "redacted-by-litellm" in as_text(record.get("messages"))[:200]:
        yield Run("", None, "", [], unread=["LiteLLM calls whose 'messages' were not stored"])
    else:
        # It makes up a session for each call that names none, so its sessions would cut conversations apart.
        others = {key: value for key, value in record.items() if key not in ("session_id", "messages")}
        yield from read(
            {**others, "request": request, "response": _body(record.get("response"), {}), _LOGGER: "litellm"}, source
        )


def follows(body: dict[str, Any]) -> str | None:
    """Give the id of the response or of the conversation that holds a request's history."""
    conversation = body.get("conversation")
    name = body.get("previous_response_id") or dig(body.get("thread"), "previous_message_id")
    name = name or dig(conversation, "id") or conversation
    return name if name and isinstance(name, str) else None


def _sides(record: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    return _body(first(record, *_REQUESTS), record), _body(first(record, *_RESPONSES), record)


def _body(side: Any, record: dict[str, Any]) -> dict[str, Any]:
    side = parsed(dig(side, "body") or side)
    return side if isinstance(side, dict) else record


def _reply(record: dict[str, Any], response: dict[str, Any]) -> list[Any]:
    if response is not record:
        return reply_in(response)
    if "messages" in record and (answer := first(record, *_RESPONSES)):
        return answer_in(answer)
    return reply_in({key: record[key] for key in (*_ANSWERS, "output") if key in record})


def _previous(request: dict[str, Any], response: dict[str, Any]) -> str | None:
    return follows(request) or follows(response)


def _run_of(record: dict[str, Any]) -> Run:
    return _with_reply(record, transcript_of(_sides(record)[0]))


def _with_reply(record: dict[str, Any], transcript: Transcript) -> Run:
    request, response = _sides(record)
    milliseconds = first(record, "latency_ms", "duration_ms", "response_ms", "request_duration_ms")
    milliseconds = number(milliseconds or dig(response.get("metrics"), "latencyMs"))
    seconds = first(record, "latency", "latency_s", "duration", "response_time") or (
        milliseconds and milliseconds / 1e3
    )
    counts = first(response, "usage", "usageMetadata", "usage_metadata")
    usage = usage_of(counts, seconds, first(record, "cost", "response_cost", "cost_usd", "spend"))
    api = record.get(_LOGGER) or _api_of(response)
    if RECORDING in record:
        api, outcome = record["api"], record["tabagent"]
        if usage and not outcome["shadow"]:  # Counts go with the run's catalog, which has the hidden tools too.
            usage.input_tokens = usage.input_tokens and usage.input_tokens + outcome["saved_tokens"]
            usage.cached_tokens = usage.cached_tokens and usage.cached_tokens + outcome["saved_tokens"]
    transcript.add_reply(_reply(record, response), usage)
    if response is record and _is_stream(first(record, *_RESPONSES)):
        transcript.unread.append("responses that were logged as the chunks of a stream")
    if RECORDING in record and "step" in record:
        name_steps(transcript.events, record["step"])
    if names_a_head(response.get("id"), response.get("model")):  # The answers in its history may be the head's too.
        mark_as_the_heads(transcript.events)
    return transcript.run(record, tools_of(request) or response.get("tools"), api)


def _is_stream(response: Any) -> bool:
    if isinstance(response, str):
        return response.startswith(("data:", "event:"))
    return isinstance(response, list) and '"delta":' in as_text(response)


def _api_of(response: dict[str, Any]) -> str:
    if "stopReason" in response:
        return BEDROCK
    if isinstance(response.get("output"), list):
        return RESPONSES
    return ANTHROPIC if response.get("type") == "message" else ""


def _assemble_recording(records: Iterator[Any]) -> list[Run]:
    requests: dict[str, dict[str, Any]] = {}

    def in_full(record: dict[str, Any]) -> dict[str, Any]:
        request = requests[record["id"]] = record["request"]
        for field, source in record["repeats"].items():
            line, count = source if field == "messages" else (source, None)
            if line not in requests:
                raise Malformed("a line repeats another that is missing; keep each recorded file whole")
            earlier = requests[line][field]
            request[field] = earlier[:count] + request[field] if field == "messages" else earlier
        return record

    return _assemble(in_full(record) for record in records if record["id"] not in requests)


def _assemble(records: Iterator[Any]) -> list[Run]:
    """Join records that open alike, shortest first. Each extends the run that ends where its history does."""
    runs: list[Run] = []
    ending_in: dict[int, list[Run]] = defaultdict(list)
    after_response: dict[str | None, Run] = {}
    replies_seen: set[tuple[Any, int]] = set()
    for record in records:
        request, response = _sides(record)
        previous, known = _previous(request, response), 0
        run = after_response.get(previous) if previous else None
        # A request that names the response before it may leave out the system prompt and the tools.
        transcript = transcript_of(request, run.system if run else "")
        asked = len(transcript.events)
        if RECORDING in record and record["tabagent"].get("answers"):
            mark_as_the_heads(transcript.events)
        step = _with_reply(record, transcript)
        for event in step.events:
            if isinstance(event, ToolCall):
                event.offered = step.catalog or (run.catalog if run else None)
        states = _states(step.events)
        if (response.get("id"), states[-1]) in replies_seen:  # The same line again, in an overlapping export.
            continue
        if run is None:
            known = next((length for length in range(asked, 0, -1) if ending_in.get(states[length])), 0)
            run = ending_in[states[known]].pop(0) if known else None
        if run is None:
            runs.append(run := step)
        else:
            run.events += step.events[known:]
            run.catalog, run.record = merged([run.catalog, step.catalog]), record
            run.task = run.task or step.task
            if step.outcome:
                run.succeeded, run.outcome = step.succeeded, step.outcome
        ending_in[states[-1]].append(run)
        after_response[response.get("id")] = run
        if len(as_text(response.get("id"))) >= 16:
            replies_seen.add((response["id"], states[-1]))
        if request.get("conversation") or response.get("conversation"):
            after_response[previous] = run
    return runs


def _states(events: list[Event]) -> list[int]:
    """Hash each start of the events. Clients trim and reword old results and answers, so those count as kinds."""
    states = [0]
    for event in events:
        said = (
            event.text if isinstance(event, UserText) else (event.name, event.id) if isinstance(event, ToolCall) else ""
        )
        states.append(states[-1] if isinstance(event, ClientText) else hash((states[-1], type(event), said)))
    return states
