"""The options of the commands that filter tools."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tabagent_cli.cli.log_options import as_options
from tabagent_cli.errors import TabAgentError

if TYPE_CHECKING:
    from tabagent_cli.filtering import FilterSettings


def _option(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel="The filter")


def _settings(
    policy: Annotated[str | None, _option("NAME", "grow (the default), frozen, rerank or all.")] = None,
    max_tools: Annotated[int | None, _option("K", "The most tools that the head may choose at once.")] = None,
    always_include: Annotated[list[str] | None, _option("TOOL", "Never hide this tool. Repeat for more.")] = None,
    alias: Annotated[list[str] | None, _option("OFFERED=TRAINED", "A tool's name in training. Repeat.")] = None,
    tool_limit: Annotated[int | None, _option("N", "The most that the provider takes: 128. 0 is no limit.")] = None,
    input_price: Annotated[float | None, _option("USD", "Per million input tokens: 2.5.")] = None,
    cached_price: Annotated[float | None, _option("USD", "Per million cached input tokens: 0.25.")] = None,
    output_price: Annotated[float | None, _option("USD", "Per million output tokens: 10.")] = None,
    other: Annotated[list[str] | None, _option("KEY=VALUE", "Any setting of the filter. Repeat.", "--set")] = None,
) -> "FilterSettings":
    from tabagent_cli.filtering import FilterSettings
    from tabagent_cli.reading import validate, with_overrides

    pairs = [pair.partition("=")[::2] for pair in alias or ()]
    if not all(map(all, pairs)):
        raise TabAgentError("--alias: expected OFFERED=TRAINED, two names of a tool")
    named: dict[str, Any] = {"policy": policy, "max_tools": max_tools, "always_include": always_include}
    named |= {"input_price": input_price, "cached_price": cached_price, "output_price": output_price}
    given = {name: value for name, value in named.items() if value is not None} | {"aliases": dict(pairs)}
    if tool_limit is not None:
        given["tool_limit"] = tool_limit or None
    return with_overrides(validate(FilterSettings, given, "the filter's options"), other or ())


filters_tools = partial(as_options, _settings, "settings")
"""Decorates a command whose parameter `settings` takes a `FilterSettings`."""
