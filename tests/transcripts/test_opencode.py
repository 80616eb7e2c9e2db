"""opencode's sessions, in miniature."""

import contextlib
import json
import sqlite3
from pathlib import Path

import pytest
from support.logs import opened, read, said, text, write

from clearhead.errors import TranscriptError


def message(role, *parts, **info):
    return {"info": {"role": role, **info}, "parts": [text(each) if isinstance(each, str) else each for each in parts]}


def tool(name, status="completed", **state):
    return {"type": "tool", "tool": name, "callID": name, "state": {"status": status, "input": {}, **state}}


def export(*messages):
    """A message's id is its place, and its time is that many seconds."""
    numbered = [
        each | {"info": each["info"] | {"id": f"msg_{n}", "time": {"created": 1000 * n}}}
        for n, each in enumerate(messages)
    ]
    return {"info": {"id": "ses_a", "projectID": "p", "time": {}}, "messages": numbered}


def chat(letters):
    return [message(("user", "assistant")[n % 2], letter) for n, letter in enumerate(letters)]


def test_a_tools_part_is_both_its_call_and_its_result_however_it_ended():
    picture = {"type": "file", "mime": "image/png", "url": "data:image/png;base64,AAAA"}
    note = {"type": "file", "mime": "text/plain", "url": "file:///a.txt"}
    calls = [
        tool("read", output="ran"),
        tool("edit", "error", error="no such file"),
        tool("bash", "error", error="aborted", metadata={"interrupted": True, "output": "half"}),
        tool("task", "running"),
    ]
    session = export(
        message("user", "Go.", text("Only shown.") | {"ignored": True}, note, picture, summary={"diffs": []}),
        message("assistant", {"type": "step-start"}, *calls),
        message("assistant", "Done.", modelID="gpt-5.1"),
    )
    transcript, exchanges = read(session)
    results = ["ran", "no such file", "half", "[Tool execution was interrupted]"]
    assert said(transcript, exchanges)[-1] == ["Go.", "<media>", "read", "edit", "bash", "task", *results]
    assert (transcript.format, transcript.model) == ("opencode", "gpt-5.1")


@pytest.mark.parametrize("gap", ["", "\n"])
def test_the_line_that_comes_before_an_export_is_skipped(gap):
    Path("log").write_text(f"Exporting session: ses_a{gap}{json.dumps(export(*chat('1A')), indent=2)}")
    assert said(*opened("log")) == [["1"]]


def test_a_failed_reply_is_not_sent_again_unless_the_user_stopped_it():
    failed, stopped = (message("assistant", name, error={"name": name}) for name in ("APIError", "MessageAbortedError"))
    assert said(*read(export(*chat("1"), failed, *chat("2"), stopped, *chat("3C"))))[-1] == [
        *"12",
        "MessageAbortedError",
        "3",
    ]


def test_the_steps_that_early_releases_kept_in_one_message_are_apart():
    start = {"type": "step-start"}
    session = export(*chat("1"), message("assistant", start, tool("read", output="ran"), start, "A"))
    assert said(*read(session)) == [["1"], ["1", "read", "ran"]]


@pytest.mark.parametrize(("tail", "kept"), [({}, ""), ({"tail_start_id": "msg_2"}, "2B")])
def test_a_compaction_leaves_its_summary_and_is_no_step(tail, kept):
    summary = message("assistant", "So far.", summary=True, finish="stop", parentID="msg_4")
    session = export(*chat("1A2B"), message("user", {"type": "compaction", **tail}), summary, *chat("3C"))
    assert said(*read(session)) == [["1"], list("1A2"), ["What did we do so far?", "So far.", *kept, "3"]]


def test_a_result_is_cleared_only_from_the_time_at_which_it_was_pruned():
    pruned = tool("read", output="ran", time={"compacted": 2_500})
    requests = said(*read(export(*chat("1"), message("assistant", pruned), message("assistant", "A"), *chat("2B"))))
    assert requests[1:] == [["1", "read", "ran"], ["1", "read", "[Old tool result content cleared]", "A", "2"]]


def test_a_session_in_the_old_folders_is_put_together():
    session = export(*chat("1A2B"))
    file = write("storage/session/p/ses_a.json", session["info"])
    with pytest.raises(TranscriptError, match="opencode export ses_a"):
        opened(file)
    for each in session["messages"]:
        write(f"storage/message/ses_a/{each['info']['id']}.json", each["info"])
        write(f"storage/part/{each['info']['id']}/prt_0.json", *each["parts"])
    Path("storage/part/msg_0/prt_1.json").write_text("{")
    transcript, exchanges = opened(file)
    assert said(transcript, exchanges) == [["1"], list("1A2")] and "prt_1.json" in transcript.warnings[0]


@pytest.fixture
def database():
    """It is left open, as opencode has it while it runs, so all its rows are still in the write-ahead log."""
    Path("a #1?").mkdir()
    with contextlib.closing(sqlite3.connect("a #1?/opencode.db", isolation_level=None)) as database:
        database.executescript("""
            PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;
            CREATE TABLE session (id, title, parent_id, time_updated);
            CREATE TABLE message (id, session_id, time_created, data);
            CREATE TABLE part (id, message_id, data);
        """)
        sessions = [("old", None, "1A"), ("new", None, "2B"), ("child", "new", "3C"), ("empty", None, "")]
        for time, (id, parent, letters) in enumerate(sessions):
            database.execute("INSERT INTO session VALUES (?, ?, ?, ?)", [id, id.title(), parent, time])
            for n, each in reversed(list(enumerate(export(*chat(letters))["messages"]))):
                database.execute(
                    "INSERT INTO message VALUES (?, ?, ?, ?)", [f"{id}{n}", id, n, json.dumps(each["info"])]
                )
                database.execute("INSERT INTO part VALUES ('p', ?, ?)", [f"{id}{n}", json.dumps(each["parts"][0])])
        yield database


@pytest.mark.parametrize("is_running", [True, False])
def test_the_database_gives_the_newest_session_or_a_chosen_one_and_is_left_alone(database, is_running):
    def on_disk():
        return {
            file: b"" if file.name.endswith("-shm") else file.stat().st_mtime_ns for file in Path("a #1?").iterdir()
        }

    if not is_running:
        database.close()
    before = on_disk()
    transcript, exchanges = opened("a #1?/opencode.db")
    assert said(transcript, exchanges) == [["2"]] and "newest of 3 sessions, new (New)" in transcript.notes[-1]
    assert said(*opened("a #1?/opencode.db", "child")) == [["3"]]
    assert on_disk() == before


def test_a_broken_row_is_left_out_with_a_warning(database):
    database.execute("INSERT INTO part VALUES ('prt_x', 'new0', '{')")
    assert opened("a #1?/opencode.db")[0].warnings == ["prt_x is not a JSON object, so it was left out"]


def test_a_wrong_session_or_database_is_named(database, command):
    assert "the newest are new (New), old (Old)" in command("replay", "a #1?/opencode.db", "--session", "x").err
    assert "this is no database" in command("replay", write("log", export(*chat("1A"))), "--session", "x").err
    database.execute("DROP TABLE session")
    assert "opencode's database (no such table: session)" in command("replay", "a #1?/opencode.db").err
