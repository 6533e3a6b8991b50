"""An AppWorld experiment's `tasks/ID/logs/api_calls.jsonl`. The data root gives the API names and the requests.

The logs hold bare HTTP calls, which only the API docs turn into tool calls.
"""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, RootModel

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.reading import read_json, read_json_lines, validate
from tabagent_cli.decisions import Candidate
from tabagent_cli.traces.files import APPWORLD_CALLS
from tabagent_cli.traces.reader import Piece, Source
from tabagent_cli.traces.run import Event, Run, ToolCall
from tabagent_cli.traces.tools import Definition

SCENARIO_LENGTH = 7
"""A task id starts with its scenario, whose variants share a template."""
_PATH_PARAMETER = re.compile(r"\{[^/}]*\}")


class Parameter(BaseModel):
    name: str


class Api(BaseModel):
    app_name: str
    api_name: str
    path: str
    method: str
    description: str = ""
    parameters: list[Parameter] = []

    @property
    def id(self) -> str:
        return f"{self.app_name}.{self.api_name}"


class _Call(BaseModel):
    method: str
    url: str
    data: Any = None


class _Outcome(BaseModel):
    success: bool = Field(validation_alias=AliasChoices("success", "passes_fully"))


class _Evaluation(BaseModel):
    individual: dict[str, _Outcome]


def read_apis(path: Path) -> list[Api]:
    """Read one app's file of API docs."""
    return list(validate(RootModel[dict[str, Api]], read_json(path), path).root.values())


def read_outcomes(path: Path) -> dict[str, bool]:
    """Read whether each task succeeded. The file's other fields describe the solution, so they stay unread."""
    evaluation = validate(_Evaluation, read_json(path), path)
    return {task: outcome.success for task, outcome in evaluation.individual.items()}


class CallReader:
    """Reads files of calls into runs, and counts in `unmatched` the calls that fit no API, which it skips."""

    def __init__(self, apis: Iterable[Api]) -> None:
        # Fewest parameters first, because a literal path can also fit another API's template.
        ordered = sorted(apis, key=lambda api: (api.path.count("{"), api.id))
        self._routes = [(api.method.lower(), _path_pattern(api.path), api.id) for api in ordered]
        self._api_of = cache(self._match)
        self.unmatched = 0

    def read_run(self, path: Path, *, task: str, request: str, succeeded: bool) -> Run:
        """Read an agent's `logs/api_calls.jsonl`."""
        calls = (validate(_Call, line, place) for place, line in read_json_lines(path))
        return Run(str(path), task, request, self._events(calls), succeeded)

    def read_solution(self, path: Path, *, task: str, request: str) -> Run:
        """Read a task's `ground_truth/api_calls.json`."""
        calls = validate(RootModel[list[_Call]], read_json(path), path).root
        return Run(str(path), task, request, self._events(calls), succeeded=True)

    def _events(self, calls: Iterable[_Call]) -> list[Event]:
        events: list[Event] = []
        for call in calls:
            if api := self._api_of(call.method.lower(), call.url):
                events.append(ToolCall(api, call.data))
            else:
                self.unmatched += 1
        return events

    def _match(self, method: str, url: str) -> str | None:
        return next((api for verb, pattern, api in self._routes if verb == method and pattern.fullmatch(url)), None)


def _path_pattern(template: str) -> re.Pattern[str]:
    return re.compile("[^/]+".join(map(re.escape, _PATH_PARAMETER.split(template))))


_DOCS = Path("data", "api_docs", "standard")


def recognises(record: dict[str, Any]) -> bool:
    return record.keys() == {"method", "url", "data"}


def read(record: dict[str, Any], source: Source) -> Iterator[Piece]:
    if source.path.name == APPWORLD_CALLS.name:
        path = str(source.path.resolve())
        yield Piece(_assemble, path, path)


def _assemble(paths: Iterator[Any]) -> Iterator[Run]:
    path = Path(next(paths))
    places = [*path.parents, Path(os.environ.get("APPWORLD_ROOT", "."))]
    if (root := next((place for place in places if (place / _DOCS).is_dir()), None)) is None:
        raise TabAgentError(
            f"{path}: AppWorld's logs need its API docs; set APPWORLD_ROOT to the folder that holds {_DOCS}"
        )
    task_folder = path.parent.parent
    task = task_folder.name
    reader, catalog = _apis(root)
    request = read_json(root / "data" / "tasks" / task / "specs.json")["instruction"]
    run = reader.read_run(path, task=task[:SCENARIO_LENGTH], request=request, succeeded=False)
    run.succeeded = _outcomes(task_folder.parent.parent).get(task)
    run.catalog, run.format, run.record = catalog, "appworld", {"task_id": task, "success": run.succeeded}
    yield run


@lru_cache(maxsize=1)
def _apis(root: Path) -> tuple[CallReader, tuple[Candidate, ...]]:
    apis = [api for path in sorted((root / _DOCS).glob("[!.]*.json")) for api in read_apis(path)]
    catalog = []
    for api in apis:
        schema = {"properties": dict.fromkeys(parameter.name for parameter in api.parameters)}
        catalog.append(Definition(api.id, api.description, schema, len(api.model_dump_json())).candidate)
    return CallReader(apis), tuple(catalog)


@lru_cache(maxsize=1)
def _outcomes(experiment: Path) -> dict[str, bool]:
    files = sorted((experiment / "evaluations").glob("[!.]*.json"))
    return {task: succeeded for file in files for task, succeeded in read_outcomes(file).items()}
