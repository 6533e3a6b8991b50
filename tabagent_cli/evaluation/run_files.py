"""A TREC run file as a method: scores that were made elsewhere, by a system in any language."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import quote

from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.base.folders import file_checksum
from tabagent_cli.decisions import Decision, Kind
from tabagent_cli.evaluation.cross_validation import CrossValidation, Measures
from tabagent_cli.evaluation.metrics import UNRANKED

MADE_ELSEWHERE = "scored from a run file, so nothing here shows that its decisions were held out"


@dataclass(frozen=True)
class RunFile:
    """Scores that were made elsewhere. As in `trec_eval`, what the file does not list counts as not retrieved."""

    path: Path
    checksum: str
    scores: Mapping[str, Mapping[str, float]]
    """By decision, then by candidate."""

    @classmethod
    def read(cls, path: Path) -> Self:
        scores: dict[str, dict[str, float]] = {}
        try:
            with path.open(encoding="utf-8-sig") as lines:
                for number, fields in enumerate(map(str.split, lines), 1):
                    if fields:
                        _add_line(fields, scores, f"{path}, line {number}")
        except OSError as error:
            raise TabAgentError(f"{path}: cannot read it: {error.strerror}") from None
        except UnicodeDecodeError:
            raise TabAgentError(f"{path}: is not text in UTF-8; if it is compressed, unpack it first") from None
        if not scores:
            raise TabAgentError(f"{path}: is empty")
        return cls(path, file_checksum(path), scores)

    def lacking(self, validation: CrossValidation) -> int:
        """Count the scored decisions that the file has no line for."""
        return sum(as_token(decision.id) not in self.scores for decision in validation.scored)

    def measures(self, validation: CrossValidation, apart: str | None) -> dict[str, Measures]:
        """Measure each decision. In a slice that is cross-validated `apart`, its `SLICE:ID` lines come first."""
        decisions = validation.decision_set
        id_of = {as_token(name): name for name in decisions.ids}

        def scores_of(decision: Decision) -> dict[str, float]:
            listed = self.scores.get(query_id(decision, apart)) or self.scores.get(as_token(decision.id), {})
            for token in () if apart else listed.keys() - id_of.keys():
                raise TabAgentError(f"{self.path}: names the unknown candidate {token!r}{suggestion(token, id_of)}")
            # With no arm chosen a decision would cost nothing, and a file could win by leaving decisions out.
            if decisions.kind is Kind.POLICY and listed.keys().isdisjoint(map(as_token, decisions.offered(decision))):
                raise TabAgentError(f"{self.path}: scores no arm of {decision.id!r}, and a policy must always choose")
            return {id_of[token]: score for token, score in listed.items() if token in id_of}

        return validation.measures_of(scores_of, others=UNRANKED)


def query_id(decision: Decision, apart: str | None) -> str:
    return as_token(f"{apart}:{decision.id}" if apart else decision.id)


def as_token(name: str) -> str:
    """Spell white space as in a URL, since it separates the columns."""
    return re.sub(r"\s", lambda space: quote(space[0]), name)


def _add_line(fields: list[str], scores: dict[str, dict[str, float]], place: str) -> None:
    if len(fields) != 6:
        raise TabAgentError(
            f"{place}: has {len(fields)} columns, and a TREC run has six: DECISION Q0 CANDIDATE RANK SCORE TAG"
        )
    query, _, candidate, _, text, _ = fields
    try:
        score = float(text)
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise TabAgentError(f"{place}: the score {text!r} is not a finite number")
    if candidate in scores.setdefault(query, {}):
        raise TabAgentError(f"{place}: lists {candidate!r} a second time for {query!r}")
    scores[query][candidate] = score
