"""Find pinned files in the mirror or the cache, and download the others. No file is used unless its checksum holds."""

import logging
import os
import re
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from queue import Empty, SimpleQueue
from threading import Thread
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from tabagent_cli.base.errors import TabAgentError, printable
from tabagent_cli.base.folders import file_checksum
from tabagent_cli.base.places import cache_folder
from tabagent_cli.base.progress import Report, no_report
from tabagent_cli.base.reading import Settings

PROBE_SECONDS: float = 8
SILENCE_SECONDS = 20
PAUSES = (0.0, 0.5, 2.0)
"""The seconds to wait before each attempt at a file."""
CHUNK_BYTES = 2**20

_WRONG_CHECKSUM = "its checksum is not the pinned one"

log = logging.getLogger(__name__)


class NotFetched(TabAgentError):
    """A file is not on this machine, and the network did not supply it."""


class PinnedFile(Settings):
    """A file whose address and bytes are fixed."""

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

    @property
    def base_name(self) -> str:
        return PurePosixPath(self.name).name

    @property
    def cache_path(self) -> Path:
        # By checksum, since two revisions can share a name. Windows allows no colon in a file's name.
        return cache_folder() / "files" / self.sha256[:16] / re.sub(r"[^\w.-]", "_", self.base_name)

    def fault(self, path: Path, by_size_only: bool = False) -> str:
        """Say how the file at `path` differs from this pin, or return nothing."""
        if not path.is_file():
            return "it is missing"
        if (size := path.stat().st_size) != self.bytes:
            return f"it has {size} bytes, and the pin says {self.bytes}"
        return "" if by_size_only or file_checksum(path) == self.sha256 else _WRONG_CHECKSUM


@dataclass
class Stock:
    """What this machine has of some pins."""

    found: dict[str, Path] = field(default_factory=dict)
    absent: list[PinnedFile] = field(default_factory=list)
    """Those with no good copy."""
    damaged: list[str] = field(default_factory=list)
    """A sentence on each bad copy."""


def without_archives(pins: Sequence[PinnedFile]) -> list[PinnedFile]:
    """Keep the files that are read. An archive only carries some of them."""
    archives = {pin.address for pin in pins if pin.member}
    return [pin for pin in pins if pin.url not in archives]


def download_size(pins: Iterable[PinnedFile]) -> int:
    return sum(pin.bytes for pin in pins if not pin.member)


def mirror_folder() -> Path | None:
    named = os.environ.get("TABAGENT_MIRROR")
    if named and not Path(named).is_dir():
        raise TabAgentError(f"{named}: no such folder (named by TABAGENT_MIRROR)")
    return Path(named) if named else None


def take_stock(pins: Sequence[PinnedFile], report: Report = no_report, by_size_only: bool = False) -> Stock:
    """Look for each file in the mirror and then in the cache. This never uses the network."""
    stock, wanted, mirror = Stock(), without_archives(pins), mirror_folder()
    for done, pin in enumerate(wanted):
        report(f"Checking {pin.base_name}", done, len(wanted))
        for path in filter(Path.is_file, [*([mirror / pin.name] if mirror else []), pin.cache_path]):
            if not (fault := pin.fault(path, by_size_only)):
                stock.found[pin.name] = path
                break
            stock.damaged.append(f"{path}: {fault}")
        else:
            stock.absent.append(pin)
    return stock


def fetch(pins: Sequence[PinnedFile], report: Report) -> dict[str, Path]:
    """Download the files that have no good copy here, and return where each file lies, by its name."""
    stock = take_stock(pins, report)
    for damage in stock.damaged:
        log.warning(printable(f"Refused {damage}"))
    addresses = {pin.address for pin in stock.absent}
    sources = [pin for pin in pins if pin.url in addresses]
    downloader = _Downloader(download_size(sources), report)
    for source in sources:
        if members := [pin for pin in stock.absent if pin.member and pin.address == source.url]:
            archive = take_stock([source], report).found.get(source.name) or downloader.get(source)
            _unpack(archive, members, report)
            source.cache_path.unlink(missing_ok=True)
        else:
            downloader.get(source)
    return stock.found | {pin.name: pin.cache_path for pin in stock.absent}


def why_unreachable(url: str, any_answer_will_do: bool = False) -> str:
    """Find out in a few seconds whether `url` answers, and return the reason if it does not."""
    import ssl
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import Request, urlopen

    def ask() -> str:
        try:
            urlopen(Request(url, method="HEAD"), timeout=2 * PROBE_SECONDS).close()
        except (OSError, HTTPException, ValueError) as error:
            reason = getattr(error, "reason", None) or error
            # After a certificate error the host did answer, and the downloader has certificates of its own to try.
            answered = isinstance(reason, ssl.SSLCertVerificationError)
            return "" if answered or (any_answer_will_do and isinstance(error, HTTPError)) else str(reason)
        return ""

    # In a thread, because no timeout covers the look-up of a host's name.
    answers: SimpleQueue[str] = SimpleQueue()
    Thread(target=lambda: answers.put(ask()), daemon=True).start()
    try:
        return answers.get(timeout=PROBE_SECONDS)
    except Empty:
        return f"no answer in {PROBE_SECONDS} s"


class _Downloader:
    """Files one after another, under one progress bar. `update`, `reset` and `close` are for pooch to call."""

    def __init__(self, size: int, report: Report) -> None:
        self._size, self._report = size, report
        self._hosts_reached: set[str] = set()
        self._label, self._done, self._end = "", 0, 0

    def get(self, pin: PinnedFile) -> Path:
        import pooch

        self._check_host(pin)
        pooch.get_logger().setLevel(logging.ERROR)
        over_http = pooch.HTTPDownloader(progressbar=self, chunk_size=CHUNK_BYTES, timeout=SILENCE_SECONDS)
        target, start = pin.cache_path, self._end
        target.parent.mkdir(parents=True, exist_ok=True)
        self._label, self._end, fault = f"Downloading {pin.name}", start + pin.bytes, ""
        for pause in PAUSES:
            if fault:
                log.warning(printable(f"Refused the download of {pin.name}: {fault}. Fetching it again."))
            time.sleep(pause)
            self._done = start
            try:
                pooch.retrieve(pin.url, f"sha256:{pin.sha256}", target.name, target.parent, downloader=over_http)
            except (OSError, ValueError) as error:
                fault = _download_fault(error)
            else:
                target.chmod(0o644)  # pooch leaves it to its owner alone, and a service may run as another user.
                return target
        raise NotFetched(f"{pin.name}: {len(PAUSES)} downloads from {pin.url} failed: {fault}")

    def update(self, amount: int) -> None:
        self._done = min(self._done + amount, self._end)
        self._report(self._label, self._done, self._size)

    def reset(self) -> None:
        """Do nothing: pooch starts its bar again to fill it, and ours spans many files and only goes forward."""

    close = reset

    def _check_host(self, pin: PinnedFile) -> None:
        host = urlsplit(pin.url).netloc
        if host not in self._hosts_reached and (reason := why_unreachable(pin.url, any_answer_will_do=True)):
            raise NotFetched(f"{pin.name}: there is no good copy here, and {host} cannot be reached ({reason})")
        self._hosts_reached.add(host)


def _download_fault(error: OSError | ValueError) -> str:
    if not isinstance(error, OSError):
        return _WRONG_CHECKSUM
    if (response := getattr(error, "response", None)) is not None:
        return f"the server answered {response.status_code} {response.reason}"
    return error.strerror if isinstance(error.strerror, str) else "the connection broke off"


def _unpack(archive: Path, members: list[PinnedFile], report: Report) -> None:
    """Keep the pinned members of an archive. It is read once, as a stream, since it may hold gigabytes of others."""
    import tarfile

    waiting = {pin.member: pin for pin in members}
    try:
        with tarfile.open(archive, "r|*") as stream:
            for entry in stream:
                name = entry.name.removeprefix("./")
                if entry.isfile() and name in waiting and (content := stream.extractfile(entry)):
                    report(f"Unpacking {archive.name}", len(members) - len(waiting), len(members))
                    pin = waiting.pop(name)
                    pin.cache_path.parent.mkdir(parents=True, exist_ok=True)
                    with tempfile.TemporaryDirectory(dir=pin.cache_path.parent) as staging:
                        staged = Path(staging, pin.cache_path.name)
                        with staged.open("wb") as file:
                            shutil.copyfileobj(content, file)
                        if fault := pin.fault(staged):
                            raise TabAgentError(f"{archive}: {name}: {fault}")
                        staged.replace(pin.cache_path)
                if not waiting:
                    return
    except (tarfile.TarError, zlib.error, EOFError) as error:
        raise TabAgentError(f"{archive}: not a readable tar archive ({error})") from None
    raise TabAgentError(f"{archive}: has no member {next(iter(waiting))}")
