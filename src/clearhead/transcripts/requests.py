"""Plain JSON or JSON Lines: one request, a list of messages, or a log of successive requests."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from clearhead.errors import TranscriptError
from clearhead.transcripts.transcript import Entry, Exchange, Record, Transcript, from_history, located, objects
from clearhead.wire.formats import FORMATS, detect
from clearhead.wire.formats.base import WireFormat
from clearhead.wire.plain import Json


def requests(records: Sequence[Record]) -> Transcript | None:
    """Read plain requests or messages. Returns None for any other format."""
    if not isinstance(first := records[0].value, dict):
        return None
    if _body(first) is None:
        if "role" not in first:
            return None
        entries = [Entry(value, place) for place, value in objects(records)]
        is_items = any("role" not in entry.message or entry.message.get("type") == "message" for entry in entries)
        key = "contents" if "parts" in first and "content" not in first else "input" if is_items else "messages"
        wire = detect({key: [entry.message for entry in entries]})
        return from_history("messages", wire, {}, entries, to_end=True)

    bodies = []
    for place, value in objects(records):
        if (body := _body(value)) is None:
            raise TranscriptError(f"{place}: not a request, which has 'messages', 'input' or 'contents'")
        bodies.append(Record(place, body))
    wire, body = detect(bodies[-1].value), bodies[0].value
    if len(bodies) > 1 or not isinstance(history := body[wire.history_key], list):
        return Transcript("requests", wire, bodies[-1].value.get("model"), len(bodies), _exchanges(wire, bodies))
    history = objects([Record(f"{wire.history_key}[{number}]", value) for number, value in enumerate(history)])
    return from_history("request", wire, body, [Entry(value, place) for place, value in history], to_end=True)


def _body(value: Json) -> Json | None:
    """Return the request in a record, unwrapped from a batch file's or a gateway's envelope."""
    candidates = (value, value.get("body"), value.get("request"), value.get("params"))
    bodies = (each for each in candidates if isinstance(each, dict) and "role" not in each)
    return next((body for body in bodies if any(wire.history_key in body for wire in FORMATS.values())), None)


def _exchanges(wire: WireFormat, bodies: list[Record]) -> Iterator[Exchange]:
    """Pair each request with its reply, which is known only from the request that follows."""
    for (place, body), (following_place, following) in itertools.pairwise([*bodies, Record("", {})]):
        history, longer = body.get(wire.history_key), following.get(wire.history_key)
        added = longer[len(history) :] if isinstance(history, list) and isinstance(longer, list) else []
        with located(following_place):
            reply = list(itertools.takewhile(lambda raw: wire.parse(raw).role == "assistant", added))
        yield Exchange(body, reply, None, place)
