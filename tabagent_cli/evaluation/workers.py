"""Other processes that take calls: this machine's, or a Dask cluster's. No call needs a shared folder."""

import logging
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.evaluation.collect import differences
from tabagent_cli.evaluation.units import code_version

if TYPE_CHECKING:
    from distributed import Client

Tag = TypeVar("Tag")
Result = TypeVar("Result")

CALLS_PER_SLOT = 2
POLL_SECONDS = 2
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")
_SAME_CODE = "install the same tabagent-cli and libraries on the scheduler and on every worker"


@dataclass(frozen=True)
class Workers:
    submit: Callable[[Callable[[], Any]], Future]
    slots: Callable[[], int]
    """How many calls can run at once, now."""

    def run(
        self, calls: Iterable[tuple[Tag, Callable[[], Result]]], in_order: bool = False
    ) -> Iterator[tuple[Tag, Result]]:
        """Yield each call's result. Calls are drawn only as slots come free, to keep their data out of memory."""
        waiting, running, slots = iter(calls), dict[Future, Tag](), self.slots()
        while True:
            for tag, call in islice(waiting, max(0, CALLS_PER_SLOT * slots - len(running))):
                running[self.submit(call)] = tag
            if not running:
                return
            done, _ = wait(list(running)[: 1 if in_order else None], POLL_SECONDS, FIRST_COMPLETED)
            slots = slots if done else self.slots()
            for future in done:
                yield running.pop(future), future.result()


@contextmanager
def local_workers(jobs: int) -> Iterator[Workers]:
    """Start processes, with 0 for one per core. They share the cores out, so that their threads do not compete."""
    from joblib import cpu_count
    from joblib.externals.loky import ProcessPoolExecutor

    count = jobs or cpu_count()
    threads = dict.fromkeys(_THREAD_VARIABLES, str(max(1, cpu_count() // count)))
    # loky replaces a worker that has grown, between two units, and then warns although nothing is lost.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs were given")
    pool = ProcessPoolExecutor(count, initializer=_follow, initargs=(os.getpid(),), env=threads)
    try:
        yield Workers(pool.submit, lambda: count)
        pool.shutdown()
    except BrokenExecutor:
        raise TabAgentError(
            "--jobs: a worker was killed, perhaps for lack of memory; run again with fewer jobs to resume"
        ) from None
    finally:
        pool.shutdown(kill_workers=True)


def _follow(parent: int) -> None:
    """Make a worker leave Ctrl-C to the command, and end if the command is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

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
        executor = client.get_executor(pure=False)
        yield Workers(partial(executor.submit, _on_same_code, code_version(), place), partial(_slots, client, place))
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
            from tabagent_cli.evaluation.units import code_version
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
