"""How a benchmark's files get here: pins, editions, the mirror, the cache and verified downloads.

A pin names one file of a data set, and fixes its address and its bytes.
Find out in a few seconds whether a host answers, before any long work.
Find pinned files in the mirror or the cache, and download the others. No file is used unless its checksum holds.
Choose an edition, and hand its files to a loader.
"""

import csv
import logging
import os
import re
import shutil
import ssl
import tarfile
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Literal
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

from pydantic import Field, field_validator

from tabagent_cli.base.errors import TabAgentError, printable
from tabagent_cli.base.folders import file_checksum
from tabagent_cli.base.places import cache_folder, shipped
from tabagent_cli.base.reading import Settings, validate

Edition = Literal["paper", "compact"]
Report = Callable[[str, int, int | None], None]


class Pin(Settings):
    edition: Edition
    name: str
    """`<owner>/<repo>/<path>`, which is also its place in a mirror."""
    url: str = Field(pattern=r"^https?://")
    """`archive#member` is a file inside a tar archive, which has a pin of its own."""
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    bytes: int = Field(ge=0)
    licence: str

    @field_validator("name")
    @classmethod
    def _stays_inside_a_mirror(cls, name: str) -> str:
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or not path.name:
            raise ValueError("expected a relative path such as owner/repo/file.json")
        return name

    @property
    def address(self) -> str:
        return self.url.partition("#")[0]

    @property
    def member(self) -> str:
        return self.url.partition("#")[2]


class PinnedOptions(Settings):
    """The `data` block of a benchmark that reads pinned files."""

    pins: Path | None = None
    """A CSV file of pins to use in place of ours, for another revision of the data."""

    def needs(self, pin: Pin) -> bool:
        return True


def shipped_pins(benchmark: str) -> list[Pin]:
    return read_pins(shipped("datasets", "pins", f"{benchmark}.csv"))


def read_pins(path: Path) -> list[Pin]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            pins = [validate(Pin, row, f"{path}, line {line}") for line, row in enumerate(csv.DictReader(file), 2)]
    except OSError as error:
        raise TabAgentError(f"{path}: {error.strerror}") from None
    except (UnicodeError, csv.Error) as error:
        raise TabAgentError(f"{path}: not a UTF-8 CSV file ({error})") from None
    if not pins:
        raise TabAgentError(f"{path}: has no pins")
    urls = {(pin.edition, pin.url) for pin in pins}
    for pin in pins:
        if (pin.edition, pin.address) not in urls:
            raise TabAgentError(f"{path}: the archive that holds {pin.name} has no pin")
    return pins


def without_archives(pins: list[Pin]) -> list[Pin]:
    """The files that a loader reads. An archive only carries some of them."""
    archives = {pin.address for pin in pins if pin.member}
    return [pin for pin in pins if pin.url not in archives]


def download_size(pins: Iterable[Pin]) -> int:
    return sum(pin.bytes for pin in pins if not pin.member)


PROBE_SECONDS: float = 8


def obstacle(url: str, any_answer_will_do: bool = False) -> str:
    """Why `url` cannot be reached, or nothing. In a thread, because no timeout covers the look-up of a host's name."""
    answers: SimpleQueue[str] = SimpleQueue()
    Thread(target=lambda: answers.put(_ask(url, any_answer_will_do)), daemon=True).start()
    try:
        return answers.get(timeout=PROBE_SECONDS)
    except Empty:
        return f"no answer in {PROBE_SECONDS} s"


def _ask(url: str, any_answer_will_do: bool) -> str:
    try:
        urlopen(Request(url, method="HEAD"), timeout=2 * PROBE_SECONDS).close()
    except (OSError, HTTPException, ValueError) as error:
        reason = getattr(error, "reason", None) or error
        # After a certificate error the host did answer, and the downloader checks it against certificates of its own.
        if not isinstance(reason, ssl.SSLCertVerificationError) and not (
            any_answer_will_do and isinstance(error, HTTPError)
        ):
            return str(reason)
    return ""


PAUSES = (0.0, 0.5, 2.0)
"""The seconds to wait before each attempt at a file."""
SILENCE_SECONDS = 60
CHUNK_BYTES = 2**20

log = logging.getLogger(__name__)


class NotFetched(TabAgentError):
    """A file is not on this machine, and the network did not supply it."""


@dataclass
class Stock:
    """What this machine has of some pins."""

    found: dict[str, Path] = field(default_factory=dict)
    absent: list[Pin] = field(default_factory=list)
    """Those with no good copy."""
    damaged: list[str] = field(default_factory=list)
    """A sentence on each bad copy."""


def mirror_folder() -> Path | None:
    named = os.environ.get("TABAGENT_MIRROR")
    if named and not Path(named).is_dir():
        raise TabAgentError(f"{named}: no such folder (named by TABAGENT_MIRROR)")
    return Path(named) if named else None


def take_stock(pins: list[Pin], report: Report, by_size_only: bool = False) -> Stock:
    stock, wanted, mirror = Stock(), without_archives(pins), mirror_folder()
    for done, pin in enumerate(wanted):
        report(f"Checking {_base_name(pin)}", done, len(wanted))
        for path in [*([mirror / pin.name] if mirror else []), _cache_path(pin)]:
            if not path.is_file():
                continue
            if not (fault := _fault(path, pin, by_size_only)):
                stock.found[pin.name] = path
                break
            stock.damaged.append(f"{path}: {fault}")
        else:
            stock.absent.append(pin)
    return stock


def fetch(pins: list[Pin], report: Report) -> dict[str, Path]:
    """Where each file lies, by its name, after downloading those that have no good copy here."""
    stock = take_stock(pins, report)
    for damage in stock.damaged:
        log.warning(printable(f"Refused {damage}"))
    addresses = {pin.address for pin in stock.absent}
    sources = [pin for pin in pins if pin.url in addresses]
    download = _Download(download_size(sources), report)
    for source in sources:
        if members := [pin for pin in stock.absent if pin.member and pin.address == source.url]:
            archive = take_stock([source], report).found.get(source.name) or download.get(source)
            _unpack(archive, members, report)
            _cache_path(source).unlink(missing_ok=True)
        else:
            download.get(source)
    return stock.found | {pin.name: _cache_path(pin) for pin in stock.absent}


class _Download:
    """Files one after another, under one progress bar. `update`, `reset` and `close` are for pooch to call."""

    def __init__(self, size: int, report: Report) -> None:
        self._size, self._report = size, report
        self._hosts_reached: set[str] = set()
        self._label, self._done, self._end = "", 0, 0

    def get(self, pin: Pin) -> Path:
        import pooch

        self._check_host(pin)
        pooch.get_logger().setLevel(logging.ERROR)
        downloader = pooch.HTTPDownloader(progressbar=self, chunk_size=CHUNK_BYTES, timeout=SILENCE_SECONDS)
        target, start = _cache_path(pin), self._end
        target.parent.mkdir(parents=True, exist_ok=True)
        self._label, self._end, fault = f"Downloading {_base_name(pin)}", start + pin.bytes, ""
        for pause in PAUSES:
            if fault:
                log.warning(printable(f"Refused the download of {pin.name}: {fault}. Fetching it again."))
            time.sleep(pause)
            self._done = start
            try:
                pooch.retrieve(pin.url, f"sha256:{pin.sha256}", target.name, target.parent, downloader=downloader)
                return target
            except (OSError, ValueError) as error:
                fault = _download_fault(error)
        raise NotFetched(f"{pin.name}: {len(PAUSES)} downloads from {pin.url} failed: {fault}")

    def update(self, amount: int) -> None:
        self._done = min(self._done + amount, self._end)
        self._report(self._label, self._done, self._size)

    def reset(self) -> None:
        """pooch starts its bar again to fill it. Ours spans many files, and only goes forward."""

    close = reset

    def _check_host(self, pin: Pin) -> None:
        host = urlsplit(pin.url).netloc
        if host not in self._hosts_reached and (reason := obstacle(pin.url, any_answer_will_do=True)):
            raise NotFetched(f"{pin.name}: there is no good copy here, and {host} cannot be reached ({reason})")
        self._hosts_reached.add(host)


def _download_fault(error: OSError | ValueError) -> str:
    if not isinstance(error, OSError):
        return "its checksum is not the pinned one"
    if (response := getattr(error, "response", None)) is not None:
        return f"the server answered {response.status_code} {response.reason}"
    return error.strerror if isinstance(error.strerror, str) else "the connection broke off"


def _unpack(archive: Path, members: list[Pin], report: Report) -> None:
    """Read the archive once, as a stream, and keep only the members that are pinned."""
    waiting = {pin.member: pin for pin in members}
    try:
        with tarfile.open(archive, "r|*") as stream:
            for entry in stream:
                name = entry.name.removeprefix("./")
                if entry.isfile() and name in waiting and (content := stream.extractfile(entry)):
                    report(f"Unpacking {archive.name}", len(members) - len(waiting), len(members))
                    pin = waiting.pop(name)
                    target = _cache_path(pin)
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with tempfile.TemporaryDirectory(dir=target.parent) as staging:
                        staged = Path(staging, target.name)
                        with staged.open("wb") as file:
                            shutil.copyfileobj(content, file)
                        if fault := _fault(staged, pin):
                            raise TabAgentError(f"{archive}: {name}: {fault}")
                        staged.replace(target)
                if not waiting:
                    return
    except (tarfile.TarError, zlib.error, EOFError) as error:
        raise TabAgentError(f"{archive}: not a readable tar archive ({error})") from None
    raise TabAgentError(f"{archive}: has no member {next(iter(waiting))}")


def _fault(path: Path, pin: Pin, by_size_only: bool = False) -> str:
    if (size := path.stat().st_size) != pin.bytes:
        return f"it has {size} bytes, and the pin says {pin.bytes}"
    return "" if by_size_only or file_checksum(path) == pin.sha256 else "its checksum is not the pinned one"


def _cache_path(pin: Pin) -> Path:
    """By checksum, since two revisions can share a name. Windows allows no colon in a file's name."""
    return cache_folder() / "files" / pin.sha256[:16] / re.sub(r"[^\w.-]", "_", _base_name(pin))


def _base_name(pin: Pin) -> str:
    return PurePosixPath(pin.name).name


PAPER_BY_DEFAULT_BELOW_MB = 100

Editions = Mapping[Edition, list[Pin]]


@dataclass(frozen=True)
class Files:
    """The verified files of one edition, by the names of their pins."""

    report: Report
    edition: str = ""
    paths: Mapping[str, Path] = field(default_factory=dict)
    why: str = ""
    """Why this edition and not another."""

    def matching(self, pattern: str) -> dict[str, Path]:
        """In order of name. A `*` also matches `/`."""
        return {name: path for name, path in sorted(self.paths.items()) if fnmatchcase(name, pattern)}

    def some(self, pattern: str) -> dict[str, Path]:
        if not (found := self.matching(pattern)):
            raise TabAgentError(f"the pins of the {self.edition} edition name no file like {pattern}")
        return found

    def one(self, pattern: str) -> Path:
        return next(iter(self.some(pattern).values()))


def default_edition(editions: Editions) -> tuple[Edition, str]:
    if len(editions) == 1:
        return next(iter(editions)), "the only one"
    megabytes = download_size(editions["paper"]) / 1e6
    if megabytes < PAPER_BY_DEFAULT_BELOW_MB:
        return "paper", f"the default, as its download is under {PAPER_BY_DEFAULT_BELOW_MB} MB"
    return "compact", f"the default, as `--edition paper` downloads {megabytes:,.0f} MB"


def open_edition(benchmark: str, editions: Editions, asked: Edition | None, report: Report) -> Files:
    """An edition that was asked for is never swapped. The default gives way to one that is here, if need be."""
    edition, why = default_edition(editions)
    if asked and len(editions) > 1:
        edition, why = asked, "as asked"
    try:
        return Files(report, edition, fetch(editions[edition], report), why)
    except NotFetched as error:
        advice = (
            f"With a network, run `tabagent data get {benchmark} --edition {edition}`. Or set TABAGENT_MIRROR to a"
            " folder that holds the files as <owner>/<repo>/<path>."
        )
        for other, pins in editions.items():
            if other != edition and not (stock := take_stock(pins, report)).absent:
                if not asked:
                    return Files(report, other, stock.found, f"as the {edition} edition could not be downloaded")
                advice += f" The {other} edition is here: use `--edition {other}`."
        raise NotFetched(f"{error}.\n{advice}") from None
