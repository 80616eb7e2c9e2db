"""What a context carries from step to step saves time, and decides nothing."""

import gc
import os
import random
import subprocess
import sys
import weakref
from pathlib import Path

import pytest
from support.script import Script, history_of, noise, results_of, text_of

from clearhead import Context, RequestError
from clearhead.hosting import last_prepared
from clearhead.journal.journal import open_store
from clearhead.prompts.fence import OPENING
from clearhead.toolcalls import ToolCall, calls_in
from clearhead.toolcalls.outdated import Outdated, outdated_in
from clearhead.wire.plain import plain
from clearhead.wire.request import LastItems

STUCK = [("cat again", noise("again", 25)), ("make", "Error: no rule"), ("sleep 30", "still running")]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.also_in("converse", seed=[0])
def test_a_context_that_lives_on_decides_as_a_new_one_would_at_every_step(wire, seed):
    rng, script, store = random.Random(seed), Script(wire), open_store(None)
    settings = {"id": "c", "budget": 4000, "own_tools": True, "clock": lambda: 0}
    lasting, verdicts = Context(**settings), set()
    for turn in range(6):
        stuck = STUCK[turn % len(STUCK)]
        fresh = [(noise(rng.random(), 1), noise(rng.random(), 15)) for _ in range(rng.randint(1, 3))]
        for command, result in fresh + [stuck] * rng.randint(2, 5):
            request, new = script.round(result, command=command).request(), Context(store=store, **settings)
            packet = lasting.prepare(request)
            assert packet == new.prepare(request)
            verdicts.add(packet.verdict)
            if rng.random() < 0.2:
                usage = {"input_tokens": int(packet.tokens * 1.1), "output_tokens": 5}
                for context in (lasting, new):
                    context.observe({"usage": usage})
        script.system = rng.choice([script.system, noise(turn, 2)])
    assert verdicts >= {"go", "warn"} and packet.checkpoint


@pytest.mark.parametrize("seed", range(3))
def test_what_is_out_of_date_is_the_same_when_it_is_carried_over_appends_and_edits(seed):
    rng, context, rounds, verdicts = random.Random(seed), Context(id="c"), [], set()
    for _ in range(30):
        path, text = rng.choice(["a.py", "b.py"]), f"limit = compute_limit({rng.randrange(3)})"
        read = text, {"tool": "read_file", "arguments": {"path": path}}
        write = "Written.", {"tool": "write_file", "arguments": {"path": path, "content": text}}
        place = rng.randrange(len(rounds) + 1) if rng.random() < 0.3 else len(rounds)
        rounds[place : place + rng.choice([1, 1, 9])] = [rng.choice([read, write])]
        script = Script("chat")
        for result, call in rounds:
            script.round(result, **call)
        context.prepare(script.request())
        conversation = last_prepared(context)
        carried, fresh = outdated_in(conversation)(), Outdated().after(calls_in(conversation))
        for piece in conversation.pieces():
            verdicts.add(verdict := fresh.covers(piece, piece.part.text))
            assert carried.covers(piece, piece.part.text) == verdict
    assert verdicts == {True, False}


def test_an_old_message_that_is_edited_in_place_is_noticed(wire):
    script, context = Script(wire, "Ship to Gdansk."), Context()
    request = script.round("ok").round("fine").request()
    context.prepare(request)
    next(item for item in history_of(request) if item.get("role") == "user")["content"] = "Ship to Porto."
    text = text_of(context.prepare(request).request)
    assert "Porto" in text and context.why("Ship to Porto.").seen and not context.why("Ship to Gdansk.").seen


def test_a_packet_may_be_changed_without_changing_the_next(wire):
    script, context = Script(wire), Context(own_tools=True)
    first = context.prepare(script.request()).request["tools"]
    ours = repr(first[-1])
    next(value for value in first[-1].values() if isinstance(value, dict)).clear()
    assert repr(context.prepare(script.round("ok").request()).request["tools"][-1]) == ours


def test_a_context_does_not_keep_the_callers_request_alive():
    class Watched(dict):
        pass

    context, message = Context(), Watched(role="user", content="Hello.")
    watched = weakref.ref(message)
    context.prepare({"messages": [message]})
    del message
    assert watched() is None


@pytest.mark.also_in("gemini", "converse")
def test_a_result_finds_its_call_however_far_back_in_the_turn(wire):
    script = Script(wire).round(*["ok"] * 30).round(*(noise(n, 1) for n in range(30)), tool="read_file")
    context = Context(tools={"read_file": {"authority": "untrusted"}})
    results = results_of(context.prepare(script.request()).request)
    assert [OPENING in str(each) for each in results.values()] == [False] * 30 + [True] * 30


def test_a_request_that_is_refused_leaves_no_trace_in_the_next(wire):
    script, context, fresh = Script(wire), Context(), Context()
    for each in (context, fresh):
        each.prepare(script.request())
    request = script.round("ok").request()
    with pytest.raises(RequestError):
        context.prepare(request | {"metadata": object()})
    assert context.prepare(request) == fresh.prepare(request)


@pytest.mark.parametrize("odd", ["", "\ud800", "x" * 70_000, 10**30], ids=["plain", "surrogate", "long", "number"])
def test_any_edit_of_a_long_history_is_found_where_it_is(odd):
    items = [{"role": "user", "content": [{"text": f"n{number}"}]} for number in range(100)]
    items[40]["extra"], seen = odd, LastItems()
    seen.replace(0, plain(items))
    assert [seen.shared(each) for each in (items, [*items, {}], items[:64], items[:33], [])] == [100, 100, 64, 33, 0]
    for place in reversed(range(100)):
        items[place]["content"][0]["text"] += "!"
        assert seen.shared(items) == place
        seen.replace(place, plain(items[place:]))
        assert seen.shared(items) == 100


def test_a_checkpoint_does_not_depend_on_the_order_of_a_processs_sets():
    program = """
from support.script import Script, noise
from clearhead import Context
names = [f"order_total_{letter}" for letter in "abcdefghijkl"]
script = Script("chat").round("\\n".join(f"{name} = 1\\n{noise(name, 6)}" for name in names), command="make report")
for number in range(30):
    script.round(noise(number, 25), command=f"cat p{number}.py")
    if number == 20:
        script.round("ok", tool="plot", arguments={"columns": " ".join(names * 4)})
print(Context(budget=6000).prepare(script.request()).request)
"""
    seeds = ({**os.environ, "PYTHONHASHSEED": seed} for seed in "12")
    first, second = (
        subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parents[1], env=each)
        for each in seeds
    )
    assert first == second and b"Checkpoint" in first


def test_nothing_that_was_read_of_a_conversation_outlives_its_context(wire):
    def readings():
        return sum(isinstance(each, ToolCall) and "outlives" in each.part.text for each in gc.get_objects())

    script, context = Script(wire), Context(budget=2000)
    for number in range(12):
        context.prepare(script.round(noise(number, 25), command=f"cat outlives{number}.py").request())
    assert readings()
    gc.disable()  # the proxy seldom collects, so the readings must be in no cycle
    try:
        del context
        assert not readings()
    finally:
        gc.enable()
