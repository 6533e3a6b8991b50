import pytest
from pydantic import BaseModel

from tabagent_cli.base.errors import NotAvailable
from tabagent_cli.base.llm import Budget, LlmClient, Unusable
from tests.scripted_llm import CUT_REPLY, INVALID_JSON, completion, json_reply, last_message, serving, with_faults


class Count(BaseModel):
    letters: int


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("TABAGENT_CACHE", str(tmp_path))
    with serving() as server:
        server.respond = lambda request: json_reply({"letters": len(last_message(request))})
        yield server


def client(server, **settings):
    return LlmClient(server.settings(**settings), Budget())


def asking(text):
    return [{"role": "user", "content": text}]


def test_every_question_survives_a_429_a_cut_reply_and_invalid_json_and_a_rerun_is_free(server):
    server.respond = with_faults(server.respond)
    questions = [asking("x" * length) for length in range(1, 6)]
    for cap in (5, 0):
        assert client(server, spend_cap=cap).structured_many(Count, questions) == [
            Count(letters=length) for length in range(1, 6)
        ]
        assert len(server.requests) == 5 * 4


def test_a_cut_reply_gets_twice_the_room_and_a_wrong_one_is_told_its_fault(server):
    server.script = [CUT_REPLY, json_reply({"letters": "many"}), json_reply({"letters": 3})]
    assert client(server).structured(Count, asking("abc"), tokens=300).letters == 3
    assert [request["max_completion_tokens"] for request in server.requests] == [300, 600, 600]
    assert "letters: Input should be a valid integer" in last_message(server.requests[-1])


def test_one_unusable_answer_spoils_no_other(server):
    counting = server.respond
    server.respond = lambda request: INVALID_JSON if request["messages"][1]["content"] == "bad" else counting(request)
    answers = client(server).structured_many(Count, [asking("bad"), asking("fine")])
    assert answers == [Unusable("is not valid JSON"), Count(letters=4)]
    with pytest.raises(NotAvailable, match="no usable reply in 3 attempts; the last one is not valid JSON"):
        client(server).structured(Count, asking("bad"))


@pytest.mark.parametrize("text", ['```json\n{"letters": 1}\n```', '<think>{maybe}</think> Here: {"letters": 1}'])
def test_an_endpoint_without_structured_output_gets_the_schema_in_the_prompt(server, text):
    server.script = [completion(text)]
    assert client(server, response_format="none").structured(Count, asking("a")).letters == 1
    (request,) = server.requests
    assert "response_format" not in request
    assert '"letters"' in request["messages"][0]["content"]


def test_a_quote_is_the_request_and_sends_nothing(server):
    before = client(server).quote(Count, asking("a"))
    assert not server.requests
    client(server).structured(Count, asking("a"))
    assert server.requests == [before.request]
    assert (before.cached, client(server).quote(Count, asking("a")).cached) == (False, True)
