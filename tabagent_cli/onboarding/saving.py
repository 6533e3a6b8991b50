"""What the held-out answers would have saved, replayed call by call under prompt caching.

The prices and sizes behind the expected saving. Each is an option of `tabagent onboard`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.decisions import DecisionSet
from tabagent_cli.extraction import logged_usage
from tabagent_cli.filtering.cost import CHARACTERS_PER_TOKEN, Sent, call_bill, conversation_bill
from tabagent_cli.onboarding.measurement import Trial
from tabagent_cli.traces import Usage


@dataclass(frozen=True)
class Assumptions:
    """Prices are USD per million tokens. A size is used only where the logs do not give it."""

    input_price: float = 2.5
    cached_price: float = 0.25
    output_price: float = 10.0
    prompt_tokens: int = 2000
    turn_tokens: int = 300
    reply_tokens: int = 50
    tool_tokens: int = 150

    def __post_init__(self) -> None:
        for name, amount in asdict(self).items():
            if not 0 <= amount <= 1e9:
                raise TabAgentError(f"--{name.replace('_', '-')}: expected a number from 0 to a billion, not {amount}")
        if self.cached_price > self.input_price:
            raise TabAgentError(f"--cached-price {self.cached_price:g} is above --input-price {self.input_price:g}")


PER = 1000


@dataclass(frozen=True)
class Bill:
    """For a thousand calls of the LLM as it runs today."""

    way: str
    cost: float
    cost_without_caching: float | None = None


@dataclass(frozen=True)
class Saving:
    today: Bill
    with_head: list[Bill]
    basis: str

    @property
    def best(self) -> Bill:
        return min(self.with_head, key=lambda bill: bill.cost)


class _Call(NamedTuple):
    needed: str
    offered: frozenset[str]
    shortlist: frozenset[str]
    rest: float
    """The tokens of the prompt that are not tools."""
    new: float
    """The part of those that no earlier call has sent."""
    reply: float


def shortlist_saving(trials: Sequence[Trial], catalog: DecisionSet, assumed: Assumptions, per_run: bool) -> Saving:
    """The LLM is still called, to write the arguments, so only tool definitions are saved.

    With `per_run` a decision stands for a whole run, which is taken to call each of its tools once.
    """
    characters = {tool.id: (tool.model_extra or {}).get("schema_chars") for tool in catalog.candidates}
    sizes = {name: count / CHARACTERS_PER_TOKEN if count else assumed.tool_tokens for name, count in characters.items()}
    runs = [
        list(_calls(list(run), catalog, sizes, assumed, per_run))
        for _, run in groupby(trials, lambda trial: trial.decision.id.partition("/")[0])
    ]
    calls = sum(map(len, runs))
    uncached = replace(assumed, cached_price=assumed.input_price)

    def bill(way: str, runs: list[list[_Call]], grows: bool = True) -> Bill:
        # Other runs keep the full list and the system prompt in the cache.
        costs = (
            sum(conversation_bill(prices, _sent(run, sizes, grows), run[0].offered) for run in runs)
            for prices in (assumed, uncached)
        )
        return Bill(way, *(PER * cost / calls for cost in costs))

    ways = [bill("a shortlist per run" if per_run else "a shortlist that only grows", runs)]
    if not per_run:
        ways.append(bill("a new shortlist for each call", runs, grows=False))
    logged = 0 if per_run else sum(bool(_usage(trial).input_tokens) for trial in trials)
    return Saving(
        bill("every tool in every call", [[call._replace(shortlist=call.offered) for call in run] for run in runs]),
        ways,
        "These are plain shortlists. The filter of the proxy and the hooks also weighs cost, and sends every tool where"
        " it expects no saving; `tabagent replay` measures it."
        " A changed list of tools bills the whole prompt at the uncached price, and a missed tool costs a second call."
        f" The logs give the size of {logged:,} of {calls:,} prompts"
        f" and of {sum(map(bool, characters.values())):,} of {len(sizes):,} tools.",
    )


def replacement_saving(trials: Sequence[Trial], assumed: Assumptions) -> Saving:
    """The LLM is not called where the head answers."""

    def cost(trial: Trial, caching: bool) -> float:
        usage = _usage(trial)
        prompt = usage.input_tokens or assumed.prompt_tokens
        cached = max(0, prompt - assumed.turn_tokens) if usage.cached_tokens is None else usage.cached_tokens
        return call_bill(assumed, prompt, min(cached, prompt) * caching, usage.output_tokens or assumed.reply_tokens)

    def bill(way: str, called: Sequence[Trial]) -> Bill:
        return Bill(
            way, *(PER * sum(cost(each, caching) for each in called) / len(trials) for caching in (True, False))
        )

    # One id cannot stand in for an answer that names several.
    called = [trial for trial in trials if trial.answer.defer or len(trial.decision.labels) > 1]
    logged = sum(bool(_usage(trial).input_tokens) for trial in trials)
    return Saving(
        bill("the LLM decides", trials),
        [bill("the head decides, or defers", called)],
        "This holds if the LLM's call makes this choice and nothing else. An answer of several labels is not saved."
        f" The logs give the size of {logged:,} of {len(trials):,} prompts.",
    )


def routing_saving(trials: Sequence[Trial]) -> Saving | None:
    """From the table's own costs, against the arm with the best mean reward among those always on offer."""
    costs = [trial.decision.costs or {} for trial in trials]
    arms = sorted(set(costs[0]).intersection(*costs))
    if not any(cost[arm] for cost in costs for arm in arms):
        return None
    fixed = max(arms, key=lambda arm: sum(trial.decision.labels[arm] for trial in trials))
    routed = fmean(cost[trial.answer.ids[0]] for cost, trial in zip(costs, trials, strict=True))
    return Saving(
        Bill(f"always {fixed}", PER * fmean(cost[fixed] for cost in costs)),
        [Bill("the head routes", PER * routed)],
        "From the table's costs, in its unit and with the caching that they include. The head routes by reward alone.",
    )


def _usage(trial: Trial) -> Usage:
    return logged_usage(trial.decision) or Usage()


def _calls(
    run: Sequence[Trial], catalog: DecisionSet, sizes: dict[str, float], assumed: Assumptions, per_run: bool
) -> Iterator[_Call]:
    earlier = None
    for trial in run:
        usage = Usage() if per_run else _usage(trial)
        offered = frozenset(catalog.offered(trial.decision))
        shortlist = offered if trial.answer.unfamiliar else frozenset(trial.answer.ids)
        for needed in trial.decision.labels:
            rest: float = assumed.prompt_tokens if earlier is None else earlier + assumed.turn_tokens
            if usage.input_tokens:
                rest = max(0, usage.input_tokens - sum(sizes[name] for name in offered))
            new = min(rest, assumed.turn_tokens) if earlier is None or rest < earlier else rest - earlier
            yield _Call(needed, offered, shortlist, rest, new, usage.output_tokens or assumed.reply_tokens)
            earlier = rest


def _sent(run: Sequence[_Call], sizes: dict[str, float], grows: bool) -> Iterator[Sent]:
    kept: frozenset[str] = frozenset()
    for call in run:
        shortlist = call.shortlist | (kept & call.offered)
        for sent in [shortlist] if call.needed in shortlist else [shortlist, call.offered]:
            yield Sent(sent, call.rest + sum(sizes[name] for name in sorted(sent)), call.new, call.reply)
        kept = sent if grows else frozenset()
