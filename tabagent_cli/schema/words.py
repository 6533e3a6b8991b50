"""Ids and JSON values as plain words, for everything that matches text against text."""

import re
from typing import Any

from tabagent_cli.schema.fields import as_text

_TOKEN = re.compile(r"[^\W_]+")
_NAME = re.compile(r"[\w-]{1,64}")
_CAMEL_JOINT = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


def tokens(text: str) -> list[str]:
    """The lower-case runs of letters and digits."""
    return _TOKEN.findall(text.lower())


def names_in(text: str) -> list[str]:
    """The words, with `user_id` and `user-id` left whole."""
    return _NAME.findall(text)


def id_words(name: str) -> str:
    """`mail.sendHTMLDraft_now` as `mail send html draft now`."""
    return " ".join(tokens(_CAMEL_JOINT.sub(" ", name)))


def plain_text(value: Any) -> str:
    """The values inside any JSON as running text, without its keys, quotes and escapes."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list | tuple):
        return " ".join(filter(None, map(plain_text, value)))
    return as_text(value)
