"""Tell a model's steps apart by their system prompts.

A step's name holds a hash of its whole prompt, apart from dates and from the places that vary between its calls, such
as a user's name. `p9c1e02ab_4_17` stands for a prompt whose words number 4 and 17 vary. The name alone therefore says
whether a prompt is the step's, in other logs and in the proxy.

Six digits without the `p` are a hash of the prompt's start only. Stored heads have such names, and so does a step
whose prompt is different at nearly every call.

Heads store these names, so the way in which a prompt is cut into words must not change.
"""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from tabagent_cli.base.masking import mask
from tabagent_cli.traces import ModelStep

MANY_VALUES = 10
"""With fewer values in one place, the prompts may be several steps: one for each language or department, say."""

_START_HASH_LENGTH = 6
_WHOLE_PROMPT = re.compile(r"[:-]p[0-9a-f]{8}((?:_\d+)*)(?:\.|$)")
_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?|Oct(?:ober)?"
    r"|Nov(?:ember)?|Dec(?:ember)?)"
)
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_YEAR = r"20\d\d"
_TIME = r"\d\d?:\d\d(?:[\d:.]*\d)?(?:Z|[+-][\d:]*\d)?"
_DATE_FORMS = (
    rf"\d{{4}}[-/]\d\d?[-/]\d\d?(?:T{_TIME})?",
    r"\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?",
    rf"{_YEAR}[01]\d[0-3]\d",
    rf"(?:{_TIME}|\d\d?) ?[AaPp][Mm]|{_TIME}",
    rf"{_DAY}\.? (?:de )?[^\W\d]+ (?:de )?{_YEAR}",  # With the month in any language.
    rf"{_DAY} (?:of )?{_MONTH}|{_MONTH}\.? +(?:{_DAY}|{_YEAR})",
    r"(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|Mon|Tue|Wed|Thu|Fri|Sat|Sun",
)
_DATE = rf"\b(?:{'|'.join(_DATE_FORMS)})\b|\d{{4}}年\d\d?月\d\d?日"
_DATES = re.compile(rf"(?:{_DATE})(?:,? +(?:at )?(?:{_DATE}|{_YEAR}\b|(?:UTC|GMT|[A-Z]{{1,2}}[SDE]T)\b))*")
_INSIDE_A_NAME = re.compile(
    r"\b(Dr|Mrs?|Ms|Prof|[A-Z])\.(?= [A-Z])|(?: (?:van|von|der|de|del|da|di|bin)){1,2}(?= [A-Z])"
)
_MASKED = re.compile(r"\[([A-Z_]+)\]")
_WORD = re.compile(r"\w+(?:['\u2019-]\w+)*|[^\w\s]+")
_SENTENCE_END = re.compile(r"\n|(?<=[a-z]{3}\.)(?<!Prof\.) (?=[A-Z])")
_USER = r"(?:user|customer|caller|client|member|employee|guest|visitor|patient|student|sender|account holder)"
_USERS_NAME = rf"(?:{_USER}(?:['\u2019]s)?[ _]?|their |his |her |my |first |full |^\W{{0,8}})name"
_BEFORE_ANY_NAME = re.compile(
    rf"(?i)(?<![^\W_])(?:{_USERS_NAME} is|(?:{_USERS_NAME}|{_USER}) \W{{0,8}}[:=>]\W{{0,8}})$"
)
_BEFORE_A_CAPITALISED_NAME = re.compile(
    rf"(?i)\b(?:{_USER}(?: is)?(?: called| named| ,)?|(?:talking|speaking|chatting|working|conversation) (?:to|with)"
    r"|(?:assistant|session) (?:for|of|to)|(?:message|request) (?:is )?from|behalf of|(?:logged|signed) in(?: as| :)"
    r"|help(?:ing)?|assist(?:ing)?|serv(?:e|ing))$"
)
_GREETING = re.compile(r"(?:Hello|Hi|Dear) ")


class _Prompt(NamedTuple):
    words: list[str]
    """Without dates. A name of several words is one word."""
    outline: list[str]
    """The words, with blanks for all that may be a name, a number or an id."""
    people: set[str]
    """The words that name a person."""


def step_of(event: ModelStep, decision: str) -> str:
    """Name an answer's step in the way that `decision` names its own, so that the two can be compared."""
    found = _WHOLE_PROMPT.search(decision)
    return _name(event, list(map(int, found[1].split("_")[1:]))) if found and event.prompt else event.name


def names_whole_prompt(decision: str) -> bool:
    return bool(_WHOLE_PROMPT.search(decision))


def outline_of(prompt: str) -> str:
    """Give a prompt's words, with blanks for all that may be a name, a number or an id."""
    return " ".join(_read(prompt).outline)


class StepFinder:
    """Learns which places of a prompt vary. `add` every short answer of the logs first, then ask for names."""

    def __init__(self, fewest_answers: int) -> None:
        self._fewest = fewest_answers
        self._answers: Counter[int] = Counter()
        """By the hash of the prompt's outline."""
        self._values: dict[int, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
        """By the hash of an outline that has recurred, then by the place of a blank."""
        self.recurring: set[str] = set()
        """Each `ModelStep.name` under which some prompt has given enough answers."""

    def add(self, event: ModelStep) -> None:
        words, outline, _ = _read(event.prompt)
        self._answers[key := _outline_key(event)] += 1
        if self._answers[key] >= self._fewest:
            self.recurring.add(event.name)
        for place, word in enumerate(words) if self._answers[key] > 1 else ():
            if not outline[place] and len(values := self._values[key][place]) < MANY_VALUES:
                values.add(word)

    def name(self, event: ModelStep) -> str:
        """Name a step by its whole prompt, or by the prompt's start if no prompt with that start recurs."""
        if not (event.prompt and self.recurring):
            return event.name
        words, _, people = _read(event.prompt)
        if self._answers[key := _outline_key(event)] < self._fewest and event.name not in self.recurring:
            return event.name
        values = self._values.get(key, {})
        return _name(event, [at for at in values if len(values[at]) >= (2 if words[at] in people else MANY_VALUES)])


def _outline_key(event: ModelStep) -> int:
    return hash(outline_of(event.prompt))


def _name(event: ModelStep, varying: Sequence[int]) -> str:
    words = list(_read(event.prompt).words)
    for place in varying:
        words[place : place + 1] = [""]
    places = "".join(f"_{place}" for place in varying)
    return f"{event.name[:-_START_HASH_LENGTH]}p{zlib.crc32(' '.join(words).encode()):08x}{places}"


@lru_cache(maxsize=64)
def _read(prompt: str) -> _Prompt:
    """Read a prompt by its sentences, most of which the calls before it have had too."""
    whole = _Prompt([], [], set())
    for sentence in map(_read_sentence, _SENTENCE_END.split(prompt)):
        whole.words.extend(sentence.words)
        whole.outline.extend(sentence.outline)
        whole.people.update(sentence.people)
    return whole


@lru_cache(maxsize=8192)
def _read_sentence(sentence: str) -> _Prompt:
    # The proxy records prompts masked, and has to know them again unmasked.
    text = _DATES.sub(" ", _MASKED.sub(r"\1", mask(sentence)))
    text = _INSIDE_A_NAME.sub(r"\1", text)
    words, outline, people = read = _Prompt([], [], set())
    for is_value, run in groupby(_WORD.findall(text), _may_be_value):
        for word in [" ".join(run)] if is_value else run:
            if is_person := _is_person(word, " ".join(words[-4:])):
                people.add(word)
            words.append(word)
            outline.append("" if is_value or is_person else word)
    return read


def _is_person(word: str, before: str) -> bool:
    if word[0].isupper() and (_GREETING.match(word) or _BEFORE_A_CAPITALISED_NAME.search(before)):
        return True
    return word[0].isalnum() and bool(_BEFORE_ANY_NAME.search(before))


def _may_be_value(word: str) -> bool:
    """Tell whether a word may be part of a name, a number or an id. Where a script has no capitals, a short one may."""
    if word.islower():
        return "_" in word or any(map(str.isdigit, word))
    return word[0].isalnum() and (word != word.lower() or not word.isalpha() or len(word) <= 4)
