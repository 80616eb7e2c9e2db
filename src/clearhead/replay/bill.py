"""Bill successive requests as a provider with a prefix cache would."""

from __future__ import annotations

from typing import NamedTuple

from clearhead import prices
from clearhead.explain.walk import request_control
from clearhead.wire import marks
from clearhead.wire.meter import Meter
from clearhead.wire.request import Request

SMALLEST_CACHED = 1_024


class Totals(NamedTuple):
    peak_tokens: int
    mean_tokens: int
    cache_hits: float
    """The share of all input tokens that were read from the cache."""
    dollars: float


class Bill:
    """The cache holds the previous request, by whole messages, for as long as the request's markers say."""

    def __init__(self, priced_as: str) -> None:
        self._priced_as = priced_as
        self._sizes: list[int] = []
        self._cached = 0
        self._dollars = 0.0
        self._control: tuple[str, ...] = ()
        self._chain: list[str] = []
        self._sums = [0]
        self._time: float | None = None

    def add(self, request: Request, reply_tokens: int, time: float | None) -> None:
        meter = Meter(request)
        control = request_control(request)
        shared = min(len(request.chain), len(self._chain)) if control == self._control else 0
        while shared and request.chain[shared - 1] != self._chain[shared - 1]:
            shared -= 1
        del self._sums[shared + 1 :]
        for message in request.messages[shared:]:
            self._sums.append(self._sums[-1] + meter.messages([message]).tokens)

        head = meter.control([]).tokens
        cached = head + self._sums[shared] if control == self._control else 0
        lifetime = marks.lifetime(request.marks)
        if cached < SMALLEST_CACHED or (lifetime and time and self._time and time - self._time > lifetime):
            cached = 0
        self._sizes.append(head + self._sums[-1])
        self._cached += cached
        self._dollars += prices.cost(self._priced_as, prices.Usage(cached, self._sizes[-1] - cached, reply_tokens))
        self._control, self._chain, self._time = control, request.chain, time

    def totals(self) -> Totals:
        total = sum(self._sizes)
        return Totals(
            max(self._sizes), round(total / len(self._sizes)), round(self._cached / total, 4), round(self._dollars, 6)
        )
