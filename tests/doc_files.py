"""The examples in the manual."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def blocks(page):
    """The language and the text of each fenced block of a page under docs."""
    return re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)
