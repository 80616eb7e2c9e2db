"""The desks of the conversations served last, within a bound on memory. One that is dropped costs only time."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

from clearhead.context import Context
from clearhead.hosting import answering
from clearhead.journal.journal import OBSERVED
from clearhead.journal.store import Store
from clearhead.relay.caller import Caller
from clearhead.relay.desk import Desk
from clearhead.wire.marks import unmarked
from clearhead.wire.plain import Json, digest
from clearhead.wire.replies.base import Replies

MOST_DESKS = 512
MOST_BYTES = 64 * 2**20
"""Of the requests that the desks last served. They take a few times that in memory."""


class Pool:
    """`options` are keyword arguments of `Context`. With `observes`, requests are forwarded as they came."""

    def __init__(self, store: Store, options: Mapping[str, Any], observes: bool = False) -> None:
        self.store, self.observes = store, observes
        self.settings, self._options = answering({**options, "store": store})
        self._idle: dict[Desk, tuple[Hashable, int]] = {}
        self._lock = threading.Lock()

    def take(self, replies: Replies, caller: Caller, upstream: str, request: Json) -> tuple[Desk, Hashable]:
        """A desk for the request alone, and the key to give it back under."""
        wire, items = replies.wire, replies.history(request)
        lead = wire.lead_count(items)
        # What a stream has said before a hidden call cannot be taken back, and would spoil a structured reply.
        can_hide = replies.can_hide(request) and not (request.get("stream") and replies.is_structured(request))
        key = wire.name, caller, upstream, can_hide, caller.id or digest(unmarked(items[lead : lead + 1]))
        with self._lock:
            # Chats that open alike share a key, as do the side requests of a session. Each keeps its own caches.
            keyed = (desk for desk, (its, _) in self._idle.items() if its == key)
            if own := [desk for desk in keyed if desk.history.is_like(items)]:
                desk = max(own, key=lambda each: each.history.shared(items)) if own[1:] else own[0]
                del self._idle[desk]
                return desk, key
        # What was only observed was never sent, so no later packet may build on it.
        tenant = caller.tenant + OBSERVED if self.observes else caller.tenant
        given: dict[str, Any] = {"wire": wire.name, "tenant": tenant, "id": caller.id}
        given |= {"namespace": caller.namespace} if caller.namespace else {}
        options: dict[str, Any] = self._options | given | ({} if can_hide else {"own_tools": False})
        opening = request if not items else {wire.history_key: items[: lead + 1]}
        make, tenant_wide = partial(Context, **options), f"relay-{digest(tenant)}"
        return Desk(replies, self.store, self.settings, make, opening, tenant_wide, upstream), key

    def give_back(self, desk: Desk, key: Hashable, size: int) -> None:
        with self._lock:
            self._idle[desk] = key, size
            total = sum(size for _, size in self._idle.values())
            while len(self._idle) > MOST_DESKS or (total > MOST_BYTES and len(self._idle) > 1):
                total -= self._idle.pop(next(iter(self._idle)))[1]

    def clear(self) -> None:
        with self._lock:
            self._idle.clear()

    def __len__(self) -> int:
        return len(self._idle)
