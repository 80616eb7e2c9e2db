"""Read and write AWS's binary event frames, in which Bedrock streams.

A frame stands for the server-sent event of the same name and data. So the joiners work on those, and only the bytes
that come in and go out are frames.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator

from clearhead.wire.formats.streams import Decoder, Event, StreamJoiner, encode
from clearhead.wire.plain import Json, encoded, object_in, string

_PRELUDE = struct.Struct("!III")
"""The lengths of the frame and of its headers, and a checksum of those two."""
_CHECKSUM_BYTES = 4
_BYTES, _STRING = 6, 7
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
"""Of a header's value, by its type. The other two types state their length."""
_BROKEN = "modelStreamErrorException"
_EXCEPTIONS = {400: "Validation", 401: "AccessDenied", 403: "AccessDenied", 413: "Validation"}
_EXCEPTIONS |= {429: "Throttling", 503: "ServiceUnavailable"}


def aws_error(message: str, status: int) -> Json:
    """Return the body of an error response, from which AWS's SDKs take the class of their exception."""
    return {"message": message, "__type": f"{_EXCEPTIONS.get(status, 'InternalServer')}Exception"}


class FrameDecoder(Decoder):
    """Split a stream's bytes into events. An exception, or a damaged frame, gives an event named `error`."""

    _is_damaged = False

    def feed(self, chunk: bytes) -> list[Event]:
        if self._is_damaged:
            return []
        self._buffer += chunk
        events = list[Event]()
        try:
            while frame := self._next_frame():
                events.append(self._event_in(*frame))
        except (ValueError, LookupError):
            self._is_damaged = True
            events.append(_error(_BROKEN, {"message": "the upstream sent a damaged event frame"}))
        return events

    def unwrapped(self, name: str, data: Json) -> tuple[str, Json]:
        """Return the name and data of the event that a frame carries."""
        return name, data

    def _next_frame(self) -> tuple[dict[str, str], bytes] | None:
        if len(self._buffer) < _PRELUDE.size:
            return None
        length, headers_length, checksum = _PRELUDE.unpack_from(self._buffer)
        start, end = _PRELUDE.size + headers_length, length - _CHECKSUM_BYTES
        if checksum != zlib.crc32(self._buffer[: _PRELUDE.size - _CHECKSUM_BYTES]) or start > end:
            raise ValueError
        if len(self._buffer) < length:
            return None
        frame = bytes(self._buffer[:length])
        del self._buffer[:length]
        if frame != _checked(frame[:end]):
            raise ValueError
        return dict(_headers_in(frame[_PRELUDE.size : start])), frame[start:end]

    def _event_in(self, headers: dict[str, str], payload: bytes) -> Event:
        data = object_in(payload) or {}
        if headers.get(":message-type") == "exception":
            return _error(headers.get(":exception-type", _BROKEN), data)
        if headers.get(":message-type") == "error":
            return _error(headers.get(":error-code", _BROKEN), {"message": headers.get(":error-message", "")})
        return _event(*self.unwrapped(headers[":event-type"], data))


class FrameJoiner(StreamJoiner):
    """Give frames in place of a joiner's server-sent events. List it before that joiner among a class's bases."""

    def wrapped(self, name: str, data: Json) -> tuple[str, Json]:
        """Return the name and data of the frame that carries an event: the reverse of `FrameDecoder.unwrapped`."""
        return name, data

    def take(self, event: Event) -> bytes:
        return self._frames(super().take(event))

    def pause(self) -> bytes:
        return self._frames(super().pause())

    def finish(self, shown: Json | None) -> bytes:
        return self._frames(super().finish(shown))  # type: ignore[safe-super]

    def fail(self, body: Json) -> bytes:
        error = body["error"] if isinstance(body.get("error"), dict) else body
        kind = string(error.get("__type")) or _BROKEN
        return self._frames(_error(kind[0].lower() + kind[1:], {"message": string(error.get("message"))}).raw)

    def _frames(self, events: bytes) -> bytes:
        return b"".join(self._frame(event.name, event.data or {}) for event in Decoder().feed(events))

    def _frame(self, name: str, data: Json) -> bytes:
        if name == "error" and isinstance(error := data.get("error"), dict):
            rest = {key: value for key, value in error.items() if key != "type"}
            return _frame({":exception-type": string(error.get("type")), ":message-type": "exception"}, rest)
        name, data = self.wrapped(name, data)
        return _frame({":event-type": name, ":message-type": "event"}, data)


def _event(name: str, data: Json) -> Event:
    name = " ".join(name.split())  # a line break in it would end the event
    return Event(encode(data, name), name, data=data)


def _error(kind: str, fields: Json) -> Event:
    """Return an exception as the event that Anthropic would send for it."""
    return _event("error", {"type": "error", "error": fields | {"type": kind}})


def _headers_in(data: bytes) -> Iterator[tuple[str, str]]:
    """Yield the headers whose values are strings."""
    place = 0
    while place < len(data):
        name, place = data[place + 1 : place + 1 + data[place]], place + 1 + data[place]
        kind, place = data[place], place + 1
        if kind in (_BYTES, _STRING):
            size, place = int.from_bytes(data[place : place + 2]), place + 2
        else:
            size = _FIXED_SIZES[kind]
        if kind == _STRING:
            yield name.decode(), data[place : place + size].decode()
        place += size


def _frame(headers: dict[str, str], data: Json) -> bytes:
    pairs = (
        (name.encode(), value.encode()) for name, value in (headers | {":content-type": "application/json"}).items()
    )
    head = b"".join(bytes([len(name), *name, _STRING]) + len(value).to_bytes(2) + value for name, value in pairs)
    payload = encoded(data)
    lengths = struct.pack("!II", _PRELUDE.size + len(head) + len(payload) + _CHECKSUM_BYTES, len(head))
    return _checked(_checked(lengths) + head + payload)


def _checked(data: bytes) -> bytes:
    """Return the bytes with their checksum after them."""
    return data + zlib.crc32(data).to_bytes(_CHECKSUM_BYTES)
