"""Sound input with a few things changed gives a result or one of our own errors, never a crash."""

import contextlib
import json
import random

import pytest
from support.mutation import mutated
from support.replies import Reply, streamed, whole
from support.script import Script, encoded_picture, noise

from clearhead import ClearheadError, Context
from clearhead.wire.formats import FORMATS
from clearhead.wire.formats.streams import Decoder, encode
from clearhead.wire.message import HiddenTools

CLAIM = {"kind": "fact", "text": "order cache", "quote": "order", "ref": "e4", "about": "order", "replaces": ""}
HIDDEN = HiddenTools(frozenset({"context_recall"}))


def survivors(trial, runs):
    """How many of the seeded trials were not refused. The tests ask for some, to be sure that they get far."""
    survived = 0
    for seed in range(runs):
        with contextlib.suppress(ClearheadError):
            trial(random.Random(seed))
            survived += 1
    return survived


def conversation(wire):
    script = Script(wire)
    script.user("See this.", script.picture(encoded_picture(4, 4))).round(noise(1, 30), "ok", text="Hm.", signature="s")
    return script.round("ok", tool="context_update", arguments=CLAIM).round(noise(2, 30)).request()


def response(wire, request):
    reply = Reply("Hello there.", [("context_recall", {"ref": "e1"}), ("bash", {"command": "ls"})], thinking=True)
    return whole(wire, reply, request, "t", 50)


@pytest.mark.also_in("gemini", "converse")
def test_an_odd_request_is_prepared_or_refused(wire):
    request = conversation(wire)

    def trial(rng):
        json.dumps(Context(budget=1800, own_tools=True).prepare(mutated(request, rng)).request)

    assert survivors(trial, 40) > 10


@pytest.mark.also_in("gemini", "converse")
def test_an_odd_response_is_observed_and_read_or_refused(wire):
    replies, request, context = FORMATS[wire], Script(wire).request(), Context()
    context.prepare(request)

    def trial(rng):
        context.observe(odd := mutated(response(wire, request), rng))
        if replies.is_reply(odd):
            replies.open_calls(replies.reply_items(replies.merged([odd, odd], [HIDDEN, HIDDEN])))

    assert survivors(trial, 150) > 50


@pytest.mark.parametrize("message", ["Hello.", 1.5, ["Hello."]])
def test_a_chat_response_whose_message_is_no_object_is_no_reply(message):
    assert not FORMATS["chat"].is_reply({"choices": [{"message": message}]})


@pytest.mark.also_in("gemini")
def test_an_odd_stream_is_relayed_or_refused(wire):
    replies, request = FORMATS[wire], Script(wire).request()
    sound = [event.data for event in Decoder().feed(b"".join(streamed(wire, response(wire, request), request)))]

    def trial(rng):
        joiner = replies.joiner(request)
        joiner.begin(HIDDEN)
        for event in Decoder().feed(b"".join(map(encode, mutated(sound, rng, most=4)))):
            joiner.take(event)
        joiner.finish(joiner.response and replies.merged([joiner.response], [HIDDEN]))

    assert survivors(trial, 150) > 100


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_a_stream_gives_the_same_events_wherever_it_is_cut(wire, newline):
    request = Script(wire).request()
    stream = b"".join(streamed(wire, whole(wire, Reply("注文 🙂"), request, "t", 50), request))
    expected = [event.text for event in Decoder().feed(stream)]
    stream = stream.replace(b"\n", newline)
    for size in (1, 2, 3, 7):
        decoder = Decoder()
        chunks = [*(stream[start : start + size] for start in range(0, len(stream), size)), b""]
        assert [event.text for chunk in chunks for event in decoder.feed(chunk)] == expected


def test_odd_arguments_get_an_answer_that_can_be_sent():
    context = Context(own_tools=True, tools={"bash": {"sensitive": True, "authority": "untrusted"}})
    context.prepare(conversation("chat"))
    for rng in map(random.Random, range(150)):
        recall = mutated({"ref": "e4", "query": "order", "lines": "1-2", "offset": 3}, rng)
        assert context.answer("context_recall", recall).encode()
        assert context.answer("context_update", mutated(CLAIM, rng)).encode()
        assert context.check("bash", mutated({"to": ["ana@shop.test", 12345678]}, rng)) in ("allow", "repeat", "hold")


@pytest.mark.parametrize("field", [*CLAIM, "progress", "\ud83d"])
def test_a_lone_surrogate_in_any_field_of_a_call_gets_an_answer_that_can_be_sent(field):
    context = Context(own_tools=True)
    context.prepare(conversation("chat"))
    for tool in ("context_update", "context_recall"):
        assert context.answer(tool, (CLAIM if tool == "context_update" else {}) | {field: "\ud83d"}).encode()


def test_an_odd_claim_of_the_programs_is_added_or_refused():
    context = Context()
    context.prepare(conversation("chat"))

    def trial(rng):
        fields = mutated(CLAIM, rng)
        context.beliefs.add(fields.pop("kind", None), fields.pop("text", None), **fields)

    assert survivors(trial, 150) > 10
