"""An MCP server with one tool, which shortlists. MCP forbids a `tools/list` that varies with the request."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from tabagent_cli.base.reading import read_yaml
from tabagent_cli.filtering import Tool
from tabagent_cli.hooks.hook import LOOKUP, HeadOrPath, Hook, best_first, needing
from tabagent_cli.traces.catalogs import read_catalog
from tabagent_cli.traces.files import JSON, kind_of, read_values
from tabagent_cli.traces.values import first

with needing("mcp"):
    from mcp.server.mcpserver import MCPServer
    from mcp.types import ToolAnnotations

MAX_NAMES = 10_000


class Listed(BaseModel):
    name: str
    score: float | None = Field(description="The probability that it is needed. Null if it was not scored.")
    description: str | None = None
    inputSchema: dict[str, Any] | None = None


class Shortlist(BaseModel):
    tools: list[Listed] = Field(description="Best first.")
    hidden: dict[str, float | None] = Field(description="The other tools' scores. Name one in `include` to see it.")
    reason: str = Field(description="`trimmed` or `limit` if tools are hidden. Otherwise why none is.")


class ShortlistServer(Hook):
    """Ranks the tools in the file `catalog`, or else those that the head was trained on. `.server.run()` runs it."""

    def __init__(self, head: HeadOrPath, catalog: str | Path | None = None, **settings: Any) -> None:
        super().__init__(head, **LOOKUP | settings)
        self._definitions = {} if catalog is None else _definitions(Path(catalog))
        self._tools = [Tool(name) for name in self._definitions or self.filter.head.parts.candidates]
        self.server = MCPServer("tabagent", log_level="WARNING")
        hints = ToolAnnotations(read_only_hint=True, idempotent_hint=True, open_world_hint=False)
        self.server.tool(annotations=hints)(self.shortlist_tools)

    def shortlist_tools(
        self,
        request: Annotated[str, Field(description="What the user asked for, in their own words.")],
        history: Annotated[tuple[str, ...], Field(max_length=MAX_NAMES, description="The tools called so far.")] = (),
        include: Annotated[tuple[str, ...], Field(max_length=MAX_NAMES, description="Tools to list anyway.")] = (),
    ) -> Shortlist:
        """Find the tools that a request is likely to need, best first. It runs none of them."""
        calls = [{"role": "assistant", "tool_calls": [{"name": name}]} for name in history]
        selection = self.select(self._tools, [{"role": "user", "content": request}, *calls], forced=include)
        scores = {name: round(score, 3) for name, score in selection.scores.items()}
        tools = [
            Listed(name=name, score=scores.get(name), **self._definitions.get(name, {}))
            for name in best_first(self._tools, selection)
        ]
        hidden = {name: scores.get(name) for name in selection.hidden}
        return Shortlist(tools=tools, hidden=hidden, reason=selection.reason)


def _definitions(path: Path) -> dict[str, dict[str, Any]]:
    """A catalog's reader keeps only the names of a tool's parameters, which is all that an OpenAPI operation gets."""
    catalog, schemas = read_catalog(path), _schemas(path)
    definitions = {}
    for tool in catalog:
        known = tool.model_dump()
        outline = {
            "type": "object",
            "properties": {name: {} for name in known["parameters"]},
            "required": known["required"],
        }
        definitions[tool.id] = {"description": tool.description, "inputSchema": schemas.get(tool.id, outline)}
    return definitions


def _schemas(path: Path) -> dict[str, dict[str, Any]]:
    waiting = [value for _, value in read_values(path, Counter())] if kind_of(path) == JSON else [read_yaml(path)]
    schemas: dict[str, dict[str, Any]] = {}
    while waiting:  # From the end, since the last definition of a name counts.
        if isinstance(value := waiting.pop(), list):
            waiting += value
        elif isinstance(value, dict):
            if "name" in value and isinstance(
                schema := first(value, "inputSchema", "input_schema", "parameters"), dict
            ):
                schemas.setdefault(str(value["name"]), schema)
            else:
                waiting += value.values()
    return schemas
