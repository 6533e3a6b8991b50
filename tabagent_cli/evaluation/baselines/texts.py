"""Decisions and candidates as the texts that the neural baselines read.

The question that both language-model baselines answer, and how an answer becomes scores.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tabagent_cli.base.llm import Conversation
from tabagent_cli.decisions import Decision, DecisionSet, Kind, Query, Scores
from tabagent_cli.schema.fields import attribute_features, context_features, plain_text
from tabagent_cli.schema.table import Catalog, real_decisions, state_record

_HISTORY = "used so far, latest first"


class View:
    """The fields are those that our head finds in the same training fold."""

    def __init__(self, train: DecisionSet) -> None:
        self.catalog = Catalog(train.candidates)
        self.ids = train.ids
        real = real_decisions(train.decisions)
        fields = context_features(real)
        records = [state_record(decision.query) for decision in real]
        # Short fields first, so that a limit on length cuts into the longest and does not drop the others whole.
        self._fields = sorted(fields, key=lambda field: sum(len(plain_text(field.read(each))) for each in records))
        self._attributes = attribute_features(train.candidates)
        self.candidates = list(map(self._candidate, self.catalog.records))

    def context(self, query: Query) -> str:
        record = state_record(query)
        parts = [(field.name, plain_text(field.read(record))) for field in self._fields]
        parts.insert(len(parts) - 1, (_HISTORY, ", ".join(dict.fromkeys(reversed(query.history)))))
        parts = [(name, text) for name, text in parts if text]
        alone = [name for name, _ in parts] == ["request"]
        return parts[0][1] if alone else "\n".join(f"{name}: {text}" for name, text in parts)

    def right_positions(self, decision: Decision) -> list[int]:
        """The chosen candidates. For a policy the best arms, or none if all arms did equally well."""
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
        return f"{record['id']}: {details}" if details else record["id"]


_INSTRUCTIONS = {
    Kind.RANKING: "Which candidates does the task need? Write only their numbers, best first, separated by commas.",
    Kind.MULTI_LABEL: "Which candidates apply to the task? Write only the numbers of all that do, separated by commas.",
    Kind.SINGLE_CLASS: "Which one candidate is right for the task? Write only its number.",
    Kind.POLICY: "Which candidates do best on the task? Write only their numbers, best first, separated by commas.",
}
_CONTEXT_SHARE = 0.25
_THOUGHTS = re.compile(r"<think>.*?(</think>|$)", re.DOTALL)
_WHOLE_NUMBER = re.compile(r"(?<!\w)\d{1,9}(?!\w)")
_LIST_ITEM = re.compile(r"^\W*(\d{1,9})[.):]", re.MULTILINE)


class Prompts:
    """Candidates are numbered from 1 in the catalog's order, so the order of an offer gives nothing away."""

    def __init__(self, view: View, kind: Kind) -> None:
        self._view = view
        self._instruction = _INSTRUCTIONS[kind]

    def conversation(self, query: Query, examples: Sequence[Decision] = (), room: int | None = None) -> Conversation:
        """`room` is about how many characters of text a turn may hold. No name is cut to keep to it."""
        messages, listed = [], None
        for example in (*examples, None):
            asked = query if example is None else example.query
            task = self._view.context(asked)[: room and int(room * _CONTEXT_SHARE)]
            offer = self._numbered(asked)
            # An unchanged list is not repeated, which also lets a server reuse the start of the prompt.
            listing = "" if offer == listed else self._listing(offer, room and room - len(task))
            listed = offer
            messages.append({"role": "user", "content": f"{listing}Task:\n{task}\n\n{self._instruction}"})
            if example is not None:
                messages.append({"role": "assistant", "content": self.answer(example)})
        return messages

    def answer(self, decision: Decision) -> str:
        offer = self._numbered(decision.query)
        return ", ".join(str(offer.index(position) + 1) for position in self._view.right_positions(decision))

    def scores(self, query: Query, answer: str, cut: bool) -> Scores:
        """Above 0.5 and falling for the candidates written. The rest tie at 0, which counts as a random order."""
        answer = _THOUGHTS.sub("", answer)
        if cut:
            # A final 1 may be the start of 12.
            answer = answer.rstrip("0123456789")
        offer = self._numbered(query)
        # A model that copies lines of the list also copies the numbers in their descriptions.
        numbers = map(int, _LIST_ITEM.findall(answer) or _WHOLE_NUMBER.findall(answer))
        written = dict.fromkeys(offer[number - 1] for number in numbers if 1 <= number <= len(offer))
        score_of = {position: 1 - rank / (2 * len(offer)) for rank, position in enumerate(written)}
        return np.array([score_of.get(position, 0.0) for position in self._view.catalog.offered(query).tolist()])

    def _numbered(self, query: Query) -> list[int]:
        return sorted(self._view.catalog.offered(query).tolist())

    def _listing(self, offer: list[int], room: int | None) -> str:
        texts, names = self._view.candidates, self._view.ids
        shown = (texts[each][: None if room is None else max(room // len(offer), len(names[each]))] for each in offer)
        return "Candidates:\n" + "".join(f"{number}. {text}\n" for number, text in enumerate(shown, 1)) + "\n"
