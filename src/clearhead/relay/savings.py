"""What the packets would have saved, where requests are only observed."""

from __future__ import annotations

from typing import NamedTuple

from clearhead import prices
from clearhead.replay.bill import input_of
from clearhead.settings import Settings
from clearhead.wire.plain import Json
from clearhead.wire.replies.base import Replies
from clearhead.wire.request import Reader, Request


class Cost(NamedTuple):
    tokens: int
    dollars: float
    """For the input, as a provider with a prefix cache bills it. 0 for a model without a price."""


class Savings:
    def __init__(self, replies: Replies, settings: Settings) -> None:
        self._readers = [Reader(replies.wire.name, settings.user_results) for _ in range(2)]
        self._last: dict[int, Request] = {}

    def compare(self, original: Json, packet: Json) -> tuple[Cost, Cost]:
        return self._cost(0, original), self._cost(1, packet)

    def _cost(self, side: int, body: Json) -> Cost:
        request = self._readers[side].read(body)
        usage, self._last[side] = input_of(request, self._last.get(side)), request
        return Cost(
            usage.cached + usage.new, prices.cost(request.model, usage) if prices.is_priced(request.model) else 0
        )
