"""A user's own method, named on the command line as `FILE.py:Class` or `module:Class`.

Only `load_own_method` brings such code in, and only the command line calls it: a config, a set or a results folder
can name no class. The sources travel with the method, so that a worker on another machine needs no copy of them.
"""

import ast
import atexit
import hashlib
import inspect
import os
import pickle
import shutil
import sys
import tempfile
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module, invalidate_caches
from importlib.util import find_spec, source_from_cache
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, Self
from uuid import uuid4

from tabagent_cli.base.errors import NotAvailable, TabAgentError, suggestion
from tabagent_cli.decisions import DecisionSet, Query, Scores
from tabagent_cli.evaluation.cross_validation import checked_scores, fitted

MAX_SOURCE_BYTES = 64 * 2**20

FileStamps = dict[str, list[int]]
"""By path: the size and the times of a file, which change with every write to it. Empty for a missing file."""

_OUR_PACKAGE = Path(__file__).parents[1]
_NEVER_INPUTS = ("/proc/", "/sys/", "/dev/")
_classes: dict[str, tuple[type, Path]] = {}
"""By a method's token: its class as this process imported it, and the folder that it came from."""
_files_read: dict[str, FileStamps] = {}
"""By a method's token: the files that its code has opened in this process."""
_watched: list[FileStamps] = []
"""While a user's code runs, the last entry collects the files that it opens."""


@dataclass(frozen=True)
class OwnMethod:
    """A user's class with its sources and parameters. It has the same members as an `Entry` of the registry."""

    where: str
    """The file as it was typed, or the module."""
    name: str
    folder: Path
    """Where its imports start."""
    sources: Mapping[str, bytes]
    """By path within `folder`: its own file or package, and those there that it imports."""
    parameters: Mapping[str, Any]
    token: str = field(default_factory=lambda: uuid4().hex)
    """New for each command, so that a worker which outlives one imports the code anew."""

    cost: ClassVar[str] = "cheap"
    reads: ClassVar[tuple[str, ...]] = ()

    @property
    def seeded(self) -> bool:
        return "seed" in self.signature.parameters and "seed" not in self.parameters

    @property
    def signature(self) -> inspect.Signature:
        method_class = self.method_class
        try:
            return inspect.signature(method_class)
        except ValueError:  # A class that is written in C, or inherits its constructor from one, shows none.
            return inspect.signature(lambda **parameters: None)

    @property
    def checksums(self) -> dict[str, str]:
        return {path: hashlib.sha256(source).hexdigest() for path, source in self.sources.items()}

    @property
    def files_read(self) -> FileStamps:
        """Every file that its code has opened in this process. A cached fit holds only while they are unchanged."""
        return _files_read.setdefault(self.token, {})

    @property
    def method_class(self) -> type:
        if self.token not in _classes:
            self._import()
        return _classes[self.token][0]

    def arguments(self, seed: int) -> dict[str, Any]:
        return {**self.parameters, **({"seed": seed} if self.seeded else {})}

    def identity(self, settings: object, seed: int) -> tuple[Any, ...]:
        """Return what decides a fit of this method, for its cache key."""
        return Path(self.where).name, self.name, self.checksums, self.arguments(seed)

    def make(self, settings: object, seed: int) -> "_Guarded":
        return _Guarded(self, self.arguments(seed))

    @contextmanager
    def running(self) -> Iterator[None]:
        """Run the user's code: note the files that it reads, and turn an exception into a message with its line."""
        _install_hook()
        _watched.append(self.files_read)
        # Python would take old bytecode for a source that was edited within a second and kept its size.
        wrote_none, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            with redirect_stdout(sys.stderr):  # Its prints must not spoil the output of --json.
                yield
        except NotAvailable:
            raise
        except (Exception, SystemExit) as error:
            raise TabAgentError(self._describe(error)) from None
        finally:
            _watched.pop()
            sys.dont_write_bytecode = wrote_none

    def place(self, filename: str, line: int | None) -> str | None:
        """Name a line as the user knows it, if it is in one of the method's sources."""
        root = _classes[self.token][1]
        for path in (path for path in self.sources if str(root / path) == filename):
            return f"{Path(self.where).parent / path}, line {line}"
        return None

    def _describe(self, error: BaseException) -> str:
        lines = [(frame.filename, frame.lineno, frame.line) for frame in traceback.extract_tb(error.__traceback__)]
        cause = str(error)
        if isinstance(error, SyntaxError):
            lines, cause = [*lines, (str(error.filename), error.lineno, error.text)], error.msg
        for filename, number, text in reversed(lines):
            if place := self.place(filename, number):
                return f"{place}: {type(error).__name__}: {cause}\n    {(text or '').strip()}"
        return f"{self.where}:{self.name}: {type(error).__name__}: {cause}"

    def _import(self) -> None:
        root = self._root()
        _classes[self.token] = object, root
        try:
            with self.running():
                module = self._module(root)
            found = getattr(module, self.name, None)
            if not isinstance(found, type):
                classes = [name for name, value in vars(module).items() if hasattr(value, "fit")]
                raise TabAgentError(f"{self.where}: has no class {self.name!r}{suggestion(self.name, classes)}")
        finally:
            del _classes[self.token]
        _classes[self.token] = found, root

    def _root(self) -> Path:
        """Return the user's folder if this machine has the same sources there, and else a copy of them."""
        with suppress(OSError):
            if all((self.folder / path).read_bytes() == source for path, source in self.sources.items()):
                return self.folder
        copy = Path(tempfile.mkdtemp(prefix="tabagent-method-"))
        atexit.register(shutil.rmtree, copy, ignore_errors=True)
        for path, source in self.sources.items():
            (copy / path).parent.mkdir(parents=True, exist_ok=True)
            (copy / path).write_bytes(source)
        return copy

    def _module(self, root: Path) -> ModuleType:
        earlier_roots = tuple(f"{folder}{os.sep}" for _, folder in _classes.values() if not _is_installed(folder))
        own_names = {Path(path).parts[0].removesuffix(".py") for path in self.sources}
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] in own_names and str(vars(module).get("__file__")).startswith(earlier_roots):
                del sys.modules[name]
        if not _is_installed(root):
            sys.path.insert(0, str(root))
        invalidate_caches()
        if not self.where.endswith(".py"):
            return import_module(self.where)
        # A name of its own, since the file may be called like a module that is in use.
        module = sys.modules.setdefault(f"method_{self.token}", ModuleType(f"method_{self.token}"))
        module.__file__ = str(root / Path(self.where).name)
        exec(compile(self.sources[Path(self.where).name], module.__file__, "exec"), vars(module))
        return module


def load_own_method(target: str, parameters: Mapping[str, Any]) -> OwnMethod:
    """Import `FILE.py:Class` or `module:Class`, and check the class and its parameters before anything is fitted."""
    where, _, name = target.rpartition(":")
    folder, starts = _located(where)
    method = OwnMethod(where, name, folder, _sources(folder, starts), parameters)
    for needed in ("fit", "score"):
        if not callable(getattr(method.method_class, needed, None)):
            raise TabAgentError(f"{target}: has no method {needed!r}; a method needs fit(train) and score(queries)")
    signature = method.signature
    takes_any = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    for key in () if takes_any else parameters.keys() - signature.parameters.keys():
        raise TabAgentError(f"--set {name}.{key}: {name} has no such parameter{suggestion(key, signature.parameters)}")
    try:
        signature.bind(**method.arguments(0))
    except TypeError as error:
        raise TabAgentError(f"{target}: {error}; give it with --set {name}.PARAMETER=VALUE") from None
    return method


def file_stamp(path: str) -> list[int]:
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return []
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


class _Guarded:
    """The user's object. It gets copies of the data, so that what it changes in them reaches no other fit."""

    def __init__(self, own: OwnMethod, arguments: dict[str, Any]) -> None:
        self._own, self.checksums, method_class = own, own.checksums, own.method_class
        # A library may read a model's file natively, where the hook cannot see it.
        for path in (value for value in arguments.values() if isinstance(value, str) and os.path.isfile(value)):  # noqa: PTH113
            _note(path, own.files_read)
        with own.running():
            self._method = method_class(**_copied(arguments))

    @property
    def model(self) -> str:
        with self._own.running():
            return str(getattr(self._method, "model", self._own.name))

    def fit(self, train: DecisionSet) -> Self:
        self._catalog = train.with_decisions(())
        with self._own.running():
            self._method = fitted(self._method, _copied(train))
        return self

    def score(self, queries: Sequence[Query]) -> list[Scores]:
        with self._own.running():
            given = self._method.score(_copied(queries))
            given = list(given) if isinstance(given, Iterator) else given
        code = getattr(inspect.unwrap(self._method.score), "__code__", None)
        place = code and self._own.place(code.co_filename, code.co_firstlineno)
        return checked_scores(given, queries, self._catalog, place or f"{self._own.where}:{self._own.name}")


def _copied(value: Any) -> Any:
    return pickle.loads(pickle.dumps(value))  # Several times as fast as deepcopy.


def _located(where: str) -> tuple[Path, list[Path]]:
    """Return the folder where a method's imports start, and its own files."""
    if where.endswith(".py"):
        if not Path(where).is_file():
            raise TabAgentError(f"{where}: no such file")
        return Path(where).absolute().parent, [Path(where).absolute()]
    package = where.partition(".")[0]
    if files := _files_of(package, Path.cwd()):
        return Path.cwd(), files
    spec = find_spec(package) if package.isidentifier() else None
    if not spec:
        raise TabAgentError(f"{where}: no such module here or installed; name a file as FILE.py:Class")
    folder = Path(next(iter(spec.submodule_search_locations or ()), spec.origin or "")).parent
    return folder, _files_of(package, folder)


def _sources(folder: Path, starts: list[Path]) -> dict[str, bytes]:
    """Read these files, and those in the folder that they import, also from inside a function."""
    sources: dict[str, bytes] = {}
    waiting, seen, size = list(starts), set[str](), 0
    while waiting:
        path = waiting.pop()
        try:
            source = sources[path.relative_to(folder).as_posix()] = path.read_bytes()
        except OSError as error:
            raise TabAgentError(f"{path}: cannot read it: {error.strerror}") from None
        if (size := size + len(source)) > MAX_SOURCE_BYTES:
            raise TabAgentError(f"{folder}: the method's sources are over the limit of {MAX_SOURCE_BYTES >> 20} MB")
        for name in () if _is_installed(folder) else _imported_names(source) - seen:
            seen.add(name)
            waiting += _files_of(name, folder)
    return dict(sorted(sources.items()))


def _imported_names(source: bytes) -> set[str]:
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # Importing it will say so, with the line.
        return set()
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and node.module and not node.level]
    return {name.partition(".")[0] for name in names}


def _files_of(name: str, folder: Path) -> list[Path]:
    """List the source files of a top-level module or package in a folder. Our own package is never among them."""
    if not name.isidentifier() or name == _OUR_PACKAGE.name:
        return []
    return [path for path in (folder / f"{name}.py", *(folder / name).rglob("*.py")) if path.is_file()]


def _is_installed(folder: Path) -> bool:
    return folder.name in ("site-packages", "dist-packages")


@cache
def _install_hook() -> None:
    def on_event(event: str, details: tuple[Any, ...]) -> None:
        # The details of "open" are the path or a descriptor, the mode, and the flags.
        if event == "open" and _watched and not isinstance(details[0], int) and not details[2] & os.O_WRONLY:
            _note(os.fsdecode(details[0]), _watched[-1])

    sys.addaudithook(on_event)


def _note(path: str, stamps: FileStamps) -> None:
    with suppress(ValueError):
        path = source_from_cache(path) if path.endswith(".pyc") else path
    if not (path := str(Path(path).absolute())).startswith(_NEVER_INPUTS):
        stamps.setdefault(path, file_stamp(path))
