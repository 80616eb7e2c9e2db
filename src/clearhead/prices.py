"""A model's window and prices, from the offline `genai-prices` tables."""

from __future__ import annotations

import contextlib
import functools
import math
import re
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from decimal import Decimal

    from genai_prices.types import PriceCalculation

# "us.anthropic.claude-haiku-4-5-20251001-v1:0": perhaps a region, then the maker, its own name, and perhaps a version.
_ON_BEDROCK = re.compile(r"(?:[a-z-]+\.){1,2}([a-z].*?)(?:-v\d+(?::\w+)*|-\d+:\d+)?")

HOUR = 3_600
"""The lifetime, in seconds, of the cache whose writes have a price of their own."""


class Usage(NamedTuple):
    """The tokens of one request: read from the cache, sent new, and written in reply."""

    cached: int = 0
    new: int = 0
    output: int = 0


class LoggedCall(NamedTuple):
    """One call of a model, with the usage that an agent's log gives for it."""

    time: float | None
    model: str
    usage: Usage
    written: int = 0
    """How many of its new tokens were written to the cache, where that is charged for."""
    written_for_an_hour: int = 0
    """How many of those."""


def window(model: str) -> int | None:
    return next(filter(None, (listed.model.context_window for listed in _listings(model))), None)


def is_priced(model: str) -> bool:
    return _listing(model) is not None


def cost(model: str, usage: Usage, *, for_an_hour: bool = False, is_written: bool = True) -> float:
    """US dollars for one request to a priced model. New tokens are cache writes where those have a price.

    A write that is kept `for_an_hour` may cost more. Without `is_written`, new tokens are plain input.
    """
    tiers = _rates(model, for_an_hour, is_written)
    rates = next(each for each in tiers if usage.cached + usage.new > each.above)
    return (usage.cached * rates.cached + usage.new * rates.new + usage.output * rates.output) / 1e6 + rates.request


class _Rates(NamedTuple):
    """Dollars for a million tokens of each kind, and for the request itself, once its input is `above` a size."""

    above: float
    cached: float
    new: float
    output: float
    request: float


@functools.lru_cache(maxsize=256)
def _rates(model: str, for_an_hour: bool, is_written: bool) -> list[_Rates]:
    """Highest tier first. The package's own sum checks its tables anew each time, which takes a third of a step."""
    from genai_prices.types import TieredPrices

    if (listed := _listing(model)) is None:
        raise LookupError(model)
    table = listed.model_price
    write = (table.cache_write_1h_mtok if for_an_hour else None) or table.cache_write_mtok
    write = write if is_written else None
    cached, new = (table.input_mtok if each is None else each for each in (table.cache_read_mtok, write))
    listed_prices = cached, new, table.output_mtok

    def rate(price: Decimal | TieredPrices | None, above: float) -> float:
        if isinstance(price, TieredPrices):
            price = next((tier.price for tier in reversed(price.tiers) if tier.start <= above), price.base)
        return float(price or 0)

    starts = {tier.start for each in listed_prices if isinstance(each, TieredPrices) for tier in each.tiers}
    return [
        _Rates._make([above, *(rate(each, above) for each in listed_prices), rate(table.requests_kcount, above) / 1000])
        for above in sorted({-math.inf, *starts}, reverse=True)
    ]


def _listing(model: str) -> PriceCalculation | None:
    return next(iter(_listings(model)), None)


@functools.lru_cache(maxsize=256)
def _listings(model: str) -> list[PriceCalculation]:
    """Return a model's listings: its cloud's, if its id is Bedrock's or Vertex's, and then its maker's."""
    import genai_prices

    name = model.rpartition("/")[2]  # routers put the provider in front, and an ARN ends in the id
    places: list[tuple[str, str | None]] = [(name, None)]
    if "@" in name:
        places = [(name, "google"), (name.partition("@")[0], None)]
    elif on_bedrock := _ON_BEDROCK.fullmatch(name):
        places = [(name, "aws"), (on_bedrock[1], None), (name, None)]
    found = []
    for its_name, provider in places:
        with contextlib.suppress(LookupError):
            found.append(genai_prices.calc_price(genai_prices.Usage(), its_name, provider_id=provider))
    return found
