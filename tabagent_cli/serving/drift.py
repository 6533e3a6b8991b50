"""How recent requests differ from the head's training set."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from prometheus_client import Gauge

from tabagent_cli.head.judgement import UNFAMILIAR_SHARE
from tabagent_cli.serving.bodies import Question
from tabagent_cli.serving.logs import log

WINDOW = 200
DRIFTING_SHARE = 0.2
"""Of unfamiliar requests. It is ten times training's, because one odd conversation brings many in a row."""

# The workers draw on the same traffic, so the latest window of any of them stands for all.
_RECENT = Gauge("tabagent_recent_share", f"Of {WINDOW} recent decisions.", ["signal"], multiprocess_mode="mostrecent")
_TRAINING = Gauge("tabagent_training_share", "The same in training.", ["signal"], multiprocess_mode="mostrecent")
_DRIFTING = Gauge("tabagent_drifting", "1 while many requests are unfamiliar.", multiprocess_mode="mostrecent")


class Drift:
    def __init__(self, known: Mapping[str, Any], deferred_in_training: float) -> None:
        self._known, self._drifting = known.keys(), False
        self._counts: Counter[str] = Counter()
        self._training = {
            "unfamiliar": UNFAMILIAR_SHARE,
            "deferred": deferred_in_training,
            "new_candidates": 0,
            "new_history": 0,
        }
        for signal, share in self._training.items():
            _TRAINING.labels(signal).set(share)

    def observe(self, questions: Sequence[Question], replies: Sequence[Mapping[str, Any]]) -> None:
        """Only the first questions have replies if time ran out."""
        counts = self._counts
        for question, reply in zip(questions, replies, strict=False):
            counts["all"] += 1
            counts["unfamiliar"] += reply["reason"] == "unfamiliar"
            counts["deferred"] += reply["defer"]
            counts["new_candidates"] += bool(question.newcomers)
            counts["new_history"] += not self._known >= set(question.arguments["history"])
            if counts["all"] == WINDOW:
                self._publish({signal: counts[signal] / WINDOW for signal in self._training})
                counts.clear()

    def _publish(self, shares: dict[str, float]) -> None:
        for signal, share in shares.items():
            _RECENT.labels(signal).set(share)
        drifting = shares["unfamiliar"] > DRIFTING_SHARE
        _DRIFTING.set(drifting)
        if drifting != self._drifting:
            log("drift_started" if drifting else "drift_ended", **shares)
        self._drifting = drifting
