"""Read a request's body, and refuse it before any work if it is malformed or past a limit."""

import asyncio
import codecs
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import orjson
from starlette.types import Receive, Scope

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.decisions import MAX_NESTING
from tabagent_cli.head.requests import Newcomer, arguments_of, checked_k, checked_query, read_offer
from tabagent_cli.schema.card import Card
from tabagent_cli.schema.guard import READ_NO_SOURCE
from tabagent_cli.serving.starting import Options

MAX_NEW_CANDIDATES = 2000
"""The head indexes them and caches the index, at a few kB each."""
MAX_NEW_VOCABULARY = 200_000
"""The characters of their distinct words in one body. A word is slow to read only the first time."""
BYTES_FOR_EACH_PART = 32
"""The limit on a body's size allows one list, object or key for so many bytes."""
MAX_KEY_LENGTH = 64
READ_SECONDS = 30
QUICK_TO_CHECK_BYTES = 2**15


class Refused(TabAgentError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Question(NamedTuple):
    """One checked request for a decision."""

    arguments: dict[str, Any]
    """For `Head.decide`."""
    explain: bool
    offered: list[str] | None
    newcomers: Sequence[Newcomer]


class Known(NamedTuple):
    """To the head."""

    ids: Mapping[str, Any]
    fields: Sequence[str]
    """Of a context. None are listed if the head may read any."""


def fields_read(card: Card) -> list[str]:
    fields = {"request"}
    for feature in card.features:
        if feature.family != "schema" and feature.operator not in READ_NO_SOURCE:
            if re.search(r"@|\*|\bcontext\b(?!\.\w)", feature.source):
                return []
            fields.update(re.findall(r"\bcontext\.(\w+)", feature.source))
    return sorted(fields)


async def read_body(scope: Scope, receive: Receive, limit: int) -> bytearray:
    declared = next((int(value) for name, value in scope["headers"] if name == b"content-length"), 0)
    body = bytearray()
    try:
        async with asyncio.timeout(READ_SECONDS):
            while max(declared, len(body)) <= limit:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise Refused(400, "the connection closed before the end of the body")
                body += message["body"]
                if not message["more_body"] and len(body) <= limit:
                    return body
    except TimeoutError:
        raise Refused(408, f"the body did not arrive within {READ_SECONDS} seconds") from None
    raise Refused(413, f"the body is larger than the limit of {limit:,} bytes (--max-body-mb)")


async def read_questions(body: bytearray, known: Known, is_batch: bool, limits: Options) -> list[Question]:
    def read() -> list[Question]:
        given = _parse(body)
        return _read_batch(given, known, limits.max_batch) if is_batch else [_read_question(given, known)]

    def read_large() -> list[Question]:
        _check_parts(body, limits.max_body_bytes // BYTES_FOR_EACH_PART)
        questions = read()
        _check_vocabulary({newcomer for question in questions for newcomer in question.newcomers})
        return questions

    return read() if len(body) <= QUICK_TO_CHECK_BYTES else await asyncio.to_thread(read_large)


def status_of(error: TabAgentError) -> int:
    return error.status if isinstance(error, Refused) else 422


def _parse(body: bytearray) -> dict[str, Any]:
    try:
        given = orjson.loads(body.removeprefix(codecs.BOM_UTF8))
    except orjson.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise Refused(400, f"the body, {place}: not valid UTF-8 JSON ({error.msg})") from None
    if not isinstance(given, dict):
        raise TabAgentError(f"the body: expected an object, not {type(given).__name__}")
    if body.count(b"[") + body.count(b"{") > MAX_NESTING:
        _check_nesting(given)
    return given


def _read_question(given: Any, known: Known) -> Question:
    """The checks are the head's own, apart from those that catch a slip in typing JSON."""
    explain = None
    if isinstance(given, dict):
        explain = given.pop("explain", None)
        if max(map(len, given), default=0) > MAX_KEY_LENGTH:
            raise TabAgentError(f"a request has an unknown key of more than {MAX_KEY_LENGTH} characters")
    if not isinstance(explain, bool | None):
        raise TabAgentError("explain: expected true or false")
    context, history, candidates, k = arguments_of(given, also_known=["explain"])
    if context is None:
        raise TabAgentError("context: is missing; give a text or an object")
    if context and isinstance(context, dict) and known.fields and context.keys().isdisjoint(known.fields):
        raise TabAgentError(f"context: has none of the fields that the head reads: {', '.join(known.fields)}")
    if isinstance(k, bool):
        raise TabAgentError("k: expected a whole number above 0, not true or false")
    if isinstance(candidates, list):  # A list that is far too long would be slow to read.
        _check_new_candidates(len(candidates) - len(known.ids))
    offered, newcomers = read_offer(candidates, known.ids)
    _check_new_candidates(len(newcomers))
    history = checked_query(context, history, offered, masked=False).history
    arguments = {"context": context, "history": history, "candidates": candidates, "k": checked_k(k)}
    return Question(arguments, bool(explain), offered, newcomers)


def _read_batch(given: dict[str, Any], known: Known, limit: int) -> list[Question]:
    if given.keys() != {"requests"} or not isinstance(given["requests"], list):
        raise TabAgentError('the body: expected {"requests": [...]} and no other key')
    if len(given["requests"]) > limit:
        raise Refused(413, f"requests: more than the limit of {limit:,} in a batch (--max-batch)")
    questions = []
    for place, request in enumerate(given["requests"]):
        try:
            questions.append(_read_question(request, known))
        except TabAgentError as error:
            raise Refused(status_of(error), f"requests.{place}: {error}") from None
    return questions


def _check_new_candidates(count: int) -> None:
    if count > MAX_NEW_CANDIDATES:
        raise Refused(413, f"candidates: more than the limit of {MAX_NEW_CANDIDATES:,} besides those of training")


def _check_vocabulary(newcomers: set[Newcomer]) -> None:
    words = {word for newcomer in newcomers for text in newcomer for word in text.split()}
    if sum(map(len, words)) > MAX_NEW_VOCABULARY:
        cause = f"the new ones' distinct words have more than the limit of {MAX_NEW_VOCABULARY:,} characters"
        raise Refused(413, f"candidates: {cause}; shorten their descriptions")


def _check_parts(body: bytearray, limit: int) -> None:
    """Before parsing, which no other request can interrupt."""
    outside_texts = b"".join(bytes(body).replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2])
    if sum(map(outside_texts.count, b"[{:")) > limit:
        raise Refused(413, f"the body has more than the limit of {limit:,} lists, objects and keys (--max-body-mb)")


def _check_nesting(given: dict[str, Any]) -> None:
    level: list[Any] = [given]
    for _ in range(MAX_NESTING):
        level = [
            inner
            for value in level
            for inner in (value.values() if type(value) is dict else value)
            if type(inner) in (dict, list)
        ]
    if level:
        raise TabAgentError(f"the body is nested deeper than the limit of {MAX_NESTING} levels")
