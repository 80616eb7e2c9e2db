"""Ask the conversation's own upstream for a brief, as the client's request was sent but for one more message."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

from clearhead.briefs.assignment import Assignment
from clearhead.journal.events import Brief, Event, Spend
from clearhead.policies.summariser import Reply
from clearhead.relay.caller import PURPOSE
from clearhead.relay.effects import LARGE_BYTES, Head, Read, Send, Steps, Work
from clearhead.wire.plain import Json
from clearhead.wire.replies.base import Replies
from clearhead.wire.replies.bodies import encoded, object_in
from clearhead.wire.replies.sse import Decoder

# A stream takes some hundred bytes for each token, reasoning included.
_MOST_BYTES = 32 * 2**20


@dataclass
class Briefs:
    """How many have been written or have failed, and what they used."""

    outcomes: Counter[str] = field(default_factory=Counter)
    usage: Counter[str] = field(default_factory=Counter)

    def count(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Brief):
                self.outcomes["failed" if event.fault else "written"] += 1
            elif isinstance(event, Spend):
                self.usage.update(event.usage._asdict())


def write_brief(
    assignment: Assignment,
    replies: Replies,
    packet: Json,
    headers: Mapping[str, str],
    seconds: float,
    count: Callable[[list[Event]], None],
) -> Steps[None]:
    """The headers hold the client's key, and nothing else keeps them once this has ended."""
    if not (yield Work(assignment.claim)):
        return
    own = {name: value + "-brief" * (name == "idempotency-key") for name, value in headers.items()}
    try:
        body = yield Work(lambda: encoded(assignment.request(packet)), LARGE_BYTES)
        response = yield from _response(replies, packet, Send(body, own | {PURPOSE: "brief"}, seconds=seconds))
        write: Callable[[], Reply] = partial(assignment.reply_in, response)
    except ValueError as error:
        write = partial(_fail, str(error))
    except Exception as error:  # each driver has its own errors, and their text may hold a key
        write = partial(_fail, f"no reply came ({type(error).__name__})")
    count((yield Work(partial(assignment.finish, write), LARGE_BYTES)))


def _response(replies: Replies, packet: Json, send: Send) -> Steps[Json]:
    deadline, chunks, size = time.monotonic() + (send.seconds or 0), list[bytes](), 0
    head: Head = yield send
    if head.status != 200:
        raise ValueError(f"the upstream answered {head.status}")
    while chunk := (yield Read()):
        chunks.append(chunk)
        if (size := size + len(chunk)) > _MOST_BYTES or time.monotonic() > deadline:
            raise ValueError("the reply took too long")
    if (response := object_in(body := b"".join(chunks))) is None:
        splice = replies.splice(packet)
        for event in Decoder().feed(body):
            splice.take(event)
        response = splice.response
    if response is None:
        raise ValueError("the reply broke off")
    return response


def _fail(cause: str) -> Reply:
    raise ValueError(cause)
