"""What hiding has really saved so far, so that a filter stops where its forecasts were wrong.

A forecast trusts the head. If requests do not fit the head, only the searches that follow show it.
"""

import threading
from collections import deque

from tabagent_cli.filtering.cost import REPLY_TOKENS, SHARED_WINDOW, Prices
from tabagent_cli.filtering.offer import Call, Terms

ALLOWANCE = 4
"""Hiding may lose the price of this many calls with every tool before it stops."""
RETRY_SHARE = 0.005
"""Each call pays off this share of its price from a loss, so that hiding is tried again in time."""
MOST_CREDIT = 200
"""Past savings count up to the price of this many calls, so that a change for the worse is noticed."""


class Ledger:
    """One agent's balance in USD against sending every tool. Sizes are in tokens. Threads may share one."""

    def __init__(self, prices: Prices) -> None:
        self._prices, self._balance = prices, 0.0
        self._calls, self._mean_price = 0, 0.0
        self._first_lists: deque[int] = deque(maxlen=SHARED_WINDOW)
        self._lock = threading.Lock()

    @property
    def is_overdrawn(self) -> bool:
        return self._balance < -ALLOWANCE * self._mean_price

    def add_first_call(self, terms: Terms, call: Call, every: float, sent: float, list_hash: int) -> float:
        """Book a conversation's first call, with `sent` of `every` tokens of tools, and give what it saved."""
        with self._lock:
            recurs = list_hash in self._first_lists
            self._first_lists.append(list_hash)
        paid = self._new_start(terms, call, sent, is_shared=recurs or sent == every)
        return self._add_call(self._new_start(terms, call, every, is_shared=True), paid)

    def add_later_call(self, terms: Terms, call: Call, every: float, sent: float, cached: float | None) -> float:
        """Book a later call, and give what it saved. `cached` is the cached part of its tools, None for a new list."""
        rest = terms.prompt_tokens + call.earlier
        if cached is None:
            paid = self._new_start(terms, call, sent, is_shared=sent == every)
        else:
            paid = self._bill(terms, call, sent, cached + rest)
        return self._add_call(self._bill(terms, call, every, every + rest), paid)

    def add_search(self, terms: Terms, call: Call, before: float, after: float) -> None:
        """Book the further call that a search takes. Its tools have grown from `before` to `after`."""
        known = before + terms.prompt_tokens + call.history if terms.search == "append" else 0
        price = self._bill(terms, call, after, known, REPLY_TOKENS)
        with self._lock:
            self._balance -= price

    def _add_call(self, price: float, paid: float) -> float:
        with self._lock:
            self._calls += 1
            self._mean_price += (price - self._mean_price) / self._calls
            self._balance = min(self._balance + price - paid + RETRY_SHARE * price, MOST_CREDIT * self._mean_price)
        return float(price - paid)

    def _new_start(self, terms: Terms, call: Call, tools: float, is_shared: bool) -> float:
        """Price a call with a list that is new to its conversation. `is_shared` if others have sent that list."""
        warmth = (terms.caching.warmth or 0) * is_shared
        warm, cold = (self._bill(terms, call, tools, known) for known in (tools + terms.prompt_tokens, 0))
        return warmth * warm + (1 - warmth) * cold

    def _bill(self, terms: Terms, call: Call, tools: float, known: float, reply: float = 0) -> float:
        return terms.caching.bill(self._prices, tools + terms.prompt_tokens + call.history, known, reply)
