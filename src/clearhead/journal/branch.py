"""The state that one line of steps adds up to."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from clearhead.journal.events import Arrival, Checkpoint, Edit, Envelope, Event, Sent, Step
from clearhead.wire.message import Message


@dataclass
class Branch:
    tip: Step | None = None
    envelope: Envelope | None = None
    arrivals: list[Arrival] = field(default_factory=list)
    last_ref: int = 0
    edits: dict[int, dict[int, Edit]] = field(default_factory=dict)
    """By ref, then by part."""
    checkpoint: Checkpoint | None = None
    sent: Sent | None = None
    opening: Message | None = None
    """The checkpoint's message as last rendered, kept so that it is not counted again at every step."""

    @property
    def start(self) -> int:
        """The place of the first message that is not folded."""
        return self.checkpoint.start if self.checkpoint else 0

    def apply(self, event: Event) -> None:
        match event:
            case Envelope():
                self.envelope = event
            case Arrival():
                self.arrivals.append(event)
                self.last_ref = max(self.last_ref, event.ref)
            case Edit():
                self.edits[event.ref] = {**self.edits.get(event.ref, {}), event.part: event}
            case Checkpoint():
                self.checkpoint = event
            case Sent():
                self.sent = event

    def extended(self, steps: Iterable[tuple[Step, list[Event]]] = ()) -> Branch:
        """A copy that has also taken these steps."""
        copy = replace(self, arrivals=self.arrivals.copy(), edits=self.edits.copy())
        for step, events in steps:
            copy.tip = step
            for event in events:
                copy.apply(event)
        return copy
