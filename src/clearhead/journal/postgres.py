"""A store in PostgreSQL, which replicas on many machines may share. It needs the extra `postgres`.

Each write locks its conversation's row first, which orders it with every other.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from uuid import UUID

import msgspec
from psycopg import Connection

from clearhead.journal.events import Event, Step
from clearhead.journal.postgres_database import Database, escaped, id_of, unescaped
from clearhead.journal.store import MOST_SCORED, Entry, ExpiredPart, FoundAside, Records, SearchIndex, TakenAsides
from clearhead.text.scoring import STORE_LENGTH_WEIGHT, STORE_SATURATION
from clearhead.text.terms import query_terms, terms

_PRUNED_AT_ONCE = 100
_NAME = "(SELECT name FROM clearhead.conversations WHERE id = conversation)"
_COLUMNS = f"key, {_NAME}, parent, number, length, head, frame, time"
_STEP = "SELECT FROM clearhead.steps WHERE key = %s"
_FIND = f"""
    SELECT {_NAME}, anchor, body FROM unnest(%s::uuid[]) AS wanted,
    LATERAL (SELECT * FROM clearhead.asides WHERE anchor = wanted ORDER BY id DESC LIMIT %s) AS found ORDER BY id"""
_APPEND = """
    WITH step AS (
        INSERT INTO clearhead.steps (key, conversation, parent, number, length, head, frame, time)
        SELECT %(key)s, %(conversation)s, %(parent)s, %(number)s, %(length)s, %(head)s, %(frame)s, %(time)s
        WHERE (%(parent)s = '' OR EXISTS (SELECT FROM clearhead.steps WHERE key = %(parent)s))
        AND (%(requires)s = '' OR EXISTS (SELECT FROM clearhead.steps WHERE key = %(requires)s)) AND %(taken)s = (
            SELECT count(*) FROM clearhead.asides WHERE conversation = %(conversation)s AND anchor = ANY(%(anchors)s)
        )
        ON CONFLICT (key) DO NOTHING RETURNING id, conversation
    ), events AS (
        INSERT INTO clearhead.events
        SELECT id, place - 1, body FROM step, unnest(%(events)b::text[]) WITH ORDINALITY AS new (body, place)
    ), blobs AS (
        INSERT INTO clearhead.blobs
        SELECT conversation, new.* FROM step, unnest(%(digests)b::text[], %(blobs)b::text[]) AS new
        ON CONFLICT DO NOTHING
    )
    SELECT FROM step"""
_LINEAGE = f"""
    WITH RECURSIVE line AS (
        SELECT * FROM clearhead.steps WHERE key = %(key)s AND number > %(after)s
        UNION ALL
        SELECT up.* FROM line, LATERAL (SELECT * FROM clearhead.steps WHERE key = line.parent LIMIT 1) AS up
        WHERE up.number > %(after)s
    )
    SELECT {_COLUMNS}, ARRAY(SELECT body FROM clearhead.events WHERE step = line.id ORDER BY position)
    FROM line ORDER BY number"""


class PostgresStore:
    """A `Store` in PostgreSQL. `name` is what errors call it."""

    def __init__(self, url: str, name: str) -> None:
        self._database = Database(url, name)
        self.search_index: SearchIndex = PostgresSearchIndex(self._database)
        self.identity: object = name

    def append(
        self,
        step: Step,
        events: Sequence[Event],
        blobs: Mapping[str, Any],
        taken: TakenAsides | None = None,
        also: Records = (),
        requires: str = "",
    ) -> bool:
        values = msgspec.structs.asdict(step) | {
            "events": [json.dumps(msgspec.to_builtins(event)) for event in events],
            "digests": list(blobs),
            "blobs": [json.dumps(value) for value in blobs.values()],
            "anchors": list(map(id_of, taken.anchors)) if taken else [],
            "taken": taken.number if taken else 0,
            "requires": requires,
        }
        with self._database.writing() as db:
            values["conversation"] = id = _locked(db, step.conversation, step.time)
            if not db.execute(_APPEND, values).rowcount:
                db.rollback()
                return False
            _set_aside(db, id, also, step.time)
            return True

    def step(self, key: str) -> Step | None:
        return self._first("WHERE key = %s", key)

    def deepest(self, conversation: str, heads: Sequence[str], frame: str) -> Step | None:
        clause = "WHERE conversation = %s AND head = ANY(%s) ORDER BY length DESC, frame = %s DESC, id DESC"
        return self._first(clause, id_of(conversation), list(heads), frame)

    def newest_child(self, conversation: str, parent: str) -> Step | None:
        return self._first("WHERE conversation = %s AND parent = %s ORDER BY id DESC", id_of(conversation), parent)

    def newest(self, conversation: str | None = None) -> Step | None:
        if conversation is None:
            return self._first("ORDER BY id DESC")
        return self._first("WHERE conversation = %s ORDER BY id DESC", id_of(conversation))

    def steps(self, conversation: str) -> list[Step]:
        return self._steps("WHERE conversation = %s ORDER BY id", id_of(conversation))

    def numbered(self, conversation: str, number: int) -> list[Step]:
        return self._steps("WHERE conversation = %s AND number = %s ORDER BY id", id_of(conversation), number)

    def conversations(self) -> list[Step]:
        return self._steps("WHERE id IN (SELECT max(id) FROM clearhead.steps GROUP BY conversation) ORDER BY id")

    def lineage(self, step: Step, after: int = 0) -> list[tuple[Step, list[Event]]]:
        with self._database.reading() as db:
            rows = db.execute(_LINEAGE, {"key": step.key, "after": after}, binary=True)
            return [(_step(*row), msgspec.convert(list(map(json.loads, bodies)), list[Event])) for *row, bodies in rows]

    def blobs(self, conversation: str, digests: Sequence[str]) -> dict[str, Any]:
        query = "SELECT digest, body FROM clearhead.blobs WHERE conversation = %s AND digest = ANY(%s)"
        with self._database.reading() as db:
            found = {key: json.loads(body) for key, body in db.execute(query, [id_of(conversation), list(digests)])}
            if missing := set(digests) - found.keys():
                raise ValueError(f"{len(missing)} stored messages are missing")
            return found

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
        query = "SELECT key FROM clearhead.steps WHERE conversation = %s ORDER BY id DESC LIMIT 1"
        with self._database.writing() as db:
            id = _locked(db, conversation, time)
            is_overtaken = newest is not None and (db.execute(query, [id]).fetchone() or ("",)) != (newest,)
            if is_overtaken or (requires and not db.execute(_STEP, [requires]).rowcount):
                db.rollback()
                return False
            _set_aside(db, id, [(anchor, record), *also], time)
            return True

    def asides(self, conversation: str, anchors: Sequence[str]) -> list[tuple[str, dict[str, Any]]]:
        query = "SELECT anchor, body FROM clearhead.asides WHERE conversation = %s AND anchor = ANY(%s) ORDER BY id"
        named = {id_of(anchor): anchor for anchor in anchors}
        with self._database.reading() as db:
            return [(named[id], json.loads(body)) for id, body in db.execute(query, [id_of(conversation), list(named)])]

    def find(self, anchors: Sequence[str], most: int) -> list[FoundAside]:
        named = {id_of(anchor): anchor for anchor in anchors}
        with self._database.reading() as db:
            rows = db.execute(_FIND, [list(named), most])
            return [FoundAside(unescaped(name), named[id], json.loads(body)) for name, id, body in rows]

    def last_written(self) -> dict[str, float]:
        rows = self._database.rows("SELECT name, written FROM clearhead.conversations")
        return {unescaped(name): time for name, time in rows}

    def forget(self, conversations: Sequence[str]) -> None:
        self._delete("id = ANY(%s) ORDER BY id FOR UPDATE", list(map(id_of, conversations)))

    def prune(self, before: float) -> int:
        """Forget old conversations, but skip a locked one: it is being written, or another replica is removing it."""
        clause = f"written < %s LIMIT {_PRUNED_AT_ONCE} FOR UPDATE SKIP LOCKED"
        return sum(iter(lambda: self._delete(clause, before), 0))

    def trim(self, conversation: str, idle: ExpiredPart) -> bool:
        later = """SELECT parent, body FROM clearhead.steps JOIN clearhead.events ON step = steps.id
            WHERE conversation = %s AND steps.id > (SELECT id FROM clearhead.steps WHERE key = %s)"""
        old = "SELECT id, body FROM clearhead.asides WHERE conversation = %s AND time < %s"
        with self._database.writing() as db:
            id = _locked(db, conversation, 0)
            if not db.execute(_STEP, [idle.newest]).rowcount or idle.is_resumed_by(
                db.execute(later, [id, idle.newest])
            ):
                db.rollback()
                return False
            rows = [row for row, body in db.execute(old, [id, idle.before]) if not idle.keeps(json.loads(body))]
            db.execute("DELETE FROM clearhead.asides WHERE id = ANY(%s)", [rows])
            db.execute("DELETE FROM clearhead.steps WHERE key = ANY(%s)", [list(idle.steps)])
            db.execute(
                "DELETE FROM clearhead.blobs WHERE conversation = %s AND digest = ANY(%s)", [id, list(idle.blobs)]
            )
            return True

    def check(self) -> None:
        tables = ", ".join(f"clearhead.{name}" for name in ("conversations", "steps", "events", "blobs", "asides"))
        with self._database.writing() as db:
            db.execute(f"LOCK {tables} IN ROW EXCLUSIVE MODE")
            _locked(db, "", 0)
            db.rollback()

    def close(self) -> None:
        self._database.close()

    def _delete(self, clause: str, value: object) -> int:
        chosen = f"SELECT id FROM clearhead.conversations WHERE {clause}"
        with self._database.writing() as db:
            return db.execute(f"DELETE FROM clearhead.conversations WHERE id = ANY(ARRAY({chosen}))", [value]).rowcount

    def _steps(self, clause: str, *values: object) -> list[Step]:
        return [_step(*row) for row in self._database.rows(f"SELECT {_COLUMNS} FROM clearhead.steps {clause}", values)]

    def _first(self, clause: str, *values: object) -> Step | None:
        return next(iter(self._steps(f"{clause} LIMIT 1", *values)), None)


def _locked(db: Connection, conversation: str, time: float) -> UUID:
    """Lock a conversation's row, creating it if need be, and return its id."""
    statement = """INSERT INTO clearhead.conversations VALUES (%s, %s, %s)
        ON CONFLICT (id) DO UPDATE SET written = greatest(conversations.written, excluded.written)"""
    db.execute(statement, [id := id_of(conversation), escaped(conversation), time])
    return id


def _set_aside(db: Connection, conversation: UUID, records: Records, time: float) -> None:
    statement = """INSERT INTO clearhead.asides (conversation, anchor, time, body)
        SELECT %s, anchor, %s, body FROM unnest(%s::uuid[], %b::text[]) AS new (anchor, body)"""
    if records:
        anchors, bodies = [id_of(anchor) for anchor, _ in records], [json.dumps(record) for _, record in records]
        db.execute(statement, [conversation, time, anchors, bodies])


def _step(key: str, conversation: str, *rest: Any) -> Step:
    return Step(key, unescaped(conversation), *rest)


# The search index. It has postings of its own, since the built-in ranking ignores how rare a term is.

_K1, _B = STORE_SATURATION, STORE_LENGTH_WEIGHT

_ADD = """
    WITH entry AS (INSERT INTO clearhead.entries VALUES (DEFAULT, %s, %s, %b) RETURNING id, terms)
    INSERT INTO clearhead.postings
    SELECT term, id, count(*), cardinality(terms) FROM entry, unnest(terms) AS term GROUP BY 1, 2, 4"""
_CLEAR = """
    WITH gone AS (DELETE FROM clearhead.entries WHERE document = ANY(%(documents)s) RETURNING id, terms),
    postings AS (DELETE FROM clearhead.postings USING gone WHERE term = ANY(gone.terms) AND entry = gone.id),
    documents AS (DELETE FROM clearhead.documents WHERE id = ANY(%(documents)s))
    UPDATE clearhead.collections SET
        entries = entries + %(entries)s - (SELECT count(*) FROM gone),
        length = length + %(length)s - (SELECT coalesce(sum(cardinality(terms)), 0) FROM gone)
    WHERE id = %(collection)s"""
_SEARCH = f"""
    WITH counted AS MATERIALIZED (
        SELECT term, (SELECT count(*) FROM clearhead.postings WHERE term = wanted.term) AS holders
        FROM unnest(%(terms)s::bigint[]) AS wanted (term)
    ), weighed AS MATERIALIZED (
        SELECT term, ln(1 + (entries - holders + 0.5)::float8 / (holders + 0.5)) AS weight,
            length::float8 / entries AS usual,
            sum(holders) OVER rarer - holders < %(limit)s OR sum(holders) OVER rarer <= {MOST_SCORED} AS is_rare
        FROM counted, clearhead.collections WHERE holders > 0 AND id = %(collection)s
        WINDOW rarer AS (ORDER BY holders, term)
    ), best AS (
        SELECT entry, sum(weight * uses / (uses + {_K1} * (1 - {_B} + {_B} * length / usual)))::real AS score
        FROM weighed, LATERAL (SELECT * FROM clearhead.postings WHERE term = weighed.term OFFSET 0) AS held
        WHERE (entry IN (
            SELECT entry FROM clearhead.postings WHERE term = ANY(ARRAY(SELECT term FROM weighed WHERE is_rare))
        )) IS TRUE
        GROUP BY entry ORDER BY score DESC, entry DESC LIMIT %(limit)s
    )
    SELECT name, body FROM best
    JOIN clearhead.entries ON entries.id = entry JOIN clearhead.documents ON documents.id = document
    WHERE collection = %(collection)s ORDER BY score DESC, entry DESC"""


class PostgresSearchIndex:
    """A `SearchIndex` in PostgreSQL. Each write locks its collection's row first."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def put(self, collection: str, document: str, version: str, entries: Sequence[Entry]) -> None:
        owner, id = id_of(collection), id_of(collection, document)
        rows = [(id, json.dumps([each.text, each.fields]), _hashed(owner, terms(each.text))) for each in entries]
        with self._database.writing() as db:
            _replace(db, collection, [id], [len(found) for _, _, found in rows])
            values = id, owner, escaped(document), escaped(version)
            db.execute("INSERT INTO clearhead.documents VALUES (%s, %s, %s, %s)", values)
            db.cursor().executemany(_ADD, rows)

    def remove(self, collection: str, documents: Sequence[str]) -> None:
        statement = """DELETE FROM clearhead.collections WHERE id = %(id)s
            AND NOT EXISTS (SELECT FROM clearhead.documents WHERE collection = %(id)s)"""
        with self._database.writing() as db:
            _replace(db, collection, [id_of(collection, document) for document in documents], [])
            db.execute(statement, {"id": id_of(collection)})

    def versions(self, collection: str) -> dict[str, str]:
        query = "SELECT name, version FROM clearhead.documents WHERE collection = %s"
        return {unescaped(name): unescaped(its) for name, its in self._database.rows(query, [id_of(collection)])}

    def entries(self, collection: str) -> list[Entry]:
        query = """SELECT name, body FROM clearhead.documents JOIN clearhead.entries ON document = documents.id
            WHERE collection = %(collection)s ORDER BY entries.id"""
        return self._entries(query, {"collection": id_of(collection)})

    def collections(self) -> list[str]:
        return sorted(unescaped(name) for (name,) in self._database.rows("SELECT name FROM clearhead.collections"))

    def search(self, collection: str, query: str, limit: int) -> list[Entry]:
        owner = id_of(collection)
        wanted = _hashed(owner, query_terms(query))
        return self._entries(_SEARCH, {"collection": owner, "terms": wanted, "limit": limit})

    def _entries(self, query: str, values: dict[str, object]) -> list[Entry]:
        with self._database.reading() as db:
            return [Entry(unescaped(name), *json.loads(body)) for name, body in db.execute(query, values)]


def _replace(db: Connection, collection: str, documents: list[UUID], lengths: list[int]) -> None:
    """Delete these documents, and count in the entries that are about to take their place."""
    owner = id_of(collection)
    lock = "INSERT INTO clearhead.collections VALUES (%s, %s) ON CONFLICT (id) DO UPDATE SET name = excluded.name"
    db.execute(lock, [owner, escaped(collection)])
    db.execute(_CLEAR, {"collection": owner, "documents": documents, "entries": len(lengths), "length": sum(lengths)})


def _hashed(collection: UUID, found: Iterable[str]) -> list[int]:
    """Return the hashes of terms, salted with the collection so that a search never reads another's entries."""
    salt = collection.bytes
    hashes = (hashlib.blake2b(term.encode(), digest_size=8, salt=salt) for term in found)
    return [int.from_bytes(each.digest(), signed=True) for each in hashes]
