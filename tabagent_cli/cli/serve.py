import os
from pathlib import Path
from typing import Annotated

import typer

from tabagent_cli.cli.output import examples

EXAMPLES = examples(
    "serve my-head --port 8000",
    "serve my-head --host 0.0.0.0 --token-file token.txt --workers 4",
)


def serve(
    head: Annotated[Path, typer.Argument(metavar="HEAD", help="A saved head. Replace it, and the service follows.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    host: Annotated[str, typer.Option(help="Any address but loopback needs a token.")] = "127.0.0.1",
    token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The token that callers must send. Default: $TABAGENT_TOKEN.")
    ] = None,
    workers: Annotated[int, typer.Option(min=1, help="Processes, each with its own copy of the head.")] = min(
        2, os.cpu_count() or 1
    ),
    budget_ms: Annotated[int, typer.Option(min=0, help="A request that takes longer answers defer.")] = 1000,
    max_body_mb: Annotated[int, typer.Option(min=1, help="A larger body is refused.")] = 2,
    max_batch: Annotated[int, typer.Option(min=1, help="A batch of more requests is refused.")] = 256,
    log_requests: Annotated[
        bool, typer.Option("--log-requests", help="Log each request's size, time and outcome; never its text.")
    ] = False,
) -> None:
    """Answer POST /v1/decide with a saved head."""
    from tabagent_cli.serving.listening import listen, read_token

    arguments = {"head": head.absolute(), "budget_seconds": budget_ms / 1000, "log_requests": log_requests}
    arguments |= {"max_body_bytes": max_body_mb * 2**20, "max_batch": max_batch}
    listen("tabagent_cli.serving.service:make_app", arguments, host, port, workers, read_token(token_file))
