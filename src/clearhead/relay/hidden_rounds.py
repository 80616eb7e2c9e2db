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
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from clearhead import identity
from clearhead.errors import RequestError, StoreError
from clearhead.identity import STEPS_TO_BE_SURE
from clearhead.journal.names import tenant_of
from clearhead.journal.store import Records, Store
from clearhead.relay.loop import Round
from clearhead.wire.credentials import item_without_credentials, with_credentials_of
from clearhead.wire.formats.base import WireFormat
from clearhead.wire.message import Call, Message
from clearhead.wire.plain import Json, digest
from clearhead.wire.request import shared_start

# Within this many items of a request's end lie those that the client sent last time.
_NEAR_THE_END = 16


class Audience(NamedTuple):
    """Hashes of what a model reads besides the history. Either may describe the user."""

    prompt: str
    rest: str
    """Of the tools, the other fields and our sources. Empty if a source may give each user different passages."""


class HiddenRounds:
    """Record one conversation's hidden rounds in the store, and put them back. The last history is cached."""

    def __init__(self, wire: WireFormat, store: Store, scope: str, is_named: bool) -> None:
        """`scope` stands for the tenant, the namespace and the id."""
        self._wire = wire
        self._store = store
        self._scope = scope
        self._is_named = is_named
        self.name = ""
        """Of the conversation that the records are under."""
        self.has_slid = False
        """Whether the client has dropped its oldest turns."""
        self.items: list[Any] = []
        """As the client last sent them."""
        self._compared: tuple[object, int] | None = None
        """The last item of the history that was last compared with those, and how many the two share."""
        self._turns: list[Turn] = []
        self._audience, self._is_whole = Audience("", ""), False
        self._unsaved: list[Records] = []
        self._latest: Records = []
        """The last reply's record, to go on from while the store is down."""

    def shared(self, items: Sequence[Any]) -> int:
        """Return how many of these items start the last history too."""
        # A request is asked about twice, each time as a new list of the same objects.
        if not items:
            return 0
        if self._compared is None or self._compared[0] is not items[-1]:
            self._compared = items[-1], shared_start(operator.ne, items, self.items)
        return self._compared[1]

    def is_like(self, items: Sequence[Any]) -> bool:
        """Guess quickly whether these items go on from the last history. Clients change its two ends most."""
        middle = slice(len(self.items) // 2, len(self.items) // 2 + 1)
        return bool(self._wire.unmarked(items[middle]) == self._wire.unmarked(self.items[middle]))

    def overlaps(self, items: Sequence[Any]) -> bool:
        """Guess the same for a client that drops its oldest turns. The last two items may have a cache marker."""
        return len(self.items) > 3 and self.items[-3] in items[-_NEAR_THE_END:]

    def restore(self, items: Sequence[Any], name: str, audience: Audience, is_resuming: bool) -> list[Any]:
        """Return the history as the model had it. `name` is the conversation's, unless its client dropped turns."""
        shared = self.shared(items)
        is_same = audience == self._audience
        self._audience = audience
        # The known objects, since the next stage compares them far faster than equal copies.
        items = [*self.items[:shared], *items[shared:]]
        kept = [turn for turn in self._turns if turn.stop + bool(turn.said) <= shared]
        is_located = self._is_whole and any(turn.said for turn in kept)
        if not is_located:
            kept = []
        try:
            turns = kept + list(read_turns(self._wire, items, kept))
        except RequestError:
            self.name = name
            return items  # `prepare` says what is wrong, and where
        saved: Records
        try:
            if not is_located:
                self.name, self.has_slid = name, False
                if slid := relink(self._store, self._scope, turns):
                    self.name, self.has_slid = slid, True
            unknown = turns[len(kept) if is_same else 0 :]
            saved = self._store.asides(self.name, [turn.anchor for turn in unknown if turn.said])
            self._is_whole = True
        except StoreError:
            saved = [*((turn.anchor, turn.record) for turn in self._turns if turn.record), *self._latest]
            unknown, self._is_whole = turns, False
        self._resolve(turns, unknown, [*saved, *(records[0] for records in self._unsaved)])
        self.items = items
        self._turns = turns
        self._compared = None
        return self._true(is_resuming)

    def remember(self, shown: list[Json], true: list[Json], results: list[Json], could_hide: bool) -> None:
        """Note a reply. One that hid nothing is noted too, so that it never gets the rounds of a twin."""
        earlier, before = self._turns, list[Json]()
        if earlier and (last := earlier[-1]).said:  # the reply goes on from a prefill or a paused turn
            earlier = earlier[:-1]
            before = (last.record or {}).get("items") or self.items[last.start :]
        turns = list(read_turns(self._wire, [*self.items, *shown], earlier))
        if not turns or (self._is_named and not could_hide):
            return
        hides, reply = true != shown or before != self.items[turns[0].start :], turns[-1]
        items = list(map(item_without_credentials, before + true))
        hidden = {"items": items, "results": results, "span": len(turns)} if hides else {}
        applied = [turn.record for turn in earlier if turn.record]
        parent = applied[-1]["key"] if applied else ""
        # A round may repeat what an earlier one held, and so it is for no wider an audience than that.
        is_mixed = any("items" in record and not self._is_for_this_audience(record) for record in applied)
        # What the provider's own tools found may depend on a credential, which is no part of an audience.
        is_mixed |= hides and any(part.kind == "other" for item in items for part in self._wire.parse(item).parts)
        record = {
            "key": digest([hidden, parent]) if could_hide else "",
            "parent": parent,
            "said": reply.said,
            "signed": reply.signed,
            "prompt": self._audience.prompt,
            "rest": ("" if is_mixed else self._audience.rest) if could_hide else None,
            "ids": reply.ids,
            "owner": next((turn.proofs[0] for turn in reversed(earlier) if turn.proofs), ""),
            "slid": self.has_slid,
        }
        self._latest = [(reply.anchor, record | hidden)]
        self._unsaved.append([*self._latest, *link_records(self._scope, earlier + turns)])

    def save(self, requires: str) -> None:
        """Write the replies that the store lacks, as part of the step with this key, unless it is forgotten."""
        with contextlib.suppress(StoreError):  # they wait for the next reply
            while self._unsaved:
                (anchor, record), *also = ((its, {**each, "step": requires}) for its, each in self._unsaved[0])
                if self._store.asides(self.name, [anchor])[-1:] != [(anchor, record)]:
                    self._store.set_aside(self.name, anchor, record, time.time(), None, also, requires)
                del self._unsaved[0]

    def _resolve(self, turns: list[Turn], unknown: list[Turn], saved: Records) -> None:
        """Give each of the `unknown` turns its record, if one is surely its own."""
        found: dict[str, list[Json]] = {}
        for anchor, record in saved:
            found.setdefault(anchor, []).insert(0, dict(record))
        for turn in unknown:
            turn.is_known = turn.anchor in found
            turn.record = None
            turn.true = None
            turn.proofs = [id for id in turn.ids if len({r["prompt"] for r in _with(id, found, turn)}) == 1]
        proofs = {id for turn in turns for id in turn.proofs}
        is_whole = not self.has_slid or sum(turn.is_known for turn in turns) >= STEPS_TO_BE_SURE
        keys = {"", *(record["key"] for records in found.values() for record in records)}
        built_on: Json | None = None
        for turn in reversed(unknown):
            # Dropping the first turns once may be a redaction, and the rounds until then may quote them.
            records = [each for each in found.get(turn.anchor, ()) if each.get("slid") or not self.has_slid]
            if built_on and built_on["parent"] in keys and (self._is_named or "ids" in built_on):
                copies = [each for each in records if each["key"] == built_on["parent"] != ""]
                turn.record = max(copies, key=self._is_for_this_audience, default=None)
            else:
                own = records if self._is_named else [each for each in records if proofs & _ids_of(each)]
                alike = [each for each in records if is_whole and self._is_for_this_audience(each)]
                turn.record = self._closest(turn, own or alike, is_own=bool(own))
            built_on = turn.record or built_on

    def _closest(self, turn: Turn, records: list[Json], is_own: bool) -> Json | None:
        """Return the closest of the records that look alike: of a user's own, the newest; of users alike, none."""

        def rank(record: Json) -> tuple[bool, ...]:
            is_this_reply = not set(turn.proofs).isdisjoint(record.get("ids", ()))
            same = record["signed"] == turn.signed, record["prompt"] == self._audience.prompt
            return is_this_reply, *same, record["said"] == turn.said

        if not records:
            return None
        top = max(map(rank, records))
        first, *others = (record for record in records if rank(record) == top)
        is_clear = all(each["key"] == first["key"] or (is_own and each["prompt"] == first["prompt"]) for each in others)
        return first if is_clear and first["key"] else None

    def _is_for_this_audience(self, record: Json) -> bool:
        """Return whether a record was made for this audience.

        One without tools has no `rest`, and needs only the prompt.
        """
        prompt, rest = self._audience
        return bool(rest) and record["prompt"] == prompt and record.get("rest") in (rest, None)

    def _true(self, is_resuming: bool) -> list[Any]:
        """Return the history with its hidden rounds.

        It is built from the end, so that results can join what follows.
        """
        pieces: list[list[Any]] = []
        stop, wire = len(self.items), self._wire
        for number, turn in reversed(list(enumerate(self._turns))):
            if turn.record and "items" in turn.record and turn.stop <= stop and turn.record["span"] <= number + 1:
                start = self._turns[number + 1 - turn.record["span"]].start
                if turn.true is None:
                    echo = self.items[start : turn.stop]
                    items = wire.as_echoed(with_credentials_of(echo, turn.record["items"]), echo)
                    turn.true = items, wire.open_calls(items)
                items, calls = turn.true
                results = turn.record["results"]
                following = self.items[turn.stop : stop]
                if is_resuming and turn.stop == len(self.items):  # the reply is not over
                    results = []
                if results or wire.names_results:
                    following = wire.joined(calls, results, following)
                pieces += [following, items]
                stop = start
        return list(itertools.chain(self.items[:stop], *reversed(pieces)))


def _with(id: str, found: dict[str, list[Json]], turn: Turn) -> Iterator[Json]:
    return (record for record in found.get(turn.anchor, ()) if id in record.get("ids", ()))


def _ids_of(record: Json) -> set[str]:
    return {*record.get("ids", ()), record.get("owner", "")}


# A shortened history may start this many turns before a reply: at a turn with several results, for instance.
_LINKS_KEPT = 12
_MOST_RIVALS = 8
_IDS_KEPT = 4


@dataclass
class Turn:
    """One message of the client's, or a run of the model's items. Its hashes outlast the dropping of older turns."""

    start: int
    stop: int
    content: str
    """A hash of it alone."""
    link: str
    """And one of all that came before it."""
    said: str = ""
    """For the model's items: a hash of their words and arguments."""
    signed: str = ""
    """And one of their reasoning, which clients may drop."""
    ids: list[str] = field(default_factory=list)
    proofs: list[str] = field(default_factory=list)
    """Those of its ids that we saw a provider give, to one user only."""
    is_known: bool = False
    """Whether we saw a model give such a reply there, to anyone."""
    record: Json | None = None
    true: tuple[list[Json], list[Call]] | None = None
    """Where the record hides something: the items that go upstream instead, and their calls."""

    @property
    def anchor(self) -> str:
        return digest([self.link, self.content])


def read_turns(wire: WireFormat, items: Sequence[Any], known: list[Turn]) -> Iterator[Turn]:
    """Yield the turns that follow the known ones."""
    place = known[-1].stop if known else wire.lead_count(items)
    if not all(isinstance(item, dict) for item in items[place:]):
        raise RequestError("a message must be an object")
    link = known[-1].anchor + known[-1].said if known else ""
    for is_model, group in itertools.groupby(map(wire.parse, items[place:]), lambda each: each.role == "assistant"):
        for run in [list(group)] if is_model else [[message] for message in group]:
            turn = Turn(place, place + len(run), identity.print_of(run) if is_model else _hash_of(run[0]), link)
            if is_model:
                parts = (part for message in run for part in message.parts)
                calls = {part.call_id: part.arguments for part in parts if part.kind == "call" and not part.server}
                turn.said, turn.ids = digest([identity.words(run), calls]), identity.ids_in(run)[-_IDS_KEPT:]
                turn.signed = digest([seal for message in run for seal in wire.seals(message.raw)])
            place, link = turn.stop, turn.anchor + turn.said
            yield turn


def link_records(scope: str, turns: list[Turn]) -> Records:
    """Return the record by which a history that starts shortly before the last two replies finds its place."""
    replies = (number for number in reversed(range(1, len(turns))) if turns[number].said)
    second, first = next(replies, 0), next(replies, 0)
    if not first:
        return []
    links = [turn.link for turn in turns[max(first + 1 - _LINKS_KEPT, 0) : first + 1]]
    record = {"links": links, "opening": turns[0].content, "anchor": turns[second].anchor}
    return [(_anchor(scope, turns[first : second + 1]), record)]


def relink(store: Store, scope: str, turns: list[Turn]) -> str:
    """If the turns are one known history's, less its oldest, link them as they were there, and give its name."""
    replies = (number for number in range(1, len(turns)) if turns[number].said)
    first, second = next(replies, 0), next(replies, 0)
    if not second:
        return ""
    fitting: dict[str, tuple[str, int, str]] = {}
    for name, _, record in store.find([_anchor(scope, turns[first : second + 1])], _MOST_RIVALS):
        may_be_pinned = record["opening"] == turns[0].content  # some clients never drop the first message
        newest_first = record["links"][::-1]
        for kept in (0, 1) if may_be_pinned else (0,):
            if first - kept < len(newest_first):
                link = newest_first[first - kept]
                if digest([_links(link, turns[kept:second])[-1], turns[second].content]) == record["anchor"]:
                    fitting[record["anchor"]] = name, kept, link
    if len(fitting) != 1 or turns[second].anchor in fitting:
        return ""
    [(name, kept, link)] = fitting.values()
    for turn, its in zip(turns[kept:], _links(link, turns[kept:]), strict=False):
        turn.link = its
    return name


def _hash_of(message: Message) -> str:
    """Hash a message. In an item that lists tools, ignore the nulls that an SDK's copy has for missing fields."""
    return digest(_without_nulls(message.stored)) if "tools" in message.stored else message.digest


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _links(first: str, turns: list[Turn]) -> list[str]:
    """Return the link before each of the turns, and the one after them."""
    return list(itertools.accumulate(turns, lambda link, turn: digest([link, turn.content]) + turn.said, initial=first))


def _anchor(scope: str, turns: list[Turn]) -> str:
    return f"turns:{digest([scope, *(turn.content for turn in turns)])}"


_MOST_CACHED = 1024
_MOST_TENANTS_WITH_AN_ID = 16


class Continuations:
    """Keep what a request lacks that goes on from a reply's id: the id of its last round, and our results for it.

    One that names a reply's items by their ids lacks our calls and results between them, which are kept likewise.
    Such a request has no history to find them by, and is refused without them. So the latest outlast an outage.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._cached: dict[tuple[str, str], tuple[Json, bool]] = {}
        """By tenant and id, each with whether the store has taken it."""

    def keep(self, conversation: str, id: str, record: Json, requires: str) -> None:
        """Record them under the id that the client was shown, unless the step `requires` has been forgotten."""
        is_stored = False
        with contextlib.suppress(StoreError):
            stored = record | {"step": requires}
            if not self._store.set_aside(conversation, _response_anchor(id), stored, time.time(), None, (), requires):
                return  # the conversation has been forgotten
            is_stored = True
        with self._lock:
            self._cached[tenant_of(conversation), id] = record, is_stored
            if len(self._cached) > _MOST_CACHED:
                del self._cached[next(iter(self._cached))]

    def find(self, conversation: str, id: str) -> Json | None:
        """Return the record for a reply's id. `conversation` may be any of the tenant's."""
        cached, is_stored = self._cached.get((tenant_of(conversation), id), (None, True))
        with contextlib.suppress(StoreError):
            if is_stored:
                found = self._store.find([_response_anchor(id)], _MOST_TENANTS_WITH_AN_ID)
                own = (each.record for each in found[::-1] if tenant_of(each.conversation) == tenant_of(conversation))
                return next(own, None)
        return cached


def hidden_after(wire: WireFormat, rounds: Sequence[Round]) -> dict[str, list[Json]]:
    """Return a reply's hidden calls with their results, by the id of the item before them that the client saw."""
    following: dict[str, list[Json]] = {}
    seen = ""
    for each in rounds:
        results = iter(each.results)
        for item in each.items:
            if (call := wire.call_in(item)) and each.hidden.hides(call):
                following.setdefault(seen, []).extend([item, *itertools.islice(results, 1)])
            else:
                seen = str(item.get(wire.id_key) or "")
    return {id: items for id, items in following.items() if id}


def _response_anchor(id: str) -> str:
    return f"response:{id}"
