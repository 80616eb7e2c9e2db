"""Keep the conversations that were served last in memory, within a bound. One that is dropped costs only time."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable, Mapping
from typing import Any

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
"""Of the requests that the conversations last served. They take a few times that in memory."""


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
        self._idle: dict[RelayConversation, tuple[Hashable, str, int]] = {}
        """With each, whom it serves, the hash of its first message, and the size of its last request."""
        self._lock = threading.Lock()

    def take(
        self, wire: WireFormat, caller: Caller, upstream: str, request: Json
    ) -> tuple[RelayConversation, Hashable, str]:
        """Return a conversation for this request alone, and the keys to give it back under."""
        items = wire.history(request)
        lead = wire.lead_count(items)
        # What a stream has said before a hidden call cannot be taken back, and would spoil a structured reply.
        can_hide = wire.can_hide(request) and not (wire.is_streamed(request) and wire.is_structured(request))
        key = wire.name, caller, upstream, can_hide
        opening = caller.id or digest(
            [wire.unmarked(item_without_credentials(item)) for item in items[lead : lead + 1]]
        )
        with self._lock:
            # Chats that open alike share their keys, as do the side requests of a session. Each keeps its own caches.
            keyed = {
                conversation: its_opening for conversation, (its, its_opening, _) in self._idle.items() if its == key
            }
            own = [
                conversation
                for conversation in keyed
                if keyed[conversation] == opening and conversation.hidden_rounds.is_like(items)
            ]
            if own := own or [conversation for conversation in keyed if conversation.hidden_rounds.overlaps(items)]:
                conversation = max(own, key=lambda each: each.hidden_rounds.shared(items)) if own[1:] else own[0]
                del self._idle[conversation]
                return conversation, key, opening
        # What was only observed was never sent, so no later packet may build on it.
        tenant = caller.tenant + OBSERVED if self.observes else caller.tenant
        given: dict[str, Any] = {"wire": wire.name, "tenant": tenant, "id": caller.id}
        given |= {"namespace": caller.namespace} if caller.namespace else {}
        options: dict[str, Any] = self._options | given | ({} if can_hide else {"own_tools": False})
        origin = Origin("observed") if self.observes else Origin() if self.compares else None
        made = RelayConversation(wire, self.watched, self._continuations, options, upstream, origin, caller.parent)
        return made, key, opening

    def give_back(self, conversation: RelayConversation, key: Hashable, opening: str, size: int) -> None:
        """Keep a conversation for its next request. `size` is that of its last, in bytes."""
        if conversation.is_forgotten:
            return
        with self._lock:
            self._idle[conversation] = key, opening, size
            total = sum(size for *_, size in self._idle.values())
            while len(self._idle) > MOST_CONVERSATIONS or (total > MOST_BYTES and len(self._idle) > 1):
                total -= self._idle.pop(next(iter(self._idle)))[-1]

    def __len__(self) -> int:
        return len(self._idle)
