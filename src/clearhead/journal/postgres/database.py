"""Connections to one PostgreSQL database, with errors that name it and never its password."""

from __future__ import annotations

import contextlib
import os
import re
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import psycopg
from psycopg import Connection
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool, PoolTimeout

from clearhead.errors import SettingsError, StoreError
from clearhead.journal.migrations import WrongStore
from clearhead.journal.postgres import migrations

MOST_CONNECTIONS = 10
WAIT_SECONDS = 5.0
_WAIT_SECONDS_WHILE_DOWN = 0.25
_UNLESS_GIVEN = {
    "connect_timeout": 5,
    "tcp_user_timeout": 15_000,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "fallback_application_name": "clearhead",
}
# A replica that freezes in a transaction loses its locks before those who wait for them give up.
_BEGIN = """BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL jit = off;
    SET LOCAL idle_in_transaction_session_timeout = '20s'; SET LOCAL lock_timeout = '30s'"""
# Otherwise libpq takes a part of the password for the host or the database, and prints that in its errors.
_UNAMBIGUOUS = re.compile(r"\w+://(?:[^@/?\0]*@)?(?![^/]*@)[^@?\0]*(?:\?[^\0]*)?")


class Database:
    def __init__(self, url: str, name: str) -> None:
        self._url, self._name, self._options = url, name, _options(url)
        self._pool: _Pool | None = None
        with self._explained():
            self._pool = self._shared_pool()

    @contextlib.contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._explained():
            if self._pool is None:
                raise ValueError("it is closed")
            if self._pool.process != os.getpid():
                self._pool = self._shared_pool()
            with self._pool.connection() as db:
                yield db

    @contextlib.contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction, which the connection commits on its way back to the pool."""
        with self.reading() as db:
            db.execute(_BEGIN, prepare=False)
            yield db

    def rows(self, query: str, values: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        with self.reading() as db:
            return db.execute(query, values).fetchall()

    def close(self) -> None:
        self._pool = None

    def _shared_pool(self) -> _Pool:
        """A server takes few connections, and a program may have a `Context` for each of its customers."""
        key = self._url, os.getpid()
        return _POOLS.get(key) or _POOLS.setdefault(key, _Pool(self._options))

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except WrongStore as error:
            raise WrongStore(f"cannot use the store {self._name}: {error}") from None
        except (psycopg.Error, ValueError, msgspec.ValidationError) as error:
            # The server's details may quote a row.
            cause = (isinstance(error, psycopg.Error) and error.diag.message_primary) or str(error)
            if isinstance(error, PoolTimeout):
                cause = "no connection came in time, so the server is down, unreachable or busy; try again"
            raise StoreError(f"cannot use the store {self._name}: {' '.join(cause.split())}") from None


class _Pool:
    """One process's connections to a migrated database. They are closed once no store uses them."""

    def __init__(self, options: dict[str, Any]) -> None:
        with Connection.connect(**options) as db:  # the pool would hide the reason for a refusal
            if migrations.pending(db):
                db.execute(_BEGIN)
                migrations.migrate(db)
        self.process, self._is_down = os.getpid(), False
        self._connections: ConnectionPool = ConnectionPool(
            kwargs=options,
            name="clearhead",
            min_size=1,
            max_size=MOST_CONNECTIONS,
            open=True,
            check=lambda db: _check(db, connections),
            # Its pauses double until it gives up. After that, each call starts a new attempt at once.
            reconnect_timeout=WAIT_SECONDS,
        )
        connections = self._connections
        weakref.finalize(self, _close, connections, self.process)

    @contextlib.contextmanager
    def connection(self) -> Iterator[Connection]:
        """A step makes several calls, and only the first should wait for a server that is down."""
        try:
            with self._connections.connection(_WAIT_SECONDS_WHILE_DOWN if self._is_down else WAIT_SECONDS) as db:
                self._is_down = False
                yield db
        except PoolTimeout:
            self._is_down = True
            raise


_POOLS: weakref.WeakValueDictionary[tuple[str, int], _Pool] = weakref.WeakValueDictionary()


def _check(db: Connection, connections: ConnectionPool) -> None:
    """A restart breaks them all. Left to find that out one by one, the pool would pause longer after each."""
    try:
        connections.check_connection(db)
    except psycopg.Error:
        connections.check()
        raise


def _close(connections: ConnectionPool, process: int) -> None:
    if os.getpid() == process:  # a forked worker must not hang up its parent's connections
        connections.close()


def _options(url: str) -> dict[str, Any]:
    with contextlib.suppress(psycopg.Error, ValueError):  # libpq's message quotes the URL
        if _UNAMBIGUOUS.fullmatch(url):
            return _UNLESS_GIVEN | conninfo_to_dict(url) | {"autocommit": True, "client_encoding": "utf8"}
    raise SettingsError(
        "bad setting store: expected postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with only libpq's parameters"
        " after it, and with any @ / ? % or space in the password percent-encoded"
    )
