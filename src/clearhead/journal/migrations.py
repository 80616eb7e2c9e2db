"""The SQLite schema. Entry N takes a store from version N to N + 1; a released entry is never edited."""

from __future__ import annotations

import sqlite3

from clearhead.errors import StoreError

APPLICATION_ID = int.from_bytes(b"CLHD")
UNOWNED = "namespace unknown"
"""The anchor that marks each conversation from before namespaces were journalled."""


class WrongStore(StoreError):
    """The location holds something that we must leave alone. No wait will mend that."""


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
    """Call this inside a write transaction."""
    for migration in pending(connection, path):
        for statement in migration:
            connection.execute(statement)
    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
