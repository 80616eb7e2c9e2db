"""Where a brief waits in the store: under the key of the step that asked for it, so only that step's line finds it."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Sequence

import msgspec

from clearhead.conversation import Conversation, Decision, Warn
from clearhead.journal.asides import PendingEvents
from clearhead.journal.branch import Branch
from clearhead.journal.claims import Update
from clearhead.journal.events import Brief, Event, Spend
from clearhead.journal.store import Store

FAILED = "no brief was written, so the checkpoint only quotes: "
"""How the warning begins. Its cause follows."""
# A model that failed this often in a row, in any of a tenant's conversations, is not asked again for so many seconds.
_MOST_FAILURES, _REST_SECONDS = 3, 3_600


def claim(store: Store, name: str, step: str, now: float) -> bool:
    """Whether the caller is the first, in any process, to offer to write the step's brief."""
    anchor, record = f"brief by {step}", {"step": step, "token": secrets.token_hex(8)}
    is_written = store.set_aside(name, anchor, record, now, requires=step)
    return is_written and store.asides(name, [anchor])[:1] == [(anchor, record)]


def deliver(store: Store, name: str, step: str, events: Sequence[Event], now: float) -> None:
    """Nothing is written if the conversation has been forgotten meanwhile."""
    store.set_aside(name, _anchor(step), msgspec.to_builtins(PendingEvents(tuple(events))), now, requires=step)


def waiting(store: Store, name: str, branch: Branch) -> list[Event]:
    """What has been delivered for the branch, and is not on it yet. A fork may have taken over the cost already."""
    found = store.asides(name, list(map(_anchor, branch.awaited))) if branch.awaited else []
    events = [event for _, record in found for event in msgspec.convert(record, PendingEvents).events]
    return [event for event in events if not (isinstance(event, Spend) and event in branch.log)]


def take_in(conversation: Conversation, events: Sequence[Event]) -> Iterator[Decision]:
    """Yield what a step takes of the delivered events, with a warning for a brief that failed."""
    claims = conversation.branch.claims
    for event in events:
        if isinstance(event, Update):  # what someone else has written since stands
            own = (each for each in event.revisions if claims.get(each.claim.id, each.claim).writer == "brief")
            event = msgspec.structs.replace(event, revisions=tuple(own))
        elif isinstance(event, Brief) and event.fault:
            yield Warn(f"{FAILED}{event.fault}")
        yield event


def note_outcome(store: Store, name: str, writer: str, has_failed: bool, now: float, requires: str) -> None:
    """`writer` stands for one model of one tenant."""
    store.set_aside(name, f"briefs of {writer}", {"failed": has_failed, "time": now}, now, requires=requires)


def keeps_failing(store: Store, writer: str, now: float) -> bool:
    latest = [found.record for found in store.find([f"briefs of {writer}"], _MOST_FAILURES)]
    return sum(each["failed"] for each in latest) == _MOST_FAILURES and now - latest[-1]["time"] < _REST_SECONDS


def _anchor(step: str) -> str:
    return f"brief of {step}"
