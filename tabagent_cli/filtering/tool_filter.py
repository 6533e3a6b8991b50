"""Choose which of the offered tools an LLM call gets."""

import logging
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from types import EllipsisType

from tabagent_cli.filtering.records import Selection, Tool
from tabagent_cli.filtering.settings import FilterSettings
from tabagent_cli.head.head import Head
from tabagent_cli.head.storage import load_head
from tabagent_cli.traces.context import next_tool_query
from tabagent_cli.traces.run import Event, ToolCall, UserText

logger = logging.getLogger(__name__)


class ToolFilter:
    """Threads may share one. A head that does not load raises `TabAgentError`."""

    def __init__(self, head: Head | str | os.PathLike, settings: FilterSettings = FilterSettings()) -> None:  # noqa: B008
        self.head = head if isinstance(head, Head) else load_head(Path(head))
        self.settings = settings
        self._known = frozenset(self.head.parts.candidates)

    def select(
        self,
        tools: Sequence[Tool],
        events: Sequence[Event],
        *,
        forced: Collection[str] = (),
        locked: bool = False,
        grow: bool = True,
        prompt_size: int = 0,
        tool_limit: int | EllipsisType | None = ...,
    ) -> Selection:
        """The tools for the call that follows `events`. It never raises, and depends on its arguments alone.

        `forced` are the names in `tool_choice`. `prompt_size` is the characters of the SYSTEM prompt only: it must not
        grow with the conversation. `tool_limit` replaces the setting, and None lifts it.

        Anthropic binds a thinking block to the tools sent before it. Pass `grow=False` on EVERY call of a conversation
        that has thinking enabled, and `locked=True` once its history holds a thinking block. Either gives exactly the
        list of the conversation's first call, however long that takes.
        """
        limit = self.settings.tool_limit if tool_limit is ... else tool_limit
        aliases = self.settings.aliases
        trained = {tool.name: aliases.get(tool.name, tool.name) for tool in tools if tool.name is not None}
        unknown = [name for name, known in trained.items() if known not in self._known]
        first = {*forced, *self.settings.always_include}
        if grow and not locked:
            first.update(event.name for event in events if isinstance(event, ToolCall))
        hidden: set[str] = set()
        scores: dict[str, float] = {}
        reason = "few_tools"
        opening = [event for event in events if isinstance(event, UserText)][:1]
        try:
            if not opening:
                reason = "no_user_text"
            elif len(tools) > (self.settings.max_tools or 1) and len(unknown) < len(trained):
                offer = sorted(self._known.intersection(trained.values()))
                answer = self.head.decide(next_tool_query(opening).context, (), offer, self.settings.max_tools)
                scores = dict(zip(answer.ids, answer.probabilities, strict=True))
                if not answer.unfamiliar:
                    hidden = {name for name, known in trained.items() if known not in scores} - first - {*unknown}
                reason = "unfamiliar" if answer.unfamiliar else "trimmed" if hidden else "all_needed"
        except Exception as error:
            logger.warning("Sending every tool, because scoring failed with %s", type(error).__name__)
            reason = "error"
        kept = [place for place, tool in enumerate(tools) if tool.name not in hidden]
        if limit and len(kept) > limit:
            kept, reason = sorted(sorted(kept, key=lambda place: tools[place].name not in first)[:limit]), "limit"
        gone = [tools[place] for place in sorted(set(range(len(tools))) - set(kept))]
        names = [tool.name for tool in gone if tool.name is not None]
        return Selection(kept, reason, names, unknown, scores, sum(tool.size for tool in gone) // 4)
