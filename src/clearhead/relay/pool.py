"""Keep the conversations that were served last in memory, within a bound. One that is dropped costs only time."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from clearhead.audit.origin import Origin
from clearhead.errors import SettingsError
from clearhead.hosting import answering
from clearhead.journal.events import Event
from clearhead.journal.journal import OBSERVED
from clearhead.journal.memory import MemoryStore
from clearhead.journal.store import Store
from clearhead.relay.caller import Caller
from clearhead.relay.conversation import RelayConversation
from clearhead.relay.hidden_rounds import Continuations
from clearhead.relay.holdout import Holdout
from clearhead.relay.outages import watch
from clearhead.wire.credentials import item_without_credentials
from clearhead.wire.formats.base import WireFormat
from clearhead.wire.plain import Json, digest

MOST_CONVERSATIONS = 512
MOST_BYTES = 64 * 2**20
"""Of the requests that the conversations last served. They take about seven times that in memory."""


class Loan(NamedTuple):
    """A conversation that a request has taken from the pool, with what it is found by again."""

    conversation: RelayConversation
    key: Hashable
    """Whom it serves."""
    opening: str
    """Its id, or else a hash of its first message."""


class Pool:
    """Lend each request its `RelayConversation`, and hold the store and settings that they share.

    `options` are keyword arguments of `Context`. With `observes`, requests are forwarded as they came.
    `store` is an open one, a location, or None for a temporary file.
    """

    def __init__(self, store: Store | str | None, options: Mapping[str, Any], observes: bool = False) -> None:
        self.settings, self._options = answering({**options, "store": MemoryStore()})
        has_holdout = self.settings.holdout is not None and not observes
        if has_holdout and store is None:
            raise SettingsError("holdout needs a store that outlasts the program, for clearhead report: set store")
        self.watched, self.observes = watch(store, self.settings), observes
        self.compares = False
        """Whether each request's report has its part of the bill and its signs of harm, as an observed one has."""
        self.store = self.watched.store
        self.holdout = Holdout(self.store, self.settings) if has_holdout else None
        self.count_brief: Callable[[list[Event]], None] = lambda events: None
        """Is given the events with which each brief ends."""
        self._continuations = Continuations(self.store)
        self._idle: dict[Loan, int] = {}
        """The least recently used first, each with the size of its last request."""
        self._lock = threading.Lock()

    def take(self, wire: WireFormat, caller: Caller, upstream: str, request: Json) -> Loan:
        """Lend a conversation to this request alone."""
        items = wire.history(request)
        lead = wire.lead_count(items)
        # What a stream has said before a hidden call cannot be taken back, and would spoil a structured reply.
        can_hide = wire.can_hide(request) and not (wire.is_streamed(request) and wire.is_structured(request))
        key = wire.name, caller, upstream, can_hide
        first = items[lead : lead + 1]
        opening = caller.id or digest([wire.unmarked(item_without_credentials(item)) for item in first])
        conversation = self._take_idle(key, opening, items) or self._made(wire, caller, upstream, can_hide)
        return Loan(conversation, key, opening)

    def give_back(self, loan: Loan, size: int) -> None:
        """Keep a conversation for its next request. `size` is that of its last, in bytes."""
        if loan.conversation.is_forgotten:
            return
        with self._lock:
            self._idle[loan] = size
            total = sum(self._idle.values())
            while len(self._idle) > MOST_CONVERSATIONS or (total > MOST_BYTES and len(self._idle) > 1):
                total -= self._idle.pop(next(iter(self._idle)))

    def _take_idle(self, key: Hashable, opening: str, items: list[Any]) -> RelayConversation | None:
        """Remove and return the idle conversation that a history seems to go on from, if there is one."""
        with self._lock:
            # Chats that open alike share their keys, as do the side requests of a session. Each keeps its own caches.
            keyed = {loan: loan.conversation.hidden_rounds for loan in self._idle if loan.key == key}
            fitting = [loan for loan, last in keyed.items() if loan.opening == opening and last.is_like(items)]
            fitting = fitting or [loan for loan, last in keyed.items() if last.overlaps(items)]
            if not fitting:
                return None
            best = max(fitting, key=lambda loan: keyed[loan].shared(items)) if len(fitting) > 1 else fitting[0]
            del self._idle[best]
            return best.conversation

    def _made(self, wire: WireFormat, caller: Caller, upstream: str, can_hide: bool) -> RelayConversation:
        # What was only observed was never sent, so no later packet may build on it.
        tenant = caller.tenant + OBSERVED if self.observes else caller.tenant
        options = self._options | {"wire": wire.name, "tenant": tenant, "id": caller.id}
        if caller.namespace:
            options["namespace"] = caller.namespace
        if not can_hide:
            options["own_tools"] = False
        origin = Origin("observed") if self.observes else Origin() if self.compares else None
        return RelayConversation(wire, self.watched, self._continuations, options, upstream, origin, caller.parent)

    def __len__(self) -> int:
        return len(self._idle)
