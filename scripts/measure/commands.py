"""Time each command and each Python entry point on logs of real sentences, at a usual size and at ten times that."""

import json
import sys
import tempfile
from pathlib import Path
from random import Random

from bench import TABAGENT, Bench, NotRun, Record, Rows, run, write_lines

LIMIT_SECONDS = 300
COMMANDS = {
    "scan": "scan log --catalog tools.json",
    "extract": "extract log --catalog tools.json --out set",
    "train": "train set --out head",
    "eval": "eval set --out results",
    "report": "report results",
    "compare": "compare results results",
    "synth": "synth set --out more",
    "schema discover": "schema discover set --out card",
    "schema show": "schema show card",
    "schema check": "schema check card set",
    "schema compare": "schema compare card card",
    "onboard": "onboard log --catalog tools.json --out onboarded",
    "replay": "replay head recent --catalog tools.json",
    "promote": "promote head onboarded/head recent --catalog tools.json --dry-run",
}
"""Each may read what those before it wrote."""
OF_ONE_SIZE = (
    "--help",
    "example-logs",
    "data list",
    "data verify minilm",
    "train --catalog tools.json --out from-catalog",
    "mcp head",
    "reproduce example",
)
BATCHES = {"--jobs 1": "--no-cache", "--jobs 2": "--jobs 2", "A rerun, from the cache": ""}

PROGRAM = """
import json, time
import tabagent_cli

runs, tools = [json.loads(line) for line in open("recent")], json.load(open("tools.json"))
texts = [run["messages"][0]["content"] for run in runs]
labels = [run["messages"][1]["tool_calls"][0]["function"]["name"] for run in runs]
{before}
start = time.perf_counter()
{timed}
print(time.perf_counter() - start)
"""
LOAD = "head = tabagent_cli.load('head')"
ESTIMATOR = "from tabagent_cli.estimators import HeadClassifier"
ENTRY_POINTS = {
    "extract": ("", "tabagent_cli.extract('log', catalog=tools)"),
    "train": ("", "tabagent_cli.train('set').save('from-python')"),
    "evaluate": ("", "tabagent_cli.evaluate('set', 'tabagent').estimate('tabagent')"),
    "load": ("", LOAD),
    "Head.decide": (LOAD, "for text in texts: head.decide(text)"),
    "Head.decide_many": (LOAD, "head.decide_many(texts)"),
    "Head.explain": (LOAD, "for text in texts: head.explain(text)"),
    "ToolFilter.select": (
        "tool_filter = tabagent_cli.ToolFilter('head')",
        "for run in runs: tool_filter.select(tools, run['messages'][:1], search='resend')",
    ),
    "HeadClassifier.fit": (ESTIMATOR, "HeadClassifier().fit(texts, labels)"),
}
"""What to do first, and what to time."""


def write_logs(bench: Bench, folder: Path, size: int) -> None:
    """Write the tools, `size` runs, and a fifth as many recent runs of other tasks."""
    (catalog, decisions), random = bench.read(bench.text), Random(0)
    if len(decisions) < size + size // 5:
        raise NotRun(f"`{bench.text}` has too few requests for {size:,} runs")
    descriptions = [each["description"] for each in catalog]

    def logged(decision: Record) -> Record:
        messages = [{"role": "user", "content": decision["context"]["request"]}]
        for step, name in enumerate(decision["chosen"]):
            call = {"id": f"c{step}", "type": "function", "function": {"name": name, "arguments": "{}"}}
            result = json.dumps({"found": [text[:150] for text in random.sample(descriptions, 2)]})
            messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        return {"task_id": decision["group"], "messages": messages}

    functions = ({"name": each["id"], "description": each["description"]} for each in catalog)
    (folder / "tools.json").write_text(json.dumps([{"type": "function", "function": each} for each in functions]))
    decisions.sort(key=lambda each: each["group"])  # The groups' ids are hashes, so this shuffles whole groups.
    write_lines(folder / "log", map(logged, decisions[:size]))
    write_lines(folder / "recent", map(logged, decisions[-(size // 5) :]))


def timed(command: tuple[str, ...], folder: Path, prints_seconds: bool = False) -> Record:
    """One command that fails or takes too long says so in its row, and does not cost the others' figures."""
    try:
        done = run(*command, folder=folder, limit=LIMIT_SECONDS, allowed=(0, 1) if "promote" in command else (0,))
    except (NotRun, RuntimeError) as error:
        print(error, file=sys.stderr)
        return {"seconds": str(error) if isinstance(error, NotRun) else "failed", "peak_mb": None}
    return {"seconds": round(float(done.output) if prints_seconds else done.seconds, 2), "peak_mb": done.peak_mb}


def at_size(bench: Bench, factor: int) -> Rows:
    logs = {"text": bench.text, "runs": bench.size(bench.runs * factor, 40)}
    commands = COMMANDS | {each.partition(" tools.json")[0]: each for each in OF_ONE_SIZE if factor == 1}
    with tempfile.TemporaryDirectory() as scratch:
        write_logs(bench, folder := Path(scratch), logs["runs"])
        for name, command in commands.items():
            yield {"name": f"tabagent {name}", **logs, **timed((*TABAGENT, *command.split()), folder)}
        for name, (before, call) in ENTRY_POINTS.items():
            program = sys.executable, "-c", PROGRAM.format(before=before, timed=call)
            yield {"name": f"{name}()", **logs, **timed(program, folder, prints_seconds=True)}


def usual(bench: Bench) -> Rows:
    return at_size(bench, 1)


def tenfold(bench: Bench) -> Rows:
    return at_size(bench, 10)


def batch(bench: Bench) -> Rows:
    with tempfile.TemporaryDirectory() as scratch:
        command = *TABAGENT, "reproduce", "bpo", *bench.size([], ["--method", "bm25"])
        run(*TABAGENT, "data", "get", "bpo", folder=Path(scratch))
        for name, options in BATCHES.items():
            yield {"run": name, "seconds": round(run(*command, *options.split(), folder=Path(scratch)).seconds, 1)}
