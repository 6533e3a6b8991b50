"""What the hooks share: the filter, the rules of a framework's model, and the last selection."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tabagent_cli.base.errors import NotAvailable
from tabagent_cli.filtering import Provider, Selection, Tool, ToolFilter
from tabagent_cli.filtering.offer import MAX_RESENT
from tabagent_cli.head.head import Head
from tabagent_cli.traces.messages import CHAT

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
        self.filter = ToolFilter(head, **settings)
        self.last: Selection | None = None
        """Of the latest call, in whichever conversation."""
        self._has_warned, self._has_limit = False, "tool_limit" in settings

    def select(self, tools: Sequence[Tool], messages: Sequence[Any], **call: Any) -> Selection:
        """Call `ToolFilter.select`, and warn once if the head knows none of the tools."""
        if call.get("search") == "resend" and not self._has_limit:
            call["tool_limit"] = MAX_RESENT  # The API may be OpenAI's, and a search reaches whatever this cuts.
        self.last = selection = self.filter.select(tools, messages, **call)
        named = {tool.name for tool in tools if tool.name and not tool.deferred}
        if not self._has_warned and named and len(selection.unknown) == len(named):
            self._has_warned = True
            logger.warning("The head knows none of the offered tools, such as %r; set aliases", selection.unknown[0])
        return selection


def provider_of(model: Any, thinks: bool, api: str = CHAT) -> Provider:
    """Give the rules for a framework's model object.

    A cache marker may be set after the hook has run, so Claude is taken to cache. Hiding pays least that way.
    """
    name = " ".join(str(getattr(model, key, "")) for key in ("model", "model_name", "model_id"))
    return Provider.of(api, name, {"type": "ephemeral"}, thinks)


def best_first(tools: Sequence[Tool], selection: Selection) -> list[str]:
    """Give the names that were kept, each once. Those without a score come last."""
    names = dict.fromkeys(name for place in selection.kept if (name := tools[place].name))
    return sorted(names, key=lambda name: -selection.scores.get(name, -1))
