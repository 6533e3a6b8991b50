import csv
from math import log

import pytest

from tabagent_cli.decisions import Kind, Query, write_set
from tabagent_cli.evaluation.baselines.language_models import FewShot
from tabagent_cli.evaluation.baselines.settings import FewShotSettings
from tests.scripted_llm import Answer, completion, last_message, serving
from tests.tickets import ANSWER_TO, set_of, tickets

NUMBER_FOR = {word: str(number) for number, word in enumerate(ANSWER_TO, 2)}


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("TABAGENT_CACHE", str(tmp_path))
    with serving() as server:
        server.respond = lambda request: completion(right_answer(last_message(request)))
        yield server


def right_answer(question):
    return next(number for word, number in NUMBER_FOR.items() if word in question)


def ask(server, train, candidates=None, seed=0, **settings):
    method = FewShot(FewShotSettings(**settings), server.settings(), seed).fit(train)
    return method.score([Query({"request": "a new badge"}, candidates=candidates)])[0].tolist()


@pytest.mark.parametrize("kind", Kind)
def test_the_prompt_lists_the_offer_once_and_has_solved_examples(server, kind):
    assert ask(server, tickets(kind, repeats=3)) == [0, 0, 1, 0]
    *examples, _ = texts = [message["content"] for message in server.requests[0]["messages"]]
    assert "".join(texts).count("3. door: the door desk\n") == 1
    assert len(examples) / 2 == (6 if kind is Kind.SINGLE_CLASS else 2)
    assert list(map(right_answer, examples[::2])) == examples[1::2]


@pytest.mark.parametrize("per_candidate", [False, True])
def test_secrets_are_masked_before_they_are_sent(server, per_candidate):
    contexts = [{"request": f"badge for ann{n}@corp.example", "password": f"hunter{n}"} for n in range(4)]
    train = set_of(*({"context": context, "chosen": "door"} for context in contexts[1:]))
    FewShot(FewShotSettings(per_candidate=per_candidate), server.settings(), 0).fit(train).score([Query(contexts[0])])
    assert [word for word in ("badge", "@corp", "hunter") if word in str(server.requests)] == ["badge"]


def test_another_offer_is_numbered_anew_whatever_its_order(server):
    server.script = [completion("2")]
    assert ask(server, tickets(), candidates=["wifi", "door"]) == [1, 0]
    assert "1. door: the door desk\n2. wifi" in last_message(server.requests[0])


def test_the_seed_picks_among_real_answered_decisions(server):
    rows = [{"context": f"badge {number}", "chosen": "door"} for number in range(20)]
    unfit = [{"context": "unfit", "chosen": []}, {"context": "unfit", "chosen": "door", "synthetic": True}]
    for seed in (0, 1, 0):
        ask(server, set_of(*rows, *unfit * 30), seed=seed)
    assert len(server.requests) == 2
    assert "unfit" not in str(server.requests)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (completion("4, 2"), [0, 0.875, 0, 1]),
        (completion("I pick [4, 4, 0, 99, 2] for oauth1."), [0, 0.875, 0, 1]),
        (completion("4. wifi: up to 3 devices\n2. bill"), [0, 0.875, 0, 1]),
        (completion("<think>1 or 3?</think>4"), [0, 0, 0, 1]),
        (completion("4, 1", "length"), [0, 0, 0, 1]),
        (completion("I cannot say."), [0, 0, 0, 0]),
        (completion("9" * 5000), [0, 0, 0, 0]),
    ],
)
def test_untidy_answers(server, reply, expected):
    server.script = [reply]
    assert ask(server, tickets()) == expected


def test_per_candidate_scores_are_the_probability_of_yes(server):
    replies = {
        "alarm": completion("No", logprobs={"No": log(0.6), "Yes": log(0.1), " yes": log(0.1), "Hm": log(0.2)}),
        "bill": completion("Yes."),
        "door": completion("Not yes"),
        "wifi": completion("**yes**", logprobs={"**": 0}),
    }
    server.respond = lambda request: next(reply for name, reply in replies.items() if name in last_message(request))
    assert ask(server, tickets(), per_candidate=True) == pytest.approx([0.25, 1, 0, 1])
    assert all(request["logprobs"] and len(request["messages"]) == 1 for request in server.requests)


def test_the_command_rides_out_faults_stores_no_key_and_reruns_for_free(server, tabagent, tmp_path):
    write_set(tickets(), tmp_path / "set")
    server.script = [Answer("{}", 429), Answer("junk"), completion("1")._replace(broken_off=True)]
    settings = [f"--set=llm.{each}" for each in (f"base_url={server.url}", "model=scripted", "api_key_variable=KEY")]
    sent = []
    for _ in range(2):
        done = tabagent("eval", "set", "-m", "few-shot", *settings, "--out", "r", env={"KEY": "made-up-key"})
        sent.append(len(server.requests))
    assert sent[0] == sent[1] > 3
    cells = csv.DictReader((tmp_path / "r" / "cells.csv").read_text().splitlines())
    assert {(cell["model"], float(cell["value"])) for cell in cells} == {("scripted", 100)}
    written = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert b"made-up-key" not in b"".join([*written, done.stdout.encode(), done.stderr.encode()])
