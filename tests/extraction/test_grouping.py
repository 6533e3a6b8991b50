"""Repeats of a task have to share a group, and other tasks must not."""

from collections import Counter, defaultdict
from random import Random

import pytest

from tabagent_cli.decisions import read_set
from tabagent_cli.extraction import extract_set
from tabagent_cli.extraction.grouping import Grouper, repeats_of, request_hashes
from tests.log_files import chat_run

LANGUAGES = {
    "English": ("abcdefghij", " ", "hi hello please could you kindly help with this thanks today now urgent"),
    "Russian": ("абвгдежзик", " ", "привет пожалуйста помогите спасибо срочно сегодня мне нужно добрый день"),
    "Hindi": ("कखगचजािीुे", " ", "नमस्ते कृपया मदद धन्यवाद जल्दी आज मुझे चाहिए अभी भाई"),
    "Chinese": ([chr(0x4E00 + at) for at in range(900)], "", "你好 您好 请问 麻烦你 谢谢 帮我 尽快 今天 在吗 打扰一下"),
}


def sentences(count, length=12, seed=0, letters="abcdefghij", space=" "):
    random = Random(seed)
    return [space.join("".join(random.choices(letters, k=6)) for _ in range(length)) for _ in range(count)]


def groups_of(records):
    return [decision.group for decision in extract_set(records)[0].decisions]


def rows(requests, **columns):
    return [
        {"request": text, "label": "a", **{name: values[at] for name, values in columns.items()}}
        for at, text in enumerate(requests)
    ]


@pytest.mark.parametrize("language", LANGUAGES)
@pytest.mark.parametrize("has_sessions", [False, True])
def test_rewordings_share_a_group_whatever_ids_they_carry(language, has_sessions):
    letters, space, filler = LANGUAGES[language]
    random = Random(0)
    requests = [
        space.join(
            [*random.sample(filler.split(), 3), task, f"#{random.randrange(10**5)}", *random.sample(filler.split(), 2)]
        )
        for task in sentences(40, 5 if space else 2, 0, letters, space)
        for _ in range(3)
    ]
    groups = groups_of(rows(requests, **({"session_id": range(120)} if has_sessions else {})))
    assert groups[::3] == groups[1::3] == groups[2::3]
    assert len(set(groups)) == 40


@pytest.mark.parametrize("preamble", ["", sentences(1, 60, seed=1)[0]], ids=["bare", "in a template"])
def test_near_duplicates_share_a_group_and_other_tasks_do_not(preamble):
    tasks = sentences(30, 16)
    requests = [text for task in tasks for text in (f"{task} #A12", f"{task.upper()}, #B907!", f"{task} thanks")]
    groups = groups_of([chat_run(f"{preamble} {text}", "track") for text in requests])
    assert groups[::3] == groups[1::3] == groups[2::3]
    assert len(set(groups)) == 30


def test_named_tasks_and_greetings():
    named = [chat_run(text, "track", task_id=task) for text, task in zip(sentences(3), (0, 0, 1), strict=True)]
    greeted = [
        {"messages": chat_run("Hi!")["messages"] + chat_run(text, "track")["messages"]} for text in sentences(2, seed=1)
    ]
    groups = groups_of(named + greeted)
    assert groups[:3] == ["0", "0", "1"]
    assert groups[3] != groups[4]


def test_a_request_in_every_session_does_not_chain_them_all():
    requests = [text for pair in zip(sentences(60), sentences(60, seed=1), strict=True) for text in (*pair, "Thanks")]
    decision_set, summary = extract_set(rows(requests, session_id=[at // 3 for at in range(180)]))
    groups = [decision.group for decision in decision_set.decisions]
    assert groups[::3] == groups[1::3]
    assert (len(set(groups[2::3])), summary.groups) == (1, 61)
    assert any("would chain most tasks" in note for note in summary.notes)


def two_turns(request, follow_up, task):
    messages = chat_run(request, "first")["messages"] + chat_run(follow_up, "second")["messages"]
    return {"messages": messages, "task_id": task}


def groups_by(key, runs):
    found = defaultdict(set)
    for decision in extract_set(runs)[0].decisions:
        found[key(runs[int(decision.run)])].add(decision.group)
    return found


@pytest.mark.parametrize("popular", [1, 40], ids=["half of all runs", "many requests"])
def test_a_request_that_many_sessions_repeat_stays_in_one_group(popular):
    random, repeated, own = Random(0), sentences(popular), iter(sentences(600, seed=1))
    sessions = [[random.choice(repeated), random.choice(repeated) if popular > 1 else next(own)] for _ in range(100)]
    runs = [two_turns(request, next(own), at) for at, requests in enumerate(sessions) for request in requests]
    found = groups_by(lambda run: run["messages"][0]["content"], runs)
    assert {len(groups) for groups in found.values()} == {1}
    assert len(set().union(*found.values())) >= 10


def test_the_trials_of_a_task_stay_together_where_common_openings_chain_the_tasks():
    random, common, own = Random(0), sentences(20), iter(sentences(600, seed=1))
    trials = [[next(own)] * 2 + random.sample(common, 2) for _ in range(50)]
    runs = [two_turns(request, next(own), at) for at, requests in enumerate(trials) for request in requests]
    found = groups_by(lambda run: run["task_id"], runs)
    assert {len(groups) for groups in found.values()} == {1}
    assert len(set().union(*found.values())) >= 10


def test_one_template_falls_back_to_exact_repeats_and_says_so():
    _, summary = extract_set([chat_run(f"Track my parcel {n % 30}", "track") for n in range(60)])
    assert summary.groups == 30
    assert any("optimistic" in note for note in summary.notes)


def test_trained_tasks_are_found_by_id_and_by_rewording():
    old, new = sentences(30, 6), sentences(3, 6, seed=1)
    hashes = request_hashes(extract_set(rows(old, task_id=[f"t{at}" for at in range(30)]))[0].decisions)
    recent = rows([f"hello {old[4]} thanks", *new], task_id=["n1", "t7", "n2", "n3"])
    assert repeats_of(hashes, extract_set(recent)[0].decisions).tolist() == [True, True, False, False]


def test_distinct_requests_of_one_intent_stay_apart(reference_sets):
    decisions, grouper = read_set(reference_sets / "banking77").decisions, Grouper()
    for decision in decisions:
        grouper.add(None, [decision.context["request"]])
    sizes = Counter(grouper.names())
    assert len(sizes) > 0.8 * len(decisions)
    assert max(sizes.values()) < 20
