"""What the packets would have saved, where requests are only observed."""

from __future__ import annotations

from typing import NamedTuple

from clearhead import prices
from clearhead.briefs.assignment import Assignment
from clearhead.prices import Usage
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

    def compare(self, original: Json, packet: Json, brief: Assignment | None) -> tuple[Cost, Cost]:
        """A brief that the packet would have asked for is on its side, as an estimate."""
        return self._cost(0, original, Usage()), self._cost(1, packet, brief.estimate if brief else Usage())

    def _cost(self, side: int, body: Json, besides: Usage) -> Cost:
        request = self._readers[side].read(body)
        usage, self._last[side] = input_of(request, self._last.get(side)), request
        usage = Usage(*map(sum, zip(usage, besides, strict=True)))
        return Cost(
            usage.cached + usage.new, prices.cost(request.model, usage) if prices.is_priced(request.model) else 0
        )
