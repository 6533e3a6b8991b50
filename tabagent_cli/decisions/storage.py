"""A decision set as a folder of two JSON Lines files."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import orjson

from tabagent_cli.decisions.decision_set import DecisionSet, Kind
from tabagent_cli.decisions.records import Candidate, Decision
from tabagent_cli.errors import TabAgentError
from tabagent_cli.folders import MANIFEST, FolderFormat, current_file
from tabagent_cli.reading import read_json, read_json_lines, validate

CANDIDATES = "candidates.jsonl"
DECISIONS = "decisions.jsonl"
SET_FORMAT = FolderFormat("decision set", 1, (CANDIDATES, DECISIONS), editable=True)


def read_set(folder: Path, kind: Kind | None = None) -> DecisionSet:
    if not current_file(folder, CANDIDATES).exists():
        cause = f"has no {CANDIDATES}" if folder.is_dir() else "no such folder"
        raise TabAgentError(
            SET_FORMAT.mix_up(folder)
            or f"{folder}: {cause}; a decision set is a folder with {CANDIDATES} and {DECISIONS},"
            " and `tabagent extract` makes one from logs"
        )
    catalog: dict[str, Candidate] = {}
    for place, line in read_json_lines(current_file(folder, CANDIDATES)):
        candidate = validate(Candidate, line, place)
        if catalog.setdefault(candidate.id, candidate) is not candidate:
            raise TabAgentError(f"{place}: the id {candidate.id!r} is used twice")
    lines = read_json_lines(current_file(folder, DECISIONS))
    decisions = {place: validate(Decision, line, place) for place, line in lines}
    for name, records in ((CANDIDATES, catalog), (DECISIONS, decisions)):
        if not records:
            raise TabAgentError(f"{folder / name}: is empty")
    decision_set = DecisionSet.build(catalog.values(), list(decisions.values()), kind, places=list(decisions))
    manifest = read_json(path) if (path := current_file(folder, MANIFEST)).is_file() else None
    if isinstance(manifest, dict) and manifest.get("format") == SET_FORMAT.tag:
        SET_FORMAT.read_manifest(folder)  # A set may have no manifest, but one of a newer format is refused.
    return replace(decision_set, masked=isinstance(manifest, dict) and manifest.get("masked") is True)


def write_set(decision_set: DecisionSet, folder: Path) -> None:
    write_set_lines(decision_set.candidates, _lines(decision_set.decisions), folder, decision_set.masked)


def write_set_lines(candidates: Iterable[Candidate], decisions: Iterable[bytes], folder: Path, masked: bool) -> None:
    """Write a set whose decisions come as lines of JSON, so that they need not fit in memory."""
    SET_FORMAT.write(folder, {CANDIDATES: _lines(candidates), DECISIONS: decisions}, {"masked": True} if masked else {})


def set_checksum(decision_set: DecisionSet) -> str:
    """The same for equal sets, however their files were ordered or spaced."""
    digest = hashlib.sha256()
    for line in _lines(chain(decision_set.candidates, decision_set.decisions)):
        digest.update(line)
    return digest.hexdigest()


def _lines(records: Iterable[Candidate | Decision]) -> Iterator[bytes]:
    for record in records:
        fields = record.model_dump(exclude_defaults=isinstance(record, Decision))
        yield orjson.dumps(fields, option=orjson.OPT_SORT_KEYS | orjson.OPT_APPEND_NEWLINE)
