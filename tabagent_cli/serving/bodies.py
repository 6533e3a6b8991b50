"""The service's requests and replies. These models validate each body, and they make the OpenAPI document."""

import asyncio
from collections.abc import Set
from typing import Annotated, Any, Literal, NotRequired

from pydantic import BaseModel, ConfigDict, Field, GetPydanticSchema, model_validator
from starlette.types import Receive, Scope
from typing_extensions import TypedDict

from tabagent_cli.base.errors import TabAgentError, naming, suggestion
from tabagent_cli.base.reading import MAX_NESTING, check_nesting, not_json, parse_json, validate
from tabagent_cli.decisions import Decision
from tabagent_cli.head.head import Explanation

MAX_NEW_CANDIDATES = 2000
"""The head indexes them and caches the index, at a few kB each."""
MAX_NEW_VOCABULARY = 200_000
"""The characters of their distinct words in one body. A word is slow to read only the first time."""
BYTES_FOR_EACH_PART = 32
"""The limit on a body's size allows one list, object or key for so many bytes."""
MAX_QUOTED_KEY = 64
READ_SECONDS = 30


def _expected(what: str) -> GetPydanticSchema:
    """Give a union one error message, in place of one for each of its members."""
    error = {"custom_error_type": "union", "custom_error_message": f"expected {what}"}
    return GetPydanticSchema(lambda union, schema_of: {**schema_of(union), **error})


class Candidate(TypedDict):
    id: str
    description: NotRequired[Annotated[str | None, Field(description="Ranks a candidate that training never saw.")]]


class Request(BaseModel):
    model_config = ConfigDict(strict=True)

    context: Annotated[str | dict[str, Any], _expected("a text or an object")] = Field(
        description="The request's text, or an object like those in training."
    )
    history: list[str] | None = Field(None, description="The ids used earlier in the run, oldest first.")
    candidates: list[Annotated[str | Candidate, _expected("an id, or an id and a description")]] | None = Field(
        None, min_length=1, fail_fast=True, description="Default: all from training."
    )
    k: int | None = Field(None, ge=1, description="How many ids to give. Default: the head's own shortlist or choice.")
    explain: bool | None = Field(None, description="Add an explanation.")

    @model_validator(mode="before")
    @classmethod
    def _take_a_text_or_a_decision(cls, given: Any) -> Any:
        for key in given.keys() - _KEYS if isinstance(given, dict) else ():
            quoted = key[:MAX_QUOTED_KEY]
            raise ValueError(f"unknown key {quoted!r}{suggestion(quoted, cls.model_fields)}")
        return {"context": given} if isinstance(given, str) else given

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments of `Head.decide`."""
        return {"context": self.context, "history": self.history or (), "candidates": self.candidates, "k": self.k}

    @property
    def offered(self) -> list[str]:
        return [entry if isinstance(entry, str) else entry["id"] for entry in self.candidates or ()]


_KEYS = {*Request.model_fields, *Decision.model_fields}


class Batch(BaseModel, extra="forbid"):
    requests: list[Request] = Field(fail_fast=True, description="Each can also be a bare text.")


class Answer(BaseModel):
    ids: list[str] = Field(description="Best first, and filled in also when the head defers.")
    probabilities: list[float] = Field(description="That each id is right. For a policy, its reward from 0 to 1.")
    defer: bool = Field(description="Whether to ask the LLM instead.")
    reason: Literal["unsure", "unfamiliar", "timeout"] | None = Field(description="Why it defers.")
    confidence: float = Field(description="The probability that the first id is right.")
    head: str = Field(description="The version of the head that answered.")
    explanation: Explanation | None = Field(
        None, description="Each id's log-odds by family of features, and the nearest training decisions."
    )


class Answers(BaseModel):
    answers: list[Answer] = Field(description="In the order of the requests.")


class Cause(BaseModel):
    message: str


class Refusal(BaseModel):
    error: Cause


class Refused(TabAgentError):
    """An error with its own HTTP status. Any other `TabAgentError` is a 422."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


async def read_body(scope: Scope, receive: Receive, limit: int) -> bytes:
    """Receive a body of up to `limit` bytes. One that is declared to be longer is refused unread."""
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
                    return bytes(body)
    except TimeoutError:
        raise Refused(408, f"the body did not arrive within {READ_SECONDS} seconds") from None
    raise Refused(413, f"the body is larger than the limit of {limit:,} bytes (--max-body-mb)")


def parse_requests(body: bytes, is_batch: bool, max_body_bytes: int, max_batch: int) -> list[Request]:
    # Parsing holds the GIL, so a body of very many small parts is refused before it.
    if len(body) > (max_parts := max_body_bytes // BYTES_FOR_EACH_PART):
        # Without the escaped backslashes and quotes, every second piece between quotes is a text.
        outside_texts = b"".join(body.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"')[::2])
        if sum(map(outside_texts.count, b"[{:")) > max_parts:
            limit = f"{max_parts:,} lists, objects and keys (--max-body-mb)"
            raise Refused(413, f"the body has more than the limit of {limit}")
    try:
        given = parse_json(body)
    except ValueError as error:
        raise Refused(400, str(not_json("the body", error))) from None
    if body.count(b"[") + body.count(b"{") > MAX_NESTING:
        with naming("the body"):
            check_nesting(given)
    requests = validate(Batch, given, "the body").requests if is_batch else [validate(Request, given, "the body")]
    if len(requests) > max_batch:
        raise Refused(413, f"requests: more than the limit of {max_batch:,} in a batch (--max-batch)")
    return requests


def count_new_candidates(requests: list[Request], trained: Set[str]) -> list[int]:
    """Count each request's candidates that training never saw, and refuse more than the head can index quickly."""
    counts, texts = [], set[str]()
    for request in requests:
        new = set(request.offered) - trained
        if len(new) > MAX_NEW_CANDIDATES:
            raise Refused(413, f"candidates: more than the limit of {MAX_NEW_CANDIDATES:,} besides those of training")
        counts.append(len(new))
        if new:
            described = (entry for entry in request.candidates or () if isinstance(entry, dict) and entry["id"] in new)
            texts.update(new, (entry.get("description") or "" for entry in described))
    if sum(map(len, {word for text in texts for word in text.split()})) > MAX_NEW_VOCABULARY:
        cause = f"the new ones' distinct words have more than the limit of {MAX_NEW_VOCABULARY:,} characters"
        raise Refused(413, f"candidates: {cause}; shorten their descriptions")
    return counts
