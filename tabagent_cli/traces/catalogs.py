"""Read files that list tools: OpenAI's or Anthropic's definitions, MCP's `tools/list`, or an OpenAPI document."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.reading import read_yaml
from tabagent_cli.decisions import Candidate
from tabagent_cli.traces.files import JSON, kind_of, read_values
from tabagent_cli.traces.reader import reading
from tabagent_cli.traces.tools import Definition, definitions_in
from tabagent_cli.traces.values import as_text, dig, first, objects

_METHODS = ("get", "put", "post", "delete", "patch", "options", "head")


def read_catalog(*sources: Path | Sequence[Any]) -> tuple[Candidate, ...]:
    """Read the tools of files, or of lists of parsed JSON values, as candidates."""
    return tuple(definition.candidate for definition in read_definitions(*sources))


def read_definitions(*sources: Path | Sequence[Any]) -> tuple[Definition, ...]:
    """Read JSON, JSON Lines or YAML. Files add up, and so do several values in a file, such as a listing's pages."""
    by_name: dict[str, tuple[str, Definition]] = {}
    for source in sources:
        place = str(source) if isinstance(source, Path) else "catalog"
        with reading(place, "catalog"):
            tools = _tools_in(_values_in(source) if isinstance(source, Path) else source, place)
        for tool in tools:
            earlier_place, earlier = by_name.setdefault(tool.name, (place, tool))
            if (earlier.description, earlier.schema) != (tool.description, tool.schema):
                where = place if place == earlier_place else f"{earlier_place} and {place}"
                raise TabAgentError(
                    f"{where}: two different tools are named {tool.name!r}; name each as the agent calls it,"
                    " such as with its server's name in front"
                )
    return tuple(tool for _, tool in by_name.values())


def _values_in(path: Path) -> list[Any]:
    cut_short: Counter[str] = Counter()
    values = [value for _, value in read_values(path, cut_short)] if kind_of(path) == JSON else [read_yaml(path)]
    if cut_short:
        raise _incomplete(path, "its last line is cut short")
    return [] if values and isinstance(values[0], str) else values  # YAML reads any plain text as one string.


def _tools_in(values: Sequence[Any], place: str) -> list[Definition]:
    documents = [entry for value in values for entry in (value if isinstance(value, list) else [value])]
    tools = [tool for document in documents for tool in _tools_of(document)]
    if not any(tool.name for tool in tools):
        raise TabAgentError(
            f"{place}: lists no tool; expected definitions with a 'name' (OpenAI, Anthropic, MCP), alone or under"
            " 'tools', or an OpenAPI document with 'paths'"
        )
    pages = [page for document in documents if dig(page := dig(document, "result") or document, "tools") is not None]
    if pages and dig(pages[-1], "nextCursor"):
        raise _incomplete(place, "its last page has a 'nextCursor'")
    for number, tool in enumerate(tools, 1):
        # A provider's built-in tool has only a type, and is named when it is called.
        if not tool.name and (tool.schema or (tool.description and not tool.namespace)):
            raise TabAgentError(f"{place}: tool {number} has no 'name'; add it, with the key in lower case")
    return [tool for tool in tools if tool.name]


def _incomplete(place: object, cause: str) -> TabAgentError:
    return TabAgentError(f"{place}: the listing is incomplete, since {cause}; add the rest of it there")


def _tools_of(document: Any) -> Iterable[Definition]:
    if not isinstance(document, dict):
        return definitions_in([document])
    if "paths" in document:
        return _operations(document)
    return definitions_in(first(document, "result", "functions", "toolConfig") or document)


def _operations(document: dict[str, Any]) -> Iterator[Definition]:
    uses: Counter[str] = Counter()
    for route, item in document["paths"].items():
        item = _resolved(item, document)
        for method in _METHODS:
            if isinstance(operation := item.get(method), dict):
                name = operation.get("operationId") or re.sub(r"[\W_]+", "_", f"{method} {route}").strip("_")
                uses[name] += 1
                name = name if uses[name] == 1 else f"{name}_{uses[name]}"  # As for /pets/{id} beside /pets/id.
                texts = dict.fromkeys(as_text(operation.get(key)).strip() for key in ("summary", "description"))
                description = " ".join(filter(None, texts))
                schema = _arguments(item, operation, document)
                length = len(as_text([name, description, schema]))
                yield Definition(str(name), description, schema, length)


def _arguments(item: dict[str, Any], operation: dict[str, Any], document: dict[str, Any]) -> dict[str, Any]:
    """Join the parameters and the body's fields in one JSON schema, the way an operation is handed to a model."""
    declared = objects(item.get("parameters"), "parameters") + objects(operation.get("parameters"), "parameters")
    parameters = [_resolved(parameter, document) for parameter in declared]
    media = _resolved(operation.get("requestBody"), document).get("content") or {}
    bodies = [*media.values(), *(parameter for parameter in parameters if parameter.get("in") == "body")]
    parts = _all_of(dig(bodies[0], "schema"), document) if bodies else []
    named = {str(entry["name"]): entry for entry in parameters if "name" in entry and entry.get("in") != "body"}
    fields = {str(name): field for part in parts for name, field in (part.get("properties") or {}).items()}
    required = [name for name, entry in named.items() if entry.get("required")]
    return {
        "type": "object",
        "properties": {
            name: {"description": as_text(dig(field, "description"))} for name, field in (named | fields).items()
        },
        "required": required + [name for part in parts for name in part.get("required") or ()],
    }


def _all_of(schema: Any, document: dict[str, Any]) -> list[dict[str, Any]]:
    """List a schema and those that it inherits from, each once, since they can refer to each other."""
    parts = [_resolved(schema, document)]
    seen = {id(parts[0])}
    for part in parts:
        for entry in objects(part.get("allOf"), "allOf"):
            if id(inherited := _resolved(entry, document)) not in seen:
                seen.add(id(inherited))
                parts.append(inherited)
    return parts


def _resolved(value: Any, document: dict[str, Any]) -> dict[str, Any]:
    """Follow references inside the document. One to another file or a URL is never fetched."""
    followed = set()
    while isinstance(value, dict) and isinstance(target := value.get("$ref"), str) and target not in followed:
        followed.add(target)
        keys = (unquote(key).replace("~1", "/").replace("~0", "~") for key in target.split("/")[1:])
        value = dig(document, *keys) if target.startswith("#/") else None
    return value if isinstance(value, dict) else {}
