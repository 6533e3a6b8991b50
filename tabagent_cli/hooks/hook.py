"""What the hooks share: the filter, the reading of a conversation, and the last selection."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from tabagent_cli.base.errors import NotAvailable
from tabagent_cli.base.reading import validate
from tabagent_cli.filtering import FilterSettings, Selection, Tool, ToolFilter
from tabagent_cli.head.head import Head
from tabagent_cli.traces.messages import Transcript
from tabagent_cli.traces.run import Event

HeadOrPath = Head | str | os.PathLike
LOOKUP = {"policy": "rerank"}
"""The defaults of a hook that answers in a tool result, where a changing list breaks no prompt cache."""

logger = logging.getLogger(__name__)


class MissingExtra(NotAvailable, ImportError):
    """Raised by the import of a hook."""


@contextmanager
def needing(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise MissingExtra(
            f"this hook needs the {extra} extra: in the checkout, run pip install '.[{extra}]' ({error})"
        ) from None


class Hook:
    """`settings` are those of `FilterSettings`. A wrong one, or a head that does not load, raises `TabAgentError`."""

    def __init__(self, head: HeadOrPath, **settings: Any) -> None:
        self.filter = ToolFilter(head, validate(FilterSettings, settings, "settings"))
        self.last: Selection | None = None
        """Of the latest call, in whichever conversation."""
        self._has_warned = False

    def select(
        self, tools: Sequence[Tool], messages: Iterable[Any] | None, model: Any = None, reserved: int = 0, **call: Any
    ) -> Selection:
        """`ToolFilter.select` after these messages, which are None if the provider holds them.

        `reserved` is the number of tools that the framework will add.
        """
        events, failure = ([], "no_history") if messages is None else _read(messages, call.get("locked", False))
        settings = self.filter.settings
        # The default is OpenAI's limit. Anthropic has none, and a cut may hide a tool that is needed.
        limit = None if is_claude(model) and "tool_limit" not in settings.model_fields_set else settings.tool_limit
        selection = self.filter.select(tools, events, tool_limit=limit and max(1, limit - reserved), **call)
        if failure and selection.reason == "no_user_text":
            selection = replace(selection, reason=failure)
        if not self._has_warned and selection.unknown and len(selection.unknown) == sum(bool(t.name) for t in tools):
            self._has_warned = True
            logger.warning("The head knows none of the offered tools, such as %r; set aliases", selection.unknown[0])
        self.last = selection
        return selection


def is_claude(model: Any) -> bool:
    """For a framework's model object."""
    return any("claude" in str(getattr(model, key, "")).lower() for key in ("model", "model_name", "model_id"))


def best_first(tools: Sequence[Tool], selection: Selection) -> list[str]:
    """The names that were kept, each once. Those without a score come last."""
    names = dict.fromkeys(name for place in selection.kept if (name := tools[place].name))
    return sorted(names, key=lambda name: -selection.scores.get(name, -1))


def _read(messages: Iterable[Any], locked: bool) -> tuple[list[Event], str | None]:
    transcript = Transcript()
    try:
        for message in messages:
            transcript.add(message)
    except Exception as error:
        logger.warning("Reading a message failed with %s", type(error).__name__)
        # A locked list must not change, and the start of the conversation is enough to find it again.
        return transcript.events if locked else [], "error"
    return transcript.events, None
