"""Put each conversation in an arm of the holdout, keep it there, and meter what it uses."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import threading
import time
from collections import Counter, OrderedDict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from clearhead import identity
from clearhead.audit.holdout import ENTERED, METERED, SHARED, Entry, Metered, entry_of, id_anchor, subagent_anchor
from clearhead.errors import RequestError, SettingsError, StoreError
from clearhead.journal import retention
from clearhead.journal.caching import Caching, caching_of
from clearhead.journal.journal import CHILD, name_by_opening, owner_anchor
from clearhead.journal.names import prefix_of
from clearhead.journal.store import Records, Store
from clearhead.prices import Usage
from clearhead.relay.caller import Caller
from clearhead.relay.hidden_rounds import read_turns, relink
from clearhead.settings import Limits, Settings
from clearhead.wire.formats.base import WireFormat
from clearhead.wire.message import Message
from clearhead.wire.plain import Json, digest
from clearhead.wire.request import Reader

# A conversation without an id is known by the replies among its last items. This is several, even with parallel calls.
_LAST_ITEMS = 48
# Conversations that have a short exchange word for word in common.
_MOST_RIVALS = 16
# What a process keeps for an outage of the store. Each is a few hundred bytes.
_MOST_KEPT = 20_000


def is_held_out(name: str, share: float) -> bool:
    """Return whether a new conversation is held out. A larger share holds out all that a smaller one does."""
    return int.from_bytes(hashlib.sha256(f"holdout {name}".encode()).digest()[:8]) < share * 2**64


@dataclass
class Ticket:
    """One request's place in the holdout."""

    name: str
    """Of its conversation, or for a subagent, of the one that it works for."""
    entry: Entry
    wire: WireFormat
    model: str
    caching: Caching
    owner: Records
    scope: str
    """Stands for the tenant and the namespace. Empty if the conversation has an id, and needs no links."""
    last_item: list[Any]
    is_opening: bool
    """Whether the request has no id, and goes on from no earlier one."""
    is_bypassed: bool


class Holdout:
    """Assign and meter the conversations of one proxy or wrapper. Threads may share it."""

    def __init__(self, store: Store, settings: Settings) -> None:
        if settings.limits != Limits(stop=settings.limits.stop):
            raise SettingsError("a conversation that is held out would have no limits: leave out holdout or limits")
        self._store = store
        self._settings = settings
        self._lock = threading.Lock()
        self._known: OrderedDict[str, tuple[str, Entry]] = OrderedDict()
        """By name or link, the latest conversations and their entries."""
        self._unsaved: deque[tuple[Ticket, Metered, list[str]]] = deque(maxlen=_MOST_KEPT)

    def admit(self, wire: WireFormat, caller: Caller, request: Json, is_bypassed: bool) -> Ticket | None:
        """Return a request's ticket. None if it is bypassed and its conversation is new, or cannot be named."""
        if self._settings.retain:  # a request that is held out reaches no context, which would do this
            retention.keep(self._store, self._settings.retain, time.time())
        prefix, namespace = prefix_of(caller.tenant), caller.namespace or self._settings.namespace
        items = wire.history(request)
        try:
            opening = request | {wire.history_key: items[: wire.lead_count(items) + 1]} if items else request
            read = Reader(wire.name, self._settings.user_results).read(opening)
            marks = wire.marks_in(items[len(read.lead) :])
            caching = Caching("history", wire.cache_seconds(marks)) if marks else caching_of(read)
            own = prefix + (caller.id or name_by_opening(read.chain[:1], namespace))
            is_elsewhere = read.is_server_held
        except RequestError:
            if not caller.id:
                return None
            own = prefix + caller.id
            caching = Caching("history")
            is_elsewhere = False
        given = caller.parent or caller.id
        scope = "" if given else digest([prefix, namespace, None])
        links = _links_in(wire, scope, request, items) if scope else []
        parent = prefix + given.partition(CHILD)[0] if given else own
        owner: Records = [(owner_anchor(prefix + namespace), {})] if namespace else []
        share, now = self._settings.holdout or 0, time.time()
        name, kept = next(filter(None, map(self._known.get, [*links, parent])), (parent, None))
        linked, entry = None, None

        def drawn(name: str) -> Entry:
            return Entry("holdout" if is_held_out(name, share) else "clearhead", share, now, len(items))

        try:
            linked = self._linked(own, links)
            name = linked[0] if linked else self._root_of(parent) if parent != own else own
            if not (entry := entry_of(self._store, name)) and not is_bypassed:
                earlier = linked or self._known.get(name)  # its entry was missed in an outage, or has expired
                if earlier:
                    entry = earlier[1]
                # Where the provider holds a history that we cannot follow, each request would draw its own arm.
                elif (is_elsewhere and scope) or self._has_steps([name, own], wire, scope, items):
                    entry = Entry("clearhead", 0, now, len(items))
                else:
                    entry = drawn(name)
                by_id: Records = [(id_anchor(name.removeprefix(prefix)), {})]
                self._store.set_aside(name, ENTERED, msgspec.to_builtins(entry), now, None, by_id)
                entry = entry_of(self._store, name) or entry  # another replica may have been first
            if entry:
                is_subagent = given and own != name
                self._mark(name, [*owner, (subagent_anchor(own), {})] if is_subagent else owner)
        except StoreError:
            entry = entry or kept or (None if is_bypassed else drawn(name))
        if entry is None:
            return None
        self._remember(name, entry, [name, own] if given else [name])
        is_opening = bool(scope) and not linked and len(items) <= entry.length
        return Ticket(
            name, entry, wire, wire.model(request), caching, owner, scope, items[-1:], is_opening, is_bypassed
        )

    def meter(self, ticket: Ticket, rounds: Sequence[Usage | None], shown: Json | None) -> None:
        """Store what a request used. `shown` is the reply that the client got, if it got a whole one."""
        links = _links_to(ticket, shown) if shown and ticket.scope else []
        self._remember(ticket.name, ticket.entry, links)
        metered = Metered(ticket.model, ticket.caching, list(rounds), shown is not None, ticket.is_bypassed)
        ticket.last_item = []
        self._unsaved.append((ticket, metered, links))
        with contextlib.suppress(IndexError):
            while True:  # until the queue is empty, which another thread may see to
                waiting = self._unsaved.popleft()
                try:
                    self._save(*waiting)
                except StoreError:
                    self._unsaved.appendleft(waiting)
                    return

    def _save(self, ticket: Ticket, metered: Metered, links: list[str]) -> None:
        store = self._store
        name = ticket.name
        now = time.time()
        anchors = [ENTERED, SHARED]
        if ticket.is_opening and metered.is_answered:
            anchors.append(METERED)
        found = store.asides(name, anchors)
        held = {anchor for anchor, record in found if anchor != METERED or record["is_answered"]}
        if ENTERED not in held:
            return  # it has been forgotten meanwhile
        linking = [(link, msgspec.to_builtins(ticket.entry)) for link in links]
        if held == {ENTERED}:
            store.set_aside(name, METERED, msgspec.to_builtins(metered), now, None, linking)
            return
        # Several conversations open alike, and new ones would keep their name from ever expiring. So what they still
        # need goes under a name for each day.
        self._mark(name, [(SHARED, {})])
        if linking:
            store.set_aside(
                f"{name}{CHILD}day-{now // retention.DAY:.0f}", *linking[0], now, None, [*linking[1:], *ticket.owner]
            )

    def _linked(self, own: str, links: list[str]) -> tuple[str, Entry] | None:
        """Return the conversation that was given most of these replies. Among equals, its own name, else the newest."""
        found = self._store.find(links, _MOST_RIVALS)[::-1] if links else []
        entries = {each.conversation.partition(CHILD)[0]: each.record for each in found}
        votes = Counter(name for name, _ in {(each.conversation.partition(CHILD)[0], each.anchor) for each in found})
        if links and (its := self._store.asides(own, links)):  # rivals may have crowded it out
            entries[own], votes[own] = its[0][1], len({anchor for anchor, _ in its})
        name = max(entries, key=lambda each: (votes[each], each == own), default=None)
        return (name, msgspec.convert(entries[name], Entry)) if name else None

    def _root_of(self, parent: str) -> str:
        return next((each.conversation for each in self._store.find([subagent_anchor(parent)], 1)), parent)

    def _has_steps(self, names: list[str], wire: WireFormat, scope: str, items: list[Any]) -> bool:
        """Return whether a conversation that has no arm may already have been sent packets."""
        if any(map(self._store.newest, set(names))):
            return True
        with contextlib.suppress(RequestError):
            return bool(scope and relink(self._store, scope, list(read_turns(wire, items, []))))
        return False

    def _mark(self, name: str, marks: Records) -> None:
        """Set aside those of the records whose anchors the conversation lacks."""
        held = {anchor for anchor, _ in self._store.asides(name, [anchor for anchor, _ in marks])} if marks else ()
        for anchor, record in marks:
            if anchor not in held:
                self._store.set_aside(name, anchor, record, time.time())

    def _remember(self, name: str, entry: Entry, keys: list[str]) -> None:
        with self._lock:
            for key in keys:
                self._known[key] = name, entry
                self._known.move_to_end(key)
            while len(self._known) > _MOST_KEPT:
                self._known.popitem(last=False)


def _links_in(wire: WireFormat, scope: str, request: Json, items: list[Any]) -> list[str]:
    """Return an anchor for each of the last replies that a request goes on from, the newest first.

    They find a conversation whose client drops its oldest turns, or leaves its history with the provider.
    """
    links = []
    with contextlib.suppress(RequestError):
        messages = [wire.parse(item) for item in items[-_LAST_ITEMS:] if isinstance(item, dict)]
        runs = [list(run) for _, run in itertools.groupby(messages, lambda each: each.role == "assistant")]
        links = [_link(scope, asked[-1], run) for asked, run in itertools.pairwise(runs) if run[0].role == "assistant"]
    if previous := wire.continued_id(request):
        links.append(_id_link(scope, previous))
    return links[::-1]


def _links_to(ticket: Ticket, shown: Json) -> list[str]:
    wire, id = ticket.wire, shown.get(ticket.wire.id_key)
    links = [_id_link(ticket.scope, str(id))] if id and wire.is_held(shown) else []
    with contextlib.suppress(RequestError):
        reply = list(map(wire.parse, wire.reply_items(shown)))
        links += [_link(ticket.scope, wire.parse(item), reply) for item in ticket.last_item if isinstance(item, dict)]
    return links


def _link(scope: str, asked: Message, reply: Sequence[Message]) -> str:
    return f"holdout reply {digest([scope, identity.words([asked]), identity.print_of(reply)])}"


def _id_link(scope: str, id: str) -> str:
    return f"holdout reply {digest([scope, id])}"
