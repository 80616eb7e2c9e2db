"""The tokens that a provider reports in its response."""

from __future__ import annotations

from typing import Any

from clearhead.prices import Usage
from clearhead.wire.plain import Json


def usage_of(response: Json) -> Usage | None:
    """Anthropic's input figure leaves the cached tokens out, and OpenAI's includes them."""
    usage = response.get("usage")
    if not isinstance(usage, dict) or not usage.keys() & {"input_tokens", "prompt_tokens"}:
        return None
    details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
    within = _sum(details, "cached_tokens") or _sum(usage, "prompt_cache_hit_tokens")
    if "prompt_tokens" in usage:
        return Usage(within, max(_sum(usage, "prompt_tokens") - within, 0), _sum(usage, "completion_tokens"))
    new = max(_sum(usage, "input_tokens", "cache_creation_input_tokens") - within, 0)
    return Usage(within + _sum(usage, "cache_read_input_tokens"), new, _sum(usage, "output_tokens"))


def _sum(holder: Any, *keys: str) -> int:
    values = (holder.get(key) for key in keys) if isinstance(holder, dict) else ()
    return sum(value for value in values if isinstance(value, int) and value > 0)
