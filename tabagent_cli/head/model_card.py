"""The page that tells a person what a saved head decides, and how well."""

import re

from tabagent_cli.base.errors import printable
from tabagent_cli.decisions import Kind
from tabagent_cli.head.computed import needs_operator
from tabagent_cli.head.head import Parts
from tabagent_cli.head.judgement import UNFAMILIAR_SHARE

SHOWN = 40
_JOBS = {
    Kind.RANKING: "ranks the candidates and gives a shortlist",
    Kind.MULTI_LABEL: "gives every candidate with a probability of 0.5 or more, and at least one",
    Kind.SINGLE_CLASS: "chooses one candidate",
    Kind.POLICY: "chooses the candidate with the highest expected reward",
}
_MEASURES = (
    ("first_choice_right", "First choice right", ".1%"),
    ("deferred", "Deferred", ".1%"),
    ("mean_answer_length", "Ids in an answer, mean", ".1f"),
    ("brier_score", "Brier score, summed over candidates", ".3f"),
)


def model_card(parts: Parts) -> str:
    from tabagent_cli.head.outcomes import MIN_GROUPS  # It needs scipy, which loading a head does without.

    quality, judge, settings = parts.quality, parts.judge, parts.settings
    unit = "group" if quality["groups"] >= MIN_GROUPS else "decision"
    knowledge = parts.knowledge
    reads = [
        f"{feature.operator}: {feature.source}" if needs_operator(feature) else feature.source
        for feature in (
            *knowledge.text_features,
            *knowledge.state_space.features,
            *(operator.feature for operator in knowledge.computed.of_pairs),
        )
    ]
    aim = f"wrong first choices to {settings.risk * 100:g}% of those it answers"
    thresholds = [
        f"It always defers, because no level of confidence kept {aim}."
        if judge.min_confidence > 1
        else f"It defers when its confidence is under {judge.min_confidence:.3f}, which is set to keep {aim}.",
        f"A request is unfamiliar, and deferred, when its familiarity is under {judge.min_familiarity:.3f}."
        f" {UNFAMILIAR_SHARE:.0%} of held-out training requests are.",
    ]
    if parts.kind is Kind.RANKING:
        thresholds.append(
            f"A shortlist has every id with a probability of {judge.min_shortlisted:.4f} or more, set so that it holds"
            f" all needed ids in {settings.coverage * 100:g}% of decisions, on average over groups."
        )
    # The earliest heads have no Brier score.
    measures = "\n".join(f"| {title} | {quality[key]:{style}} |" for key, title, style in _MEASURES if key in quality)
    rules = "\n".join(f"- {line}" for line in thresholds)
    return f"""\
# A {parts.kind} head

It {_JOBS[parts.kind]}. It learned from {quality["decisions"]:,.0f} decisions in {quality["groups"]:,.0f} groups,
with the `{settings.learner}` learner and the encoder {_code(settings.encoder)}.

- Candidates: {_listed(parts.candidates)}.
- Reads: {_listed(reads)}.
- History of calls: {"used" if knowledge.state_space.with_history else "only for which candidates were already used"}.
- Secrets and personal data in a request: {"masked first, as in training" if parts.masked else "not masked"}.

## Quality

| Measure | Value |
| --- | ---: |
{measures}

These are from training decisions, each scored with its own {unit} left out of the head's memory. The weights and
thresholds were fitted on the same decisions, so expect somewhat less. `tabagent eval` is the independent check.

## Thresholds

{rules}

## Limits

- It copies the choices or rewards in its training set, mistakes included.
- The thresholds are aims, and hold only for requests like those in training.
- A candidate that it never saw is ranked by its id and description alone.
- It is no access control: a candidate that it leaves out is not forbidden.
- It holds candidates, decision ids, hashes of words and embeddings. Keep it as private as its training set.
"""


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - SHOWN:,} more" if len(names) > SHOWN else ""
    return (", ".join(map(_code, names[:SHOWN])) or "nothing") + more


def _code(text: str) -> str:
    """A code span that no text can close."""
    text = printable(text[:120]).replace("\n", "\\n")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"
