import http.client
import json
import os
import runpy
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import httpx
import psutil
import pytest

import tabagent_cli
from tabagent_cli.serving import live_head
from tests.running_service import PATIENCE, running, until
from tests.set_files import travel_decisions, write_folder

REQUEST = {"context": "fly me to Lima", "k": 6}
TOKEN = "a-token-for-the-test"
LOAD_TEST = Path(__file__).parents[2] / "scripts" / "measure" / "service.py"


@pytest.fixture(scope="module")
def heads(tmp_path_factory):
    sets = [write_folder(tmp_path_factory.mktemp("set"), travel_decisions(20, noise=noise)) for noise in (0, 0.3)]
    return list(map(tabagent_cli.train, sets))


@pytest.fixture
def folder(heads, tmp_path):
    heads[0].save(tmp_path / "head")
    return tmp_path / "head"


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_swaps_drop_no_request_and_a_bad_head_is_refused_also_by_a_restarted_worker(heads, folder):
    first, second = (head.decide(**REQUEST).probabilities for head in heads)
    stop = threading.Event()
    with running(folder, "--workers", "1") as service, ThreadPoolExecutor() as pool:

        def keep_asking():
            seen, stopped = [None], False
            while not stopped:
                stopped = stop.wait(0.02)
                if (probabilities := service.decide(**REQUEST)["probabilities"]) != seen[-1]:
                    seen.append(probabilities)
            return seen[1:]

        assert service.decide(**REQUEST)["probabilities"] == pytest.approx(first)
        asking = pool.submit(keep_asking)
        try:
            heads[1].save(folder)
            (folder / "model-card.md").write_text("Approved for use.")
            until(lambda: service.events("head_swapped"))
            (folder / "arrays.safetensors").write_bytes(b"cut short")
            until(lambda: service.events("head_refused"))
        finally:
            stop.set()
        assert asking.result() in ([pytest.approx(first), pytest.approx(second)], [pytest.approx(second)])
        assert "arrays.safetensors: is damaged" in service.events("head_refused")[0]["reason"]

        os.kill(service.events("worker_started")[0]["pid"], signal.SIGKILL)
        until(lambda: len(service.events("worker_started")) == 2)
        assert service.decide(**REQUEST)["probabilities"] == pytest.approx(second)
        assert service.metric("tabagent_head_swaps_total", result="refused") == len(service.events("head_refused")) > 1

        shutil.rmtree(folder)
        heads[0].save(folder)
        until(lambda: service.decide(**REQUEST)["probabilities"] == pytest.approx(first))


def test_a_write_during_a_load_does_not_mix_up_heads_and_versions(heads, folder, monkeypatch):
    def load_after_a_write(place):
        monkeypatch.undo()
        heads[1].save(folder)
        return tabagent_cli.load(place)

    monkeypatch.setattr(live_head, "load_head", load_after_a_write)
    raced, calm = live_head.LiveHead(folder), live_head.LiveHead(folder)
    raced.close()
    calm.close()
    assert raced.current.version == calm.current.version
    assert raced.head.decide(**REQUEST) == heads[1].decide(**REQUEST)


def test_a_head_with_good_checksums_that_gives_no_numbers_is_refused(folder):
    head = tabagent_cli.load(folder)
    head.parts.linear.weights = head.parts.linear.weights * float("nan")
    head.save(folder)
    with pytest.raises(tabagent_cli.TabAgentError, match="probabilities are not numbers"):
        live_head.LiveHead(folder)


def test_a_token_guards_all_but_health_and_sigterm_lets_a_request_finish(folder, tmp_path):
    (tmp_path / "temporary").mkdir()
    (tmp_path / "token").write_text(f"\ufeff{TOKEN}\r\n", "utf-8")
    env = {"TMPDIR": str(tmp_path / "temporary")}
    with running(folder, "--workers", 2, "--budget-ms", 0, "--token-file", tmp_path / "token", env=env) as service:
        client = service.client
        statuses = [client.get(path).status_code for path in ("/healthz", "/readyz", "/metrics", "/v1/head")]
        assert statuses == [200, 200, 401, 401]
        assert client.post("/v1/decide", json=REQUEST, headers={"Authorization": "Bearer wrong"}).status_code == 401
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        for _ in range(10):
            reply = client.post("/v1/decide", json=REQUEST, headers={"Connection": "close"}).json()
            assert (reply["defer"], reply["reason"]) == (True, "timeout")
        assert service.metric("tabagent_decisions_total", outcome="timeout") == 10

        body = json.dumps(REQUEST).encode()
        caller = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=PATIENCE)
        headers = {"Authorization": TOKEN, "Content-Length": len(body), "Expect": "100-continue"}
        caller.request("POST", "/v1/decide", headers=headers)
        assert caller.sock.recv(99).startswith(b"HTTP/1.1 100")
        workers = [event["pid"] for event in service.events("worker_started")]
        service.process.terminate()
        until(lambda: any(map(gone, workers)))
        caller.send(body)
        assert len(json.load(caller.getresponse())["ids"]) == 6
        caller.close()
        assert service.process.wait() == 0
    assert all(map(gone, workers))
    assert not list((tmp_path / "temporary").iterdir())
    assert TOKEN not in service.log.read_text()


def test_a_log_that_nobody_reads_stops_nothing_and_workers_go_with_a_killed_parent(folder):
    command = [sys.executable, "-m", "tabagent_cli", "serve", folder, "--port", "0", "--workers", "1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            with httpx.Client(timeout=PATIENCE, trust_env=False) as client:
                assert {client.get(url + "/v1/decide").status_code for _ in range(800)} == {405}
        finally:
            process.kill()
        worker = json.loads(process.stderr.readline())["pid"]
        until(lambda: gone(worker))


def test_it_says_why_it_cannot_start(tabagent, folder):
    assert "needs a token" in tabagent("serve", "missing", "--host", "0.0.0.0", status=2).stderr
    assert "16 or more" in tabagent("serve", "missing", env={"TABAGENT_TOKEN": ""}, status=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert (
            "another --host or --port" in tabagent("serve", folder, "--port", taken.getsockname()[1], status=2).stderr
        )
    (folder / "head.json").write_text("{}")
    assert "head.json: is damaged" in tabagent("serve", folder, "--port", 0, "--workers", 1, status=2).stderr


def test_the_load_test_notices_a_wrong_answer(heads, monkeypatch):
    monkeypatch.syspath_prepend(LOAD_TEST.parent)
    check = runpy.run_path(str(LOAD_TEST))["check"]
    right, wrong = ([(0, json.dumps(asdict(head.decide(**REQUEST)) | {"head": "first"}))] for head in heads)
    check(right, [REQUEST], {"first": heads[0]})
    with pytest.raises(RuntimeError, match="the service answered"):
        check(wrong, [REQUEST], {"first": heads[0]})
