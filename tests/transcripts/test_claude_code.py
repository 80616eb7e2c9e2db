"""Claude Code's logs, in miniature."""

import json
from pathlib import Path

import pytest
from support.logs import read, said, text, write


def test_claude_code_joins_a_replys_lines_and_skips_what_was_undone_or_a_subagents():
    def line(uuid, parent, role, block, reply=None, **more):
        message = {"role": role, "content": [block]} | ({"id": reply, "model": "claude-opus-5"} if reply else {})
        return {"uuid": uuid, "parentUuid": parent, "type": role, "message": message, **more}

    calls = [{"type": "tool_use", "id": id, "name": "Read", "input": {}} for id in "ab"]
    results = [{"type": "tool_result", "tool_use_id": id, "content": id} for id in "ab"]
    transcript, exchanges = read(
        {"type": "summary", "summary": "An earlier chat"},
        line("1", None, "user", text("Go."), timestamp="1970-01-01T00:01:00.000Z"),
        line("2", "1", "assistant", text("Undone."), "m0"),
        line("3", "1", "assistant", calls[0], "m1"),
        line("4", "3", "assistant", calls[1], "m1"),
        line("5", None, "user", text("A subagent's task."), isSidechain=True),
        line("6", "3", "user", results[0]),
        line("7", "4", "user", results[1]),
        line("7a", "7", "assistant", text("Read."), "m3"),
        {"uuid": "8", "parentUuid": None, "logicalParentUuid": "7a", "type": "system", "subtype": "compact_boundary"},
        line("9", "8", "user", text("A summary."), isCompactSummary=True),
        line("10", "9", "assistant", text("Done."), "m2"),
    )
    assert (transcript.format, transcript.model, exchanges[0].time) == ("Claude Code", "claude-opus-5", 60)
    assert [message["content"] for message in exchanges[1].request["messages"]] == [[text("Go.")], calls, results]
    assert exchanges[2].request["messages"] == [{"role": "user", "content": [text("A summary.")]}]
    assert exchanges[2].reply == [{"role": "assistant", "content": [text("Done.")]}]


@pytest.mark.parametrize("link", ["uuid", "parentUuid"])
def test_a_claude_code_record_whose_link_is_no_string_is_read_in_its_order(link):
    turns = [("user", "Go."), ("assistant", "Yes?"), ("user", "Now."), ("assistant", "Done.")]
    lines = [
        {"uuid": str(n), "parentUuid": str(n - 1), "type": role, "message": {"id": n, "role": role, "content": said}}
        for n, (role, said) in enumerate(turns)
    ]
    lines[1][link] = ["1"]
    assert read(*lines)[0].steps == 2


def chained(*rows):
    """Give each row that has no `type` of a side record an id, and the row before it as its parent."""
    linked = [row for row in rows if not row["type"].startswith("api-request")]
    for number, row in enumerate(linked):
        row |= {"uuid": str(number), "parentUuid": str(number - 1) if number else None}
    return rows


def user(content, **more):
    return {"type": "user", "message": {"role": "user", "content": content}, **more}


def assistant(block, written=None, **more):
    usage = {"cache_creation": written or {}}
    message = {"role": "assistant", "model": "claude-opus-4-5", "content": [block], "usage": usage}
    return {"type": "assistant", "message": message, **more}


def attachment(kind, sent=None, **fields):
    rendered = {"rendered": [{"content": each} for each in sent]} if sent is not None else {}
    return {"type": "attachment", "attachment": {"type": kind, **fields}, **rendered}


def test_each_request_has_the_prompt_and_tools_that_it_names():
    def shape(name):
        tool = {"name": name, "description": "", "input_schema": {"type": "object"}}
        return {"type": "api-request-shape", "shapeHash": name, "shape": {"system": [text(name)], "tools": [tool]}}

    rows = []
    for name, is_new in [("Read", True), ("Plan", True), ("Read", False)]:
        request = {"type": "api-request", "shapeHash": name}
        rows += [user("Go."), *[shape(name)] * is_new, request, assistant(text("Done."))]
    transcript, exchanges = read(*chained(*rows))
    sent = [(each.request["system"], each.request["tools"][0]["name"]) for each in exchanges]
    assert sent == [([text(name)], name) for name in ("Read", "Plan", "Read")]
    assert transcript.notes == []


def test_attachments_and_words_typed_in_mid_turn_are_sent():
    rows = chained(
        user("Go."),
        attachment("date", ["It is Monday."]),
        attachment("prompt_snapshot", systemPrompt=["Never sent again."]),
        attachment("file", filename="a.py", content={"file": {"content": "x = 1"}}),
        attachment("file", filename="a.png", content={"file": {"base64": "AAAA"}}),
        assistant({"type": "tool_use", "id": "a", "name": "Bash", "input": {}}),
        attachment("queued_command", ["<system-reminder>Use tabs.</system-reminder>"], prompt="Use tabs."),
        user([{"type": "tool_result", "tool_use_id": "a", "content": "ran"}]),
        assistant(text("Done.")),
    )
    file = "<system-reminder>\na.py\nx = 1\n</system-reminder>"
    assert said(*read(*rows))[-1] == ["Go.", "It is Monday.", file, "Bash", "ran", "Use tabs."]


def test_what_a_compaction_preserved_follows_its_summary():
    kept = {"preservedSegment": {"headUuid": "1", "tailUuid": "1"}}
    rows = chained(
        user("One."),
        assistant(text("A.")),
        {"type": "system", "subtype": "compact_boundary", "compactMetadata": kept},
        user("A summary.", isCompactSummary=True),
        user("Two."),
        assistant(text("B.")),
    )
    assert said(*read(*rows)) == [["One."], ["A summary.", "A.", "Two."]]


@pytest.mark.parametrize("told_by", ["usage", "request"])
def test_the_one_hour_cache_outlasts_a_pause_and_costs_more_to_write(command, told_by):
    def everything(ttl, turns):
        marks = [{"value": {"type": "ephemeral", "ttl": ttl}}]
        rows = [{"type": "api-request", "shapeHash": "", "cacheControl": marks}] * (told_by == "request")
        for turn in range(turns):
            written = {f"ephemeral_{ttl}_input_tokens": 9} if told_by == "usage" and not turn else None
            asked = user("Go." if turn else "word " * 5_000, timestamp=f"2026-01-01T10:{turn}0:00Z")
            rows += [asked, assistant(text("Done."), written)]
        ran = command("replay", write(Path("log"), *chained(*rows)), "--json", "--store", ":memory:")
        return json.loads(ran.out)[0]["everything"]

    assert everything("5m", 2)["cache_hits"] == 0
    assert everything("1h", 2)["cache_hits"] == pytest.approx(0.5, abs=0.01)
    # Anthropic charges 2 and 1.25 times the price of input.
    assert everything("1h", 1)["dollars"] / everything("5m", 1)["dollars"] == pytest.approx(2 / 1.25, abs=0.01)
