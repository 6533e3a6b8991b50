"""Decisions and candidates as the texts that the encoders and language models among the baselines read."""

import re
from collections.abc import Sequence
from typing import Any

from tabagent_cli.decisions import Decision, DecisionSet, Query
from tabagent_cli.schema.fields import plain_text
from tabagent_cli.schema.guard import safe_attributes, safe_fields
from tabagent_cli.schema.table import Catalog, real_decisions, state_record

_HISTORY = "used so far, latest first"
_DIGEST = re.compile(r"[0-9a-f]{12,}")
"""An id of this form says nothing about its candidate, and would only fill the text with noise."""


class DecisionTexts:
    """The fields are those that our head finds in the same training fold."""

    def __init__(self, train: DecisionSet) -> None:
        self.catalog = Catalog(train.candidates)
        self.ids = train.ids
        real = real_decisions(train.decisions)
        fields = safe_fields(train)
        records = [state_record(decision.query) for decision in real]
        # Short fields first, so that a limit on length cuts into the longest and does not drop the others whole.
        self._fields = sorted(fields, key=lambda field: sum(len(plain_text(field.read(each))) for each in records))
        self._attributes = safe_attributes(train)
        self.candidates = list(map(self._candidate, self.catalog.records))

    def context(self, query: Query) -> str:
        record = state_record(query)
        parts = [(field.name, plain_text(field.read(record))) for field in self._fields]
        parts.insert(len(parts) - 1, (_HISTORY, ", ".join(dict.fromkeys(reversed(query.history)))))
        parts = [(name, text) for name, text in parts if text]
        alone = [name for name, _ in parts] == ["request"]
        return parts[0][1] if alone else "\n".join(f"{name}: {text}" for name, text in parts)

    def right_positions(self, decision: Decision) -> list[int]:
        """List the chosen candidates. For a policy the best arms, or none if all arms did equally well."""
        labels = decision.labels
        if not labels or (decision.rewards is not None and len(set(labels.values())) == 1):
            return []
        best = max(labels.values())
        return sorted(self.catalog.position[name] for name, label in labels.items() if label == best)

    def answered(self, decisions: Sequence[Decision]) -> list[Decision]:
        return [decision for decision in decisions if self.right_positions(decision)]

    def _candidate(self, record: dict[str, Any]) -> str:
        attributes = [f"{each.name}: {text}" for each in self._attributes if (text := plain_text(each.read(record)))]
        details = " ".join("; ".join(filter(None, [record["description"], *attributes])).split())
        if details and _DIGEST.fullmatch(record["id"]):
            return details
        return f"{record['id']}: {details}" if details else record["id"]
