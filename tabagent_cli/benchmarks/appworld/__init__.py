"""AppWorld: which tools of an app a task needs, which apps it needs, and which agent system should take it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.base.progress import Report
from tabagent_cli.benchmarks import Benchmark, Files, Task
from tabagent_cli.benchmarks.appworld import download
from tabagent_cli.benchmarks.appworld.download import CUGA, KNOWN_INVALID_OUTCOMES, Options, get, is_here
from tabagent_cli.benchmarks.appworld.world import (
    SPLITS,
    TEST_SPLITS,
    Experiment,
    Solutions,
    World,
    WorldTask,
    evaluated_in,
    find_solutions,
    read_experiments,
    read_world,
)
from tabagent_cli.benchmarks.records import Record, read_as
from tabagent_cli.decisions import Candidate, Decision, DecisionSet, Kind
from tabagent_cli.traces import ModelStep, Run, ToolCall
from tabagent_cli.traces.formats.cuga import read_runs, shortlists, tool_name

__all__ = ["Options", "get", "is_here", "load"]

EDITION = "official"
LEVELS = {1: "easy", 2: "medium", 3: "hard"}

OTHER_LABELS = "not the paper's runs: labels come from official solutions and other agents' runs"
LABELS_OF_ONE_AGENT = "not the paper's runs: labels come from the runs of {}, with no sub-tasks or thoughts"
OTHER_CUGA_RUNS = "not the paper's runs: its CUGA trajectories are not public"
OTHER_SYSTEMS = "not the paper's runs: rewards come from the experiments at hand"
OTHER_COMPLEXITY = "the paper names this decision and gives no figure for it"

NO_SOLUTIONS = (
    "no task has an official solution or a successful run with logs/api_calls.jsonl that uses these apps;"
    " add runs with `--set data.outputs=FOLDER`"
)
NO_SUCCESS = "no trajectory in data.cuga is of a known task and has the score 1"
NO_SHORTLISTER = (
    "no successful trajectory in data.cuga calls the shortlister: none has a ShortlisterAgent step or a call of"
    " find_tools, which CUGA offers only above advanced_features.shortlisting_tool_threshold tools"
)
NO_CALLS = (
    "in data.cuga, no call of the shortlister is followed by a call of a documented API in one of data.apps; early"
    " releases of CUGA log those calls through the tool registry, whose folder must be in data.cuga too"
)
NO_RATINGS = "no task has a `difficulty` in its ground_truth/metadata.json or in an experiment's evaluation"
NO_SYSTEMS = (
    "needs the outcomes of two systems or more on the same test tasks; run `appworld download experiment-outputs`"
    " in the AppWorld root, or add runs with `--set data.outputs=FOLDER`"
)

_VENDORS = {
    "claude": "anthropic",
    "deepseek": "deepseek",
    "gemini": "google",
    "glm": "zhipu",
    "gpt": "openai",
    "kimi": "moonshot",
    "llama": "meta",
    "mistral": "mistral",
    "qwen": "alibaba",
}
_LLM = re.compile(rf"(?:^|[_-])(?P<llm>(?P<family>{'|'.join(_VENDORS)}).*)", re.IGNORECASE)


def load(options: Options, files: Files) -> Benchmark:
    root = download.find_root(options.root, files.report)
    world = read_world(root)
    if "apps" in options.model_fields_set:
        _check_names("data.apps", "app", options.apps, list(world.tools_by_app))
    benchmark = Benchmark(EDITION, [])
    experiments = read_experiments(root, options.outputs, benchmark.notes)
    cuga_runs = read_successful_runs(options.cuga, world, benchmark.notes)
    labelling = _runs_of(options.labels, experiments, files.report) if options.labels else experiments
    solutions = find_solutions(world, labelling, cuga_runs, benchmark.notes, official_too=not options.labels)
    other_labels = LABELS_OF_ONE_AGENT.format(options.labels) if options.labels else OTHER_LABELS
    if difficulties := read_difficulties(world, experiments):
        complexity = Task("task-complexity", complexity_set(world, difficulties), differs_from_paper=OTHER_COMPLEXITY)
        benchmark.for_studies[complexity.name] = complexity
    else:
        benchmark.missing_for_studies["task-complexity"] = NO_RATINGS

    if options.cuga:
        decisions = shortlister_decisions(cuga_runs, world, options.apps)
        shortlisted = any(any(shortlists(run)) for run in cuga_runs)
        differs, lacking = OTHER_CUGA_RUNS, NO_CALLS if shortlisted else NO_SHORTLISTER if cuga_runs else NO_SUCCESS
    else:
        decisions = tool_decisions(world, solutions, options.apps, difficulties)
        differs, lacking = other_labels, NO_SOLUTIONS
    if decisions:
        tools = DecisionSet.build(tool_candidates(world, options.apps), decisions, Kind.RANKING)
        benchmark.tasks.extend(_both_protocols("tool-shortlisting", tools, differs))
    else:
        benchmark.missing["tool-shortlisting"] = lacking

    if solutions:
        apps = DecisionSet.build(app_candidates(world), app_decisions(world, solutions), Kind.MULTI_LABEL)
        benchmark.tasks.extend(_both_protocols("app-selection", apps, other_labels))
    else:
        benchmark.missing["app-selection"] = NO_SOLUTIONS

    if routes := routing_decisions(world, _with_valid_outcomes(experiments, options, benchmark.notes)):
        systems = DecisionSet.build(
            map(_described, {system for route in routes for system in route.labels}), routes, Kind.POLICY
        )
        benchmark.tasks.extend(_both_protocols("subagent-routing", systems, OTHER_SYSTEMS))
        benchmark.notes.append(f"Routing: {len(systems.ids)} systems on {len(routes)} test tasks.")
    else:
        benchmark.missing["subagent-routing"] = NO_SYSTEMS
    return benchmark


def _both_protocols(name: str, by_scenario: DecisionSet, differs: str) -> list[Task]:
    """Add the paper's protocol, which groups by task, so that the three variants of a scenario cross folds."""
    by_task = (each.model_copy(update={"group": each.id.partition(":")[0]}) for each in by_scenario.decisions)
    return [
        Task(name, by_scenario, "strict", differs),
        Task(name, by_scenario.with_decisions(by_task), "paper", differs),
    ]


def _runs_of(system: str, experiments: Sequence[Experiment], report: Report) -> list[Experiment]:
    """Find a system's experiments among those at hand. CUGA's come from the leaderboard if they are not there."""
    if found := [experiment for experiment in experiments if system in (experiment.system, experiment.name)]:
        return found
    _check_names("data.labels", "system", [system], sorted({CUGA, *(each.system for each in experiments)}))
    return evaluated_in(download.leaderboard_runs(report))


def _with_valid_outcomes(experiments: Sequence[Experiment], options: Options, notes: list[str]) -> list[Experiment]:
    names = [experiment.name for experiment in experiments]
    named_by_user = [name for name in options.invalid_outcomes if name not in KNOWN_INVALID_OUTCOMES]
    _check_names("data.invalid_outcomes", "experiment", named_by_user, names)
    if invalid := [name for name in names if name in options.invalid_outcomes]:
        notes.append(f"Left out of routing for invalid outcomes: {', '.join(invalid)}.")
    return [experiment for experiment in experiments if experiment.name not in invalid]


def _check_names(option: str, noun: str, given: Sequence[str], known: Sequence[str]) -> None:
    for name in given:
        if name not in known:
            raise TabAgentError(f"{option}: unknown {noun} {name!r}{suggestion(name, known)}")


def app_candidates(world: World) -> list[Candidate]:
    candidates = []
    for app, tools in world.tools_by_app.items():
        names = ", ".join(world.tools[tool].api_name for tool in tools)
        candidates.append(Candidate(id=app, description=f"{app} app. APIs: {names}"))
    return candidates


def app_decisions(world: World, solutions: Solutions) -> list[Decision]:
    return [
        world.tasks[task].decision(chosen=[world.tools[tool].app_name for tool in tools])
        for task, tools in solutions.items()
    ]


def tool_candidates(world: World, apps: Sequence[str]) -> list[Candidate]:
    candidates = []
    for api in world.tools.values():
        if api.app_name in apps:
            parameters = ", ".join(parameter.name for parameter in api.parameters) or "none"
            description = f"{api.description} Parameters: {parameters}"
            candidates.append(Candidate.model_validate({"id": api.id, "description": description, "app": api.app_name}))
    return candidates


def tool_decisions(
    world: World, solutions: Solutions, apps: Sequence[str], difficulties: Mapping[str, str]
) -> list[Decision]:
    """Make a decision for each solved task and app that it uses."""
    return [
        world.tasks[task].decision(
            id=f"{task}:{app}",
            context={"request": world.tasks[task].instruction, "app": app},
            candidates=offered,
            chosen=chosen,
            slice=app,
            difficulty=difficulties.get(task),
        )
        for task, tools in solutions.items()
        for app, offered in world.tools_by_app.items()
        if app in apps and (chosen := [tool for tool in tools if tool in offered])
    ]


def read_successful_runs(folders: Sequence[Path], world: World, notes: list[str]) -> list[Run]:
    """Read CUGA's successful runs of known tasks, with their calls renamed to our API ids."""
    if not folders:
        return []
    runs = _read_folders(folders)
    known = [run for run in runs if run.task in world.tasks]
    successful = [run for run in known if run.succeeded]
    ids = {tool_name(api.app_name, api.api_name, api.path, api.method): api.id for api in world.apis}
    calls = [event for run in successful for event in run.events if isinstance(event, ToolCall)]
    unmatched = sum(call.name not in ids for call in calls)
    for call in calls:
        call.name = ids.get(call.name, call.name)
    notes.append(
        f"CUGA trajectories: {len(runs)} read, {len(known)} of known tasks, {len(successful)} successful."
        f" Those have {len(calls)} API calls, of which {unmatched} match no documented API."
    )
    return successful


def shortlister_decisions(runs: Sequence[Run], world: World, apps: Sequence[str]) -> list[Decision]:
    """Make a decision for each call of CUGA's shortlister, as the paper does."""
    repeats: Counter[str] = Counter()
    decisions: list[Decision] = []
    for run in runs:
        task = world.tasks[str(run.task)]
        repeats[task.id] += 1
        decisions += _decisions_of(run, f"{task.id}:run{repeats[task.id]}", task, world, apps)
    return decisions


def _read_folders(folders: Sequence[Path]) -> list[Run]:
    paths: set[Path] = set()
    for folder in folders:
        if not folder.is_dir():
            raise TabAgentError(f"{folder}: no such folder (named by data.cuga)")
        if not (found := list(folder.resolve().rglob("[!.]*.json"))):
            raise TabAgentError(f"{folder}: there is no CUGA trajectory here, that is, no TASK_ID.json")
        paths.update(found)
    if not (runs := read_runs(sorted(paths))):
        raise TabAgentError(f"{folders[0]}: no JSON file here has the 'intent' and 'steps' of a CUGA trajectory")
    return runs


def _decisions_of(run: Run, name: str, task: WorldTask, world: World, apps: Sequence[str]) -> Iterator[Decision]:
    """Label each shortlist with what the run called in that app before the app's next shortlist."""
    asked = list(shortlists(run))
    calls = [
        (position, world.tools[event.name])
        for position, event in enumerate(run.events)
        if isinstance(event, ToolCall) and event.name in world.tools and world.tools[event.name].app_name in apps
    ]
    for start, app, subtask, thoughts in asked:
        end = next((at for at, other, *_ in asked if at > start and other == app), len(run.events))
        if chosen := [api.id for at, api in calls if start < at < end and api.app_name == app]:
            step = sum(isinstance(event, ModelStep) for event in run.events[:start])
            yield task.decision(
                id=f"{name}:step{step}",
                context={
                    "request": task.instruction,
                    "app": app,
                    "subtask": subtask,
                    "thoughts": thoughts,
                    "step": step,
                },
                history=[api.id for at, api in calls if at < start],
                candidates=world.tools_by_app[app],
                chosen=chosen,
                slice=app,
            )


def routing_decisions(world: World, experiments: Sequence[Experiment]) -> list[Decision]:
    """Make a decision for each test task that several systems tried. A reward is the share of runs that won."""
    outcomes: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for experiment in experiments:
        for task, succeeded in experiment.outcomes.items():
            if task in world.tasks and world.tasks[task].split in TEST_SPLITS:
                outcomes[task][experiment.system].append(succeeded)
    contested = {task: by_system for task, by_system in outcomes.items() if len(by_system) > 1}
    systems = {system for by_system in contested.values() for system in by_system}
    return [
        world.tasks[task].decision(
            rewards={system: fmean(by_system[system]) for system in sorted(by_system)},
            candidates=None if by_system.keys() == systems else list(by_system),
        )
        for task, by_system in contested.items()
    ]


def _described(system: str) -> Candidate:
    """Describe a system by its name: `plan_exec_gpt4o` gives the architecture, then the LLM."""
    if not (match := _LLM.search(system)):
        return Candidate(id=system, description=f"{system.replace('_', ' ')} agent")
    architecture, llm, vendor = system[: match.start()], match["llm"], _VENDORS[match["family"].lower()]
    description = f"{architecture.replace('_', ' ')} agent on {llm}".strip()
    attributes = {"architecture": architecture, "llm": llm, "vendor": vendor}
    known = {name: value for name, value in attributes.items() if value}
    return Candidate.model_validate({"id": system, "description": description, **known})


class _Rated(Record):
    difficulty: int | None = None


class _Evaluation(Record):
    individual: dict[str, _Rated]


def read_difficulties(world: World, experiments: Sequence[Experiment]) -> dict[str, str]:
    """Read how hard each task is rated: from its ground truth, else from an evaluation, which repeats that."""
    evaluations = (each.folder / "evaluations" / f"{split}.json" for each in experiments for split in SPLITS)
    rated = [pair for path in evaluations if path.exists() for pair in read_as(_Evaluation, path).individual.items()]
    truths = {task.id: task.folder / "ground_truth" / "metadata.json" for task in world.tasks.values()}
    rated += [(task, read_as(_Rated, path)) for task, path in truths.items() if path.exists()]
    return {task: LEVELS[each.difficulty] for task, each in rated if task in world.tasks and each.difficulty in LEVELS}


def complexity_set(world: World, difficulties: dict[str, str]) -> DecisionSet:
    levels = [Candidate(id=level, description=f"The task is {level}.") for level in LEVELS.values()]
    decisions = [world.tasks[task].decision(chosen=level) for task, level in difficulties.items()]
    return DecisionSet.build(levels, decisions, Kind.SINGLE_CLASS)
