from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tabagent_cli.extraction import Options
from tabagent_cli.filtering import FilterSettings, Tool, ToolFilter, tool_filter
from tabagent_cli.filtering.conversations import read_logged
from tabagent_cli.filtering.toolkits import Toolkits
from tabagent_cli.head.head import Head
from tabagent_cli.head.settings import HeadSettings
from tabagent_cli.head.training import train_head
from tabagent_cli.synth.variants import copy_of, extended
from tabagent_cli.traces.messages import events_of
from tests.concierge import KITS, NAMES, TOOLS, call, chat, reply, runs, trained, user, write_log

FLIGHT, PARCEL = chat("flight"), chat("parcel")
TURNS = [
    [reply("Yes?"), FLIGHT[0]],
    [reply("Yes?"), PARCEL[0]],
    [reply("Shall I?"), user("do it")],
    [reply("Yes?"), user("Translate this sonnet into Latin")],
    call("renew_phone"),
    call("find_flight"),
    call("not_offered"),
]


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return write_log(tmp_path_factory.mktemp("filter") / "log", runs(0))


@pytest.fixture(scope="module", params=["next-tool", "task-tools"])
def head(log, request):
    return trained(log, request.param)


def select(head, messages, tools=TOOLS, settings=None, **call):
    return ToolFilter(head, FilterSettings(**settings or {})).select(tools, events_of(messages), **call)


def names(selection, tools=TOOLS):
    return {tools[place].name for place in selection.kept}


def test_the_first_list_holds_what_later_turns_need_and_stays(head):
    lists = [select(head, FLIGHT[:end]) for end in (1, 3, 5, 7)]
    assert [(names(each), each.reason) for each in lists] == [(KITS["flight"], "trimmed")] * 4
    assert (set(lists[0].hidden), lists[0].saved_tokens) == (set(NAMES) - KITS["flight"], 8 * 200)
    assert lists[1].saving == pytest.approx(8 * 200 * 0.25 / 1e6)


def test_a_new_topic_grows_the_list_at_a_price_and_a_follow_up_does_not(head):
    grown = select(head, [*FLIGHT, PARCEL[0]], prompt_size=4000)
    assert (names(grown), grown.reason) == (KITS["flight"] | KITS["parcel"], "grown")
    assert grown.saving < 0
    assert names(select(head, [*FLIGHT, user("do it")])) == KITS["flight"]


@pytest.mark.parametrize("call_options", [{"locked": True}, {"grow": False}])
def test_a_locked_list_is_the_first_one_whatever_follows(head, call_options):
    messages = [*FLIGHT, PARCEL[0], *call("renew_phone")]
    assert names(select(head, messages, settings={"time_budget": 1e-12}, **call_options)) == KITS["flight"]


def test_a_locked_list_stays_whole_after_an_opening_without_text(head):
    assert names(select(head, [reply("A nice photo."), FLIGHT[0]], grow=False)) == set(NAMES)
    assert names(select(head, [reply("Welcome!"), FLIGHT[0]])) == KITS["flight"]


def test_a_frozen_list_takes_in_only_a_tool_that_was_called(head):
    frozen = select(head, [*FLIGHT, PARCEL[0], *call("renew_phone")], settings={"policy": "frozen"})
    assert names(frozen) == KITS["flight"] | {"renew_phone"}


def test_what_is_always_kept_does_not_count_against_the_number(head):
    tools = [Tool(None), Tool("mine"), *(Tool(f"x_{name}", 800) for name in NAMES)]
    settings = {"max_tools": 1, "always_include": ["x_renew_phone"], "aliases": {f"x_{name}": name for name in NAMES}}
    selection = select(head, FLIGHT[:1], tools, settings, forced=["x_track_parcel"])
    assert names(selection, tools) == {None, "mine", "x_renew_phone", "x_track_parcel", "x_find_flight"}
    assert (selection.unknown, max(selection.scores, key=selection.scores.get)) == (["mine"], "x_find_flight")


@pytest.mark.parametrize(
    ("messages", "options", "reason"),
    [
        ([], {}, "no_user_text"),
        ([user("Hi there!"), reply("Hello."), FLIGHT[0]], {}, "no_user_text"),
        ([user("Translate this sonnet into Latin")], {}, "unfamiliar"),
        (FLIGHT[:1], {"settings": {"max_tools": 12}}, "few_tools"),
        (FLIGHT[:1], {"settings": {"policy": "all"}}, "all_needed"),
        (FLIGHT[:1], {"prompt_size": 10**9}, "no_saving"),
        (FLIGHT[:7], {"settings": {"time_budget": 1e-12}}, "timeout"),
    ],
)
def test_it_fails_open_and_says_why(head, messages, options, reason):
    selection = select(head, messages, **options)
    assert (names(selection), selection.reason, selection.saving) == (set(NAMES), reason, 0)


def test_a_long_system_prompt_makes_trimming_pay_only_in_a_cold_cache(head):
    quiet, busy = (select(head, FLIGHT[:1], prompt_size=40_000, settings={"shared_cache": odds}) for odds in (0, 1))
    assert (quiet.reason, quiet.saving, busy.reason) == ("trimmed", pytest.approx(8 * 200 * 2.5 / 1e6), "no_saving")


def test_after_a_timeout_the_next_call_goes_on_from_there(head):
    hurried = ToolFilter(head, FilterSettings(time_budget=1e-12))
    assert [hurried.select(TOOLS, events_of(FLIGHT[:7])).reason for _ in range(3)] == ["timeout", "timeout", "trimmed"]


def test_an_error_sends_everything_within_the_limit(head, monkeypatch):
    monkeypatch.setattr(Head, "rank", lambda *_: 1 / 0)
    assert select(head, FLIGHT[:1]).reason == "error"
    assert names(select(head, [FLIGHT[0], *call(NAMES[-1])], tool_limit=2)) == {NAMES[0], NAMES[-1]}


def test_tasks_that_keep_needing_new_tools_get_no_shortlist(tmp_path):
    records = runs(0)
    for number, record in enumerate(records[::4]):
        record["messages"] += call(f"rare_{number}")
    assert select(trained(write_log(tmp_path / "log", records)), FLIGHT[:1]).reason == "low_confidence"


@pytest.mark.parametrize("start", ["", "support/"])
@pytest.mark.parametrize(
    ("decision", "without", "reason"),
    [("next-tool", (), "low_confidence"), ("next-tool", ["history"], "low_confidence"), ("task-tools", (), "trimmed")],
)
def test_with_ids_that_name_no_run_only_a_head_for_whole_tasks_gives_a_shortlist(log, start, decision, without, reason):
    parts = trained(log, decision, without=without).parts
    unnamed = Head(replace(parts, examples=[f"{start}{number}" for number in range(len(parts.examples))]))
    assert select(unnamed, FLIGHT[:1]).reason == reason


def test_synthetic_decisions_are_not_taken_for_further_calls(log):
    real = read_logged([log], Options(), "next-tool", (), None).decisions
    more = extended(real, (copy_of(each, "a test", context={"request": each.id}) for each in real.decisions))
    assert len(more.decisions) == 2 * len(real.decisions)
    assert Toolkits(train_head(more, HeadSettings()).parts).calls_per_run == 3


@pytest.mark.parametrize("aside", ["parcel delivery", "Oh, and where has that parcel got to?"])
def test_an_aside_that_names_a_hidden_tool_grows_the_list(head, aside):
    assert names(select(head, [*FLIGHT, user(aside)])) == KITS["flight"] | KITS["parcel"]
    assert names(select(head, [*FLIGHT, user("Oh, and where has that cat got to?")])) == KITS["flight"]


def test_a_list_that_is_chosen_for_its_saving_reports_one(head):
    selection = select(head, FLIGHT[:1], prompt_size=40_000)
    assert (selection.reason, selection.saving > 0) == ("trimmed", True)


def test_scores_that_are_no_numbers_do_not_empty_the_list(head):
    linear = replace(head.parts.linear, weights=head.parts.linear.weights * float("nan"))
    assert names(select(Head(replace(head.parts, linear=linear)), FLIGHT[:1])) == set(NAMES)


def test_a_greeting_over_the_limit_is_cut_and_makes_room_for_the_request(head):
    tools = [*(Tool(f"other_{number}") for number in range(300)), *TOOLS]
    greeted = select(head, [user("hello")], tools)
    asked = select(head, [user("hello"), reply("Hello."), FLIGHT[0]], tools, forced=["other_299"])
    assert (len(greeted.kept), len(asked.kept), asked.reason) == (128, 128, "limit")
    assert names(asked, tools) >= KITS["flight"] | {"other_299"}
    assert len(select(head, [user("hello")], tools, tool_limit=None).kept) == len(tools)


def test_a_huge_message_and_a_broken_character_are_scored(head):
    assert select(head, [user(FLIGHT[0]["content"] * 50_000)]).scores
    assert select(head, [user(FLIGHT[0]["content"] + "\ud83d")]).scores


@given(
    st.sampled_from([FLIGHT[0], PARCEL[0], user("hi")]),
    st.lists(st.sampled_from(TURNS), max_size=4),
    st.sampled_from([{}, {"max_tools": 2}, {"policy": "frozen"}]),
)
def test_a_list_never_shrinks_and_is_the_same_after_a_restart(head, opening, turns, settings):
    settings = {"time_budget": None, **settings}
    running, messages, before = ToolFilter(head, FilterSettings(**settings)), [opening], set()
    for turn in [[], *turns]:
        messages += turn
        selection = running.select(TOOLS, events := events_of(messages))
        called = {getattr(event, "name", "") for event in events} & set(NAMES)
        assert selection.kept == sorted(set(selection.kept)) != []
        assert names(selection) >= before | called
        before = names(selection)
    assert selection == select(head, messages, settings=settings)


def test_each_call_scores_only_its_own_turn(head, monkeypatch):
    running, ranked, rank = ToolFilter(head), [], Head.rank
    monkeypatch.setattr(Head, "rank", lambda self, queries, *rest: ranked.extend(queries) or rank(self, queries, *rest))
    for turns in range(20):
        running.select(TOOLS, events_of([FLIGHT[0], *TURNS[0] * turns]))
    assert len(ranked) == 20


def test_threads_share_a_filter_whose_memory_is_bounded(head, monkeypatch):
    monkeypatch.setattr(tool_filter, "REMEMBERED_CALLS", 3)
    shared = ToolFilter(head, FilterSettings(time_budget=None))
    asked = [(desk, events_of(chat(desk)[:end])) for _ in range(5) for end in (1, 3, 5, 7) for desk in KITS]
    with ThreadPoolExecutor(8) as pool:
        lists = list(pool.map(lambda each: names(shared.select(TOOLS, each[1])), asked))
    assert lists == [KITS[desk] for desk, _ in asked]
    assert len(shared._lists) == 3


def test_a_misspelt_pin_or_alias_is_warned_of_once(head, caplog):
    aliases = {"fly": "find_fligt", "phone": "renew_phone"}
    settings = FilterSettings(always_include=["renew_phne", "find_flight", "new_tool", "phone"], aliases=aliases)
    choosing = ToolFilter(head, settings)
    for tools in ([], [*TOOLS, TOOLS[0]._replace(name="new_tool")], TOOLS):
        choosing.select(tools, events_of(FLIGHT))
    assert [each.partition("; ")[2] for each in caplog.messages] == [
        "did you mean 'find_flight'?",
        "did you mean 'renew_phone'?",
    ]
