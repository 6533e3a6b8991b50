"""Hide keys, tokens, passwords, e-mail addresses, phone and card numbers, the same way in training and in serving.

This runs on every decision, so a pattern is tried only after a quick test has found a sign of it. Every repeat
in a pattern is bounded, or can start only once in a stretch of text, which keeps hostile text linear. The patterns
are ASCII ones, so that a letter of another script ends a secret as a space does: many scripts have no spaces.
"""

import re
import sys
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from string import ascii_letters, ascii_lowercase, ascii_uppercase, digits
from typing import Any, NamedTuple

from pydantic_core import SchemaValidator, core_schema

from tabagent_cli.base.reading import check_nesting

SECRET, EMAIL, PHONE, CARD = "[SECRET]", "[EMAIL]", "[PHONE]", "[CARD]"
MAX_NESTING = 128
_MAX_PASSES = 32
_RECOGNISED_WITHIN = 64  # Enough characters to recognise any secret from its start.
_LONGEST_SECRET = 8000  # A private key.

_FOLDED = bytes.maketrans(f"{ascii_uppercase}{digits}".encode(), f"{ascii_lowercase}{'0' * 10}".encode())
_TOKEN_CHARACTERS = bytes.maketrans(f"{ascii_letters}{digits}_-".encode(), b"x" * 64)
# One character for one, so that places carry over: full-width forms, Arabic, Indian and Thai digits, spaces and quotes.
_PLAIN = {0xFEE0 + code: code for code in range(0x21, 0x7F)} | str.maketrans("\u00a0\u3000“”„«»「」", '  """""""')
_PLAIN |= {zero + digit: ord("0") + digit for zero in (0x660, 0x6F0, 0x966, 0x9E6, 0xE50) for digit in range(10)}
# U+0130, the dotted capital I, is left out because its lower case is two characters.
_NOT_PLAIN = rf"[{''.join(map(chr, _PLAIN))}\u00c0-\u012f\u0131-\u052f\u1e00-\u1eff]+"

_LETTER = r"\w\u00c0-\u052f\u1e00-\u1eff"  # Latin, Greek and Cyrillic.
_OTHER_SCRIPT = r"[\u0590-\u1dff\u3040-\ud7af]"
# In a result that is JSON, a line starts after the two characters of an escape, and the second is a letter.
_NEW_LINE = r"(?<=\\[nrt])"
_QUOTE = r"\\{0,7}[\"']"
_PASSWORD_ELSEWHERE = (
    "passwort|kennwort|mot de passe|contraseña|contrasena|clave|senha|palavra-passe|wachtwoord|hasło|haslo|heslo|şifre"
    "|sifre|parola|lösenord|passord|adgangskode|salasana|jelszó|kata sandi|mật khẩu|пароль|κωδικός|密码|密碼|口令"
    "|パスワード|暗証番号|비밀번호|비번|كلمة المرور|كلمة السر|رمز عبور|סיסמה|पासवर्ड|পাসওয়ার্ড|รหัสผ่าน"
)
_PASSWORD = rf"(?:pass(?:word|wd|phrase|code)s?|pwd|(?:\b|{_NEW_LINE})pw\b|{_PASSWORD_ELSEWHERE})"
_TICKET = r"(?<!boarding.)(?<!season.)(?<!parking.)(?<!guest.)(?<!day.)(?<!bus.)(?<!ski.)(?<!rail.)"
_PLAIN_WORD = (
    rf"secrets?|token|credentials?|authorization|cookies?|(?:(?<![a-z])|{_NEW_LINE})(?:{_TICKET}pass|auth|pin)"
)
_SECRET_NAME = (
    rf"(?:(?P<password>{_PASSWORD})|(?P<word>{_PLAIN_WORD})|cv[vc]2?|密钥|令牌"
    r"|(?:api|access|secret|private|auth|account|signing|encryption|license|subscription|master)[ _-]?keys?)"
)
# As in PASSWORD_PROD, api_key_2 or new_password1. Other endings, such as `token_count`, name no secret.
_WHICH_ONE = (
    r"(?:(?<!pass)(?<!pin)(?<!auth)[_-](?:\d\d?|prod(?:uction)?|dev|staging|test|live|old|new|confirm(?:ation)?|hash"
    r"|base)|(?<=word|.key)\d)?"
)
_CONTACT_NAME = (
    r"(?:phone|mobile|t[eé]l[eé]fono?|telefone|(?<![a-z])(?:tel|cell|fax)|телефон|电话|手机|電話|携帯|전화)"
    r"(?:[ _-]?(?:number|nummer|no))?"
)
_CARD_NAME = r"(?:card[ _-]?(?:number|num|no)|credit[ _-]?card|卡号|卡號|カード番号|카드 ?번호)"
_CALL_ME = r"(?:call|text|reach|contact) (?:me|us)|my number"
# Signs are looked for in text that is folded: lower case, and 0 for every digit.
# Two engines run them (see `_occurs`), so they have no lookaround and no \b.
_NAME_SIGN = (
    r"pass(?:e?$|[^e]|e[^n])|pwd|secret|sig(?:nature)?=|token|authorization|credential|cookie|cv[vc]"
    r"|(?:pw|pin|auth)(?:[^a-z0_]|$)|keys?(?:[^a-z]|$)"
    r"|parola|senha|sifre|salasana|h[ae]slo|kennwort|kode|kata sandi|clave|contrasena|wachtwoord"
)
_CONTACT_SIGN = rf"(?:phone|mobile|tel|cell|fax|card|{_CALL_ME})[^0]{{1,26}}0(?:[ .()/-]{{0,2}}0){{6}}"
_NATIONAL_SIGN = r"00(?:0[ .-]0000|0 000|\) ?-?000| 000000|[ .]00[ .]00[ .]00)"
# The words that go on with the sentence, and those that people say about a password, as against what it is.
_SMALL_WORD = (
    r"(?i:the|an?|your|and|or|but|so|then|please|thanks?|i|it|is|was|to|for|in|on|at|with|if|how|what|why|can(?:not)?"
    r"|could|not|no|now|too|still|again|since|every|because|after|when|und|bitte|et|merci|y|e|por|и)"
    r"(?![\w@#$%&*+=-])"
)
_ABOUT_A_PASSWORD = (
    r"(?i:wrong|expired|incorrect|invalid|correct|required|missing|being|my|locked|lost|forgotten|weak|strong|old|new"
    r"|reset|changed|needed|working|compromised|something|same|blocked|declined|rejected|refused|accepted|stolen"
    r"|hacked|leaked|saved|stored|entered|disabled|failing|case)\b"
)
# The same in German, French, Spanish, Portuguese, Italian and Dutch: the starts of words, and then whole words.
_ABOUT_IT_ELSEWHERE = (
    r"(?:falsch|abgelaufen|ungültig|gesperrt|vergessen|[ck]orre|richtig|incorr|inv[aá]lid|v[aá]lid|expir|bloqu|oubli"
    r"|perdu|demasiad|obligat|err[aó]|scadut|sbagliat|verlopen|onjuist|geblokkeerd|(?:nicht|zu|sehr|leider|schon|noch"
    r"|wieder|immer|seit|jetzt|ein|das|weg|faux|trop|très|toujours|déjà|bon|l[ae]|el|un[ae]?|muy|muito|o|troppo|stata"
    rf"|niet|fout|te)(?![{_LETTER}]))"
)
_IS = r"is|was|to|ist|lautet|auf|est|es|é|è|är|er|on|je|jest|это|на|adalah|là|هي|היא"
_VENDOR_PREFIX = (
    r"[spr]k[-_](?:live|test|proj|ant|lf|or)[-_]|sk[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|xapp-|AIza|hf_|npm_"
    r"|pypi-|gsk_|xai-|pplx-|lsv2_|whsec_|tvly-|SG\.|ya29\."
)
_VENDOR_SIGN = rf"{_VENDOR_PREFIX}|A[KS]IA"

# In each pattern the secret is the group that closes last, or else the whole match.
_PRIVATE_KEY = r"(?s)-----BEGIN [A-Z ]{0,30}PRIVATE KEY[A-Z ]{0,10}-----.*?(?:-----END [A-Z ]{1,50}-----|\Z)"
_URL_PASSWORD = r"://[^\s/:@\[]{0,128}:([^\s/\"']{1,256})(?=@[\w\[])"
_DOMAIN = rf"(?:[{_LETTER}-]{{1,63}}\.){{1,8}}[A-Za-z\u0400-\u04ff]{{2,24}}"
_EMAIL = (
    rf"(?:(?:(?<![{_LETTER}.%+-])|{_NEW_LINE})(?!(?<=\\)[nrt])[{_LETTER}.%+-]++(?:'[\w.+-]{{1,64}})?"
    rf"|{_OTHER_SCRIPT}{{1,4}})@(?!\dx\.){_DOMAIN}"
)
_ESCAPED_EMAIL = rf"(?<![\w.+-])[\w.+-]++%40{_DOMAIN}"
_VENDOR_KEY = (
    rf"(?:(?<![A-Za-z0-9])|{_NEW_LINE})"
    rf"(?:(?:{_VENDOR_PREFIX})[\w-]{{15,}}(?:\.[\w-]{{16,}})*|A[KS]IA[A-Z0-9]{{16}})"
)
_WEBHOOK = r"(?:hooks\.slack\.com/[a-z]{1,16}/|/api/webhooks/(?=\d{16}))([\w/-]{16,})"
# Most things called a key are no secret, so here the value has to look like one too.
_LONG_KEY = (
    rf"(?:[A-Z]_KEY(?:_BASE)?(?:{_QUOTE})? ?[:=] ?(?:{_QUOTE})?|[?&](?:key|sig|[\w-]{{0,16}}[Ss]ignature)=)"
    r"(?=[\w%+/-]{0,40}\d)([\w%+/=-]{12,})"
)
_WEB_TOKEN = rf"(?:(?<![\w-])|{_NEW_LINE})eyJ[\w-]{{8,}}+\.[\w.-]*"
_LONG_WORD = r"(?<![A-Za-z0-9+])[A-Za-z0-9+]{32,}={0,2}"
_SCHEME = rf"(?i)(?:\b|{_NEW_LINE})bearer\s{{1,4}}(?=[\w.~+/-]{{0,40}}\d|[\w.~+/-]{{16}})([\w.~+/=-]{{6,}})"
_COOKIES = r"(?i)cookie: ?([\w.-]{1,64}=[^\r\n\"'\\]*)"
_TAGGED = rf"(?i){_SECRET_NAME}{_WHICH_ONE}>([^<]{{1,512}}+)(?=</)"

# A value without quotes runs to the next space. It ends sooner only where the next `name=` begins.
_CHARACTER = rf"(?:[!#-+\--:<-\[\]-~{_LETTER}](?<!&)|\\(?![nrt\"'\\])|[,;&](?![\w .-]{{1,24}}[=:]))"
_BARE = rf"(?![{{\[']){_CHARACTER}+(?<![.,;}}])"
_QUOTED = r"(?P<quote>\\{0,7}[\"'`])((?:(?!(?P=quote))(?:\\.|.))+)"
_HAS_DIGIT = r"(?=[!-/:-~\u00c0-\u052f]{0,40}\d)"
# A password that starts with a plain word may be a phrase, which runs on until the sentence does.
_NEXT_WORD = rf" (?!{_SMALL_WORD}|[\w*]{{1,24}}[=:]|[-(*]){_BARE}"
_PHRASE = (
    rf"(?:[A-Za-z\u00c0-\u052f]{{1,24}}(?:{_NEXT_WORD}){{1,8}}"
    rf"|(?=\S{{1,64}} ){_BARE}(?:(?= [A-Za-z]+\d+[A-Za-z]){_NEXT_WORD}){{1,8}})"
)
_ASSIGNED = (
    rf"(?i){_SECRET_NAME}{_WHICH_ONE}(?:{_QUOTE}, ?{_QUOTE}value)?(?P<is_key>{_QUOTE})?(?:\*\*)?"
    r"[ \t]{0,8}(?P<sign>=>|[:=]=?)(?:\*\*(?= ))?+[ \t]{0,8}"
)
_ASSIGNED_VALUE = (
    rf"{_QUOTED}|(\[(?=\s*\\*[\"'])[^\]]*\]?)"
    rf"|(?:\r?\n|\\n)[ \t]{{0,16}}(?![\w-]{{1,64}}:|-)({_HAS_DIGIT}{_BARE}|{_BARE}(?=\r?\n|\\n|\"|\Z))"
    rf"|(?!(?i:null|none|true|false)\b|{_SMALL_WORD} [A-Za-z]{{2}})(?P<bare>(?i:(?:bearer|basic|token) (?!\[))?{_BARE})"
)
_TOLD_VALUE = rf"(?:{_QUOTED}|({_PHRASE}|{_BARE}))"
_TOLD = (
    rf"(?i)(?:pass(?:word|phrase|code)(?: (?:for|of|to|on)(?: [^\s,]{{1,64}}){{1,5}}?)? (?:is|was):? "
    rf"(?!{_SMALL_WORD}|{_ABOUT_A_PASSWORD}(?!(?:{_NEXT_WORD}){{3}}))"
    r"|(?:(?:passwort|kennwort|mot de passe|contrase[ñn]a|mi clave|senha|wachtwoord) (?:lautet|ist?|est?|é)|password è"
    rf"|пароль это):? (?!{_SMALL_WORD}|{_ABOUT_IT_ELSEWHERE})"
    rf"|(?:change|\bset) (?:my|the) password to (?!{_SMALL_WORD})(?=[a-z]{{4,64}}(?:[.,!\"\\\n]|\Z))"
    rf"|{_PASSWORD}(?: (?:for|of|to|on)(?: [^\s,:]{{1,64}}){{1,3}}): (?!{_SMALL_WORD})){_TOLD_VALUE}"
)
# In any language, what follows the word closely is a password if it has a digit in it, or stands out by its script.
_MENTIONED = (
    rf"(?i)(?:{_PASSWORD}(?:(?: [^\s,.]{{1,20}}){{0,4}}? (?:{_IS})| ->?| \(\w{{1,12}}\)|m|m?i[nz]"
    r"|[\w-]{0,3}?(?<=[^ -~]))?:? "
    rf"|(?:token|secret|(?:api|access|secret)[ _-]?key|\bpin|cv[vc])(?: is:?| was| to)? )"
    rf"(?:(?=[\"'][^\s\"']{{3,64}}[\"']){_QUOTED}|{_HAS_DIGIT}(?=[^\s.,]{{3}})({_BARE}))"
)
_UNSPACED = (
    rf"(?i)(?:{_PASSWORD}|密钥|令牌)(?<=[^ -\u052f])(?:[是为為はが는은:]|คือ"
    rf"|{_OTHER_SCRIPT}{{0,6}}(?= ?:|[: \"']{{0,3}}{_HAS_DIGIT}))"
    rf"[: \"']{{0,3}}+(?=[!-~]{{4}})({_BARE})"
)
_COMMAND = (
    r"(?:(?:mysql\w{0,6}|mariadb)\b[^\n|;]{0,200}? -p|(?:sshpass|login|mongo\w{0,8})\b[^\n|;]{0,200}? -p "
    r"|redis-cli\b[^\n|;]{0,200}? -a |--(?:pass|password|token|secret|api-key) (?!-)"
    rf"|curl\b[^\n]{{0,400}}? (?:-u|--user) [\\\"']{{0,8}}[^\s:]{{1,64}}:)(?:{_QUOTED}|([^\s\"'\\]+))"
)
_CARD = (
    r"\d(?:(?<![\w#]\d)|(?<=\\[nrt]\d))(?<!\d[.-]\d)"
    r"(?:\d{12,18}|\d{3}(?:(?: \d{4}){3}|(?:-\d{4}){3}|(?:\.\d{4}){3}|[ .-]\d{6}[ .-]\d{4,5}))(?!\w|-\w)"
)
_INTERNATIONAL_PHONE = r"\+(?:(?<![\w+]\+)|(?<=\\[nrt]\+))\(?\d(?:[ .()/-]{0,2}\d){6,16}"
_NATIONAL_PHONE = (
    rf"(?:(?<![\w#.+/-])|{_NEW_LINE})"
    r"(?:(?:1[ .-]?)?\(\d{3}\)[ -]?\d{3}[ .-]?\d{4}|(?:1[ .-])?\d{3}[ .-]\d{3}[ .-]\d{4}"
    r"|(?:0\d\d?|1[3-9]\d)-\d{4}-\d{4}"
    r"|0[1-9](?:[ .]\d\d){4}|(?:0[1-9]\d{0,3}|\(0[1-9]\d{0,3}\)) (?:\d{3,4} \d{3,4}|\d{6,8}))(?!\w|[.-]\d)"
)
_NAMED_NUMBER = (
    rf"(?: back)?(?: (?:{_IS}|at))?(?:[\\\"':=#* ]|{_OTHER_SCRIPT}){{0,12}}(?<!\w)"
    r"(?!\d{4}-\d\d-\d\d\b)(\(?\d(?:[ .()/-]{0,2}\d){6,18})"
)

_Span = tuple[int, int] | None


def _last_group(found: re.Match[str]) -> _Span:
    return found.span(found.lastindex or 0)


class _Suspect(NamedTuple):
    """A pattern that a text shows a sign of, and the stretch of the text in which it could match."""

    pattern: str
    placeholder: str = SECRET
    start: int = 0
    end: int = sys.maxsize
    secret_in: Callable[[re.Match[str]], _Span] = _last_group


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """Compiling waits for the first sign of a pattern, so that importing this module costs next to nothing."""
    return re.compile(pattern, re.ASCII)


@cache
def _occurs(sign: str) -> Callable[[str], bool]:
    """Make a test for a sign. Pydantic runs it on Rust's engine, which finds one of many words sooner than `re`."""
    return SchemaValidator(core_schema.str_schema(pattern=sign)).isinstance_python


def _sign(sign: str, text: str) -> re.Match[str] | None:
    return _compiled(sign).search(text) if _occurs(sign)(text) else None


def mask(text: str) -> str:
    """Put a placeholder in for each secret. Masking the result again changes nothing."""
    for _ in range(_MAX_PASSES):
        plain = text if text.isascii() else _plain(text)
        for suspect in _suspects(plain):
            if (masked := _replace(text, plain, suspect)) != text:
                text = masked
                break
        else:
            return text
    # Only text made for the purpose uncovers a new secret with every pass.
    return SECRET


def mask_start(text: str, length: int) -> str:
    """Give at most `length` characters from the start, masked before the cut so that no half of a secret is left."""
    window = length + _RECOGNISED_WITHIN
    masked = mask(text[:window])
    return masked[: length if len(text) <= window else max(0, min(length, len(masked) - _RECOGNISED_WITHIN))]


def mask_end(text: str, length: int) -> str:
    """Give at most `length` characters from the end. What stands before them is read too, as it may name a secret."""
    window = length + _LONGEST_SECRET
    masked = mask(text[-window:])
    return (masked if len(text) <= window else masked[_RECOGNISED_WITHIN:])[-length:]


def mask_value(value: Any) -> Any:
    """Copy any JSON value, with its texts masked and all that lies under a secret's name hidden."""
    check_nesting(value, MAX_NESTING)
    return _masked(value, None)


def _masked(value: Any, placeholder: str | None) -> Any:
    if isinstance(value, str):
        return placeholder if placeholder and _fits(placeholder, value) else mask(value)
    if isinstance(value, dict):
        masked = {}
        for key, inner in value.items():
            name, hides = _read_key(key) if isinstance(key, str) else (key, None)
            masked[name] = _masked(inner, hides or placeholder)
        return masked
    if isinstance(value, list | tuple):
        return [_masked(inner, placeholder) for inner in value]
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
    """Give a key as it is stored, and the placeholder for its values if it names a secret."""
    masked = mask(key)
    for placeholder, name in ((SECRET, _SECRET_NAME + _WHICH_ONE), (PHONE, _CONTACT_NAME), (CARD, _CARD_NAME)):
        if _compiled(name + r"\Z").search(masked[-40:].strip().lower()):
            return masked, placeholder
    return masked, None


def _plain(text: str) -> str:
    """Give the text that the patterns read. They ignore the case of ASCII only, so other letters are lowered here."""
    return _compiled(_NOT_PLAIN).sub(lambda found: found[0].lower().translate(_PLAIN), text)


def _suspects(text: str) -> Iterator[_Suspect]:
    """Give each pattern that the text shows a sign of."""
    raw = text.encode("latin-1", "replace")  # A byte per character, so that places carry over.
    folded = raw.translate(_FOLDED)
    signs = folded.decode("latin-1")  # Looking in a str is quicker than in bytes.
    has_other_letters = not text.isascii() and _compiled(r"[\u00c0-\u1eff\u3040-\ud7af]").search(text)
    if "-----begin" in signs:
        yield _Suspect(_PRIVATE_KEY)
    if "@" in signs:
        if "://" in signs:
            yield _Suspect(_URL_PASSWORD)
        yield _Suspect(_EMAIL, EMAIL, signs.rfind(" ", 0, signs.find("@")), f"{signs} ".find(" ", signs.rfind("@")))
    if "%00" in signs:
        yield _Suspect(_ESCAPED_EMAIL, EMAIL)
    if "hooks" in signs:
        yield _Suspect(_WEBHOOK)
    if "bearer" in signs:
        yield _Suspect(_SCHEME)
    if " -" in signs and _compiled(" -[-pau]").search(signs):
        yield _Suspect(_COMMAND)
    name = _sign(_NAME_SIGN, signs)
    is_foreign = has_other_letters and _compiled(f"{_PASSWORD_ELSEWHERE}|密钥|令牌").search(text.lower())
    if name or is_foreign:
        start = name.start() - len("subscription_") if name and not is_foreign else 0
        if "cookie:" in signs:
            yield _Suspect(_COOKIES, SECRET, start)
        if ":" in signs or "=" in signs:
            yield _Suspect(_ASSIGNED, SECRET, start, secret_in=_assigned_value)
            yield _Suspect(_LONG_KEY, SECRET, start)
        if "</" in signs:
            yield _Suspect(_TAGGED, SECRET, start)
        yield _Suspect(_TOLD, SECRET, start)
        yield _Suspect(_MENTIONED, SECRET, start)
        if is_foreign:
            yield _Suspect(_UNSPACED)
    words = raw.translate(_TOKEN_CHARACTERS).decode("latin-1")
    if (start := words.find("x" * 11)) >= 0:
        if "eyj" in signs:
            yield _Suspect(_WEB_TOKEN, SECRET, start)
        if "x" * 15 in words and (key := _sign(_VENDOR_SIGN, raw.decode("latin-1"))):
            yield _Suspect(_VENDOR_KEY, SECRET, key.start(), secret_in=_unless_a_name)
        if "x" * 32 in words:
            yield _Suspect(_LONG_WORD, secret_in=_if_random)
    if "00" in signs and "0000000" in (numbers := folded.translate(None, b" -.()/").decode("latin-1")):
        if "+0000000" in numbers:
            yield _Suspect(_INTERNATIONAL_PHONE, PHONE, secret_in=_possible_phone)
        if "0" * 13 in numbers:
            yield _Suspect(_CARD, CARD, secret_in=_if_a_card)
        if "0" * 9 in numbers and _occurs(_NATIONAL_SIGN)(signs):
            phones = list(_compiled(_NATIONAL_SIGN).finditer(signs))
            start, end = phones[0].start() - len("(01234) 5"), phones[-1].end() + _RECOGNISED_WITHIN
            yield _Suspect(_NATIONAL_PHONE, PHONE, start, end)
        if (contact := _sign(_CONTACT_SIGN, signs)) or has_other_letters:
            start = contact.start() - len("credit_") if contact and not has_other_letters else 0
            if has_other_letters or "card" in signs:
                yield _Suspect(f"(?i){_CARD_NAME}{_NAMED_NUMBER}", CARD, start)
            yield _Suspect(f"(?i)(?:{_CONTACT_NAME}|{_CALL_ME}){_NAMED_NUMBER}", PHONE, start)


def _replace(text: str, plain: str, suspect: _Suspect) -> str:
    pattern, placeholder, start, end, secret_in = suspect
    pieces: list[str] = []
    done = 0
    for found in _compiled(pattern).finditer(plain, max(0, start), end):
        if found.start() >= done and (span := secret_in(found)):
            pieces += text[done : span[0]], placeholder
            done = span[1]
    return "".join([*pieces, text[done:]]) if pieces else text


def _assigned_value(name: re.Match[str]) -> _Span:
    """Find the value after `name:` or `name=`. In a sentence, a word such as "pass" or "secret" may be just that."""
    text, start = name.string, name.end()
    if not (value := _compiled(_ASSIGNED_VALUE).match(text, start)):
        return None
    is_prose = value["bare"] and name["sign"] == ":" and not name["is_key"]
    if is_prose and name["password"] and (phrase := _compiled(_PHRASE).match(text, start)):
        return phrase.span()
    stands_alone = not _compiled(r"(?<!\\)[\w-]").match(text, max(0, name.start() - 1), name.start())
    if (
        is_prose
        and name["word"]
        and stands_alone
        and _compiled(r"(?!Bearer|Basic)[A-Za-z][a-z]{0,11},? [A-Za-z]").match(text, start)
    ):
        return None
    return _last_group(value)


def _unless_a_name(found: re.Match[str]) -> _Span:
    """`hf_hub_download_file` has a key's prefix, but nothing random after it."""
    return None if _compiled(r"[a-z]{1,14}(?:[_-][a-z]{1,14})+").fullmatch(found[0]) else found.span()


def _if_random(found: re.Match[str]) -> _Span:
    """Hashes have one letter case and long names have few digits, while a random key has plenty of all three."""
    word = found[0]
    is_random = not word.islower() and not word.isupper() and 2 < sum(map(str.isdigit, word)) < len(word)
    return found.span() if is_random else None


def _if_a_card(found: re.Match[str]) -> _Span:
    called_a_card = "card" in found.string[max(0, found.start() - 24) : found.start()].lower()
    return found.span() if called_a_card or _is_card("".join(filter(str.isdigit, found[0]))) else None


def _is_card(number: str) -> bool:
    """Check the issuer's prefix and Luhn's digit. Timestamps and most order numbers fail one of them."""
    values = [int(digit) for digit in reversed(number)]
    checksum = sum(values[::2]) + sum(sum(divmod(2 * value, 10)) for value in values[1::2])
    return "22" <= number[:2] < "70" and checksum % 10 == 0


def _possible_phone(found: re.Match[str]) -> _Span:
    """Find the longest start that some country's numbering plan allows, because another number may follow it."""
    from phonenumbers import is_possible_number_string

    ends = reversed([group.end() for group in _compiled(r"\d+").finditer(found[0])])
    end = next((end for end in ends if is_possible_number_string(found[0][:end], "ZZ")), None)
    return (found.start(), found.start() + end) if end else None
