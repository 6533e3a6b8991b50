"""A local server that plays OpenAI's Chat Completions and Responses and Anthropic's Messages from a script.

    with ScriptedUpstream([calls("track", order=7), "It is in Oslo."]) as upstream:
        OpenAI(base_url=upstream.url + "/v1", api_key="test"), Anthropic(base_url=upstream.url, api_key="test")
        upstream.requests[0].tools  # The names that were offered.

The script is a list of replies, used in order and followed by "Done.", or a function from a `Request` to a reply, such
as `needs("track")`, a model that searches for a tool that it is not shown. The server holds the history of threads and
stored responses, and refuses what the providers are documented to refuse. Other paths answer with what they were sent.
"""

import gzip
import hashlib
import itertools
import json
import re
import select
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import zstandard

USAGE = {"input": 100, "cached": 40, "output": 10}
PATIENCE_SECONDS = 60
SEARCH = "find_tools"
ADDITIONS_BETA = "mid-conversation-tool-changes-2026-07-01"
DEFERRING_MODELS = re.compile(r"claude-\w+-(4-[5-9]|5)")
ADDING_MODELS = re.compile(r"claude-opus-(4-8|5)|gpt-(4\.1|5)")
UNPACK = {"gzip": gzip.decompress, "zstd": lambda raw: zstandard.ZstdDecompressor().decompressobj().decompress(raw)}


@dataclass
class Reply:
    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments)
    thinking: bool = False  # Begin with reasoning. Anthropic's is bound to the plain tools and the messages before it.
    input: int = USAGE["input"]
    cached: int = USAGE["cached"]
    status: int = 200
    headers: dict = field(default_factory=dict)
    raw: bytes | None = None  # Sent in place of the API's body.
    gzipped: bool = False
    hold: threading.Event | None = None  # A stream waits for it after its first event, a plain reply before it starts.
    cut: bool = False  # A stream breaks off after its first event.


def calls(name, /, **arguments):
    return Reply(calls=[(name, arguments)])


def needs(*names, query=None, **reply):
    """A model that calls these tools in turn after each user message, and searches for one that it is not shown."""

    def model(request):
        name = next((name for name in names if name not in request.called), None)
        if name is None:
            return Reply(**reply | {"text": "Done."})
        if name in request.shown:
            return Reply(calls=[(name, {})], **reply)
        if SEARCH in request.shown:
            return Reply(calls=[(SEARCH, {"query": query or name.replace("_", " ")})], **reply)
        return Reply(f"I have no tool {name}.")

    return model


@dataclass
class Request:
    method: str
    path: str
    headers: object  # Case-insensitive.
    raw: bytes
    body: object  # None unless it is JSON.
    refusal: str | None = None
    abandoned: threading.Event = field(default_factory=threading.Event)  # The client left during a `hold`.
    messages: list = field(default_factory=list)  # With those that the server holds.
    definitions: list = field(default_factory=list)  # The body's tools, or its thread's.
    continued: bool = False  # A later request followed its reply.

    @property
    def tools(self):
        return [_name(tool) for tool in self.body.get("tools") or []]

    @property
    def shown(self):
        """The tools that the model can call: the plain ones, and those that a message loads or adds."""
        names = _plain_names(self.definitions)
        for part in _objects(self.messages):
            if part.get("type") == "tool_reference":
                names.append(part.get("tool_name") or part.get("name"))
            elif part.get("type") == "additional_tools":
                names += _plain_names(part.get("tools"))
        return names

    @property
    def called(self):
        """The tools that the model has called since the user last spoke."""
        names = []
        for message in self.messages:
            if message.get("role") == "user" and not any("tool_use_id" in part for part in _objects(message)):
                names = []
            names += [_qualified(_name(call), call.get("namespace")) for call in _calls(message).values()]
        return names

    @property
    def prompt(self):
        """What a cache compares, in order. A request keeps the cache of an earlier one whose prompt starts its own."""
        return _prompt(self.definitions, self.messages)


class ScriptedUpstream(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, script=()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.numbers = itertools.count(1)
        self.held = {}  # From the id of a reply or a conversation to its messages and its request.
        self.play(script)

    def play(self, script=()):
        """Start again with another script and no requests."""
        self.requests = []
        replies = None if callable(script) else iter(script)
        self.script = script if callable(script) else lambda request: next(replies, "Done.")

    def __enter__(self):
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True

    def answer(self):
        raw = self.read_body()
        try:
            body = json.loads(UNPACK.get(self.headers["Content-Encoding"], bytes)(raw))
        except (ValueError, RecursionError, OSError, EOFError, zstandard.ZstdError):
            body = None
        request = Request(self.command, self.path, self.headers, raw, body)
        self.server.requests.append(request)
        route = self.path.partition("?")[0]
        api = next((api for api in _APIS if route.endswith(api)), None) if self.command == "POST" else None
        if route.endswith("/conversations"):
            return self.send(Reply(), {"id": f"conv_{next(self.server.numbers)}", "object": "conversation"})
        if api is None:
            return self.send(Reply(), {"method": self.command, "path": self.path, "bytes": len(raw)})
        request.refusal = self.recall(api, request) or _refusal(api, request)
        if request.refusal:
            error = {"type": "invalid_request_error", "message": request.refusal}
            error["details"] = {"error_code": request.refusal}
            status = 404 if request.refusal == "thread_not_found" else 400
            return self.send(Reply(status=status), {"type": "error", "error": error})
        if api == "/messages/count_tokens":
            return self.send(Reply(), {"input_tokens": len(raw) // 4})
        reply = self.server.script(request)
        reply = Reply(text=reply) if isinstance(reply, str) else reply
        whole, events = _APIS[api](reply, request, next(self.server.numbers))
        if reply.status == 200:
            self.hold(request, whole)
        if reply.status != 200:
            whole = {"type": "error", "error": {"type": "scripted_error", "message": reply.text}}
        elif body.get("stream") and reply.raw is None:
            return self.stream(reply, events, request)
        return self.send(reply, whole) if self.held(reply, request) else None

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = answer

    def recall(self, api, request):
        """Give the request its whole history and its tools, or return why it cannot have them."""
        body = request.body
        if not isinstance(body, dict) or not isinstance(body.get("tools") or [], list):
            return "the body is not a JSON object with a list of tools"
        own = body.get("input" if api == "/responses" else "messages")
        own = [{"role": "user", "content": own}] if isinstance(own, str) else own
        earlier, before = self.server.held.get(_follows(body), ([], None))
        request.messages, request.definitions = earlier + _dicts(own), body.get("tools") or []
        if "messages" in api and _follows(body):
            if before is None:
                return "thread_not_found"
            if before.continued:
                return "thread_already_continued"
            if "tools" in body or "system" in body:
                return "a continue request takes no tools and no system prompt"
            if _fixed_fields(before) != _fixed_fields(request):
                return "thread_fingerprint_mismatch"
            request.definitions = before.definitions
        elif before is None and str(body.get("previous_response_id")).startswith("resp_tabagent"):
            return "previous_response_not_found"
        return None

    def hold(self, request, whole):
        body, held = request.body, self.server.held
        if _follows(body) in held:
            held[_follows(body)][1].continued = True
        if "output" in whole:
            name = _follows(body) if body.get("conversation") else whole["id"]
            held[name] = request.messages + whole["output"], request
        elif body.get("thread"):
            held[whole["id"]] = [*request.messages, {"role": "assistant", "content": whole["content"]}], request

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while size := int(self.rfile.readline() or b"0", 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def begin(self, reply, headers):
        self.send_response(reply.status)
        for name, value in {**headers, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def send(self, reply, whole):
        raw = json.dumps(whole).encode() if reply.raw is None else reply.raw
        raw, encoding = (gzip.compress(raw), {"Content-Encoding": "gzip"}) if reply.gzipped else (raw, {})
        self.begin(reply, {"Content-Type": "application/json", "Content-Length": len(raw), **encoding})
        if self.command != "HEAD":
            self.wfile.write(raw)

    def stream(self, reply, events, request):
        self.begin(reply, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for position, event in enumerate(events):
            name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            raw = f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(raw), raw))
            if position == 0 and (not self.held(reply, request) or reply.cut):
                self.close_connection = True
                return
        self.wfile.write(b"0\r\n\r\n")

    def held(self, reply, request):
        """Wait until the reply is released. False if the client left first."""
        for _ in range(PATIENCE_SECONDS * 100):
            if reply.hold is None or reply.hold.wait(0.01):
                return True
            if select.select([self.connection], [], [], 0)[0]:
                request.abandoned.set()
                break
        self.close_connection = True
        return False


def _name(tool):
    if not isinstance(tool, dict):
        return None
    inner = tool.get("function") or tool.get("custom")
    return inner.get("name") if isinstance(inner, dict) else tool.get("name", tool.get("type"))


def _objects(value):
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _objects(inner)


def _dicts(value):
    return [entry for entry in value if isinstance(entry, dict)] if isinstance(value, list) else []


def _qualified(name, namespace):
    return f"{namespace}.{name}" if namespace else name


def _plain_names(tools, namespace=None):
    names = []
    for tool in _dicts(tools):
        if tool.get("type") == "namespace":
            names += _plain_names(tool.get("tools"), tool.get("name"))
        elif not tool.get("defer_loading"):
            names.append(_qualified(_name(tool), namespace))
    return names


def _follows(body):
    thread, conversation = body.get("thread"), body.get("conversation")
    name = thread.get("previous_message_id") if isinstance(thread, dict) else body.get("previous_response_id")
    name = name or (conversation.get("id") if isinstance(conversation, dict) else conversation)
    return name if isinstance(name, str) else None


def _fixed_fields(request):
    betas = set((request.headers["Anthropic-Beta"] or "").replace(" ", "").split(","))
    return betas, [request.body.get(key) for key in ("model", "tool_choice", "thinking", "cache_control")]


def _calls(message):
    """A message's tool calls by their ids."""
    blocks = [block for block in _dicts(message.get("content")) if block.get("type") == "tool_use"]
    items = [message] if message.get("type") == "function_call" else []
    return {
        str(call.get("call_id", call.get("id"))): call for call in blocks + items + _dicts(message.get("tool_calls"))
    }


def _answered(message):
    """The ids of the calls whose results a message holds."""
    ids = [block["tool_use_id"] for block in _dicts(message.get("content")) if "tool_use_id" in block]
    if message.get("type") == "function_call_output" or message.get("role") == "tool":
        ids.append(message.get("call_id", message.get("tool_call_id")))
    return set(map(str, ids))


def _as_the_model_sees(value):
    if isinstance(value, list):
        return list(map(_as_the_model_sees, value))
    if not isinstance(value, dict):
        return value
    return {key: _as_the_model_sees(part) for key, part in value.items() if part is not None and key != "cache_control"}


def _prompt(definitions, messages):
    plain = [tool for tool in definitions if not (isinstance(tool, dict) and tool.get("defer_loading"))]
    return _as_the_model_sees([plain, *messages])


def _signature(definitions, messages):
    """Earlier thinking is no part of what a block is bound to."""
    unthought = [
        message | {"content": [block for block in _dicts(message["content"]) if block.get("type") != "thinking"]}
        if isinstance(message.get("content"), list)
        else message
        for message in messages
    ]
    return hashlib.sha256(json.dumps(_prompt(definitions, unthought), sort_keys=True).encode()).hexdigest()


def _refusal(api, request):
    body, tools, choice = request.body, request.definitions, request.body.get("tool_choice")
    added = [item for item in request.messages if item.get("type") == "additional_tools"]
    declared = [_name(tool) for tool in _objects([tools, added])]
    plain = [str(name) for name in _plain_names(tools) if name not in (None, "function", "mcp")]
    if body.get("tools") == [] and "messages" not in api:
        return "tools: empty array"
    if any(part.get("type") == "namespace" and not part.get("tools") for part in _objects([tools, added])):
        return "a namespace needs a tool"
    if not (tools or added) and (choice or "parallel_tool_calls" in body):
        return "tool_choice and parallel_tool_calls are only allowed when tools are specified"
    if len(tools) > 128 and api == "/chat/completions":
        return "tools: array_above_max_length"
    if len(set(plain)) < len(plain):
        return "tools: names must be unique"
    if any(forced["name"] not in declared for forced in _objects(choice) if "name" in forced):
        return "tool_choice names a tool that is not in tools"
    if added and not (ADDING_MODELS.match(str(body.get("model"))) and all(item.get("tools") for item in added)):
        return "input: additional_tools is empty, or not supported with this model"
    return _unanswered_call(request.messages) or (_anthropic_refusal(request) if "messages" in api else None)


def _unanswered_call(messages):
    waiting = set()
    for message in messages:
        waiting -= _answered(message)
        if waiting and message.get("role") in ("user", "assistant") and message.get("type") != "message":
            break
        waiting |= _calls(message).keys()
    return f"no result for the tool calls {sorted(waiting)}" if waiting else None


def _anthropic_refusal(request):
    tools, messages, model = request.definitions, request.messages, str(request.body.get("model"))
    deferred = [tool for tool in _dicts(tools) if tool.get("defer_loading")]
    if deferred and not DEFERRING_MODELS.match(model):
        return "tools: defer_loading is not supported with this model"
    if deferred and (len(deferred) == len(tools) or any(tool.get("cache_control") for tool in deferred)):
        return "tools: one must not be deferred, and a deferred one takes no cache_control"
    for place, message in enumerate(messages):
        if message.get("role") == "system":
            if not (ADDING_MODELS.match(model) and ADDITIONS_BETA in (request.headers["Anthropic-Beta"] or "")):
                return "messages: tool_addition needs its beta, and a model that supports it"
            roles = [other.get("role") for other in messages[max(place - 1, 0) : place + 2]]
            if roles not in (["user", "system"], ["user", "system", "assistant"]):
                return "messages: a system message has to follow a user's, and be last or precede an assistant's"
        if message.get("content") == []:
            return "messages: content must not be empty"
        for block in _objects(message):
            named = block.get("tool_name", block.get("name"))
            if block.get("type") == "tool_reference" and named not in map(_name, tools):
                return "a tool_reference names a tool that is not in tools"
            if block.get("type") == "thinking" and block.get("signature") != _signature(tools, messages[:place]):
                return "Invalid `signature` in `thinking` block: the tools or messages before it have changed"
    return None


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def _chat(reply, request, number):
    body = request.body
    base = {"id": f"chatcmpl-{number}", "created": number, "model": body.get("model")}
    usage = {
        "prompt_tokens": reply.input,
        "completion_tokens": USAGE["output"],
        "total_tokens": reply.input + USAGE["output"],
        "prompt_tokens_details": {"cached_tokens": reply.cached},
    }
    made = [
        {"id": f"call_{number}_{index}", "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
        for index, (name, given) in enumerate(reply.calls)
    ]
    message = {"role": "assistant", "content": reply.text or None, **({"tool_calls": made} if made else {})}
    finish = "tool_calls" if made else "stop"
    deltas = [{"role": "assistant"}, *({"content": half} for half in _halves(reply.text) if half)]
    for index, call in enumerate(made):
        deltas.append({"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]})
        for half in _halves(call["function"]["arguments"]):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
    chunk = {**base, "object": "chat.completion.chunk"}
    events = [{**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    events.append({**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
    if (body.get("stream_options") or {}).get("include_usage"):
        events.append({**chunk, "choices": [], "usage": usage})
    choices = [{"index": 0, "message": message, "finish_reason": finish}]
    return {**base, "object": "chat.completion", "choices": choices, "usage": usage}, [*events, "[DONE]"]


def _responses(reply, request, number):
    body = request.body
    part = {"type": "output_text", "text": reply.text, "annotations": []}
    message = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": [part]}
    output = [{"type": "reasoning", "id": f"rs_{number}", "summary": []}] if reply.thinking else []
    output += [message] if reply.text else []
    for index, (name, given) in enumerate(reply.calls):
        ids = {"id": f"fc_{number}_{index}", "call_id": f"call_{number}_{index}"}
        namespace, _, name = name.rpartition(".")
        ids |= {"namespace": namespace} if namespace else {}
        output.append({"type": "function_call", **ids, "name": name, "arguments": json.dumps(given)})
    output = [{**item, "status": "completed"} for item in output]
    started = {
        "id": f"resp_{number}",
        "object": "response",
        "created_at": number,
        "status": "in_progress",
        "model": body.get("model"),
        "previous_response_id": body.get("previous_response_id"),
        "output": [],
        "parallel_tool_calls": True,
        "tool_choice": body.get("tool_choice", "auto"),
        "tools": body.get("tools", []),
    }
    usage = {
        "input_tokens": reply.input,
        "input_tokens_details": {"cached_tokens": reply.cached, "cache_write_tokens": 0},
        "output_tokens": USAGE["output"],
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": reply.input + USAGE["output"],
    }
    whole = {**started, "status": "completed", "output": output, "usage": usage}
    events = [("created", {"response": started})]
    for index, item in enumerate(output):
        at = {"output_index": index, "item_id": item["id"]}
        empty = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item["type"], {})
        events.append(("output_item.added", {"output_index": index, "item": {**item, **empty}}))
        if item["type"] == "message":
            at |= {"content_index": 0, "logprobs": []}
            events.append(("content_part.added", {**at, "part": {**part, "text": ""}}))
            events += [("output_text.delta", {**at, "delta": half}) for half in _halves(reply.text)]
        elif item["type"] == "function_call":
            events += [("function_call_arguments.delta", {**at, "delta": half}) for half in _halves(item["arguments"])]
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append(("completed", {"response": whole}))
    return whole, [{"type": f"response.{kind}", "sequence_number": n, **rest} for n, (kind, rest) in enumerate(events)]


def _messages(reply, request, number):
    body = request.body
    blocks = []  # Each is the block, what it starts without, and its deltas.
    if reply.thinking:
        signed = {"signature": _signature(request.definitions, request.messages)}
        deltas = [{"type": "thinking_delta", "thinking": "Hmm."}, {"type": "signature_delta", **signed}]
        blocks.append(({"type": "thinking", "thinking": "Hmm.", **signed}, {"thinking": "", "signature": ""}, deltas))
    if reply.text:
        deltas = [{"type": "text_delta", "text": half} for half in _halves(reply.text)]
        blocks.append(({"type": "text", "text": reply.text}, {"text": ""}, deltas))
    for index, (name, given) in enumerate(reply.calls):
        block = {"type": "tool_use", "id": f"toolu_{number}_{index}", "name": name, "input": given}
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(json.dumps(given))]
        blocks.append((block, {"input": {}}, deltas))
    usage = {"input_tokens": reply.input - reply.cached, "cache_read_input_tokens": reply.cached}
    usage["cache_creation_input_tokens"] = 0
    started = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": body.get("model"), "content": []}
    stop = {"stop_reason": "tool_use" if reply.calls else "end_turn", "stop_sequence": None}
    events = [{"type": "message_start", "message": {**started, "usage": {**usage, "output_tokens": 1}}}]
    for index, (block, empty, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": {**block, **empty}})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    spent = {"output_tokens": USAGE["output"]}
    events += [{"type": "message_delta", "delta": stop, "usage": spent}, {"type": "message_stop"}]
    return {**started, **stop, "content": [block for block, _, _ in blocks], "usage": {**usage, **spent}}, events


_APIS = {"/chat/completions": _chat, "/responses": _responses, "/messages": _messages, "/messages/count_tokens": None}
