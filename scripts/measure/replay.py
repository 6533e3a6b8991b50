"""Replay held-out conversations through the tool filter. The logs are read from $TABAGENT_MIRROR."""

import csv
import os
import tempfile
import zlib
from collections import defaultdict
from itertools import product
from pathlib import Path
from random import Random
from statistics import fmean
from string import ascii_lowercase

import orjson
from bench import Bench, NotRun, Rows, columns, read_lines, trained

from tabagent_cli.benchmarks.tau2 import domain_of, group_and_slice
from tabagent_cli.decisions import DecisionSet
from tabagent_cli.extraction import Options
from tabagent_cli.filtering.conversations import read_logged
from tabagent_cli.filtering.replay import replay_held_out
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.head.training import train_head
from tabagent_cli.traces import ModelStep, ToolCall, ToolResult, UserText
from tabagent_cli.traces.formats.tau2 import Tau2Run
from tabagent_cli.traces.logs import Logs
from tabagent_cli.traces.values import as_text

FOLDS = 5
MIRROR = Path(os.environ.get("TABAGENT_MIRROR", ""))
TAU2, METATOOL = MIRROR / "sierra-research/tau2-bench/data/tau2", MIRROR / "HowieHwong/MetaTool/dataset"
LIVEMCP = MIRROR / "icip-cas/LiveMCPBench/direct"
POLICIES = {
    "airline": ["policy.md"],
    "retail": ["policy.md"],
    "telecom": ["main_policy.md", "tech_support_manual.md"],
}


def tau2_tools():
    """The 38 definitions. Tools of the same name are one."""
    splits = orjson.loads(next(TAU2.rglob("sft-v1-small.json")).read_bytes())["splits"]
    return list({tool["function"]["name"]: tool for run in splits["train"] for tool in run["tools"]}.values())


def chat(events):
    messages = []
    for event in events:
        if isinstance(event, UserText):
            messages.append({"role": "user", "content": event.text})
        elif isinstance(event, ModelStep) and messages:  # The opening greeting is fixed, and no call of the LLM.
            messages.append({"role": "assistant", "content": event.output})
        elif isinstance(event, ToolResult):
            messages.append({"role": "tool", "name": event.name, "content": event.content or ""})
        elif isinstance(event, ToolCall):
            if not event.parallel:
                messages.append({"role": "assistant", "tool_calls": []})
            messages[-1]["tool_calls"].append({"function": {"name": event.name, "arguments": as_text(event.arguments)}})
    return messages


def tau2_logs():
    """The successful runs with a customer, as chat logs with their real system prompts, named by their true tasks."""
    for run in Logs(list(MIRROR.glob("*/tau2-bench"))).read(None):
        if isinstance(run, Tau2Run) and run.succeeded and run.task_id and not run.solo:
            domain = domain_of(run)
            system = "\n".join((TAU2 / "domains" / domain / name).read_text() for name in POLICIES[domain])
            messages = [{"role": "system", "content": system}, *chat(run.events)]
            yield {"task_id": group_and_slice(run)["group"], "messages": messages}


def metatool_tools():
    described = orjson.loads((METATOOL / "plugin_des.json").read_bytes())
    parameters = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}
    functions = ({"name": name, "description": text, "parameters": parameters} for name, text in described.items())
    return [{"type": "function", "function": function} for function in functions]


def metatool_logs():
    with (METATOOL / "data/all_clean_data.csv").open(newline="", encoding="utf-8") as file:
        for row in Random(0).sample(list(csv.DictReader(file)), 600):
            messages = chat([UserText(row["Query"]), ToolCall(row["Tool"], {})])
            yield {"task_id": row["Query"].strip().casefold(), "messages": messages}


def as_second_tasks(runs):
    """Made up: each run follows another one of the same fold, in one conversation."""
    random = Random(0)
    for run in runs:
        before = random.choice([each for each in runs if each["task_id"] != run["task_id"]])["messages"]
        end = max(at for at, message in enumerate(before) if message["role"] != "user")
        own = [message for message in run["messages"] if message["role"] != "system"]
        yield {"task_id": run["task_id"], "messages": before[: end + 1] + own}


def read(runs, tools, decision):
    with tempfile.TemporaryDirectory() as folder:
        log, catalog = Path(folder, "runs.jsonl"), Path(folder, "tools.json")
        log.write_bytes(b"\n".join(map(orjson.dumps, runs)))
        catalog.write_bytes(orjson.dumps(tools))
        return read_logged([log], Options(catalog), decision)


def held_out(runs, tools, decision, folds):
    """Give the conversations, alone and as second tasks, and for each group a head that never saw its task."""
    alone, second, heads = [], [], {}
    for fold in range(folds):
        parts = defaultdict(list)
        for run in runs:
            parts[zlib.crc32(run["task_id"].encode()) % FOLDS == fold].append(run)
        reading = "next-tool" if decision == "catalog" else decision
        training = read(parts[False], tools, reading).decisions
        if decision == "catalog":
            training = DecisionSet.build(training.candidates, [], may_be_empty=True)
        if decision != "catalog" or fold == 0:
            head = train_head(training, HeadSettings())
        for conversations, records in ((alone, parts[True]), (second, list(as_second_tasks(parts[True])))):
            for conversation in read(records, tools, reading).conversations:
                conversation.group = f"{fold}/{conversation.group}"
                conversations.append(conversation)
                heads[conversation.group] = head
    return Random(0).sample(alone, len(alone)), Random(0).sample(second, len(second)), heads


def played(conversations, heads, search):
    for conversation in conversations:
        conversation.provider = conversation.provider._replace(search=search)
    return replay_held_out(conversations, heads).figures


def measure(bench: Bench) -> Rows:
    if not LIVEMCP.exists():
        raise NotRun("it needs the logs of LiveMCPBench, τ² and MetaTool in `$TABAGENT_MIRROR`")
    # All runs count, also those whose result was judged a failure: the filter has to serve them too.
    livemcp = read_lines(LIVEMCP / "runs.jsonl"), orjson.loads((LIVEMCP / "tools.json").read_bytes())["tools"]
    tau2 = Random(0).sample(list(tau2_logs()), 150)
    for logs, runs, tools, decisions in [
        ("LiveMCPBench", *livemcp, ("next-tool", "task-tools", "catalog")),
        ("τ²", tau2, tau2_tools(), ("next-tool",)),
        ("τ² + MetaTool", tau2, tau2_tools() + metatool_tools(), ("next-tool", "catalog")),
        ("MetaTool", list(metatool_logs()), metatool_tools(), ("task-tools",)),
    ]:
        for decision in decisions:
            alone, second, heads = held_out(runs[: bench.size(None, 30)], tools, decision, bench.size(FOLDS, 1))
            plays = {"resend": (alone, "resend"), "append": (alone, "append"), "resend, two tasks": (second, "resend")}
            if decision == "task-tools":  # Without a search, the other heads hide nothing.
                plays["none"] = alone, None
            for play, (conversations, search) in plays.items():
                figures = played(conversations, heads, search)
                row = {"logs": logs, "tools": len(tools), "head": decision, "search": play}
                for name in ("conversations_whole", "searches", "cost_cold", "cost_shared"):
                    row |= columns(name, figures[name], 2 if name == "searches" else 1)
                yield row


def misleading_logs(tool_count, tool_size, misfit_share, calls, prompt_size, runs):
    """Make up a catalog head, and conversations of which a share ask in the words of the wrong tools' descriptions."""
    random = Random(f"{tool_count} {tool_size} {misfit_share} {calls} {prompt_size}")  # Each case has its own luck.
    described = {
        f"tool_{number}": " ".join("".join(random.choices(ascii_lowercase, k=7)) for _ in range(4))
        for number in range(tool_count)
    }

    def run(number):
        named = random.sample(list(described), calls)
        used = random.sample(list(described), calls) if random.random() < misfit_share else named
        events = [UserText(" ".join(map(described.get, named)))]
        events += [event for name in used for event in (ToolCall(name, {}), ToolResult(name, "ok"))]
        ends = {"role": "system", "content": "s" * prompt_size}, {"role": "assistant", "content": "Done."}
        return {"task_id": str(number), "messages": [ends[0], *chat(events), ends[1]]}

    schema = {"title": "x" * tool_size}
    tools = [{"name": name, "description": text, "parameters": schema} for name, text in described.items()]
    head = trained([{"id": name, "description": text} for name, text in described.items()], [], encoder="static")
    return head, read(map(run, range(runs)), tools, "next-tool").conversations


def misleading_catalogs(bench: Bench) -> Rows:
    bills = {length: [] for length in bench.size((20, 200), (5, 10))}
    for sizes in list(product((40, 200), (400, 1600), (0.4, 1), (1, 3), (400, 8000)))[: bench.size(None, 2)]:
        head, conversations = misleading_logs(*sizes, runs=max(bills))
        for length, search in product(bills, ("resend", "append")):
            figures = played(conversations[:length], {each.group: head for each in conversations}, search)
            bills[length] += [figures["cost_cold"].value, figures["cost_shared"].value]
    for length, costs in bills.items():
        figures = {"mean": round(fmean(costs), 1), "worst": round(max(costs), 1)}
        yield {"conversations": length, "cases": len(costs), **figures, "over_102": sum(cost > 102 for cost in costs)}
