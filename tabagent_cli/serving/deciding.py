"""Answer questions within a time budget, without holding up the event loop.

How recent requests differ from the head's training set.
"""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from itertools import islice
from time import monotonic
from typing import Any

from prometheus_client import Gauge

from tabagent_cli.base.encoders import STATIC
from tabagent_cli.decisions import Kind
from tabagent_cli.head.calibration import UNFAMILIAR_SHARE
from tabagent_cli.serving.bodies import Known, Question, fields_read
from tabagent_cli.serving.live_head import Loaded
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


QUICK_BYTES = 8192
QUICK_CANDIDATES = 10_000
QUICK_NEW_CANDIDATES = 64
PAIRS_BETWEEN_CLOCK_CHECKS = 20_000
QUESTIONS_BETWEEN_CLOCK_CHECKS = 32
MAX_IDS_ON_TIMEOUT = 1000

Reply = dict[str, Any]

_THREADS = ThreadPoolExecutor(8, "decide")


class Decider:
    """One version of the head, as the service uses it."""

    def __init__(self, loaded: Loaded) -> None:
        self.head, self.version = loaded
        parts = self.head.parts
        priors = zip(parts.candidates, parts.featurizer.prior.tolist(), strict=True)
        self.priors = dict(sorted(priors, key=lambda entry: -entry[1]))
        self.known = Known(self.priors, fields_read(parts.card))
        self.drift = Drift(self.priors, parts.quality["deferred"])
        self._is_quick = parts.settings.encoder == STATIC and len(self.priors) <= QUICK_CANDIDATES

    async def answer(self, questions: list[Question], body_bytes: int, deadline: float) -> list[Reply]:
        replies: list[Reply] = []
        if body_bytes <= QUICK_BYTES and len(questions) == 1 and self._takes_a_moment(questions[0]):
            # Handing it to a thread would cost about as much as the decision.
            self._work(questions, replies, deadline)
        else:
            work = asyncio.get_running_loop().run_in_executor(_THREADS, self._work, questions, replies, deadline)
            await asyncio.wait([work], timeout=deadline - monotonic())
            if not work.cancel():
                work.result()
        replies = replies.copy()  # A thread cannot be stopped, and may still add to its own list.
        self.drift.observe(questions, replies)
        return replies + [self._timed_out(question) for question in questions[len(replies) :]]

    def _takes_a_moment(self, question: Question) -> bool:
        return self._is_quick and not question.explain and len(question.newcomers) <= QUICK_NEW_CANDIDATES

    def _work(self, questions: list[Question], replies: list[Reply], deadline: float) -> None:
        for part in self._parts(questions):
            if len(part) == 1:
                answers = [self.head.decide(**part[0].arguments)]
            else:
                answers = self.head.decide_many([question.arguments for question in part])
            for question, answer in zip(part, answers, strict=True):
                reason = "unfamiliar" if answer.unfamiliar else "unsure" if answer.defer else None
                reply = self._reply(answer.ids, answer.probabilities, answer.confidence, reason)
                if question.explain and monotonic() <= deadline:
                    reply["explanation"] = asdict(self.head.explain(**question.arguments))
                if monotonic() > deadline:
                    return
                replies.append(reply)

    def _parts(self, questions: list[Question]) -> Iterator[list[Question]]:
        # An agent's questions mostly share their new candidates, but each may bring its own, which are slow to index.
        cost = len(self.priors) + 100 * max((len(question.newcomers) for question in questions), default=0)
        step = min(QUESTIONS_BETWEEN_CLOCK_CHECKS, 1 + PAIRS_BETWEEN_CLOCK_CHECKS // cost)
        return (questions[start : start + step] for start in range(0, len(questions), step))

    def _timed_out(self, question: Question) -> Reply:
        """Training's favourites first. A shortlist keeps all on offer, so that a caller who only filters hides none."""
        chooses_one = self.head.parts.kind in (Kind.SINGLE_CLASS, Kind.POLICY)
        length = min(question.arguments["k"] or (1 if chooses_one else MAX_IDS_ON_TIMEOUT), MAX_IDS_ON_TIMEOUT)
        offered = question.offered and sorted(question.offered, key=lambda name: -self.priors.get(name, 0))
        ids = list(islice(offered or self.priors, length))
        return self._reply(ids, [self.priors.get(name, 0.0) for name in ids], 0.0, "timeout")

    def _reply(self, ids: list[str], probabilities: list[float], confidence: float, reason: str | None) -> Reply:
        return {
            "ids": ids,
            "probabilities": probabilities,
            "defer": reason is not None,
            "reason": reason,
            "confidence": confidence,
            "head": self.version,
        }
