"""Run an ASGI app in worker processes, under a parent that replaces any that dies.

uvicorn's supervisor, with a start that succeeds or says why not, and workers that do not outlive their parent.
"""

import gc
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
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from uvicorn.config import STARTUP_FAILURE, Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.supervisors import Multiprocess

from tabagent_cli.base.errors import NotAvailable, TabAgentError
from tabagent_cli.serving.logs import LibraryLogs, describe, log

LOOPBACK = "127.0.0.1"
TOKEN_VARIABLE = "TABAGENT_TOKEN"
MIN_TOKEN_LENGTH = 16

_SHARED = "PROMETHEUS_MULTIPROC_DIR"
# The workers are the parallelism; a pool of BLAS threads in each would only spin.
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}


def require_serve_extra() -> None:
    """Call this before importing a module that needs the extra."""
    if not all(map(find_spec, ("aiohttp", "fastapi", "httptools", "prometheus_client", "uvicorn"))):
        raise NotAvailable("serving needs the serve extra: in the checkout, run pip install '.[serve]'")


def read_token(file: Path | None) -> str | None:
    """From the file, or else from the environment. It is never an argument, which other users could read."""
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


def shared_folder() -> Path | None:
    """A private folder that the workers share, and that goes when the server stops. None outside `listen`."""
    return Path(os.environ[_SHARED]) if _SHARED in os.environ else None


def favour_requests() -> None:
    """Call this in a worker after its imports, and before it loads a head, which has to stay collectable."""
    sys.setswitchinterval(1e-4)  # The loop often gives up the GIL, and would wait 5 ms for a busy thread to return it.
    gc.freeze()  # A full collection would otherwise walk every imported module, while requests wait.
    gc.set_threshold(50_000)  # Parsing one body makes thousands of objects, and none of them is in a cycle.


def listen(
    make_app: Callable[[], Any], host: str, port: int, workers: int, token: str | None, **uvicorn_settings: Any
) -> None:
    """Serve until SIGINT or SIGTERM, after printing `Listening on URL` once every worker is ready.

    Each worker calls `make_app`, so it must pickle: a module's function, or a `partial` of one. A `TabAgentError` that
    it raises is raised here. The app itself checks the token, with `Guard`.
    """
    require_serve_extra()

    if not (token or is_loopback(host)):
        raise TabAgentError(
            f"--host {host}: other machines could reach this address, so it needs a token;"
            f" set {TOKEN_VARIABLE} or give --token-file"
        )
    with _bind(host, port) as listener, tempfile.TemporaryDirectory(prefix="tabagent-serving-") as folder:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # A reply's body must not wait for an ACK.
        os.environ.update({**_ONE_THREAD, **os.environ, _SHARED: folder})
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        try:
            supervise(make_app, listener, url, Path(folder), workers=workers, **uvicorn_settings)
        finally:
            del os.environ[_SHARED]


def _bind(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise TabAgentError(f"cannot listen on {host}, port {port}: {cause}; choose another --host or --port") from None


START_SECONDS = 300
MAX_HEADER_BYTES = 2**16


class _BoundedHeaders(HttpToolsProtocol):
    """uvicorn's own would keep headers of any size, before the token is checked."""

    _unfinished = 0

    def data_received(self, data: bytes) -> None:
        self._unfinished += len(data)
        super().data_received(data)
        if self._unfinished > MAX_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are larger than the limit of {MAX_HEADER_BYTES:,} bytes.")

    def on_body(self, body: bytes) -> None:
        self._unfinished = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._unfinished = 0
        super().on_message_complete()


_SETTINGS: dict[str, Any] = {
    "factory": True,
    "http": _BoundedHeaders,
    "log_config": None,
    "access_log": False,
    "proxy_headers": False,
    "server_header": False,
    "ws": "none",
    "timeout_keep_alive": 75,  # Longer than clients and load balancers keep an idle connection, so they close it first.
    "timeout_graceful_shutdown": 30,
    "timeout_worker_healthcheck": 30,
}


def supervise(make_app: Callable[[], Any], listener: socket.socket, url: str, folder: Path, **settings: Any) -> None:
    failure = folder / "failure"
    logging.basicConfig(handlers=[LibraryLogs()])
    config = Config(partial(_start_worker, make_app, failure), **{**_SETTINGS, **settings})
    _Supervisor(config, listener, url).run()
    if failure.exists():
        raise TabAgentError(failure.read_text("utf-8", "replace"))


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


def _start_worker(make_app: Callable[[], Any], failure: Path) -> Any:
    logging.basicConfig(handlers=[LibraryLogs()])
    threading.Thread(target=_stop_with_parent, args=[failure.parent], daemon=True).start()
    try:
        app = make_app()
    except Exception as error:
        cause = str(error) if isinstance(error, TabAgentError | OSError) else f"a worker failed: {describe(error)}"
        staged = failure.with_suffix(f".{os.getpid()}")
        staged.write_text(cause, "utf-8", "replace")
        staged.replace(failure)
        sys.exit(STARTUP_FAILURE)
    log("worker_started")
    return app


def _stop_with_parent(folder: Path) -> None:
    """After a SIGKILL of the parent, its workers would hold the port for ever, and a copy of the head would stay."""
    if parent := multiprocessing.parent_process():
        parent.join()
        shutil.rmtree(folder, ignore_errors=True)
        os.kill(os.getpid(), signal.SIGTERM)
