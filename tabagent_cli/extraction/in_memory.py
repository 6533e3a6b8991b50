"""Take data from a user's program, as lists of records or as DataFrames, with the checks that files get."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import orjson

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.reading import LENIENT, validate
from tabagent_cli.decisions import Candidate, Decision, DecisionSet, Kind, unique_candidates
from tabagent_cli.extraction.grouping import Grouper
from tabagent_cli.schema.fields import as_text
from tabagent_cli.traces.tools import tools_in

_NO_GROUP = "\0"


def plain_records(source: Any) -> list[Any]:
    """Copy a DataFrame's rows or a list's entries as plain JSON values, which readers may change. A path is a text."""
    if hasattr(source, "to_json") and hasattr(source, "columns"):
        if not source.columns.is_unique:
            raise TabAgentError("the DataFrame has two columns with one name")
        rows = source.to_json(orient="records", date_format="iso", double_precision=15, default_handler=_plain)
        return orjson.loads(rows)
    if isinstance(source, str | os.PathLike | Mapping):
        source = [source]
    if not hasattr(source, "__iter__"):
        raise TabAgentError(f"expected a path, a DataFrame or a list of records, and got {type(source).__name__}")
    return [_as_json(*pair) for pair in enumerate(source, 1)]


def are_decisions(records: list[Any]) -> bool:
    """Tell the lines of a decision set from logs and a table's rows, which have to be extracted first."""
    keys = {key.lower() for record in records[:1] if isinstance(record, dict) for key in record}
    return not records or ("context" in keys and "request" not in keys and bool(keys & {"chosen", "rewards"}))


def read_candidates(given: Any) -> list[Candidate]:
    """Take ids, a mapping from id to description, the lines of `candidates.jsonl`, or a provider's tool definitions."""
    if isinstance(given, Mapping):
        given = [{"id": name, "description": description} for name, description in given.items()]
    lines: list[tuple[str, Any]] = []
    for number, entry in enumerate(plain_records(given), 1):
        line = entry if isinstance(entry, dict) else {"id": entry}
        defined = None if "id" in line else tools_in([line])
        lines += [(f"candidate {number}", candidate) for candidate in defined or [line]]
    return unique_candidates(lines)


def build_set(
    records: list[Any], candidates: list[Candidate] | None, kind: Kind | None, may_be_empty: bool = False
) -> DecisionSet:
    """Make a set. A decision with no id is numbered, and one with no group is grouped by its run and its request."""
    places = [f"decision {number}" for number in range(1, len(records) + 1)]
    decisions = [
        validate(Decision, _with_defaults(record, id=f"{number:09}", group=_NO_GROUP), place)
        for number, (record, place) in enumerate(zip(records, places, strict=True), 1)
    ]
    if any(decision.group == _NO_GROUP for decision in decisions):
        grouper = Grouper()
        for each in decisions:
            request = as_text(each.context.get("request", each.context))
            grouper.add(each.run if each.group == _NO_GROUP else each.group, [request])
        grouped = zip(decisions, grouper.names(), strict=True)
        decisions = [decision.model_copy(update={"group": group}) for decision, group in grouped]
    if candidates is None:
        named = {name for each in decisions for name in (*each.labels, *each.history, *(each.candidates or ()))}
        candidates = read_candidates(sorted(named))
    return DecisionSet.build(candidates, decisions, kind, places, may_be_empty)


def _with_defaults(record: Any, **defaults: str) -> Any:
    if not isinstance(record, dict):
        return record
    given = {key.strip().lower() for key, value in record.items() if value is not None}
    return record | {key: value for key, value in defaults.items() if key not in given}


def _as_json(number: int, record: Any) -> Any:
    try:
        return orjson.loads(orjson.dumps(record, _plain, orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY))
    except orjson.JSONEncodeError as error:  # Perhaps an integer beyond 64 bits, such as a trace's id.
        with suppress(TypeError, ValueError, RecursionError):
            if "64-bit" in str(error):
                return LENIENT.decode(json.dumps(record, default=_plain))
        raise TabAgentError(f"record {number}: cannot be taken as JSON ({error})") from None


def _plain(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        return sorted(value)
    return value.model_dump(exclude_none=True) if hasattr(value, "model_dump") else str(value)
