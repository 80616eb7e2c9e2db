"""Server-sent events, kept with their bytes so that one which we do not change is relayed as it came."""

from __future__ import annotations

import json
import re
from typing import NamedTuple

from clearhead.wire.plain import Json, object_in

_BLANK_LINE = re.compile(rb"\r\n\r\n|\n\n|\r\r")


class Event(NamedTuple):
    raw: bytes
    name: str = ""
    text: str = ""
    data: Json | None = None

    def carrying(self, data: Json) -> bytes:
        return self.raw if data == self.data else encode(data, self.name)


def encode(data: Json, name: str = "") -> bytes:
    head = f"event: {name}\n" if name else ""
    return f"{head}data: {json.dumps(data, separators=(',', ':'))}\n\n".encode()


class Decoder:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[Event]:
        """The events that this chunk completes. An empty chunk is the end of the stream."""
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
