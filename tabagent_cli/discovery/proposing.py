"""Walk a set's fields, and propose the features that each could give."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from tabagent_cli.decisions import DecisionSet, Kind
from tabagent_cli.schema.card import Family, Feature
from tabagent_cli.schema.fields import as_text, attribute_features
from tabagent_cli.schema.operators import OPERATORS
from tabagent_cli.schema.table import Catalog, state_record

_FAILURE = re.compile("fail|error", re.IGNORECASE)
_ABOUT_ARGUMENTS = ("parameters", "required", "argument_types", "schema_chars")


def derived_features(fields: Sequence[Feature], train: DecisionSet) -> list[Feature]:
    """What operators can make of the history, the candidates and these fields, of which the first is the request."""
    records, candidates = [state_record(each.query) for each in train.decisions], Catalog(train.candidates).records
    attributes = [each for each in attribute_features(train.candidates) if each.name not in _ABOUT_ARGUMENTS]
    with_history = any(decision.history for decision in train.decisions)
    with_arguments = any(candidate.get("required") for candidate in candidates)
    features = list(_of_history()) if with_history else []
    if any(candidate.get("argument_types") for candidate in candidates):
        features.append(
            _feature("schema", "argument-types", "argument_types", "Tools that take the same types are used alike.")
        )
    if train.kind is Kind.POLICY:
        features.append(_from(fields[0], "dependency", "neighbour-outcome", "How the arm did on similar tasks."))

    offered = {attribute.name: _values(attribute, candidates) for attribute in attributes}
    for field in fields:
        values = [value for value in map(field.read, records) if value is not None]
        if any(isinstance(value, list) for value in values):
            features.append(_from(field, "state", "count", "How many items there are."))
        elif field.type == "text":
            features.append(
                _from(field, "state", "length", "A short text and a long one often call for different choices.")
            )
        if field.type == "text" and with_arguments:
            features.append(
                _from(field, "dependency", "arguments-seen", "A tool is called once its arguments are known.")
            )
        if field.type == "category" or any(isinstance(value, list) for value in values):
            features.append(
                _from(field, "dependency", "value-prior", "How often the candidate is right with this value.")
            )
        if with_history and _FAILURE.search(field.name) and field.type != "text":
            features.append(
                _from(field, "dependency", "last-call-failed", "A failed call is tried again, or given up.")
            )
        seen = _values(field, records)
        for attribute in attributes:
            if len(seen & offered[attribute.name]) > 1:
                listed = _from(field, "state", "listed", "The decision and the candidate have the same value.")
                keys = {"name": f"{listed.name} in {attribute.name}", "against": attribute.source}
                features.append(listed.model_copy(update=keys))
    return features + [each.model_copy(update={"name": f"candidate {each.name}"}) for each in attributes]


def _of_history() -> Iterator[Feature]:
    yield _feature("dependency", "precedence", "history", "How often the candidate follows the last calls.")
    yield _feature("dependency", "co-usage", "history", "How often the candidate follows any of the earlier calls.")
    yield _feature("dependency", "times-used", "history", "Some tools are called once, and some again and again.")
    yield _feature("state", "count", "history", "How far the run has come.", "step")


def _values(feature: Feature, records: Sequence[dict[str, Any]]) -> set[str]:
    found = (value if isinstance(value, list) else [value] for value in map(feature.read, records))
    return {as_text(item) for items in found for item in items if item is not None}


def _from(field: Feature, family: Family, operator: str, reason: str) -> Feature:
    return _feature(family, operator, field.source, reason, f"{field.name} {operator}")


def _feature(family: Family, operator: str, source: str, reason: str, name: str = "") -> Feature:
    # A field's own name has a space only between quotes, so none of these names can be a field's.
    name = name if " " in name else f"{source} {name or operator}"
    return Feature(
        name=name, family=family, type=OPERATORS[operator].gives, operator=operator, source=source, reason=reason
    )
