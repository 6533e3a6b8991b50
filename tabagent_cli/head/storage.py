"""What a head consists of, and how it is saved: JSON and arrays under a manifest of checksums, with a model card.

Loading a head runs no code.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints
from zlib import crc32

import numpy as np
import orjson
import safetensors.numpy
from pydantic import BaseModel

from tabagent_cli.base.errors import TabAgentError, printable
from tabagent_cli.base.folders import FolderFormat
from tabagent_cli.decisions import Kind, Query
from tabagent_cli.head.calibration import MIN_GROUPS, Calibrator
from tabagent_cli.head.computed import Computed, needs_operator
from tabagent_cli.head.features import Featurizer
from tabagent_cli.head.learner import Cascade, Linear, Trees
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.head.sparse import GRID, Floats, Ints
from tabagent_cli.schema.card import Card, Feature
from tabagent_cli.schema.fields import as_text
from tabagent_cli.schema.table import state_record

STRUCTURE, ARRAYS, TREES, MODEL_CARD = "head.json", "arrays.safetensors", "trees.model", "model-card.md"
ENCODER_FOLDER = "encoder"
WEIGHT_FILES = f"{ENCODER_FOLDER}/*"
HEAD_FORMAT = FolderFormat("head", 4, (STRUCTURE, ARRAYS, TREES, MODEL_CARD, WEIGHT_FILES))
DECIDING_FILES = (STRUCTURE, ARRAYS, TREES)  # Not the model card, which people may edit.
LARGE_ARRAY = 4096


@dataclass(slots=True)
class TrainingRecord:
    """What a head was trained on. Heads of versions 1 and 2 have none of it."""

    decision: str | None = None
    hashes: Ints | None = None
    """The distinct values of `hashes_of` its training decisions."""
    tasks: dict[str, Ints] | None = None
    """The `request_hashes` of its training decisions, by which repeats and rewordings of their tasks are found."""
    descriptions: Ints | None = None
    """The `description_hash` of each candidate."""
    notes: list[str] = field(default_factory=list)
    """What its user should know about how it was made."""


@dataclass(slots=True)
class Parts:
    """All that a saved head holds."""

    kind: Kind
    settings: HeadSettings
    card: Card
    masked: bool
    candidates: list[str]
    examples: list[str]
    reward_range: list[float]
    featurizer: Featurizer
    linear: Linear
    newcomer: Linear
    """Scores a candidate from outside the training catalog, by its matches alone."""
    trees: Trees | None
    calibrator: Calibrator
    quality: dict[str, float]
    record: TrainingRecord = field(default_factory=TrainingRecord)
    cascade: Cascade | None = None
    margins: Floats | None = None
    """For each candidate, if its scores are `floored`."""
    inherits: bool = False
    """Whether new candidates inherit from absent trained ones, as they do from version 4 on."""


def description_hash(description: str) -> int:
    """Hash a description, whatever its spacing. An empty one gives 0."""
    return crc32(" ".join(description.split()).encode(errors="replace"))


def hashes_of(queries: Sequence[Query], fields: Sequence[Feature]) -> Ints:
    """Hash each query's first text field, and all its text fields together, into an array of 2 by queries."""
    hashes = np.empty((2, len(queries)), np.int64)
    for place, record in enumerate(map(state_record, queries)):
        texts = [" ".join(as_text(each.read(record)).casefold().split()) for each in fields]
        for row, text in enumerate((texts[0], "\n".join(texts))):
            digest = hashlib.blake2b(f"{row} {text}".encode(errors="replace"), digest_size=8).digest()
            hashes[row, place] = int.from_bytes(digest, signed=True)
    return hashes


def version_of(manifest: dict) -> str:
    return hashlib.sha256(orjson.dumps(list(map(manifest["files"].get, DECIDING_FILES)))).hexdigest()[:12]


def save_head(parts: Parts, folder: Path, weights: Mapping[str, Path]) -> None:
    """Write the head, and a copy of the encoder's files that are given in `weights`."""
    arrays: dict[str, np.ndarray] = {}
    contents = {f"{ENCODER_FOLDER}/{name}": path.read_bytes() for name, path in weights.items()}

    def flatten(value: Any, path: str) -> Any:
        """Move arrays and the native model to files of their own, and leave their names behind."""
        if isinstance(value, np.ndarray):
            narrow = _narrowed(value)
            name = path if narrow.dtype == value.dtype else f"{path} as {value.dtype}"
            arrays[name] = np.ascontiguousarray(narrow)
            return name
        if isinstance(value, bytes):
            contents[TREES] = value
            return TREES
        if isinstance(value, BaseModel):
            return value.model_dump(mode="json")
        if is_dataclass(value):
            return {part.name: flatten(getattr(value, part.name), f"{path}.{part.name}") for part in fields(value)}
        if isinstance(value, list):
            return [flatten(item, f"{path}.{number}") for number, item in enumerate(value)]
        if isinstance(value, dict):
            return {key: flatten(item, f"{path}.{key}") for key, item in value.items()}
        return value

    contents[MODEL_CARD] = model_card(parts).encode()
    contents[STRUCTURE] = orjson.dumps(flatten(parts, "head"), option=orjson.OPT_INDENT_2)
    contents[ARRAYS] = safetensors.numpy.save(arrays)
    HEAD_FORMAT.write(folder, contents, {"kind": parts.kind, "quality": parts.quality})


def read_parts(files: dict[str, bytes]) -> Parts:
    arrays = safetensors.numpy.load(files[ARRAYS])

    def restore(hint: Any, value: Any) -> Any:
        origin = get_origin(hint) or hint
        if value is None:
            return None
        if origin is UnionType:
            return restore(next(option for option in get_args(hint) if option is not NoneType), value)
        if origin is np.ndarray or get_origin(getattr(origin, "__value__", None)) is np.ndarray:
            return _widened(arrays.pop(value), value.rpartition(" as ")[2] if " as " in value else None)
        if origin is bytes:
            return files[TREES]
        if origin is list:
            return value if get_args(hint) == (str,) else [restore(get_args(hint)[0], item) for item in value]
        if origin is dict:
            return {key: restore(get_args(hint)[1], item) for key, item in value.items()}
        if is_dataclass(origin):
            hints = get_type_hints(hint)  # A field that an earlier version lacked keeps its default.
            return hint(**{name: restore(part, value[name]) for name, part in hints.items() if name in value})
        return origin.model_validate(value) if issubclass(origin, BaseModel) else origin(value)

    return restore(Parts, _migrated(orjson.loads(files[STRUCTURE])))


def _narrowed(array: np.ndarray) -> np.ndarray:
    """Convert a large array to the narrowest type from which `_widened` restores it exactly."""
    if array.size < LARGE_ARRAY or array.dtype.kind not in "if":
        return array
    types: tuple[type, ...] = (np.int8, np.float16) if array.dtype.kind == "f" else (np.int16, np.int32)
    for narrow in types:
        with np.errstate(all="ignore"):
            converted: np.ndarray = (array * GRID if narrow is np.int8 else array).astype(narrow)
        if np.array_equal(_widened(converted, array.dtype.name), array):
            return converted
    return array


def _widened(array: np.ndarray, dtype: str | None) -> np.ndarray:
    if dtype is None:
        return array
    return array.astype(dtype) / GRID if array.dtype == np.int8 else array.astype(dtype)


@contextmanager
def damage_named(folder: Path) -> Iterator[None]:
    """Turn what goes wrong in opening a head into one error that names its folder."""
    try:
        yield
    except TabAgentError as error:
        raise type(error)(f"{folder}: {error}") from None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, safetensors.SafetensorError) as error:
        raise TabAgentError(f"{folder}: is damaged: its files do not describe a head ({error!r:.200})") from None


def _migrated(structure: dict[str, Any]) -> dict[str, Any]:
    """Bring the structure of versions 1 and 2 up to date. Version 1 had no operators."""
    if "knowledge" in structure:
        structure["knowledge"].setdefault("computed", asdict(Computed()))
        structure |= {"featurizer": structure["knowledge"], "calibrator": structure["judge"]}
    return structure


SHOWN = 40
_JOBS = {
    Kind.RANKING: "ranks the candidates and gives a shortlist",
    Kind.MULTI_LABEL: "gives every candidate with a probability of 0.5 or more, and at least one",
    Kind.SINGLE_CLASS: "chooses one candidate",
    Kind.POLICY: "chooses the candidate with the highest expected reward",
}
_MEASURES = (
    ("first_choice_right", "First choice right", ".1%"),
    ("deferred", "Deferred", ".1%"),
    ("mean_answer_length", "Ids in an answer, mean", ".1f"),
    ("brier_score", "Brier score, summed over candidates", ".3f"),
    ("transformer_share", "Decisions that need the transformer", ".0%"),
)


_LIMITS = """\
- It copies the choices or rewards in its training set, mistakes included.
- The thresholds hold only for requests like those in training.
- A candidate that it never saw is ranked by its id and description alone.
- It is no access control: a candidate that it leaves out is not forbidden.
- It holds candidates, decision ids, hashes of words and embeddings. Keep it as private as its training set."""
_UNMEASURED = """\
Nothing was measured, as there were no decisions. It promises no risk and no coverage: it always defers, and without `k`
a shortlist holds every candidate. Its probabilities were calibrated on other catalogs."""


def model_card(parts: Parts) -> str:
    quality, featurizer, meaning = parts.quality, parts.featurizer, parts.featurizer.meaning
    reads = [
        f"{feature.operator}: {feature.source}" if needs_operator(feature) else feature.source
        for feature in (
            *featurizer.text_features,
            *featurizer.state_space.features,
            *(operator.feature for operator in featurizer.computed.of_pairs),
        )
    ]
    history = "used" if featurizer.state_space.with_history else "only for which candidates were already used"
    facts = [
        f"Candidates: {_listed(parts.candidates)}.",
        f"Reads: {_listed(reads)}.",
        f"History of calls: {history}.",
        f"Secrets and personal data in a request: {'masked first, as in training' if parts.masked else 'not masked'}.",
        *(
            [f"It needs the encoder's weights, whose SHA-256 is `{meaning.checksum}`."]
            if meaning and meaning.checksum
            else []
        ),
        *parts.record.notes,
    ]
    source = (
        f"{quality['decisions']:,.0f} decisions in {quality['groups']:,.0f} groups"
        if parts.examples
        else "its catalog alone"
    )
    return f"""\
# A {parts.kind} head

It {_JOBS[parts.kind]}. It learned from {source},
with the `{parts.settings.learner}` learner and the encoder {_code(parts.settings.encoder)}.

{_bullets(facts)}

## Quality

{_measured(parts) if parts.examples else _UNMEASURED}

## Limits

{_LIMITS}
"""


def _measured(parts: Parts) -> str:
    quality, calibrator, settings = parts.quality, parts.calibrator, parts.settings
    unit = "group" if quality["groups"] >= MIN_GROUPS else "decision"
    aim = f"wrong first choices to {settings.risk * 100:g}% of those it answers"
    thresholds = [
        f"It always defers, because no level of confidence was shown to keep {aim}."
        if calibrator.min_confidence > 1
        else f"It defers when its confidence is under {calibrator.min_confidence:.3f}, which is set to keep {aim}.",
        f"A request is unfamiliar, and deferred, when its familiarity is under {calibrator.min_familiarity:.3f}."
        f" {settings.unfamiliar:.0%} of held-out training requests are.",
    ]
    if parts.kind is Kind.RANKING:
        thresholds.append(
            f"A shortlist has every id with a probability of {calibrator.min_shortlisted:.4f} or more, set so that"
            f" it holds all needed ids in {settings.coverage * 100:g}% of decisions, on average over groups."
        )
    measures = "\n".join(f"| {title} | {quality[key]:{style}} |" for key, title, style in _MEASURES if key in quality)
    return f"""\
| Measure | Value |
| --- | ---: |
{measures}

These are from training decisions that offered a choice, each scored with its own {unit} left out of the head's memory.
The weights and thresholds were fitted on the same decisions, so expect somewhat less. `tabagent eval` is the
independent check.

## Thresholds

{_bullets(thresholds)}"""


def _bullets(lines: list[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - SHOWN:,} more" if len(names) > SHOWN else ""
    return (", ".join(map(_code, names[:SHOWN])) or "nothing") + more


def _code(text: str) -> str:
    """Put text in a code span that no text can close."""
    text = printable(text[:120]).replace("\n", "\\n")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"
