"""An OpenAI-compatible server on loopback that answers as a test tells it to."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from unittest.mock import patch

from tabagent_cli.base.llm import LlmSettings


class Answer(NamedTuple):
    body: str
    status: int = 200
    headers: tuple = ()
    broken_off: bool = False


def completion(text, finish_reason="stop", logprobs=None, usage=(100, 10)):
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}
    if logprobs:
        alternatives = [{"token": token, "logprob": logprob} for token, logprob in logprobs.items()]
        choice["logprobs"] = {"content": [{**alternatives[0], "top_logprobs": alternatives}]}
    counts = usage and {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
    return Answer(json.dumps({"choices": [choice], "usage": counts}))


RATE_LIMITED = Answer('{"error": {"message": "Slow down"}}', 429)
CUT_REPLY = completion('{"features": [{"na', "length")
INVALID_JSON = completion("Sure! Here is {the JSON} that you asked for.")


def json_reply(value):
    return completion(json.dumps(value))


def form_name(request):
    """The name of the pydantic model that a structured request asks for."""
    return request["response_format"]["json_schema"]["name"]


def with_faults(respond, faults=(RATE_LIMITED, CUT_REPLY, INVALID_JSON)):
    """A `respond` that meets every question with these faults first. It sees the question without the corrections."""
    left, lock = {}, threading.Lock()

    def faulty(request):
        first = next(number for number, message in enumerate(request["messages"]) if message["role"] == "user")
        question = request["messages"][: first + 1]
        with lock:
            fault = next(left.setdefault(json.dumps(question), iter(faults)), None)
        return fault or respond({**request, "messages": question})

    return faulty


def last_message(request):
    return request["messages"][-1]["content"]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, request = self.server, json.loads(self.rfile.read(int(self.headers["content-length"])))
        with server.lock:
            server.requests.append(request)
            server.headers.append(self.headers)
            queued = server.script.pop(0) if server.script else None
        answer = queued or server.respond(request)
        body = answer.body.encode()
        self.send_response(answer.status if self.path == "/v1/chat/completions" else 404)
        for header in (("content-type", "application/json"), ("content-length", len(body)), *answer.headers):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if answer.broken_off else body)

    def log_message(self, *_):
        pass


class ScriptedLlm(ThreadingHTTPServer):
    """It gives the answers in `script` first, and then those of `respond`, which starts as an echo."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.lock = threading.Lock()
        self.requests, self.headers, self.script = [], [], []
        self.respond = lambda request: completion(last_message(request))

    def settings(self, **changes):
        return LlmSettings(**{"base_url": self.url, "model": "scripted", **changes})


@contextmanager
def serving():
    with ScriptedLlm() as server, patch("tabagent_cli.base.llm.FIRST_PAUSE_SECONDS", 0):
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
