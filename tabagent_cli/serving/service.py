"""The app behind `tabagent serve`."""

from importlib.metadata import version
from time import monotonic
from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from prometheus_client import Counter, Histogram
from starlette.exceptions import HTTPException
from starlette.types import Receive, Scope, Send

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.serving import metrics, openapi
from tabagent_cli.serving.bodies import read_body, read_questions, status_of
from tabagent_cli.serving.deciding import Decider
from tabagent_cli.serving.guard import refusal
from tabagent_cli.serving.live_head import LiveHead
from tabagent_cli.serving.logs import describe, log
from tabagent_cli.serving.starting import Options

SINGLE, BATCH = "/v1/decide", "/v1/decide/batch"
OPEN_PATHS = ("/healthz", "/readyz", "/docs", "/openapi.json")
MAX_MESSAGE_LENGTH = 400

_DECISIONS = Counter("tabagent_decisions", "Decisions, answered or deferred for a reason.", ["outcome"])
_OUTCOMES = {reason: _DECISIONS.labels(reason or "answered") for reason in (None, "unsure", "unfamiliar", "timeout")}
_DURATIONS = Histogram("tabagent_request_seconds", "From a body to its reply.", ["path"], buckets=metrics.SECONDS)
_DURATION_OF = {path: _DURATIONS.labels(path) for path in (SINGLE, BATCH)}


class Service:
    """Decisions go around FastAPI, whose routing and validation would take about as long as the head does."""

    def __init__(self, live: LiveHead, options: Options) -> None:
        self._live, self._options = live, options
        self._decider = Decider(live.current)
        self._other_routes = _other_routes(live)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") not in _DURATION_OF:
            return await self._other_routes(scope, receive, send)
        if scope["method"] != "POST":
            return await refusal(405, "this path takes POST", {"Allow": "POST"})(scope, receive, send)
        try:
            reply = await self._reply(scope["path"], await read_body(scope, receive, self._options.max_body_bytes))
            response = Response(orjson.dumps(reply), media_type="application/json")
        except TabAgentError as error:
            response = refusal(status_of(error), str(error)[:MAX_MESSAGE_LENGTH])
        except Exception as error:
            log("request_failed", **describe(error))
            response = refusal(500, "the head failed on this request; the server's log says where")
        return await response(scope, receive, send)

    async def _reply(self, path: str, body: bytearray) -> dict[str, Any]:
        start, options = monotonic(), self._options
        if self._decider.head is not self._live.head:
            self._decider = Decider(self._live.current)
        decider = self._decider
        questions = await read_questions(body, decider.known, path == BATCH, options)
        answers = await decider.answer(questions, len(body), start + options.budget_seconds)

        for answer in answers:
            _OUTCOMES[answer["reason"]].inc()
        _DURATION_OF[path].observe(seconds := monotonic() - start)
        timed_out = bool(answers) and answers[-1]["reason"] == "timeout"
        if options.log_requests or timed_out:
            sizes = {"bytes": len(body), "decisions": len(answers), "deferred": sum(each["defer"] for each in answers)}
            event = "request_timed_out" if timed_out else "request_answered"
            log(event, path=path, head=decider.version, ms=round(1000 * seconds, 2), **sizes)
        return {"answers": answers} if path == BATCH else answers[0]


def _other_routes(live: LiveHead) -> FastAPI:
    # FastAPI's own pages load their scripts from a CDN.
    app = FastAPI(title="tabagent serve", version=version("tabagent-cli"), docs_url=None, redoc_url=None)

    @app.exception_handler(HTTPException)
    async def refuse(request: Request, error: HTTPException) -> Response:
        return refusal(error.status_code, f"{error.detail}; /docs lists the calls", dict(error.headers or {}))

    @app.get("/v1/head", summary="The head in service: its version, kind, candidates and quality.")
    async def head() -> dict[str, Any]:
        current = live.current
        parts = current.head.parts
        return {"head": current.version, "kind": parts.kind, "candidates": parts.candidates, "quality": parts.quality}

    @app.get("/healthz", summary="Whether a worker responds.")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/readyz", summary="Whether it can decide. A worker takes no request before its head has made a decision.")
    async def readiness() -> dict[str, str]:
        return {"status": "ready", "head": live.current.version}

    @app.get("/metrics", summary="Prometheus metrics, summed over the workers.", response_class=Response)
    async def scrape() -> Response:
        return Response(metrics.exposition(), media_type=metrics.CONTENT_TYPE)

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return HTMLResponse(openapi.page(document))

    document = app.openapi()  # FastAPI keeps this very object, and serves it.
    document["paths"] = {
        SINGLE: {"post": openapi.operation("A Request in, an Answer out.", openapi.Request, openapi.Answer)},
        BATCH: {"post": openapi.operation("A Batch in, Answers out.", openapi.Batch, openapi.Answers)},
        **document["paths"],
    }
    document |= {"components": openapi.components(), "security": [{"token": []}, {}]}
    return app
