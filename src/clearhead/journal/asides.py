"""Write and read the events that happen between two steps, such as reported usage or a new claim.

A written step never changes, so they wait in the store's `asides` table, under a key (an anchor) made from the last
step. The next step copies them in as its own.
"""

from __future__ import annotations

from collections.abc import Sequence

import msgspec

from clearhead.errors import StoreError
from clearhead.journal.events import Event, Step
from clearhead.journal.store import Records, Store


class PendingEvents(msgspec.Struct, frozen=True):
    """Events that happened after a step, and wait for the next one."""

    events: tuple[Event, ...]
    call: str = ""
    """A hash of the model's call that caused them, if one did."""
    reply: str = ""
    """A hash of the reply whose usage they report, if we were shown it."""


def write(
    store: Store, conversation: str, after: Step | None, aside: PendingEvents, now: float, also: Records = ()
) -> None:
    """Store events for the step that follows `after`."""
    store.set_aside(conversation, anchor(after), msgspec.to_builtins(aside), now, None, also)


def write_beside(
    store: Store, conversation: str, step: Step | None, aside: PendingEvents, now: float, also: Records
) -> bool:
    """Store events for the step that follows `step`. Returns False, and writes nothing, if `step` is forgotten."""
    record = msgspec.to_builtins(aside)
    return store.set_aside(conversation, anchor(step), record, now, None, also, step.key if step else "")


def write_last(
    store: Store, conversation: str, newest: Step | None, aside: PendingEvents, now: float, also: Records
) -> bool:
    """Store events after the conversation's newest step. Returns False if the conversation is forgotten.

    If another process has just added a step, they go after that one, since no step would look for them after the old.
    """
    record = msgspec.to_builtins(aside)
    while not store.set_aside(conversation, anchor(newest), record, now, newest.key if newest else "", also):
        if (newest := store.newest(conversation)) is None:
            return False
    return True


def read(store: Store, conversation: str, after: Sequence[Step | None]) -> list[PendingEvents]:
    """Return the events that wait after any of these steps, oldest first."""
    try:
        return [
            msgspec.convert(each, PendingEvents) for _, each in store.asides(conversation, list(map(anchor, after)))
        ]
    except msgspec.ValidationError as error:
        raise StoreError(f"the store is damaged in {conversation}: {error}") from None


def anchor(step: Step | None) -> str:
    """Return the key under which events wait after a step. None stands for the time before the first."""
    return f"after {step.key if step else 'nothing'}"
