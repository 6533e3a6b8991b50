"""Decisions from solved tasks: which apps a task needs, and which tools of each app.

Tool shortlisting as in the paper: one decision per call of CUGA's shortlister, in its successful runs.
Sub-agent routing: which agent system should take a test task.
How hard AppWorld's makers rate each task, as a decision to make from its instruction.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.benchmarks.appworld.world import SPLITS, TEST_SPLITS, Experiment, Solutions, World, WorldTask
from tabagent_cli.benchmarks.records import Record, read_as
from tabagent_cli.decisions import Candidate, Decision, DecisionSet, Kind
from tabagent_cli.traces import ModelStep, Run, ToolCall
from tabagent_cli.traces.formats.cuga import SHORTLISTER, Plan, plan_of, read_runs, tool_name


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
    """One per solved task and app that it uses."""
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
    """The successful runs of known tasks, with their calls renamed to our API ids."""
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
    """The label is what the run called in that app before it asked for another shortlist of the same app."""
    shortlists = list(_shortlists(run))
    calls = [
        (position, world.tools[event.name])
        for position, event in enumerate(run.events)
        if isinstance(event, ToolCall) and event.name in world.tools and world.tools[event.name].app_name in apps
    ]
    for start, app, subtask, plan in shortlists:
        end = next((at for at, other, *_ in shortlists if at > start and other == app), len(run.events))
        if chosen := [api.id for at, api in calls if start < at < end and api.app_name == app]:
            thoughts = " ".join(plan.thoughts) if isinstance(plan.thoughts, list) else plan.thoughts or ""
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


def _shortlists(run: Run) -> Iterator[tuple[int, str, str, Plan]]:
    """Each shortlister call with the plan that asked for it. The shortlister's own answer is never read."""
    plan = Plan()
    for position, event in enumerate(run.events):
        plan = plan_of(event) or plan
        asked = plan.action_input_shortlisting_agent
        if isinstance(event, ModelStep) and event.name == SHORTLISTER and asked and asked.app_name:
            yield position, asked.app_name, asked.task_description, plan


_SPLIT_OR_REPEAT = re.compile(rf"_({'|'.join(SPLITS)}|run\d+)(?=_|$)")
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


def routing_decisions(world: World, experiments: Sequence[Experiment]) -> list[Decision]:
    """One per test task that two systems or more have tried. A reward is the share of that system's runs that won."""
    outcomes: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for experiment in experiments:
        system = _SPLIT_OR_REPEAT.sub("", experiment.name) or experiment.name
        for task, succeeded in experiment.outcomes.items():
            if task in world.tasks and world.tasks[task].split in TEST_SPLITS:
                outcomes[task][system].append(succeeded)
    contested = {task: by_system for task, by_system in outcomes.items() if len(by_system) > 1}
    systems = {system for by_system in contested.values() for system in by_system}
    return [
        world.tasks[task].decision(
            rewards={system: fmean(by_system[system]) for system in sorted(by_system)},
            candidates=None if by_system.keys() == systems else list(by_system),
        )
        for task, by_system in contested.items()
    ]


def system_candidates(decisions: Sequence[Decision]) -> list[Candidate]:
    return [_described(system) for system in {system for decision in decisions for system in decision.labels}]


def _described(system: str) -> Candidate:
    """A name such as `plan_exec_gpt4o` gives the architecture, then the LLM."""
    if not (match := _LLM.search(system)):
        return Candidate(id=system, description=f"{system.replace('_', ' ')} agent")
    architecture, llm, vendor = system[: match.start()], match["llm"], _VENDORS[match["family"].lower()]
    description = f"{architecture.replace('_', ' ')} agent on {llm}".strip()
    attributes = {"architecture": architecture, "llm": llm, "vendor": vendor}
    known = {name: value for name, value in attributes.items() if value}
    return Candidate.model_validate({"id": system, "description": description, **known})


LEVELS = {1: "easy", 2: "medium", 3: "hard"}


class _Rated(Record):
    difficulty: int | None = None


class _Evaluation(Record):
    individual: dict[str, _Rated]


def read_difficulties(world: World, experiments: Sequence[Experiment]) -> dict[str, str]:
    """By task: from its ground truth, else from an evaluation, which repeats the rating."""
    evaluations = (each.folder / "evaluations" / f"{split}.json" for each in experiments for split in SPLITS)
    rated = [pair for path in evaluations if path.exists() for pair in read_as(_Evaluation, path).individual.items()]
    truths = {task.id: task.folder / "ground_truth" / "metadata.json" for task in world.tasks.values()}
    rated += [(task, read_as(_Rated, path)) for task, path in truths.items() if path.exists()]
    return {task: LEVELS[each.difficulty] for task, each in rated if task in world.tasks and each.difficulty in LEVELS}


def complexity_set(world: World, difficulties: dict[str, str]) -> DecisionSet:
    levels = [Candidate(id=level, description=f"The task is {level}.") for level in LEVELS.values()]
    decisions = [world.tasks[task].decision(chosen=level) for task, level in difficulties.items()]
    return DecisionSet.build(levels, decisions, Kind.SINGLE_CLASS)
