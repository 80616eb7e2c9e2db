"""Keep a store within the setting `retain`."""

from __future__ import annotations

import logging
import threading
from collections import OrderedDict
from concurrent.futures import wait

from clearhead.errors import StoreError
from clearhead.journal.store import Store
from clearhead.waiting import started

DAY = 24 * 3600
_LONGEST_INTERVAL = 3600
_CHECKS_IN_A_PERIOD = 24
# The first pruning of a large store may take minutes, and goes on without the request that started it.
_WAIT_SECONDS = 2
_MOST_STORES = 1024

_log = logging.getLogger("clearhead")
_lock = threading.Lock()
_pruned_at: OrderedDict[tuple[object, float], float] = OrderedDict()
"""By store and days. A program may open a `Context` for each request, and must not prune for each."""


def interval(days: float) -> float:
    """The seconds between two prunings."""
    return min(_LONGEST_INTERVAL, days * DAY / _CHECKS_IN_A_PERIOD)


def keep(store: Store, days: float, now: float) -> None:
    """Forget the conversations that have been idle for longer, unless this process has lately done so."""
    key = store.identity, days
    with _lock:
        if abs(now - _pruned_at.get(key, float("inf"))) < interval(days):
            return
        _pruned_at[key] = now
        if len(_pruned_at) > _MOST_STORES:
            _pruned_at.popitem(last=False)
    wait([started(lambda: _prune(store, days, now))], _WAIT_SECONDS)


def _prune(store: Store, days: float, now: float) -> None:
    try:
        if count := store.prune(now - days * DAY):
            _log.info("forgot %d conversations that were idle for more than %g days", count, days)
    except StoreError as error:
        _log.warning("could not prune the store: %s", error)
