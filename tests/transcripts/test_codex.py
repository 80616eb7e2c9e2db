"""Codex's logs, in miniature."""

import json
import shlex

import pytest
from support.logs import opened, read, said, write

from clearhead.errors import TranscriptError


def row(kind, **payload):
    return {"timestamp": "2026-01-01T00:00:00.000Z", "type": kind, "payload": payload}


def message(role, words):
    block = {"type": "output_text" if role == "assistant" else "input_text", "text": words}
    return row("response_item", type="message", role=role, content=[block])


def call(id):
    return row("response_item", type="function_call", call_id=id, name=f"run_{id}", arguments="{}")


def output(id, words):
    return row("response_item", type="function_call_output", call_id=id, output=words)


def turns(letters):
    return [message(("user", "assistant")[n % 2], letter) for n, letter in enumerate(letters)]


def numbered(rows, start=0):
    return [each | {"ordinal": number} for number, each in enumerate(rows, start)]


META = row("session_meta", id="s", base_instructions={"text": "You are an agent."})
THOUGHT = row("response_item", type="reasoning", summary=[], encrypted_content="sealed")


def test_a_reply_of_several_items_is_one_step_and_events_are_not_sent():
    transcript, exchanges = read(
        META,
        row("turn_context", model="gpt-5.5"),
        message("user", "Go."),
        row("event_msg", type="user_message", message="Go."),
        row("response_item", type="ghost_snapshot", ghost_commit={}),
        message("assistant", "Looking."),
        call("a"),
        call("b"),
        output("a", "A"),
        output("b", "B"),
        message("assistant", "Done."),
    )
    assert said(transcript, exchanges) == [["Go."], ["Go.", "Looking.", "run_a", "run_b", "A", "B"]]
    assert (transcript.format, transcript.model, len(exchanges[0].reply)) == ("Codex", "gpt-5.5", 3)
    assert exchanges[0].request["instructions"] == "You are an agent."


def test_a_prompt_and_tools_that_are_items_are_not_counted_twice():
    tools = row(
        "response_item", type="additional_tools", role="developer", tools=[{"type": "function", "name": "run_a"}]
    )
    prompt = message("developer", "You are an agent.")
    _, [exchange] = read(META, tools, prompt, message("user", "Go."), call("a"))
    assert exchange.request.keys() == {"input"}


def test_a_call_that_was_interrupted_is_answered_as_codex_does():
    rows = [message("user", "Go."), call("a"), call("b"), *turns("2B")]
    assert said(*read(META, *rows))[-1] == ["Go.", "run_a", "run_b", "aborted", "aborted", "2"]


def test_a_compaction_replaces_the_history_and_its_summary_is_no_step():
    left = [each["payload"] for each in (message("user", "1"), message("user", "Summary: So far."))]
    compacted = row("compacted", message="Summary: So far.", replacement_history=left)
    transcript, exchanges = read(META, *turns("1A"), THOUGHT, message("assistant", "So far."), compacted, *turns("2B"))
    assert said(transcript, exchanges) == [["1"], ["1", "Summary: So far.", "2"]]
    assert len(exchanges[0].reply) == 1 and "compacted its own history 1 time" in transcript.notes[-1]


def test_an_early_compaction_keeps_what_the_user_said_and_the_last_summary():
    first, second = (row("compacted", message=words) for words in ("First.", "Second."))
    assert said(*read(META, *turns("1A"), first, *turns("2B"), second, *turns("3C")))[-1] == ["1", "2", "Second.", "3"]


@pytest.mark.parametrize(("undone", "left"), [(0, "1A2B"), (1, "1A"), (2, ""), (9, "")])
def test_a_rollback_undoes_the_users_own_turns(undone, left):
    notice = message("user", "<turn_aborted>Stopped.</turn_aborted>")
    rollback = row("event_msg", type="thread_rolled_back", num_turns=undone)
    requests = said(*read(META, *turns("1A2B"), *[notice] * bool(undone), rollback, *turns("3C")))
    assert requests == [["1"], list("1A2"), [*left, "3"]]


def test_the_packet_that_the_report_names_exists_after_a_rollback(command):
    rollback = row("event_msg", type="thread_rolled_back", num_turns=1)
    report = command("replay", write("log", META, *turns("1A2B"), rollback, *turns("3C"))).out
    assert command(*shlex.split(report.partition("See a packet: clearhead ")[2])).code == 0


def test_a_result_is_cut_to_its_ends_as_the_model_got_it():
    long = output("a", "é" * 50 + "z" * 100) | {"metadata": {"fallback_token_limit_override": 10}}
    requests = said(*read(META, message("user", "Go."), call("a"), long, message("assistant", "Done.")))
    assert requests[-1][-1] == "é" * 10 + "…40 tokens truncated…" + "z" * 20


@pytest.mark.parametrize("model", ["gpt-5.1-codex", "o3"])
def test_a_shells_result_that_was_logged_as_json_is_text_for_the_models_that_got_text(model):
    logged = json.dumps({"output": "a\nb", "metadata": {"exit_code": 2, "duration_seconds": 1.0}})
    rows = [row("turn_context", model=model), *turns("1"), call("a"), output("a", logged), message("assistant", "A")]
    as_text = "Exit code: 2\nWall time: 1 seconds\nOutput:\na\nb"
    assert said(*read(META, *rows))[-1][-1] == (logged if model == "o3" else as_text)


def test_the_layouts_of_the_first_releases_are_read():
    items = [each["payload"] for each in (*turns("1"), call("a"), output("a", "ran"), message("assistant", "A"))]
    header = {"id": "s", "timestamp": "2025-05-01T00:00:00Z", "instructions": None}
    for values in ([header, {"record_type": "state"}, *items], [{"session": header, "items": items}]):
        assert said(*read(*values)) == [["1"], ["1", "run_a", "ran"]]


def test_a_subagent_is_not_billed_for_the_history_that_it_inherited():
    rows = numbered([row("session_meta", subagent_history_start_ordinal=4), META, *turns("1A2B")])
    assert said(*read(*rows)) == [list("1A2")]


def test_a_fork_goes_on_from_the_files_that_it_names():
    def fork(name, parent, end, letters):
        meta = row("session_meta", history_base={"thread_id": parent, "end_ordinal_exclusive": end})
        return write(name, *numbered([meta, *turns(letters)], end))

    first = write("archived_sessions/rollout-x-one.jsonl", *numbered([META, *turns("1A9Z")]))
    fork("sessions/2026/01/01/rollout-x-two.jsonl", "one", 3, "2B")
    last = fork("sessions/2026/01/02/rollout-x-three.jsonl", "two", 6, "3C")
    assert said(*opened(last)) == [list("1A2B3")]
    first.unlink()
    with pytest.raises(TranscriptError, match=r"goes on from rollout-\*one.jsonl"):
        opened(last)
