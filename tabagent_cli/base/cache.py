"""A cache on disk with one file for each key, and the hash from which keys are made."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson
from pydantic_core import to_jsonable_python

from tabagent_cli.base.errors import TabAgentError


def fingerprint(*inputs: Any) -> str:
    """Hash JSON values, settings and records. The order of a mapping's keys does not count."""
    return hashlib.sha256(orjson.dumps(to_jsonable_python(inputs), option=orjson.OPT_SORT_KEYS)).hexdigest()


class FileCache:
    """Only its owner can read it. Each file is moved in whole, so several processes can share the folder."""

    def __init__(self, folder: Path, holds: str) -> None:
        self._folder, self._holds = folder, holds

    def get(self, key: str) -> bytes | None:
        content = None
        with suppress(OSError):
            content = (self._folder / key).read_bytes()
            os.utime(self._folder / key)
        return content

    def put(self, key: str, content: bytes) -> None:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self._folder, prefix=".staged-", delete=False) as staged:
                staged.write(content)
            Path(staged.name).replace(self._folder / key)
        except OSError as error:
            raise TabAgentError(f"{self._folder}: cannot cache {self._holds}: {error.strerror}") from None

    def trim(self, max_bytes: int) -> None:
        """Delete what was used longest ago, down to the limit."""
        with suppress(OSError):  # Such as another run that trims too.
            size = 0
            for entry in sorted(os.scandir(self._folder), key=lambda entry: -entry.stat().st_mtime_ns):
                if (size := size + entry.stat().st_size) > max_bytes:
                    Path(entry).unlink()
