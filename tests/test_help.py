import subprocess
import sys

import pytest
import typer
from typer.testing import CliRunner

from tabagent_cli.cli.output import examples
from tabagent_cli.decisions import Kind


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("reproduce t", ["task-complexity", "tau2", "transfer"]),
        ("eval set --method b", ["bm25", "best-fixed"]),
        ("train set --kind ", list(Kind)),
    ],
)
def test_the_shell_completes_names(tabagent, typed, offered):
    asking = {"COMP_WORDS": f"tabagent {typed}", "COMP_CWORD": str(len(typed.split(" ")))}
    assert tabagent(env={"_TABAGENT_COMPLETE": "complete_bash", **asking}).stdout.split() == offered


def test_the_help_loads_no_slow_library():
    code = "import sys, tabagent_cli.cli; assert not {'numpy', 'pydantic'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_example_keeps_its_brackets():
    app = typer.Typer(rich_markup_mode="rich")
    app.command(epilog=examples("eval --set 'a=[text]' --set 'b=[1]'"))(lambda: None)
    assert "'a=[text]' --set 'b=[1]'" in CliRunner().invoke(app, ["--help"]).stdout
