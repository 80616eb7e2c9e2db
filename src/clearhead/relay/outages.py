"""Go on making packets while the store is down.

`WatchedStore` makes its faults cheap, and `FallbackContext` works on a copy in memory until it is back.
"""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import sqlite3
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

from clearhead import hosting
from clearhead.context import Arguments, Context
from clearhead.errors import StoreError
from clearhead.journal import retention
from clearhead.journal.events import Step
from clearhead.journal.journal import Forgotten, is_on_a_server, open_store
from clearhead.journal.memory import MemoryStore
from clearhead.journal.store import SearchIndex, Store, WrongStore
from clearhead.packet import Packet
from clearhead.relay.report import LogThrottle, log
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


_watched: weakref.WeakSet[WatchedStore] = weakref.WeakSet()


def _is_news(record: logging.LogRecord) -> bool:
    """Filter out the PostgreSQL driver's line for each attempt to connect, during an outage that we have logged."""
    is_ours = isinstance(record.args, tuple) and "clearhead" in record.args
    return not (is_ours and any(each.has_failed and each.is_remote for each in _watched))


logging.getLogger("psycopg.pool").addFilter(_is_news)


def watch(given: Store | str | None, settings: Settings) -> WatchedStore:
    """Open the store for a wrapper, proxy or middleware, and prune it. With limits, requests wait for it in full."""
    watched = WatchedStore(given, None if settings.limits.any else PATIENCE)
    if settings.retain:
        retention.keep(watched.store, settings.retain, time.time())
    return watched


class WatchedStore:
    """Guard a store: once a call has failed, the next ones fail at once until a check succeeds.

    `store` stands in for the one that is given, which may be open, a location, or None for a temporary file.
    It is opened again after a fault, and so a store that is down at the start is used once it is up.
    """

    def __init__(self, given: Store | str | None, patience: float | None) -> None:
        self._given = given
        self._patience = patience
        self._lock = threading.Lock()
        self.is_remote = isinstance(given, str) and is_on_a_server(given)
        self._opened = given if isinstance(given, Store) else None
        self._fault = ""
        self._can_read = True
        self._throttle = LogThrottle()
        self._was_logged = False
        self._check: Future[None] | None = None
        self._checked_at = float("-inf")
        _watched.add(self)
        store = self._forwarding(Store, lambda opened: opened)
        store.search_index, store.close = self._forwarding(SearchIndex, lambda opened: opened.search_index), self.close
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
        """Return whether the store is out of use. If it is, a check may be started, and waited for briefly."""
        if not self._fault:
            return False
        with self._lock:
            is_running = self._check is not None and not self._check.done()
            interval = _STALE_CHECK_SECONDS if is_running else _SECONDS_BETWEEN_CHECKS
            is_due = time.monotonic() - self._checked_at > interval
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
        """Make a call within the patience.

        A server may hang beyond its driver's timeouts; SQLite keeps to it itself.
        """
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
                self._checked_at, self._was_logged = float("-inf"), self._throttle.is_new("")
                if self._was_logged:
                    log.error("the store is degraded, and nothing is journalled until it is back: %s", error)
            self._fault, self._can_read = str(error), can_read and self._can_read

    def _try_again(self) -> None:
        try:
            self._opened = self._opened or self._open()
            self._opened.check()
        except StoreError as error:
            # A SQLite file that was opened read-only stays so for as long as the process has it open.
            if _is_read_only(error) and isinstance(self._given, str) and _is_writable(self._given):
                self.close()
                self._opened = None
            return
        with self._lock:
            if self._fault and self._was_logged:
                log.warning("the store is back")
            self._fault, self._can_read = "", True


def _is_read_only(error: StoreError) -> bool:
    """Return whether SQLite has refused to write. The low byte of its code is the kind of error."""
    return getattr(error.__cause__, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_READONLY


def _is_writable(path: str) -> bool:
    return os.access(Path(path).expanduser(), os.W_OK)


def _temporary_store(patience: float | None) -> Store:
    """Open a store in a temporary file, so that memory does not grow with the number of conversations."""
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


_T = TypeVar("_T")


class FallbackContext:
    """Make one conversation's packets whatever happens to the store: if need be, on a copy of it in memory.

    `options` are keyword arguments of `Context`. The next step that the store takes journals all that it missed.
    """

    def __init__(self, watched: WatchedStore, options: Mapping[str, Any], parent: str | None = None) -> None:
        self._parent = parent
        self._watched, self._options = watched, {**options, "store": watched.store}
        self.context = self._made(self._options)
        """The one that made the last packet."""
        self._plain = self.context
        self._other: tuple[object, Context] | None = None
        """One for a learned window or for the copy, with what it was made for."""
        self._copy: MemoryStore | None = None
        self._has_limits = hosting.settings_of(self.context).limits.any
        self.last_step: Step | None = None
        """A step of the conversation. Nothing is written once the store has lost it."""
        self.is_forgotten = False

    @property
    def is_on_a_copy(self) -> bool:
        return self._copy is not None

    def prepare(self, request: Mapping[str, Any], fitted: Mapping[str, int], name: str = "") -> Packet:
        """Return the packet. `fitted` has settings for it alone, and `name` is given if the request hides it.

        Limits are counted in the store, so with any set, its fault is raised.
        """
        if not self.is_forgotten and (self._has_limits or not self._watched.is_degraded()):
            try:
                packet = self._prepare(request, fitted, name, None)
            except Forgotten:
                self.is_forgotten, self._copy = True, None
            except StoreError:
                if self._has_limits:
                    raise
            else:
                self._copy, self.last_step = None, hosting.tip_of(self.context)
                return packet
        self._copy = self._copy or self._copied(request, name)
        return self._prepare(request, fitted, name, self._copy)

    def answer(self, name: str, arguments: Arguments) -> str:
        return self.ask(lambda context: context.answer(name, arguments))

    def ask(self, question: Callable[[Context], _T]) -> _T:
        """Call the context between two steps, also if the store has failed since it made the packet."""
        try:
            return question(self.context)
        except StoreError:
            last = hosting.last_prepared(self.context)
            if self._has_limits or self._copy or not (last and last.branch.tip):
                raise
        body, conversation = last.request.as_body(), last.branch.tip.conversation
        self._copy = self._copied(body, conversation)
        self._prepare(body, {}, conversation, self._copy)
        return question(self.context)

    def _prepare(
        self, request: Mapping[str, Any], fitted: Mapping[str, int], name: str, copy: MemoryStore | None
    ) -> Packet:
        context = self._plain
        if fitted or copy:
            if self._other is None or self._other[0] != (fitted, copy):
                options = {**self._options, **fitted, "store": copy or self._watched.store}
                self._other = (fitted, copy), self._made(options)
            context = self._other[1]
        hosting.steer(context, name, self.last_step.key if self.last_step and not copy else "")
        packet = context.prepare(request)
        self.context = context
        if context is self._plain:
            self._other = None
        return packet

    def _made(self, options: Mapping[str, Any]) -> Context:
        context = Context(**options)
        if self._parent:
            hosting.file_under(context, self._parent)
        return context

    def _copied(self, request: Mapping[str, Any], name: str) -> MemoryStore:
        """Return a store in memory with the last step that we can get, so that the next packet extends its packet."""
        copy = MemoryStore()
        with contextlib.suppress(StoreError):
            hosting.steer(self.context, name, "")
            hosting.copy_last_step(self.context, request, copy)
        if not self.is_forgotten:  # memories can often still be read, and one must not seem saved when it is not
            copy.search_index = self._watched.store.search_index
        return copy
