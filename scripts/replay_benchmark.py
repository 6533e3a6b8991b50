"""Replay held-out conversations through the tool filter, and time it. Needs TABAGENT_MIRROR.

python scripts/replay_benchmark.py figures [DATA or HEAD...] > results/replay/figures.csv
python scripts/replay_benchmark.py speed
python scripts/replay_benchmark.py mcp
"""

import csv
import os
import sys
import tempfile
import time
import zlib
from collections import defaultdict
from dataclasses import astuple
from pathlib import Path
from random import Random

import numpy as np
import orjson

from tabagent_cli.benchmarks.tau2 import domain_of, group_and_slice
from tabagent_cli.decisions import DecisionSet
from tabagent_cli.extraction import Options
from tabagent_cli.filtering import ToolFilter
from tabagent_cli.filtering.conversations import read_logged
from tabagent_cli.filtering.replay import replay_held_out
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.head.training import train_head
from tabagent_cli.hooks.mcp import ShortlistServer
from tabagent_cli.traces import ModelStep, ToolCall, ToolResult, UserText
from tabagent_cli.traces.catalogs import read_catalog
from tabagent_cli.traces.formats.tau2 import Tau2Run
from tabagent_cli.traces.logs import Logs
from tabagent_cli.traces.messages import events_of
from tabagent_cli.traces.values import as_text

FOLDS = 5
MIRROR = Path(os.environ["TABAGENT_MIRROR"])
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


def tau2_sample():
    return Random(0).sample(list(tau2_logs()), 150)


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


def livemcp_logs():
    """All 95 runs, also those whose result was judged a failure: the filter has to serve them too."""
    return [orjson.loads(line) for line in (LIVEMCP / "runs.jsonl").read_bytes().splitlines()]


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


def held_out(runs, tools, decision):
    """Give the conversations, alone and as second tasks, and for each group a head that never saw its task."""
    alone, second, heads = [], [], {}
    for fold in range(FOLDS):
        parts = defaultdict(list)
        for run in runs:
            parts[zlib.crc32(run["task_id"].encode()) % FOLDS == fold].append(run)
        reading = "next-tool" if decision == "catalog" else decision
        training = read(parts[False], tools, reading).decisions
        if decision == "catalog":
            training = DecisionSet.build(training.candidates, [], may_be_empty=True)
        head = train_head(training, HeadSettings())
        for conversations, records in ((alone, parts[True]), (second, list(as_second_tasks(parts[True])))):
            for conversation in read(records, tools, reading).conversations:
                conversation.group = f"{fold}/{conversation.group}"
                conversations.append(conversation)
                heads[conversation.group] = head
    return {"alone": Random(0).sample(alone, len(alone)), "second-task": Random(0).sample(second, len(second))}, heads


def figures(*only):
    """Arguments are the names of the data and the heads to play; by default, all."""
    out = csv.writer(sys.stdout, lineterminator="\n")
    out.writerow(["data", "head", "task", "search", "conversations", "groups", "figure", "value", "ci_low", "ci_high"])
    for data, runs, tools, decisions in [
        (
            "livemcpbench",
            livemcp_logs,
            orjson.loads((LIVEMCP / "tools.json").read_bytes()),
            ("next-tool", "task-tools", "catalog"),
        ),
        ("tau2", tau2_sample, tau2_tools(), ("next-tool", "task-tools")),
        ("tau2+metatool", tau2_sample, tau2_tools() + metatool_tools(), ("next-tool", "catalog")),
        ("metatool", metatool_logs, metatool_tools(), ("task-tools",)),
    ]:
        if only and data not in only:
            continue
        for decision in [each for each in decisions if each in only] or decisions:
            tasks, heads = held_out(list(runs()), tools, decision)
            for task, search in [("alone", "resend"), ("alone", "append"), ("alone", None), ("second-task", "resend")]:
                conversations = tasks[task]
                for conversation in conversations:
                    conversation.provider = conversation.provider._replace(search=search)
                sizes = len(conversations), len({conversation.group for conversation in conversations})
                for name, figure in replay_held_out(conversations, heads).figures.items():
                    out.writerow([data, decision, task, search or "none", *sizes, name, *astuple(figure)])
                sys.stdout.flush()


def speed():
    """Each call reads its messages anew, as a proxy does."""
    runs = tau2_sample()
    logged = read(runs[:100], tau2_tools(), "next-tool")
    tool_filter, tools = (
        ToolFilter(train_head(logged.decisions, HeadSettings()), weigh_cost=False),
        logged.conversations[0].tools,
    )
    alike = [
        message for run in runs[100:] if run["messages"][0] == runs[100]["messages"][0] for message in run["messages"]
    ]
    for name, chats, start in [
        ("held-out conversations", [run["messages"] for run in runs[100:]], 0),
        ("messages 300 to 400 of one", [alike[:400]], 300),
    ]:
        times = []
        for messages in chats:
            for end in (at for at, message in enumerate(messages) if message["role"] == "assistant"):
                events, began = events_of(orjson.loads(orjson.dumps(messages[:end]))), time.process_time()
                tool_filter.select(tools, events, search="resend", prompt_size=len(messages[0]["content"]))
                times += [1000 * (time.process_time() - began)] * (end >= start)
        print("{}: median {:.2f} ms, p99 {:.2f} ms".format(name, *np.percentile(times, [50, 99])))


def mcp():
    """The size of the MCP server's answers to LiveMCPBench's requests, with a head from the catalog alone."""
    head = train_head(DecisionSet.build(read_catalog(LIVEMCP / "tools.json"), [], may_be_empty=True), HeadSettings())
    server = ShortlistServer(head, LIVEMCP / "tools.json")
    answers = (server.shortlist_tools(run["messages"][1]["content"]) for run in livemcp_logs())
    tokens = [len(answer.model_dump_json()) / 4 for answer in answers]
    print("median {:.0f} tokens, largest {:.0f}".format(*np.percentile(tokens, [50, 100])))


if __name__ == "__main__":
    {"figures": figures, "speed": speed, "mcp": mcp}[sys.argv[1]](*sys.argv[2:])
