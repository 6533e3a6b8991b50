import json
import random
import shutil
from dataclasses import replace

import psutil
import pytest

import tabagent_cli
from tabagent_cli.decisions import Kind
from tabagent_cli.head.head import Head
from tabagent_cli.traces.logs import Logs
from tests.proxied import (
    APIS,
    CHAT,
    MESSAGES,
    NAMES,
    RAIN,
    RESPONSES,
    Agent,
    body_for,
    running_proxy,
    tools_for,
)
from tests.running_service import until
from tests.scripted_upstream import Reply, calls

THINKING = {"type": "adaptive"}
MARKER = {"type": "ephemeral", "ttl": "1h"}


def thought(*names):
    return Reply("Well.", [(name, {}) for name in names], thinking=True)


def lists(upstream):
    return [request.tools for request in upstream.requests if "model" in request.body]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", APIS)
def test_a_conversation_gets_one_short_list(proxy, upstream, api, stream):
    upstream.play([calls("get_weather", city="Oslo"), "Sunny."])
    assert Agent(proxy, api, stream).say(RAIN) == ["get_weather"]
    first, second = upstream.requests
    assert "get_weather" in first.tools
    assert len(first.tools) < len(NAMES)
    assert first.body["tools"] == second.body["tools"] == tools_for(api, [n for n in NAMES if n in first.tools])


def test_what_was_done_can_be_inspected(proxy, upstream):
    offered = [*NAMES, "new\r\nX-Evil: 1"]
    headers = proxy.send(CHAT, body_for(CHAT, tools=tools_for(CHAT, offered))).headers
    hidden = [name for name in offered if name not in upstream.requests[0].tools]
    assert (headers["X-Tabagent-Reason"], headers["X-Tabagent-Hidden-Tools"]) == ("trimmed", ",".join(hidden))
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
def test_a_forced_tool_stays(proxy, upstream, api, choice):
    proxy.send(api, body_for(api))
    assert proxy.send(api, body_for(api, tool_choice=choice)).status == 200
    assert "find_food" in set(lists(upstream)[1]) - set(lists(upstream)[0])


@pytest.mark.parametrize(
    ("api", "tool"),
    [
        (CHAT, {"type": "custom", "custom": {"name": "find_food"}}),
        (RESPONSES, {"type": "namespace", "name": "find_food", "tools": []}),
        (RESPONSES, {"type": "function", "name": "find_food", "defer_loading": True}),
        (MESSAGES, {"type": "web_search_20250305", "name": "find_food"}),
        (MESSAGES, {"name": "find_food", "input_schema": {}, "defer_loading": True}),
    ],
)
def test_tools_of_other_kinds_stay(proxy, upstream, api, tool):
    proxy.send(api, body_for(api, tools=[tool, *tools_for(api, NAMES[:-1])]))
    assert upstream.requests[0].body["tools"][0] == tool
    assert len(upstream.requests[0].tools) < len(NAMES)


def test_only_openai_has_a_limit_on_tools(proxy, upstream):
    names = [f"tool_{number}" for number in range(200)]
    for api in APIS:
        assert proxy.send(api, body_for(api, "hello", tools=tools_for(api, names))).status == 200
    assert list(map(len, lists(upstream))) == [128, 128, 200]


def test_the_limit_holds_also_when_a_message_cannot_be_read(proxy, upstream):
    tools = tools_for(CHAT, [f"tool_{number}" for number in range(200)])
    proxy.send(CHAT, {"model": "m", "messages": [{"role": "narrator", "content": RAIN}], "tools": tools})
    assert len(upstream.requests[0].tools) == 128


def test_the_cache_marker_moves_to_the_last_tool_that_is_not_deferred(proxy, upstream):
    tools = tools_for(MESSAGES)
    tools[-2]["defer_loading"], tools[-1]["cache_control"] = True, MARKER
    proxy.anthropic.messages.create(**body_for(MESSAGES, tools=tools, model="claude-haiku-4-5"), max_tokens=9)
    proxy.anthropic.messages.count_tokens(**body_for(MESSAGES, tools=tools, model="claude-haiku-4-5"))
    sent, counted = (request.body["tools"] for request in upstream.requests)
    assert [tool.get("cache_control") for tool in sent] == [None] * (len(sent) - 2) + [MARKER, None]
    assert sent[-1] == tools[-2]
    assert counted == sent


@pytest.mark.parametrize(
    "block",
    [
        {"type": "tool_result", "tool_use_id": "1", "content": [{"type": "tool_reference", "tool_name": "find_food"}]},
        {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "find_food"}},
    ],
)
def test_a_referenced_tool_stays(proxy, upstream, block):
    reply = proxy.send(MESSAGES, body_for(MESSAGES, [{"type": "text", "text": RAIN}, block]))
    assert (reply.status, reply.headers["X-Tabagent-Reason"]) == (200, "trimmed")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("asked", [{"thinking": THINKING}, {}])
def test_thinking_locks_the_list(proxy, upstream, stream, asked):
    upstream.play([thought("get_weather"), thought(), thought("find_food"), thought()])
    agent = Agent(proxy, MESSAGES, stream, **asked)
    agent.say(RAIN)
    saved = proxy.get("/report")["saved_usd"]
    agent.say("I am hungry in Lima")
    assert proxy.get("/report")["saved_usd"] > saved
    assert lists(upstream) == [lists(upstream)[0]] * 4
    assert "find_food" not in lists(upstream)[0]


def test_a_conversation_that_began_to_think_without_the_proxy_goes_on(proxy, upstream):
    upstream.play(lambda request: thought())
    tools = tools_for(MESSAGES, NAMES[::-1])
    agent = Agent(type(proxy)(None, upstream.url, None), MESSAGES, thinking=THINKING, tools=tools)
    agent.say(RAIN)
    agent.proxy = proxy
    agent.say("And tomorrow?")
    agent.say("Thanks.")
    assert [bool(request.refusal) for request in upstream.requests] == [False, True, False, False]


@pytest.mark.parametrize("stream", [False, True])
def test_a_history_that_the_provider_holds_gives_the_same_lists(proxy, upstream, stream):
    seen = []
    for chain in (False, True, proxy.openai.conversations.create().id):
        upstream.play([calls("get_weather"), "Sunny.", "Yes.", calls("find_food"), "Eat."])
        agent = Agent(proxy, RESPONSES, stream, chain)
        for text in (RAIN, "forecast for Lima", "I am hungry in Lima"):
            agent.say(text)
        seen.append(lists(upstream))
    assert seen[0] == seen[1] == seen[2]
    assert seen[0][0] != NAMES
    assert "find_food" in seen[0][-1]


def test_a_system_message_that_the_provider_holds_still_counts(proxy, upstream):
    upstream.play([calls("get_weather")])
    agent = Agent(proxy, RESPONSES, chain=True)
    agent.messages = [{"role": "developer", "content": "Be brief. " * 100_000}]
    agent.say(RAIN)
    assert lists(upstream) == [NAMES, NAMES]


def test_a_chain_that_begins_in_mid_conversation_keeps_its_list_until_the_user_speaks(proxy, upstream):
    upstream.play([calls("get_weather")])
    agent = Agent(proxy, RESPONSES, chain=True)
    agent.messages = [{"role": "user", "content": RAIN}, {"role": "assistant", "content": "When?"}]
    agent.say("Today.")
    agent.say("I am hungry in Lima")
    first, second, third = lists(upstream)
    assert first == second != third == NAMES


def test_an_unknown_history_or_another_callers_gets_every_tool(proxy, upstream):
    known = proxy.openai.responses.create(**body_for(RESPONSES)).id
    for link in ({"previous_response_id": "resp_x"}, {"conversation": {"id": "c"}}, {"previous_response_id": known}):
        reply = proxy.send(RESPONSES, body_for(RESPONSES, **link), {"Authorization": "Bearer another"})
        assert (reply.headers["X-Tabagent-Reason"], upstream.requests[-1].tools) == ("no_history", NAMES)


def test_a_swap_a_dead_worker_and_a_restart_change_no_running_conversation(tmp_path, upstream, head, other_head):
    def new_list(proxy):
        proxy.send(CHAT, body_for(CHAT, "forecast for Lima"))
        return upstream.requests[-1].tools

    def next_list(agent):
        agent.say(RAIN)
        return upstream.requests[-1].tools

    upstream.play(lambda request: thought())
    live = shutil.copytree(head, tmp_path / "live")
    with running_proxy(tmp_path, upstream.url, live) as proxy:
        locked, free = Agent(proxy, MESSAGES, True, thinking=THINKING), Agent(proxy, CHAT)
        before = new_list(proxy)
        assert next_list(locked) == next_list(free) == before
        shutil.copytree(other_head, live, dirs_exist_ok=True)
        until(lambda: new_list(proxy) != before)
        assert next_list(locked) == next_list(free) == before
        psutil.Process(json.loads(proxy.log().splitlines()[0])["pid"]).kill()
        until(lambda: proxy.log().count("worker_started") == 2)
        locked.proxy = type(proxy)(None, proxy.url, None)
        assert next_list(locked) == before
    with running_proxy(tmp_path, upstream.url, live) as locked.proxy:
        assert next_list(locked) == before
    assert not any(request.refusal for request in upstream.requests)


def test_a_head_that_cannot_filter_is_refused_also_by_a_restarted_worker(tmp_path, upstream, head):
    live = shutil.copytree(head, tmp_path / "live")
    with running_proxy(tmp_path, upstream.url, live) as proxy:
        version = proxy.get("/readyz")["head"]
        Head(replace(tabagent_cli.load(head).parts, kind=Kind.POLICY)).save(live)
        until(lambda: "a policy head" in proxy.log())
        psutil.Process(json.loads(proxy.log().splitlines()[0])["pid"]).kill()
        until(lambda: proxy.log().count("worker_started") == 2)
        assert proxy.get("/readyz")["head"] == proxy.send(CHAT, body_for(CHAT)).headers["X-Tabagent-Head"] == version


@pytest.mark.parametrize("separators", [(",", ":"), (", ", ": ")])
@pytest.mark.parametrize("odd", [2**70 + 1, "half an emoji: \ud83d", 0.1, {"tools": tools_for(CHAT)}, "é\u2028"])
def test_every_other_value_stays_as_it_was(proxy, upstream, separators, odd):
    body = {"odd": odd, **body_for(CHAT)}
    body["tools"][0]["odd"] = odd
    proxy.send(CHAT, json.dumps(body, separators=separators).encode())
    got = upstream.requests[0].body
    assert got == body | {"tools": body["tools"][: len(got["tools"])]}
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
    for _ in range(200):
        body = damaged(damaged(seed, rng), rng)
        reply = proxy.send(api, json.dumps(body).encode())
        got = upstream.requests[-1].body
        assert reply.status in (200, 400)
        if got != body:
            offered = iter(body["tools"])
            assert got["tools"]
            assert all(tool in offered for tool in got["tools"])
            assert got | {"tools": 0} == body | {"tools": 0}
            trimmed += 1
    assert trimmed > 20
    assert "Exception in ASGI" not in proxy.log()
    assert list(Logs([proxy.runs]).read())
