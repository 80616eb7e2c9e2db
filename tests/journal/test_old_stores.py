"""A store that a release wrote opens whole in every later one. `fixtures/write_store.py` writes these."""

import json
import shutil
import sqlite3
import typing
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
from support.clients import Agent, through
from support.recall import recalled
from support.script import Script, extends, text_of
from support.stored import SETTINGS, fingerprint, rendered
from support.upstream import Upstream
from support.validators import validate

from clearhead import Context, forget
from clearhead.agent.run_log import RunLog
from clearhead.audit.auditor import audit
from clearhead.evaluation.replies import StoredReplies
from clearhead.hosting import spends_of
from clearhead.journal.caching import Caching
from clearhead.journal.events import Event
from clearhead.journal.journal import Journal, open_store
from clearhead.prices import Usage
from clearhead.report import holdout

FOLDERS = sorted((Path(__file__).parents[1] / "fixtures").glob("store-*"))


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def recorded(request):
    shutil.copy(request.param / "journal.db", "journal.db")
    return json.loads((request.param / "recorded.json").read_text())


@pytest.fixture
def old(recorded):
    with closing(open_store("journal.db")) as store:
        yield store


@pytest.fixture(params=FOLDERS[1:], ids=lambda folder: folder.name)
def recent(request):
    """A sample of version 0.2 or later."""
    with closing(open_store(shutil.copy(request.param / "journal.db", "journal.db"))) as store:
        yield store


def raw_events(path):
    with closing(sqlite3.connect(path)) as db:
        return [json.loads(body) for (body,) in db.execute("SELECT body FROM events")]


def test_the_newest_sample_holds_every_kind_of_event_with_every_field():
    events = raw_events(shutil.copy(FOLDERS[-1] / "journal.db", "journal.db"))
    kinds = {(each.__struct_config__.tag, "type", *each.__struct_fields__) for each in typing.get_args(Event)}
    assert {(each["type"], *each) for each in events} == kinds
    used = {(each["type"], field) for each in events for field, value in each.items() if value}
    assert used >= {("checkpoint", "loaded"), ("edit", "is_citable"), ("note", "is_citable")}


def test_no_field_of_an_event_is_lost_in_reading(recent):
    for raw in raw_events("journal.db"):
        read = json.loads(json.dumps(msgspec.to_builtins(msgspec.convert(raw, Event))))
        assert {field: read[field] for field in raw} == raw


def test_origins_cache_markers_and_observed_usage_reach_the_figures(recent):
    replayed = audit(recent, "replayed")
    assert (replayed.origin.kind, replayed.origin.file) == ("replay", "log.json")
    assert replayed.origin.logged[0][2:] == (Usage(0, 900, 20), 800, 100)
    assert all(each.is_answered for each in replayed.steps.values())
    assert {each.caching for each in audit(recent, "cited").steps.values()} == {Caching("history", 3600)}
    [watched] = (audit(recent, name) for name in recent.last_written() if name.endswith(":watched"))
    assert watched.origin.kind == "observed" and watched.totals().reported_calls == 1


def test_a_holdout_has_its_arm_usage_and_outcome(recent):
    [case], left_out = holdout.read(recent)
    assert (case.arm, case.steps, case.success, left_out) == ("holdout", 2, True, {"shared": 1}) and case.dollars


def test_a_run_has_its_calls_and_doubts_and_eval_its_replies(recent):
    log = RunLog(recent, "run")
    turn = log.turn(recent.steps("run")[0].length)
    assert turn.results == {0: "SN-4471 is on its way."} and turn.effects and log.is_doubted("ship SN-4472")
    [reply] = StoredReplies(recent, recent.newest("shop")).saved.values()
    assert (reply.text, reply.usage, reply.cut_at) == ("It left the depot in", Usage(0, 900, 5), 5)


def test_a_subagent_that_a_harness_named_is_forgotten_with_its_parent(recent):
    assert forget(recent, "main", tenant="small").conversations == ["small:errand"]


def test_briefs_are_there_with_one_that_no_step_has_taken_in():
    shutil.copy(FOLDERS[1] / "journal.db", "journal.db")
    with Context(id="briefed", store="journal.db") as context:
        assert "The replica lags." in recalled(context, ref="b1") and len(spends_of(context)) == 2


def test_every_steps_packet_renders_as_it_was_sent(old, recorded):
    names = [last.conversation for last in old.conversations()]
    assert {name: [fingerprint(rendered(old, step)) for step in old.steps(name)] for name in names} == recorded["sent"]


def test_beliefs_are_there_with_one_that_no_step_has_taken_in(old):
    held = {claim.text: claim.status for claim in Context(store=old, **SETTINGS).beliefs}
    assert [held[text] for text in held if text.endswith("SN-4471 left the depot in Gdansk.")] == ["verified"]
    assert "Refund by card." in held


def test_a_memory_reaches_a_new_conversation(old):
    context = Context(store=old, **SETTINGS | {"id": "later"})
    assert [memory.reason for memory in context.memory] == ["the customer will ask again"]
    assert "depot in Gdansk" in text_of(context.prepare(Script("chat", "Where is SN-4471?").request()).request)


def test_recall_search_and_why_reach_what_was_folded_and_what_a_subagent_read(old, recorded):
    context = Context(store=old, **SETTINGS)
    assert Journal(old).branch(old.newest("shop")).checkpoint
    assert recalled(context, ref="e3") == recorded["log"]
    assert "left the depot in Gdansk" in context.answer("context_recall", {"query": "parcel SN-4471"})
    assert "Baltic Freight" in context.answer("context_recall", {"ref": "s1:e3"})
    assert context.why("refund window is 30 days", step=1).seen
    assert not context.why("SN-4471 left the depot", step=2).seen


def test_the_conversation_goes_on_from_its_last_packet(old, recorded):
    script, last = Script("anthropic"), old.newest("shop")
    script.history, script.calls = recorded["histories"]["shop"], 100
    packet = Context(store=old, **SETTINGS | {"budget": 9000}).prepare(script.round("ok").request())
    validate("anthropic", packet.request)
    assert packet.step == last.number + 1 and "Refund by card." in text_of(packet.request)
    # Our own tools may be worded anew by a release.
    assert extends({"messages": packet.request["messages"]}, {"messages": rendered(old, last)["messages"]})


def test_the_relay_puts_its_hidden_round_back(old, recorded):
    with Upstream(["Bye."]) as upstream, through("wrap", "chat", upstream, old, id="relay", cap=200) as client:
        agent = Agent("chat", client)
        agent.history = recorded["histories"]["relay"]
        assert "SN-4471" not in json.dumps(agent.history[-1]) and len(agent.history) == 4
        agent.user("Thanks.").ask()
    messages = upstream.requests[0]["messages"]
    called = [each["function"]["name"] for message in messages for each in message.get("tool_calls") or []]
    assert called == ["bash", "context_recall"] and "left the depot in Gdansk" in messages[-3]["content"]
