"""The app behind `tabagent serve`: it answers requests within a time budget, and watches them for drift."""

import asyncio
import collections
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from time import monotonic
from typing import Any

import orjson
from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse
from jinja2 import Template
from prometheus_client import Counter, Gauge, Histogram
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.decisions import Kind
from tabagent_cli.head.head import Head
from tabagent_cli.schema.card import Card
from tabagent_cli.schema.guard import READ_NO_SOURCE
from tabagent_cli.serving import bodies
from tabagent_cli.serving.bodies import Batch, Refused, Request
from tabagent_cli.serving.listening import Guard, refusal
from tabagent_cli.serving.live_head import LiveHead, Loaded
from tabagent_cli.serving.monitoring import SECONDS, describe, log, metrics_response

SINGLE, BATCH = "/v1/decide", "/v1/decide/batch"
OPEN_PATHS = ("/healthz", "/readyz", "/docs", "/openapi.json")
MAX_MESSAGE_LENGTH = 400
MAX_IDS_ON_TIMEOUT = 1000

# Work within these sizes is done on the event loop: handing it to a thread would cost about as much as the work.
QUICK_TO_PARSE_BYTES = 2**15
QUICK_TO_DECIDE_BYTES = 2**13
QUICK_NEW_CANDIDATES = 64

PAIRS_BETWEEN_CLOCK_CHECKS = 20_000
REQUESTS_BETWEEN_CLOCK_CHECKS = 32

DRIFT_WINDOW = 200
DRIFT_MARGIN = 0.18
"""How far the share of unfamiliar requests may pass training's. One odd conversation brings many in a row."""

_DECISIONS = Counter("tabagent_decisions", "Decisions, answered or deferred for a reason.", ["outcome"])
_OUTCOMES = {reason: _DECISIONS.labels(reason or "answered") for reason in (None, "unsure", "unfamiliar", "timeout")}
_DURATIONS = Histogram("tabagent_request_seconds", "From a body to its reply.", ["path"], buckets=SECONDS)
_DURATION_OF = {path: _DURATIONS.labels(path) for path in (SINGLE, BATCH)}
# The workers draw on the same traffic, so the latest window of any of them stands for all.
_RECENT = Gauge("tabagent_recent_share", "Of recent decisions.", ["signal"], multiprocess_mode="mostrecent")
_TRAINING = Gauge("tabagent_training_share", "The same in training.", ["signal"], multiprocess_mode="mostrecent")
_DRIFTING = Gauge("tabagent_drifting", "1 while many requests are unfamiliar.", multiprocess_mode="mostrecent")
_THREADS = ThreadPoolExecutor(8, "decide")

Answer = dict[str, Any]
"""With the keys of `bodies.Answer`."""


def make_app(head: Path, token: str | None, **settings: Any) -> ASGIApp:
    return Guard(Service(LiveHead(head), **settings), token, open_paths=OPEN_PATHS)


class Service:
    """Decisions go around FastAPI, whose routing would take about as long as the head does."""

    def __init__(
        self, live: LiveHead, budget_seconds: float, max_body_bytes: int, max_batch: int, log_requests: bool
    ) -> None:
        self._live, self._budget_seconds, self._log_requests = live, budget_seconds, log_requests
        self._max_body_bytes, self._max_batch = max_body_bytes, max_batch
        self._decider = Decider(live.current)
        self._other_routes = _other_routes(live)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("path") not in (SINGLE, BATCH) or scope["method"] != "POST":
            return await self._other_routes(scope, receive, send)
        try:
            reply = await self._reply(scope["path"], await bodies.read_body(scope, receive, self._max_body_bytes))
            response = Response(orjson.dumps(reply), media_type="application/json")
        except TabAgentError as error:
            response = refusal(error.status if isinstance(error, Refused) else 422, str(error)[:MAX_MESSAGE_LENGTH])
        except Exception as error:
            log("request_failed", **describe(error))
            response = refusal(500, "the head failed on this request; the server's log says where")
        return await response(scope, receive, send)

    async def _reply(self, path: str, body: bytes) -> dict[str, Any]:
        start = monotonic()
        if self._decider.head is not self._live.head:
            self._decider = Decider(self._live.current)
        decider = self._decider

        def read() -> tuple[list[Request], list[int]]:
            requests = bodies.parse_requests(body, path == BATCH, self._max_body_bytes, self._max_batch)
            decider.check_fields(requests)
            return requests, bodies.count_new_candidates(requests, decider.priors.keys())

        requests, new_candidates = read() if len(body) <= QUICK_TO_PARSE_BYTES else await asyncio.to_thread(read)
        answers = await decider.answer(requests, new_candidates, len(body), start + self._budget_seconds)

        for answer in answers:
            _OUTCOMES[answer["reason"]].inc()
        _DURATION_OF[path].observe(seconds := monotonic() - start)
        timed_out = bool(answers) and answers[-1]["reason"] == "timeout"
        if self._log_requests or timed_out:
            sizes = {"bytes": len(body), "decisions": len(answers), "deferred": sum(each["defer"] for each in answers)}
            event = "request_timed_out" if timed_out else "request_answered"
            log(event, path=path, head=decider.version, ms=round(1000 * seconds, 2), **sizes)
        return {"answers": answers} if path == BATCH else answers[0]


class Decider:
    """Answers requests with one version of the head, without holding up the event loop."""

    def __init__(self, loaded: Loaded) -> None:
        self.head, self.version = loaded
        parts = self.head.parts
        self.priors = dict(sorted(self.head.priors.items(), key=lambda entry: -entry[1]))
        self._fields = fields_read(parts.card)
        self._drift = Drift(self.head)
        self._is_quick = loaded.is_quick

    def check_fields(self, requests: Sequence[Request]) -> None:
        """Refuse a context in which the head would read nothing, as after a slip in typing its key."""
        for context in (request.context for request in requests if self._fields):
            if context and isinstance(context, dict) and context.keys().isdisjoint(self._fields):
                raise TabAgentError(f"context: has none of the fields that the head reads: {', '.join(self._fields)}")

    async def answer(
        self, requests: list[Request], new_candidates: list[int], body_bytes: int, deadline: float
    ) -> list[Answer]:
        answers: list[Answer] = []
        most_new = max(new_candidates, default=0)
        is_small = body_bytes <= QUICK_TO_DECIDE_BYTES and len(requests) == 1 and most_new <= QUICK_NEW_CANDIDATES
        if self._is_quick and is_small and not requests[0].explain:
            self._work(requests, most_new, answers, deadline)
        else:
            work = asyncio.wrap_future(_THREADS.submit(self._work, requests, most_new, answers, deadline))
            await asyncio.wait([work], timeout=deadline - monotonic())
            if not work.cancel():
                work.result()
        answers = answers.copy()  # A thread cannot be stopped, and may still add to its own list.
        for request, new, answer in zip(requests, new_candidates, answers, strict=False):
            self._drift.observe(request, new, answer)
        return answers + [self._timed_out(request) for request in requests[len(answers) :]]

    def _work(self, requests: list[Request], most_new: int, answers: list[Answer], deadline: float) -> None:
        """Add to `answers` until all are there or the deadline has passed."""
        # An agent's requests mostly share their new candidates, but each may bring its own, which are slow to index.
        pairs = len(self.priors) + 100 * most_new
        step = min(REQUESTS_BETWEEN_CLOCK_CHECKS, 1 + PAIRS_BETWEEN_CLOCK_CHECKS // pairs)
        for start in range(0, len(requests), step):
            part = [request.arguments for request in requests[start : start + step]]
            decided = [self.head.decide(**part[0])] if len(part) == 1 else self.head.decide_many(part)
            for request, given in zip(requests[start : start + step], decided, strict=True):
                reason = "unfamiliar" if given.unfamiliar else "unsure" if given.defer else None
                answer = self._answer(given.ids, given.probabilities, given.confidence, reason)
                if request.explain and monotonic() <= deadline:
                    answer["explanation"] = asdict(self.head.explain(**request.arguments))
                if monotonic() > deadline:
                    return
                answers.append(answer)

    def _timed_out(self, request: Request) -> Answer:
        """List training's favourites first. A shortlist keeps all on offer, so that a caller who filters hides none."""
        chooses_one = self.head.parts.kind in (Kind.SINGLE_CLASS, Kind.POLICY)
        length = min(request.k or (1 if chooses_one else MAX_IDS_ON_TIMEOUT), MAX_IDS_ON_TIMEOUT)
        offered = sorted(dict.fromkeys(request.offered), key=lambda name: -self.priors.get(name, 0))
        ids = list(islice(offered or self.priors, length))
        return self._answer(ids, [self.priors.get(name, 0.0) for name in ids], 0.0, "timeout")

    def _answer(self, ids: list[str], probabilities: list[float], confidence: float, reason: str | None) -> Answer:
        return {
            "ids": ids,
            "probabilities": probabilities,
            "defer": reason is not None,
            "reason": reason,
            "confidence": confidence,
            "head": self.version,
        }


class Drift:
    """Reports how each window of requests differs from the head's training set."""

    def __init__(self, head: Head) -> None:
        parts, self._trained, self._drifting = head.parts, set(head.ids), False
        self._counts: collections.Counter[str] = collections.Counter()
        # A head from a catalog alone calls no request unfamiliar.
        unfamiliar = parts.settings.unfamiliar if parts.examples else 0
        self._training = {"unfamiliar": unfamiliar, "deferred": parts.quality.get("deferred", 0)}
        self._training |= {"new_candidates": 0, "new_history": 0}
        for signal, share in self._training.items():
            _TRAINING.labels(signal).set(share)

    def observe(self, request: Request, new_candidates: int, answer: Answer) -> None:
        counts = self._counts
        counts["all"] += 1
        counts["unfamiliar"] += answer["reason"] == "unfamiliar"
        counts["deferred"] += answer["defer"]
        counts["new_candidates"] += bool(new_candidates)
        counts["new_history"] += not self._trained >= set(request.history or ())
        if counts["all"] == DRIFT_WINDOW:
            self._publish({signal: counts[signal] / DRIFT_WINDOW for signal in self._training})
            counts.clear()

    def _publish(self, shares: dict[str, float]) -> None:
        for signal, share in shares.items():
            _RECENT.labels(signal).set(share)
        drifting = shares["unfamiliar"] >= self._training["unfamiliar"] + DRIFT_MARGIN
        _DRIFTING.set(drifting)
        if drifting != self._drifting:
            log("drift_started" if drifting else "drift_ended", **shares)
        self._drifting = drifting


def fields_read(card: Card) -> list[str]:
    """List the fields of a context that a card reads, or none if it may read any."""
    fields = {"request"}
    for feature in card.features:
        if feature.family != "schema" and feature.operator not in READ_NO_SOURCE:
            if re.search(r"@|\*|\bcontext\b(?!\.\w)", feature.source):
                return []
            fields.update(re.findall(r"\bcontext\.(\w+)", feature.source))
    return sorted(fields)


def _other_routes(live: LiveHead) -> FastAPI:
    app = FastAPI(title="tabagent serve", version=version("tabagent-cli"), docs_url=None, redoc_url=None)
    refused: Any = {"4XX": {"model": bodies.Refusal, "description": "Malformed, past a limit, or without the token."}}

    @app.exception_handler(HTTPException)
    async def refuse(request: Any, error: HTTPException) -> Response:
        return refusal(error.status_code, f"{error.detail}; /docs lists the calls", dict(error.headers or {}))

    @app.post(SINGLE, summary="A Request in, an Answer out.", response_model=bodies.Answer, responses=refused)
    async def decide(request: Request) -> None:
        """Answered by the head."""  # `Service` takes this call and the next. They stand here for the document.

    @app.post(BATCH, summary="A Batch in, Answers out.", response_model=bodies.Answers, responses=refused)
    async def decide_batch(batch: Batch) -> None:
        """Answered by one version of the head."""

    @app.get("/v1/head", summary="The head in service: its version, kind, candidates and quality.")
    async def about() -> dict[str, Any]:
        head, version = live.current
        return {"head": version, "kind": head.parts.kind, "candidates": head.ids, "quality": head.parts.quality}

    @app.get("/healthz", summary="Whether a worker responds.")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/readyz", summary="Whether it can decide. A worker takes no request before its head has made a decision.")
    async def readiness() -> dict[str, str]:
        return {"status": "ready", "head": live.current.version}

    @app.get("/metrics", summary="Prometheus metrics, summed over the workers.", response_class=Response)
    async def metrics() -> Response:
        return metrics_response()

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        page = Template(Path(__file__).with_name("docs.html").read_text("utf-8"), autoescape=True)
        return HTMLResponse(page.render(document))

    document = app.openapi()  # FastAPI keeps this very object, and serves it.
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"token": []}, {}]
    return app
