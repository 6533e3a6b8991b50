"""Load `tabagent serve` on loopback, swap its head and kill a worker meanwhile, and check every answer.

Exits with 1 on a wrong answer, on a request that failed without a kill, or on a swap or restart that did not happen.
"""

import argparse
import asyncio
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic

import numpy as np
import orjson
import uvloop
from server_process import RECOVERY_SECONDS, Server

from tabagent_cli.benchmarks import example
from tabagent_cli.decisions import DecisionSet, read_set
from tabagent_cli.head.head import Head
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.head.storage import HEAD_FORMAT, version_of
from tabagent_cli.head.training import train_head

NEW_TOOLS = [{"id": "translate", "description": "Translate a document into another language."}, "play_music"]
REPLY_SECONDS = 10


def two_heads_and_requests(decisions: DecisionSet, count: int) -> tuple[list[Head], list[dict]]:
    """The heads learn from four and three fifths of the groups. The requests vary the fifth that neither saw."""
    rng, ids = random.Random(0), [candidate.id for candidate in decisions.candidates]
    fifth_of = {group: place % 5 for place, group in enumerate(sorted({each.group for each in decisions.decisions}))}

    def within(*fifths: int) -> list:
        return [each for each in decisions.decisions if fifth_of[each.group] in fifths]

    def varied(decision) -> dict:
        context = {**decision.context, "request": f"{decision.context.get('request', '')} ({rng.getrandbits(32):x})"}
        offer = list(decision.candidates or ids)
        offers = [decision.candidates, rng.sample(offer, (len(offer) + 1) // 2), offer + NEW_TOOLS]
        candidates, k = rng.choices(offers, [7, 2, 1])[0], rng.choice([None, 1, 5, 9])
        return {"context": context, "history": decision.history, "candidates": candidates, "k": k}

    sets = [DecisionSet.build(decisions.candidates, within(*own), decisions.kind) for own in ((1, 2, 3, 4), (1, 2, 3))]
    return [train_head(each, HeadSettings()) for each in sets], list(map(varied, rng.choices(within(0), k=count)))


@dataclass
class Phase:
    name: str
    waits: list[float] = field(default_factory=list)
    failed: int = 0
    over: bool = False


class Load:
    """A bare HTTP client, which leaves the cores to the server. Replies are checked afterwards."""

    def __init__(self, port: int, requests: list[dict], connections: int) -> None:
        start = b"POST /v1/decide HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: %d\r\n\r\n%b"
        self._messages = [start % (len(body), body) for body in map(orjson.dumps, requests)]
        self._port, self._connections, self._rng = port, connections, random.Random(1)
        self.replies: Counter[tuple[int, bytes]] = Counter()

    async def run(self, phase: Phase, rate: float | None) -> None:
        await asyncio.gather(*(self._caller(phase, rate) for _ in range(self._connections)))

    async def _caller(self, phase: Phase, rate: float | None) -> None:
        due, writer = monotonic(), None
        while not phase.over:
            # At a set rate, a request that had to queue behind the last one is timed from when it was due.
            due = due + self._rng.expovariate(rate / self._connections) if rate else monotonic()
            if (start := due) > monotonic():
                await asyncio.sleep(due - monotonic())
                start = monotonic()
            number = self._rng.randrange(len(self._messages))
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
            self.replies[number, body] += 1
        if writer:
            writer.close()


async def until(server: Server, event: str, count: int) -> None:
    async with asyncio.timeout(RECOVERY_SECONDS):
        while len(server.pids_of(event)) < count:
            await asyncio.sleep(0.05)


async def run_phases(server: Server, load: Load, heads: list[Head], folder: Path, options) -> list[Phase]:
    # Saving in the middle of a phase would stall this client, so another process does it.
    heads[1].save(second := folder.with_name("second"))

    async def swap() -> None:
        program = "import sys, tabagent_cli; tabagent_cli.load(sys.argv[1]).save(sys.argv[2])"
        await asyncio.to_thread(subprocess.run, [sys.executable, "-c", program, second, folder], check=True)
        await until(server, "head_swapped", options.workers)

    async def kill() -> None:
        await asyncio.sleep(options.seconds / 4)
        server.workers()[0].kill()
        await until(server, "worker_started", options.workers + 1)

    rate, phases = options.rate, []
    plan = [("Warm-up", None, None), ("Full load", None, None), ("Steady", rate, None), ("Head swapped", rate, swap)]
    plan += [("Worker killed", rate, kill), ("Full load again", None, None), ("Full load, last", None, None)]
    print("| Phase | Decisions a second | p50, ms | p99, ms | Failed | Server CPU a decision, ms | Workers, MB |")
    print("| --- |" + " ---: |" * 6)
    for name, rate, event in plan:
        phases.append(phase := Phase(name))
        start, cpu, callers = monotonic(), server.cpu_seconds(), asyncio.create_task(load.run(phase, rate))
        await asyncio.gather(asyncio.sleep(options.seconds), *([event()] if event else []))
        phase.over = True
        await callers
        count, (median, tail) = len(phase.waits), 1000 * np.percentile(phase.waits, [50, 99])
        spent, memory = server.cpu_since(cpu), server.megabytes()
        row = f"{count / (monotonic() - start):,.0f} | {median:.2f} | {tail:.2f} | {phase.failed}"
        print(f"| {name} | {row} | {'' if event else f'{1000 * spent / count:.2f}'} | {memory} |", flush=True)
    return phases


def tally(replies: Counter[tuple[int, bytes]], requests: list[dict], heads: dict[str, Head]) -> Counter[str]:
    """How many replies were right, by the version of their head, and how many were not."""
    counts: Counter[str] = Counter()
    for (number, body), count in replies.items():
        reply, verdict = orjson.loads(body), "wrong"
        if reply.get("reason") == "timeout":
            verdict = "timed out"
        elif reply.get("head") in heads:
            answer = heads[reply["head"]].decide(**requests[number])
            same = (reply["ids"], reply["defer"]) == (answer.ids, answer.defer)
            if same and np.allclose(reply["probabilities"], answer.probabilities, rtol=0, atol=1e-5):
                verdict = reply["head"]
        counts[verdict] += count
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", nargs="?", type=Path, help="A decision set. Default: the made-up example.")
    parser.add_argument("--seconds", type=float, default=10, help="Of each of the seven phases.")
    parser.add_argument("--rate", type=float, default=500, help="Requests a second outside full load.")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--connections", type=int, default=16)
    parser.add_argument("--requests", type=int, default=5000, help="How many distinct ones to draw from.")
    options = parser.parse_args()

    decisions = read_set(options.set) if options.set else example.load(example.Options(), None).tasks[0].decisions
    heads, requests = two_heads_and_requests(decisions, options.requests)
    print(f"{options.set.name if options.set else 'Made-up data'}: {len(decisions.candidates)} candidates.\n")
    with tempfile.TemporaryDirectory() as temporary:
        heads[0].save(folder := Path(temporary, "head"))
        versions = [version_of(HEAD_FORMAT.read_manifest(folder))]
        server = Server(Path(temporary), "serve", folder, "--workers", options.workers)
        try:
            load = Load(server.port, requests, options.connections)
            phases = uvloop.run(run_phases(server, load, heads, folder, options))
        finally:
            status = server.stop()
        versions.append(version_of(HEAD_FORMAT.read_manifest(folder)))

    counts = tally(load.replies, requests, dict(zip(versions, heads, strict=True)))
    dropped = sum(phase.failed for phase in phases if phase.name != "Worker killed")
    print(
        f"\n{counts[versions[0]]:,} right answers from the first head and {counts[versions[1]]:,} from the second,"
        f" {counts['wrong']} wrong, {counts['timed out']} timed out, {dropped} failed without a kill."
    )
    sys.exit(bool(counts["wrong"] or dropped or status or not all(counts[version] for version in versions)))


if __name__ == "__main__":
    main()
