"""The PostgreSQL schema. Entry N takes a store from version N to N + 1; a released entry is never edited."""

from __future__ import annotations

from psycopg import Connection

from clearhead.journal.migrations import APPLICATION_ID, UNOWNED, WrongStore
from clearhead.journal.postgres.names import id_of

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
    """Call this inside a transaction. Of the replicas that race, one migrates, and the others wait and find it done."""
    db.execute("SELECT pg_advisory_xact_lock(%s)", [APPLICATION_ID])
    # IF NOT EXISTS would need the right to create schemas even where an administrator has made ours.
    if not db.execute("SELECT FROM pg_namespace WHERE nspname = 'clearhead'").rowcount:
        db.execute("CREATE SCHEMA clearhead")
    for migration in pending(db):
        db.execute(migration)
    db.execute("UPDATE clearhead.format SET version = %s", [len(MIGRATIONS)])
