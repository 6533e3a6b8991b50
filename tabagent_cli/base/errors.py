"""The one error that users are meant to see."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class TabAgentError(ValueError):
    """A problem that the user can fix. The message names the file, the place and the cause."""


class NotAvailable(TabAgentError):
    """Something optional is missing, such as an extra. Its cells say "not run" with this message; the rest go on."""


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Put the place before the message of an error from code that does not know it."""
    try:
        yield
    except TabAgentError as error:
        raise TabAgentError(f"{place}: {error}") from None


def suggestion(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or a short list of them."""
    by_folded = {option.casefold(): option for option in known}
    if close := get_close_matches(name.casefold(), by_folded, n=1):
        return f"; did you mean {by_folded[close[0]]!r}?"
    return f"; choose from {', '.join(by_folded.values())}" if 0 < len(by_folded) <= 16 else ""


def printable(text: str) -> str:
    """Spell out control characters, so that text from a file cannot drive the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)
