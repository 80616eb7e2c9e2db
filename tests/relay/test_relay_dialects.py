"""Streams as servers other than the providers' own write them."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.clients import Agent, through
from support.replies import frame
from support.script import results_of
from support.upstream import Raw, Upstream

from clearhead.wire.formats.streams import Decoder

SIGNED = {"extra_content": {"google": {"thought_signature": "sealed"}}}


def chunks(*deltas, reason="tool_calls", done=True):
    """The last delta shares its chunk with the finish reason and the usage."""
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    events = [{"id": "c", "object": "chat.completion.chunk", "choices": [choice]} for choice in choices]
    choices[-1]["finish_reason"] = reason
    events[-1]["usage"] = {"prompt_tokens": 5, "completion_tokens": 1}
    return Raw(200, [frame(event) for event in events] + [b"data: [DONE]\n\n"] * done)


def calling(name, arguments="{}", **more):
    return {"tool_calls": [{"function": {"name": name, "arguments": arguments}} | more]}


def relayed(script):
    """The text and the calls that the client gets, and the upstream's request after it has answered them."""
    with Upstream([*script, "Bye."]) as upstream, through("wrap", "chat", upstream) as client:
        agent = Agent("chat", client)
        deltas = [each.choices[0].delta for each in client.chat.completions.create(**agent.request(), stream=True)]
        text, calls = "".join(delta.content or "" for delta in deltas), {}
        for fragment in [each for delta in deltas for each in delta.tool_calls or []]:
            whole = calls.setdefault(fragment.index, {"id": fragment.id, "function": {"name": "", "arguments": ""}})
            for key in whole["function"]:
                whole["function"][key] += getattr(fragment.function, key) or ""
        agent.history.append({"role": "assistant", "content": text, "tool_calls": list(calls.values())})
        agent.history += [{"role": "tool", "tool_call_id": each["id"], "content": "ok"} for each in calls.values()]
        agent.user("Go on.").ask()
    return text, {index: each["function"] for index, each in calls.items()}, upstream.requests[-1]


@pytest.mark.parametrize("index", [{}, {"index": 0}])
def test_calls_without_distinct_indexes_are_told_apart_and_our_calls_signature_goes_back(index):
    both = chunks(calling("context_recall", id="a", **index, **SIGNED), calling("bash", id="b", **index), reason="stop")
    _, calls, last = relayed([both])
    assert calls == {0: {"name": "bash", "arguments": "{}"}}
    assert SIGNED.items() <= last["messages"][2]["tool_calls"][0].items()
    assert list(results_of(last)) == ["a", "b"]


def test_names_in_fragments_and_interleaved_arguments_are_put_together():
    starts = [calling("cont", "", id=id, index=index) for index, id in enumerate("abc")]
    rest = [calling("ext_recall", "{", index=0), calling("inue", '{"a"', index=1), calling("", "}", index=0)]
    _, calls, last = relayed([chunks(*starts, *rest, calling("", ":1}", index=1), calling("", "{}", index=2))])
    assert calls == {0: {"name": "continue", "arguments": '{"a":1}'}, 1: {"name": "cont", "arguments": "{}"}}
    assert last["messages"][2]["tool_calls"][0]["function"] == {"name": "context_recall", "arguments": "{}"}


def test_text_in_the_finishing_chunk_is_kept_and_a_stream_may_end_without_done():
    first = chunks(
        {"content": "Let me "}, {"content": "look."} | calling("context_recall", id="a", index=0), done=False
    )
    text, calls, last = relayed([first, chunks({"content": "Found."}, reason="stop", done=False)])
    assert (text, calls, list(results_of(last))) == ("Let me look.\n\nFound.", {}, ["a"])


def test_responses_items_without_indexes_and_an_empty_final_output_are_spliced():
    def stream(name):
        item = {"type": "function_call", "call_id": name, "name": name, "arguments": "{}"}
        events = [
            {"type": "response.created", "response": {"id": f"resp_{name}"}},
            {"type": "response.output_item.added", "item": item | {"arguments": ""}},
            {"type": "response.function_call_arguments.delta", "item_id": f"fc_{name}", "delta": "{}"},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": f"resp_{name}", "status": "completed", "output": []}},
        ]
        return Raw(200, [frame(event, event["type"]) for event in events])

    with (
        Upstream([stream("context_recall"), stream("bash")]) as upstream,
        through("wrap", "responses", upstream) as sdk,
    ):
        events = [each.to_dict() for each in sdk.responses.create(**Agent("responses", None).request(), stream=True)]
    assert len(events) == 5 and json.dumps(events).count("context_recall") == 2  # in the first round's id
    assert [item["name"] for item in events[-1]["response"]["output"]] == ["bash"]


@given(st.sampled_from(["\n", "\r\n", "\r"]), st.lists(st.integers(1, 9), min_size=1))
def test_events_are_the_same_however_a_stream_is_cut_and_whatever_its_line_ends(newline, sizes):
    sent = '\ufeffevent: a\ndata: {"t":\ndata: "é\u2028"}\n\n: ping\n\ndata:[DONE]'.replace("\n", newline).encode()
    decoder, events, rest = Decoder(), [], sent
    for size in [*sizes, len(sent), 0]:
        events += decoder.feed(rest[:size]) if rest or not size else []
        rest = rest[size:]
    assert [(each.name, each.data) for each in events] == [("a", {"t": "é\u2028"}), ("", None), ("", None)]
    assert events[-1].text == "[DONE]" and b"".join(each.raw for each in events) == sent
