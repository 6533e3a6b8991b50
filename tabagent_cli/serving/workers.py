"""uvicorn's supervisor, with a start that succeeds or says why not, and workers that do not outlive their parent."""

import logging
import multiprocessing
import os
import shutil
import signal
import socket
import sys
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from uvicorn.config import STARTUP_FAILURE, Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.supervisors import Multiprocess

from tabagent_cli.errors import TabAgentError
from tabagent_cli.serving.logs import LibraryLogs, describe, log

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
