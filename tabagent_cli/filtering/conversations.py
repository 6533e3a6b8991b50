"""Read logged runs as the LLM calls that they were, each with its size, for `replay` and `onboard`."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.progress import Report
from tabagent_cli.decisions import Candidate, DecisionSet
from tabagent_cli.extraction import Options, Summary
from tabagent_cli.extraction.builder import SetBuilder
from tabagent_cli.extraction.selection import RunSelector
from tabagent_cli.extraction.tables import apply_corrections
from tabagent_cli.filtering import Provider, Tool
from tabagent_cli.filtering.cost import CHARACTERS_PER_TOKEN, PROMPT_TOKENS, REPLY_TOKENS, TOOL_TOKENS, text_in
from tabagent_cli.traces.messages import ANTHROPIC, RESPONSES, request_in
from tabagent_cli.traces.run import Event, ModelStep, Run, ToolCall, UserText
from tabagent_cli.traces.tools import merged
from tabagent_cli.traces.values import as_text, dig

MAX_RUNS = 20_000

_USUAL_MODELS = {ANTHROPIC: "claude-sonnet-4-5", RESPONSES: "gpt-5"}
"""By API, the model to assume where a log names none."""


class Sizes(NamedTuple):
    """The tokens to assume where the logs do not give them."""

    prompt: float = PROMPT_TOKENS
    reply: float = REPLY_TOKENS
    tool: float = TOOL_TOKENS


class LoggedCall(NamedTuple):
    end: int
    """The number of events before it."""
    needed: list[str]
    rest: float
    """The tokens of the prompt that are not tools."""
    reply: float


@dataclass
class Conversation:
    group: str
    tools: tuple[Tool, ...]
    events: list[Event]
    calls: list[LoggedCall]
    system: str
    """The system prompt, if it was logged."""
    prompt_tokens: float
    """What stands before the first message, apart from the tools."""
    provider: Provider


@dataclass
class Logged:
    conversations: list[Conversation]
    decisions: DecisionSet
    """What `extract` makes of the same runs, with the same groups."""
    summary: Summary = field(repr=False)
    assumed: list[str] = field(default_factory=list)
    """A sentence for each kind of size or rule that the logs did not give."""


def read_logged(
    paths: Sequence[str | Path],
    options: Options,
    decision: str,
    usual: Sequence[str] = (),
    progress: Report | None = None,
    sizes: Sizes = Sizes(),  # noqa: B008
) -> Logged:
    """Read runs as `extract` does. `usual` are taken to be on offer where neither logs nor options list tools."""
    selector = RunSelector(paths, options)
    runs: list[tuple[Run, Provider, str | None]] = []
    with closing(SetBuilder(decision, selector)) as builder:
        for run in islice((run for run, is_kept in selector.runs(progress) if is_kept), MAX_RUNS):
            runs.append((run, _provider(run), builder.add(run)))
            run.record = None
        apply_corrections(selector, builder)
        built = builder.build()
        if not built.decisions:
            raise TabAgentError(f"{paths[0]}: no run that was kept calls a tool; `tabagent scan` says what is there")
        decisions = built.decision_set()
    summary = selector.summary()
    if len(runs) == MAX_RUNS:
        summary.notes.append(f"Only the first {MAX_RUNS:,} runs were read.")
    group_of: dict[str | None, str] = {each.run_id: each.group for each in decisions.decisions}
    every = merged([[Candidate(id=name) for name in usual], decisions.candidates]) or ()
    reader = _Reader(selector.catalog, every, sizes)
    conversations = [
        # A run with no call trains nothing, but it has its bill.
        reader.conversation(run, provider, group_of.get(run_id, f"no call/{place}"))
        for place, (run, provider, run_id) in enumerate(runs)
        if run.succeeded is not None or run.format not in selector.judged_formats
    ]
    kept = [conversation for conversation in conversations if conversation.calls]
    assumed = {
        f"Tools without a definition (see --catalog), taken as {sizes.tool:g} tokens each": len(reader.unsized),
        f"Conversations without a logged system prompt, taken as {sizes.prompt:,g} tokens": reader.unprompted,
        "Conversations with Claude that show no cache_control, and so are billed uncached": sum(
            not each.provider.caching.enabled for each in kept
        ),
    }
    return Logged(kept, decisions, summary, [f"{what}: {count:,}." for what, count in assumed.items() if count])


class _Reader:
    """Makes conversations of runs, and counts what it had to assume."""

    def __init__(self, given: Sequence[Candidate] | None, every: Sequence[Candidate], sizes: Sizes) -> None:
        self._given, self._every, self._sizes = given, every, sizes
        self._offers: dict[tuple[int, ...], tuple[Tool, ...]] = {}
        self.unsized, self.unprompted = set[str](), 0

    def conversation(self, run: Run, provider: Provider, group: str) -> Conversation:
        listed = merged([run.catalog, *(event.offered for event in run.events if isinstance(event, ToolCall))])
        tools = self._tools(self._given or listed or self._every)
        unlisted = set(run.tools_called).difference(tool.name for tool in tools)
        tools += tuple(self._tool(Candidate(id=name)) for name in sorted(unlisted))
        events = run.events if request_in(run.events) else [UserText(run.request), *run.events]
        # A logged count includes the tools of its day, so it is of use only beside their list.
        replies = list(self._replies(events, sum(tool.tokens for tool in self._tools(listed)) if listed else None))
        counted = next((max(0, logged - call.rest) for call, logged in replies if logged is not None), None)
        self.unprompted += not run.system and counted is None
        prompt = len(run.system) / CHARACTERS_PER_TOKEN or (self._sizes.prompt if counted is None else counted)
        calls = [
            call._replace(rest=prompt + call.rest if logged is None else logged)
            for call, logged in replies
            if call.end >= run.repeated  # An earlier run has the bill of the history that this one resumes.
        ]
        return Conversation(group, tools, events, calls, run.system, prompt, provider)

    def _tools(self, catalog: Sequence[Candidate]) -> tuple[Tool, ...]:
        """Runs share their candidates, and so can share one tuple of tools."""
        if (key := tuple(map(id, catalog))) not in self._offers:
            self._offers[key] = tuple(map(self._tool, catalog))
        return self._offers[key]

    def _tool(self, candidate: Candidate) -> Tool:
        if not (size := (candidate.model_extra or {}).get("schema_chars")):
            self.unsized.add(candidate.id)
        return Tool(candidate.id, size or max(1, round(self._sizes.tool * CHARACTERS_PER_TOKEN)), candidate.description)

    def _replies(self, events: Sequence[Event], tools: float | None) -> Iterator[tuple[LoggedCall, float | None]]:
        """Give each call with the size of its messages, and what the log gives for its prompt without the `tools`."""
        messages = 0.0
        needed: list[str] = []
        for place, event in enumerate(events):
            tokens = len(text_in(event)) / CHARACTERS_PER_TOKEN
            if isinstance(event, ToolCall) and event.parallel and needed:
                needed.append(event.name)
            elif isinstance(event, ToolCall | ModelStep):
                needed = [event.name] if isinstance(event, ToolCall) else []
                prompt, reply = (event.usage.input_tokens, event.usage.output_tokens) if event.usage else (None, None)
                logged = max(0, prompt - tools) if prompt and tools is not None else None
                yield LoggedCall(place, needed, messages, reply or tokens or self._sizes.reply), logged
            messages += tokens


def _provider(run: Run) -> Provider:
    """Tell the provider from the record. A log may have left out `cache_control`, so cached tokens count as one."""
    body, api = dig(run.record, "request") or run.record, run.format
    model, marker = as_text(dig(body, "model")) or _USUAL_MODELS.get(api, ""), None
    if "claude" in model.lower():
        written = as_text(run.record)
        usages = (event.usage for event in run.events if isinstance(event, ToolCall | ModelStep) and event.usage)
        if '"cache_control":{' in written or any(usage.cached_tokens for usage in usages):
            marker = {"ttl": "1h" if '"ttl":"1h"' in written else "5m"}
    return Provider.of(api, model, marker, bool(dig(body, "thinking")))
