"""Bill successive requests as a provider with a prefix cache would."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import NamedTuple

from clearhead import prices
from clearhead.journal.events import Spend
from clearhead.prices import Usage
from clearhead.wire.meter import Meter, control_of
from clearhead.wire.request import Request, shared_start

DEFAULT_MODEL = "gpt-5.1"
"""Stands in for a model that is not named, or has no listed price."""
SMALLEST_CACHED = 1_024
_HOUR = 3_600


class Totals(NamedTuple):
    peak_tokens: int
    mean_tokens: int
    cache_hits: float
    """The share of all input tokens that were read from the cache."""
    dollars: float


class Bill:
    """Adds up the tokens and dollars of successive requests."""

    def __init__(self) -> None:
        self._usages: list[Usage] = []
        self._dollars = 0.0
        self._last: Request | None = None
        self._time: float | None = None

    def add(self, request: Request, reply_tokens: int, time: float | None) -> None:
        """Bill one request and its reply. The request's markers say how long the cache lasts, and so its price."""
        lifetime = request.cache_seconds
        is_cold = lifetime and time and self._time and time - self._time > lifetime
        self._usages.append(input_of(request, None if is_cold else self._last))
        self._dollars += cost(request.model, self._usages[-1]._replace(output=reply_tokens), lifetime == _HOUR)
        self._last, self._time = request, time

    def totals(self, besides: Iterable[Spend] = ()) -> Totals:
        sizes = [each.cached + each.new for each in self._usages]
        hits = sum(each.cached for each in self._usages) / sum(sizes)
        dollars = self._dollars + sum(map(cost_of, besides))
        return Totals(max(sizes), round(sum(sizes) / len(sizes)), round(hits, 4), round(dollars, 6))


def input_of(request: Request, before: Request | None) -> Usage:
    """Split a request's tokens into cached and new. The cache holds the request before, by whole messages."""
    meter, same = Meter(request), shared(before, request) if before else None
    start = meter.control([]).tokens + meter.messages(request.messages[: same or 0]).tokens
    rest = meter.messages(request.messages[same or 0 :]).tokens
    return Usage(start, rest) if same is not None and start >= SMALLEST_CACHED else Usage(0, start + rest)


def shared(before: Request, after: Request) -> int | None:
    """How many messages two requests begin with in common. None if they differ ahead of their messages."""
    if control_of(before) != control_of(after):
        return None
    return shared_start(operator.ne, before.chain, after.chain)


def cost(model: str, usage: Usage, for_an_hour: bool = False) -> float:
    """Return the dollars for some usage, at the default model's prices if this one has none."""
    return prices.cost(model if prices.is_priced(model) else DEFAULT_MODEL, usage, for_an_hour=for_an_hour)


def cost_of(spend: Spend) -> float:
    return cost(spend.model, spend.usage)
