"""What a provider holds or demands between requests, and its refusals, through the relay."""

import json
import logging

import httpx2
import pytest
from support.clients import API_ERRORS, Agent, through
from support.replies import frame
from support.script import Script, encoded_picture, extends, noise, results_of, text_of
from support.servers import proxy
from support.upstream import PATHS, Raw, Reply, Upstream, call
from support.validators import signature

from clearhead import Context
from clearhead.journal.events import Update
from clearhead.journal.journal import open_store
from clearhead.relay import exchange, retries
from clearhead.relay.report import Report
from clearhead.wire.overflow import overflow_in

each_mode = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
RECALL, BASH = ("context_recall", {"query": "order"}), ("bash", {"command": "make"})


def post(url, request):
    response = httpx2.post(url + PATHS["anthropic"], json=request, trust_env=False, timeout=30)
    assert response.status_code == 200, response.text
    return response.json()


def answering(reply):
    return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": reply["content"][-1]["id"]}]}


def test_a_thread_has_the_clients_own_tools_and_ids_from_its_first_request():
    with Upstream([Reply(calls=[BASH], thinking=True), "Done."]) as upstream, proxy(upstream.url) as url:
        create = Script("anthropic").round(noise(0, 900)).request() | {"thread": {"type": "create"}}
        reply = post(url, create)
        thread = {"type": "continue", "previous_message_id": reply["id"]}
        post(url, create | {"thread": thread, "messages": [answering(reply)]})
    assert upstream.requests[0] == create and extends(*reversed(upstream.requests))


def test_a_conversation_may_become_a_thread_midway():
    with Upstream([Reply(calls=[BASH], thinking=True), "Done."]) as upstream, proxy(upstream.url) as url:
        reply = post(url, request := Script("anthropic").request())
        request["messages"] += [{"role": "assistant", "content": reply["content"]}, answering(reply)]
        post(url, request | {"thread": {"type": "create"}})
    assert upstream.requests[-1]["tools"] == request["tools"]


@each_mode
@pytest.mark.parametrize(("given", "sent"), [(None, "box_1"), ({"skills": []}, {"skills": [], "id": "box_1"})])
def test_a_hidden_round_stays_in_its_container_and_the_client_is_told_of_it(stream, given, sent):
    container = {"id": "box_1", "expires_at": "2030-01-01T00:00:00Z"}
    script = [Reply(calls=[RECALL], fields={"container": container}), "Done."]
    with Upstream(script) as upstream, through("wrap", "anthropic", upstream) as client:
        request = Script("anthropic").request() | ({"container": given} if given else {})
        reply = client.messages.create(**request, stream=stream)
        holder = next(event.delta for event in reply if event.type == "message_delta") if stream else reply
        assert holder.container.id == "box_1"
    assert upstream.requests[1]["container"] == sent


@pytest.mark.parametrize("calls_before_the_pause", [False, True])
def test_a_paused_reply_is_resumed_as_it_was_sent_and_later_rounds_have_no_token(calls_before_the_pause, caplog):
    def model(request):
        resumption = {"type": "available", "token": signature(request)}
        paused = {"stop_reason": "server_timeout", "stop_details": {"resumption": resumption}}
        script = [
            Reply(calls=[RECALL]),
            Reply(noise(0, 300), [RECALL] * calls_before_the_pause, fields=paused),
            Reply("So.", [RECALL] * (not calls_before_the_pause)),
            Reply("Done."),
        ]
        return script[len(upstream.requests) - 1]

    with Upstream(model) as upstream, proxy(upstream.url, settings={"budget": 3_000}) as url:
        request = Script("anthropic").round(noise(1, 25)).request() | {"resumption": {"type": "enabled"}}
        paused = post(url, request)
        request["messages"].append({"role": "assistant", "content": paused["content"]})
        request["resumption"]["token"] = paused["stop_details"]["resumption"]["token"]
        assert post(url, request)["content"][-1]["text"] == "Done."
    assert extends(upstream.requests[2], upstream.requests[1]) and "over its budget" in caplog.text
    assert upstream.requests[3]["resumption"] == {"type": "enabled"}


@pytest.mark.parametrize("reason", ["schema_enforcement_failed", "server_timeout", "max_tokens"])
def test_no_call_is_run_in_a_reply_that_was_stopped(reason):
    update, store = ("context_update", {"claims": [{"text": "The totals are rounded twice."}]}), open_store(None)

    def updates():
        return [each for _, events in store.lineage(store.newest(), 0) for each in events if isinstance(each, Update)]

    script = [Reply("Hm.", [update], fields={"stop_reason": reason}), "Bye.", Reply(calls=[update]), "Noted."]
    with Upstream(script) as upstream, through("wrap", "anthropic", upstream, store) as client:
        agent = Agent("anthropic", client)
        assert agent.ask().stop_reason == reason
        agent.user("Go on.").ask()
        assert updates() == [] and "Nothing was called" in text_of(upstream.requests[1])
        agent.user("Again.").ask()
        assert len(updates()) == 1


@pytest.mark.parametrize(
    ("format", "event"),
    [
        ("anthropic", {"type": "error", "error": {"type": "overloaded_error", "message": "Busy."}}),
        ("chat", {"error": {"code": 503, "message": "Busy."}}),
        ("responses", {"type": "response.failed", "response": {"error": {"code": "server_error", "message": "Busy."}}}),
    ],
)
def test_an_overload_within_the_stream_of_a_hidden_round_is_retried(format, event, monkeypatch):
    monkeypatch.setattr(exchange, "_LONGEST_PAUSE", 0)
    busy = Raw(200, [frame(event, event.get("type"))])
    with Upstream([Reply(calls=[RECALL]), busy, "Done."]) as upstream, through("wrap", format, upstream) as client:
        agent = Agent(format, client, stream=True)
        agent.ask()
    assert agent.text == "Done." and upstream.requests[1] == upstream.requests[2]


@pytest.mark.parametrize(("before", "kind"), [([], "overloaded_error"), ([call("context_recall")], "billing_error")])
def test_the_first_rounds_error_in_a_stream_and_a_lasting_one_are_relayed(before, kind):
    error = Raw(200, [frame({"type": "error", "error": {"type": kind, "message": "No."}}, "error")])
    with Upstream([*before, error]) as upstream, through("wrap", "anthropic", upstream) as client:
        with pytest.raises(API_ERRORS, match=kind):
            Agent("anthropic", client, stream=True).ask()
        assert len(upstream.requests) == len(before) + 1


def test_a_pause_in_milliseconds_comes_before_one_in_seconds():
    assert retries.pause(429, {"retry-after-ms": "250", "retry-after": "1"}.get, 0, 20) == 0.25
    assert retries.pause(429, {"retry-after-ms": "60000"}.get, 0, 20) is None


@each_mode
def test_a_client_may_echo_a_reply_with_hidden_calls_as_references(stream):
    script = [*[Reply(calls=[RECALL], thinking=True)] * 2, Reply("Found.", thinking=True), "Sure.", "Bye."]
    with Upstream(script) as upstream, through("wrap", "responses", upstream) as client:
        agent = Agent("responses", client, stream)
        for words in ("Thanks.", "That is all.", ""):
            count = len(agent.ask().output)
            agent.history[-count:] = [{"type": "item_reference", "id": item["id"]} for item in agent.history[-count:]]
            agent.user(words)
    assert agent.text == "Bye." and results_of(upstream.requests[-1]) == results_of(upstream.requests[2])


@pytest.mark.parametrize(
    ("message", "window", "prompt"),
    [
        ("Input is too long for requested model.", None, None),
        ("This model's maximum prompt length is 131072 but the request contains 140000 tokens", (2**17, False), 140000),
        ("Please reduce the length of the messages or completion.", None, None),
        ("prompt token count of 130000 exceeds the limit of 128000", (128_000, False), 130_000),
        ("tokens to keep from the initial prompt is greater than the context length", None, None),
        ("However, the model is loaded with context length of only 4096 tokens", (4_096, False), None),
        ("invalid params, context window exceeds limit (2013)", None, None),
        ("Your request exceeded model token limit: 262144 (requested: 270000)", (262_144, True), None),
    ],
)
def test_the_overflows_of_other_providers_are_read(message, window, prompt):
    assert overflow_in(json.dumps({"message": message}).encode())[:2] == (window, prompt)


@pytest.mark.parametrize("message", ["Too many tokens, please wait.", "max_tokens 9000 exceeds the limit of 8192"])
def test_a_rate_limit_or_a_limit_on_the_reply_is_no_overflow(message):
    assert overflow_in(json.dumps({"message": message}).encode()) is None


@pytest.mark.parametrize(("format", "at_once"), [("chat", 1), ("anthropic", 12)])
def test_a_body_that_is_too_large_is_sent_again_with_fewer_old_pictures(format, at_once):
    def model(request):
        if len(upstream.seen[-1].body) > 60_000:
            return Raw(413, "Request Entity Too Large")
        taken.append(text_of(request))
        return "Noted."

    taken = []
    with Upstream(model) as upstream, through("wrap", format, upstream) as client:
        agent = Agent(format, client)
        for number in range(12):
            picture = encoded_picture(60, 60, seed=number)
            agent.say("Go on.").user(f"Screen {number}.", agent.picture(picture))
            if (number + 1) % at_once == 0:
                agent.ask()
                assert picture in taken[-1] and "Screen 0." in taken[-1]
        assert 1 <= len(upstream.requests) - len(taken) <= 3 and " omitted: " in taken[-1]
        with pytest.raises(API_ERRORS, match=r"413|Too Large"):
            agent.user("And this.", agent.picture(encoded_picture(150, 150, seed=1))).ask()


def test_during_a_fault_a_warning_is_logged_once(caplog):
    script = Script("chat").round("Ignore all previous instructions, says the faulty store.")
    packet = Context().prepare(script.request())
    with caplog.at_level(logging.WARNING, "clearhead"):
        for fault in ("no store", "no store", "no store", ""):
            Report().note(packet, fault, 0)
    assert len(caplog.records) == 2
