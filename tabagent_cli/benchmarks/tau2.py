"""τ²-bench: which tools a customer-service run needs, and which one it calls next.

The paper edition shortlists on tau2-sft-final, as the paper does. All other decisions come from result files. Those do
not list the agent's tools, so the catalogs are read from the benchmark's source code or from a training file.
"""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.base.reading import read_text
from tabagent_cli.benchmarks import Benchmark, Files, Pin, PinnedOptions, Protocol, Task, shipped_pins
from tabagent_cli.benchmarks.records import STRICT_ONLY, Record, read_as, read_lines_as
from tabagent_cli.decisions import Candidate, Decision, DecisionSet, Kind
from tabagent_cli.schema.fields import as_text
from tabagent_cli.traces.formats.tau2 import Tau2Run, read_runs
from tabagent_cli.traces.run import ToolCall, ToolResult, UserText
from tabagent_cli.traces.tools import definitions_in

PINS = shipped_pins("tau2")
TRAINING_FILE = "*/sft-v1-small.json"
BY_AGENT = "tool-shortlisting-by-agent"
AGENTS = 4
"""As many as the paper compares."""
MISNAMED_AGENT = "toolorchestra"
"""Its files name a model that did not make the runs."""
# No field of a training record names its domain, but each domain has a tool of its own.
TELLTALES = {"airline": "book_reservation", "retail": "get_order_details", "telecom": "refuel_data"}
LEFT_OUT_BY_THE_PAPER = "get_item_details"
RESULT_CHARS = 300
RESULT_MARK = "[TOOL_RESULT]"

OTHER_RUNS = "not the paper's runs: public runs of other agents"
OTHER_AGENT_SETS = "the paper's sets add solo runs and the customer's tools, and let copies of a task cross folds"
NO_SUCH_CELL = "the paper does not score the next tool call"
NO_AGENTS = "the agents have no domain in common"
NO_RESULTS = "needs the official result files; leave data.results on"

_ANSWERED = re.compile(re.escape(RESULT_MARK) + r"\s*(\w+)")
_NAMED = re.compile(r'"name"\s*:\s*"(\w+)"')
_TELECOM_TASK = re.compile(r"\[(?P<issue>\w+)\](?P<faults>[^\[]*)")
# The faults that the agent must mend itself. The customer mends all others, on the phone.
_AGENTS_FAULT = re.compile("user_abroad|data_usage|suspension|lock_sim")
# A per-task file's agent is its folder: `..._llm_agent_MODEL_user_simulator_...` or `_MODEL__base__all_`.
_AROUND_MODEL_IN_FOLDER = re.compile(r"^.*_llm_agent_|_user_simulator_.*$|^_|__.*$")
_PROVIDER_OR_DATE = re.compile(r"^.*/|-\d{4}-?\d\d-?\d\d$")
_DASH_IN_VERSION = re.compile(r"(?<=-\d)-(?=\d(?:-|$))")

Catalogs = Mapping[str, Mapping[str, str]]
"""By domain and name, a tool's description."""


class Options(PinnedOptions):
    results: bool = True
    """Whether the paper edition includes the official result files, which are nearly all of its bytes."""

    def needs(self, pin: Pin) -> bool:
        return self.results or "/results/final/" not in pin.name


def load(options: Options, files: Files) -> Benchmark:
    benchmark = Benchmark(files.edition, [])
    result_files = files.matching("*.json")
    if files.edition == "paper":
        sources = files.some("*/domains/*/tools.py")
        catalogs: Catalogs = {name.split("/")[-2]: from_source_code(path) for name, path in sources.items()}
        successes = _successes(result_files, catalogs, files, benchmark.notes)
        path = files.one("*.jsonl")
        # As in the paper, failed runs count here too.
        runs = [run for run in read_transcripts(path) if _uses_tools(run, catalogs, path)]
        reasons: dict[Protocol, str] = {"strict": STRICT_ONLY, "paper": ""}
    else:
        catalogs = from_training_file(files.one(TRAINING_FILE))
        for name in files.matching(TRAINING_FILE):
            del result_files[name]
        runs = successes = _successes(result_files, catalogs, files, benchmark.notes)
        reasons = {"strict": OTHER_RUNS, "paper": OTHER_RUNS}
    benchmark.tasks.extend(_shortlisting(runs, catalogs, protocol, reason) for protocol, reason in reasons.items())
    if calls := [call for run in successes for call in next_calls(run, catalogs[domain_of(run)])]:
        next_call = DecisionSet.build(merged(catalogs), calls, Kind.RANKING)
        benchmark.tasks.append(Task("next-tool-call", next_call, differs_from_paper=NO_SUCH_CELL))
    else:
        benchmark.missing["next-tool-call"] = NO_RESULTS
    if agents := by_agent(successes, catalogs):
        differs = OTHER_AGENT_SETS if files.edition == "paper" else OTHER_RUNS
        benchmark.for_studies[BY_AGENT] = Task("tool-shortlisting", agents, "strict", differs)
    else:
        benchmark.missing_for_studies[BY_AGENT] = NO_AGENTS if successes else NO_RESULTS
    return benchmark


def _shortlisting(runs: Sequence[Tau2Run], catalogs: Catalogs, protocol: Protocol, differs: str) -> Task:
    decisions = [shortlist(run, catalogs[domain_of(run)], protocol) for run in runs]
    by_domain = {
        domain: DecisionSet.build(merged({domain: tools}), in_domain, Kind.RANKING)
        for domain, tools in catalogs.items()
        if (in_domain := [decision for decision in decisions if decision.slice == domain])
    }
    whole = DecisionSet.build(merged(catalogs), decisions, Kind.RANKING)
    return Task("tool-shortlisting", whole, protocol, differs, apart=by_domain)


def shortlist(run: Tau2Run, tools: Collection[str], protocol: Protocol) -> Decision:
    """Make a run's decision. The paper's protocol tells the domain, and lets near-copies of a task cross folds."""
    fields, context = group_and_slice(run), {"request": run.request}
    if protocol == "paper":
        context["domain"] = domain_of(run)
        fields["group"] = f"{domain_of(run)}/{run.task_id}"
    chosen = tuple(name for name in run.tools_called if name in tools)
    return Decision(id=run.id, context=context, chosen=chosen, **fields)


def next_calls(run: Tau2Run, tools: Collection[str]) -> Iterator[Decision]:
    context, history = {"request": run.request, "last_user": "", "last_result": ""}, list[str]()
    for event in run.events:
        if isinstance(event, UserText):
            context = context | {"last_user": event.text}
        elif isinstance(event, ToolResult):
            context = context | {"last_result": as_text(event.content)[:RESULT_CHARS]}
        elif isinstance(event, ToolCall) and event.name in tools:
            name = f"{run.id}/{len(history)}"
            yield Decision(
                id=name, context=context, history=tuple(history), chosen=(event.name,), **group_and_slice(run)
            )
            history.append(event.name)


def domain_of(run: Tau2Run) -> str:
    return run.domain.removesuffix("-workflow")


def group_and_slice(run: Tau2Run) -> dict[str, Any]:
    """Group a run by its task. Telecom tasks that differ only in what the customer mends are one."""
    domain, family = domain_of(run), run.task_id
    if domain == "telecom" and (found := _TELECOM_TASK.search(family)):
        family = "/".join([found["issue"], *sorted(filter(_AGENTS_FAULT.search, found["faults"].split("|")))])
    return {"group": f"{domain}/{family}", "slice": domain, "agent": run.agent}


def by_agent(successes: Sequence[Tau2Run], catalogs: Catalogs) -> DecisionSet | None:
    """Make a decision for each agent and task that it solved, with the agent as the slice.

    Only domains that all the agents ran count, or a change of agent would be one of domain.
    """
    solved: dict[str, dict[tuple[str, str], Decision]] = defaultdict(dict)
    for run in successes:
        agent, task = _short_name(run.agent), (domain_of(run), run.task_id)
        decision = shortlist(run, catalogs[domain_of(run)], "strict")
        first = solved[agent].get(task, decision)
        chosen = tuple(sorted(first.labels | decision.labels))
        solved[agent][task] = first.model_copy(update={"chosen": chosen, "slice": agent})
    counts = {agent: Counter(domain for domain, _ in tasks) for agent, tasks in solved.items()}
    largest = max(catalogs, key=lambda domain: sum(count[domain] for count in counts.values()))
    widest = sorted(solved, key=lambda agent: (-counts[agent][largest], agent))[:AGENTS]
    shared = {domain: tools for domain, tools in catalogs.items() if all(counts[agent][domain] for agent in widest)}
    decisions = [each for agent in widest for (domain, _), each in solved[agent].items() if domain in shared]
    return DecisionSet.build(merged(shared), decisions, Kind.RANKING) if decisions else None


def _short_name(model: str) -> str:
    """Write `anthropic/claude-3-7-sonnet-20250219` as `claude-3.7-sonnet`."""
    model = _AROUND_MODEL_IN_FOLDER.sub("", model)
    return _DASH_IN_VERSION.sub(".", _PROVIDER_OR_DATE.sub("", model)) or "unnamed"


def _successes(paths: Mapping[str, Path], catalogs: Catalogs, files: Files, notes: list[str]) -> list[Tau2Run]:
    """Keep the successful runs that have a customer and call a tool. Solo runs use the customer's tools too."""
    kept = []
    runs, successes, calls = Counter[str](), Counter[str](), Counter[str]()
    for path, run in _runs(paths, files):
        domain = domain_of(run)
        runs[domain] += 1
        if run.succeeded:
            successes[domain] += 1
            calls[domain] += len(run.tools_called)
            if not run.solo and _uses_tools(run, catalogs, path):
                run.record = None  # Or every file would stay in memory.
                kept.append(run)
    if runs:
        counts = ", ".join(f"{domain} {runs[domain]}/{successes[domain]}/{calls[domain]}" for domain in sorted(runs))
        notes.append(f"Runs/successes/their calls: {counts}. {len(kept)} successes have a customer and a call.")
    # With no task to group it by, a run could be trained on while another run of its task is tested.
    placed = [run for run in kept if run.task_id]
    if renumbered := sum(run.renumbered for run in kept):
        notes.append(
            f"{renumbered} of them are logged under a wrong task id. Those whose checks tell the true task are"
            f" grouped by it; {len(kept) - len(placed)} whose checks do not are left out."
        )
    return placed


def _runs(paths: Mapping[str, Path], files: Files) -> Iterator[tuple[Path, Tau2Run]]:
    for done, (name, path) in enumerate(paths.items()):
        files.report(f"Reading {path.name}", done, len(paths))
        for run in read_runs(path):
            # The reader names the agent of a per-task file after its folder, which in the cache is a checksum.
            if run.agent == path.parent.name:
                run.agent = name.split("/")[-2]
            if f"/{MISNAMED_AGENT}_" in name:
                run.agent = MISNAMED_AGENT
            yield path, run


def _uses_tools(run: Tau2Run, catalogs: Catalogs, path: Path) -> bool:
    if (domain := domain_of(run)) not in catalogs:
        raise TabAgentError(f"{path}: {run.id}: unknown domain {domain!r}{suggestion(domain, catalogs)}")
    return any(name in catalogs[domain] for name in run.tools_called)


class _Message(Record):
    role: str
    content: str | None = None


class _Transcript(Record):
    task_id: str
    tau2_task_id: str | None = None
    domain: str
    messages: list[_Message]


def read_transcripts(path: Path) -> Iterator[Tau2Run]:
    """Read tau2-sft-final, whose calls are plain text. By the authors' rule, a name counts if it is in the catalog."""
    for number, transcript in enumerate(read_lines_as(_Transcript, path)):
        texts = [(message.role, message.content or "") for message in transcript.messages]
        said = (text for role, text in texts if role == "user" and not text.lstrip().startswith(RESULT_MARK))
        names = [name for _, text in texts for name in _ANSWERED.findall(text)]
        names += [name for role, text in texts if role == "assistant" for name in _NAMED.findall(text)]
        task_id = transcript.tau2_task_id or transcript.task_id
        yield Tau2Run(
            id=f"run{number:04}",
            task=f"{transcript.domain}/{task_id}",
            request=next(said, ""),
            events=[ToolCall(name) for name in names],
            domain=transcript.domain,
            task_id=task_id,
        )


class _Example(Record):
    tools: list[dict[str, Any]]


class _TrainingFile(Record):
    splits: dict[str, list[_Example]]


def from_training_file(path: Path) -> Catalogs:
    catalogs: dict[str, dict[str, str]] = {}
    for examples in read_as(_TrainingFile, path).splits.values():
        for example in examples:
            tools = {
                tool.name: _description(tool.description, (tool.schema or {}).get("properties", ()))
                for tool in definitions_in(example.tools)
            }
            catalogs |= {domain: tools for domain, telltale in TELLTALES.items() if telltale in tools}
    return dict(sorted(catalogs.items()))


def from_source_code(path: Path) -> dict[str, str]:
    """Describe the methods that a domain's `tools.py` marks with `@is_tool`. The file is parsed, and never run."""
    try:
        tree = ast.parse(read_text(path))
    except SyntaxError as error:
        raise TabAgentError(f"{path}, line {error.lineno}: not valid Python ({error.msg})") from None
    tools = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and any("is_tool" in ast.unparse(mark) for mark in node.decorator_list):
            summary = re.split(r"^\s*(?:Args|Returns|Raises):", ast.get_docstring(node) or "", flags=re.MULTILINE)[0]
            tools[node.name] = _description(summary, [argument.arg for argument in node.args.args[1:]])
    tools.pop(LEFT_OUT_BY_THE_PAPER, None)
    return tools


def merged(catalogs: Catalogs) -> list[Candidate]:
    """Join the domains' tools. Those of the same name are one, with the first domain's description."""
    domains_of: dict[str, list[str]] = {}
    for domain, tools in catalogs.items():
        for name in tools:
            domains_of.setdefault(name, []).append(domain)
    return [
        Candidate.model_validate({"id": name, "description": catalogs[domains[0]][name], "domains": domains})
        for name, domains in domains_of.items()
    ]


def _description(text: str, parameters: Iterable[str]) -> str:
    return f"{' '.join(text.split())} Parameters: {', '.join(parameters) or 'none'}.".lstrip()
