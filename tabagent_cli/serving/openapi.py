"""The service's requests and replies as OpenAPI, and as a page that needs no script and no other host."""

from typing import Any, Literal

from jinja2 import Template
from pydantic import BaseModel, Field

from tabagent_cli.head.features import Explanation

REFERENCE = "#/components/schemas/{model}"


class Candidate(BaseModel):
    id: str
    description: str | None = Field(None, description="Ranks a candidate that training never saw.")


class Request(BaseModel):
    context: str | dict[str, Any] = Field(description="The request's text, or an object like those in training.")
    history: list[str] | None = Field(None, description="The ids used earlier in the run, oldest first.")
    candidates: list[str | Candidate] | None = Field(None, min_length=1, description="Default: all from training.")
    k: int | None = Field(None, ge=1, description="How many ids to give. Default: the head's own shortlist or choice.")
    explain: bool | None = Field(None, description="Add an explanation.")


class Answer(BaseModel):
    ids: list[str] = Field(description="Best first, and filled in also when the head defers.")
    probabilities: list[float] = Field(description="That each id is right. For a policy, its reward from 0 to 1.")
    defer: bool = Field(description="Whether to ask the LLM instead.")
    reason: Literal["unsure", "unfamiliar", "timeout"] | None = Field(description="Why it defers.")
    confidence: float = Field(description="The probability that the first id is right.")
    head: str = Field(description="The version of the head that answered.")
    explanation: Explanation | None = Field(
        None, description="Each id's log-odds by family of features, and the nearest training decisions."
    )


class Batch(BaseModel):
    requests: list[Request | str]


class Answers(BaseModel):
    answers: list[Answer] = Field(description="In the order of the requests.")


class Cause(BaseModel):
    message: str


class Refusal(BaseModel):
    error: Cause


def operation(summary: str, request: type[BaseModel], reply: type[BaseModel]) -> dict[str, Any]:
    def content(model: type[BaseModel]) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": {"$ref": REFERENCE.format(model=model.__name__)}}}}

    return {
        "summary": summary,
        "requestBody": {"required": True, **content(request)},
        "responses": {
            "200": {"description": reply.__name__, **content(reply)},
            "4XX": {"description": "The request is malformed, past a limit, or lacks the token.", **content(Refusal)},
        },
    }


def components() -> dict[str, Any]:
    schemas: dict[str, Any] = {}
    for model in (Batch, Answers, Refusal):
        schema = model.model_json_schema(ref_template=REFERENCE)
        schemas |= {**schema.pop("$defs"), model.__name__: schema}
    return {"schemas": schemas, "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}}


def page(document: dict[str, Any]) -> str:
    return Template(_PAGE, autoescape=True).render(document, type_name=_type_name)


def _type_name(schema: dict[str, Any]) -> str:
    if options := schema.get("anyOf"):
        return " | ".join(map(_type_name, options))
    if "items" in schema:
        return f"[{_type_name(schema['items'])}]"
    return " | ".join(schema.get("enum", ())) or schema.get("type") or schema["$ref"].rpartition("/")[2]


_PAGE = """\
<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{{ info.title }}</title>
<style>
:root { color-scheme: light dark } body { font: 16px/1.5 system-ui; max-width: 60rem; margin: 2rem auto; padding: 1rem }
td { padding: .2rem 1.5rem .2rem 0; vertical-align: top } td:first-child { white-space: nowrap }
</style>
<h1>{{ info.title }}</h1>
<p>For clients and API browsers: <a href="openapi.json">openapi.json</a>.</p>
<table>{% for path, methods in paths.items() %}{% for method, call in methods.items() %}
<tr><td><code>{{ method | upper }} {{ path }}</code><td>{{ call.summary }}{% endfor %}{% endfor %}
</table>
{% for name, schema in components.schemas.items() %}<h2>{{ name }}</h2>
<table>{% for key, field in schema.properties.items() %}
<tr><td><code>{{ key }}</code>{{ "" if key in schema.required else " (optional)" }}
<td><code>{{ type_name(field) }}</code><td>{{ field.description }}{% endfor %}
</table>{% endfor %}
</html>
"""
