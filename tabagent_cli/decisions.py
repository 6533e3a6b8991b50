"""Decisions, their candidates and the sets that hold them, and the contract of a method that scores them."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Protocol, Self

import numpy as np
import orjson
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.base.folders import MANIFEST, FolderFormat, current_file
from tabagent_cli.base.reading import check_nesting, read_json, read_json_lines, validate

Name = Annotated[str, Field(min_length=1)]


class Query(NamedTuple):
    """All that a method sees when it scores: no label, no group, no id."""

    context: dict[str, Any]
    history: Sequence[str] = ()
    candidates: Sequence[str] | None = None
    """The ids on offer. None offers the whole catalog."""


class _Record(BaseModel):
    """One line of a decision set. Further keys are kept in `model_extra`."""

    model_config = ConfigDict(
        frozen=True, extra="allow", coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _tidy_keys(cls, given: Any) -> Any:
        """Null means absent, and `Candidates` is `candidates`, not a further key that would silently go unread."""
        if not isinstance(given, dict):
            return given
        check_nesting(given)
        fields, tidy = cls.model_fields, {}
        for key, value in given.items():
            folded = key.strip().lower()
            if folded not in fields:
                tidy[key] = value
            elif folded in tidy:
                raise ValueError(f"the key {folded!r} is there twice, spelled in two ways")
            elif value is not None:
                tidy[folded] = value
        return tidy


class Candidate(_Record):
    id: Name
    description: str = ""


class Decision(_Record):
    id: Name
    group: Name
    context: dict[str, Any]
    history: tuple[str, ...] = ()
    candidates: tuple[str, ...] | None = None
    chosen: tuple[str, ...] | None = None
    rewards: dict[str, float] | None = None
    costs: dict[str, float] | None = None
    fold: Annotated[int, Field(ge=0)] | None = None
    slice: str | None = None
    synthetic: bool = False
    """Made by synthesis: it trains, and is never scored."""
    run: str | None = None
    """The conversation or attempt that it was made in. Read it as `run_id`."""

    @field_validator("run", mode="before")
    @classmethod
    def _any_run_is_a_name(cls, run: Any) -> Any:
        # Older sets could hold anything under this key.
        return run if isinstance(run, str) else orjson.dumps(run).decode()

    @field_validator("context", mode="before")
    @classmethod
    def _text_is_a_request(cls, context: Any) -> Any:
        return {"request": context} if isinstance(context, str) else context

    @field_validator("chosen", mode="before")
    @classmethod
    def _one_id_is_a_list(cls, chosen: Any) -> Any:
        return [chosen] if isinstance(chosen, str | int | float) else chosen

    @field_validator("candidates", "chosen")
    @classmethod
    def _as_sorted_set(cls, ids: tuple[str, ...]) -> tuple[str, ...]:
        # The order in which a file lists ids must not reach a method: it often gives the answer away.
        return tuple(sorted(set(ids)))

    @model_validator(mode="after")
    def _has_one_outcome(self) -> Self:
        if (self.chosen is None) == (self.rewards is None):
            raise ValueError("a decision needs either 'chosen' or 'rewards', and not both")
        if self.costs is not None and self.costs.keys() != (self.rewards or {}).keys():
            raise ValueError("'costs' must name the same ids as 'rewards'")
        if self.candidates == ():
            raise ValueError("'candidates' is empty; leave it out to offer every candidate")
        return self

    @property
    def run_id(self) -> str:
        """What the decisions of one run share: `run`, or else the part of the id before its last slash."""
        return self.run or self.id.rpartition("/")[0] or self.id

    @property
    def query(self) -> Query:
        return Query(self.context, self.history, self.candidates)

    @property
    def labels(self) -> dict[str, float]:
        """The sparse outcome: 1 for each chosen id, or each id's reward."""
        return dict.fromkeys(self.chosen or (), 1.0) if self.rewards is None else self.rewards


class Kind(StrEnum):
    RANKING = "ranking"
    MULTI_LABEL = "multi-label"
    SINGLE_CLASS = "single-class"
    POLICY = "policy"


def kind_named(name: str | None) -> Kind | None:
    if name is not None and name not in list(Kind):
        raise TabAgentError(f"unknown kind {name!r}{suggestion(name, map(str, Kind))}")
    return None if name is None else Kind(name)


@dataclass(frozen=True)
class DecisionSet:
    """Make one with `build`, which checks the records and sorts them so that input order changes no result."""

    candidates: tuple[Candidate, ...]
    decisions: tuple[Decision, ...]
    kind: Kind
    masked: bool = False
    """Whether secrets were masked in the contexts. A head trained on such a set masks what it is asked, too."""
    decision: str | None = None
    """The `--decision` with which `extract` made it, if that is known."""

    @classmethod
    def build(
        cls,
        candidates: Iterable[Candidate],
        decisions: Sequence[Decision],
        kind: Kind | None = None,
        places: Sequence[str] | None = None,
        may_be_empty: bool = False,
    ) -> Self:
        """`places` says where each decision came from, for error messages."""
        catalog = {candidate.id: candidate for candidate in sorted(candidates, key=attrgetter("id"))}
        if not decisions and not may_be_empty:
            raise TabAgentError("there are no decisions")
        kind = kind or (Kind.POLICY if decisions and decisions[0].rewards is not None else Kind.RANKING)
        seen: set[str] = set()
        for number, decision in enumerate(decisions):
            fault = f"the id {decision.id!r} is used twice" if decision.id in seen else None
            if fault := fault or next(_faults(decision, catalog, kind), None):
                raise TabAgentError(f"{places[number] if places else f'decision {decision.id!r}'}: {fault}")
            seen.add(decision.id)
        return cls(tuple(catalog.values()), tuple(sorted(decisions, key=attrgetter("id"))), kind)

    @cached_property
    def ids(self) -> tuple[str, ...]:
        return tuple(candidate.id for candidate in self.candidates)

    @cached_property
    def column_of(self) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.ids)}

    def columns(self, ids: Sequence[str] | None) -> NDArray[np.int_]:
        """Give the places of ids in the catalog. None stands for all of them."""
        return np.arange(len(self.ids)) if ids is None else np.array([self.column_of[name] for name in ids], int)

    def has_choice(self, decision: Decision) -> bool:
        """Tell whether several candidates are on offer. With one, every method is right."""
        return len(self.offered(decision)) > 1

    def is_scored(self, decision: Decision) -> bool:
        """Tell whether the decision counts in a figure: it is real, has a right answer, and offers a choice."""
        return bool(decision.labels) and not decision.synthetic and self.has_choice(decision)

    @cached_property
    def scored(self) -> tuple[Decision, ...]:
        """The decisions that count in a figure. The others only train."""
        return tuple(filter(self.is_scored, self.decisions))

    def offered(self, decision: Decision | Query) -> Sequence[str]:
        return decision.candidates or self.ids

    def as_kind(self, kind: Kind) -> Self:
        """Check that the decisions fit another kind, and give them as a set of that kind."""
        if kind is self.kind:
            return self
        self.build(self.candidates, self.decisions, kind)
        return replace(self, kind=kind)

    def save(self, folder: str | os.PathLike[str]) -> None:
        write_set(self, Path(folder))

    def with_decisions(self, decisions: Iterable[Decision]) -> Self:
        """Give the same catalog with decisions that are known to fit it, such as a training fold."""
        return replace(self, decisions=tuple(decisions))


def inner_folds(groups: NDArray, count: int = 3) -> list[NDArray[np.bool_]]:
    """Mark the rows that each fold inside a fit holds out. Fewer groups make fewer folds, and a single group none."""
    fold_of = np.unique(groups, return_inverse=True)[1] % count
    return [fold_of == fold for fold in np.unique(fold_of)] if fold_of.any() else []


def cluster_error(values: NDArray, groups: NDArray) -> float:
    """Estimate the standard error of the sum of `values`, where rows with the same number in `groups` are alike."""
    return float(np.linalg.norm(np.bincount(groups, values - values.mean())))


def _faults(decision: Decision, catalog: dict[str, Candidate], kind: Kind) -> Iterator[str]:
    if kind is Kind.POLICY and decision.rewards is None:
        yield "this is a policy set, so every decision needs 'rewards'"
    if kind is not Kind.POLICY and decision.chosen is None:
        yield f"this is a {kind} set, so every decision needs 'chosen'"
    if kind is Kind.SINGLE_CLASS and len(decision.labels) > 1:
        yield f"a single-class decision has one chosen id, and this one has {len(decision.labels)}"
    for field in ("history", "candidates", "chosen", "rewards"):
        for name in getattr(decision, field) or ():
            if name not in catalog:
                yield f"'{field}' names the unknown candidate {name!r}{suggestion(name, catalog)}"
    for name in decision.labels if decision.candidates else ():
        if name not in (decision.candidates or ()):
            yield f"{name!r} has an outcome but is not among this decision's 'candidates'"
    if decision.rewards is not None:
        for name in decision.candidates or catalog:
            if name not in decision.rewards:
                yield f"there is no reward for {name!r}; give one, or list the ids on offer in 'candidates'"


Scores = NDArray[np.floating]


class Method(Protocol):
    """`__init__` stores settings, and `fit` learns all the rest, so nothing crosses from one fold to the next."""

    @property
    def model(self) -> str:
        """What does the work, for the `model` column of the results."""

    def fit(self, train: DecisionSet) -> Self: ...

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        """Give each query a score per offered id in that order; higher is better.

        A multi-label answer takes every id at 0.5 or above. A policy's score is the expected reward.
        """


CANDIDATES = "candidates.jsonl"
DECISIONS = "decisions.jsonl"
SET_FORMAT = FolderFormat("decision set", 1, (CANDIDATES, DECISIONS))


def read_set(folder: Path, kind: Kind | None = None, may_be_empty: bool = False) -> DecisionSet:
    """Read a set's folder. A catalog with no decisions is enough to train on, but for nothing else."""
    if not current_file(folder, CANDIDATES).exists():
        cause = f"has no {CANDIDATES}" if folder.is_dir() else "no such folder"
        raise TabAgentError(
            SET_FORMAT.mix_up(folder)
            or f"{folder}: {cause}; a decision set is a folder with {CANDIDATES} and {DECISIONS},"
            " and `tabagent extract` makes one from logs"
        )
    catalog = unique_candidates(read_json_lines(current_file(folder, CANDIDATES), lenient=True))
    lines = read_json_lines(current_file(folder, DECISIONS), lenient=True)
    decisions = {place: validate(Decision, line, place) for place, line in lines}
    for name, records in ((CANDIDATES, catalog), (DECISIONS, decisions)):
        if not records and not (may_be_empty and name == DECISIONS):
            raise TabAgentError(f"{folder / name}: is empty")
    decision_set = DecisionSet.build(catalog, list(decisions.values()), kind, list(decisions), may_be_empty)
    manifest = read_json(path) if (path := current_file(folder, MANIFEST)).is_file() else None
    if isinstance(manifest, dict) and manifest.get("format") == SET_FORMAT.tag:
        SET_FORMAT.read_manifest(folder)  # A set may have no manifest, but one of a newer format is refused.
    stated = manifest if isinstance(manifest, dict) else {}
    decision = stated.get("decision") if isinstance(stated.get("decision"), str) else None
    return replace(decision_set, masked=stated.get("masked") is True, decision=decision)


def unique_candidates(lines: Iterable[tuple[str, Any]]) -> list[Candidate]:
    """Validate candidates, each of which comes after the place to name in an error about it."""
    catalog: dict[str, Candidate] = {}
    for place, line in lines:
        candidate = validate(Candidate, line, place)
        if candidate.id in catalog:
            raise TabAgentError(f"{place}: the id {candidate.id!r} is used twice")
        catalog[candidate.id] = candidate
    return list(catalog.values())


def write_set(decision_set: DecisionSet, folder: Path) -> None:
    write_set_lines(
        decision_set.candidates, _lines(decision_set.decisions), folder, decision_set.masked, decision_set.decision
    )


def write_set_lines(
    candidates: Iterable[Candidate], decisions: Iterable[bytes], folder: Path, masked: bool, decision: str | None = None
) -> None:
    """Write a set whose decisions come as lines of JSON, so that they need not fit in memory."""
    stated = {key: value for key, value in (("masked", masked), ("decision", decision)) if value}
    SET_FORMAT.write(folder, {CANDIDATES: _lines(candidates), DECISIONS: decisions}, stated)


def set_checksum(decision_set: DecisionSet) -> str:
    """Hash a set. Equal sets get the same hash, however their files were ordered or spaced."""
    digest = hashlib.sha256()
    for line in _lines(chain(decision_set.candidates, decision_set.decisions)):
        digest.update(line)
    return digest.hexdigest()


def _lines(records: Iterable[Candidate | Decision]) -> Iterator[bytes]:
    for record in records:
        fields = record.model_dump(exclude_defaults=isinstance(record, Decision))
        yield orjson.dumps(fields, option=orjson.OPT_SORT_KEYS | orjson.OPT_APPEND_NEWLINE)
