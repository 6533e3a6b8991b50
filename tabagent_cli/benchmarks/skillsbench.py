"""SkillsBench: which skills a task needs (selection), and whether it is better off with them at all (gating)."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.places import shipped
from tabagent_cli.base.reading import parse_yaml, read_text
from tabagent_cli.benchmarks import Benchmark, Files, PinnedOptions, Protocol, Task, shipped_pins
from tabagent_cli.benchmarks.records import STRICT_ONLY, Record, read_lines_as
from tabagent_cli.decisions import Candidate, Decision, DecisionSet, Kind

PINS = shipped_pins("skillsbench")
SKILL_CHARS = 800
CHARS_PER_SKILL = 600
ARMS = (
    Candidate(id="with", description="Run the task with its skills."),
    Candidate(id="without", description="Run the task without any skill."),
)
# Any other verdict marks a failure of the infrastructure, or an unclear run.
KEPT_VERDICTS = ("pass", "model_capability_failure")

EARLIER_COPY = "not the paper's data: an earlier copy of the benchmark than its v1.1"
NO_RUNS = "the compact edition has no runs with and without skills; use `--edition paper`"

_SKILL_FILE = re.compile(r"(?:^|/)tasks/(?P<task>[^/]+)/environment/skills/(?P<skill>[^/]+)/SKILL\.md$")
_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(?P<yaml>.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)

Rewards = dict[str, dict[str, float]]


class Options(PinnedOptions):
    model: str = "gemini-3.5-flash"
    """Whose runs give the rewards of skill gating."""


@dataclass(frozen=True)
class Library:
    task_texts: dict[str, str]
    skills_of: dict[str, list[str]]
    skill_texts: dict[str, str]
    """Empty for a skill that is known by name only."""


def load(options: Options, files: Files) -> Benchmark:
    return _official(options, files) if files.edition == "paper" else _earlier_copy(files)


def _earlier_copy(files: Files) -> Benchmark:
    """Load the compact edition. Its tasks have no front matter, so the protocols differ only in a skill's text."""
    library = read_library(files, "instruction.md", read_text(shipped("datasets", "withheld.txt")).split())
    texts: dict[Protocol, Callable[[str], str]] = {"strict": stated_description, "paper": opening}
    tasks = [
        Task("skill-selection", _selection(library, str.strip, describe), protocol, EARLIER_COPY)
        for protocol, describe in texts.items()
    ]
    return Benchmark(files.edition, tasks, {"skill-gating": NO_RUNS}, [_counts(library)])


def _official(options: Options, files: Files) -> Benchmark:
    library = read_library(files, "task.md")
    rewards = read_rewards(files.one("*/selected_runs.jsonl"), options.model)
    other_model = "" if options.model == Options().model else f"the runs of {options.model}, not the paper's"
    benchmark = Benchmark(files.edition, [], notes=[_counts(library)])
    protocols: dict[Protocol, tuple[Callable[[str], str], str]] = {
        "strict": (instruction, STRICT_ONLY),
        "paper": (str, ""),
    }
    for protocol, (request, differs) in protocols.items():
        skills = _selection(library, request, opening)
        benchmark.tasks.append(Task("skill-selection", skills, protocol, differs))
        if gates := gating_decisions(library, rewards, request):
            arms = DecisionSet.build(ARMS, gates, Kind.POLICY)
            benchmark.tasks.append(Task("skill-gating", arms, protocol, differs or other_model))
        else:
            benchmark.missing["skill-gating"] = f"data.model: {options.model!r} ran no task with and without skills"
    return benchmark


def _selection(library: Library, request: Callable[[str], str], describe: Callable[[str], str]) -> DecisionSet:
    skills = [Candidate(id=skill, description=describe(text)) for skill, text in library.skill_texts.items()]
    decisions = [
        Decision(id=task, group=task, context={"request": request(text)}, chosen=tuple(library.skills_of[task]))
        for task, text in library.task_texts.items()
    ]
    return DecisionSet.build(skills, decisions, Kind.RANKING)


def gating_decisions(library: Library, rewards: Rewards, request: Callable[[str], str]) -> list[Decision]:
    decisions = []
    for task, skills in library.skills_of.items():
        if task in rewards:
            bundle = "\n".join(f"{skill}: {opening(library.skill_texts[skill], CHARS_PER_SKILL)}" for skill in skills)
            context = {"request": request(library.task_texts[task]), "skills": bundle, "skill_count": len(skills)}
            decisions.append(Decision(id=task, group=task, context=context, rewards=rewards[task]))
    return decisions


def _counts(library: Library) -> str:
    by_name_only = sum(not text for text in library.skill_texts.values())
    return f"{len(library.task_texts)} tasks and {len(library.skill_texts)} skills, {by_name_only} known by name only."


def read_library(files: Files, task_file: str, withheld: Iterable[str] = ()) -> Library:
    """Read the tasks and their skills. `withheld` are the paths of shipped skills whose text we may not pass on."""
    task_texts = {name.split("/")[-2]: read_text(path) for name, path in files.some(f"*/tasks/*/{task_file}").items()}
    paths: dict[str, Path | None] = {**dict.fromkeys(withheld), **files.paths}
    shipped = [(found["task"], found["skill"], name) for name in paths if (found := _SKILL_FILE.search(name))]
    skills_of = defaultdict(set)
    skill_texts: dict[str, str] = {}
    for task, skill, name in sorted(shipped):
        if task in task_texts:
            skills_of[task].add(skill)
            # Copies differ between tasks, so a task's own copy would give it away. The first one serves for all.
            if not skill_texts.get(skill):
                skill_texts[skill] = read_text(path) if (path := paths[name]) else ""
    return Library(task_texts, {task: sorted(skills_of[task]) for task in task_texts}, skill_texts)


def instruction(task_text: str) -> str:
    """Strip a task of its front matter, whose tags can name the right skills."""
    return _FRONT_MATTER.sub("", task_text).strip().removeprefix("## prompt").strip()


def opening(skill_text: str, chars: int = SKILL_CHARS) -> str:
    return " ".join(skill_text.split())[:chars]


def stated_description(skill_text: str) -> str:
    if not (front_matter := _FRONT_MATTER.match(skill_text)):
        return ""
    try:
        fields = parse_yaml(front_matter["yaml"], "front matter")
    except TabAgentError:
        # Authors write descriptions with a bare colon in them, which is not YAML.
        fields = dict(re.findall(r"^(description):(.*)$", front_matter["yaml"], re.MULTILINE))
    return " ".join(str(fields.get("description") or "").split()) if isinstance(fields, dict) else ""


class _Run(Record):
    task: str
    model: str | None = None
    mode: str | None = None
    reward: float | None = None
    audit_verdict: str | None = None


def read_rewards(path: Path, model: str) -> Rewards:
    """Average one model's rewards by task and arm, for the tasks that it ran both ways."""
    arms = {arm.id for arm in ARMS}
    rewards: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run in read_lines_as(_Run, path):
        if run.model == model and run.mode in arms and run.audit_verdict in KEPT_VERDICTS:
            rewards[run.task][run.mode].append(run.reward or 0.0)
    return {
        task: {arm: fmean(runs) for arm, runs in sorted(by_arm.items())}
        for task, by_arm in rewards.items()
        if by_arm.keys() == arms
    }
