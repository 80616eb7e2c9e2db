"""Go along a line of steps once. Each step costs what it added, not the size of its history."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from clearhead.conversation import Conversation
from clearhead.journal.branch import Branch
from clearhead.journal.events import Arrival, Envelope, Event, Step
from clearhead.journal.store import Store
from clearhead.wire.credentials import item_without_credentials
from clearhead.wire.formats import FORMATS
from clearhead.wire.message import Message
from clearhead.wire.meter import control_of
from clearhead.wire.plain import Json
from clearhead.wire.request import Reader, empty_request

Line = Sequence[tuple[Step, list[Event]]]
Blobs = Mapping[str, Any]


def blobs_of(store: Store, line: Line) -> Blobs:
    digests: set[str] = set()
    for event in (event for _, events in line for event in events):
        if isinstance(event, Arrival):
            digests.add(event.digest)
        elif isinstance(event, Envelope):
            digests |= {*event.fields.values(), event.own_tools}
    return store.blobs(line[0][0].conversation, sorted(digests))


class StepReader:
    """`conversation` is as it stood at the last step taken. The next step changes it in place."""

    def __init__(self) -> None:
        self._reader = Reader(None, False)
        self.conversation = Conversation(empty_request(), Branch(), [], 0)
        self.places: dict[int, int] = {}
        """By ref."""
        self.first_new = 0
        """The place of the first message that came with the last step."""

    def copy(self) -> StepReader:
        other, mine = StepReader(), self.conversation
        request = replace(mine.request, messages=mine.messages.copy())
        other.conversation = Conversation(request, mine.branch.extended(), mine.own_tools, mine.now)
        other.places, other._reader = self.places.copy(), self._reader
        return other

    def take(self, step: Step, events: Sequence[Event], blobs: Blobs) -> None:
        branch, request, ours = self.conversation.branch, self.conversation.request, self.conversation.own_tools
        before, messages, self.first_new = branch.envelope, request.messages, len(branch.arrivals)
        branch.steps.append(step)
        for event in events:
            branch.apply(event)
        envelope = branch.envelope
        assert envelope, "a first step always logs its envelope"
        if envelope is not before:
            if not before or (before.wire, before.user_results) != (envelope.wire, envelope.user_results):
                self._reader = _reader(envelope)
                messages[:] = _parsed(envelope, [message.raw for message in messages])
            fields = {key: blobs[digest] for key, digest in envelope.fields.items()}
            request, ours = replace(self._reader.read(fields), messages=messages), blobs[envelope.own_tools]

        arrivals = branch.arrivals[self.first_new :]
        previous = [message.raw for message in messages[-1:]]  # whether a message is a result depends on it
        arrived = [item_without_credentials(blobs[each.digest]) for each in arrivals]  # version 0.1 stored them
        messages += _parsed(envelope, previous + arrived)[len(previous) :]
        self.places |= {arrival.ref: place for place, arrival in enumerate(arrivals, self.first_new)}
        self.conversation = Conversation(request, branch, ours, step.time)

    @property
    def control(self) -> tuple[object, ...]:
        """The same for two steps whose packets have the same control layer."""
        request, branch = self.conversation.request, self.conversation.branch
        return (*control_of(request), branch.envelope and branch.envelope.own_tools, branch.held_back)

    def revisited(self, events: Sequence[Event]) -> set[int]:
        """The places of the older messages in view about which the last step's events decide something."""
        places = {self.places.get(getattr(event, "ref", 0), -1) for event in events}
        return {place for place in places if self.conversation.branch.start <= place < self.first_new}


def _reader(envelope: Envelope) -> Reader:
    return Reader(envelope.wire, envelope.user_results)


def _parsed(envelope: Envelope, raws: list[Json]) -> list[Message]:
    request = _reader(envelope).read({FORMATS[envelope.wire].history_key: raws})
    return request.lead + request.messages
