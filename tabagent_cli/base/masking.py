"""Hide keys, tokens, passwords, e-mail addresses, phone and card numbers, the same way in training and in serving.

This runs on every decision, so a pattern is tried only after a quick test has found a sign of it. Every repeat
in a pattern is bounded, or can start only once in a stretch of text, which keeps hostile text linear.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from string import ascii_letters, ascii_lowercase, ascii_uppercase, digits
from typing import Any

from tabagent_cli.base.errors import TabAgentError

SECRET, EMAIL, PHONE, CARD = "[SECRET]", "[EMAIL]", "[PHONE]", "[CARD]"
MAX_NESTING = 128
_MAX_PASSES = 32
# Enough characters to recognise any secret from its start.
_RECOGNISED_WITHIN = 64
_LONGEST_SECRET = 8000  # A private key.

_FOLDED = bytes.maketrans(f"{ascii_uppercase}{digits}".encode(), f"{ascii_lowercase}{'0' * 10}".encode())
_TOKEN_CHARACTERS = bytes.maketrans(f"{ascii_letters}{digits}_-".encode(), b"x" * 64)
_NUMBER_PUNCTUATION = " -.()/\u00a0".encode()

# In a result that is JSON, a line starts after the two characters of an escape, and the second is a letter.
_NEW_LINE = r"(?<=\\[nrt])"
_QUOTE = r"\\{0,7}[\"']"
_SECRET_NAME = (
    r"(?:pass(?:word|wd|phrase|code)s?|secrets?|token|pwd|credentials?|authorization|cookies?|cv[vc]2?"
    r"|(?:api|access|secret|private|auth|account|signing|encryption|license|subscription|master)[ _-]?keys?"
    rf"|(?:(?<![a-z])|{_NEW_LINE})(?:pass|auth|pin))"
)
_CONTACT_NAME = r"(?:phone|mobile|(?<![a-z])(?:tel|cell|fax))(?:[ _-]?(?:number|no))?"
_CARD_NAME = r"(?:card[ _-]?(?:number|num|no)|credit[ _-]?card)"
_CALL_ME = r"(?:call|text|reach|contact) (?:me|us)|my number"
# Signs are looked for in text that is folded: lower case, and 0 for every digit.
_NAME_SIGN = r"pass(?!en)|pwd|pin\b|secret|token|keys?\b|credential|cookie|cv[vc]|auth(?:orization|\b)|sig(?:nature)?="
_CONTACT_SIGN = rf"(?:phone|mobile|tel|cell|fax|card|{_CALL_ME})[^0]{{1,26}}0(?:[ .()/-]{{0,2}}0){{6}}"
_NATIONAL_SIGN = r"00(?:0[ .-]0000|0 000|\) ?-?000| 000000|[ .]00[ .]00[ .]00)"
# What people say about a password, as against what it is.
_NOT_A_PASSWORD = (
    r"(?:not|no|wrong|expired|incorrect|invalid|correct|required|missing|too|being|still|now|the|a|an|my|in|on|to"
    r"|locked|lost|forgotten|weak|strong|old|new|reset|changed|needed|working|compromised|something|same|and|or)\b"
)
_VENDOR_PREFIX = (
    r"[spr]k[-_](?:live|test|proj|ant|lf|or)[-_]|sk[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|xapp-|AIza|hf_|npm_"
    r"|pypi-|gsk_|xai-|pplx-|lsv2_|whsec_|tvly-|SG\.|ya29\."
)
_VENDOR_SIGN = rf"{_VENDOR_PREFIX}|A[KS]IA"

_PRIVATE_KEY = r"(?s)-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----.*?(?:-----END [A-Z ]{1,50}-----|\Z)"
_URL_PASSWORD = r"(://[^\s/:@\[]{0,128}:)[^\s/\"']{1,256}(?=@[\w\[])"
_EMAIL = (
    rf"(?:(?<![\w.%+-])|{_NEW_LINE})(?!(?<=\\)[nrt])"
    r"[\w.%+-]++(?:'[\w.+-]{1,64})?@(?!\dx\.)(?:[\w-]{1,63}\.){1,8}[^\W\d_]{2,24}"
)
_ESCAPED_EMAIL = r"(?<![\w.+-])[\w.+-]++%40(?:[\w-]{1,63}\.){1,8}[^\W\d_]{2,24}"
_VENDOR_KEY = (
    rf"(?:(?<![A-Za-z0-9])|{_NEW_LINE})"
    rf"(?:(?:{_VENDOR_PREFIX})[\w-]{{15,}}(?:\.[\w-]{{16,}})*|A[KS]IA[A-Z0-9]{{16}})"
)
_WEBHOOK = r"(hooks\.slack\.com/[a-z]{1,16}/|/api/webhooks/(?=\d{16}))[\w/-]{16,}"
_CURL_PASSWORD = r"( (?:-u|--user) [\\\"']{0,8}[^\s:]{1,64}:)[^\s\"'\\]+"
# Most things called a key are no secret, so here the value has to look like one too.
_LONG_KEY = (
    rf"((?:[A-Z]_KEY(?:_BASE)?(?:{_QUOTE})? ?[:=] ?(?:{_QUOTE})?|[?&](?:key|sig|[\w-]{{0,16}}[Ss]ignature)=))"
    r"(?=[\w%+/-]{0,40}\d)[\w%+/=-]{12,}"
)
_WEB_TOKEN = rf"(?:(?<![\w-])|{_NEW_LINE})eyJ[\w-]{{8,}}+\.[\w.-]*"
_LONG_WORD = r"(?<![A-Za-z0-9+])[A-Za-z0-9+]{32,}={0,2}"
_SCHEME = rf"(?i)(?:\b|{_NEW_LINE})(bearer\s{{1,4}})(?=[\w.~+/-]{{0,40}}\d|[\w.~+/-]{{16}})[\w.~+/=-]{{6,}}"
_ASSIGNED = (
    rf"(?i)(?P<name>{_SECRET_NAME}(?:{_QUOTE}, ?{_QUOTE}value)?(?:{_QUOTE}|\*\*)?"
    r"[ \t]{0,8}(?:=>|[:=]=?)(?:\*\*(?= ))?+[ \t]{0,8})"
    r"(?:(?P<quote>\\{0,7}[\"'`])(?:(?!(?P=quote))(?:\\.|.))+"
    r"|\[(?=\s*\\*[\"'])[^\]]*\]?"
    r"|(?!(?:null|none|true|false)\b|(?:the|an?|your) [a-z]{2}|\\*[\"'`]|[{\[])"
    r"(?:(?:bearer|basic|token)\s)?[^\s,;&\"]+(?<![}\\]))"
)
_COOKIES = r"(?i)(cookie: ?)[\w.-]{1,64}=[^\r\n\"'\\]*"
_TOLD = (
    rf"(?i)((?:pass(?:word|phrase|code)(?: for \S{{1,64}})? (?:is|was):? (?!{_NOT_A_PASSWORD})"
    r"|(?:pass(?:word|phrase|code)|pwd|token|secret|api[ _-]?key|\bpin|cv[vc])(?: is:?| was| to)? "
    r"(?=[^\s\d]{0,40}\d)(?=[^\s.,]{3})|--(?:password|token|api-key) ))"
    r"(?!\[[A-Z]{4,6}\])(?:\"[^\"\n]{1,128}\"|'[^'\n]{1,128}'|[^\s\"]*[^\s\".,\\])"
)
_TAGGED = rf"(?i)({_SECRET_NAME}>)[^<]{{1,512}}(?=</)"
_CARD = (
    r"\d(?:(?<![\w#]\d)|(?<=\\[nrt]\d))(?<!\d[.-]\d)"
    r"(?:\d{12,18}|\d{3}([ .\u00a0-])(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{4,5}))(?![\w]|-\w)"
)
_INTERNATIONAL_PHONE = r"\+(?:(?<![\w+]\+)|(?<=\\[nrt]\+))\(?\d(?:[ .()/\u00a0-]{0,2}\d){6,16}"
_NATIONAL_PHONE = (
    rf"(?:(?<![\w#.+/-])|{_NEW_LINE})"
    r"(?:(?:1[ .-]?)?\(\d{3}\)[ -]?\d{3}[ .-]?\d{4}|(?:1[ .-])?\d{3}([ .-])\d{3}[ .-]\d{4}"
    r"|0[1-9](?:[ .]\d\d){4}|(?:0[1-9]\d{0,3}|\(0[1-9]\d{0,3}\)) (?:\d{3,4} \d{3,4}|\d{6,8}))(?!\w|[.-]\d)"
)
_NAMED_NUMBER = (
    rf"(?i)((?:(?P<card>{_CARD_NAME})|{_CONTACT_NAME}|{_CALL_ME})(?: back)?(?: is| at| on)?[\\\"':=#* ]{{1,12}})"
    r"(?!\d{4}-\d\d-\d\d\b)\(?\d(?:[ .()/-]{0,2}\d){6,18}"
)

_Replacement = str | Callable[[re.Match[str]], str]
_Suspect = tuple[str, _Replacement, int]

# Compiling waits for the first sign of a pattern, so that importing this module costs next to nothing.
_compiled = cache(re.compile)


def mask(text: str) -> str:
    """The text with a placeholder for each secret. Masking it again changes nothing."""
    for _ in range(_MAX_PASSES):
        for suspect in _suspects(text):
            if (masked := _replace(text, *suspect)) != text:
                text = masked
                break
        else:
            return text
    # Only text made for the purpose uncovers a new secret with every pass.
    return SECRET


def mask_start(text: str, length: int) -> str:
    """At most `length` characters from the start, masked before the cut so that no half of a secret is left."""
    window = length + _RECOGNISED_WITHIN
    masked = mask(text[:window])
    return masked[: length if len(text) <= window else max(0, min(length, len(masked) - _RECOGNISED_WITHIN))]


def mask_end(text: str, length: int) -> str:
    """Give at most `length` characters from the end. What stands before them is read too, as it may name a secret."""
    window = length + _LONGEST_SECRET
    masked = mask(text[-window:])
    return (masked if len(text) <= window else masked[_RECOGNISED_WITHIN:])[-length:]


def mask_value(value: Any) -> Any:
    """Any JSON value in the same shape, with its texts masked and all that lies under a secret's name hidden."""
    return _masked(value, None, 0)


def _masked(value: Any, placeholder: str | None, depth: int) -> Any:
    if isinstance(value, str):
        return placeholder if placeholder and _fits(placeholder, value) else mask(value)
    if depth > MAX_NESTING:
        raise TabAgentError(f"a value is nested deeper than the limit of {MAX_NESTING} levels")
    if isinstance(value, dict):
        masked = {}
        for key, inner in value.items():
            name, hides = _read_key(key) if isinstance(key, str) else (key, None)
            masked[name] = _masked(inner, hides or placeholder, depth + 1)
        return masked
    if isinstance(value, list | tuple):
        return [_masked(inner, placeholder, depth + 1) for inner in value]
    if isinstance(value, int | float) and not isinstance(value, bool):
        if placeholder and _fits(placeholder, str(value)):
            return placeholder
        if isinstance(value, int) and 10**12 <= value < 10**19 and _is_card(str(value)):
            return CARD
    return value


def _fits(placeholder: str, text: str) -> bool:
    return bool(text) if placeholder == SECRET else sum(map(str.isdigit, text)) >= 7


@lru_cache(maxsize=1024)
def _read_key(key: str) -> tuple[str, str | None]:
    """A key as it is stored, and the placeholder for its values if it names a secret."""
    masked = mask(key)
    for placeholder, name in ((SECRET, _SECRET_NAME), (PHONE, _CONTACT_NAME), (CARD, _CARD_NAME)):
        if _compiled(name + r"\Z").search(masked[-40:].strip().lower()):
            return masked, placeholder
    return masked, None


def _suspects(text: str) -> Iterator[_Suspect]:
    """Each pattern that the text shows a sign of, its replacement, and the first place where it could start."""
    raw = text.encode("latin-1", "replace")  # A byte per character, so that places carry over.
    folded = raw.translate(_FOLDED)
    signs = folded.decode("latin-1")  # Looking in a str is quicker than in bytes.
    if "-----begin" in signs:
        yield _PRIVATE_KEY, SECRET, 0
    if "@" in signs:
        if "://" in signs:
            yield _URL_PASSWORD, _after_name, 0
        yield _EMAIL, EMAIL, signs.rfind(" ", 0, signs.find("@"))
    if "%00" in signs:
        yield _ESCAPED_EMAIL, EMAIL, 0
    if "hooks" in signs:
        yield _WEBHOOK, _after_name, 0
    if "curl " in signs:
        yield _CURL_PASSWORD, _after_name, signs.find("curl ")
    if "bearer" in signs:
        yield _SCHEME, _after_name, 0
    if name := _compiled(_NAME_SIGN).search(signs):
        start = name.start() - len("subscription_")
        if "cookie:" in signs:
            yield _COOKIES, _after_name, start
        if ":" in signs or "=" in signs:
            yield _ASSIGNED, lambda found: found["name"] + (found["quote"] or "") + SECRET, start
            yield _LONG_KEY, _after_name, start
        if "</" in signs:
            yield _TAGGED, _after_name, start
        yield _TOLD, _after_name, start
    words = raw.translate(_TOKEN_CHARACTERS)
    if (start := words.find(b"x" * 11)) >= 0:
        if "eyj" in signs:
            yield _WEB_TOKEN, SECRET, start
        if b"x" * 15 in words and (key := _compiled(_VENDOR_SIGN).search(text)):
            yield _VENDOR_KEY, _key_or_word, key.start()
        if b"x" * 32 in words:
            yield _LONG_WORD, _random_or_word, 0
    if "00" in signs and b"0000000" in (numbers := folded.translate(None, _NUMBER_PUNCTUATION)):
        if b"+0000000" in numbers:
            yield _INTERNATIONAL_PHONE, _phone_or_number, 0
        if b"0" * 13 in numbers:
            yield _CARD, _card_or_number, 0
        if b"0" * 9 in numbers and (phone := _compiled(_NATIONAL_SIGN).search(signs)):
            yield _NATIONAL_PHONE, PHONE, phone.start() - len("(01234) 5")
        if contact := _compiled(_CONTACT_SIGN).search(signs):
            yield _NAMED_NUMBER, _named_number, contact.start() - len("credit_")


def _replace(text: str, pattern: str, replacement: _Replacement, start: int) -> str:
    pieces: list[str] = []
    done = 0
    for found in _compiled(pattern).finditer(text, max(0, start)):
        pieces += text[done : found.start()], replacement if isinstance(replacement, str) else replacement(found)
        done = found.end()
    return "".join([*pieces, text[done:]]) if pieces else text


def _after_name(found: re.Match[str]) -> str:
    return found[1] + SECRET


def _named_number(found: re.Match[str]) -> str:
    return found[1] + (CARD if found["card"] else PHONE)


def _key_or_word(found: re.Match[str]) -> str:
    """`hf_hub_download_file` has a key's prefix, but nothing random after it."""
    is_name = _compiled(r"[a-z]{1,14}(?:[_-][a-z]{1,14})+").fullmatch(found[0])
    return found[0] if is_name else SECRET


def _random_or_word(found: re.Match[str]) -> str:
    """Hashes have one letter case and long names have few digits, while a random key has plenty of all three."""
    word = found[0]
    is_random = not word.islower() and not word.isupper() and 2 < sum(map(str.isdigit, word)) < len(word)
    return SECRET if is_random else word


def _card_or_number(found: re.Match[str]) -> str:
    number = "".join(filter(str.isdigit, found[0]))
    called_a_card = "card" in found.string[max(0, found.start() - 24) : found.start()].lower()
    return CARD if called_a_card or _is_card(number) else found[0]


def _is_card(number: str) -> bool:
    """An issuer's prefix and Luhn's check digit. Timestamps and most order numbers fail one of them."""
    values = [int(digit) for digit in reversed(number)]
    checksum = sum(values[::2]) + sum(sum(divmod(2 * value, 10)) for value in values[1::2])
    return "22" <= number[:2] < "70" and checksum % 10 == 0


def _phone_or_number(found: re.Match[str]) -> str:
    """The longest start that some country's numbering plan allows, because another number may follow it."""
    from phonenumbers import is_possible_number_string

    for group in reversed(list(_compiled(r"\d+").finditer(found[0]))):
        if is_possible_number_string(found[0][: group.end()], "ZZ"):
            return PHONE + found[0][group.end() :]
    return found[0]
