"""Draw the README's picture: the start of what a terminal shows for `tabagent report results/appworld`."""

import os
import pty
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.text import Text

ROOT = Path(__file__).parents[1]
COLUMNS, LINES = 114, 17
# Rich's own frame loads a font from the web.
FRAME = """<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>.{unique_id}-matrix {{font: {char_height}px monospace}}
.{unique_id}-title {{font: 18px sans-serif}} {styles}</style>
<defs>{lines}</defs>{chrome}
<g transform="translate({terminal_x}, {terminal_y})" class="{unique_id}-matrix">{matrix}</g>
</svg>
"""

reader, terminal = pty.openpty()
with tempfile.TemporaryDirectory() as out, os.fdopen(reader) as shown:
    command = [sys.executable, "-m", "tabagent_cli", "report", ROOT / "results" / "appworld", "--out", out]
    with subprocess.Popen(command, stdout=terminal, env=os.environ | {"COLUMNS": str(COLUMNS)}) as process:
        start = "".join(shown.readline() for _ in range(LINES))
        process.kill()

console = Console(record=True, width=COLUMNS, quiet=False)
console.print(Text.from_ansi(start.rstrip()))
console.save_svg(
    ROOT / "docs" / "report.svg", title="tabagent report results/appworld", code_format=FRAME, unique_id="t"
)
