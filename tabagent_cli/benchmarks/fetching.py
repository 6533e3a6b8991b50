"""Which pinned files a benchmark reads: its pins, its editions, and the choice among them."""

import csv
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from tabagent_cli.base.downloads import NotFetched, PinnedFile, download_size, fetch, take_stock
from tabagent_cli.base.errors import TabAgentError
from tabagent_cli.base.places import shipped
from tabagent_cli.base.progress import Report
from tabagent_cli.base.reading import Settings, validate

Edition = Literal["paper", "compact"]


class Pin(PinnedFile):
    """One file of one edition of a data set."""

    edition: Edition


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
