"""The time of a decision and of training, beside the rival and the peer, and the cost of training on long texts."""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path
from random import Random

from bench import TABAGENT, Bench, Record, Rows, run, write_set
from quality import scores

REQUESTS = 200
TICKETS = count()
TIMED_BESIDE_THE_PEER = ("oak", "bpo", "appworld-apps", "tau2-airline")
MESSAGE_LENGTHS = {"request": 1500, "last_user": 1500, "last_reply": 300, "last_result": 300}


def mean_ms(score: Callable[[Record], object], requests: list[Record]) -> float:
    """Time one request after another. Each gets a new ticket number, so that no cache can answer."""
    fresh = [
        each | {"context": each["context"] | {"request": f"{each['context']['request']} (ticket {next(TICKETS)})"}}
        for each in (requests[0], *requests)
    ]
    score(fresh.pop(0))
    start = time.perf_counter()
    for each in fresh:
        score(each)
    return 1000 * (time.perf_counter() - start) / len(fresh)


def beside_the_rival(bench: Bench) -> Rows:
    """The rival's time does not depend on how much it was trained on, so it is fitted on a few decisions only."""
    rival, their_ms = bench.from_harness("rival"), {}
    for case, recorded in bench.recorded("rival.csv"):
        head, test = next(bench.held_out(case))
        requests = list(islice(cycle(Random(0).sample(test, len(test))), bench.size(REQUESTS, 3)))
        if (form := (case.name, case.shots == 0)) not in their_ms:
            catalog, decisions = bench.read(case.name)
            train = [] if case.shots == 0 else [each for each in decisions if each["fold"]][:20]
            score = rival.fit({each["id"]: each for each in catalog}, train)
            offered = [{"candidates": head.ids} | each for each in requests]
            their_ms[form] = mean_ms(lambda each, score=score: score([each]), offered)
        ours = mean_ms(partial(scores, head), requests)
        yield {
            "set": case.name,
            "shots": recorded["shots"],
            "ms": round(ours, 2),
            "their_ms": round(their_ms[form], 2),
            "times_faster": round(their_ms[form] / ours, 2),
        }


def beside_the_peer(bench: Bench) -> Rows:
    """Run the harness's own scripts, each in a new process."""
    harness, peer_python = bench.need("harness"), bench.need("peer_python")
    for name in bench.size(TIMED_BESIDE_THE_PEER, ["oak"]):
        arguments = bench.folder(name), bench.size(5, 1)
        commands = {
            "their_": (peer_python, "-B", harness / "peer.py", *arguments),
            "": (sys.executable, "-B", harness / "ours.py", *arguments),
            "static_": (sys.executable, "-B", harness / "ours.py", *arguments, "--set", "encoder=static"),
        }
        row = {"set": name}
        for prefix, command in commands.items():
            printed = json.loads(run(*command).output.splitlines()[-1])
            row |= {f"{prefix}ms": printed["decide_mean_ms"], f"{prefix}seconds": printed["cv_seconds"]}
        yield row


def long_texts(bench: Bench) -> Rows:
    """Train on decisions with random labels, whose messages are real requests run together."""
    random, size = Random(0), bench.size(40_000, 100)
    pool = [each["context"]["request"] for name in ("metatool", "routing") for each in bench.read(name)[1]]

    def decision(number: int) -> Record:
        context = {key: " ".join(random.choices(pool, k=20))[:length] for key, length in MESSAGE_LENGTHS.items()}
        return {"id": number, "group": number // 4, "context": context, "chosen": [f"t{random.randrange(40)}"]}

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_set(folder / "set", [{"id": f"t{number}"} for number in range(40)], map(decision, range(size)))
        done = run(*TABAGENT, "train", "set", "--out", "head", folder=folder, limit=3600)
        yield {
            "decisions": size,
            "cpu_seconds": round(done.cpu_seconds),
            "peak_mb": done.peak_mb,
            "head_mb": sum(path.stat().st_size for path in (folder / "head").iterdir()) >> 20,
        }
