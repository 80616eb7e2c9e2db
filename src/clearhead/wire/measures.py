"""A request as a whole: its size, what a provider caches ahead of its history, and the room for its reply."""

from __future__ import annotations

from clearhead.wire.meter import Meter, Size
from clearhead.wire.request import Request

_USUAL_REPLY = 8_192


def size_of(request: Request) -> Size:
    meter = Meter(request)
    return meter.control([]).plus(meter.messages(request.messages))


def control_of(request: Request) -> tuple[str, ...]:
    """The same for two requests that a provider's cache reads alike up to their histories."""
    keys = ("model", "tools", request.wire.history_key, *request.wire.prompt_keys)
    return tuple(request.fields[key].digest for key in keys if key in request.fields)


def reserve_in(window: int, reply_tokens: int | None = None) -> int:
    """The part of a window that is kept for the reply, where the server does not insist on more."""
    return min(reply_tokens or _USUAL_REPLY, window // 4)
