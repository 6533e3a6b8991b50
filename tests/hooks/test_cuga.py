import asyncio
from contextlib import suppress
from importlib import import_module
from types import SimpleNamespace

import pytest

from tabagent_cli import TabAgentError
from tabagent_cli.decisions import DecisionSet, read_set
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.head.training import train_head
from tests.hooks.cuga_stand_in import ShortlisterUnavailableError, ShortlistRequest
from tests.hooks.shop import FOREIGN, INVOICE, NAMES, PARCEL, STRANGERS, trained_head


@pytest.fixture
def shortlister(cuga):
    return import_module("tabagent_cli.hooks.cuga").HeadShortlister


def candidates(hook, query, task=None, names=NAMES, top_k=128, max_results=10):
    tools = [SimpleNamespace(name=name, description="") for name in names]
    return asyncio.run(hook.shortlist(ShortlistRequest(query, tools, [], task, top_k, max_results))).candidates


def names_of(*arguments, **named):
    return [candidate.name for candidate in candidates(*arguments, **named)]


def test_offered_names_come_back_once_and_best_first_with_unknown_and_pinned_ones(shortlister, head):
    hook = shortlister(head, max_tools=1, always_include=["send_invoice", "cancel_plan"])
    found = candidates(hook, PARCEL, names=["brand_new", *NAMES[:3], *NAMES[:3]])
    assert found[0].name == "track_parcel"
    assert sorted(candidate.name for candidate in found) == ["brand_new", "send_invoice", "track_parcel"]
    assert found[0].score == hook.last.scores["track_parcel"] > 0.5
    assert set(hook.last.hidden) == {"reset_password"}


def test_a_search_finds_the_tools_of_its_own_query_and_of_the_task(shortlister, head):
    hook = shortlister(head, max_tools=1)
    assert sorted(names_of(hook, INVOICE, task=PARCEL)) == ["send_invoice", "track_parcel"]
    assert hook.last.hidden == [NAMES[1], *NAMES[3:]]
    assert names_of(hook, INVOICE, task=FOREIGN) == ["send_invoice"]
    assert names_of(hook, "", task=PARCEL) == ["track_parcel"]


def test_an_aliased_tool_is_ranked_under_its_offered_name(shortlister, head):
    hook = shortlister(head, max_tools=2, aliases={f"shop_{name}": name for name in NAMES})
    assert (
        names_of(hook, "what about my warranty", names=[f"shop_{name}" for name in NAMES])[0] == "shop_check_warranty"
    )


def test_an_app_with_one_tool_or_none(shortlister, head):
    assert names_of(shortlister(head), PARCEL, names=["send_invoice"]) == ["send_invoice"]
    assert names_of(shortlister(head), PARCEL, names=[]) == []


@pytest.mark.parametrize(
    ("request_", "reason"),
    [
        ({"query": FOREIGN}, "unfamiliar"),
        ({"query": FOREIGN, "task": PARCEL}, "unfamiliar"),
        ({"query": " "}, "no_user_text"),
        ({"query": PARCEL}, "error"),
        ({"query": PARCEL, "names": NAMES + STRANGERS[:10]}, "too_many"),
        ({"query": PARCEL, "names": NAMES + STRANGERS, "max_results": None}, "too_many"),
        ({"query": PARCEL, "names": STRANGERS[:3]}, "unknown_tools"),
    ],
)
def test_it_defers_to_the_llm_and_says_why(shortlister, head, break_scoring, request_, reason):
    hook = shortlister(head)
    if reason == "error":
        break_scoring()
    with pytest.raises(ShortlisterUnavailableError, match=reason):
        candidates(hook, **request_)
    assert hook.last.reason == reason


def test_its_config_engages_it_always_and_lets_cuga_fall_back(shortlister, head):
    hook = shortlister(head)
    config = hook.config(max_results=30)
    assert (config.instance, config.threshold, config.max_results) == (hook, 0, 30)
    assert config.strategy not in (None, "llm")


def test_built_from_settings_it_takes_its_head_from_the_environment(shortlister, saved_head, monkeypatch):
    monkeypatch.delenv("TABAGENT_HEAD", raising=False)
    with pytest.raises(TabAgentError, match="set TABAGENT_HEAD"):
        shortlister(plan=object())
    monkeypatch.setenv("TABAGENT_HEAD", str(saved_head))
    assert names_of(shortlister(plan=object()), PARCEL)[0] == names_of(shortlister(), PARCEL)[0] == "track_parcel"


def test_a_head_that_needs_the_history_is_refused(shortlister):
    with pytest.raises(TabAgentError, match="--decision task-tools"):
        shortlister(trained_head(history=["send_invoice"]))


def test_on_appworld_what_it_answers_holds_the_needed_tools(shortlister, reference_sets):
    whole = read_set(reference_sets / "appworld-tools")
    decisions = [row.model_copy(update={"context": {"request": row.context["request"]}}) for row in whole.decisions]
    complete = {10: [], 20: [], 30: []}
    for fold in {row.fold for row in decisions}:
        training = DecisionSet.build(whole.candidates, [row for row in decisions if row.fold != fold])
        hook = shortlister(train_head(training, HeadSettings()))
        for row in (row for row in decisions if row.fold == fold):
            for room, answers in complete.items():
                with suppress(ShortlisterUnavailableError):
                    found = names_of(hook, row.context["request"], names=row.candidates, max_results=room)
                    answers.append(set(found) >= set(row.chosen))
    for room, answers in complete.items():
        print(f"max_results {room}: answered {len(answers)} of {len(decisions)}, {sum(answers)} with every needed tool")
        assert sum(answers) > 0.9 * len(answers)
