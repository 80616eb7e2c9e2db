"""What the packets would have saved, where requests are only observed."""

from __future__ import annotations

from typing import NamedTuple

from clearhead import prices
from clearhead.relay.faults import size_of
from clearhead.replay.bill import Bill
from clearhead.settings import Settings
from clearhead.wire.plain import Json
from clearhead.wire.replies.base import Replies
from clearhead.wire.request import Reader


class Cost(NamedTuple):
    tokens: int
    dollars: float
    """For the input, as a provider with a prefix cache bills it. 0 for a model without a price."""


class Savings:
    def __init__(self, replies: Replies, settings: Settings) -> None:
        self._readers = [Reader(replies.wire.name, settings.user_results) for _ in range(2)]
        self._bills: dict[tuple[int, str], tuple[Bill, float]] = {}

    def compare(self, original: Json, packet: Json) -> tuple[Cost, Cost]:
        return self._cost(0, original), self._cost(1, packet)

    def _cost(self, side: int, body: Json) -> Cost:
        request = self._readers[side].read(body)
        if not prices.is_priced(request.model):
            return Cost(size_of(request).tokens, 0)
        bill, before = self._bills.get((side, request.model)) or (Bill(request.model), 0)
        bill.add(request, 0, None)
        self._bills[side, request.model] = bill, bill.totals().dollars
        return Cost(size_of(request).tokens, bill.totals().dollars - before)
