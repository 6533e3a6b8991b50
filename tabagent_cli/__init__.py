"""Replace an LLM agent's closed-set decisions with a fast classifier.

`extract` turns logs into decisions, `evaluate` cross-validates methods on them, `train` fits a head, and `load` opens a
saved one. Each imports what it needs when it is called, so that importing the package costs nothing.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from tabagent_cli.base.errors import TabAgentError, naming, suggestion

if TYPE_CHECKING:
    from pandas import DataFrame

    from tabagent_cli.decisions import Candidate, Decision, DecisionSet, Kind, Method, Query
    from tabagent_cli.evaluation.comparison import Comparison, MethodLike
    from tabagent_cli.evaluation.methods import MethodSettings
    from tabagent_cli.evaluation.statistics import Interval
    from tabagent_cli.filtering import FilterSettings, Selection, Tool, ToolFilter
    from tabagent_cli.head.head import Answer, Head

    StrPath: TypeAlias = str | os.PathLike[str]
    Decisions: TypeAlias = StrPath | DecisionSet | DataFrame | Iterable[Decision | Mapping[str, Any]]
    Candidates: TypeAlias = Mapping[str, str] | DataFrame | Iterable[Candidate | Mapping[str, Any] | str]

__all__ = [
    "Answer",
    "Candidate",
    "Comparison",
    "Decision",
    "DecisionSet",
    "FilterSettings",
    "Head",
    "Interval",
    "Kind",
    "Method",
    "Query",
    "Selection",
    "TabAgentError",
    "Tool",
    "ToolFilter",
    "evaluate",
    "extract",
    "load",
    "train",
]
_CLASSES_BY_MODULE = {
    "decisions": ("Candidate", "Decision", "DecisionSet", "Kind", "Method", "Query"),
    "head.head": ("Answer", "Head"),
    "filtering": ("FilterSettings", "Selection", "Tool", "ToolFilter"),
    "evaluation.comparison": ("Comparison",),
    "evaluation.statistics": ("Interval",),
}


def extract(
    logs: StrPath | Iterable[StrPath] | DataFrame | Iterable[Any], decision: str = "next-tool", **options: Any
) -> DecisionSet:
    """Make a decision set from logs or a table: files, folders, parsed records or a DataFrame.

    The options are those of `tabagent extract`: `catalog`, `mapping`, `success`, `all_runs` and `masked`, and for a
    table the columns `request`, `choice`, `reward`, `cost`, `group` and `context`.
    """
    from tabagent_cli.extraction import Columns, Options, extract_set

    of_columns, known = ([field.name for field in fields(kind)] for kind in (Columns, Options))
    for key in options.keys() - {*of_columns, *known}:
        raise TabAgentError(f"unknown option {key!r}{suggestion(key, [*known, *of_columns])}")
    columns = Columns(**{key: options.pop(key) for key in of_columns if key in options})
    if options.get("mapping"):
        options["mapping"] = Path(options["mapping"])
    decisions, summary = extract_set(logs, decision, Options(**{"columns": columns, **options}))
    _warn(summary.notes)
    return decisions


def train(
    decision_set: Decisions,
    kind: str | None = None,
    card: StrPath | None = None,
    *,
    candidates: Candidates | None = None,
    **settings: Any,
) -> Head:
    """Train a head on all the decisions, with the features of a card or else with every field that is no leak.

    `candidates` is the catalog for decisions that are given in memory; by default it holds the ids that they name.
    With a catalog and no decisions, the head ranks by descriptions alone.
    The settings are the head's, such as `encoder`, `coverage` and `risk`. `synth={"kind": "auto"}` adds synthesis.
    """
    from tabagent_cli.evaluation.methods import MethodSettings, refuse_unused

    tree = MethodSettings.model_validate({"synth": {"kind": "none"}}).with_keywords(settings)
    refuse_unused(settings, ["head", *tree.synth.branches_read()], "settings:")
    decisions = _as_set(decision_set, candidates, kind, may_be_empty=True)
    source = decision_set if isinstance(decision_set, str | os.PathLike) else "the decisions"
    head, _, notes = train_with_notes(decisions, source, card, tree)
    _warn(notes)
    return head


def train_with_notes(
    decisions: DecisionSet, source: StrPath, card: StrPath | None, settings: MethodSettings
) -> tuple[Head, str, list[str]]:
    """Do the work of `train` and of the command. Return the head, the kind of synthesis used, and the warnings."""
    from tabagent_cli.head.training import train_head
    from tabagent_cli.schema.card_files import read_card
    from tabagent_cli.schema.guard import leak_warnings

    if not decisions.decisions and (card or settings.synth.kind != "none"):
        raise TabAgentError(f"{source}: a card and synthesis need decisions, and there are none")
    features = read_card(Path(card), decisions) if card else None
    with naming(f"{source} with {card}" if card else source):
        if settings.synth.kind == "none":
            head, synthesis = train_head(decisions, settings.head, features), "none"
        else:
            from tabagent_cli.evaluation.synthesis import train_with_synthesis

            head, synthesis = train_with_synthesis(decisions, features, settings)
        return head, synthesis, [*leak_warnings(decisions, features), *head.notes]


def evaluate(
    decision_set: Decisions,
    methods: Sequence[MethodLike] | Mapping[str, MethodLike] = (),
    metrics: Sequence[str] = (),
    *,
    folds: int = 5,
    kind: str | None = None,
    card: StrPath | None = None,
    candidates: Candidates | None = None,
    cost_weight: float = 0.0,
    **settings: Any,
) -> Comparison:
    """Cross-validate methods, by default our head and the baselines, on the same folds of whole groups.

    A method is a name, such as "bm25", or your own `Method`. The settings are the head's, as in `risk=0.05`, or
    branches of the settings tree, as in `dsr={"epochs": 2}`.
    """
    from tabagent_cli.evaluation.comparison import cross_validate
    from tabagent_cli.evaluation.config import default_methods
    from tabagent_cli.evaluation.methods import MethodSettings, refuse_unused
    from tabagent_cli.evaluation.registry import METHODS
    from tabagent_cli.schema.card_files import read_card
    from tabagent_cli.schema.guard import leak_warnings

    decisions = _as_set(decision_set, candidates, kind)
    tree = MethodSettings(card=read_card(Path(card), decisions) if card else None).with_keywords(settings)
    _warn(leak_warnings(decisions, tree.card))
    is_one = isinstance(methods, str) or hasattr(methods, "fit")
    methods = [cast("MethodLike", methods)] if is_one else methods or default_methods(decisions.kind)
    given = methods.values() if isinstance(methods, Mapping) else methods
    read = {key for method in given if isinstance(method, str) and method in METHODS for key in METHODS[method].reads}
    refuse_unused(settings.keys() - {"seed"}, sorted(read), "settings:")  # Every method with a seed takes the head's.
    metrics = [metrics] if isinstance(metrics, str) else metrics
    return cross_validate(
        decisions, methods, folds, metrics, settings=tree, seeds=[tree.head.seed], cost_weight=cost_weight
    )


def load(head: StrPath) -> Head:
    """Load the head that `tabagent train` or `Head.save` stored in a folder."""
    from tabagent_cli.head.head import load_head

    return load_head(Path(head))


def _as_set(
    given: Decisions, candidates: Candidates | None, kind_name: str | None, may_be_empty: bool = False
) -> DecisionSet:
    from tabagent_cli.decisions import DecisionSet, kind_named, read_set

    kind = kind_named(kind_name)
    if isinstance(given, str | os.PathLike | DecisionSet) and candidates is not None:
        raise TabAgentError("a decision set has its own catalog; give `candidates` only with records or a DataFrame")
    if isinstance(given, str | os.PathLike):
        return read_set(Path(given), kind, may_be_empty)
    if isinstance(given, DecisionSet):
        return given.as_kind(kind or given.kind)
    from tabagent_cli.extraction.in_memory import are_decisions, build_set, plain_records, read_candidates

    records, catalog = plain_records(given), None if candidates is None else read_candidates(candidates)
    if are_decisions(records):
        return build_set(records, catalog, kind, may_be_empty and bool(catalog))
    return _as_set(extract(records, catalog=catalog), None, kind)


def _warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, stacklevel=3)  # The line that called the public function.


if not TYPE_CHECKING:  # A type checker would otherwise accept any name from this package.

    def __getattr__(name: str) -> Any:
        for module, classes in _CLASSES_BY_MODULE.items():
            if name in classes:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
