"""What the proxy hid and saved, or in shadow mode would have: as headers, metrics, and a report over all workers."""

from collections import defaultdict
from typing import Any
from urllib.parse import quote

from prometheus_client import Counter, Histogram
from prometheus_client.parser import text_string_to_metric_families

from tabagent_cli.filtering import Selection
from tabagent_cli.serving.monitoring import SECONDS, metrics_response
from tabagent_cli.serving.proxy.relay import Headers
from tabagent_cli.serving.proxy.shortlists import Shortlist

MAX_HEADER_LENGTH = 600
_PREFIX = "tabagent_proxy_"
CALLS = Counter(_PREFIX + "calls", "LLM calls, by why tools were hidden or not.", ["api", "reason"])
TOOLS = Counter(_PREFIX + "tools", "Tools offered, hidden and unknown to the head, summed over calls.", ["state"])
SAVED_TOKENS = Counter(_PREFIX + "saved_tokens", "The estimated size of the hidden definitions.")
USD = Counter(_PREFIX + "usd", "Estimated under prompt caching: saved, and lost to a changed list.", ["effect"])
REPLIES = Counter(_PREFIX + "replies", "Whole replies: with text only, calling kept tools, or a hidden one.", ["calls"])
MISSED = Counter(_PREFIX + "missed_tools", "Replies that called this hidden tool.", ["tool"])
RECORDED = Counter(_PREFIX + "recorded", "Calls that were recorded.")
FAILURES = Counter(_PREFIX + "upstream_failures", "Requests on which the upstream was unreachable or broke off.")
CHOOSING = Histogram(_PREFIX + "choosing_seconds", "Reading a call, choosing its tools, writing it.", buckets=SECONDS)


def headers_of(shortlist: Shortlist, shadow: bool) -> Headers:
    selection = shortlist.selection
    values = {
        "mode": "shadow" if shadow else "live",
        "reason": selection.reason,
        "head": shortlist.head,
        "hidden": len(selection.hidden),
        "hidden-tools": _listed(selection.hidden),
        "unknown": len(selection.unknown),
        "unknown-tools": _listed(selection.unknown),
    }
    return [(f"x-tabagent-{name}".encode(), str(value).encode()) for name, value in values.items() if value != ""]


def count_call(api: str, offered: int, selection: Selection, answered: bool) -> None:
    CALLS.labels(api, selection.reason).inc()
    for state, count in (("offered", offered), ("hidden", len(selection.hidden)), ("unknown", len(selection.unknown))):
        if count:
            TOOLS.labels(state).inc(count)
    if answered and (selection.hidden or selection.saving):
        SAVED_TOKENS.inc(selection.saved_tokens)
        USD.labels("saved" if selection.saving > 0 else "lost").inc(abs(selection.saving))


def count_reply(selection: Selection, called: list[str], missed: list[str]) -> None:
    REPLIES.labels("hidden" if missed else "kept" if called else "none").inc()
    for name in missed:  # A client chooses the names of unknown tools, so those make no label.
        MISSED.labels(name if name in selection.scores else "other").inc()


def report(shadow: bool) -> dict[str, Any]:
    sums: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(int))
    for family in text_string_to_metric_families(bytes(metrics_response().body).decode()):
        for sample in family.samples:
            if sample.name.endswith("_total"):
                label = sample.labels.get("reason") or next(iter(sample.labels.values()), "")
                value = int(sample.value) if sample.value % 1 == 0 else sample.value
                sums[family.name.removeprefix(_PREFIX)][label] += value
    missing, calling = sums["replies"]["hidden"], sums["replies"]["hidden"] + sums["replies"]["kept"]
    return {
        "mode": "shadow" if shadow else "live",
        "calls": sum(sums["calls"].values()),
        "reasons": sums["calls"],
        "tools": {state: sums["tools"][state] for state in ("offered", "hidden", "unknown")},
        "saved_tokens": sums["saved_tokens"][""],
        "saved_usd": round(sums["usd"]["saved"] - sums["usd"]["lost"], 6),
        "replies_calling_a_tool": calling,
        "replies_calling_a_hidden_tool": missing,
        # A model cannot call what it was not shown, so only shadow mode measures this.
        "miss_rate": missing / calling if shadow and calling else None,
        "missed_tools": sums["missed_tools"],
        "recorded": sums["recorded"][""],
        "not_recorded": sums["lost"]["recording"],
    }


def _listed(names: list[str]) -> str:
    """Percent-encoded, and as many as fit."""
    listed = quote(",".join(names)[: MAX_HEADER_LENGTH + 1], safe=",")
    return listed if len(listed) <= MAX_HEADER_LENGTH else listed[:MAX_HEADER_LENGTH].rpartition(",")[0] + ",..."
