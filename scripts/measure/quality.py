"""How often the head is right on held-out tasks, whether it keeps its promises, and how it takes change."""

import asyncio
import sys
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path
from random import Random
from types import SimpleNamespace

import numpy as np
from bench import Bench, Case, Record, Rows, percent, query_of, read_lines, trained

from tabagent_cli import Head

TOP = 20
BINS = 10
LANGUAGES = 10
NEW_TOOLS = 10
CALIBRATED = (
    *map(Case, ("appworld-apps", "appworld-tools", "azuremcp", "nvidiaskills", "skillsbench", "tau2-all", "tau2-next")),
    *(Case(name, folds=1) for name in ("banking77", "metatool", "toollinkos")),
)
DRIFTING = ("tau2-airline", "tau2-retail", "appworld-tools", "metatool")


def scores(head: Head, decision: Record) -> np.ndarray:
    """Score the candidates on offer by their places in the head's answer, as the harness's `ours.py` does."""
    points = {name: TOP - place for place, name in enumerate(head.decide(**query_of(decision), k=TOP).ids)}
    return np.array([points.get(name, 0) for name in decision.get("candidates", head.ids)])


def quality(bench: Bench, case: Case, **settings: str) -> Record:
    """Return P@R and recall by the harness's own code."""
    tested, scored = [], []
    for head, test in bench.held_out(case, **settings):
        tested += [{"candidates": head.ids} | each for each in test]
        scored += map(partial(scores, head), test)
    return bench.from_harness("harness").quality(tested, scored)


def beside(other: str, bench: Bench, case: Case, recorded: Record) -> Record:
    ours, theirs = quality(bench, case), float(recorded[f"{other}_p_at_r"])
    return {
        "set": case.name,
        "shots": recorded.get("shots", "all"),
        "folds": case.folds,
        "p_at_r": ours["p_at_r"],
        "their_p_at_r": theirs,
        "error_cut": round(100 * (1 - (100 - ours["p_at_r"]) / (100 - theirs)), 1),
        "recall_at_9": ours["recall_at_9"],
        "their_recall_at_9": recorded[f"{other}_recall_at_9"],
    }


def beside_the_rival(bench: Bench) -> Rows:
    return (beside("rival", bench, *each) for each in bench.recorded("rival.csv") if each[0].shots != 0)


def from_the_catalog(bench: Bench) -> Rows:
    return (beside("rival", bench, *each) for each in bench.recorded("rival.csv") if each[0].shots == 0)


def beside_the_peer(bench: Bench) -> Rows:
    for case, recorded in bench.recorded("reference.csv"):
        static = quality(bench, case, encoder="static")
        yield beside("peer", bench, case, recorded) | {"static_p_at_r": static["p_at_r"]}


def calibration(bench: Bench) -> Rows:
    for case in CALIBRATED:
        answers, chosen = [], []
        for head, test in bench.held_out(case):
            contested = [each for each in test if len(each.get("candidates", head.ids)) > 1]
            answers += head.decide_many(map(query_of, contested))
            chosen += [set(each["chosen"]) for each in contested]
        right = np.array([answer.ids[0] in own for answer, own in zip(answers, chosen, strict=True)])
        confidence = np.array([answer.confidence for answer in answers])
        answered = np.array([not answer.defer for answer in answers])
        gaps = np.bincount(np.minimum(confidence * BINS, BINS - 1).astype(int), right - confidence)
        yield {
            "set": case.name,
            "decisions": len(answers),
            "calibration_error": round(100 * np.abs(gaps).sum() / len(answers), 1),
            "answered": percent(answered),
            "wrong": percent(~right[answered]),
            "coverage": percent(own <= set(answer.ids) for answer, own in zip(answers, chosen, strict=True)),
            "shortlist": round(np.mean([len(answer.ids) for answer in answers]), 1),
        }


def out_of_scope(bench: Bench) -> Rows:
    others = read_lines(bench.folder("clinc150") / "out_of_scope.jsonl")
    for settings in ({}, {"unfamiliar": 0.09}, {"unfamiliar": 0.1}):
        ((head, test),) = bench.held_out(Case("clinc150", folds=1, shots=25), **settings)
        yield {
            "settings": ", ".join(f"`{key}={value}`" for key, value in settings.items()) or "The defaults",
            "deferred": percent(answer.defer for answer in head.decide_many(map(query_of, others))),
            "answered": percent(not answer.defer for answer in head.decide_many(map(query_of, test))),
        }


def languages(bench: Bench) -> Rows:
    """Train on English alone. Test on the tasks of the first fold, which training saw in no language."""
    catalog, decisions = bench.read("homeassistant")
    english = [each for each in decisions if each["fold"] and each["slice"] == "en"]
    heads = {encoder: trained(catalog, english, encoder=encoder) for encoder in ("minilm", "multilingual", "labse")}
    sizes = Counter(each["slice"] for each in decisions if each["slice"] != "en")
    for language in ("en", *dict(sizes.most_common(LANGUAGES))):
        test = [each for each in decisions if not each["fold"] and each["slice"] == language]
        yield {"language": language, "requests": len(test)} | {
            encoder: percent(head.decide(each["context"], k=1).ids[0] in each["chosen"] for each in test)
            for encoder, head in heads.items()
        }


def new_tools(bench: Bench) -> Rows:
    """Strike ten tools from MetaTool's decisions, and ask for them with all of their requests."""
    catalog, decisions = bench.read("metatool")
    new = set(Random(0).sample(sorted({each["chosen"][0] for each in decisions}), NEW_TOOLS))
    train, test = [], []
    for each in decisions:
        (train if new.isdisjoint(each["chosen"]) else test).append(each)
    offer = [{"id": each["id"], "description": each["description"]} for each in catalog]
    catalogs = {"Not listed": [each for each in catalog if each["id"] not in new], "Listed, and never chosen": catalog}
    for in_training, listed in catalogs.items():
        head = trained(listed, train)
        found = (each["chosen"][0] in head.decide(each["context"], candidates=offer, k=5).ids for each in test)
        yield {"in_training": in_training, "requests": len(test), "among_best_five": percent(found)}


def drift(bench: Bench) -> Rows:
    fitted = {name: next(bench.held_out(Case(name, folds=1))) for name in DRIFTING}
    for name, (head, _) in fitted.items():
        yield {"trained_on": name} | {
            other: percent(head.decide(each["context"]).unfamiliar for each in test)
            for other, (_, test) in fitted.items()
        }


def cuga(bench: Bench) -> Rows:
    """Run the hook on the stand-ins of CUGA's types that the tests use, with the task's text as the query."""
    sys.path.append(str(Path(__file__).parents[2]))
    from tests.hooks import cuga_stand_in as stand_in

    sys.modules["cuga.backend.cuga_graph.nodes.cuga_lite"] = SimpleNamespace(shortlister=stand_in)
    from tabagent_cli.hooks.cuga import HeadShortlister

    catalog, decisions = bench.read("appworld-tools")
    decisions = [each | {"context": {"request": each["context"]["request"]}} for each in decisions]
    complete = {10: [], 20: [], 30: []}
    for fold in range(5):
        hook = HeadShortlister(trained(catalog, [each for each in decisions if each["fold"] != fold]))
        for each in (each for each in decisions if each["fold"] == fold):
            tools = [SimpleNamespace(name=name, description="") for name in each["candidates"]]
            for room, answers in complete.items():
                request = stand_in.ShortlistRequest(each["context"]["request"], tools, [], None, 128, room)
                with suppress(stand_in.ShortlisterUnavailableError):
                    found = {tool.name for tool in asyncio.run(hook.shortlist(request)).candidates}
                    answers.append(found >= set(each["chosen"]))
    for room, answers in complete.items():
        answered = round(100 * len(answers) / len(decisions), 1)
        yield {"max_results": room, "answered": answered, "complete": percent(answers)}
