"""What a user may choose about synthesis.

The paper's four paraphrase rules. None replaces a word, so none can change what a text asks for.
"""

import re
from typing import Literal, NamedTuple

from pydantic import Field

from tabagent_cli.base.llm_settings import LlmSettings
from tabagent_cli.base.reading import Settings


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
_SENTENCE_GAP = re.compile(r"(?<=[.!?]) ")

MAX_VARIANTS = _RULE_COUNT * len(_WORDINGS)


def paraphrase(text: str, index: int) -> str:
    """Variant number `index` of a text, counted from 0. A blank text stays as it is."""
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


SynthKind = Literal["none", "rules", "recompute", "swap", "allocation", "llm", "cold-start", "name-dropout", "auto"]


class SynthSettings(Settings):
    kind: SynthKind = "rules"
    variants: int = Field(default=2, ge=1, le=MAX_VARIANTS)
    """Paraphrases of each real decision; with allocation, their mean."""
    rows: int = Field(default=10, ge=1, le=50)
    """Decisions to ask an LLM for, for each candidate."""


class Synthesis(Settings):
    """The keys of a config that synthesis reads."""

    synth: SynthSettings = SynthSettings()
    llm: LlmSettings = LlmSettings()
