import gzip
import json
import socket
import threading
from http.client import IncompleteRead

import openai
import pytest
import zstandard

from tests.proxied import APIS, CHAT, KEY, MESSAGES, NAMES, body_for, running_proxy
from tests.running_service import until
from tests.scripted_upstream import Reply, ScriptedUpstream


@pytest.mark.parametrize("api", APIS)
def test_a_stream_arrives_as_it_is_sent(proxy, upstream, api):
    hold = threading.Event()
    upstream.play([Reply("Sunny.", hold=hold)])
    connection = proxy.connect()
    connection.request("POST", api, json.dumps(body_for(api, stream=True)))
    reply = connection.getresponse()
    assert b"data: " in reply.read1()
    hold.set()
    assert b"ny." in reply.read()
    connection.close()


@pytest.mark.parametrize("gzipped", [False, True])
@pytest.mark.parametrize(("more", "accepted"), [({}, "identity"), ({"tools": None}, "gzip")])
def test_a_reply_keeps_its_bytes(proxy, upstream, gzipped, more, accepted):
    raw = b": ping\r\n\r\ndata: \xff not JSON\r\n\r\n"
    upstream.play([Reply(raw=raw, gzipped=gzipped, headers={"Content-Type": "text/event-stream"})])
    reply = proxy.send(CHAT, body_for(CHAT, stream=True, **more), {"Accept-Encoding": "br, gzip"})
    assert (gzip.decompress(reply.body) if reply.headers["Content-Encoding"] == "gzip" else reply.body) == raw
    assert upstream.requests[0].headers["Accept-Encoding"] == accepted


@pytest.mark.parametrize("stream", [False, True])
def test_the_upstream_is_closed_when_the_client_leaves(proxy, upstream, stream):
    upstream.play([Reply("Never.", hold=threading.Event())])
    connection = proxy.connect()
    connection.request("POST", CHAT, json.dumps(body_for(CHAT, stream=stream)))
    until(lambda: upstream.requests)
    connection.close()
    assert upstream.requests[0].abandoned.wait(60)


def test_a_stream_that_breaks_off_does_not_look_whole(proxy, upstream):
    upstream.play([Reply("Half", cut=True)])
    with pytest.raises(IncompleteRead):
        proxy.send(CHAT, body_for(CHAT, stream=True))


@pytest.mark.parametrize("status", [400, 401, 429, 500, 529])
def test_errors_come_back_as_they_are(proxy, upstream, status):
    upstream.play([Reply("Slow down.", status=status, headers={"Retry-After": "7", "X-Request-Id": "r1"})] * 2)
    with pytest.raises(openai.APIStatusError, match="Slow down") as caught:
        proxy.openai.chat.completions.create(**body_for(CHAT))
    reply = caught.value.response
    assert (reply.status_code, reply.headers["Retry-After"], caught.value.request_id) == (status, "7", "r1")
    assert (len(reply.headers.get_list("Date")), len(upstream.requests)) == (1, 2 if status == 400 else 1)


def test_credentials_go_on_and_hop_by_hop_headers_do_not(proxy, upstream):
    upstream.play([Reply(headers={"Set-Cookie": "caller=first"})])
    sent = {"X-Api-Key": KEY, "Authorization": f"Bearer {KEY}", "Anthropic-Beta": "b", "Anthropic-Version": "v"}
    hops = {"Connection": "X-Hop", "X-Hop": "1", "Keep-Alive": "5", "X-Tabagent-Token": "ours"}
    for _ in range(2):
        proxy.send(MESSAGES, body_for(MESSAGES), sent | hops)
    got = upstream.requests[1].headers
    assert {name: got[name] for name in sent} == sent
    assert {name.title() for name in got} - set(sent) == {"Host", "Content-Length", "Accept-Encoding"}
    assert got["Host"] == upstream.url.removeprefix("http://")


@pytest.mark.parametrize("method", ["GET", "HEAD", "POST", "PUT", "DELETE"])
def test_other_paths_pass_through(proxy, upstream, method):
    path, body = "/v1/files/a%2Fb?after=%20x&y=a+b", b"\x00" * 2**20 if method[0] == "P" else None
    assert proxy.send(path, body, method=method).status == 200
    (request,) = upstream.requests
    assert (request.method, request.path, request.raw) == (method, path, body or b"")


def test_the_base_url_works_with_or_without_v1(proxy, upstream):
    proxy.send("/chat/completions", body_for(CHAT))
    proxy.send(CHAT + "?api-version=1", iter([json.dumps(body_for(CHAT)).encode()]))
    assert [request.path for request in upstream.requests] == [CHAT, CHAT + "?api-version=1"]
    assert upstream.requests[0].tools == upstream.requests[1].tools != NAMES


@pytest.mark.parametrize(("encoding", "pack"), [("gzip", gzip.compress), ("zstd", zstandard.compress)])
def test_a_compressed_request_is_filtered_and_a_bomb_is_not_unpacked(proxy, upstream, encoding, pack):
    bodies = [
        pack(json.dumps(body_for(CHAT, **more)).encode()) for more in ({}, {"tools": None}, {"user": "x" * 2**25})
    ]
    bodies.append(bodies[0][:-9])
    replies = [proxy.send(CHAT, body, {"Content-Encoding": encoding}) for body in bodies]
    assert [reply.headers["X-Tabagent-Reason"] for reply in replies] == [
        "trimmed",
        "few_tools",
        "too_large",
        "unreadable",
    ]
    assert len(upstream.requests[0].tools) < len(NAMES)
    assert [request.raw for request in upstream.requests[1:]] == bodies[1:]


UNREAD = {
    "empty": (b"", "unreadable"),
    "cut short": (b'{"tools": [', "unreadable"),
    "a list": (b"[1]", "unreadable"),
    "not text": (b"\xff\xfe\xfd", "unreadable"),
    "deep": (b'{"tools":' + b"[" * 500_000 + b"]" * 500_000 + b"}", "unreadable"),
    "huge": (None, "too_large"),
}


@pytest.mark.parametrize("case", UNREAD)
def test_what_cannot_be_read_passes_through(proxy, upstream, case):
    raw, reason = UNREAD[case]
    raw = json.dumps(body_for(CHAT, user="x" * 2**25)).encode() if raw is None else raw
    assert proxy.send(CHAT, raw).headers["X-Tabagent-Reason"] == reason
    assert upstream.requests[0].raw == raw


def test_no_request_reaches_another_host(proxy, upstream):
    with ScriptedUpstream() as other:
        host = other.url.removeprefix("http://")
        for path in (f"//{host}/x", f"/@{host}/x", f"{other.url}/x", f"/{other.url}/x", f"/\\{host}"):
            assert proxy.send(path, headers={"Host": "localhost", "X-Forwarded-Host": host}).status == 200
        assert len(upstream.requests) == 5
        for path in ("/v1/../admin", "/%2e%2e/admin", "/v1/..%2fadmin", "/..;/admin", "*"):
            assert proxy.send(path, method="OPTIONS").status == 400
        upstream.play([Reply(status=307, headers={"Location": other.url + CHAT})])
        reply = proxy.send(CHAT, body_for(CHAT))
        assert (reply.status, reply.headers["Location"], other.requests) == (307, other.url + CHAT, [])


def test_a_web_page_cannot_use_the_proxy(proxy, upstream):
    assert proxy.send(CHAT, body_for(CHAT), {"Origin": "https://example.com"}).status == 403
    assert not upstream.requests


def test_a_token_guards_the_proxy_and_a_dead_upstream_is_a_502(tmp_path):
    token = "a-token-of-some-length"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with running_proxy(tmp_path, address, "--record", tmp_path / "runs", env={"TABAGENT_TOKEN": token}) as proxy:
            assert [proxy.send(path).status for path in ("/healthz", "/report", "/metrics", CHAT)] == [200] + [401] * 3
            with pytest.raises(openai.InternalServerError, match="no answer from its upstream"):
                proxy.openai.chat.completions.create(**body_for(CHAT), extra_headers={"X-Tabagent-Token": token})
    assert "upstream_failed" in proxy.log()
    assert KEY not in proxy.log()
    assert token not in proxy.log()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--upstream", "http://127.0.0.1:9"], "nothing to do"),
        (["--record", "runs", "--upstream", "127.0.0.1:9"], "expected the provider's base URL"),
        (["--record", "runs", "--upstream", "http://me:hunter2@127.0.0.1:9"], "leave out the user"),
        (["--record", "runs", "--upstream", "http://127.0.0.1:8787"], "the proxy's own"),
        (["--record", "file", "--upstream", "http://127.0.0.1:9", "--port", 0], "cannot make this folder"),
        (["--record", "runs", "--decision", "step:a", "--upstream", "http://127.0.0.1:9"], "and a HEAD"),
        (["no-head", "--upstream", "http://127.0.0.1:9", "--port", 0], "no-head"),
    ],
)
def test_a_wrong_start_is_refused(tabagent, tmp_path, arguments, message):
    (tmp_path / "file").touch()
    errors = tabagent("proxy", *arguments, status=2).stderr
    assert message in errors
    assert "hunter2" not in errors
