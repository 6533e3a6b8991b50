"""One JSON line per event, on standard error. Never give these functions request text or credentials."""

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


def log(event: str, **fields: Any) -> None:
    line = {"time": datetime.now(UTC), "event": event, "pid": os.getpid(), **fields}
    # One write, so that workers' lines do not mix. A log that is closed, full or unread must not hold up a request.
    with suppress(OSError):
        if os.name == "nt" or select.select([], [sys.stderr], [], 0)[1]:
            os.write(sys.stderr.fileno(), orjson.dumps(line, default=str, option=orjson.OPT_APPEND_NEWLINE))


def describe(error: BaseException) -> dict[str, Any]:
    """Fields for `log`: an exception's type and places. Its message may quote a request, so it stays out."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    return {"error": type(error).__name__, "at": [f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames]}


class LibraryLogs(logging.Handler):
    """Puts what uvicorn and asyncio report in the same form, without the values that they fill in."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info and record.exc_info[1]
        message = str(record.msg).partition("\n")[0]
        log(record.levelname.lower(), source=record.name, message=message, **(describe(error) if error else {}))
