"""Open a SQLite store: its schema, its migrations, and one connection that threads may share."""

from __future__ import annotations

import contextlib
import sqlite3
import stat
import threading
import time
import weakref
from collections.abc import Iterator
from pathlib import Path

import msgspec

from clearhead.errors import StoreError
from clearhead.journal.store import APPLICATION_ID, UNOWNED, WrongStore

# The schema. Entry N takes a store from version N to N + 1; a released entry is never edited.

MIGRATIONS: list[tuple[str, ...]] = [
    (
        """CREATE TABLE steps (
            id INTEGER PRIMARY KEY,
            key TEXT NOT NULL UNIQUE,
            conversation TEXT NOT NULL,
            parent TEXT NOT NULL,
            number INTEGER NOT NULL,
            length INTEGER NOT NULL,
            head TEXT NOT NULL,
            frame TEXT NOT NULL,
            time REAL NOT NULL
        )""",
        "CREATE INDEX steps_by_conversation ON steps (conversation)",
        "CREATE INDEX steps_by_head ON steps (conversation, head)",
        "CREATE INDEX steps_by_parent ON steps (conversation, parent)",
        """CREATE TABLE events (
            step INTEGER NOT NULL REFERENCES steps,
            position INTEGER NOT NULL,
            body TEXT NOT NULL,
            PRIMARY KEY (step, position)
        )""",
        """CREATE TABLE blobs (
            conversation TEXT NOT NULL,
            digest TEXT NOT NULL,
            body TEXT NOT NULL,
            PRIMARY KEY (conversation, digest)
        )""",
    ),
    (
        """CREATE TABLE asides (
            id INTEGER PRIMARY KEY,
            conversation TEXT NOT NULL,
            anchor TEXT NOT NULL,
            time REAL NOT NULL,
            body TEXT NOT NULL
        )""",
        "CREATE INDEX asides_by_anchor ON asides (conversation, anchor)",
    ),
    (
        "CREATE TABLE collections (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE)",
        """CREATE TABLE documents (
            id INTEGER PRIMARY KEY,
            collection INTEGER NOT NULL REFERENCES collections,
            name TEXT NOT NULL,
            version TEXT NOT NULL,
            UNIQUE (collection, name)
        )""",
        """CREATE TABLE entries (
            id INTEGER PRIMARY KEY,
            document INTEGER NOT NULL REFERENCES documents,
            body TEXT NOT NULL
        )""",
        "CREATE INDEX entries_by_document ON entries (document)",
        """CREATE VIRTUAL TABLE entry_terms USING fts5 (terms, tokenize = "ascii tokenchars '_'")""",
    ),
    (
        "CREATE INDEX asides_in_any_conversation ON asides (anchor)",
        f"""INSERT INTO asides
            SELECT NULL, conversation, '{UNOWNED}', max(time), '{{}}' FROM steps GROUP BY conversation""",
    ),
]


def pending(connection: sqlite3.Connection, path: str) -> list[tuple[str, ...]]:
    """The migrations that this store lacks. A file that is not ours, or is newer than we are, is left alone."""
    owner, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if owner != APPLICATION_ID and (owner or version or tables):
        raise WrongStore(f"{path} is another program's database: name a different store")
    if version > len(MIGRATIONS):
        raise WrongStore(f"{path} has format {version}, and this Clearhead reads up to {len(MIGRATIONS)}: upgrade it")
    return MIGRATIONS[version:]


def migrate(connection: sqlite3.Connection, path: str) -> None:
    """Bring a store up to the current schema. Call this inside a write transaction."""
    for migration in pending(connection, path):
        for statement in migration:
            connection.execute(statement)
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


# The connection

IN_MEMORY = ":memory:"
AMONG = "IN (SELECT value FROM json_each(?))"
_LOCK_SECONDS = 30
_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.02


class Database:
    """One SQLite connection that threads may share, whose errors name the store.

    `patience` is the seconds to wait for another connection's lock, where the default is too long.
    """

    def __init__(self, path: str, patience: float | None = None) -> None:
        self._path, self._lock, self._patience = path, threading.RLock(), patience or _LOCK_SECONDS
        with self._explained():
            self._db = sqlite3.connect(_created(path), self._patience, isolation_level=None, check_same_thread=False)
            self._close = weakref.finalize(self, self._db.close)
            is_outdated = pending(self._db, path)  # it refuses a file that is not ours to change
            _make_private(self._db.execute("PRAGMA database_list").fetchone()[2])
            if is_outdated:
                with self._once_free("PRAGMA journal_mode = WAL"), self.writing():
                    migrate(self._db, path)
            self._db.execute("PRAGMA synchronous = NORMAL")
            self._db.execute("PRAGMA secure_delete = ON")

    @contextlib.contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Hold the connection, outside a transaction."""
        with self._lock, self._explained():
            yield self._db

    @contextlib.contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """Hold the connection for one write transaction."""
        with self._explained(), self._once_free("BEGIN IMMEDIATE"), self._db:
            yield self._db

    def scrub(self) -> None:
        """Empty the write-ahead log, which keeps old copies of rows that were deleted from the file."""
        with self.reading() as db:
            if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise OSError("the rows are deleted, but a reader keeps a copy in the log: try again once it is done")

    def close(self) -> None:
        with self._lock:
            self._close()

    @contextlib.contextmanager
    def _once_free(self, statement: str) -> Iterator[None]:
        """Run a statement that takes the file's write lock, and keep the connection for what follows.

        SQLite would wait with the connection in hand, and so each thread would also wait out all those before it.
        """
        deadline, pause = time.monotonic() + self._patience, _FIRST_PAUSE
        while True:
            with self._lock:
                if self._has_run(statement, is_last_try=time.monotonic() > deadline):
                    yield
                    return
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _has_run(self, statement: str, is_last_try: bool) -> bool:
        self._db.execute("PRAGMA busy_timeout = 0")
        try:
            self._db.execute(statement)
        except sqlite3.OperationalError as error:
            if is_last_try or not error.sqlite_errorname.startswith("SQLITE_BUSY"):
                raise
            return False
        finally:
            self._db.execute(f"PRAGMA busy_timeout = {self._patience * 1000:.0f}")
        return True

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValueError, msgspec.ValidationError) as error:
            is_another_file = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB
            raise (WrongStore if is_another_file else StoreError)(
                f"cannot use the store {self._path}: {error}"
            ) from error


def _created(path: str) -> str | Path:
    """Create the store's file, for its owner only, unless it exists. Returns its path."""
    if path == IN_MEMORY:
        return path
    file = Path(path).expanduser()
    file.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        file.touch(0o600, exist_ok=False)  # transcripts hold secrets
    return file


def _make_private(path: str) -> None:
    """Take all rights from others, on the file and on its log. One in memory has no path."""
    for file in (Path(path + ending) for ending in ("", "-wal", "-shm") if path):
        with contextlib.suppress(OSError):  # there is no log, the disk is read-only, or the file is another user's
            if (mode := file.stat().st_mode) & (stat.S_IRWXG | stat.S_IRWXO):
                file.chmod(mode & stat.S_IRWXU)
