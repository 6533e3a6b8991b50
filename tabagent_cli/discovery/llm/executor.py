"""Run the entries that an LLM wrote. Nothing that it says can get one past these checks."""

from math import prod
from typing import Any, NamedTuple

import jmespath

from tabagent_cli.discovery.checks import Checked, Checker
from tabagent_cli.discovery.compare import computation
from tabagent_cli.discovery.guard import READ_NO_SOURCE
from tabagent_cli.discovery.llm.forms import MAX_EXPRESSION, Entry, remark
from tabagent_cli.errors import TabAgentError, suggestion
from tabagent_cli.reading import validate
from tabagent_cli.schema.card import Feature
from tabagent_cli.schema.operators import OPERATORS

MAX_GROWTH = 64


class Ran(NamedTuple):
    feature: Feature
    checked: Checked


class Failed(NamedTuple):
    entry: Entry
    fault: str


class Executor:
    def __init__(self, checker: Checker) -> None:
        self._checker = checker
        self._checks: dict[tuple[Any, ...], Checked] = {}

    def run(self, entry: Entry) -> Ran | Failed:
        try:
            feature = _as_feature(entry)
        except TabAgentError as error:
            return Failed(entry, remark(str(error)))
        if (key := computation(feature)) not in self._checks:
            self._checks[key] = self._checker.check(feature)
        checked = self._checks[key]
        return Failed(entry, remark(checked.fault)) if checked.fault else Ran(feature, checked)


def _as_feature(entry: Entry) -> Feature:
    if entry.operator not in OPERATORS:
        raise TabAgentError(f"unknown operator {entry.operator!r}{suggestion(entry.operator, OPERATORS)}")
    # Models fill in keys that the operator does not read, and equal entries would then look different.
    expressions = {} if entry.operator in READ_NO_SOURCE else {"source": entry.source or "@"}
    if expressions and entry.against and OPERATORS[entry.operator].describes == "row":
        expressions["against"] = entry.against
    if any(len(expression) > MAX_EXPRESSION for expression in expressions.values()):
        raise TabAgentError(f"an expression is longer than the limit of {MAX_EXPRESSION} characters")
    given = entry.model_dump(exclude={"source", "against"}) | expressions | {"type": OPERATORS[entry.operator].gives}
    feature = validate(Feature, given, "")
    if any(_growth(jmespath.compile(expression).parsed) > MAX_GROWTH for expression in expressions.values()):
        raise TabAgentError("an expression copies its input too often")
    return feature


def _growth(node: Any) -> int:
    """How many times its input an expression may give. `[@,@]` thirty times in a row would fill any memory."""
    if not isinstance(node, dict):
        return 1
    inner = list(map(_growth, node["children"]))
    if node["type"] == "function_expression":
        return 2 * max(sum(inner), 1)
    return sum(inner) if node["type"] in ("multi_select_list", "multi_select_dict") else prod(inner)
