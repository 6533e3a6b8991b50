"""An MCP server with one tool, which shortlists. MCP forbids a `tools/list` that varies with the request."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field

from tabagent_cli.filtering import Tool
from tabagent_cli.hooks.hook import LOOKUP, HeadOrPath, Hook, needing
from tabagent_cli.traces.catalogs import read_definitions
from tabagent_cli.traces.run import ToolCall, UserText
from tabagent_cli.traces.tools import Definition

with needing("mcp"):
    from mcp.server.mcpserver import MCPServer
    from mcp.types import ToolAnnotations

MAX_NAMES = 10_000
PAGE_LENGTH, NAMES_AHEAD = 5, 20


class Listed(BaseModel):
    name: str
    score: float | None = Field(description="The probability that it is needed. Null if it was not scored.")
    description: str | None = None
    inputSchema: dict[str, Any] | None = None


class Page(BaseModel):
    tools: list[Listed] = Field(description="Best first.")
    hidden: dict[str, float | None] = Field(description="The next best, with scores. Name one in `include` to see it.")
    more: int = Field(description="The number of tools on later pages.")
    reason: str = Field(description="`trimmed` if there are more pages, `all_needed` if not, `error` if unranked.")


class ShortlistServer(Hook):
    """Ranks the tools in the file `catalog`, or else those that the head was trained on. `.server.run()` runs it."""

    def __init__(self, head: HeadOrPath, catalog: str | Path | None = None, **settings: Any) -> None:
        super().__init__(head, **LOOKUP | settings)
        definitions = map(Definition, self.filter.head.ids) if catalog is None else read_definitions(Path(catalog))
        self._definitions = {definition.name: definition for definition in definitions}
        self._tools = [Tool(name, each.chars, each.description) for name, each in self._definitions.items()]
        self.server = MCPServer("tabagent", log_level="WARNING")
        hints = ToolAnnotations(read_only_hint=True, idempotent_hint=True, open_world_hint=False)
        self.server.tool(annotations=hints)(self.shortlist_tools)

    def shortlist_tools(
        self,
        request: Annotated[str, Field(description="What the user asked for, or what the tool should do.")],
        history: Annotated[tuple[str, ...], Field(max_length=MAX_NAMES, description="The tools called so far.")] = (),
        include: Annotated[tuple[str, ...], Field(max_length=MAX_NAMES, description="Tools to list anyway.")] = (),
        page: Annotated[int, Field(ge=1, description="Ask for the next page if none of the tools fits.")] = 1,
    ) -> Page:
        """Find the few tools that a request most likely needs, best first. It runs none of them."""
        settings = self.filter.settings
        selection = self.select(self._tools, [UserText(request), *map(ToolCall, filter(None, history))])
        scores = {name: round(score, 3) for name, score in selection.scores.items()}
        ranked = sorted(self._definitions, key=lambda name: -selection.scores.get(name, 0))
        length = min(settings.max_tools or PAGE_LENGTH, settings.tool_limit or MAX_NAMES)
        shown = {*ranked[(page - 1) * length : page * length], *include, *settings.always_include}
        later = [name for name in ranked[page * length :] if name not in shown]
        definitions = (self._definitions[name] for name in ranked if name in shown)
        return Page(
            tools=[
                Listed(
                    name=it.name, score=scores.get(it.name), description=it.description or None, inputSchema=it.schema
                )
                for it in definitions
            ],
            hidden={name: scores.get(name) for name in later[:NAMES_AHEAD]},
            more=len(later),
            reason="error" if selection.reason == "error" else "trimmed" if later else "all_needed",
        )
