"""The two heads with synthesis inside `fit`, and the inner cross-validation by which `auto` picks a kind."""

from collections.abc import Callable, Sequence
from functools import partial

from tabagent_cli.base.cache import fingerprint
from tabagent_cli.base.encoders import E5
from tabagent_cli.base.llm import LlmSettings
from tabagent_cli.decisions import DecisionSet, Kind, Method, set_checksum
from tabagent_cli.evaluation.baselines.paper_recipe import PaperRecipe
from tabagent_cli.evaluation.comparison import Comparison, cross_validate
from tabagent_cli.evaluation.cross_validation import FoldSettings
from tabagent_cli.evaluation.methods import MethodSettings
from tabagent_cli.evaluation.metrics import DEFAULT_METRICS
from tabagent_cli.evaluation.wrappers import WithTrainingData, plain_head
from tabagent_cli.head.head import Head
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.head.training import train_head
from tabagent_cli.schema.card import Card
from tabagent_cli.synth import SynthKind, SynthSettings, with_synthesis

INNER_FOLDS = FoldSettings(count=4, pinned=False)
MIN_GROUPS = 8
MOST_TO_PARAPHRASE = 1500
"""Past this many decisions, trying paraphrases takes minutes, and no set has shown a gain from them."""
PAPER_KINDS: tuple[SynthKind, ...] = ("none", "rules", "recompute", "swap", "allocation")

_paper_choices: dict[str, SynthKind] = {}
"""By training set and settings. The choice takes twenty fits, so the seeds of a fold share it."""


class Synthesis:
    """Adds synthetic decisions to a training set. Afterwards `kind` says which kind it used."""

    def __init__(self, synth: SynthSettings, llm: LlmSettings, choose: Callable[[DecisionSet], SynthKind]) -> None:
        self._synth, self._llm, self._choose = synth, llm, choose

    def __call__(self, train: DecisionSet) -> DecisionSet:
        self.kind = self._choose(train) if self._synth.kind == "auto" else self._synth.kind
        return _synthesized(self._synth, self._llm, self.kind, train)


def head_with_synthesis(
    head: HeadSettings, card: Card | None, synth: SynthSettings, llm: LlmSettings, seed: int
) -> WithTrainingData:
    synthesis = Synthesis(synth, llm, partial(_kind_with_a_clear_gain, plain_head(head, card, seed), synth, llm))
    return WithTrainingData(plain_head(head, card, seed), synthesis, note=f", synthesis: {synth.kind}")


def train_with_synthesis(decisions: DecisionSet, card: Card | None, settings: MethodSettings) -> tuple[Head, SynthKind]:
    """Return a head, and the kind of synthesis that it was trained with."""
    head, synth, llm = settings.head, settings.synth, settings.llm
    synthesis = Synthesis(synth, llm, partial(_kind_with_a_clear_gain, plain_head(head, card, head.seed), synth, llm))
    return train_head(synthesis(decisions), head, card), synthesis.kind


def plain_recipe(card: Card | None, seed: int, encoder: str = E5) -> PaperRecipe:
    return PaperRecipe(seed, encoder, card)


def recipe_with_synthesis(
    card: Card | None, synth: SynthSettings, llm: LlmSettings, seed: int, encoder: str = E5
) -> WithTrainingData:
    synthesis = Synthesis(synth, llm, partial(_papers_kind, card, encoder, synth, llm))
    return WithTrainingData(plain_recipe(card, seed, encoder), synthesis)


def _kind_with_a_clear_gain(head: Method, synth: SynthSettings, llm: LlmSettings, train: DecisionSet) -> SynthKind:
    """Pick the best kind among those whose paired lead over no synthesis lies above zero."""
    kinds: list[SynthKind] = ["none"]
    if len(train.decisions) <= MOST_TO_PARAPHRASE:
        kinds += ["rules", "allocation"]
    if train.kind is not Kind.POLICY:
        kinds += ["cold-start"]
    if not (compared := _compared(head, synth, llm, train, kinds)):
        return "none"
    shown = [kind for kind in kinds if compared.lead(kind, "none").is_above(0)]
    return max(shown, key=lambda kind: compared.estimate(kind).value, default="none")


def _papers_kind(
    card: Card | None, encoder: str, synth: SynthSettings, llm: LlmSettings, train: DecisionSet
) -> SynthKind:
    """Pick as the paper does for τ²: the best of five kinds, and the earlier on a tie."""
    if (key := fingerprint(set_checksum(train), train.kind, synth, card, encoder)) not in _paper_choices:
        compared = _compared(plain_recipe(card, 0, encoder), synth, llm, train, PAPER_KINDS)
        _paper_choices[key] = max(PAPER_KINDS, key=lambda kind: compared.estimate(kind).value) if compared else "none"
    return _paper_choices[key]


def _compared(
    method: Method, synth: SynthSettings, llm: LlmSettings, train: DecisionSet, kinds: Sequence[SynthKind]
) -> Comparison | None:
    """Cross-validate the method with each kind inside the training set, unless there is too little to compare."""
    if len(kinds) < 2 or len({decision.group for decision in train.scored}) < MIN_GROUPS:
        return None
    methods = {str(kind): WithTrainingData(method, partial(_synthesized, synth, llm, kind)) for kind in kinds}
    return cross_validate(train, methods, INNER_FOLDS, DEFAULT_METRICS[train.kind][:1])


def _synthesized(synth: SynthSettings, llm: LlmSettings, kind: SynthKind, train: DecisionSet) -> DecisionSet:
    return with_synthesis(train, synth.model_copy(update={"kind": kind}), llm)
