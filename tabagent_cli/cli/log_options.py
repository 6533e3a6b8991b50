"""The options of the commands that read logs, and their account of what was read.

The options of the commands that filter tools.
"""

import inspect
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.cli.output import say

if TYPE_CHECKING:
    from tabagent_cli.extraction import Options, Summary
    from tabagent_cli.filtering import FilterSettings

LogPaths = Annotated[list[str], typer.Argument(metavar="LOGS...", help="Files, folders or globs; gzipped too.")]
DECISIONS = "next-tool, task-tools, argument:TOOL.FIELD, or a step that `tabagent scan` lists."
DecisionName = Annotated[str, typer.Option(metavar="NAME", help=DECISIONS)]


def _of_tables(help: str, metavar: str = "COLUMN") -> typer.models.OptionInfo:
    return typer.Option(metavar=metavar, help=help, rich_help_panel="Tables (CSV, TSV, Parquet, xlsx)")


def _options(
    catalog: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="The tools: OpenAI's, Anthropic's, MCP's tools/list or OpenAPI. Repeat for more."
        ),
    ] = None,
    mapping: Annotated[Path | None, typer.Option(metavar="FILE", help="YAML that describes your own format.")] = None,
    success: Annotated[
        str | None, typer.Option(metavar="EXPR", help="Keep the runs where this JMESPath holds: 'reward > 0.5'.")
    ] = None,
    all_runs: Annotated[bool, typer.Option("--all-runs", help="Keep failed runs too.")] = False,
    mask: Annotated[bool, typer.Option(help="Mask keys, passwords, e-mail addresses, phone and card numbers.")] = True,
    request: Annotated[str | None, _of_tables("The text to decide from.")] = None,
    choice: Annotated[list[str] | None, _of_tables("What was chosen. Repeat for a column of flags per label.")] = None,
    reward: Annotated[list[str] | None, _of_tables("The reward. Repeat for a column per arm.")] = None,
    cost: Annotated[list[str] | None, _of_tables("The cost. Repeat for a column per arm.")] = None,
    group: Annotated[str | None, _of_tables("What the repeats of a task share.")] = None,
    context: Annotated[list[str] | None, _of_tables("Also known before the choice. Repeat for more.")] = None,
    encoding: Annotated[str | None, _of_tables("For a CSV that is not Unicode, such as cp1252.", "NAME")] = None,
) -> "Options":
    from tabagent_cli.extraction import Columns, Options

    columns = Columns(request, choice or (), reward or (), cost or (), group, context or (), encoding)
    return Options(catalog, mapping, success, all_runs, mask, columns)


def as_options(build: Callable[..., Any], target: str, command: Callable[..., None]) -> Callable[..., None]:
    """Show the options of `build` in place of the command's parameter `target`, and hand it what they build."""
    shared = inspect.signature(build).parameters
    own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != target]

    @wraps(command)
    def with_options(**given: Any) -> None:
        built = build(**{name: given.pop(name) for name in shared})
        command(**given, **{target: built})

    parameters = [*own, *shared.values()]
    with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_options


reads_logs = partial(as_options, _options, "options")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def say_what_was_read(summary: "Summary") -> None:
    run, call, tool = ("row", "choice", "label") if summary.format == "table" else ("run", "tool call", "tool")
    say(
        f"Read {counted(summary.files, 'file')} ({', '.join(summary.formats) or summary.format or 'no runs'}):"
        f" {counted(summary.runs, run)}, {counted(summary.tool_calls, call)}, {counted(summary.distinct_tools, tool)}."
    )
    for reason, count in summary.skipped.items():
        say(f"Skipped {reason}: {count:,}")
    for message in summary.skipped_files:
        say(f"  {message}")
    for note in summary.notes:
        say(note)


def _option(metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel="The filter")


def _settings(
    policy: Annotated[str | None, _option("NAME", "grow (the default), frozen, rerank or all.")] = None,
    max_tools: Annotated[int | None, _option("K", "The most tools that the head may choose for a request.")] = None,
    always_include: Annotated[list[str] | None, _option("TOOL", "Never hide this tool. Repeat for more.")] = None,
    alias: Annotated[list[str] | None, _option("OFFERED=TRAINED", "A tool's name in training. Repeat.")] = None,
    tool_limit: Annotated[int | None, _option("N", "The most that the provider takes. Default: no limit.")] = None,
    input_price: Annotated[float | None, _option("USD", "Per million input tokens: 2.5.")] = None,
    cached_price: Annotated[float | None, _option("USD", "Per million cached input tokens: 0.25.")] = None,
    output_price: Annotated[float | None, _option("USD", "Per million output tokens: 10.")] = None,
    other: Annotated[list[str] | None, _option("KEY=VALUE", "Any setting of the filter. Repeat.", "--set")] = None,
) -> "FilterSettings":
    from tabagent_cli.base.reading import validate, with_overrides
    from tabagent_cli.filtering import FilterSettings

    pairs = [pair.partition("=")[::2] for pair in alias or ()]
    if not all(map(all, pairs)):
        raise TabAgentError("--alias: expected OFFERED=TRAINED, two names of a tool")
    named: dict[str, Any] = {"policy": policy, "max_tools": max_tools, "always_include": always_include}
    named |= {"input_price": input_price, "cached_price": cached_price, "output_price": output_price}
    given = {name: value for name, value in named.items() if value is not None} | {"aliases": dict(pairs)}
    if tool_limit is not None:
        given["tool_limit"] = tool_limit or None
    overrides = [override.removeprefix("filter.") for override in other or ()]
    return with_overrides(validate(FilterSettings, given, "the filter's options"), overrides)


filters_tools = partial(as_options, _settings, "settings")
"""Decorates a command whose parameter `settings` takes a `FilterSettings`."""
