"""What a request that goes on from a reply's id lacks: the id of the reply's last round, and our results for it."""

from __future__ import annotations

import contextlib
import threading
import time

from clearhead.errors import StoreError
from clearhead.journal.names import tenant_of
from clearhead.journal.store import Store
from clearhead.wire.plain import Json

_MOST_CACHED = 1024
_MOST_TENANTS_WITH_AN_ID = 16


class Continuations:
    """Such a request has no history to find them by, and is refused without them. So the latest outlast an outage."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._cached: dict[tuple[str, str], tuple[Json, bool]] = {}
        """By tenant and id, each with whether the store has taken it."""

    def keep(self, conversation: str, id: str, record: Json, requires: str) -> None:
        is_stored = False
        with contextlib.suppress(StoreError):
            stored = record | {"step": requires}
            if not self._store.set_aside(conversation, _anchor(id), stored, time.time(), None, (), requires):
                return  # the conversation has been forgotten
            is_stored = True
        with self._lock:
            self._cached[tenant_of(conversation), id] = record, is_stored
            if len(self._cached) > _MOST_CACHED:
                del self._cached[next(iter(self._cached))]

    def find(self, conversation: str, id: str) -> Json | None:
        """`conversation` may be any of the tenant's."""
        cached, is_stored = self._cached.get((tenant_of(conversation), id), (None, True))
        with contextlib.suppress(StoreError):
            if is_stored:
                found = self._store.find([_anchor(id)], _MOST_TENANTS_WITH_AN_ID)
                own = (each.record for each in found[::-1] if tenant_of(each.conversation) == tenant_of(conversation))
                return next(own, None)
        return cached


def _anchor(id: str) -> str:
    return f"response:{id}"
