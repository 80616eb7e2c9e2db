"""Keep a store within the setting `retain`."""

from __future__ import annotations

import logging
import threading
from collections import OrderedDict
from concurrent.futures import wait

from clearhead.errors import StoreError
from clearhead.journal.events import Arrival, Envelope, Step
from clearhead.journal.journal import is_by_opening
from clearhead.journal.store import ExpiredPart, Store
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


def prune(store: Store, before: float, dry_run: bool = False) -> int:
    """Forget the conversations that were last written before a time. Returns how many.

    Conversations without an id that open alike share one name, which new ones keep in use. So each branch under such a
    name expires by itself.
    """
    written = store.last_written()
    count = sum(time < before for time in written.values()) if dry_run else store.prune(before)
    for name in (name for name, time in written.items() if time >= before and is_by_opening(name)):
        steps = store.steps(name)
        parents, live = {step.key: step.parent for step in steps}, {""}
        for key in (step.key for step in steps if step.time >= before or step is steps[-1]):
            while key not in live:
                live.add(key)
                key = parents.get(key, "")
        if (idle := parents.keys() - live) and (dry_run or store.trim(name, _idle(store, steps, live, before))):
            count += len(idle - set(parents.values()))
    return count


def _idle(store: Store, steps: list[Step], live: set[str], before: float) -> ExpiredPart:
    """Return the steps that are not in `live`, with the blobs and asides that only they need."""
    used: dict[bool, set[str]] = {True: set(), False: set()}
    for step in steps:
        for event in (event for _, events in store.lineage(step, step.number - 1) for event in events):
            if isinstance(event, Arrival):
                used[step.key in live].add(event.digest)
            elif isinstance(event, Envelope):
                used[step.key in live].update((*event.fields.values(), event.own_tools))
    keys = {step.key for step in steps} - live
    # An empty record files the conversation under its namespace.
    return ExpiredPart(
        keys, used[False] - used[True], before, lambda each: not each or each.get("step") in live, steps[-1].key
    )


def _prune(store: Store, days: float, now: float) -> None:
    try:
        if count := prune(store, now - days * DAY):
            _log.info("forgot %d conversations that were idle for more than %g days", count, days)
    except StoreError as error:
        _log.warning("could not prune the store: %s", error)
