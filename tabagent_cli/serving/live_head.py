"""Follow the head in a folder as it is replaced, and go on with the last good one if the new one does not load."""

import fnmatch
import gc
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from prometheus_client import Counter

from tabagent_cli.base.encoders import STATIC
from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.folders import MANIFEST, current_file
from tabagent_cli.head.head import Head, load_head
from tabagent_cli.head.storage import DECIDING_FILES, HEAD_FORMAT, WEIGHT_FILES, version_of
from tabagent_cli.serving.monitoring import describe, log, shared_folder

POLL_SECONDS = 0.25
QUICK_CANDIDATES = 10_000
SWAPS = Counter("tabagent_head_swaps", "New heads that a worker took or refused.", ["result"])
_SWAPPED, _REFUSED = SWAPS.labels("swapped"), SWAPS.labels("refused")

Stamp = dict[str, tuple[int, int, int]]


class Loaded(NamedTuple):
    head: Head
    version: str
    """A digest of the head's files."""

    @property
    def is_quick(self) -> bool:
        """Whether a decision takes about as long as handing it to a thread would."""
        return self.head.parts.settings.encoder == STATIC and len(self.head.ids) <= QUICK_CANDIDATES


class LiveHead:
    """Make one in each worker. Read `head` or `current` once per request: a swap only replaces that reference.

    `adopt` is given each head before it goes live, off the event loop, and may refuse it by raising.
    """

    def __init__(self, folder: Path, adopt: Callable[[Loaded], None] = lambda _: None) -> None:
        self._folder, self._adopt, self._closed = folder, adopt, threading.Event()
        shared = shared_folder()
        self._spare = shared and shared / "last-good-head"
        stamp = self._stamp()
        try:
            self._go_live(_load(folder))
        except Exception as error:
            # A worker that replaces a dead one goes on with the head that the others serve.
            if not (self._spare and self._spare.exists()):
                raise
            self._refuse(error)
            with FileLock(self._spare.with_suffix(".lock")):
                self._go_live(_load(self._spare))
        self._keep_spare()
        threading.Thread(target=self._follow, args=[stamp], name="live-head", daemon=True).start()

    @property
    def head(self) -> Head:
        return self.current.head

    def close(self) -> None:
        self._closed.set()

    def _follow(self, tried: Stamp) -> None:
        stamp = tried
        while not self._closed.wait(POLL_SECONDS):
            before, stamp = stamp, self._stamp()
            if stamp == before != tried:  # Changed, and now at rest.
                tried = stamp
                self._swap()

    def _swap(self) -> None:
        gc.collect()  # A head's caches refer back to it, so nothing else frees the one before last.
        try:
            loaded = _load(self._folder)
            if loaded.version == self.current.version:
                return
            self._go_live(loaded)
        except Exception as error:
            self._refuse(error)
            return
        self._keep_spare()
        _SWAPPED.inc()
        log("head_swapped", head=loaded.version)

    def _go_live(self, loaded: Loaded) -> None:
        self._adopt(loaded)
        self.current = loaded

    def _refuse(self, error: Exception) -> None:
        _REFUSED.inc()
        log("head_refused", **({"reason": str(error)} if isinstance(error, TabAgentError) else describe(error)))

    def _stamp(self) -> Stamp:
        stamp = {}
        for name in (MANIFEST, *DECIDING_FILES):
            with suppress(OSError):
                status = current_file(self._folder, name).stat()
                stamp[name] = status.st_ino, status.st_size, status.st_ctime_ns
        return stamp

    def _keep_spare(self) -> None:
        if not self._spare:
            return
        # The folder may have changed again, or the disk be full; the older spare then stays.
        with suppress(TabAgentError, OSError), FileLock(self._spare.with_suffix(".lock")):
            with suppress(TabAgentError):
                if version_of(HEAD_FORMAT.read_manifest(self._spare)) == self.current.version:
                    return
            weights = fnmatch.filter(HEAD_FORMAT.read_manifest(self._folder)["files"], WEIGHT_FILES)
            manifest, files = HEAD_FORMAT.read(self._folder, (*DECIDING_FILES, *weights))
            if version_of(manifest) == self.current.version:
                HEAD_FORMAT.write(self._spare, files, manifest)


def _load(folder: Path) -> Loaded:
    while True:  # A write in between would give a head the version of another.
        manifest = HEAD_FORMAT.read_manifest(folder)
        head = load_head(folder)
        if HEAD_FORMAT.read_manifest(folder) == manifest:
            return Loaded(head, version_of(manifest))
