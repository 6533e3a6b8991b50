"""A card: the features of a head, as data that a person can review. Also the settings for discovering one."""

from functools import cached_property
from typing import Any, Literal

import jmespath
from jmespath.exceptions import JMESPathError, JMESPathTypeError
from jmespath.parser import ParsedResult
from pydantic import Field, field_validator

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.reading import Settings

Family = Literal["schema", "state", "dependency"]
ValueType = Literal["text", "number", "category"]

DEFAULT_AGAINST = "[id_words, description]"
READ_NO_SOURCE = {"prior", "prior-rank", "co-usage", "precedence", "times-used", "mean-cost"}
"""The operators that ignore a feature's `source`."""
MAX_TEXT_FIELDS = 6
"""A head reads this many of a card's texts."""


class Feature(Settings):
    """One input of a head: a value that `source` picks, and the operator that encodes it."""

    name: str
    family: Family
    type: ValueType
    operator: str
    source: str = "@"
    """A JMESPath expression over `{context, history}`; in the schema family, over the candidate."""
    against: str = DEFAULT_AGAINST
    """For an operator that compares the source with a candidate: a JMESPath expression over the candidate."""
    reason: str = ""

    @field_validator("source", "against")
    @classmethod
    def _compiles(cls, source: str) -> str:
        try:
            jmespath.compile(source)
        except (JMESPathError, RecursionError):
            raise ValueError(f"{source!r:.200} is not a JMESPath expression, such as context.request") from None
        return source

    @cached_property
    def _expression(self) -> ParsedResult:
        return jmespath.compile(self.source)

    @cached_property
    def _context_key(self) -> str | None:
        """The field that the source names, if that is all it does. A lookup is ten times as fast as JMESPath."""
        root, _, key = self.source.partition(".")
        return key if root == "context" and key.isidentifier() else None

    def read(self, record: dict[str, Any]) -> Any:
        """Return the source's value in a decision's `{context, history}`, or in a candidate."""
        if self._context_key and isinstance(context := record.get("context"), dict):
            return context.get(self._context_key)
        return self._search(self._expression, record)

    def read_against(self, candidate: dict[str, Any]) -> Any:
        return self._search(jmespath.compile(self.against), candidate)

    def _search(self, expression: ParsedResult, value: dict[str, Any]) -> Any:
        try:
            return expression.search(value)
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            # The message of a type error quotes the value, which is somebody's text.
            mistyped = isinstance(error, JMESPathTypeError | TypeError)
            cause = "it meets a value of a type that it cannot take" if mistyped else error
            raise self.error(f"{expression.expression!r:.200} fails: {cause}") from None

    def error(self, cause: str) -> TabAgentError:
        return TabAgentError(f"card feature {self.name!r}: {cause}")


def is_text_field(feature: Feature) -> bool:
    """Tell whether the feature is one of the texts of a decision, and not of a candidate."""
    return feature.operator == "text" and feature.family != "schema"


class Card(Settings):
    version: Literal[1] = 1
    features: tuple[Feature, ...]


class DiscoverySettings(Settings):
    sample: int = Field(default=1500, ge=50, le=5000)
    """The most decisions that features are tried on."""
    points: int = Field(default=20, ge=1, le=200)
    """The decisions that an LLM is shown."""
