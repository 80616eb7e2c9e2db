"""One SQLite connection that threads may share, with errors that name the store."""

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
from clearhead.journal import migrations
from clearhead.journal.migrations import WrongStore

IN_MEMORY = ":memory:"
AMONG = "IN (SELECT value FROM json_each(?))"
_LOCK_SECONDS = 30
_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.02


class Database:
    """`patience` is the seconds to wait for another connection's lock, where the default is too long."""

    def __init__(self, path: str, patience: float | None = None) -> None:
        self._path, self._lock, self._patience = path, threading.RLock(), patience or _LOCK_SECONDS
        with self._explained():
            self._db = sqlite3.connect(_created(path), self._patience, isolation_level=None, check_same_thread=False)
            self._close = weakref.finalize(self, self._db.close)
            is_outdated = migrations.pending(self._db, path)  # it refuses a file that is not ours to change
            _make_private(self._db.execute("PRAGMA database_list").fetchone()[2])
            if is_outdated:
                with self._once_free("PRAGMA journal_mode = WAL"), self.writing():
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
        with self._explained(), self._once_free("BEGIN IMMEDIATE"), self._db:
            yield self._db

    def scrub(self) -> None:
        """Deleted rows are overwritten in the file, but their old pages stay in the log until it is emptied."""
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
