"""Put hidden rounds back into the history that a client sends.

A reply's record is anchored on a hash of the client's history up to and including that reply. Clients echo replies
with small changes, so a reply counts there only by its calls' ids, or else by its words.
"""

from __future__ import annotations

import itertools
import operator
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from clearhead.errors import RequestError
from clearhead.journal.store import Store
from clearhead.wire.marks import unmarked
from clearhead.wire.message import Message
from clearhead.wire.plain import Json, digest
from clearhead.wire.replies.base import Call, Replies
from clearhead.wire.seen import shared_start


@dataclass
class _Unit:
    """One message of the client's, or a run of the model's items."""

    start: int
    stop: int
    anchor: str
    said: str = ""
    """For the model's items: a hash of their words and arguments."""
    signed: str = ""
    """And one of their reasoning, which clients may drop."""
    record: Json | None = None
    true: tuple[list[Json], list[Call]] | None = None
    """Where the record hides something: the items that go upstream instead, and their calls."""


class History:
    """A cache of one conversation's last history. The store decides."""

    def __init__(self, replies: Replies, store: Store, name: str) -> None:
        self._replies, self._store, self._name = replies, store, name
        self.items: list[Any] = []
        """As the client last sent them."""
        self._units: list[_Unit] = []
        self._prompt = ""
        self._unsaved: list[tuple[str, Json]] = []
        self._latest: dict[str, Json] = {}
        """The last reply's record, to go on from while the store is down."""

    def shared(self, items: Sequence[Any]) -> int:
        """How many of these items start the last history too."""
        return shared_start(operator.ne, items, self.items)

    def is_like(self, items: Sequence[Any]) -> bool:
        """A quick guess at whether these go on from the last history. Clients change its two ends most."""
        middle = slice(len(self.items) // 2, len(self.items) // 2 + 1)
        return bool(unmarked(items[middle]) == unmarked(self.items[middle]))

    def restore(self, items: Sequence[Any], prompt: str) -> list[Any]:
        """The history as the model had it. `prompt` is a hash of the system prompt, which may name the customer."""
        shared, is_same, self._prompt = self.shared(items), prompt == self._prompt, prompt
        # The known objects, since the next stage compares them far faster than equal copies.
        items = [*self.items[:shared], *items[shared:]]
        kept = [unit for unit in self._units if unit.stop + bool(unit.said) <= shared]
        try:
            new = list(self._read(items, kept))
        except RequestError:
            return items  # `prepare` says what is wrong, and where
        self._resolve(new if is_same else kept + new)
        self.items, self._units = items, kept + new
        return self._true()

    def remember(self, shown: list[Json], true: list[Json], results: list[Json], could_hide: bool) -> None:
        """Journal a reply. One that hid nothing is noted too, so that it never gets the rounds of a twin."""
        earlier, before = self._units, list[Json]()
        if earlier and (last := earlier[-1]).said:  # the reply goes on from a prefill or a paused turn
            earlier = earlier[:-1]
            before = (last.record or {}).get("items") or self.items[last.start :]
        if not (units := list(self._read([*self.items, *shown], earlier))):
            return
        hides = true != shown or before != self.items[units[0].start :]
        hidden = {"items": before + true, "results": results, "span": len(units)} if hides else {}
        parent = next((unit.record["key"] for unit in reversed(earlier) if unit.record), "")
        seals = {"said": units[-1].said, "signed": units[-1].signed, "prompt": self._prompt}
        self._latest = {units[-1].anchor: {"key": digest(hidden), "parent": parent} | seals | hidden}
        self._unsaved += self._latest.items() if could_hide else ()
        while self._unsaved:
            anchor, record = self._unsaved[0]
            if self._store.asides(self._name, [anchor])[-1:] != [(anchor, record)]:
                self._store.set_aside(self._name, anchor, record, time.time())
            del self._unsaved[0]

    def _read(self, items: Sequence[Any], known: list[_Unit]) -> Iterator[_Unit]:
        wire, place = self._replies.wire, known[-1].stop if known else self._replies.wire.lead_count(items)
        if not all(isinstance(item, dict) for item in items[place:]):
            raise RequestError("a message must be an object")
        link = known[-1].anchor + known[-1].said if known else ""
        for is_model, group in itertools.groupby(map(wire.parse, items[place:]), lambda each: each.role == "assistant"):
            for run in [list(group)] if is_model else [[message] for message in group]:
                identity, said, signed = self._prints(run) if is_model else (run[0].digest, "", "")
                unit = _Unit(place, place + len(run), digest([link, identity]), said, signed)
                place, link = unit.stop, unit.anchor + unit.said
                yield unit

    def _prints(self, run: list[Message]) -> tuple[str, str, str]:
        parts = [part for message in run for part in message.parts]
        words = "".join("".join(part.text.split()) for part in parts if part.kind == "text")
        calls = {part.call_id: part.arguments for part in parts if part.kind == "call" and not part.server}
        signed = [seal for message in run for seal in self._replies.seals(message.raw)]
        return digest(sorted(calls) or words), digest([words, calls]), digest(signed)

    def _resolve(self, units: list[_Unit]) -> None:
        """Among replies that look alike: the one that the next was built on, else the closest, else the newest."""
        try:
            saved = self._store.asides(self._name, [unit.anchor for unit in units])
        except Exception:
            saved = [(unit.anchor, unit.record) for unit in self._units if unit.record] + [*self._latest.items()]
            if {unit.anchor for unit in units if unit.said} - dict(saved).keys():
                raise
        found: dict[str, list[Json]] = {}
        for anchor, record in saved + self._unsaved:
            found.setdefault(anchor, []).insert(0, record)
        wanted = None
        for unit in reversed(units):
            if records := found.get(unit.anchor):
                ranks = [
                    (
                        r["key"] == wanted,
                        r["signed"] == unit.signed,
                        r["prompt"] == self._prompt,
                        r["said"] == unit.said,
                    )
                    for r in records
                ]
                top = max(ranks)
                best = [record for record, rank in zip(records, ranks, strict=True) if rank == top]
                # Under different system prompts they may be different customers', and it is safer to hide nothing.
                is_clear = all(each["key"] == best[0]["key"] or each["prompt"] == best[0]["prompt"] for each in best)
                unit.record, unit.true = best[0] if is_clear else None, None
                wanted = best[0]["parent"] if is_clear else None

    def _true(self) -> list[Any]:
        """From the end, so that each reply's results can join what follows it."""
        pieces: list[list[Any]] = []
        stop, replies = len(self.items), self._replies
        for number, unit in reversed(list(enumerate(self._units))):
            if unit.record and "items" in unit.record and unit.stop <= stop:
                start = self._units[number + 1 - unit.record["span"]].start
                if unit.true is None:
                    items = replies.as_echoed(unit.record["items"], self.items[start : unit.stop])
                    unit.true = items, replies.calls(items)
                (items, calls), results, following = unit.true, unit.record["results"], self.items[unit.stop : stop]
                pieces += [replies.joined(calls, results, following) if results else following, items]
                stop = start
        return list(itertools.chain(self.items[:stop], *reversed(pieces)))
