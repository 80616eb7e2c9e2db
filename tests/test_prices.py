import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from clearhead import prices
from clearhead.prices import Usage

USAGES = [Usage(), Usage(700, 50, 9), Usage(150_000, 50_000, 1), Usage(150_000, 50_001, 1), Usage(9, 900_000, 4_000)]


def test_a_cost_is_what_the_price_package_works_out_for_every_kind_of_listing():
    names = sorted({model.id for provider in get_snapshot().providers for model in provider.models})
    kinds = {}
    for name in filter(prices.is_priced, names):
        table = genai_prices.calc_price(genai_prices.Usage(), name.rpartition("/")[2]).model_price
        kinds.setdefault(repr(table), (name, table))
    assert len(kinds) > 50 and any("Tiered" in kind for kind in kinds)
    for name, table in kinds.values():
        for cached, new, output in USAGES:
            theirs = genai_prices.Usage(
                input_tokens=cached + new, cache_read_tokens=cached, cache_write_tokens=new, output_tokens=output
            )
            expected = float(table.calc_price(theirs)["total_price"])
            assert prices.cost(name, Usage(cached, new, output)) == pytest.approx(expected, rel=1e-12), name


def test_a_model_without_a_listing_has_no_cost():
    with pytest.raises(LookupError):
        prices.cost("my-own-model", Usage(1, 1, 1))
