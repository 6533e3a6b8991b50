"""How a synthetic decision is marked, named and grouped, whatever made it."""

from collections.abc import Container, Iterable
from itertools import count
from operator import attrgetter
from typing import Any

from tabagent_cli.base.errors import NotAvailable
from tabagent_cli.decisions import Decision, DecisionSet, Kind
from tabagent_cli.schema.fields import as_text

DESCRIBED = "~described:"
"""Starts the group of the decisions that come from a candidate's description. It has no fold, so it only trains."""


def copy_of(source: Decision, made_by: str, **changes: Any) -> Decision:
    """In its source's group and fold, so that the two are always held out together."""
    return source.model_copy(update={**changes, "synthetic": True, "source": source.id, "made_by": made_by})


def from_description(candidate: str, made_by: str, **fields: Any) -> Decision:
    """It offers only what it chose: nothing is known of whether other candidates would be needed too."""
    marks = {"id": DESCRIBED + candidate, "group": DESCRIBED + candidate, "synthetic": True, "made_by": made_by}
    return Decision.model_validate({**fields, **marks, "candidates": fields["chosen"]})


def source_id(decision: Decision) -> str | None:
    """The id of the decision that a synthetic one was made from, if it names one."""
    source = (decision.model_extra or {}).get("source")
    return source if decision.synthetic and isinstance(source, str) else None


def real_of(decision_set: DecisionSet) -> list[Decision]:
    return [decision for decision in decision_set.decisions if not decision.synthetic]


def refuse_policy(decision_set: DecisionSet) -> None:
    if decision_set.kind is Kind.POLICY:
        raise NotAvailable("a policy's rewards must be observed, so its decisions can be reworded but not made up")


def extended(decision_set: DecisionSet, drafts: Iterable[Decision]) -> DecisionSet:
    """Add drafts under new ids, but none that equals a real decision or another from the same source."""
    decisions = {decision.id: decision for decision in decision_set.decisions}
    real = set(map(_query_key, real_of(decision_set)))
    made = {(source_id(each) or each.group, _query_key(each)) for each in decisions.values() if each.synthetic}
    for draft in drafts:
        origin, key = source_id(draft) or draft.group, _query_key(draft)
        if key not in real and (origin, key) not in made:
            made.add((origin, key))
            name = _unused_id(origin, decisions)
            decisions[name] = draft.model_copy(update={"id": name})
    return decision_set.with_decisions(sorted(decisions.values(), key=attrgetter("id")))


def _query_key(decision: Decision) -> str:
    return as_text(list(decision.query))


def _unused_id(origin: str, taken: Container[str]) -> str:
    return next(name for number in count(1) if (name := f"{origin}~synth{number}") not in taken)
