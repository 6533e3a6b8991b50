"""The outcomes of units on disk, one file each."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from tabagent_cli.evaluation.units import Outcome

MAX_BYTES = 2**30


class UnitCache:
    """A file is a line with a checksum of its key and its content, and then the outcome as JSON."""

    def __init__(self, folder: Path, max_bytes: int = MAX_BYTES) -> None:
        self._folder, self._max_bytes = folder, max_bytes
        self.problem = ""
        """Why something could not be kept. A run goes on without its cache."""

    def get(self, key: str) -> Outcome | None:
        try:
            checksum, _, content = (self._folder / key).read_bytes().partition(b"\n")
        except OSError:
            return None
        if checksum != _checksum(key, content):
            return None
        with suppress(OSError):
            (self._folder / key).touch()
        return Outcome.model_validate_json(content)

    def put(self, key: str, outcome: Outcome) -> None:
        content = outcome.model_dump_json(exclude_defaults=True).encode()
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._folder, prefix=".staged-", delete=False) as staged:
                staged.write(_checksum(key, content) + b"\n" + content)
            Path(staged.name).replace(self._folder / key)
        except OSError as error:
            self.problem = f"{self._folder}: cannot cache the units, so a rerun computes them again: {error.strerror}"

    def trim(self) -> None:
        """Drop what was used longest ago, down to the limit."""
        with suppress(OSError):  # Such as another run that trims too.
            size = 0
            for entry in sorted(os.scandir(self._folder), key=lambda entry: -entry.stat().st_mtime_ns):
                if (size := size + entry.stat().st_size) > self._max_bytes:
                    Path(entry).unlink()


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).hexdigest().encode()
