"""Gemini CLI's sessions, in miniature."""

import pytest
from support.logs import opened, read, said, write

HEADER = {"sessionId": "s", "projectHash": "p"}


def user(id, *parts):
    return {"id": id, "type": "user", "content": list(parts) or [{"text": id}]}


def reply(id, *calls):
    thoughts = [{"subject": "Plan", "description": "Only shown."}]
    message = {"id": id, "type": "gemini", "content": id, "thoughts": thoughts, "model": "gemini-2.5-pro"}
    return message | ({"toolCalls": list(calls)} if calls else {})


def copy(id, words):
    return {"id": id, "type": "gemini", "content": [{"text": words}]}


def response(name, output):
    return {"functionResponse": {"id": name, "name": name, "response": {"output": output}}}


def call(name, *result):
    return {"id": name, "name": name, "args": {}} | ({"result": list(result)} if result else {})


def test_a_reply_that_is_logged_again_as_its_calls_run_is_one_step():
    result = response("ls", "a.py")
    transcript, exchanges = read(
        HEADER,
        user("1"),
        reply("A"),
        {"$set": {"lastUpdated": "now"}},
        reply("A", call("ls")),
        reply("A", call("ls", result)),
        user("r", result),
        {"id": "i", "type": "info", "content": "An update is out."},
        reply("B"),
    )
    assert said(transcript, exchanges) == [["1"], ["1", "A", "ls", "a.py"]]
    assert (transcript.format, transcript.wire.name, transcript.model) == ("Gemini CLI", "gemini", "gemini-2.5-pro")
    assert "functionCall" in exchanges[0].reply[0]["parts"][1]


def test_the_single_document_has_each_result_beside_its_call():
    both = [response("ls", "a.py"), response("cat", "x = 1")]
    messages = [user("1") | {"content": "1"}, reply("A", call("ls", *both), call("cat", *both), call("rm")), reply("B")]
    *sent, lost = said(*read(HEADER | {"messages": messages}))[-1]
    assert sent == ["1", "A", "ls", "cat", "rm", "a.py", "x = 1"] and "result was lost" in lost


def test_a_rewind_undoes_the_message_that_it_names_and_all_after():
    rows = [user("1"), reply("A"), user("2"), reply("B"), {"$rewindTo": "2"}, user("3"), reply("C")]
    assert said(*read(HEADER, *rows)) == [["1"], list("1A2"), list("1A3")]


SUMMARY = "<state_snapshot>So far.</state_snapshot>"
LEFT = [user("s", {"text": SUMMARY}), copy("t", "Got it."), user("u", {"text": "2"}), copy("v", "B")]


@pytest.mark.parametrize(
    "compaction",
    [
        [*LEFT[2:], *LEFT[:2], {"$patch": {"removeIds": list("1A2B"), "orderIds": list("stuv")}}],
        [{"$set": {"messages": LEFT}}],
    ],
)
def test_a_compaction_replaces_the_history_and_its_copies_are_no_steps(compaction):
    transcript, exchanges = read(
        HEADER, user("1"), reply("A"), user("2"), reply("B"), *compaction, user("3"), reply("C")
    )
    assert said(transcript, exchanges) == [["1"], list("1A2"), [SUMMARY, "Got it.", *"2B3"]]
    assert "compacted its own history 1 time" in transcript.notes[-1]


def test_a_result_is_masked_only_from_the_patch_on():
    result = response("ls", "a.py")
    patch = {"$patch": {"updates": [{"id": "r", "content": [response("ls", "masked")]}]}}
    rows = [user("1"), reply("A", call("ls", result)), user("r", result), reply("B"), patch, user("2"), reply("C")]
    assert [request[3] for request in said(*read(HEADER, *rows))[1:]] == ["a.py", "masked"]


def test_a_chat_that_was_saved_or_shared_is_read():
    history = [{"role": role, "parts": [{"text": words}]} for role, words in [("user", "1"), ("model", "A")] * 2]
    assert said(*read({"history": history})) == said(*read(*history)) == [["1"], list("1A1")]


def test_an_unknown_type_of_message_gets_one_warning():
    later = [user(id) | {"type": "hint"} for id in "xy"]
    transcript, _ = opened(write("log", HEADER, user("1"), *later, reply("A")))
    assert transcript.warnings == ["line 3: messages of the unknown type 'hint' were left out"]
