import asyncio
import json
import sys

import pytest
from mcp import Client, StdioServerParameters

from tabagent_cli.hooks.mcp import ShortlistServer
from tests.hooks.shop import FOREIGN, NAMES, PARCEL, SCHEMA, STRANGERS

DEFINITIONS = [{"name": name, "description": f"Does {name}.", "inputSchema": SCHEMA} for name in NAMES]


def session(server, *requests):
    async def go():
        async with Client(server) as client:
            before = await client.list_tools()
            results = [await client.call_tool("shortlist_tools", request) for request in requests]
            assert [tool.name for tool in before.tools] == ["shortlist_tools"]
            assert (await client.list_tools()).tools == before.tools
            return results

    return asyncio.run(go())


def shortlist(hook, **request):
    return session(hook.server, request)[0].structured_content


def names_in(answer):
    return [tool["name"] for tool in answer["tools"]]


def test_the_command_serves_a_real_client_over_stdio_and_outlives_a_bad_call(saved_head, tmp_path):
    (catalog := tmp_path / "tools.json").write_text(json.dumps({"result": {"tools": DEFINITIONS}}))
    arguments = ["-m", "tabagent_cli", "mcp", str(saved_head), "--catalog", str(catalog), "--max-tools", "1"]
    bad, good = session(
        StdioServerParameters(command=sys.executable, args=arguments), {"request": 7}, {"request": PARCEL}
    )
    assert bad.is_error
    answer = good.structured_content
    assert answer["tools"][0].pop("score") > 0.5
    assert (answer["tools"], answer["reason"]) == ([DEFINITIONS[2]], "trimmed")
    assert [name for name, score in answer["hidden"].items() if score < 0.5] == NAMES[:2] + NAMES[3:]


def test_without_a_catalog_it_ranks_the_trained_names_and_keeps_those_called_or_asked_for(head):
    hook = ShortlistServer(head, max_tools=1)
    answer = shortlist(hook, request=PARCEL, history=["book_repair"], include=["cancel_plan", "invented"])
    assert names_in(answer)[0] == "track_parcel"
    assert sorted(names_in(answer)) == ["book_repair", "cancel_plan", "track_parcel"]
    assert hook.last.hidden == list(answer["hidden"])


@pytest.mark.parametrize(("request_", "reason"), [(FOREIGN, "unfamiliar"), ("", "no_user_text"), (PARCEL, "error")])
def test_it_lists_every_tool_when_it_cannot_judge(head, break_scoring, request_, reason):
    if reason == "error":
        break_scoring()
    answer = shortlist(ShortlistServer(head, max_tools=1), request=request_)
    assert (sorted(names_in(answer)), answer["reason"]) == (sorted(NAMES), reason)


def test_a_request_of_two_words_is_ranked(head):
    assert names_in(shortlist(ShortlistServer(head, max_tools=1), request="my parcel")) == ["track_parcel"]


def test_a_greeting_among_hundreds_of_tools_gets_the_limit(head, tmp_path):
    (catalog := tmp_path / "tools.json").write_text(json.dumps(NAMES + STRANGERS))
    answer = shortlist(ShortlistServer(head, catalog), request="hello")
    assert (len(answer["tools"]), answer["reason"]) == (128, "limit")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "chat.json",
            "\ufeff" + json.dumps([{"type": "function", "function": {"name": "track_parcel", "parameters": SCHEMA}}]),
        ),
        ("anthropic.yaml", f"tools:\r\n- name: track_parcel\r\n  input_schema: {json.dumps(SCHEMA)}\r\n"),
        (
            "pages.jsonl",
            "\n".join(json.dumps({"tools": page}) for page in ([DEFINITIONS[2] | {"inputSchema": {}}], DEFINITIONS)),
        ),
    ],
)
def test_a_schema_comes_back_whole_from_any_catalog(head, tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert shortlist(ShortlistServer(head, tmp_path / name), request=PARCEL)["tools"][0]["inputSchema"] == SCHEMA


def test_an_openapi_operation_comes_back_with_the_names_of_its_parameters(head, tmp_path):
    operation = {"operationId": "track_parcel", "parameters": [{"name": "order", "in": "path", "required": True}]}
    (catalog := tmp_path / "api.json").write_text(json.dumps({"paths": {"/parcels/{order}": {"get": operation}}}))
    schema = shortlist(ShortlistServer(head, catalog), request=PARCEL)["tools"][0]["inputSchema"]
    assert schema == SCHEMA | {"properties": {"order": {}}}


def test_the_command_refuses_to_start_on_a_mistake_and_keeps_stdout_clean(tabagent, saved_head, tmp_path):
    (tmp_path / "empty.json").write_text("{}")
    for arguments, cause in ((["no-head"], "no-head"), ([saved_head, "--catalog", "empty.json"], "lists no tool")):
        done = tabagent("mcp", *arguments, status=2)
        assert (done.stdout, cause in done.stderr) == ("", True)
