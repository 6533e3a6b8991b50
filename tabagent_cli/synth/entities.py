"""The paper's entity swap: ids, contact details, amounts and names become other well-formed ones."""

import re
from collections.abc import Container
from random import Random
from string import ascii_uppercase, digits

_GIVEN = ("Amara", "Bruno", "Chloe", "Dmitri", "Elif", "Farid", "Greta", "Hiro", "Ines", "Jonas", "Kavya", "Luca")
_FAMILY = ("Adler", "Bianchi", "Costa", "Dubois", "Eriksen", "Fischer", "Gupta", "Haddad", "Ito", "Jansen", "Kowalski")
_NAME = r"[A-Z][a-z]{1,20}"
_ENTITY = re.compile(
    r"(?<![\w.+-])(?P<email>[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,8})"
    r"|(?P<payment>\b[a-z]{1,20}(?:_card)?_\d{5,20}\b)"
    r"|(?P<user>\b[a-z]{2,20}_[a-z]{2,20}_\d{2,4}\b)"
    rf"|(?P<name>(?<=[Mm]y name is ){_NAME}(?: {_NAME})?\b"
    rf"|(?:(?<=I am )|(?<=I['\u2019]m )|(?<=[Tt]his is )){_NAME} {_NAME}\b)"
    r"|(?P<booking>\b(?=[A-Z\d]{0,5}\d)(?=\d{0,5}[A-Z]{2}|[A-Z]\d{1,4}[A-Z]|\d[A-Z]\d{1,3}[A-Z])[A-Z\d]{6}\b)"
    r"|(?:\(\d{3}\) ?|\b\d{3}[ .-])\d{3}[ .-]\d{4}\b"  # A phone number.
    r"|[$€£] ?\d(?:[,.]?\d){0,12}"  # An amount.
    r"|(?<![\w.,])[A-Z]{0,3}\d{5,20}\b|\b[A-Z]\d{4}\b"  # An order or customer id, or a postcode.
)


def swap_entities(text: str, index: int, keep: Container[str] = ()) -> str:
    """For one `index`, an entity becomes the same other one wherever it stands."""
    return _ENTITY.sub(lambda found: found[0] if found[0] in keep else _other(found, index), text)


def _other(found: re.Match[str], index: int) -> str:
    entity, random = found[0], Random(f"{index} {found[0]}")
    names = [random.choice(_GIVEN), random.choice(_FAMILY)]
    match found.lastgroup:
        case "email":
            return f"{'.'.join(names).lower()}{random.randrange(100, 10_000)}@example.com"
        case "user":
            return f"{'_'.join(names).lower()}_{random.randrange(1000, 10_000)}"
        case "name":
            return " ".join(names[: len(entity.split())])
        case "booking":
            entity = re.sub("[A-Z]", lambda _: random.choice(ascii_uppercase), entity)
    # No zero, so that a number keeps its size and stays valid inside JSON.
    return re.sub(r"\d", lambda _: random.choice(digits[1:]), entity)
