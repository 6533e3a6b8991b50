"""Requests unlike those in training: out of scope, and in other languages. Both train on all folds but the first."""

import json
from collections import Counter
from statistics import fmean

from peer import from_harness

import tabagent_cli

SHOTS = 25
LANGUAGES = 10


def first_fold(options, name):
    catalog, decisions = from_harness(options, "harness").read_set(options.sets / name)
    plain = [{key: value for key, value in each.items() if key != "candidates"} for each in decisions]
    return (
        list(catalog.values()),
        [each for each in plain if each["fold"]],
        [each for each in plain if not each["fold"]],
    )


def out_of_scope(options):
    catalog, train, test = first_fold(options, "clinc150")
    with (options.sets / "clinc150" / "out_of_scope.jsonl").open() as lines:
        others = [json.loads(line) for line in lines]
    for settings in ({}, {"risk": 0.03, "unfamiliar": 0.07}):
        head = tabagent_cli.train(
            from_harness(options, "harness").thinned(train, SHOTS), candidates=catalog, **settings
        )
        inside, outside = (head.decide_many({"context": each["context"]} for each in part) for part in (test, others))
        yield {
            "settings": " ".join(f"{key}={value}" for key, value in settings.items()) or "default",
            "out_of_scope_deferred_pct": round(100 * fmean([answer.defer for answer in outside]), 1),
            "in_scope_answered_pct": round(100 * fmean([not answer.defer for answer in inside]), 1),
        }


def languages(options):
    """Train on English alone. Test on tasks of the first fold, which training saw in no language."""
    catalog, train, test = first_fold(options, "homeassistant")
    sizes = Counter(each["slice"] for each in (*train, *test) if each["slice"] != "en")
    for encoder in ("minilm", "multilingual"):
        head = tabagent_cli.train(
            [each for each in train if each["slice"] == "en"], candidates=catalog, encoder=encoder
        )
        row = {"encoder": encoder}
        for language in ("en", *dict(sizes.most_common(LANGUAGES))):
            asked = [each for each in test if each["slice"] == language]
            right = [head.decide(each["context"], k=1).ids[0] in each["chosen"] for each in asked]
            row[language] = round(100 * fmean(right), 1)
        yield row
