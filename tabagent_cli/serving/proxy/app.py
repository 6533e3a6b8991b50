"""The proxy's ASGI app. Whatever fails in it, the request goes on as the client sent it."""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import aiohttp
import orjson
from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tabagent_cli.filtering import Selection
from tabagent_cli.serving.listening import Guard, refusal
from tabagent_cli.serving.monitoring import describe, log, metrics_response, shared_folder
from tabagent_cli.serving.proxy import TASK_HEADER, TOKEN_HEADER, ProxySettings, tally
from tabagent_cli.serving.proxy.calls import CONVERSATIONS, Call, endpoint_of, read_call
from tabagent_cli.serving.proxy.recording import Recorder
from tabagent_cli.serving.proxy.relay import Client, Upstream, relay
from tabagent_cli.serving.proxy.replies import ReplyReader
from tabagent_cli.serving.proxy.shortlists import Shortlist, Shortlister, every_tool
from tabagent_cli.serving.proxy.store import Background
from tabagent_cli.traces.run import ToolCall

MAX_BODY_BYTES = 32 * 2**20
INLINE_BYTES = 512 * 2**10
"""A larger call is read in a thread, so that other replies keep streaming."""
MAX_LOGGED_NAMES, MAX_NAME_LENGTH = 256, 128
HEALTH_PATHS = ("/healthz", "/readyz")
_CREDENTIALS = (b"authorization", b"x-api-key", b"api-key")


@dataclass
class Exchange:
    call: Call
    client: list[str]
    shortlist: Shortlist
    body: bytes
    started: float
    status: int | None = None
    reply: ReplyReader | None = None


def make_app(settings: ProxySettings, token: str | None) -> Guard:
    return Guard(Proxy(settings), token, TOKEN_HEADER, HEALTH_PATHS)


class Proxy:
    def __init__(self, settings: ProxySettings) -> None:
        self._settings, shared = settings, shared_folder()
        self._recorder = Recorder(settings.record) if settings.record else None
        self._shortlister = (
            Shortlister(settings.head, settings.filter, settings.shadow, shared) if settings.head and shared else None
        )
        # Apart, so that a log that nobody reads does not stop the recording.
        self._logging = Background("log", partial(_log_failure, "log_failed"))
        self._recording = Background("recording", partial(_log_failure, "recording_failed"))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._live(receive, send)
        elif own := self._own_answer(scope["path"]):
            await own(scope, receive, send)
        else:
            client = Client(receive)
            try:
                await self._forward(scope, client, receive, send)
            except (ClientDisconnect, asyncio.CancelledError) as error:
                if not (client.has_left or isinstance(error, ClientDisconnect)):
                    raise
            finally:
                client.close()

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        self._upstream = Upstream(self._settings.upstream)
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self._upstream.close()
        self._recording.close()
        self._logging.close()
        log("report", **tally.report(self._settings.shadow))
        await send({"type": "lifespan.shutdown.complete"})

    def _own_answer(self, path: str) -> Response | None:
        if path in HEALTH_PATHS:
            return _json({"status": "ok", "head": self._shortlister and self._shortlister.live.current.version})
        if path == "/metrics":
            return metrics_response()
        if path == "/report":
            return _json(tally.report(self._settings.shadow))
        if not path.startswith("/") or ".." in path.replace("\\", "/").replace(";", "/").split("/"):
            return refusal(400, "the path has to begin with / and stay below the upstream's base URL")
        return None

    async def _forward(self, scope: Scope, client: Client, receive: Receive, send: Send) -> None:
        endpoint = endpoint_of(scope["path"]) if scope["method"] == "POST" else None
        body = await client.body(MAX_BODY_BYTES if endpoint else INLINE_BYTES)
        exchange = None
        if endpoint and isinstance(body, bytes):
            prepare = partial(self._prepare, endpoint, body, scope)
            exchange = prepare() if len(body) <= INLINE_BYTES else await asyncio.to_thread(prepare)
        added = []
        if endpoint and not exchange:
            reason = "unreadable" if isinstance(body, bytes) else "too_large"
            tally.CALLS.labels("unknown", reason).inc()
            added = [(b"x-tabagent-reason", reason.encode())]
        reply = None
        try:
            reply = await self._ask(scope, exchange.body if exchange else body, exchange)
            if exchange:
                added = tally.headers_of(exchange.shortlist, self._settings.shadow)
            await relay(reply, send, added, partial(self._watch, exchange) if exchange else None)
        except (aiohttp.ClientError, TimeoutError) as error:
            tally.FAILURES.inc()
            self._logging.add(partial(_log_failure, "upstream_failed", error))
            if reply is None:  # Otherwise the connection breaks off, as the upstream's did.
                await refusal(502, f"the proxy got no answer from its upstream: {type(error).__name__}")(
                    scope, receive, send
                )
        finally:
            if reply is not None:
                reply.close()  # The connection of a whole reply is back in the pool by now.
            if exchange:
                self._finish(exchange)

    def _prepare(self, endpoint: str, raw: bytes, scope: Scope) -> Exchange | None:
        started = time.perf_counter()
        if not (call := read_call(endpoint, raw)):
            return None
        call.task = dict(scope["headers"]).get(TASK_HEADER, b"").decode("latin-1")
        client = sorted(value.decode("latin-1") for name, value in scope["headers"] if name in _CREDENTIALS)
        try:
            shortlist = self._shortlister.choose(call, client) if self._shortlister else every_tool(call, "no_head")
            body = raw if self._settings.shadow else call.keeping(shortlist.selection.kept)
        except Exception as error:
            log("choosing_failed", **describe(error))
            shortlist, body = every_tool(call, "error"), raw
        tally.CHOOSING.observe(time.perf_counter() - started)
        return Exchange(call, client, shortlist, body, started)

    async def _ask(
        self, scope: Scope, body: bytes | AsyncIterator[bytes], exchange: Exchange | None
    ) -> aiohttp.ClientResponse:
        reply = await self._upstream.ask(scope, body, is_read=bool(exchange))
        if not exchange:
            return reply
        call = exchange.call
        if reply.status == 400 and exchange.shortlist.is_guess and body is not call.raw:
            reply.close()  # The conversation may have begun without us, with every tool.
            exchange.shortlist = every_tool(call, "refused")
            reply = await self._upstream.ask(scope, call.raw, is_read=True)
        exchange.status = reply.status
        if reply.status == 200 and not call.only_counts:
            exchange.reply = ReplyReader(call.api, reply.content_type, reply.headers.get("Content-Encoding", ""))
        return reply

    def _watch(self, exchange: Exchange, chunk: bytes, is_last: bool) -> None:
        if not (reply := exchange.reply) or reply.whole is not None:
            return
        try:
            reply.feed(chunk, is_last)
            if reply.whole is not None and self._shortlister:
                self._shortlister.remember(exchange.call, exchange.shortlist, reply, exchange.client)
        except Exception as error:
            exchange.reply = None
            self._logging.add(partial(_log_failure, "reply_unread", error))

    def _finish(self, exchange: Exchange) -> None:
        call, selection = exchange.call, exchange.shortlist.selection
        if call.only_counts or call.endpoint == CONVERSATIONS:
            return
        # By now the client's next call may have ended on another worker, so only the starts give the calls' order.
        now, seconds = time.time(), time.perf_counter() - exchange.started
        reply = exchange.reply if exchange.reply and exchange.reply.whole is not None else None
        tally.count_call(call.api, len(call.tools), selection, exchange.status == 200)
        outcome = {"shadow": self._settings.shadow, "head": exchange.shortlist.head, "reason": selection.reason}
        outcome["saved_tokens"] = selection.saved_tokens
        missed: list[str] = []
        try:
            if reply:
                called = [event.name for event in reply.events() if isinstance(event, ToolCall)]
                missed = sorted(set(called).intersection(selection.hidden))
                tally.count_reply(selection, called, missed)
        except Exception as error:
            self._logging.add(partial(_log_failure, "reply_unread", error))
        self._logging.add(partial(_log_call, call.api, exchange.status, seconds, outcome, selection, missed))
        if self._recorder and reply:
            record = partial(self._record, self._recorder, call, reply, now - seconds, seconds, outcome)
            self._recording.add(record, len(call.raw) + reply.size)

    @staticmethod
    def _record(recorder: Recorder, *what: Any) -> None:
        recorder.record(*what)
        tally.RECORDED.inc()


def _json(value: Any) -> Response:
    return Response(orjson.dumps(value), media_type="application/json")


def _log_failure(event: str, error: Exception) -> None:
    log(event, errno=getattr(error, "errno", None), **describe(error))


def _log_call(
    api: str, status: int | None, seconds: float, outcome: dict, selection: Selection, missed: list[str]
) -> None:
    lists = {"hidden": selection.hidden, "unknown": selection.unknown, "missed": missed}
    names = {key: [name[:MAX_NAME_LENGTH] for name in names[:MAX_LOGGED_NAMES]] for key, names in lists.items()}
    best = sorted(selection.scores.items(), key=lambda score: -score[1])[:10]
    scores = {name: round(float(score), 4) for name, score in best}
    log("call", api=api, status=status, seconds=round(seconds, 4), **outcome, **names, scores=scores)
