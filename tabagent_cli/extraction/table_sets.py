"""Decisions from a plain table: choices or rewards, with a row per request (wide) or per request and arm (long)."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import orjson

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.masking import mask_value
from tabagent_cli.decisions import Candidate
from tabagent_cli.extraction.builder import Built
from tabagent_cli.extraction.census import Census, Options
from tabagent_cli.extraction.choices import Spellings, hidden, stored
from tabagent_cli.extraction.grouping import Grouper, as_compared
from tabagent_cli.traces.context import shortened
from tabagent_cli.traces.tables import Layout, Row, cell_text
from tabagent_cli.traces.values import number, parsed, truth

FAILED_ROWS = "failed rows"
_MISSING = {"", "na", "n/a", "nan", "null", "none", "-", "--", "\\n"}
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]?")
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


@dataclass
class _Case:
    """One request, with what all its rows say."""

    context: dict[str, Any]
    group: str
    chosen: set[str] = field(default_factory=set)
    rewards: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    costs: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))


class TableSet:
    def __init__(self, census: Census, options: Options, catalog: tuple[Candidate, ...] | None) -> None:
        self._census, self._options = census, options
        self._catalog = {tool.id: tool for tool in catalog or ()}
        self._spellings = Spellings(options.masked)
        self._skipped: Counter[str] = Counter()
        self._notes: list[str] = []
        self._cases: dict[Any, _Case] = {}
        self._unused: dict[str, None] = {}
        self._is_long = False
        self.choices: Counter[str] = Counter()
        """How often each label or arm occurs."""

    def build(self) -> Built:
        rows = [(row, self._options.columns.layout(row.cells, row.place)) for row in self._census.rows]
        spelled = Counter(label for row, layout in rows for label in _labels(row, layout))
        # The catalog's spelling wins, then the most frequent, then the plainest.
        for label in [
            *self._catalog,
            *sorted(spelled, key=lambda label: (-spelled[label], len(label.encode()), label.swapcase())),
        ]:
            self._spellings.of(label)
        for position, (row, layout) in enumerate(rows):
            self._add(row, position, layout)
        cases = list(self._cases.values())
        cases = self._settle_rewards(cases) if any(case.rewards for case in cases) else cases
        grouper = Grouper()
        for case in cases:
            grouper.add(case.group, case.context["request"])
        groups = grouper.names()
        names = {name for case in cases for name in (*case.chosen, *case.rewards)} | self._catalog.keys()
        tools = (self._catalog.get(name) or Candidate(id=name) for name in sorted(names))
        candidates = [stored(tool, self._options.masked) for tool in tools]
        self._notes += grouper.notes()
        if self._unused:
            unused = ", ".join(map(hidden, list(self._unused)[:12]))
            self._notes.append(f"Columns left out: {unused}. --context adds one that is known before the choice.")
        lines = (_line(place, *pair, len(names)) for place, pair in enumerate(zip(cases, groups, strict=True)))
        return Built(candidates, lines, len(cases), len(set(groups)), self._options.masked, self._skipped, self._notes)

    def _add(self, row: Row, position: int, layout: Layout) -> None:
        cells = row.cells
        outcomes = {*layout.choices, *layout.rewards.values()}
        used = {layout.request, layout.group, layout.id, *outcomes, *layout.context, *layout.costs.values()}
        for header in layout.context:
            if header in outcomes:
                raise TabAgentError(f"--context: {hidden(header)!r} holds the answer, which is not known beforehand")
            if header.strip() == "request" and header != layout.request:
                raise TabAgentError("--context: 'request' is the name of the --request text; rename that column")
        self._unused.update((header, None) for header in cells if header not in used)
        request = cell_text(cells[layout.request]).replace("\r\n", "\n")
        labels = [self._spellings.of(label) for label in _labels(row, layout)]
        rewards, costs = self._by_arm(row, layout.rewards, labels), self._by_arm(row, layout.costs, labels)
        self.choices.update(labels or rewards.keys())
        if reason := self._reason_to_skip(row, layout, request, labels, rewards):
            self._skipped[reason] += 1
            return
        known = {header.strip(): _feature(cells[header]) for header in layout.context}
        context = {
            **(mask_value(known) if self._options.masked else known),
            "request": shortened(request, self._options.masked),
        }
        group, case_id = (cell_text(cells[header]) if header else "" for header in (layout.group, layout.id))
        group = hidden(group, layout.group) if layout.group and self._options.masked else group
        self._is_long |= "" in layout.rewards
        if "" in layout.rewards and self._options.success is None and not self._options.all_runs:
            key: Any = (
                as_compared(request),
                group,
                repr(known),
            )  # The arms of a request. Ids are often those of rows here.
        elif rewards and not labels:
            key = position
        else:
            key, rewards = (as_compared(request), group, case_id) if case_id else position, {}
        case = self._cases.setdefault(key, _Case(context, group))
        case.chosen.update(labels)
        for amounts, by_arm in ((case.rewards, rewards), (case.costs, costs)):
            for arm, amount in by_arm.items():
                amounts[arm].append(amount)

    def _by_arm(self, row: Row, headers: dict[str, str], labels: list[str]) -> dict[str, float]:
        amounts = {arm: amount for arm, header in headers.items() if (amount := _amount(row, header)) is not None}
        if "" in amounts:
            return dict.fromkeys(labels, amounts[""])
        return {self._spellings.of(arm): amount for arm, amount in amounts.items()}

    def _reason_to_skip(
        self, row: Row, layout: Layout, request: str, labels: list[str], rewards: dict[str, float]
    ) -> str | None:
        if not request:
            return "rows with no request"
        if layout.choices and not labels:
            return "rows with no choice"
        if self._options.success is not None:
            cells = {header: _feature(cell) for header, cell in row.cells.items()}
            if not self._census.judge(cells, row.place):
                return FAILED_ROWS
        elif layout.rewards and not rewards and not self._options.all_runs:
            return "rows with no reward"
        return None if labels or rewards else "rows with no reward"

    def _settle_rewards(self, cases: list[_Case]) -> list[_Case]:
        """Rewards that compare arms make a policy. Where a request has only one, that is the outcome of its choice."""
        compared = [case for case in cases if len(case.rewards) > 1]
        if not self._is_long or 2 * len(compared) >= len(cases):
            self._skipped["requests with a reward for one arm only"] = len(cases) - len(compared)
            return compared
        self._notes.append(
            "Most requests have one choice, so the reward counts as its outcome and rows below 1 as failed;"
            " --success sets another rule."
        )
        for case in cases:
            case.chosen = {arm for arm, rewards in case.rewards.items() if any(map(truth, rewards))}
            self._skipped[FAILED_ROWS] += sum(
                not truth(reward) for rewards in case.rewards.values() for reward in rewards
            )
            case.rewards.clear()
        return [case for case in cases if case.chosen]


def _line(position: int, case: _Case, group: str, catalog_size: int) -> bytes:
    line: dict[str, Any] = {"id": f"{position:07}", "group": group, "context": case.context}
    if not case.rewards:
        line["chosen"] = sorted(case.chosen)
    else:
        line["rewards"] = {arm: fmean(rewards) for arm, rewards in sorted(case.rewards.items())}
        if case.costs.keys() >= case.rewards.keys():
            line["costs"] = {arm: fmean(case.costs[arm]) for arm in line["rewards"]}
        if len(case.rewards) < catalog_size:
            line["candidates"] = sorted(case.rewards)
    return orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)


def _labels(row: Row, layout: Layout) -> Iterator[str]:
    """One column holds a label or a JSON list of them. Several columns are flags, each named after its label."""
    for header in layout.choices:
        if len(layout.choices) > 1:
            yield from [header.strip()] if cell_text(row.cells[header]).lower() == "x" or _amount(row, header) else []
        else:
            cell = parsed(row.cells[header])
            labels = (" ".join(cell_text(label).split()) for label in (cell if isinstance(cell, list) else [cell]))
            yield from (label for label in labels if label.lower() not in _MISSING - {"none"})


def _feature(cell: Any) -> Any:
    """A cell as the same value, whether the file had types or only text. A leading zero marks a code."""
    if isinstance(cell, list | dict | bool):
        return cell
    text = cell_text(cell)
    if re.fullmatch(r"-?(?:0|[1-9]\d{0,11})(?:\.\d+)?", text):
        return orjson.loads(text)
    return {"true": True, "false": False, "": None}.get(text.lower(), text)


def _amount(row: Row, header: str) -> float | None:
    text = cell_text(row.cells[header])
    if text.lower() in _MISSING or _SPREADSHEET_ERROR.fullmatch(text):
        return None
    bare = re.sub(r"[\s$€£%']", "", as_compared(text)).replace("\u2212", "-")
    if _AMBIGUOUS.fullmatch(bare):
        raise TabAgentError(
            f"{row.place}: {text!r} in {hidden(header)!r} could have a decimal comma or a thousands separator;"
            " write it with a decimal point and no separator"
        )
    if "," in bare and "." in bare:  # The later of the two is the decimal sign.
        bare = bare.replace(min(",.", key=bare.rfind), "")
    if (amount := number(bare.replace(",", "."))) is not None:
        return amount / 100 if text.endswith("%") else amount
    if (outcome := truth(text)) is None:
        raise TabAgentError(f"{row.place}: the column {hidden(header)!r} should hold a number, true or false")
    return float(outcome)
