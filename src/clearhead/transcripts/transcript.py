"""What every transcript reader returns."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from clearhead.errors import RequestError, TranscriptError
from clearhead.wire.formats.base import WireFormat
from clearhead.wire.plain import Json, plain


class Record(NamedTuple):
    """One JSON value of a file: a line of JSON Lines, or a whole document, which has no line number."""

    place: str
    value: Any


class Exchange(NamedTuple):
    """One request as the agent made it, and the messages that the model answered with."""

    request: Json
    reply: Sequence[Json]
    time: float | None
    place: str


class Entry(NamedTuple):
    """One message of a log, with its place in the file and its time."""

    message: Json
    place: str
    time: float | None = None


@dataclass
class Transcript:
    """A recorded conversation, as the requests that its agent made."""

    format: str
    wire: WireFormat
    model: str | None
    steps: int
    exchanges: Iterator[Exchange]
    user_results: bool = False
    notes: list[str] = field(default_factory=list)
    """What the file does not hold, and the figures therefore lack."""
    warnings: list[str] = field(default_factory=list)


def from_history(
    name: str, wire: WireFormat, body: Json, entries: Sequence[Entry], *, to_end: bool = False
) -> Transcript:
    """Make a transcript from a list of messages.

    It has a request before each of the assistant's turns, and with `to_end` also one after the last input.
    """
    roles, called = list[str](), dict[str, None]()
    for entry in entries:
        with located(entry.place):
            message = wire.parse(plain(entry.message))
        roles.append(message.role)
        called |= {part.name: None for part in message.parts if part.kind == "call"}
    starts = [n for n in range(1, len(roles)) if roles[n] == "assistant" and roles[n - 1] != "assistant"]
    if to_end and roles and roles[-1] != "assistant":
        starts.append(len(roles))
    if not starts:
        raise TranscriptError("there is no request to replay: the assistant never answers")
    notes = []
    if called and not body.get("tools"):
        body = body | {"tools": [wire.tool(tool, "", {"type": "object"}) for tool in called]}
        has_prompt = roles[0] == "system" or any(key in body for key in wire.prompt_keys)
        notes.append(f"The file holds no {'' if has_prompt else 'system prompt or '}tool schemas, so none are counted.")

    def exchanges() -> Iterator[Exchange]:
        messages = [entry.message for entry in entries]
        for start in starts:
            end = next((n for n in range(start, len(roles)) if roles[n] != "assistant"), len(roles))
            asked = entries[start - 1]
            yield Exchange(body | {wire.history_key: messages[:start]}, messages[start:end], asked.time, asked.place)

    return Transcript(name, wire, body.get("model"), len(starts), exchanges(), notes=notes)


@contextlib.contextmanager
def located(place: str) -> Iterator[None]:
    """Name the place in the file at which a record turns out not to have its format's shape."""
    where = f"{place}: " if place else ""
    try:
        yield
    except KeyError as error:
        raise TranscriptError(f"{where}the key {error} is missing") from None
    except RequestError as error:
        raise TranscriptError(f"{where}{error}") from None
    except (TypeError, AttributeError, ValueError, IndexError) as error:
        raise TranscriptError(f"{where}a value has the wrong type or form ({error})") from None


def seconds(timestamp: object) -> float | None:
    return datetime.fromisoformat(timestamp).timestamp() if isinstance(timestamp, str) else None


def last_line_of(records: Sequence[Record], own: str, parent: str) -> list[Record]:
    """Return the records that lead to the last, in a log whose records point at their parents. The rest were undone."""
    by_id: Mapping[str, int] = {str(record.value.get(own)): place for place, record in enumerate(records)}
    line, place = [], len(records) - 1
    while place >= 0:
        line.append(records[place])
        link = records[place].value.get(parent)
        if link is None:
            break
        # A parent may be missing from a log that was cut; the record before is the best guess.
        place = min(by_id.get(str(link), place - 1), place - 1)
    return line[::-1]
