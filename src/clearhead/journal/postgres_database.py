"""Open a PostgreSQL store: its schema, its migrations, and a pool of connections whose errors hold no password."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import weakref
from collections.abc import Iterator, Sequence
from typing import Any
from uuid import UUID

import msgspec
import psycopg
from psycopg import Connection
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool, PoolTimeout

from clearhead.errors import SettingsError, StoreError
from clearhead.journal.store import APPLICATION_ID, UNOWNED, WrongStore

# Names. PostgreSQL refuses NUL and lone surrogates in text, and long values in an index.


def escaped(name: str) -> str:
    """Return any string in ASCII, so that the database's encoding does not matter."""
    return name.encode("unicode_escape").decode()


def unescaped(stored: str) -> str:
    return stored.encode().decode("unicode_escape")


def id_of(*names: str) -> UUID:
    """Return a fixed-length id for a name of any length."""
    return UUID(bytes=hashlib.sha256(json.dumps(list(map(escaped, names))).encode()).digest()[:16])


# The schema. Entry N takes a store from version N to N + 1; a released entry is never edited.

# Bodies are JSON in text columns: jsonb would reorder keys and refuse \u0000, and json refuses NaN.
MIGRATIONS: list[str] = [
    """
    CREATE TABLE clearhead.format (version integer NOT NULL);
    INSERT INTO clearhead.format VALUES (0);

    CREATE TABLE clearhead.conversations (id uuid PRIMARY KEY, name text NOT NULL, written float8 NOT NULL);
    CREATE TABLE clearhead.steps (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        key text NOT NULL UNIQUE,
        conversation uuid NOT NULL REFERENCES clearhead.conversations ON DELETE CASCADE,
        parent text NOT NULL,
        number integer NOT NULL,
        length integer NOT NULL,
        head text NOT NULL,
        frame text NOT NULL,
        time float8 NOT NULL
    );
    CREATE INDEX ON clearhead.steps (conversation, id);
    CREATE INDEX ON clearhead.steps (conversation, head);
    CREATE INDEX ON clearhead.steps (conversation, parent, id);
    CREATE TABLE clearhead.events (
        step bigint REFERENCES clearhead.steps ON DELETE CASCADE,
        position integer,
        body text NOT NULL,
        PRIMARY KEY (step, position)
    );
    CREATE TABLE clearhead.blobs (
        conversation uuid REFERENCES clearhead.conversations ON DELETE CASCADE,
        digest text,
        body text NOT NULL,
        PRIMARY KEY (conversation, digest)
    );
    CREATE TABLE clearhead.asides (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        conversation uuid NOT NULL REFERENCES clearhead.conversations ON DELETE CASCADE,
        anchor uuid NOT NULL,
        time float8 NOT NULL,
        body text NOT NULL
    );
    CREATE INDEX ON clearhead.asides (conversation, anchor);

    CREATE TABLE clearhead.collections (
        id uuid PRIMARY KEY,
        name text NOT NULL,
        entries bigint NOT NULL DEFAULT 0,
        length bigint NOT NULL DEFAULT 0
    );
    CREATE TABLE clearhead.documents (
        id uuid PRIMARY KEY,
        collection uuid NOT NULL REFERENCES clearhead.collections,
        name text NOT NULL,
        version text NOT NULL
    );
    CREATE INDEX ON clearhead.documents (collection);
    CREATE TABLE clearhead.entries (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
        document uuid NOT NULL REFERENCES clearhead.documents,
        body text NOT NULL,
        terms bigint[] NOT NULL
    );
    CREATE INDEX ON clearhead.entries (document);
    CREATE TABLE clearhead.postings (
        term bigint,
        entry bigint,
        uses integer NOT NULL,
        length integer NOT NULL,
        PRIMARY KEY (term, entry) INCLUDE (uses, length)
    );
    """,
    f"""
    CREATE INDEX ON clearhead.asides (anchor, id);
    INSERT INTO clearhead.asides (conversation, anchor, time, body)
    SELECT id, '{id_of(UNOWNED)}', written, '{{}}' FROM clearhead.conversations;
    """,
]


def pending(db: Connection) -> list[str]:
    """The migrations that this store lacks. A schema that is not ours, or is newer than we are, is left alone."""
    tables = db.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'clearhead'").fetchall()
    if not tables:
        return MIGRATIONS
    if ("format",) not in tables:
        raise WrongStore("its schema clearhead holds another program's tables: name a different database")
    [(version,)] = db.execute("SELECT version FROM clearhead.format")
    if version > len(MIGRATIONS):
        raise WrongStore(f"it has format {version}, and this Clearhead reads up to {len(MIGRATIONS)}: upgrade it")
    return MIGRATIONS[version:]


def migrate(db: Connection) -> None:
    """Bring a store up to the current schema. Call this inside a transaction.

    Of the replicas that race, one migrates, and the others wait and find it done.
    """
    db.execute("SELECT pg_advisory_xact_lock(%s)", [APPLICATION_ID])
    # IF NOT EXISTS would need the right to create schemas even where an administrator has made ours.
    if not db.execute("SELECT FROM pg_namespace WHERE nspname = 'clearhead'").rowcount:
        db.execute("CREATE SCHEMA clearhead")
    for migration in pending(db):
        db.execute(migration)
    db.execute("UPDATE clearhead.format SET version = %s", [len(MIGRATIONS)])


# The connections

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
    """Connections to one PostgreSQL database, whose errors name it and never its password."""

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
        """Hold a connection for one transaction, which commits as the connection goes back to the pool."""
        with self.reading() as db:
            db.execute(_BEGIN, prepare=False)
            yield db

    def rows(self, query: str, values: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        with self.reading() as db:
            return db.execute(query, values).fetchall()

    def close(self) -> None:
        self._pool = None

    def _shared_pool(self) -> _Pool:
        """Return this process's one pool for the URL.

        A server takes few connections, and a program may have a `Context` for each of its customers.
        """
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
            if pending(db):
                db.execute(_BEGIN)
                migrate(db)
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
        """Lend a connection. A step makes several calls, and only the first should wait for a server that is down."""
        try:
            with self._connections.connection(_WAIT_SECONDS_WHILE_DOWN if self._is_down else WAIT_SECONDS) as db:
                self._is_down = False
                yield db
        except PoolTimeout:
            self._is_down = True
            raise


_POOLS: weakref.WeakValueDictionary[tuple[str, int], _Pool] = weakref.WeakValueDictionary()


def _check(db: Connection, connections: ConnectionPool) -> None:
    """Check a connection, and if it is broken, all the others.

    A restart breaks them all. Left to find that out one by one, the pool would pause longer after each.
    """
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
