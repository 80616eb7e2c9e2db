"""A store in the memory of one process. It keeps the records themselves, which nobody changes once written."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from clearhead.errors import StoreError
from clearhead.journal.events import Event, Step
from clearhead.journal.sqlite import SqliteSearchIndex
from clearhead.journal.sqlite_database import IN_MEMORY, Database
from clearhead.journal.store import ExpiredPart, FoundAside, Records, SearchIndex, TakenAsides
from clearhead.wire.plain import Json, copied


class _StoredStep(NamedTuple):
    order: int
    step: Step
    events: tuple[Event, ...]


class _Aside(NamedTuple):
    order: int
    anchor: str
    record: Json
    time: float


@dataclass
class _Conversation:
    steps: list[_StoredStep] = field(default_factory=list)
    by_head: dict[str, list[_StoredStep]] = field(default_factory=dict)
    newest_child: dict[str, Step] = field(default_factory=dict)
    blobs: dict[str, Any] = field(default_factory=dict)
    asides: dict[str, list[_Aside]] = field(default_factory=dict)
    """By anchor."""
    last_written: float = float("-inf")


class MemoryStore:
    """A `Store` that lasts as long as its process. Only its search index is SQLite."""

    def __init__(self) -> None:
        self._database = Database(IN_MEMORY)
        self.search_index: SearchIndex = SqliteSearchIndex(self._database)
        self.identity = object()
        self._holders: dict[str, set[str]] = {}
        """For each anchor, the conversations that have an aside under it."""
        self._lock, self._order, self._is_closed = threading.RLock(), itertools.count(), False
        self._steps: dict[str, _StoredStep] = {}
        self._conversations: dict[str, _Conversation] = {}

    def append(
        self,
        step: Step,
        events: Sequence[Event],
        blobs: Mapping[str, Any],
        taken: TakenAsides | None = None,
        also: Records = (),
        requires: str = "",
    ) -> bool:
        with self._open():
            if step.key in self._steps or not all(key in self._steps for key in (step.parent, requires) if key):
                return False
            if taken and len(self._asides(step.conversation, taken.anchors)) != taken.number:
                return False
            held = self._writing(step.conversation, step.time)
            self._hold(held, _StoredStep(next(self._order), step, tuple(events)))
            for digest, value in blobs.items():
                held.blobs.setdefault(digest, value)
            self._set_aside(step.conversation, also, step.time)
            return True

    def step(self, key: str) -> Step | None:
        with self._open():
            return written.step if (written := self._steps.get(key)) else None

    def deepest(self, conversation: str, heads: Sequence[str], frame: str) -> Step | None:
        with self._open():
            by_head = self._held(conversation).by_head
            found = [written for head in heads for written in by_head.get(head, ())]
        best = max(found, key=lambda each: (each.step.length, each.step.frame == frame, each.order), default=None)
        return best.step if best else None

    def newest_child(self, conversation: str, parent: str) -> Step | None:
        with self._open():
            return self._held(conversation).newest_child.get(parent)

    def newest(self, conversation: str | None = None) -> Step | None:
        with self._open():
            last = next(
                reversed(self._steps.values() if conversation is None else self._held(conversation).steps), None
            )
            return last.step if last else None

    def steps(self, conversation: str) -> list[Step]:
        with self._open():
            return [written.step for written in self._held(conversation).steps]

    def numbered(self, conversation: str, number: int) -> list[Step]:
        return [step for step in self.steps(conversation) if step.number == number]

    def conversations(self) -> list[Step]:
        with self._open():
            return [last.step for last in sorted(held.steps[-1] for held in self._conversations.values() if held.steps)]

    def lineage(self, step: Step, after: int = 0) -> list[tuple[Step, list[Event]]]:
        line, key = [], step.key
        with self._open():
            while (written := self._steps.get(key)) and written.step.number > after:
                line.append((written.step, list(written.events)))
                key = written.step.parent
        return line[::-1]

    def blobs(self, conversation: str, digests: Sequence[str]) -> dict[str, Any]:
        with self._open():
            blobs = self._held(conversation).blobs
            if missing := {digest for digest in digests if digest not in blobs}:
                raise StoreError(f"cannot use the store {IN_MEMORY}: {len(missing)} stored messages are missing")
            return {digest: copied(blobs[digest]) for digest in digests}

    def set_aside(
        self,
        conversation: str,
        anchor: str,
        record: Mapping[str, Any],
        time: float,
        newest: str | None = None,
        also: Records = (),
        requires: str = "",
    ) -> bool:
        with self._open():
            if newest is not None and newest != (last.key if (last := self.newest(conversation)) else ""):
                return False
            if requires and requires not in self._steps:
                return False
            self._set_aside(conversation, [(anchor, record), *also], time)
            return True

    def asides(self, conversation: str, anchors: Sequence[str]) -> list[tuple[str, dict[str, Any]]]:
        with self._open():
            return [(anchor, copied(record)) for _, anchor, record, _ in self._asides(conversation, anchors)]

    def find(self, anchors: Sequence[str], most: int) -> list[FoundAside]:
        found = []
        with self._open():
            for anchor in self._holders.keys() & anchors:
                held = ((name, self._conversations[name].asides[anchor][-most:]) for name in self._holders[anchor])
                found += sorted((order, name, anchor, record) for name, its in held for order, _, record, _ in its)[
                    -most:
                ]
        return [FoundAside(name, anchor, copied(record)) for _, name, anchor, record in sorted(found)]

    def last_written(self) -> dict[str, float]:
        with self._open():
            return {name: held.last_written for name, held in self._conversations.items()}

    def forget(self, conversations: Sequence[str]) -> None:
        with self._open():
            for name in conversations:
                held = self._conversations.pop(name, _EMPTY)
                for written in held.steps:
                    del self._steps[written.step.key]
                for anchor in held.asides:
                    self._holders[anchor].remove(name)
                    if not self._holders[anchor]:
                        del self._holders[anchor]

    def prune(self, before: float) -> int:
        with self._open():
            self.forget(old := [name for name, time in self.last_written().items() if time < before])
            return len(old)

    def trim(self, conversation: str, idle: ExpiredPart) -> bool:
        with self._open():
            held, newest = self._held(conversation), self._steps.get(idle.newest)
            later = (each for each in held.steps if newest and each.order > newest.order)
            if newest is None or idle.is_resumed_by((each.step.parent, repr(each.events)) for each in later):
                return False
            self.forget([conversation])
            kept = self._writing(conversation, held.last_written)
            kept.blobs = {digest: value for digest, value in held.blobs.items() if digest not in idle.blobs}
            for written in (each for each in held.steps if each.step.key not in idle.steps):
                self._hold(kept, written)
            for anchor, asides in held.asides.items():
                if needed := [each for each in asides if each.time >= idle.before or idle.keeps(each.record)]:
                    kept.asides[anchor] = needed
                    self._holders.setdefault(anchor, set()).add(conversation)
            self._steps = {each.step.key: each for each in sorted(self._steps.values())}
            return True

    def check(self) -> None:
        self._open()

    def close(self) -> None:
        with self._lock:
            self._is_closed, self._steps, self._conversations, self._holders = True, {}, {}, {}
            self._database.close()

    def _open(self) -> threading.RLock:
        """Return the lock to hold, or raise `StoreError` if the store is closed."""
        if self._is_closed:
            raise StoreError(f"cannot use the store {IN_MEMORY}: it is closed")
        return self._lock

    def _held(self, conversation: str) -> _Conversation:
        return self._conversations.get(conversation, _EMPTY)

    def _writing(self, conversation: str, time: float) -> _Conversation:
        held = self._conversations[conversation] = self._conversations.get(conversation) or _Conversation()
        held.last_written = max(held.last_written, time)
        return held

    def _hold(self, held: _Conversation, written: _StoredStep) -> None:
        self._steps[written.step.key] = written
        held.steps.append(written)
        held.by_head.setdefault(written.step.head, []).append(written)
        held.newest_child[written.step.parent] = written.step

    def _set_aside(self, conversation: str, records: Records, time: float) -> None:
        for anchor, record in records:
            aside = _Aside(next(self._order), anchor, copied(record), time)
            self._writing(conversation, time).asides.setdefault(anchor, []).append(aside)
            self._holders.setdefault(anchor, set()).add(conversation)

    def _asides(self, conversation: str, anchors: Sequence[str]) -> list[_Aside]:
        asides = self._held(conversation).asides
        return sorted(each for anchor in set(anchors) for each in asides.get(anchor, ())) if asides else []


_EMPTY = _Conversation()
