"""LLMRouterBench: which model should take a task, by reward alone and with a weight on cost.

The paper edition reads the benchmark's own result files, one for each model. The compact edition is a stand-in from
two other routing tables: LLMRouter's, which is large, and RouterArena's, which has real costs.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from statistics import mode
from typing import Any, NamedTuple

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.benchmarks import Benchmark, Files, Pin, PinnedOptions, Task, shipped_pins
from tabagent_cli.benchmarks.records import Record, read_as, read_lines_as
from tabagent_cli.decisions import Candidate, Decision, DecisionSet, Kind
from tabagent_cli.schema.fields import as_text, tokens

PINS = shipped_pins("llmrouterbench")
ROUTING, WITH_COST = "model-routing", "model-routing-with-cost"

NO_SUCH_RUN = "the paper has no run with a cost weight"
OWN_FILES = "the files of data.results, which are not checked against the paper's"


class Options(PinnedOptions):
    results: Path | None = None
    """A folder `<dataset>/<split>` of an archive that is already unpacked, to read in place of any download."""

    def needs(self, pin: Pin) -> bool:
        return self.results is None


def load(options: Options, files: Files) -> Benchmark:
    if options.results:
        if not (paths := list(options.results.expanduser().glob("*/*.json"))):
            raise TabAgentError(f"{options.results}: holds no <model>/*.json (named by data.results)")
        return _official("own", read_table((path.as_posix(), path) for path in paths), OWN_FILES)
    if files.edition == "paper":
        return _official(files.edition, read_table(files.some("*.json").items()), "")
    large, priced = read_llmrouter(files), read_router_arena(files)
    tasks = [
        Task(name, table, differs_from_paper=f"a stand-in, not LLMRouterBench: {source}'s {_size(table)}")
        for name, source, table in [(ROUTING, "LLMRouter", large), (WITH_COST, "RouterArena", priced)]
    ]
    return Benchmark(files.edition, tasks, notes=["These tables are stand-ins, of other questions and other models."])


def _official(edition: str, table: DecisionSet, differs: str) -> Benchmark:
    # The paper groups by task, and some tasks share their whole text.
    by_task = table.with_decisions(each.model_copy(update={"group": each.id}) for each in table.decisions)
    tasks = [Task(ROUTING, table, "strict", differs), Task(WITH_COST, table, "strict", NO_SUCH_RUN)]
    if len({each.group for each in table.decisions}) < len(table.decisions):
        tasks[0] = Task(ROUTING, table, "strict", differs or "tasks with the same text share a fold here")
        tasks.append(Task(ROUTING, by_task, "paper", differs))
    return Benchmark(edition, tasks, notes=[f"{_size(table)}."])


def _size(table: DecisionSet) -> str:
    return f"{len(table.decisions):,} queries to {len(table.ids)} models"


class Outcome(NamedTuple):
    query_id: str
    query: str
    score: float
    cost: float


def joined(by_model: Mapping[str, tuple[Path, Iterable[Outcome]]]) -> list[Decision]:
    """Join the models' outcomes by the query's id, never by position. Each model must answer each query, and once.

    Models may have logged a query in different words, or not at all. Its text is then the one that most of them have.
    """
    tables: dict[str, dict[str, Outcome]] = {model: {} for model in sorted(by_model)}
    for model, (path, outcomes) in by_model.items():
        for outcome in outcomes:
            if tables[model].setdefault(outcome.query_id, outcome) is not outcome:
                raise TabAgentError(f"{path}: query {outcome.query_id} is there twice")
    texts: dict[str, str] = {}
    for query_id in sorted(set().union(*tables.values())):
        if absent := [model for model, table in tables.items() if query_id not in table]:
            raise TabAgentError(f"{by_model[absent[0]][0]}: query {query_id} is missing, and another model has it")
        texts[query_id] = mode([text for table in tables.values() if (text := table[query_id].query)] or [""])
    id_of = {text: query_id for query_id, text in texts.items() if text}
    for model, table in tables.items():
        for query_id, text, *_ in table.values():
            if text != texts[query_id] and text in id_of:
                cause = f"has the text of the other models' query {id_of[text]}, so its numbering is not theirs"
                raise TabAgentError(f"{by_model[model][0]}: query {query_id} {cause}")
    return [
        Decision(
            id=query_id,
            group=query_group(text),
            context={"request": text},
            rewards={model: table[query_id].score for model, table in tables.items()},
            costs={model: table[query_id].cost for model, table in tables.items()},
        )
        for query_id, text in texts.items()
    ]


def query_group(query: str) -> str:
    """Give queries of the same words one group. It is a digest, because results store groups and no text."""
    return hashlib.sha256(" ".join(tokens(query)).encode()).hexdigest()[:16]


class _Answer(Record):
    index: int
    origin_query: Any = None
    prompt: Any = None
    score: float | None = None
    cost: float | None = None

    @property
    def outcome(self) -> Outcome:
        return Outcome(str(self.index), as_text(self.origin_query or self.prompt), self.score or 0.0, self.cost or 0.0)


class _ResultFile(Record):
    model_name: str | None = None
    dataset_name: str | None = None
    split: str | None = None
    demo: bool | None = None
    records: list[_Answer]


def read_table(named_paths: Iterable[tuple[str, Path]]) -> DecisionSet:
    """Read the result files. Where a model has several, the latest counts: their names end in the time."""
    by_model: dict[str, tuple[Path, list[Outcome]]] = {}
    subject = None
    for name, path in sorted(named_paths):
        file = read_as(_ResultFile, path)
        if file.demo:
            continue
        if (subject := subject or (file.dataset_name, file.split)) != (file.dataset_name, file.split):
            raise TabAgentError(f"{path}: is of another data set or split than the files before it; name one split")
        model = file.model_name or PurePosixPath(name).parent.name
        by_model[model] = path, [answer.outcome for answer in file.records]
    return DecisionSet.build(map(_described, by_model), joined(by_model), Kind.POLICY)


def _described(model: str, **known: Any) -> Candidate:
    """Describe a model by what its name tells, and by what else is `known`. The result files hold no prices."""
    family = re.split(r"[^a-z]", model.lower())[0]
    reasoning = bool(re.search(r"\b(thinking|r1)\b", model.lower()))
    return Candidate.model_validate({"id": model, "family": family, "reasoning": reasoning, **known})


class _Question(Record):
    """`cluster_id` is left unread: it is a clustering of the scores."""

    question: str
    scores: dict[str, float]


class _Origin(Record):
    query: str
    task_name: str


class _Model(Record):
    feature: str = ""
    size: str | None = None
    input_price: float | None = None
    output_price: float | None = None


class _Evaluation(Record):
    score: float
    inference_cost: float


class _ArenaAnswer(Record):
    global_index: str
    question: str
    evaluation_result: _Evaluation

    @property
    def outcome(self) -> Outcome:
        result = self.evaluation_result
        return Outcome(self.global_index, self.question, result.score, result.inference_cost)


def read_llmrouter(files: Files) -> DecisionSet:
    family_of: dict[str, str] = {}
    for origin in read_lines_as(_Origin, files.one("*/default_query_train.jsonl")):
        family_of.setdefault(origin.query, origin.task_name)
    path = files.one("*/dcrouter_preprocessed/train.json")
    decisions = [
        Decision(
            id=f"q{number:04}",
            group=query_group(row.question),
            context={"request": row.question},
            rewards=dict(sorted(row.scores.items())),
            slice=family_of.get(row.question),
        )
        for number, row in enumerate(read_as(list[_Question], path))
    ]
    models = read_as(dict[str, _Model], files.one("*/default_llm.json"))
    catalog = [
        _described(name, description=model.feature, **model.model_dump(exclude={"feature"}))
        for name, model in models.items()
        if any(name in decision.labels for decision in decisions)
    ]
    return DecisionSet.build(catalog, decisions, Kind.POLICY, [f"{path}: {each.id}" for each in decisions])


def read_router_arena(files: Files) -> DecisionSet:
    by_model = {
        PurePosixPath(name).stem: (path, [answer.outcome for answer in read_lines_as(_ArenaAnswer, path)])
        for name, path in files.some("*/cached_results/*.jsonl").items()
    }
    return DecisionSet.build(map(_described, by_model), joined(by_model), Kind.POLICY)
