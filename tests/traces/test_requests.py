"""What the filter and the proxy read in a request: its tools and its system prompt."""

from tabagent_cli.traces.formats.message_list import transcript_of
from tabagent_cli.traces.tools import definitions_in
from tests.log_files import SCHEMA


def test_definitions_keep_their_place_their_schema_and_who_runs_them():
    function = {"type": "function", "name": "search", "parameters": SCHEMA}
    tools = [
        {"type": "web_search"},
        {"type": "namespace", "name": "crm", "tools": [function, {**function, "name": "merge", "defer_loading": True}]},
        {"type": "bash_20250124", "name": "bash"},
        {"type": "custom", "name": "track", "input_schema": SCHEMA},
        {"type": "custom", "name": "patch"},
    ]
    assert [(one.name, one.place, one.schema, one.is_function, one.deferred) for one in definitions_in(tools)] == [
        ("", (0,), None, False, False),
        ("crm.search", (1, 0), SCHEMA, True, False),
        ("crm.merge", (1, 1), SCHEMA, True, True),
        ("bash", (2,), None, False, False),
        ("track", (3,), SCHEMA, True, False),
        ("patch", (4,), None, False, False),
    ]


def test_the_system_prompt_is_what_opens_the_conversation():
    said = [("developer", "Be brief."), ("user", "Hi"), ("system", "It is late.")]
    body = {"instructions": "Help.", "input": [{"role": role, "content": text} for role, text in said]}
    assert transcript_of(body).run(body).system == "Help.\nBe brief."
