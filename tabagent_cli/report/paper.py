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
RECIPE = "tabagent-paper"
OUR_HEADS = ("tabagent", "tabagent-static")
_OUR_HEAD = re.compile(r"\btabagent\b(?!-paper)")
_OUR_SLICES = {"combined": "all", "amazon-and-gmail": "all"}


class Key(NamedTuple):
    """What names a cell, both in the paper and within one protocol of ours."""

    benchmark: str
    decision: str
    slice: str
    method: str
    metric: str


KEY = list(Key._fields)


def is_our_head(method: str) -> bool:
    """Tell whether a method is, or is compared with, a variant of our own head, which the paper does not have."""
    return bool(_OUR_HEAD.search(method))


def published(sources: Collection[str] | None = None) -> pd.DataFrame:
    """Give one value for each key, from these tables of the paper or from any: the newest, and Table 1 first.

    The columns are the key, `paper_value`, `rounding` (half a unit of the last digit printed) and `source`.
    """
    cells = _paper_cells()
    return (cells if sources is None else cells[cells.source.isin(sources)]).drop_duplicates(KEY).sort_index()


def published_for(study: str) -> pd.DataFrame:
    """Give the values of the tables that a study rebuilds. With no study, give those for the benchmarks' own runs."""
    specs = table_specs().layouts.values()
    return published({source for each in specs if each.study == study for source in each.sources} if study else None)


@cache
def _paper_cells() -> pd.DataFrame:
    """Read the cells of both versions, in the order in which they are preferred."""
    cells = pd.read_csv(shipped("datasets", "paper-cells.csv"), dtype=str, keep_default_na=False)
    cells = cells[cells.version.isin(["v1", "v2"]) & (cells.value != "")]
    cells = cells.assign(
        slice=cells.slice.replace(_OUR_SLICES),
        method=list(map(_our_method, cells.method, cells.slice, cells.metric)),
        paper_value=cells.value.astype(float),
        rounding=[0.5 * 10.0 ** int(Decimal(value).as_tuple().exponent) for value in cells.value],
        source=cells.version + " " + cells.table,
        is_minor=cells.table != "table-1",
        is_better_variant=cells.method == "tabagent-best",
    )
    order = ["version", "is_minor", "is_better_variant", "table"]
    return cells.sort_values(order, ascending=[False, True, True, True])[[*KEY, "paper_value", "rounding", "source"]]


def _our_method(method: str, slice_name: str, metric: str) -> str:
    # Where v2 gives only the better of its two variants, v1 has the same values under the one with synthesis.
    method = method.replace("tabagent-best", "tabagent-synth").replace("tabschema", "tabagent")
    if slice_name == "live":
        method = method.replace("gpt-5.4", "llm")
    if metric == "error_detection_auroc":
        method += "-score-gap"
    return _OUR_HEAD.sub(RECIPE, method)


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
    """A claim of the paper, and the cells that test it."""

    says: str
    topic: str
    """The claim in a few words."""
    paper: str
    """The paper's figure, and where it stands."""
    test: Literal["reaches", "stays-under", "gain", "loss", "no-loss"]
    study: str = ""
    cells: Axis
    """Every combination within a selector is tested. In a method's name, `{M}` stands for the head under test."""
    heads: Names = (RECIPE,)
    """The first of these that ran gives the verdict. Our own heads are always tested too, apart from that."""
    minus: dict[str, str] = {}  # noqa: RUF012
    """Subtract the cell that differs in these fields."""
    bound: float | None = None
    """What to hold the cells against, in place of the paper's cell or of 0."""
    size: float | None = None
    """The published gain or loss, where the paper's cells do not give it."""
    over: str = "cells"
    """What the cells are called when they are counted."""
    quorum: Literal["all", "most"] = "all"
    needs: str = ""
    """Features that the claim is about, and that only the paper's own data or that named in `found_in` has."""
    found_in: str = ""
    """Words of the reason that a task gives for differing from the paper."""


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


def label(name: str) -> str:
    """Give a name as a heading shows it, such as `P@R` for `p_at_r`."""
    return table_specs().labels.get(name, name)
