import sys
import threading

import pytest

from tabagent_cli.base import llm
from tabagent_cli.base.errors import NotAvailable, TabAgentError
from tabagent_cli.base.llm import Budget, LlmClient, LlmSettings
from tabagent_cli.base.reading import validate
from tests.scripted_llm import Answer, completion, last_message, serving

KEY = "made-up-key-123"
JUNK = [Answer("<html>Welcome</html>"), Answer('{"choices": []}'), Answer('{"choices": [{"mess'), Answer("null")]
DOLLAR_A_TOKEN = {"input_price": 0, "output_price": 1e6, "max_reply_tokens": 20}


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("TABAGENT_CACHE", str(tmp_path))
    monkeypatch.setenv("TEST_KEY", KEY)
    with serving() as server:
        yield server


def ask(server, *texts, budget=None, **settings):
    client = LlmClient(server.settings(**settings), budget or Budget())
    return [reply.text for reply in client.ask([[{"role": "user", "content": text}] for text in texts])]


def test_requests_overlap_and_replies_keep_their_order(server):
    together = threading.Barrier(3, timeout=10)

    def respond(request):
        together.wait()
        return completion(last_message(request))

    server.respond = respond
    assert ask(server, *"abcdef", concurrency=3, retries=0) == list("abcdef")


def test_a_question_is_sent_once_for_each_model(server):
    assert ask(server, "a", "a", "b") == ["a", "a", "b"]
    assert ask(server, "b", "a", spend_cap=0) == ["b", "a"]
    assert len(server.requests) == 2
    ask(server, "a", model="another")
    assert len(server.requests) == 3


def test_a_damaged_cache_file_is_fetched_again(server, tmp_path):
    ask(server, "a")
    (stored,) = (tmp_path / "llm").iterdir()
    stored.write_text('{"text": "b')
    assert ask(server, "a") == ask(server, "a") == ["a"]
    assert len(server.requests) == 2


def test_a_cache_that_cannot_be_written_is_named(server, tmp_path):
    (tmp_path / "llm").touch()
    with pytest.raises(TabAgentError, match="llm: cannot cache"):
        ask(server, "a")


@pytest.mark.parametrize(
    "fault", [Answer("{}", 429), Answer("busy", 503), completion("wrong")._replace(broken_off=True), *JUNK]
)
def test_a_passing_fault_is_retried(server, fault):
    server.script = [fault]
    assert ask(server, "a") == ["a"]
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("fault", "message", "attempts"),
    [
        (Answer("slow down", 429), "HTTP 429: slow down", 3),
        (Answer("no such\x1b model", 404), r"HTTP 404: no such\\x1b model", 1),
        (Answer("", 307, (("location", "/elsewhere"),)), "HTTP 307", 1),
        (JUNK[0], "not a chat completion", 3),
        (completion(None, "length"), "llm.max_reply_tokens", 1),
    ],
)
def test_a_lasting_fault_stops_the_batch_and_keeps_earlier_replies(server, fault, message, attempts):
    server.script = [completion("a"), *[fault] * attempts]
    with pytest.raises(NotAvailable, match=message):
        ask(server, *"abcd", retries=2, concurrency=1)
    assert len(server.requests) == 1 + attempts
    assert ask(server, *"abcd") == list("abcd")
    assert len(server.requests) == 4 + attempts


def test_a_server_that_has_stopped_is_named(server):
    server.shutdown()
    server.server_close()
    with pytest.raises(NotAvailable, match=f"{server.url} cannot be reached"):
        ask(server, "a", retries=0)


def test_a_silent_server_times_out(server):
    server.shutdown()
    with pytest.raises(NotAvailable, match=r"llm\.timeout"):
        ask(server, "a", retries=0, timeout=0.1)


def test_the_cap_holds_across_threads_and_clients(server):
    budget = Budget()
    ask(server, "first", budget=budget, spend_cap=55, **DOLLAR_A_TOKEN)
    with pytest.raises(NotAvailable, match=r"llm\.spend_cap"):
        ask(server, *"abcdefgh", budget=budget, spend_cap=55, **DOLLAR_A_TOKEN)
    # Each reply costs 10 and might have cost 20, so after 40 no other is safe.
    assert (budget.spent, len(server.requests)) == (40, 4)


def test_what_reports_no_usage_is_charged_in_full_and_a_refusal_not_at_all(server):
    server.script = [Answer("{}", 429), JUNK[0], completion("a", usage=None)]
    ask(server, "a", budget=(budget := Budget()), spend_cap=100, **DOLLAR_A_TOKEN)
    assert budget.spent == 40


def test_a_request_that_times_out_counts_towards_the_cap(server):
    server.shutdown()
    with pytest.raises(NotAvailable, match=r"llm\.spend_cap"):
        ask(server, "a", budget=(budget := Budget()), timeout=0.1, spend_cap=55, **DOLLAR_A_TOKEN)
    assert budget.spent == 40


def test_a_retry_waits_as_long_as_the_endpoint_asks_or_else_longer_each_time(server, monkeypatch):
    monkeypatch.setattr(llm, "FIRST_PAUSE_SECONDS", 0.5)
    monkeypatch.setattr(llm, "sleep", (pauses := []).append)
    server.script = [Answer("{}", 503), Answer("{}", 503), Answer("{}", 429, (("retry-after", "7"),))]
    assert (ask(server, "a"), pauses) == (["a"], [0.5, 1, 7])


def test_parameters_can_suit_the_endpoint(server):
    ask(server, "a")
    ask(server, "a", temperature=None, limit_parameter="max_tokens")
    sent = [{key: value for key, value in request.items() if key != "messages"} for request in server.requests]
    assert sent == [
        {"model": "scripted", "temperature": 0, "max_completion_tokens": 256},
        {"model": "scripted", "max_tokens": 256},
    ]


def test_the_key_reaches_the_server_and_nothing_else(server, tmp_path):
    server.script = [completion(f"you sent {KEY}"), Answer(f"bad {KEY}", 400), Answer(f"bad {KEY[:9]}***", 401)]
    ask(server, "a", api_key_variable="TEST_KEY")
    assert server.headers[0]["authorization"] == f"Bearer {KEY}"
    (stored,) = (tmp_path / "llm").iterdir()
    assert KEY not in stored.read_text()
    for status in (400, 401):
        with pytest.raises(NotAvailable, match=f"HTTP {status}") as caught:
            ask(server, "b", api_key_variable="TEST_KEY")
        assert KEY[:9] not in str(caught.value)


def test_openai_variables_neither_pick_an_endpoint_nor_lend_a_key(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    for variable in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(variable, KEY)
    with pytest.raises(NotAvailable, match=r"--set llm\.base_url"):
        ask(server, "a", base_url=None)
    ask(server, "a")
    assert [KEY in str(headers) for headers in server.headers] == [False]


@pytest.mark.parametrize("value", ["", "two\nlines", "clé"])
def test_an_unusable_key_is_not_sent(server, monkeypatch, value):
    monkeypatch.setenv("TEST_KEY", value)
    with pytest.raises(NotAvailable, match="set the environment variable TEST_KEY"):
        ask(server, "a", api_key_variable="TEST_KEY")
    assert not server.requests


def test_a_missing_extra_is_named(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(NotAvailable, match=r"pip install '\.\[llm\]'"):
        ask(server, "a")


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("base_url", "localhost:8000"),
        ("base_url", "http://localhost:port/v1"),
        ("base_url", f"http://me:{KEY}@localhost/v1"),
        ("base_url", f"http://localhost/v1?key={KEY}"),
        ("api_key_variable", KEY),
    ],
)
def test_settings_refuse_bad_addresses_and_secrets(key, value):
    with pytest.raises(TabAgentError, match=f"config: {key}: ") as caught:
        validate(LlmSettings, {key: value}, "config")
    assert KEY not in str(caught.value)
