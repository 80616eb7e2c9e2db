"""Put hidden rounds back into the history that a client sends.

A reply's record is anchored on a hash of the client's history up to and including that reply. Clients echo replies
with small changes, so a reply counts there only by its calls' ids, or else by its words.

Without a conversation id, two users' histories may be alike. A round is then put back only if the request holds a
random id that we saw in that reply or an earlier one, or if the round was made from nothing but what the request holds.
"""

from __future__ import annotations

import contextlib
import itertools
import operator
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from clearhead.admit.sliding import STEPS_TO_BE_SURE
from clearhead.errors import RequestError, StoreError
from clearhead.journal.store import Records, Store
from clearhead.relay import units as reading
from clearhead.relay.units import Unit
from clearhead.wire.credentials import item_without_credentials, with_credentials_of
from clearhead.wire.marks import unmarked
from clearhead.wire.plain import Json, digest
from clearhead.wire.replies.base import Replies
from clearhead.wire.seen import shared_start

# Within this many items of a request's end lie those that the client sent last time.
_NEAR_THE_END = 16


class Audience(NamedTuple):
    """Hashes of what a model reads besides the history. Either may describe the user."""

    prompt: str
    rest: str
    """Of the tools, the other fields and our sources. Empty if a source may give each user different passages."""


class History:
    """A cache of one conversation's last history. The store decides."""

    def __init__(self, replies: Replies, store: Store, scope: str, is_named: bool) -> None:
        """`scope` stands for the tenant, the namespace and the id."""
        self._replies, self._store, self._scope, self._is_named = replies, store, scope, is_named
        self.name = ""
        """Of the conversation that the records are under."""
        self.has_slid = False
        """Whether the client has dropped its oldest turns."""
        self.items: list[Any] = []
        """As the client last sent them."""
        self._compared: tuple[object, object, int] | None = None
        self._units: list[Unit] = []
        self._audience, self._is_whole = Audience("", ""), False
        self._unsaved: list[Records] = []
        self._latest: Records = []
        """The last reply's record, to go on from while the store is down."""

    def shared(self, items: Sequence[Any]) -> int:
        """How many of these items start the last history too."""
        # A request is asked about twice, each time as a new list of the same objects.
        if not (items and (asked := self._compared) and asked[0] is items[-1] and asked[1] is self.items):
            self._compared = asked = (
                items[-1] if items else None,
                self.items,
                shared_start(operator.ne, items, self.items),
            )
        return asked[2]

    def is_like(self, items: Sequence[Any]) -> bool:
        """A quick guess at whether these go on from the last history. Clients change its two ends most."""
        middle = slice(len(self.items) // 2, len(self.items) // 2 + 1)
        return bool(unmarked(items[middle]) == unmarked(self.items[middle]))

    def overlaps(self, items: Sequence[Any]) -> bool:
        """The same guess for a client that drops its oldest turns. The last two items may have a cache marker."""
        return len(self.items) > 3 and self.items[-3] in items[-_NEAR_THE_END:]

    def restore(self, items: Sequence[Any], name: str, audience: Audience) -> list[Any]:
        """The history as the model had it. `name` is the conversation's, unless its client has dropped turns."""
        shared, is_same, self._audience = self.shared(items), audience == self._audience, audience
        # The known objects, since the next stage compares them far faster than equal copies.
        items = [*self.items[:shared], *items[shared:]]
        kept = [unit for unit in self._units if unit.stop + bool(unit.said) <= shared]
        is_located = self._is_whole and any(unit.said for unit in kept)
        kept = kept if is_located else []
        try:
            units = kept + list(reading.read(self._replies, items, kept))
        except RequestError:
            self.name = name
            return items  # `prepare` says what is wrong, and where
        saved: Records
        try:
            if not is_located:
                self.name, self.has_slid = name, False
                if slid := reading.relinked(self._store, self._scope, units):
                    self.name, self.has_slid = slid, True
            unknown = units[len(kept) if is_same else 0 :]
            saved = self._store.asides(self.name, [unit.anchor for unit in unknown if unit.said])
            self._is_whole = True
        except StoreError:
            saved = [*((unit.anchor, unit.record) for unit in self._units if unit.record), *self._latest]
            unknown, self._is_whole = units, False
        self._resolve(units, unknown, [*saved, *(records[0] for records in self._unsaved)])
        self.items, self._units, self._compared = items, units, None
        return self._true()

    def remember(self, shown: list[Json], true: list[Json], results: list[Json], could_hide: bool) -> None:
        """Note a reply. One that hid nothing is noted too, so that it never gets the rounds of a twin."""
        earlier, before = self._units, list[Json]()
        if earlier and (last := earlier[-1]).said:  # the reply goes on from a prefill or a paused turn
            earlier = earlier[:-1]
            before = (last.record or {}).get("items") or self.items[last.start :]
        units = list(reading.read(self._replies, [*self.items, *shown], earlier))
        if not units or (self._is_named and not could_hide):
            return
        hides, reply = true != shown or before != self.items[units[0].start :], units[-1]
        items = list(map(item_without_credentials, before + true))
        hidden = {"items": items, "results": results, "span": len(units)} if hides else {}
        applied = [unit.record for unit in earlier if unit.record]
        parent = applied[-1]["key"] if applied else ""
        # A round may repeat what an earlier one held, and so it is for no wider an audience than that.
        is_mixed = any("items" in record and not self._is_for_this_audience(record) for record in applied)
        # What the provider's own tools found may depend on a credential, which is no part of an audience.
        is_mixed |= hides and any(
            part.kind == "other" for item in items for part in self._replies.wire.parse(item).parts
        )
        record = {
            "key": digest([hidden, parent]) if could_hide else "",
            "parent": parent,
            "said": reply.said,
            "signed": reply.signed,
            "prompt": self._audience.prompt,
            "rest": ("" if is_mixed else self._audience.rest) if could_hide else None,
            "ids": reply.ids,
            "owner": next((unit.proofs[0] for unit in reversed(earlier) if unit.proofs), ""),
            "slid": self.has_slid,
        }
        self._latest = [(reply.anchor, record | hidden)]
        self._unsaved.append([*self._latest, *reading.filed(self._scope, earlier + units)])

    def save(self, requires: str) -> None:
        """Write the replies that the store lacks, as part of the step with this key, unless it is forgotten."""
        with contextlib.suppress(StoreError):  # they wait for the next reply
            while self._unsaved:
                (anchor, record), *also = ((its, {**each, "step": requires}) for its, each in self._unsaved[0])
                if self._store.asides(self.name, [anchor])[-1:] != [(anchor, record)]:
                    self._store.set_aside(self.name, anchor, record, time.time(), None, also, requires)
                del self._unsaved[0]

    def _resolve(self, units: list[Unit], unknown: list[Unit], saved: Records) -> None:
        """Give each of the `unknown` units its record, if one is surely its own."""
        found: dict[str, list[Json]] = {}
        for anchor, record in saved:
            found.setdefault(anchor, []).insert(0, dict(record))
        for unit in unknown:
            unit.is_known, unit.record, unit.true = unit.anchor in found, None, None
            unit.proofs = [id for id in unit.ids if len({r["prompt"] for r in _with(id, found, unit)}) == 1]
        proofs = {id for unit in units for id in unit.proofs}
        is_whole = not self.has_slid or sum(unit.is_known for unit in units) >= STEPS_TO_BE_SURE
        keys = {"", *(record["key"] for records in found.values() for record in records)}
        built_on: Json | None = None
        for unit in reversed(unknown):
            # Dropping the first turns once may be a redaction, and the rounds until then may quote them.
            records = [each for each in found.get(unit.anchor, ()) if each.get("slid", False) >= self.has_slid]
            if built_on and built_on["parent"] in keys and (self._is_named or "ids" in built_on):
                copies = [each for each in records if each["key"] == built_on["parent"] != ""]
                unit.record = max(copies, key=self._is_for_this_audience, default=None)
            else:
                own = records if self._is_named else [each for each in records if proofs & _ids_of(each)]
                alike = [each for each in records if is_whole and self._is_for_this_audience(each)]
                unit.record = self._closest(unit, own or alike, is_own=bool(own))
            built_on = unit.record or built_on

    def _closest(self, unit: Unit, records: list[Json], is_own: bool) -> Json | None:
        """Among replies that look alike, the closest. Of a user's own, the newest; of users alike, none."""

        def rank(record: Json) -> tuple[bool, ...]:
            is_this_reply = not set(unit.proofs).isdisjoint(record.get("ids", ()))
            same = record["signed"] == unit.signed, record["prompt"] == self._audience.prompt
            return is_this_reply, *same, record["said"] == unit.said

        if not records:
            return None
        top = max(map(rank, records))
        first, *others = (record for record in records if rank(record) == top)
        is_clear = all(each["key"] == first["key"] or (is_own and each["prompt"] == first["prompt"]) for each in others)
        return first if is_clear and first["key"] else None

    def _is_for_this_audience(self, record: Json) -> bool:
        """A reply to a request without tools has no `rest`, and counts for every audience with its prompt."""
        prompt, rest = self._audience
        return bool(rest) and record["prompt"] == prompt and record.get("rest") in (rest, None)

    def _true(self) -> list[Any]:
        """From the end, so that each reply's results can join what follows it."""
        pieces: list[list[Any]] = []
        stop, replies = len(self.items), self._replies
        for number, unit in reversed(list(enumerate(self._units))):
            if unit.record and "items" in unit.record and unit.stop <= stop and unit.record["span"] <= number + 1:
                start = self._units[number + 1 - unit.record["span"]].start
                if unit.true is None:
                    echo = self.items[start : unit.stop]
                    items = replies.as_echoed(with_credentials_of(echo, unit.record["items"]), echo)
                    unit.true = items, replies.calls(items)
                (items, calls), results, following = unit.true, unit.record["results"], self.items[unit.stop : stop]
                pieces += [replies.joined(calls, results, following) if results else following, items]
                stop = start
        return list(itertools.chain(self.items[:stop], *reversed(pieces)))


def _with(id: str, found: dict[str, list[Json]], unit: Unit) -> Iterator[Json]:
    return (record for record in found.get(unit.anchor, ()) if id in record.get("ids", ()))


def _ids_of(record: Json) -> set[str]:
    return {*record.get("ids", ()), record.get("owner", "")}
