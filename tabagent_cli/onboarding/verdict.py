"""Whether to deploy, and why."""

from enum import StrEnum

from tabagent_cli.onboarding.measurement import BM25, CHANCE, FOLDS, HEAD, POPULARITY, Figure, Measurement

GROUPS_TO_DEPLOY = 20
"""With fewer, a bootstrap interval is too narrow, and the head cannot promise a 95% shortlist."""
GROUPS_TO_GIVE_UP = 200
MOST_DEFERRED = 0.9


class Verdict(StrEnum):
    DEPLOY = "deploy"
    COLLECT_MORE = "collect more runs"
    DO_NOT_DEPLOY = "do not deploy"


def judge(measured: Measurement | None, groups: int) -> tuple[Verdict, str]:
    """The verdict, and the ground that settled it."""
    if measured is None:
        return Verdict.COLLECT_MORE, (
            f"Nothing was measured: that takes {FOLDS} distinct tasks with a choice, and the logs have {groups}."
            f" A verdict takes {GROUPS_TO_DEPLOY}."
        )
    methods = measured.methods
    # Among evenly used answers popularity scores below chance, since a training fold lacks what its test fold has.
    rival = min((POPULARITY, CHANCE), key=lambda name: methods[name].head_lead.low)
    lead = methods[rival].head_lead
    compared = f"lead over {rival} is {_points(lead)}"
    if measured.groups < GROUPS_TO_DEPLOY:
        return Verdict.COLLECT_MORE, (
            f"The logs have {measured.groups} distinct tasks with a choice, and a verdict takes {GROUPS_TO_DEPLOY}."
            f" So far the head's {compared}."
        )
    undecided = Verdict.COLLECT_MORE if measured.groups < GROUPS_TO_GIVE_UP else Verdict.DO_NOT_DEPLOY
    if lead.low <= 0:
        verdict = undecided if lead.value > 0 else Verdict.DO_NOT_DEPLOY
        return verdict, f"The head is not shown to beat {rival}: its {compared}."
    if BM25 in methods and methods[BM25].head_lead.high < 0:
        return (
            undecided,
            f"Keyword search does better: the head's lead over BM25 is {_points(methods[BM25].head_lead)}.",
        )
    size = methods[HEAD].size_for_95
    if size and measured.deferred > MOST_DEFERRED and size > measured.mean_offered / 2:
        return undecided, f"The head's {compared}, but it nearly always defers, and a shortlist needs most of the list."
    use = " Use it for shortlists." if size and measured.deferred > MOST_DEFERRED else ""
    return Verdict.DEPLOY, f"The head beats popularity and chance: its {compared}.{use}"


def _points(lead: Figure) -> str:
    return f"{lead.value:+z.1f} points (95% interval {lead.low:+z.1f} to {lead.high:+z.1f})"
