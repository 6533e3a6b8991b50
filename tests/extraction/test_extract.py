import gzip
import json
import re
import shlex
from random import Random

import pytest

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.extraction import Options, extract, extract_set
from tabagent_cli.traces.catalogs import read_catalog
from tests.extraction.test_formats import SHAPES
from tests.log_files import FLAT_TOOLS, SCHEMA, TOOLS, chat_run, write_json, write_lines

RUNS = [chat_run("Where is my café order?", "track"), chat_run("Please give me my money back", "track", "refund")]
LINES = "".join(json.dumps(run, ensure_ascii=False) + "\n" for run in RUNS)


def test_the_command_writes_a_set_and_reports(tabagent, tmp_path):
    write_lines(tmp_path / "logs/a.jsonl", [*RUNS, {"messages": []}, {"level": "info"}])
    (tmp_path / "logs/b.gz").write_bytes(gzip.compress(LINES.encode()))
    (tmp_path / "logs/README.md").write_text("# Logs")
    report = tabagent("extract", "logs", "--out", "set").stdout
    for part in (
        "2 runs, 3 tool calls, 2 tools",
        "logged again: 2",
        "no messages: 1",
        "no known format: 1",
        "README.md",
        "no outcome",
        "3 decisions in 2 groups",
    ):
        assert part in report
    summary = json.loads(
        tabagent("extract", "logs/*.gz", "logs/b.gz", "--decision", "task-tools", "--out", "set", "--json").stdout
    )
    assert [summary[key] for key in ("format", "runs", "tool_calls", "distinct_tools", "decisions")] == [
        "openai-chat",
        2,
        3,
        2,
        2,
    ]


def test_counts_are_printed_even_when_all_runs_failed(tabagent, tmp_path):
    write_lines(tmp_path / "log", [{**run, "reward": 0} for run in RUNS])
    done = tabagent("extract", "log", "--out", "set", "--json", status=2)
    assert json.loads(done.stdout).items() >= {"runs": 2, "tool_calls": 3, "decisions": 0}.items()
    assert "all 2 runs failed" in done.stderr
    assert not (tmp_path / "set").exists()


@pytest.mark.parametrize(
    "content",
    [
        LINES.encode("utf-8-sig"),
        LINES.encode("utf-16"),
        ("\n" + LINES.replace("\n", "\r\n\r\n")).encode(),
        LINES.rstrip().encode(),
        "".join(json.dumps(run, indent=2) for run in RUNS).encode(),
        LINES.replace('{"messages"', '{"loss": NaN, "cut": "\\ud83d", "messages"').encode(),
        LINES.replace('"user"', '"User"').encode(),
    ],
    ids=["BOM", "UTF-16", "CRLF and empty lines", "no last line end", "indented", "NaN and half an emoji", "case"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(extracted, tmp_path, content):
    (tmp_path / "saved").write_bytes(content)
    _, clean = extracted(write_lines(tmp_path / "clean", RUNS))
    summary, saved = extracted(tmp_path / "saved")
    assert [decision.query for decision in saved.decisions] == [decision.query for decision in clean.decisions]
    assert not summary.skipped


def test_a_last_line_cut_anywhere_is_skipped_and_counted(extracted, tmp_path):
    line = LINES.encode().splitlines()[0]
    for length in range(1, len(line), 6):
        (tmp_path / "log").write_bytes(LINES.encode() + line[:length])
        summary, _ = extracted(tmp_path / "log")
        assert (summary.runs, summary.skipped) == (2, {"last lines cut short": 1})


def test_a_gzip_stream_that_is_still_being_written_gives_its_whole_lines(extracted, tmp_path):
    with gzip.open(tmp_path / "log", "wt", encoding="utf-8") as live:
        live.write(LINES + LINES[:20])
        live.flush()
        summary, _ = extracted(tmp_path / "log")
    assert (summary.runs, summary.skipped) == (2, {"last lines cut short": 1})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "log: is empty"),
        ("[]", "log: holds no records"),
        (LINES + '{"password": "hunter2\n' + LINES, r"log, line 3, column 14: not valid JSON \(Unterminated string\)"),
        ('[\n{"messages": []},\n{"hunter2"}\n]', "log, line 3, column 11: not valid JSON"),
        (LINES + '{"messages": "hunter2"}\n', "log, line 3: not a valid list of messages: 'messages' should be a list"),
        (
            '{"messages": [{"role": "assistant", "tool_calls": [{"id": "hunter2"}]}]}',
            "line 1: .* a tool call has no name",
        ),
        ('{"messages": [{"role": "hunter2", "content": "x"}]}', "line 1: .* 'role' is none of"),
        ('{"when": 1, "what": "hunter2"}', r"no format that tabagent knows \(.* keys when, what\); .*--mapping"),
        ("[" * 100_000, "line 1: nested deeper than the limit"),
    ],
    ids=range(9),
)
def test_bad_input_names_the_place_and_the_cause_and_no_value(extracted, tmp_path, content, message):
    (tmp_path / "log").write_text(content, encoding="utf-8")
    with pytest.raises(TabAgentError, match=message) as raised:
        extracted(tmp_path / "log")
    assert "hunter2" not in str(raised.value)


def places_in(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places_in(value[key])


@pytest.mark.parametrize("format", SHAPES)
def test_a_wrong_value_anywhere_gives_a_result_or_a_message(format):
    random, results = Random(0), 0
    for _ in range(60):
        records = json.loads(json.dumps(random.choice(list(SHAPES[format].values()))))
        holder, key = random.choice(list(places_in(records)))
        holder[key] = random.choice([None, 7, "", "x", [], [7], [[]], {}, {"x": 7}, True])
        try:
            summary = extract_set(records)[1]
        except TabAgentError as error:
            assert str(error).startswith(("the records", "no decision came of it", "x: no such", "an empty name"))  # noqa: PT017
        else:
            results += 1
            assert summary.decisions <= summary.tool_calls
    assert results


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, ["a"]),
        ({"all_runs": True}, ["a", "b", "c"]),
        ({"success": "reward > 0.25"}, ["a", "b"]),
        ({"success": "meta.liked == true"}, ["c"]),
        ({"success": "meta.note == '> 1'"}, ["b"]),
    ],
)
def test_which_runs_are_kept(extracted, tmp_path, options, kept):
    runs = [
        chat_run("one", "a", reward=1),
        chat_run("two", "b", reward=0.5, meta={"note": "> 1"}),
        chat_run("three", "c", meta={"liked": True}),
    ]
    summary, decision_set = extracted(write_lines(tmp_path / "log", runs), **options)
    assert [decision.chosen[0] for decision in decision_set.decisions] == kept
    assert sum(summary.skipped.values()) == 3 - len(kept)


def test_a_mistaken_success_expression_is_named(extracted, tmp_path):
    log = write_lines(tmp_path / "log", RUNS)
    assert "--success finds nothing in any of the 2 runs" in extracted(log, success="rewrd")[0].problem
    with pytest.raises(TabAgentError, match=r"--success: .* is not a JMESPath expression"):
        extracted(log, success="reward = 1")


def test_no_secret_reaches_the_set_unless_masking_is_off(extracted, tmp_path):
    tools = [{"name": "track", "description": "Ask jo@example.com"}]
    run = chat_run("I am jo@example.com, password: hunter2", "track", "track", tools=tools, task_id="jo@example.com")
    run["messages"][2]["content"] = "x" * 284 + " 4111 1111 1111 1111"
    log = write_lines(tmp_path / "jo@example.com.jsonl", [run])
    for masked in (True, False):
        assert extracted(log, masked=masked)[1].masked is masked
        stored = "".join(path.read_text() for path in (tmp_path / "set").iterdir())
        assert [secret in stored for secret in ("jo@", "hunter2", "4111 1111")] == [not masked] * 3


def test_a_decision_offers_what_its_run_offered(extracted, tmp_path):
    runs = [chat_run("one", "track", tools=TOOLS), chat_run("two", "track", "unlisted", tools=TOOLS[:2])]
    _, decision_set = extracted(write_lines(tmp_path / "log", runs))
    assert [len(decision.candidates) for decision in decision_set.decisions] == [4, 2, 3]


OPENAPI = """
openapi: 3.1.0
paths:
  /parcels/{id}:
    parameters: [{$ref: '#/components/parameters/id'}]
    get: {operationId: track, summary: Does track., responses: {200: {}}}
    delete:
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/loop'}}}}
components:
  parameters: {id: {name: id, in: path, required: true}}
  schemas: {loop: {$ref: '#/components/schemas/loop'}}
"""


@pytest.mark.parametrize(
    "catalog",
    [
        json.dumps(TOOLS),
        json.dumps({"tools": [{"name": "track", "description": "Does track.", "input_schema": SCHEMA}]}),
        json.dumps(
            {
                "jsonrpc": "2.0",
                "result": {"tools": [{"name": "track", "description": "Does track.", "inputSchema": SCHEMA}]},
            }
        ),
        "\n".join(map(json.dumps, FLAT_TOOLS)),
        OPENAPI,
    ],
    ids=["OpenAI", "Anthropic", "MCP", "lines", "OpenAPI"],
)
def test_a_catalog_file_describes_the_tools(tmp_path, catalog):
    (tmp_path / "tools").write_text(catalog)
    result = extract(
        [write_lines(tmp_path / "log", RUNS)], tmp_path / "set", options=Options(catalog=tmp_path / "tools")
    )
    tools = {tool.id: tool for tool in result.catalog}
    assert (tools["track"].description, tools["track"].required) == ("Does track.", ["id"])
    assert "refund" in tools
    assert ("delete_parcels_id" in tools) == (catalog is OPENAPI)


@pytest.mark.parametrize(
    ("option", "content", "message"),
    [
        ("catalog", '{"x": 1}', "lists no tool"),
        ("catalog", "tools: &a [*a]", "aliases expand to more than the limit"),
        ("mapping", "tool: a\nreqest: b", "unknown key 'reqest'; did you mean 'request'"),
        ("mapping", "tool: a..b", "given: tool: 'a..b' is not a JMESPath expression"),
    ],
)
def test_a_bad_catalog_or_mapping_is_named(extracted, tmp_path, option, content, message):
    (tmp_path / "given").write_text(content)
    with pytest.raises(TabAgentError, match=message):
        extracted(write_json(tmp_path / "log", RUNS), **{option: tmp_path / "given"})


def test_a_call_before_the_user_speaks_does_not_know_the_request(tmp_path, extracted):
    def conversation(request):
        first, second = ({"role": "assistant", "function_call": {"name": name}} for name in ("profile", "refund"))
        return json.dumps({"messages": [first, {"role": "user", "content": request}, second]})

    requests = "refund the blue lamp please", "where has my parcel gone"
    (tmp_path / "log").write_text("\n".join(map(conversation, requests)))
    summary, found = extracted(tmp_path / "log")
    assert [each.context["request"] for each in found.decisions] == ["", requests[0], "", requests[1]]
    assert (found.decisions[0].context["last_user"], summary.groups) == ("", 2)


def test_openapi_keeps_inherited_fields_and_operations_of_one_name(tmp_path):
    pet = {"$ref": "#/components/schemas/Pet"}
    body = {"content": {"application/json": {"schema": {"allOf": [pet, {"properties": {"age": {}}}]}}}}
    document = {
        "paths": {"/pets/{id}": {"put": {"requestBody": body}}, "/pets/id": {"put": {"summary": "Other"}}},
        "components": {"schemas": {"Pet": {"allOf": [pet], "properties": {"name": {}}, "required": ["name"]}}},
    }
    (tmp_path / "api").write_text(json.dumps(document))
    first, second = (tool.model_dump() for tool in read_catalog(tmp_path / "api"))
    assert (first["id"], first["parameters"], first["required"]) == ("put_pets_id", ["name", "age"], ["name"])
    assert (second["id"], second["description"]) == ("put_pets_id_2", "Other")


def test_records_in_memory_give_the_set_that_their_file_does(extracted, tmp_path):
    def without_places(decision_set):
        return [decision.model_dump(exclude={"place"}) for decision in decision_set.decisions]

    in_memory, summary = extract_set(RUNS, options=Options(catalog=TOOLS))
    from_file = extracted(write_lines(tmp_path / "log", RUNS), catalog=write_json(tmp_path / "tools", TOOLS))[1]
    assert (in_memory.candidates, without_places(in_memory)) == (from_file.candidates, without_places(from_file))
    assert (summary.runs, in_memory.masked, in_memory.decision) == (2, True, "next-tool")
    assert [decision.run_id for decision in in_memory.decisions] == ["0000000", "0000001", "0000001"]


@pytest.mark.parametrize("key", ["Success", "is_success", "taskSuccess", "REWARD"])
def test_an_outcome_under_another_spelling(key):
    assert extract_set([chat_run("one", "a", **{key: 1}), chat_run("two", "b", **{key: 0})])[0].decisions[
        -1
    ].chosen == ("a",)


@pytest.mark.parametrize(
    ("outcomes", "success", "message"),
    [
        ((0, 95), None, "entry 2: the outcome 'reward' is 95, .* --success \"reward >= 95\""),
        (("good", "bad"), None, "entry 1: the outcome 'reward' is a text"),
        ((1, 4), "reward", "entry 2: --success gives 4"),
        (("done", "timeout"), "reward", "--success gives a text"),
    ],
)
def test_an_outcome_on_another_scale_is_not_guessed(outcomes, success, message):
    runs = [chat_run(text, "a", reward=reward) for text, reward in zip(("one", "two"), outcomes, strict=True)]
    with pytest.raises(TabAgentError, match=message):
        extract_set(runs, options=Options(success=success))
    assert extract_set(runs, options=Options(success=f"to_string(reward) == '{outcomes[1]}'"))[1].decisions == 1


@pytest.mark.parametrize("success", [None, "reward"])
def test_a_partial_reward_is_a_failure(success):
    runs = [chat_run("one", "a", reward=1), chat_run("two", "b", reward=0.2)]
    assert extract_set(runs, options=Options(success=success))[1].skipped == {"failed runs": 1}


def test_catalogs_add_up_and_lose_no_tool(tabagent, tmp_path):
    write_lines(tmp_path / "log", RUNS)
    write_json(tmp_path / "a", TOOLS[:3])
    write_json(tmp_path / "b", TOOLS[2:])
    write_json(tmp_path / "other", [{"name": "track", "description": "Follow an athlete."}])
    write_json(tmp_path / "page", {"result": {"tools": FLAT_TOOLS, "nextCursor": "2"}})
    command = ("extract", "log", "--out", "set", "--catalog", "a", "--catalog")
    assert "among 4 candidates" in tabagent(*command, "b").stdout
    assert "a and other: two different tools are named 'track'" in tabagent(*command, "other", status=2).stderr
    assert "page: the listing is incomplete" in tabagent(*command, "page", status=2).stderr


def test_two_tools_of_one_name_in_the_logs_are_reported():
    tools = [{"name": "track", "description": text} for text in ("A parcel.", "An athlete.")]
    notes = extract_set([chat_run("Where is it?", "track", tools=tools)])[1].notes
    assert any("several ways" in note and "track" in note for note in notes)


def test_a_search_of_the_filter_is_no_choice():
    run = chat_run("Where is it?", "find_tools", "track")
    run["messages"][1]["tool_calls"][0]["function"]["arguments"] = '{"query": "parcels"}'
    (decision,) = extract_set([run])[0].decisions
    assert (decision.chosen, decision.history, decision.context["last_result"]) == (("track",), (), "")


def requests_kept(records, **options):
    return [each.context["request"] for each in extract_set(records, "task-tools", Options(**options))[0].decisions]


def judged_runs(key, failure, success):
    return [chat_run("Lose my parcel", "track") | {key: failure}, chat_run("Refund me", "refund") | {key: success}]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda runs: [{"id": at, "data": run} for at, run in enumerate(runs)],
        lambda runs: [{f"run {at}": run for at, run in enumerate(runs)}],
        lambda runs: [
            {**message, "session_id": at, "success": run["success"]}
            for at, run in enumerate(runs)
            for message in run["messages"]
        ],
    ],
    ids=["in a wrapper", "under its id", "on each line"],
)
def test_a_runs_outcome_counts_wherever_the_run_stands(wrap):
    assert requests_kept(wrap(judged_runs("success", False, True))) == ["Refund me"]


def langfuse_traces(*scores):
    return [
        {
            "id": at,
            "input": run["messages"][0]["content"],
            "observations": [{"id": "o", "type": "TOOL", "name": "track"}],
            "scores": [{"name": "Task success", "value": score}],
        }
        for at, (run, score) in enumerate(zip(judged_runs("", 0, 0), scores, strict=True))
    ]


@pytest.mark.parametrize(
    "records",
    [
        judged_runs("reward", 0, 5),
        judged_runs("Task Success", "0", "5"),
        judged_runs("resolved", "failed", "done"),
        langfuse_traces(0, 5),
        [
            {"id": at, "run_type": "chain", "inputs": {"input": text}, "feedback_stats": {"correctness": {"avg": at}}}
            | {"child_runs": [{"run_type": "tool", "name": "track"}]}
            for at, text in ((0, "Lose my parcel"), (5, "Refund me"))
        ],
        [
            {"info": {"assessments": [{"assessment_name": "correct", "feedback": {"value": at}}]}}
            | {"data": {"spans": [{"name": "track", "attributes": {"mlflow.spanType": "TOOL"}}, {"attributes": root}]}}
            for at, root in ((0, {"input.value": "Lose my parcel"}), (5, {"input.value": "Refund me"}))
        ],
        [{"text": text, "label": "a", "Reward": at} for at, text in ((0, "Lose my parcel"), (5, "Refund me"))],
    ],
    ids=["number", "text under a key with a space", "word", "Langfuse", "LangSmith", "MLflow", "table"],
)
def test_the_rule_that_a_refusal_suggests_works(records):
    with pytest.raises(TabAgentError, match="--success") as refusal:
        requests_kept(records)
    (rule,) = shlex.split(re.search("as in --success (.*), or", str(refusal.value))[1])
    assert requests_kept(records, success=rule) == ["Refund me"]


@pytest.mark.parametrize("rule", ['status != "failed"', "status != failed", "Status != 'failed'"])
def test_a_rule_that_holds_only_because_its_field_is_missing_is_refused(rule):
    runs = judged_runs("status", "failed", None)
    with pytest.raises(TabAgentError, match="a field that no record has"):
        requests_kept(runs, success=rule)
    assert requests_kept(runs, success="status != 'failed' && error == null") == ["Refund me"]


@pytest.mark.parametrize(
    ("catalog", "message"),
    [
        ([*FLAT_TOOLS, {"name": "track", "description": "Another server's."}], "two different tools are named 'track'"),
        ({"tools": FLAT_TOOLS, "nextCursor": "2"}, "incomplete"),
        ([*FLAT_TOOLS, {"Name": "book", "description": "Books."}], "tool 5 has no 'name'"),
    ],
)
def test_a_catalog_in_memory_loses_no_tool(catalog, message):
    with pytest.raises(TabAgentError, match=message):
        requests_kept(RUNS, catalog=catalog)


def test_two_runs_that_define_one_name_differently_are_reported():
    runs = [
        chat_run(f"Find it on the {place}", "search", tools=[{"name": "search", "description": f"Search the {place}."}])
        for place in ("web", "disk")
    ]
    decision_set, summary = extract_set(runs)
    assert decision_set.candidates[0].description == "Search the disk."
    assert any("in several ways" in note and "search" in note for note in summary.notes)
