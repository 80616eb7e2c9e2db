"""Briefs by the conversation's own model, through the real SDKs and the strict upstream."""

import asyncio
import json
import threading
import urllib.request

import pytest
from support.clients import Agent, endpoint, sdk, through
from support.programs import eventually
from support.replies import streamed, whole
from support.script import extends, history_of, noise, text_of
from support.servers import proxy
from support.upstream import Raw, Reply, Upstream, call, prompt_tokens

import clearhead
from clearhead.journal.journal import open_store
from clearhead.prompts.briefs import ASKING

BUDGET = 8_000
SETTINGS = {"budget": BUDGET, "summariser": "same"}
NOTES = "## Found\n- The replica lags."


def is_brief(request):
    return ASKING in text_of({"messages": history_of(request)[-1:]})


def model(brief, steps=1000):
    made = iter(range(steps))

    def reply(request):
        if is_brief(request):
            return brief
        number = next(made, None)
        return "Done." if number is None else Reply(calls=[("bash", {"command": f"make {number}"})], thinking=True)

    return reply


def briefs(upstream):
    return [seen for seen in upstream.seen if "x-clearhead-purpose" in seen.headers]


def work(agent, until, lines=10):
    for _ in range(100):
        if until():
            return
        agent.ask()
        agent.answer(noise(len(agent.history), lines))
    raise AssertionError("it never happened")


def has_compacted(upstream):
    return any("[Checkpoint" in text_of(each) for each in upstream.requests[-1:])


def is_asked(store):
    step = store.newest()
    return bool(step) and bool(store.lineage(step, step.number - 1)[0][1][-1].asks)


def await_delivery(store, step):
    eventually(lambda: store.asides(step.conversation, [f"brief of {step.key}"]))


@pytest.mark.parametrize(("way", "stream"), [("wrap", False), ("wrap", True), ("proxy", False), ("proxy", True)])
def test_five_steps_pass_while_it_is_written_and_the_client_never_sees_it(wire, way, stream):
    gate, store = threading.Event(), open_store(None)
    with (
        Upstream(model(Reply(NOTES, gate=gate))) as upstream,
        through(way, wire, upstream, store, **SETTINGS) as client,
    ):
        agent = Agent(wire, client, stream)
        agent.headers = {"idempotency-key": "k"}
        work(agent, lambda: is_asked(store))
        asking, packet = store.newest(), next(each for each in reversed(upstream.requests) if not is_brief(each))
        eventually(lambda: any(map(is_brief, upstream.requests)))
        work(agent, lambda: store.newest().number == asking.number + 5, lines=1)
        gate.set()
        await_delivery(store, asking)
        work(agent, lambda: has_compacted(upstream))
    (seen,), (request,) = briefs(upstream), filter(is_brief, upstream.requests)
    key, first = (
        "input" if wire == "responses" else "messages",
        next(each for each in upstream.seen if each.method == "POST"),
    )
    assert request == packet | {key: [*packet[key], request[key][-1]]} and extends(request, packet)
    assert (seen.target, seen.headers["x-clearhead-purpose"]) == (first.target, "brief")
    assert all(seen.headers.get(name) == first.headers.get(name) for name in ("authorization", "x-api-key"))
    assert seen.headers["idempotency-key"] != "k"
    assert "|- The replica lags." in text_of(upstream.requests[-1]) and "replica" not in json.dumps(agent.history)
    assert upstream.refusals == [] and max(map(prompt_tokens, upstream.requests)) <= BUDGET


FAILURES = {
    "answered 429": Raw(429, {"error": {"message": "slow down"}}, {"retry-after": "0"}),
    "answered 500": Raw(500, {"error": {"message": "oops"}}),
    "no reply came": Reply(NOTES, gate=threading.Event()),
    "no reply came (": Reply(NOTES, breaks=True),
    "blank": Reply(" "),
    "cut off": Reply(NOTES, cut=True),
    "called a tool": call("bash", command="rm -rf build"),
}


@pytest.mark.parametrize(("way", "wire"), [("wrap", "anthropic"), ("proxy", "chat"), ("wrap", "responses")])
@pytest.mark.parametrize("cause", FAILURES)
def test_a_failure_is_logged_and_not_retried_and_the_steps_go_on(way, wire, cause, caplog):
    store, settings = open_store(None), {"budget": 4_000, "summariser": {"same": True, "timeout": 0.5}}
    with Upstream(model(FAILURES[cause])) as upstream, through(way, wire, upstream, store, **settings) as client:
        work(agent := Agent(wire, client, stream=True), lambda: is_asked(store))
        await_delivery(store, store.newest())
        work(agent, lambda: has_compacted(upstream))
    assert len(briefs(upstream)) == 1 and "Your own notes" not in text_of(upstream.requests[-1])
    assert cause in caplog.text and "rm -rf" not in json.dumps(agent.history) and upstream.refusals == []


def test_a_stream_may_end_without_a_blank_line():
    *events, last = streamed("responses", whole("responses", Reply(NOTES), {"model": "m"}, "brief", 1), {})
    store, brief = open_store(None), Raw(200, [*events, last.rstrip()])
    with Upstream(model(brief)) as upstream, through("wrap", "responses", upstream, store, **SETTINGS) as client:
        work(agent := Agent("responses", client, stream=True), lambda: is_asked(store))
        await_delivery(store, store.newest())
        work(agent, lambda: has_compacted(upstream))
    assert "|- The replica lags." in text_of(upstream.requests[-1])


def test_an_async_client_writes_it_in_a_task(wire):
    async def main(upstream, store):
        async with sdk(wire, upstream.url, asynchronous=True) as plain:
            agent = Agent(wire, clearhead.wrap(plain, store=store, **SETTINGS))
            while not has_compacted(upstream):
                agent.take(await endpoint(wire, agent.client).create(**agent.request()))
                agent.answer(noise(len(agent.history), 10))
                if is_asked(store):
                    await asyncio.to_thread(await_delivery, store, store.newest())

    with Upstream(model(NOTES)) as upstream:
        asyncio.run(main(upstream, open_store(None)))
    assert "|- The replica lags." in text_of(upstream.requests[-1]) and len(briefs(upstream)) == 1


def test_it_is_in_the_proxys_headers_and_metrics_and_its_key_is_never_stored(tmp_path):
    store, headers = open_store("j.db"), []
    with Upstream(model(NOTES)) as upstream, proxy(upstream.url, store, settings=SETTINGS) as url:
        with sdk("chat", url, key="dummy-okapi") as client:
            agent = Agent("chat", client)
            while not has_compacted(upstream):
                raw = client.chat.completions.with_raw_response.create(**agent.request())
                agent.take(raw.parse())
                agent.answer(noise(len(agent.history), 10))
                headers.append(raw.headers)
                if "x-clearhead-brief" in raw.headers:
                    await_delivery(store, store.newest())
        with urllib.request.urlopen(f"{url}/metrics") as page:
            metrics = page.read().decode()
    (used,) = [int(each["x-clearhead-brief-tokens"]) for each in headers if "x-clearhead-brief-tokens" in each]
    assert used == prompt_tokens(next(filter(is_brief, upstream.requests))) + 7
    assert 'briefs_total{outcome="written"} 1' in metrics and 'brief_tokens_total{kind="output"} 7' in metrics
    assert not any(b"okapi" in each.read_bytes() for each in tmp_path.glob("j.db*"))


def test_observing_makes_no_call_and_counts_an_estimate():
    def saved(summariser):
        settings, total = {"budget": BUDGET, "summariser": summariser}, 0
        with (
            Upstream(model(NOTES)) as upstream,
            proxy(upstream.url, observe=True, settings=settings) as url,
            sdk("chat", url) as client,
        ):
            agent = Agent("chat", client)
            for _ in range(45):
                raw = client.chat.completions.with_raw_response.create(**agent.request())
                agent.take(raw.parse())
                agent.answer(noise(len(agent.history), 10))
                total += int(raw.headers["x-clearhead-would-save-tokens"])
        assert not briefs(upstream)
        return total

    assert 0.75 * BUDGET < saved("none") - saved("same") < 2.2 * BUDGET


def test_our_agent_asks_its_own_endpoint_and_puts_it_on_the_bill(wire):
    def bash(command: str) -> str:
        """Run a command."""
        return noise(command, 10)

    def watch(progress):
        return progress.written and progress.written.result()

    with Upstream(model(NOTES, steps=55)) as upstream:
        agent = clearhead.Agent(
            "gpt-5", f"{upstream.url}/v1", api_key="dummy", wire=wire, tools=[bash], watch=watch, **SETTINGS
        )
        result = agent.run("Mend the totals.")
    assert result.text == "Done." and "|- The replica lags." in text_of(upstream.requests[-1])
    assert briefs(upstream) and upstream.refusals == [] and result.usage.calls == len(upstream.requests)
    assert result.usage.input_tokens == sum(map(prompt_tokens, upstream.requests))
