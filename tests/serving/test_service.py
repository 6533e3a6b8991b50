import asyncio
import codecs
import http.client
import json
import re
import socket
import threading
from dataclasses import asdict
from functools import partial

import httpx
import jsonschema
import pytest
import uvicorn
from hypothesis import given, settings
from hypothesis import strategies as st
from prometheus_client import REGISTRY

import tabagent_cli
from tabagent_cli.schema.card import Card, Feature
from tabagent_cli.serving import listening
from tabagent_cli.serving.bodies import Request
from tabagent_cli.serving.live_head import LiveHead
from tabagent_cli.serving.service import DRIFT_WINDOW, Drift, Service, fields_read
from tests.running_service import PATIENCE, running
from tests.set_files import TOOLS, travel_decisions, write_folder

SINGLE, BATCH = "/v1/decide", "/v1/decide/batch"
TRANSLATE = {"id": "t17", "description": "Translate a document into another language."}
REQUESTS = [
    {"context": "will it rain in Oslo"},
    {"context": {"request": "fly me to Lima", "tier": 2}, "history": ["sign_in", "unknown"], "k": 50},
    {"context": "find a bed in Perth", "candidates": ["find_food", "book_hotel"], "k": 1},
    {"context": "translate this document into French", "candidates": [*TOOLS, TRANSLATE, "play_music"], "k": 2},
    {"context": "forecast for Kyoto " * 1000, "history": None, "candidates": None, "k": None},
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("service")
    tabagent_cli.train(write_folder(root / "set", travel_decisions())).save(root / "head")
    return root / "head"


@pytest.fixture(scope="module")
def service(folder):
    with running(folder, "--workers", "1", "--log-requests") as started:
        yield started


def test_it_answers_as_the_library_does_singly_and_in_a_batch(service, folder):
    head = tabagent_cli.load(folder)
    batch = service.client.post(BATCH, json={"requests": REQUESTS}).json()["answers"]
    for request, batched in zip(REQUESTS, batch, strict=True):
        expected = head.decide(**request)
        for reply in (service.decide(**request), batched):
            assert (reply["ids"], reply["defer"]) == (expected.ids, expected.defer)
            assert reply["probabilities"] == pytest.approx(expected.probabilities, abs=1e-4)
    assert (batch[0]["ids"], batch[0]["reason"]) == (["get_weather"], None)
    assert (batch[3]["ids"][0], batch[3]["reason"]) == ("t17", "unfamiliar")
    assert service.client.post(BATCH, json={"requests": []}).json() == {"answers": []}


def test_it_explains_on_request_and_describes_its_head(service, folder):
    reply = service.decide(context="I need a room in Oslo", explain=True)
    assert reply["explanation"] == asdict(tabagent_cli.load(folder).explain("I need a room in Oslo"))
    about = service.client.get("/v1/head").json()
    assert (about["kind"], about["candidates"], about["quality"]["decisions"]) == ("ranking", sorted(TOOLS), 120)
    assert about["head"] == reply["head"] == service.client.get("/readyz").json()["head"]


def test_a_body_saved_on_windows_or_sent_in_chunks_gives_the_same_answer(service):
    body = json.dumps(REQUESTS[0], indent=1).replace("\n", "\r\n").encode()
    for content in (codecs.BOM_UTF8 + body, iter([body[:9], body[9:]])):
        assert service.client.post(SINGLE, content=content).json() == service.decide(**REQUESTS[0])


def nested(levels):
    return b'{"context": {"request": ' + b"[" * (levels - 2) + b"]" * (levels - 2) + b"}}"


REFUSALS = [
    (SINGLE, b'{"context": ', 400, "line 1, column 13: not valid JSON"),
    (SINGLE, b'{"context": "\xff"}', 400, "not UTF-8 text"),
    (SINGLE, b"[]", 422, "expected an object"),
    (SINGLE, {}, 422, "context: Field required"),
    (SINGLE, {"context": 5}, 422, "context: expected a text or an object"),
    (SINGLE, {"context": "x", "candidates": ["a", {"name": "b"}]}, 422, "candidates.1: expected an id"),
    (SINGLE, {"context": "x", "candidate": []}, 422, "did you mean 'candidates'"),
    (SINGLE, {"context": "x", "why": True}, 422, "candidates, k, explain"),
    (SINGLE, {"context": {"reqest": "x"}}, 422, "none of the fields that the head reads: request"),
    (SINGLE, {"context": "x", "k": True}, 422, "k: Input should be a valid integer"),
    (SINGLE, {"context": "x", "explain": "yes"}, 422, "explain: Input should be a valid boolean"),
    (SINGLE, {"x" * 9999: 1}, 422, f"unknown key '{'x' * 64}';"),
    (SINGLE, {"context": "x", "candidates": list(map(str, range(2001)))}, 413, "limit of 2,000"),
    (SINGLE, nested(65), 422, "limit of 64 levels"),
    (SINGLE, nested(20_000), 400, "depth"),
    (SINGLE, iter([b" " * 2**20] * 3), 413, "--max-body-mb"),
    (SINGLE, {"context": {"a": "\\", "b": '"', "c": [[]] * 70_000}}, 413, "65,536 lists, objects and keys"),
    (BATCH, {"requests": [{"context": "x", "candidates": [f"{n:03}" * 300]} for n in range(256)]}, 413, "200,000"),
    (BATCH, {"context": "x"}, 422, "requests: Field required"),
    (BATCH, {"requests": ["x"] * 257}, 413, "--max-batch"),
    (BATCH, {"requests": ["x", {"context": "x", "k": 0}]}, 422, "requests.1.k: Input should be greater"),
    ("/v1/decid", {}, 404, "/docs"),
    ("/metrics", {}, 405, "/docs"),
]


@pytest.mark.parametrize(("path", "body", "status", "message"), REFUSALS, ids=range(len(REFUSALS)))
def test_a_bad_request_is_told_why(service, path, body, status, message):
    response = service.client.post(path, content=json.dumps(body) if isinstance(body, dict) else body)
    assert response.status_code == status
    assert message in response.json()["error"]["message"]


@pytest.mark.parametrize("context", [{}, "", {"request": "rain", "reqest": "x"}])
def test_an_empty_context_or_a_further_field_is_answered(service, context):
    assert service.decide(context=context)["ids"]


@pytest.mark.parametrize(
    ("source", "fields"),
    [("context.user.tier", ["request", "user"]), ("@", []), ("context", []), ('context."a b"', [])],
)
def test_no_field_is_required_of_a_context_that_a_card_may_read_whole(source, fields):
    feature = Feature(name="f", family="state", type="text", operator="text", source=source)
    assert fields_read(Card(features=[feature])) == fields


def test_a_request_at_a_limit_is_answered(service):
    assert service.client.post(SINGLE, content=nested(64)).status_code == 200
    assert service.client.post(SINGLE, content=b'{"context": "[{"}'.ljust(2 * 2**20)).status_code == 200
    assert service.decide(context='{"a": ["\\"]}' * 70_000)["ids"]
    assert len(service.client.post(BATCH, json={"requests": ["[{"] * 256}).json()["answers"]) == 256


def test_a_body_declared_too_large_is_refused_before_it_is_sent(service):
    connection = http.client.HTTPConnection("127.0.0.1", service.client.base_url.port, timeout=PATIENCE)
    connection.request("POST", SINGLE, headers={"Content-Length": 2**40})
    assert connection.getresponse().status == 413
    connection.close()


def test_headers_that_do_not_end_are_cut_off(service):
    assert service.client.get("/healthz", headers={"Cookie": "x" * 60_000}).status_code == 200
    with socket.create_connection(("127.0.0.1", service.client.base_url.port), PATIENCE) as caller:
        caller.sendall(b"GET /healthz HTTP/1.1\r\nCookie: ".ljust(2**16 + 1, b"x"))
        assert b"headers are larger than the limit" in caller.makefile("rb").read()


WHOLE = b"GET / HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n"


@pytest.mark.parametrize("parts", [[], [WHOLE[:9]], [WHOLE, b"\r\n"], [WHOLE, WHOLE[:9]]])
def test_a_connection_without_whole_headers_is_closed_but_a_slow_reply_is_not(monkeypatch, parts):
    async def slow_app(scope, receive, send):
        await asyncio.sleep(0.4)
        await send({"type": "http.response.start", "status": 204})
        await send({"type": "http.response.body"})

    async def scenario():
        config = uvicorn.Config(slow_app, log_config=None, timeout_keep_alive=2 * PATIENCE)
        protocol = partial(listening.BoundedHeaders, config, uvicorn.server.ServerState(), {})
        async with await asyncio.get_running_loop().create_server(protocol, "127.0.0.1", 0) as server:
            reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            for part in parts:
                writer.write(part)
                if part == WHOLE:
                    assert b"204" in await reader.readuntil(b"\r\n\r\n")
            assert await asyncio.wait_for(reader.read(), PATIENCE) == b""
            writer.close()

    monkeypatch.setattr(listening, "HEADER_SECONDS", 0.3)
    asyncio.run(scenario())


TEXTS = st.text(st.characters(), max_size=12) | st.sampled_from([*TOOLS, "fly me to Lima"])
VALUES = st.recursive(
    TEXTS | st.none() | st.booleans() | st.integers() | st.floats(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["request", "id", "description"]), inner)
    ),
    max_leaves=5,
)
BODIES = st.fixed_dictionaries(
    {"context": TEXTS | VALUES},
    optional={
        "history": st.lists(TEXTS) | VALUES,
        "candidates": st.lists(TEXTS | st.fixed_dictionaries({"id": TEXTS, "description": VALUES})) | VALUES,
        "k": st.integers(1) | VALUES,
        "explain": st.booleans(),
    },
)


@pytest.fixture(scope="module")
def conforms(service):
    document = service.client.get("/openapi.json").json()

    def check(path, response):
        described = document["paths"][path]["post"]["responses"][{2: "200", 4: "4XX"}[response.status_code // 100]]
        schema = described["content"]["application/json"]["schema"] | {"components": document["components"]}
        jsonschema.Draft202012Validator(schema).validate(response.json())

    return check


@settings(max_examples=200)
@given(BODIES | VALUES, st.integers(0, 60), st.binary(max_size=2))
def test_any_body_gets_an_answer_or_a_4xx_as_the_openapi_document_has_them(service, conforms, body, place, noise):
    text = json.dumps(body).encode()
    damaged = text[:place] + noise + text[place + 1 :]
    for path, content in ((SINGLE, text), (SINGLE, damaged), (BATCH, b'{"requests": ["hi", %b]}' % text)):
        conforms(path, service.client.post(path, content=content))


def test_the_docs_page_has_every_call_and_field_and_loads_nothing(service):
    page = service.client.get("/docs").text
    assert all(word in page for word in (BATCH, "/readyz", "candidates", "probabilities", "timeout"))
    assert not re.search("<script|<link|src=|https?:", page)


def test_no_request_text_reaches_the_log_or_the_metrics(service):
    private = 'hunter2"} 1\n'
    before = service.metric("tabagent_decisions_total", outcome="unfamiliar"), len(service.events("request_answered"))
    service.decide(context=private, history=[private], candidates=[private])
    service.client.post(SINGLE, json={private: private})
    service.client.post(SINGLE, content=private)
    service.client.get("/hunter2?hunter2", headers={"Host": "localhost", "User-Agent": "hunter2"})
    after = service.metric("tabagent_decisions_total", outcome="unfamiliar"), len(service.events("request_answered"))
    assert after == (before[0] + 1, before[1] + 1)
    assert "hunter2" not in service.log.read_text() + service.client.get("/metrics").text


def test_drift_starts_with_strange_requests_and_ends_with_familiar_ones(service):
    def send(request):
        for _ in range(2):
            service.client.post(BATCH, json={"requests": [request] * DRIFT_WINDOW}).raise_for_status()
        signals = ("unfamiliar", "new_candidates", "new_history")
        return [
            service.metric("tabagent_drifting"),
            *(service.metric("tabagent_recent_share", signal=s) for s in signals),
        ]

    assert send({"context": "prove that every field is a ring", "candidates": ["prove"], "history": ["?"]}) == [1] * 4
    assert send({"context": "will it rain in Oslo", "history": ["sign_in"]}) == [0] * 4
    assert len(service.events("drift_started")) == len(service.events("drift_ended")) > 0


def test_drift_is_measured_from_the_share_that_the_head_was_set_to_call_unfamiliar(tmp_path):
    drift = Drift(tabagent_cli.train(write_folder(tmp_path, travel_decisions(20)), unfamiliar=0.3))
    assert REGISTRY.get_sample_value("tabagent_training_share", {"signal": "unfamiliar"}) == 0.3
    for share, drifting in ((0.35, 0), (0.6, 1)):
        for number in range(DRIFT_WINDOW):
            reason = "unfamiliar" if number < share * DRIFT_WINDOW else None
            drift.observe(Request(context="x"), 0, {"reason": reason, "defer": bool(reason)})
        assert REGISTRY.get_sample_value("tabagent_drifting") == drifting


@pytest.mark.parametrize(
    "headers", [{"Host": "rebound.example"}, {"Origin": "https://page.example"}, {"Sec-Fetch-Site": "cross-site"}]
)
def test_without_a_token_a_web_page_cannot_call_it(service, headers):
    assert service.client.post(SINGLE, json=REQUESTS[0], headers=headers).status_code == 403


def in_process(folder, decide, budget, scenario):
    """No request makes the real head hang or fail on cue, so `decide` is put around the head's own."""
    live = LiveHead(folder)
    live.close()
    live.head.decide = lambda own=live.head.decide, **arguments: decide(own, arguments)
    transport = httpx.ASGITransport(Service(live, budget, 2**20, 9, False))
    return asyncio.run(scenario(httpx.AsyncClient(transport=transport, base_url="http://localhost")))


LONG = "fly me to Lima " * 1000


def test_a_slow_request_holds_up_no_other(folder):
    begun, released = threading.Event(), threading.Event()

    def decide(own, arguments):
        if arguments["context"] == LONG:
            begun.set()
            assert released.wait(PATIENCE)
        return own(**arguments)

    async def scenario(client):
        slow = asyncio.create_task(client.post(SINGLE, json={"context": LONG}))
        await asyncio.to_thread(begun.wait)
        others = [await client.post(SINGLE, json=request) for request in REQUESTS] + [await client.get("/healthz")]
        assert ({response.status_code for response in others}, slow.done()) == ({200}, False)
        released.set()
        assert "book_flight" in (await slow).json()["ids"]

    in_process(folder, decide, PATIENCE, scenario)


def test_an_overrun_defers_without_waiting_for_the_head_and_hides_no_candidate(folder):
    released = threading.Event()

    async def scenario(client):
        offer = ["new", "find_food", "sign_in"]
        bodies = {"context": LONG}, {"context": LONG, "candidates": offer, "k": 2}
        return [(await client.post(SINGLE, json=body)).json() for body in bodies]

    whole, best = in_process(folder, lambda own, given: released.wait(PATIENCE) and own(**given), 0.01, scenario)
    released.set()
    assert (whole["defer"], whole["reason"], sorted(whole["ids"])) == (True, "timeout", sorted(TOOLS))
    assert (best["ids"], best["probabilities"]) == (["sign_in", "find_food"], pytest.approx([0.4, 0.2], abs=0.02))


def test_a_failure_of_the_head_is_a_500_that_logs_no_request_text(folder, capfd):
    def scenario(client):
        return client.post(SINGLE, json={"context": "hunter2"})

    assert in_process(folder, lambda own, given: {}[given["context"]], PATIENCE, scenario).status_code == 500
    log = capfd.readouterr().err
    assert "KeyError" in log
    assert "hunter2" not in log
