"""Time each command on made-up logs of a small, a usual and a tenfold size. Arguments replace the numbers of runs."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUNS = [int(size) for size in sys.argv[1:]] or [100, 1000, 10_000]
TOOLS, TOPICS, WORDS = 120, 30, 4000
COMMANDS = [
    "--help",
    "scan log",
    "extract log --out set",
    "train set --out head",
    "eval set --out results",
    "report results",
    "compare results results",
    "synth set --out more",
    "schema discover set --out card",
    "schema check card set",
    "onboard log --out onboarded",
    "replay head recent",
    "promote head onboarded/head recent --dry-run",
]


def write_log(path, runs, seed):
    """A run has a topic, with words and tools of its own, and makes two to six calls."""
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghiklmnoprstu", k=rng.randint(3, 9))) for _ in range(WORDS)]
    topics = [(rng.sample(words, 40), rng.sample(range(TOOLS), 6)) for _ in range(TOPICS)]
    described = [{"name": f"tool_{n}", "description": " ".join(rng.sample(words, 20))} for n in range(TOOLS)]
    tools = [{"type": "function", "function": tool} for tool in described]
    rng.seed(seed)
    with path.open("w") as file:
        for number in range(runs):
            own_words, own_tools = rng.choice(topics)
            messages = [{"role": "user", "content": " ".join(rng.sample(own_words, 8) + rng.sample(words, 17))}]
            for step, tool in enumerate(sorted(rng.sample(own_tools, rng.randint(2, 6)))):
                call = {"id": f"c{step}", "type": "function", "function": {"name": f"tool_{tool}", "arguments": "{}"}}
                result = json.dumps({words[tool]: " ".join(rng.sample(words, 30))})
                messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
                messages.append({"role": "tool", "tool_call_id": f"c{step}", "content": result})
            print(json.dumps({"task_id": f"{seed}-{number}", "messages": messages, "tools": tools}), file=file)


def timed(command, folder):
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-m", "tabagent_cli", *command.split()],
        cwd=folder,
        env=os.environ | {"TABAGENT_CACHE": str(folder / "cache")},
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    is_verdict = command.startswith("promote") and os.waitstatus_to_exitcode(status) == 1
    if status and not is_verdict:
        sys.exit(f"error: tabagent {command} failed")
    figure = f"{time.perf_counter() - start:.2f} s, {usage.ru_maxrss // 1024} MB"
    print(f"{command}: {figure}; {usage.ru_utime + usage.ru_stime:.1f} s of CPU", file=sys.stderr)
    return figure


columns = []
for runs in RUNS:
    with tempfile.TemporaryDirectory() as name:
        write_log(Path(name, "log"), runs, seed=1)
        write_log(Path(name, "recent"), runs, seed=2)
        columns.append([timed(command, Path(name)) for command in COMMANDS])
print("| Command |", *(f"{runs:,} runs |" for runs in RUNS))
print("|---|" + "---:|" * len(RUNS))
for command, *figures in zip(COMMANDS, *columns, strict=True):
    print(f"| `{command}` |", *(f"{figure} |" for figure in figures))
