"""What the paper published, as `datasets/` holds it: its cells under our names, its tables and its claims."""

import re
from collections.abc import Collection
from decimal import Decimal
from functools import cache
from typing import Annotated, Literal, NamedTuple

import pandas as pd
from pydantic import BeforeValidator

from tabagent_cli.base.places import shipped
from tabagent_cli.base.reading import Settings, read_yaml, validate

PAPER = "arXiv 2602.16429"
_OUR_HEAD = re.compile(r"tabagent(?!-paper|-best)")
_OUR_SLICES = {"combined": "all", "amazon-and-gmail": "all"}


class Key(NamedTuple):
    """What names a cell, both in the paper and within one protocol of ours."""

    benchmark: str
    decision: str
    slice: str
    method: str
    metric: str


KEY = list(Key._fields)


def published(sources: Collection[str] | None = None) -> pd.DataFrame:
    """Give one value for each key, from these tables of the paper or from any: the newest, and Table 1 first.

    The columns are the key, `paper_value`, `rounding` (half a unit of the last digit printed) and `source`.
    """
    cells = _paper_cells()
    if sources is not None:
        return cells[cells.source.isin(sources)].drop_duplicates(KEY).sort_index()
    return cells.drop_duplicates(KEY).sort_index()


def published_for_ours(sources: Collection[str] | None = None) -> pd.DataFrame:
    """Do the same, and give our own head the value of the paper's better variant."""
    cells = _paper_cells()
    cells = cells if sources is None else cells[cells.source.isin(sources)]
    ours = cells.method.replace("tabagent-paper-synth", "tabagent").str.replace("tabagent-paper", "tabagent")
    return _by_preference(pd.concat([cells, cells.assign(method=ours)])).drop_duplicates(KEY)


@cache
def _paper_cells() -> pd.DataFrame:
    cells = pd.read_csv(shipped("datasets", "paper-cells.csv"), dtype=str, keep_default_na=False)
    cells = cells[cells.version.isin(["v1", "v2"]) & (cells.value != "")]
    cells = cells.assign(
        slice=cells.slice.replace(_OUR_SLICES),
        method=list(map(_our_method, cells.method, cells.slice, cells.metric)),
        paper_value=cells.value.astype(float),
        rounding=[0.5 * 10.0 ** int(Decimal(value).as_tuple().exponent) for value in cells.value],
        source=cells.version + " " + cells.table,
    )
    cells = cells.iloc[cells.groupby(KEY, sort=False).ngroup().argsort(kind="stable")].reset_index()
    return _by_preference(cells[[*KEY, "paper_value", "rounding", "source"]])


def _by_preference(cells: pd.DataFrame) -> pd.DataFrame:
    ranked = cells.assign(old=cells.source.str.startswith("v1"), minor=~cells.source.str.endswith("table-1"))
    order = ["old", "minor", "paper_value", "source"]
    return ranked.sort_values(order, ascending=[True, True, False, True])[cells.columns]


def _our_method(method: str, slice_name: str, metric: str) -> str:
    method = method.replace("tabschema", "tabagent")
    if slice_name == "live":
        return method.replace("gpt-5.4", "llm")
    if metric == "error_detection_auroc":
        method += "-score-gap"
    return _OUR_HEAD.sub("tabagent-paper", method).replace("tabagent-best", "tabagent")


_OneOrMany = BeforeValidator(lambda given: given if isinstance(given, list) else [given])
Names = Annotated[tuple[str, ...], _OneOrMany]
Selector = dict[str, Names]
"""From a field of a cell's key to the names that it may have, in order. A layout's names may be globs."""
Axis = Annotated[tuple[Selector, ...], _OneOrMany]


class TableSpec(Settings):
    """How a table of the paper, or of a study, selects and arranges cells."""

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


class TableSpecs(Settings):
    labels: dict[str, str]
    layouts: dict[str, TableSpec]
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
def table_specs() -> TableSpecs:
    path = shipped("datasets", "paper-layouts.yaml")
    return validate(TableSpecs, read_yaml(path), path)


@cache
def claims() -> tuple[Claim, ...]:
    path = shipped("datasets", "paper-claims.yaml")
    return validate(_Claims, read_yaml(path), path).claims


@cache
def sources_of(study: str) -> frozenset[str]:
    """Name the tables of the paper that a study rebuilds."""
    return frozenset(
        source for each in table_specs().layouts.values() if each.study == study for source in each.sources
    )


def label(name: str) -> str:
    """Give a name as a heading shows it, such as `P@R` for `p_at_r`."""
    return table_specs().labels.get(name, name)
