"""A made-up agent with three desks, whose conversations take several turns."""

import json
from itertools import product
from random import Random

from tabagent_cli.extraction import Options
from tabagent_cli.filtering import Tool
from tabagent_cli.filtering.conversations import read_logged
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.head.training import train_head

DESKS = {
    "flight": ("flight ticket", ["cancel", "rebook", "upgrade"]),
    "parcel": ("parcel delivery", ["track", "redirect", "insure"]),
    "phone": ("mobile phone plan", ["suspend", "renew", "recharge"]),
}
KITS = {desk: {f"find_{desk}", *(f"{verb}_{desk}" for verb in verbs)} for desk, (_, verbs) in DESKS.items()}
NAMES = [name for names in zip(*map(sorted, KITS.values()), strict=True) for name in names]
TOOLS = [Tool(name, 800) for name in NAMES]
DEFINITIONS = [{"type": "function", "function": {"name": name, "description": "It does so. " * 60}} for name in NAMES]
OPENINGS = ["I have a question about my {}", "There is a problem with my {}", "Please help me with a {}"]
WORDS = ["".join(letters) for letters in product("bdklm", "aeiou", ["n", "ra", "sh", "to"])]
"""Made-up words, which keep tasks from being taken for each other's repeats."""
ASIDE = " ".join(WORDS[::15])


def user(text):
    return {"role": "user", "content": text}


def reply(text):
    return {"role": "assistant", "content": text}


def call(name):
    made = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": name, "arguments": "{}"}}]}
    return [made, {"role": "tool", "tool_call_id": "1", "content": "done"}]


def chat(desk, verb=None, opening=OPENINGS[0], aside=ASIDE):
    """The opening names the desk, and only a later turn the job."""
    thing, verbs = DESKS[desk]
    verb = verb or verbs[0]
    return [
        user(f"{opening.format(thing)}, {aside}"),
        *call(f"find_{desk}"),
        reply("What shall I do?"),
        user(f"I would like to {verb} it"),
        *call(f"{verb}_{desk}"),
        reply("That is done."),
    ]


def runs(seed, rounds=2):
    random = Random(seed)
    jobs = [(desk, verb) for desk, (_, verbs) in DESKS.items() for verb in verbs]
    return [
        {"task_id": f"{seed}-{number}", "messages": chat(*job, opening, " ".join(random.sample(WORDS, 7)))}
        for number, (_, opening, job) in enumerate(product(range(rounds), OPENINGS, jobs))
    ]


def write_log(path, records):
    path.write_text("".join(json.dumps({**record, "tools": DEFINITIONS}) + "\n" for record in records))
    return path


def trained(log, decision="next-tool", **settings):
    return train_head(read_logged([log], Options(), decision, (), None).decisions, HeadSettings(**settings))
