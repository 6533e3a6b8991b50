"""Logged runs as the LLM calls that they were, each with its size.

Find the decisions that a head was trained on. It stores no text, but it recalls its own examples exactly.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.decisions import Candidate, Decision, DecisionSet
from tabagent_cli.extraction import Options, Summary
from tabagent_cli.extraction.builder import SetBuilder
from tabagent_cli.extraction.choices import NEXT_TOOL, TASK_TOOLS
from tabagent_cli.extraction.selection import RunSelector
from tabagent_cli.filtering import Tool
from tabagent_cli.filtering.cost import CHARACTERS_PER_TOKEN, PROMPT_TOKENS, REPLY_TOKENS, text_in, tool_tokens
from tabagent_cli.filtering.toolkits import run_of
from tabagent_cli.head.head import QUERIES_AT_ONCE, Head
from tabagent_cli.head.requests import checked_query
from tabagent_cli.head.space import Reader
from tabagent_cli.head.sparse import Mask, chunks
from tabagent_cli.traces.logs import Progress
from tabagent_cli.traces.messages import request_in, text_of
from tabagent_cli.traces.run import Event, ModelStep, Run, ToolCall, UserText
from tabagent_cli.traces.tools import merged
from tabagent_cli.traces.values import dig, first

MAX_RUNS = 20_000


class Call(NamedTuple):
    end: int
    """The number of events before it."""
    needed: list[str]
    rest: float
    """The tokens of the prompt that are not tools."""
    reply: float


@dataclass
class Conversation:
    group: str
    tools: list[Tool]
    events: list[Event]
    calls: list[Call]
    system: str
    """The system prompt, if it was logged."""
    prompt_tokens: float
    """What stands before the first message, apart from the tools."""


@dataclass
class Logged:
    conversations: list[Conversation]
    decisions: DecisionSet
    """What `extract` makes of the same runs, with the same groups."""
    summary: Summary = field(repr=False)


def decision_of(head: Head) -> str:
    """Which decision of `extract` the head was trained on, going by what it reads."""
    knowledge = head.parts.featurizer
    sources = {feature.source for feature in (*knowledge.text_features, *knowledge.state_space.features)}
    return TASK_TOOLS if sources == {"context.request"} and not knowledge.state_space.with_history else NEXT_TOOL


def read_logged(
    paths: Sequence[str | Path], options: Options, decision: str, usual: Sequence[str], progress: Progress | None
) -> Logged:
    """`usual` are the tools taken to be on offer, beside those called, where neither logs nor options list any."""
    census = RunSelector(paths, options)
    catalog = census.catalog
    runs: list[tuple[Run, str, int | None]] = []
    with closing(SetBuilder(decision, census)) as builder:
        deciding = 0
        for run in islice((run for run, is_kept in census.runs(progress) if is_kept), MAX_RUNS):
            before = builder.decisions
            builder.add(run)
            decides = builder.decisions > before
            runs.append((run, _system_prompt(run.record), deciding if decides else None))
            deciding, run.record = deciding + decides, None
        built = builder.build()
        if not built.decisions:
            raise TabAgentError(f"{paths[0]}: no run that was kept calls a tool; `tabagent scan` says what is there")
        decisions = built.decision_set()
    summary = census.summary()
    if len(runs) == MAX_RUNS:
        summary.notes.append(f"Only the first {MAX_RUNS:,} runs were read.")
    group_of: dict[int | None, str] = {int(each.id.partition("/")[0]): each.group for each in decisions.decisions}
    every = merged([[Candidate(id=name) for name in usual], decisions.candidates]) or ()
    conversations = [
        # A run with no call trains nothing, but it has its bill.
        _conversation(run, system, group_of.get(number, f"no call/{place}"), catalog, every)
        for place, (run, system, number) in enumerate(runs)
        if run.succeeded is not None or run.format not in census.judged_formats
    ]
    kept = [conversation for conversation in conversations if conversation.calls]
    return Logged(kept, DecisionSet(decisions.candidates, decisions.decisions, decisions.kind, built.masked), summary)


def _conversation(
    run: Run, system: str, group: str, given: Sequence[Candidate] | None, every: Sequence[Candidate]
) -> Conversation:
    listed = merged([run.catalog, *(event.offered for event in run.events if isinstance(event, ToolCall))])
    tools = _tools(given or listed or every)
    offered = {tool.name for tool in tools}
    tools += [Tool(name) for name in dict.fromkeys(run.tools_called) if name not in offered]
    events = run.events if request_in(run.events) else [UserText(run.request), *run.events]
    # A logged count includes the tools of its day, so it is of use only beside their list.
    logged_tools = sum(map(tool_tokens, _tools(listed))) if listed else None
    replies = list(_replies(events, logged_tools))
    prompt_tokens = len(system) / CHARACTERS_PER_TOKEN or next(
        (max(0, logged - call.rest) for call, logged in replies if logged is not None), PROMPT_TOKENS
    )
    calls = [call._replace(rest=prompt_tokens + call.rest if logged is None else logged) for call, logged in replies]
    return Conversation(group, tools, events, calls, system, prompt_tokens)


def _tools(catalog: Sequence[Candidate]) -> list[Tool]:
    return [Tool(tool.id, (tool.model_extra or {}).get("schema_chars") or 0) for tool in catalog]


def _replies(events: Sequence[Event], logged_tools: float | None) -> Iterator[tuple[Call, float | None]]:
    """Each call with the size of its messages, and what the log gives for its prompt without the tools."""
    messages = 0.0
    needed: list[str] = []
    for place, event in enumerate(events):
        tokens = len(text_in(event)) / CHARACTERS_PER_TOKEN
        if isinstance(event, ToolCall) and event.parallel and needed:
            needed.append(event.name)
        elif isinstance(event, ToolCall | ModelStep):
            needed = [event.name] if isinstance(event, ToolCall) else []
            prompt, reply = (event.usage.input_tokens, event.usage.output_tokens) if event.usage else (None, None)
            logged = max(0, prompt - logged_tools) if prompt and logged_tools is not None else None
            yield Call(place, needed, messages, reply or tokens or REPLY_TOKENS), logged
        messages += tokens


def _system_prompt(record: Any) -> str:
    body = dig(record, "request") or record
    if not isinstance(body, dict):
        return ""
    messages = first(body, "messages", "input")
    parts = [first(body, "system", "instructions")] + [
        message.get("content")
        for message in (messages if isinstance(messages, list) else ())
        if dig(message, "role") in ("system", "developer")
    ]
    return "".join(text_of(part) for part in parts if part)


ROUNDING = 2e-4


def trained_groups(head: Head, decisions: Sequence[Decision]) -> set[str]:
    """The groups with a run in which most decisions have the very texts of a training decision.

    A shared opening alone is not enough, and a reworded task is not found.
    """
    runs: dict[tuple[str, str], list[bool]] = defaultdict(list)
    reader = Reader(head.parts.settings.encoder)
    for rows in chunks(len(decisions), QUERIES_AT_ONCE):
        some = [decisions[row] for row in rows]
        for decision, is_recalled in zip(some, _recalled(head, reader, some).tolist(), strict=True):
            runs[decision.group, run_of(decision.id)].append(is_recalled)
    return {group for (group, _), recalled in runs.items() if 2 * sum(recalled) > len(recalled)}


def _recalled(head: Head, reader: Reader, decisions: Sequence[Decision]) -> Mask:
    knowledge = head.parts.featurizer
    queries = [checked_query(decision.context, decision.history, None, head.parts.masked) for decision in decisions]
    fields = knowledge.encode(queries, reader)[0].split(len(knowledge.text_features))
    shards = knowledge.memory.shards
    homes = knowledge.memory.shard_of(fields) if len(shards) > 1 else np.zeros(len(queries), int)
    recalled = np.zeros(len(queries), bool)
    for home in set(homes.tolist()):
        shard, rows = shards[home], (homes == home).nonzero()[0]
        same = np.ones((len(rows), len(shard.decisions)), bool)
        for index, vectors in zip(shard.texts, fields, strict=True):
            texts = vectors.take(rows)
            embedded, bags = texts.dense[:, : index.embeddings.shape[1]], texts.bags
            to_itself = np.vecdot(embedded, embedded) + np.bincount(bags.rows, bags.weights**2, len(rows))
            same &= np.abs(index.similarity(texts)[:, : len(shard.decisions)] - to_itself[:, None]) < ROUNDING
        recalled[rows] = same.any(axis=1)
    return recalled
