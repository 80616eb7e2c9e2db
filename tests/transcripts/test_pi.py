"""pi's logs, in miniature."""

import pytest
from support.logs import read, said, text


def test_pi_skips_interrupted_replies_and_abandoned_branches():
    def line(id, parent, role, content, **more):
        return {"type": "message", "id": id, "parentId": parent, "message": {"role": role, "content": content, **more}}

    call = {"type": "toolCall", "id": "a", "name": "read", "arguments": {"path": "x"}}
    transcript, exchanges = read(
        {"type": "session", "id": "s"},
        line("1", None, "user", "Go."),
        line("2", "1", "assistant", [text("Abandoned.")]),
        line("3", "1", "assistant", [call | {"id": "z"}], stopReason="aborted"),
        line("4", "3", "assistant", [call], model="gpt-5.1"),
        line("5", "4", "toolResult", [text("gone")], toolCallId="a", isError=True),
        line("6", "5", "assistant", [text("Done.")]),
    )
    assert (transcript.format, transcript.model, transcript.steps) == ("pi", "gpt-5.1", 2)
    assert [message["content"] for message in exchanges[1].request["messages"]] == [
        [text("Go.")],
        [{"type": "tool_use", "id": "a", "name": "read", "input": {"path": "x"}}],
        [{"type": "tool_result", "tool_use_id": "a", "content": [text("gone")], "is_error": True}],
    ]


def message(role, content, **more):
    return {"type": "message", "message": {"role": role, "content": content, **more}}


def test_what_extensions_and_branches_add_is_sent_and_a_private_command_is_not():
    transcript, exchanges = read(
        {"type": "session"},
        message("bashExecution", None, command="cat .env", output="KEY=1", excludeFromContext=True),
        {"type": "custom_message", "customType": "rules", "content": "Use tabs.", "display": False},
        {"type": "custom", "data": "An extension's own state."},
        {"type": "branch_summary", "summary": "SQLite was too slow."},
        message("user", "Go."),
        message("assistant", [text("Done.")]),
    )
    [[rules, branch, task]] = said(transcript, exchanges)
    assert (rules, task) == ("Use tabs.", "Go.") and "<summary>\nSQLite was too slow.</summary>" in branch


@pytest.mark.parametrize("kept", [{"firstKeptEntryId": "3"}, {"firstKeptEntryIndex": 3}])
def test_a_compaction_leaves_its_summary_and_the_turns_that_it_kept(kept):
    turns = [message(role, words) for role, words in zip(["user", "assistant"] * 3, "1A2B3C", strict=True)]
    rows = [{"type": "session"}, *turns[:4], {"type": "compaction", "summary": "So far.", **kept}, *turns[4:]]
    if "firstKeptEntryId" in kept:
        rows = [row | {"id": str(n), "parentId": str(n - 1) if n > 1 else None} for n, row in enumerate(rows)]
    _, before, (summary, *after) = said(*read(*rows))
    assert (before, after) == (list("1A2"), list("2B3")) and "<summary>\nSo far.\n</summary>" in summary
