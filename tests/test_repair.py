"""The providers' rules for a history that has been rewritten."""

import copy
import json

import pytest
from anthropic.types import TextBlock, ToolUseBlock
from openai.types.chat import ChatCompletionMessage
from support.script import Script, extends, history_of, noise, results_of, text_of
from support.validators import require_alternation, signature, validate

from clearhead import Context, RequestError

MARK = {"type": "ephemeral"}


def long_script(wire, rounds=12):
    script = Script(wire)
    for number in range(rounds):
        script.round(noise(number, 25))
    return script


def test_a_conversation_that_fits_passes_through_unchanged(wire):
    request = long_script(wire, 4).round("ok", signature="sig").request() | {"x_unknown": [1, {"b": 2, "a": 1}]}
    packet = Context().prepare(request)
    assert json.dumps(packet.request) == json.dumps(request)
    assert (packet.verdict, packet.step, packet.left_out, packet.checkpoint) == ("go", 1, (), 0)


def test_parallel_calls_stay_or_go_together_wherever_the_cut_falls(wire):
    script = long_script(wire, 3).round(*(noise(n, 2 + 9 * (n % 4)) for n in range(8)))
    group = {f"call_{number}" for number in range(3, 11)}
    seen = set()
    for request in (script.request(), script.round(noise(9, 3)).request()):
        for budget in range(450, 4200, 75):
            sent = Context(budget=budget, shares={"history": 0.7, "state": 0.1, "evidence": 0}).prepare(request).request
            validate(wire, sent, request)
            seen.add(len(group & results_of(sent).keys()))
    assert seen == {0, 8}


def test_a_reasoning_item_and_its_follower_stay_or_go_together():
    script = Script("responses")
    for number in range(5):
        script.round(noise(number, 20), signature="e" * 900, text="Next." if number % 2 else None)
    packet = Context(budget=2000, shares={"history": 0.65, "state": 0.1, "evidence": 0}).prepare(script.request())
    validate("responses", packet.request, script.request())
    assert [item["id"] for item in packet.request["input"] if "summary" in item] == ["rs_call_3", "rs_call_4"]


def test_signed_thinking_is_accepted_across_a_compaction_and_a_restart():
    script, kept_after_compaction = Script("anthropic"), []
    for number in range(16):
        with Context(budget=3500, store="journal.db", own_tools=True) as context:
            packet = context.prepare(script.request())
        validate("anthropic", packet.request, script.request())
        thoughts = text_of(packet.request).count("sig:")
        if packet.compaction:
            assert thoughts == 0
        kept_after_compaction += [thoughts] if packet.checkpoint == 1 else []
        script.round(noise(number, 20), signature=signature(packet.request))
    assert kept_after_compaction[:3] == [0, 1, 2]


def test_thinking_that_we_never_saw_written_is_dropped_only_after_a_change_of_ours():
    script = Script("anthropic")
    for lines in (2, 2, 900, 2):
        script.round(noise(lines, lines), signature=signature(script.request()))
    sent = Context().prepare(script.request()).request
    validate("anthropic", sent, script.request())
    assert text_of(sent).count("sig:") == 3


def test_declaring_our_tool_midway_drops_the_thinking_that_it_invalidates():
    script = Script("anthropic")
    script.round("ok", signature=signature(Context(store="j.db").prepare(script.request()).request))
    validate("anthropic", Context(store="j.db", own_tools=True).prepare(script.request()).request)


@pytest.mark.parametrize("wire", ["chat", "anthropic"])
def test_an_upstream_that_demands_alternation_accepts_checkpoints(wire):
    script, context, compactions = Script(wire), Context(budget=1500), 0
    for number in range(30):
        script.round(noise(number, 10)) if number % 3 else script.say(noise(number, 25)).user(f"Go on with {number}.")
        packet = context.prepare(script.request())
        require_alternation(packet.request)
        compactions += bool(packet.compaction)
    assert compactions > 3


@pytest.mark.parametrize("cap", range(100, 124))
def test_a_cut_never_breaks_a_character(cap):
    family, flag = "👨\u200d👩\u200d👧", "🇵🇱"
    sent = Context(cap=cap).prepare(Script("chat").round((family + flag + "e\u0301") * 900).request()).request
    head, _, tail = results_of(sent)["call_0"].split("\n")
    assert head and tail
    assert not (head + tail).replace(family, "").replace(flag, "").replace("e\u0301", "")


@pytest.mark.parametrize("lines", [1, 900])
def test_a_lone_surrogate_is_mended_in_the_packet_and_kept_in_the_journal(wire, lines):
    result = f"half an emoji: \ud83d\n{noise(1, lines)}"
    with Context(id="c", store="j.db") as context:
        sent = context.prepare(Script(wire).round(result).request()).request
    validate(wire, sent)
    assert "half an emoji: \ufffd" in text_of(sent)
    assert "\ud83d" in Context(id="c", store="j.db").answer("context_recall", {"ref": "e3", "lines": "1"})


@pytest.mark.parametrize(
    ("wire", "extra"),
    [
        ("responses", {"previous_response_id": "resp_1"}),
        ("responses", {"conversation": "conv_1"}),
        ("anthropic", {"thread": {"type": "continue", "id": "t"}}),
    ],
)
def test_a_history_that_the_server_holds_passes_through_unmanaged(wire, extra):
    request = Script(wire).round(noise(0, 900)).request() | extra
    packet = Context(budget=1000, own_tools=True).prepare(request)
    assert packet.unmanaged
    assert packet.request == request


def test_an_input_that_is_a_string_stays_one():
    assert Context().prepare({"model": "gpt-4o", "input": "Hi"}).request == {"model": "gpt-4o", "input": "Hi"}


@pytest.mark.parametrize("wire", ["responses", "anthropic"])
def test_a_result_that_comes_after_its_call_was_folded_is_sent_as_labelled_text(wire):
    script, context = Script(wire).round("started"), Context(budget=2000)
    if wire == "responses":
        script.history.pop()
        script.history[-1]["async"] = True
    else:
        script.history[-1]["content"][0]["status"] = "running"
    for number in range(10):
        context.prepare(script.round(noise(number, 25)).request())
    script.round("ok")
    if wire == "responses":
        script.history.append({"type": "function_call_output", "call_id": "call_0", "output": "job 7 is done"})
    else:
        script.history[-1]["content"].insert(
            0, {"type": "tool_result", "tool_use_id": "call_0", "content": "job 7 is done"}
        )
    sent = context.prepare(script.request()).request
    validate(wire, sent)
    assert "not the user's words.]\njob 7 is done" in text_of(sent)


def test_a_providers_own_call_is_not_parted_from_its_later_result():
    script = long_script("anthropic", 6).round("first")
    script.history[-2]["content"].insert(
        0, {"type": "server_tool_use", "id": "srvtoolu_1", "name": "code", "input": {}}
    )
    script.round(noise(1, 30))
    sent = Context(budget=1500).prepare(script.request()).request
    assert "srvtoolu_1" in text_of(sent)
    script.round("third")
    script.history[-2]["content"].insert(0, {"type": "code_tool_result", "tool_use_id": "srvtoolu_1", "content": []})
    validate("anthropic", Context(budget=1500).prepare(script.request()).request, script.request())


def test_a_system_message_in_the_history_outlives_its_turn_and_keeps_its_role(wire):
    script = Script(wire).round("ok")
    rule = {"role": "system", "content": "Answer in French from here on."}
    script.history.append(rule)
    for number in range(12):
        script.round(noise(number, 25))
    packet = Context(budget=2000).prepare(script.request())
    validate(wire, packet.request)
    assert packet.checkpoint and rule in history_of(packet.request)


def test_a_servers_compaction_item_stays_and_its_trigger_stays_last():
    script = long_script("responses").round("done", command=noise(0, 400))
    sealed = {"type": "compaction", "encrypted_content": "abc" * 50}
    script.history[1:1] = [sealed]
    script.history.append({"type": "compaction_trigger"})
    sent = Context(budget=2000).prepare(script.request()).request
    validate("responses", sent)
    assert (sent["input"][0], sent["input"][-1]) == (sealed, {"type": "compaction_trigger"})


def test_anthropics_own_summary_is_sent_ahead_of_a_checkpoint_without_its_folded_call():
    script, summary = long_script("anthropic"), {"type": "compaction", "content": "We were fixing totals."}
    script.history[1]["content"].insert(0, summary)
    sent = Context(budget=2000).prepare(script.request()).request
    validate("anthropic", sent)
    assert sent["messages"][0] == {"role": "assistant", "content": [summary]}


def test_geminis_signatures_and_deepseeks_reasoning_come_back_untouched():
    script = long_script("chat").round("a", "b", signature="Let me think.")
    script.history[-3]["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "abc"}}
    packet = Context(budget=2000).prepare(script.request())
    assert packet.checkpoint and script.history[-3] in packet.request["messages"]


def test_a_shortened_result_keeps_its_other_blocks_and_its_marker():
    reference = {"type": "tool_reference", "tool_name": "bash"}
    blocks = [
        {"type": "text", "text": noise(0, 400)},
        reference,
        {"type": "text", "text": "end", "cache_control": MARK},
    ]
    first, second = results_of(Context(cap=200).prepare(Script("anthropic").round(blocks).request()).request)["call_0"]
    assert "omitted" in first["text"] and first["text"].endswith("end")
    assert (first["cache_control"], second) == (MARK, reference)


def test_a_shell_outputs_streams_are_shortened_in_place():
    script = Script("responses")
    output = [{"stdout": noise(0, 900), "stderr": "warn", "outcome": {"type": "exit", "exit_code": 1}}]
    script.history.append({"type": "shell_call", "call_id": "s", "action": {"commands": ["make"]}})
    script.history.append({"type": "shell_call_output", "call_id": "s", "output": output})
    sent = Context(cap=200).prepare(script.request()).request["input"][-1]["output"][0]
    assert "omitted" in sent["stdout"]
    assert sent | {"stdout": ""} == output[0] | {"stdout": ""}


@pytest.mark.parametrize("marked", [(0, -1), (0, 2, 4, -1), (-1,), (-5, -3, -1)])
def test_a_checkpoint_carries_cache_markers_within_the_providers_limits(marked):
    script = long_script("anthropic")
    script.history[0]["content"] = [{"type": "text", "text": script.history[0]["content"]}]
    for place in marked:
        script.history[place]["content"][-1]["cache_control"] = MARK | ({"ttl": "1h"} if place == 0 else {})
    sent = Context(budget=2500).prepare(script.request()).request
    validate("anthropic", sent, script.request())
    assert "cache_control" in sent["messages"][0]["content"][0]
    assert "cache_control" in sent["messages"][-1]["content"][-1]


def test_no_marker_is_added_for_a_caller_who_does_not_cache():
    assert "cache_control" not in json.dumps(Context(budget=2500).prepare(long_script("anthropic").request()).request)


def test_a_string_turned_into_a_marked_block_and_back_is_the_same_message():
    script, context = Script("anthropic"), Context()
    request = script.request()
    request["messages"][0]["content"] = [{"type": "text", "text": script.history[0]["content"], "cache_control": MARK}]
    assert context.prepare(request).request == request
    assert context.prepare(script.round("ok").request()).step == 2


def test_the_sdks_own_objects_may_stand_in_the_history():
    chat, anthropic = Script("chat").round(noise(0, 900)), Script("anthropic").round(noise(0, 900), text="Looking.")
    chat.history[1] = ChatCompletionMessage.model_validate(chat.history[1])
    text, call = anthropic.history[1]["content"]
    anthropic.history[1]["content"] = [TextBlock(**text), ToolUseBlock(**call)]
    for script in (chat, anthropic):
        request = script.request()
        sent = Context().prepare(request).request["messages"]
        assert sent[-2] is request["messages"][-2]
        assert "omitted" in json.dumps(sent[-1])


def test_changing_a_packet_or_a_sent_request_does_not_change_the_next_packet(wire):
    script, context = long_script(wire).round(noise(0, 900)), Context(budget=3000, own_tools=True)
    first = context.prepare(script.request()).request
    before = copy.deepcopy(first)
    for item in [*history_of(first), *first["tools"]]:
        item.clear()
    assert extends(context.prepare(script.round("ok").request()).request, before)


def test_our_tool_is_declared_only_where_it_can_be_answered(wire):
    request = Script(wire).round(noise(0, 900)).request()
    declared = Context(own_tools=True).prepare(request).request
    assert "context_recall" in json.dumps(declared["tools"][-1]) and 'context_recall(ref="e3"' in text_of(declared)
    without_tools = {key: value for key, value in request.items() if key != "tools"}
    for context, given in ((Context(), request), (Context(own_tools=True), without_tools)):
        sent = context.prepare(given).request
        assert "omitted: ref e3, lines " in text_of(sent) and "context_recall" not in json.dumps(sent)


def test_tool_output_in_user_messages_is_shaped_under_its_setting():
    script = Script("chat").say("```bash\nmake\n```").user(noise(0, 900))
    assert Context().prepare(script.request()).request == script.request()
    assert "omitted" in text_of(Context(user_results=True).prepare(script.request()).request)
    for number in range(12):
        script.say(f"```bash\nmake step_{number}\n```").user(noise(number, 25))
    checkpoint = Context(budget=3000, user_results=True).prepare(script.request()).request["messages"][1]["content"]
    assert (
        "current request" in checkpoint
        and "[e1] User: Find out why" in checkpoint
        and "bash(make step_10)" in checkpoint
    )


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ([{"role": "user"}], "not a list"),
        ({"prompt": "Hi"}, "neither 'messages' nor 'input'"),
        ({"messages": "Hi"}, "needs a list under 'messages'"),
        ({"messages": ["Hi"]}, r"messages\[0\]: a message must be an object"),
        ({"messages": [{"role": "human", "content": "Hi"}]}, r"messages\[0\]: the role must be .* not 'human'"),
        ({"messages": [{"role": "user", "content": 7}]}, "'content' must be a list of objects"),
        ({"messages": [{"role": "user", "content": b"Hi"}]}, "type bytes cannot be sent"),
        ({"messages": [{"role": "user", "content": "Hi", "x": nested(5000)}]}, "limit of 100 levels"),
        ({"messages": [{"role": "user", "content": "Hi"}] * 200_001}, "limit of 200,000"),
        ({"messages": [], "tools": ["bash"]}, "'tools' must be a list of objects"),
    ],
)
def test_a_malformed_request_is_refused_with_its_cause_and_place(request_, message):
    with pytest.raises(RequestError, match=message):
        Context().prepare(request_)
