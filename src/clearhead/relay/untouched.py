"""Forward a request that is held out or only observed, and read the usage in its response."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from clearhead.errors import RequestError
from clearhead.relay.caller import PREFIX
from clearhead.relay.effects import MOST_REPLY_BYTES, Head, Read, Steps, pass_rest, read_rest
from clearhead.settings import Settings
from clearhead.wire.formats.base import WireFormat
from clearhead.wire.plain import Json, encoded, object_in

BYPASS = f"{PREFIX}bypass"
_YES, _NO = ("true", "1"), ("false", "0", "")


def is_bypassed(headers: Mapping[str, str], settings: Settings) -> bool:
    """Return whether a request asks to go past us. No client may escape the limits that way."""
    if (value := headers.get(BYPASS, "").strip().lower()) not in _YES + _NO:
        raise RequestError(f"the header {BYPASS} must be true or false")
    if value in _YES and settings.limits.any:
        raise RequestError(f"the header {BYPASS} is refused, since limits are set")
    return value in _YES


def forward_metered(
    wire: WireFormat,
    request: Json,
    body: bytes,
    send: Callable[[bytes], Steps[Head]],
    head_of: Callable[[Head, int | None], Head],
    meter: Callable[[Json | None], Steps[None]],
    may_ask: bool,
) -> Steps[None]:
    """Forward a request and its response. `meter` gets the reply, or None if it broke off, before the client's end.

    With `may_ask`, a stream that would report no usage is asked for it, and the client does not get that chunk.
    """
    asking = wire.asking_for_usage(request) if may_ask else request
    is_asking = asking != request
    head = yield from send(encoded(wire.to_http(asking)) if is_asking else body)
    whole = None
    if is_asking and head.status in (400, 422):
        whole = yield from read_rest()
        if wire.refuses_usage(whole):
            is_asking, whole = False, None
            head = yield from send(body)
    if head.status != 200 or not wire.is_stream(request, head.get("content-type")):
        if whole is None:
            whole = yield from read_rest()
        if head.status == 200:
            response = object_in(whole)
            yield from meter(response if response and wire.is_reply(response) else None)
        yield head_of(head, len(whole))
        yield whole
        return
    yield head_of(head, None)
    joiner, decoder = wire.joiner(request), wire.decoder()
    size = 0
    while not joiner.is_over and size <= MOST_REPLY_BYTES:
        chunk = yield Read()
        size += len(chunk)
        shown = b"".join(map(joiner.take, decoder.feed(chunk)))
        if joiner.is_over or not chunk:  # clients hang up on the last event
            yield from meter(joiner.response)
            shown += joiner.finish(joiner.response) if is_asking else b""
        if passed := shown if is_asking else chunk:
            yield passed
        if not chunk:
            return
    yield from pass_rest()
