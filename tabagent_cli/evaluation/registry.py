"""The registry of methods. Each is imported when it is first made, so that `--help` can read this file."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from tabagent_cli.decisions import Method
    from tabagent_cli.evaluation.methods import MethodSettings

ORACLE = "oracle"
"""A bound and not a method: the runner ranks by the held-out labels themselves."""

Cost = Literal["cheap", "trees", "neural"]


@dataclass(frozen=True)
class Entry:
    target: str
    """The method's class, as `module:Class` inside this package."""
    cost: Cost
    arguments: Callable[[MethodSettings, int], tuple[Any, ...]] = lambda settings, seed: ()
    seeded: bool = False

    def make(self, settings: MethodSettings, seed: int) -> Method:
        return resolve_name(f"tabagent_cli.{self.target}")(*self.arguments(settings, seed))


def _seeded(target: str, cost: Cost, arguments: Callable[[MethodSettings, int], tuple[Any, ...]]) -> Entry:
    return Entry(target, cost, arguments, seeded=True)


def _tuned_dsr(masked: bool, synth: bool) -> Entry:
    return _seeded(
        "evaluation.baselines.torch_models:TunedDenseRetrieval", "neural", lambda s, seed: (s.dsr, seed, masked, synth)
    )


METHODS = {
    "tabagent": _seeded(
        "head.training:HeadMethod", "cheap", lambda s, seed: (s.head.model_copy(update={"seed": seed}), s.card)
    ),
    "tabagent-discovered": _seeded("evaluation.card_methods:MeasuredCard", "trees", lambda s, seed: (s, seed)),
    "tabagent-llm-card": _seeded("evaluation.card_methods:LlmCard", "neural", lambda s, seed: (s, seed)),
    "tabagent-synth": _seeded("evaluation.synthesis:HeadWithSynthesis", "trees", lambda s, seed: (s, seed)),
    "tabagent-paper": _seeded(
        "evaluation.baselines.paper_recipe:PaperRecipe", "trees", lambda s, seed: (seed, None, s.paper_card)
    ),
    "tabagent-paper-synth": _seeded("evaluation.synthesis:RecipeWithSynthesis", "trees", lambda s, seed: (s, seed)),
    "bm25": Entry("evaluation.baselines.simple:Bm25", "cheap"),
    "popularity": Entry("evaluation.baselines.simple:Popularity", "cheap"),
    "best-fixed": Entry("evaluation.baselines.simple:Popularity", "cheap"),
    "chance": Entry("evaluation.baselines.simple:Chance", "cheap"),
    "tag-lookup": Entry("evaluation.baselines.simple:TagLookup", "cheap", lambda s, seed: (s.lookup,)),
    "minilm-lr": Entry("evaluation.baselines.embedding:EmbeddingClassifier", "trees"),
    "dsr-zs": Entry("evaluation.baselines.embedding:DenseRetrieval", "neural", lambda s, seed: (s.dsr,)),
    "dsr-ft": _tuned_dsr(masked=False, synth=False),
    "dsr-ft-synth": _tuned_dsr(masked=False, synth=True),
    "dsr-ft-masked": _tuned_dsr(masked=True, synth=False),
    "dsr-ft-masked-synth": _tuned_dsr(masked=True, synth=True),
    "cross-encoder": _seeded(
        "evaluation.baselines.torch_models:CrossEncoder", "neural", lambda s, seed: (s.cross_encoder, seed)
    ),
    "few-shot": _seeded(
        "evaluation.baselines.language_models:FewShot", "neural", lambda s, seed: (s.few_shot, s.llm, seed)
    ),
    "ft-slm": _seeded("evaluation.baselines.language_models:TunedSlm", "neural", lambda s, seed: (s.slm, seed)),
}
METHOD_NAMES = (*METHODS, ORACLE)
