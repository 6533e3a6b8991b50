import json
import resource
import stat
from pathlib import Path

import psutil
import pytest

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.decisions import read_set
from tabagent_cli.traces.logs import Logs
from tabagent_cli.traces.messages import events_of
from tabagent_cli.traces.run import ToolCall, UserText
from tests.proxied import (
    APIS,
    CHAT,
    KEY,
    MANY,
    MESSAGES,
    NAMES,
    RAIN,
    RESPONSES,
    SHORT_LISTS,
    TASKS,
    Agent,
    body_for,
    running_proxy,
    tools_for,
)
from tests.running_service import until
from tests.scripted_upstream import USAGE, Reply, calls, needs

FORMATS = dict(zip(APIS, ["openai-chat", "openai-responses", "anthropic"], strict=True))


def recorded(proxy, opening, lines=1):
    """The lines of the shared proxy's conversation that opens so, once there are that many."""

    def found():
        whole = [line for file in proxy.runs.iterdir() for line in file.read_text().split("\n")[:-1]]
        keys = {json.loads(line)["opening"] for line in whole if opening in line}
        ours = [line for line in whole if any(key in line for key in keys)]
        return len(ours) >= lines and ours

    return until(found)


def test_the_loop_record_train_check_swap(tmp_path, upstream, tabagent):
    runs = tmp_path / "runs"
    with running_proxy(tmp_path, upstream.url, "--record", runs, "--workers", 2) as proxy:
        for number, (text, tool) in enumerate(TASKS):
            upstream.play([calls(tool, city="Oslo")])
            headers = {"Connection": "close"}  # So that a conversation is spread over the workers.
            Agent(proxy, APIS[number % 3], number % 4 == 0, number % 2 == 0, extra_headers=headers).say(text)
            assert [request.shown for request in upstream.requests] == [NAMES] * 2
    assert {stat.S_IMODE(path.stat().st_mode) for path in runs.iterdir()} == {0o600}
    assert stat.S_IMODE(runs.stat().st_mode) == 0o700

    summary = json.loads(tabagent("extract", runs, "--out", "set", "--json").stdout)
    assert (summary["runs"], summary["skipped"]) == (len(TASKS), {})
    assert summary["formats"] == dict.fromkeys(FORMATS.values(), len(TASKS) // 3)
    decisions = read_set(tmp_path / "set").decisions
    assert sorted((decision.context["request"], *decision.chosen) for decision in decisions) == sorted(TASKS)
    tabagent("train", "set", "--out", "head")
    assert f"Conversations: {len(TASKS)}" in tabagent("replay", "head", runs).stdout

    with running_proxy(tmp_path, upstream.url, tmp_path / "head", "--shadow", *SHORT_LISTS) as proxy:
        upstream.play([calls("get_weather"), "Sunny.", calls("find_food")])
        body = json.dumps(body_for(CHAT), indent=1).encode()
        hidden = int(proxy.send(CHAT, body).headers["X-Tabagent-Hidden"])
        proxy.send(MESSAGES, body_for(MESSAGES))
        proxy.send(RESPONSES, body_for(RESPONSES, stream=True))
        report, requests = proxy.get("/report"), upstream.requests
        upstream.play([calls("get_weather"), calls("find_food")])
        Agent(proxy, MESSAGES, chain=True, model="claude-opus-5-5").say(RAIN)
        in_a_thread = proxy.get("/report")
    assert requests[0].raw == body
    assert [request.tools for request in requests] == [NAMES] * 3
    assert in_a_thread["missed_tools"] == {"find_food": 2}
    assert report["tools"] == {"offered": 3 * len(NAMES), "hidden": 3 * hidden, "unknown": 0}
    assert (report["miss_rate"], report["missed_tools"], report["reasons"]) == (0.5, {"find_food": 1}, {"trimmed": 3})
    assert report["saved_tokens"] > 3 * hidden * 150
    assert in_a_thread.items() <= json.loads(proxy.log().splitlines()[-1]).items()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("api", "chain"),
    [*((api, False) for api in APIS), (MESSAGES, True), (RESPONSES, True), (RESPONSES, "conversation")],
)
def test_a_recorded_conversation_is_one_run(proxy, upstream, api, chain, stream):
    opening = f"{RAIN} {api} {chain} {stream}"
    both = Reply(calls=[("book_flight", {"city": "Lima"}), ("book_hotel", {})], gzipped=True)
    upstream.play([calls("get_weather", city="Oslo"), "Sunny.", both, "Booked."])
    agent = Agent(proxy, api, stream, proxy.openai.conversations.create().id if chain == "conversation" else chain)
    agent.say(opening)
    agent.say("fly me to Lima")
    agent.say(f"Goodbye, {opening}")
    recorded(proxy, f"Goodbye, {opening}")
    (run,) = [run for run in Logs([proxy.runs]).read() if run.request == opening]
    made = [event for event in run.events if isinstance(event, ToolCall)]
    assert [(call.name, call.arguments, call.parallel) for call in made] == [
        ("get_weather", {"city": "Oslo"}, False),
        ("book_flight", {"city": "Lima"}, False),
        ("book_hotel", {}, True),
    ]
    assert (len(run.events), run.format, [tool.id for tool in run.catalog]) == (12, FORMATS[api], NAMES)
    hidden = json.loads(recorded(proxy, opening)[0])["tabagent"]["saved_tokens"]
    usage = made[0].usage
    assert (usage.cached_tokens - hidden, usage.input_tokens - hidden) == (USAGE["cached"], USAGE["input"])


def test_no_secret_is_written_anywhere(proxy, upstream):
    secrets = ["ann@example.com", "hunter2222", "sk-proj-" + "aB3" * 12, "opensesame", "mcp-credential", KEY]
    upstream.play(
        [
            calls("find_tools", query=f"mail {secrets[0]}"),
            calls("get_weather", password=secrets[1]),
            f"Use {secrets[2]}",
        ]
    )
    tools = [*tools_for(RESPONSES), {"type": "mcp", "server_label": "x", "headers": {"X-Mine": secrets[4]}}]
    tools[0]["description"] += f" Ask {secrets[0]}."
    more = {"tools": tools, "instructions": f"The key is {secrets[2]}", "user": secrets[3]}
    Agent(proxy, RESPONSES, result=json.dumps({"token": secrets[3]}), **more).say(f"Tell {secrets[0]} if it rains")
    recorded(proxy, "Tell [EMAIL] if it rains", 2)
    shared = [path.path for worker in psutil.Process(proxy.process.pid).children() for path in worker.open_files()]
    files = [path for path in proxy.runs.parent.rglob("*") if path.is_file()]
    stores = [Path(path) for path in shared if "sqlite" in path]
    assert any(b"mail [EMAIL]" in path.read_bytes() for path in stores)
    for path in files + stores:
        assert not [secret for secret in secrets if secret.encode() in path.read_bytes()], path


def test_a_recording_grows_in_step_with_its_conversation(proxy, upstream, tmp_path):
    upstream.play([calls("get_weather")] * 30)
    agent = Agent(proxy, MESSAGES, result="A long report. " * 100, system="Be brief. " * 300)
    agent.say("a long talk")
    lines = recorded(proxy, "a long talk", 31)
    assert max(map(len, lines[1:])) < 2 * len(agent.result)

    (tmp_path / "whole").write_text("\n".join(lines))
    (run,) = Logs([tmp_path / "whole"]).read()
    assert (len(run.events), run.record["request"]["system"]) == (len(events_of(agent.messages)), "Be brief. " * 300)
    (tmp_path / "end").write_text("\n".join(lines[1:]))
    with pytest.raises(TabAgentError, match="keep each recorded file whole"):
        list(Logs([tmp_path / "end"]).read())


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux to limit the size of a file")
def test_a_full_disk_or_a_removed_file_loses_only_recordings(tmp_path, upstream):
    def say(text, count, key):
        agent.say(text)
        until(lambda: proxy.get("/report")[key] == count)

    with running_proxy(tmp_path, upstream.url, "--record", tmp_path / "runs") as proxy:
        agent, worker = Agent(proxy, CHAT), json.loads(proxy.log().splitlines()[0])["pid"]
        say("one", 1, "recorded")
        (file,) = (tmp_path / "runs").iterdir()
        _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.prlimit(worker, resource.RLIMIT_FSIZE, (file.stat().st_size + 50, most))
        say("two", 1, "not_recorded")
        resource.prlimit(worker, resource.RLIMIT_FSIZE, (most, most))
        say("three", 2, "recorded")
        file.rename(tmp_path / "moved")
        say("four", 3, "recorded")
    for path, said in ((tmp_path / "moved", 3), (tmp_path / "runs", 4)):
        (run,) = Logs([path]).read()
        texts = [event.text for event in run.events if isinstance(event, UserText)]
        assert (texts, len(run.catalog)) == (["one", "two", "three", "four"][:said], len(NAMES))
    assert "recording_failed" in proxy.log()


@pytest.mark.parametrize("chain", [False, True])
def test_tools_in_namespaces_and_added_items_are_recorded_and_a_found_one_is_a_normal_choice(proxy, upstream, chain):
    opening, plain = f"{RAIN} with namespaces {chain}", tools_for(RESPONSES, MANY)
    spaces = [{"type": "namespace", "name": name, "description": name, "tools": plain[5:7]} for name in ("a", "b")]
    upstream.play(needs("b.add_album", "delete_ticket"))
    agent = Agent(proxy, RESPONSES, chain=chain, model="gpt-5.6", tools=plain[:5] + spaces)
    agent.messages = [{"type": "additional_tools", "role": "developer", "tools": plain[7:]}]
    agent.say(opening)
    recorded(proxy, opening, 3)
    (run,) = [run for run in Logs([proxy.runs]).read() if run.request == opening]
    assert "delete_ticket" not in upstream.requests[0].shown
    assert run.tools_called == ["b.add_album", "delete_ticket"]
    assert {tool.id for tool in run.catalog} == {*NAMES, *MANY[7:], *(f"{s}.{n}" for s in "ab" for n in MANY[5:7])}
    assert "find_tools" not in "".join(recorded(proxy, opening))


@pytest.mark.parametrize("api", APIS)
def test_a_task_named_in_a_header_is_the_group_and_goes_no_further(tmp_path, upstream, proxy, tabagent, api):
    lines = []
    for task, text in [("rain-ann", "is it wet outside"), ("rain-ann", "do I need an umbrella"), ("", "feed me now")]:
        upstream.play([calls("get_weather")])
        opening = f"{text} {FORMATS[api]} " * 2
        Agent(proxy, api, extra_headers={"X-Tabagent-Task": task}).say(opening)
        assert not any("X-Tabagent-Task" in request.headers for request in upstream.requests)
        lines += recorded(proxy, opening.strip(), 2)
    assert "rain-ann" not in "".join(lines)
    for kept, groups, is_guessed in ((lines[:4], "2 decisions in 1 group", False), (lines, "in 2 groups", True)):
        (tmp_path / "log").write_text("\n".join(kept))
        said = tabagent("extract", "log").stdout
        assert (groups in said, "Groups were guessed" in said) == (True, is_guessed)
