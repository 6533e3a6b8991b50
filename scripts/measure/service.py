"""Load `tabagent serve` on loopback, swap its head and kill a worker meanwhile, and check its answers.

The part fails on a wrong answer, on a request that failed without a kill, or on a swap or restart that did not happen.
"""

import asyncio
import random
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from time import monotonic

import numpy as np
import orjson
import uvloop
from bench import Bench, Record, Rows, trained
from server_process import RECOVERY_SECONDS, WORKERS, Server

from tabagent_cli import Head
from tabagent_cli.head.storage import HEAD_FORMAT, version_of

NEW_TOOLS = [{"id": "translate", "description": "Translate a document into another language."}, "play_music"]
REPLY_SECONDS = 10
CONNECTIONS = 16
STEADY_RATE = 300
REQUESTS = 50_000
"""So many that no cache of vectors answers the default head's."""
CHECKED = 3000


def two_heads_and_requests(bench: Bench, **settings: str) -> tuple[list[Head], list[Record]]:
    """The heads learn from four and three folds. The requests vary the fold that neither saw."""
    (catalog, decisions), rng = bench.read("tau2-all"), random.Random(0)

    def within(*folds: int) -> list[Record]:
        return [each for each in decisions if each["fold"] in folds]

    def varied(decision: Record) -> Record:
        context = decision["context"] | {"request": f"{decision['context']['request']} ({rng.getrandbits(32):x})"}
        offer = decision.get("candidates") or [each["id"] for each in catalog]
        offers = [decision.get("candidates"), rng.sample(offer, (len(offer) + 1) // 2), offer + NEW_TOOLS]
        return {"context": context, "candidates": rng.choices(offers, [7, 2, 1])[0], "k": rng.choice([None, 1, 5, 9])}

    heads = [trained(catalog, within(*folds), **settings) for folds in ((1, 2, 3, 4), (1, 2, 3))]
    return heads, list(map(varied, rng.choices(within(0), k=REQUESTS)))


@dataclass
class Phase:
    waits: list[float] = field(default_factory=list)
    failed: int = 0
    over: bool = False


class Load:
    """A bare HTTP client, which leaves the cores to the server. Replies are checked afterwards."""

    def __init__(self, port: int, requests: list[dict]) -> None:
        start = b"POST /v1/decide HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: %d\r\n\r\n%b"
        self._messages = [start % (len(body), body) for body in map(orjson.dumps, requests)]
        self._port, self._rng, self._turns = port, random.Random(1), cycle(range(len(requests)))
        self.replies: list[tuple[int, bytes]] = []

    async def run(self, phase: Phase, rate: float | None) -> None:
        await asyncio.gather(*(self._caller(phase, rate) for _ in range(CONNECTIONS)))

    async def _caller(self, phase: Phase, rate: float | None) -> None:
        due, writer = monotonic(), None
        while not phase.over:
            # At a set rate, a request that had to queue behind the last one is timed from when it was due.
            due = due + self._rng.expovariate(rate / CONNECTIONS) if rate else monotonic()
            if (start := due) > monotonic():
                await asyncio.sleep(due - monotonic())
                start = monotonic()
            number = next(self._turns)
            try:
                async with asyncio.timeout(REPLY_SECONDS):
                    if writer is None:
                        reader, writer = await asyncio.open_connection("127.0.0.1", self._port)
                    writer.write(self._messages[number])
                    headers = await reader.readuntil(b"\r\n\r\n")
                    body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", headers)[1]))
            except (OSError, EOFError, RuntimeError):
                phase.failed, writer = phase.failed + 1, None
                continue
            phase.waits.append(monotonic() - start)
            self.replies.append((number, body))
        if writer:
            writer.close()


async def until(server: Server, event: str, count: int) -> None:
    async with asyncio.timeout(RECOVERY_SECONDS):
        while len(server.pids_of(event)) < count:
            await asyncio.sleep(0.05)


async def run_phases(server: Server, load: Load, heads: list[Head], folder: Path, seconds: float) -> list[Record]:
    # Saving in the middle of a phase would stall this client, so another process does it.
    heads[1].save(second := folder.with_name("second"))

    async def swap() -> None:
        program = "import sys, tabagent_cli; tabagent_cli.load(sys.argv[1]).save(sys.argv[2])"
        await asyncio.to_thread(subprocess.run, [sys.executable, "-c", program, second, folder], check=True)
        await until(server, "head_swapped", WORKERS)

    async def kill() -> None:
        await asyncio.sleep(seconds / 4)
        server.workers()[0].kill()
        await until(server, "worker_started", WORKERS + 1)

    rows = []
    plan = [("Warm-up", None, None), ("Full load", None, None), ("Steady", STEADY_RATE, None)]
    for name, rate, event in [*plan, ("Head swapped", STEADY_RATE, swap), ("Worker killed", STEADY_RATE, kill)]:
        phase, start = Phase(), monotonic()
        callers = asyncio.create_task(load.run(phase, rate))
        await asyncio.gather(asyncio.sleep(seconds), *([event()] if event else []))
        phase.over = True
        await callers
        if phase.failed and event is not kill:
            raise RuntimeError(f"{phase.failed} requests failed in the phase {name!r}")
        rate, (p50, p99) = len(phase.waits) / (monotonic() - start), 1000 * np.percentile(phase.waits, [50, 99])
        times = {"a_second": round(rate), "p50": round(p50, 2), "p99": round(p99, 2)}
        rows.append({"phase": name, **times, "failed": phase.failed, "worker_mb": server.megabytes()})
    return rows[1:]


def check(replies: list[tuple[int, bytes]], requests: list[Record], heads: dict[str, Head]) -> None:
    """Compare a sample of the replies with the library's answers. Both heads must have answered."""
    versions = set()
    for number, body in random.Random(0).sample(replies, min(CHECKED, len(replies))):
        if (reply := orjson.loads(body)).get("reason") == "timeout":
            continue
        answer = heads[reply["head"]].decide(**requests[number])
        same = (reply["ids"], reply["defer"]) == (answer.ids, answer.defer)
        if not (same and np.allclose(reply["probabilities"], answer.probabilities, rtol=0, atol=1e-5)):
            raise RuntimeError(f"the service answered {reply}, and the library {answer}")
        versions.add(reply["head"])
    if versions != heads.keys():
        raise RuntimeError("one of the two heads never answered")


def measure(bench: Bench) -> Rows:
    for name, settings in (("Static", {"encoder": "static"}), ("Default", {})):
        heads, requests = two_heads_and_requests(bench, **settings)
        with tempfile.TemporaryDirectory() as scratch:
            heads[0].save(folder := Path(scratch, "head"))
            first = version_of(HEAD_FORMAT.read_manifest(folder))
            server = Server(Path(scratch), "serve", folder, "--workers", WORKERS)
            try:
                load = Load(server.port, requests)
                rows = uvloop.run(run_phases(server, load, heads, folder, bench.size(4, 0.3)))
            finally:
                server.stop()
            check(load.replies, requests, {first: heads[0], version_of(HEAD_FORMAT.read_manifest(folder)): heads[1]})
        yield from ({"head": name, **row} for row in rows)
