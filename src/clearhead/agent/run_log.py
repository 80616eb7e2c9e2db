"""What a run has done since its last step, kept so that it can go on after a crash.

The journal holds the history up to the last packet. Here are the reply to that packet, each call that may have an
effect before it is made, and each result.
"""

from __future__ import annotations

import secrets
import time
from dataclasses import dataclass, field

from clearhead.errors import ClearheadError
from clearhead.journal.store import Store
from clearhead.wire.plain import Json

_DOUBTS = "agent doubts"
_OWNERS = "agent owners"


@dataclass
class Turn:
    """One reply of the model's, and how far its calls have got. They go by position, since servers reuse ids."""

    after: int
    """The length of the history that it follows."""
    items: list[Json]
    ours: list[Json]
    """The results of its calls to Clearhead's own tools."""
    is_cut: bool
    results: dict[int, str] = field(default_factory=dict)
    effects: dict[int, dict[str, str]] = field(default_factory=dict)
    """For each call, the key and description of all that it or its subagents began."""


class RunLog:
    """Writes a run's replies, calls and results to the store as they happen, and reads them back on a resume."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name
        self._owner = ""
        """Empty for the run that began the conversation."""

    def take_over(self) -> None:
        """Make any other run of this conversation, in any process, end before its next call with an effect."""
        self._owner = secrets.token_hex(8)
        self._store.set_aside(self._name, _OWNERS, {"owner": self._owner}, time.time())

    def turn(self, after: int) -> Turn | None:
        """Return the stored reply to a history of this length, with the results that its calls have so far."""
        turn = None
        for _, record in self._store.asides(self._name, [_anchor(after)]):
            if "items" in record:
                turn = Turn(after, record["items"], record["ours"], record["is_cut"])
            elif turn and "result" in record:
                turn.results[record["call"]] = record["result"]
            elif turn:
                turn.effects.setdefault(record["call"], {})[record["key"]] = record["description"]
        return turn

    def replied(self, turn: Turn) -> None:
        self._write(_anchor(turn.after), items=turn.items, ours=turn.ours, is_cut=turn.is_cut)

    def began(self, turn: Turn, call: int, key: str, description: str) -> None:
        self._write(_anchor(turn.after), call=call, key=key, description=description)
        self._check_owner()  # a run that has taken over may have read the ledger just before this record

    def ended(self, turn: Turn, call: int, result: str) -> None:
        self._write(_anchor(turn.after), call=call, result=result)

    def doubt(self, key: str, is_open: bool) -> None:
        """Record that a call was interrupted, or with `is_open` false, that the user has approved making it again."""
        self._write(_DOUBTS, key=key, is_open=is_open)

    def is_doubted(self, key: str) -> bool:
        """Whether this very call was interrupted, and nobody has yet approved making it again."""
        states = [record["is_open"] for _, record in self._store.asides(self._name, [_DOUBTS]) if record["key"] == key]
        return bool(states and states[-1])

    def _write(self, anchor: str, **record: object) -> None:
        self._check_owner()
        self._store.set_aside(self._name, anchor, record, time.time())

    def _check_owner(self) -> None:
        if any(last["owner"] != self._owner for _, last in self._store.asides(self._name, [_OWNERS])[-1:]):
            raise ClearheadError(f"the run {self._name} has been resumed elsewhere, and goes on there")


def _anchor(after: int) -> str:
    return f"agent turn {after}"
