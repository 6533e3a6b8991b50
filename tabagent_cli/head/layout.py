"""Where each feature lies in the array that the learner reads."""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np

from tabagent_cli.head.catalog import MATCHES
from tabagent_cli.head.profiles import PROFILES
from tabagent_cli.head.sparse import Mask
from tabagent_cli.schema.operators_base import Operator

SCORES = ("ridge", "vote", "prior", "lookalikes", *PROFILES)
FLAGS = ("seen", "fresh", "unseen-match", "used", "used-last")
EITHER_SIGN = ("used", "used-last", "schema value", "state value", "dependency value")
"""Any other feature is evidence for a candidate, and must not turn against one: by a fluke in a small set, or
because leaving a group out lowers the prior of exactly the candidates that it chose."""


class Layout:
    """Each text field's matches, the scores and the card's; the same again, standardised within the decision; flags."""

    def __init__(self, text_fields: int, computed: tuple[str, ...] = ()) -> None:
        self.match_count, self.computed = len(MATCHES) * text_fields, computed
        half = self.match_count + len(SCORES) + len(computed)
        self.names = [*MATCHES * text_fields, *SCORES, *computed] * 2 + [*FLAGS]
        self.raw, self.standard = slice(half), slice(half, 2 * half)
        self.standard_request_matches = slice(half, half + len(MATCHES))
        self.flag = {name: 2 * half + place for place, name in enumerate(FLAGS)}

    def named(self, names: Iterable[str]) -> Mask:
        return np.isin(self.names, list(names))

    def within(self, part: slice) -> Mask:
        mask = np.zeros(len(self.names), bool)
        mask[part] = True
        return mask


def layout_of(text_fields: int, operators: Sequence[Operator]) -> Layout:
    """A card's feature goes by its family, and by whether its weight may have either sign."""
    names = (f"{each.feature.family} {'evidence' if each.direction else 'value'}" for each in operators)
    return _layout(text_fields, tuple(names))


_layout = cache(Layout)
