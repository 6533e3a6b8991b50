"""`tabagent proxy`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from tabagent_cli.cli.log_options import filters_tools
from tabagent_cli.cli.output import examples

EXAMPLES = examples(
    "proxy --upstream https://api.openai.com/v1 --record runs",
    "proxy my-head --upstream https://api.openai.com/v1 --shadow",
    "proxy my-head --upstream https://api.anthropic.com --always-include ask_user",
    "proxy my-router --upstream https://api.openai.com/v1 --audit 0.05",
)


@filters_tools
def proxy(
    settings: Any,
    upstream: Annotated[str, typer.Option(metavar="URL", help="The base URL that the agent has used so far.")],
    head: Annotated[
        Path | None, typer.Argument(metavar="[HEAD]", help="A saved head. Without one, the proxy only records.")
    ] = None,
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Change nothing; /report says what would be hidden or answered.")
    ] = False,
    record: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Write masked runs for `extract`.")] = None,
    plain_tools: Annotated[
        bool, typer.Option("--plain-tools", help="Use no deferred or added tools, as for a gateway that drops them.")
    ] = False,
    decision: Annotated[
        str | None, typer.Option(metavar="NAME", help="The step: or argument: to answer, if the head does not say.")
    ] = None,
    audit: Annotated[
        float, typer.Option(min=0, max=1, metavar="SHARE", help="Of the calls that the head answers, send these on.")
    ] = 0.02,
    host: Annotated[str, typer.Option(help="Any address but loopback needs a token.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8787,
    workers: Annotated[int, typer.Option(min=1, max=256, help="The number of processes.")] = 1,
    token_file: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The token that clients send as X-Tabagent-Token. Default: $TABAGENT_TOKEN."),
    ] = None,
) -> None:
    """Relay an agent's LLM calls with only the tools that it needs, answer them with a head, or record them."""
    from tabagent_cli.serving.listening import listen, read_token
    from tabagent_cli.serving.proxy import ProxySettings

    given, token = (
        ProxySettings(upstream, head, record, shadow, settings, plain_tools, decision, audit),
        read_token(token_file),
    )
    given.check(port)
    listen(
        "tabagent_cli.serving.proxy.app:make_app", {"settings": given}, host, port, workers, token, date_header=False
    )
