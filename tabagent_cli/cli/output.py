"""How commands speak: results on standard output, progress and errors on standard error."""

import json
import re
import sys
from typing import Annotated, Any, NoReturn

import typer

from tabagent_cli.base.errors import printable

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object for a program to read.")]


def examples(*commands: str) -> str:
    """The epilog of a command's help."""
    lines = "\n\n".join(f"  tabagent {command}" for command in commands)
    return "Examples:\n\n" + re.sub(r"\[(?=[a-z#/@])", r"\\[", lines)  # Rich's own `escape` is slow to import.


def print_json(summary: dict[str, Any]) -> None:
    print(json.dumps(summary))


def say(message: str) -> None:
    print(printable(message))


def warn(message: str) -> None:
    print(f"warning: {printable(message)}", file=sys.stderr)


def fail(message: str) -> NoReturn:
    print(f"error: {printable(message)}", file=sys.stderr)
    sys.exit(2)
