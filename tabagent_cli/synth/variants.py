"""Copies of a set's real decisions with other wording and the same labels."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from statistics import fmean
from typing import Any

from tabagent_cli.decisions import Decision, DecisionSet
from tabagent_cli.errors import TabAgentError
from tabagent_cli.schema.fields import FieldPath, text_paths
from tabagent_cli.schema.words import id_words
from tabagent_cli.synth.entities import swap_entities
from tabagent_cli.synth.marks import copy_of, extended, real_of
from tabagent_cli.synth.rules import MAX_VARIANTS, paraphrase

Rewrite = Callable[[str, FieldPath], str]

_NAME_LIKE = re.compile(r"\w+(?:[.:/-]\w+)*")


def synthesize(decision_set: DecisionSet, variants: int = 2, kind: str = "rules") -> DecisionSet:
    """The set plus paraphrases. Each of `rules`, `recompute`, `swap` and `allocation` includes those before it."""
    if not 0 <= variants <= MAX_VARIANTS:
        raise TabAgentError(f"variants: expected 0 to {MAX_VARIANTS} for each decision, and got {variants}")
    real = real_of(decision_set)
    paths = text_paths(real)
    counts = allocate(real, variants) if kind == "allocation" and real else [variants] * len(real)

    def reword(index: int, text: str, path: FieldPath) -> str:
        if kind in ("swap", "allocation"):
            text = swap_entities(text, index, keep=decision_set.column_of)
        return paraphrase(text, index) if path == ("request",) or _is_prose(text) else text

    drafts = (
        copy_of(source, kind, context=_rewritten(source.context, paths, partial(reword, index)))
        for source, count in zip(real, counts, strict=True)
        for index in range(count)
    )
    return extended(decision_set, drafts)


def allocate(decisions: Sequence[Decision], mean: int) -> list[int]:
    """Variants in proportion to one over the root of how often a decision's rarest right candidate is right."""
    right = [list(best_ids(decision)) for decision in decisions]
    frequency = Counter(name for names in right for name in names)
    weights = [min((frequency[name] for name in names), default=len(right)) ** -0.5 for names in right]
    scale = mean / fmean(weights)
    return [min(max(round(scale * weight), 1), MAX_VARIANTS) for weight in weights]


def best_ids(decision: Decision) -> Iterator[str]:
    best = max(decision.labels.values(), default=0)
    return (name for name, label in decision.labels.items() if label == best)


def drop_names(decision_set: DecisionSet) -> DecisionSet:
    """The set plus each decision as it reads once the candidates have other names: none in its text or history."""
    real = real_of(decision_set)
    paths = text_paths(real)
    # A name that is a plain word, such as `search`, is in a text whatever the tool is called.
    names = {name for name in decision_set.ids if id_words(name) != name.lower()}

    def without_names(text: str, _: FieldPath) -> str:
        return _NAME_LIKE.sub(lambda found: "tool" if found[0] in names else found[0], text)

    drafts = (
        copy_of(source, "name-dropout", context=_rewritten(source.context, paths, without_names), history=())
        for source in real
    )
    return extended(decision_set, drafts)


def _rewritten(value: Any, paths: Collection[FieldPath], rewrite: Rewrite, path: FieldPath = ()) -> Any:
    if isinstance(value, dict):
        return {key: _rewritten(inner, paths, rewrite, (*path, key)) for key, inner in value.items()}
    return rewrite(value, path) if isinstance(value, str) and path in paths else value


def _is_prose(text: str) -> bool:
    """An id, a URL or a tool's JSON result is a string too, but a label in front of it would only break it."""
    return len(text.split(maxsplit=1)) > 1 and not text.lstrip().startswith(("{", "["))
