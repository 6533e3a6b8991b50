"""What onboarding found, as sentences, tables, code to paste and one HTML page. `--json` prints the same findings."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tabagent_cli.base.masking import mask, mask_value
from tabagent_cli.base.page import render
from tabagent_cli.base.tables import Table
from tabagent_cli.decisions import DecisionSet, Kind
from tabagent_cli.extraction import NEXT_TOOL, TABLE, TASK_TOOLS, Summary
from tabagent_cli.onboarding.measurement import EMBEDDING, FOLDS, HEAD, Measurement, quoted
from tabagent_cli.onboarding.verdict import Assumptions, Saving, Verdict, has_several_labels

_TONES = {Verdict.DEPLOY: "good", Verdict.COLLECT_MORE: "open", Verdict.DO_NOT_DEPLOY: "bad"}
_METRICS = {
    "P@R": "P@R is the share of the R needed candidates among the first R. With one needed, it is accuracy.",
    "Route@1": "Route@1 is the mean reward of the chosen arm, times 100. Popularity is the best fixed arm.",
}


@dataclass(frozen=True)
class Findings:
    decision: str
    verdict: Verdict
    grounds: list[str]
    card: dict[str, Any]
    held_out: Measurement | None
    saving: Saving | None
    assumptions: Assumptions
    next_steps: str
    code: str
    remarks: list[str]

    @property
    def code_title(self) -> str:
        return "To ask the head in Python" if self.verdict is Verdict.DEPLOY else "To try the head all the same"


def tables(findings: Findings) -> list[Table]:
    if not (measured := findings.held_out):
        return []
    curve = [[f"{point.training_groups:,}", str(point.score)] for point in measured.learning_curve]
    return [
        *([_bills(findings.saving, findings.assumptions)] if findings.saving else []),
        _methods(measured),
        Table("Learning curve", ["training tasks", measured.metric], (1,), [curve]),
        *([_misses(measured)] if measured.worst_misses else []),
    ]


def page(summary: Summary, findings: Findings, card: list[Table]) -> str:
    skipped = [f"Skipped {reason}: {count:,}" for reason, count in summary.skipped.items()]
    return render(
        "onboarding/templates/onboarding.html",
        summary=summary,
        findings=findings,
        tone=_TONES[findings.verdict],
        tables=[*tables(findings), *card],
        reading_notes=[mask(note) for note in (*skipped, *summary.notes)],
    )


def _bills(saving: Saving, assumed: Assumptions) -> Table:
    rows = [[saving.today.way, f"{saving.today.cost:,.2f}", ""]]
    rows += [[bill.way, f"{bill.cost:,.2f}", str(saving.money_saved)] for bill in saving.with_head]
    title, notes = "Cost of 1,000 requests", [saving.basis]
    if saving.errors_allowed is not None:
        options = " ".join(f"--{name.replace('_', '-')} {amount}" for name, amount in assumed)
        title = "USD for 1,000 calls, with prompt caching"
        notes.append(f"Assumed, in USD per million tokens and in tokens where the logs give none: {options}")
    return Table(title, ["way", "cost", "saved, %"], (1, 2), [rows], notes)


def _methods(measured: Measurement) -> Table:
    header = ["method", measured.metric, "the head's lead", "list for 95%", "list for 99%"]
    rows = [
        [
            name,
            str(each.score),
            "" if name == HEAD else f"{each.head_lead:+z.1f}",
            f"{each.size_for_95}",
            f"{each.size_for_99}",
        ]
        for name, each in sorted(measured.methods.items(), key=lambda entry: -entry[1].score.value)
    ]
    width = len(header) if measured.methods[HEAD].size_for_95 else 3
    basis = f"{measured.decisions:,} decisions of {measured.groups:,} tasks in {FOLDS} folds, with 95% intervals."
    notes = [basis, _METRICS[measured.metric], *(f"{name}: not run: {why}" for name, why in measured.not_run.items())]
    notes += [
        f"To save time, {name} and the lead over it are from training on half the tasks." for name in measured.on_half
    ]
    return Table("On held-out tasks", header[:width], range(1, width), [[row[:width] for row in rows]], notes)


def _misses(measured: Measurement) -> Table:
    header = ["the user's latest words", "needed", "its rank", "first choice", "deferred"]
    rows = [
        [miss.text, miss.needed, str(miss.rank), miss.answered, "yes" if miss.deferred else "no"]
        for miss in measured.worst_misses
    ]
    return Table("Worst misses", header, (), [rows])


def further_grounds(measured: Measurement) -> Iterator[str]:
    """Say how the embedding baseline did, how long a shortlist has to be, and what more runs have added."""
    if EMBEDDING in measured.methods:
        lead = measured.methods[EMBEDDING].head_lead
        both = ", when both train on half of the tasks" if EMBEDDING in measured.on_half else ""
        yield f"Its lead over MiniLM with a logistic regression ({EMBEDDING}) is {lead:+z.1f} points{both}."
    if (head := measured.methods[HEAD]).size_for_95:
        yield (
            f"Of {measured.mean_offered:.0f} candidates on offer, a list of {head.size_for_95} holds 95% of the needed"
            f" ones, and a list of {head.size_for_99} holds 99%."
        )
    *_, half, whole = measured.learning_curve
    yield (
        f"From {half.training_groups:,} to {whole.training_groups:,} training tasks, {measured.metric} goes from"
        f" {half.score.value:.1f} to {whole.score.value:.1f}."
    )


_IMPORT_CONTEXT = """\
from tabagent_cli.extraction.choices import next_query
from tabagent_cli.traces.messages import events_of
"""
_BEST_TOOLS = "print(answer.ids[:5])  # The likeliest tools. To hide others, use the proxy or a hook, as above.\n"
_CHOICE = 'print("ask the LLM" if answer.defer else answer.ids[0])\n'
_CHOICES = """\
likely = [name for name, probability in zip(answer.ids, answer.probabilities) if probability >= 0.5]
print("ask the LLM" if answer.defer else likely or answer.ids[:1])
"""
_ARM = "print(answer.ids[0])\n"
_TOOL_STEPS = """\
# See what the filter would hide and cost, on runs that the head has not seen:
tabagent replay {head} NEW_LOGS --compare
# Watch live traffic, with the agent's base URL set to this proxy. Without --shadow it filters:
tabagent proxy {head} --upstream https://api.openai.com/v1 --shadow
# Or filter in the agent's process, with tabagent_cli.hooks.langchain.ToolFilterMiddleware
# or tabagent_cli.hooks.agents.ToolFilterProvider.
"""
_CALL_STEPS = """\
# Compare it with the LLM on live traffic, with the agent's base URL set to this proxy. Without --shadow it answers:
tabagent proxy {head} --upstream https://api.openai.com/v1 --shadow
"""
_CHOICE_STEPS = "# To ask the LLM only where the head defers, use tabagent_cli.hooks.fallback.decide_or_ask.\n"
_SERVING = "# Answer over HTTP, at POST /v1/decide:\ntabagent serve {head} --port 8000\n"


def next_steps(head: Path, decision: str, kind: Kind) -> str:
    """Write the commands that fit this decision, as a shell script."""
    if decision in (NEXT_TOOL, TASK_TOOLS):
        steps = _TOOL_STEPS
    elif decision == TABLE:
        steps = "" if kind is Kind.POLICY else _CHOICE_STEPS
    else:
        steps = _CALL_STEPS + _CHOICE_STEPS
    return (steps + _SERVING).format(head=shlex.quote(str(head)))


def code_to_paste(head: Path, decision: str, decision_set: DecisionSet) -> str:
    """Write Python that runs as it is, on a request from the logs."""
    example = mask_value(decision_set.decisions[0].context)
    context = {key: quoted(value) if isinstance(value, str) else value for key, value in example.items()}
    if decision in (TABLE, TASK_TOOLS):
        imports, asking = "", f"answer = head.decide({context!r})\n"
    else:
        imports = _IMPORT_CONTEXT
        asking = (
            f'messages = [{{"role": "user", "content": {context["request"]!r}}}]\n'
            f"query = next_query({decision!r}, events_of(messages))\n"
            "answer = head.decide(query.context, query.history)\n"
        )
    if decision in (NEXT_TOOL, TASK_TOOLS):
        using = _BEST_TOOLS
    elif decision_set.kind is Kind.POLICY:
        using = _ARM
    else:
        using = _CHOICES if has_several_labels(decision_set) else _CHOICE
    return f"import tabagent_cli\n{imports}\nhead = tabagent_cli.load({str(head)!r})\n{asking}{using}"
