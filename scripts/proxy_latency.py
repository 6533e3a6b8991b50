"""Time made-up conversations straight to a bare upstream on loopback, and through `tabagent proxy`, call by call.

Then swap the head and kill a worker. Exits with 1 if the upstream gets other messages than were sent,
or if a request fails without a kill.
"""

import argparse
import asyncio
import itertools
import multiprocessing
import re
import socket
import sys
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
from server_process import RECOVERY_SECONDS, Server

import tabagent_cli
from tabagent_cli.benchmarks.example import log_lines
from tabagent_cli.extraction import extract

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


class Bench(Server):
    def __init__(self, folder: Path, upstream: int, options: argparse.Namespace, *arguments: str | Path) -> None:
        self._options, self.faults = options, 0
        tabagent_cli.load(folder / "first").save(folder / "live")
        settings = "--upstream", f"http://127.0.0.1:{upstream}", "--workers", options.workers, *SHORT_LISTS
        super().__init__(folder, "proxy", folder / "live", *settings, *arguments)
        self._direct, self._proxied = (HTTPConnection("127.0.0.1", port) for port in (upstream, self.port))

    def kill_the_worker_in_use(self) -> None:
        psutil.Process(self.pids_of("call")[-1]).kill()

    def phase(
        self, name: str, requests: Iterator[dict], event: Callable | None = None, until: Callable = lambda: True
    ) -> None:
        """`event` happens halfway, and the phase goes on `until` the proxy has recovered."""
        rows, answers, failed, count = [], [], 0, self._options.calls
        cpu = self.cpu_seconds()
        deadline = time.monotonic() + RECOVERY_SECONDS
        for number, request in enumerate(requests):
            if number == count // 2 and event:
                event()
            if number >= count and number % 50 == 0 and ((recovered := until()) or time.monotonic() > deadline):
                break
            body = orjson.dumps(request)
            direct, _ = timed(self._direct, body)
            time.sleep(self._options.pause)
            try:
                proxied, arrived = timed(self._proxied, body)
            except (OSError, HTTPException):
                failed += 1
                self._proxied.close()
                continue
            time.sleep(self._options.pause)
            rows.append((len(body) / 1000, direct, proxied, proxied - direct))
            answers.append((request, arrived))
        spent = self.cpu_since(cpu)
        wrong = sum(got["checksum"] != zlib.crc32(orjson.dumps(request["messages"])) for request, got in answers)
        trimmed = np.mean([got["tools"] < len(request["tools"]) for request, got in answers])
        self.faults += wrong + (not recovered) + (failed > (event == self.kill_the_worker_in_use))
        size, direct, proxied, added = np.median(rows, axis=0)
        cells = [f"{size:.0f}", f"{trimmed:.0%}", *(f"{each:.2f}" for each in (direct, proxied, added))]
        cells += [f"{np.percentile(rows, 99, axis=0)[3]:.2f}", "" if event else f"{1000 * spent / len(rows):.2f}"]
        print(f"| {name} | {' | '.join(cells)} | {wrong} | {failed} | {self.megabytes()} |", flush=True)


def measure(folder: Path, upstream: int, options: argparse.Namespace) -> int:
    lines = log_lines()
    for name, part in (("first", lines[::2]), ("second", lines[::4])):
        (folder / "log.jsonl").write_bytes(b"".join(part))
        extract([folder / "log.jsonl"], folder / "set")
        tabagent_cli.train(folder / "set", encoder=options.encoder).save(folder / name)
    runs, second = list(map(orjson.loads, lines[1::2])), tabagent_cli.load(folder / "second")
    columns = (
        "Body, kB | Trimmed | Direct, ms | Proxied | Added, p50 | Added, p99 | Proxy CPU | Wrong | Failed | Workers, MB"
    )
    print(f"Made-up conversations.\n\n| Phase | {columns} |\n| --- |" + " ---: |" * 10)
    faults = 0
    for suffix, arguments in (("", ()), (", recording", ("--record", folder / "runs"))):
        bench = Bench(folder, upstream, options, *arguments)
        try:
            for size in SIZES:
                bench.phase(size + suffix, requests_of(runs, size))
            if arguments:
                small = requests_of(runs, "Small")
                swapped = lambda: len(bench.pids_of("head_swapped")) == options.workers  # noqa: B023, E731
                replaced = lambda: len(bench.pids_of("worker_started")) > options.workers  # noqa: B023, E731
                bench.phase("Head swapped", small, lambda: second.save(folder / "live"), swapped)
                bench.phase("Worker killed", small, bench.kill_the_worker_in_use, replaced)
                for name in ("Small again", "Small, last"):
                    bench.phase(name, small)
        finally:
            faults += bench.faults + abs(bench.stop())
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=2000, help="In each phase.")
    parser.add_argument("--pause", type=float, default=0.002, help="Seconds between two calls.")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--encoder", default="static")
    options = parser.parse_args()
    with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryDirectory() as folder:
        multiprocessing.get_context("fork").Process(target=run_upstream, args=[listener], daemon=True).start()
        sys.exit(bool(measure(Path(folder), listener.getsockname()[1], options)))


if __name__ == "__main__":
    main()
