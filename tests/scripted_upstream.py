"""A local server that plays OpenAI's Chat Completions and Responses and Anthropic's Messages from a script.

    with ScriptedUpstream([calls("track", order=7), "It is in Oslo."]) as upstream:
        OpenAI(base_url=upstream.url + "/v1", api_key="test"), Anthropic(base_url=upstream.url, api_key="test")
        upstream.requests[0].tools  # The names that were offered.

The script is a list of replies, used in order and followed by "Done.", or a function from a `Request` to a reply.
It refuses what the providers are documented to refuse. Other paths answer with what they were sent.
"""

import gzip
import hashlib
import itertools
import json
import select
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USAGE = {"input": 100, "cached": 40, "output": 10}
PATIENCE_SECONDS = 60


@dataclass
class Reply:
    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments)
    thinking: bool = False  # Anthropic only: begin with a block that is bound to the tools of this request.
    status: int = 200
    headers: dict = field(default_factory=dict)
    raw: bytes | None = None  # Sent in place of the API's body.
    gzipped: bool = False
    hold: threading.Event | None = None  # A stream waits for it after its first event, a plain reply before it starts.
    cut: bool = False  # A stream breaks off after its first event.


def calls(name, /, **arguments):
    return Reply(calls=[(name, arguments)])


@dataclass
class Request:
    method: str
    path: str
    headers: object  # Case-insensitive.
    raw: bytes
    body: object  # None unless it is JSON.
    refusal: str | None = None
    abandoned: threading.Event = field(default_factory=threading.Event)  # The client left during a `hold`.

    @property
    def tools(self):
        return [_name(tool) for tool in self.body.get("tools") or []]


class ScriptedUpstream(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, script=()):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.numbers = itertools.count(1)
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
            body = json.loads(gzip.decompress(raw) if self.headers["Content-Encoding"] == "gzip" else raw)
        except (ValueError, RecursionError):
            body = None
        request = Request(self.command, self.path, self.headers, raw, body)
        self.server.requests.append(request)
        route = self.path.partition("?")[0]
        api = next((api for api in _APIS if route.endswith(api)), None) if self.command == "POST" else None
        if route.endswith("/conversations"):
            return self.send(Reply(), {"id": f"conv_{next(self.server.numbers)}", "object": "conversation"})
        if api is None:
            return self.send(Reply(), {"method": self.command, "path": self.path, "bytes": len(raw)})
        request.refusal = _refusal(api, body)
        if request.refusal:
            error = {"type": "invalid_request_error", "message": request.refusal}
            return self.send(Reply(status=400), {"type": "error", "error": error})
        if api == "/messages/count_tokens":
            return self.send(Reply(), {"input_tokens": len(raw) // 4})
        reply = self.server.script(request)
        reply = Reply(text=reply) if isinstance(reply, str) else reply
        whole, events = _APIS[api](reply, body, next(self.server.numbers))
        if reply.status != 200:
            whole = {"type": "error", "error": {"type": "scripted_error", "message": reply.text}}
        elif body.get("stream") and reply.raw is None:
            return self.stream(reply, events, request)
        return self.send(reply, whole) if self.held(reply, request) else None

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = answer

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


def _signature(body):
    tools = [tool | {"cache_control": None} if isinstance(tool, dict) else tool for tool in body.get("tools") or []]
    return hashlib.sha256(json.dumps(tools, sort_keys=True).encode()).hexdigest()


def _refusal(api, body):
    if not isinstance(body, dict) or not isinstance(body.get("tools") or [], list):
        return "the body is not a JSON object with a list of tools"
    tools, choice = body.get("tools") or [], body.get("tool_choice")
    names = [_name(tool) for tool in tools]
    if body.get("tools") == [] and "messages" not in api:
        return "tools: empty array"
    if not tools and (choice or "parallel_tool_calls" in body):
        return "tool_choice and parallel_tool_calls are only allowed when tools are specified"
    if len(tools) > 128 and api == "/chat/completions":
        return "tools: array_above_max_length"
    if any(forced["name"] not in names for forced in _objects(choice) if "name" in forced):
        return "tool_choice names a tool that is not in tools"
    for block in _objects(body.get("messages")) if "messages" in api else ():
        if block.get("type") == "tool_reference" and block.get("tool_name", block.get("name")) not in names:
            return "a tool_reference names a tool that is not in tools"
        if block.get("type") == "thinking" and block.get("signature") != _signature(body):
            return "the tools have changed since a thinking block"
    return None


def _halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def _chat(reply, body, number):
    base = {"id": f"chatcmpl-{number}", "created": number, "model": body.get("model")}
    usage = {
        "prompt_tokens": USAGE["input"],
        "completion_tokens": USAGE["output"],
        "total_tokens": USAGE["input"] + USAGE["output"],
        "prompt_tokens_details": {"cached_tokens": USAGE["cached"]},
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


def _responses(reply, body, number):
    part = {"type": "output_text", "text": reply.text, "annotations": []}
    message = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": [part]}
    output = [message] if reply.text else []
    for index, (name, given) in enumerate(reply.calls):
        ids = {"id": f"fc_{number}_{index}", "call_id": f"call_{number}_{index}"}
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
        "input_tokens": USAGE["input"],
        "input_tokens_details": {"cached_tokens": USAGE["cached"], "cache_write_tokens": 0},
        "output_tokens": USAGE["output"],
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": USAGE["input"] + USAGE["output"],
    }
    whole = {**started, "status": "completed", "output": output, "usage": usage}
    events = [("created", {"response": started})]
    for index, item in enumerate(output):
        at = {"output_index": index, "item_id": item["id"]}
        empty = {"content": []} if item["type"] == "message" else {"arguments": ""}
        events.append(("output_item.added", {"output_index": index, "item": {**item, **empty}}))
        if item["type"] == "message":
            at |= {"content_index": 0, "logprobs": []}
            events.append(("content_part.added", {**at, "part": {**part, "text": ""}}))
            events += [("output_text.delta", {**at, "delta": half}) for half in _halves(reply.text)]
        else:
            events += [("function_call_arguments.delta", {**at, "delta": half}) for half in _halves(item["arguments"])]
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append(("completed", {"response": whole}))
    return whole, [{"type": f"response.{kind}", "sequence_number": n, **rest} for n, (kind, rest) in enumerate(events)]


def _messages(reply, body, number):
    blocks = []  # Each is the block, what it starts without, and its deltas.
    if reply.thinking:
        signed = {"signature": _signature(body)}
        deltas = [{"type": "thinking_delta", "thinking": "Hmm."}, {"type": "signature_delta", **signed}]
        blocks.append(({"type": "thinking", "thinking": "Hmm.", **signed}, {"thinking": "", "signature": ""}, deltas))
    if reply.text:
        deltas = [{"type": "text_delta", "text": half} for half in _halves(reply.text)]
        blocks.append(({"type": "text", "text": reply.text}, {"text": ""}, deltas))
    for index, (name, given) in enumerate(reply.calls):
        block = {"type": "tool_use", "id": f"toolu_{number}_{index}", "name": name, "input": given}
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(json.dumps(given))]
        blocks.append((block, {"input": {}}, deltas))
    usage = {"input_tokens": USAGE["input"] - USAGE["cached"], "cache_read_input_tokens": USAGE["cached"]}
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
