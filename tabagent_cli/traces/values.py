"""Small values that every format spells in its own way: nested JSON, numbers, times, outcomes, token counts."""

import ast
import math
import re
import warnings
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import orjson

from tabagent_cli.traces.reader import Malformed, field_path
from tabagent_cli.traces.run import Run, Usage

MAX_REPR_LENGTH = 100_000
HEAD_ID, HEAD_MODEL = "_tabagent", "tabagent-"
"""A reply that `tabagent proxy` gave with a head has the first in each of its ids, and the second in its model."""
_HEAD_MARK = re.compile(rf"{HEAD_ID}[0-9a-f]{{24}}|{HEAD_MODEL}[0-9a-f]{{12}}")
_TRUTHS = dict.fromkeys(
    ["true", "yes", "y", "success", "succeeded", "pass", "passed", "ok", "correct"], True
) | dict.fromkeys(["false", "no", "n", "failure", "fail", "failed", "error", "incorrect"], False)
# Other scores, such as toxicity, do not say whether the task was done.
_OUTCOME_NAMES = (
    *("success", "successful", "succeeded", "tasksuccess", "reward", "passed", "resolved", "correct"),
    *("correctness", "solved"),
)
_CONVERSATION_KEYS = ("conversation_id", "conversationId", "session_id", "sessionId", "thread_id", "threadId", "run_id")
_PROMPT_COUNTS = (
    *("prompt_tokens", "input_tokens", "prompt_token_count", "promptTokenCount", "inputTokens"),
    *("promptTokens", "prompt", "input"),
)
_REPLY_COUNTS = (
    *("completion_tokens", "output_tokens", "candidates_token_count", "candidatesTokenCount", "outputTokens"),
    *("completionTokens", "completion", "output"),
)
# Anthropic, Bedrock and Langfuse leave these out of their count of the input. The others' counts include them.
_READ_APART = ("cache_read_input_tokens", "cacheReadInputTokens", "input_cached_tokens", "input_cache_read")
_COUNTED_APART = (*_READ_APART, "cache_creation_input_tokens", "cacheWriteInputTokens", "input_cache_creation")
_CACHED_COUNTS = (
    *(*_READ_APART, "cached_tokens", "cache_read", "cached_input_tokens", "cachedInputTokens"),
    *("cached_content_token_count", "cachedContentTokenCount"),
)


def parsed(value: Any) -> Any:
    """Parse a text that is JSON, once or twice encoded, or a Python repr. Anything else is unchanged."""
    while isinstance(value, str) and (text := value.lstrip())[:1] in ("{", "[", '"'):
        try:
            value = orjson.loads(text)
        except orjson.JSONDecodeError:
            return _from_repr(text) if len(text) <= MAX_REPR_LENGTH else value
    return value


def _from_repr(text: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return orjson.loads(orjson.dumps(ast.literal_eval(text.strip()), option=orjson.OPT_NON_STR_KEYS))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def dig(value: Any, *keys: str) -> Any:
    """Give the value at a path of keys, through JSON inside texts, or None."""
    for key in keys:
        if not isinstance(value := parsed(value), dict):
            return None
        value = value.get(key)
    return value


def first(record: dict[str, Any], *keys: str) -> Any:
    """Give the value of the first key that has one."""
    for key in keys:
        if (value := record.get(key)) is not None:
            return value
    return None


def listed(value: Any, name: str) -> list[Any]:
    """Read a field that has to be a list, or absent."""
    if isinstance(value := parsed(value), list):
        return value
    if value:
        raise Malformed(f"{name!r} should be a list")
    return []


def objects(value: Any, name: str) -> list[dict[str, Any]]:
    """Read a field that has to be a list of objects, or absent."""
    entries = []
    for entry in listed(value, name):
        if isinstance(entry, dict) or isinstance(entry := parsed(entry), dict):
            entries.append(entry)
        elif entry is not None:
            raise Malformed(f"every entry of {name!r} should be an object")
    return entries


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else orjson.dumps(value).decode()


def number(value: Any) -> float | None:
    if value is None:
        return None
    try:
        amount = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return amount if math.isfinite(amount) else None


def moment(value: Any) -> float | None:
    """Give the seconds since 1970, from an ISO date or from a count of seconds, milli-, micro- or nanoseconds."""
    if isinstance(value, list) and len(value) == 2:
        return value[0] + value[1] / 1e9
    if (count := number(value)) is not None:
        while count > 1e11:
            count /= 1000
        return count
    try:
        date = datetime.fromisoformat(value)
    except (TypeError, ValueError):
        return None
    return (date if date.tzinfo else date.replace(tzinfo=UTC)).timestamp()


def truth(value: Any) -> bool | None:
    """Tell whether an outcome is a success: true, a word for it, or a full reward."""
    if (amount := number(value)) is not None:
        return amount >= 1 - 1e-6
    return _TRUTHS.get(value.strip().lower()) if isinstance(value, str) else None


def is_off_scale(value: Any) -> bool:
    """Tell whether it would be a guess to call this outcome a success or a failure, as for 4, 95 or "partial"."""
    amount = number(value)
    return truth(value) is None if amount is None else amount > 1 + 1e-6


def judged(run: Run, scores: dict[Any, Any], path: str = "{key}") -> Run:
    """Give the run the outcome that one of these fields or scores holds, or else the metadata of its record.

    `path` is the JMESPath expression of a score in the run's record, with its `{name}`, or its `{key}` in a path.
    """
    run.outcome = (
        _outcome_in(scores, path)
        or _outcome_in(dig(run.record, "metadata"), "metadata.{key}")
        or _outcome_in(dig(run.record, "extra", "metadata"), "extra.metadata.{key}")
    )
    run.succeeded = truth(run.outcome[1]) if run.outcome else None
    return run


def _outcome_in(scores: Any, path: str) -> tuple[str, Any] | None:
    if not isinstance(scores := parsed(scores), dict):
        return None
    named = ((name, scores[name]) for name in _outcome_keys(tuple(scores)))
    if found := [(name, value) for name, value in named if isinstance(value, str | int | float) and value != ""]:
        name, value = next((pair for pair in found if not is_off_scale(pair[1])), found[0])
        return path.format(name=name, key=field_path(name)), value
    return None


@lru_cache(maxsize=256)
def _outcome_keys(keys: tuple[Any, ...]) -> list[str]:
    """`Success`, `is_success` and `isSuccess` are all `success`."""
    by_name = {re.sub(r"[\s_-]", "", str(key).lower()).removeprefix("is"): key for key in keys}
    return [by_name[name] for name in _OUTCOME_NAMES if name in by_name]


def names_a_head(*values: Any) -> bool:
    """Tell whether any of these parts of a logged reply holds an id or a model's name that a head's answers have."""
    return any("tabagent" in text and _HEAD_MARK.search(text) for text in map(str, filter(None, values)))


def conversation_in(record: dict[str, Any]) -> str:
    return as_text(first(record, *_CONVERSATION_KEYS))


def usage_of(counts: Any, seconds: Any = None, cost: Any = None) -> Usage | None:
    """Read the token counts of any provider or framework."""
    if not isinstance(counts, dict):
        return None if seconds is None and cost is None else Usage(number(seconds), number(cost))
    prompt, reply = first(counts, *_PROMPT_COUNTS), first(counts, *_REPLY_COUNTS)
    details = first(counts, "prompt_tokens_details", "input_tokens_details", "input_token_details", "prompt_details")
    cached = first(details if isinstance(details, dict) else counts, *_CACHED_COUNTS)
    if "prompt_tokens" not in counts and not counts.keys().isdisjoint(_COUNTED_APART):
        prompt = total(map(number, [prompt, *map(counts.get, _COUNTED_APART)]))
    cost = first(counts, "cost", "cost_usd") if cost is None else cost
    return Usage(number(seconds), number(cost), number(prompt), number(cached), number(reply))


def total(amounts: Iterable[float | None]) -> float | None:
    """Add up what is known, or give None if nothing is."""
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known else None
