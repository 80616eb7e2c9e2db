"""Any replica serves any step."""

import contextlib
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.clients import WIRES, Agent, sdk
from support.programs import eventually, serve
from support.script import extends, noise, results_of
from support.upstream import Reply, Upstream

pytestmark = pytest.mark.external

STEPS, FATAL_STEP = 12, 7
RECALL = ("context_recall", {"query": "zanzibar"})
BASH = ("bash", {"command": "make"})
LOG = f"{noise(1, 400)}\nthe depot is in zanzibar\n{noise(2, 400)}"


def replies(step):
    """Some steps have a hidden round, and some a hidden call beside the client's."""
    hidden = [Reply("Let me look.", [RECALL], thinking=True)] * (step % 3 == 1)
    return [*hidden, Reply(f"Step {step} goes on.", [BASH, *[RECALL] * (step % 4 == 2)], thinking=True)]


def start(stack, upstream, store):
    replica = stack.enter_context(serve(upstream.url, "--store", store, "--budget", 4000))
    replica.clients = {wire: stack.enter_context(sdk(wire, replica.url)) for wire in WIRES}
    return replica


def kill_in_mid_stream(replica, agents, upstream):
    """Each client's stream has had the text of a hidden round, and the upstream is part of the way through the next."""
    never, asking = threading.Event(), []
    with ThreadPoolExecutor(len(agents)) as pool:
        try:
            for agent in agents:
                upstream.model += [*replies(FATAL_STEP)[:-1], Reply("Doomed words.", [BASH], gate=never)]
                agent.client = replica.clients[agent.wire]
                asking.append(pool.submit(agent.ask))
                eventually(lambda: not upstream.model)
        finally:
            replica.kill()
    assert replica.wait() == -signal.SIGKILL
    assert all("incomplete chunked read" in f"{each.exception()} {each.exception().__cause__}" for each in asking)


def run(store, count):
    """A conversation in each format. Returns what the upstream got, what of that was lost, and the histories."""
    agents, lost = [Agent(wire, None, stream=True, task=f"Find the depot over {wire}.") for wire in WIRES], slice(0)
    with Upstream() as upstream, contextlib.ExitStack() as stack:
        replicas = [start(stack, upstream, store) for _ in range(count)]
        for step in range(STEPS):
            if count > 1 and step == FATAL_STEP:
                first = len(upstream.requests)
                kill_in_mid_stream(replicas.pop(step % count), agents, upstream)
                lost = slice(first, len(upstream.requests))
            elif count > 1 and step == FATAL_STEP + 2:
                replicas.append(start(stack, upstream, store))
            for agent in agents:
                upstream.model += replies(step)
                agent.client = replicas[step % len(replicas)].clients[agent.wire]
                agent.ask()
                agent.answer(noise(step, 45) if step else LOG)
    assert (upstream.refusals, upstream.model) == ([], [])
    posted = [(seen.target, seen.body) for seen in upstream.seen if seen.method == "POST"]
    return posted, lost, [agent.history for agent in agents]


def test_two_replicas_in_turn_and_a_sigkill_in_mid_stream_send_the_bytes_that_one_replica_sends(postgres):
    with postgres.database() as first, postgres.database() as second:
        expected, _, histories = run(first, 1)
        sent, lost, after_the_kill = run(second, 2)
    assert len(sent[lost]) == 2 * len(WIRES)
    assert sent[lost] == expected[lost]
    assert sent[: lost.start] + sent[lost.stop :] == expected
    assert after_the_kill == histories

    for path in {target for target, _ in expected}:
        bodies = [(number, json.loads(body)) for number, (target, body) in enumerate(expected) if target == path]
        rewritten = [at for (at, new), (_, old) in zip(bodies[1:], bodies, strict=False) if not extends(new, old)]
        assert rewritten[0] < lost.start < rewritten[-1], "there are compactions on both sides of the kill"
        assert any("the depot is in zanzibar" in text for text in results_of(bodies[-1][1]).values())
