"""A model's window and prices, from the offline `genai-prices` tables."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from decimal import Decimal

    from genai_prices.types import PriceCalculation


class Usage(NamedTuple):
    """The tokens of one request: read from the cache, sent new, and written in reply."""

    cached: int = 0
    new: int = 0
    output: int = 0


def window(model: str) -> int | None:
    listed = _listing(model)
    return listed.model.context_window if listed else None


def is_priced(model: str) -> bool:
    return _listing(model) is not None


def cost(model: str, usage: Usage, *, for_an_hour: bool = False) -> float:
    """US dollars for one request to a priced model. New tokens are cache writes where those have a price.

    A write that is kept `for_an_hour` may cost more.
    """
    rates = next(each for each in _rates(model, for_an_hour) if usage.cached + usage.new > each.above)
    return (usage.cached * rates.cached + usage.new * rates.new + usage.output * rates.output) / 1e6 + rates.request


class _Rates(NamedTuple):
    """Dollars for a million tokens of each kind, and for the request itself, once its input is `above` a size."""

    above: float
    cached: float
    new: float
    output: float
    request: float


@functools.lru_cache(maxsize=256)
def _rates(model: str, for_an_hour: bool) -> list[_Rates]:
    """Highest tier first. The package's own sum checks its tables anew each time, which takes a third of a step."""
    from genai_prices.types import TieredPrices

    if (listed := _listing(model)) is None:
        raise LookupError(model)
    table = listed.model_price
    write = (table.cache_write_1h_mtok if for_an_hour else None) or table.cache_write_mtok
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


@functools.lru_cache(maxsize=256)
def _listing(model: str) -> PriceCalculation | None:
    import genai_prices

    try:
        # Routers put the provider in front: "deepseek/deepseek-chat".
        return genai_prices.calc_price(genai_prices.Usage(), model.rpartition("/")[2])
    except LookupError:
        return None
