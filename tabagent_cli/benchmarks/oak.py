"""OAK: tool shortlisting for a health-insurance agent.

Its tools are described by the OpenAPI document that its makers' package reports about itself. That document's bytes
depend on FastAPI's version, so it has no pin.
"""

import re
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import Field

from tabagent_cli.base.downloads import mirror_folder
from tabagent_cli.base.places import cache_folder
from tabagent_cli.benchmarks import Benchmark, Files, PinnedOptions, Report, shipped_pins
from tabagent_cli.benchmarks.bpo import read_cases, shortlisting
from tabagent_cli.benchmarks.own_environment import Step, StepFailed, make_once, run_package
from tabagent_cli.benchmarks.records import Record, read_as
from tabagent_cli.decisions import Candidate
from tabagent_cli.traces.catalogs import read_catalog

PINS = shipped_pins("oak")
REWORDINGS = (
    ("approved_claims", "claims_from_period"),
    ("pcp_near_me", "pcp_accept_new_patients", "pcp_language"),
    ("benefits_knee_surgery", "benefit_details_er"),
    ("member_mri_benefit_search", "out_of_pocket_coinsurance"),
)
CALL_PREFIX = "oak_health_insurance_"

REQUIREMENT = "cuga-oak-health==1.3.0"
PYTHONS = ("3.12", "3.13", "3.14")
NAME = "pypi/cuga-oak-health/openapi.json"
_WRITE_OUT = """\
import json
from oak_health.main import app
with open("openapi.json", "w") as file:
    json.dump(app.openapi(), file)
"""


class Options(PinnedOptions):
    descriptions: bool = True
    """Whether to get the tools' descriptions, which installs the makers' package in an environment of its own."""


def load(options: Options, files: Files) -> Benchmark:
    cases = read_cases([files.one("*.json")])
    tools, note = _described_tools(options, files.report)
    if not tools:
        called = {name.removeprefix(CALL_PREFIX) for _, case in cases for name in case.tools}
        tools = {operation: Candidate(id=_guessed_name(operation)) for operation in called}
    ids = {CALL_PREFIX + operation: tool.id for operation, tool in tools.items()}
    benchmark = shortlisting(files.edition, cases, tools.values(), REWORDINGS, lambda name: ids.get(name, name))
    benchmark.notes.append(note)
    return benchmark


def get(options: Options, report: Report) -> dict[str, Any]:
    return {"tools": _described_tools(options, report)[1]}


def _described_tools(options: Options, report: Report) -> tuple[dict[str, Candidate], str]:
    if not options.descriptions:
        return {}, "Tool names only: data.descriptions is off."
    try:
        return read_tools(find_description(report)), "Tools are described by their makers' package."
    except StepFailed as error:
        return {}, f"Tool names only: {error}. `tabagent data get oak` tries again."


def _guessed_name(operation: str) -> str:
    """Guess a tool's name from an operation's id, which is the name, the route (often the same) and the method."""
    return re.sub(r"^(.+)_\1$", r"\1", operation.rpartition("_")[0] or operation)


def find_description(report: Report) -> Path:
    """Find the OpenAPI document in the mirror or the cache, or else have the package write it."""
    if (mirror := mirror_folder()) and (mirror / NAME).is_file():
        return mirror / NAME
    cached = cache_folder().absolute() / NAME
    steps = [Step("Describing OAK's tools", ["-c", _WRITE_OUT])]
    write_out = partial(run_package, REQUIREMENT, PYTHONS, steps, report=report)
    make_once(cached.parent, lambda _: cached.is_file(), write_out, report)
    return cached


class _Operation(Record):
    id: str = Field(alias="operationId")
    summary: str = ""
    description: str = ""


class _Document(Record):
    paths: dict[str, dict[str, _Operation]]


def read_tools(path: Path) -> dict[str, Candidate]:
    """Read the tools, by the ids of their operations."""
    parameters = {tool.id: ", ".join(tool.model_dump()["parameters"]) or "none" for tool in read_catalog(path)}
    tools = {}
    for route, by_method in read_as(_Document, path).paths.items():
        for method, operation in by_method.items():
            name = operation.id.removesuffix(re.sub(r"\W", "_", f"{route}_{method}"))
            text = f"{operation.summary}. {operation.description} Parameters: {parameters[operation.id]}"
            tools[operation.id] = Candidate(id=name, description=" ".join(text.split()))
    return tools
