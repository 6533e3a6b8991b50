import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tabagent_cli import TabAgentError, Tool, ToolFilter, filtering, train
from tabagent_cli.extraction import Options
from tabagent_cli.filtering import MAX_SEARCHES, Caching
from tabagent_cli.filtering.conversations import read_logged
from tabagent_cli.filtering.cost import text_in
from tabagent_cli.head.head import Head
from tabagent_cli.traces.messages import events_of
from tests.concierge import DEFINITIONS, KITS, NAMES, TOOLS, call, chat, reply, runs, trained, user, write_log

FLIGHT, PARCEL = chat("flight"), chat("parcel")
FLIGHT[4] = FLIGHT[0]  # The user says it again, which needs no other tool.
SPARE = [Tool(f"spare_{number}", 800, "Kept for another day.") for number in range(400)]
MANY = [*SPARE, Tool("reboot_router", 800, "Restart the office's router."), *TOOLS]
ROUTER = user("Please reboot the router in my office")
SEARCHES = ["resend", "append"]


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return write_log(tmp_path_factory.mktemp("filter") / "log", runs(0))


@pytest.fixture(scope="module")
def stepwise(log):
    return trained(log, "next-tool")


@pytest.fixture(scope="module")
def whole_task(log):
    return trained(log, "task-tools")


@pytest.fixture(scope="module", params=["stepwise", "whole_task"])
def head(request):
    return request.getfixturevalue(request.param)


def select(head, messages, tools=MANY, settings=None, search="resend", **call):
    return ToolFilter(head, **settings or {}).select(tools, messages, search=search, **call)


def names(selection, tools=MANY):
    return {tools[place].name for place in selection.kept}


def searched(found):
    asking, result = call("find_tools")
    return [asking, result | {"content": found.text}]


@pytest.mark.parametrize("search", SEARCHES)
def test_the_first_list_is_short_holds_the_requests_tools_and_stays(head, search):
    first, *later = (select(head, FLIGHT[:end], search=search) for end in (1, 3, 5, 7))
    assert (first.reason, first.search, first.first) == ("trimmed", True, first.kept)
    assert "find_flight" in names(first)
    assert len(first.kept) < 30
    assert [each.kept for each in later] == [first.kept] * 3
    assert first.saved_tokens == 200 * len(first.hidden)
    assert later[0].saving == pytest.approx((first.saved_tokens - 100) * 0.25 / 1e6)


@pytest.mark.parametrize("search", SEARCHES)
def test_each_message_of_the_user_is_a_new_request(head, search):
    before, after = (select(head, messages, search=search) for messages in (FLIGHT[:7], [*FLIGHT, ROUTER]))
    assert "reboot_router" in names(after) - names(before)
    assert (after.reason, after.first) == ("grown", before.kept)
    assert [(each.after, each.searched) for each in after.added] == [(len(events_of(FLIGHT)) + 1, False)]
    assert sorted(before.kept + after.added[0].tools) == after.kept


@pytest.mark.parametrize("options", [{"search": "append", "grow": False}, {"settings": {"policy": "frozen"}}])
def test_where_a_message_may_add_nothing_a_search_still_does(head, options):
    selection = select(head, [*FLIGHT, ROUTER], **options)
    assert "reboot_router" in selection.hidden
    assert "reboot_router" in names(ToolFilter(head).find_tools("restart a router", selection).selection)


def test_a_short_chinese_request_is_no_greeting(head):
    assert "查天气" in names(select(head, [user("查天气")], tools := [*MANY, Tool("查天气", 800, "查天气")]), tools)


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("query", ["something else entirely", "", None, {"not": "text"}])
def test_searches_widen_until_every_tool_was_seen(stepwise, search, query):
    tool_filter = ToolFilter(stepwise)
    selection = tool_filter.select(MANY, FLIGHT[:1], search=search)
    seen, sizes = set(selection.kept), []
    while len(seen) < len(MANY):
        found, text, selection = tool_filter.find_tools(query, selection)
        assert json.loads(text)["tools"] == [MANY[place].name for place in found]
        assert set(found) <= set(selection.kept)
        assert search == "append" or len(selection.kept) < 128
        seen.update(found)
        sizes.append(len(found))
    assert sizes[:2] == [19, 59]
    assert len(sizes) <= MAX_SEARCHES


def test_the_last_search_in_a_row_ends_the_hiding(stepwise):
    tool_filter, tools = ToolFilter(stepwise), [*TOOLS, *(Tool(f"spare_{number}") for number in range(1500))]
    selection, offered = tool_filter.select(tools, FLIGHT[:1], search="resend"), []
    for _ in range(MAX_SEARCHES):
        offered.append(selection.search)
        selection = tool_filter.find_tools("anything", selection).selection
    assert (all(offered), selection.search, selection.hidden) == (True, False, [])


def test_a_tool_is_found_first_by_its_name(head):
    found = ToolFilter(head).find_tools("I need `spare_399`.", select(head, FLIGHT[:1]))
    assert found.tools[0] == 399


def test_the_tools_of_a_search_are_read_from_its_result_in_any_form(head):
    asking, result = call("find_tools")
    result["content"] = [{"type": "tool_reference", "tool_name": "spare_399"}]
    selection = select(head, [FLIGHT[0], asking, result], search="append", grow=False)
    assert selection.added == [(3, [399], True)]


def test_a_client_that_has_its_own_search_is_offered_no_second_one(stepwise):
    selection = select(stepwise, FLIGHT[:1], [*MANY, Tool("find_tools")])
    assert (selection.search, selection.hidden) == (False, [])


@given(
    st.sampled_from([FLIGHT[0], PARCEL[0], user("hi")]),
    st.lists(
        st.sampled_from(["search", [reply("Yes?"), ROUTER], [reply("So?"), user("do it")], call("spare_7"), call("?")]),
        max_size=4,
    ),
    st.sampled_from(SEARCHES),
)
def test_messages_a_state_and_a_restart_give_the_same_list(stepwise, opening, turns, search):
    running, messages, plain = ToolFilter(stepwise, time_budget=None), [opening], [opening]
    selection = carried = running.select(MANY, messages, search=search)
    for turn in turns:
        before = selection
        if turn == "search" and selection.search:
            messages = messages + searched(running.find_tools("spare", selection))
            carried = running.find_tools("spare", carried).selection
        elif turn != "search":
            messages, plain = messages + turn, plain + turn
            unseen = sum(map(len, map(text_in, events_of(messages)))) - sum(map(len, map(text_in, events_of(plain))))
            state = json.loads(json.dumps(carried.state))
            carried = running.select(MANY, plain, search=search, previous=state, history_size=unseen)
        selection = running.select(MANY, messages, search=search)
        assert selection.kept == carried.kept == sorted(set(selection.kept))
        assert set(selection.kept) >= set(before.kept) or len(selection.kept) == 127
        assert selection.first == before.first or not selection.search
    assert selection == select(stepwise, messages, settings={"time_budget": None}, search=search)


def test_plain_definitions_and_messages_are_all_that_it_needs(whole_task):
    spaced = {"type": "namespace", "name": "crm", "tools": [{"type": "function", "name": name} for name in "ab"]}
    tools = [{"type": "web_search"}, spaced, *DEFINITIONS]
    selection = ToolFilter(whole_task, weigh_cost=False).select(
        tools, [{"role": "system", "content": "Help."}, FLIGHT[0]]
    )
    assert selection.kept[:2] == [0, 1]
    assert {NAMES[place - 2] for place in selection.kept[2:]} >= KITS["flight"]
    assert set(selection.hidden) >= KITS["phone"]
    long = [{"role": "system", "content": "Help. " * 10**5}, FLIGHT[0]]
    assert ToolFilter(whole_task).select(tools, long).reason == "no_saving"


def test_without_a_search_only_a_calibrated_shortlist_of_known_tools_hides_any(stepwise, whole_task):
    cold = {"search": None, "settings": {"weigh_cost": False}}
    assert select(stepwise, FLIGHT[:1], **cold).reason == "no_search"
    assert select(whole_task, FLIGHT[:1], grow=False, **cold).reason == "no_search"
    first, second = (
        select(whole_task, messages, **cold) for messages in (FLIGHT[:1], [*FLIGHT[:3], reply("So?"), PARCEL[0]])
    )
    assert KITS["phone"] | KITS["parcel"] <= set(first.hidden) <= set(NAMES) - KITS["flight"]
    assert (first.search, KITS["flight"] | KITS["parcel"] <= names(second)) == (False, True)
    assert select(whole_task, [*FLIGHT, user("Translate this sonnet into Latin")], **cold).hidden == []


@pytest.mark.parametrize("options", [{"locked": True}, {"grow": False}])
def test_a_locked_list_is_the_first_one_whatever_follows(head, options):
    given = {"tools": TOOLS, "search": None, "settings": {"max_tools": 2, "weigh_cost": False, "time_budget": 1e-12}}
    first, later = (select(head, each, **given, **options) for each in (FLIGHT[:1], [*FLIGHT, *PARCEL]))
    assert len(first.kept) == 2
    assert later.kept == first.kept


def test_what_is_always_kept_does_not_count_against_the_number(stepwise):
    tools = [Tool(None), Tool("mine", deferred=True), *(Tool(f"x_{name}", 800) for name in NAMES)]
    settings = {"max_tools": 1, "always_include": ["x_renew_phone"], "aliases": {f"x_{name}": name for name in NAMES}}
    selection = select(stepwise, FLIGHT[:1], tools, settings | {"weigh_cost": False}, forced=["x_track_parcel"])
    assert names(selection, tools) == {None, "mine", "x_renew_phone", "x_track_parcel", "x_find_flight"}
    assert (selection.unknown, max(selection.scores, key=selection.scores.get)) == ([], "x_find_flight")


@pytest.mark.parametrize(
    ("messages", "options", "reason"),
    [
        ([], {"search": None}, "no_user_text"),
        ([user("Translate this sonnet into Latin")], {"search": None}, "unfamiliar"),
        (FLIGHT[:1], {"settings": {"max_tools": 500}}, "few_tools"),
        (FLIGHT[:1], {"settings": {"policy": "all"}}, "all_needed"),
        (FLIGHT[:1], {"prompt_size": 10**7}, "no_saving"),
        (FLIGHT[:7], {"settings": {"time_budget": 1e-12}}, "timeout"),
        ([{"role": "critic", "content": "Hm."}], {}, "error"),
    ],
)
def test_it_sends_a_request_as_it_came_and_says_why(head, messages, options, reason):
    selection = select(head, messages, **options)
    assert (selection.hidden, selection.search, selection.reason, selection.saving) == ([], False, reason, 0)


def test_it_hides_only_where_the_cache_makes_that_pay(head):
    def reason(caching, **settings):
        return select(head, FLIGHT[:1], MANY[-150:], settings, caching=caching, prompt_size=60_000).reason

    assert reason(Caching()) == reason(Caching(warmth=1)) == reason(Caching(warmth=0), shared_cache=1) == "no_saving"
    assert reason(Caching(warmth=0)) == reason(Caching(enabled=False)) == reason(Caching(), shared_cache=0) == "trimmed"


def test_a_busy_agent_with_a_long_prompt_gets_one_list_that_its_conversations_share(log):
    decisions = read_logged([log], Options(), "next-tool").decisions.decisions
    head = train(decisions, candidates=[{"id": tool.name, "description": tool.description} for tool in MANY])
    lists = [select(head, each[:1], prompt_size=20_000, caching=Caching(warmth=1)) for each in (FLIGHT, PARCEL)]
    assert list(map(names, lists)) == [set(NAMES)] * 2


def test_a_head_from_a_catalog_alone_hides_tools_only_where_they_can_be_searched_for():
    head = train([], candidates=[{"id": tool.name, "description": tool.description} for tool in MANY])
    selection = select(head, [ROUTER], caching=Caching(warmth=0))
    assert ("reboot_router" in names(selection), len(selection.kept) < 50) == (True, True)
    assert select(head, [ROUTER], search=None).reason == "no_search"


def overdrawn(head, searches=12, **settings):
    """Give a filter whose searches have cost more than it saved, and the selection of its first conversation."""
    tool_filter = ToolFilter(head, **settings)
    selection = tool_filter.select(MANY, FLIGHT[:1], search="resend")
    for _ in range(searches):
        tool_filter.find_tools("spare", selection)
    assert tool_filter.ledger.is_paused
    return tool_filter, selection


def reasons_of(tool_filter, messages, search, conversations):
    """Play one conversation again and again as the proxy does, and give the reason of each first call."""
    for _ in range(conversations):
        first = selection = tool_filter.select(MANY, messages[:1], search=search, keeps_state=True)
        for end in range(3, len(messages), 2):
            state = json.loads(json.dumps(selection.state))
            selection = tool_filter.select(MANY, messages[:end], search=search, previous=state)
            assert first.reason != "paused" or (selection.hidden, selection.search, selection.saving) == ([], False, 0)
        yield first.reason


@pytest.mark.parametrize("search", SEARCHES)
def test_one_conversation_that_searches_endlessly_pauses_hiding_for_a_few_others_only(stepwise, search):
    reasons = list(reasons_of(overdrawn(stepwise, searches=300)[0], PARCEL, search, 10))
    assert (reasons[0], reasons[-1]) == ("paused", "trimmed")


@pytest.mark.parametrize("search", SEARCHES)
def test_a_pause_lasts_while_the_model_calls_tools_that_hiding_would_have_lost_money_on(stepwise, search):
    misfit = [FLIGHT[0], *call("spare_399"), reply("Done.")]
    assert set(reasons_of(overdrawn(stepwise)[0], misfit, search, 20)) == {"paused"}


def test_a_pause_also_ends_for_a_caller_who_keeps_no_state(stepwise):
    tool_filter, _ = overdrawn(stepwise)
    reasons = [tool_filter.select(MANY, PARCEL[:end], search="resend").reason for end in (1, 3, 5, 7) * 10]
    assert (reasons[:4], reasons[-4]) == (["paused"] * 4, "trimmed")


def test_a_pause_changes_no_list_that_must_stay_or_that_the_user_insists_on(stepwise):
    tool_filter, under_way = overdrawn(stepwise)
    assert tool_filter.select(MANY, FLIGHT[:3], search="resend").kept == under_way.kept
    assert tool_filter.select(MANY, PARCEL[:1], search="append") == select(stepwise, PARCEL[:1], search="append")
    assert tool_filter.select(MANY, PARCEL[:1], search="append", keeps_state=True).reason == "paused"
    assert tool_filter.select(MANY, PARCEL[:1], search="resend", tool_limit=128).search
    assert overdrawn(stepwise, weigh_cost=False)[0].select(MANY, PARCEL[:1], search="resend").hidden


def test_hiding_ends_when_a_search_would_resend_a_long_history(stepwise):
    asking, result = call("find_flight")
    messages = [FLIGHT[0], asking, result | {"content": "row " * 10**6}]
    assert [select(stepwise, messages, search=search).reason for search in SEARCHES] == ["no_saving", "trimmed"]


def test_after_a_timeout_the_next_call_goes_on_from_there(head):
    hurried = ToolFilter(head, time_budget=1e-12)
    assert [hurried.select(MANY, FLIGHT[:7], search="resend").reason for _ in range(3)] == [
        "timeout",
        "timeout",
        "trimmed",
    ]


def test_a_failing_head_hides_nothing_and_a_failing_search_finds_everything(head, monkeypatch):
    before = select(head, FLIGHT[:1])
    monkeypatch.setattr(Head, "decide", lambda *_: 1 / 0)
    assert select(head, FLIGHT[:1]).reason == "error"
    assert ToolFilter(head).find_tools("a parcel", before).selection.hidden == []
    assert names(select(head, [FLIGHT[0], *call(NAMES[-1])], search=None, tool_limit=2)) == {"spare_0", NAMES[-1]}


def test_a_failure_leaves_a_list_that_the_provider_holds_as_it_is(head, monkeypatch):
    before = select(head, FLIGHT[:1], search="append", tool_limit=3)
    monkeypatch.setattr(Head, "decide", lambda *_: 1 / 0)
    after = select(head, [*FLIGHT[:1], reply("So?"), ROUTER], search="append", previous=before.state, tool_limit=3)
    assert (after.kept, after.search, after.reason) == (before.kept, True, "error")
    assert (len(after.kept) < 3, ToolFilter(head).find_tools("a router", after).selection.hidden) == (True, [])


def test_synthetic_decisions_are_not_taken_for_further_calls(stepwise, monkeypatch):
    real, before = stepwise.training_choices(), select(stepwise, FLIGHT[:1])
    copies = {f"{name}~synth{number}": chosen for name, chosen in real.items() for number in range(9)}
    monkeypatch.setattr(Head, "training_choices", lambda _: real | copies)
    assert select(stepwise, FLIGHT[:1]) == before


def test_scores_that_are_no_numbers_are_an_error_with_a_warning(head, monkeypatch, caplog):
    decide = Head.decide
    monkeypatch.setattr(
        Head, "decide", lambda *given: replace(decide(*given), probabilities=[float("nan")] * len(MANY))
    )
    assert (select(head, FLIGHT[:1]).reason, len(caplog.messages)) == ("error", 1)


@pytest.mark.parametrize("search", [None, "resend"])
def test_a_limit_keeps_the_tool_that_was_asked_for_and_those_of_the_provider(head, search):
    tools = [*MANY, *[Tool("rare", deferred=True)] * 200, Tool(None)]
    selection = select(head, [ROUTER], tools, search=search, tool_limit=5, forced=["spare_399"])
    assert names(selection, tools) >= {"reboot_router", "spare_399", "rare", None}
    assert len(selection.kept) - 200 + selection.search <= 5


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("settings", [{"policy": "all"}, {"max_tools": 500}, {"time_budget": 1e-12, "max_tools": 1}])
def test_a_search_reaches_what_a_limit_cuts_whatever_the_settings(stepwise, search, settings):
    selection = select(stepwise, FLIGHT[:7], settings=settings, search=search, tool_limit=20)
    assert (selection.search, "spare_399" in selection.hidden) == (True, True)
    after = ToolFilter(stepwise).find_tools("spare_399", selection).selection
    assert "spare_399" in names(after)
    assert search == "append" or len(after.kept) < 20


def test_a_huge_message_and_a_broken_character_are_scored(head):
    assert select(head, [user(FLIGHT[0]["content"] * 50_000)]).scores
    assert select(head, [user(FLIGHT[0]["content"] + "\ud83d")]).scores


def test_each_call_scores_only_its_own_turn(head, monkeypatch):
    running, asked, decide = ToolFilter(head), [], Head.decide
    monkeypatch.setattr(Head, "decide", lambda *given: asked.append(given) or decide(*given))
    messages = FLIGHT[:1]
    for turn in range(20):
        running.select(MANY, messages, search="append")
        messages = [*messages, reply("Yes?"), user(f"Flight {turn}")]
    assert len(asked) == 20


def test_threads_share_a_filter_whose_memory_is_bounded(head, monkeypatch):
    monkeypatch.setattr(filtering, "REMEMBERED_CALLS", 3)
    shared = ToolFilter(head, time_budget=None)
    asked = [chat(desk)[:end] for end in (1, 3, 5, 7) for desk in KITS]
    with ThreadPoolExecutor(8) as pool:
        lists = list(pool.map(lambda messages: shared.select(MANY, messages, search="resend").kept, asked * 3))
    assert lists == [select(head, messages).kept for messages in asked] * 3
    assert len(shared._lists) == 3


def test_a_misspelt_pin_or_alias_is_warned_of_once(head, caplog):
    aliases = {"fly": "find_fligt", "phone": "renew_phone"}
    choosing = ToolFilter(head, always_include=["renew_phne", "find_flight", "new_tool", "phone"], aliases=aliases)
    for tools in ([], [*TOOLS, TOOLS[0]._replace(name="new_tool")], TOOLS):
        choosing.select(tools, FLIGHT)
    hints = [each.partition("; ")[2] for each in caplog.messages]
    assert hints == ["did you mean 'find_flight'?", "did you mean 'renew_phone'?"]


def test_a_wrong_argument_is_named(stepwise):
    with pytest.raises(TabAgentError, match="search: expected"):
        select(stepwise, FLIGHT[:1], search=True)
