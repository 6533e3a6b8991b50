import asyncio

import openai
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain.agents.structured_output import ToolStrategy
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import AIMessage, ChatMessage
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI
from langchain_openai import custom_tool as custom
from pydantic import BaseModel

from tabagent_cli import TabAgentError
from tabagent_cli.head.head import Head
from tabagent_cli.hooks.langchain import ToolFilterMiddleware
from tabagent_cli.traces.context import next_tool_query
from tabagent_cli.traces.messages import events_of
from tests.hooks.shop import INVOICE, MANY, NAMES, PARCEL, SCHEMA, STRANGERS, described
from tests.scripted_upstream import SEARCH, Reply, calls, needs


def tool(name, **extras):
    return StructuredTool(
        name=name, description=described(name), args_schema=SCHEMA, func=lambda **_: f"ran {name}", extras=extras
    )


TOOLS = list(map(tool, NAMES))


def agent(*middleware, tools=TOOLS, responses=False, **more):
    model = ChatOpenAI(model="scripted", max_retries=0, use_responses_api=responses)
    return create_agent(model, tools, system_prompt="Be brief.", middleware=middleware, **more)


def hiding(head, **settings):
    return ToolFilterMiddleware(head, weigh_cost=False, **settings)


def changing(**changes):
    return wrap_model_call(lambda request, handler: handler(request.override(**changes)))


def ask(agent, *messages):
    return agent.invoke({"messages": list(messages)})["messages"]


@pytest.mark.parametrize("responses", [False, True])
@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_run_gets_one_shortlist_and_nothing_else_changes(head, upstream, responses, asynchronous):
    hook = hiding(head, max_tools=2)
    first_bodies = []
    for middleware in ([], [hook]):
        upstream.play([calls("track_parcel", order=7), "It is in Oslo."])
        made, given = agent(*middleware, responses=responses), {"messages": [PARCEL]}
        state = asyncio.run(made.ainvoke(given)) if asynchronous else made.invoke(given)
        assert [message.text for message in state["messages"][-2:]] == ["ran track_parcel", "It is in Oslo."]
        first_bodies.append(upstream.requests[0].body)

    first, second = (request.tools for request in upstream.requests)
    assert first == second
    assert "track_parcel" in first
    assert (len(first) <= 3, first[-1]) == (True, SEARCH)
    whole, trimmed = first_bodies
    trimmed["tools"].pop()
    assert trimmed == whole | {"tools": [whole["tools"][place] for place, name in enumerate(NAMES) if name in first]}
    assert (hook.last.reason, hook.last.hidden) == ("trimmed", [name for name in NAMES if name not in first])
    assert max(hook.last.scores, key=hook.last.scores.get) == "track_parcel"


@pytest.mark.parametrize("responses", [False, True])
def test_the_head_sees_what_training_would_read_in_a_log_of_the_call(head, upstream, responses):
    hook, seen = ToolFilterMiddleware(head), []
    select = hook.filter.select
    hook.filter.select = lambda tools, events, **call: seen.append(events_of(events)) or select(tools, events, **call)
    upstream.play([Reply("Looking.", calls=[("track_parcel", {"order": 7}), ("book_repair", {"order": 7})])])
    made = agent(hook, responses=responses)
    ask(made, *ask(made, PARCEL), INVOICE)
    logged = [events_of(request.body["input" if responses else "messages"]) for request in upstream.requests]
    assert list(map(next_tool_query, seen)) == list(map(next_tool_query, logged))
    assert next_tool_query(seen[-1]).history == ["track_parcel", "book_repair"]


def test_the_stream_holds_only_the_models_text(head, upstream):
    upstream.play(["It is in Oslo."])
    chunks = agent(hiding(head, max_tools=2)).stream({"messages": [PARCEL]}, stream_mode="messages")
    assert "".join(chunk.text for chunk, _ in chunks) == "It is in Oslo."
    assert len(upstream.requests[0].tools) < len(NAMES)


def test_a_follow_up_keeps_the_tools_of_its_request_and_conversations_stay_apart(head, upstream):
    made = agent(hiding(head, max_tools=1))
    earlier = ask(made, ("user", [{"type": "text", "text": PARCEL}]))
    ask(made, INVOICE)
    ask(made, *earlier, "do it")
    assert [request.tools for request in upstream.requests[:2]] == [["track_parcel", SEARCH], ["send_invoice", SEARCH]]
    assert "track_parcel" in upstream.requests[2].tools


def test_the_list_outlasts_middleware_that_sends_only_the_last_message(head, upstream):
    made = agent(changing(messages=[{"role": "user", "content": "Go on."}]), hiding(head, max_tools=1))
    ask(made, PARCEL)
    assert upstream.requests[0].tools == ["track_parcel", SEARCH]


def test_a_hidden_tool_still_runs_and_is_offered_from_then_on(head, upstream):
    upstream.play([calls("book_repair", order=7)])
    assert ask(agent(hiding(head, max_tools=1)), PARCEL)[-2].text == "ran book_repair"
    assert "book_repair" not in upstream.requests[0].tools
    assert {"track_parcel", "book_repair"} <= set(upstream.requests[1].tools)


def test_what_must_stay_stays(head, upstream):
    @custom
    def cancel_plan(text):
        """Takes free text."""

    special = [
        tool("send_invoice", defer_loading=True),
        tool("reset_password", cache_control={"type": "ephemeral"}),
        cancel_plan,
        tool("brand_new"),
        {"type": "web_search"},
    ]
    tools = [*special, *map(tool, ["track_parcel", "book_repair", "change_address", "redeem_voucher"])]
    hook = hiding(head, max_tools=1, always_include=["book_repair"])
    ask(agent(hook, tools=tools, responses=True), PARCEL)
    assert (hook.last.hidden, hook.last.unknown) == (["brand_new", "change_address", "redeem_voucher"], ["brand_new"])
    assert len(upstream.requests[0].tools) == len(tools) - 2


@pytest.mark.parametrize("choice", ["book_repair", {"type": "function", "function": {"name": "book_repair"}}])
def test_a_tool_that_other_middleware_forces_stays(head, upstream, choice):
    ask(agent(changing(tool_choice=choice), hiding(head, max_tools=1)), PARCEL)
    assert upstream.requests[0].tools == ["track_parcel", "book_repair", SEARCH]


def test_prefixed_names_without_an_alias_are_noticed_once(head, upstream, caplog):
    tools = [tool(f"shop_{name}") for name in NAMES]
    unaware = agent(hiding(head, max_tools=1), tools=tools)
    aware = agent(hiding(head, max_tools=1, aliases={f"shop_{name}": name for name in NAMES}), tools=tools)
    for made in (unaware, unaware, aware):
        ask(made, PARCEL)
    assert [request.tools for request in upstream.requests] == [["shop_track_parcel", SEARCH]] * 3
    assert caplog.text.count("knows none of the offered tools") == 1


def test_it_sends_every_tool_when_it_fails(head, upstream, break_scoring):
    made = agent(hook := hiding(head, max_tools=1))
    ask(made, PARCEL, ChatMessage("Hm.", role="critic"))
    break_scoring()
    ask(made, INVOICE)
    assert (hook.last.reason, [request.tools for request in upstream.requests]) == ("error", [NAMES] * 2)


@pytest.mark.parametrize("responses", [False, True])
@pytest.mark.parametrize("asynchronous", [False, True])
def test_the_model_reaches_a_hidden_tool_by_a_search(head, upstream, responses, asynchronous):
    upstream.play(needs("track_parcel", "stranger_139", query="stranger_139"))
    made = agent(ToolFilterMiddleware(head), tools=list(map(tool, MANY)), responses=responses)
    state = asyncio.run(made.ainvoke({"messages": [PARCEL]})) if asynchronous else made.invoke({"messages": [PARCEL]})
    assert [message.text for message in state["messages"][-2:]] == ["ran stranger_139", "Done."]
    assert ["stranger_139" in request.tools for request in upstream.requests] == [False, False, True, True]
    assert upstream.requests[2].tools == upstream.requests[3].tools


def test_a_search_beside_another_call_leaves_that_call_to_run(head, upstream):
    upstream.play([Reply(calls=[(SEARCH, {"query": "dishwasher"}), ("track_parcel", {"order": 7})])])
    assert ask(agent(hiding(head, max_tools=1)), PARCEL)[-2].text == "ran track_parcel"
    assert "book_repair" in upstream.requests[1].tools


def test_claude_gets_deferred_tools_so_that_its_thinking_and_its_cache_hold(head, upstream):
    upstream.play(needs("track_parcel", "stranger_139", query="stranger_139", thinking=True))
    model = ChatAnthropic(model="claude-opus-5-5", max_retries=0, max_tokens=99)
    made = create_agent(model, list(map(tool, MANY)), middleware=[ToolFilterMiddleware(head)])
    messages = ask(made, *ask(made, PARCEL), INVOICE)
    first, *later = upstream.requests
    assert [message.text for message in messages].count("ran stranger_139") == 2
    assert len(first.shown) < 30
    assert all(request.body["tools"] == first.body["tools"] for request in later)


def test_claudes_tools_outlast_other_settings_and_its_searches_widen(head, upstream):
    model, tools = ChatAnthropic(model="claude-opus-5-5", max_retries=0, max_tokens=99), list(map(tool, MANY))
    hooks = hiding(head, max_tools=1), ToolFilterMiddleware(head, policy="all")
    first, second = (create_agent(model, tools, middleware=[hook]) for hook in hooks)
    upstream.play([Reply("Yes?", thinking=True), *[calls(SEARCH, query="a parcel")] * 3, "Done."])
    messages = ask(second, *ask(first, PARCEL), INVOICE)
    assert [len(message.content) for message in messages if message.type == "tool"][:2] == [5, 15]
    assert all(request.body["tools"] == upstream.requests[0].body["tools"] for request in upstream.requests)


def test_claude_keeps_every_tool_after_a_first_call_whose_scoring_failed(head, upstream, monkeypatch):
    upstream.play(lambda request: Reply("Yes?", thinking=True))
    model = ChatAnthropic(model="claude-opus-5-5", max_retries=0, max_tokens=99)
    made = create_agent(model, list(map(tool, MANY)), middleware=[ToolFilterMiddleware(head)])
    with monkeypatch.context() as patch:
        patch.setattr(Head, "decide", lambda *_: 1 / 0)
        messages = ask(made, PARCEL)
    ask(made, *messages, INVOICE)
    assert [len(request.shown) for request in upstream.requests] == [len(MANY)] * 2


@pytest.mark.parametrize("kept", ["metadata", "process"])
def test_claudes_deferred_tools_pause_and_every_conversation_keeps_its_own_list(head, upstream, kept):
    def claude(hook):
        model = ChatAnthropic(model="claude-opus-5-5", max_retries=0, max_tokens=99)
        return create_agent(model, list(map(tool, MANY)), middleware=[hook])

    made = claude(hook := ToolFilterMiddleware(head))
    upstream.play(needs(STRANGERS[-1], query="a parcel", thinking=True))
    before = ask(made, PARCEL)
    while not hook.filter.ledger.is_paused:
        assert len(upstream.requests) < 50
        ask(made, PARCEL)
    upstream.play(needs("track_parcel", thinking=True))
    during = ask(made, PARCEL)
    ask(made, *before, INVOICE)
    assert len(upstream.requests[0].shown) == len(MANY)
    assert any(tool.get("defer_loading") for tool in upstream.requests[-1].body["tools"])

    if kept == "metadata":
        made = claude(hook := ToolFilterMiddleware(head))
    else:
        during = [AIMessage(it.content, tool_calls=it.tool_calls) if it.type == "ai" else it for it in during]
        while hook.filter.ledger.is_paused:
            assert len(upstream.requests) < 200
            ask(made, PARCEL)
    ask(made, *during, INVOICE)
    assert (hook.last.reason, upstream.requests[-1].body["tools"]) == ("paused", upstream.requests[0].body["tools"])


@pytest.mark.parametrize(("settings", "sent"), [({}, len(NAMES)), ({"max_tools": 1}, 1)])
def test_claudes_list_never_changes_where_it_cannot_defer(head, upstream, settings, sent):
    upstream.play([calls("book_repair", order=7)])
    made = create_agent(ChatOpenAI(model="claude-opus-5-5"), TOOLS, middleware=[hiding(head, **settings)])
    ask(made, *ask(made, PARCEL), INVOICE)
    assert [len(request.tools) for request in upstream.requests] == [sent] * 3


def test_an_agent_without_tools_and_a_very_long_message_pass(head, upstream):
    ask(agent(ToolFilterMiddleware(head), tools=[]), PARCEL)
    ask(agent(ToolFilterMiddleware(head)), (PARCEL + " ") * 50_000)
    assert "tools" not in upstream.requests[0].body
    assert "track_parcel" in upstream.requests[1].tools


def test_a_widened_list_leaves_room_for_structured_output(head, upstream):
    class Verdict(BaseModel):
        solved: bool

    upstream.play([*[calls(SEARCH, query="anything")] * 4, calls("Verdict", solved=True)])
    hook = ToolFilterMiddleware(head, always_include=[STRANGERS[-1]])
    ask(agent(hook, tools=list(map(tool, MANY)), response_format=ToolStrategy(Verdict)), "hello")
    assert len(upstream.requests[-1].tools) == 128
    assert upstream.requests[-1].tools[-3:] == [STRANGERS[-1], SEARCH, "Verdict"]


def test_an_error_of_the_provider_is_not_swallowed_or_retried(head, upstream):
    upstream.play([Reply("Slow down.", status=429)])
    with pytest.raises(openai.RateLimitError):
        ask(agent(ToolFilterMiddleware(head)), PARCEL)
    assert len(upstream.requests) == 1


def test_two_can_share_an_agent_under_different_names(saved_head, upstream):
    ask(agent(ToolFilterMiddleware(saved_head), ToolFilterMiddleware(saved_head, name="second")), PARCEL)
    assert "track_parcel" in upstream.requests[0].tools


def test_a_mistake_is_refused_at_the_start(head, tmp_path):
    with pytest.raises(TabAgentError, match="did you mean 'max_tools'"):
        ToolFilterMiddleware(head, max_tool=3)
    with pytest.raises(TabAgentError, match="always_include: expected a list"):
        ToolFilterMiddleware(head, always_include="track_parcel")
    with pytest.raises(TabAgentError, match="no-head"):
        ToolFilterMiddleware(tmp_path / "no-head")
