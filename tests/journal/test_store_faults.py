"""Whatever happens to a store, nothing acknowledged is lost, and the message names the cause."""

import random
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from support.postgres import lasting
from support.script import Script, noise, text_of

from clearhead import Context, StoreError
from clearhead.journal import sqlite_database


def opened(location="journal.db", **settings):
    return Context(id="c", namespace="shop", budget=3000, store=location, **settings)


def claims(context):
    return {claim.text for claim in context.beliefs if claim.kind == "decision"}


def memories(context):
    return [memory.text for memory in context.memory]


def remember(context, text):
    context.beliefs.remember(context.beliefs.add("decision", text).claim.id, "it lasts")


def test_a_claim_that_is_added_while_another_context_decides_a_step_reaches_the_model(store):
    script, program, late = Script("chat"), opened(store), ["Ship from Gdansk."]

    def meanwhile(output):
        while late:
            program.beliefs.add("decision", late.pop())

    agent = opened(store, shapers=[meanwhile])
    agent.prepare(script.request())
    packet = agent.prepare(script.round(noise(0, 900)).request())
    assert claims(agent) == {"Ship from Gdansk."} and "Ship from Gdansk." in text_of(packet.request)


def test_a_claim_outlives_a_step_that_another_context_takes_while_it_is_being_added(store):
    script, agent = Script("chat"), opened(store)
    agent.prepare(script.request())

    def meanwhile():
        agent.prepare(script.round("ok").request())
        return time.time()

    opened(store, clock=meanwhile).beliefs.add("decision", "Ship from Gdansk.")
    assert "Ship from Gdansk." in text_of(agent.prepare(script.round("ok").request()).request)


@lasting
def test_contexts_that_share_a_conversation_lose_none_of_each_others_claims_and_memories(location):
    def write(writer):
        with opened(location) as context:
            for number in range(8):
                remember(context, f"Use depot_{writer}_{number}.")

    script = Script("chat")
    with opened(location) as agent, ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(write, writer) for writer in range(3)]
        while not all(each.done() for each in writers):
            agent.prepare(script.round(noise(script.calls, 1)).request())
        assert [each.result() for each in writers] == [None] * 3
        assert len(claims(agent)) == len(memories(agent)) == 24


WRITER = """
import itertools, sys, clearhead
context = clearhead.Context(id="c", namespace="shop", store=sys.argv[1])
for number in itertools.count():
    text = f"Use depot_{sys.argv[2]}_{number}."
    context.beliefs.remember(context.beliefs.add("decision", text).claim.id, "it lasts")
    print(text, flush=True)
    context.prepare({"messages": [{"role": "user", "content": "Go."}] * (number + 1)})
"""


@lasting
def test_after_a_kill_at_any_point_every_acknowledged_claim_and_memory_is_there(location):
    rng, acknowledged = random.Random(0), set()
    for life in "abc":
        with subprocess.Popen([sys.executable, "-c", WRITER, location, life], stdout=subprocess.PIPE, text=True) as run:
            said = [run.stdout.readline() for _ in range(rng.randint(3, 8))]
            time.sleep(rng.random() / 100)
            run.kill()
            acknowledged |= {line.strip() for line in [*said, *run.stdout]}
        with opened(location) as context:
            assert acknowledged <= claims(context) and acknowledged <= set(memories(context))


def limit_pages(context, more):
    with context._journal.store._database.reading() as db:
        db.execute(f"PRAGMA max_page_count = {db.execute('PRAGMA page_count').fetchone()[0] + more}")


@pytest.mark.parametrize("free_pages", [0, 3, 10])
def test_a_full_disk_is_named_and_the_conversation_goes_on_once_there_is_room(free_pages):
    script, full, unbroken = Script("chat"), opened(clock=lambda: 0), opened(None, clock=lambda: 0)
    limit_pages(full, free_pages)
    refused = 0
    for number in range(16):
        request = script.round(noise(number, 25)).request()
        for act in (lambda each: each.prepare(request), lambda each: remember(each, f"Use depot_{number}.")):  # noqa: B023
            try:
                outcome = act(full)
            except StoreError as error:
                assert "journal.db: database or disk is full" in str(error)
                limit_pages(full, 1000)
                outcome, refused = act(full), refused + 1
                limit_pages(full, free_pages)
            assert outcome == act(unbroken)
    assert refused and claims(opened()) == claims(unbroken) and memories(opened()) == memories(unbroken)


def test_a_memory_whose_correction_cannot_be_written_stays_as_it_was():
    remember(context := opened(), "Ship from Gdansk.")
    limit_pages(context, 0)
    with pytest.raises(StoreError, match="disk is full"):
        context.memory.correct(next(iter(context.memory)).id, "Ship from Riga.", reason=noise(0, 900))
    assert memories(context) == ["Ship from Gdansk."]


def test_a_corrected_memory_is_not_lost_while_a_reader_holds_the_old_words(monkeypatch):
    monkeypatch.setattr(sqlite_database, "_LOCK_SECONDS", 0.05)
    remember(context := opened(), "Ship from Gdansk.")
    with closing(sqlite3.connect("journal.db")) as reader:
        reader.execute("BEGIN").execute("SELECT * FROM entries").fetchall()
        with pytest.raises(StoreError, match="a reader keeps a copy"):
            context.memory.correct(next(iter(context.memory)).id, "Ship from Riga.")
    assert memories(context) == ["Ship from Riga."]


def test_a_locked_store_is_named_and_can_still_be_read(monkeypatch):
    monkeypatch.setattr(sqlite_database, "_LOCK_SECONDS", 0.05)
    script, context = Script("chat"), opened()
    first = context.prepare(script.request())
    with closing(sqlite3.connect("journal.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert opened().prepare(script.request()) == first
        for write in (lambda: context.prepare(script.round("ok").request()), lambda: remember(context, "Go by sea.")):
            with pytest.raises(StoreError, match=r"journal.db: database is locked"):
                write()
    assert context.prepare(script.request()).step == 2 and not claims(context)


def written():
    script = Script("chat")
    with opened() as context:
        for number in range(9):
            context.prepare(script.round(noise(number, 120 if number == 2 else 25)).request())
            remember(context, f"Use depot_{number}.")
    return script.round("ok").request(), Path("journal.db").read_bytes()


def outcome(request):
    """All that the store holds, as a restarted program would meet it."""
    with opened() as context:
        recalled = context.answer("context_recall", {"ref": "e7"})
        return claims(context), memories(context), recalled, context.why("item").step, context.prepare(request).request


def test_a_store_that_is_cut_short_or_has_lost_a_page_gives_the_whole_result_or_is_named():
    request, whole = written()
    expected, refusals, page = outcome(request), 0, 4096
    holed = [whole[:start] + bytes(page) + whole[start + page :] for start in range(page, len(whole), page)]
    for damaged in [*holed, whole[:page], whole[: len(whole) // 2], whole[:-page]]:
        Path("journal.db").write_bytes(damaged)
        try:
            assert outcome(request) == expected
        except StoreError as error:
            assert "journal.db" in str(error)
            refusals += 1
    assert refusals > 10


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM steps WHERE number = 1",
        "DELETE FROM steps WHERE number = 4",
        "DELETE FROM events WHERE step = 4",
        "DELETE FROM events WHERE step = 9",
        "DELETE FROM events",
        "DELETE FROM events WHERE body LIKE '%\"arrival\"%' AND step = 4",
        "DELETE FROM events WHERE body LIKE '%\"envelope\"%'",
        "DELETE FROM blobs WHERE body LIKE '%call_3%'",
        'UPDATE events SET body = \'{"type": "edit"}\' WHERE step = 4',
        "UPDATE asides SET body = '[]'",
        "UPDATE entries SET body = '[\"Use it.\"]'",
        "DROP TABLE asides",
    ],
)
def test_rows_that_were_deleted_or_changed_by_hand_are_named_as_damage(statement):
    request, _ = written()
    with closing(sqlite3.connect("journal.db")) as db, db:
        db.execute(statement)
    with pytest.raises(StoreError, match=r"journal.db|damaged"):
        outcome(request)
