"""The examples in the manual."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def blocks(page, *sections):
    """Return the language and the text of each fenced block of a page under docs.

    `sections` limits that to those whose second-level heading, or the page's title, starts with one of these texts.
    """
    parts = re.split(r"^## ", (ROOT / "docs" / page).read_text(encoding="utf-8").removeprefix("# "), flags=re.MULTILINE)
    text = "".join(part for part in parts if part.startswith(sections or ""))
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def code(page, language):
    """Return all of a page's blocks in one language, as one program."""
    return "\n".join(block for written_in, block in blocks(page) if written_in == language)
