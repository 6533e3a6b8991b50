"""Make the tables and the headline figures of docs/measurements.md and README.md from the stored CSV files.

A page asks for a block with the lines `<!-- measured: NAME -->` and `<!-- end -->`, and all between them is rewritten.
"""

import csv
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import fmean, geometric_mean

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "results" / "measurements"
PAGES = ROOT / "README.md", ROOT / "docs" / "measurements.md"
MARKED = re.compile(r"(<!-- measured: ([\w-]+) -->\n).*?(?=<!-- end -->)", re.DOTALL)

Row = dict[str, str]


def interval(name: str) -> str:
    return f"{{{name}}} [{{{name}_low}}, {{{name}_high}}]"


def quality_beside(other: str) -> dict[str, str]:
    return {
        "P@R": "{p_at_r}",
        f"{other}'s": "{their_p_at_r}",
        "Fewer errors, %": "{error_cut}",
        "Recall@9": "{recall_at_9}",
        f"{other}'s Recall@9": "{their_recall_at_9}",
    }


SET = {"Set": "{set}"}
LATENCY = {"p50, ms": "{p50}", "p99, ms": "{p99}", "Failed": "{failed}", "A worker, MB": "{worker_mb}"}
COMMANDS = {"Command or call": "`{name}`", "Seconds": "{seconds}", "Peak memory, MB": "{peak_mb}"}
TABLES = {
    "rival": SET | {"Examples each": "{shots}", "Folds": "{folds}"} | quality_beside("Rival"),
    "catalog": SET | {"Folds": "{folds}"} | quality_beside("Rival"),
    "peer": SET | quality_beside("Peer") | {"P@R of `encoder=static`": "{static_p_at_r}"},
    "calibration": SET
    | {
        "Decisions": "{decisions}",
        "Calibration error, points": "{calibration_error}",
        "Answered, %": "{answered}",
        "Wrong among those, %": "{wrong}",
        "Shortlists with every needed id, %": "{coverage}",
        "Their mean length": "{shortlist}",
    },
    "out-of-scope": {
        "Settings": "{settings}",
        "Out of scope and deferred, %": "{deferred}",
        "In scope and answered, %": "{answered}",
    },
    "languages": {
        "Language": "{language}",
        "Requests": "{requests}",
        "`minilm`": "{minilm}",
        "`multilingual`": "{multilingual}",
        "`labse`": "{labse}",
    },
    "new-tools": {
        "The ten tools in training": "{in_training}",
        "Requests": "{requests}",
        "Among the best five, %": "{among_best_five}",
    },
    "ablation": {"Setting": "`{setting}`", "Mean": "{mean}"}
    | {
        name: interval(name)
        for name in ("appworld-tools", "azuremcp", "banking77", "metatool", "skillsbench", "tau2-next")
    },
    "discovery": SET
    | {
        "Metric": "`{metric}`",
        "With the discovered card": "{discovered}",
        "Gain over the request and history": interval("over_request"),
        "Gain over every field": interval("over_default"),
    },
    "synthesis": SET
    | {"P@R with none": "{p_at_r}"}
    | {f"`{kind}`": interval(kind) for kind in ("rules", "swap", "allocation", "cold-start")},
    "replay": {
        "Logs": "{logs}, {tools} tools",
        "Head": "{head}",
        "Search": "{search}",
        "Reached every tool, %": interval("conversations_whole"),
        "Searches, cold": interval("searches"),
        "Cost, cold": interval("cost_cold"),
        "Cost, shared": interval("cost_shared"),
    },
    "misleading-catalogs": {
        "Conversations": "{conversations}",
        "Cases": "{cases}",
        "Mean cost": "{mean}",
        "Worst cost": "{worst}",
        "Cases above 102": "{over_102}",
    },
    "cuga": {
        "`max_results`": "{max_results}",
        "Answered without the LLM, %": "{answered}",
        "Of those, with every needed tool, %": "{complete}",
    },
    "router": SET | {"Calls": "{calls}", "Answered by the head, %": "{answered}", "Wrong among those, %": "{wrong}"},
    "drift": {"Trained on": "{trained_on}"}
    | {name: f"{{{name}}}" for name in ("tau2-airline", "tau2-retail", "appworld-tools", "metatool")},
    "rival-time": SET
    | {"Examples each": "{shots}", "Ours, ms": "{ms}", "Rival, ms": "{their_ms}", "Times faster": "{times_faster}"},
    "peer-time": SET
    | {"A decision, ms: peer": "{their_ms}", "default": "{ms}", "static": "{static_ms}"}
    | {"Five folds, s: peer": "{their_seconds}", "default head": "{seconds}", "static head": "{static_seconds}"},
    "long-texts": {
        "Decisions": "{decisions}",
        "CPU seconds": "{cpu_seconds}",
        "Peak memory, MB": "{peak_mb}",
        "On disk, MB": "{head_mb}",
    },
    "service": {"Head": "{head}", "Phase": "{phase}", "Decisions a second": "{a_second}"} | LATENCY,
    "proxy": {"Phase": "{phase}", "Body, kB": "{kb}", "With tools hidden, %": "{trimmed}"} | LATENCY,
    "reading-logs": {
        "A line holds": "{line}",
        "Log, MB": "{mb}",
        "Runs": "{runs}",
        "MB a CPU second": "{mb_a_cpu_second}",
        "Peak memory, MB": "{peak_mb}",
    },
    "batch": {"`reproduce bpo`": "{run}", "Seconds": "{seconds}"},
    "commands": COMMANDS,
    "commands-tenfold": COMMANDS,
}
"""For each part, the heading of each column and how to fill it from a stored row."""


def numbers(rows: Iterable[Row], column: str) -> list[float]:
    return [float(row[column]) for row in rows]


def fewer_errors(rows: list[Row]) -> tuple[str, str]:
    """Return the mean and the worst case in words."""
    cut = fmean(numbers(rows, "error_cut"))
    lead, name = min((float(row["p_at_r"]) - float(row["their_p_at_r"]), row["set"]) for row in rows)
    worst = f"{abs(lead):.1f} points {'behind' if lead < 0 else 'ahead'}, on {name}"
    return f"{abs(cut):.1f}% {'more' if cut < 0 else 'fewer'} errors", worst


def times_faster(rows: list[Row], ours: str = "ms", theirs: str = "their_ms") -> tuple[str, str]:
    """Return the geometric mean and the worst case in words."""
    ratios = [(float(row[theirs]) / float(row[ours]), row["set"]) for row in rows]
    return f"{geometric_mean(ratio for ratio, _ in ratios):.1f} times as fast", "{:.1f} times, on {}".format(
        *min(ratios)
    )


def in_short(subject: str, mean: str, worst: str) -> str:
    return f"{subject} {mean} on average. The worst case is {worst}."


def quality_summary(rows: list[Row]) -> str:
    return in_short("Our head makes", *fewer_errors(rows))


def peer_time_summary(rows: list[Row]) -> str:
    return "\n".join(
        "- " + in_short(f"{job} the {head} head is", *times_faster(rows, prefix + unit, f"their_{unit}"))
        for job, unit in (("At a decision,", "ms"), ("Over five folds,", "seconds"))
        for head, prefix in (("default", ""), ("static", "static_"))
    )


def languages_summary(rows: list[Row]) -> str:
    def gap(encoder: str) -> str:
        english, *others = numbers((row for row in rows if row[encoder]), encoder)
        return f"{english - fmean(others):.1f} points with `{encoder}`"

    return f"On average the other languages are behind English by {gap('multilingual')}, and by {gap('labse')}."


def commands_summary(rows: list[Row]) -> str:
    seconds = {row["name"]: float(row["seconds"]) for row in rows if row["peak_mb"]}
    logs = f"The logs have {int(rows[0]['runs']):,} runs from `{rows[0]['text']}`."
    if not {"tabagent onboard", "evaluate()"} <= seconds.keys():
        return logs
    ratio = seconds["tabagent onboard"] / seconds["evaluate()"]
    return f"{logs} `onboard` takes {ratio:.1f} times as long as `evaluate` of our head alone."


SUMMARIES: dict[str, Callable[[list[Row]], str]] = {
    "rival": quality_summary,
    "catalog": quality_summary,
    "peer": quality_summary,
    "languages": languages_summary,
    "rival-time": lambda rows: in_short("Our head is", *times_faster(rows)),
    "peer-time": peer_time_summary,
    "commands": commands_summary,
    "commands-tenfold": commands_summary,
}
HEADLINES = (
    ("Accuracy", "MiniLM with a logistic regression", "rival", fewer_errors),
    ("Accuracy from a catalog alone", "MiniLM with BM25", "catalog", fewer_errors),
    ("Accuracy", "The authors' package", "peer", fewer_errors),
    ("Time of a decision", "Those two uses of MiniLM", "rival-time", times_faster),
    ("Time of a decision", "The authors' package", "peer-time", times_faster),
    ("The same, with `encoder=static`", "The authors' package", "peer-time", lambda r: times_faster(r, "static_ms")),
)


def stored(part: str, results: Path) -> tuple[list[Row], str]:
    """Return a part's rows, or else none and the reason."""
    if not (path := results / f"{part}.csv").exists():
        return [], "no figures are stored for this release"
    rows = list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))
    return ([], rows[0]["not_run"]) if "not_run" in rows[0] else (rows, "")


def table(headings: Iterable[str], rows: list[list[str]]) -> str:
    are_figures = (
        all(re.fullmatch(r"[-\d.,\[\] ]+|all|n/a", cell) for cell in each) for each in zip(*rows, strict=True)
    )
    lines = headings, ["---:" if right else "---" for right in are_figures], *rows
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def headline(results: Path) -> str:
    lines, sentences = [], []
    for what, other, part, describe in HEADLINES:
        rows, reason = stored(part, results)
        lines.append([what, other, str(len(rows)), *(describe(rows) if rows else ("not run", reason))])
    if rows := stored("rival-time", results)[0]:
        times = numbers(rows, "ms")
        sentences.append(f"A decision takes {geometric_mean(times):.1f} ms on one core, and {max(times):.1f} at most.")
    for row in stored("replay", results)[0][:1]:
        sentences.append(
            "Replayed on an agent with {tools} real MCP tools, the tool filter leaves {cost_cold}% of the bill with a"
            " cold prompt cache and\n{cost_shared}% with a warm one.".format_map(row)
        )
    for row in stored("router", results)[0]:
        sentences.append(
            "As a router on BANKING77, the proxy answers {answered}% of the calls itself, and {wrong}% of those answers"
            " are wrong.".format_map(row)
        )
    headings = "Our head's", "Beside", "Cases", "On average", "In the worst case"
    return f"{table(headings, lines)}\n\n{chr(10).join(sentences)}".strip()


def block(name: str, results: Path = RESULTS) -> str:
    if name == "headline":
        return headline(results)
    rows, reason = stored(name, results)
    if not rows:
        return f"The part `{name}` was not run: {reason}."
    cells = [[cell.format_map(row) or "n/a" for cell in TABLES[name].values()] for row in rows]
    summary = [SUMMARIES[name](rows)] if name in SUMMARIES else []
    source = f"[`{name}`](../results/measurements/{name}.csv)"
    origin = f"The part {source}, at commit `{rows[0]['commit']}`, on {rows[0]['machine']}."
    return "\n\n".join([*summary, table(TABLES[name], cells), origin])


def current(page: Path) -> str:
    return MARKED.sub(lambda found: f"{found[1]}\n{block(found[2])}\n\n", page.read_text(encoding="utf-8"))


def rewrite() -> None:
    for page in PAGES:
        page.write_text(current(page), encoding="utf-8")
