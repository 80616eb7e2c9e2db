"""One SQLite connection that threads may share, with errors that name the store."""

from __future__ import annotations

import contextlib
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator
from pathlib import Path

import msgspec

from clearhead.errors import StoreError
from clearhead.journal import migrations

IN_MEMORY = ":memory:"
AMONG = "IN (SELECT value FROM json_each(?))"
_LOCK_SECONDS = 30


class Database:
    def __init__(self, path: str) -> None:
        self._path, self._lock = path, threading.RLock()
        with self._explained():
            self._db = sqlite3.connect(_created(path), _LOCK_SECONDS, isolation_level=None, check_same_thread=False)
            self._close = weakref.finalize(self, self._db.close)
            if migrations.pending(self._db, path):
                self._turn_on_wal()
                with self.writing():
                    migrations.migrate(self._db, path)
            self._db.execute("PRAGMA synchronous = NORMAL")
            self._db.execute("PRAGMA secure_delete = ON")

    @contextlib.contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._explained():
            yield self._db

    @contextlib.contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One transaction."""
        with self.reading() as db:
            db.execute("BEGIN IMMEDIATE")
            with db:
                yield db

    def scrub(self) -> None:
        """Deleted rows are overwritten in the file, but their old pages stay in the log until it is emptied."""
        with self.reading() as db:
            if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                raise OSError("the rows are deleted, but a reader keeps a copy in the log: try again once it is done")

    def close(self) -> None:
        with self._lock:
            self._close()

    def _turn_on_wal(self) -> None:
        """SQLite does not wait for the lock that this needs, and two processes may create a store at once."""
        deadline = time.monotonic() + _LOCK_SECONDS
        while True:
            try:
                self._db.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValueError, msgspec.ValidationError) as error:
            raise StoreError(f"cannot use the store {self._path}: {error}") from error


def _created(path: str) -> str | Path:
    if path == IN_MEMORY:
        return path
    file = Path(path).expanduser()
    file.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        file.touch(0o600, exist_ok=False)  # transcripts hold secrets
    return file
