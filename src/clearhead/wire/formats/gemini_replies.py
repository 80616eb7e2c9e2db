"""Read Gemini's responses, whole or streamed, and join those of several rounds into one for the client."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from clearhead.errors import RequestError
from clearhead.wire.formats.base import WireFormat
from clearhead.wire.formats.gemini_forms import get_field, joined_parts
from clearhead.wire.formats.streams import Decoder, Event, StreamJoiner
from clearhead.wire.message import HiddenTools
from clearhead.wire.plain import Json, copied, encoded, listed, object_in, objects_in, string

_BETWEEN_ROUNDS = "\n\n"


# Responses, which Code Assist nests under a key


def body_of(response: Json) -> Json:
    return inner if isinstance(inner := response.get("response"), dict) else response


def first_candidate(response: Json) -> Json:
    """Return the first candidate. A chunk of a stream may hold only another."""
    candidates = (each for each in listed(body_of(response).get("candidates")) if isinstance(each, dict))
    return next((each for each in candidates if not each.get("index")), {})


def parts_of(response: Json) -> list[Json]:
    content = first_candidate(response).get("content")
    return objects_in(content, "parts") if isinstance(content, dict) else []


def _with_candidate(response: Json, candidate: Json) -> Json:
    body = body_of(response) | {"candidates": [candidate]}
    return body if body_of(response) is response else response | {"response": body}


def _with_parts(response: Json, parts: list[Json]) -> Json:
    """Return a response with other parts. It gets an empty text for none, or the SDK's chats would drop the turn."""
    candidate = first_candidate(response)
    content = (candidate.get("content") or {}) | {"role": "model", "parts": parts or [{"text": ""}]}
    return _with_candidate(response, candidate | {"content": content})


def merged_rounds(wire: WireFormat, responses: Sequence[Json], hidden: Sequence[HiddenTools]) -> Json:
    """Return the last round's response, with the parts that the client may see of each round."""
    view, parts = _ClientView(wire), []
    for response, ours in zip(responses, hidden, strict=True):
        view.begin(ours)
        parts += view.shown(parts_of(response))
    last = responses[-1]
    return dict(last) if parts == parts_of(last) else _with_parts(last, parts)


class _ClientView:
    """Turn the parts of a reply's rounds, as they come, into those that the client sees."""

    def __init__(self, wire: WireFormat) -> None:
        self._wire, self._has_text = wire, False
        self.begin(HiddenTools())

    def begin(self, hidden: HiddenTools) -> None:
        self._hidden = hidden
        self._needs_gap = self._has_text
        self._signature = None

    def shown(self, parts: Sequence[Json]) -> list[Json]:
        """Only the first of several calls is signed. If we hide that, the next gets its signature."""
        shown: list[Json] = []
        for block in parts:
            if not (visible := self._wire.visible([block], self._hidden)):
                self._signature = self._signature or block.get("thoughtSignature")
            elif self._signature and "functionCall" in block:
                visible, self._signature = [{"thoughtSignature": self._signature} | visible[0]], None
            elif block.get("text") and not block.get("thought"):
                if self._needs_gap:
                    shown.append({"text": _BETWEEN_ROUNDS})
                self._has_text, self._needs_gap = True, False
            shown += visible
        return shown


# Streams

_IN_ARRAY = "array"
"""The name of the events of a stream that is a JSON array."""
_TOKENS = re.compile(rb'[{}]|"(?:[^"\\]++|\\.)*+(")?', re.S)


class GeminiDecoder(Decoder):
    """Split server-sent events, or a JSON array into its elements. An empty event stands for the array's start."""

    def __init__(self) -> None:
        super().__init__()
        self._is_array: bool | None = None
        self._depth = self._read = 0

    def feed(self, chunk: bytes) -> list[Event]:
        start = []
        if self._is_array is None and chunk.strip():
            self._is_array = chunk.lstrip().startswith(b"[")
            start = [Event(b"", _IN_ARRAY)] if self._is_array else []
        if self._is_array:
            return [*start, *self._elements(chunk)]
        # An error in the midst of a stream is bare JSON.
        return [event if event.data else event._replace(data=object_in(event.raw)) for event in super().feed(chunk)]

    def _elements(self, chunk: bytes) -> list[Event]:
        self._buffer += chunk
        if b"}" not in chunk:  # so that a large picture is not scanned again for each chunk
            return []
        buffer = bytes(self._buffer)
        events = []
        start = 0
        for token in _TOKENS.finditer(buffer, self._read):
            if token[0].startswith(b'"') and not token[1]:
                break
            self._read = token.end()
            self._depth += (token[0] == b"{") - (token[0] == b"}")
            if token[0] == b"}" and not self._depth:
                raw, start = buffer[buffer.index(b"{", start) : self._read], self._read
                events.append(Event(raw, _IN_ARRAY, data=object_in(raw)))
        del self._buffer[:start]
        self._read -= start
        return events


class GeminiJoiner(StreamJoiner):
    """Each event is shaped like a response. No event ends a stream, so it is read until it closes."""

    def __init__(self, wire: WireFormat) -> None:
        self._view = _ClientView(wire)
        self._is_array = False
        self._has_elements = False
        super().__init__(wire)

    def begin(self, hidden: HiddenTools) -> None:
        super().begin(hidden)
        self._view.begin(hidden)
        self._whole: Json = {}
        self._chunks: list[Json] = []
        self._held: list[tuple[Event, Json, list[Json]]] = []
        """From the one that gives a reason for finishing: each event, its data and the parts to show."""

    def take(self, event: Event) -> bytes:
        self._is_array |= event.name == _IN_ARRAY
        try:
            return self.feed(event)
        except (TypeError, RequestError):
            return self._framed(event.raw)

    def feed(self, event: Event) -> bytes:
        if (data := event.data) is None:
            return self._framed(event.raw)
        if data.get("error"):
            self.break_off(event)
            return b""
        body = body_of(data)
        candidate = first_candidate(data)
        parts = parts_of(data)
        self.id = string(body.get("responseId")) if self.id is None else self.id
        self.has_output |= bool(parts)
        self._chunks += copied(parts)
        self._whole = _with_candidate(body_of(self._whole) | body, first_candidate(self._whole) | candidate)
        shown = self._view.shown(parts)
        if self._held or candidate.get("finishReason") or get_field(body.get("promptFeedback"), "blockReason"):
            self.response = _with_parts(self._whole, joined_parts(self._chunks)) if self._chunks else self._whole
            self._held.append((event, data, shown))
            return b""
        return self._written(event, data, shown) if shown or not parts else b""

    def pause(self) -> bytes:
        written = []
        for event, data, shown in self._held:
            going_on = {key: value for key, value in first_candidate(data).items() if not key.startswith("finish")}
            if any(map(_says_something, shown)):
                written.append(self._written(event, _with_candidate(data, going_on), shown))
        self._held = []
        return b"".join(written)

    def finish(self, shown: Json | None) -> bytes:
        if self.failure:
            return self.pause() + self._framed(self.failure.raw) + self._end()
        usage = shown.get("usageMetadata") if shown and self.is_later_round else None
        written = []
        for event, data, parts in self._held:
            counted = data | {"usageMetadata": usage} if usage and "usageMetadata" in data else data
            written.append(self._written(event, counted, parts))
        return b"".join(written) + self._end()

    def fail(self, body: Json) -> bytes:
        """Write bare JSON, as Google does. Its JavaScript SDK would take an event for a reply."""
        return self._framed(json.dumps(body).encode() + b"\n") + self._end()

    def _written(self, event: Event, data: Json, parts: list[Json]) -> bytes:
        if parts != parts_of(data):
            data = _with_parts(data, parts)
        if self.is_later_round and self.id and "responseId" in data:
            data = data | {"responseId": self.id}
        return self._framed(encoded(data) if self._is_array and data != event.data else event.carrying(data))

    def _framed(self, raw: bytes) -> bytes:
        if not (self._is_array and raw):
            return raw
        lead = b",\r\n" if self._has_elements else b"["
        self._has_elements = True
        return lead + raw

    def _end(self) -> bytes:
        if not self._is_array:
            return b""
        return b"]" if self._has_elements else b"[]"


def _says_something(block: Json) -> bool:
    return any(value for key, value in block.items() if key != "thoughtSignature")
