"""Other processes that take calls: this machine's, or a Dask cluster's. No call needs a shared folder."""

import logging
import os
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.evaluation.cache import code_version
from tabagent_cli.evaluation.collect import differences

if TYPE_CHECKING:
    from distributed import Client

Tag = TypeVar("Tag")
Result = TypeVar("Result")

CALLS_PER_SLOT = 2
POLL_SECONDS = 2
_POOLS_WITHIN_USUAL_LIMIT = 64
"""A pool holds eight pipes open, and a process may usually hold 1,024 files."""
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")
_SAME_CODE = "install the same tabagent-cli and libraries on the scheduler and on every worker"


@dataclass(frozen=True)
class Workers:
    submit: Callable[[int, Callable[[], Any]], Future]
    """Takes the number of a slot and a call. On this machine a slot is one process; a cluster chooses for itself."""
    slots: Callable[[], int]
    """How many calls can run at once, now."""

    def in_order(self, calls: Iterable[tuple[Tag, Callable[[], Result]]]) -> Iterator[tuple[Tag, Result]]:
        """Yield each call's result in turn. Calls are drawn only a little ahead, to keep their data out of memory."""
        waiting, running, slots = enumerate(calls), deque[tuple[Tag, Future]](), self.slots()
        while True:
            for number, (tag, call) in islice(waiting, max(0, CALLS_PER_SLOT * slots - len(running))):
                running.append((tag, self.submit(number % slots, call)))
            if not running:
                return
            if wait([running[0][1]], POLL_SECONDS).done:
                tag, future = running.popleft()
                yield tag, future.result()
            else:
                slots = self.slots()

    def work_off(
        self, queues: list[list[Tag]], call_for: Callable[[Tag], Callable[[], Result]]
    ) -> Iterator[tuple[Tag, Result]]:
        """Empty the queues, and yield each result as it comes. Each queue is worked off by one slot."""
        running, queue_of, slots = dict[Future, tuple[int, Tag]](), dict[int, list[Tag]](), self.slots()
        while running or any(queues):
            for slot in sorted(set(range(slots)) - {slot for slot, _ in running.values()}):
                queue_of[slot] = queue_of.get(slot) or _next_queue(queues, queue_of.values())
                if queue_of[slot]:
                    tag = queue_of[slot].pop(0)
                    running[self.submit(slot, call_for(tag))] = slot, tag
            done, _ = wait(running, POLL_SECONDS, FIRST_COMPLETED)
            slots = slots if done else self.slots()
            for future in done:
                yield running.pop(future)[1], future.result()


def _next_queue(queues: list[list[Tag]], taken: Iterable[list[Tag]]) -> list[Tag]:
    """Return a queue that no slot has, or else make one of the second half of the longest."""
    taken_ids = set(map(id, taken))
    if free := [queue for queue in queues if queue and id(queue) not in taken_ids]:
        return free[0]
    longest = max(queues, key=len)
    half = longest[len(longest) // 2 :]
    del longest[len(longest) // 2 :]
    if half:
        queues.append(half)
    return half


@contextmanager
def local_workers(jobs: int) -> Iterator[Workers]:
    """Start processes, with 0 for one per core. They share the cores out, so that their threads do not compete."""
    from joblib import cpu_count
    from joblib.externals.loky import ProcessPoolExecutor

    count = jobs or cpu_count()
    if count > _POOLS_WITHIN_USUAL_LIMIT:
        import resource

        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    threads = dict.fromkeys(_THREAD_VARIABLES, str(max(1, cpu_count() // count)))
    # A pool for each process, so that a call can be sent to the one that holds its data.
    pools = [ProcessPoolExecutor(1, initializer=_prepare, initargs=(os.getpid(),), env=threads) for _ in range(count)]
    try:
        yield Workers(lambda slot, call: pools[slot].submit(call), lambda: count)
        for pool in pools:
            pool.shutdown()
    except BrokenExecutor:
        raise TabAgentError(
            "--jobs: a worker was killed, perhaps for lack of memory; run again with fewer jobs to resume"
        ) from None
    finally:
        for pool in pools:
            pool.shutdown(kill_workers=True)


def _prepare(parent: int) -> None:
    """Make a worker leave Ctrl-C to the command, and end if the command is killed."""
    from joblib.externals.loky import process_executor

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    # loky would replace a worker that has grown by 300 MB, and so throw away its models and its encoded texts.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def cluster_workers(address: str) -> Iterator[Workers]:
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise TabAgentError("--cluster needs the dask extra: in the checkout, run pip install '.[dask]'") from None
    from distributed.client import FutureCancelledError
    from distributed.comm import CommClosedError

    place = f"--cluster {address}"
    for name in ("distributed", "distributed.client"):  # They would log, with tracebacks, what we report.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "Sending large graph")
    if not address.strip():
        raise TabAgentError("--cluster: expected the scheduler's address, such as tcp://HOST:8786")
    try:
        with warnings.catch_warnings(action="ignore"):  # Versions are checked below.
            client = Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise TabAgentError(f"{place}: cannot reach a Dask scheduler there ({str(error) or 'no answer'})") from None
    try:
        _slots(client, place)
        _check_code(client, place)
        submit = partial(client.get_executor(pure=False).submit, _on_same_code, code_version(), place)
        yield Workers(lambda slot, call: submit(call), partial(_slots, client, place))
    except KilledWorker:
        raise TabAgentError(f"{place}: one call killed several workers, perhaps for lack of memory") from None
    except (CancelledError, FutureCancelledError, CommClosedError):
        raise TabAgentError(f"{place}: the scheduler was lost; run the command again") from None
    finally:
        client.close()


def _slots(client: "Client", place: str) -> int:
    """Wait for a first worker, or for one to replace the last, as long as Dask waits for a connection."""
    from dask.config import get
    from dask.utils import parse_timedelta

    patience = parse_timedelta(get("distributed.comm.timeouts.connect"))
    deadline = time.monotonic() + patience
    try:
        while not (slots := sum(client.nthreads().values())):
            if time.monotonic() > deadline:
                raise TabAgentError(f"{place}: the scheduler has had no worker for {patience:g} s")
            time.sleep(0.2)
    except (OSError, AttributeError):  # A client that has lost its scheduler sets it to None.
        raise TabAgentError(f"{place}: the scheduler was lost; run the command again") from None
    return slots


def _check_code(client: "Client", place: str) -> None:
    """Refuse a scheduler or a worker with another code version, before any data is sent."""

    def version_there() -> dict[str, str]:  # A nested function travels whole, and so runs where we are not installed.
        try:
            from tabagent_cli.evaluation.cache import code_version
        except ImportError:
            return {}
        return code_version()

    found = {f"the worker {name}": version for name, version in client.run(version_there, on_error="ignore").items()}
    for who, theirs in {"the scheduler": client.run_on_scheduler(version_there), **found}.items():
        _refuse_other_code(code_version(), theirs, f"{place}: {who}")


def _on_same_code(ours: dict[str, str], place: str, call: Callable[[], Result]) -> Result:
    """Check the code version again for each call, since a worker may join in mid-run."""
    _refuse_other_code(ours, code_version(), f"{place}: a worker")
    return call()


def _refuse_other_code(ours: dict[str, str], theirs: dict[str, str], who: str) -> None:
    if theirs != ours:
        how = f"{differences(ours, theirs)} here" if theirs else "this release of tabagent-cli is missing"
        raise TabAgentError(f"{who} has another code version ({how}); {_SAME_CODE}")
