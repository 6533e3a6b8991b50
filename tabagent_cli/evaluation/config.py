"""An experiment as its YAML file describes it."""

import fnmatch
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from tabagent_cli.base.encoders import STATIC
from tabagent_cli.base.errors import TabAgentError, suggestion
from tabagent_cli.base.places import shipped
from tabagent_cli.base.reading import override_keys, read_yaml, validate, with_overrides
from tabagent_cli.benchmarks import Edition, Protocol
from tabagent_cli.decisions import DECISIONS, Kind, Name
from tabagent_cli.evaluation.cross_validation import FoldSettings
from tabagent_cli.evaluation.methods import MethodSettings, View, spelled_out
from tabagent_cli.evaluation.registry import METHOD_NAMES, METHODS, ORACLE
from tabagent_cli.evaluation.statistics import BootstrapSettings
from tabagent_cli.head.settings import HeadSettings, Seed
from tabagent_cli.schema.card import Card

ALL = "all"
MADE_UP = "example"

Value = TypeVar("Value")


def known_methods(names: Sequence[str]) -> tuple[str, ...]:
    for name in names:
        if ":" in name:
            raise TabAgentError(f"{name!r}: a method of your own is code, so only --method can name it")
        if name not in METHOD_NAMES:
            raise TabAgentError(f"unknown method {name!r}{suggestion(name, METHOD_NAMES)}")
    return tuple(dict.fromkeys(names))


def default_methods(kind: str) -> tuple[str, ...]:
    """List our heads and the cheap baselines. The static head runs also where a transformer cannot be downloaded."""
    heads = ("tabagent",) if HeadSettings().encoder == STATIC else ("tabagent", "tabagent-static")
    if kind == "policy":
        return *heads, "best-fixed", "chance", ORACLE
    return *heads, "minilm-lr", "bm25", "popularity", "chance"


Methods = Annotated[tuple[str, ...], AfterValidator(known_methods)]


class Choices(MethodSettings):
    """What a decision can choose for itself."""

    kind: Kind | None = None
    metrics: tuple[str, ...] = ()
    methods: Methods = ()
    seeds: tuple[Seed, ...] = Field(default=(0,), min_length=1)
    cost_weight: float = Field(default=0.0, ge=0)
    views: dict[str, View] = Field(default_factory=dict)
    """By a method's name or a pattern such as `dsr-*`: the part of the data that it is limited to."""
    caveats: dict[str, str] = Field(default_factory=dict)
    """By a method's name or a pattern: how it differs from the paper's method of that name."""

    @field_validator("views", "caveats")
    @classmethod
    def _match_methods(cls, by_pattern: dict[str, Any]) -> dict[str, Any]:
        for pattern in by_pattern:
            if not fnmatch.filter(METHOD_NAMES, pattern):
                raise ValueError(f"no method is like {pattern!r}{suggestion(pattern, METHOD_NAMES)}")
        return by_pattern


class Overrides(BaseModel):
    """Any keys of `Choices`, kept as they were typed, so that each changes only what it names."""

    model_config = ConfigDict(frozen=True, extra="allow")

    @model_validator(mode="after")
    def _holds_choices(self) -> Self:
        known = [*Choices.model_fields, *type(self).model_fields]
        for key in self.given.keys() - set(known):
            raise ValueError(f"unknown key {key!r}{suggestion(key, known)}")
        Choices.model_validate(self.given)
        return self

    @property
    def given(self) -> dict[str, Any]:
        return self.model_extra or {}


class DecisionSettings(Overrides):
    editions: dict[Edition, Overrides] = Field(default_factory=dict)
    protocols: dict[Protocol, Overrides] = Field(default_factory=dict)
    apart: Overrides = Overrides()
    """The methods' settings in a slice that is cross-validated by itself."""

    @field_validator("apart")
    @classmethod
    def _holds_settings_of_methods(cls, apart: Overrides) -> Overrides:
        for key in apart.given.keys() - MethodSettings.model_fields.keys():
            raise ValueError(f"a slice cannot have its own {key!r}, only its own settings of a method")
        return apart


class Experiment(Choices):
    benchmark: str
    edition: Edition | None = None
    data: dict[str, Any] = Field(default_factory=dict)
    sets: dict[Name, Name] = Field(default_factory=dict)
    """For a benchmark that has no loader: each decision's folder, relative to the config."""
    decisions: dict[str, DecisionSettings] = Field(default_factory=dict)
    """Empty runs every decision that the benchmark has."""
    study_cards: dict[str, Card] = Field(default_factory=dict)
    """The paper's card for a set that only studies use, by the set's name."""
    folds: FoldSettings = FoldSettings()
    bootstrap: BootstrapSettings = BootstrapSettings()
    conceal_ids: bool = False
    """Store ids and groups as their places in sorted order, for data whose ids give labels away."""
    neural: bool = False
    """Whether the neural methods run, which takes hours on a CPU."""
    quick: bool = False
    """Only the cheap methods, with one seed."""

    def choices(self, decision: str, edition: str = "", protocol: str = "", is_apart: bool = False) -> Choices:
        """Merge the top level, then the decision, its edition, its protocol and `apart`. The later wins."""
        settings = self.decisions.get(decision, DecisionSettings())
        layers = [
            settings,
            *(layer for name, layer in settings.editions.items() if name == edition),
            *(layer for name, layer in settings.protocols.items() if name == protocol),
            *[settings.apart] * is_apart,
        ]
        top_level = self.model_dump(include=set(Choices.model_fields) - {"methods"})
        given = reduce(_merged, (layer.given for layer in layers), top_level)
        # The top level's methods are checked already, and may be the user's own.
        inherited = {} if "methods" in given else {"methods": self.methods}
        return validate(Choices, given, f"decisions.{decision}").model_copy(update=inherited)

    def listed(self, names: Sequence[str]) -> list[str]:
        """Keep the methods that get cells. A quick run leaves the costly ones out, unless they were asked for."""
        only_cheap = self.quick and not self.neural
        return [name for name in names if not (only_cheap and name in METHODS and METHODS[name].cost != "cheap")]

    def everywhere(self, *keys: str) -> Self:
        """Let the top level's value under the path `keys` hold for every decision."""
        decisions = self.model_dump(include={"decisions"})["decisions"]
        for settings in decisions.values():
            for layer in (settings, settings["apart"], *settings["editions"].values(), *settings["protocols"].values()):
                reduce(lambda block, key: block.get(key) or {}, keys[:-1], layer).pop(keys[-1], None)
        return self.model_copy(update={"decisions": {name: DecisionSettings(**of) for name, of in decisions.items()}})

    def with_methods(self, names: Sequence[str]) -> Self:
        """Run just these methods on every decision, whatever they cost. No names change nothing."""
        if not names:
            return self
        return self.model_copy(update={"methods": tuple(names), "neural": True}).everywhere("methods")

    def overridden(self, overrides: Sequence[str]) -> Self:
        """Apply `--set` options. Each wins over what the config chooses for a single decision."""
        experiment = self
        for override in map(spelled_out, overrides):
            experiment = with_overrides(experiment, [override]).everywhere(*override_keys(override))
            if override_keys(override) == ["head", "seed"]:
                # Each fit takes its seed from `seeds`.
                experiment = experiment.model_copy(update={"seeds": (experiment.head.seed,)}).everywhere("seeds")
        return experiment


def for_method(by_pattern: Mapping[str, Value], method: str) -> Value | None:
    """Return the entry under the method's own name, else under the first pattern that fits."""
    fitting = (value for pattern, value in by_pattern.items() if fnmatch.fnmatchcase(method, pattern))
    return by_pattern.get(method, next(fitting, None))


def shipped_configs(*folders: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped("configs", *folders).glob("*.yaml"))}


def config_paths(name: str, also_known: Iterable[str] = ()) -> list[Path]:
    """Return the configs that a name, a path or `all` stands for. `all` leaves the made-up example out."""
    configs = shipped_configs()
    if name == ALL:
        return [path for stem, path in configs.items() if stem != MADE_UP]
    if name in configs:
        return [configs[name]]
    if Path(name).is_file() or Path(name).suffix:
        return [Path(name)]
    if (Path(name) / DECISIONS).is_file():
        raise TabAgentError(f"{name}: is a decision set and not a config; run: tabagent eval {name}")
    raise TabAgentError(f"no config is named {name!r}{suggestion(name, [*configs, *also_known, ALL])}")


def read_experiment(path: Path, overrides: Sequence[str] = ()) -> Experiment:
    experiment = validate(Experiment, read_yaml(path), path).overridden(overrides)
    if experiment.sets and (experiment.data or experiment.edition):
        raise TabAgentError(f"{path}: `sets` names the data itself, so there can be no `data` and no `edition`")
    return experiment


def _merged(base: Any, change: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(change, dict)):
        return change
    return base | {key: _merged(base.get(key), value) for key, value in change.items()}
