"""A store in one SQLite file, which threads and processes may share."""

from __future__ import annotations

import heapq
import itertools
import json
import sqlite3
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from clearhead.journal.events import Event, Step
from clearhead.journal.sqlite_database import AMONG, Database
from clearhead.journal.store import MOST_SCORED, Entry, ExpiredPart, FoundAside, Records, SearchIndex, TakenAsides
from clearhead.text.terms import query_terms, terms

_COLUMNS = ", ".join(Step.__struct_fields__)
# Between two batches, others get their turn to write.
_PRUNED_AT_ONCE = 50
# A nearly full disk still takes a small row, and would refuse the next step.
_CHECKED_BYTES = 2**18


class SqliteStore:
    """A `Store` in one SQLite file."""

    def __init__(self, path: str, patience: float | None = None) -> None:
        self._database = Database(path, patience)
        self.search_index: SearchIndex = SqliteSearchIndex(self._database)
        self.identity: object = Path(path).expanduser().resolve()

    def append(
        self,
        step: Step,
        events: Sequence[Event],
        blobs: Mapping[str, Any],
        taken: TakenAsides | None = None,
        also: Records = (),
        requires: str = "",
    ) -> bool:
        # The standard library's encoder, because it keeps the lone surrogates that real output contains.
        bodies = [json.dumps(msgspec.to_builtins(event)) for event in events]
        texts = [(step.conversation, digest, json.dumps(value)) for digest, value in blobs.items()]
        with self._database.writing() as db:
            if not all(self.step(key) for key in {step.parent, requires} if key):
                return False
            if taken and len(self.asides(step.conversation, taken.anchors)) != taken.number:
                return False
            row = msgspec.structs.astuple(step)
            added = db.execute(f"INSERT OR IGNORE INTO steps ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", row)
            if not added.rowcount:
                return False
            numbered = [(added.lastrowid, position, body) for position, body in enumerate(bodies)]
            db.executemany("INSERT INTO events VALUES (?, ?, ?)", numbered)
            db.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?, ?)", texts)
            _set_aside(db, step.conversation, also, step.time)
            return True

    def step(self, key: str) -> Step | None:
        return self._first("WHERE key = ?", key)

    def deepest(self, conversation: str, heads: Sequence[str], frame: str) -> Step | None:
        where = f"INDEXED BY steps_by_head WHERE conversation = ? AND head {AMONG}"
        return self._first(
            f"{where} ORDER BY length DESC, frame = ? DESC, id DESC", conversation, json.dumps(heads), frame
        )

    def newest_child(self, conversation: str, parent: str) -> Step | None:
        return self._first("WHERE conversation = ? AND parent = ? ORDER BY id DESC", conversation, parent)

    def newest(self, conversation: str | None = None) -> Step | None:
        if conversation is None:
            return self._first("ORDER BY id DESC")
        return self._first("WHERE conversation = ? ORDER BY id DESC", conversation)

    def steps(self, conversation: str) -> list[Step]:
        return self._steps("WHERE conversation = ? ORDER BY id", conversation)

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
        with self._database.reading() as db:
            rows = db.execute(query, {"key": step.key, "after": after})
            return [
                (Step(*columns), msgspec.convert([json.loads(row[-1]) for row in group], list[Event]))
                for columns, group in itertools.groupby(rows, lambda row: row[:-1])
            ]

    def blobs(self, conversation: str, digests: Sequence[str]) -> dict[str, Any]:
        query = f"SELECT digest, body FROM blobs WHERE conversation = ? AND digest {AMONG}"
        with self._database.reading() as db:
            bodies = dict(db.execute(query, (conversation, json.dumps(digests))).fetchall())
            if missing := set(digests) - bodies.keys():
                raise ValueError(f"{len(missing)} stored messages are missing")
            return {digest: json.loads(body) for digest, body in bodies.items()}

    def set_aside(
        self,
        conversation: str,
        anchor: str,
        record: Mapping[str, Any],
        time: float,
        newest: str | None = None,
        also: Records = (),
        requires: str = "",
    ) -> bool:
        with self._database.writing() as db:
            if newest is not None and newest != (last.key if (last := self.newest(conversation)) else ""):
                return False
            if requires and not self.step(requires):
                return False
            _set_aside(db, conversation, [(anchor, record), *also], time)
            return True

    def asides(self, conversation: str, anchors: Sequence[str]) -> list[tuple[str, dict[str, Any]]]:
        query = f"SELECT anchor, body FROM asides WHERE conversation = ? AND anchor {AMONG} ORDER BY id"
        with self._database.reading() as db:
            rows = db.execute(query, (conversation, json.dumps(anchors)))
            return [(anchor, json.loads(body)) for anchor, body in rows]

    def find(self, anchors: Sequence[str], most: int) -> list[FoundAside]:
        query = """SELECT conversation, anchor, body FROM json_each(?) AS wanted JOIN asides
            ON asides.id IN (SELECT id FROM asides WHERE anchor = wanted.value ORDER BY id DESC LIMIT ?)
            ORDER BY asides.id"""
        with self._database.reading() as db:
            rows = db.execute(query, (json.dumps(list(set(anchors))), most))
            return [FoundAside(conversation, anchor, json.loads(body)) for conversation, anchor, body in rows]

    def last_written(self) -> dict[str, float]:
        with self._database.reading() as db:
            return _last_written(db)

    def forget(self, conversations: Sequence[str]) -> None:
        with self._database.writing() as db:
            _delete(db, conversations)
        self._database.scrub()

    def prune(self, before: float) -> int:
        idle, count = [name for name, time in self.last_written().items() if time < before], 0
        for start in range(0, len(idle), _PRUNED_AT_ONCE):
            with self._database.writing() as db:  # one may have been resumed since the first look
                written = _last_written(db, idle[start : start + _PRUNED_AT_ONCE])
                _delete(db, old := [name for name, time in written.items() if time < before])
            count += len(old)
        if count:
            self._database.scrub()
        return count

    def trim(self, conversation: str, idle: ExpiredPart) -> bool:
        later = """SELECT parent, body FROM steps JOIN events ON step = steps.id
            WHERE conversation = ? AND steps.id > (SELECT id FROM steps WHERE key = ?)"""
        old = "SELECT id, body FROM asides WHERE conversation = ? AND time < ?"
        keys, blobs = json.dumps(list(idle.steps)), json.dumps(list(idle.blobs))
        with self._database.writing() as db:
            if not self.step(idle.newest) or idle.is_resumed_by(db.execute(later, (conversation, idle.newest))):
                return False
            ids = [id for id, body in db.execute(old, (conversation, idle.before)) if not idle.keeps(json.loads(body))]
            db.execute(f"DELETE FROM asides WHERE id {AMONG}", [json.dumps(ids)])
            db.execute(f"DELETE FROM events WHERE step IN (SELECT id FROM steps WHERE key {AMONG})", [keys])
            db.execute(f"DELETE FROM steps WHERE key {AMONG}", [keys])
            db.execute(f"DELETE FROM blobs WHERE conversation = ? AND digest {AMONG}", (conversation, blobs))
        self._database.scrub()
        return True

    def check(self) -> None:
        with self._database.writing() as db:
            row = db.execute("INSERT INTO blobs VALUES ('', '', zeroblob(?))", (_CHECKED_BYTES,)).lastrowid
            db.execute("DELETE FROM blobs WHERE rowid = ?", (row,))

    def close(self) -> None:
        self._database.close()

    def _steps(self, clause: str, *values: str | int) -> list[Step]:
        with self._database.reading() as db:
            return [Step(*row) for row in db.execute(f"SELECT {_COLUMNS} FROM steps {clause}", values)]

    def _first(self, clause: str, *values: str) -> Step | None:
        return next(iter(self._steps(f"{clause} LIMIT 1", *values)), None)


def _set_aside(db: sqlite3.Connection, conversation: str, records: Records, time: float) -> None:
    rows = [(conversation, anchor, time, json.dumps(record)) for anchor, record in records]
    db.executemany("INSERT INTO asides VALUES (NULL, ?, ?, ?, ?)", rows)


def _last_written(db: sqlite3.Connection, among: Sequence[str] = ()) -> dict[str, float]:
    where = f"WHERE conversation {AMONG}" if among else ""
    rows = " UNION ALL ".join(f"SELECT conversation, time FROM {table} {where}" for table in ("steps", "asides"))
    values = [json.dumps(among)] * 2 if among else []
    return dict(db.execute(f"SELECT conversation, max(time) FROM ({rows}) GROUP BY conversation", values).fetchall())


def _delete(db: sqlite3.Connection, conversations: Sequence[str]) -> None:
    names = [json.dumps(conversations)]
    db.execute(f"DELETE FROM events WHERE step IN (SELECT id FROM steps WHERE conversation {AMONG})", names)
    for table in ("steps", "blobs", "asides"):
        db.execute(f"DELETE FROM {table} WHERE conversation {AMONG}", names)


# The search index

_COMMON, _COMMON_BONUS = 5_000, 1.5
"""A term is common once this many entries hold it."""
_OF_COLLECTION = "collection = (SELECT id FROM collections WHERE name = ?)"


class SqliteSearchIndex:
    """A `SearchIndex` in SQLite's FTS5.

    Each term is indexed behind its collection's number, so that a search never reads another's entries.
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def put(self, collection: str, document: str, version: str, entries: Sequence[Entry]) -> None:
        rows = [(json.dumps([entry.text, entry.fields]), terms(entry.text)) for entry in entries]
        with self._database.writing() as db:
            _delete_documents(db, collection, [document])
            db.execute("INSERT OR IGNORE INTO collections (name) VALUES (?)", (collection,))
            number = _number(db, collection)
            holder = db.execute("INSERT INTO documents VALUES (NULL, ?, ?, ?)", (number, document, version)).lastrowid
            for body, found in rows:
                row = db.execute("INSERT INTO entries VALUES (NULL, ?, ?)", (holder, body)).lastrowid
                indexed = " ".join(f"{number}_{term}" for term in found)
                db.execute("INSERT INTO entry_terms (rowid, terms) VALUES (?, ?)", (row, indexed))

    def remove(self, collection: str, documents: Sequence[str]) -> None:
        with self._database.writing() as db:
            _delete_documents(db, collection, documents)
            db.execute("DELETE FROM collections WHERE id NOT IN (SELECT collection FROM documents)")
            # FTS5 only marks terms as deleted, until its segments are merged.
            db.execute("INSERT INTO entry_terms (entry_terms) VALUES ('optimize')")
        self._database.scrub()

    def versions(self, collection: str) -> dict[str, str]:
        with self._database.reading() as db:
            return dict(db.execute(f"SELECT name, version FROM documents WHERE {_OF_COLLECTION}", (collection,)))

    def entries(self, collection: str) -> list[Entry]:
        query = f"""SELECT name, body FROM documents JOIN entries ON document = documents.id
            WHERE {_OF_COLLECTION} ORDER BY entries.id"""
        with self._database.reading() as db:
            return [_entry(name, body) for name, body in db.execute(query, (collection,))]

    def collections(self) -> list[str]:
        with self._database.reading() as db:
            return [name for (name,) in db.execute("SELECT name FROM collections ORDER BY name")]

    def search(self, collection: str, query: str, limit: int) -> list[Entry]:
        statement = f"""SELECT entries.id, name, body FROM entries JOIN documents ON document = documents.id
            WHERE entries.id {AMONG}"""
        with self._database.reading() as db:
            number = _number(db, collection)
            scores = _scores(db, [f'"{number}_{term}"' for term in query_terms(query)], limit)
            best = heapq.nlargest(limit, scores, key=lambda row: (scores[row], row))
            rows = db.execute(statement, (json.dumps(best),))
            found = {row: _entry(name, body) for row, name, body in rows}
            return [found[row] for row in best if row in found]


def _entry(document: str, body: str) -> Entry:
    text, fields = json.loads(body)
    return Entry(document, text, fields)


def _scores(db: sqlite3.Connection, wanted: list[str], limit: int) -> dict[int, float]:
    """Return the scores of the best entries for some terms, by row.

    BM25 would read every entry of every term. So only those with a rarer term are scored, and common terms add a bonus.
    """
    counting = f"SELECT count(*) FROM (SELECT 1 FROM entry_terms(?) LIMIT {_COMMON})"
    counts = {term: db.execute(counting, (term,)).fetchone()[0] for term in wanted}
    telling = sorted((term for term in wanted if 0 < counts[term] < _COMMON), key=counts.__getitem__)
    common = [term for term in wanted if counts[term] == _COMMON]
    rare, scored = [], 0
    for term in telling:
        if scored < limit or scored + counts[term] <= MOST_SCORED:
            rare.append(term)
            scored += counts[term]
    scores: dict[int, float] = {}
    if rare:
        among = (
            "SELECT rowid, -bm25(entry_terms) FROM entry_terms(?) WHERE +rowid IN (SELECT rowid FROM entry_terms(?))"
        )
        scores.update(db.execute(among, (" OR ".join(telling), " OR ".join(rare))))
        for term in common:
            for (row,) in db.execute("SELECT rowid FROM entry_terms(?)", (f"({' OR '.join(rare)}) AND {term}",)):
                scores[row] = scores.get(row, 0) + _COMMON_BONUS
    for operator in (" AND ", " OR ") if common else ():
        if len(scores) < limit:
            # These hold no rarer term and come last, so they are worth scoring only if there is nothing else.
            rest = f"SELECT rowid FROM entry_terms(?) ORDER BY {'rowid DESC' if rare else 'rank'} LIMIT ?"
            for (row,) in db.execute(rest, (operator.join(common), limit)):
                scores.setdefault(row, -len(scores))
    return scores


def _number(db: sqlite3.Connection, collection: str) -> int:
    row = db.execute("SELECT id FROM collections WHERE name = ?", (collection,)).fetchone()
    return row[0] if row else 0


def _delete_documents(db: sqlite3.Connection, collection: str, documents: Sequence[str]) -> None:
    chosen = f"SELECT id FROM documents WHERE {_OF_COLLECTION} AND name {AMONG}"
    values = collection, json.dumps(list(documents))
    db.execute(f"DELETE FROM entry_terms WHERE rowid IN (SELECT id FROM entries WHERE document IN ({chosen}))", values)
    db.execute(f"DELETE FROM entries WHERE document IN ({chosen})", values)
    db.execute(f"DELETE FROM documents WHERE id IN ({chosen})", values)
