"""The `tabagent` command. Each subcommand parses, calls and prints; heavy imports wait until it runs."""

from typing import Annotated

import typer

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.cli import (
    compare,
    data,
    evaluate,
    example_logs,
    extract,
    mcp,
    onboard,
    promote,
    proxy,
    replay,
    report,
    reproduce,
    scan,
    schema,
    serve,
    synth,
    train,
)
from tabagent_cli.cli.output import fail

app = typer.Typer(
    help="Replace an LLM agent's closed-set decisions with a fast classifier, and measure it honestly.",
    no_args_is_help=True,
    rich_markup_mode="rich",
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(epilog=reproduce.EXAMPLES)(reproduce.reproduce)
app.command("eval", epilog=evaluate.EXAMPLES)(evaluate.evaluate)
app.command(epilog=onboard.EXAMPLES)(onboard.onboard)
app.command(epilog=example_logs.EXAMPLES)(example_logs.example_logs)
app.command(epilog=extract.EXAMPLES)(extract.extract)
app.command(epilog=scan.EXAMPLES)(scan.scan)
app.command(epilog=train.EXAMPLES)(train.train)
app.command(epilog=synth.EXAMPLES)(synth.synth)
app.command(epilog=serve.EXAMPLES)(serve.serve)
app.command(epilog=proxy.EXAMPLES)(proxy.proxy)
app.command(epilog=mcp.EXAMPLES)(mcp.mcp)
app.command(epilog=replay.EXAMPLES)(replay.replay)
app.command(epilog=promote.EXAMPLES)(promote.promote)
app.command(epilog=report.EXAMPLES)(report.report)
app.command(epilog=compare.EXAMPLES)(compare.compare)
app.add_typer(schema.app, name="schema")
app.add_typer(data.app, name="data")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"tabagent-cli {version('tabagent-cli')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="tabagent")
    except TabAgentError as error:
        fail(str(error))
    except MemoryError:
        fail("ran out of memory; give it less data, or a machine with more")
    except ModuleNotFoundError as error:  # As in the small install, which has only what serving needs.
        fail(f"this command needs the module {error.name}, which is not installed; in the checkout, run pip install .")
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
