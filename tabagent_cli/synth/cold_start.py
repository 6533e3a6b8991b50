"""Decisions made from the catalog alone, so that a candidate with no history has examples too."""

import re
from collections.abc import Iterator

from tabagent_cli.decisions import Candidate, DecisionSet
from tabagent_cli.schema.words import id_words
from tabagent_cli.synth.marks import extended, from_description, refuse_policy

MAX_SENTENCES = 2
MAX_ARGUMENTS = 8

_SENTENCE_GAP = re.compile(r"(?<=[.!?])\s+|\n+")


def cold_start(decision_set: DecisionSet) -> DecisionSet:
    """For every candidate, and not just the rare: which are rare depends on labels that may later be held out."""
    refuse_policy(decision_set)
    drafts = (
        from_description(candidate.id, "cold-start", context=request, chosen=[candidate.id])
        for candidate in decision_set.candidates
        for request in _requests(candidate)
    )
    return extended(decision_set, drafts)


def _requests(candidate: Candidate) -> Iterator[str]:
    description, _, listed = candidate.description.partition("Parameters:")
    given = (candidate.model_extra or {}).get("parameters")
    arguments = list(given) if isinstance(given, list | dict) and given else listed.split(",")
    words = [id_words(name) for name in arguments if isinstance(name, str) and id_words(name)][:MAX_ARGUMENTS]
    name = id_words(candidate.id)
    sentences = list(filter(None, _SENTENCE_GAP.split(description.strip())))[:MAX_SENTENCES]
    yield from sentences
    if name:
        yield name
    if words:
        yield f"{sentences[0] if sentences else name} With {', '.join(words)}."
