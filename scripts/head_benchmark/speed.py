"""Time and memory as a made-up set grows, the start of a fresh process, and batches. Linux only."""

import json
import random
import sys
import tempfile
import time
from itertools import accumulate
from pathlib import Path

from peer import printed_json

import tabagent_cli
from tabagent_cli.base.encoders import static_embedding
from tabagent_cli.decisions import read_set

SIZES = ((1000, 50), (10_000, 500), (100_000, 5000))
TESTED = 1000
MESSAGE_LENGTHS = {"request": 1500, "last_user": 1500, "last_reply": 300, "last_result": 300}

MEASURED = """
import json, re, statistics, sys, time
start = time.perf_counter()
import tabagent_cli
{work}
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) // 1024
print(json.dumps({{**figures, "peak_mb": peak}}))
"""
TRAIN_AND_DECIDE = """
head = tabagent_cli.train(sys.argv[1])
figures, waits, right = {"train_seconds": round(time.perf_counter() - start, 1)}, [], []
for decision in map(json.loads, open(sys.argv[1] + "/test.jsonl")):
    start = time.perf_counter()
    answer = head.decide(decision["context"], k=20)
    waits.append(time.perf_counter() - start)
    right.append(answer.ids[0] in decision["chosen"])
figures |= {"decide_ms": round(1e3 * statistics.median(waits), 3), "p_at_r": round(100 * statistics.fmean(right), 1)}
"""
TRAIN_AND_SAVE = """
tabagent_cli.train(sys.argv[1]).save(sys.argv[1] + "/head")
figures = {"cpu_seconds": round(time.process_time())}
"""
LOAD_AND_DECIDE = """
tabagent_cli.load(sys.argv[1]).decide("I would like to change the date of my flight, please.")
figures = {"first_decision_seconds": round(time.perf_counter() - start, 2)}
"""


def in_fresh_process(work, folder):
    return printed_json(sys.executable, "-c", MEASURED.format(work=work), folder)


def scale(options):
    for decisions, candidates in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            write_made_up_set(Path(folder), decisions, candidates)
            figures = in_fresh_process(TRAIN_AND_DECIDE, folder)
        yield {"data": "made-up", "decisions": decisions, "candidates": candidates, **figures}


def long_texts(options):
    """Train on 40,000 decisions with random labels, whose messages are real requests run together."""
    rng = random.Random(0)
    pool = [
        each.context["request"] for name in ("metatool", "routing") for each in read_set(options.sets / name).decisions
    ]

    def decision(number):
        context = {key: " ".join(rng.choices(pool, k=20))[:length] for key, length in MESSAGE_LENGTHS.items()}
        return {"id": number, "group": number // 4, "context": context, "chosen": [f"t{rng.randrange(40)}"]}

    with tempfile.TemporaryDirectory() as folder:
        write_lines(
            Path(folder), candidates=[{"id": f"t{n}"} for n in range(40)], decisions=map(decision, range(40_000))
        )
        figures = in_fresh_process(TRAIN_AND_SAVE, folder)
        yield {**figures, "head_mb": sum(path.stat().st_size for path in Path(folder, "head").iterdir()) >> 20}


def write_lines(folder, **files):
    for name, records in files.items():
        (folder / f"{name}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


def start_and_batch(options):
    for name in ("tau2-all", "tau2-next"):
        head, decisions = tabagent_cli.train(options.sets / name), read_set(options.sets / name).decisions
        with tempfile.TemporaryDirectory() as folder:
            head.save(folder)
            figures = in_fresh_process(LOAD_AND_DECIDE, folder)
            size = sum(path.stat().st_size for path in Path(folder).iterdir())
            head = tabagent_cli.load(folder)
        requests = [
            {"context": {**each.context, "request": f"{each.context['request']} (ticket {n})"}, "history": each.history}
            for n, each in enumerate((decisions * 14)[:10_000])
        ]
        start = time.perf_counter()
        head.decide_many(requests)
        rate = round(len(requests) / (time.perf_counter() - start))
        yield {"set": name, "head_mb": round(size / 2**20, 1), **figures, "batch_decisions_per_second": rate}


def write_made_up_set(folder, decisions, candidates):
    """Each tool has eight cue words, four of them in its description. A request has three among 27 other words."""
    rng, vocabulary = random.Random(0), static_embedding()[0].get_vocab()
    words = [token[1:] for token in sorted(vocabulary, key=vocabulary.get) if token[0] == "▁" and token[1:].isalpha()]
    zipf = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))
    cues = {f"tool_{number}": rng.sample(words, 8) for number in range(candidates)}

    def decision(number, tool):
        request = rng.sample(cues[tool], 3) + rng.choices(words, cum_weights=zipf, k=27)
        return {"id": number, "group": number, "context": " ".join(rng.sample(request, 30)), "chosen": [tool]}

    rows = [decision(*drawn) for drawn in enumerate(rng.choices(list(cues), k=decisions + TESTED))]
    catalog = [{"id": tool, "description": " ".join(own[:4])} for tool, own in cues.items()]
    write_lines(folder, candidates=catalog, decisions=rows[TESTED:], test=rows[:TESTED])
