"""The operators that a card can name. A card or a head holds only their names, and never code."""

from collections.abc import Callable
from typing import Any

from tabagent_cli.base.encoders import Encoder
from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.schema import operators_match as match
from tabagent_cli.schema import operators_outcomes as outcomes
from tabagent_cli.schema import operators_values as values
from tabagent_cli.schema.card import Feature
from tabagent_cli.schema.operators_base import Operator
from tabagent_cli.schema.table import Table

ENTRY_POINTS = "tabagent_cli.operators"
OPERATORS: dict[str, type[Operator]] = {
    "text": values.Text,
    "category": values.Category,
    "number": values.Number,
    "count": values.Count,
    "length": values.Length,
    "word-count": values.WordCount,
    "match": match.Match,
    "listed": match.Listed,
    "overlap": match.Overlap,
    "jaccard": match.Jaccard,
    "similarity": match.CentredCosine,
    "centred-cosine": match.CentredCosine,
    "pair-jaccard": match.PairJaccard,
    "pair-cosine": match.PairCosine,
    "arguments-seen": match.ArgumentsSeen,
    "times-used": match.TimesUsed,
    "last-call-failed": match.LastCallFailed,
    "prior": outcomes.Prior,
    "prior-rank": outcomes.PriorRank,
    "shared-prior": outcomes.SharedPrior,
    "argument-types": outcomes.ArgumentTypes,
    "value-prior": outcomes.ValuePrior,
    "co-usage": outcomes.CoUsage,
    "precedence": outcomes.Precedence,
    "neighbour-outcome": outcomes.NeighbourOutcome,
    "neighbour-ease": outcomes.NeighbourEase,
    "mean-cost": outcomes.MeanCost,
}
BUILT_IN = frozenset(OPERATORS)

PairFunction = Callable[[Any, dict[str, Any]], float]


def register_operator(name: str, operator: type[Operator] | PairFunction) -> None:
    """Give cards a new operator: a subclass of `Operator`, or a function of the source's value and a candidate."""
    if name in OPERATORS:
        raise TabAgentError(f"there is already an operator named {name!r}")
    OPERATORS[name] = operator if isinstance(operator, type) else _of_function(operator)


def operator_class(feature: Feature) -> type[Operator]:
    name, place = feature.operator, f"card feature {feature.name!r}"
    if name not in OPERATORS:
        from importlib.metadata import entry_points

        installed = next(iter(entry_points(group=ENTRY_POINTS, name=name)), None)
        if installed is None:
            advice = suggestion(name, OPERATORS) or "; register it, or install the package that has it"
            raise TabAgentError(f"{place}: unknown operator {name!r}{advice}")
        loaded = installed.load()
        OPERATORS.setdefault(name, loaded if isinstance(loaded, type) else _of_function(loaded))
    operator = OPERATORS[name]
    if operator.reads and (operator.reads == "candidate") != (feature.family == "schema"):
        family = "schema" if operator.reads == "candidate" else "state or dependency"
        raise TabAgentError(f"{place}: {name!r} reads its source from the {operator.reads}, so its family is {family}")
    return operator


def operator_for(feature: Feature, encoder: Encoder) -> Operator:
    """A fresh operator, not yet fitted."""
    return operator_class(feature)(feature, encoder)


def _of_function(function: PairFunction) -> type[Operator]:
    class OfFunction(Operator):
        __doc__ = function.__doc__
        describes, reads = "row", "decision"

        def values(self, table: Table) -> list[float]:
            offers = zip(self.read(table), table.offers, strict=True)
            return [function(value, table.catalog.records[column]) for value, offer in offers for column in offer]

    return OfFunction
