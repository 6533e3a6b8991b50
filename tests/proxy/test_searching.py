"""A hidden tool stays within reach, and the client sees nothing of how it was reached."""

import asyncio
import json
import random
import re
import threading
from itertools import count, pairwise

import agents
import anthropic
import openai
import pytest
from langchain.agents import create_agent
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from starlette.datastructures import Headers

from tabagent_cli.filtering import MAX_SEARCHES
from tabagent_cli.serving.proxy.calls import Call
from tabagent_cli.serving.proxy.replies import REPLIES
from tests.proxied import (
    APIS,
    CHAT,
    HUNGRY,
    KEY,
    MANY,
    MESSAGES,
    RAIN,
    RESPONSES,
    Agent,
    RunningProxy,
    body_for,
    running_proxy,
    tools_for,
)
from tests.scripted_upstream import SEARCH, USAGE, Reply, calls, needs

OPUS, HAIKU, GPT = "claude-opus-5-5", "claude-haiku-4-5", "gpt-5.6"
KEEPING_THE_CACHE = [
    (RESPONSES, GPT, False),
    (RESPONSES, GPT, True),
    (RESPONSES, GPT, "conversation"),
    (MESSAGES, OPUS, False),
    (MESSAGES, OPUS, True),
    (MESSAGES, HAIKU, False),
    (MESSAGES, HAIKU, True),
]
WAYS = [*KEEPING_THE_CACHE, (CHAT, GPT, False), (RESPONSES, "m", False), (RESPONSES, "m", True), (MESSAGES, "m", False)]
every_way = pytest.mark.parametrize("way", WAYS, ids=lambda way: "-".join(map(str, way)))
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture
def agent(proxy, request, way):
    """Each test has a key of its own, so that it shares no conversation with another."""
    api, model, chain = way
    chain = proxy.openai.conversations.create().id if chain == "conversation" else chain
    stream = request.node.callspec.params.get("stream", False)
    more = {"tools": tools_for(api, MANY), "extra_headers": {"Api-Key": request.node.name}}
    return Agent(proxy, api, stream, chain, model=model, **more)


def model_calls(upstream):
    assert not [request.refusal for request in upstream.requests if request.refusal]
    return [request for request in upstream.requests if "model" in request.body]


def without_parsing(prompt):
    """The SDKs' stream helpers add their own parse of a reply to it."""
    return json.loads(json.dumps(prompt), object_hook=lambda part: {k: v for k, v in part.items() if "parsed" not in k})


@every_way
@streamed_or_not
def test_every_needed_tool_is_reached_and_each_prompt_extends_the_last(agent, upstream, way, stream):
    tasks = {RAIN: ["get_weather", "delete_ticket"], HUNGRY: ["find_food"], "Thanks.": [], "Do it.": ["list_sensor"]}
    requests = []
    for text, tools in tasks.items():
        upstream.play(needs(*tools, text="Let me see.", thinking=way in KEEPING_THE_CACHE))
        assert agent.say(text) == tools
        requests += model_calls(upstream)
    assert len(requests[0].shown) <= 3
    assert len(requests) > len(agent.replies)
    assert SEARCH not in json.dumps(agent.replies)
    for before, after in pairwise(without_parsing(request.prompt) for request in requests):
        start = 0 if way in KEEPING_THE_CACHE else 1  # Elsewhere what is found joins the tools.
        assert after[start : len(before)] == before[start:]

    usages = [reply["usage"] for reply in agent.replies]
    assert sum(usage.get("output_tokens") or usage["completion_tokens"] for usage in usages) == USAGE["output"] * len(
        requests
    )
    prompts = (
        usage.get("prompt_tokens") or usage["input_tokens"] + usage.get("cache_read_input_tokens", 0)
        for usage in usages
    )
    assert sum(prompts) == USAGE["input"] * len(requests)


@pytest.mark.parametrize("way", [way for way in KEEPING_THE_CACHE if way[1] != HAIKU])
def test_a_later_request_gets_its_tools_without_a_search(agent, upstream, way):
    agent.say(RAIN)
    upstream.play(needs("find_food"))
    assert agent.say(HUNGRY) == ["find_food"]
    assert len(model_calls(upstream)) == 2


@every_way
@streamed_or_not
def test_a_search_beside_another_call_is_answered_with_that_calls_result(agent, upstream, way, stream):
    both = [(SEARCH, {"query": "delete ticket"}), ("get_weather", {}), (SEARCH, {"query": "list sensor"})]
    upstream.play([Reply(calls=both, thinking=way in KEEPING_THE_CACHE), calls("delete_ticket"), "Done."])
    assert agent.say(RAIN) == ["get_weather", "delete_ticket"]
    _, second, third = model_calls(upstream)
    assert {"delete_ticket", "list_sensor"} <= set(second.shown) <= set(third.shown)
    assert third.called == [SEARCH, "get_weather", SEARCH, "delete_ticket"]


@every_way
def test_useless_queries_widen_until_the_tool_is_reached(agent, upstream, way):
    for name in ("add_sensor", "delete_alarm"):
        upstream.play(needs(name, query="?"))
        assert agent.say(RAIN) == [name]
        assert len(model_calls(upstream)) < MAX_SEARCHES


@every_way
@streamed_or_not
def test_a_model_that_only_searches_is_stopped_and_the_conversation_goes_on(agent, upstream, way, stream):
    upstream.play(lambda request: Reply("Hm.", [(SEARCH, {"query": "?"})], thinking=way in KEEPING_THE_CACHE))
    assert agent.say(RAIN) == []
    requests = model_calls(upstream)
    assert (len(requests), SEARCH in json.dumps(agent.replies)) == (MAX_SEARCHES + 1, False)
    assert set(requests[-1].shown) >= set(MANY)
    upstream.play(needs("find_food"))
    assert agent.say(HUNGRY) == ["find_food"]
    assert len(model_calls(upstream)) == 2


@pytest.mark.parametrize("api", APIS)
def test_text_is_relayed_before_the_search_that_follows_it_ends(proxy, upstream, api):
    hold = threading.Event()
    upstream.play([Reply("Looking.", [(SEARCH, {"query": "x"})]), Reply("Found.", hold=hold)])
    connection, got = proxy.connect(), b""
    connection.request("POST", api, json.dumps(body_for(api, stream=True)))
    reply = connection.getresponse()
    while b"ing." not in got:
        got += reply.read1()
    hold.set()
    got += reply.read()
    connection.close()
    events = [json.loads(line[5:]) for line in got.splitlines() if line.startswith(b"data: {")]
    assert (b"nd." in got, SEARCH.encode() in got, b"query" in got) == (True, False, False)
    assert (
        len({part["id"] for event in events if "id" in (part := event.get("response", event.get("message", event)))})
        == 1
    )
    assert [event["sequence_number"] for event in events if api == RESPONSES] in ([], list(range(len(events))))


@pytest.mark.parametrize("api", APIS)
@streamed_or_not
def test_an_error_after_a_search_reaches_the_client(proxy, upstream, api, stream):
    upstream.play([calls(SEARCH, query="x"), Reply("Out of credit.", status=402)])
    with pytest.raises((openai.APIError, anthropic.APIError), match=r"402.*Out of credit"):
        Agent(proxy, api, stream).say(RAIN)


def test_a_stream_survives_a_busy_upstream_after_a_search(proxy, upstream):
    upstream.play([calls(SEARCH, query="find food"), Reply("Overloaded.", status=529), calls("find_food")])
    assert Agent(proxy, MESSAGES, stream=True).say(RAIN) == ["find_food"]


def test_a_refusal_after_a_search_in_a_stream_keeps_its_cause(proxy, upstream):
    upstream.play([calls(SEARCH, query="x"), *[Reply("Too long.", status=400)] * 2])
    with pytest.raises(openai.APIError, match=r"400.*Too long"):
        Agent(proxy, CHAT, stream=True).say(RAIN)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("differing", ["system prompt", "reply"])
def test_users_who_share_a_key_and_say_the_same_never_get_each_others_searches(proxy, upstream, api, differing):
    users = {name: Agent(proxy, api) for name in ("Ann", "Bob")}
    for name, agent in users.items():
        prompt = f"You help {name}." if differing == "system prompt" else "You help."
        if api == CHAT:
            agent.messages.append({"role": "system", "content": prompt})
        else:
            agent.more["system" if api == MESSAGES else "instructions"] = prompt
        upstream.play([calls(SEARCH, query=f"debts of {name}"), f"No, {name}." if differing == "reply" else "No."])
        agent.say(RAIN)
    for name, agent in users.items():
        upstream.play()
        agent.say("Go on.")
        assert re.findall(r"debts of (\w+)", upstream.requests[0].raw.decode()) == [name]


def test_users_are_kept_apart_where_the_upstream_repeats_its_ids(proxy, upstream, monkeypatch):
    users = {name: Agent(proxy, CHAT) for name in ("Ann", "Bob")}
    for name, agent in users.items():
        monkeypatch.setattr(upstream, "numbers", count(1))
        agent.messages = [{"role": "system", "content": f"You help {name}."}, {"role": "user", "content": RAIN}]
        upstream.play([calls(SEARCH, query=f"debts of {name}"), calls("get_weather")])
        agent.step()
    upstream.play()
    users["Ann"].step()
    assert re.findall(r"debts of (\w+)", upstream.requests[0].raw.decode()) == ["Ann"]


def test_a_search_that_the_model_repeats_after_the_tool_has_gone_stays_hidden(proxy, upstream):
    agent = Agent(proxy, CHAT)
    upstream.play([calls(SEARCH, query="find food"), calls("find_food")])
    agent.say(RAIN)
    agent.more["tools"] = tools_for(CHAT, ["find_food"])
    upstream.play([calls(SEARCH, query="more"), calls("find_food")])
    assert agent.say("Go on.") == ["find_food"]
    assert upstream.requests[0].tools == ["find_food"]


def test_a_search_tool_that_the_client_adds_in_mid_conversation_is_its_own(proxy, upstream):
    agent = Agent(proxy, RESPONSES, model=GPT)
    agent.say(RAIN)
    agent.messages.append({"type": "additional_tools", "role": "developer", "tools": tools_for(RESPONSES, [SEARCH])})
    upstream.play([calls(SEARCH, city="Oslo")])
    assert agent.say("Go on.") == [SEARCH]


@pytest.mark.parametrize("api", [RESPONSES, MESSAGES])
def test_a_stored_history_goes_on_with_a_renewed_key(proxy, upstream, api):
    client = RunningProxy(None, proxy.url, None)
    agent = Agent(client, api, True, True, model=GPT if api == RESPONSES else OPUS, tools=tools_for(api, MANY))
    beside = Reply(calls=[(SEARCH, {"query": "list sensor"}), ("get_weather", {})], thinking=True)
    upstream.play([Reply(calls=[(SEARCH, {"query": "x"})], thinking=True), beside])
    agent.messages.append({"role": "user", "content": RAIN})
    assert agent.step() == ["get_weather"]
    client.openai.api_key = client.anthropic.api_key = "renewed"
    upstream.play(needs("delete_ticket"))
    assert (agent.step(), agent.step()) == (["delete_ticket"], [])
    assert "get_weather" in model_calls(upstream)[0].called


def test_a_stream_without_a_content_type_is_edited_too(proxy, upstream, monkeypatch):
    send_header = upstream.RequestHandlerClass.send_header
    monkeypatch.setattr(
        upstream.RequestHandlerClass,
        "send_header",
        lambda handler, name, value: name == "Content-Type" or send_header(handler, name, value),
    )
    upstream.play(needs("find_food"))
    assert Agent(proxy, RESPONSES, stream=True).say(RAIN) == ["find_food"]


def test_a_thread_that_the_provider_has_lost_is_replayed_with_its_searches(proxy, upstream):
    upstream.play(needs("delete_ticket", thinking=True))
    agent = Agent(proxy, MESSAGES, True, True, model=OPUS, tools=tools_for(MESSAGES, MANY))
    agent.say(RAIN)
    agent.say(HUNGRY)
    before = upstream.requests[-1].prompt
    upstream.held.clear()
    assert agent.say("Once more.") == ["delete_ticket"]
    assert [request.refusal for request in upstream.requests if request.refusal] == ["thread_not_found"]
    assert upstream.requests[-1].prompt[: len(before)] == before


@pytest.mark.parametrize("way", [way for way in WAYS if not way[2]])
def test_a_client_may_drop_thinking_and_take_back_a_turn(agent, upstream, way):
    upstream.play(needs("delete_ticket", thinking=way in KEEPING_THE_CACHE))
    agent.say(RAIN)
    kept = [message for message in agent.messages if message.get("type") != "reasoning"]
    for message in (message for message in kept if message.get("role") == "assistant" and way[0] == MESSAGES):
        message["content"] = [block for block in message["content"] if block["type"] != "thinking"]
    for name in ("list_sensor", "add_coupon"):
        agent.messages = list(kept)
        upstream.play(needs(name))
        assert agent.say("Go on.") == [name]
        assert "delete_ticket" in model_calls(upstream)[0].shown


@pytest.mark.parametrize("api", APIS)
def test_a_stream_is_edited_the_same_wherever_it_is_split(upstream, api):
    made = [(SEARCH, {"query": "x"}), ("get_weather", {"city": "Tromsø"}), ("find", {})]
    upstream.play([Reply("Så.", made, thinking=True)])
    body, rng, outputs = json.dumps(body_for(api, stream=True)).encode(), random.Random(0), set()
    raw, call = RunningProxy(None, upstream.url, None).send(api, body).body, Call(api[3:], body, Headers())
    for line_end in (b"\n", b"\r\n") * 10:
        reply, rest, passed = REPLIES[call.api](call, True, "", True, None), raw.replace(b"\n", line_end), b""
        while rest:
            size = rng.randint(1, 90)
            passed, rest = passed + reply.feed(rest[:size], size >= len(rest)), rest[size:]
        outputs.add((passed + reply.rest()).replace(b"\r", b""))
        assert [(event.name, event.arguments) for event in reply.events if hasattr(event, "arguments")] == made[1:]
    assert (len(outputs), SEARCH.encode() in outputs.pop()) == (1, False)


@pytest.mark.parametrize("responses", [False, True])
def test_langchain_reaches_a_hidden_tool(proxy, upstream, responses):
    upstream.play(needs("delete_ticket"))
    more = {"use_responses_api": responses, "use_previous_response_id": responses, "streaming": True}
    model = ChatOpenAI(model=GPT, base_url=proxy.url + "/v1", api_key=KEY, max_retries=0, **more)
    tools = [StructuredTool.from_function(lambda: "ok", name=name, description=name) for name in MANY]
    messages = create_agent(model, tools).invoke({"messages": [RAIN]})["messages"]
    assert ([message.name for message in messages if message.type == "tool"], messages[-1].text) == (
        ["delete_ticket"],
        "Done.",
    )
    assert len(model_calls(upstream)) == 3


@pytest.mark.parametrize("kind", [agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel])
def test_the_agents_sdk_reaches_a_hidden_tool(proxy, upstream, kind):
    async def run():
        async with openai.AsyncOpenAI(base_url=proxy.url + "/v1", api_key=KEY, max_retries=0) as client:
            tools = [agents.function_tool(lambda: "ok", name_override=name, description_override=name) for name in MANY]
            agent = agents.Agent("travel", model=kind(GPT, client), tools=tools)
            result = agents.Runner.run_streamed(agent, RAIN, run_config=agents.RunConfig(tracing_disabled=True))
            return [
                event.item.raw_item.name
                async for event in result.stream_events()
                if getattr(event, "name", "") == "tool_called"
            ]

    upstream.play(needs("delete_ticket", thinking=True))
    assert asyncio.run(run()) == ["delete_ticket"]
    assert len(model_calls(upstream)) == 3


def test_anthropics_tool_runner_reaches_a_hidden_tool(proxy, upstream):
    def run():
        return "ok"

    upstream.play(needs("delete_ticket", thinking=True))
    tools = [anthropic.beta_tool(run, name=name, description=name) for name in MANY]
    messages = [{"role": "user", "content": RAIN}]
    runner = proxy.anthropic.beta.messages.tool_runner(model=OPUS, max_tokens=99, tools=tools, messages=messages)
    assert runner.until_done().content[-1].text == "Done."
    assert [request.called for request in model_calls(upstream)] == [[], [SEARCH], [SEARCH, "delete_ticket"]]


def test_it_hides_only_once_the_usage_shows_that_no_cache_makes_the_tools_cheap(tmp_path, head, upstream):
    def hidden(proxy, model, cached):
        upstream.play(lambda request: Reply("Sunny.", input=6000, cached=cached))
        bodies = [
            body_for(CHAT, f"{RAIN} on day {day}", model=model, tools=tools_for(CHAT, MANY[:24])) for day in range(9)
        ]
        return [proxy.send(CHAT, body).headers["X-Tabagent-Hidden"] != "0" for body in bodies]

    # A shared proxy would have paused hiding, after another test's costly searches.
    with running_proxy(tmp_path, upstream.url, head) as proxy:
        warm, cold = hidden(proxy, "caches", 5900), hidden(proxy, "never-caches", 0)
    assert (any(warm), cold[0], cold[-1]) == (False, False, True)
