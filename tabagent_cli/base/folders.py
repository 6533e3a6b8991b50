"""Output folders: a versioned manifest beside the files it lists, written whole or not at all.

Files are staged inside the folder, then published by one rename, so a reader sees all of the old ones or all of the
new. After the rename they move to their places. If that is cut off, readers look among the published files first, and
the next write completes the move.

A write replaces only files that we wrote and that nobody has changed since, which their checksums in the manifest show.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.reading import read_json

MANIFEST = "manifest.json"
_STAGED, _READY = ".tabagent-staged", ".tabagent-ready"
_RETRIES = 5
_TAG = "tabagent "

Content = bytes | Iterable[bytes]


@dataclass(frozen=True)
class FolderFormat:
    """One kind of folder that we write: a decision set, a head, results."""

    name: str
    version: int
    files: tuple[str, ...]
    """Every file that such a folder can hold, apart from the manifest. A varying set is a glob in a subfolder."""

    def check_writable(self, folder: Path, expendable: Container[str] = ()) -> None:
        """Refuse a folder where writing would replace a foreign or a changed file. Call this before long work, too.

        The files named in `expendable` may be replaced even if they were changed.
        """
        nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        if not nearest.is_dir():
            raise TabAgentError(f"{nearest}: is a file, and the output needs a folder")
        if not os.access(nearest, os.W_OK):
            raise TabAgentError(f"{nearest}: no permission to write here")
        for inner in self._subfolders(folder):
            if inner.is_symlink() or inner.is_file():
                raise TabAgentError(f"{inner}: is a file or a link, where a {self.name} has a folder of its own")
        in_use = (folder / _STAGED).exists() or self._listed_files(folder)
        with _lock(folder) if in_use else nullcontext():
            if MANIFEST in (ours := self._listed_files(folder)):
                self._finish(folder)
            for name in self._present(folder):
                if name not in ours:
                    cause = f"is not part of a {self.name} that tabagent wrote; choose another folder"
                elif name != MANIFEST and name not in expendable and not _has_checksum(folder / name, ours[name]):
                    cause = "was edited after tabagent wrote it; move or delete it, or choose another folder"
                else:
                    continue
                raise TabAgentError(f"{folder / name}: {cause}")

    def write(
        self,
        folder: Path,
        contents: Mapping[str, Content],
        details: Mapping[str, Any] | None = None,
        expendable: Container[str] = (),
    ) -> None:
        """Write the files and a manifest, which also holds `details`. `expendable` is as for `check_writable`."""
        self.check_writable(folder, expendable)
        stage = folder / _STAGED
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with _lock(folder):
                shutil.rmtree(stage, ignore_errors=True)  # What a killed run left.
                stage.mkdir()
                try:
                    checksums = {name: _write_file(stage / name, content) for name, content in contents.items()}
                    manifest = {**(details or {}), "format": self.tag, "version": self.version, "files": checksums}
                    style = orjson.OPT_INDENT_2 | orjson.OPT_SORT_KEYS | orjson.OPT_APPEND_NEWLINE
                    _write_file(stage / MANIFEST, orjson.dumps(manifest, option=style))
                    self.check_writable(folder, expendable)
                    stage.rename(folder / _READY)
                    self._finish(folder)
                finally:
                    shutil.rmtree(stage, ignore_errors=True)
                    self._finish(folder)  # After Ctrl-C too, for programs that read the files themselves.
        except OSError as error:
            raise TabAgentError(f"{folder}: cannot write the {self.name}: {error.strerror}") from None

    def read(self, folder: Path, names: tuple[str, ...] | None = None) -> tuple[dict[str, Any], dict[str, bytes]]:
        """Read the manifest and the files that it lists, or those in `names`, all from one and the same write."""

        def attempt() -> tuple[dict[str, Any], dict[str, bytes]]:
            manifest = self.read_manifest(folder)
            listed = [name for name in names or self.files if name in manifest["files"]]
            return manifest, {name: self.read_file(folder, manifest, name) for name in listed}

        # A reader may have no right to take the lock, so it starts again if a write got in between.
        for _ in range(_RETRIES):
            with suppress(TabAgentError):
                return attempt()
        return attempt()

    def read_manifest(self, folder: Path) -> dict[str, Any]:
        path = current_file(folder, MANIFEST)
        if not folder.exists():
            raise TabAgentError(f"{folder}: no such folder")
        if not path.is_file():
            raise TabAgentError(f"{folder}: not a {self.name}: there is no {MANIFEST} in it")
        manifest = read_json(path)
        if not isinstance(manifest, dict) or manifest.get("format") != self.tag:
            raise TabAgentError(self.mix_up(folder) or f"{path}: does not describe a {self.name}")
        if not isinstance(manifest.get("version"), int) or not isinstance(manifest.get("files"), dict):
            raise TabAgentError(f"{path}: is damaged: it needs a version and a list of files")
        if manifest["version"] > self.version:
            raise TabAgentError(
                f"{path}: has format version {manifest['version']}, and this release reads up to {self.version};"
                " upgrade tabagent-cli"
            )
        return manifest

    def mix_up(self, folder: Path) -> str | None:
        """Explain that we wrote the folder as another kind, if so, and point to one of the right kind inside it."""
        if (kind := _kind_of(folder)) in (None, self.name):
            return None
        inner = next((each for each in sorted(folder.glob("*/")) if _kind_of(each) == self.name), None)
        return f"{folder}: is a {kind}, not a {self.name}" + (f"; did you mean {inner}?" if inner else "")

    def read_file(self, folder: Path, manifest: Mapping[str, Any], name: str) -> bytes:
        path = current_file(folder, name)
        try:
            content = path.read_bytes()
        except OSError as error:
            raise TabAgentError(f"{path}: {error.strerror}") from None
        if hashlib.sha256(content).hexdigest() != manifest["files"].get(name):
            raise TabAgentError(f"{path}: is damaged: its checksum is not the one in {MANIFEST}")
        return content

    @property
    def tag(self) -> str:
        return _TAG + self.name

    def _subfolders(self, folder: Path) -> list[Path]:
        return sorted({(folder / pattern).parent for pattern in self.files} - {folder})

    def _present(self, folder: Path) -> Iterator[str]:
        """List the files that have one of our names, whoever wrote them."""
        for pattern in (*self.files, MANIFEST):
            inner, _, name = pattern.rpartition("/")
            if inner and (folder / inner).is_dir():
                yield from sorted(f"{inner}/{path.name}" for path in (folder / inner).iterdir() if path.match(name))
            elif os.path.lexists(folder / pattern):
                yield pattern

    def _listed_files(self, folder: Path) -> dict[str, str]:
        try:
            return {**self.read_manifest(folder)["files"], MANIFEST: ""}
        except TabAgentError:
            return {}

    def _finish(self, folder: Path) -> None:
        """Move the files of a published write to their places. This can be cut off and repeated at any point."""
        for inner in self._subfolders(folder):
            _move_in(inner)
        if (folder / _READY / MANIFEST).is_file() and (folder / MANIFEST).is_file():
            outdated = read_json(folder / MANIFEST)["files"].keys() - self.read_manifest(folder)["files"].keys()
            for name in outdated.intersection(self._present(folder)):
                (folder / name).unlink()
        _move_in(folder)


def current_file(folder: Path, name: str) -> Path:
    """Find a file of the folder, also if the run that wrote it was killed before it had moved the file into place."""
    ready = folder / _READY / name
    return ready if ready.exists() else folder / name


def write_new_file(path: Path, content: Content) -> None:
    """Write a file that must not exist yet, whole or not at all."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_STAGED, dir=path.parent) as stage:
            _write_file(Path(stage, path.name), content)
            if os.path.lexists(path):
                raise TabAgentError(f"{path}: is there already; name a new file")
            Path(stage, path.name).rename(path)
    except OSError as error:
        raise TabAgentError(f"{path}: cannot write it: {error.strerror}") from None


def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _has_checksum(path: Path, checksum: str) -> bool:
    return path.is_file() and file_checksum(path) == checksum


def _kind_of(folder: Path) -> str | None:
    with suppress(TabAgentError):
        match read_json(current_file(folder, MANIFEST)):
            case {"format": str(tag)} if tag.startswith(_TAG):
                return tag.removeprefix(_TAG)
    return None


def _write_file(path: Path, content: Content) -> str:
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        file.writelines([content] if isinstance(content, bytes) else content)
        file.flush()
        os.fsync(file.fileno())
    return file_checksum(path)


def _lock(folder: Path) -> AbstractContextManager:
    from filelock import FileLock

    return FileLock(folder.resolve() / ".tabagent.lock", is_singleton=True)


def _move_in(folder: Path) -> None:
    ready = folder / _READY
    if not ready.is_dir() or ready.is_symlink():
        return
    for entry in sorted(ready.iterdir(), key=lambda entry: entry.name == MANIFEST):
        if entry.is_dir():  # It may be a set or a head, which must be whole by itself.
            (folder / entry.name).mkdir(exist_ok=True)
            entry.rename(folder / entry.name / _READY)
            _move_in(folder / entry.name)
        else:
            entry.replace(folder / entry.name)
    ready.rmdir()
