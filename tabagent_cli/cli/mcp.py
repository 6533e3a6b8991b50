"""`tabagent mcp`: a head behind an MCP server."""

from pathlib import Path
from typing import Annotated

import typer

from tabagent_cli.cli.options import Overrides
from tabagent_cli.cli.output import examples

EXAMPLES = examples(
    "mcp my-head",
    "mcp my-head --catalog tools.json --max-tools 8 --set tool_limit=40",
)


def mcp(
    head: Annotated[Path, typer.Argument(metavar="HEAD", help="A saved head that chooses tools.")],
    catalog: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The tools to rank, with their schemas. Default: the names in training."),
    ] = None,
    max_tools: Annotated[int | None, typer.Option(metavar="K", help="The tools in one answer. Default: 5.")] = None,
    overrides: Overrides = None,
) -> None:
    """Run an MCP server over stdio, with one tool that shortlists tools for a request."""
    from tabagent_cli.base.reading import validate, with_overrides
    from tabagent_cli.filtering import FilterSettings
    from tabagent_cli.hooks.hook import LOOKUP
    from tabagent_cli.hooks.mcp import ShortlistServer

    given = validate(FilterSettings, LOOKUP | {"max_tools": max_tools}, "--max-tools")
    settings = with_overrides(given, [override.removeprefix("filter.") for override in overrides or ()])
    ShortlistServer(head, catalog, **settings.model_dump()).server.run()
