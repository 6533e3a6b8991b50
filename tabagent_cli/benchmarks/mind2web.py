"""Mind2Web: which element of a web page to act on next, and with which operation.

The paper edition is the official train split. A file has up to 650 MB, nearly all of it HTML, so it is read one task
at a time. The compact edition is two small extracts that others made of it, which quote steps in prompts and reports.
"""

import hashlib
import heapq
import random
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, NamedTuple

import ijson
import orjson
from pydantic import Field

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.reading import validate
from tabagent_cli.benchmarks import Benchmark, Files, PinnedOptions, Report, Task, shipped_pins
from tabagent_cli.benchmarks.records import Record, read_as
from tabagent_cli.decisions import Candidate, Decision, DecisionSet, Kind

PINS = shipped_pins("mind2web")
OPERATIONS = (
    Candidate(id="CLICK", description="Click the element, hover over it or press Enter on it."),
    Candidate(id="SELECT", description="Select an option of a drop-down list."),
    Candidate(id="TYPE", description="Type text into the element."),
)
# What to keep, in the paper's order. Other attributes are the annotators' marks on the target.
TEXT_ATTRIBUTES = ("class", "id", "name", "role", "aria*", "alt", "title", "placeholder", "value", "label", "type")
ATTRIBUTE_CHARS = 500
# For operations, an extract can lack any earlier step, so only the last few are spelled out, without their values.
SHOWN_FROM_EXTRACTS = 3

EXTRACTS = "not the paper's data: steps that two extracts of the train split quote"
SMOKE_TEST = "a smoke test only: the extract's negatives are the page's lowest node ids, and not random"
OTHER_SAMPLE = "the paper does not list its 150 tasks and their negatives, so these are a sample of ours"
NOT_TOLD = "the strict protocol does not tell the target element"

_DESCRIPTION = re.compile(r"(?P<target>.*?) -> (?P<operation>CLICK|TYPE|SELECT|HOVER|ENTER)(?::|\s*$)", re.DOTALL)
_PROMPT = re.compile(
    r"^Task: (?P<request>.*?)\nWebsite: .*?^Previous actions[^\n]*\n(?P<actions>.*?)"
    r"^Available candidate elements[^\n]*\n(?P<elements>.*?)(?:^Current page|\Z)",
    re.DOTALL | re.MULTILINE,
)
_LIST_NUMBER = re.compile(r"^  (\d+)\. ", re.MULTILINE)
_ELEMENT = re.compile(r'<(?P<tag>\S+) bnid="(?P<node>\d+)"(?P<rest>.*)', re.DOTALL)
# A long element is cut, so its last value may lack the closing quote.
_ATTRIBUTE = re.compile(r'([\w-]+)="([^"]*)')


class Options(PinnedOptions):
    element_tasks: int = Field(default=150, ge=1)
    """How many tasks of the paper edition are sampled for element selection."""
    elements_offered: int = Field(default=50, ge=2)
    """For each of their steps: the targets, up to half of this, and random other elements."""
    seed: int = 0


def load(options: Options, files: Files) -> Benchmark:
    if files.edition == "paper":
        paths = list(files.some("*.json").values())
        split = read_split(paths, options.element_tasks, options.elements_offered, options.seed, files.report)
        operations, offers, shown, other_steps, other_offers = split.operations, split.offers, None, "", OTHER_SAMPLE
        note = f"{split.tasks} tasks; left out {split.steps_without_target} steps that have no target element."
    else:
        operations, offers = read_extracts(files)
        shown, other_steps, other_offers = SHOWN_FROM_EXTRACTS, EXTRACTS, SMOKE_TEST
        note = f"The extracts quote {len(operations)} operations, and the elements of {len(offers)} steps."
    elements = element_set(offers)
    tasks = [
        Task("operation-selection", operation_set(operations, False, shown), "strict", other_steps or NOT_TOLD),
        Task("operation-selection", operation_set(operations, True, shown), "paper", other_steps),
        # The two protocols share these decisions. They differ in the config, by what the baselines see.
        Task("element-selection", elements, "strict", other_offers),
        Task("element-selection", elements, "paper", other_offers),
    ]
    return Benchmark(files.edition, tasks, notes=[note])


# Steps and their decisions, whichever edition they come from.


class Action(NamedTuple):
    target: str
    operation: str
    description: str
    """With the typed value, which gives the operation away. So only later steps may see it."""


def parse_action(description: str) -> Action | None:
    """Parse `[role]  text -> OP: value`."""
    if not (found := _DESCRIPTION.match(description)):
        return None
    operation = "CLICK" if found["operation"] in ("HOVER", "ENTER") else found["operation"]
    return Action(" ".join(found["target"].split()), operation, " ".join(description.split()))


class Element(NamedTuple):
    tag: str
    attributes: Mapping[str, str]
    is_target: bool


@dataclass(frozen=True)
class WebTask:
    id: str
    request: str
    website: str
    domain: str
    subdomain: str


@dataclass(frozen=True)
class Step:
    task: WebTask
    number: int
    earlier: Sequence[Action]

    @property
    def id(self) -> str:
        return f"{self.task.id}:{self.number}"

    def decision(self, more_context: Mapping[str, Any], shown: int | None, **fields: Any) -> Decision:
        """Make a decision at this step. `shown` limits the earlier actions that are spelled out."""
        task, previous = self.task, [action.description for action in self.earlier]
        if shown:
            previous = [f"{action.target} -> {action.operation}" for action in self.earlier[-shown:]]
        context = {
            "request": task.request,
            "previous": "\n".join(previous),
            "website": task.website,
            "domain": task.domain,
            "subdomain": task.subdomain,
            "step": self.number,
            **more_context,
        }
        return Decision(id=self.id, group=task.id, context=context, slice=task.domain.lower(), **fields)


Offers = list[tuple[Step, list[Element]]]


class Operation(NamedTuple):
    step: Step
    target: Mapping[str, str]
    """What the paper's protocol tells about the element."""
    chosen: str


def operation_set(operations: Sequence[Operation], with_target: bool, shown: int | None) -> DecisionSet:
    decisions = [
        step.decision(
            target if with_target else {}, shown, chosen=chosen, history=[each.operation for each in step.earlier]
        )
        for step, target, chosen in operations
    ]
    return DecisionSet.build(OPERATIONS, decisions, Kind.SINGLE_CLASS)


def element_set(offers: Offers) -> DecisionSet:
    """Give each step candidates of its own. Their ids are digests, as a node's id and place give the target away."""
    catalog, decisions = [], []
    for step, elements in offers:
        by_id = {digest(f"{step.id}:{place}"): element for place, element in enumerate(elements)}
        catalog += [_candidate(name, element) for name, element in by_id.items()]
        chosen = [name for name, element in by_id.items() if element.is_target]
        decisions.append(step.decision({}, None, candidates=list(by_id), chosen=chosen))
    return DecisionSet.build(catalog, decisions, Kind.RANKING)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:14]


def _candidate(name: str, element: Element) -> Candidate:
    given = element.attributes
    values = [value for pattern in TEXT_ATTRIBUTES for key, value in sorted(given.items()) if fnmatchcase(key, pattern)]
    text = " ".join(" ".join(values).split())[:ATTRIBUTE_CHARS]
    attributes = {"tag": element.tag, "type": given.get("type", ""), "clickable": given.get("is_clickable") == "true"}
    box = _box(given.get("bounding_box_rect", ""))
    return Candidate.model_validate(
        {"id": name, "description": f"{element.tag} {text}".strip(), "attribute_text": text, **attributes, **box}
    )


def _box(rectangle: str) -> dict[str, float]:
    """Parse an element's box. A page that gave none has -1 four times."""
    try:
        x, y, width, height = map(float, rectangle.split(","))
    except ValueError:
        return {}
    return {"x": x, "y": y, "width": width, "height": height, "area": width * height} if width >= 0 else {}


# The official train split.


class _Node(Record):
    tag: str
    attributes: str
    """JSON in a string."""


class _Operation(Record):
    op: Literal["CLICK", "TYPE", "SELECT"]


class _Action(Record):
    operation: _Operation
    pos_candidates: list[_Node]
    neg_candidates: list[_Node]


class _Task(Record):
    annotation_id: str
    confirmed_task: str
    website: str
    domain: str
    subdomain: str
    action_reprs: list[str]
    actions: list[_Action]


@dataclass
class Split:
    operations: list[Operation] = field(default_factory=list)
    offers: Offers = field(default_factory=list)
    tasks: int = 0
    steps_without_target: int = 0


def read_split(paths: Sequence[Path], sample: int, offered: int, seed: int, report: Report) -> Split:
    """Read every step's operation, and `offered` elements for each step of `sample` tasks."""
    split = Split()

    def offers_by_task() -> Iterator[tuple[str, Offers]]:
        for done, path in enumerate(paths):
            report(f"Reading {path.name}", done, len(paths))
            for place, task in _tasks(path):
                split.tasks += 1
                offers = []
                for step, action in _steps(task):
                    if not action.pos_candidates:
                        split.steps_without_target += 1
                        continue
                    elements = _offer(action, offered, random.Random(f"{seed}:{step.id}"), place)
                    offers.append((step, elements))
                    split.operations.append(Operation(step, _told(elements[0]), action.operation.op))
                yield digest(f"{seed}:{task.annotation_id}"), offers

    # The lowest digests are a random sample that needs no second pass, and no more memory than its own.
    for _, offers in heapq.nsmallest(sample, offers_by_task(), key=lambda pair: pair[0]):
        split.offers += offers
    return split


def _tasks(path: Path) -> Iterator[tuple[str, _Task]]:
    number = 0
    try:
        with path.open("rb") as file:
            for number, record in enumerate(ijson.items(file, "item", buf_size=2**20), 1):
                place = f"{path}, task {number}"
                yield place, validate(_Task, record, place)
    except (ijson.JSONError, UnicodeError) as error:
        raise TabAgentError(f"{path}, task {number + 1}: not valid JSON ({str(error).splitlines()[0]})") from None
    if not number:
        raise TabAgentError(f"{path}: expected a list of tasks")


def _steps(task: _Task) -> Iterator[tuple[Step, _Action]]:
    about = WebTask(task.annotation_id, task.confirmed_task, task.website, task.domain, task.subdomain)
    described = list(map(parse_action, task.action_reprs))
    for number, action in enumerate(task.actions):
        yield Step(about, number, [each for each in described[:number] if each]), action


def _offer(action: _Action, offered: int, chance: random.Random, place: str) -> list[Element]:
    targets = action.pos_candidates[: offered // 2]
    others = chance.sample(action.neg_candidates, min(offered - len(targets), len(action.neg_candidates)))
    return [
        Element(node.tag, _attributes(node, place), number < len(targets))
        for number, node in enumerate(targets + others)
    ]


def _attributes(node: _Node, place: str) -> dict[str, str]:
    try:
        return {key: str(value) for key, value in orjson.loads(node.attributes).items()}
    except (orjson.JSONDecodeError, AttributeError):
        raise TabAgentError(f"{place}: the attributes of a <{node.tag}> are not a JSON object") from None


def _told(target: Element) -> dict[str, str]:
    tag, kind = target.tag, target.attributes.get("type", "")
    return {"target": f"[{f'{tag} {kind}'.strip()}]", "target_tag": tag, "target_type": kind}


# The two extracts.


class _About(Record):
    annotation_id: str
    action_idx: int
    website: str
    domain: str
    subdomain: str
    target_bnids: list[str]


class _Instance(Record):
    input: str
    metadata: _About


class _Prompts(Record):
    instances: list[_Instance]


class _Prediction(Record):
    task_id: str
    step: int
    task: str
    website: str
    domain: str
    action_repr: str


class _Predictions(Record):
    predictions: list[_Prediction]


def read_extracts(files: Files) -> tuple[list[Operation], Offers]:
    """Read an operation for each step that either extract describes, and the elements that the prompts offer."""
    tasks: dict[str, WebTask] = {}
    actions: dict[str, dict[int, Action]] = defaultdict(dict)
    offers: Offers = []
    for path in files.some("*/data/mind2web/*.json").values():
        for step, earlier, elements in _prompts(path):
            tasks.setdefault(step.task.id, step.task)
            actions[step.task.id] |= earlier
            offers.append((step, elements))
    for path in files.some("*/results/*.json").values():
        for row in read_as(_Predictions, path).predictions:
            tasks.setdefault(row.task_id, WebTask(row.task_id, row.task, row.website, row.domain, ""))
            if action := parse_action(row.action_repr):
                actions[row.task_id][row.step - 1] = action
    operations = []
    for task, by_number in actions.items():
        numbers = sorted(by_number)
        for count, number in enumerate(numbers):
            action, step = by_number[number], Step(tasks[task], number, [by_number[each] for each in numbers[:count]])
            told = {"target": action.target, "target_tag": action.target.partition("]")[0].lstrip("[")}
            operations.append(Operation(step, told, action.operation))
    return operations, offers


def _prompts(path: Path) -> Iterator[tuple[Step, dict[int, Action], list[Element]]]:
    for number, instance in enumerate(read_as(_Prompts, path).instances):
        if not (prompt := _PROMPT.search(instance.input)):
            raise TabAgentError(f"{path}: instances.{number}.input: lacks the task, the actions or the elements")
        about = instance.metadata
        task = WebTask(about.annotation_id, prompt["request"].strip(), about.website, about.domain, about.subdomain)
        earlier = {place: action for place, text in _items(prompt["actions"]) if (action := parse_action(text))}
        elements = [
            Element(found["tag"], dict(_ATTRIBUTE.findall(found["rest"])), found["node"] in about.target_bnids)
            for _, text in _items(prompt["elements"])
            if (found := _ELEMENT.match(text))
        ]
        yield Step(task, about.action_idx, list(earlier.values())), earlier, elements


def _items(numbered_list: str) -> list[tuple[int, str]]:
    """Split a numbered list into its items, each with its place from 0. An item may span lines."""
    _, *parts = _LIST_NUMBER.split(numbered_list)
    return [(int(number) - 1, text.strip()) for number, text in zip(parts[::2], parts[1::2], strict=True)]
