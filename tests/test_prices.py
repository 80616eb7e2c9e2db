import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from clearhead import prices
from clearhead.prices import Usage

USAGES = [Usage(), Usage(700, 50, 9), Usage(150_000, 50_000, 1), Usage(150_000, 50_001, 1), Usage(9, 900_000, 4_000)]


def test_a_cost_is_what_the_price_package_works_out_for_every_kind_of_listing():
    providers = get_snapshot().providers
    names = sorted({model.id for provider in providers for model in provider.models})
    bedrocks = {model.id for provider in providers if provider.id == "aws" for model in provider.models}
    kinds = {}
    for name in filter(prices.is_priced, names):
        if name.startswith("regional.") or (name not in bedrocks and "." in name.rpartition("/")[2].partition("-")[0]):
            continue
        provider = "aws" if name in bedrocks else None
        table = genai_prices.calc_price(genai_prices.Usage(), name.rpartition("/")[2], provider_id=provider).model_price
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


@pytest.mark.parametrize(
    ("model", "like", "factor"),
    [
        ("global.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5", 1),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5", 1.1),  # a region costs more
        ("bedrock/eu.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5", 1.1),
        ("arn:aws:bedrock:us-east-1:123456789012:inference-profile/us.anthropic.claude-opus-5", "claude-opus-5", 1.1),
        ("anthropic.claude-opus-5", "claude-opus-5", 1.1),
        ("openai.gpt-5.5", "gpt-5.5", 1.1),
        ("claude-opus-4@20250514", "claude-opus-4-20250514", 1),
        ("publishers/anthropic/models/claude-opus-5@default", "claude-opus-5", 1),
    ],
)
def test_a_clouds_id_has_the_models_window_and_the_clouds_price(model, like, factor):
    usage = Usage(0, 0, 1_000)
    assert prices.window(model) == prices.window(like) > 100_000
    assert prices.cost(model, usage) == pytest.approx(factor * prices.cost(like, usage))


def test_a_model_that_only_bedrock_has_is_listed_and_an_arn_that_hides_the_model_is_not():
    assert prices.window("us.amazon.nova-pro-v1:0") == 300_000 and prices.is_priced("us.amazon.nova-pro-v1:0")
    assert not prices.is_priced("arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3")
