"""`tabagent serve` or `tabagent proxy` as a process on a free port, for the parts that measure them."""

import os
import re
import subprocess
from pathlib import Path

import psutil
from bench import TABAGENT

RECOVERY_SECONDS = 60
WORKERS = 2


class Server:
    def __init__(self, folder: Path, *arguments: object) -> None:
        """Its log and its cache go into `folder`."""
        self._log = folder / "log"
        command = [*TABAGENT, *map(str, arguments), "--port", "0"]
        with self._log.open("w") as log:
            environment = os.environ | {"TABAGENT_CACHE": str(folder / "cache")}
            self._process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, env=environment)
        if not (line := self._process.stdout.readline()):
            raise RuntimeError(self._log.read_text())
        self.port = int(line.rpartition(":")[2])

    def pids_of(self, event: str) -> list[int]:
        return list(map(int, re.findall(rf'"{event}","pid":(\d+)', self._log.read_text())))

    def workers(self) -> list[psutil.Process]:
        started = self.pids_of("worker_started")
        return [child for child in self._process.children() if child.pid in started]

    def megabytes(self) -> int:
        """Return the resident memory of the largest worker."""
        return max(worker.memory_info().rss >> 20 for worker in self.workers())

    def stop(self) -> int:
        self._process.terminate()
        return self._process.wait()
