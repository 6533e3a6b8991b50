"""The head in a folder, followed as it is replaced."""

import hashlib
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import orjson
from filelock import FileLock
from prometheus_client import Counter

from tabagent_cli.errors import TabAgentError
from tabagent_cli.folders import MANIFEST
from tabagent_cli.head.head import Head
from tabagent_cli.head.storage import HEAD_FORMAT, load_head
from tabagent_cli.serving.listening import shared_folder
from tabagent_cli.serving.logs import describe, log

POLL_SECONDS = 0.25
SWAPS = Counter("tabagent_head_swaps", "New heads that a worker took or refused.", ["result"])
_SWAPPED, _REFUSED = SWAPS.labels("swapped"), SWAPS.labels("refused")


class Loaded(NamedTuple):
    head: Head
    version: str
    """A digest of the head's files."""


class LiveHead:
    """Make one in each worker. Read `head` or `current` once per request: a swap only replaces that reference."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._closed = folder, threading.Event()
        shared = shared_folder()
        self._spare = shared and shared / "last-good-head"
        self._tried = self._stamp()
        try:
            self.current = _load(folder)
        except TabAgentError as error:
            # A worker that replaces a dead one goes on with the head that the others serve.
            if not (self._spare and self._spare.exists()):
                raise
            self._refuse(error)
            with FileLock(self._spare.with_suffix(".lock")):
                self.current = _load(self._spare)
        self._keep_spare()
        threading.Thread(target=self._follow, name="live-head", daemon=True).start()

    @property
    def head(self) -> Head:
        return self.current.head

    def close(self) -> None:
        self._closed.set()

    def _follow(self) -> None:
        stamp = self._tried
        while not self._closed.wait(POLL_SECONDS):
            before, stamp = stamp, self._stamp()
            if stamp == before != self._tried:  # Changed, and now at rest.
                self._tried = stamp
                self._swap()

    def _swap(self) -> None:
        try:
            self.current = _load(self._folder)
        except Exception as error:
            self._refuse(error)
            return
        self._keep_spare()
        _SWAPPED.inc()
        log("head_swapped", head=self.current.version)

    def _refuse(self, error: Exception) -> None:
        _REFUSED.inc()
        log("head_refused", **({"reason": str(error)} if isinstance(error, TabAgentError) else describe(error)))

    def _stamp(self) -> dict[str, tuple[int, int, int]]:
        stamp = {}
        for name in (MANIFEST, *HEAD_FORMAT.files):
            with suppress(OSError):
                status = (self._folder / name).stat()
                stamp[name] = status.st_ino, status.st_size, status.st_ctime_ns
        return stamp

    def _keep_spare(self) -> None:
        if not self._spare:
            return
        # The folder may have changed again, or the disk be full; the older spare then stays.
        with suppress(TabAgentError, OSError), FileLock(self._spare.with_suffix(".lock")):
            manifest = HEAD_FORMAT.read_manifest(self._folder)
            if _version(manifest) != self.current.version:
                return
            if not (self._spare.exists() and _version(HEAD_FORMAT.read_manifest(self._spare)) == _version(manifest)):
                names = manifest["files"].keys() & HEAD_FORMAT.files
                files = {name: HEAD_FORMAT.read_file(self._folder, manifest, name) for name in names}
                HEAD_FORMAT.write(self._spare, files, manifest)


def _load(folder: Path) -> Loaded:
    version = _version(HEAD_FORMAT.read_manifest(folder))
    head = load_head(folder)
    # The first decision reads the embedding table, and shows that the head works.
    head.decide("Warm up.", candidates=[*head.parts.candidates[:1], {"id": "new", "description": "A new one."}])
    return Loaded(head, version)


def _version(manifest: dict) -> str:
    return hashlib.sha256(orjson.dumps(manifest["files"], option=orjson.OPT_SORT_KEYS)).hexdigest()[:12]
