"""Seeded damage to a valid document. FUZZ_ROUNDS multiplies how much is tried."""

import copy
import os
import random

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "1"))
JUNK = [
    *(None, True, False, 0, -1, 2, 0.5, 10**18, 1e308, "", " ", "x", "0", "{", "[]", "\x1b[2J\x00", "../..", "é" * 300),
    *([], {}, [[]], [None], [{}], ["x", 1], {"x": None}, {"type": "text"}, {"name": []}),
]


def _places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from _places(value[key])


def changed_documents(document, count, seed=0):
    """Copies in which one or two values are gone, are junk, or come from another place in the document."""
    rng = random.Random(seed)
    for _ in range(count * ROUNDS):
        changed = copy.deepcopy(document)
        for _ in range(rng.choice((1, 1, 2))):
            if not (places := list(_places(changed))):
                break
            (holder, key), (other, other_key), draw = rng.choice(places), rng.choice(places), rng.random()
            if draw < 0.2:
                del holder[key]
            else:
                holder[key] = copy.deepcopy(other[other_key] if draw < 0.4 else rng.choice(JUNK))
        yield changed


def changed_bytes(content, count, seed=0):
    """Copies that are cut short, or have a stretch lost, doubled or replaced by noise."""
    rng = random.Random(seed)
    for _ in range(count * ROUNDS):
        start = rng.randrange(len(content))
        stop = start + rng.randrange(1, 12)
        middle = rng.choice((b"", content[start:stop] * 2, rng.randbytes(3), b"\n", b'"', b"*a ", b"!!x ", b"? "))
        yield content[:start] if rng.random() < 0.15 else content[:start] + middle + content[stop:]
