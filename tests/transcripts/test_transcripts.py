"""Each agent's log format, in miniature."""

import contextlib
import json
import random
from pathlib import Path

import pytest
from support.mutation import mutated
from support.validators import validate

from clearhead import ClearheadError, transcripts


def requests():
    return [exchange.request for exchange in transcripts.read(Path("log")).exchanges]


def read(*values):
    """Each format's sample is also read as Windows and `jq` save it, and with faults, which must be named."""
    lines = [json.dumps(value) for value in values]
    for seed in range(150):
        Path("log").write_text("\n".join(map(json.dumps, mutated(list(values), random.Random(seed)))))
        with contextlib.suppress(ClearheadError):
            requests()
    Path("log").write_text("\n".join(lines))
    clean = requests()
    for saved in (
        "\r\n".join(lines).encode("utf-16"),
        "\r".join(lines).encode(),
        json.dumps(values, indent=2).encode(),
    ):
        Path("log").write_bytes(saved)
        assert requests() == clean
    transcript = transcripts.read(Path("log"))
    exchanges = list(transcript.exchanges)
    for exchange in exchanges:
        validate(transcript.wire.name, exchange.request)
    return transcript, exchanges


def text(words):
    return {"type": "text", "text": words}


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


def test_mini_swe_agent_without_tool_calls_sets_user_results():
    turns = [("user", "Go."), ("assistant", "```bash\nls\n```"), ("user", "a.py"), ("assistant", "Done."), ("exit", "")]
    messages = [{"role": role, "content": content, "extra": {"cost": 1}} for role, content in turns]
    transcript, exchanges = read({"trajectory_format": "mini-swe-agent-1", "messages": messages})
    assert transcript.user_results and exchanges[1].request["messages"][2] == {"role": "user", "content": "a.py"}


def test_swe_agent_pairs_results_and_finds_its_model():
    call = {"id": "a", "type": "function", "function": {"name": "bash", "arguments": "{}"}}
    history = [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": "", "thought": "Hm.", "tool_calls": [call]},
        {"role": "tool", "content": "a.py", "tool_call_ids": ["a"]},
        {"role": "assistant", "content": "Done."},
    ]
    config = json.dumps({"agent": {"model": {"name": "gpt-4o"}}})
    transcript, _ = read({"trajectory": [], "history": history, "replay_config": config})
    assert (transcript.format, transcript.model, transcript.steps, transcript.user_results) == (
        "SWE-agent",
        "gpt-4o",
        2,
        False,
    )


def test_atif_gives_each_call_its_own_result():
    calls = [{"tool_call_id": id, "function_name": "bash", "arguments": {"command": id}} for id in "ab"]
    results = [{"source_call_id": id, "content": f"ran {id}"} for id in "ba"]
    steps = [
        {"source": "user", "message": "Go."},
        {"source": "agent", "message": "", "tool_calls": calls, "observation": {"results": results}},
        {"source": "agent", "message": "Done."},
    ]
    _, exchanges = read({"schema_version": "ATIF-v1.4", "agent": {"model_name": "gpt-4o"}, "steps": steps})
    answers = [(message["tool_call_id"], message["content"]) for message in exchanges[1].request["messages"][2:]]
    assert answers == [("a", "ran a"), ("b", "ran b")]


@pytest.mark.parametrize("link", ["uuid", "parentUuid"])
def test_a_claude_code_record_whose_link_is_no_string_is_read_in_its_order(link):
    turns = [("user", "Go."), ("assistant", "Yes?"), ("user", "Now."), ("assistant", "Done.")]
    lines = [
        {"uuid": str(n), "parentUuid": str(n - 1), "type": role, "message": {"id": n, "role": role, "content": said}}
        for n, (role, said) in enumerate(turns)
    ]
    lines[1][link] = ["1"]
    assert read(*lines)[0].steps == 2
