"""Work that no request waits for."""

import queue
import threading
from collections.abc import Callable

from prometheus_client import Counter

MAX_WAITING_BYTES = 128 * 2**20
DRAIN_SECONDS = 10
_JOB_BYTES = 4096
LOST = Counter("tabagent_proxy_lost", "Recordings and log lines that failed, or found their queue full.", ["what"])


class Background:
    """A thread with a bounded queue. A job that raises, or finds the queue full, is counted and given up."""

    def __init__(self, what: str, report: Callable[[Exception], None]) -> None:
        self._lost, self._report = LOST.labels(what), report
        self._jobs: queue.SimpleQueue[tuple[Callable[[], None], int] | None] = queue.SimpleQueue()
        self._added = self._done = 0  # In bytes. Each has one writer.
        self._thread = threading.Thread(target=self._work, name=what, daemon=True)
        self._thread.start()

    def add(self, job: Callable[[], None], size: int = 0) -> None:
        if self._added - self._done > MAX_WAITING_BYTES:
            self._lost.inc()
        else:
            self._added += size + _JOB_BYTES
            self._jobs.put((job, size + _JOB_BYTES))

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join(DRAIN_SECONDS)

    def _work(self) -> None:
        for job, size in iter(self._jobs.get, None):
            try:
                job()
            except Exception as error:
                self._lost.inc()
                self._report(error)
            self._done += size
