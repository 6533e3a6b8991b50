"""What hiding has really saved so far, so that a filter stops where its forecasts were wrong.

A forecast trusts the head. If requests do not fit the head, only the tools that the model then needs show it.
During a pause the filter sends every tool and books what hiding would have saved, which costs nothing to find out.
"""

import threading
from collections import deque

from tabagent_cli.filtering.cost import REPLY_TOKENS, SHARED_WINDOW, Prices
from tabagent_cli.filtering.offer import CallSize, Terms

# These four count in the price of a recent call with every tool.
ALLOWANCE, UNTRAINED_ALLOWANCE = 4, 1
"""The loss at which hiding pauses, for a trained head and for one from a catalog alone."""
PROOF = 8
"""The balance at which a pause ends."""
MOST_CREDIT = 200
"""Past savings and losses count only up to this, so that a change is noticed."""

RECENT_CALLS = 50
RETRY_SHARE = 0.005
"""A paused conversation's first call earns this share of its price, since some agents never show what they called."""


class Ledger:
    """One agent's balance in USD against sending every tool. Sizes are in tokens. Threads may share one."""

    def __init__(self, prices: Prices, is_trained: bool) -> None:
        self._prices, self._balance, self.is_paused = prices, 0.0, False
        self._allowance, self._is_proven = ALLOWANCE if is_trained else UNTRAINED_ALLOWANCE, is_trained
        self._calls, self._mean_price = 0, 0.0
        self._first_lists: deque[int] = deque(maxlen=SHARED_WINDOW)
        self._lock = threading.Lock()

    def require_proof(self) -> None:
        """Pause, unless the head was trained on runs or has already been seen to save."""
        self.is_paused = self.is_paused or not self._is_proven

    def add_first_call(
        self, terms: Terms, call: CallSize, every: float, sent: float, list_hash: int, is_real: bool
    ) -> float:
        """Book a conversation's first call, with `sent` of `every` tokens of tools, and give what it saved."""
        with self._lock:
            recurs = list_hash in self._first_lists
            self._first_lists.append(list_hash)
        paid = self._new_start(terms, call, sent, is_shared=recurs or sent == every)
        return self._add_call(self._new_start(terms, call, every, is_shared=True), paid, is_real)

    def add_paused_start(self, terms: Terms, call: CallSize, every: float) -> None:
        price = self._new_start(terms, call, every, is_shared=True)
        self._add_call(price, (1 - RETRY_SHARE) * price, is_real=False)

    def add_later_call(
        self, terms: Terms, call: CallSize, every: float, sent: float, cached: float | None, is_real: bool
    ) -> float:
        """Book a later call, and give what it saved. `cached` is the cached part of its tools, None for a new list."""
        rest = terms.prompt_tokens + call.earlier
        if cached is None:
            paid = self._new_start(terms, call, sent, is_shared=sent == every)
        else:
            paid = self._bill(terms, call, sent, cached + rest)
        return self._add_call(self._bill(terms, call, every, every + rest), paid, is_real)

    def add_search(self, terms: Terms, call: CallSize, before: float, after: float, is_real: bool) -> None:
        """Book the further call that a search takes. Its tools have grown from `before` to `after`."""
        known = before + terms.prompt_tokens + call.history if terms.search == "append" else 0
        with self._lock:
            self._add(-self._bill(terms, call, after, known, REPLY_TOKENS), is_real)

    def _add_call(self, price: float, paid: float, is_real: bool) -> float:
        with self._lock:
            self._calls += 1
            self._mean_price += (price - self._mean_price) / min(self._calls, RECENT_CALLS)
            self._add(price - paid, is_real)
        return float(price - paid)

    def _add(self, saving: float, is_real: bool) -> None:
        """A real loss only starts a pause, however large it is. The conversations that follow decide its length."""
        allowed, most = -self._allowance * self._mean_price, MOST_CREDIT * self._mean_price
        balance = self._balance + saving
        if balance < allowed:
            self.is_paused = True
        elif balance >= PROOF * self._mean_price > 0:
            self.is_paused, self._is_proven = False, True
        least = min(self._balance, allowed) if is_real else -most
        self._balance = min(max(balance, least, -most), most)

    def _new_start(self, terms: Terms, call: CallSize, tools: float, is_shared: bool) -> float:
        """Price a call with a list that is new to its conversation. `is_shared` if others have sent that list."""
        warmth = (terms.caching.warmth or 0) * is_shared
        warm, cold = (self._bill(terms, call, tools, known) for known in (tools + terms.prompt_tokens, 0))
        return warmth * warm + (1 - warmth) * cold

    def _bill(self, terms: Terms, call: CallSize, tools: float, known: float, reply: float = 0) -> float:
        return terms.caching.bill(self._prices, tools + terms.prompt_tokens + call.history, known, reply)
