"""What is lost when every tool gets a meaningless name after training?"""

from collections.abc import Mapping, Sequence
from functools import partial
from hashlib import sha256
from typing import Self

import numpy as np
from pydantic import Field

from tabagent_cli.baselines.paper_recipe import PaperRecipe
from tabagent_cli.decisions import Candidate, DecisionSet, Method, Query, Scores
from tabagent_cli.errors import NotAvailable
from tabagent_cli.head.catalog import Catalog, read_candidates
from tabagent_cli.head.head import Head
from tabagent_cli.head.method import HeadMethod
from tabagent_cli.head.space import Reader
from tabagent_cli.studies.agents import OWN_AGENT, agent_means
from tabagent_cli.studies.study import Findings, SetStudy
from tabagent_cli.studies.subject import Maker, Subject, Trial


class RenamedTools(SetStudy):
    differs_from_paper = "the heads read the tools' descriptions, where the paper's card for this study has names only"
    reworded: dict[str, str] = Field(default_factory=dict)
    """Other descriptions, by id, for a trial in which the new tools are also described anew."""

    def measure(self, subject: Subject) -> Findings:
        agents = subject.by_slice()
        trials: list[Trial] = []
        for method in subject.methods:
            make = subject.maker(method)
            makers: dict[str, Maker] = {
                method: make,
                f"{method}-hashed-names": partial(_HashedNames, make),
                f"{method}-as-new-tools": partial(_AsNewTools, make, {}),
            }
            if self.reworded:
                makers[f"{method}-reworded"] = partial(_AsNewTools, make, self.reworded)
            own = [subject.trial(name, maker, list(agents.values())) for name, maker in makers.items()]
            trials += own
            ran = [trial for trial in own if trial.measures]
            means = agent_means(subject, {trial.run.name: [(trial, agent) for agent in agents] for trial in ran})
            for run in (trial.run for trial in ran):
                yield subject.row(OWN_AGENT, run, "p_at_r", means[run.name])
                if run.name != method:
                    change = means[run.name].minus(means[method])
                    yield subject.row(OWN_AGENT, f"{run.name}-minus-{method}", "p_at_r_delta", change)
        yield subject.task(trials)


class _Renamed:
    def __init__(self, make: Maker, seed: int) -> None:
        self._method: Method = make(seed)

    @property
    def model(self) -> str:
        return self._method.model


class _HashedNames(_Renamed):
    """The name that is read changes, and what training counted about the tool stays with it."""

    def fit(self, train: DecisionSet) -> Self:
        method, renamed = self._method, _renamed(train, {})
        if isinstance(method, PaperRecipe):
            method.fit(train).reread(renamed)
        elif isinstance(method, HeadMethod):
            knowledge = method.fit(train).head.parts.knowledge
            texts = read_candidates(Reader(method.settings.encoder), renamed)
            knowledge.catalog = Catalog.of(*texts, knowledge.space, knowledge.mean_texts)
        else:
            raise NotAvailable("only the two heads keep a tool's statistics apart from its name")
        return self

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        return self._method.score(queries)


class _AsNewTools(_Renamed):
    """Nobody tells the method which old name a new one stands for."""

    def __init__(self, make: Maker, reworded: Mapping[str, str], seed: int) -> None:
        super().__init__(make, seed)
        self._reworded = reworded

    def fit(self, train: DecisionSet) -> Self:
        self._old_ids, self._tools = train.ids, {tool.id: tool for tool in _renamed(train, self._reworded)}
        if not isinstance(self._method, HeadMethod):
            # Other methods need a closed catalog, so the renamed tools are in it, and training never offers them.
            decisions = [each.model_copy(update={"candidates": tuple(train.offered(each))}) for each in train.decisions]
            train = DecisionSet.build([*train.candidates, *self._tools.values()], decisions, train.kind)
        self._method.fit(train)
        return self

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        renamed = [
            Query(context, list(map(_hashed, history)), list(map(_hashed, offered or self._old_ids)))
            for context, history, offered in queries
        ]
        if isinstance(self._method, HeadMethod):
            return [self._decided(self._method.head, query) for query in renamed]
        return self._method.score(renamed)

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
