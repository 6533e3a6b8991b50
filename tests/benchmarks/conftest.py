"""A local web server that publishes fixtures, with pins for them. Nothing in these tests leaves this computer."""

import csv
import hashlib
import json
import os
import zipfile
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from tabagent_cli.base import downloads
from tabagent_cli.benchmarks import Source


class Answer(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        self.end_headers()

    def do_GET(self):
        site, name = self.server.site, self.path.lstrip("/")
        site.requests.append(name)
        body, fault = site.files[name], site.faults[name].pop(0) if site.faults[name] else None
        if isinstance(fault, int):
            self.send_error(fault)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write({None: body, "cut": body[: len(body) // 2], "corrupt": body[::-1]}[fault])

    def log_message(self, *arguments):
        pass


class Site:
    def __init__(self, pins):
        self.pins, self.rows, self.files, self.requests = pins, {}, {}, []
        self.faults = defaultdict(list)
        """By name, what goes wrong with the next requests: "cut", "corrupt" or an HTTP status."""
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Answer)
        self.server.site = self
        Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()

    def publish(self, name, content, edition="paper", archive=None, **changes):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        body = self.files[name] = text.encode() if isinstance(text, str) else text
        url = f"http://127.0.0.1:{self.server.server_port}/" + (f"{archive}#{name}" if archive else name)
        pin = {"edition": edition, "name": name, "url": url, "sha256": hashlib.sha256(body).hexdigest()}
        self.rows[edition, name] = pin | {"bytes": len(body), "licence": "MIT"} | changes
        with self.pins.open("w", newline="") as file:
            writer = csv.DictWriter(file, self.rows[edition, name])
            writer.writeheader()
            writer.writerows(self.rows.values())

    def load(self, benchmark, edition=None, **options):
        return Source(benchmark, {"pins": str(self.pins), **options}, "config").load(edition)

    def tasks(self, benchmark, **options):
        return {(task.name, task.protocol): task for task in self.load(benchmark, **options).tasks}

    @property
    def option(self):
        return "--set", f"data.pins={self.pins}"

    def go_offline(self):
        self.server.shutdown()
        self.server.server_close()


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.delenv("TABAGENT_MIRROR", raising=False)
    monkeypatch.setenv("TABAGENT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads, "PAUSES", (0, 0, 0))
    running = Site(tmp_path / "pins.csv")
    yield running
    running.go_offline()


@pytest.fixture
def stand_in_package(tmp_path, monkeypatch):
    """Make pip find nothing but the wheels that the test writes with this."""
    folder = tmp_path / "wheels"
    folder.mkdir()
    for name, value in {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder), "PIP_CONFIG_FILE": os.devnull}.items():
        monkeypatch.setenv(name, value)

    def write(requirement, sources):
        name, version = requirement.replace("-", "_").split("==")
        about = f"{name}-{version}.dist-info"
        with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            for path, source in sources.items():
                wheel.writestr(path, source)
            wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
            wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{about}/RECORD", "")

    return write
