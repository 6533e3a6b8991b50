"""What a head would gain its user, and whether to deploy it.

The held-out decisions are played through what would really run: the filter for tools, answer-or-defer for an LLM's
step or a table of labels, and the head's pick for a table of rewards.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from statistics import fmean
from typing import Literal

from pydantic import Field

from tabagent_cli.decisions import DecisionSet
from tabagent_cli.evaluation.statistics import ALPHA, Interval
from tabagent_cli.extraction import logged_usage
from tabagent_cli.filtering import FilterSettings
from tabagent_cli.filtering.conversations import Logged
from tabagent_cli.filtering.cost import PROMPT_TOKENS, REPLY_TOKENS, TOOL_TOKENS, Prices, call_bill
from tabagent_cli.filtering.replay import ratios, replay_held_out
from tabagent_cli.head.head import Answer
from tabagent_cli.onboarding.measurement import (
    BM25,
    FEWEST_GROUPS,
    POPULARITY,
    Answered,
    Learned,
    Measurement,
    learned,
)
from tabagent_cli.traces import Usage

PER = 1000
GROUPS_TO_DEPLOY = 20
"""With fewer, a bootstrap interval is too narrow, and the head cannot promise a 95% shortlist."""
GROUPS_TO_GIVE_UP = 200
LEAST_CALLS_SAVED, LEAST_MONEY_SAVED = 10, 5
"""In percent. A smaller gain does not pay for one more part to run."""
LEAST_REWARD_GAINED = 1
"""In points. A router that gains less must save money instead."""
ERROR_MARGIN = 10
"""The points by which the interval of the errors may reach past their aim."""

_CACHES = {"shared": "a busy agent, whose prompt stays cached", "cold": "an agent whose conversations start uncached"}


class Assumptions(Prices):
    """The prices behind the saving, and the sizes in tokens that are used where the logs give none."""

    prompt_tokens: int = Field(default=PROMPT_TOKENS, ge=0, le=10**9)
    turn_tokens: int = Field(default=300, ge=0, le=10**9)
    reply_tokens: int = Field(default=REPLY_TOKENS, ge=0, le=10**9)
    tool_tokens: int = Field(default=TOOL_TOKENS, ge=0, le=10**9)
    cache: Literal["shared", "cold"] = "shared"
    """Hiding tools pays least in a shared cache, so a gain there is the safe one to judge by."""


@dataclass(frozen=True)
class Bill:
    """For a thousand calls of the LLM as it runs today."""

    way: str
    cost: float


@dataclass(frozen=True)
class Saving:
    """Shares are in percent."""

    today: Bill
    with_head: list[Bill]
    basis: str
    money_saved: Interval
    calls_saved: Interval | None = None
    """Only where the head answers in the LLM's place."""
    errors: Interval | None = None
    """Wrong answers among those that the head gave, or for tools the conversations that lacked a needed one."""
    errors_allowed: float | None = None
    """What the head's `risk` or `coverage` aims at."""
    searches: Interval | None = None
    """For tools: how often in a conversation the model has to search for a hidden one."""
    saved_by_cache: dict[str, Interval] = field(default_factory=dict)


class Verdict(StrEnum):
    DEPLOY = "deploy"
    COLLECT_MORE = "collect more runs"
    DO_NOT_DEPLOY = "do not deploy"


def judge(measured: Measurement | None, saving: Saving | None, groups: int) -> tuple[Verdict, str]:
    """Return the verdict, and the reason that settled it."""
    if measured is None:
        return Verdict.COLLECT_MORE, (
            f"Nothing was measured: that takes {FEWEST_GROUPS} distinct tasks with a choice, and the logs have"
            f" {groups}. A verdict takes {GROUPS_TO_DEPLOY}."
        )
    finding, rival = learned(measured.methods)
    lead = f"lead over {rival} is {measured.methods[rival].head_lead:+z.1f} points"
    if groups < GROUPS_TO_DEPLOY:
        return Verdict.COLLECT_MORE, (
            f"The logs have {groups} distinct tasks with a choice, and a verdict takes {GROUPS_TO_DEPLOY}."
            f" So far the head's {lead}."
        )
    undecided = Verdict.COLLECT_MORE if groups < GROUPS_TO_GIVE_UP else Verdict.DO_NOT_DEPLOY
    if finding is not Learned.YES:
        verdict = undecided if finding is Learned.UNCLEAR else Verdict.DO_NOT_DEPLOY
        return verdict, f"The head is not shown to beat {rival}: its {lead}."
    if BM25 in measured.methods and (keywords := measured.methods[BM25].head_lead).is_below():
        return undecided, f"Keyword search does better: the head's lead over BM25 is {keywords:+z.1f} points."
    has_learned = f"The head has learned the choice: its {lead}."
    if saving is None or saving.errors_allowed is None:  # A router's gain is its lead itself.
        saves_money = saving and saving.money_saved.value >= LEAST_MONEY_SAVED and saving.money_saved.is_above()
        if measured.methods[POPULARITY].head_lead.value < LEAST_REWARD_GAINED and not saves_money:
            return Verdict.DO_NOT_DEPLOY, (
                f"{has_learned} But it gains less than {LEAST_REWARD_GAINED} point, and is not shown to save money."
            )
        return Verdict.DEPLOY, has_learned

    gain = saving.calls_saved or saving.money_saved
    least = LEAST_CALLS_SAVED if saving.calls_saved else LEAST_MONEY_SAVED
    if gain.value < least and not saving.calls_saved:
        return Verdict.DO_NOT_DEPLOY, f"{has_learned} But hiding tools saves less than {least}% of the bill."
    if gain.value < least or saving.errors is None:
        return undecided, f"{has_learned} But it is too seldom sure: it saves less than {least}% of the calls."
    if not gain.is_above():
        return undecided, f"{has_learned} But the interval of its saving includes zero."
    aim = f"{saving.errors_allowed:.3g}%"
    if saving.errors.is_above(saving.errors_allowed):
        return undecided, f"{has_learned} But it makes clearly more errors than the {aim} that it aims at."
    if not saving.errors.is_below(saving.errors_allowed + ERROR_MARGIN):
        return undecided, f"{has_learned} But these runs cannot show that its errors stay near the aim of {aim}."
    return Verdict.DEPLOY, has_learned


def gain_in_words(measured: Measurement, saving: Saving | None, assumed: Assumptions) -> Iterator[str]:
    """Say what is saved and what that costs in errors, or for a router what it earns."""
    if saving is None or saving.errors_allowed is None:
        cost = _cost_in_words(saving.money_saved) if saving else "the table gives no costs (--cost)"
        lead = measured.methods[POPULARITY].head_lead
        yield f"Against the best fixed arm, the reward changes by {lead:+z.1f} points, and {cost}."
    elif saving.errors is None:
        yield "The head defers every decision, so it saves no call of the LLM."
    elif saving.calls_saved:
        yield (
            f"The head saves {_percent(saving.calls_saved)} of the LLM's calls,"
            f" and {_percent(saving.errors)} of the answers that it gives are wrong."
        )
    else:
        yield (
            f"The filter saves {_percent(saving.money_saved)} of the bill. That takes {saving.searches:.2f} searches"
            f" for a hidden tool per conversation, and {_percent(saving.errors)} of conversations miss a needed tool."
        )
        (other,) = _CACHES.keys() - {assumed.cache}
        yield (
            f"This is for {_CACHES[assumed.cache]}. For {_CACHES[other]}, it saves"
            f" {_percent(saving.saved_by_cache[other])}; --cache {other} judges by that."
        )


def filter_saving(logged: Logged, answers: Sequence[Answered], assumed: Assumptions) -> Saving:
    """Play each conversation through the filter, with the head that was trained without its group."""
    settings = FilterSettings(**assumed.model_dump(include=set(Prices.model_fields)))
    outcome = replay_held_out(logged.conversations, {each.decision.group: each.head for each in answers}, settings)
    cache, per = assumed.cache, PER / sum(len(each.calls) for each in logged.conversations)
    saved = {each: _remainder(outcome.figures[f"cost_{each}"]) for each in _CACHES}
    basis = "The LLM is still called, since it writes the arguments, so only tool definitions are saved."
    return Saving(
        Bill("every tool in every call", per * outcome.usd[f"{cache}_all_tools"]),
        [Bill("the filter", per * outcome.usd[cache])],
        " ".join([basis, *logged.assumed]),
        money_saved=saved[cache],
        errors=_remainder(outcome.figures["conversations_whole"]),
        errors_allowed=100 * (1 - answers[0].head.parts.settings.coverage),
        searches=outcome.figures["searches" if cache == "cold" else "searches_shared"],
        saved_by_cache=saved,
    )


def answering_saving(answers: Sequence[Answered], several: bool, assumed: Assumptions) -> Saving:
    """Take the head's answer unless it defers, and else pay for the LLM. `several` is from `has_several_labels`."""
    usages = [logged_usage(each.decision) or Usage() for each in answers]

    def price(usage: Usage) -> float:
        prompt = usage.input_tokens or assumed.prompt_tokens
        cached = max(0, prompt - assumed.turn_tokens) if usage.cached_tokens is None else usage.cached_tokens
        return call_bill(assumed, prompt, min(cached, prompt), usage.output_tokens or assumed.reply_tokens)

    groups, deferred = [each.decision.group for each in answers], [each.answer.defer for each in answers]
    today = list(map(price, usages))
    with_head = [cost * defers for cost, defers in zip(today, deferred, strict=True)]
    kept = [each for each in answers if not each.answer.defer]
    wrong = [_labels_of(each.answer, several) != each.decision.labels.keys() for each in kept]
    logged = sum(bool(usage.input_tokens) for usage in usages)
    return Saving(
        Bill("the LLM decides", PER * fmean(today)),
        [Bill("the head decides, or defers", PER * fmean(with_head))],
        "This holds if the LLM's call makes this choice and nothing else."
        f" The logs give the size of {logged:,} of {len(answers):,} prompts.",
        money_saved=_saved(today, with_head, groups),
        calls_saved=_saved([1] * len(answers), deferred, groups),
        errors=_error_rate(wrong, [each.decision.group for each in kept]) if kept else None,
        errors_allowed=100 * answers[0].head.parts.settings.risk,
    )


def routing_saving(answers: Sequence[Answered]) -> Saving | None:
    """Compare the table's own costs with those of the arm that earns most, among the arms that are always on offer."""
    costs = [each.decision.costs or {} for each in answers]
    arms = sorted(set(costs[0]).intersection(*costs))
    if not any(cost[arm] for cost in costs for arm in arms):
        return None
    fixed = max(arms, key=lambda arm: sum(each.decision.labels[arm] for each in answers))
    today = [cost[fixed] for cost in costs]
    routed = [cost[each.answer.ids[0]] for cost, each in zip(costs, answers, strict=True)]
    return Saving(
        Bill(f"always {fixed}", PER * fmean(today)),
        [Bill("the head routes", PER * fmean(routed))],
        "From the table's costs, in its unit and with the caching that they include. The head routes by reward alone.",
        money_saved=_saved(today, routed, [each.decision.group for each in answers]),
    )


def _percent(share: Interval) -> str:
    return f"{share:z.1f}".replace(" ", "% ", 1)


def _cost_in_words(saved: Interval) -> str:
    if saved.value < 0:
        return f"the cost rises to {_percent(_remainder(saved))} of that arm's"
    return f"{_percent(saved)} of the cost is saved"


def has_several_labels(decision_set: DecisionSet) -> bool:
    return any(len(decision.labels) > 1 for decision in decision_set.decisions)


def _labels_of(answer: Answer, several: bool) -> set[str]:
    """Return what the code to paste takes from an answer: the first id and, if there can be several, the likely."""
    likely = (name for name, probability in zip(answer.ids, answer.probabilities, strict=True) if probability >= 0.5)
    return {answer.ids[0], *(likely if several else ())}


def _remainder(share: Interval) -> Interval:
    return Interval(100 - share.value, 100 - share.bounds[1], 100 - share.bounds[0])


def _saved(today: Sequence[float], with_head: Sequence[float], groups: Sequence[str]) -> Interval:
    pairs = [(before - after, before) for before, after in zip(today, with_head, strict=True)]
    return Interval.of(ratios({"saved": pairs}, groups)["saved"])


def _error_rate(wrong: Sequence[bool], groups: Sequence[str]) -> Interval:
    if any(wrong):
        return Interval.of(ratios({"wrong": [(each, 1) for each in wrong]}, groups)["wrong"])
    return Interval(0.0, 0.0, 100 * (1 - (ALPHA / 2) ** (1 / len(set(groups)))))
