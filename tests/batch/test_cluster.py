"""A real scheduler and worker processes on the loopback interface, each in a folder of its own."""

import gzip
import json
import socket
from collections import Counter

import pytest

from tabagent_cli import extraction
from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.evaluation.cache import code_version
from tabagent_cli.evaluation.workers import _on_same_code
from tests.batch.conftest import installation, wait_until
from tests.evaluation.test_own_methods import MINE
from tests.log_files import CHAT, TOOLS, chat_run, genai_model_spans, write_json, write_lines

dask, distributed = map(pytest.importorskip, ["dask", "distributed"])

LOOPBACK = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
IMPATIENT = {"distributed.comm.timeouts.connect": "2s"}


def write_logs(folder):
    """Seven files that a worker can read alone, and three that it cannot."""
    for number in range(5):
        step = [{"role": "user", "content": "who?"}, {"role": "assistant", "content": "It" if number else "it."}]
        runs = [chat_run(f"mail {n} to a{number}@example.com", f"tool{n % 3}", "send", reward=n % 2) for n in range(9)]
        write_lines(folder / f"day-{number}.jsonl", [*runs, {"unknown": 1}, {"messages": step, "reward": 1}])
    (folder / "old.gz").write_bytes(gzip.compress(json.dumps({"messages": CHAT, "tools": TOOLS, "reward": 1}).encode()))
    (folder / "indented.json").write_text(json.dumps([chat_run("hi", "send", reward=1)], indent=2))
    write_lines(folder / "spans.jsonl", genai_model_spans())
    write_json(folder / "settings.json", {"theme": "dark"})
    (folder / "notes.txt").write_text("no log")


def test_a_cluster_gives_the_serial_results_although_a_worker_is_killed(run, start, tmp_path):
    env = installation(tmp_path / "site")

    def machine(name, role, *arguments, env=env):
        own = {"TABAGENT_CACHE": str(tmp_path / name / "cache"), "TMPDIR": str(tmp_path / name)}
        return start(f"distributed.cli.dask_{role}", *arguments, *LOOPBACK, cwd=tmp_path / name, env=env | own)

    def worker(name, **how):
        process = machine(name, "worker", address, "--name", name, "--nthreads", 1, "--no-nanny", **how)
        wait_until(lambda: name in workers(), process)
        return process

    def workers():
        return {each["name"]: at for at, each in client.scheduler_info(n_workers=-1)["workers"].items()}

    scheduler = machine("scheduler", "scheduler", "--port", 0, "--scheduler-file", file := tmp_path / "address.json")
    wait_until(lambda: file.exists() and file.read_text().endswith("}"), scheduler)
    address = json.loads(file.read_text())["address"]
    command = "eval", "set", "-m", "tabagent", "-m", "mine.py:Mine", "--set", "seeds=[0, 1]"
    (tmp_path / "mine.py").write_text(MINE)
    with distributed.Client(address, set_as_default=False) as client:
        with dask.config.set(IMPATIENT):
            assert "has had no worker" in run(*command, "--cluster", address, status=2)

        doomed, _ = worker("doomed"), worker("survivor")
        at = workers()["doomed"]
        process = start("tabagent_cli", *command, "--cluster", address, "--out", "R", cwd=tmp_path, env=env)
        wait_until(lambda: client.processing().get(at) and any((tmp_path / "cache").glob("units/*")), process)
        doomed.kill()
        assert len(list((tmp_path / "cache").glob("units/*"))) < 30
        assert process.wait(300) == 0, process.log.read_text()
        run(*command, "--no-cache", "--out", "serial")
        for name in ("cells.csv", "scores.jsonl"):
            assert (tmp_path / "R" / name).read_bytes() == (tmp_path / "serial" / name).read_bytes()

        write_logs(tmp_path / "logs")
        assert "read 7 of 10 files" in run("extract", "logs", "--out", "S", "--cluster", address)
        run("extract", "logs", "--out", "serial-set")
        for name in ("decisions.jsonl", "candidates.jsonl"):
            assert (tmp_path / "S" / name).read_bytes() == (tmp_path / "serial-set" / name).read_bytes()

        other = installation(tmp_path / "other-site")
        (tmp_path / "other-site" / "tabagent_cli" / "added.py").touch()
        stale = worker("stale", env=other)
        refusal = run(*command, "--cluster", address, status=2)
        assert f"the worker {workers()['stale']} has another code version (source " in refusal

        stale.kill()
        wait_until(lambda: "stale" not in workers(), scheduler)
        endless = *command, "--set", f"seeds={list(range(500))}", "--cluster", address
        patience = {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "5s"}
        process = start("tabagent_cli", *endless, cwd=tmp_path, env=env | patience)
        wait_until(lambda: any(client.processing().values()), process)
    scheduler.kill()
    assert process.wait(300) == 2
    assert process.log.read_text() == f"error: --cluster {address}: the scheduler was lost; run the command again\n"


def test_an_unreachable_scheduler_is_named(run):
    with socket.socket() as closed, dask.config.set(IMPATIENT):
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        refusal = run("eval", "set", "--cluster", address, status=2)
    assert refusal.startswith(f"error: --cluster {address}: cannot reach a Dask scheduler")


def test_a_worker_that_joins_late_with_other_code_computes_nothing():
    with pytest.raises(TabAgentError, match=r"numpy \S+ against 1\.0 here"):
        _on_same_code(code_version() | {"numpy": "1.0"}, "--cluster", pytest.fail)


@pytest.mark.parametrize(
    ("decision", "options"),
    [
        ("task-tools", {"success": "reward < 1"}),
        ("next-tool", {"all_runs": True, "masked": False}),
        ("step:reply", {"all_runs": True}),
        ("next-tool", {"mapping": "messages: messages"}),
    ],
)
def test_every_option_of_extract_survives_the_journey(tmp_path, monkeypatch, decision, options):
    from cloudpickle import dumps, loads

    def spread(calls):
        for tag, call in calls:
            result = loads(dumps(loads(dumps(call))()))
            read.update(map(bool, result))
            yield tag, result

    read = Counter()
    monkeypatch.setattr("tabagent_cli.extraction.PARCEL_BYTES", 5000)
    write_logs(tmp_path / "logs")
    if "mapping" in options:
        (tmp_path / "mapping.yaml").write_text(options["mapping"])
        options = {"mapping": tmp_path / "mapping.yaml"}
    here, there = (
        extraction.extract([tmp_path / "logs"], tmp_path / name, decision, extraction.Options(**options), spread=how)
        for name, how in (("here", None), ("there", spread))
    )
    there.summary.notes.pop()
    assert (here, read[True] >= 7) == (there, True)
    assert (tmp_path / "here" / "manifest.json").read_bytes() == (tmp_path / "there" / "manifest.json").read_bytes()
