"""How long work says how far it is, and the bar that shows it on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from tabagent_cli.base.errors import printable

if TYPE_CHECKING:
    from rich.console import Console

Report = Callable[[str, int, int | None], None]
"""Called with a label, the amount done, and the total if it is known."""


def no_report(label: str, done: int, total: int | None) -> None:
    """Stand in where nobody watches."""


@contextmanager
def progress_bar() -> Iterator[Report]:
    """Yield `report(label, done, total)`. The bar shows on a terminal only, and vanishes at the end."""
    if not sys.stderr.isatty():
        yield no_report
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=_console(), transient=True) as bar:
        task = bar.add_task("Starting", total=None)
        yield lambda label, done, total: bar.update(task, description=printable(label), completed=done, total=total)


@cache
def _console() -> "Console":
    """Share one console, so that a download's bar is drawn below the bar of the work that needs the file."""
    from rich.console import Console

    return Console(stderr=True)
