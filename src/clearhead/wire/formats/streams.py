"""Read and write server-sent events, and join the streams of several rounds into one."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, NamedTuple

from clearhead.errors import RequestError
from clearhead.wire.message import HiddenTools
from clearhead.wire.plain import Json, object_in

if TYPE_CHECKING:
    from clearhead.wire.formats.base import WireFormat

_BLANK_LINE = re.compile(rb"\r\n\r\n|\n\n|\r\r")


class Event(NamedTuple):
    """One event of a stream. It keeps its bytes, so that one which we do not change is relayed as it came."""

    raw: bytes
    name: str = ""
    text: str = ""
    data: Json | None = None

    def carrying(self, data: Json) -> bytes:
        """Return the bytes of this event with other data."""
        return self.raw if data == self.data else encode(data, self.name)


def encode(data: Json, name: str = "") -> bytes:
    """Return the bytes of a new event."""
    head = f"event: {name}\n" if name else ""
    return f"{head}data: {json.dumps(data, separators=(',', ':'))}\n\n".encode()


class Decoder:
    """Split a stream's bytes into events."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[Event]:
        """Return the events that this chunk completes. An empty chunk is the end of the stream."""
        searched = max(len(self._buffer) - len(b"\r\n\r"), 0)
        self._buffer += chunk
        ends = [match.end() for match in _BLANK_LINE.finditer(self._buffer, searched)]
        if not chunk and self._buffer:
            ends = [len(self._buffer)]
        events = [_event(bytes(self._buffer[start:end])) for start, end in zip([0, *ends], ends, strict=False)]
        del self._buffer[: ends[-1] if ends else 0]
        return events


def _event(raw: bytes) -> Event:
    name, lines = "", []
    for line in raw.splitlines():
        field, _, value = line.decode(errors="replace").removeprefix("\ufeff").partition(":")
        if field == "data":
            lines.append(value.removeprefix(" "))
        elif field == "event":
            name = value.strip()
    text = "\n".join(lines)
    return Event(raw, name, text, object_in(text))


class StreamJoiner(ABC):
    """Join the streams of a reply's rounds into one for the client, without the calls to our tools.

    Each format has a subclass. The events that would end the stream wait for `pause` or `finish`.
    """

    def __init__(self, wire: WireFormat) -> None:
        self.wire = wire
        self.id: str | None = None
        """The first round's, which the client knows the reply by."""
        self._shown = 0
        self.begin(HiddenTools())

    def begin(self, hidden: HiddenTools) -> None:
        """Start on the next upstream stream."""
        self.hidden = hidden
        self.is_later_round = self.id is not None
        self.response: Json | None = None
        """This round, as it would have come without streaming. None until it is complete."""
        self.failure: Event | None = None
        self.has_output = False
        self.is_over = False

    def take(self, event: Event) -> bytes:
        """Return what the client gets at once for an event. A malformed one is passed on for the client to judge."""
        try:
            return self.feed(event)
        except (LookupError, TypeError, AttributeError, ValueError, RequestError):
            return event.raw

    @abstractmethod
    def feed(self, event: Event) -> bytes:
        """Do the work of `take`, and keep the attributes that `begin` sets up to date."""

    def pause(self) -> bytes:
        """Return the bytes that end a round which another follows."""
        return b""

    @abstractmethod
    def finish(self, shown: Json | None) -> bytes:
        """Return the bytes that end the stream. `shown` is the merged reply, or None if this round broke off."""

    @abstractmethod
    def fail(self, body: Json) -> bytes:
        """Return the bytes that end the stream with an error response's body."""

    def break_off(self, error: Event) -> None:
        """End this round without a response, at an event that reports an error."""
        self.failure = error
        self.response = None
        self.is_over = True

    def next_place(self) -> int:
        """Return the index of the next block, item or call that the client sees."""
        self._shown += 1
        return self._shown - 1
