"""Write searches and added tools as messages, and put them back into a history that lacks them.

The client got a reply's rounds joined into one. Here its copy is split again, so that the proxy need not keep the
model's words: it stores only each round's shape, and the calls of the search tool.
"""

from collections.abc import Collection
from typing import Any, NamedTuple, TypedDict

from tabagent_cli.serving.proxy.calls import Json, ToolList, objects_in, signature_of
from tabagent_cli.serving.proxy.replies import CHAT_TEXTS
from tabagent_cli.traces.messages import ANTHROPIC, CHAT, RESPONSES


class Searched(TypedDict):
    """One call of the search tool."""

    call: Json
    """As the model made it, but with its query masked."""
    index: int
    """Its place among the parts of its reply."""
    result: str
    found: list[str]
    """The tools that come with the result. Empty where they join the request's own list."""


class Round(TypedDict):
    """One reply of the upstream that searched."""

    shape: Any
    """From `shape_of`. None for a reply that also called the client's tools: all the rest of the message is its own."""
    searches: list[Searched]


class Insert(TypedDict):
    """What the client does not know of one reply in its history."""

    after: str
    """The digest of the conversation before that reply."""
    added: list[str]
    """The tools that were added just before it."""
    rounds: list[Round]


class Restorer(NamedTuple):
    api: str
    offer: ToolList
    loadable: Collection[str]
    """The tools that a message can load. After a change of model or tools, one that was added may be plain or gone."""

    def addition(self, names: list[str]) -> list[Json]:
        if not (names := [name for name in names if name in self.loadable]):
            return []
        if self.api == RESPONSES:
            return [{"type": "additional_tools", "role": "developer", "tools": self.offer.only(set(names))}]
        blocks = [{"type": "tool_addition", "tool": {"type": "tool_reference", "name": name}} for name in names]
        return [{"role": "system", "content": blocks}]

    def results(self, searches: list[Searched]) -> list[Json]:
        results: list[Json] = []
        for search in searches:
            call, text = search["call"], search["result"]
            if self.api == ANTHROPIC:
                found = [
                    {"type": "tool_reference", "tool_name": name} for name in search["found"] if name in self.loadable
                ]
                results.append({"type": "tool_result", "tool_use_id": call.get("id"), "content": found or text})
            elif self.api == RESPONSES:
                results.append({"type": "function_call_output", "call_id": call.get("call_id"), "output": text})
            else:
                results.append({"role": "tool", "tool_call_id": call.get("id"), "content": text})
        if self.api == ANTHROPIC:
            return [{"role": "user", "content": results}] if results else []
        return results + self.addition([name for search in searches for name in search["found"]])

    def restored(self, reply: list[Json], rounds: list[Round]) -> tuple[list[Json], list[Searched]]:
        """Split a reply into its rounds. Also give the searches whose results go with the client's own."""
        messages = []
        for one in rounds:
            taken, reply = self._split(reply, one["shape"])
            messages += self._with_calls(taken, one["searches"])
            if one["shape"] is None:
                return messages, one["searches"]
            messages += self.results(one["searches"])
        return messages + reply, []

    def answered(self, searches: list[Searched], following: list[Json]) -> list[Json]:
        """Put results before the client's next messages. Anthropic wants all of a reply's results in one message."""
        results = self.results(searches)
        if self.api == ANTHROPIC and results and following and following[0].get("role") == "user":
            return [following[0] | {"content": results[0]["content"] + _blocks(following[0])}, *following[1:]]
        return results + following

    def _split(self, reply: list[Json], shape: Any) -> tuple[list[Json], list[Json]]:
        """Take the start that has this shape off a reply's messages. What the client has dropped is skipped."""
        if shape is None or not reply:
            return reply, []
        if self.api == CHAT:
            texts = {name: reply[0][name] for name in shape if isinstance(reply[0].get(name), str)}
            first = {"role": "assistant", "content": None} | {name: text[: shape[name]] for name, text in texts.items()}
            last = reply[0] | {name: text[shape[name] :] or None for name, text in texts.items()}
            return [first], [last] if last.get("content") or last.get("tool_calls") else []
        parts, count = reply if self.api == RESPONSES else _blocks(reply[0]), 0
        for expected in shape:
            count += count < len(parts) and _shape_of_part(parts[count]) == expected
        if self.api == RESPONSES:
            return reply[:count], reply[count:]
        taken, rest = ([reply[0] | {"content": some}] if some else [] for some in (parts[:count], parts[count:]))
        return taken, rest if count or not parts else reply

    def _with_calls(self, reply: list[Json], searches: list[Searched]) -> list[Json]:
        message: Json = reply[0] if reply else {"role": "assistant"}
        parts: list[Json] = list(
            {RESPONSES: reply, CHAT: message.get("tool_calls") or []}.get(self.api, _blocks(message))
        )
        for search in searches:
            call = search["call"]
            if self.api == RESPONSES and search["index"] > len(parts):  # Its id needs the reasoning that was dropped.
                call = {key: value for key, value in call.items() if key != "id"}
            parts.insert(search["index"], call)
        return parts if self.api == RESPONSES else [message | {"tool_calls" if self.api == CHAT else "content": parts}]


def shape_of(api: str, reply: list[Json]) -> Any:
    """Give the types and the lengths of a reply's parts, by which they are found again in the client's copy."""
    if api == CHAT:
        return {name: len(text) for name, text in reply[0].items() if name in CHAT_TEXTS and isinstance(text, str)}
    return list(map(_shape_of_part, reply if api == RESPONSES else reply[0]["content"]))


def without_thinking(messages: list[Json], signature: str) -> list[Json]:
    """Leave out the thinking blocks of all messages up to the one that has this signature."""
    signed = (at for at, message in enumerate(messages) if signature in map(signature_of, _blocks(message)))
    end = max(signed, default=-1) + 1
    unthought = (
        message | {"content": [block for block in message["content"] if not signature_of(block)]}
        if isinstance(message.get("content"), list)
        else message
        for message in messages[:end]
    )
    return [message for message in unthought if message.get("content")] + messages[end:]


def _shape_of_part(part: Json) -> list[Any]:
    texts = [part.get("text"), part.get("thinking"), *(inner.get("text") for inner in objects_in(part.get("content")))]
    return [part.get("type", "message"), sum(len(text) for text in texts if isinstance(text, str))]


def _blocks(message: Json) -> list[Json]:
    content = message.get("content")
    return [{"type": "text", "text": content}] if content and isinstance(content, str) else objects_in(content)
