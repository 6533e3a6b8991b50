"""A server's log and metrics. Neither may hold request text or credentials, and no client chooses a metric's label."""

import logging
import os
import select
import sys
import traceback
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import orjson
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.responses import Response

SHARED_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5, 30)
"""Buckets for a histogram of durations."""


def shared_folder() -> Path | None:
    """Give the private folder that a server's workers share, and that goes when it stops. None outside a server."""
    return Path(os.environ[SHARED_FOLDER_VARIABLE]) if SHARED_FOLDER_VARIABLE in os.environ else None


def metrics_response() -> Response:
    return Response(generate_latest(workers_metrics()), media_type=CONTENT_TYPE_LATEST)


def workers_metrics() -> CollectorRegistry:
    """Give the metrics, summed over the workers. A worker's counts outlive it."""
    registry = CollectorRegistry()
    MultiProcessCollector(registry)
    return registry


def log(event: str, **fields: Any) -> None:
    """Write one JSON line to standard error."""
    line = {"time": datetime.now(UTC), "event": event, "pid": os.getpid(), **fields}
    # One write, so that workers' lines do not mix. A log that is closed, full or unread must not hold up a request.
    with suppress(OSError):
        if os.name == "nt" or select.select([], [sys.stderr], [], 0)[1]:
            os.write(sys.stderr.fileno(), orjson.dumps(line, default=str, option=orjson.OPT_APPEND_NEWLINE))


def describe(error: BaseException) -> dict[str, Any]:
    """Give an exception's type and places as fields for `log`. Its message may quote a request, so it stays out."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    return {"error": type(error).__name__, "at": [f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames]}


class LibraryLogs(logging.Handler):
    """Puts what uvicorn and asyncio report in the same form, without the values that they fill in."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info and record.exc_info[1]
        message = str(record.msg).partition("\n")[0]
        log(record.levelname.lower(), source=record.name, message=message, **(describe(error) if error else {}))
