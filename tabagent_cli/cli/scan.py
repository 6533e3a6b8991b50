"""`tabagent scan`: list the decisions in an agent's logs that a head could take over."""

from dataclasses import asdict
from typing import TYPE_CHECKING

from tabagent_cli.base.progress import progress_bar
from tabagent_cli.cli import log_options as shared
from tabagent_cli.cli.output import AsJson, examples, print_json, say

if TYPE_CHECKING:
    from tabagent_cli.extraction import Options
    from tabagent_cli.onboarding.measurement import RecurringDecision

EXAMPLES = examples("scan logs/", "scan traces.jsonl.gz --success 'reward > 0.5' --json")


@shared.reads_logs
def scan(
    logs: shared.LogPaths,
    options: "Options",
    as_json: AsJson = False,
) -> None:
    """List the repeated closed-set decisions in logs: how often each is made, its cost, and how learnable it is."""
    from tabagent_cli.onboarding.measurement import scan as scan_logs

    with progress_bar() as progress:
        summary, findings = scan_logs(logs, options, progress)
    if as_json:
        read = {
            key: value
            for key, value in asdict(summary).items()
            if key not in ("decisions", "groups", "candidates", "problem")
        }
        print_json({**read, "decisions": [asdict(finding) for finding in findings]})
        return
    shared.say_what_was_read(summary)
    for finding in findings:
        say("\n" + _described(finding))
    if findings:
        say("\nNext: tabagent onboard LOGS --decision NAME")
    else:
        say("\nIn what could be read, there is no tool call, and no step whose answers recur.")


def _described(finding: "RecurringDecision") -> str:
    totals, means, learned = finding.totals, finding.means, finding.learnability
    logged = [
        f"{totals[key]:{style}} {unit} ({means[key]:{each}} each)"
        for key, unit, style, each in (
            ("seconds", "s", ",.1f", ".2f"),
            ("cost", "USD", ",.4f", ".5f"),
            ("input_tokens", "tokens in", ",.0f", ",.0f"),
        )
        if key in totals
    ]
    scores = (
        f": {learned.metric} {learned.tabagent} against popularity's {learned.popularity}" if learned.metric else ""
    )
    return (
        f"{finding.decision}: made {shared.counted(finding.count, 'time')},"
        f" with {shared.counted(finding.distinct_answers, 'distinct answer')}\n"
        f"  logged: {', '.join(logged) or 'no latency, cost or tokens'}\n"
        f"  {learned.verdict}{scores} ({shared.counted(learned.decisions, 'decision')}"
        f" in {shared.counted(learned.groups, 'group')})"
    )
