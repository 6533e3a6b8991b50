"""Make decisions of a plain table: choices or rewards, with a row per request (wide) or per request and arm (long).

A table beside logs holds corrections: the right answers to requests, which win over what the agent chose.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import Any

import orjson

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.masking import mask, mask_value
from tabagent_cli.decisions import Candidate
from tabagent_cli.extraction.builder import Built, SetBuilder, cut_notes
from tabagent_cli.extraction.choices import Spellings, hidden, stored
from tabagent_cli.extraction.grouping import Grouper, as_compared
from tabagent_cli.extraction.selection import RunSelector, Summary, success_option
from tabagent_cli.traces.context import TEXT_LENGTH, shortened
from tabagent_cli.traces.injected import typed
from tabagent_cli.traces.logs import IN_MEMORY
from tabagent_cli.traces.reader import field_path
from tabagent_cli.traces.tables import Roles, Row, cell_text, folded
from tabagent_cli.traces.values import is_off_scale, number, parsed, truth

TABLE = "table"
FAILED_ROWS = "failed rows"
MOST_REQUESTS_OF_A_TASK = 10
_NEVER_A_VALUE = re.compile(r"|--?|\\N|#N/A|#[A-Z/0]+[!?]")
"""What databases and spreadsheets write for a missing value or an error."""
_PERHAPS_MISSING = {"n/a", "nan", "null"}
_SUMMARY = re.compile(r"(?i)(?:grand |sub)?(?:totals?|sum|average|mean|overall):?")
_NO_NUMBER = {*_PERHAPS_MISSING, "na", "none"}
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[,.]\d{3}")
_CODE = re.compile(r"[+0]\d+|\d{13,}|\d+[eE]\d+")
"""Digits that name something, such as a postcode or a phone, and would not survive being a number."""


@dataclass
class _Case:
    """One request, with what all its rows say."""

    context: dict[str, Any]
    group: str
    place: str
    chosen: set[str] = field(default_factory=set)
    rewards: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    costs: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))


def from_table(selector: RunSelector) -> tuple[Summary, Built]:
    """Build the set of the rows that were read. They count as runs, and the choices in them as calls."""
    table, summary, masked = _Table(selector, selector.rows), selector.summary(), selector.options.masked
    summary.format, summary.runs, summary.formats = TABLE, len(selector.rows), {TABLE: len(selector.rows)}
    summary.tool_calls, summary.distinct_tools = table.choices.total(), len(table.choices)
    grouper, cases = Grouper(), table.cases
    for case in cases:
        grouper.add(case.group, [case.context["request"]])
    groups = grouper.names()
    catalog = {tool.id: tool for tool in selector.catalog or ()}
    names = {name for case in cases for name in (*case.chosen, *case.rewards)} | catalog.keys()
    candidates = [stored(catalog.get(name) or Candidate(id=name), masked) for name in sorted(names)]
    lines = (_line(place, *pair, len(names)) for place, pair in enumerate(zip(cases, groups, strict=True)))
    return summary, Built(
        candidates, lines, len(cases), len(set(groups)), masked, table.skipped, grouper.notes + table.notes
    )


def apply_corrections(selector: RunSelector, builder: SetBuilder) -> None:
    """Let the tables among logs correct them. One that only lies in their folder must name some of their choices."""
    logs, known = selector.logs, builder.known_labels()
    tables = defaultdict(list)
    for row in selector.rows:
        tables[row.path].append(row)
    rows: list[Row] = []
    for path, own in tables.items():
        is_alone = path not in logs.files_with_runs
        labels = (label for row in own for label in _labels(row, selector.options.columns.roles(row)))
        if path == IN_MEMORY or (is_alone and (logs.files[path] or any(as_compared(one) in known for one in labels))):
            rows += own
    table = _Table(selector, rows, list(known.values()))
    cases = [case for case in table.cases if not case.rewards]
    if cases:
        # Of two rows for one request, the later is the newer word.
        latest = {as_compared(case.context["request"]): case for case in cases}.values()
        corrections = {case.context["request"]: (sorted(case.chosen), case.place) for case in latest}
        if new := sorted({label for case in latest for label in case.chosen} - set(known.values())):
            table.notes.append(f"Corrections that name nothing in the logs or the catalog: {', '.join(new[:12])}.")
        builder.correct(corrections, table.notes)
        selector.skipped.update(table.skipped)
    selector.skipped["rows of tables that lie among the logs"] = len(selector.rows) - (len(rows) if cases else 0)


class _Table:
    """Reads rows into `cases`."""

    def __init__(self, selector: RunSelector, rows: Sequence[Row], known_labels: Sequence[str] = ()) -> None:
        self._selector, self._options, self._rows = selector, selector.options, rows
        self._spellings = Spellings(selector.options.masked)
        self._cases: dict[Any, _Case] = {}
        self._cut_requests = 0
        self._columns: dict[str, dict[str, Any]] = {}
        self._keys: dict[str, str] = {}
        """A context's keys as they were first spelled, since files may spell one header in several ways."""
        self.skipped: Counter[str] = Counter()
        self.notes: list[str] = []
        self.choices: Counter[str] = Counter()
        """How often each label or arm occurs."""

        roles = list(map(self._options.columns.roles, rows))
        spelled = Counter(label for pair in zip(rows, roles, strict=True) for label in _labels(*pair))
        self._missing = self._markers_of_missing(spelled)
        # The catalog's spelling wins, then the most frequent, then the plainest.
        by_use = sorted(spelled, key=lambda label: (-spelled[label], len(label.encode()), label.swapcase()))
        for label in [*(tool.id for tool in selector.catalog or ()), *known_labels, *by_use]:
            self._spellings.of(label)
        distinct = dict(zip(roles, rows, strict=True))
        for each, row in distinct.items():
            self._check(each, row)
        for position, (row, each) in enumerate(zip(rows, roles, strict=True)):
            self._add(row, position, each)
        self.cases = list(self._cases.values())
        if any(case.rewards for case in self.cases):
            self._settle_rewards(next((each.rewards[""] for each in distinct if "" in each.rewards), None))
        self.notes += [*cut_notes(self._cut_requests), *dict.fromkeys(_used(*pair) for pair in distinct.items())][:8]

    def _markers_of_missing(self, spelled: Counter[str]) -> set[str]:
        """`NA` is North America. `null` and its like are labels only if they are about as common as the others."""
        doubtful = {label for label in spelled if label.lower() in _PERHAPS_MISSING}
        usual = median([count for label, count in spelled.items() if label not in doubtful] or [0])
        missing = {label for label in doubtful if spelled[label] < max(3, usual / 2)}
        for label in sorted((doubtful - missing) | (spelled.keys() & {"NA"})):
            self.notes.append(
                f"{label!r} counts as a label ({spelled[label]:,} rows); empty the cell where it means none."
            )
        return missing

    def _check(self, roles: Roles, row: Row) -> None:
        """Refuse context that gives the answer away, and a column taken by its name whose values say otherwise."""
        for header in roles.context:
            if header in (*roles.choices, *roles.rewards.values()):
                raise TabAgentError(f"--context: {hidden(header)!r} holds the answer, which is not known beforehand")
            if header.strip() == "request" and header != roles.request:
                raise TabAgentError("--context: 'request' is the name of the --request text; rename that column")
        columns = self._options.columns
        if not columns.choice and not roles.rewards and folded(roles.choices[0]) == "model":
            for header in _unused(roles, row):
                if 2 <= len(texts := self._texts(header)) <= len(self._rows) / 2 and None in map(number, texts):
                    raise TabAgentError(
                        f"{row.path}: the columns {roles.choices[0]!r} and {hidden(header)!r} could each be the choice;"
                        " name one with --choice"
                    )
        if roles.group and columns.group is None and folded(roles.group) == "group":
            groups = len(self._texts(roles.group))
            if groups and len(self._texts(roles.request)) > MOST_REQUESTS_OF_A_TASK * groups:
                raise TabAgentError(
                    f"{row.path}: the column {roles.group!r} has only {groups} values, so it may name teams or topics"
                    f" and not tasks; give --group {roles.group} to keep each in one fold, or --group '' to ignore it"
                )

    def _texts(self, header: str) -> set[str]:
        return {cell_text(row.cells.get(header)) for row in self._rows} - {""}

    def _add(self, row: Row, position: int, roles: Roles) -> None:
        masked = self._options.masked
        request = typed(cell_text(row.cells[roles.request]).replace("\r\n", "\n"))
        labels = [self._spellings.of(label) for label in _labels(row, roles) if label not in self._missing]
        rewards, costs = self._by_arm(row, roles.rewards, labels), self._by_arm(row, roles.costs, labels)
        self.choices.update(labels or rewards.keys())
        if reason := self._reason_to_skip(row, roles, request, labels, rewards):
            self.skipped[reason] += 1
            return
        self._cut_requests += len(request) > TEXT_LENGTH
        known = {self._keys.setdefault(folded(one), one.strip()): self._value(row, one) for one in roles.context}
        context = {**(mask_value(known) if masked else known), "request": shortened(request, masked)}
        group, case_id = (cell_text(row.cells[header]) if header else "" for header in (roles.group, roles.id))
        group = hidden(group, roles.group) if roles.group and masked else group
        key: Any = position
        if "" in roles.rewards and self._options.success is None and not self._options.all_runs:
            key = as_compared(request), group, repr(known)  # The arms of a request. Ids are often those of rows here.
        elif labels:
            key, rewards = (as_compared(request), group, case_id) if case_id else position, {}
        place = row.place.rpartition("/")[2]
        case = self._cases.setdefault(key, _Case(context, group, mask(place) if masked else place))
        case.chosen.update(labels)
        for amounts, by_arm in ((case.rewards, rewards), (case.costs, costs)):
            for arm, amount in by_arm.items():
                amounts[arm].append(amount)

    def _by_arm(self, row: Row, headers: dict[str, str], labels: list[str]) -> dict[str, float]:
        values = {arm: _amount(row, header, self._value(row, header)) for arm, header in headers.items()}
        amounts = {arm: amount for arm, amount in values.items() if amount is not None}
        if "" in amounts:
            return dict.fromkeys(labels, amounts[""])
        return {self._spellings.of(arm): amount for arm, amount in amounts.items()}

    def _value(self, row: Row, header: str, must_be_clear: bool = True) -> Any:
        """Read a cell as the same value whether the file had types or only text, and whatever part its column plays."""
        cell = row.cells[header]
        if not isinstance(cell, str):
            return cell if isinstance(cell, list | dict | bool) else _as_value(cell_text(cell))
        if header not in self._columns:
            self._columns[header] = _column_values(self._texts(header))
        if (value := self._columns[header].get(cell.strip())) is not ...:
            return value
        if must_be_clear:
            raise TabAgentError(
                f"{row.place}: {cell.strip()!r} in {hidden(header)!r} could have a decimal comma or a thousands"
                " separator; write the column's numbers with a decimal point and no separator"
            )
        return cell.strip()

    def _reason_to_skip(
        self, row: Row, roles: Roles, request: str, labels: list[str], rewards: dict[str, float]
    ) -> str | None:
        if not request:
            return "rows with no request"
        if not roles.choices and _SUMMARY.fullmatch(request):
            return "rows of totals"
        if roles.choices and not labels:
            return "rows with no choice"
        if self._options.success is not None and self._selector.is_table:
            rule = self._options.success.casefold()
            cells = {header: self._value(row, header, folded(header) in rule) for header in row.cells}
            # As in the other options, a header's letter case and spacing do not matter.
            succeeded = self._selector.judge(
                {folded(header): cell for header, cell in cells.items()} | cells, row.place
            )
            if not succeeded:
                return "rows where --success finds nothing" if succeeded is None else FAILED_ROWS
        elif roles.rewards and not rewards and not self._options.all_runs:
            return "rows with no reward"
        return None if labels or rewards else "rows with no reward"

    def _settle_rewards(self, long_column: str | None) -> None:
        """Rewards that compare arms make a policy. Where a request has only one, that is the outcome of its choice."""
        compared = [case for case in self.cases if len(case.rewards) > 1]
        if long_column is None or 2 * len(compared) >= len(self.cases):
            self.skipped["requests with a reward for one arm only"] = len(self.cases) - len(compared)
            self.cases = compared
            return
        values = {reward for case in self.cases for rewards in case.rewards.values() for reward in rewards}
        # A score that nobody called a reward may be a confidence or a rating.
        is_doubtful = not self._options.columns.reward and folded(long_column) == "score" and not values <= {0, 1}
        if is_doubtful or any(map(is_off_scale, values)):
            rule = success_option(f"{field_path(hidden(long_column))} >= {max(values):g}")
            raise TabAgentError(
                f"{self._rows[0].path}: {hidden(long_column)!r} goes from {min(values):g} to {max(values):g},"
                f" so it does not say which rows succeeded; give a rule, as in {rule},"
                " or keep every row with --all-runs"
            )
        self.notes.append(
            "Most requests have one choice, so the reward counts as its outcome and rows below 1 as failed;"
            " --success sets another rule."
        )
        for case in (case for case in self.cases if case.rewards):
            case.chosen = {arm for arm, rewards in case.rewards.items() if any(map(truth, rewards))}
            self.skipped[FAILED_ROWS] += sum(not truth(one) for rewards in case.rewards.values() for one in rewards)
            case.rewards.clear()
        self.cases = [case for case in self.cases if case.chosen]


def _unused(roles: Roles, row: Row) -> list[str]:
    used = {header for headers in roles.by_part().values() for header in headers}
    return [header for header in row.cells if header not in used]


def _used(roles: Roles, row: Row) -> str:
    parts = (
        f"{part} {', '.join(repr(hidden(one)) for one in headers[:12])}" for part, headers in roles.by_part().items()
    )
    note = f"Columns used: {'; '.join(parts)}."
    if unused := ", ".join(map(hidden, _unused(roles, row)[:12])):
        note += f" Columns left out: {unused}. --context adds one that is known before the choice."
    return note


def _line(position: int, case: _Case, group: str, catalog_size: int) -> bytes:
    line: dict[str, Any] = {"id": f"{position:07}", "group": group, "context": case.context}
    if case.group not in ("", group):
        line["task"] = case.group
    if not case.rewards:
        line["chosen"] = sorted(case.chosen)
    else:
        line["rewards"] = {arm: fmean(rewards) for arm, rewards in sorted(case.rewards.items())}
        if case.costs.keys() >= case.rewards.keys():
            line["costs"] = {arm: fmean(case.costs[arm]) for arm in line["rewards"]}
        if len(case.rewards) < catalog_size:
            line["candidates"] = sorted(case.rewards)
    return orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE)


def _labels(row: Row, roles: Roles) -> Iterator[str]:
    """One column holds a label or a JSON list of them. Several columns are flags, each named after its label."""
    for header in roles.choices:
        if len(roles.choices) > 1:
            text = cell_text(row.cells[header])
            yield from [header.strip()] if text.lower() == "x" or _amount(row, header, _as_value(text)) else []
        else:
            cells = cell if isinstance(cell := parsed(row.cells[header]), list) else [cell]
            if any(isinstance(one, dict) and "role" in one for one in cells):
                raise TabAgentError(
                    f"{row.place}: {hidden(header)!r} holds messages and no label; read them with --mapping"
                )
            labels = (" ".join(cell_text(label).split()) for label in cells)
            yield from (label for label in labels if not _NEVER_A_VALUE.fullmatch(label))


def _column_values(texts: set[str]) -> dict[str, Any]:
    """Read a column's distinct texts. A number that its column leaves open to two readings gives `...`."""
    values = {text: _as_value(text) for text in texts}
    numbers = {text: _bare(text) for text, value in values.items() if isinstance(value, int | float)}
    clear = (bare for bare in numbers.values() if not _EITHER_WAY.fullmatch(bare))
    has_decimal_commas = any(_decimal_sign(bare) == "," for bare in clear)
    for text, bare in numbers.items():
        if _EITHER_WAY.fullmatch(bare) and has_decimal_commas != ("," in bare):
            values[text] = ...
    if numbers and all(text in numbers or text.lower() in _NO_NUMBER or values[text] is None for text in texts):
        values |= dict.fromkeys(texts - numbers.keys())
    return values


def _as_value(text: str) -> Any:
    """Read a number as people write it, true or false, or nothing. Any other text stays as it is."""
    if _NEVER_A_VALUE.fullmatch(text):
        return None
    if len(text) > 40 or _CODE.fullmatch(bare := _bare(text)) or "_" in bare:
        return text
    sign = _decimal_sign(bare)
    thousands = re.compile(rf"(?<=\d)[{'.,'.replace(sign, '') if sign else '.,'}](?=\d{{3}}(?!\d))")
    if (amount := number(thousands.sub("", bare).replace(",", "."))) is None:
        return {"true": True, "false": False}.get(text.lower(), text)
    return amount / 100 if text.endswith("%") else int(amount) if amount.is_integer() and not sign else amount


def _bare(text: str) -> str:
    """Take off currency, percent and spaces between thousands, and write the accountant's `(3)` and `3-` as `-3`."""
    bare = re.sub(r"^\((?=.?\d)(.*)\)$|^(\d[\d.,]*)-$", r"-\1\2", as_compared(text).replace("\u2212", "-"))
    return re.sub(r"(?:^|(?<=^-))[$€£¥]\s?|\s?[$€£¥%]$|(?<=\d)[\s'](?=\d{3}(?!\d))", "", bare)


def _decimal_sign(bare: str) -> str:
    """Give the last comma or point, unless there are several of it, which makes it a separator of thousands."""
    sign = max(",.", key=bare.rfind)
    return sign if bare.count(sign) == 1 else ""


def _amount(row: Row, header: str, value: Any) -> float | None:
    if value is None or (isinstance(value, str) and value.lower() in _NO_NUMBER):
        return None
    amount = number(value)
    if amount is None and (amount := truth(value)) is None:
        raise TabAgentError(f"{row.place}: the column {hidden(header)!r} should hold a number, true or false")
    return float(amount)
