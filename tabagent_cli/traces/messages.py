"""Messages as events. One reader serves every provider and framework, because traces embed them all, mixed.

It knows OpenAI's Chat messages and Responses items, Anthropic's blocks, LangChain's three serial forms, Gemini's
and Bedrock's parts, those of the Vercel AI SDK, OpenTelemetry and OpenInference, and the tags that Hermes models write.
The functions at the end find the messages in what a trace logged as a model's input or output.
"""

import re
import zlib
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby
from typing import Any

from tabagent_cli.traces.injected import typed
from tabagent_cli.traces.reader import Malformed
from tabagent_cli.traces.run import (
    ClientText,
    Event,
    ModelStep,
    Run,
    ToolCall,
    ToolResult,
    Usage,
    UserText,
    mark_as_the_heads,
    replies_in,
)
from tabagent_cli.traces.tools import qualified, tools_in
from tabagent_cli.traces.values import (
    HEAD_ID,
    as_text,
    conversation_in,
    dig,
    first,
    judged,
    listed,
    names_a_head,
    objects,
    parsed,
    usage_of,
)

CHAT, RESPONSES, ANTHROPIC, LANGCHAIN, GEMINI = "openai-chat", "openai-responses", "anthropic", "langchain", "adk"
BEDROCK, VERCEL = "bedrock", "vercel-ai"
USER, ASSISTANT, TOOL, SYSTEM = "user", "assistant", "tool", "system"
ROLES = {
    **dict.fromkeys([USER, "human"], USER),
    **dict.fromkeys([ASSISTANT, "ai", "model", "gpt", "agent", "bot", "tool-call"], ASSISTANT),
    **dict.fromkeys([TOOL, "function", "observation", "ipython", "tool-response", "function_response"], TOOL),
    **dict.fromkeys([SYSTEM, "developer", "exit"], SYSTEM),
}
_CALL_PARTS = {"tool_use", "server_tool_use", "mcp_tool_use", "tool_call", "tool-call", "function_call"}
_RESULT_PARTS = ("tool_result", "tool_call_response", "tool-result")
_TEXT_PARTS = {None, "text", "input_text", "output_text"}
_TOOL_LISTS = ("additional_tools", "tool_search_output", "mcp_list_tools")
_ITEMS = ("_call", "_call_output", "reasoning", "item_reference", "compaction", *_TOOL_LISTS)
_APPROVALS = ("mcp_approval_request", "mcp_approval_response")
_USAGES = ("usage", "usage_metadata", "usageMetadata")
_ABOUT_A_REPLY = ("id", "name", "model", "response_metadata", "metadata")
_QUESTION_KEYS = ("input", "query", "question", "request", "prompt", "task", "message", "user_input", "text")
_DIALECTS = {BEDROCK: BEDROCK, GEMINI: GEMINI, "tool-call": VERCEL, "tool-result": VERCEL}
_KNOWN_KEYS = {"role", "content", "tools"}
_LIKE_A_CALL = re.compile(r"(?i)(?:tool|function|action)s?[-_ ]?(?:calls?|uses?|invocations?|requests?)?")


def events_of(messages: Any) -> list[Event]:
    """Read a list of messages, as plain JSON or as an SDK's own objects, or a bare text."""
    return Transcript([messages] if isinstance(messages, str) else messages).events


def is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    if isinstance(role := value.get("role"), str):
        has_body = not value.keys().isdisjoint(("content", "parts", "tool_calls", "function_call"))
        return has_body and role.strip().lower() in ROLES
    if isinstance(kind := value.get("type"), str):
        if kind == "constructor":
            return "Message" in as_text(value.get("id"))
        return kind.endswith(_ITEMS) or (_role_of_class(kind) in ROLES and ("content" in value or "data" in value))
    return False


def text_of(content: Any) -> str:
    """Give the text of a content that is a text or a list of parts. Any other value is given as JSON."""
    if not (isinstance(content, list) and all(map(_is_part, content))):
        return as_text(content)
    return "\n".join(part["text"] for part in content if isinstance(part.get("text"), str)) or as_text(content)


def between(tag: str, text: str) -> list[str]:
    """List what each pair of tags holds. The last closing tag may be missing, as when it is a stop word."""
    return [rest.partition(f"</{tag}>")[0] for rest in text.split(f"<{tag}>")[1:]]


def request_in(events: Iterable[Event]) -> str:
    for event in events:
        if isinstance(event, UserText):
            return event.text
    return ""


class Transcript:
    """Takes messages in order, and collects their events."""

    __slots__ = ("_calls", "added_tools", "dialect", "events", "step", "system", "unread")

    def __init__(self, messages: Iterable[Any] = ()) -> None:
        self.events: list[Event] = []
        self.system = ""
        """The system messages that open the conversation. Later ones are left out, so that it never grows."""
        self.added_tools: list[Any] = []
        """The definitions that came among the messages, such as those of an `additional_tools` item."""
        self.unread: list[str] = []
        """As `Run.unread`."""
        self.dialect = CHAT
        self.step = ""
        """The name of the steps that the model's answers are: a hash of the start of its system prompt."""
        self._calls: dict[str | None, str] = {}
        for message in messages:
            self.add(message)

    def run(self, record: Any, tools: Any = None, format: str = "") -> Run:
        """Make the run that these messages are, with the outcome and the task that its record names."""
        catalog = tools_in([tools, self.added_tools] if self.added_tools else tools)
        request, format = request_in(self.events), format or self.dialect
        run = Run("", None, request, self.events, None, catalog, record, format, self.system, self.unread)
        if isinstance(record, dict):
            run.task, run.conversation = as_text(record.get("task_id")) or None, conversation_in(record)
            judged(run, record)
        return run

    def instruct(self, system: Any) -> None:
        """Take a system message. A model's jobs are told apart by the start of the first, which seldom varies."""
        if not system:
            return
        text = text_of(system)
        self.step = self.step or _fingerprint(text[:80])
        if not self.events:
            self.system = f"{self.system}\n{text}" if self.system else text

    def add_reply(self, messages: Iterable[Any], usage: Usage | None, by_head: bool = False) -> None:
        """Take the messages that a model, or a head in its place, gave in one go, and what that took."""
        start = len(self.events)
        for message in messages:
            self.add(message, ASSISTANT)
        self.charge(start, usage)
        if by_head:
            mark_as_the_heads(self.events[start:])

    def add(self, message: Any, default_role: str = USER) -> None:
        if not isinstance(message, dict):
            message = _as_object(message, default_role)
        role = message.get("role")
        if role is None:
            return self._add_roleless(message, default_role)
        role = ROLES.get(role) or ROLES.get(role.strip().lower())
        content = message.get("content")
        if role == TOOL and isinstance(content, list) and content and dig(content[0], "type") == "tool-result":
            self._read_parts(content)
        elif role == TOOL and "parts" not in message:
            failed = message.get("status") == "error" or message.get("is_error") is True
            self.result(message.get("tool_call_id"), message.get("name"), content, failed)
        elif role == ASSISTANT and len(message) == 2 and isinstance(content, str):
            self.answer(content)
        elif role == ASSISTANT:
            start = len(self.events)
            self._add_answer(message, content)
            if not message.keys().isdisjoint(_ABOUT_A_REPLY) and names_a_head(*map(message.get, _ABOUT_A_REPLY)):
                mark_as_the_heads(self.events[start:])
            if message.get("weight") == 0:
                for reply in replies_in(self.events[start:]):
                    reply.weightless = True
        elif role == SYSTEM:
            self.added_tools += _tools_added_by(message)
            self.instruct(content or " ".join(self._read_parts(first(message, "parts", "contents") or [])))
        elif role is None:
            raise Malformed("a message's 'role' is none of user, assistant, tool and system")
        elif not isinstance(content, str):
            self.say("\n".join(self._read_parts(first(message, "content", "parts", "contents"))))
        elif content.startswith("<tool_response>"):
            self.result(None, None, content)
        else:
            self.say(content)
        return None

    def say(self, text: str) -> None:
        if text and not text.isspace():
            own = typed(text)
            self.events.append(UserText(text) if own is text else UserText(own, text) if own else ClientText(text))

    def answer(self, text: str) -> None:
        """Take a reply that is only text, although a Hermes model's calls stand in its text."""
        tagged = map(parsed, between("tool_call", text)) if "<tool_call>" in text else None
        if tagged and (calls := [call for call in tagged if dig(call, "name")]):
            for number, call in enumerate(calls):
                self.call(call, number > 0)
        elif text:
            output = parsed_answer(text) if text[0] in "{[` \n" else text
            self.events.append(ModelStep(self.step, output, prompt=self.system))

    def call(self, call: dict[str, Any], parallel: bool) -> None:
        function = parsed(call.get("function") or call.get("custom") or call)
        name = function.get("name") or first(call, "function_name", "toolName", "name")
        if not name or not isinstance(name, str):
            raise Malformed("a tool call has no name")
        if namespace := as_text(call.get("namespace")):
            name = qualified(namespace, name)
        arguments = parsed(first(function, "arguments", "args", "input", "parameters"))
        call_id = first(call, "call_id", "id", "tool_call_id", "toolCallId", "toolUseId") or None
        self._calls[call_id] = self._calls[None] = name
        by_head = isinstance(call_id, str) and HEAD_ID in call_id
        self.events.append(ToolCall(name, arguments, parallel, id=call_id, by_head=by_head, namespace=namespace))

    def result(self, call_id: Any, name: Any, content: Any, failed: bool = False) -> None:
        if isinstance(content, str) and content.startswith("<tool_response>"):
            content = between("tool_response", content)[-1].strip()
        tool = (call_id and self._calls.get(call_id)) or name or self._calls.get(None, "")
        self.events.append(ToolResult(tool, content, failed))

    def _add_answer(self, message: dict[str, Any], content: Any) -> None:
        start = len(self.events)
        calls = _calls_beside_content(message)
        if isinstance(parts := message.get("parts") or message.get("toolInvocations"), list) and any(
            map(_ui_call, parts)
        ):
            return self._add_ui_steps(parts)
        if not isinstance(content, str):
            parts = first(message, "content", "parts", "contents")
            content = "\n".join(self._read_parts(parts, with_calls=not calls)) if parts else ""
        for number, call in enumerate(calls):
            self.call(call.get("tool_call") or call, number > 0)
        if len(self.events) == start:
            self.unread += _unread_keys(message)
            self.answer(content)
        elif content and isinstance(opening := self.events[start], ToolCall):
            opening.said = content
        if counts := first(message, *_USAGES):
            self.charge(start, usage_of(counts))
        return None

    def _add_ui_steps(self, parts: list[Any]) -> None:
        """Take an AI SDK UI message. It holds several replies, and each call in it carries its own result."""
        self.dialect = VERCEL
        for _, grouped in groupby(parts, lambda part: dig(part, "type") == "step-start"):
            step = list(grouped)
            calls = list(filter(None, map(_ui_call, step)))
            for number, call in enumerate(calls):
                self.call(call, number > 0)
            for call in calls:
                if (result := first(call, "output", "result", "errorText")) is not None:
                    self.result(call["toolCallId"], None, result, call.get("state") == "output-error")
            if not calls:
                self.answer("\n".join(self._read_parts(step)))

    def charge(self, start: int, usage: Usage | None) -> None:
        """Put the usage on the last reply since `start`: on its first call, or else on its text."""
        payer: ToolCall | ModelStep | None = None
        for event in self.events[start:]:
            if isinstance(event, ModelStep) or (isinstance(event, ToolCall) and not event.parallel):
                payer = event
        if payer and usage:
            payer.usage = usage

    def _add_roleless(self, message: dict[str, Any], default_role: str) -> None:
        kind = message.get("type")
        if kind == "constructor":
            kind, message = message["id"][-1], message["kwargs"]
        elif isinstance(inner := message.get("message") or message.get("data"), dict):
            if not isinstance(kind, str) or _role_of_class(kind) not in ROLES:
                return self.add(inner, default_role)
            message = inner
        if isinstance(kind, str) and (role := _role_of_class(kind)) in (*ROLES, "chat"):
            self.dialect = LANGCHAIN
            self.add({**message, "role": message.get("role") or role})
        elif isinstance(kind, str) and kind.endswith(_ITEMS + _APPROVALS):
            self._add_item(message, kind)
        elif not message.keys().isdisjoint(("content", "parts", "contents", "tool_calls", "function_call")):
            if "Role" in message or "ROLE" in message:
                raise Malformed("the key 'role' has to be in lower case")
            self.add({**message, "role": TOOL if "tool_call_id" in message else default_role})
        elif isinstance(message.get("text"), str):
            self.add({"role": default_role, "content": message["text"]})
        elif kind is None and message:
            raise Malformed("a message has neither a 'role' nor a 'type'")
        elif isinstance(kind, str) and _LIKE_A_CALL.fullmatch(kind):
            self.unread.append(f"messages of the type {kind!r}")
        return None

    def _add_item(self, item: dict[str, Any], kind: str) -> None:
        """Take an item of the Responses API. A built-in tool, such as `web_search_call`, is named by its type."""
        self.dialect = self.dialect if self.dialect == LANGCHAIN else RESPONSES
        if kind in _TOOL_LISTS:
            self.added_tools += listed(item.get("tools"), "tools")
        if kind.endswith("_call"):
            name = item.get("name") or (kind != "function_call" and kind.removesuffix("_call"))
            self.call({**item, "name": name}, bool(self.events) and isinstance(self.events[-1], ToolCall))
        if kind.endswith("_call_output") or item.get("output") is not None:
            self.result(first(item, "call_id", "id"), None, item.get("output"), bool(item.get("error")))

    def _read_parts(self, parts: Any, with_calls: bool = True) -> list[str]:
        """Take the calls and results among the parts, and return the texts."""
        texts, start = [], len(self.events)
        for part in parts if isinstance(parts, list) else () if parts is None else [parts]:
            if isinstance(part, str | int | float):
                texts.append(str(part))
                continue
            part = _as_object(part, USER) if not isinstance(part, dict) else part.get("message_content") or part
            kind = part.get("type")
            call = part if kind in _CALL_PARTS else first(part, "function_call", "functionCall", "toolUse")
            if call:
                self._note_dialect(part)
                if with_calls:
                    self.call(call, len(self.events) > start and isinstance(self.events[-1], ToolCall))
            elif result := first(part, "function_response", "functionResponse", "toolResult"):
                content, failed = first(result, "response", "content"), result.get("status") == "error"
                self.result(first(result, "id", "toolUseId"), result.get("name"), content, failed)
            elif kind and kind.endswith(_RESULT_PARTS):
                self._note_dialect(part)
                self.result(first(part, "tool_use_id", "id", "toolCallId"), None, *_content_and_failure(part))
            elif kind in _TEXT_PARTS and not part.get("thought") and (text := first(part, "text", "content")):
                texts.append(as_text(text))
            elif "guardContent" in part:  # Bedrock's wrapper for the text that a guardrail checks.
                texts.append(as_text(dig(part, "guardContent", "text", "text")))
            elif kind is None:
                self.unread += _unread_keys(part)
            elif _LIKE_A_CALL.fullmatch(kind) or kind.endswith(("_call", "_use", "-call", "Call")):
                self.unread.append(f"parts of the type {kind[:40]!r}")
        return texts

    def _note_dialect(self, part: dict[str, Any]) -> None:
        if self.dialect == CHAT:
            kind = part.get("type") or (BEDROCK if "toolUse" in part else GEMINI)
            self.dialect = _DIALECTS.get(kind, ANTHROPIC if kind.endswith(("_use", "_result")) else CHAT)


def _ui_call(part: Any) -> dict[str, Any] | None:
    """Give the call that a part of an AI SDK UI message is, in the form of any of its versions."""
    call = part.get("toolInvocation", part) if isinstance(part, dict) else None
    if not (isinstance(call, dict) and "toolCallId" in call and ("state" in call or "toolName" not in call)):
        return None
    return {"toolName": as_text(call.get("type")).removeprefix("tool-"), **call}


def _content_and_failure(result: dict[str, Any]) -> tuple[Any, bool]:
    content = first(result, "content", "response", "result", "output")
    if result["type"] == "tool-result" and isinstance(content, dict) and content.keys() == {"type", "value"}:
        return content["value"], as_text(content["type"]).startswith("error")  # The AI SDK's typed output.
    return content, first(result, "is_error", "isError") is True


def _tools_added_by(message: dict[str, Any]) -> list[Any]:
    """List the definitions in OpenAI's `additional_tools` item or in Anthropic's `tool_addition` blocks."""
    if message.get("type") == "additional_tools":
        return listed(message.get("tools"), "tools")
    blocks = content if isinstance(content := message.get("content"), list) else ()
    return [found for block in blocks if (found := dig(block, "tool", "definition"))]


def _unread_keys(holder: dict[str, Any]) -> list[str]:
    suspects = (key for key, value in holder.items() if value and key not in _KNOWN_KEYS)
    return [f"values of the key {key!r}" for key in suspects if _LIKE_A_CALL.fullmatch(key)]


def _calls_beside_content(message: dict[str, Any]) -> list[dict[str, Any]]:
    """List a message's calls. LangChain repeats them in up to three places, so only the first with any counts."""
    calls = objects(logged, "tool_calls") if (logged := message.get("tool_calls") or message.get("toolCalls")) else []
    if message.get("invalid_tool_calls"):
        calls += [call for call in listed(message["invalid_tool_calls"], "invalid_tool_calls") if dig(call, "name")]
    if calls:
        return calls
    if message.get("function_call"):
        return objects([message["function_call"]], "function_call")
    if message.get("function_call_name"):
        return [{"name": message["function_call_name"], "arguments": message.get("function_call_arguments_json")}]
    extra = message.get("additional_kwargs")
    return _calls_beside_content(extra) if isinstance(extra, dict) else []


def _is_part(part: Any) -> bool:
    """Tell a part from plain data. Bedrock's parts have no type."""
    return isinstance(part, dict) and ("type" in part or part.keys() in ({"text"}, {"cachePoint"}))


def _as_object(message: Any, default_role: str) -> dict[str, Any]:
    if hasattr(message, "model_dump"):
        return message.model_dump(exclude_none=True)
    if isinstance(message, str):
        inner = parsed(message)
        return inner if is_message(inner) else {"role": default_role, "content": message}
    if isinstance(message, list | tuple) and len(message) == 2 and isinstance(message[0], str):
        return {"role": message[0], "content": message[1]}
    raise Malformed("a message should be an object")


def _role_of_class(name: str) -> str:
    return name.lower().removesuffix("chunk").removesuffix("message")


def parsed_answer(text: str) -> Any:
    """Parse an answer. Models often put a fence around the JSON that they were asked for."""
    bare = text.strip("`\n ").removeprefix("json") if text.startswith("```") else text
    return value if not isinstance(value := parsed(bare), str) else text


@lru_cache(maxsize=256)
def _fingerprint(start: str) -> str:
    return f"{zlib.crc32(re.sub(r'[0-9]+', '', start[:60]).encode()):08x}"[:6]


def reply_in(output: Any) -> list[Any]:
    """Find a model's reply. Of several choices only the first counts, because the agent went on with one."""
    output = parsed(output)
    if isinstance(output, list):
        if any(map(_is_or_wraps_message, output)):
            return output
        return [{"role": "assistant", "content": output}] if any(dig(part, "type") for part in output) else []
    if not isinstance(output, dict):
        return []
    if isinstance(choices := first(output, "choices", "candidates", "generations"), list) and choices:
        choice = choices[0][0] if isinstance(choices[0], list) and choices[0] else choices[0]
        reply = first(choice, "message", "content", "text") if isinstance(choice, dict) else None
        return [] if reply is None else [reply]
    if is_message(output) or not output.keys().isdisjoint(("tool_calls", "function_call", "parts")):
        return [output]
    if isinstance(output.get("content"), dict):
        return reply_in(output["content"])
    return reply_in(first(output, "output", "message", "messages"))


def answer_in(output: Any) -> list[Any]:
    """Find the reply, where the output can also be a bare text or the parsed JSON that was asked for."""
    return reply_in(output) or ([{"role": "assistant", "content": as_text(parsed(output))}] if output else [])


def messages_in(prompt: Any) -> list[Any]:
    """Find a prompt's messages. A bare question counts as a user's message. A function's other arguments do not."""
    prompt = parsed(prompt)
    if isinstance(prompt, str):
        return [{"role": "user", "content": prompt}]
    if isinstance(prompt, list):
        if prompt and isinstance(prompt[0], list) and not _is_pair(prompt[0]):
            return messages_in(prompt[0])  # LangChain logs a batch of one conversation.
        return [entry for entry in prompt if _is_or_wraps_message(entry) or _is_pair(entry) or dig(entry, "parts")]
    if not isinstance(prompt, dict):
        return []
    if is_message(prompt):
        return [prompt]
    return messages_in(first(prompt, "messages", "contents", "new_message", *_QUESTION_KEYS))


def _is_or_wraps_message(value: Any) -> bool:
    return is_message(value) or (isinstance(value, dict) and isinstance(value.get("message"), dict))


def _is_pair(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and value[0] in ("user", "human", "system", "assistant", "ai")
