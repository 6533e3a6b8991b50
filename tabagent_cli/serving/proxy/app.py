"""The proxy's ASGI app, and its account of what it did. Whatever fails in it, the request goes on as it was sent."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import quote

import aiohttp
import orjson
from prometheus_client import Counter, Histogram
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.extraction.choices import TOOL_DECISIONS
from tabagent_cli.filtering import Selection
from tabagent_cli.serving.listening import Guard, refusal
from tabagent_cli.serving.live_head import LiveHead, Loaded
from tabagent_cli.serving.monitoring import SECONDS, describe, log, metrics_response, shared_folder, workers_metrics
from tabagent_cli.serving.proxy import TOKEN_HEADER, ProxySettings
from tabagent_cli.serving.proxy.answering import Answerer, HeadAnswer
from tabagent_cli.serving.proxy.calls import MAX_BODY_BYTES, Call, endpoint_of, unpacked
from tabagent_cli.serving.proxy.hiding import Rewriter, ThreadLost, ToolHider
from tabagent_cli.serving.proxy.recording import Background, Recorder
from tabagent_cli.serving.proxy.relay import Client, Upstream, chunks_of
from tabagent_cli.serving.proxy.replies import READABLE_ENCODINGS, REPLIES, Reply, frame
from tabagent_cli.serving.proxy.store import Store
from tabagent_cli.traces.run import ToolCall
from tabagent_cli.traces.values import HEAD_ID, dig, parsed

INLINE_BYTES = 512 * 2**10
"""A larger call is read in a thread, so that other replies keep streaming."""
NOTE_BYTES = 256 * 2**20
MAX_LOGGED_NAMES, MAX_NAME_LENGTH, MAX_HEADER_LENGTH = 256, 128, 600
HEALTH_PATHS = ("/healthz", "/readyz")
REFUSALS = (400, 404, 422)
"""The statuses that a change of ours can cause."""
RETRY_SECONDS = (0.5, 1)
"""Clients retry after a 429 or a 5xx, but cannot once their stream has begun. The proxy then does it for them."""
ANSWERS_HEADER = "x-tabagent-answers"

_PREFIX = "tabagent_proxy_"
_CALLS = Counter(_PREFIX + "calls", "LLM calls, by what was done with them and why.", ["api", "reason"])
_TOOLS = Counter(_PREFIX + "tools", "Tools offered, hidden and unknown to the head, summed over calls.", ["state"])
_SAVED_TOKENS = Counter(_PREFIX + "saved_tokens", "The estimated size of the hidden definitions.")
_USD = Counter(_PREFIX + "usd", "Estimated under caching: saved, and lost to searches and new lists.", ["effect"])
_SEARCHES = Counter(_PREFIX + "searches", "The model's searches for hidden tools.")
_REPLIES = Counter(
    _PREFIX + "replies", "Whole replies: with text only, calling kept tools, or a hidden one.", ["calls"]
)
_MISSED = Counter(_PREFIX + "missed_tools", "Replies that called this hidden tool.", ["tool"])
_RECORDED = Counter(_PREFIX + "recorded", "Calls that were recorded.")
_FAILURES = Counter(_PREFIX + "upstream_failures", "Requests on which the upstream was unreachable or broke off.")
_CHOOSING = Histogram(_PREFIX + "choosing_seconds", "Reading a call, asking the head, writing it.", buckets=SECONDS)
_LOST_THREAD = {"type": "not_found_error", "message": "the proxy cannot continue this thread; send its whole history"}


@dataclass
class Exchange:
    """One LLM call of the client's, on its way through the proxy."""

    call: Call
    started: float
    selection: Selection = field(default_factory=lambda: Selection([], "no_head"))
    """For the call's first request. Its reason is also that of a head that answers."""
    head: str = ""
    body: bytes | None = None
    """For the next request, where that is not the client's own."""
    rewriter: Rewriter | None = None
    choice: HeadAnswer | None = None
    answer: Response | None = None
    """The head's own reply."""
    status: int | None = None
    reply: Reply | None = None
    upstream_answers: str = ""
    """The decision that the upstream answers with a head, if it is another proxy."""

    @property
    def searches(self) -> int:
        return self.rewriter.searches if self.rewriter else 0


def make_app(settings: ProxySettings, token: str | None) -> Guard:
    return Guard(Proxy(settings), token, TOKEN_HEADER, HEALTH_PATHS)


class Proxy:
    def __init__(self, settings: ProxySettings) -> None:
        self._settings = settings
        self._recorder = Recorder(settings.record) if settings.record else None
        self._job: ToolHider | Answerer | None = None
        """What the head is used for, which goes by its decision."""
        self._live = LiveHead(settings.head, self._adopt) if settings.head else None
        # Apart, so that a log that nobody reads does not stop the recording.
        self._logging = Background("log", partial(_log_failure, "log_failed"))
        self._recording = Background("recording", partial(_log_failure, "recording_failed"))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._lifespan(receive, send)
        elif own := self._own_answer(scope["path"]):
            await own(scope, receive, send)
        else:
            client = Client(scope, receive, send)
            try:
                await self._serve(client)
            except (ClientDisconnect, asyncio.CancelledError) as error:
                if not (client.has_left or isinstance(error, ClientDisconnect)):
                    raise
            finally:
                client.close()

    def _adopt(self, loaded: Loaded) -> None:
        hides = (self._settings.decision or loaded.head.decision) in TOOL_DECISIONS
        if self._job is None and (shared := shared_folder()):
            notes = Store(shared / "proxy" / "notes.sqlite", NOTE_BYTES, lasting=False)
            self._job = ToolHider(self._settings, shared / "proxy", notes) if hides else Answerer(self._settings, notes)
        if self._job is None or isinstance(self._job, ToolHider) != hides:
            raise TabAgentError("a head that chooses tools and one that answers a step cannot replace each other")
        self._job.adopt(loaded)

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        self._upstream = Upstream(self._settings.upstream)
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self._upstream.close()
        self._recording.close()
        self._logging.close()
        log("report", **self._report())
        await send({"type": "lifespan.shutdown.complete"})

    def _own_answer(self, path: str) -> Response | None:
        if path in HEALTH_PATHS:
            return JSONResponse({"status": "ok", "head": self._live and self._live.current.version})
        if path in ("/metrics", "/report"):
            return metrics_response() if path == "/metrics" else JSONResponse(self._report())
        if not path.startswith("/") or ".." in path.replace("\\", "/").replace(";", "/").split("/"):
            return refusal(400, "the path has to begin with / and stay below the upstream's base URL")
        return None

    async def _serve(self, client: Client) -> None:
        endpoint = endpoint_of(client.scope["path"]) if client.scope["method"] == "POST" else None
        body = await client.body(MAX_BODY_BYTES if endpoint else INLINE_BYTES)
        exchange: Exchange | str = "too_large"
        try:
            if endpoint and isinstance(body, bytes):
                exchange = await self._off_loop(len(body), self._prepare, endpoint, body, Headers(scope=client.scope))
            if isinstance(exchange, str):
                await self._pass_through(client, body, exchange if endpoint else None)
            elif exchange.answer:
                exchange.status = 200
                exchange.answer.raw_headers += self._headers(exchange)
                await client.respond(exchange.answer)
            else:
                while await self._round(client, body, exchange):
                    pass
        except ThreadLost:
            await _fail(client, 404, _LOST_THREAD | {"details": {"error_code": "thread_not_found"}})
        except (aiohttp.ClientError, TimeoutError) as error:
            _FAILURES.inc()
            self._logging.add(partial(_log_failure, "upstream_failed", error))
            if not client.has_headers:  # Otherwise the connection breaks off, as the upstream's did.
                await client.respond(refusal(502, f"the proxy got no answer from its upstream: {type(error).__name__}"))
        finally:
            if isinstance(exchange, Exchange) and not exchange.call.only_counts:
                self._finish(exchange)

    async def _off_loop(self, size: int, work: Callable[..., Any], *arguments: Any) -> Any:
        """Do work that may ask the head: in a thread, unless it is over too soon to hold up other replies."""
        is_quick = size <= INLINE_BYTES and (not self._live or self._live.current.is_quick)
        return work(*arguments) if is_quick else await asyncio.to_thread(work, *arguments)

    def _prepare(self, endpoint: str, raw: bytes, headers: Headers) -> Exchange | str:
        """Read a call and ask the head about it, or give the reason why it cannot be read."""
        started = time.perf_counter()
        try:
            if len(plain := unpacked(raw, headers.get("content-encoding", "").lower())) > MAX_BODY_BYTES:
                return "too_large"
            exchange = Exchange(call := Call(endpoint, plain, headers), started)
        except Exception:
            return "unreadable"
        try:
            if isinstance(self._job, ToolHider):
                rewriter = Rewriter(self._job, call)
                exchange.body, exchange.rewriter = rewriter.body(), rewriter
                exchange.selection, exchange.head = rewriter.selection, rewriter.head
            elif self._job:
                exchange.body = self._job.body(call)
                if not call.only_counts:
                    exchange.choice = choice = self._job.choose(call)
                    exchange.selection.reason, exchange.head = choice.reason, choice.head
                    if choice.reason == "answered" and not self._settings.shadow:
                        exchange.answer = self._job.respond(call, choice)
        except ThreadLost:
            raise
        except Exception as error:
            log("choosing_failed", **describe(error))
            exchange.selection.reason = "error"
        _CHOOSING.observe(time.perf_counter() - started)
        return exchange

    async def _pass_through(self, client: Client, body: bytes | AsyncIterator[bytes], reason: str | None) -> None:
        if reason:
            _CALLS.labels("unknown", reason).inc()
        async with await self._upstream.ask(client.scope, body, {}) as response:
            await client.relay(response, [(b"x-tabagent-reason", reason.encode())] if reason else [])

    async def _round(self, client: Client, raw: Any, exchange: Exchange) -> bool:
        """Send one request, and relay its reply. Tell whether the client's reply takes another request."""
        call, rewriter, earlier = exchange.call, exchange.rewriter, exchange.reply
        response, error = await self._ask(client, raw, exchange)
        for pause in RETRY_SECONDS if client.has_headers else ():
            if response.status == 429 or response.status >= 500:
                response.release()
                await asyncio.sleep(pause)
                response, error = await self._ask(client, raw, exchange)
        async with response:
            exchange.status, exchange.reply = response.status, None
            exchange.upstream_answers = response.headers.get(ANSWERS_HEADER, "")
            encoding = response.headers.get("Content-Encoding", "")
            if response.status != 200 or call.only_counts or encoding not in READABLE_ENCODINGS:
                await self._relay_unread(client, response, error, exchange)
                return False
            is_untyped_stream = "Content-Type" not in response.headers and bool(call.body.get("stream"))
            is_stream = response.content_type == "text/event-stream" or is_untyped_stream
            is_edited = bool(earlier or (rewriter and rewriter.hides_searches))
            reply = REPLIES[call.api](call, is_stream, encoding, is_edited, earlier)
            if not client.has_headers and (is_stream or not is_edited):
                await client.start(response, self._headers(exchange), is_edited)
            goes_on = False
            async for chunk, is_last in chunks_of(response):
                passed = reply.feed(chunk, is_last)
                if reply.whole and not exchange.reply:
                    exchange.reply, take = reply, partial(self._take, exchange, reply)
                    goes_on = await self._off_loop(0, take) if reply.searches else take()
                if client.has_headers:
                    await client.write(passed, is_last and not is_edited)
            if is_edited and not goes_on:
                rest = reply.rest()
                if not client.has_headers:
                    length = b"content-length", b"%d" % len(rest)
                    await client.start(response, [*self._headers(exchange), length], True)
                await client.write(rest, True)
        return goes_on

    async def _ask(self, client: Client, raw: bytes, exchange: Exchange) -> tuple[aiohttp.ClientResponse, bytes | None]:
        """Send the next request, and others in its place while the upstream refuses what we changed.

        If it refuses them all, give the first refusal, with its body.
        """
        rewriter, given, first = exchange.rewriter, exchange.call.headers, None
        while True:
            takes_gzip = "gzip" in given.get("accept-encoding", "") and not (rewriter and rewriter.hides_searches)
            headers: dict[str, str | None] = {"accept-encoding": "gzip" if takes_gzip else "identity"}
            if exchange.body:
                headers["content-encoding"] = None
            if rewriter and rewriter.beta and rewriter.beta not in (betas := ",".join(given.getlist("anthropic-beta"))):
                headers["anthropic-beta"] = f"{betas},{rewriter.beta}".lstrip(",")
            response = await self._upstream.ask(client.scope, exchange.body or raw, headers)
            if not rewriter or response.status not in REFUSALS:
                return response, None
            first = first or (response, await response.read())
            if not rewriter.recover(await _error_text(response), was_changed=exchange.body is not None):
                return first
            exchange.body, exchange.selection = rewriter.body(), rewriter.selection

    async def _relay_unread(
        self, client: Client, response: aiohttp.ClientResponse, body: bytes | None, exchange: Exchange
    ) -> None:
        if client.has_headers:
            given = dig(parsed(await _error_text(response)), "error")
            error = {"type": "api_error"} | (given if isinstance(given, dict) else {})
            about = f"the upstream answered a later request of this reply with the status {response.status}"
            await _fail(client, response.status, error | {"message": f"{about}: {error.get('message', '')}"})
        elif body is None:
            await client.relay(response, self._headers(exchange))
        else:
            await client.start(response, self._headers(exchange))
            await client.write(body, True)

    def _take(self, exchange: Exchange, reply: Reply) -> bool:
        """Show a whole reply to the head's side, and tell whether another request follows."""
        try:
            if exchange.choice and isinstance(self._job, Answerer):
                self._job.compare(exchange.choice, reply)
            elif exchange.rewriter and exchange.rewriter.take(reply):
                exchange.body = exchange.rewriter.body()
                return True
        except Exception as error:
            self._logging.add(partial(_log_failure, "reply_unread", error))
        return False

    def _headers(self, exchange: Exchange) -> list[tuple[bytes, bytes]]:
        selection = exchange.selection
        values: dict[str, Any] = {"mode": self._mode, "reason": selection.reason, "head": exchange.head}
        values["answers"] = quote(self._answers, safe=":")
        if not exchange.choice:
            values |= {"hidden": len(selection.hidden), "hidden-tools": _listed(selection.hidden)}
            values |= {"unknown": len(selection.unknown), "unknown-tools": _listed(selection.unknown)}
            values["searches"] = exchange.searches or ""
        return [(f"x-tabagent-{name}".encode(), str(value).encode()) for name, value in values.items() if value != ""]

    @property
    def _mode(self) -> str:
        return "shadow" if self._settings.shadow else "live"

    @property
    def _answers(self) -> str:
        """The decision that this proxy answers in the LLM's place, if any."""
        return self._job.decision if isinstance(self._job, Answerer) and not self._settings.shadow else ""

    def _finish(self, exchange: Exchange) -> None:
        """Count, log and record a call."""
        call, selection, reply = exchange.call, exchange.selection, exchange.reply
        # By now the client's next call may have ended on another worker, so only the starts give the calls' order.
        now, seconds = time.time(), time.perf_counter() - exchange.started
        last = exchange.rewriter.selection if exchange.rewriter else selection
        _CALLS.labels(call.api, selection.reason).inc()
        _SEARCHES.inc(exchange.searches)
        missed: list[str] = []
        try:
            offered = len(selection.kept) + len(selection.hidden) or len(call.offer.tools)
            _TOOLS.labels("offered").inc(offered)
            _TOOLS.labels("hidden").inc(len(selection.hidden))
            _TOOLS.labels("unknown").inc(len(selection.unknown))
            if exchange.status == 200 and (selection.hidden or last.saving):
                _SAVED_TOKENS.inc(selection.saved_tokens)
                _USD.labels("saved" if last.saving > 0 else "lost").inc(abs(last.saving))
            if reply:
                called = [event.name for event in reply.events if isinstance(event, ToolCall)]
                missed = sorted(set(called).intersection(selection.hidden))
                _REPLIES.labels("hidden" if missed else "kept" if called else "none").inc()
                for name in missed:  # A client chooses the names of unknown tools, so those make no label.
                    _MISSED.labels("other" if name in selection.unknown else name).inc()
        except Exception as error:
            self._logging.add(partial(_log_failure, "reply_unread", error))
        outcome: dict[str, Any] = {"shadow": self._settings.shadow, "head": exchange.head, "reason": selection.reason}
        outcome |= {"saved_tokens": last.saved_tokens, "searches": exchange.searches}
        if answers := self._answers or exchange.upstream_answers:
            outcome["answers"] = answers
        self._logging.add(partial(_log_call, call.api, exchange.status, seconds, outcome, selection, missed))
        # A head's answer must never become a label. Ours has no `reply`, and that of a proxy upstream shows in its id.
        if self._recorder and reply and HEAD_ID not in str(reply.whole.get("id")):
            record = partial(_record, self._recorder, call, reply, now - seconds, seconds, outcome)
            self._recording.add(record, len(call.plain) + reply.size)

    def _report(self) -> dict[str, Any]:
        """Sum the counts of all workers."""
        sums: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(int))
        for family in workers_metrics().collect():
            for name, labels, value, *_ in family.samples:
                if name.endswith("_total"):
                    label = labels.get("reason") or next(iter(labels.values()), "")
                    sums[family.name.removeprefix(_PREFIX)][label] += int(value) if value % 1 == 0 else value
        report: dict[str, Any] = {"mode": self._mode, "calls": sum(sums["calls"].values()), "reasons": sums["calls"]}
        report |= {"recorded": sums["recorded"][""], "not_recorded": sums["lost"]["recording"]}
        if isinstance(self._job, Answerer):
            return report | {"answered": sums["calls"].get("answered", 0)} | self._job.report()
        missing, calling = sums["replies"]["hidden"], sums["replies"]["hidden"] + sums["replies"]["kept"]
        return report | {
            "tools": {state: sums["tools"][state] for state in ("offered", "hidden", "unknown")},
            "saved_tokens": sums["saved_tokens"][""],
            "saved_usd": round(sums["usd"]["saved"] - sums["usd"]["lost"], 6),
            "searches": sums["searches"][""],
            "replies_calling_a_tool": calling,
            "replies_calling_a_hidden_tool": missing,
            # A model that is shown fewer tools may settle for one of them, so only shadow mode measures this.
            "miss_rate": missing / calling if self._settings.shadow and calling else None,
            "missed_tools": sums["missed_tools"],
        }


async def _error_text(response: aiohttp.ClientResponse) -> str:
    return unpacked(await response.read(), response.headers.get("Content-Encoding", "")).decode(errors="replace")


async def _fail(client: Client, status: int, error: dict[str, Any]) -> None:
    """End with an error in the form that both providers' clients read. A stream that has begun gets it as an event."""
    event = {"type": "error", "error": error}
    if client.has_headers:
        await client.write(frame(event | {"message": error["message"]}), True)
    else:
        await client.respond(Response(orjson.dumps(event), status, media_type="application/json"))


def _record(recorder: Recorder, *what: Any) -> None:
    recorder.record(*what)
    _RECORDED.inc()


def _listed(names: list[str]) -> str:
    """List as many names as fit in a header, percent-encoded."""
    listed = quote(",".join(names)[: MAX_HEADER_LENGTH + 1], safe=",")
    return listed if len(listed) <= MAX_HEADER_LENGTH else listed[:MAX_HEADER_LENGTH].rpartition(",")[0] + ",..."


def _log_failure(event: str, error: Exception) -> None:
    log(event, errno=getattr(error, "errno", None), **describe(error))


def _log_call(
    api: str, status: int | None, seconds: float, outcome: dict, selection: Selection, missed: list[str]
) -> None:
    lists = {"hidden": selection.hidden, "unknown": selection.unknown, "missed": missed}
    names = {key: [name[:MAX_NAME_LENGTH] for name in names[:MAX_LOGGED_NAMES]] for key, names in lists.items()}
    best = sorted(selection.scores.items(), key=lambda score: -score[1])[:10]
    scores = {name[:MAX_NAME_LENGTH]: round(float(score), 4) for name, score in best}
    log("call", api=api, status=status, seconds=round(seconds, 4), **outcome, **names, scores=scores)
