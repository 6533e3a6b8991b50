"""The embedded benchmark: all four kinds of decision, from the runs of a made-up help-desk agent.

The runs are drawn from a seed and the vocabulary in `datasets/example.yaml`. `log_lines` gives them as an ordinary log.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from random import Random
from typing import Any

import orjson

from tabagent_cli.base.places import shipped
from tabagent_cli.base.reading import Settings, read_yaml, validate
from tabagent_cli.benchmarks import Benchmark, Files, Task
from tabagent_cli.decisions import Candidate, Decision, DecisionSet, Kind

VARIANTS = 3
SECOND_ISSUE_RATE = 0.25
WRONG_PAGE_RATE = 0.45
SKIPPED_STEP_RATE = 0.08
STRAY_CALL_RATE = 0.12
TIMEOUT_RATE = 0.04
MISFILED_RATE = 0.05
SECOND_ISSUE_HANDICAP = 0.85

MADE_UP = "made-up data, which is not in the paper"
MADE_UP_TASK = "made-up-"
"""Starts each task's name, so that the label reaches the groups of a set, and from there a report."""
MADE_UP_NOTE = "Made-up data: generated runs of a help-desk agent, which say nothing about real agents."

_PARAMETERS = {"type": "object", "properties": {"customer": {"type": "string"}}, "required": ["customer"]}


class Options(Settings):
    seed: int = 0


class Issue(Settings):
    queue: str
    tools: list[str]
    aside: str
    requests: list[str]


class LanguageModel(Settings):
    description: str
    price: float
    solves: dict[str, float]


class Vocabulary(Settings):
    tools: dict[str, dict[str, str]]
    issues: list[Issue]
    blanks: dict[str, list[str]]
    openings: list[str]
    closings: list[str]
    queues: dict[str, str]
    models: dict[str, LanguageModel]

    @cached_property
    def system_of(self) -> dict[str, str]:
        return {tool: system for system, tools in self.tools.items() for tool in tools}

    def home_of(self, issue: Issue) -> str:
        """Name the system of the tool that settles the issue."""
        return self.system_of[issue.tools[-1]]

    @cached_property
    def catalog(self) -> list[Candidate]:
        return [
            Candidate.model_validate({"id": tool, "description": self.tools[system][tool], "app": system})
            for tool, system in self.system_of.items()
        ]


@dataclass(frozen=True)
class Ticket:
    """A run, and what the help desk records beside its log."""

    id: str
    scenario: str
    request: str
    tools: list[str]
    messages: list[dict[str, Any]]
    system: str
    queue: str
    solved_by: dict[str, bool]
    costs: dict[str, float]


def load(options: Options, files: Files) -> Benchmark:
    vocabulary = read_vocabulary()
    tickets = generate_tickets(vocabulary, options.seed)
    sets = _decision_sets(vocabulary, tickets)
    note = (
        f"Made-up data: {len(tickets)} generated runs of a help-desk agent with {len(vocabulary.catalog)} tools."
        " The scores show how the toolkit works, and say nothing about real agents."
    )
    tasks = [Task(name, decisions, differs_from_paper=MADE_UP) for name, decisions in sets.items()]
    return Benchmark("made-up", tasks, notes=[note])


def log_lines(seed: int = 0) -> list[bytes]:
    """Write the runs in OpenAI's chat format, a conversation on each line."""
    vocabulary = read_vocabulary()
    tools = [
        {"type": "function", "function": {"name": tool.id, "description": tool.description, "parameters": _PARAMETERS}}
        for tool in vocabulary.catalog
    ]
    records = (
        {
            "note": MADE_UP_NOTE,
            "task_id": MADE_UP_TASK + ticket.scenario,
            "success": True,
            "messages": ticket.messages,
            "tools": tools,
        }
        for ticket in generate_tickets(vocabulary, seed)
    )
    return [orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE) for record in records]


def read_vocabulary() -> Vocabulary:
    path = shipped("datasets", "example.yaml")
    return validate(Vocabulary, read_yaml(path), path)


def generate_tickets(vocabulary: Vocabulary, seed: int) -> list[Ticket]:
    """Draw the runs. Each wording of an issue is one scenario, whose variants differ in details and share a task."""
    random = Random(seed)
    wordings = [(issue, wording) for issue in vocabulary.issues for wording in issue.requests]
    random.shuffle(wordings)
    tickets = []
    for number, (issue, wording) in enumerate(wordings, 1):
        issues = [issue]
        if random.random() < SECOND_ISSUE_RATE:
            issues.append(random.choice([other for other in vocabulary.issues if other is not issue]))
        scenario, system = f"ticket-{number:03}", vocabulary.home_of(issue)
        models, handicap = vocabulary.models.items(), SECOND_ISSUE_HANDICAP if len(issues) > 1 else 1.0
        for variant in range(1, VARIANTS + 1):
            request = _request(vocabulary, issues, wording, random)
            tools = _tools_called(vocabulary, issues, random)
            messages = _messages(request, tools, random)
            queue = random.choice(list(vocabulary.queues)) if random.random() < MISFILED_RATE else issue.queue
            solved_by = {name: random.random() < model.solves[system] * handicap for name, model in models}
            costs = {name: round(model.price * len(issues) * random.uniform(0.7, 1.3), 5) for name, model in models}
            name = f"{scenario}-{variant}"
            tickets.append(Ticket(name, scenario, request, tools, messages, system, queue, solved_by, costs))
    return tickets


def _request(vocabulary: Vocabulary, issues: list[Issue], wording: str, random: Random) -> str:
    details = {blank: random.choice(values) for blank, values in vocabulary.blanks.items()}
    page = random.choice(list(vocabulary.tools)) if random.random() < WRONG_PAGE_RATE else vocabulary.home_of(issues[0])
    asides = [issue.aside for issue in issues[1:]]
    parts = [f"[{page} page]", random.choice(vocabulary.openings), wording, *asides, random.choice(vocabulary.closings)]
    return " ".join(filter(None, parts)).format_map(details)


def _tools_called(vocabulary: Vocabulary, issues: list[Issue], random: Random) -> list[str]:
    """Draw the tools of an imperfect agent, which skips steps and makes needless calls."""
    tools = [
        tool
        for issue in issues
        for tool in issue.tools
        if tool == issue.tools[-1] or random.random() >= SKIPPED_STEP_RATE
    ]
    if random.random() < STRAY_CALL_RATE:
        tools.insert(random.randrange(len(tools)), random.choice(list(vocabulary.system_of)))
    return list(dict.fromkeys(tools))


def _messages(request: str, tools: list[str], random: Random) -> list[dict[str, Any]]:
    """Write a run's conversation. A call that times out is made again."""
    arguments = orjson.dumps({"customer": f"c{random.randrange(1000, 10000)}"}).decode()
    messages: list[dict[str, Any]] = [{"role": "user", "content": request}]
    for tool in tools:
        for result in ["timed out", "ok"] if random.random() < TIMEOUT_RATE else ["ok"]:
            function = {"name": tool, "arguments": arguments}
            call = {"id": f"call_{len(messages)}", "type": "function", "function": function}
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return messages


def _decision_sets(vocabulary: Vocabulary, tickets: list[Ticket]) -> dict[str, DecisionSet]:
    def build(candidates: list[Candidate], kind: Kind, outcome: Callable[[Ticket], dict[str, Any]]) -> DecisionSet:
        fields = ({"id": t.id, "group": t.scenario, "context": t.request, **outcome(t)} for t in tickets)
        return DecisionSet.build(candidates, list(map(Decision.model_validate, fields)), kind)

    tools, system_of = vocabulary.catalog, vocabulary.system_of
    systems = [Candidate(id=name, description=" ".join(texts.values())) for name, texts in vocabulary.tools.items()]
    queues = [Candidate(id=name, description=description) for name, description in vocabulary.queues.items()]
    models = [Candidate(id=name, description=model.description) for name, model in vocabulary.models.items()]
    return {
        "tool-shortlisting": build(tools, Kind.RANKING, lambda t: {"chosen": t.tools, "slice": t.system}),
        "app-selection": build(systems, Kind.MULTI_LABEL, lambda t: {"chosen": [system_of[tool] for tool in t.tools]}),
        "ticket-triage": build(queues, Kind.SINGLE_CLASS, lambda t: {"chosen": t.queue}),
        "model-routing": build(models, Kind.POLICY, lambda t: {"rewards": t.solved_by, "costs": t.costs}),
    }
