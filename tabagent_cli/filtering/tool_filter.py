"""Choose which of the offered tools an LLM call gets."""

import logging
import math
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Collection, Sequence
from functools import lru_cache
from pathlib import Path
from types import EllipsisType
from typing import NamedTuple

from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.decisions import Kind
from tabagent_cli.filtering.cost import CHARACTERS_PER_TOKEN, call_bill, expected_saving, text_in
from tabagent_cli.filtering.policy import Policy, Shortlist
from tabagent_cli.filtering.settings import FilterSettings, Selection, Tool
from tabagent_cli.filtering.toolkits import Toolkits
from tabagent_cli.head.head import Head, load_head
from tabagent_cli.traces.run import Event, ModelStep, ToolCall, UserText

REMEMBERED_CALLS = 2048

logger = logging.getLogger(__name__)


class _Call(NamedTuple):
    end: int
    """The number of events before it."""
    key: int
    """A hash of all that its list depends on."""
    characters: int


class ToolFilter:
    """Threads may share one. A head that does not load raises `TabAgentError`."""

    def __init__(self, head: Head | str | os.PathLike, settings: FilterSettings = FilterSettings()) -> None:  # noqa: B008
        self.head = head if isinstance(head, Head) else load_head(Path(head))
        self.settings = settings
        if self.head.parts.kind is Kind.POLICY:
            raise TabAgentError("a policy head weighs rewards, and cannot say which tools a conversation needs")
        self._toolkits = Toolkits(self.head.parts)
        self._policy = lru_cache(maxsize=64)(self._policy_for)
        trained = self.head.parts.candidates
        for name in sorted(set(settings.aliases.values()).difference(trained)):
            logger.warning(f"An alias leads to {name!r}, which the head does not know{suggestion(name, trained)}")
        self._unmatched_pins = set(settings.always_include).difference(trained, settings.aliases)
        # Keyed by the conversation's whole content, so an entry serves only one who would compute the same.
        self._lists: OrderedDict[int, Shortlist] = OrderedDict()
        self._lock = threading.Lock()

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
        offer = tuple(tools), self.settings.tool_limit if tool_limit is ... else tool_limit
        policy, prompt = self._policy(*offer), prompt_size / CHARACTERS_PER_TOKEN
        before, history = None, 0.0
        try:
            calls = _calls(events, hash((offer, prompt_size)), only_first=locked or not grow, has_begun=not grow)
            if self.settings.policy == "rerank" and grow and not locked:
                calls = calls[-1:]
            before, shortlist = self._follow(policy, events, calls, prompt)
            if len(calls) > 1:
                history = calls[-2].characters / CHARACTERS_PER_TOKEN
            elif calls[0].end < len(events):
                before = shortlist
        except Exception as error:
            logger.warning(f"Sending every tool, because scoring failed with {type(error).__name__}")
            shortlist = Shortlist(
                "timeout" if isinstance(error, TimeoutError) else "error", called=policy.called(events)
            )
        kept, is_cut = policy.kept(shortlist, forced)
        gone = sorted(set(range(len(tools))).difference(kept))
        hidden = sum(policy.sizes[place] for place in gone)
        start = sum(policy.sizes) - hidden + prompt
        if before is None:
            saving = expected_saving(self.settings, hidden, start, 1, shortlist.recurrence)
        else:
            is_same = before is shortlist or policy.kept(before)[0] == kept
            sent, today = start + history, hidden + start + history
            saving = call_bill(self.settings, today, today) - call_bill(self.settings, sent, sent if is_same else 0)
        names = [(tool.name, name) for tool, name in zip(tools, policy.names, strict=True) if tool.name and name]
        return Selection(
            kept,
            "limit" if is_cut else "all_needed" if shortlist.hides and not gone else shortlist.reason,
            hidden=[name for place in gone if (name := tools[place].name) is not None],
            unknown=list(policy.unknown),
            scores={offered: shortlist.scores[name] for offered, name in names if name in shortlist.scores},
            saved_tokens=round(hidden),
            saving=saving if gone or (before and before.hides) else 0.0,
        )

    def _policy_for(self, tools: Sequence[Tool], limit: int | None) -> Policy:
        if offered := [tool.name for tool in tools if tool.name]:
            pins, self._unmatched_pins = self._unmatched_pins, set()
            for name in sorted(pins.difference(offered)):
                hint = suggestion(name, [*offered, *self.head.parts.candidates])
                logger.warning(f"{name!r} is always to be included, but is no offered or trained tool{hint}")
        return Policy(self.head, self._toolkits, self.settings, tools, limit)

    def _follow(
        self, policy: Policy, events: Sequence[Event], calls: Sequence[_Call], prompt_tokens: float
    ) -> tuple[Shortlist | None, Shortlist]:
        """The lists of the last two calls, from the latest call before the last that is remembered."""
        with self._lock:
            done = next((at for at in reversed(range(len(calls) - 1)) if calls[at].key in self._lists), 0)
            shortlist = self._lists.get(calls[done].key)
        before, shortlist = None, shortlist or policy.first(events[: calls[0].end], prompt_tokens)
        deadline = time.monotonic() + (self.settings.time_budget or math.inf)
        while done + 1 < len(calls) and (before is None or time.monotonic() < deadline):
            before, shortlist = shortlist, policy.next(shortlist, events[: calls[done + 1].end], calls[done].end)
            done += 1
        with self._lock:  # Also after a timeout, so that the next call goes on from here.
            self._lists[calls[done].key] = shortlist
            self._lists.move_to_end(calls[done].key)
            if len(self._lists) > REMEMBERED_CALLS:
                self._lists.popitem(last=False)
        if done + 1 < len(calls):
            raise TimeoutError
        return before, shortlist


def _calls(events: Sequence[Event], key: int, only_first: bool, has_begun: bool) -> list[_Call]:
    """The LLM calls so far, and the one to come.

    Unless `has_begun`, what the agent says before the user's first words is a scripted welcome, and no call.
    """
    calls, characters = [], 0
    for place, event in enumerate(events):
        if (isinstance(event, ToolCall) and not event.parallel) or (has_begun and isinstance(event, ModelStep)):
            calls.append(_Call(place, key, characters))
            if only_first:
                return calls
        has_begun = has_begun or isinstance(event, UserText)
        text = text_in(event)
        characters += len(text)
        key = hash((key, type(event), text, getattr(event, "name", ""), getattr(event, "is_error", False)))
    return [*calls, _Call(len(events), key, characters)]
