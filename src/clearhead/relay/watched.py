"""A store whose faults cost little: once a call has failed, the next ones fail at once until a check succeeds."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

from clearhead.errors import StoreError
from clearhead.journal import retention
from clearhead.journal.journal import is_on_a_server, open_store
from clearhead.journal.migrations import WrongStore
from clearhead.journal.shelf import Shelf
from clearhead.journal.store import Store
from clearhead.relay.logs import Repeats, log
from clearhead.settings import Settings
from clearhead.waiting import started, within

PATIENCE = 2.0
"""The seconds that a request waits for the store. Another process's step holds the lock for milliseconds."""
_WRITES = ("append", "set_aside", "put", "check")
_ERASURES = ("forget", "prune", "trim", "remove")
_SECONDS_BETWEEN_CHECKS = 0.5
# A request that starts a check waits this long for it, so that it is not the last to go without the store.
_CHECK_SECONDS = 0.1
# A check that has not ended by then is given up: its server hangs, or its thread was lost in a fork.
_STALE_CHECK_SECONDS = 30


_watched: weakref.WeakSet[Watched] = weakref.WeakSet()


def _is_news(record: logging.LogRecord) -> bool:
    """PostgreSQL's driver logs each attempt to connect, all through an outage that has had its line."""
    is_ours = isinstance(record.args, tuple) and "clearhead" in record.args
    return not (is_ours and any(each.has_failed and each.is_remote for each in _watched))


logging.getLogger("psycopg.pool").addFilter(_is_news)


def watch(given: Store | str | None, settings: Settings) -> Watched:
    """The store for a wrapper, a proxy or a middleware, within its retention. Limits cannot do without it."""
    watched = Watched(given, None if settings.limits.any else PATIENCE)
    if settings.retain:
        retention.keep(watched.store, settings.retain, time.time())
    return watched


class Watched:
    """`store` stands in for the one that is given, which may be open, a location, or None for a temporary file.

    It is opened again after a fault, and so a store that is down at the start is used once it is up.
    """

    def __init__(self, given: Store | str | None, patience: float | None) -> None:
        self._given, self._patience, self._lock = given, patience, threading.Lock()
        self.is_remote = isinstance(given, str) and is_on_a_server(given)
        self._opened = given if isinstance(given, Store) else None
        self._fault, self._can_read, self._repeats, self._was_logged = "", True, Repeats(), False
        self._check: Future[None] | None = None
        self._checked_at = float("-inf")
        _watched.add(self)
        store = self._forwarding(Store, lambda opened: opened)
        store.shelf, store.close = self._forwarding(Shelf, lambda opened: opened.shelf), self.close
        store.identity = given.identity if isinstance(given, Store) else object()
        self.store = cast(Store, store)
        try:
            self._opened = self._opened or self._in_time(self._open)
        except WrongStore:
            raise
        except StoreError as error:
            self._fail(error, can_read=False)
        else:  # so that a read-only store is reported before the first request
            with contextlib.suppress(StoreError):
                self._call(lambda opened: opened, "check")

    @property
    def has_failed(self) -> bool:
        """Whether the last that we know of the store is a fault."""
        return bool(self._fault)

    def is_degraded(self) -> bool:
        """Whether the store is out of use. If it is, a check may be started, and waited for briefly."""
        if not self._fault:
            return False
        with self._lock:
            is_running = self._check is not None and not self._check.done()
            is_due = time.monotonic() - self._checked_at > (
                _STALE_CHECK_SECONDS if is_running else _SECONDS_BETWEEN_CHECKS
            )
            if is_due:
                self._check, self._checked_at = started(self._try_again), time.monotonic()
        if is_due and self._check:
            wait([self._check], _CHECK_SECONDS)
        return bool(self._fault)

    def close(self) -> None:
        """Release the store, unless it was given open."""
        if self._opened and self._opened is not self._given:
            self._opened.close()

    def _forwarding(self, protocol: type, part: Callable[[Store], object]) -> SimpleNamespace:
        methods = (name for name, each in vars(protocol).items() if callable(each) and not name.startswith("_"))
        return SimpleNamespace(**{name: partial(self._call, part, name) for name in methods})

    def _call(self, part: Callable[[Store], object], name: str, *arguments: Any, **options: Any) -> Any:
        is_write = name in _WRITES + _ERASURES
        if ((is_write or not self._can_read) and self.is_degraded()) or (opened := self._opened) is None:
            raise StoreError(self._fault)
        call = partial(getattr(part(opened), name), *arguments, **options)
        if name in _ERASURES:  # they may take long, and fail for a reader's sake
            return call()
        try:
            return self._in_time(call)
        except StoreError as error:
            self._fail(error, can_read=is_write and not self.is_remote)
            raise

    def _in_time(self, call: Callable[[], Any]) -> Any:
        """A server may hang in ways that no timeout of its driver covers. SQLite keeps to the patience itself."""
        try:
            return within(self._patience, call) if self._patience and self.is_remote else call()
        except TimeoutError as error:
            raise StoreError(f"cannot use the store: {error}") from None

    def _open(self) -> Store:
        assert not isinstance(self._given, Store)
        return open_store(self._given, self._patience) if self._given else _temporary_store(self._patience)

    def _fail(self, error: StoreError, can_read: bool) -> None:
        with self._lock:
            if not self._fault:
                self._checked_at, self._was_logged = float("-inf"), self._repeats.is_new("")
                if self._was_logged:
                    log.error("the store is degraded, and nothing is journalled until it is back: %s", error)
            self._fault, self._can_read = str(error), can_read and self._can_read

    def _try_again(self) -> None:
        try:
            self._opened = self._opened or self._open()
            self._opened.check()
        except StoreError as error:
            # A SQLite file that was opened read-only stays so for as long as the process has it open.
            if "readonly" in str(error) and isinstance(self._given, str) and _is_writable(self._given):
                self.close()
                self._opened = None
            return
        with self._lock:
            if self._fault and self._was_logged:
                log.warning("the store is back")
            self._fault, self._can_read = "", True


def _is_writable(path: str) -> bool:
    return os.access(Path(path).expanduser(), os.W_OK)


def _temporary_store(patience: float | None) -> Store:
    """On disk, so that memory does not grow with the number of conversations."""
    try:
        folder = tempfile.mkdtemp(prefix="clearhead-")
    except OSError as error:
        raise StoreError(f"cannot make a temporary store: {error}") from None
    try:
        store = open_store(f"{folder}/journal.db", patience)
    except StoreError:
        _remove(folder, os.getpid())
        raise
    weakref.finalize(store, _remove, folder, os.getpid())
    return store


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # not when a forked worker exits
        shutil.rmtree(folder, ignore_errors=True)
