"""Listen on a port: worker processes under a parent that replaces any that dies, and the guard on who may call.

The parent is uvicorn's supervisor. Its start succeeds or says why not, and no worker outlives it.
"""

import asyncio
import gc
import hmac
import ipaddress
import logging
import multiprocessing
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Collection
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import orjson
from prometheus_client import Counter
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.config import STARTUP_FAILURE, Config
from uvicorn.importer import import_from_string
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.supervisors import Multiprocess

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.serving.monitoring import SHARED_FOLDER_VARIABLE, LibraryLogs, describe, log

TOKEN_VARIABLE = "TABAGENT_TOKEN"
MIN_TOKEN_LENGTH = 16
MAX_HEADER_BYTES = 2**16
HEADER_SECONDS = 30
START_SECONDS = 300

# The workers are the parallelism; a pool of BLAS threads in each would only spin.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
_UVICORN: dict[str, Any] = {
    "factory": True,
    "log_config": None,
    "access_log": False,
    "proxy_headers": False,
    "server_header": False,
    "ws": "none",
    "timeout_keep_alive": 75,  # Longer than clients and load balancers keep an idle connection, so they close it first.
    "timeout_graceful_shutdown": 30,
    "timeout_worker_healthcheck": 30,
}
_REFUSED = Counter("tabagent_refused_requests", "Requests that got an error status from us.", ["status"])


def read_token(file: Path | None) -> str | None:
    """Read the token from the file, or else the environment. It is never an argument, which others could read."""
    token = file.read_text("utf-8-sig", "replace") if file else os.environ.get(TOKEN_VARIABLE)
    if token is None:
        return None
    token = token.strip()
    if len(token) < MIN_TOKEN_LENGTH or not all("!" <= char <= "~" for char in token):
        raise TabAgentError(
            f"{file or TOKEN_VARIABLE}: a token needs {MIN_TOKEN_LENGTH} or more ASCII characters and no spaces;"
            " `openssl rand -hex 24` makes one"
        )
    return token


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guard:
    """Lets in whoever has the token, or without one, programs on this machine but not the pages in its browser.

    The token comes in `header`, as `Bearer TOKEN` or bare. `open_paths` are open to anyone.
    """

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
    """Make an error in the shape that OpenAI's and Anthropic's clients read. The message may quote the request."""
    _REFUSED.labels(status).inc()
    log("request_refused", status=status)
    return Response(orjson.dumps({"error": {"message": message}}), status, headers, "application/json")


@lru_cache(maxsize=16)
def _names_loopback(host: bytes) -> bool:
    name, _, port = host.decode("latin-1").rpartition(":")
    return is_loopback((name if name and port.isdigit() else host.decode("latin-1")).strip("[]"))


def listen(
    factory: str, arguments: dict[str, Any], host: str, port: int, workers: int, token: str | None, **uvicorn: Any
) -> None:
    """Serve until SIGINT or SIGTERM, after printing `Listening on URL` once every worker is ready.

    `factory` is `module:function`, so that only the workers import the app. Each calls it with the token and the
    `arguments`, and a `TabAgentError` that it raises is raised here. The app itself checks the token, with `Guard`.
    """
    if not (token or is_loopback(host)):
        raise TabAgentError(
            f"--host {host}: other machines could reach this address, so it needs a token;"
            f" set {TOKEN_VARIABLE} or give --token-file"
        )
    with _bind(host, port) as listener, tempfile.TemporaryDirectory(prefix="tabagent-serving-") as folder:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # A reply's body must not wait for an ACK.
        os.environ.update({**_ONE_THREAD, **os.environ, SHARED_FOLDER_VARIABLE: folder})
        logging.basicConfig(handlers=[LibraryLogs()])
        failure = Path(folder, "failure")
        start = partial(_start_worker, factory, arguments | {"token": token}, failure)
        config = Config(start, workers=workers, http=BoundedHeaders, **_UVICORN, **uvicorn)
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        try:
            _Supervisor(config, listener, url).run()
        finally:
            del os.environ[SHARED_FOLDER_VARIABLE]
        if failure.exists():
            raise TabAgentError(failure.read_text("utf-8", "replace"))


def _bind(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise TabAgentError(f"cannot listen on {host}, port {port}: {cause}; choose another --host or --port") from None


class BoundedHeaders(HttpToolsProtocol):
    """Limits the size of a request's headers and the wait for them. uvicorn does neither, and no token is seen yet."""

    _unfinished = 0
    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._timer = self.loop.call_later(HEADER_SECONDS, transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._unfinished += len(data)
        super().data_received(data)
        if self._unfinished > MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are larger than the limit of {MAX_HEADER_BYTES:,} bytes.")
        # Any byte stops uvicorn's timer for an idle connection, also one that completes no request.
        elif not self._timer and (self.cycle is None or self.cycle.response_complete):
            self._timer = self.loop.call_later(HEADER_SECONDS, self.transport.close)

    def on_headers_complete(self) -> None:
        self._stop_timer()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unfinished = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._unfinished = 0
        super().on_message_complete()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None


class _Supervisor(Multiprocess):
    def __init__(self, config: Config, listener: socket.socket, url: str) -> None:
        super().__init__(config, [listener])
        self._url = url

    def init_processes(self) -> None:
        # Workers inherit this, so that a Ctrl-C while they import prints no traceback.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        super().init_processes()
        signal.signal(signal.SIGINT, handler)
        if all(process.wait_until_ready(START_SECONDS) for process in self.processes):
            print(f"Listening on {self._url}", flush=True)

    def keep_subprocess_alive(self) -> None:
        before = list(self.processes)
        super().keep_subprocess_alive()
        for process in set(before).difference(self.processes):
            log("worker_replaced", worker=process.pid, exit_code=process.exitcode)


def _start_worker(factory: str, arguments: dict[str, Any], failure: Path) -> ASGIApp:
    logging.basicConfig(handlers=[LibraryLogs()])
    threading.Thread(target=_stop_with_parent, args=[failure.parent], daemon=True).start()
    try:
        make_app = import_from_string(factory)
        _favour_requests()
        app = make_app(**arguments)
    except Exception as error:
        cause = str(error) if isinstance(error, TabAgentError | OSError) else f"a worker failed: {describe(error)}"
        staged = failure.with_suffix(f".{os.getpid()}")
        staged.write_text(cause, "utf-8", "replace")
        staged.replace(failure)
        sys.exit(STARTUP_FAILURE)
    log("worker_started")
    return app


def _favour_requests() -> None:
    """Tune the interpreter, after the imports and before the head is loaded, since that has to stay collectable."""
    sys.setswitchinterval(1e-4)  # The loop often gives up the GIL, and would wait 5 ms for a busy thread to return it.
    gc.freeze()  # A full collection would otherwise walk every imported module, while requests wait.
    gc.set_threshold(50_000)  # Parsing one body makes thousands of objects, and none of them is in a cycle.


def _stop_with_parent(folder: Path) -> None:
    """Stop when the parent is killed, or the worker would hold the port for ever, and a copy of the head would stay."""
    if parent := multiprocessing.parent_process():
        parent.join()
        shutil.rmtree(folder, ignore_errors=True)
        os.kill(os.getpid(), signal.SIGTERM)
