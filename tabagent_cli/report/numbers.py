"""How a figure is written."""

import re

from tabagent_cli.report.cells import Cell

_YES_OR_NO = re.compile(r".*_significant|on_pareto_front")
_COUNTS = re.compile(r"n_.*|trajectories_to_.*|tools_per_task_(min|max)")
_ANY_SIZE = re.compile(r"cost(_.*)?|.*_s(_delta)?|fit_.*|tools_per_task_.*|ece|brier|aurc")


def number(metric: str, value: float) -> str:
    if _YES_OR_NO.fullmatch(metric):
        return "yes" if value else "no"
    sign = "+" if metric.endswith(("_delta", "_gain_pct")) else ""
    style = ",.0f" if _COUNTS.fullmatch(metric) else ".3g" if _ANY_SIZE.fullmatch(metric) else ".1f"
    return f"{value:{sign}z{style}}"


def with_interval(metric: str, value: float | None, low: float | None = None, high: float | None = None) -> str:
    if value is None:
        return "undefined"
    interval = "" if low is None or high is None else f" [{number(metric, low)}, {number(metric, high)}]"
    return number(metric, value) + interval


def written(cell: Cell) -> str:
    return with_interval(cell.metric, cell.value, cell.ci_low, cell.ci_high)


def as_published(metric: str, value: float) -> str:
    return number(metric, value) if _YES_OR_NO.fullmatch(metric) else f"{value:g}"


def is_out_of_100(metric: str) -> bool:
    return not any(pattern.fullmatch(metric) for pattern in (_YES_OR_NO, _COUNTS, _ANY_SIZE))
