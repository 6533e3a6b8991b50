"""A strategy for CUGA's shortlister, in place of its LLM call."""

import asyncio
import os
from dataclasses import replace
from typing import Any

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.filtering import Selection, Tool
from tabagent_cli.hooks.hook import LOOKUP, HeadOrPath, Hook, MissingExtra, best_first

try:
    from cuga.backend.cuga_graph.nodes.cuga_lite import shortlister as cuga
except ImportError as error:
    raise MissingExtra(f"this hook needs CUGA 0.4.3 or later: run pip install cuga ({error})") from None

HEAD_VARIABLE = "TABAGENT_HEAD"
_DEFERS = ("no_user_text", "unfamiliar", "timeout", "error", "unknown_tools", "too_many")


class HeadShortlister(Hook):
    """Without `head`, as when CUGA builds it from its settings, it loads the one that TABAGENT_HEAD names."""

    name = "tabagent"

    # CUGA passes `plan` to a class that takes any keyword.
    def __init__(self, head: HeadOrPath | None = None, *, plan: Any = None, **settings: Any) -> None:
        if not (head := head or os.environ.get(HEAD_VARIABLE)):
            raise TabAgentError(f"no head was given: set {HEAD_VARIABLE} to the folder of a saved head")
        super().__init__(head, **LOOKUP | settings)
        if self.filter.head.reads_history:
            raise TabAgentError(
                "this head chooses from the calls made so far, which CUGA does not pass on;"
                " train one on a set from `tabagent extract --decision task-tools`"
            )

    def config(self, **more: Any) -> cuga.Shortlister:
        """For `CugaAgent(shortlister=...)`, with any `more` of its keys, such as `max_results`.

        Without the threshold CUGA would ask its LLM about up to 128 tools, and without the name it would not fall back.
        """
        return cuga.Shortlister(instance=self, strategy=self.name, threshold=0, **more)

    async def shortlist(self, request: cuga.ShortlistRequest) -> cuga.ShortlistResult:
        tools = [Tool(tool.name, description=tool.description or "") for tool in request.tools]
        selection = await asyncio.to_thread(self._search, tools, request.query, request.task_context)
        names = best_first(tools, selection)
        if tools and len(selection.unknown) >= len({*tools}):
            selection = replace(selection, reason="unknown_tools")
        elif selection.reason not in _DEFERS and any(
            len(names) > room for room in (request.top_k, request.max_results) if room
        ):
            selection = replace(selection, reason="too_many")  # CUGA would cut off tools that may be needed.
        self.last = selection
        if selection.reason in _DEFERS:
            raise cuga.ShortlisterUnavailableError(f"the head defers: {selection.reason}")
        return cuga.ShortlistResult(candidates=[_candidate(name, selection.scores.get(name)) for name in names])

    def _search(self, tools: list[Tool], query: str, task: str | None) -> Selection:
        """A head is trained on tasks, but with the task's tools alone no other query could ever find a hidden one."""
        texts = [text for text in (query, task) if text and text.strip()] or [""]
        found, *others = (self.select(tools, [{"role": "user", "content": text}]) for text in texts)
        if not others or found.reason in _DEFERS or (other := others[0]).reason in _DEFERS:
            return found
        hidden = list(filter(set(other.hidden).__contains__, found.hidden))
        scores = other.scores | {name: max(score, other.scores.get(name, 0)) for name, score in found.scores.items()}
        reason = "all_needed" if found.hidden and not hidden else found.reason
        return Selection(sorted({*found.kept, *other.kept}), reason, hidden, found.unknown, scores)


def _candidate(name: str, score: float | None) -> cuga.ShortlistCandidate:
    reasoning = "Kept without a score." if score is None else f"A classifier gives it a probability of {score:.2f}."
    return cuga.ShortlistCandidate(name=name, score=score or 0.0, reasoning=reasoning)
