"""What only a store on a server has: migrations that race, connections that break, and a password."""

import contextlib
import logging
import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from support.odd import ODD_TEXT
from support.postgres import PASSWORD, query
from support.programs import eventually, free_port
from support.script import Script, noise

from clearhead import Context, SettingsError, StoreError
from clearhead.journal import postgres_database
from clearhead.journal.events import Fork, Step
from clearhead.journal.journal import open_store, without_password
from clearhead.journal.store import Entry

pytestmark = pytest.mark.external

OURS = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'clearhead'"


def connections(url):
    return query(url, f"SELECT count(*) {OURS}")[0][0]


def shown(raised, caplog):
    """All that a user or a log could see of an error, but for the lines of this file."""
    return "".join(traceback.format_exception(raised.type, raised.value, None)) + caplog.text


def test_replicas_that_start_together_migrate_once(postgres_url, monkeypatch):
    def start(replica):
        open_store(f"{postgres_url}?application_name=replica{replica}").close()

    for more in ([], ["SELECT pg_sleep(0.3); ALTER TABLE clearhead.steps ADD note text"]):
        monkeypatch.setattr(postgres_database, "MIGRATIONS", postgres_database.MIGRATIONS + more)
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(start, range(6)))
        assert query(postgres_url, "SELECT * FROM clearhead.format") == [(len(postgres_database.MIGRATIONS),)]


def test_a_migration_that_fails_changes_nothing(postgres_url, monkeypatch):
    request = Script("chat").round(noise(0, 900)).request()
    with Context(store=postgres_url) as context:
        before = context.prepare(request)
    with monkeypatch.context() as patch, pytest.raises(StoreError, match="syntax error"):
        patch.setattr(
            postgres_database, "MIGRATIONS", [*postgres_database.MIGRATIONS, "DROP TABLE clearhead.blobs", "NOT SQL"]
        )
        Context(store=postgres_url)
    assert Context(store=postgres_url).prepare(request) == before


@pytest.mark.parametrize(
    ("table", "message"), [("customers AS SELECT 1", "another program's"), ("format AS SELECT 99 version", "format 99")]
)
def test_a_schema_that_is_not_ours_or_is_newer_is_refused_and_left_alone(postgres_url, table, message):
    query(postgres_url, f"CREATE SCHEMA clearhead; CREATE TABLE clearhead.{table}")
    with pytest.raises(StoreError, match=message):
        open_store(postgres_url)
    assert query(postgres_url, "SELECT count(*) FROM pg_tables WHERE schemaname = 'clearhead'") == [(1,)]


def test_a_plain_role_needs_only_its_schema_beside_an_applications_tables(postgres, postgres_url):
    query(postgres_url, "CREATE TABLE steps (mine text); CREATE ROLE plain LOGIN PASSWORD 'p@ss/w?rd'")
    url = postgres.url(postgres_url.rpartition("/")[2], "plain", "p%40ss%2Fw%3Frd")
    with pytest.raises(StoreError, match="permission denied"):
        open_store(url)
    query(postgres_url, "CREATE SCHEMA clearhead AUTHORIZATION plain")
    assert Context(store=url).prepare(Script("chat").request()).step == 1


@pytest.mark.parametrize("encoding", ["UTF8", "LATIN1", "SQL_ASCII"])
def test_what_postgres_refuses_is_kept_even_in_names_whatever_the_encoding(postgres, encoding):
    name = ODD_TEXT
    with (
        postgres.database(f"TEMPLATE template0 ENCODING {encoding}") as url,
        contextlib.closing(open_store(url)) as store,
    ):
        store.set_aside(name, name, {name: name}, 1.0)
        store.search_index.put(name, name, name, [Entry(name, name, {})])
        assert (store.last_written(), store.asides(name, [name])) == ({name: 1.0}, [(name, {name: name})])
        assert store.search_index.search(name, "注文", 1) == [Entry(name, name, {})]


def test_forgetting_and_removal_leave_no_row_in_any_table(postgres_url):
    store = open_store(postgres_url)
    Context(id="c", store=store).prepare(Script("chat").round("ok").request())
    store.set_aside("c", "a", {}, 1.0)
    for text in ("walnut walnut pecan", "pecan hazel"):
        store.search_index.put("docs", "a", "1", [Entry("a", text, {})] * 2)
    assert query(postgres_url, "SELECT entries, length FROM clearhead.collections") == [(2, 4)]
    store.forget(["c"])
    store.search_index.remove("docs", ["a"])
    tables = query(postgres_url, "SELECT tablename FROM pg_tables WHERE schemaname = 'clearhead'")
    assert [name for (name,) in tables if query(postgres_url, f"SELECT 1 FROM clearhead.{name}")] == ["format"]


def test_pruning_passes_over_a_conversation_that_is_being_written(postgres_url):
    store = open_store(postgres_url)
    for name in ("idle", "woken"):
        store.set_aside(name, "a", {}, 1.0)
    with psycopg.connect(postgres_url) as replica:
        replica.execute("UPDATE clearhead.conversations SET written = 99 WHERE name = 'woken'")
        assert store.prune(50.0) == 1
    assert store.last_written() == {"woken": 99.0}


def test_contexts_share_connections_and_the_last_to_close_releases_them(postgres_url):
    contexts = [Context(id=f"c{number}", store=postgres_url) for number in range(30)]
    with ThreadPoolExecutor(30) as pool:
        list(pool.map(lambda context: context.prepare(Script("chat").request()), contexts))
    assert 0 < connections(postgres_url) <= postgres_database.MOST_CONNECTIONS
    for context in contexts[1:]:
        context.close()
    assert contexts[0].prepare(Script("chat").round("ok").request()).step == 2
    contexts[0].close()
    eventually(lambda: connections(postgres_url) == 0, seconds=20)


FORKING = """
import os, sys
from clearhead.journal.journal import open_store
store = open_store(sys.argv[1])
store.newest()
name = "parent" if os.fork() else "child"
for number in range(100):
    store.set_aside(name, str(number), {name: number}, 1.0)
    assert store.asides(name, [str(number)]) == [(str(number), {name: number})]
sys.exit(name == "parent" and os.wait()[1] != 0)
"""


def test_a_forked_worker_uses_connections_of_its_own(postgres_url):
    ran = subprocess.run([sys.executable, "-Wignore", "-c", FORKING, postgres_url], capture_output=True, timeout=60)
    assert (ran.returncode, ran.stderr) == (0, b"")


def test_connections_that_broke_while_idle_are_replaced_with_no_error(postgres_url):
    store = open_store(postgres_url)
    with contextlib.ExitStack() as stack:
        for _ in range(postgres_database.MOST_CONNECTIONS):
            stack.enter_context(store._database.reading())
    query(postgres_url, f"SELECT pg_terminate_backend(pid, 5000) {OURS}")
    store.set_aside("c", "a", {}, 1.0)
    assert store.asides("c", ["a"]) == [("a", {})]


def test_a_connection_lost_in_a_write_is_an_error_and_writes_nothing(postgres_url):
    store, step = open_store(postgres_url), Step("k", "c", "", 1, 1, "h", "f", 1.0)
    with ThreadPoolExecutor(1) as pool, psycopg.connect(postgres_url) as blocker:
        blocker.execute("LOCK clearhead.blobs")
        writing = pool.submit(store.append, step, [Fork("")], {"d": 1})
        eventually(lambda: query(postgres_url, f"SELECT pg_terminate_backend(pid) {OURS} AND wait_event_type = 'Lock'"))
        with pytest.raises(StoreError, match=r"cannot use the store postgresql://tester@127.*terminating connection"):
            writing.result()
    assert store.last_written() == {}
    assert store.append(step, [Fork("")], {"d": 1})


def test_a_crashed_server_is_a_clear_error_and_the_conversation_goes_on_after_it(
    postgres, postgres_url, caplog, monkeypatch
):
    def prepared():
        with contextlib.suppress(StoreError):
            return context.prepare(script.request())

    caplog.set_level(logging.DEBUG)
    script, context, unbroken = Script("chat"), Context(budget=2000, store=postgres_url), Context(budget=2000)
    for number in range(9):
        assert context.prepare(script.round(noise(number, 25)).request()) == unbroken.prepare(script.request())
    monkeypatch.setattr(postgres_database, "WAIT_SECONDS", 0.5)
    postgres.stop()
    try:
        with pytest.raises(StoreError, match="the server is down") as raised:
            context.prepare(script.round("ok").request())
    finally:
        postgres.start()
    assert eventually(prepared, seconds=30) == unbroken.prepare(script.request())
    assert "Connection refused" in caplog.text and PASSWORD not in shown(raised, caplog)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://tester:qzopen@127.0.0.1:{port}/postgres", "password authentication failed"),
        ("postgres://127.0.0.1:{port}/postgres?user=tester&pass%77ord=qz@open", "password authentication failed"),
        ("postgresql://tester:{password}@127.0.0.1:{port}/absent", 'database "absent" does not exist'),
        ("postgresql://tester:qz:open@127.0.0.1:{closed}/postgres", "Connection refused"),
        ("postgresql://tester:qzopen@127.0.0.1:{port}/postgres?colour=red", "only libpq's parameters"),
        ("postgresql://tester:qz%zzopen@127.0.0.1:{port}/postgres", "percent-encoded"),
        ("postgresql://tester:open@qz@127.0.0.1:{port}/postgres", "percent-encoded"),
        ("postgresql://tester:12/qzopen@127.0.0.1:{port}/postgres", "percent-encoded"),
        ("postgresql://127.0.0.1:{port}?password=open@qz", "percent-encoded"),
        ("postgresql://tester:qz\udcff@127.0.0.1:{port}/postgres", "percent-encoded"),
    ],
)
def test_a_refusal_names_its_cause_and_no_part_of_the_password(postgres, caplog, url, cause):
    caplog.set_level(logging.DEBUG)
    with pytest.raises((StoreError, SettingsError), match=cause) as raised:
        open_store(url.format(port=postgres.port, password=PASSWORD, closed=free_port()))
    assert "qz" not in shown(raised, caplog)


def test_a_location_is_shown_without_its_secrets():
    url = "postgresql://ana:sesame@db:5433/app?sslpassword=sesame&host=/run/pg&password=sesame"
    assert without_password(url) == "postgresql://ana@db:5433/app?host=/run/pg"
    assert without_password("what?.db") == "what?.db"


def test_without_the_driver_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "clearhead.journal.postgres", None)
    with pytest.raises(SettingsError, match=r'pip install "\.\[postgres\]"'):
        open_store("postgresql://127.0.0.1/app")
