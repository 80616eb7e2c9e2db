"""The shelf in PostgreSQL, with an inverted index of its own: the built-in ranking ignores how rare a term is."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Sequence
from uuid import UUID

from psycopg import Connection

from clearhead.journal.postgres.database import Database
from clearhead.journal.postgres.names import escaped, id_of, unescaped
from clearhead.journal.shelf import MOST_SCORED, Entry
from clearhead.text.terms import query_terms, terms

_K1, _B = 1.2, 0.75
"""BM25's constants, as SQLite has them."""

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
    """Each write locks its collection's row first."""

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
    """Salted with the collection, so that a search never reads another's entries."""
    salt = collection.bytes
    hashes = (hashlib.blake2b(term.encode(), digest_size=8, salt=salt) for term in found)
    return [int.from_bytes(each.digest(), signed=True) for each in hashes]
