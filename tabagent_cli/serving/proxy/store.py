"""What the workers have to remember between calls, in a file that they share."""

import hashlib
import os
import sqlite3
from pathlib import Path
from typing import Any

import orjson
from filelock import FileLock

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.serving.monitoring import describe, log

BUSY_SECONDS = 1
_ROW_BYTES = 100


class Store:
    """JSON values under hashed keys. The oldest go beyond `capacity` bytes. A failure is logged, and is a miss."""

    def __init__(self, path: Path, capacity: int, lasting: bool) -> None:
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with FileLock(path.with_suffix(".lock"), mode=0o600):
                os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
                self._database = sqlite3.connect(path, BUSY_SECONDS, isolation_level=None, check_same_thread=False)
                # A row's number is the count of all bytes written up to its end, which makes the table a ring.
                self._database.executescript(
                    f"PRAGMA journal_mode=WAL; PRAGMA synchronous={'NORMAL' if lasting else 'OFF'};"
                    "CREATE TABLE IF NOT EXISTS ring (upto INTEGER PRIMARY KEY, key TEXT UNIQUE, value BLOB);"
                    "CREATE TRIGGER IF NOT EXISTS forget AFTER INSERT ON ring"
                    f" BEGIN DELETE FROM ring WHERE upto < new.upto - {capacity}; END"
                )
        except (OSError, sqlite3.Error) as error:
            cause = getattr(error, "strerror", error)
            raise TabAgentError(f"{path}: {cause}; delete it, or set TABAGENT_CACHE to a folder to write in") from None

    def get(self, key: Any) -> Any:
        try:
            rows = self._database.execute("SELECT value FROM ring WHERE key = ?", [digest(key)]).fetchall()
        except sqlite3.Error as error:
            log("store_failed", **describe(error))
            return None
        return orjson.loads(rows[0][0]) if rows else None

    def put(self, key: Any, value: Any) -> None:
        written = orjson.dumps(value)
        try:
            self._database.execute(
                "REPLACE INTO ring SELECT coalesce(max(upto), 0) + ?, ?, ? FROM ring",
                [len(written) + _ROW_BYTES, digest(key), written],
            )
        except sqlite3.Error as error:
            log("store_failed", **describe(error))


def digest(value: Any) -> str:
    return hashlib.sha256(orjson.dumps(value)).hexdigest()[:32]
