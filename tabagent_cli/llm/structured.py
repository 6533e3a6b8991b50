"""Ask for a reply in the form of a pydantic model, and read it."""

from dataclasses import dataclass
from typing import Any

import orjson
from pydantic import BaseModel

from tabagent_cli.errors import TabAgentError, printable
from tabagent_cli.llm.reply import Reply
from tabagent_cli.reading import Model, validate

Conversation = list[dict[str, str]]

_MAX_CAUSE = 200


@dataclass(frozen=True)
class Unusable:
    cause: str
    """Completes "the reply ..."."""


def asking_for(form: type[BaseModel], conversation: Conversation, style: str) -> tuple[Conversation, Any]:
    """The messages and the `response_format`. Some servers ignore the latter, so the system message has the schema."""
    schema = form.model_json_schema()
    rules = [message["content"] for message in conversation if message["role"] == "system"]
    rules.append(f"Reply with one JSON object that fits this JSON Schema:\n{orjson.dumps(schema).decode()}")
    messages = [{"role": "system", "content": "\n\n".join(rules)}]
    messages += [message for message in conversation if message["role"] != "system"]
    formats = {
        "json_schema": {"type": "json_schema", "json_schema": {"name": form.__name__, "schema": schema}},
        "json_object": {"type": "json_object"},
    }
    return messages, formats.get(style)


def parsed(form: type[Model], reply: Reply) -> Model | Unusable:
    """Models without constrained decoding often put a code fence, a remark or their thoughts around the object."""
    text = reply.text.rpartition("</think>")[2]
    try:
        return validate(form, orjson.loads(text[text.find("{") : text.rfind("}") + 1]), "does not fit the schema")
    except (orjson.JSONDecodeError, TabAgentError) as error:
        if reply.cut:
            return Unusable("was cut off at the token limit (llm.max_reply_tokens)")
        return Unusable(printable(str(error))[:_MAX_CAUSE] if isinstance(error, TabAgentError) else "is not valid JSON")


def correcting(messages: Conversation, reply: Reply, fault: Unusable) -> Conversation:
    return [
        *messages,
        {"role": "assistant", "content": reply.text or "(nothing)"},
        {"role": "user", "content": f"That reply {fault.cause}. Write only the JSON object."},
    ]
