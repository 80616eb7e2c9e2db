import json
import random
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from support.postgres import lasting
from support.recall import recalled
from support.script import Script, extends, noise, results_of, text_of
from support.validators import signature, validate

from clearhead import Context, StoreError
from clearhead.journal import sqlite_database
from clearhead.journal.events import Fork


def query(statement, path="journal.db"):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement).fetchall()


def drive(script, context, rounds, first=0):
    return [context.prepare(script.round(noise(first + number, 25)).request()) for number in range(rounds)]


def test_an_identical_retry_gets_the_same_packet_and_counts_no_step(store):
    script, context = Script("chat"), Context(budget=2000, store=store)
    early = context.prepare(script.request())
    last = drive(script, context, 9)[-1]
    assert context.prepare(script.request()) == last
    assert context.prepare(Script("chat").request()) == early
    assert drive(script, context, 1)[0].step == 11


def test_a_changed_system_prompt_or_parameter_is_no_new_conversation(store):
    script, context = Script("chat"), Context(budget=3000, store=store)
    last = drive(script, context, 10)[-1]
    script.system, script.extra = "It is now 10:42.", {"temperature": 0}
    again = context.prepare(script.request())
    assert (again.step, again.request["messages"][1:]) == (last.step, last.request["messages"][1:])
    assert extends(drive(script, context, 1)[0].request, again.request)


@pytest.mark.parametrize("id", [None, "support"])
def test_two_chats_with_the_same_opening_share_nothing_else(store, id):
    context, alone = Context(id=id, budget=2000, store=store), Context(budget=2000)
    ana, ben = Script("chat", "Hi"), Script("chat", "Hi")
    for script, secret in ((ana, "card 4111"), (ben, "card 5500")):
        context.prepare(script.request())
        script.say("Hello.").user(f"I pay with {secret}.")
    for number in range(12):
        context.prepare(ana.round(f"ana {noise(number, 25)}").request())
        sent = context.prepare(ben.round(f"ben {noise(number, 25)}").request()).request
        assert sent == alone.prepare(ben.request()).request
    found = context.answer("context_recall", {"query": "card"})
    assert "5500" in found and "4111" not in found


def test_an_edit_forks_and_both_lines_go_on(store):
    script, context = Script("chat"), Context(id="c", store=store)
    drive(script, context, 5)
    original = script.request()
    script.history[4]["content"] = "redacted"
    edited = context.prepare(script.request())
    assert edited.request == script.request() and edited.step == 2
    assert "nothing matches" in context.answer("context_recall", {"query": noise(1, 25).rpartition("_")[2]})
    assert context.prepare(original).step == 5
    assert recalled(context, ref="e5") == noise(1, 25)
    forked = store.lineage(store.numbered("c", 2)[-1])
    assert [type(event) for _, events in forked for event in events].count(Fork) == 1


def test_a_shaped_result_and_its_ref_survive_the_removal_of_an_earlier_turn(store):
    script, context = Script("chat").round("first"), Context(store=store, own_tools=True)
    context.prepare(script.request())
    shaped = results_of(context.prepare(script.round(noise(0, 900)).request()).request)["call_1"]
    del script.history[1:3]
    assert results_of(context.prepare(script.request()).request) == {"call_1": shaped}
    assert 'ref="e5"' in shaped and recalled(context, ref="e5") == noise(0, 900)


def test_a_checkpoint_survives_an_edit_of_what_it_does_not_quote(store):
    script, context = Script("anthropic"), Context(id="c", budget=3000, store=store, shares={"evidence": 0})
    packet = context.prepare(script.request())
    while packet.checkpoint < 4 or packet.compaction:
        packet = context.prepare(script.round(noise(packet.step, 25), signature=signature(packet.request)).request())
    script.history[2]["content"][0]["content"] = "[cleared]"
    after = context.prepare(script.round("ok", signature=signature(packet.request)).request())
    validate("anthropic", after.request)
    assert extends(after.request, packet.request) and text_of(after.request).count("sig:") == 2


def test_a_checkpoint_does_not_survive_an_edit_of_what_it_quotes(store):
    script, context = Script("chat", "The password is hunter2."), Context(id="c", budget=3000, store=store)
    drive(script, context, 14)
    script.history[0]["content"] = "The password is secret."
    assert "hunter2" not in text_of(context.prepare(script.request()).request)


def test_going_back_to_an_earlier_step_extends_that_steps_packet(store):
    script, context = Script("chat"), Context(budget=3000, store=store)
    packets = drive(script, context, 14)
    step = next(packet.step for packet in packets if packet.compaction) - 1
    del script.history[1 + 2 * step :]
    assert extends(context.prepare(script.round("another way").request()).request, packets[step - 1].request)


@lasting
def test_a_decision_stands_when_the_settings_change_later(location):
    script = Script("chat").round(noise(0, 900))
    first = Context(cap=200, store=location).prepare(script.request())
    assert extends(Context(cap=5000, store=location).prepare(script.round("ok").request()).request, first.request)


def test_the_log_names_what_was_left_out_and_grows_only_with_what_is_new():
    script, context = Script("chat", system=noise(0, 200)), Context(budget=40_000, store="journal.db")
    size = "SELECT (SELECT sum(length(body)) FROM events) + (SELECT sum(length(body)) FROM blobs)"
    drive(script, context, 60)
    [(before,)] = query(size)
    script.extra = {"metadata": {"request": 61}}
    assert context.prepare(script.round("ok").request()).tokens > 20_000
    assert query(size)[0][0] - before < 1200

    drive(script, context, 50)
    packet = context.prepare(script.round(noise(0, 900)).request())
    assert [(left.ref[:3], left.rule) for left in packet.left_out] == [
        ("e1-", "checkpoint 1 (quote/1)"),
        ("e22", "text"),
    ]
    logged = json.loads(query("SELECT body FROM events ORDER BY step DESC, position DESC LIMIT 1")[0][0])
    assert (sum(logged["layers"].values()), logged["checkpoint"]) == (packet.tokens, 1)


def test_request_headers_are_passed_on_and_never_stored():
    request = Script("chat").request() | {"extra_headers": {"authorization": "Bearer dummy-key"}, "timeout": object()}
    assert Context(store="journal.db").prepare(request).request == request
    assert "dummy-key" not in str(query("SELECT * FROM blobs"))


@lasting
def test_contexts_that_race_for_a_step_send_one_packet(location, store):
    script = Script("chat")
    requests = [script.round(noise(number, 25)).request() for number in range(25)]

    def run(_):
        with Context(id="c", budget=2500, store=location) as context:
            return [context.prepare(request).request for request in requests]

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(run, range(4))
    assert others == [first] * 3
    assert len(store.steps("c")) == 25


AGENT = """
import json, sys, clearhead
context = clearhead.Context(budget=2500, store=sys.argv[2], own_tools=True)
for request in json.load(open("requests.json"))[int(sys.argv[1]):]:
    print(json.dumps(context.prepare(request).request), flush=True)
"""


@lasting
def test_after_a_kill_at_any_point_the_next_packet_is_byte_identical(location):
    script, rng = Script("anthropic"), random.Random(0)
    requests = [script.round(noise(number, rng.choice([20, 20, 400]))).request() for number in range(50)]
    Path("requests.json").write_text(json.dumps(requests))
    unbroken = Context(budget=2500, own_tools=True)
    expected = [json.dumps(unbroken.prepare(request).request) + "\n" for request in requests]
    sent, kills = [], 0
    while len(sent) < len(requests):
        with subprocess.Popen(
            [sys.executable, "-c", AGENT, str(len(sent)), location], stdout=subprocess.PIPE, text=True
        ) as agent:
            sent += [line for _ in range(12) if (line := agent.stdout.readline())]
            time.sleep(rng.random() / 100)
            agent.kill()
        kills += agent.returncode == -signal.SIGKILL
        assert sent == expected[: len(sent)]
    assert kills >= 3
    if location == "journal.db":
        assert query("PRAGMA integrity_check") == [("ok",)]


def test_a_new_store_is_private_and_in_wal_mode_with_a_version():
    Context(store=Path("deep/er/journal.db")).close()
    assert query("SELECT * FROM pragma_journal_mode, pragma_user_version", "deep/er/journal.db") == [
        ("wal", len(sqlite_database.MIGRATIONS))
    ]
    assert Path("deep/er/journal.db").stat().st_mode & 0o077 == 0


def test_a_migration_runs_once_and_keeps_the_journal(monkeypatch):
    script = Script("chat")
    before = drive(script, Context(budget=2000, store="journal.db"), 9)[-1]
    monkeypatch.setattr(
        sqlite_database, "MIGRATIONS", [*sqlite_database.MIGRATIONS, ("ALTER TABLE steps ADD note TEXT",)]
    )
    for _ in range(2):
        assert Context(budget=2000, store="journal.db").prepare(script.request()) == before
    assert query("PRAGMA user_version") == [(len(sqlite_database.MIGRATIONS),)]


def test_a_migration_that_fails_changes_nothing(monkeypatch):
    Context(store="journal.db").close()
    monkeypatch.setattr(sqlite_database, "MIGRATIONS", [*sqlite_database.MIGRATIONS, ("DROP TABLE blobs", "NOT SQL")])
    with pytest.raises(StoreError, match="syntax error"):
        Context(store="journal.db")
    assert query("SELECT count(*) FROM blobs")[0][0] == 0
    assert query("PRAGMA user_version") == [(len(sqlite_database.MIGRATIONS) - 1,)]


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (lambda: Path("journal.db").write_text("Dear diary, " * 99), "file is not a database"),
        (lambda: query("CREATE TABLE customers (name)"), "another program's database"),
        (lambda: [Context(store="journal.db").close(), query("PRAGMA user_version = 9")], "has format 9.*upgrade"),
    ],
)
def test_a_file_that_is_not_our_store_is_refused_and_left_alone(prepare, message):
    prepare()
    before = Path("journal.db").read_bytes()
    with pytest.raises(StoreError, match=message):
        Context(store="journal.db")
    assert Path("journal.db").read_bytes() == before
