"""The replies that each stage asks for. What is too long is cut here, which is cheaper than asking again."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, Field

from tabagent_cli.errors import printable
from tabagent_cli.masking import mask_start
from tabagent_cli.schema.card import Family, ValueType
from tabagent_cli.schema.operators import OPERATORS
from tabagent_cli.schema.words import id_words

PER_POINT = 8
MAX_JUDGED = 40
MAX_NAME = 40
MAX_EXPRESSION = 200
MAX_REMARK = 200

Item = TypeVar("Item")


def _name(text: str) -> str:
    return id_words(mask_start(text, MAX_NAME)).replace(" ", "_")[:MAX_NAME] or "unnamed"


def remark(text: str) -> str:
    return " ".join(printable(mask_start(text, MAX_REMARK)).split())


def _hint(**keywords: Any) -> Any:
    """Guides a server that constrains its decoding, and refuses nothing."""
    return Field(json_schema_extra=keywords)


Name = Annotated[str, _hint(maxLength=MAX_NAME), AfterValidator(_name)]
Remark = Annotated[str, _hint(maxLength=MAX_REMARK), AfterValidator(remark)]
Expression = Annotated[str, _hint(maxLength=MAX_EXPRESSION)]
Word = Annotated[str, AfterValidator(lambda text: remark(text).lower())]
Grade = Literal[1, 2, 3, 4, 5]
Few = Annotated[list[Item], _hint(maxItems=PER_POINT), AfterValidator(lambda items: items[:PER_POINT])]
Many = Annotated[list[Item], _hint(maxItems=MAX_JUDGED)]


class Plan(BaseModel):
    name: Name
    family: Family
    type: ValueType
    source: Remark
    computation: Remark
    reason: Remark


class Analysis(BaseModel):
    features: Few[Plan]


class Entry(BaseModel):
    name: Name
    family: Family
    operator: str = Field(json_schema_extra=lambda schema: schema.update(enum=list[Any](OPERATORS)))
    source: Expression = "@"
    against: Expression | None = None
    reason: Remark = ""


class Extraction(BaseModel):
    features: Few[Entry]


class Check(BaseModel):
    name: Name
    reason: Remark
    verdict: Annotated[Word, _hint(enum=["valid", "invented field", "differs from plan"])]


class Validation(BaseModel):
    features: Few[Check]


class Removal(BaseModel):
    name: Name
    reason: Remark


class Aggregation(BaseModel):
    remove: Many[Removal]


class Opinion(BaseModel):
    name: Name
    reason: Remark
    score: Grade
    confidence: Grade


class Judgement(BaseModel):
    features: Many[Opinion]


class Ruling(BaseModel):
    name: Name
    reason: Remark
    score: Grade
    verdict: Annotated[Word, _hint(enum=["accept", "conditional", "reject"])]


class MetaJudgement(BaseModel):
    features: Many[Ruling]
