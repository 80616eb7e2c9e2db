"""A store in one SQLite file, which threads and processes may share."""

from __future__ import annotations

import contextlib
import itertools
import json
import sqlite3
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from clearhead.errors import StoreError
from clearhead.journal import migrations
from clearhead.journal.events import Event, Step

_LOCK_SECONDS = 30
_COLUMNS = ", ".join(Step.__struct_fields__)


class SqliteStore:
    def __init__(self, path: str) -> None:
        self._path = path
        file = Path(path).expanduser()
        with self._explained():
            file.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                file.touch(0o600, exist_ok=False)  # transcripts hold secrets
            self._db = sqlite3.connect(file, _LOCK_SECONDS, isolation_level=None, check_same_thread=False)
            self._close = weakref.finalize(self, self._db.close)
            if migrations.pending(self._db, path):
                self._turn_on_wal()
                with self._transaction():
                    migrations.migrate(self._db, path)
            self._db.execute("PRAGMA synchronous = NORMAL")

    def append(self, step: Step, events: Sequence[Event], blobs: Mapping[str, Any]) -> bool:
        # The standard library's encoder, because it keeps the lone surrogates that real output contains.
        bodies = [json.dumps(msgspec.to_builtins(event)) for event in events]
        texts = [(step.conversation, digest, json.dumps(value)) for digest, value in blobs.items()]
        with self._explained(), self._transaction():
            row = msgspec.structs.astuple(step)
            added = self._db.execute(f"INSERT OR IGNORE INTO steps ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
            if not added.rowcount:
                return False
            numbered = [(added.lastrowid, position, body) for position, body in enumerate(bodies)]
            self._db.executemany("INSERT INTO events VALUES (?, ?, ?)", numbered)
            self._db.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?, ?)", texts)
            return True

    def step(self, key: str) -> Step | None:
        return self._first("WHERE key = ?", key)

    def deepest(self, conversation: str, heads: Sequence[str], frame: str) -> Step | None:
        where = "INDEXED BY steps_by_head WHERE conversation = ? AND head IN (SELECT value FROM json_each(?))"
        return self._first(
            f"{where} ORDER BY length DESC, frame = ? DESC, id DESC", conversation, json.dumps(heads), frame
        )

    def newest_child(self, conversation: str, parent: str) -> Step | None:
        return self._first("WHERE conversation = ? AND parent = ? ORDER BY id DESC", conversation, parent)

    def newest(self, conversation: str | None = None) -> Step | None:
        if conversation is None:
            return self._first("ORDER BY id DESC")
        return self._first("WHERE conversation = ? ORDER BY id DESC", conversation)

    def numbered(self, conversation: str, number: int) -> list[Step]:
        return self._steps("WHERE conversation = ? AND number = ? ORDER BY id", conversation, number)

    def conversations(self) -> list[Step]:
        return self._steps("WHERE id IN (SELECT max(id) FROM steps GROUP BY conversation) ORDER BY id")

    def lineage(self, step: Step, after: int = 0) -> list[tuple[Step, list[Event]]]:
        query = f"""
            WITH RECURSIVE line AS (
                SELECT * FROM steps WHERE key = :key AND number > :after
                UNION ALL
                SELECT steps.* FROM steps JOIN line ON steps.key = line.parent WHERE steps.number > :after
            )
            SELECT {_COLUMNS}, body FROM line JOIN events ON events.step = line.id ORDER BY number, position"""
        with self._explained():
            rows = self._db.execute(query, {"key": step.key, "after": after})
            return [
                (Step(*columns), msgspec.convert([json.loads(row[-1]) for row in group], list[Event]))
                for columns, group in itertools.groupby(rows, lambda row: row[:-1])
            ]

    def blobs(self, conversation: str, digests: Sequence[str]) -> dict[str, Any]:
        query = "SELECT digest, body FROM blobs WHERE conversation = ? AND digest IN (SELECT value FROM json_each(?))"
        with self._explained():
            bodies = dict(self._db.execute(query, (conversation, json.dumps(digests))).fetchall())
            if missing := set(digests) - bodies.keys():
                raise ValueError(f"{len(missing)} stored messages are missing")
            return {digest: json.loads(body) for digest, body in bodies.items()}

    def close(self) -> None:
        self._close()

    def _steps(self, clause: str, *values: str | int) -> list[Step]:
        with self._explained():
            return [Step(*row) for row in self._db.execute(f"SELECT {_COLUMNS} FROM steps {clause}", values)]

    def _first(self, clause: str, *values: str) -> Step | None:
        return next(iter(self._steps(f"{clause} LIMIT 1", *values)), None)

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
    def _transaction(self) -> Iterator[None]:
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValueError, msgspec.ValidationError) as error:
            raise StoreError(f"cannot use the store {self._path}: {error}") from error
