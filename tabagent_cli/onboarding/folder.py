"""The folder that onboarding writes. It changes as a whole or not at all, and a user's own card stays."""

import os
from dataclasses import replace
from pathlib import Path

from tabagent_cli.decisions import SET_FORMAT
from tabagent_cli.discovery.findings import Discovery
from tabagent_cli.discovery.storage import CARD, VERDICTS, discovery_files
from tabagent_cli.errors import TabAgentError
from tabagent_cli.folders import MANIFEST, FolderFormat, current_file, file_checksum
from tabagent_cli.head.storage import HEAD_FORMAT

SET, HEAD, REPORT = "set", "head", "report.html"

_INNER_FILES = tuple(
    f"{inner}/{name}" for inner, kind in ((SET, SET_FORMAT), (HEAD, HEAD_FORMAT)) for name in (*kind.files, MANIFEST)
)
_FORMAT = FolderFormat("folder of onboarding results", 1, (*_INNER_FILES, REPORT, VERDICTS, CARD), editable=True)


class OutputFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.users_card = path / CARD if _has_users_card(path) else None
        # Left out of the manifest, the card stays the user's in every later run too.
        self._format = replace(_FORMAT, files=(*_INNER_FILES, REPORT, VERDICTS)) if self.users_card else _FORMAT
        self._format.check_writable(path)

    def write(self, staged: Path, discovery: Discovery | None, report: str) -> None:
        """`staged` holds the set and the head. With a card of the user's there is no discovery."""
        contents = {name: (staged / name).read_bytes() for name in _INNER_FILES if (staged / name).exists()}
        contents[REPORT] = report.encode()
        if discovery:
            contents |= discovery_files(discovery)
        self._format.write(self.path, contents)


def _has_users_card(folder: Path) -> bool:
    if not os.path.lexists(folder / CARD):
        return False
    try:
        return _FORMAT.read_manifest(folder)["files"].get(CARD) != file_checksum(current_file(folder, CARD))
    except TabAgentError:
        return True
