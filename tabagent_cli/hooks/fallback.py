"""Any closed-set decision: the head makes it, or the user's own LLM call does when the head defers."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.head.head import Answer, Head
from tabagent_cli.head.requests import Context, Offer, read_offer

Reply = str | list[str] | tuple[str, ...] | None

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class Outcome:
    ids: list[str]
    """Only ids on offer, each once."""
    reason: str
    """`confident` if the head decided. Otherwise why the LLM did: `low_confidence`, `unfamiliar` or `error`."""
    answer: Answer | None
    """The head's own, with its probabilities. None after an error."""
    rejected: list[str] = field(default_factory=list)
    """What the LLM named that was not on offer."""

    @property
    def deferred(self) -> bool:
        return self.reason != "confident"


def decide_or_ask(
    head: Head,
    ask_llm: Callable[[Context, list[str]], Reply],
    context: Context,
    history: Iterable[str] = (),
    candidates: Offer | None = None,
    k: int | None = None,
) -> Outcome:
    """`head.decide`, but if it defers or fails, `ask_llm(context, ids on offer)` gives an id or a list of them."""
    outcome, offered = _ask_head(head, context, history, candidates, k)
    return _with_reply(outcome, ask_llm(context, list(offered)), offered, k) if outcome.deferred else outcome


async def adecide_or_ask(
    head: Head,
    ask_llm: Callable[[Context, list[str]], Awaitable[Reply]],
    context: Context,
    history: Iterable[str] = (),
    candidates: Offer | None = None,
    k: int | None = None,
) -> Outcome:
    """`decide_or_ask` for an `ask_llm` that is async."""
    outcome, offered = await asyncio.to_thread(_ask_head, head, context, history, candidates, k)
    return _with_reply(outcome, await ask_llm(context, list(offered)), offered, k) if outcome.deferred else outcome


def _ask_head(
    head: Head, context: Context, history: Iterable[str], candidates: Offer | None, k: int | None
) -> tuple[Outcome, list[str]]:
    if not isinstance(head, Head):
        raise TabAgentError(f"head: expected what tabagent_cli.load returns, not {type(head).__name__}")
    candidates = list(candidates) if isinstance(candidates, Iterator) else candidates
    offered = read_offer(candidates, {})[0] or head.parts.candidates
    try:
        answer = head.decide(context, history, candidates, k)
    except TabAgentError:
        raise  # A wrong argument would otherwise send every decision to the LLM, unnoticed.
    except Exception as error:
        logger.warning("Asking the LLM, because scoring failed with %s", type(error).__name__)
        return Outcome([], "error", None), offered
    reason = "unfamiliar" if answer.unfamiliar else "low_confidence" if answer.defer else "confident"
    return Outcome(answer.ids, reason, answer), offered


def _with_reply(outcome: Outcome, reply: Reply, offered: list[str], k: int | None) -> Outcome:
    named = [reply] if isinstance(reply, str) else reply or ()
    if not isinstance(named, list | tuple | set):
        raise TabAgentError(f"ask_llm: should return an id or a list of ids, not {type(reply).__name__}")
    on_offer = set(offered)
    names = dict.fromkeys(name if name in on_offer else name.strip() for name in map(str, named))
    ids = [name for name in names if name in on_offer]
    return Outcome(ids[:k], outcome.reason, outcome.answer, [name for name in names if name not in on_offer])
