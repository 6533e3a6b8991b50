"""Make synthetic decisions without an LLM: paraphrases of the real ones, and requests from the catalog's descriptions.

Every kind of synthesis adds its decisions with `extended`, which marks and names them.
"""

import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import partial
from itertools import count
from operator import attrgetter
from random import Random
from statistics import fmean
from string import ascii_uppercase, digits
from typing import Any, NamedTuple

from tabagent_cli.base.errors import NotAvailable, TabAgentError
from tabagent_cli.decisions import Candidate, Decision, DecisionSet, Kind
from tabagent_cli.schema.fields import FieldPath, as_text, id_words, replaced, text_paths
from tabagent_cli.schema.table import best_ids

MAX_VARIANTS = 12
"""There are four paraphrase rules, each in three wordings."""
MAX_SENTENCES = 2
MAX_ARGUMENTS = 8
DESCRIBED = "~described:"
"""Starts the group of the decisions that come from a candidate's description. It has no fold, so it only trains."""


def copy_of(source: Decision, made_by: str, **changes: Any) -> Decision:
    """Make a synthetic copy in its source's group and fold, so that the two are always held out together."""
    return source.model_copy(update={**changes, "synthetic": True, "source": source.id, "made_by": made_by})


def from_description(candidate: str, made_by: str, **fields: Any) -> Decision:
    """Make a decision with no source. It offers only what it chose, since others might be needed too."""
    marks = {"id": DESCRIBED + candidate, "group": DESCRIBED + candidate, "synthetic": True, "made_by": made_by}
    return Decision.model_validate({**fields, **marks, "candidates": fields["chosen"]})


def source_id(decision: Decision) -> str | None:
    """Return the id of the decision that a synthetic one was made from, if it names one."""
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


def synthesize(decision_set: DecisionSet, variants: int = 2, kind: str = "rules") -> DecisionSet:
    """Add paraphrases to the set. Each of `rules`, `recompute`, `swap` and `allocation` includes those before it."""
    if not 0 <= variants <= MAX_VARIANTS:
        raise TabAgentError(f"variants: expected 0 to {MAX_VARIANTS} for each decision, and got {variants}")
    real = real_of(decision_set)
    paths = text_paths(real)
    counts = allocate(real, variants) if kind == "allocation" and real else [variants] * len(real)

    def reword(index: int, path: FieldPath, text: Any) -> Any:
        if not isinstance(text, str):
            return text
        if kind in ("swap", "allocation"):
            text = swap_entities(text, index, keep=decision_set.column_of)
        return paraphrase(text, index) if path == ("request",) or _is_prose(text) else text

    def variant(source: Decision, index: int) -> Decision:
        context = source.context
        for path in paths:
            context = replaced(context, path, partial(reword, index, path))
        return copy_of(source, kind, context=context)

    drafts = (variant(source, index) for source, count in zip(real, counts, strict=True) for index in range(count))
    return extended(decision_set, drafts)


def allocate(decisions: Sequence[Decision], mean: int) -> list[int]:
    """Give each decision variants in proportion to 1/sqrt(f), where f counts its rarest right candidate."""
    right = list(map(best_ids, decisions))
    frequency = Counter(name for names in right for name in names)
    weights = [min((frequency[name] for name in names), default=len(right)) ** -0.5 for names in right]
    scale = mean / fmean(weights)
    return [min(max(round(scale * weight), 1), MAX_VARIANTS) for weight in weights]


def _is_prose(text: str) -> bool:
    """Tell prose from an id, a URL or a tool's JSON result, which a label in front would only break."""
    return len(text.split(maxsplit=1)) > 1 and not text.lstrip().startswith(("{", "["))


class _Wording(NamedTuple):
    task_label: str
    lead_in: str
    request_label: str
    closing_line: str


# One wording for each round of the rules, so that a fifth variant is not the first again.
_WORDINGS = (
    _Wording("To do:", "If you would be so kind:", "The user asks:", "That is all for now."),
    _Wording("Job:", "When you have a moment:", "From the user:", "Many thanks in advance."),
    _Wording("Assignment:", "I would be glad of a hand here:", "The user writes:", "Tell me how it goes."),
)
_RULE_COUNT = len(_Wording._fields)
_SENTENCE_GAP = re.compile(r"(?<=[.!?])\s+|\n+")


def paraphrase(text: str, index: int) -> str:
    """Return variant `index` of a text, from 0, by the paper's four rules. None replaces a word of the text."""
    if not text.strip():
        return text
    text = " ".join(text.split())
    round_number, rule = divmod(index % MAX_VARIANTS, _RULE_COUNT)
    wording = _WORDINGS[round_number]
    if rule == 0:
        return f"{wording.task_label} {text}"
    if rule == 1:
        first, *rest = _SENTENCE_GAP.split(text, maxsplit=1)
        return f"{rest[0]} {first}" if rest else f"{wording.lead_in} {text}"
    if rule == 2:
        return f"{wording.request_label} {text}"
    return f"{text} {wording.closing_line}"


_GIVEN = ("Amara", "Bruno", "Chloe", "Dmitri", "Elif", "Farid", "Greta", "Hiro", "Ines", "Jonas", "Kavya", "Luca")
_FAMILY = ("Adler", "Bianchi", "Costa", "Dubois", "Eriksen", "Fischer", "Gupta", "Haddad", "Ito", "Jansen", "Kowalski")
_NAME = r"[A-Z][a-z]{1,20}"
_ENTITY = re.compile(
    r"(?<![\w.+-])(?P<email>[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,8})"
    r"|(?P<payment>\b[a-z]{1,20}(?:_card)?_\d{5,20}\b)"
    r"|(?P<user>\b[a-z]{2,20}_[a-z]{2,20}_\d{2,4}\b)"
    rf"|(?P<name>(?<=[Mm]y name is ){_NAME}(?: {_NAME})?\b"
    rf"|(?:(?<=I am )|(?<=I['\u2019]m )|(?<=[Tt]his is )){_NAME} {_NAME}\b)"
    r"|(?P<booking>\b(?=[A-Z\d]{0,5}\d)(?=\d{0,5}[A-Z]{2}|[A-Z]\d{1,4}[A-Z]|\d[A-Z]\d{1,3}[A-Z])[A-Z\d]{6}\b)"
    r"|(?:\(\d{3}\) ?|\b\d{3}[ .-])\d{3}[ .-]\d{4}\b"  # A phone number.
    r"|[$€£] ?\d(?:[,.]?\d){0,12}"  # An amount.
    r"|(?<![\w.,])[A-Z]{0,3}\d{5,20}\b|\b[A-Z]\d{4}\b"  # An order or customer id, or a postcode.
)


def swap_entities(text: str, index: int, keep: Container[str] = ()) -> str:
    """Replace ids, contact details, amounts and names. For one `index`, an entity always becomes the same one."""
    return _ENTITY.sub(lambda found: found[0] if found[0] in keep else _other(found, index), text)


def _other(found: re.Match[str], index: int) -> str:
    entity, random = found[0], Random(f"{index} {found[0]}")
    names = [random.choice(_GIVEN), random.choice(_FAMILY)]
    match found.lastgroup:
        case "email":
            return f"{'.'.join(names).lower()}{random.randrange(100, 10_000)}@example.com"
        case "user":
            return f"{'_'.join(names).lower()}_{random.randrange(1000, 10_000)}"
        case "name":
            return " ".join(names[: len(entity.split())])
        case "booking":
            entity = re.sub("[A-Z]", lambda _: random.choice(ascii_uppercase), entity)
    # No zero, so that a number keeps its size and stays valid inside JSON.
    return re.sub(r"\d", lambda _: random.choice(digits[1:]), entity)


def cold_start(decision_set: DecisionSet) -> DecisionSet:
    """Add requests from every candidate's description. Picking the rare ones would use labels that may be held out."""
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
