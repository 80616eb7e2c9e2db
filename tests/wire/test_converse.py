"""What only Bedrock's Converse has. The promises hold in it under the tests in `promises/`."""

import base64
import copy
import json
import random

import pytest
from support import converse
from support.clouds import CLAUDE, Cloud, aws_error, boto, event, exception, frame
from support.mutation import mutated
from support.recall import recalled
from support.replies import Reply, call, pieces, whole
from support.script import Script, encoded_picture, extends, noise, results_of, text_of
from support.validators import Refused, signature, validate

from clearhead import Agent, ClearheadError, Context, RequestError
from clearhead.journal.journal import open_store
from clearhead.wire.formats import FORMATS, detect, served_at
from clearhead.wire.message import HiddenTools

WIRE = FORMATS["converse"]
MARK = {"cachePoint": {"type": "default"}}
HOUR = {"cachePoint": {"type": "default", "ttl": "1h"}}


def script_of(*rounds):
    script = Script("converse")
    script.model = CLAUDE
    for result in rounds:
        script.round(result)
    return script


def document(name, data, format="txt"):
    return {"document": {"name": name, "format": format, "source": {"bytes": data}}}


@pytest.mark.parametrize(
    ("request_", "name"),
    [
        ({"modelId": CLAUDE, "messages": []}, "converse"),
        ({"system": [{"text": "Be kind."}], "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}, "converse"),
        ({"model": "m", "messages": [{"role": "user", "content": [{"text": "Hi"}]}]}, "chat"),
        ({"anthropic_version": "bedrock-2023-05-31", "messages": [{"role": "user", "content": "Hi"}]}, "anthropic"),
        ({"contents": [], "toolConfig": {}}, "gemini"),
    ],
)
def test_it_is_told_from_the_other_formats(request_, name):
    assert detect(request_).name == name


def test_counting_tokens_is_no_step():
    vertex = "/v1/projects/p/locations/l/publishers/anthropic/models"
    assert [served_at(each) for each in ("/model/m/count-tokens", f"{vertex}/count-tokens:rawPredict")] == [None] * 2


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda each: each["messages"].pop(1), "alternate"),
        (lambda each: each["messages"][2].update(content=[{"text": "Hm."}]), "not the calls'"),
        (lambda each: each["messages"][0]["content"][0].update(type="text"), "Unknown parameter|tagged union"),
        (lambda each: each["messages"][1]["content"][0]["toolUse"].update(toolUseId="x" * 65), "too long"),
        (lambda each: each["messages"][0].update(content=[document("a", b"a")]), "without text"),
        (lambda each: each["system"].extend([MARK, {"text": "a"}] * 5), "four"),
        (lambda each: each.pop("toolConfig"), "toolConfig"),
    ],
)
def test_the_validator_refuses_what_the_service_does(change, reason):
    validate("converse", request := script_of("ok").request())
    change(request)
    with pytest.raises(converse.Invalid, match=reason):
        converse.check(request)


def test_bytes_reach_the_model_as_they_were_given_also_from_the_journal():
    picture, script = base64.b64decode(encoded_picture(30, 30, seed=1)), script_of()
    script.user("See these.", script.picture(picture), document("policy", "Zwroty w 30 dni, naïve.".encode()))
    sealed = Reply(calls=[("bash", {})], extra=[{"reasoningContent": {"redactedContent": "c2VhbGVk"}}])
    with Cloud([sealed, *[call("bash")] * 8]) as cloud, boto(cloud.url) as client:
        for number in range(9):
            given = copy.deepcopy(request := script.request())
            with Context(store="journal.db", id="job", budget=3_000) as context:
                packet = context.prepare(given)
                context.observe(response := client.converse(**packet.request))
            [use] = converse.all_of(response["output"]["message"], "toolUse")
            script.history.append(response["output"]["message"])
            script.history += script._converse([(use["toolUseId"], noise(number, 25))], "", {}, None, None)[1:]
            assert given == request
    first = cloud.requests[-1]["messages"][0]
    assert packet.checkpoint and base64.b64decode(converse.all_of(first, "image")[0]["source"]["bytes"]) == picture
    assert cloud.requests[1]["messages"][1]["content"][0] == sealed.extra[0] and cloud.refusals == []
    with Context(store="journal.db", id="job", budget=3_000) as context:
        context.prepare(request)
        assert recalled(context, ref="e1.4") == "Zwroty w 30 dni, naïve."


def test_bytes_stay_bytes_in_a_brief():
    picture, script, briefs = base64.b64decode(encoded_picture(9, 9, seed=1)), script_of(), []
    script.say("Show me.").user("Here.", script.picture(picture))
    context = Context(id="job", budget=6_000, summariser="same", own_tools=True)
    for number in range(30):
        packet = context.prepare(script.round(noise(number, 14)).request())
        if written := context.brief(packet, lambda brief: briefs.append(brief) or "## Found\n- Nothing."):
            written.result(10)
            break
    for sent in (packet.request, briefs[0]):
        converse.check(sent)
        assert script.picture(picture) in sent["messages"][2]["content"]


def test_bytes_are_still_refused_where_no_format_takes_them():
    with pytest.raises(RequestError, match="bytes cannot be sent"):
        Context().prepare(script_of(b"ok").request())


def test_a_picture_is_counted_by_its_pixels_in_either_spelling():
    data, counts = encoded_picture(560, 280, seed=1), []
    for given in (data, base64.b64decode(data)):
        script = script_of()
        counts.append(Context().prepare(script.user("See.", script.picture(given)).request()).tokens)
    assert counts == [Context().prepare(script_of().user("See.").request()).tokens + 20 * 10] * 2


def test_a_json_result_is_shortened_and_its_picture_and_status_stay():
    script, rows = script_of(""), [{"id": number, "name": noise(number, 1)} for number in range(900)]
    result = script.history[-1]["content"][0]["toolResult"]
    result |= {
        "content": [{"json": {"rows": rows}}, picture := script.picture(encoded_picture(9, 9))],
        "status": "error",
    }
    packet = (context := Context(budget=4_000, own_tools=True)).prepare(request := script.request())
    validate("converse", packet.request, request)
    sent = packet.request["messages"][-1]["content"][0]["toolResult"]
    assert "omitted" in sent["content"][0]["text"] and (sent["content"][1:], sent["status"]) == ([picture], "error")
    assert json.loads(recalled(context, ref="e3.1")) == {"rows": rows}


def test_search_results_and_documents_can_still_be_cited_once_they_are_shortened():
    script, cited = script_of("", ""), {"citations": {"enabled": True}}
    found = [
        {"source": f"https://a.test/{n}", "title": f"Page {n}", "content": [{"text": noise(n, 400)}]} for n in (1, 2)
    ]
    results = [script.history[place]["content"][0]["toolResult"] for place in (2, 4)]
    results[0]["content"] = [{"searchResult": each | cited} for each in found]
    results[1]["content"] = [{"document": {"name": "Policy", "source": {"text": noise(3, 800)}} | cited}]
    packet = Context(budget=12_000, own_tools=True).prepare(request := script.request())
    validate("converse", packet.request, request)
    pages, [policy] = (packet.request["messages"][place]["content"][0]["toolResult"]["content"] for place in (2, 4))
    assert len(packet.left_out) == 2 and "omitted" in policy["document"]["source"]["text"]
    assert [each["searchResult"] | {"content": 0} for each in pages] == [e | cited | {"content": 0} for e in found]
    assert found[1]["content"][0]["text"][-40:] in pages[1]["searchResult"]["content"][-1]["text"]


def test_a_moving_cache_point_is_no_edit_and_the_checkpoint_gets_the_spare_ones():
    script, context, last = script_of(), Context(budget=3_000, own_tools=True), None
    for number in range(10):
        request = script.round(noise(number, 25), arguments={"cachePoint": 1, "content": [MARK]}).request()
        request["toolConfig"]["tools"].append(HOUR)
        request["messages"][-1]["content"].append(MARK)
        packet = context.prepare(request)
        validate("converse", packet.request, request)
        assert packet.step == number + 1 and (not last or packet.compaction or extends(packet.request, last))
        last = packet.request
    assert converse.all_of(last["messages"][0], "cachePoint") and last["messages"][-1]["content"][-1] == MARK
    assert last["messages"][-2] == request["messages"][-2]


def test_signed_reasoning_goes_with_a_checkpoint_and_unsigned_stays():
    for is_signed in (True, False):
        script, context = script_of(), Context(budget=3_000)
        while not (packet := context.prepare(script.request())).checkpoint:
            script.round(noise(script.calls, 12), signature=signature(packet.request))
            if not is_signed:
                script.history[-2]["content"][0] = {"reasoningContent": {"reasoningText": {"text": "Hm."}}}
        validate("converse", packet.request, script.request())
        assert results_of(packet.request) and ("reasoningContent" in str(packet.request)) != is_signed


def test_a_checkpoint_takes_no_more_attachments_than_a_message_may_hold():
    script, context = script_of(), Context(budget=12_000)
    for turn in range(2):
        pictures = [script.picture(encoded_picture(8, 8, seed=20 * turn + n)) for n in range(15)]
        script.say("Go on.").user("See.", *pictures, *(document(f"d{turn}{n}", "JVBERg==", "pdf") for n in range(4)))
    while not (packet := context.prepare(script.request())).checkpoint:
        script.round(noise(script.calls, 60))
    validate("converse", packet.request, script.request())
    assert [len(converse.all_of(packet.request["messages"][0], kind)) for kind in ("image", "document")] == [20, 5]
    assert "attached 8x8 picture" in text_of(packet.request)


def test_a_change_of_tools_in_a_system_message_outlasts_a_checkpoint():
    script, context = script_of(), Context(budget=3_000)
    script.history.append(removal := {"role": "system", "content": [{"toolRemoval": {"tool": {"name": "write_file"}}}]})
    while not (packet := context.prepare(script.round(noise(script.calls, 25)).request())).checkpoint:
        pass
    validate("converse", packet.request, script.request())
    assert packet.request["messages"][1] == removal


def test_usage_counts_what_the_cache_read_and_wrote_in_a_response_or_a_streams_last_event():
    usage = {"inputTokens": 5, "cacheReadInputTokens": 700, "cacheWriteInputTokens": 40, "outputTokens": 9}
    assert [WIRE.usage(each) for each in ({"usage": usage}, {"metadata": {"usage": usage}})] == [(700, 45, 9)] * 2


def test_a_brief_for_a_stream_is_one_that_converse_takes():
    guardrail = {"guardrailIdentifier": "g1", "guardrailVersion": "1", "streamProcessingMode": "async"}
    converse.check(request := script_of().request() | {"guardrailConfig": guardrail}, "ConverseStream")
    with pytest.raises(Refused):
        validate("converse", request)
    validate("converse", WIRE.unstreamed(request))


@pytest.mark.parametrize("is_signed", [False, True])
def test_the_built_in_agent_speaks_it_with_a_bearer_token_or_through_boto(is_signed):
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    adding = Reply(calls=[("add", {"a": 1, "b": 2})], extra=[{"reasoningContent": {"redactedContent": "c2VhbGVk"}}])
    busy = aws_error(429, "ThrottlingException", "Slow down.")
    with Cloud([busy, adding, "It is 3."]) as cloud, boto(cloud.url) as client:
        endpoint = (lambda request: client.converse(**request)) if is_signed else cloud.url
        options = {"wire": "converse", "api_key": "dummy", "store": open_store(None)}
        with Agent(CLAUDE, endpoint, tools=[add], **options) as agent:
            assert agent.run("What is 1 + 2?").text == "It is 3."
    assert list(results_of(cloud.requests[-1]).values()) == ["3"] and cloud.refusals == []
    assert cloud.requests[-1]["messages"][1]["content"][0] == adding.extra[0]


def test_frames_give_the_same_events_wherever_they_are_cut():
    others = {"date": b"\x08" + bytes(8), "flag": b"\x00", "blob": b"\x06\x00\x02ab"}
    stream = frame({"role": "assistant"}, **others, event_type="messageStart", message_type="event")
    stream += event("contentBlockDelta", {"delta": {"text": "注文 🙂"}}) + exception("throttlingException", "Slow.")
    for size in (1, 5, len(stream)):
        decoder = WIRE.decoder()
        events = [each for start in range(0, len(stream), size) for each in decoder.feed(stream[start : start + size])]
        assert [each.name for each in events] == ["messageStart", "contentBlockDelta", "error"]
        assert events[1].data["delta"]["text"] == "注文 🙂" and events[2].data["error"]["message"] == "Slow."


def test_an_odd_stream_is_relayed_or_refused():
    request, hidden = script_of().request(), HiddenTools(frozenset({"context_recall"}))
    reply = Reply("Hello there.", [("context_recall", {"ref": "e1"}), ("bash", {"command": "ls"})], thinking=True)
    sound = [{name: data} for name, data in converse.events(whole("converse", reply, request, "t", 50), pieces)]
    finished = 0
    for rng in map(random.Random, range(150)):
        odd = [each for each in mutated(sound, rng, most=4) if isinstance(each, dict)]
        frames = (
            frame(data, event_type=name[:99].encode(errors="replace").decode()) for e in odd for name, data in e.items()
        )
        (joiner := WIRE.joiner(request)).begin(hidden)
        try:
            shown = b"".join(map(joiner.take, WIRE.decoder().feed(b"".join(frames))))
            shown += joiner.finish(joiner.response and WIRE.merged([joiner.response], [hidden]))
        except ClearheadError:
            continue
        finished += bool(joiner.response and WIRE.decoder().feed(shown)[-1].name == "metadata")
    assert finished > 75
