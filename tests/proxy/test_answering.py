"""A head answers a router's calls in the LLM's place. The router and its customers are made up."""

import asyncio
import json
import random
import shutil
from contextlib import ExitStack
from typing import Literal

import agents
import openai
import pytest
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

import tabagent_cli
from tabagent_cli.decisions import read_set
from tabagent_cli.extraction import Options, extract, extract_set
from tabagent_cli.extraction.choices import step_decision
from tabagent_cli.extraction.survey import survey
from tabagent_cli.serving.proxy.answering import TRIAL_AGREEMENTS, Audit
from tabagent_cli.traces.messages import Transcript
from tests.proxied import APIS, CHAT, HUNGRY, KEY, MESSAGES, RAIN, RESPONSES, TASKS, Agent, running_proxy, tools_for
from tests.running_service import until
from tests.scripted_upstream import Reply, calls
from tests.set_files import write_lines

TEMPLATE = (
    "You route the requests of a travel agency to the desk that handles them, on {}. The user is {}. Name the {}."
)
PROMPT = TEMPLATE.format("2027-05-01", "Zoe Adams-Lee", "desk")
OTHER_STEP = PROMPT.replace("Name the desk", "Name the worst desk")
DESKS = {"get_weather": "weather", "book_flight": "flights", "book_hotel": "hotels", "convert_money": "money"}
DESK_OF = {text: DESKS.get(tool, "food") for text, tool in TASKS}
NAMES = "Ann", "Bo Li", "Carla"
LABEL, FIELD, ARGUMENT = "label", "field", "argument"


class Route(BaseModel, extra="forbid"):
    desk: Literal["weather", "flights", "hotels", "money", "food"]


SCHEMA = Route.model_json_schema()


def reply_of(form, desk):
    return {LABEL: Reply(desk), FIELD: Reply(json.dumps({"desk": desk})), ARGUMENT: calls("Route", desk=desk)}[form]


def router(proxy, api, form, stream=False, schema=SCHEMA, prompt=PROMPT, **more):
    """An agent whose calls are the router's, in one of the three forms."""
    if form == FIELD:
        wanted = {"name": "Route", "schema": schema}
        more |= {
            CHAT: {"response_format": {"type": "json_schema", "json_schema": wanted}},
            RESPONSES: {"text": {"format": {"type": "json_schema", **wanted}}},
            MESSAGES: {"output_config": {"format": {"type": "json_schema", "schema": schema}}},
        }[api]
    elif form == ARGUMENT:
        tool, named = {"name": "Route", "parameters": schema}, {"name": "Route"}
        more = {
            CHAT: {
                "tools": [{"type": "function", "function": tool}],
                "tool_choice": {"type": "function", "function": named},
            },
            RESPONSES: {"tools": [{"type": "function", **tool}], "tool_choice": "required"},
            MESSAGES: {"tools": [named | {"input_schema": schema}], "tool_choice": {"type": "tool", **named}},
        }[api] | more
    agent = Agent(proxy, api, stream, **more | ({"system": prompt} if api == MESSAGES else {}))
    agent.messages = [] if api == MESSAGES else [{"role": "system", "content": prompt}]
    if "tools" not in more:
        del agent.more["tools"]
    return agent


def routed(agent, text=RAIN):
    """Make one call, and give the model that answered and the reply's text or arguments."""
    agent.messages.append({"role": "user", "content": text})
    agent.step()
    reply = agent.replies[-1]
    part = (reply.get("choices") or reply.get("output") or reply["content"])[0]
    part = part["message"]["tool_calls"][0]["function"] if part.get("finish_reason") == "tool_calls" else part
    given = part.get("input") or part.get("arguments") or part.get("text") or part.get("message", part)["content"]
    given = given[0]["text"] if isinstance(given, list) else given
    return reply["model"], json.loads(given) if str(given).startswith('{"') else given


@pytest.fixture(scope="module")
def routers(tmp_path_factory, _upstream):
    """For each form, a proxy with a head that was trained on a log of such calls."""
    started, stack = {}, ExitStack()

    def start(form):
        if form not in started:
            folder, lines = tmp_path_factory.mktemp(form), []
            for number, (text, desk) in enumerate(DESK_OF.items()):
                reply = reply_of(form, desk)
                made = [{"function": {"name": name, "arguments": json.dumps(given)}} for name, given in reply.calls]
                prompt = TEMPLATE.format(f"March {number % 9}", NAMES[number % 3], "desk")
                messages = [{"role": "system", "content": prompt}, {"role": "user", "content": text}]
                messages.append({"role": "assistant", "content": reply.text, "tool_calls": made})
                lines.append({"task_id": number, "messages": messages})
            write_lines(folder / "log.jsonl", lines)
            *_, decision = survey([folder / "log.jsonl"], Options())[1]
            extract([folder / "log.jsonl"], folder / "set", decision)
            tabagent_cli.train(folder / "set", encoder="static").save(folder / "head")
            options = folder / "head", "--audit", 0, "--record", folder / "runs"
            started[form] = proxy = stack.enter_context(running_proxy(folder, _upstream.url, *options))
            proxy.folder, proxy.decision, proxy.model = folder, decision, f"tabagent-{proxy.get('/readyz')['head']}"
            _upstream.play(lambda request: reply_of(form, "weather"))
            for _ in range(TRIAL_AGREEMENTS):  # A forced call is first on trial, and a plain label waits for one.
                routed(router(proxy, CHAT, form))
            _upstream.play()
        return started[form]

    with stack:
        yield start


@pytest.mark.parametrize("form", [LABEL, FIELD, ARGUMENT])
@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("stream", [False, True])
def test_the_head_answers_in_the_form_that_was_asked_for(routers, upstream, form, api, stream):
    proxy = routers(form)
    for text, desk in ((RAIN, "weather"), (HUNGRY, "food")):
        answer = routed(router(proxy, api, form, stream), text)
        assert answer == (proxy.model, desk if form == LABEL else {"desk": desk})
    assert not upstream.requests


def test_the_frameworks_read_the_heads_answer(routers, upstream):
    for form, method in ((FIELD, "json_schema"), (ARGUMENT, "function_calling")):
        model = ChatOpenAI(model="m", base_url=routers(form).url + "/v1", api_key=KEY, max_retries=0)
        asked = [("system", PROMPT), ("user", RAIN)]
        assert model.with_structured_output(Route, method=method).invoke(asked) == Route(desk="weather")

    async def run():
        async with openai.AsyncOpenAI(base_url=routers(FIELD).url + "/v1", api_key=KEY, max_retries=0) as client:
            agent = agents.Agent(
                "router", instructions=PROMPT, model=agents.OpenAIResponsesModel("m", client), output_type=Route
            )
            return await agents.Runner.run(agent, HUNGRY, run_config=agents.RunConfig(tracing_disabled=True))

    assert (asyncio.run(run()).final_output, upstream.requests) == (Route(desk="food"), [])


WITH_A_REASON = {"type": "object", "properties": SCHEMA["properties"] | {"reason": {"type": "string"}}}
PICTURE = [{"type": "text", "text": RAIN}, {"type": "image_url", "image_url": {"url": "data:,"}}]


@pytest.mark.parametrize(
    ("form", "more", "text", "reason"),
    [
        (FIELD, {"prompt": "You write postcards."}, RAIN, "other_call"),
        (ARGUMENT, {"tool_choice": "auto"}, RAIN, "other_call"),
        (FIELD, {"schema": WITH_A_REASON}, RAIN, "needs_llm"),
        (ARGUMENT, {"schema": WITH_A_REASON}, RAIN, "needs_llm"),
        (FIELD, {"tools": tools_for(CHAT)}, RAIN, "needs_llm"),
        (FIELD, {"logprobs": True}, RAIN, "needs_llm"),
        (FIELD, {"n": 2}, RAIN, "needs_llm"),
        (FIELD, {}, PICTURE, "needs_llm"),
        (FIELD, {"schema": {"properties": {"desk": {"enum": ["food", "trains"]}}}}, RAIN, "not_offered"),
        (FIELD, {}, "prove that every field is a ring", "unfamiliar"),
        (FIELD, {"prompt": OTHER_STEP}, RAIN, "other_call"),
        (LABEL, {"prompt": f"{PROMPT} Then explain why."}, RAIN, "other_call"),
    ],
)
def test_any_other_call_goes_to_the_llm(routers, upstream, form, more, text, reason):
    proxy = routers(form)
    before = proxy.get("/report")["reasons"].get(reason, 0)
    upstream.play(lambda request: "weather, because this request asks whether it will rain")
    assert [routed(router(proxy, CHAT, form, **more), text)[0] for _ in range(2)] == ["m", "m"]
    until(lambda: proxy.get("/report")["reasons"].get(reason) == before + 2)


def test_a_responses_call_that_includes_logprobs_goes_to_the_llm(routers, upstream):
    agent = router(routers(FIELD), RESPONSES, FIELD, include=["message.output_text.logprobs"])
    upstream.play([reply_of(FIELD, "money")])
    assert routed(agent) == ("m", {"desk": "money"})


def test_a_header_names_the_step_where_the_prompt_does_not(routers, upstream):
    proxy = routers(FIELD)
    headers = {"X-Tabagent-Step": proxy.decision.removeprefix("step:").removesuffix(".desk")}
    assert routed(router(proxy, CHAT, FIELD, prompt="Hello Ann.", extra_headers=headers))[0] == proxy.model


def test_a_recorded_step_keeps_its_name_and_a_header_gives_it_one(routers, upstream, tmp_path):
    with running_proxy(tmp_path, upstream.url, "--record", tmp_path / "runs") as proxy:
        upstream.play(lambda request: reply_of(FIELD, "food"))
        routed(router(proxy, CHAT, FIELD, prompt=TEMPLATE.format("Friday", "zoe@example.com", "desk")))
        routed(router(proxy, CHAT, FIELD, extra_headers={"X-Tabagent-Step": "triage"}), HUNGRY)
        until(lambda: proxy.get("/report")["recorded"] == 2)
    for decision, request in ((routers(FIELD).decision, RAIN), ("step:triage.desk", HUNGRY)):
        found = extract_set(tmp_path / "runs", decision)[0].decisions
        assert [each.context["request"] for each in found] == [request]


def test_a_head_that_is_named_by_a_prompts_start_answers_only_the_prompt_on_which_it_agrees(
    routers, upstream, tmp_path
):
    head = tmp_path / "head"
    stored = f"{step_decision(Transcript([{'role': 'system', 'content': PROMPT}]).step)}.desk"
    tabagent_cli.train(extract_set(routers(FIELD).folder / "log.jsonl", stored)[0], encoder="static").save(head)
    upstream.play(lambda request: reply_of(FIELD, "money" if b"worst" in request.raw else "weather"))
    with running_proxy(tmp_path, upstream.url, head, "--audit", 0) as proxy:
        prompts = [PROMPT, OTHER_STEP] * (TRIAL_AGREEMENTS + 5)
        by_llm = [routed(router(proxy, CHAT, FIELD, prompt=prompt))[0] == "m" for prompt in prompts]
    assert (by_llm[::2], all(by_llm[1::2])) == ([True] * TRIAL_AGREEMENTS + [False] * 5, True)


def test_a_head_answers_a_forced_call_only_for_the_step_on_which_it_agrees(routers, upstream):
    proxy = routers(ARGUMENT)
    upstream.play(lambda request: reply_of(ARGUMENT, "money"))
    for more in ({"prompt": OTHER_STEP}, {"extra_headers": {"X-Tabagent-Step": "worst"}}):
        answers = [routed(router(proxy, CHAT, ARGUMENT, **more)) for _ in range(TRIAL_AGREEMENTS + 1)]
        assert answers == [("m", {"desk": "money"})] * len(answers)


def test_a_system_message_after_the_users_may_make_it_another_step(routers, upstream):
    agent = router(routers(FIELD), CHAT, FIELD)
    agent.messages += [{"role": "user", "content": RAIN}, {"role": "system", "content": "Name the worst desk."}]
    upstream.play([reply_of(FIELD, "money")])
    assert routed(agent) == ("m", {"desk": "money"})


def test_a_plain_label_is_not_answered_while_the_llm_says_more(routers, upstream, tmp_path):
    with running_proxy(tmp_path, upstream.url, routers(LABEL).folder / "head", "--audit", 0) as proxy:
        upstream.play(lambda request: "weather, because this request asks whether it will rain")
        assert [routed(router(proxy, CHAT, LABEL))[0] for _ in range(2)] == ["m", "m"]
        until(lambda: proxy.get("/report")["reasons"] == {"new_prompt": 2})


def test_a_later_request_can_follow_the_heads_reply_by_its_id(routers, upstream):
    proxy = routers(FIELD)
    agent = router(proxy, RESPONSES, FIELD, chain=True)
    assert routed(agent)[0] == proxy.model
    agent.say("Why?")
    (request,) = upstream.requests
    assert [message["role"] for message in request.messages] == ["system", "user", "assistant", "user"]
    assert ("weather" in str(request.messages[2]), b"tabagent" in request.raw) == (True, False)


def test_a_later_request_can_refer_to_the_heads_item(routers, upstream):
    agent = router(routers(FIELD), RESPONSES, FIELD)
    routed(agent)
    agent.messages[-1] = {"type": "item_reference", "id": agent.messages[-1]["id"]}
    agent.more["top_logprobs"] = 1
    agent.say("Why?")
    item = upstream.requests[0].messages[2]
    assert (item["content"][0]["text"], "id" in item) == ('{"desk":"weather"}', False)


def test_the_agents_own_log_of_the_heads_answer_gives_no_label(routers, upstream, tabagent, tmp_path):
    proxy, lines = routers(FIELD), []
    upstream.play([reply_of(FIELD, "money")])
    for text, more in ((RAIN, {}), (HUNGRY, {"logprobs": True})):
        routed(agent := router(proxy, CHAT, FIELD, **more), text)
        lines.append({"request": {"messages": agent.messages[:-1]}, "response": agent.replies[-1]})
    write_lines(tmp_path / "log.jsonl", lines)
    tabagent("extract", "log.jsonl", "--decision", proxy.decision, "--out", "set")
    assert [each.chosen for each in read_set(tmp_path / "set").decisions] == [("money",)]


def test_a_proxy_in_front_takes_no_label_from_the_head_behind_it(routers, upstream, tabagent, tmp_path):
    behind = routers(FIELD)
    with running_proxy(tmp_path, behind.url, "--record", tmp_path / "runs") as proxy:
        agent = router(proxy, CHAT, FIELD)
        assert routed(agent, HUNGRY)[0] == behind.model
        upstream.play([reply_of(FIELD, "money")])
        agent.more["logprobs"] = True
        routed(agent, "And what does it cost?")
        until(lambda: proxy.get("/report")["calls"] == 2)
    tabagent("extract", "runs", "--decision", behind.decision, "--out", "set")
    assert [each.chosen for each in read_set(tmp_path / "set").decisions] == [("money",)]


@pytest.mark.parametrize("form", [FIELD, ARGUMENT])
def test_the_heads_own_answers_never_become_labels(routers, upstream, tabagent, tmp_path, form):
    proxy, opening = routers(form), "best dinner in Porto"
    agent = router(proxy, CHAT, form)
    assert routed(agent, opening)[0] == proxy.model
    recorded = proxy.get("/report")["recorded"]
    upstream.play([reply_of(form, "money")])
    agent.more["logprobs"] = True
    routed(agent, "And what does it cost?")
    until(lambda: proxy.get("/report")["recorded"] > recorded)
    tabagent("extract", proxy.folder / "runs", "--decision", proxy.decision, "--out", "set")
    (decision,) = [each for each in read_set(tmp_path / "set").decisions if each.context["request"] == opening]
    assert (decision.history, decision.chosen) == (("food",), ("money",))


def test_shadow_mode_only_compares_and_a_head_that_disagrees_stops_until_it_is_replaced(routers, upstream, tmp_path):
    head = shutil.copytree(routers(FIELD).folder / "head", tmp_path / "head")
    with running_proxy(tmp_path, upstream.url, head, "--shadow") as proxy:
        upstream.play([reply_of(FIELD, desk) for desk in ("weather", "weather", "weather", "food")])
        assert {routed(router(proxy, api, FIELD, True))[0] for api in (*APIS, CHAT)} == {"m"}
        report = until(lambda: (report := proxy.get("/report"))["calls"] == 4 and report)
        assert (report["answered"], report["compared"], report["agreement"]) == (4, 4, 0.75)

    with running_proxy(tmp_path, upstream.url, head, "--audit", 0.5) as proxy:
        upstream.play(lambda request: reply_of(FIELD, "food"))
        models = [routed(router(proxy, CHAT, FIELD))[0] for _ in range(50)]
        report = proxy.get("/report")
        assert (report["answering"], report["agreement"], set(models[-20:])) == (False, 0, {"m"})
        assert "answering_stopped" in proxy.log()
        tabagent_cli.train(routers(FIELD).folder / "set", encoder="static", risk=0.2).save(head)
        until(lambda: "head_swapped" in proxy.log())
        assert proxy.get("/report")["answering"]


@pytest.mark.parametrize(("error_rate", "stops"), [(0.03, False), (0.05, False), (0.15, True)])
def test_the_audit_stops_a_head_only_if_it_is_clearly_worse_than_its_risk(error_rate, stops):
    rng, stopped = random.Random(0), 0
    for _ in range(100):
        audit = Audit()
        stopped += any(audit.add(rng.random() >= error_rate, 0.05) or audit.stopped for _ in range(500))
    assert stopped >= 98 if stops else stopped <= 2
