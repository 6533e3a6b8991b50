"""`tabagent serve` or `tabagent proxy` as a process on a free port, for the scripts that measure them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import psutil

RECOVERY_SECONDS = 60


class Server:
    def __init__(self, folder: Path, *arguments: object) -> None:
        """Its log and its cache go into `folder`."""
        self._log = folder / "log"
        command = [sys.executable, "-m", "tabagent_cli", *map(str, arguments), "--port", "0"]
        with self._log.open("w") as log:
            environment = os.environ | {"TABAGENT_CACHE": str(folder / "cache")}
            self._process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, env=environment)
        if not (line := self._process.stdout.readline()):
            sys.exit(self._log.read_text())
        self.port = int(line.rpartition(":")[2])

    def pids_of(self, event: str) -> list[int]:
        return list(map(int, re.findall(rf'"{event}","pid":(\d+)', self._log.read_text())))

    def workers(self) -> list[psutil.Process]:
        started = self.pids_of("worker_started")
        return [child for child in self._process.children() if child.pid in started]

    def cpu_seconds(self) -> dict[int, float]:
        return {worker.pid: sum(worker.cpu_times()[:2]) for worker in self.workers()}

    def cpu_since(self, earlier: dict[int, float]) -> float:
        return sum(seconds - earlier.get(pid, 0) for pid, seconds in self.cpu_seconds().items())

    def megabytes(self) -> str:
        return " + ".join(str(worker.memory_info().rss >> 20) for worker in self.workers())

    def stop(self) -> int:
        self._process.terminate()
        return self._process.wait()
