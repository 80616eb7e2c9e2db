"""Ask a conversation's own upstream for a brief, beside the client's request."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from functools import partial

from clearhead.briefs.briefing import Assignment
from clearhead.policies.summariser import Reply
from clearhead.relay.caller import PURPOSE
from clearhead.relay.effects import LARGE_BYTES, Head, Read, Send, Steps, Work
from clearhead.relay.pool import Pool
from clearhead.wire.formats.base import WireFormat
from clearhead.wire.plain import Json, encoded, object_in

# A stream takes some hundred bytes for each token, reasoning included.
_MOST_BYTES = 32 * 2**20


def write_brief(
    pool: Pool, assignment: Assignment, wire: WireFormat, packet: Json, headers: Mapping[str, str]
) -> Steps[None]:
    """Send the packet as it was sent, with one more message, and store the brief that comes back or the fault.

    The headers hold the client's key, and nothing else keeps them once this has ended.
    """
    if not (yield Work(assignment.claim)):
        return
    sent = {**headers, PURPOSE: "brief"}
    if "idempotency-key" in sent:
        sent["idempotency-key"] += "-brief"
    try:
        body = yield Work(lambda: encoded(wire.to_http(assignment.request(packet))), LARGE_BYTES)
        received = yield from _received(body, sent, pool.settings.summariser.timeout)
        write: Callable[[], Reply] = partial(assignment.reply_in, _response_in(received, wire, packet))
    except ValueError as error:
        write = partial(_fail, str(error))
    except Exception as error:  # each driver has its own errors, and their text may hold a key
        write = partial(_fail, f"no reply came ({type(error).__name__})")
    events = yield Work(partial(assignment.finish, write), LARGE_BYTES)
    pool.count_brief(events)


def _received(body: bytes, headers: dict[str, str], seconds: float) -> Steps[bytes]:
    """Send a request, and return the body of its response. Raise `ValueError` if that is an error, or late."""
    deadline = time.monotonic() + seconds
    head: Head = yield Send(body, headers, seconds=seconds)
    if head.status != 200:
        raise ValueError(f"the upstream answered {head.status}")
    received = bytearray()
    while chunk := (yield Read()):
        received += chunk
        if len(received) > _MOST_BYTES or time.monotonic() > deadline:
            raise ValueError("the reply took too long")
    return bytes(received)


def _response_in(body: bytes, wire: WireFormat, packet: Json) -> Json:
    """Return the response that a body holds, whether in one piece or as a stream."""
    if (response := object_in(body)) is not None:
        return response
    joiner, decoder = wire.joiner(packet), wire.decoder()
    for event in [*decoder.feed(body), *decoder.feed(b"")]:
        joiner.take(event)
    if joiner.response is None:
        raise ValueError("the reply broke off")
    return joiner.response


def _fail(cause: str) -> Reply:
    raise ValueError(cause)
