"""Time made-up conversations straight to a bare upstream on loopback, and through `tabagent proxy`, call by call.

Then swap the head and kill a worker. The part fails if the upstream gets other messages than were sent,
or if a request fails without a kill.
"""

import asyncio
import itertools
import multiprocessing
import re
import socket
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import numpy as np
import orjson
import psutil
import uvloop
from bench import Bench, Record, Rows, percent
from server_process import RECOVERY_SECONDS, WORKERS, Server

import tabagent_cli
from tabagent_cli.benchmarks.example import log_lines

PAUSE_SECONDS = 0.002
SHORT_LISTS = "--max-tools", 4, "--set", "weigh_cost=false"
"""So that every request is rewritten, whether or not that would pay."""
SIZES = {"Small": (0, 3, 1, 0), "Large": (80, 15, 15, 1500)}
"""Tools that the head does not know, each other tool's fields, repeats of a run's calls, and padding of each result."""


def run_upstream(listener: socket.socket) -> None:
    """Answer with the message in the request's `metadata`, and tell what arrived."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while headers := await reader.readuntil(b"\r\n\r\n"):
                body = orjson.loads(await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", headers)[1])))
                arrived = {"checksum": zlib.crc32(orjson.dumps(body["messages"])), "tools": len(body["tools"])}
                reply = orjson.dumps(arrived | {"choices": [{"message": body["metadata"], "finish_reason": "stop"}]})
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(reply), reply))
        except (EOFError, OSError):
            writer.close()

    async def serve() -> None:
        await (await asyncio.start_server(answer, sock=listener, limit=2**22)).serve_forever()

    uvloop.run(serve())


def requests_of(runs: list[dict], size: str) -> Iterator[dict]:
    """Each call of each conversation in turn. No opening comes twice, so no cache knows one."""
    unknown, fields, repeats, padding = SIZES[size]
    schema = {"properties": {f"field_{n}": {"type": "string", "description": "x" * 60} for n in range(fields)}}
    functions = [tool["function"] | {"parameters": schema} for tool in runs[0]["tools"]]
    functions += [{"name": f"other_{n}"} for n in range(unknown)]
    tools = [{"type": "function", "function": function} for function in functions]
    for run in itertools.cycle(runs):
        opening, *steps = run["messages"]
        messages = [opening | {"content": f"{opening['content']} ({time.time_ns() % 10**6})"}]
        for step in steps * repeats:
            if step["role"] == "assistant":
                yield {"model": "m", "messages": messages, "tools": tools, "metadata": step}
            padded = (
                {"content": f"{step['content']} {'lorem ipsum ' * (padding // 12)}"} if step["role"] == "tool" else {}
            )
            messages = [*messages, step | padded]


def timed(connection: HTTPConnection, body: bytes) -> tuple[float, dict]:
    start = time.perf_counter()
    connection.request("POST", "/v1/chat/completions", body)
    reply = connection.getresponse().read()
    return 1000 * (time.perf_counter() - start), orjson.loads(reply)


class Proxy(Server):
    def __init__(self, folder: Path, upstream: int, calls: int, *arguments: str | Path) -> None:
        tabagent_cli.load(folder / "first").save(folder / "live")
        settings = "--upstream", f"http://127.0.0.1:{upstream}", "--workers", WORKERS, *SHORT_LISTS
        super().__init__(folder, "proxy", folder / "live", *settings, *arguments)
        self._direct, self._proxied = (HTTPConnection("127.0.0.1", port) for port in (upstream, self.port))
        self._calls = calls

    def kill_the_worker_in_use(self) -> None:
        psutil.Process(self.pids_of("call")[-1]).kill()

    def has_swapped(self) -> bool:
        return len(self.pids_of("head_swapped")) == WORKERS

    def has_a_new_worker(self) -> bool:
        return len(self.pids_of("worker_started")) > WORKERS

    def phase(
        self, name: str, requests: Iterator[dict], event: Callable | None = None, until: Callable = lambda: True
    ) -> Record:
        """`event` happens halfway, and the phase goes on `until` the proxy has recovered."""
        sizes, added, trimmed, failed, deadline = [], [], [], 0, time.monotonic() + RECOVERY_SECONDS
        for number, request in enumerate(requests):
            if number == self._calls // 2 and event:
                event()
            if number >= self._calls and number % 50 == 0 and (until() or time.monotonic() > deadline):
                break
            direct, _ = timed(self._direct, body := orjson.dumps(request))
            time.sleep(PAUSE_SECONDS)
            try:
                proxied, arrived = timed(self._proxied, body)
            except (OSError, HTTPException):
                failed += 1
                self._proxied.close()
                continue
            if arrived["checksum"] != zlib.crc32(orjson.dumps(request["messages"])):
                raise RuntimeError(f"{name}: the upstream got other messages than were sent")
            time.sleep(PAUSE_SECONDS)
            sizes.append(len(body) / 1000)
            added.append(proxied - direct)
            trimmed.append(arrived["tools"] < len(request["tools"]))
        if not until() or failed > (event == self.kill_the_worker_in_use):
            raise RuntimeError(f"{name}: the proxy did not recover, or {failed} requests failed")
        p50, p99 = np.percentile(added, [50, 99]).round(2)
        figures = {"kb": round(np.median(sizes)), "trimmed": percent(trimmed), "p50": p50, "p99": p99}
        return {"phase": name, **figures, "failed": failed, "worker_mb": self.megabytes()}


def phases(folder: Path, upstream: int, calls: int) -> Rows:
    runs = list(map(orjson.loads, log_lines()))
    tabagent_cli.train(tabagent_cli.extract(runs[::2]), encoder="static").save(folder / "first")
    second, unseen = tabagent_cli.train(tabagent_cli.extract(runs[::4]), encoder="static"), runs[1::2]
    for suffix, arguments in (("", ()), (", recording", ("--record", folder / "runs"))):
        proxy = Proxy(folder, upstream, calls, *arguments)
        try:
            for size in SIZES:
                yield proxy.phase(size + suffix, requests_of(unseen, size))
            if arguments:
                small = requests_of(unseen, "Small")
                yield proxy.phase("Head swapped", small, lambda: second.save(folder / "live"), proxy.has_swapped)
                yield proxy.phase("Worker killed", small, proxy.kill_the_worker_in_use, proxy.has_a_new_worker)
        finally:
            proxy.stop()


def measure(bench: Bench) -> Rows:
    with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryDirectory() as folder:
        upstream = multiprocessing.get_context("fork").Process(target=run_upstream, args=[listener], daemon=True)
        upstream.start()
        try:
            yield from phases(Path(folder), listener.getsockname()[1], bench.size(500, 20))
        finally:
            upstream.kill()
