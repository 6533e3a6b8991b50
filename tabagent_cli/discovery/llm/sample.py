"""All that an LLM sees of a set: a few decisions, without their leaking fields, masked and shortened."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from random import Random
from typing import Any

import orjson

from tabagent_cli.decisions import Decision
from tabagent_cli.discovery.guard import Guard
from tabagent_cli.masking import mask_start, mask_value
from tabagent_cli.schema.table import Catalog, state_record

CANDIDATES_SHOWN = 8
MAX_FIELDS = 60
MAX_BYTES = 4000
_SIZES = (32, 16, 8, 4, 2, 1)
_CHARACTERS_PER_SIZE = 25
_JSON_TYPES = {str: "string", bool: "boolean", int: "number", float: "number"}

Point = dict[str, Any]


def sample_points(guard: Guard, count: int, seed: int) -> list[Point]:
    """Every group is drawn once before any is drawn again."""
    random, draws, catalog = Random(seed), Counter[str](), Catalog(guard.train.candidates)
    rounds: list[tuple[bool, int, int, Decision]] = []
    for decision in random.sample(guard.decisions, len(guard.decisions)):
        draws[decision.group] += 1
        rounds.append((not decision.labels, draws[decision.group], len(rounds), decision))

    def point(decision: Decision) -> Point:
        labels, offered = decision.labels, guard.train.offered(decision)
        best = sorted(labels, key=labels.__getitem__, reverse=True)[: CANDIDATES_SHOWN // 2]
        shown = sorted(list(dict.fromkeys([*best, *random.sample(offered, len(offered))]))[:CANDIDATES_SHOWN])
        rewards = decision.rewards and [{"id": name, "reward": labels[name]} for name in shown]
        return {
            "record": shown_to_llm(guard.cleaned(state_record(decision.query))),
            "candidates": shown_to_llm([guard.cleaned(catalog.records[catalog.position[name]]) for name in shown]),
            "outcome": shown_to_llm(rewards or best),
        }

    fields = {
        "record": _outline([guard.cleaned(state_record(decision.query)) for decision in guard.decisions]),
        "candidate": _outline([guard.cleaned(record) for record in catalog.records]),
    }
    return [{"fields": fields, **point(decision)} for *_, decision in sorted(rounds)[:count]]


def shown_to_llm(value: Any) -> Any:
    """Masked before it is cut, so that no half of a secret is left."""
    masked = mask_value(value)
    shorter = (_shortened(masked, size, size) for size in _SIZES)
    return next((each for each in shorter if len(orjson.dumps(each)) <= MAX_BYTES), "(too large to show)")


def _shortened(value: Any, size: int, depth: int) -> Any:
    if isinstance(value, dict | list) and depth < -2:
        return "..."
    if isinstance(value, dict):
        return {key: _shortened(inner, size, depth - 1) for key, inner in islice(value.items(), 4 * size)}
    if isinstance(value, list):
        return [_shortened(inner, size, depth - 1) for inner in value[-2 * size :]]
    return value[: size * _CHARACTERS_PER_SIZE] if isinstance(value, str) else value


def _outline(records: Sequence[dict[str, Any]]) -> list[str]:
    """The commonest fields, each with its type and the share of records that have it."""
    found = Counter(field for record in records for field in dict.fromkeys(_typed_paths(record, "")))
    return [
        f"{mask_start(path, 120)}: {kind}, in {times / len(records):.0%}"
        for (path, kind), times in found.most_common(MAX_FIELDS)
    ]


def _typed_paths(node: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(node, dict):
        for key, inner in node.items():
            step = key if key.isascii() and key.isidentifier() else f'"{key}"'
            yield from _typed_paths(inner, f"{path}.{step}" if path else step)
    elif isinstance(node, list):
        for inner in node:
            yield from _typed_paths(inner, f"{path}[]")
    elif node not in (None, ""):
        yield path, _JSON_TYPES.get(type(node), "string")
