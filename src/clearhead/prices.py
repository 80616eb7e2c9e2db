"""A model's window and prices, from the offline `genai-prices` tables."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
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


def cost(model: str, usage: Usage) -> float:
    """US dollars for one request to a priced model. New tokens are cache writes where those have a price."""
    import genai_prices

    listed = _listing(model)
    if listed is None:
        raise LookupError(model)
    tokens = genai_prices.Usage(
        input_tokens=usage.cached + usage.new,
        cache_read_tokens=usage.cached,
        cache_write_tokens=usage.new,
        output_tokens=usage.output,
    )
    return float(listed.model_price.calc_price(tokens)["total_price"])


@functools.lru_cache(maxsize=256)
def _listing(model: str) -> PriceCalculation | None:
    import genai_prices

    try:
        # Routers put the provider in front: "deepseek/deepseek-chat".
        return genai_prices.calc_price(genai_prices.Usage(), model.rpartition("/")[2])
    except LookupError:
        return None
