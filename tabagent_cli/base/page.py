"""Self-contained HTML pages. A page extends `templates/base.html`, and can use the macros in `parts.html`."""

import base64
import re
from functools import cache
from typing import TYPE_CHECKING, Any

from tabagent_cli.base.charts import DOTS_PER_INCH, Picture
from tabagent_cli.base.errors import printable
from tabagent_cli.base.tables import Bold, is_heading

if TYPE_CHECKING:
    from jinja2 import Environment

_CSS_PIXELS_PER_INCH = 96


def render(template: str, **values: Any) -> str:
    """Fill in a template, which is named by its path inside the package."""
    return _environment().get_template(template).render(values)


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("tabagent_cli", "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"data_url": _data_url, "css_width": _css_width, "value_and_rest": _value_and_rest}
    environment.tests |= {"heading": is_heading, "bold": lambda text: isinstance(text, Bold)}
    return environment


def _data_url(picture: Picture) -> str:
    return "data:image/png;base64," + base64.b64encode(picture.png).decode()


def _css_width(picture: Picture) -> int:
    pixels = int.from_bytes(picture.png[16:20])  # The first field of a PNG's header.
    return pixels * _CSS_PIXELS_PER_INCH // DOTS_PER_INCH


def _value_and_rest(text: str) -> tuple[str, str]:
    """Split an entry into its value, and the interval or the paper's value that follows it."""
    value = re.split(r" [\[(]", text, maxsplit=1)[0]
    return value, text[len(value) :]
