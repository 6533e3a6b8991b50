import asyncio

import agents
import pytest
from agents import Agent, FunctionTool, ModelSettings, OpenAIChatCompletionsModel, RunConfig, Runner
from openai import AsyncOpenAI

from tabagent_cli.hooks.agents import ToolFilterProvider
from tests.hooks.shop import INVOICE, MANY, NAMES, PARCEL, SCHEMA, described
from tests.scripted_upstream import SEARCH, Reply, calls, needs

agents.set_tracing_disabled(True)


def tool(name, **more):
    async def invoke(context, arguments):
        return f"ran {name}"

    return FunctionTool(name, described(name), dict(SCHEMA), invoke, **more)


TOOLS = list(map(tool, NAMES))


def run(hook, given, streamed=False, chat=None, options=None, **agent):
    """The result, and the text that was streamed. `chat` names a model that is given as an object."""

    async def go():
        async with AsyncOpenAI(max_retries=0) as client:
            provider = agents.OpenAIProvider(openai_client=client)
            model = OpenAIChatCompletionsModel(chat, client) if chat else "gpt-5"
            config = RunConfig(model_provider=hook(provider) if hook else provider, group_id="one")
            model = config.model_provider.wrap(model) if chat and hook else model
            made = Agent(**{"name": "Shop", "instructions": "Be brief.", "tools": TOOLS, "model": model} | agent)
            if not streamed:
                result = await Runner.run(made, given, run_config=config, **options or {})
                return result, result.final_output
            result = Runner.run_streamed(made, given, run_config=config, **options or {})
            events = [event.data async for event in result.stream_events() if event.type == "raw_response_event"]
            return result, "".join(event.delta for event in events if event.type == "response.output_text.delta")

    return asyncio.run(go())


class Hooked:
    """Builds the hook once the run has a client, and keeps it."""

    def __init__(self, head, max_tools=1, **settings):
        self.head, self.settings = head, {"max_tools": max_tools, "weigh_cost": False, **settings}

    def __call__(self, provider):
        self.hook = ToolFilterProvider(self.head, provider, **self.settings)
        return self.hook


@pytest.mark.parametrize("chat", [None, "scripted"])
@pytest.mark.parametrize("streamed", [False, True])
def test_a_run_gets_one_shortlist_and_nothing_else_changes(head, upstream, streamed, chat):
    first_bodies = []
    for hooked in (None, Hooked(head)):
        upstream.play([calls("track_parcel", order=7), "It is in Oslo."])
        assert run(hooked, PARCEL, streamed, chat)[1] == "It is in Oslo."
        first_bodies.append(upstream.requests[0].body)
    whole, trimmed = first_bodies
    trimmed["tools"].pop()
    assert trimmed == whole | {"tools": [whole["tools"][NAMES.index("track_parcel")]]}
    assert upstream.requests[1].tools == ["track_parcel", SEARCH]
    assert hooked.hook.last.hidden == [name for name in NAMES if name != "track_parcel"]


def test_the_wrapped_model_still_answers_for_itself(head):
    model = agents.OpenAIResponsesModel("gpt-5", AsyncOpenAI(api_key="test"))  # It is never called.
    wrapped = ToolFilterProvider(head).wrap(model)
    assert wrapped.get_retry_advice == model.get_retry_advice
    assert wrapped._supports_default_prompt_cache_key() is model._supports_default_prompt_cache_key() is True


@pytest.mark.parametrize("streamed", [False, True])
def test_it_sees_the_calls_of_the_run_and_a_hidden_tool_still_runs(head, upstream, streamed):
    upstream.play([calls("book_repair", order=7)])
    run(Hooked(head), PARCEL, streamed)
    assert upstream.requests[0].tools == ["track_parcel", SEARCH]
    assert {"track_parcel", "book_repair"} <= set(upstream.requests[1].tools)
    assert upstream.requests[1].body["input"][-1]["output"] == "ran book_repair"


def test_a_follow_up_in_a_session_keeps_the_tools_of_its_request(head, upstream):
    session = agents.SQLiteSession("customer")
    for text in (PARCEL, "do it"):
        run(Hooked(head), text, options={"session": session})
    session.close()
    assert "track_parcel" in upstream.requests[1].tools


def test_what_must_stay_stays(head, upstream):
    spaced = agents.tool_namespace(name="billing", description="Bills.", tools=[tool("send_invoice")])
    special = [*spaced, tool("reset_password", defer_loading=True), agents.ToolSearchTool(), agents.WebSearchTool()]
    hooked = Hooked(head, always_include=["cancel_plan"])
    settings = ModelSettings(tool_choice="book_repair")
    run(
        hooked,
        PARCEL,
        tools=[*special, tool("brand_new"), *TOOLS[2:]],
        model_settings=settings,
        handoffs=[Agent("Boss")],
    )
    assert hooked.hook.last.hidden == ["billing.send_invoice", "brand_new", *NAMES[5:]]
    assert set(upstream.requests[0].tools) == {
        *("reset_password", "tool_search", "web_search", SEARCH, "transfer_to_boss"),
        *NAMES[2:5],
    }


def test_the_agent_after_a_handoff_is_filtered_too(head, upstream):
    upstream.play([calls("transfer_to_shop")])
    run(Hooked(head), PARCEL, name="Door", tools=[], handoffs=[Agent("Shop", tools=TOOLS, model="gpt-5")])
    assert [request.tools for request in upstream.requests] == [["transfer_to_shop"], ["track_parcel", SEARCH]]


def test_handoffs_count_against_the_limit(head, upstream):
    upstream.play([calls(SEARCH, query="anything")] * 4)
    run(Hooked(head), "hello", chat="scripted", tools=list(map(tool, MANY)), handoffs=[Agent("Boss")])
    assert (len(upstream.requests[-1].tools), upstream.requests[-1].tools[-1]) == (128, "transfer_to_boss")


def test_deferred_tools_are_never_cut_and_crowd_out_no_other(head, upstream):
    deferred = [tool(f"rare_{number}", defer_loading=True) for number in range(200)]
    run(Hooked(head), PARCEL, tools=[*TOOLS, *deferred, agents.ToolSearchTool()])
    assert set(upstream.requests[0].tools) == {"track_parcel", "tool_search", SEARCH, *(each.name for each in deferred)}


@pytest.mark.parametrize("chat", [None, "scripted"])
@pytest.mark.parametrize("streamed", [False, True])
def test_a_search_is_answered_unseen_counted_and_remembered(head, upstream, streamed, chat):
    upstream.play(needs("track_parcel", "book_repair", query="dishwasher"))
    result, text = run(Hooked(head), PARCEL, streamed, chat, model_settings=ModelSettings(include_usage=True))
    assert [item["name"] for item in result.to_input_list() if "name" in item] == ["track_parcel", "book_repair"]
    assert (text, result.context_wrapper.usage.input_tokens, len(upstream.requests)) == ("Done.", 400, 4)
    assert "book_repair" not in upstream.requests[1].tools
    assert upstream.requests[2].tools == upstream.requests[3].tools


@pytest.mark.parametrize("streamed", [False, True])
def test_a_call_beside_a_search_is_asked_for_again_and_runs_once(head, upstream, streamed):
    upstream.play([Reply(calls=[("track_parcel", {}), (SEARCH, {"query": "dishwasher"})]), calls("track_parcel")])
    result, _ = run(Hooked(head), PARCEL, streamed)
    assert [item["output"] for item in result.to_input_list() if "output" in item] == ["ran track_parcel"]
    assert "Not run" in upstream.requests[1].body["input"][-2]["output"]


def test_a_model_that_only_ever_searches_sees_every_tool_and_is_then_stopped(head, upstream):
    upstream.play(needs("no_such_tool"))
    run(Hooked(head), PARCEL, tools=list(map(tool, MANY)))
    assert {name for request in upstream.requests for name in request.tools} == {*MANY, SEARCH}
    assert (SEARCH in upstream.requests[-1].tools, len(upstream.requests)) == (False, 9)


@pytest.mark.parametrize(
    ("given", "options", "reason"),
    [
        (PARCEL, {"previous_response_id": "resp_0"}, "no_history"),
        (PARCEL, {"conversation_id": "conv_0"}, "no_history"),
        (PARCEL, None, "error"),
    ],
)
def test_it_sends_every_tool_when_it_cannot_judge(head, upstream, break_scoring, given, options, reason):
    if reason == "error":
        break_scoring()
    run(hooked := Hooked(head), given, options=options)
    assert (upstream.requests[0].tools, hooked.hook.last.reason) == (NAMES, reason)


@pytest.mark.parametrize(("model", "changes"), [("claude-opus-5-5", False), ("scripted", True)])
def test_the_list_never_changes_for_claude_which_thinks_unasked(head, upstream, model, changes):
    upstream.play([calls("book_repair", order=7)])
    run(Hooked(head), INVOICE, chat=model)
    assert (upstream.requests[0].tools != upstream.requests[1].tools) == changes
