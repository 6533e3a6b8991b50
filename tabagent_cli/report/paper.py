"""The paper's published cells, under our names.

The layouts of the paper's tables and figures, and its claims, as `datasets/` holds them.
"""

import csv
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from decimal import Decimal
from functools import cache
from typing import Annotated, Literal, NamedTuple

from pydantic import BeforeValidator

from tabagent_cli.base.places import shipped
from tabagent_cli.base.reading import Settings, read_yaml, validate

PAPER = "arXiv 2602.16429"
_NEWEST_FIRST = ("v2", "v1")
_OUR_HEAD = re.compile(r"tabagent(?!-paper|-best)")
_OUR_SLICES = {"combined": "all", "amazon-and-gmail": "all"}


class Key(NamedTuple):
    benchmark: str
    decision: str
    slice: str
    method: str
    metric: str


class PaperCell(NamedTuple):
    key: Key
    value: float
    rounding: float
    """Half a unit of the last digit printed."""
    source: str
    """The version and the table, such as `v2 table-1`."""


def paper_cell(key: Key, sources: Collection[str] | None = None) -> PaperCell | None:
    """The newest version's value, from its main table if that has one. Our head gets the paper's better variant."""
    methods = {key.method, as_recipe(key.method)}
    if key.method == "tabagent":
        methods.add("tabagent-paper-synth")
    cells = [cell for method in methods for cell in _cells().get(key._replace(method=method), ())]
    return min((cell for cell in cells if sources is None or cell.source in sources), key=_preference, default=None)


def cells_of(sources: Collection[str]) -> Iterator[PaperCell]:
    return (cell for cells in _cells().values() for cell in cells if cell.source in sources)


def as_recipe(method: str) -> str:
    """The name with the paper's recipe wherever it has our head."""
    return _OUR_HEAD.sub("tabagent-paper", method)


def _preference(cell: PaperCell) -> tuple:
    version, table = cell.source.split()
    return _NEWEST_FIRST.index(version), table != "table-1", -cell.value, table


@cache
def _cells() -> dict[Key, list[PaperCell]]:
    cells = defaultdict(list)
    with shipped("datasets", "paper-cells.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            if row["version"] in _NEWEST_FIRST and row["value"]:
                slice_name = _OUR_SLICES.get(row["slice"], row["slice"])
                key = Key(row["benchmark"], row["decision"], slice_name, _our_method(row), row["metric"])
                rounding = 0.5 * 10.0 ** int(Decimal(row["value"]).as_tuple().exponent)
                cells[key].append(PaperCell(key, float(row["value"]), rounding, f"{row['version']} {row['table']}"))
    return cells


def _our_method(row: dict[str, str]) -> str:
    method = row["method"].replace("tabschema", "tabagent")
    if row["slice"] == "live":
        return method.replace("gpt-5.4", "llm")
    if row["metric"] == "error_detection_auroc":
        method += "-score-gap"
    return as_recipe(method).replace("tabagent-best", "tabagent")


_OneOrMany = BeforeValidator(lambda given: given if isinstance(given, list) else [given])
Names = Annotated[tuple[str, ...], _OneOrMany]
Selector = dict[str, Names]
"""From a field of a cell's key to the names that it may have, in order. A layout's names may be globs."""
Axis = Annotated[tuple[Selector, ...], _OneOrMany]


class Layout(Settings):
    title: str
    study: str = ""
    sources: Names = ()
    """The paper's tables whose values stand beside ours."""
    where: Selector = {}  # noqa: RUF012 - pydantic copies defaults.
    without: Selector = {}  # noqa: RUF012
    rows: Axis
    columns: Axis
    protocol: Literal["paper", "strict"] = "paper"
    """The one to show, where a decision ran under both."""
    first_metric_only: bool = False
    intervals: bool = True
    table: bool = True
    chart: Literal["dots", "lines", "log-lines", "heatmap", "pareto"] | None = None
    drawn: Selector = {}  # noqa: RUF012
    """The part of the table that the chart shows."""
    x: str = ""
    y: str = ""
    heading: str = ""
    """In place of the name of a table's only column."""
    note: str = ""


class Layouts(Settings):
    labels: dict[str, str]
    layouts: dict[str, Layout]
    not_rebuilt: tuple[str, ...]


class Claim(Settings):
    says: str
    paper: str
    """The paper's figure, and where it stands."""
    test: Literal["reaches", "stays-under", "gain", "loss", "no-loss"]
    study: str = ""
    cells: Axis
    """Every combination within a selector is tested. In a method's name, `{M}` stands for the head under test."""
    minus: dict[str, str] = {}  # noqa: RUF012
    """Subtract the cell that differs in these fields."""
    bound: float | None = None
    """What to hold the cells against, in place of the paper's cell or of 0."""
    heads: Names = ("tabagent-paper", "tabagent")


class _Claims(Settings):
    claims: tuple[Claim, ...]


@cache
def layouts() -> Layouts:
    path = shipped("datasets", "paper-layouts.yaml")
    return validate(Layouts, read_yaml(path), path)


@cache
def claims() -> tuple[Claim, ...]:
    path = shipped("datasets", "paper-claims.yaml")
    return validate(_Claims, read_yaml(path), path).claims


@cache
def sources_of(study: str) -> frozenset[str]:
    return frozenset(source for each in layouts().layouts.values() if each.study == study for source in each.sources)


def label(name: str) -> str:
    return layouts().labels.get(name, name)
