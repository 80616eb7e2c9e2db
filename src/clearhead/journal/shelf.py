"""Searchable passages that outlive a conversation: long-term memory, and the documents of a folder."""

from __future__ import annotations

import heapq
import json
import sqlite3
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from clearhead.journal.database import AMONG, Database
from clearhead.text.terms import query_terms, terms

# Scoring is what a search costs, so only the entries that hold its rarest terms are scored: about this many.
MOST_SCORED = 2_000
_COMMON, _COMMON_BONUS = 5_000, 1.5
"""A term is common once this many entries hold it."""
_OF_COLLECTION = "collection = (SELECT id FROM collections WHERE name = ?)"


class Entry(NamedTuple):
    document: str
    text: str
    fields: Mapping[str, Any]
    """Any JSON."""


class SearchIndex(Protocol):
    def put(self, collection: str, document: str, version: str, entries: Sequence[Entry]) -> None:
        """Replace a document's entries, all or nothing."""

    def remove(self, collection: str, documents: Sequence[str]) -> None:
        """For good, from the index too. SQLite also overwrites them in its file, and all that `put` replaced."""

    def versions(self, collection: str) -> dict[str, str]:
        """By document."""

    def entries(self, collection: str) -> list[Entry]:
        """Oldest first."""

    def collections(self) -> list[str]:
        """Those that hold a document, sorted."""

    def search(self, collection: str, query: str, limit: int) -> list[Entry]:
        """Entries whose text's `terms` hold any of the `query_terms`, best first. Rarer terms count for more."""


class SqliteSearchIndex:
    """Each term is indexed behind its collection's number, so that a search never reads another's entries."""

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
    """BM25 reads every entry of every term. So only those with a rarer term are scored, and common ones add a bonus."""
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
