"""The contract that every store keeps. The search index has its own, and `test_journal.py` the journal."""

import json
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest
from support.odd import ODD_NAMES, ODD_TEXT
from support.recall import recalled
from support.script import Script, noise

from clearhead import Context, Erased, SettingsError, StoreError, forget
from clearhead.journal.events import Fork, Step
from clearhead.journal.journal import open_store
from clearhead.journal.sqlite import SqliteStore
from clearhead.journal.store import Entry


def add(store, key, parent=None, conversation="c", head=None, frame="f", time=1.0, blobs=None):
    number = parent.number + 1 if parent else 1
    step = Step(key, conversation, parent.key if parent else "", number, 2 * number, head or key, frame, time)
    assert store.append(step, [Fork(key), Fork("second")], blobs or {"d": key})
    return step


def test_an_empty_store_has_nothing(store):
    assert store.step("a") is store.newest() is store.newest("c") is store.newest_child("c", "") is None
    assert store.deepest("c", [], "f") is store.deepest("c", ["a"], "f") is None
    assert store.numbered("c", 2**62) == store.conversations() == store.asides("c", []) == []
    assert (store.blobs("c", []), store.last_written(), store.prune(9e9)) == ({}, {}, 0)


def test_a_second_step_with_the_same_key_writes_nothing(store):
    step = add(store, "a", time=1_800_000_000.123456)
    assert not store.append(Step("a", "c", "", 1, 2, "a", "f", 2e9), [Fork("late")], {"late": 1})
    assert store.lineage(step) == [(step, [Fork("a"), Fork("second")])]
    assert store.last_written() == {"c": step.time}
    with pytest.raises(StoreError, match="1 stored messages are missing"):
        store.blobs("c", ["d", "late"])


def test_of_writers_that_race_for_a_key_exactly_one_wins(store):
    def write(writer):
        steps = (Step(f"k{number}", "c", "", 1, 1, "h", "f", 1.0) for number in range(15))
        return [step for step in steps if store.append(step, [Fork(writer)], {"x": 1, "y": 2})]

    with ThreadPoolExecutor(4) as pool:
        won = dict(zip("abcd", pool.map(write, "abcd"), strict=True))
    assert sum(map(len, won.values())) == 15
    assert all(store.lineage(step) == [(step, [Fork(writer)])] for writer in won for step in won[writer])


def test_steps_form_a_tree_and_a_lineage_follows_one_branch(store):
    root = add(store, "root")
    left, other = add(store, "left", root), add(store, "other", conversation="d")
    right = add(store, "right", root)
    leaf = add(store, "leaf", left)
    assert [step for step, _ in store.lineage(leaf)] == [root, left, leaf]
    assert [events[0] for _, events in store.lineage(leaf, after=1)] == [Fork("left"), Fork("leaf")]
    assert store.lineage(leaf, after=3) == []
    assert (store.step("left"), store.numbered("c", 2)) == (left, [left, right])
    assert (store.steps("c"), store.steps("none")) == ([root, left, right, leaf], [])
    assert [store.newest_child("c", key) for key in ("", "root", "leaf")] == [root, right, None]
    assert (store.newest(), store.newest("d"), store.conversations()) == (leaf, other, [other, leaf])


def test_the_deepest_step_is_the_longest_then_the_one_with_the_frame_then_the_newest(store):
    root = add(store, "root")
    first, second = add(store, "1", root, head="h", frame="x"), add(store, "2", root, head="h", frame="y")
    add(store, "elsewhere", conversation="d", head="h")
    assert [store.deepest("c", ["root", "h"], frame) for frame in "xyf"] == [first, second, second]
    assert store.deepest("c", [*map(str, range(70_000)), "root"], "x") == root
    assert store.deepest("d", ["root"], "f") is None


def test_asides_come_oldest_first_from_their_own_conversation(store):
    for number, (conversation, anchor) in enumerate(["cb", "ca", "da", "cb", "cz"]):
        store.set_aside(conversation, anchor, {"n": number}, 10.0 - number)
    assert store.asides("c", ["a", "b", "a"]) == [("b", {"n": 0}), ("a", {"n": 1}), ("b", {"n": 3})]
    assert store.last_written() == {"c": 10.0, "d": 8.0}


def test_the_newest_asides_under_an_anchor_are_found_in_any_conversation_until_it_is_forgotten(store):
    assert store.append(Step("k", "c", "", 1, 1, "h", "f", 1.0), [Fork("")], {}, also=[("a", {"n": 0})])
    store.set_aside("d", "a", {"n": 1}, 1.0, also=[("b", {"n": 2}), ("a", {"n": 3})])
    assert store.find(["b", "a", "a", "z"], 2) == [("d", "a", {"n": 1}), ("d", "b", {"n": 2}), ("d", "a", {"n": 3})]
    store.forget(["d"])
    assert store.find(["a", "b"], 9) == [("c", "a", {"n": 0})]


def test_nothing_is_written_once_the_step_that_it_requires_is_forgotten(store):
    add(store, "a")
    assert store.set_aside("c", "x", {}, 1.0, requires="a")
    store.forget(["c"])
    assert not store.set_aside("c", "x", {}, 1.0, requires="a")
    assert not store.append(Step("b", "c", "", 1, 1, "h", "f", 1.0), [Fork("")], {}, also=[("x", {})], requires="a")
    store.check()
    assert store.last_written() == {}


@pytest.mark.parametrize("name", ODD_NAMES)
def test_any_name_and_any_json_come_back_exactly(store, name):
    value = {"z": ODD_TEXT, ODD_TEXT: [1.0, 1, 10**30, float("inf"), None], "a": {}}
    step = Step("k", name, "", 1, 1, "h", "f", 1.0)
    assert store.append(step, [Fork(ODD_TEXT)], {"d": value, "null": None})
    store.set_aside(name, name, value, 1.0)
    assert store.lineage(store.newest(name)) == [(step, [Fork(ODD_TEXT)])]
    assert json.dumps(store.blobs(name, ["d", "null"])["d"]) == json.dumps(value)
    assert json.dumps(store.asides(name, [name])) == json.dumps([(name, value)])
    store.forget([name])
    assert store.last_written() == {}


def test_a_result_with_nul_is_recalled_by_a_later_context(store):
    output = f"{noise(0, 400)}\nbinary \0 \\u0000 end\n{noise(1, 400)}"
    Context(id="c", store=store, own_tools=True).prepare(Script("chat").round(output).request())
    assert recalled(Context(id="c", store=store), ref="e3") == output


def test_forgetting_removes_one_conversation_with_its_subagents_and_memories(store):
    for name in ("c", "c/sub-1", "c2"):
        add(store, f"key of {name}", conversation=name)
        store.set_aside(name, "a", {}, 1.0)
        store.search_index.put("memory:ana", f"from {name}", "1", [Entry("", "walnut", {"conversation": name})])
    assert forget(store, "c") == Erased(["c", "c/sub-1"], ["from c", "from c/sub-1"])
    assert (store.step("key of c"), store.asides("c", ["a"]), list(store.last_written())) == (None, [], ["c2"])
    assert [entry.document for entry in store.search_index.search("memory:ana", "walnut", 9)] == ["from c2"]
    assert (store.blobs("c2", ["d"]), store.asides("c2", ["a"])) == ({"d": "key of c2"}, [("a", {})])
    with pytest.raises(StoreError, match="missing"):
        store.blobs("c", ["d"])


def test_a_conversation_that_is_forgotten_while_in_use_starts_again(store):
    script, context = Script("chat"), Context(id="c", store=store)
    for _ in range(3):
        context.prepare(script.round("ok").request())
    store.forget(["c"])
    assert context.prepare(script.round("ok").request()).step == 1
    assert recalled(Context(id="c", store=store), ref="e3") == "ok"


@pytest.mark.parametrize("retold", [[0], [2], [0, 1, 2], [0, 1, 2, 3]], ids=["first", "last", "all", "further"])
def test_a_context_keeps_nothing_of_a_forgotten_conversation_that_another_has_begun_again(store, retold):
    script, context, other = Script("chat"), Context(id="c", store=store), Context(id="c", store=store)
    requests = [script.round(f"ok {number}").request() for number in range(5)]
    context.beliefs.add("fact", "The code is walnut.")
    for request in requests[:3]:
        context.prepare(request)
    store.forget(["c"])
    for number in retold:
        other.prepare(requests[number])
    packet = context.prepare(requests[4])
    assert (packet.step, packet.request) == (len(retold) + 1, requests[4])
    assert Context(id="c", store=store).prepare(requests[4]) == packet


def test_a_step_whose_parent_another_process_has_just_forgotten_is_not_written(store):
    assert not store.append(Step("child", "c", "forgotten", 2, 3, "h", "f", 1.0), [Fork("")], {})
    assert store.last_written() == {}


def test_pruning_goes_by_a_conversations_last_write_and_leaves_the_shelf(store):
    add(store, "busy 2", add(store, "busy 1", conversation="busy"), conversation="busy", time=50.0)
    add(store, "noted", conversation="noted")
    store.set_aside("noted", "a", {}, 60.0)
    add(store, "idle", conversation="idle", time=49.9)
    for number in range(120):
        store.set_aside(f"only asides {number}", "a", {}, 2.0)
    store.search_index.put("memory:ana", "m", "1", [Entry("m", "walnut", {"conversation": "idle"})])
    assert (store.prune(50.0), store.prune(50.0)) == (121, 0)
    assert store.last_written() == {"busy": 50.0, "noted": 60.0}
    assert (len(store.lineage(store.newest("busy"))), store.step("idle")) == (2, None)
    assert store.search_index.versions("memory:ana") == {"m": "1"}


def test_pruning_a_file_spares_a_step_that_another_process_writes_meanwhile():
    class Overtaken(SqliteStore):
        def last_written(self):
            found = super().last_written()
            wait([pool.submit(add, other, "resumed", time=60.0)], timeout=0.2)
            return found

    with closing(Overtaken("journal.db")) as store, closing(SqliteStore("journal.db")) as other:
        add(store, "idle")
        with ThreadPoolExecutor(1) as pool:
            store.prune(50.0)
        assert store.step("resumed")


def test_a_closed_store_says_so(store):
    store.close()
    with pytest.raises(StoreError, match="closed"):
        store.newest()


@pytest.mark.parametrize(
    "given",
    [
        "mysql://ana:sesame@127.0.0.1/db",
        "postgresql+psycopg://ana:sesame@127.0.0.1/db",
        "postgresql:/ana:sesame@127.0.0.1/db",
        "host=127.0.0.1 password=sesame",
    ],
)
def test_what_is_meant_for_a_server_is_not_taken_for_a_file(given, tmp_path):
    with pytest.raises(SettingsError, match="SQLite file, or a postgresql:// URL") as raised:
        open_store(given)
    assert "sesame" not in str(raised.value) and not list(tmp_path.iterdir())


def test_what_a_store_returns_may_be_changed(store):
    add(store, "a", blobs={"d": {"list": [1]}})
    store.set_aside("c", "a", {"list": [1]}, 1.0)
    store.blobs("c", ["d"])["d"]["list"].clear()
    store.asides("c", ["a"])[0][1]["list"].clear()
    assert (store.blobs("c", ["d"]), store.asides("c", ["a"])) == ({"d": {"list": [1]}}, [("a", {"list": [1]})])
