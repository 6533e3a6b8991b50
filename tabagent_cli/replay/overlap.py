"""Find the decisions that a head was trained on. It stores no text, but it recalls its own examples exactly."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tabagent_cli.decisions import Decision
from tabagent_cli.filtering.toolkits import run_of
from tabagent_cli.head.head import QUERIES_AT_ONCE, Head
from tabagent_cli.head.requests import checked_query
from tabagent_cli.head.space import Reader
from tabagent_cli.head.sparse import Mask, chunks

ROUNDING = 2e-4


def trained_groups(head: Head, decisions: Sequence[Decision]) -> set[str]:
    """The groups with a run in which most decisions have the very texts of a training decision.

    A shared opening alone is not enough, and a reworded task is not found.
    """
    runs: dict[tuple[str, str], list[bool]] = defaultdict(list)
    reader = Reader(head.parts.settings.encoder)
    for rows in chunks(len(decisions), QUERIES_AT_ONCE):
        some = [decisions[row] for row in rows]
        for decision, is_recalled in zip(some, _recalled(head, reader, some).tolist(), strict=True):
            runs[decision.group, run_of(decision.id)].append(is_recalled)
    return {group for (group, _), recalled in runs.items() if 2 * sum(recalled) > len(recalled)}


def _recalled(head: Head, reader: Reader, decisions: Sequence[Decision]) -> Mask:
    knowledge = head.parts.knowledge
    queries = [checked_query(decision.context, decision.history, None, head.parts.masked) for decision in decisions]
    fields = knowledge.encode(queries, reader)[0].split(len(knowledge.text_features))
    shards = knowledge.memory.shards
    homes = knowledge.memory.shard_of(fields) if len(shards) > 1 else np.zeros(len(queries), int)
    recalled = np.zeros(len(queries), bool)
    for home in set(homes.tolist()):
        shard, rows = shards[home], (homes == home).nonzero()[0]
        same = np.ones((len(rows), len(shard.decisions)), bool)
        for index, field in zip(shard.texts, fields, strict=True):
            texts = field.take(rows)
            embedded, bags = texts.dense[:, : index.embeddings.shape[1]], texts.bags
            to_itself = np.vecdot(embedded, embedded) + np.bincount(bags.rows, bags.weights**2, len(rows))
            same &= np.abs(index.similarity(texts)[:, : len(shard.decisions)] - to_itself[:, None]) < ROUNDING
        recalled[rows] = same.any(axis=1)
    return recalled
