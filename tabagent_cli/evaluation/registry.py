"""The methods that have a name. Each is imported when it is first made, so that `--help` can read this file."""

from __future__ import annotations

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from tabagent_cli.decisions import Method
    from tabagent_cli.evaluation.methods import MethodSettings

ORACLE = "oracle"
"""A bound and not a method: the runner ranks by the held-out labels themselves."""


@dataclass(frozen=True)
class Entry:
    target: str
    """The class or function that makes the method, as `module:name` inside this package."""
    cost: Literal["cheap", "trees", "neural"]
    reads: tuple[str, ...] = ()
    """The keys of `MethodSettings` that are its first arguments. `--set` refuses a key that no running method reads."""
    seeded: bool = False
    """Whether the seed is its next argument, and it is fitted once for each seed."""
    options: tuple[Any, ...] = ()
    """Its last arguments."""

    def arguments(self, settings: MethodSettings, seed: int) -> tuple[Any, ...]:
        return *(getattr(settings, key) for key in self.reads), *([seed] if self.seeded else []), *self.options

    def identity(self, settings: MethodSettings, seed: int) -> tuple[Any, ...]:
        """Return what decides a fit of this method, for its cache key."""
        return self.target, self.arguments(settings, seed)

    def make(self, settings: MethodSettings, seed: int) -> Method:
        return resolve_name(f"{__package__}.{self.target}")(*self.arguments(settings, seed))


def _tuned_dsr(masked: bool, synth: bool) -> Entry:
    return Entry(
        "baselines.tuned_encoders:TunedDenseRetrieval", "neural", ("dsr",), seeded=True, options=(masked, synth)
    )


METHODS = {
    "tabagent": Entry("wrappers:plain_head", "cheap", ("head", "card"), seeded=True),
    "tabagent-static": Entry("wrappers:static_head", "cheap", ("head", "card"), seeded=True),
    "tabagent-discovered": Entry("wrappers:head_with_measured_card", "trees", ("head", "discovery"), seeded=True),
    "tabagent-llm-card": Entry("wrappers:head_with_llm_card", "neural", ("head", "discovery", "llm"), seeded=True),
    "tabagent-synth": Entry("synthesis:head_with_synthesis", "trees", ("head", "card", "synth", "llm"), seeded=True),
    "tabagent-paper": Entry("synthesis:plain_recipe", "trees", ("paper_card",), seeded=True),
    "tabagent-paper-static": Entry(
        "synthesis:plain_recipe", "trees", ("paper_card",), seeded=True, options=("static",)
    ),
    "tabagent-paper-synth": Entry(
        "synthesis:recipe_with_synthesis", "trees", ("paper_card", "synth", "llm"), seeded=True
    ),
    "bm25": Entry("baselines.simple:Bm25", "cheap"),
    "popularity": Entry("baselines.simple:Popularity", "cheap"),
    "best-fixed": Entry("baselines.simple:Popularity", "cheap"),
    "chance": Entry("baselines.simple:Chance", "cheap"),
    "tag-lookup": Entry("baselines.simple:TagLookup", "cheap", ("lookup",)),
    "minilm-lr": Entry("baselines.embedding:EmbeddingClassifier", "trees"),
    "dsr-zs": Entry("baselines.embedding:DenseRetrieval", "trees", ("dsr",)),
    "dsr-ft": _tuned_dsr(masked=False, synth=False),
    "dsr-ft-synth": _tuned_dsr(masked=False, synth=True),
    "dsr-ft-masked": _tuned_dsr(masked=True, synth=False),
    "dsr-ft-masked-synth": _tuned_dsr(masked=True, synth=True),
    "cross-encoder": Entry("baselines.tuned_encoders:CrossEncoder", "neural", ("cross_encoder",), seeded=True),
    "few-shot": Entry("baselines.language_models:FewShot", "neural", ("few_shot", "llm"), seeded=True),
    "ft-slm": Entry("baselines.language_models:TunedSlm", "neural", ("slm",), seeded=True),
}
METHOD_NAMES = (*METHODS, ORACLE)
