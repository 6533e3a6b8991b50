"""What the proxy sends in place of the client's tools. Searches are in test_searching.py."""

import json
import random
import shutil
from dataclasses import replace
from urllib.parse import quote

import psutil
import pytest

import tabagent_cli
from tabagent_cli.decisions import Kind
from tabagent_cli.head.head import Head
from tabagent_cli.traces.logs import Logs
from tests.proxied import (
    APIS,
    CHAT,
    HUNGRY,
    MANY,
    MESSAGES,
    NAMES,
    RAIN,
    RESPONSES,
    SHORT_LISTS,
    Agent,
    RunningProxy,
    body_for,
    running_proxy,
    tools_for,
)
from tests.running_service import until
from tests.scripted_upstream import SEARCH, Reply, calls, needs

MARKER = {"type": "ephemeral", "ttl": "1h"}
OPUS, HAIKU = "claude-opus-5-5", "claude-haiku-4-5"


def refusals(upstream):
    return [request.refusal for request in upstream.requests if request.refusal]


@pytest.mark.parametrize("api", APIS)
def test_a_conversation_gets_one_short_list_with_a_search_tool(proxy, upstream, api):
    upstream.play([calls("get_weather", city="Oslo"), "Sunny."])
    assert Agent(proxy, api).say(RAIN) == ["get_weather"]
    first, second = upstream.requests
    assert first.tools[:2] == [SEARCH, "get_weather"]
    assert len(first.tools) < len(NAMES)
    assert first.body["tools"] == second.body["tools"]
    assert first.body["tools"][1:] == tools_for(api, [name for name in NAMES if name in first.tools])


def test_what_was_done_can_be_inspected(proxy, upstream):
    offered = [*NAMES, "new\r\nX-Evil: 1"]
    headers = proxy.send(CHAT, body_for(CHAT, tools=tools_for(CHAT, offered))).headers
    hidden = [name for name in offered if name not in upstream.requests[0].tools]
    assert (headers["X-Tabagent-Reason"], headers["X-Tabagent-Hidden-Tools"]) == (
        "trimmed",
        quote(",".join(hidden), ","),
    )
    assert (headers["X-Tabagent-Unknown-Tools"], headers["X-Evil"]) == ("new%0D%0AX-Evil%3A%201", None)
    line = json.loads(until(lambda: [line for line in proxy.log().splitlines() if "X-Evil" in line])[0])
    assert (line["hidden"], line["unknown"], next(iter(line["scores"]))) == (hidden, offered[-1:], "get_weather")
    assert b'tabagent_proxy_calls_total{api="openai-chat",reason="trimmed"}' in proxy.send("/metrics").body
    assert RAIN not in proxy.log()


@pytest.mark.parametrize(
    ("api", "choice"),
    [
        (CHAT, {"type": "function", "function": {"name": "find_food"}}),
        (CHAT, {"type": "allowed_tools", "allowed_tools": {"tools": [{"function": {"name": "find_food"}}]}}),
        (RESPONSES, {"type": "function", "name": "find_food"}),
        (RESPONSES, {"type": "allowed_tools", "tools": [{"type": "function", "name": "find_food"}]}),
        (MESSAGES, {"type": "tool", "name": "find_food"}),
    ],
)
def test_a_forced_tool_is_plain_also_in_mid_conversation(proxy, upstream, api, choice):
    agent = Agent(proxy, api, model=OPUS if api == MESSAGES else "gpt-5.6")
    agent.say(RAIN)
    agent.more["tool_choice"] = choice
    agent.say("Go on.")
    before, after = ([tool for tool in request.prompt[0] if "find_food" in str(tool)] for request in upstream.requests)
    assert (len(before), len(after)) == (0, 1)


@pytest.mark.parametrize(
    ("api", "tool"),
    [
        (CHAT, {"type": "custom", "custom": {"name": "find_food"}}),
        (RESPONSES, {"type": "namespace", "name": "x", "tools": [{"type": "custom", "name": "find_food"}]}),
        (RESPONSES, {"type": "function", "name": "find_food", "defer_loading": True}),
        (MESSAGES, {"type": "web_search_20250305", "name": "find_food"}),
        (MESSAGES, {"name": "find_food", "input_schema": {}, "defer_loading": True}),
    ],
)
def test_tools_of_other_kinds_stay(proxy, upstream, api, tool):
    model = OPUS if api == MESSAGES else "m"
    proxy.send(api, body_for(api, model=model, tools=[tool, *tools_for(api, NAMES[:-1])]))
    (request,) = upstream.requests
    assert request.body["tools"][1] == tool
    assert len(request.shown) < len(NAMES)


def test_no_limit_cuts_a_request_that_worked(proxy, upstream):
    deferred = [{"type": "function", "name": f"rare_{number}", "defer_loading": True} for number in range(200)]
    tools = [*tools_for(RESPONSES), *deferred, {"type": "tool_search"}]
    proxy.send(RESPONSES, body_for(RESPONSES, model="gpt-5.6", tools=tools))
    assert upstream.requests[0].body["tools"][-201:] == tools[-201:]
    many = tools_for(CHAT, [*(f"other_{number}" for number in range(200)), "reboot_router"])
    upstream.play(needs("reboot_router", "other_150"))
    assert Agent(proxy, CHAT, tools=many).say("Please reboot the router") == ["reboot_router", "other_150"]
    assert "reboot_router" in upstream.requests[0].tools


def test_once_the_upstream_refuses_too_many_tools_a_search_pages_through_them(default_proxy, upstream):
    many = tools_for(CHAT, [f"other_{number}" for number in range(200)])
    upstream.play(needs("other_199"))
    for text in (RAIN, HUNGRY):
        agent = Agent(default_proxy, CHAT, tools=many)
        agent.messages = [{"role": "system", "content": "So long that hiding does not pay. " * 20_000}]
        assert agent.say(text) == ["other_199"]
    assert refusals(upstream) == ["tools: array_above_max_length"]


@pytest.mark.parametrize(
    ("api", "more"),
    [
        (CHAT, {"n": 2}),
        (CHAT, {"tools": tools_for(CHAT, [*NAMES, SEARCH])}),
        (CHAT, {"response_format": {"type": "json_object"}}),
        (RESPONSES, {"text": {"format": {"type": "json_schema", "name": "answer", "schema": {}}}}),
        (MESSAGES, {"model": OPUS, "output_config": {"format": {"type": "json_schema", "schema": {}}}}),
        (RESPONSES, {"background": True}),
        (
            RESPONSES,
            {"input": [{"type": "configuration_update", "tools": {"replace": []}}, {"role": "user", "content": RAIN}]},
        ),
        (MESSAGES, {"model": "claude-sonnet-4-0", "thinking": {"type": "enabled", "budget_tokens": 1024}}),
    ],
)
def test_where_no_search_can_be_answered_none_is_offered_or_taken_away(proxy, upstream, api, more):
    upstream.play([calls(SEARCH, query="the client's own")])
    body = body_for(api) | more
    assert b"the client's own" in proxy.send(api, body).body
    (request,) = upstream.requests
    assert all(tool in body["tools"] for tool in request.body["tools"])


@pytest.mark.parametrize("model", [HAIKU, "m"])
def test_the_cache_marker_moves_to_the_last_plain_tool(proxy, upstream, model):
    tools = tools_for(MESSAGES)
    tools[-1]["cache_control"] = MARKER
    proxy.anthropic.messages.create(**body_for(MESSAGES, tools=tools, model=model), max_tokens=9)
    proxy.anthropic.messages.count_tokens(**body_for(MESSAGES, tools=tools, model=model))
    sent, counted = (request.body["tools"] for request in upstream.requests)
    markers = [tool.get("cache_control") for tool in sent if not tool.get("defer_loading")]
    assert markers == [None] * (len(markers) - 1) + [MARKER]
    assert (counted, len(sent) > len(NAMES)) == (sent, model == HAIKU)


def test_a_tool_that_the_client_references_stays(proxy, upstream):
    block = {
        "type": "tool_result",
        "tool_use_id": "1",
        "content": [{"type": "tool_reference", "tool_name": "find_food"}],
    }
    reply = proxy.send(MESSAGES, body_for(MESSAGES, [{"type": "text", "text": RAIN}, block]))
    assert (reply.status, reply.headers["X-Tabagent-Reason"]) == (200, "trimmed")


def test_a_conversation_that_began_to_think_without_the_proxy_goes_on_untouched(proxy, upstream):
    upstream.play(needs(thinking=True))
    agent = Agent(RunningProxy(None, upstream.url, None), MESSAGES, model=OPUS, tools=tools_for(MESSAGES, NAMES[::-1]))
    agent.say(RAIN)
    agent.proxy = proxy
    agent.say("And tomorrow?")
    agent.say("Thanks.")
    assert [request.shown for request in upstream.requests] == [NAMES[::-1]] * 3


def test_an_unknown_history_or_another_callers_gets_every_tool(proxy, upstream):
    known = proxy.openai.responses.create(**body_for(RESPONSES)).id
    for name in ("resp_x", known):
        reply = proxy.send(
            RESPONSES, body_for(RESPONSES, previous_response_id=name), {"Authorization": "Bearer another"}
        )
        assert (reply.headers["X-Tabagent-Reason"], upstream.requests[-1].tools) == ("no_history", NAMES)


@pytest.mark.parametrize(("api", "model", "tries"), [(RESPONSES, "gpt-7", 1), (MESSAGES, "claude-opus-7", 2)])
def test_a_feature_that_the_upstream_refuses_costs_no_request_and_is_given_up(proxy, upstream, api, model, tries):
    for number in range(tries + 1):
        upstream.play(needs("delete_ticket"))
        agent = Agent(proxy, api, model=model, tools=tools_for(api, MANY), stream=True)
        assert agent.say(f"{RAIN} on day {number}") == ["delete_ticket"] or number == tries
        assert len(refusals(upstream)) == (number < tries)


def test_a_swap_a_refused_head_a_dead_worker_and_a_restart_change_no_conversation(tmp_path, upstream, head, other_head):
    def version(proxy):
        return proxy.send(CHAT, body_for(CHAT)).headers["X-Tabagent-Head"]

    def goes_on(agent, proxy):
        before, agent.proxy = agent.latest, RunningProxy(None, proxy.url, None)
        assert agent.say(RAIN) == ["delete_ticket"]
        agent.latest = upstream.requests[-1].prompt
        return agent.latest[: len(before)] == before

    upstream.play(needs("delete_ticket", thinking=True))
    live = shutil.copytree(head, tmp_path / "live")
    with running_proxy(tmp_path, upstream.url, live, *SHORT_LISTS) as proxy:
        agent, first = Agent(proxy, MESSAGES, True, model=OPUS, tools=tools_for(MESSAGES, MANY)), version(proxy)
        agent.latest = []
        assert goes_on(agent, proxy)
        shutil.copytree(other_head, live, dirs_exist_ok=True)
        until(lambda: version(proxy) != first)
        assert goes_on(agent, proxy)
        second = version(proxy)
        Head(replace(tabagent_cli.load(head).parts, kind=Kind.POLICY)).save(live)
        until(lambda: "a policy head" in proxy.log())
        psutil.Process(json.loads(proxy.log().splitlines()[0])["pid"]).kill()
        until(lambda: proxy.log().count("worker_started") == 2)
        assert goes_on(agent, proxy)
        assert proxy.get("/readyz")["head"] == version(proxy) == second
    with running_proxy(tmp_path, upstream.url, other_head, *SHORT_LISTS) as proxy:
        assert goes_on(agent, proxy)
        assert not refusals(upstream)


def test_a_conversation_whose_memory_is_lost_goes_on_without_its_old_thinking(upstream, proxy, default_proxy):
    upstream.play(needs("delete_ticket", thinking=True))
    agent = Agent(proxy, MESSAGES, model=OPUS, tools=tools_for(MESSAGES, MANY))
    agent.say(RAIN)
    agent.proxy = default_proxy
    assert agent.say(HUNGRY) == agent.say(RAIN) == ["delete_ticket"]
    assert (len(refusals(upstream)), agent.proxy.get("/report")["reasons"]["thinking_dropped"]) == (1, 1)


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
@pytest.mark.parametrize("odd", [2**70 + 1, "half an emoji: \ud83d", 0.1, {"tools": tools_for(CHAT)}, "é\u2028"])
def test_every_other_value_stays_as_it_was(proxy, upstream, separators, odd):
    body = {"odd": odd, **body_for(CHAT)}
    body["tools"][0]["odd"] = odd
    proxy.send(CHAT, json.dumps(body, separators=separators).encode())
    got = upstream.requests[0].body
    assert got | {"tools": got["tools"][1]} == body | {"tools": body["tools"][0]}
    assert len(got["tools"]) < len(NAMES)


def damaged(value, rng):
    """With one value somewhere replaced or left out."""
    if not (value and isinstance(value, dict | list)) or rng.random() < 0.15:
        return rng.choice([None, True, 0, -1.5, "", "function", [], {}, [None], [[]], {"type": []}, {"name": {}}])
    copy, key = value.copy(), rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    copy[key] = damaged(value[key], rng)
    if rng.random() < 0.1:
        del copy[key]
    return copy


@pytest.mark.parametrize("api", APIS)
def test_any_body_reaches_the_upstream_with_at_most_fewer_tools(proxy, upstream, api):
    upstream.play([Reply("Hm.", [("get_weather", {}), ("find_food", {})], thinking=True)])
    Agent(proxy, api, tool_choice={"name": "get_weather"}, extra_body={"system": "Be brief."}).say(RAIN)
    seed, rng = upstream.requests[-1].body | {"tools": tools_for(api)}, random.Random(api)
    upstream.play(lambda request: Reply(raw=json.dumps(damaged(good, rng)).encode()))
    good = {"id": "1", "choices": [{"message": {"tool_calls": [{"function": {"name": "a"}}]}}], "usage": {"input": 1}}
    trimmed = 0
    for _ in range(120):
        body = damaged(damaged(seed, rng), rng)
        reply = proxy.send(api, json.dumps(body).encode())
        got = upstream.requests[-1].body
        assert reply.status == 200 or (reply.status, got) == (400, body)
        if got != body:
            offered = iter(body["tools"])
            assert got["tools"]
            assert all(tool in offered for tool in got["tools"] if SEARCH not in str(tool))
            assert got | {"tools": 0} == body | {"tools": 0}
            trimmed += 1
    assert trimmed > 12
    assert "Exception in ASGI" not in proxy.log()
    assert list(Logs([proxy.runs]).read())
