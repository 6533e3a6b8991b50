"""The one tree of the methods' settings, which `--set` and configs change."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from pydantic import Field

from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.base.llm import LlmSettings
from tabagent_cli.base.reading import Settings, override_keys, with_overrides, with_value
from tabagent_cli.evaluation.baselines.settings import (
    CrossEncoderSettings,
    DsrSettings,
    FewShotSettings,
    LookupSettings,
    SlmSettings,
)
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.schema.card import Card, DiscoverySettings
from tabagent_cli.synth import SynthSettings


class MethodSettings(Settings):
    """The keys of a config that methods read."""

    head: HeadSettings = HeadSettings()
    card: Card | None = None
    """What `tabagent` and `tabagent-synth` read in every fold. By default, each field that varies."""
    discovery: DiscoverySettings = DiscoverySettings()
    synth: SynthSettings = SynthSettings()
    paper_card: Card | None = None
    """The card of the paper's recipe, where the paper gives one."""
    dsr: DsrSettings = DsrSettings()
    cross_encoder: CrossEncoderSettings = CrossEncoderSettings()
    slm: SlmSettings = SlmSettings()
    few_shot: FewShotSettings = FewShotSettings()
    llm: LlmSettings = LlmSettings()
    lookup: LookupSettings = LookupSettings()

    def overridden(self, overrides: Sequence[str]) -> Self:
        """Apply `--set` options."""
        return with_overrides(self, list(map(spelled_out, overrides)))

    def with_keywords(self, keywords: Mapping[str, Any]) -> Self:
        """Apply the keyword arguments of a Python call: whole branches first, and then single keys of the head."""
        refuse_unused(keywords, list(MethodSettings.model_fields), "settings:")
        settings = self
        for key in sorted(keywords, key=lambda key: key not in MethodSettings.model_fields):
            settings = with_value(settings, override_keys(spelled_out(key)), keywords[key], "settings")
        return settings


def spelled_out(override: str) -> str:
    """Put `head.` before a key of the head that is given alone, as in `risk=0.05`."""
    return f"head.{override.lstrip()}" if override_keys(override)[0] in HeadSettings.model_fields else override


def refuse_unused(overrides: Iterable[str], used: Sequence[str], given_by: str = "--set") -> None:
    """Refuse a `--set` option outside the `used` branches of the tree, since it would have no effect."""
    for override in overrides:
        if (branch := override_keys(spelled_out(override))[0]) not in used:
            known = [*used, *HeadSettings.model_fields] if "head" in used else used
            cause = f"unknown key {branch!r}{suggestion(branch, known)}"
            if branch in MethodSettings.model_fields:
                cause = (
                    f"has no effect here; the settings that are read with these options: {', '.join(used) or 'none'}"
                )
            raise TabAgentError(f"{given_by} {override.partition('=')[0]}: {cause}")


class View(Settings):
    """The request and one text per candidate, each perhaps cut; no other field, attribute or history."""

    request_chars: int | None = Field(default=None, ge=1)
    candidate: str | None = "description"
    """The candidate's field that serves as its description. None leaves only its name."""
    candidate_chars: int | None = Field(default=None, ge=1)

    def __str__(self) -> str:
        text = _cut(self.candidate, self.candidate_chars) if self.candidate else "names only"
        return f"{_cut('request', self.request_chars)}, {text}"


def _cut(name: str, chars: int | None) -> str:
    return f"{name} cut at {chars}" if chars else name
