"""Tool definitions, as any provider or framework writes them, made into candidates."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import orjson

from tabagent_cli.decisions import Candidate
from tabagent_cli.traces.values import as_text, dig, first, parsed

_HOLDERS = ("tools", "functionDeclarations", "function_declarations", "function_tools", "output_tools")
_SCHEMAS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema", "parametersJsonSchema")


def tools_in(definitions: Any) -> tuple[Candidate, ...] | None:
    """None where nothing is listed. Built-in tools, which have a type and no name, are left out."""
    return _catalog(orjson.dumps(definitions)) or None if definitions else None


def merged(catalogs: Iterable[Sequence[Candidate] | None]) -> tuple[Candidate, ...] | None:
    return tuple({tool.id: tool for catalog in catalogs for tool in catalog or ()}.values()) or None


def candidate(name: str, description: Any, schema: Any, definition_length: int) -> Candidate:
    """`schema_chars` is what the definition adds to a prompt, as characters of compact JSON."""
    properties, required = dig(schema, "properties"), dig(schema, "required")
    return Candidate.model_validate(
        {
            "id": name,
            "description": as_text(description),
            "parameters": list(map(str, properties)) if isinstance(properties, dict) else [],
            "required": list(map(str, required)) if isinstance(required, list) else [],
            "argument_types": [as_text(dig(each, "type")) for each in properties.values()]
            if isinstance(properties, dict)
            else [],
            "schema_chars": definition_length,
        }
    )


# Logs repeat the same definitions on every line, and writing them out is the quickest way to compare them.
@lru_cache(maxsize=64)
def _catalog(definitions: bytes) -> tuple[Candidate, ...]:
    return tuple(_tool(orjson.dumps(definition)) for definition in _definitions(orjson.loads(definitions)))


@lru_cache(maxsize=4096)
def _tool(written: bytes) -> Candidate:
    definition = orjson.loads(written)
    tool = _unwrapped(definition)
    return candidate(str(tool["name"]), tool.get("description"), first(tool, *_SCHEMAS), len(written.decode()))


def _definitions(value: Any) -> Iterator[dict[str, Any]]:
    value = parsed(value)
    if isinstance(value, list):
        for entry in value:
            yield from _definitions(entry)
    elif isinstance(value, str) and value.strip() and len(value.split()) == 1:
        yield {"name": value}
    elif isinstance(value, dict):
        if holders := [value[key] for key in _HOLDERS if value.get(key)]:
            yield from _definitions(holders)
        elif _unwrapped(value).get("name"):
            yield value


def _unwrapped(definition: dict[str, Any]) -> dict[str, Any]:
    inner = first(definition, "function", "custom", "toolSpec")
    return inner if isinstance(inner, dict) else definition
