"""A client that sends only its last turns is one conversation."""

import json

import pytest
from support.clients import Agent, through
from support.script import Script, extends, history_of, noise, results_of, text_of
from support.upstream import Reply, Upstream, call
from support.validators import validate

from clearhead import Context
from clearhead.journal.events import Arrival
from clearhead.journal.journal import open_store

KEPT, TURNS, BUDGET = 10, 26, 3_000


def drop_oldest(script, pinned=0):
    """It keeps the last `KEPT` of the user's turns, after its first `pinned` messages."""
    asked = [at for at, each in enumerate(script.history) if each.get("role") == "user" and "Turn" in str(each)[:50]]
    script.history[pinned:] = script.history[max(asked[-KEPT:][0], pinned) :]
    return script


def turn(number, lines=32):
    return f"Turn {number}: {noise(number, lines)}"


def rewrites(requests):
    return list(map(extends, requests[1:], requests)).count(False)


def arrivals(store):
    steps = [step for last in store.conversations() for step in store.steps(last.conversation)]
    return sum(isinstance(each, Arrival) for step in steps for each in store.lineage(step, step.number - 1)[0][1])


@pytest.mark.parametrize("pinned", [0, 1])
@pytest.mark.parametrize("id", [None, "chat"])
def test_it_compacts_about_as_seldom_as_one_that_sends_everything_also_across_restarts(wire, id, pinned):
    def run(slides, restarts):
        store, script, sent = open_store(None), Script(wire, turn(0)), []
        context = Context(id=id, store=store, budget=BUDGET)
        for number in range(1, TURNS):
            context = Context(id=id, store=store, budget=BUDGET) if restarts else context
            sent.append(context.prepare((drop_oldest(script, pinned) if slides else script).request()).request)
            validate(wire, sent[-1])
            script.say(f"Reply {number}.").user(turn(number))
        return store, sent

    (store, sent), (_, whole) = run(True, False), run(False, False)
    assert len(store.conversations()) == 1 and arrivals(store) < 2 * (TURNS + 2 * KEPT)
    assert 0 < rewrites(sent) <= rewrites(whole) + 2
    assert run(True, True)[1] == sent


@pytest.mark.parametrize(("way", "restarts"), [("wrap", True), ("proxy", False)])
def test_it_keeps_its_hidden_rounds_and_its_thinking(wire, way, restarts):
    def model(request):
        is_asked = "Turn" in json.dumps(history_of(request)[-1])[:80]
        hides = is_asked and len(upstream.requests) % 3 == 0
        return Reply("" if hides else "Noted.", call("context_recall", ref="e999").calls * hides, thinking=True)

    store, agent = open_store(None), Agent(wire, None, task=turn(0))
    with Upstream(model) as upstream, through(way, wire, upstream, store, budget=BUDGET + 1_500) as lasting:
        for number in range(1, TURNS):
            with through("wrap", wire, upstream, store, budget=BUDGET + 1_500) as fresh:
                agent.client, first = fresh if restarts else lasting, len(upstream.requests)
                drop_oldest(agent).ask()
            agent.user(turn(number, 34))
            if number == KEPT + 2:
                settled = first
    later = upstream.requests[settled:]
    assert upstream.refusals == [] and len(store.conversations()) == 1
    assert rewrites(later) <= (TURNS - KEPT) // 3 and max(map(len, map(results_of, later))) > 1


def test_turns_that_fit_the_budget_are_sent_as_they_came(wire):
    store, script = open_store(None), Script(wire, turn(0, 1))
    for number in range(1, TURNS):
        request = drop_oldest(script).request()
        assert Context(store=store).prepare(request).request == request
        script.say(f"Reply {number}.").user(turn(number, 1))
    assert len(store.conversations()) == 1


def test_removing_the_first_turn_once_is_a_redaction_also_for_the_rounds_that_quote_it(wire):
    script = [call("context_recall", query="hunter2"), "Noted.", call("context_recall", query="parcel")]
    with Upstream([*script, *["Noted."] * 9]) as upstream, through("wrap", wire, upstream, budget=BUDGET) as client:
        agent = Agent(wire, client, task="The parcel is hunter2. Never forget it.")
        for number in range(7):
            agent.ask()
            agent.user(turn(number, 40))
        assert "hunter2" in text_of(upstream.requests[-1])
        del agent.history[:2]
        agent.ask()
    assert "hunter2" not in text_of(upstream.requests[-1])


@pytest.mark.parametrize("other", ["runs after it", "runs beside it", "has another prompt", "starts in the middle"])
def test_a_user_with_the_very_same_last_turns_gets_none_of_those_that_another_has_dropped(wire, other):
    def requests(secret, system="Be kind."):
        script = Script(wire, "Turn 0: Hi", system)
        for number in range(1, TURNS):
            yield drop_oldest(script).request()
            script.say("Noted.").user(f"Turn 3: Always bill {secret}." if number == 3 else turn(number))

    ana = [("ana", each) for each in requests("CARD-4111")]
    ben = [("ben", each) for each in requests("CARD-5500", "It is Ben." if "prompt" in other else "Be kind.")]
    order = {"runs after it": ana + ben, "runs beside it": [each for pair in zip(ana, ben) for each in pair]}  # noqa: B905
    order |= {"has another prompt": [*ana, ben[-1]], "starts in the middle": ana + ben[KEPT + 4 :]}
    store, last = open_store(None), {}
    for name, request in order[other]:
        context = Context(store=store, budget=BUDGET)
        last[name] = text_of(context.prepare(request).request) + context.answer("context_recall", {"query": "bill"})
        assert {"ana": "5500", "ben": "4111"}[name] not in last[name]
    assert "4111" in last["ana"] or other == "runs beside it"
