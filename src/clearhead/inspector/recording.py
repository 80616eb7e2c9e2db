"""One conversation's whole tree of steps, read from a store and kept up to date."""

from __future__ import annotations

import itertools
import math
import secrets
from collections import defaultdict

import msgspec

from clearhead import prices
from clearhead.errors import StoreError
from clearhead.explain.walk import blobs_of
from clearhead.inspector import claims, records
from clearhead.inspector.records import Cursor, StringTable
from clearhead.journal.asides import PendingEvents, anchor
from clearhead.journal.events import Spend, Step
from clearhead.journal.store import Store
from clearhead.replay.bill import DEFAULT_MODEL
from clearhead.wire.plain import Json


class Recording:
    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name = store, name
        self._asides: dict[int, Json] = {}
        self._start()

    def _start(self) -> None:
        self.edition = secrets.token_hex(4)
        """Within one edition, records and strings are only appended."""
        self._strings = StringTable()
        self._records: list[Json] = []
        self._places: dict[str, int] = {}
        """Of each step's record, by its key."""
        self._steps: list[Step] = []
        """Oldest first."""
        self._cursor = Cursor()
        """At the newest step."""

    def refresh(self) -> Recording:
        """Steps that go on from the newest cost only themselves. After a fork, all is read again."""
        steps = self._store.steps(self._name)
        if not steps:
            raise StoreError(f"the store has no conversation {self._name!r}")
        known, self._steps = self._steps, []  # so that a read that fails is not built on
        new = steps[len(known) :]
        is_line = all(later.parent == step.key for step, later in itertools.pairwise(known[-1:] + new))
        if not (known and is_line and steps[: len(known)] == known):
            self._start()
            self._read_tree(steps)
        elif new:
            self._read_line(new, self._cursor)
        self._steps = steps
        self._read_asides()
        return self

    def data(self, steps: int = 0, strings: int = 0) -> Json:
        """For a page that has this many records and strings of this edition already."""
        return {
            "edition": self.edition,
            "steps": self._records[steps:],
            "strings": self._strings.all[strings:],
            "asides": self._asides,
            "age": [self._places[step.key] for step in self._steps],
            "summary": self.summary(),
        }

    def summary(self) -> Json:
        reports = [spend for aside in self._asides.values() for spend in aside["spends"]]
        unpriced = {each["model"] for each in self._records if not prices.is_priced(each["model"])}
        return {
            "dollars": sum(each["dollars"] for each in self._records),
            "wholeDollars": sum(each["wholeDollars"] for each in self._records),
            "reportedDollars": sum(each["dollars"] for each in reports),
            "reportedSteps": sum(bool(aside["spends"]) for aside in self._asides.values()),
            "overflows": any(each["whole"] > (prices.window(each["model"]) or math.inf) for each in self._records),
            "pricedAs": DEFAULT_MODEL if unpriced else "",
        }

    def _read_tree(self, steps: list[Step]) -> None:
        children = defaultdict(list)
        for step in steps:
            children[step.parent].append(step)
        pending = [(step, Cursor()) for step in children[""]]
        while pending:
            step, cursor = pending.pop()
            line = [step]
            while len(children[line[-1].key]) == 1:
                line += children[line[-1].key]
            self._read_line(line, cursor)
            pending += [(child, cursor.copy()) for child in reversed(children[line[-1].key])]
            if line[-1] is steps[-1]:
                self._cursor = cursor

    def _read_line(self, steps: list[Step], cursor: Cursor) -> None:
        line = self._store.lineage(steps[-1], after=steps[0].number - 1)
        if not line:
            raise StoreError(f"{self._name} was forgotten while it was being read")
        blobs = blobs_of(self._store, line)
        for step, events in line:
            record = cursor.take(step, events, blobs, self._strings)
            self._places[step.key] = len(self._records)
            self._records.append(record | {"key": step.key, "parent": self._places.get(step.parent)})

    def _read_asides(self) -> None:
        """A report belongs to the step that it answers. What else waits there is shown until a step takes it in."""
        steps, parents = {anchor(step): step for step in self._steps}, {step.parent for step in self._steps}
        self._asides = {}
        for name, record in self._store.asides(self._name, list(steps)):
            events, step = msgspec.convert(record, PendingEvents).events, steps[name]
            aside = self._asides.setdefault(self._places[step.key], {"spends": [], "revisions": [], "searches": []})
            aside["spends"] += [records.spend_record(e) for e in events if isinstance(e, Spend) and e.purpose == "step"]
            if step.key not in parents:
                aside["revisions"] += msgspec.to_builtins(claims.written_revisions(events))
                aside["searches"] += records.search_records(events)


def listing(store: Store) -> list[Json]:
    """The conversations, newest first. `version` changes whenever one is written to."""
    written = store.last_written()
    return [
        {
            "name": step.conversation,
            "steps": step.number,
            "time": step.time,
            "version": f"{step.key} {written.get(step.conversation)}",
        }
        for step in reversed(store.conversations())
    ]
