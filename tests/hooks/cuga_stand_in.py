"""Stand-ins for the types of cuga 0.4.3, which cannot be installed beside our LangChain.

scripts/check_cuga.py runs the hook in the real package.
"""

from dataclasses import dataclass, field
from types import SimpleNamespace

CugaAgent = SimpleNamespace


@dataclass
class Shortlister:
    strategy: str | None = None
    instance: object = None
    threshold: int | None = None
    max_results: int | None = None


@dataclass
class ShortlistCandidate:
    name: str
    score: float = 0.0
    reasoning: str = ""


@dataclass
class ShortlistRequest:
    query: str
    tools: list
    apps: list
    task_context: str | None = None
    top_k: int | None = None
    max_results: int | None = None


@dataclass
class ShortlistResult:
    candidates: list = field(default_factory=list)
    notes: list = field(default_factory=list)


class ShortlisterUnavailableError(RuntimeError):
    pass
