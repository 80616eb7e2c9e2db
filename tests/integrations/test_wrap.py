"""`wrap` under the real SDKs."""

import asyncio
import gc
import json
import pickle
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import httpx2
import openai
import pydantic
import pytest
from support.clients import Agent, endpoint, final_of, sdk, strict
from support.script import extends, noise, results_of, text_of
from support.upstream import Raw, Reply, Upstream, call

from clearhead import BudgetError, SettingsError
from clearhead.integrations.wrap import wrap
from clearhead.journal.journal import open_store
from clearhead.relay import pool

RECALL = call("context_recall", query="depot")


class City(pydantic.BaseModel):
    name: str


def test_the_wrapped_client_is_the_sdks_and_the_original_is_left_alone(wire):
    with Upstream(lambda _: "Done.") as upstream, sdk(wire, upstream.url) as client:
        wrapped = wrap(wrap(client, budget=9_000), budget=8_000).with_options(timeout=5)
        replies = [Agent(wire, each).ask() for each in (wrapped, client)]
        assert type(wrapped) is type(client) and type(replies[0]) is type(replies[1])
        assert replies[0]._request_id.startswith("req_")
    assert [json.dumps(each["tools"]).count('"context_recall"') for each in upstream.requests] == [1, 0]
    assert wrapped.is_closed()


@pytest.mark.parametrize("stream", [False, True])
def test_an_async_client_hides_rounds_too(wire, stream):
    async def run(upstream):
        async with wrap(sdk(wire, upstream.url, asynchronous=True)) as client:
            agent, api = Agent(wire, None), endpoint(wire, client)
            agent.extra["tools"] = strict(agent.request()["tools"])
            for _ in range(2):
                if stream:
                    async with api.stream(**agent.request()) as events:
                        agent.take(await final_of(wire, events))
                else:
                    agent.take(await api.create(**agent.request()))
                agent.answer("ok")
            return agent.text

    with Upstream([RECALL, call("bash"), "Done."]) as upstream:
        assert asyncio.run(run(upstream)) == "Done."
    assert len(results_of(upstream.requests[-1])) == 2


def test_parse_gets_the_document_without_the_words_of_a_hidden_round(wire):
    script = [Reply("Let me look.", RECALL.calls), '{"name": "Zanzibar"}']
    with Upstream(script) as upstream, wrap(sdk(wire, upstream.url)) as client:
        request = Agent(wire, None).request()
        request["tools"] = strict(request["tools"])
        key = {"chat": "response_format", "responses": "text_format", "anthropic": "output_format"}[wire]
        reply = endpoint(wire, client).parse(**request, **{key: City})
    parsed = reply.choices[0].message.parsed if wire == "chat" else None
    assert (parsed or (reply.output_parsed if wire == "responses" else reply.parsed_output)) == City(name="Zanzibar")


def test_a_raw_response_tells_of_the_packet(wire):
    with Upstream(["Done."]) as upstream, wrap(sdk(wire, upstream.url), tenant="shop", id="a") as client:
        headers = endpoint(wire, client).with_raw_response.create(**Agent(wire, None).request()).headers
    assert [headers[f"x-clearhead-{name}"] for name in ("conversation", "step", "verdict")] == ["shop:a", "1", "go"]


@pytest.mark.parametrize(("wire", "library"), [("chat", httpx), ("chat", httpx2), ("anthropic", httpx2)])
def test_the_users_http_client_and_retries_still_apply(wire, library):
    statuses = []
    http = library.Client(headers={"x-team": "a"}, event_hooks={"response": [lambda r: statuses.append(r.status_code)]})
    script = [Raw(503, {"error": {"message": "busy"}}, {"retry-after-ms": "1"}), RECALL, "Done."]
    with Upstream(script) as upstream, wrap(sdk(wire, upstream.url, http_client=http, max_retries=1)) as client:
        Agent(wire, client).ask()
    assert statuses == [503, 200, 200]
    assert {seen.headers["x-team"] for seen in upstream.seen} == {"a"}


def test_our_error_reaches_the_caller_once_and_as_it_is(wire, monkeypatch):
    taken, take = [], pool.Pool.take
    monkeypatch.setattr(pool.Pool, "take", lambda *arguments: taken.append(1) or take(*arguments))
    with Upstream() as upstream, wrap(sdk(wire, upstream.url, max_retries=3), budget=500) as client:
        agent = Agent(wire, client, system=noise(1, 200))
        with pytest.raises(BudgetError, match="system prompt") as caught:
            agent.ask()
    assert (taken, upstream.seen) == ([1], [])
    assert type(pickle.loads(pickle.dumps(caught.value))) is BudgetError


def test_a_broken_connection_is_the_sdks_own_error(wire):
    with Upstream([Reply("Half of it", breaks=True)]) as upstream, wrap(sdk(wire, upstream.url)) as client:
        agent = Agent(wire, client, stream=True)
        with pytest.raises((openai.APIConnectionError, anthropic.APIConnectionError)):
            agent.ask()


def test_closing_a_stream_cancels_the_upstream_call():
    with (
        Upstream([Reply("A long story", gate=threading.Event())]) as upstream,
        wrap(sdk("chat", upstream.url)) as client,
    ):
        with client.chat.completions.create(**Agent("chat", None).request(), stream=True) as stream:
            assert next(chunk for chunk in stream if chunk.choices[0].delta.content)
        assert upstream.hung_up.wait(10)


def test_other_endpoints_pass_through_without_our_headers():
    with Upstream(pages={"/v1/models": {"data": [{"id": "m"}]}}) as upstream, wrap(sdk("chat", upstream.url)) as client:
        assert [model.id for model in client.models.list(extra_headers={"x-clearhead-namespace": "a"})] == ["m"]
    assert "x-clearhead-namespace" not in upstream.seen[0].headers


def test_one_client_serves_many_customers_at_once_with_few_desks(monkeypatch):
    def model(request):
        return call("context_recall", query="order") if text_of(request).endswith("Which?") else "Noted."

    def customer(number):
        agent = Agent("chat", client, task="Hi")
        agent.headers = {"x-clearhead-conversation": f"c{number}", "x-clearhead-namespace": f"n{number}"}
        for words in (f"My order is ORD-{number:03}.", "Which?", "Thanks."):
            agent.user(words).ask()

    monkeypatch.setattr(pool, "MOST_CONVERSATIONS", 3)
    store = open_store(None)
    with Upstream(model) as upstream, wrap(sdk("chat", upstream.url), store=store, tenant="shop") as client:
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(customer, range(16)))
        assert len(client._client.route.pool) == 3
    assert {step.conversation for step in store.conversations()} == {f"shop:c{number}" for number in range(16)}
    for number in range(16):
        own = [request for request in upstream.requests if f"ORD-{number:03}" in text_of(request)]
        assert len(own) == 4 and all(map(extends, own[1:], own))
    assert not [name for seen in upstream.seen for name in seen.headers if "clearhead" in name]


def test_without_a_store_the_journal_is_a_private_file_that_goes_with_the_client(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with sdk("chat", "http://127.0.0.1:1") as client:
        wrapped = wrap(client)
        assert [folder.stat().st_mode & 0o777 for folder in tmp_path.glob("clearhead-*")] == [0o700]
        del wrapped
        gc.collect()
    assert list(tmp_path.glob("clearhead-*")) == []


def test_what_cannot_be_wrapped_is_refused_at_once():
    with pytest.raises(SettingsError, match="takes a client"):
        wrap(openai.OpenAI)
    with sdk("chat", "http://127.0.0.1:1") as client, pytest.raises(SettingsError, match="did you mean budget"):
        wrap(client, budgte=1)
