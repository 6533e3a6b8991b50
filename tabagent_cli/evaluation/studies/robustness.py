"""Three studies of what a method can stand: more wrong candidates, renamed tools, and another agent's habits."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from tabagent_cli.base.errors import NotAvailable, TabAgentError
from tabagent_cli.decisions import Candidate, DecisionSet, Method, Query, Scores
from tabagent_cli.evaluation.baselines.paper_recipe import PaperRecipe
from tabagent_cli.evaluation.comparison import Maker
from tabagent_cli.evaluation.cross_validation import Measures
from tabagent_cli.evaluation.metrics import Floats, Scored
from tabagent_cli.evaluation.results import WHOLE, MethodRun
from tabagent_cli.evaluation.statistics import Estimate
from tabagent_cli.evaluation.studies.study import (
    Evaluated,
    Findings,
    SetChoice,
    SetStudy,
    Subject,
    in_slice,
    set_apart,
)
from tabagent_cli.evaluation.wrappers import WithTrainingData, Wrapper, trained_method
from tabagent_cli.head.head import Head
from tabagent_cli.head.training import HeadMethod

OWN_AGENT = "own-agent-mean"
MIN_POINTS = 3
"""A line fits two points exactly."""

Counts = tuple[Annotated[int, Field(ge=1)], ...]


class _OverloadSet(SetChoice):
    pool_groups: bool = False
    """Whether a group's decisions are ranked as one list, as the paper does with the steps of a web task."""


class Overload(SetStudy):
    """How does quality fall as more wrong candidates are on offer?"""

    sets: tuple[_OverloadSet, ...] = Field(min_length=1)
    negatives: Counts = Field(default=(3, 5, 10, 20, 50, 100, 150, 190, 200), min_length=1)
    draws: int = Field(default=30, ge=1, le=10_000)
    project_to: Counts = (400, 800)

    def measure(self, subject: Subject) -> Findings:
        results = [subject.evaluate(method) for method in subject.methods]
        task = subject.task(results)
        stored = {decision.id: result for decision, result in zip(subject.decisions, task.decisions, strict=True)}
        scores: dict[tuple[int, str], dict[str, Measures]] = defaultdict(dict)
        for result in (result for result in results if result.measures):
            curve = self._curve(subject, result)
            for count, by_id in curve.items():
                for name, value in by_id.items():
                    scores[count, name][result.run.name] = {"p_at_r": round(value, 8)}
            means = {count: 100 * np.mean(list(by_id.values())) for count, by_id in curve.items()}
            yield from self._power_law(subject, result.run, means)
        task.decisions += [set_apart(stored[name], f"k-{count}", scores=own) for (count, name), own in scores.items()]
        yield task

    def _curve(self, subject: Subject, result: Evaluated) -> dict[int, dict[str, float]]:
        """Return P@R by the number of negatives, then by decision. A pooled group goes by its first decision."""
        pooled = isinstance(subject.choice, _OverloadSet) and subject.choice.pool_groups
        first_of_group: dict[str, str] = {}
        lists: dict[str, dict[int, list[Scored]]] = defaultdict(lambda: defaultdict(list))
        for decision, scored, method in result.held_out:
            name = first_of_group.setdefault(decision.group, decision.id) if pooled else decision.id
            lists[name][id(method)].append(scored)

        p_at_r = subject.plan.metrics["p_at_r"].measure
        random = np.random.RandomState(subject.experiment.bootstrap.seed)  # The same draws for every method.
        curve: dict[int, dict[str, float]] = defaultdict(dict)
        for name, by_seed in lists.items():
            joined = [_joined(parts) for parts in by_seed.values()]
            right, wrong = np.flatnonzero(joined[0].labels), np.flatnonzero(joined[0].labels == 0)
            orders = [random.permutation(wrong) for _ in range(self.draws)]
            for count in sorted(count for count in set(self.negatives) if count <= len(wrong)):
                offers = [np.concatenate([right, order[:count]]) for order in orders]
                values = [p_at_r(Scored(each.scores[at], each.labels[at], at)) for each in joined for at in offers]
                curve[count][name] = float(np.mean(np.array(values)))
        return curve

    def _power_law(self, subject: Subject, run: MethodRun, means: dict[int, float]) -> Findings:
        if len(means) < MIN_POINTS or not all(means.values()):
            reason = f"a power law needs a P@R above 0 at {MIN_POINTS} numbers of negatives or more"
            yield subject.row(WHOLE, run.model_copy(update={"not_run": reason}), "fit_exponent", None)
            return
        x, y = np.log(list(means)), np.log(list(means.values()))
        exponent, intercept = np.polyfit(x, y, 1)
        r2 = np.corrcoef(x, y)[0, 1] ** 2 if np.ptp(y) else 1.0
        yield from subject.rows(WHOLE, run, {"fit_scale": np.exp(intercept), "fit_exponent": exponent, "fit_r2": r2})
        for count in self.project_to:
            yield subject.row(f"k-{count}", run, "p_at_r_projected", np.exp(intercept) * count**exponent)


def _joined(parts: list[Scored]) -> Scored:
    return Scored(*(np.concatenate(column) for column in list(zip(*parts, strict=True))[:3]))


class RenamedTools(SetStudy):
    """What is lost when every tool gets a meaningless name after training?"""

    reworded: dict[str, str] = Field(default_factory=dict)
    """Other descriptions, by id, for a run in which the new tools are also described anew."""

    def measure(self, subject: Subject) -> Findings:
        agents = subject.by_slice()
        results: list[Evaluated] = []
        for method in subject.methods:
            make = subject.maker(method)
            makers: dict[str, Maker] = {
                method: make,
                f"{method}-hashed-names": _wrapped(make, _HashedNames),
                f"{method}-as-new-tools": _wrapped(make, _AsNewTools, {}),
            }
            if self.reworded:
                makers[f"{method}-reworded"] = _wrapped(make, _AsNewTools, self.reworded)
            own = [subject.evaluate(name, maker, agents.values()) for name, maker in makers.items()]
            results += own
            ran = [result for result in own if result.measures]
            means = _agent_means(subject, {result.run.name: [(result, agent) for agent in agents] for result in ran})
            for run in (result.run for result in ran):
                yield subject.row(OWN_AGENT, run, "p_at_r", means[run.name])
                if run.name != method:
                    change = means[run.name].minus(means[method])
                    yield subject.row(OWN_AGENT, f"{run.name}-minus-{method}", "p_at_r_delta", change)
        yield subject.task(results)


class _HashedNames(Wrapper):
    """After the fit each tool gets a hash as its name, and keeps what training counted about it."""

    def fit(self, train: DecisionSet) -> Self:
        method, renamed = trained_method(self.method.fit(train)), _renamed(train, {})
        if isinstance(method, PaperRecipe):
            method.reread(renamed)
        elif isinstance(method, HeadMethod):
            method.head = method.head.with_catalog(renamed)
        else:
            raise NotAvailable("only the two heads keep a tool's statistics apart from its name")
        return self


class _AsNewTools(Wrapper):
    """Nobody tells the method which old name a new one stands for."""

    def __init__(self, method: Method, reworded: Mapping[str, str]) -> None:
        super().__init__(method)
        self._reworded = reworded

    def fit(self, train: DecisionSet) -> Self:
        self._old_ids, self._tools = train.ids, {tool.id: tool for tool in _renamed(train, self._reworded)}
        if not isinstance(trained_method(self.method), HeadMethod):
            # Other methods need a closed catalog, so the renamed tools are in it, and training never offers them.
            decisions = [each.model_copy(update={"candidates": tuple(train.offered(each))}) for each in train.decisions]
            train = DecisionSet.build([*train.candidates, *self._tools.values()], decisions, train.kind)
        self.method.fit(train)
        return self

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        renamed = [
            Query(context, list(map(_hashed, history)), list(map(_hashed, offered or self._old_ids)))
            for context, history, offered in queries
        ]
        if isinstance(method := trained_method(self.method), HeadMethod):
            return [self._decided(method.head, query) for query in renamed]
        return self.method.score(renamed)

    def _decided(self, head: Head, query: Query) -> Scores:
        names = query.candidates or ()
        offer = [{"id": name, "description": self._tools[name].description} for name in names]
        answer = head.decide(query.context, query.history, offer, k=len(offer))
        probability_of = dict(zip(answer.ids, answer.probabilities, strict=True))
        return np.array([probability_of[name] for name in names])


def _renamed(train: DecisionSet, reworded: Mapping[str, str]) -> list[Candidate]:
    return [
        tool.model_copy(update={"id": _hashed(tool.id), "description": reworded.get(tool.id, tool.description)})
        for tool in train.candidates
    ]


def _hashed(name: str) -> str:
    return f"t{sha256(name.encode()).hexdigest()[:12]}"


class Transfer(SetStudy):
    """Does a head that learned from one agent's runs serve another agent?"""

    def measure(self, subject: Subject) -> Findings:
        agents = list(subject.by_slice())
        if len(agents) < 2:
            raise TabAgentError("transfer needs two slices or more, each naming an agent")
        results: list[Evaluated] = []
        for method in subject.methods:
            make = subject.maker(method)
            by_teacher = {
                agent: subject.evaluate(f"{method}-trained-on-{agent}", _wrapped(make, _taught_by, agent))
                for agent in agents
            }
            results += by_teacher.values()
            run = results[-1].run.model_copy(update={"name": method})
            if run.not_run:
                continue
            own = [(result, agent) for agent, result in by_teacher.items()]
            cross = [(result, other) for result, agent in own for other in agents if other != agent]
            means = _agent_means(subject, {"own": own, "cross": cross})
            yield subject.row(OWN_AGENT, run, "p_at_r", means["own"])
            yield subject.row("cross-agent-mean", run, "p_at_r", means["cross"])
            yield subject.row("cross-minus-own", run, "p_at_r_delta", means["cross"].minus(means["own"]))
        yield subject.task(results)


def _taught_by(method: Method, agent: str) -> Method:
    return WithTrainingData(method, lambda train: train.with_decisions(in_slice(train.decisions, agent)))


def _wrapped(make: Maker, wrap: Callable[..., Method], *arguments: object) -> Maker:
    return lambda seed: wrap(make(seed), *arguments)


def _agent_means(subject: Subject, cells: Mapping[str, Sequence[tuple[Evaluated, str]]]) -> dict[str, Estimate]:
    """For each key, average the P@R of its cells with equal weights. A cell is a method on one agent's decisions."""
    tables = {}
    for key, pairs in cells.items():
        counted = np.array([[decision.slice == agent for decision in subject.decisions] for _, agent in pairs], float)
        values = [[each.measures[decision.id]["p_at_r"] for decision in subject.decisions] for each, _ in pairs]
        tables[key] = counted * np.array(values), counted

    def means(times: Floats) -> dict[str, float]:
        return {key: 100 * np.mean(values @ times / (counted @ times)) for key, (values, counted) in tables.items()}

    return subject.bootstrap(means, subject.decisions)
