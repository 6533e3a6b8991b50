"""Parse tool definitions as any provider or framework writes them, and make candidates of them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import orjson
from pydantic import Field

from tabagent_cli.decisions import Candidate
from tabagent_cli.traces.values import as_text, dig, first, parsed

_HOLDERS = ("tools", "functionDeclarations", "function_declarations", "function_tools", "output_tools")
_SCHEMAS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema", "parametersJsonSchema")
SEARCH_TOOL_NAME = "find_tools"
"""The filter's own tool, by which a model reaches the hidden ones."""


class DefinedTool(Candidate):
    input_schema: Any = Field(default=None, exclude=True)
    """It is not stored in a set."""


@dataclass(frozen=True)
class Definition:
    """One tool on offer."""

    name: str
    """`NAMESPACE.NAME` inside a namespace. Empty for a built-in tool that has only a type, and for an unknown shape."""
    description: str = ""
    schema: dict[str, Any] | None = None
    """The JSON schema of its arguments."""
    chars: int = 0
    """What it adds to a prompt, in characters of compact JSON."""
    place: tuple[int, ...] = ()
    """Its index in the list that was parsed, followed by its index in the namespace if it is in one."""
    namespace: str = ""
    deferred: bool = False
    """The client set `defer_loading`, so the model sees the tool only after a search."""
    is_function: bool = True
    """False for a tool that the provider defines or runs, a free-form `custom` tool, and an unknown shape."""

    @cached_property
    def candidate(self) -> Candidate:
        properties, required = dig(self.schema, "properties"), dig(self.schema, "required")
        properties = properties if isinstance(properties, dict) else {}
        return DefinedTool.model_validate(
            {
                "id": self.name,
                "description": self.description,
                "parameters": list(map(str, properties)),
                "required": list(map(str, required)) if isinstance(required, list) else [],
                "argument_types": [as_text(dig(each, "type")) for each in properties.values()],
                "schema_chars": self.chars,
                "input_schema": self.schema,
            }
        )


def qualified(namespace: Any, name: str) -> str:
    """Name a tool so that the `search` of one namespace is not that of another."""
    return f"{namespace}.{name}" if namespace else name


def definitions_in(tools: Any) -> tuple[Definition, ...]:
    """Parse a list of definitions, keeping its order. Every entry gives one, and a namespace one per tool in it."""
    entries = tools if isinstance(tools := parsed(tools), list) else [tools] if tools else []
    return tuple(found for index, entry in enumerate(entries) for found in _entry(orjson.dumps(entry), index))


def tools_in(tools: Any) -> tuple[Candidate, ...] | None:
    """Make a candidate of each named definition, or give None where there is none."""
    return _catalog(orjson.dumps(tools)) or None if tools else None


def tools_of(body: dict[str, Any]) -> Any:
    """Find the definitions in a request's body. Those that its messages add are in `Transcript.added_tools`."""
    holders = (body.get(key) for key in ("config", "toolConfig", "model_parameters", "optional_params"))
    return body.get("tools") or body.get("functions") or next(filter(None, (dig(at, "tools") for at in holders)), None)


def merged(catalogs: Iterable[Sequence[Candidate] | None]) -> tuple[Candidate, ...] | None:
    """Join catalogs. Of two tools with one name the later stays."""
    return tuple({tool.id: tool for catalog in catalogs for tool in catalog or ()}.values()) or None


# Logs repeat the same definitions on every line, and writing them out is the quickest way to compare them.
@lru_cache(maxsize=64)
def _catalog(written: bytes) -> tuple[Candidate, ...]:
    return tuple(definition.candidate for definition in definitions_in(orjson.loads(written)) if definition.name)


@lru_cache(maxsize=4096)
def _entry(written: bytes, index: int) -> tuple[Definition, ...]:
    return tuple(_definitions(orjson.loads(written), (index,), "", False))


def _definitions(entry: Any, place: tuple[int, ...], namespace: str, deferred: bool) -> Iterator[Definition]:
    entry = parsed(entry)
    if isinstance(entry, str) and len(entry.split()) == 1:
        entry = {"name": entry}
    inner = entry
    if isinstance(entry, dict):
        deferred = deferred or entry.get("defer_loading") is True
        namespace = as_text(entry.get("name")) if entry.get("type") == "namespace" else namespace
        holders = [entry[key] for key in _HOLDERS if entry.get(key)]
        inner = holders[0] if len(holders) == 1 and isinstance(holders[0], list) else holders
    if inner and isinstance(inner, list):
        for index, member in enumerate(inner):
            yield from _definitions(member, (*place, index), namespace, deferred)
        return
    chars = len(orjson.dumps(entry).decode())
    if not isinstance(entry, dict):
        yield Definition("", chars=chars, place=place, is_function=False)
        return
    tool = wrapped if isinstance(wrapped := first(entry, "function", "custom", "toolSpec"), dict) else entry
    kind, schema = entry.get("type"), parsed(first(tool, *_SCHEMAS))
    schema = dig(schema, "json") or schema  # Bedrock wraps it once more.
    name = qualified(namespace, str(tool["name"])) if tool.get("name") and kind != "namespace" else ""
    # Anthropic's `custom` is a plain function with a schema, while OpenAI's takes free text.
    is_function = bool(name) and (kind in (None, "function") or (kind == "custom" and schema is not None))
    schema = schema if isinstance(schema, dict) else None
    yield Definition(name, as_text(tool.get("description")), schema, chars, place, namespace, deferred, is_function)
