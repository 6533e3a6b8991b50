"""The one client for OpenAI-compatible endpoints, with retries, concurrency, a disk cache and a spend cap.

It asks for plain text, or for a reply in the form of a pydantic model, which it validates.
"""

import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from threading import Condition, Event
from time import sleep
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self
from urllib.parse import urlsplit

import orjson
from pydantic import AliasPath, BaseModel, Field, NonNegativeInt, ValidationError, field_validator

from tabagent_cli.base.cache import FileCache, fingerprint
from tabagent_cli.base.errors import NotAvailable, TabAgentError, printable
from tabagent_cli.base.masking import mask_value
from tabagent_cli.base.places import cache_folder
from tabagent_cli.base.reading import Model, Settings, validate

if TYPE_CHECKING:
    from openai import APIStatusError, OpenAI

BYTES_PER_TOKEN = 4
STRUCTURED_ATTEMPTS = 3
STRUCTURED_TOKENS = 1024
MAX_SHOWN_BYTES = 4000
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.5, 60
_TOKENS_PRICED = 1_000_000
_MAX_CAUSE, _MAX_QUOTED = 200, 300
"""How many characters of a validation error, and of an endpoint's error, go into a message."""

Conversation = list[dict[str, str]]
Request = dict[str, Any]


class LlmSettings(Settings):
    """Which endpoint to ask, and how much it may cost. These are stored with results, so none may hold a secret."""

    base_url: str | None = None
    """There is no default, and no variable stands in for it: nothing is sent unless this run names an endpoint."""
    model: str | None = None
    api_key_variable: str | None = None
    """The name of the environment variable that holds the key, if the endpoint needs one."""
    concurrency: int = Field(default=8, ge=1, le=256)
    retries: int = Field(default=5, ge=0)
    timeout: float = Field(default=120.0, gt=0)
    """Seconds for one request."""
    max_reply_tokens: int = Field(default=256, ge=1)
    limit_parameter: Literal["max_completion_tokens", "max_tokens"] = "max_completion_tokens"
    """What the endpoint calls that limit. Reasoning models refuse the older name, and some servers know no other."""
    response_format: Literal["json_schema", "json_object", "none"] = "json_schema"
    """How to ask for structured output. The schema is in the prompt too, and every reply is validated here."""
    temperature: float | None = Field(default=0.0, ge=0)
    """Null leaves it out, for models that refuse it."""
    spend_cap: float = Field(default=5.0, ge=0)
    """Dollars for one run of the command."""
    input_price: float = Field(default=2.5, ge=0)
    """Dollars per million tokens. The defaults are not zero, so that the cap holds when no price is given."""
    output_price: float = Field(default=15.0, ge=0)

    @field_validator("base_url")
    @classmethod
    def _is_plain_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or re.search(r"\s", url):
            raise ValueError("expected an address such as http://localhost:8000/v1")
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("may hold no password or query, as it is stored with the results; see api_key_variable")
        return url.rstrip("/")

    @field_validator("api_key_variable")
    @classmethod
    def _is_a_name_and_no_key(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            raise ValueError("expected the upper-case name of an environment variable, and not the key itself")
        return name

    def for_dry_run(self) -> Self:
        """Fill in an endpoint where none is named, since a dry run sends nothing."""
        stand_ins = {"base_url": self.base_url or "http://endpoint.invalid", "model": self.model or "MODEL"}
        return self.model_copy(update=stand_ins)


@dataclass
class Charge:
    dollars: float = 0.0


class Budget:
    """What has been spent. It keeps to a cap even while many requests are in flight."""

    def __init__(self) -> None:
        self.spent = 0.0
        self._reserved: list[float] = []
        self._changed = Condition()

    @contextmanager
    def reserving(self, most: float, cap: float) -> Iterator[Charge]:
        """Set aside the most that a request can cost, and afterwards book what the caller says it did cost."""
        with self._changed:
            # Requests in flight mostly cost less than was set aside, so see them out before refusing.
            self._changed.wait_for(lambda: not self._reserved or self.spent + sum(self._reserved) + most <= cap)
            if most and self.spent + most > cap:
                raise NotAvailable(
                    f"the next request could pass llm.spend_cap (${cap:g}, with ${self.spent:.4f} spent); raise it,"
                    " or correct llm.input_price and llm.output_price, and run again: the replies so far are cached"
                )
            self._reserved.append(most)
        charge = Charge()
        try:
            yield charge
        finally:
            with self._changed:
                self._reserved.remove(most)
                self.spent += charge.dollars
                self._changed.notify_all()


RUN_BUDGET = Budget()
"""Shared by every client of the process, so that folds, seeds and benchmarks do not each get the whole cap."""


class _Alternative(BaseModel):
    token: str
    logprob: float | None


def _at(key: str, *path: str | int, default: Any = None) -> Any:
    return Field(default, validation_alias=AliasPath(key, *path))


class _Completion(BaseModel):
    """The `openai` package does not check what it receives, and compatible servers leave out much of its schema."""

    message: dict[str, Any] = _at("choices", 0, "message", default=...)
    text: str | None = _at("choices", 0, "message", "content")
    finish_reason: str | None = _at("choices", 0, "finish_reason")
    alternatives: list[_Alternative] | None = _at("choices", 0, "logprobs", "content", 0, "top_logprobs")
    input_tokens: NonNegativeInt | None = _at("usage", "prompt_tokens")
    output_tokens: NonNegativeInt | None = _at("usage", "completion_tokens")


class Reply(BaseModel):
    """What we keep of a chat completion."""

    text: str
    cut: bool
    """Whether the token limit ended it."""
    first_token_logprobs: dict[str, float]
    """Empty unless they were asked for and the endpoint has them."""
    input_tokens: int | None
    output_tokens: int | None

    @classmethod
    def of_completion(cls, body: bytes) -> Self:
        """Read the body of a response. Raises pydantic's `ValidationError` if it is not a chat completion."""
        completion = _Completion.model_validate_json(body)
        alternatives = completion.alternatives or ()
        return cls(
            text=completion.text or "",
            cut=completion.finish_reason == "length",
            first_token_logprobs={each.token: each.logprob for each in alternatives if each.logprob is not None},
            input_tokens=completion.input_tokens,
            output_tokens=completion.output_tokens,
        )


@dataclass(frozen=True)
class Unusable:
    """A reply that does not have the form asked for."""

    cause: str
    """The end of a sentence that starts with "the reply"."""


def _with_schema(form: type[BaseModel], conversation: Conversation, style: str) -> tuple[Conversation, Any]:
    """Return the messages and the `response_format`. Some servers ignore that, so a message has the schema too."""
    schema = form.model_json_schema()
    rules = [message["content"] for message in conversation if message["role"] == "system"]
    rules.append(f"Reply with one JSON object that fits this JSON Schema:\n{orjson.dumps(schema).decode()}")
    messages = [{"role": "system", "content": "\n\n".join(rules)}]
    messages += [message for message in conversation if message["role"] != "system"]
    formats = {
        "json_schema": {"type": "json_schema", "json_schema": {"name": form.__name__, "schema": schema}},
        "json_object": {"type": "json_object"},
    }
    return messages, formats.get(style)


def _parsed(form: type[Model], reply: Reply) -> Model | Unusable:
    """Read the JSON object in a reply, past any code fence, remark or thoughts that the model put around it."""
    text = reply.text.rpartition("</think>")[2]
    try:
        return validate(form, orjson.loads(text[text.find("{") : text.rfind("}") + 1]), "does not fit the schema")
    except (orjson.JSONDecodeError, TabAgentError) as error:
        if reply.cut:
            return Unusable("was cut off at the token limit (llm.max_reply_tokens)")
        return Unusable(printable(str(error))[:_MAX_CAUSE] if isinstance(error, TabAgentError) else "is not valid JSON")


def _with_correction(messages: Conversation, reply: Reply, fault: Unusable) -> Conversation:
    return [
        *messages,
        {"role": "assistant", "content": reply.text or "(nothing)"},
        {"role": "user", "content": f"That reply {fault.cause}. Write only the JSON object."},
    ]


class Quote(NamedTuple):
    """A request that is not sent, with its price, for a dry run."""

    request: Request
    cached: bool
    dollars: float
    """If the reply is as long as it may be, at four bytes a token for the prompt."""


class _Setback(NamedTuple):
    """A fault of the endpoint that may pass."""

    cause: str
    seconds_to_wait: int = 0
    """What the endpoint asked for, if anything."""


class LlmClient:
    """Every failure of the endpoint is a `NotAvailable` that says what to change."""

    def __init__(self, settings: LlmSettings, budget: Budget = RUN_BUDGET) -> None:
        if not (settings.base_url and settings.model):
            raise NotAvailable(
                "needs an OpenAI-compatible endpoint: add --set llm.base_url=URL --set llm.model=NAME,"
                " and for a key --set llm.api_key_variable=VARIABLE"
            )
        self.model, self._settings = settings.model, settings
        self._budget = budget
        self._cache = FileCache(cache_folder() / "llm", "the LLM's replies")

    def ask(self, conversations: Sequence[Conversation], **parameters: Any) -> list[Reply]:
        """Return a reply to each conversation. `parameters` are further ones of the API, such as `logprobs`."""
        return self._replies([self._request(conversation, parameters) for conversation in conversations])

    def structured(self, form: type[Model], conversation: Conversation, tokens: int = STRUCTURED_TOKENS) -> Model:
        """Return the reply as a validated instance of `form`."""
        (answer,) = self.structured_many(form, [conversation], tokens)
        if isinstance(answer, Unusable):
            raise self.failure(f"gave no usable reply in {STRUCTURED_ATTEMPTS} attempts; the last one {answer.cause}")
        return answer

    def structured_many(
        self, form: type[Model], conversations: Sequence[Conversation], tokens: int = STRUCTURED_TOKENS
    ) -> list[Model | Unusable]:
        """Ask concurrently. A reply may have `tokens` tokens, or `max_reply_tokens` if that is more.

        A cut reply is asked for again with twice the room, and an invalid one with its fault. Every attempt is cached,
        so a rerun takes the same path for nothing.
        """
        waiting = {number: self._structured_request(form, each, tokens) for number, each in enumerate(conversations)}
        answers: dict[int, Model | Unusable] = {}
        limit = self._settings.limit_parameter
        for _ in range(STRUCTURED_ATTEMPTS):
            asked, waiting = waiting, {}
            for (number, request), reply in zip(asked.items(), self._replies(list(asked.values())), strict=True):
                answers[number] = answer = _parsed(form, reply)
                if isinstance(answer, Unusable):
                    messages = _with_correction(request["messages"], reply, answer)
                    waiting[number] = request | ({limit: 2 * request[limit]} if reply.cut else {"messages": messages})
        return list(answers.values())

    def quote(self, form: type[Model], conversation: Conversation, tokens: int = STRUCTURED_TOKENS) -> Quote:
        """Price the first request that `structured` would send."""
        request = self._structured_request(form, conversation, tokens)
        dollars = self._price(len(orjson.dumps(request)) // BYTES_PER_TOKEN, request[self._settings.limit_parameter])
        return Quote(request, self._cached(self._name(request)) is not None, dollars)

    def _structured_request(self, form: type[Model], conversation: Conversation, tokens: int) -> Request:
        settings = self._settings
        messages, response_format = _with_schema(form, conversation, settings.response_format)
        room = max(tokens, settings.max_reply_tokens)
        return self._request(messages, {settings.limit_parameter: room, "response_format": response_format})

    def _name(self, request: Request) -> str:
        return fingerprint(self._settings.base_url, request)

    def _cached(self, name: str) -> Reply | None:
        """Read a reply from the cache. A damaged file counts as missing, and is replaced by the next reply."""
        try:
            return Reply.model_validate_json(self._cache.get(f"{name}.json") or b"")
        except ValidationError:
            return None

    def _replies(self, requests: list[Request]) -> list[Reply]:
        names = list(map(self._name, requests))
        replies = {name: reply for name in names if (reply := self._cached(name))}
        if missing := {name: request for name, request in zip(names, requests, strict=True) if name not in replies}:
            replies |= self._fetch_all(missing)
        return [replies[name] for name in names]

    def _request(self, conversation: Conversation, parameters: Request) -> Request:
        settings = self._settings
        request = {
            "model": settings.model,
            "messages": conversation,
            "temperature": settings.temperature,
            settings.limit_parameter: settings.max_reply_tokens,
            **parameters,
        }
        return {key: value for key, value in request.items() if value is not None}

    def _fetch_all(self, requests: dict[str, Request]) -> dict[str, Reply]:
        replies: dict[str, Reply] = {}
        stop = Event()

        def fetch(name: str) -> None:
            try:
                if not stop.is_set():
                    replies[name] = self._fetch(api, requests[name])
                    self._cache.put(f"{name}.json", replies[name].model_dump_json().encode())
            except Exception:
                stop.set()
                raise

        with self._connect() as api, ThreadPoolExecutor(self._settings.concurrency) as pool:
            try:
                list(pool.map(fetch, requests))
            finally:
                # After a failure or Ctrl-C nothing new is sent, and what is in flight still reaches the cache.
                stop.set()
        return replies

    def _fetch(self, api: "OpenAI", request: Request) -> Reply:
        """Send a request, and again after a fault that may pass. Retries inside `openai` would escape the cap."""
        attempts = 1
        while isinstance(outcome := self._attempt(api, request), _Setback):
            if attempts > self._settings.retries:
                raise self.failure(outcome.cause)
            sleep(min(outcome.seconds_to_wait or FIRST_PAUSE_SECONDS * 2 ** (attempts - 1), LONGEST_PAUSE_SECONDS))
            attempts += 1
        if outcome.cut and not outcome.text.strip():
            raise self.failure("used up llm.max_reply_tokens before it wrote anything; raise that limit")
        return outcome.model_copy(update={"text": self._without_key(outcome.text)})

    def _attempt(self, api: "OpenAI", request: Request) -> Reply | _Setback:
        """Send a request once. Where the endpoint may have worked on it and reports no usage, book the worst case."""
        import openai

        # No token is shorter than a byte.
        most_input, most_output = len(orjson.dumps(request)), request[self._settings.limit_parameter]
        most = self._price(most_input, most_output)
        with self._budget.reserving(most, self._settings.spend_cap) as charge:
            try:
                body = api.chat.completions.with_raw_response.create(**request).content
            except openai.APIStatusError as error:
                return self._refusal(error)
            except openai.APITimeoutError:
                charge.dollars = most
                return _Setback(f"did not answer in {self._settings.timeout:g} seconds; raise llm.timeout")
            except openai.APIError:
                return _Setback("cannot be reached, or breaks off; check llm.base_url and the server")
            try:
                reply = Reply.of_completion(body)
            except ValidationError:
                charge.dollars = most
                return _Setback("keeps sending something that is not a chat completion; check llm.base_url")
            charge.dollars = self._price(reply.input_tokens or most_input, reply.output_tokens or most_output)
            return reply

    def _refusal(self, error: "APIStatusError") -> _Setback:
        """Explain an HTTP error, and raise it unless it may pass."""
        status, headers = error.status_code, error.response.headers
        if status in (401, 403):  # Not quoted, because providers repeat part of the key.
            raise self.failure(f"refused access (HTTP {status}); check llm.api_key_variable") from None
        said = printable(" ".join(self._without_key(error.response.text).split()))[:_MAX_QUOTED]
        if status < 500 and status not in (408, 409, 429):
            raise self.failure(f"answered HTTP {status}: {said}") from None
        seconds = headers.get("retry-after", "")
        return _Setback(f"answered HTTP {status}: {said}", int(seconds) if seconds.isdecimal() else 0)

    def _connect(self) -> "OpenAI":
        try:
            import openai
        except ImportError:
            raise NotAvailable("an LLM needs the llm extra: in the checkout, run pip install '.[llm]'") from None
        # Whatever is left out here, the package takes from OPENAI_* variables that may be meant for another endpoint.
        no_account: dict[str, Any] = dict.fromkeys(["OpenAI-Organization", "OpenAI-Project"], openai.Omit())
        return openai.OpenAI(
            base_url=self._settings.base_url,
            api_key=self._key() or "none",
            default_headers=no_account,
            timeout=self._settings.timeout,
            max_retries=0,
            # A redirect would send the prompt to an address that the user never named.
            http_client=openai.DefaultHttpxClient(follow_redirects=False),
        )

    def _key(self) -> str | None:
        if (variable := self._settings.api_key_variable) is None:
            return None
        key = os.environ.get(variable, "").strip()
        if not (key and key.isascii() and key.isprintable()):
            raise NotAvailable(f"llm.api_key_variable: set the environment variable {variable} to the endpoint's key")
        return key

    def _without_key(self, text: str) -> str:
        key = self._key()
        return text.replace(key, "[key]") if key else text

    def _price(self, input_tokens: int, output_tokens: int) -> float:
        settings = self._settings
        return (input_tokens * settings.input_price + output_tokens * settings.output_price) / _TOKENS_PRICED

    def failure(self, cause: str) -> NotAvailable:
        return NotAvailable(f"{self._settings.model} at {self._settings.base_url} {cause}")


def shown_to_llm(value: Any) -> Any:
    """Mask a JSON value, and then shorten it to `MAX_SHOWN_BYTES`. In the other order, half a secret could remain."""
    masked = mask_value(value)
    shorter = (_shortened(masked, size, depth=size + 3) for size in (32, 16, 8, 4, 2, 1))
    return next((each for each in shorter if len(orjson.dumps(each)) <= MAX_SHOWN_BYTES), "(too large to show)")


def _shortened(value: Any, size: int, depth: int) -> Any:
    """Keep an object's first keys, a list's last items and a text's start, in proportion to `size`."""
    if isinstance(value, dict | list) and not depth:
        return "..."
    if isinstance(value, dict):
        return {key: _shortened(inner, size, depth - 1) for key, inner in islice(value.items(), 4 * size)}
    if isinstance(value, list):
        return [_shortened(inner, size, depth - 1) for inner in value[-2 * size :]]
    return value[: 25 * size] if isinstance(value, str) else value
