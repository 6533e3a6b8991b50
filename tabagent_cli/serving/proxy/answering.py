"""Answer the calls of one LLM step with a head, and keep comparing the head with the LLM on a share of them."""

import math
import random
import re
import secrets
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson
from starlette.responses import Response

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.masking import mask_value
from tabagent_cli.decisions import Kind
from tabagent_cli.extraction.choices import ARGUMENT, STEP, labels_in, next_query, step_decision
from tabagent_cli.extraction.grouping import as_compared
from tabagent_cli.extraction.steps import names_whole_prompt, outline_of, step_of
from tabagent_cli.serving.live_head import Loaded
from tabagent_cli.serving.monitoring import log
from tabagent_cli.serving.proxy import ProxySettings
from tabagent_cli.serving.proxy.calls import Call, Json, objects_in
from tabagent_cli.serving.proxy.replies import DONE, Reply, frame
from tabagent_cli.serving.proxy.store import Store, digest
from tabagent_cli.traces.messages import ANTHROPIC, CHAT, RESPONSES, ROLES, SYSTEM, text_of
from tabagent_cli.traces.run import ModelStep, name_steps
from tabagent_cli.traces.tools import definitions_in
from tabagent_cli.traces.values import HEAD_ID, HEAD_MODEL, as_text, dig

RECHECKS = 3
"""After a disagreement, so many calls in a row go to the LLM."""
STOP_EVIDENCE = math.log(1000)
"""The head stops once an error rate of twice its risk is a thousand times as likely as the risk itself."""
TRIAL_AGREEMENTS, TRIAL_PENALTY = 8, 4
"""A prompt that may be another step's needs this many agreements with the LLM. A disagreement takes back so many."""

_NOT_TEXT = re.compile(rb'"type"\s*:\s*"(?:input_)?(?:image|image_url|file|audio|document|video_url)"')
_MASKED = re.compile(r"\[[A-Z_]+\]")
_PLAIN_STRING = {"type", "title", "description"}
_USAGE = {"input_tokens": 0, "output_tokens": 0}


class HeadAnswer(NamedTuple):
    """What the head made of one call."""

    reason: str
    """`answered`, or why the call goes to the LLM."""
    head: str
    label: str = ""
    """Empty unless the gate let the head answer."""
    reply: Any = None
    """The whole reply or the whole arguments that the label makes."""
    tool: str = ""
    has_schema: bool = True
    """Without one, only the LLM's replies show that the prompt asks for a label and nothing more."""
    prompt: str = ""
    """The key under which such findings about the call's prompt are kept."""


@dataclass
class Audit:
    """One head's live comparison with the LLM: a cumulative-sum test of its risk against twice that."""

    compared: int = 0
    agreed: int = 0
    evidence: float = 0.0
    rechecks: int = 0
    stopped: bool = False

    def add(self, agrees: bool, risk: float) -> None:
        worse = min(2 * risk, (1 + risk) / 2)
        step = math.log((1 - worse) / (1 - risk) if agrees else worse / risk)
        self.compared, self.agreed = self.compared + 1, self.agreed + agrees
        self.evidence = min(STOP_EVIDENCE, max(0, self.evidence + step))
        self.rechecks = max(0, self.rechecks - 1) if agrees else RECHECKS
        self.stopped = self.evidence == STOP_EVIDENCE or (self.stopped and self.evidence > 0)


class Answerer:
    """Decides which calls the head answers, writes those replies, and compares the head with the LLM on the others."""

    def __init__(self, settings: ProxySettings, notes: Store) -> None:
        self._settings, self._notes = settings, notes

    def adopt(self, loaded: Loaded) -> None:
        if loaded.head.parts.kind in (Kind.POLICY, Kind.MULTI_LABEL):
            raise TabAgentError(f"a {loaded.head.parts.kind} head cannot answer a call: that takes one label's risk")
        self._current = loaded

    @property
    def decision(self) -> str:
        return self._settings.decision or self._current.head.decision

    def choose(self, call: Call) -> HeadAnswer:
        (head, version), decision = self._current, self.decision
        if not (step := _recognised(call, decision)):
            return HeadAnswer("other_call", version)
        tool, fields, schema = step
        doubtful = _doubtful_prompt(call, decision)
        prompt = digest([decision, doubtful])
        values = _values(schema, fields) if schema else {}
        if values is None or not _takes_only_a_label(call, tool):
            return HeadAnswer("needs_llm", version)
        if call.step:
            name_steps(call.transcript.events, call.step)
        query = next_query(decision, call.transcript.events, head.parts.masked, head.reads_as_sent)
        answer = head.decide(query.context, query.history, k=1)
        label, audit = answer.ids[0], self.audit(version)
        # A schema's value may differ from the label in case or punctuation. A label that was masked is no value.
        reply = (
            values.get(label, values.get(as_compared(label))) if values else None if _MASKED.search(label) else label
        )
        if answer.defer or reply is None:
            reason = "unfamiliar" if answer.unfamiliar else "unsure" if answer.defer else "not_offered"
            return HeadAnswer(reason, version, has_schema=bool(schema), prompt=prompt)
        for name in reversed(fields):
            reply = {name: reply}
        if doubtful and (self._notes.get(["trial", prompt]) or 0) < TRIAL_AGREEMENTS:
            reason = "on_trial"
        elif audit.stopped:
            reason = "stopped"
        elif not (schema or self._notes.get(["bare", prompt])):
            reason = "new_prompt"
        elif not self._settings.shadow and (audit.rechecks or random.random() < self._settings.audit):
            reason = "audited"
        else:
            reason = "answered"
        return HeadAnswer(reason, version, label, reply, tool, bool(schema), prompt)

    def compare(self, choice: HeadAnswer, reply: Reply) -> None:
        """Learn from the LLM's reply to a call of the step."""
        events, decision, (head, version) = reply.events, self.decision, self._current
        name_steps(events, decision.removeprefix(STEP).partition(".")[0])  # A reply has no prompt to name its step.
        labels = [as_compared(label) for event in events for label in labels_in(decision, event)]
        agrees = labels == [as_compared(choice.label)]
        if not choice.has_schema:
            is_bare = len(events) == len(labels) == 1 and _is_bare(getattr(events[0], "output", None))
            # A label that the head lacks shows nothing: it may be a new one, or a short answer to something else.
            if not is_bare or labels[0] in map(as_compared, head.ids):
                self._notes.put(["bare", choice.prompt], is_bare)
            if choice.reason == "new_prompt" and not self._notes.get(["bare", choice.prompt]):
                return
        if choice.reason == "on_trial":  # Another step's answers say nothing of the head, so the audit gets none.
            points = (self._notes.get(["trial", choice.prompt]) or 0) + (1 if agrees else -TRIAL_PENALTY)
            self._notes.put(["trial", choice.prompt], points)
        elif choice.label and choice.head == version:
            was_stopped = (audit := self.audit(version)).stopped
            audit.add(agrees, head.parts.settings.risk)
            self._notes.put(["audit", version], audit)
            if audit.stopped != was_stopped:
                log("answering_stopped" if audit.stopped else "answering_resumed", head=version)

    def audit(self, version: str) -> Audit:
        return Audit(**self._notes.get(["audit", version]) or {})

    def report(self) -> Json:
        head, version = self._current
        audit = self.audit(version)
        about = {"decision": self.decision, "risk": head.parts.settings.risk, "answering": not audit.stopped}
        return about | {
            "compared": audit.compared,
            "agreement": audit.agreed / audit.compared if audit.compared else None,
        }

    def respond(self, call: Call, choice: HeadAnswer) -> Response:
        """Write the head's choice as the provider would have written the LLM's."""
        text = orjson.dumps(choice.reply).decode() if choice.has_schema else as_text(choice.reply)
        write = {CHAT: _chat, RESPONSES: _responses, ANTHROPIC: _anthropic}[call.api]
        whole, events = write(call, f"{HEAD_ID}{secrets.token_hex(12)}", HEAD_MODEL + choice.head, text, choice.tool)
        if call.is_stored:
            self._notes.put([call.client, whole["id"]], call.messages + whole["output"])
            self._notes.put([call.client, whole["output"][0]["id"]], whole["output"][0])
        if not call.body.get("stream"):
            return Response(orjson.dumps(whole), media_type="application/json")
        return Response(b"".join(map(frame, events)) + DONE * (call.api == CHAT), media_type="text/event-stream")

    def body(self, call: Call) -> bytes | None:
        """Rewrite a Responses request that names a reply of the head's, which the provider has never heard of."""
        if call.api != RESPONSES or HEAD_ID.encode() not in call.plain:
            return None
        earlier = self._notes.get([call.client, call.follows]) if HEAD_ID in (call.follows or "") else None
        items = [self._without_own_id(call, item) for item in (earlier or []) + call.exact_messages]
        return call.written({"input": items} | ({"previous_response_id": None} if earlier else {}))

    def _without_own_id(self, call: Call, item: Json) -> Json:
        """Write an item of the head's in full, also where the client only refers to it, and leave out its id."""
        if HEAD_ID not in str(item.get("id")):
            return item
        if item.keys() <= {"type", "id"}:
            item = self._notes.get([call.client, item["id"]]) or item
        return {key: value for key, value in item.items() if key != "id"}


def _recognised(call: Call, decision: str) -> tuple[str, list[str], Any] | None:
    """Give a call's forced tool, the keys that lead to its label, and its reply's schema. None for another call."""
    body = call.body
    if decision.startswith(ARGUMENT):
        choice, tools = body.get("tool_choice"), definitions_in(call.tools)
        kind = choice.get("type") if isinstance(choice, dict) else choice
        forced = dig(choice, "function", "name") or dig(choice, "name")
        for tool in tools:
            is_forced = tool.name == forced or (kind in ("required", "any") and len(tools) == 1)
            if is_forced and tool.is_function and decision.startswith(prefix := f"{ARGUMENT}{tool.name}."):
                return tool.name, decision.removeprefix(prefix).split("."), tool.schema or {"type": "object"}
        return None
    step = step_decision(
        call.step or step_of(ModelStep(call.transcript.step, None, prompt=call.transcript.system), decision)
    )
    if not f"{decision}.".startswith(f"{step}."):
        return None
    wanted = call.output_format
    schema, fields = dig(wanted, "json_schema", "schema") or dig(wanted, "schema"), decision[len(step) :].split(".")[1:]
    is_named = call.step or call.transcript.step  # With neither a name nor a schema, any call would look like the step.
    label_is_no_json = dig(wanted, "type") == "json_object" and not fields
    return ("", fields, schema) if schema or (is_named and not label_is_no_json) else None


def _doubtful_prompt(call: Call, decision: str) -> list[Any]:
    """Describe a recognised call's prompt if it may yet be another step's, as the decision's name covers only a part.

    The name of an `argument:` decision covers none of it, and several steps may force one tool.
    """
    if call.step:
        return [call.step] if decision.startswith(ARGUMENT) else []
    system = call.transcript.system
    texts = (text_of(each.get("content")) for each in call.messages if ROLES.get(each.get("role", "")) == SYSTEM)
    unnamed = [text for text in texts if text not in system]
    if not names_whole_prompt(decision):
        unnamed.append(system)
    return [outline_of(text) for text in unnamed if text]


def _takes_only_a_label(call: Call, tool: str) -> bool:
    """Tell whether the head sees all that the LLM would, and the client wants nothing from the reply but the label."""
    body, choice = call.body, call.body.get("tool_choice")
    has_tools = call.tools or call.transcript.added_tools or body.get("functions") or body.get("mcp_servers")
    may_call = has_tools and not tool and "none" not in (choice, dig(choice, "type"))
    wants_logprobs = body.get("logprobs") or body.get("top_logprobs") or "logprobs" in as_text(body.get("include"))
    wants_more = wants_logprobs or body.get("audio") or not call.has_one_reply
    is_partial = call.follows or body.get("thread") or body.get("prompt") or _NOT_TEXT.search(call.plain)
    is_prefilled = not call.messages or (call.turns and call.turns[-1].stop == len(call.messages))
    if may_call or wants_more or is_partial or is_prefilled:
        return False
    # A later request may name our reply in place of this input, which we keep only if it holds no secret.
    return not call.is_stored or mask_value(call.messages) == call.messages


def _values(schema: Json, fields: list[str]) -> dict[str, Any] | None:
    """Give a schema's values by their labels, or {} if it takes any text. None if one label is not its whole value."""

    def resolved(part: Any) -> Json:
        reference = as_text(dig(part, "$ref") or dig((objects_in(dig(part, "allOf")) or [{}])[0], "$ref"))
        part = dig(schema, *reference.split("/")[1:]) if reference.startswith("#/") else part
        return part if isinstance(part, dict) else {}

    leaf = resolved(schema)
    for name in fields:
        if list(leaf.get("properties") or ()) != [name]:
            return None
        leaf = resolved(leaf["properties"][name])
    values: list[Any] = []
    for form in map(resolved, leaf.get("anyOf") or leaf.get("oneOf") or [leaf]):
        values += form.get("enum") or ([True, False] if form.get("type") == "boolean" else [form.get("const")])
    if exact := {as_text(value): value for value in values if value is not None}:
        return {as_compared(label): value for label, value in exact.items()} | exact
    return {} if leaf.get("type") == "string" and leaf.keys() <= _PLAIN_STRING else None


def _is_bare(output: Any) -> bool:
    """Tell whether an LLM's answer is one unquoted text, by itself or as an object's only field."""
    if isinstance(output, dict):
        return len(output) == 1 and _is_bare(*output.values())
    return isinstance(output, str) and not output.startswith('"')


def _chat(call: Call, name: str, model: str, text: str, tool: str) -> tuple[Json, list[Json]]:
    message: Json = {"role": "assistant", "content": None if tool else text}
    delta = dict(message)
    if tool:
        made = {"id": f"call{name}", "type": "function", "function": {"name": tool, "arguments": text}}
        message["tool_calls"], delta["tool_calls"] = [made], [made | {"index": 0}]
    start: Json = {"id": f"chatcmpl{name}", "object": "chat.completion", "created": int(time.time()), "model": model}
    end: Json = {"index": 0, "finish_reason": "tool_calls" if tool else "stop"}
    usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
    chunks: list[Json] = [
        {"choices": [end | {"delta": delta, "finish_reason": None}]},
        {"choices": [end | {"delta": {}}]},
    ]
    if dig(call.body, "stream_options", "include_usage"):
        chunks.append({"choices": [], "usage": usage})
    whole = start | {"choices": [end | {"message": message}], "usage": usage}
    return whole, [start | {"object": "chat.completion.chunk"} | chunk for chunk in chunks]


def _responses(call: Call, name: str, model: str, text: str, tool: str) -> tuple[Json, list[Json]]:
    at: Json = {"output_index": 0, "item_id": f"{'fc' if tool else 'msg'}{name}"}
    item: Json = {"id": at["item_id"], "status": "completed"}
    steps: list[tuple[str, Json]]
    if tool:
        item |= {"type": "function_call", "call_id": f"call{name}", "name": tool, "arguments": text}
        steps = [("function_call_arguments.delta", {"delta": text})]
        steps += [("function_call_arguments.done", {"arguments": text, "name": tool})]
    else:
        part = {"type": "output_text", "text": text, "annotations": []}
        item |= {"type": "message", "role": "assistant", "content": [part]}
        at["content_index"] = 0
        steps = [
            ("content_part.added", {"part": part | {"text": ""}}),
            ("output_text.delta", {"delta": text, "logprobs": []}),
        ]
        steps += [("output_text.done", {"text": text, "logprobs": []}), ("content_part.done", {"part": part})]
    start: Json = {
        "id": f"resp{name}",
        "object": "response",
        "created_at": int(time.time()),
        "model": model,
        "output": [],
    }
    start |= {"tools": call.tools, "tool_choice": call.body.get("tool_choice", "auto"), "parallel_tool_calls": True}
    usage = _USAGE | {"total_tokens": 0, "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0}}
    wanted = call.body.get("text") or {"format": {"type": "text"}}
    whole = start | {"status": "completed", "output": [item], "text": wanted}
    whole["usage"] = usage | {"output_tokens_details": {"reasoning_tokens": 0}}
    empty = item | {"status": "in_progress", "arguments" if tool else "content": "" if tool else []}
    steps = [
        ("created", {"response": start | {"status": "in_progress"}}),
        ("output_item.added", {"output_index": 0, "item": empty}),
        *((kind, at | fields) for kind, fields in steps),
        ("output_item.done", {"output_index": 0, "item": item}),
        ("completed", {"response": whole}),
    ]
    return whole, [{"type": f"response.{kind}", "sequence_number": n} | rest for n, (kind, rest) in enumerate(steps)]


def _anthropic(call: Call, name: str, model: str, text: str, tool: str) -> tuple[Json, list[Json]]:
    empty = (
        {"type": "tool_use", "id": f"toolu{name}", "name": tool, "input": {}} if tool else {"type": "text", "text": ""}
    )
    delta = {"type": "input_json_delta", "partial_json": text} if tool else {"type": "text_delta", "text": text}
    start = {"id": f"msg{name}", "type": "message", "role": "assistant", "model": model, "content": [], "usage": _USAGE}
    stop = {"stop_reason": "tool_use" if tool else "end_turn", "stop_sequence": None}
    events: list[Json] = [
        {"type": "message_start", "message": start | dict.fromkeys(stop)},
        {"type": "content_block_start", "index": 0, "content_block": empty},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": _USAGE},
        {"type": "message_stop"},
    ]
    return start | stop | {"content": [empty | ({"input": orjson.loads(text)} if tool else {"text": text})]}, events
