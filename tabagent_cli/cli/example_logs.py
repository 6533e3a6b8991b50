"""`tabagent example-logs`: write made-up logs to try the other commands on."""

from pathlib import Path
from typing import Annotated

import typer

from tabagent_cli.base.places import DEFAULT_OUT
from tabagent_cli.cli.output import AsJson, examples, fail, print_json, say

EXAMPLES = examples("example-logs --out help-desk.jsonl")


def example_logs(
    out: Annotated[Path, typer.Option(metavar="FILE", help="The log to write.")] = DEFAULT_OUT / "help-desk.jsonl",
    as_json: AsJson = False,
) -> None:
    """Write the runs of a made-up help-desk agent as OpenAI chat JSON Lines."""
    from tabagent_cli.base.folders import write_new_file
    from tabagent_cli.benchmarks.example import MADE_UP_NOTE, log_lines

    lines = log_lines()
    content = b"".join(lines)
    if not out.exists():
        write_new_file(out, content)
    elif out.stat().st_size != len(content) or out.read_bytes() != content:
        fail(f"{out}: is there already, and is not the example's log; name a new file")
    if as_json:
        print_json({"out": str(out), "runs": len(lines), "note": MADE_UP_NOTE})
    else:
        say(f"Wrote {out}: {len(lines)} runs. {MADE_UP_NOTE}")
