"""What every transcript reader returns."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from clearhead.errors import RequestError, TranscriptError
from clearhead.prices import LoggedCall
from clearhead.prompts import counted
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
    logged: list[LoggedCall] = field(default_factory=list)
    """The agent's own calls, as far as the file gives their usage."""


class History:
    """The messages that an agent holds as its log goes on. Each time that the model replies, they were a request."""

    def __init__(self, wire: WireFormat, body: Json) -> None:
        self.wire = wire
        self.body = body
        """The other fields of the requests from here on. Assign a new object to change them."""
        self.entries: list[Entry] = []
        self._roles: list[str] = []
        self._steps: list[_Step] = []
        self._is_replying = False
        self._called: dict[str, None] = {}
        self._holds_tools = False
        self._compactions = 0
        self._skipped: dict[str, str] = {}

    def add(self, entry: Entry, *, is_copy: bool = False) -> None:
        """Add a message. One that the agent copied or made up is no reply, even in the assistant's role."""
        with located(entry.place):
            message = self.wire.parse(plain(entry.message))
        is_reply = message.role == "assistant" and not is_copy
        if is_reply and self.entries and not self._is_replying:
            self.request()
        self._is_replying = is_reply
        self.entries.append(entry)
        self._roles.append(message.role)
        self._called |= {part.name: None for part in message.parts if part.kind == "call"}
        self._holds_tools |= self.wire.has_tools({}, [message])

    def join(self, entry: Entry, *, is_copy: bool = False) -> None:
        """Add a message's blocks to the last message if that has the same role, and else as a message of their own."""
        key = self.wire.content_key
        if not entry.message[key]:
            return
        if self.entries and self.entries[-1].message["role"] == entry.message["role"]:
            self._roles.pop()
            blocks = self.entries.pop().message[key] + entry.message[key]
            # Anthropic demands that results come first.
            blocks.sort(key=lambda block: block.get("type") != "tool_result")
            entry = entry._replace(message=entry.message | {key: blocks})
        self.add(entry, is_copy=is_copy)

    def cut(self, length: int = 0, *, is_compaction: bool = False) -> None:
        """Drop all but the first messages. The requests that were made before stay as they were."""
        self.entries, self._roles = self.entries[:length], self._roles[:length]
        self._is_replying = False
        self._compactions += is_compaction

    def skip(self, kind: object, place: str) -> None:
        """Warn once of each type of message that a reader does not know, as a later release may add one."""
        self._skipped.setdefault(repr(kind), f"{place}: messages of the unknown type {kind!r} were left out")

    def request(self) -> None:
        """Note that the messages so far were sent."""
        self._steps.append(_Step(self.body, self.entries, self._roles, len(self.entries)))

    def transcript(self, name: str) -> Transcript:
        if not self._steps:
            raise TranscriptError("there is no request to replay: the assistant never answers")
        wire, last, notes = self.wire, self._steps[-1], []
        stand_ins = []
        with located(""):
            if self._called and not (self._holds_tools or wire.tools(last.body)):
                stand_ins = [wire.tool(tool, "", {"type": "object"}) for tool in self._called]
                has_prompt = last.roles[0] == "system" or any(key in last.body for key in wire.prompt_keys)
                lacking = "tool schemas" if has_prompt else "system prompt or tool schemas"
                notes.append(f"The file holds no {lacking}, so none are counted.")
        if self._compactions:
            notes.append(
                f"{name} compacted its own history {counted(self._compactions, 'time')}. Both sides follow it, and "
                "neither is billed for the summaries."
            )

        def exchanges() -> Iterator[Exchange]:
            for body, entries, roles, start in self._steps:
                end = next((n for n in range(start, len(roles)) if roles[n] != "assistant"), len(roles))
                messages, asked = [entry.message for entry in entries[:end]], entries[start - 1]
                fields = wire.with_tools(body, stand_ins) if stand_ins else body
                yield Exchange(fields | {wire.history_key: messages[:start]}, messages[start:], asked.time, asked.place)

        model, warnings = last.body.get("model"), list(self._skipped.values())
        return Transcript(name, wire, model, len(self._steps), exchanges(), notes=notes, warnings=warnings)


class _Step(NamedTuple):
    body: Json
    entries: Sequence[Entry]
    roles: Sequence[str]
    start: int
    """Where the reply starts among the entries. Steps share the lists, which only grow."""


def from_history(
    name: str, wire: WireFormat, body: Json, entries: Sequence[Entry], *, to_end: bool = False
) -> Transcript:
    """Make a transcript from a list of messages.

    It has a request before each of the assistant's turns, and with `to_end` also one after the last input.
    """
    history = History(wire, body)
    for entry in entries:
        history.add(entry)
    if to_end and entries and wire.parse(entries[-1].message).role != "assistant":
        history.request()
    return history.transcript(name)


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
    except (TypeError, AttributeError, ValueError, IndexError, OverflowError) as error:
        raise TranscriptError(f"{where}a value has the wrong type or form ({error})") from None


def objects(records: Sequence[Record]) -> Sequence[Record]:
    """Return the records, each of which must be a JSON object."""
    for place, value in records:
        if not isinstance(value, dict):
            raise TranscriptError(f"{place}: expected an object, not {type(value).__name__}")
    return records


def any_has(records: Sequence[Record], *keys: str) -> bool:
    """Return whether a record has all these keys. A format is known by any line, as its first may be broken."""
    return any(isinstance(value, dict) and all(key in value for key in keys) for _, value in records)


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
