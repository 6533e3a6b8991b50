"""What a config may choose about the baselines. Light to import, since every config is checked against it."""

import re
from typing import Annotated

import jmespath
from jmespath.exceptions import JMESPathError
from pydantic import Field, field_validator

from tabagent_cli.base.encoders import E5
from tabagent_cli.base.reading import Settings

Count = Annotated[int, Field(ge=1)]
TokenLimit = Annotated[int, Field(ge=32)]
ModelName = Annotated[str, Field(min_length=1)]
"""A name on the Hugging Face hub, or a folder."""


class TuningSettings(Settings):
    model: ModelName
    epochs: Count = 3
    batch_size: Count = 32
    learning_rate: float = Field(default=2e-4, gt=0)
    max_tokens: TokenLimit = 512


class DsrSettings(TuningSettings):
    model: ModelName = E5
    variants: int = Field(default=2, ge=1, le=12)
    """Paraphrases of each training decision, in the methods that end in `-synth`."""


class CrossEncoderSettings(TuningSettings):
    model: ModelName = "cross-encoder/ms-marco-MiniLM-L6-v2"
    negatives: Count = 15
    """Wrong candidates to draw for each decision in each epoch."""


class SlmSettings(TuningSettings):
    model: ModelName = "Qwen/Qwen2.5-1.5B-Instruct"
    batch_size: Count = 1
    max_tokens: TokenLimit = 8192


class FewShotSettings(Settings):
    examples: int = Field(default=2, ge=0)
    """For a single-class decision, this many of each class."""
    per_candidate: bool = False
    """Ask yes or no about each candidate, with no examples, as the paper does for page elements."""


class LookupSettings(Settings):
    source: str = "context.target"
    """A JMESPath expression over `context` and `history`."""
    pattern: str | None = r"^\s*\[([^\]]*)\]"
    """The key is this regex's groups, or its whole match if it has none. Null takes the whole value."""

    @field_validator("source")
    @classmethod
    def _is_jmespath(cls, source: str) -> str:
        try:
            jmespath.compile(source)
        except JMESPathError:
            raise ValueError(f"{source!r} is not a JMESPath expression") from None
        return source

    @field_validator("pattern")
    @classmethod
    def _is_regex(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"{pattern!r} is not a regular expression ({error})") from None
        return pattern
