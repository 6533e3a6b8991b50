"""Who may call: whoever has the token, or without one, programs on this machine but not the pages in its browser."""

import hmac
from collections.abc import Collection
from functools import lru_cache

import orjson
from prometheus_client import Counter
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from tabagent_cli.serving.listening import is_loopback
from tabagent_cli.serving.logs import log

REFUSED = Counter("tabagent_refused_requests", "Requests that got an error status from us.", ["status"])


class Guard:
    """ASGI middleware. The token comes in `header`, as `Bearer TOKEN` or bare; `open_paths` are open to anyone."""

    def __init__(
        self, app: ASGIApp, token: str | None, header: str = "authorization", open_paths: Collection[str] = ()
    ) -> None:
        self._app, self._open_paths = app, open_paths
        self._token, self._header = token.encode() if token else None, header.lower().encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        checked = scope["type"] == "http" and scope["path"] not in self._open_paths
        objection = self._objection(dict(scope["headers"])) if checked else None
        await (objection or self._app)(scope, receive, send)

    def _objection(self, headers: dict[bytes, bytes]) -> Response | None:
        if self._token:
            given = headers.get(self._header, b"")
            if hmac.compare_digest(given[7:].strip() if given[:7].lower() == b"bearer " else given, self._token):
                return None
            message = f"send the server's token in the header {self._header.decode().title()}: Bearer TOKEN"
            return refusal(401, message, {"WWW-Authenticate": "Bearer"})
        # A page whose name was rebound to 127.0.0.1 still sends that name.
        host = headers.get(b"host", b"localhost")
        if not _names_loopback(host):
            return refusal(403, "without a token, this server answers only to localhost or a loopback address")
        if headers.get(b"origin") not in (None, b"http://" + host) or headers.get(b"sec-fetch-site") == b"cross-site":
            return refusal(403, "without a token, this server refuses requests from other sites' pages")
        return None


def refusal(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    """An error in the shape that OpenAI's and Anthropic's clients read. The message may quote the request."""
    REFUSED.labels(status).inc()
    log("request_refused", status=status)
    return Response(orjson.dumps({"error": {"message": message}}), status, headers, "application/json")


@lru_cache(maxsize=16)
def _names_loopback(host: bytes) -> bool:
    name, _, port = host.decode("latin-1").rpartition(":")
    return is_loopback((name if name and port.isdigit() else host.decode("latin-1")).strip("[]"))
