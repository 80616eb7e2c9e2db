"""A fault of the store, or of our own, fails no request that would have worked without us."""

import contextlib
import logging
import sqlite3
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import psycopg
import pytest
from support.clients import Agent, endpoint, sdk, through
from support.programs import eventually
from support.script import extends, noise, results_of, text_of
from support.servers import on_a_thread
from support.upstream import Reply, Upstream, call, prompt_tokens

from clearhead import ClearheadError, Context, StoreError, wrap
from clearhead.journal.journal import open_store
from clearhead.proxy.access import Options
from clearhead.proxy.server import serving
from clearhead.relay import conversation, outages
from clearhead.relay.pool import Pool
from clearhead.relay.report import LogThrottle

RECALL = call("context_recall", query="order")
WORK = Reply(calls=[("bash", {"command": "make"})], thinking=True)
WRITES = ("append", "set_aside", "check")


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(outages, "PATIENCE", 0.5)
    monkeypatch.setattr(outages, "_SECONDS_BETWEEN_CHECKS", 0)
    monkeypatch.setattr(conversation, "_throttle", LogThrottle())


class Outage:
    """Makes a store's methods fail, as a full disk or a lost database would."""

    def __init__(self, *methods, error=StoreError):
        self.store, self.is_on, self._error = open_store(None), False, error
        for name in methods or (*WRITES, "step", "deepest", "newest", "asides", "find", "blobs", "lineage"):
            setattr(self.store, name, self._failing(getattr(self.store, name)))

    def _failing(self, method):
        def attempt(*arguments, **options):
            if self.is_on:
                raise self._error("the disk is full")
            return method(*arguments, **options)

        return attempt


def work(agent, steps, lines=20):
    """Returns the fault that each reply reported."""
    faults = []
    for _ in range(steps):
        raw = endpoint(agent.wire, agent.client).with_raw_response.create(**agent.request())
        agent.take(raw.parse())
        agent.answer(noise(len(agent.history), lines))
        faults.append(raw.headers.get("x-clearhead-fault", ""))
    return faults


def until_well(agent):
    eventually(lambda: work(agent, 1, lines=1) == [""], seconds=30)


def logged(caplog):
    return [each.getMessage() for each in caplog.records if each.name == "clearhead" and each.levelno >= logging.ERROR]


@pytest.mark.parametrize("methods", [(), WRITES], ids=["down", "read-only"])
def test_a_conversation_goes_on_within_its_budget_through_an_outage_and_is_journalled_after_it(wire, methods, caplog):
    outage = Outage(*methods)
    with Upstream(lambda _: RECALL if len(upstream.requests) % 4 == 0 else WORK) as upstream:
        with through("proxy", wire, upstream, outage.store, budget=4_000, cap=600) as client:
            work(agent := Agent(wire, client), 3, lines=60)
            outage.is_on = True
            assert set(work(agent, 2)) == {"made the packet without the store"}
            assert all(map(extends, upstream.requests[1:], upstream.requests))
            work(agent, 8, lines=100)
            outage.is_on = False
            until_well(agent)
        with through("wrap", wire, upstream, outage.store, budget=4_000, cap=600) as agent.client:
            work(agent, 1)
    assert upstream.refusals == [] and max(map(prompt_tokens, upstream.requests)) <= 4_000
    assert outage.store.newest().length > len(agent.history), "with the rounds that were hidden meanwhile"
    assert logged(caplog) == ["the store is degraded, and nothing is journalled until it is back: the disk is full"]


@pytest.mark.parametrize("methods", [(), WRITES], ids=["down", "read-only"])
def test_after_a_restart_in_an_outage_the_packet_is_valid_and_extends_the_last_if_that_can_be_read(methods):
    outage = Outage(*methods)
    with Upstream([WORK, RECALL, WORK, WORK]) as upstream:
        with through("wrap", "anthropic", upstream, outage.store, cap=200) as client:
            work(agent := Agent("anthropic", client), 2, lines=100)
        outage.is_on = True
        with through("wrap", "anthropic", upstream, outage.store, cap=200) as agent.client:
            work(agent, 1)
    assert upstream.refusals == [] and extends(upstream.requests[-1], upstream.requests[-2]) == bool(methods)


def test_a_recall_is_answered_when_the_store_fails_after_its_packet_and_nothing_is_said_to_be_remembered():
    def model(_):
        outage.is_on = True
        return script.pop(0)

    outage = Outage()
    outage.store.search_index.put = outage._failing(outage.store.search_index.put)
    script = [call("context_recall", query="totals"), call("context_update", quote="totals", remember="x"), "Done."]
    with Upstream(model) as upstream, through("wrap", "chat", upstream, outage.store, id="c", namespace="n") as client:
        Agent("chat", client, task="The order totals are wrong.").ask()
    recalled, updated = results_of(upstream.requests[-1]).values()
    assert "totals are wrong" in recalled and "long-term memory" not in updated


@pytest.mark.parametrize("begins", ["before the reply", "after it"])
def test_a_client_may_go_on_from_the_id_of_a_reply_with_a_hidden_call(begins):
    outage = Outage()
    outage.is_on = begins == "before the reply"
    with Upstream([Reply(calls=RECALL.calls + WORK.calls), "Done."]) as upstream:  # noqa: SIM117
        with through("wrap", "responses", upstream, outage.store) as client:
            agent = Agent("responses", client)
            agent.extra["previous_response_id"], outage.is_on = agent.ask().id, True
            agent.history.clear()
            agent.answer("ok").ask()
    assert (agent.text, len(results_of(upstream.requests[-1]))) == ("Done.", 2)


def test_limits_are_never_skipped():
    outage = Outage()
    outage.is_on = True
    with Upstream() as upstream, through("wrap", "chat", upstream, outage.store, limits={"steps": 5}) as client:  # noqa: SIM117
        with pytest.raises(ClearheadError, match="sent nothing, as the limits cannot be checked"):
            Agent("chat", client).ask()
    assert upstream.seen == []


def test_after_a_fault_of_our_own_the_original_is_sent_or_the_last_packet_with_the_new_messages(wire, caplog):
    bug = Outage("append", error=KeyError)
    with Upstream(lambda _: WORK) as upstream, through("proxy", wire, upstream, bug.store, cap=200) as client:
        work(altered := Agent(wire, client), 2, lines=100)
        bug.is_on = True
        assert work(altered, 2, lines=4_000) == ["sent the last packet and the new messages after KeyError"] * 2
        assert all(map(extends, upstream.requests[1:], upstream.requests))
        original = (new := Agent(wire, client, task="Another task.")).request()
        assert work(new, 1) == ["sent the original after KeyError"] and upstream.requests[-1] == original
    assert len(logged(caplog)) == 2


def test_a_fault_of_our_own_never_skips_a_budget_that_the_user_set():
    bug = Outage("step", error=KeyError)
    bug.is_on = True
    with Upstream() as upstream, through("wrap", "chat", upstream, bug.store, budget=1_000) as client:  # noqa: SIM117
        with pytest.raises(ClearheadError, match="sent nothing"):
            Agent("chat", client, task=noise(1, 200)).ask()
    assert upstream.seen == []


def test_after_a_fault_of_our_own_a_user_does_not_get_the_last_packet_of_another_who_opened_alike():
    bug = Outage("append", error=KeyError)
    with (
        Upstream([call("context_update", quote="CARD-4111"), "Hello.", "Bye."]) as upstream,
        through("wrap", "anthropic", upstream, bug.store) as client,
    ):
        Agent("anthropic", client, task="Hi", system="Ana pays with CARD-4111.").ask()
        bug.is_on = True
        Agent("anthropic", client, task="Hi").say("Hello.").user("Help.").ask()
    assert "4111" not in text_of(upstream.requests[-1])


@contextlib.contextmanager
def locked(location):
    if "://" in location:
        with psycopg.connect(location) as db:
            db.execute("LOCK clearhead.conversations")
            yield
    else:
        with contextlib.closing(sqlite3.connect(location)) as db:
            db.execute("BEGIN IMMEDIATE")
            yield


@contextlib.contextmanager
def served(location, upstream):
    pool = Pool(location, {})
    with (
        contextlib.closing(pool.store),
        on_a_thread(serving(pool, Options(upstream.url, port=0, drain=0.2))) as url,
        sdk("chat", url) as client,
        httpx2.Client(trust_env=False, base_url=url) as http,
    ):
        yield client, http


def health(http):
    answer, gauge = http.get("/healthz"), http.get("/metrics").text.partition("\nclearhead_store_degraded ")[2][0]
    return answer.status_code, answer.json()["status"], gauge


@pytest.mark.parametrize("location", ["file", pytest.param("postgres", marks=pytest.mark.external)], indirect=True)
@pytest.mark.parametrize("at_the_start", [False, True])
def test_a_locked_store_is_reported_once_and_used_again_when_it_is_free(location, at_the_start, caplog):
    open_store(location).close()
    with Upstream(lambda _: WORK) as upstream, contextlib.ExitStack() as lock:
        lock.enter_context(locked(location)) if at_the_start else None
        with served(location, upstream) as (client, http), ThreadPoolExecutor(3) as threads:
            assert health(http) == ((200, "degraded", "1") if at_the_start else (200, "ok", "0"))
            None if at_the_start else lock.enter_context(locked(location))
            agents = [Agent("chat", client, task=f"Task {number}.") for number in range(3)]
            assert all(all(faults) for faults in threads.map(work, agents, [3] * 3))
            assert health(http) == (200, "degraded", "1")
            lock.close()
            eventually(lambda: health(http) == (200, "ok", "0"), seconds=30)
            assert work(agents[0], 1) == [""]
    assert len(logged(caplog)) == 1


def test_a_full_store_stays_degraded_until_there_is_room(caplog):
    store = open_store("journal.db")
    with Upstream(lambda _: WORK) as upstream, served(store, upstream) as (client, http):
        with store._database.reading() as db:
            db.execute("VACUUM")
            db.execute("PRAGMA max_page_count = 1")
        agent = Agent("chat", client, task=noise(0, 200))
        assert all(work(agent, 3))
        assert health(http) == (200, "degraded", "1")
        with store._database.reading() as db:
            db.execute("PRAGMA max_page_count = 100000")
        until_well(agent)
    assert len(logged(caplog)) == 1 and "disk is full" in logged(caplog)[0]


@pytest.mark.external
def test_a_database_that_is_down_at_the_start_and_again_later_is_used_whenever_it_is_up(postgres, postgres_url, caplog):
    with Upstream(lambda _: WORK) as upstream, sdk("chat", upstream.url) as client:
        agent = Agent("chat", None)
        for _ in range(2):
            postgres.stop()
            try:
                agent.client = agent.client or wrap(client, store=postgres_url)
                assert all(work(agent, 2))
            finally:
                postgres.start()
            until_well(agent)
    assert len(logged(caplog)) == 1 and Context(store=postgres_url)._journal.store.newest().number == 2


def test_a_wrapper_that_cannot_make_its_store_serves_and_makes_it_later(monkeypatch):
    Path("in the way").touch()
    monkeypatch.setattr(tempfile, "tempdir", "in the way")
    with Upstream(lambda _: WORK) as upstream, sdk("chat", upstream.url) as client:
        agents = [Agent("chat", wrap(client, store=store)) for store in (None, "in the way/journal.db")]
        assert all(work(agent, 1)[0] for agent in agents)
        Path("in the way").unlink()
        Path("in the way").mkdir()
        for agent in agents:
            until_well(agent)


def test_a_file_that_is_no_store_is_still_refused_at_once():
    Path("diary.db").write_text("Dear diary, " * 99)
    with sdk("chat", "http://127.0.0.1:1") as client, pytest.raises(StoreError, match="not a database"):
        wrap(client, store="diary.db")


def test_a_writer_that_waits_for_the_lock_holds_up_no_reader_of_its_own_process():
    with contextlib.closing(open_store("journal.db")) as store, ThreadPoolExecutor(1) as threads:
        with locked("journal.db"):
            writing = threads.submit(store.set_aside, "c", "a", {}, 1.0)
            time.sleep(0.05)
            assert store.newest() is None and not writing.done()
        assert writing.result()
