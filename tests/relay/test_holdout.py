"""The holdout, the bypass and observing, through the real SDKs and the strict upstream."""

import asyncio
import functools
import itertools
import json
import threading
import time
import urllib.error
import urllib.request
from contextlib import closing

import openai
import pytest
from support.clients import Agent, endpoint, sdk, through
from support.programs import eventually
from support.script import Script, history_of, noise, text_of
from support.servers import proxy
from support.upstream import Raw, Reply, Upstream, call, prompt_tokens

import clearhead
from clearhead import prices
from clearhead.errors import RequestError, SettingsError, StoreError
from clearhead.journal import retention
from clearhead.journal.journal import open_store
from clearhead.journal.memory import MemoryStore
from clearhead.prompts.briefs import ASKING
from clearhead.proxy.access import Access
from clearhead.relay.holdout import is_held_out
from clearhead.report import holdout

ID, ARM = "x-clearhead-conversation", "x-clearhead-arm"
HELD, MANAGED = 0.999999, 0.000001
"""Shares that give a known arm, and still a chance of the other."""
OUTPUT = 7


def working(request):
    return call("bash", command=f"make {len(history_of(request))}")


def ask(client, headers=(), messages="Hi", **fields):
    """Return the raw response to a chat request."""
    messages = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    create = client.chat.completions.with_raw_response.create
    return create(model="gpt-5", messages=messages, extra_headers=dict(headers), **fields)


def post(url, body, key="dummy", **headers):
    """Return the status of the response to an outcome."""
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    request = urllib.request.Request(f"{url}/clearhead/outcome", data, {"authorization": f"Bearer {key}", **headers})
    try:
        with urllib.request.urlopen(request) as response:
            return response.status
    except urllib.error.HTTPError as error:
        with error:
            return error.status


def cases(store):
    return holdout.read(store)[0]


def bill(upstream, model="gpt-5"):
    """What the upstream has reported, by its own records."""
    usages = (prices.Usage(0, prompt_tokens(each), OUTPUT) for each in upstream.requests)
    return pytest.approx(sum(prices.cost(model, each, is_written=False) for each in usages))


@pytest.fixture
def upstream():
    with Upstream(lambda request: "Fine.") as running:
        yield running


@pytest.fixture
def client(upstream):
    with sdk("chat", upstream.url) as opened:
        yield opened


def test_the_share_is_kept_and_raising_it_moves_conversations_one_way():
    names = [f"acme:ticket-{number}" for number in range(20_000)]
    tenth, third = ({name for name in names if is_held_out(name, share)} for share in (0.1, 0.3))
    assert abs(len(tenth) - 2_000) < 130 and abs(len(third) - 6_000) < 200 and tenth < third
    assert not any(is_held_out(name, 0) for name in names) and all(is_held_out(name, 1) for name in names)
    assert [number for number in range(30) if names[number] in tenth] == [0, 16, 26]  # an upgrade must not redraw


@pytest.mark.also_in("gemini")
@pytest.mark.parametrize(("way", "stream"), [("wrap", False), ("proxy", True)])
def test_a_held_out_conversation_is_sent_as_without_us_and_metered(wire, way, stream):
    store, bodies = MemoryStore(), []
    for is_direct in (True, False):
        with (
            Upstream(working) as upstream,
            sdk(wire, upstream.url)
            if is_direct
            else through(way, wire, upstream, store, holdout=HELD, budget=2_000) as client,
        ):
            agent = Agent(wire, client, stream)
            for number in range(3):
                agent.ask()
                agent.answer(noise(number, 150))
            bodies.append([seen.body for seen in upstream.seen if seen.method == "POST"])
    assert bodies[0] == bodies[1] and prompt_tokens(upstream.requests[-1]) > 2_000
    [case] = cases(store)
    assert (case.arm, case.steps, case.calls_without_usage) == ("holdout", 3, 0)
    assert case.dollars == bill(upstream, agent.model)
    assert store.conversations() == []


def test_a_stream_that_did_not_ask_for_usage_is_metered_and_shows_none(upstream, client):
    store = MemoryStore()
    plain = list(ask(client, stream=True).parse())
    held = list(ask(clearhead.wrap(client, store=store, holdout=HELD), stream=True).parse())
    assert [each.choices for each in held] == [each.choices for each in plain] and not any(each.usage for each in held)
    del upstream.requests[0]
    assert cases(store)[0].dollars == bill(upstream)


def test_a_server_that_refuses_the_request_for_usage_still_answers_and_the_gap_is_counted():
    refusal, store = Raw(400, {"error": {"message": "unknown field stream_options"}}), MemoryStore()
    with Upstream([refusal, "Fine."]) as upstream, through("wrap", "chat", upstream, store, holdout=HELD) as client:
        chunks = list(ask(client, stream=True).parse())
    assert "".join(each.choices[0].delta.content or "" for each in chunks) == "Fine."
    assert [(each.steps, each.calls, each.calls_without_usage) for each in cases(store)] == [(1, 1, 1)]


@pytest.mark.parametrize("share", [HELD, MANAGED])
def test_an_error_is_no_step_and_a_stream_that_is_dropped_is_a_call_without_usage(share):
    store, replies = MemoryStore(), [Raw(429, {"error": {"message": "slow"}}), Reply("Well.", gate=threading.Event())]
    with Upstream(replies) as upstream, through("proxy", "chat", upstream, store, holdout=share) as client:
        with pytest.raises(openai.RateLimitError):
            ask(client)
        assert cases(store)[0].calls == 0
        with ask(client, stream=True).parse() as stream:
            next(iter(stream))
        eventually(lambda: cases(store)[0].calls)
    assert [(each.steps, each.calls, each.calls_without_usage) for each in cases(store)] == [(0, 1, 1)]


def test_hidden_rounds_and_briefs_are_on_clearheads_bill():
    store, numbers = MemoryStore(), itertools.count()

    def model(request):
        if ASKING in text_of({"messages": history_of(request)[-1:]}):
            return "## Found\n- The replica lags."
        return call("context_recall", query="totals") if next(numbers) == 1 else working(request)

    settings = {"holdout": MANAGED, "budget": 8_000, "summariser": "same", "id": "a"}
    with Upstream(model) as upstream, through("wrap", "chat", upstream, store, **settings) as client:
        agent, steps = Agent("chat", client), 0
        while not any("[Checkpoint" in text_of(each) for each in upstream.requests[-1:]):
            agent.ask()
            agent.answer(noise(steps := steps + 1, 20))
        briefs = sum("x-clearhead-purpose" in seen.headers for seen in upstream.seen)
        eventually(lambda: cases(store)[0].calls == len(upstream.requests))
    [case] = cases(store)
    assert briefs and (case.arm, case.steps, case.calls) == ("clearhead", steps, steps + 1 + briefs)
    assert case.dollars == bill(upstream)


def test_a_separate_summariser_is_on_clearheads_bill_at_its_own_price():
    store, script = MemoryStore(), Script("chat")
    with Upstream(lambda _: "Fine.") as upstream, Upstream(lambda _: "The replica lags.") as writer:
        summariser = {"url": f"{writer.url}/v1", "model": "gpt-4o-mini"}
        settings = {"holdout": MANAGED, "budget": 3_000, "policy": "summary", "summariser": summariser}
        with through("wrap", "chat", upstream, store, **settings) as client:
            while not writer.requests:
                client.chat.completions.create(**script.round(noise(script.calls, 20)).request())
    assert cases(store)[0].dollars - bill(writer, "gpt-4o-mini").expected == bill(upstream, "gpt-4o")


def test_replicas_agree_and_no_conversation_changes_arm_when_the_share_does(client, store):
    def arms(store, share, ids):
        wrapped = clearhead.wrap(client, store=store, holdout=share)
        return [ask(wrapped, {ID: id}).headers[ARM] for id in ids]

    first = arms(store, 0.5, "abcdef")
    assert set(first) == {"clearhead", "holdout"} and arms(MemoryStore(), 0.5, "abcdef") == first
    assert arms(store, 1, "abcdefg") == [*first, "holdout"]
    assert arms(store, 0, "abcdefgh") == [*first, "holdout", "clearhead"]
    assert holdout.read(store)[1] == {"unassigned": 2}


def test_a_conversation_under_way_stays_managed_and_keeps_its_steps(client):
    store = MemoryStore()
    ask(clearhead.wrap(client, store=store, id="a"))
    before = store.conversations()
    assert ask(clearhead.wrap(client, store=store, id="a", holdout=HELD)).headers[ARM] == "clearhead"
    assert store.conversations() == before
    assert holdout.read(store) == ([], {"unassigned": 1})


@pytest.mark.parametrize("shares", [(HELD, MANAGED), (MANAGED, HELD)])
@pytest.mark.parametrize(
    "family",
    [
        [{ID: "a"}, {ID: "a/sub-1"}, {ID: "b", "x-clearhead-parent": "a"}, {ID: "c", "x-clearhead-parent": "b"}],
        [{"x-claude-code-session-id": "a"}, {"x-claude-code-session-id": "a", "x-claude-code-agent-id": "1"}],
        [{"thread-id": "a"}, {"thread-id": "b", "x-codex-parent-thread-id": "a"}],
        [{"x-session-id": "a"}, {"x-session-id": "b", "x-parent-session-id": "a"}],
    ],
)
def test_subagents_share_their_parents_arm_and_bill(upstream, client, family, shares):
    store = MemoryStore()
    first, later = (clearhead.wrap(client, store=store, holdout=share, tenant="t") for share in shares)
    responses = [ask(first, family[0]), *(ask(later, headers) for headers in family[1:])]
    assert len({each.headers[ARM] for each in responses}) == 1
    assert [(each.steps, each.dollars) for each in cases(store)] == [(len(family), bill(upstream))]


@pytest.mark.parametrize("shares", [(HELD, MANAGED), (MANAGED, HELD)])
@pytest.mark.parametrize("history", ["sliding", "with the provider"])
def test_a_conversation_without_an_id_keeps_its_arm_and_name_when_its_opening_is_gone(history, shares):
    store, messages, previous, seen = MemoryStore(), [], {}, set()
    with Upstream([f"Answer {number}." for number in range(6)]) as upstream, sdk("chat", upstream.url) as client:
        for number in range(6):
            wrapped = clearhead.wrap(client, store=store, holdout=shares[number > 0])
            if history == "sliding":
                messages = [*messages[-4:], {"role": "user", "content": f"Question {number}?"}]
                raw = ask(wrapped, messages=messages)
                messages.append({"role": "assistant", "content": raw.parse().choices[0].message.content})
            else:
                raw = wrapped.responses.with_raw_response.create(model="gpt-5", input=f"Step {number}?", **previous)
                previous = {"previous_response_id": raw.parse().id}
            seen.add((raw.headers[ID], raw.headers[ARM]))
    [(name, _)] = seen
    clearhead.record_outcome(name, True, store=store)
    assert [(each.steps, each.success) for each in cases(store)] == [(6, True)]


def test_a_history_that_the_provider_holds_and_we_cannot_follow_is_never_held_out(client):
    wrapped = clearhead.wrap(client, store=MemoryStore(), holdout=HELD)
    create = functools.partial(wrapped.responses.with_raw_response.create, model="gpt-5", conversation="conv_1")
    assert [create(input=text).headers[ARM] for text in ("One?", "Two?")] == ["clearhead"] * 2
    assert create(input="One?", extra_headers={ID: "a"}).headers[ARM] == "holdout"


def test_conversations_that_open_alike_without_ids_are_left_out_and_still_expire(client):
    store = MemoryStore()
    wrapped = clearhead.wrap(client, store=store, holdout=HELD)
    name = ask(wrapped).headers[ID]
    ask(wrapped)
    later = time.time()
    ask(wrapped)
    clearhead.record_outcome(name, True, store=store)
    assert holdout.read(store) == ([], {"shared": 1})
    assert retention.prune(store, later) == 1 and name not in store.last_written()


def test_an_outage_of_the_store_changes_no_arm_and_loses_no_usage(upstream, client, monkeypatch):
    def fail(*_, **__):
        raise StoreError("it is down")

    store = MemoryStore()
    ask(clearhead.wrap(client, store=store, holdout=HELD, id="a"))
    wrapped = clearhead.wrap(client, store=store, holdout=MANAGED, id="a")
    ask(wrapped)
    with monkeypatch.context() as outage:
        for method in ("asides", "set_aside", "find"):
            outage.setattr(store, method, fail)
        assert ask(wrapped).headers[ARM] == "holdout"
    eventually(lambda: ask(wrapped) and cases(store)[0].steps == len(upstream.requests))


def test_an_outcome_is_taken_over_http_only_for_the_callers_own_tenant(upstream):
    store = MemoryStore()
    with proxy(upstream.url, store, settings={"holdout": 0.5}) as url, sdk("chat", url) as client:
        named, unnamed = ask(client, {ID: "ticket-1"}).headers[ID], ask(client).headers[ID]
        id = named.partition(":")[2]
        assert [post(url, {"conversation": each, "success": True}, "other") for each in (id, named, unnamed)] == [
            404
        ] * 3
        assert [each.success for each in cases(store)] == [None, None]
        assert [post(url, {"conversation": each, "success": True}) for each in (id, named, unnamed)] == [200] * 3
        assert post(url, {"conversation": id, "success": False}) == 200
        bad = [b"", b"\xff", b"[]", {"conversation": id}, {"conversation": id, "success": "no"}]
        assert {post(url, each) for each in [*bad, {"conversation": "", "success": True}]} == {400}
    assert sorted(each.success for each in cases(store)) == [False, True]
    assert not any("outcome" in seen.target for seen in upstream.seen)


def test_an_outcome_needs_the_access_token_and_takes_a_name_as_the_header_gave_it(upstream):
    access, headers = Access("secret", tenant_header="x-team"), {"x-clearhead-token": "secret", "x-team": "a@b.c"}
    with proxy(upstream.url, settings={"holdout": 0.5}, access=access) as url, sdk("chat", url) as client:
        body = {"conversation": ask(client, headers | {ID: "50% off"}).headers[ID], "success": True}
        assert post(url, body, **{"x-team": "a@b.c"}) == 401
        assert post(url, body, **headers | {"x-team": "other"}) == 404
        assert post(url, body, **headers) == 200


def test_an_outcome_in_python_never_guesses_between_tenants(upstream, client):
    store = MemoryStore()
    wrapped = clearhead.wrap(client, store=store, holdout=0.5)
    for headers in ({ID: "a"}, {ID: "a/sub-1"}, {ID: "b", "x-clearhead-tenant": "acme"}):
        name = ask(wrapped, headers).headers[ID]
    own = clearhead.record_outcome("a", True, store=store)
    assert own.startswith("key-") and clearhead.record_outcome("b", False, tenant="acme", store=store) == "acme:b"
    for conversation, tenant in (("b", None), ("a", "acme"), (name, "other"), ("c", None)):
        with pytest.raises(RequestError, match="has no conversation"):
            clearhead.record_outcome(conversation, True, tenant=tenant, store=store)
    with pytest.raises(RequestError, match="is a subagent"):
        clearhead.record_outcome(f"{own}/sub-1", True, store=store)
    with pytest.raises(RequestError, match="true or false"):
        clearhead.record_outcome("a", "failed", store=store)
    ask(wrapped.with_options(api_key="second"), {ID: "a"})
    with pytest.raises(StoreError, match="several API keys"):
        clearhead.record_outcome("a", True, store=store)


@pytest.mark.parametrize("share", [HELD, MANAGED])
@pytest.mark.parametrize("what", [{"conversation": "a"}, {"namespace": "ann"}, {}, "retention"])
def test_forget_and_retention_erase_all_of_it(client, share, what):
    store = MemoryStore()
    wrapped = clearhead.wrap(client, store=store, holdout=share, tenant="t", namespace="ann")
    ask(wrapped, {ID: "a"})
    ask(wrapped, {ID: "a/sub-1"})
    clearhead.record_outcome("a", True, tenant="t", store=store)
    retention.prune(store, time.time() + 1) if what == "retention" else clearhead.forget(store, tenant="t", **what)
    assert store.last_written() == {}


def test_a_conversation_that_is_forgotten_during_a_request_stays_forgotten():
    store = MemoryStore()

    def model(request):
        clearhead.forget(store, tenant="t")
        return "Fine."

    with Upstream(model) as upstream, through("wrap", "chat", upstream, store, holdout=HELD, tenant="t") as client:
        ask(client)
    assert store.last_written() == {}


@pytest.mark.parametrize("way", ["wrap", "proxy"])
def test_the_bypass_header_sends_the_request_as_it_is_and_stores_nothing(upstream, way):
    store, request = MemoryStore(), Script("chat").round(noise(1, 300)).request()
    with through(way, "chat", upstream, store, budget=2_000, holdout=MANAGED) as client:
        raw = client.chat.completions.with_raw_response.create(**request, extra_headers={"x-clearhead-bypass": "true"})
        assert raw.headers[ARM] == "bypassed" and upstream.requests == [request] and store.last_written() == {}
        assert not any(name.startswith("x-clearhead") for name in upstream.seen[0].headers)
        with pytest.raises(openai.OpenAIError, match="true or false"):
            ask(client, {"x-clearhead-bypass": "perhaps"})
        for value in ("false", "1"):
            ask(client, {ID: "a", "x-clearhead-bypass": value})
    assert [(each.arm, each.steps, each.was_bypassed) for each in cases(store)] == [("clearhead", 2, True)]


def test_neither_a_bypass_nor_a_holdout_escapes_the_limits(upstream, client):
    with pytest.raises(RequestError, match="limits are set"):
        ask(clearhead.wrap(client, id="a", limits={"steps": 1}), {"x-clearhead-bypass": "true"})
    assert upstream.seen == []
    with pytest.raises(SettingsError, match="would have no limits"):
        clearhead.wrap(client, store=MemoryStore(), holdout=0.1, limits={"dollars": 1})


@pytest.mark.parametrize(("share", "cause"), [(0.1, "needs a store"), (10, "bad setting holdout")])
def test_a_holdout_that_could_not_work_is_refused(client, share, cause):
    with pytest.raises(SettingsError, match=cause):
        clearhead.wrap(client, holdout=share)


def test_wrap_can_only_observe(upstream, wire):
    store, script = MemoryStore(), Script(wire).round(noise(1, 300))

    async def observed():
        async with sdk(wire, upstream.url, asynchronous=True) as client:
            wrapped = clearhead.wrap(client, observe=True, store=store, tenant="t", id="a", budget=2_000, holdout=HELD)
            return await endpoint(wire, wrapped).with_raw_response.create(**script.request())

    assert int(asyncio.run(observed()).headers["x-clearhead-would-save-tokens"]) > 1_000
    assert upstream.requests == [script.request()] and list(store.last_written()) == ["t-observed:a"]


def test_the_report_compares_the_arms_of_real_traffic(upstream, command, tmp_path):
    def report(*flags):
        ran = command("report", "--store", "journal.db", "--jobs", 1, *flags)
        assert ran.code == 0, ran.err
        return ran.out

    with (
        closing(open_store("journal.db")) as store,
        proxy(upstream.url, store, settings={"holdout": 0.5}) as url,
        sdk("chat", url) as client,
    ):
        truth, names = {"clearhead": [], "holdout": []}, {}
        for number in range(80):
            headers = ask(client, messages=f"Task {number}").headers
            outcomes, names[headers[ARM]] = truth[headers[ARM]], headers[ID]
            outcomes.append(None if len(outcomes) < 2 else headers[ARM] == "holdout" or number % 2 == 0)
            if outcomes[-1] is not None:
                assert post(url, {"conversation": headers[ID], "success": outcomes[-1]}) == 200
            if number == 8:
                assert "too few conversations to compare" in report()
    found = json.loads(report("--json", "--html", "page.html"))["holdout"]
    for arm, outcomes in truth.items():
        counts = [found["arms"][arm][key] for key in ("succeeded", "failed", "without_outcome")]
        assert counts == [outcomes.count(True), outcomes.count(False), 2]
    assert sum(each["dollars"] for each in found["arms"].values()) == bill(upstream)
    assert found["difference"]["success_rate"]["high"] < 0 < found["difference"]["dollars_per_success"]["low"]
    assert all("points lower with Clearhead" in each for each in (report(), (tmp_path / "page.html").read_text()))
    assert "is held out" in command("show", names["holdout"], "--store", "journal.db").err
    assert command("report", "--store", "journal.db", "--since", "2999-01-01").code == 1
