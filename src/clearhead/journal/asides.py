"""Events that happen between steps. They wait beside the last step, and the next one takes them in as its own."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec

from clearhead.errors import StoreError
from clearhead.journal.branch import Branch
from clearhead.journal.events import Event, Step
from clearhead.journal.store import Records, Store


class PendingEvents(msgspec.Struct, frozen=True):
    events: tuple[Event, ...]
    call: str = ""
    """A hash of the model's call that caused them, if one did."""
    reply: str = ""
    """A hash of the reply whose usage they report, if we were shown it."""


def write(
    store: Store, conversation: str, after: Step | None, aside: PendingEvents, now: float, also: Records = ()
) -> None:
    store.set_aside(conversation, anchor(after), msgspec.to_builtins(aside), now, None, also)


def write_beside(
    store: Store, conversation: str, step: Step | None, aside: PendingEvents, now: float, also: Records
) -> bool:
    """False if the step has been forgotten, and so nothing is written."""
    record = msgspec.to_builtins(aside)
    return store.set_aside(conversation, anchor(step), record, now, None, also, step.key if step else "")


def write_last(
    store: Store, conversation: str, newest: Step | None, aside: PendingEvents, now: float, also: Records
) -> bool:
    """Beside the newest step, even if another process has just added one: nothing would look beside the old."""
    record = msgspec.to_builtins(aside)
    while not store.set_aside(conversation, anchor(newest), record, now, newest.key if newest else "", also):
        if (newest := store.newest(conversation)) is None:
            return False
    return True


def read(store: Store, conversation: str, after: Sequence[Step | None]) -> list[PendingEvents]:
    try:
        return [
            msgspec.convert(each, PendingEvents) for _, each in store.asides(conversation, list(map(anchor, after)))
        ]
    except msgspec.ValidationError as error:
        raise StoreError(f"the store is damaged in {conversation}: {error}") from None


def apply(asides: Sequence[PendingEvents], branch: Branch) -> None:
    for aside in asides:
        for event in aside.events:
            branch.apply(event)


def anchor(step: Step | None) -> str:
    return f"after {step.key if step else 'nothing'}"
