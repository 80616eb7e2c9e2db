"""Reported usage is logged, and teaches the counter."""

import pytest
from support.script import Script, extends, noise

from clearhead import Context, RequestError
from clearhead.wire.formats import usage_of


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 70}, "completion_tokens": 5},
        {"prompt_tokens": 100, "prompt_cache_hit_tokens": 70, "prompt_tokens_details": None, "completion_tokens": 5},
        {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 70}, "output_tokens": 5},
        {"input_tokens": 10, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 70, "output_tokens": 5},
    ],
)
def test_each_providers_usage_is_read_alike(usage):
    assert usage_of({"usage": usage}) == (70, 30, 5)


@pytest.mark.parametrize(("ratio", "low", "high"), [(1.4, 1.4, 1.5), (0.9, 0.92, 0.99), (0.1, 1, 1), (9, 1, 1)])
def test_a_believable_report_changes_later_counts_and_no_packet_that_was_sent(ratio, low, high):
    script, context = Script("chat").round(noise(0, 80)), Context()
    script.model = "local"
    first = context.prepare(script.request())
    context.observe({"usage": {"prompt_tokens": int(first.tokens * ratio), "completion_tokens": 9}})
    assert context.prepare(script.request()) == first
    second = context.prepare(script.round("ok").request())
    assert low <= second.tokens / Context().prepare(script.request()).tokens <= high
    assert extends(second.request, first.request)


def test_a_response_needs_a_packet():
    with pytest.raises(RequestError, match="call prepare first"):
        Context().observe({"usage": {"prompt_tokens": 1}})
