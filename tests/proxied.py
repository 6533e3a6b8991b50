"""A real proxy process, and a made-up travel agent that talks to it through the providers' own clients."""

import json
import time
from contextlib import contextmanager
from functools import cached_property
from http.client import HTTPConnection
from types import SimpleNamespace

from anthropic import Anthropic
from openai import OpenAI

from tests.running_service import listening
from tests.set_files import CITIES, TOOLS

KEY = "the-callers-own-credential"
APIS = CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
NOUNS = "alarm album branch comment contact coupon invoice note podcast recipe sensor ticket".split()  # noqa: SIM905
NAMES = [name for name in TOOLS if name != "sign_in"]
TASKS = [(f"{words} {city}", name) for city in CITIES for name in NAMES for words in TOOLS[name][1]]
RAIN, HUNGRY = "will it rain in Oslo", "I am hungry in Lima"
MANY = [*NAMES, *(f"{verb}_{noun}" for verb in ("add", "list", "delete") for noun in NOUNS)]
SHORT_LISTS = "--max-tools", 2, "--set", "weigh_cost=false"
"""So that what is hidden does not hang on the filter's forecast of cost."""


def tools_for(api, names=NAMES):
    """Long definitions, so that hiding them pays."""
    schema = {"type": "object", "properties": {"city": {"type": "string", "description": "A city's name. " * 40}}}
    named = [{"name": name, "description": TOOLS.get(name, [name.replace("_", " ")])[0]} for name in names]
    if api == MESSAGES:
        return [tool | {"input_schema": schema} for tool in named]
    functions = [tool | {"parameters": schema} for tool in named]
    return [{"type": "function", **({"function": tool} if api == CHAT else tool)} for tool in functions]


def body_for(api, text=RAIN, **more):
    messages = {"input" if api == RESPONSES else "messages": [{"role": "user", "content": text}]}
    return {"model": "m", **messages, "tools": tools_for(api), **more}


class RunningProxy:
    def __init__(self, process, url, log):
        self.process, self.url, self._log = process, url, log

    @cached_property
    def openai(self):
        return OpenAI(base_url=self.url + "/v1", api_key=KEY, max_retries=0)

    @cached_property
    def anthropic(self):
        return Anthropic(base_url=self.url, api_key=KEY, max_retries=0)

    def connect(self):
        return HTTPConnection(self.url.removeprefix("http://"), timeout=60)

    def send(self, path, body=None, headers=(), method=None):
        """Sends exactly this, and follows no redirect."""
        connection = self.connect()
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        try:
            connection.request(method or ("GET" if body is None else "POST"), path, body, dict(headers))
            reply = connection.getresponse()
            return SimpleNamespace(status=reply.status, headers=reply.headers, body=reply.read())
        finally:
            connection.close()

    def get(self, path):
        return json.loads(self.send(path).body)

    def log(self):
        return self._log.read_text()


@contextmanager
def running_proxy(folder, upstream, *arguments, env=None, **popen):
    log = folder / f"proxy-{time.time_ns()}.log"
    env = {"TABAGENT_CACHE": str(folder / "cache"), **(env or {})}
    with listening(log, "proxy", "--upstream", upstream, *arguments, env=env, **popen) as (process, url):
        yield RunningProxy(process, url, log)


class Agent:
    """One conversation. `chain` leaves the history with the provider: True, or the id of a conversation.

    `replies` are the client's, each as plain JSON.
    """

    def __init__(self, proxy, api, stream=False, chain=False, result="sunny", **more):
        self.proxy, self.api, self.stream, self.chain, self.result = proxy, api, stream, chain, result
        self.messages, self.more = [], {"model": "m", "tools": tools_for(api), **more}
        self.replies = []
        if chain and api == MESSAGES:
            self.thread = proxy.anthropic.beta.messages.thread(max_tokens=99, **self.more)
        if isinstance(chain, str):
            self.more["conversation"] = chain

    def say(self, text):
        """Returns the tools that the model called before it answered."""
        self.messages.append({"role": "user", "content": text})
        called = []
        while names := self.step():
            called += names
            assert len(called) < 40, called
        return called

    def step(self):
        """Make one call, and give the tools that it called."""
        return {CHAT: self._chat, RESPONSES: self._responses, MESSAGES: self._anthropic}[self.api]()

    def _chat(self):
        endpoint = self.proxy.openai.chat.completions
        if self.stream:
            with endpoint.stream(messages=self.messages, stream_options={"include_usage": True}, **self.more) as stream:
                reply = stream.get_final_completion()
        else:
            reply = endpoint.create(messages=self.messages, **self.more)
        self.replies.append(reply.to_dict(warnings=False))
        message = reply.choices[0].message
        self.messages.append(message.model_dump(exclude_none=True, exclude={"tool_calls": {"__all__": {"index"}}}))
        calls = message.tool_calls or []
        self.messages += [{"role": "tool", "tool_call_id": call.id, "content": self.result} for call in calls]
        return [call.function.name for call in calls]

    def _responses(self):
        endpoint = self.proxy.openai.responses
        if self.stream:
            with endpoint.stream(input=self.messages, **self.more) as stream:
                reply = stream.get_final_response()
        else:
            reply = endpoint.create(input=self.messages, **self.more)
        self.replies.append(reply.to_dict(warnings=False))
        self.messages = [] if self.chain else self.messages + self.replies[-1]["output"]
        if self.chain is True:
            self.more["previous_response_id"] = reply.id
        calls = [item for item in reply.output if item.type == "function_call"]
        self.messages += [{"type": "function_call_output", "call_id": c.call_id, "output": self.result} for c in calls]
        return [call.name for call in calls]

    def _anthropic(self):
        endpoint, more = self.proxy.anthropic.messages, {"messages": self.messages, "max_tokens": 99, **self.more}
        if self.stream:
            with self.thread.stream(*self.messages) if self.chain else endpoint.stream(**more) as stream:
                reply = stream.get_final_message()
        else:
            reply = self.thread.send(*self.messages) if self.chain else endpoint.create(**more)
        self.replies.append(reply.to_dict(warnings=False))
        blocks = reply.content
        self.messages = (
            [] if self.chain else [*self.messages, {"role": "assistant", "content": self.replies[-1]["content"]}]
        )
        if calls := [block for block in blocks if block.type == "tool_use"]:
            results = [{"type": "tool_result", "tool_use_id": call.id, "content": self.result} for call in calls]
            self.messages.append({"role": "user", "content": results})
        return [call.name for call in calls]
