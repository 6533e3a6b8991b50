"""A study is its config: settings that know how to measure. Each is imported when a config names it."""

from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import ClassVar

from pydantic import Field

from tabagent_cli.decisions import Kind
from tabagent_cli.errors import TabAgentError, suggestion
from tabagent_cli.evaluation.config import Methods
from tabagent_cli.evaluation.results import Measurement, TaskResult
from tabagent_cli.reading import Settings, read_yaml, validate
from tabagent_cli.studies.subject import Seeds, SetChoice, Subject

STUDIES = {
    "transfer": "transfer:Transfer",
    "head-ablation": "heads.ablation:HeadAblation",
    "feature-ablation": "feature_ablation:FeatureAblation",
    "task-complexity": "study:Comparison",
    "shap": "shap:Shap",
    "cost": "cost:Cost",
    "data-efficiency": "data_efficiency:DataEfficiency",
    "overload": "overload:Overload",
    "renamed-tools": "renamed_tools:RenamedTools",
    "calibration": "calibration:Calibration",
    "errors": "errors:Errors",
    "statistics": "statistics:Statistics",
    "in-the-loop": "in_the_loop:InTheLoop",
}
CHOSEN_IDS = (Kind.RANKING, Kind.MULTI_LABEL, Kind.SINGLE_CLASS)

Findings = Iterator[TaskResult | Measurement]


class Study(Settings):
    study: str

    def standalone(self) -> Findings:
        """What needs no decision set."""
        return iter(())


class SetStudy(Study):
    """A study that does the same to each of its decision sets."""

    sets: tuple[SetChoice, ...] = Field(min_length=1)
    methods: Methods = ("tabagent",)
    seeds: Seeds = (0,)

    metrics: ClassVar[tuple[str, ...]] = ("p_at_r",)
    """Empty takes the decision's own."""
    kinds: ClassVar[tuple[Kind, ...]] = CHOSEN_IDS
    differs_from_paper: ClassVar[str] = ""
    """Why, even on the paper's data, the figures cannot be compared with the paper's."""
    is_timed: ClassVar[bool] = False
    """Such a study is never cached, and runs in the command's own process once the workers are idle."""

    def measure(self, subject: Subject) -> Findings:
        raise NotImplementedError


class Comparison(SetStudy):
    """The methods as they are, on a set that no benchmark's own run includes."""

    metrics = ()
    kinds = tuple(Kind)

    def measure(self, subject: Subject) -> Findings:
        yield subject.task([subject.trial(name) for name in subject.methods])


def read_study(path: Path) -> Study | None:
    """None if the file describes a benchmark."""
    given = read_yaml(path)
    if not isinstance(given, dict) or "study" not in given:
        return None
    if (name := str(given["study"])) not in STUDIES:
        raise TabAgentError(f"{path}: study: unknown study {name!r}{suggestion(name, STUDIES)}")
    return validate(resolve_name(f"{__package__}.{STUDIES[name]}"), given, path)
