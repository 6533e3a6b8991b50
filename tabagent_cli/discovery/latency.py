"""What a feature adds to one decision, estimated from sizes. A clock's noise would decide what is kept."""

from statistics import fmean

from tabagent_cli.decisions import DecisionSet
from tabagent_cli.head.memory_training import ONE_SHARD_LIMIT
from tabagent_cli.head.terms import MAX_CHARACTERS
from tabagent_cli.schema.card import Feature
from tabagent_cli.schema.fields import as_text
from tabagent_cli.schema.table import state_record

_MICROSECONDS = {
    # Fixed, and then for each character of the source, each candidate and each remembered decision.
    "text": (60, 0.2, 0.04, 0.01),
    "similarity": (100, 0.5, 0.1, 0),
    "neighbour-outcome": (150, 0.5, 0.04, 0.1),
    "co-usage": (40, 0.1, 0.03, 0),
}
_OTHERS = (25, 0.05, 0.01, 0)


def estimated_ms(feature: Feature, train: DecisionSet) -> float:
    decisions, length = train.decisions[:: 1 + len(train.decisions) // 200], 0.0
    if feature.family != "schema":
        length = fmean(min(len(as_text(feature.read(state_record(each.query)))), MAX_CHARACTERS) for each in decisions)
    operator = "similarity" if (feature.family, feature.operator) == ("schema", "text") else feature.operator
    sizes = 1, length, len(train.ids), min(len(train.decisions), ONE_SHARD_LIMIT)
    return sum(size * cost for size, cost in zip(sizes, _MICROSECONDS.get(operator, _OTHERS), strict=True)) / 1000
