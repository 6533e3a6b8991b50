"""The two heads with synthesis inside `fit`, and the inner validation by which `auto` picks a kind."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

from tabagent_cli.decisions import DecisionSet, Kind, Method, set_checksum
from tabagent_cli.evaluation.baselines.paper_recipe import PaperRecipe
from tabagent_cli.evaluation.config import BootstrapSettings, FoldSettings
from tabagent_cli.evaluation.methods import MethodSettings
from tabagent_cli.evaluation.metrics import DEFAULT_METRICS, metric_named
from tabagent_cli.evaluation.runner import CrossValidation, fold_of_groups, is_scored
from tabagent_cli.evaluation.statistics import Estimate, bootstrap
from tabagent_cli.head.head import Head
from tabagent_cli.head.training import HeadMethod
from tabagent_cli.schema.card import Card
from tabagent_cli.synth import with_synthesis
from tabagent_cli.synth.settings import SynthKind

INNER_FOLDS = FoldSettings(count=4, pinned=False)
MIN_GROUPS = 8
MOST_TO_PARAPHRASE = 1500
"""Past this many decisions, trying paraphrases takes minutes, and no set has shown a gain from them."""
PAPER_KINDS: tuple[SynthKind, ...] = ("none", "rules", "recompute", "swap", "allocation")

_paper_choices: dict[str, SynthKind] = {}
"""By training set and settings. The choice takes twenty fits, so the seeds of a fold share it."""


class HeadWithSynthesis(HeadMethod):
    """`auto` takes the kind with the best gain among those whose paired interval lies above zero."""

    def __init__(self, settings: MethodSettings, seed: int) -> None:
        super().__init__(settings.head.model_copy(update={"seed": seed}), settings.card)
        self._all = settings

    @property
    def model(self) -> str:
        return f"{super().model}, synthesis: {self._all.synth.kind}"

    def fit(self, train: DecisionSet) -> Self:
        self.kind = self._choose(train) if self._all.synth.kind == "auto" else self._all.synth.kind
        return super().fit(with_synthesis(train, _using(self._all, self.kind).synth, self._all.llm))

    def _choose(self, train: DecisionSet) -> SynthKind:
        kinds: list[SynthKind] = ["none"]
        if len(train.decisions) <= MOST_TO_PARAPHRASE:
            kinds += ["rules", "allocation"]
        if train.kind is not Kind.POLICY:
            kinds += ["cold-start"]
        scores = _validated(train, kinds, lambda kind: HeadWithSynthesis(_using(self._all, kind), self.settings.seed))
        gains = {kind: score.minus(scores["none"]).interval("percentile") for kind, score in scores.items()}
        shown = [kind for kind, gain in gains.items() if gain and gain[0] > 0]
        return max(shown, key=lambda kind: scores[kind].value, default="none")


class RecipeWithSynthesis(PaperRecipe):
    """`auto` is the paper's choice for τ²: the best of five kinds, and the earlier on a tie."""

    def __init__(self, settings: MethodSettings, seed: int, encoder: str | None = None) -> None:
        super().__init__(seed, encoder, card=settings.paper_card)
        self._all = settings

    def fit(self, train: DecisionSet) -> Self:
        self.kind = self._choose(train) if self._all.synth.kind == "auto" else self._all.synth.kind
        return super().fit(with_synthesis(train, _using(self._all, self.kind).synth, self._all.llm))

    def _choose(self, train: DecisionSet) -> SynthKind:
        key = repr((set_checksum(train), train.kind, self._all.synth, self._all.paper_card, self.encoder))
        if key not in _paper_choices:
            scores = _validated(
                train, PAPER_KINDS, lambda kind: RecipeWithSynthesis(_using(self._all, kind), 0, self.encoder)
            )
            _paper_choices[key] = max(scores, key=lambda kind: scores[kind].value, default="none")
        return _paper_choices[key]


def train_with_synthesis(decisions: DecisionSet, card: Card | None, settings: MethodSettings) -> tuple[Head, SynthKind]:
    """The head, and the kind of synthesis that it was trained with."""
    method = HeadWithSynthesis(settings.model_copy(update={"card": card}), settings.head.seed).fit(decisions)
    return method.head, method.kind


def _using(settings: MethodSettings, kind: SynthKind) -> MethodSettings:
    return settings.model_copy(update={"synth": settings.synth.model_copy(update={"kind": kind})})


def _validated(
    train: DecisionSet, kinds: Sequence[SynthKind], make: Callable[[SynthKind], Method]
) -> dict[SynthKind, Estimate]:
    """Each kind's main metric on the real decisions of inner grouped folds. Empty if there is nothing to compare."""
    if len(kinds) < 2 or len({decision.group for decision in filter(is_scored, train.decisions)}) < MIN_GROUPS:
        return {}
    name = DEFAULT_METRICS[train.kind][0]
    metric = metric_named(name, train.kind)
    validation = CrossValidation(train, fold_of_groups(train, INNER_FOLDS), {name: metric})
    measures = {kind: validation.run([partial(make, kind)]) for kind in kinds}
    columns = {kind: (metric, [by_id[each.id][name] for each in validation.scored]) for kind, by_id in measures.items()}
    return bootstrap(columns, [each.group for each in validation.scored], BootstrapSettings())
