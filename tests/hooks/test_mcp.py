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
    assert {name for name, score in answer["hidden"].items() if score < 0.5} == set(NAMES) - {"track_parcel"}


def test_without_a_catalog_it_ranks_the_trained_names_and_adds_those_asked_for(head):
    hook = ShortlistServer(head, max_tools=1)
    answer = shortlist(hook, request=PARCEL, history=["book_repair"], include=["cancel_plan", "invented"])
    assert (names_in(answer), answer["more"]) == (["track_parcel", "cancel_plan"], 6)


@pytest.mark.parametrize("request_", [PARCEL, FOREIGN, "hello", ""])
def test_an_answer_is_short_and_its_pages_reach_every_tool(head, tmp_path, request_):
    (catalog := tmp_path / "tools.json").write_text(json.dumps(NAMES + STRANGERS))
    results = session(ShortlistServer(head, catalog).server, *({"request": request_, "page": n} for n in range(1, 31)))
    pages = [result.structured_content for result in results]
    assert (len(pages[0]["tools"]), list(pages[0]["hidden"])[:5], pages[0]["more"]) == (5, names_in(pages[1]), 143)
    assert sorted(name for page in pages for name in names_in(page)) == sorted(NAMES + STRANGERS)
    assert (pages[-1]["more"], pages[-1]["reason"]) == (0, "all_needed")


def test_it_says_when_it_could_not_rank(head, break_scoring):
    break_scoring()
    answer = shortlist(ShortlistServer(head), request=PARCEL)
    assert (names_in(answer), answer["reason"]) == (sorted(NAMES)[:5], "error")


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
            "\n".join(json.dumps({"tools": page}) for page in (DEFINITIONS[:2], DEFINITIONS[2:])),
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
    assert (list(schema["properties"]), schema["required"]) == (["order"], ["order"])


def test_the_command_refuses_to_start_on_a_mistake_and_keeps_stdout_clean(tabagent, saved_head, tmp_path):
    (tmp_path / "empty.json").write_text("{}")
    for arguments, cause in ((["no-head"], "no-head"), ([saved_head, "--catalog", "empty.json"], "lists no tool")):
        done = tabagent("mcp", *arguments, status=2)
        assert (done.stdout, cause in done.stderr) == ("", True)
