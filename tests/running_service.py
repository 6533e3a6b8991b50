"""`tabagent serve` as a process on a free port."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

PATIENCE = 120


@dataclass
class Service:
    process: subprocess.Popen
    client: httpx.Client
    log: Path

    def decide(self, **request):
        return self.client.post("/v1/decide", json=request).raise_for_status().json()

    def events(self, name):
        lines = map(json.loads, self.log.read_text().split("\n")[:-1])
        return [line for line in lines if line["event"] == name]

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.client.get("/metrics").text)
        return sum(one.value for family in families for one in family.samples if one[:2] == (name, labels))


@contextmanager
def listening(log, *arguments, env=None, python=sys.executable, **popen):
    """Yields the process of `tabagent ARGUMENTS`, and its URL."""
    command = [python, "-m", "tabagent_cli", *map(str, arguments), "--port", "0"]
    popen |= {"stdout": subprocess.PIPE, "text": True, "env": os.environ | (env or {})}
    with log.open("w") as errors, subprocess.Popen(command, stderr=errors, **popen) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("Listening on http://127.0.0.1:"), log.read_text()
            yield process, line.split()[-1]
        finally:
            process.terminate()


@contextmanager
def running(head, *options, env=None):
    log = head.with_name("service.log")
    with (
        listening(log, "serve", head, "--budget-ms", 100_000, *options, env=env) as (process, url),
        httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False) as client,
    ):
        yield Service(process, client, log)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result
