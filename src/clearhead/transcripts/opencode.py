"""opencode's sessions: exported, in its SQLite database, or in the folders of JSON files that came before it.

It stores every provider's messages in one layout. They are replayed in Anthropic's format.
"""

from __future__ import annotations

import contextlib
import json
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

from clearhead.errors import TranscriptError
from clearhead.prompts import counted
from clearhead.text import clipped
from clearhead.transcripts import files
from clearhead.transcripts.transcript import Entry, History, Record, Transcript, any_has, located
from clearhead.transcripts.usage import logged_calls
from clearhead.wire.formats import FORMATS
from clearhead.wire.harness import ASKS_FOR_A_SUMMARY
from clearhead.wire.plain import Json

_WIRE = FORMATS["anthropic"]
# What opencode itself sends in these cases.
_STANDS_FOR = {"compaction": ASKS_FOR_A_SUMMARY, "subtask": "The following tool was executed by the user"}
_CLEARED, _INTERRUPTED = "[Old tool result content cleared]", "[Tool execution was interrupted]"
_MOST_LISTED = 5
"""An error names this many sessions, so that it fits a few lines."""


def opencode(records: Sequence[Record]) -> Transcript | None:
    """Read the output of `opencode export`. Returns None for any other format."""
    document = records[0].value
    if not (any_has(records[:1], "info", "messages") and isinstance(document["messages"], list)):
        return None
    messages = [Record(f"messages[{number}]", value) for number, value in enumerate(document["messages"])]
    return _read(messages) if not messages or any_has(messages, "info", "parts") else None


def from_database(path: Path, session: str | None) -> Transcript:
    """Read a session from opencode's database, by default the newest that is no subagent's."""
    warnings = list[str]()
    with _opened(path) as database:
        query = (
            "SELECT id, title FROM session WHERE EXISTS (SELECT 1 FROM message WHERE session_id = session.id) "
            "ORDER BY parent_id IS NOT NULL, time_updated DESC"
        )
        titles = {id: clipped(str(title), 50) for id, title in database.execute(query)}
        chosen = _chosen(titles, session)
        messages = list(_stored(database, chosen, warnings))
    transcript = _read(messages)
    transcript.logged = logged_calls(transcript.format, messages, transcript.model or "")
    transcript.warnings += warnings
    if session is None and len(titles) > 1:
        transcript.notes.append(
            f"This is the newest of {counted(len(titles), 'session')}, {chosen} ({titles[chosen]}). "
            "--session chooses another, and `opencode session list` lists them."
        )
    return transcript


def sessions(path: Path, since: float) -> dict[str, int]:
    """Return the ids of the database's sessions that were written to from a time on, each with about its bytes."""
    query = (
        "SELECT session.id, sum(length(part.data)) FROM session JOIN message ON message.session_id = session.id "
        "JOIN part ON part.message_id = message.id WHERE session.time_updated >= ? GROUP BY session.id"
    )
    with _opened(path) as database:
        return dict(database.execute(query, [since * 1000]))


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    path = path.resolve()
    # Without a write-ahead log nobody has the file open, and `immutable` keeps SQLite from making one beside it.
    mode = "mode=ro" if path.with_name(f"{path.name}-wal").exists() else "immutable=1"
    try:
        with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)) as database:
            database.execute("BEGIN")  # one view of a file that opencode may be writing
            yield database
    except sqlite3.Error as error:
        raise TranscriptError(f"cannot be read as opencode's database ({error})") from None


def _chosen(titles: dict[str, str], session: str | None) -> str:
    if not titles:
        raise TranscriptError("the database holds no session with messages")
    if session is not None and session not in titles:
        newest = ", ".join(f"{id} ({title})" for id, title in list(titles.items())[:_MOST_LISTED])
        raise TranscriptError(f"there is no session {session!r} with messages; the newest are {newest}")
    return session or next(iter(titles))


def _stored(database: sqlite3.Connection, session: str, warnings: list[str]) -> Iterator[Record]:
    def rows(query: str, key: str) -> Iterator[tuple[str, Json]]:
        for id, data in database.execute(query, [key]).fetchall():
            try:
                yield id, {**json.loads(data), "id": id}
            except (ValueError, TypeError, RecursionError):
                warnings.append(f"{id} is not a JSON object, so it was left out")

    for id, info in rows("SELECT id, data FROM message WHERE session_id = ? ORDER BY time_created, id", session):
        parts = [part for _, part in rows("SELECT id, data FROM part WHERE message_id = ? ORDER BY id", id)]
        yield Record(id, {"info": info, "parts": parts})


def with_messages(path: Path, records: list[Record], warnings: list[str]) -> list[Record]:
    """Return the file `storage/session/PROJECT/ID.json` as an export, with the messages that lie in files of theirs."""
    info = records[0].value
    if not (any_has(records[:1], "id", "projectID", "time") and str(info["id"]).startswith("ses_")):
        return records
    storage = path.resolve().parent.parent.parent

    def stored(kind: str, owner: object) -> Iterator[Json]:
        for file in sorted((storage / kind / Path(str(owner)).name).glob("*.json")):
            try:
                yield {"id": file.stem, **json.loads(files.text_of(file))}
            except (ValueError, TypeError, RecursionError, TranscriptError):
                warnings.append(f"{file.name} is not a JSON object, so it was left out")

    messages = [{"info": each, "parts": list(stored("part", each["id"]))} for each in stored("message", info["id"])]
    if not messages:
        raise TranscriptError(
            f"the session's messages are not in {storage / 'message'}: leave the file in opencode's storage folder, "
            f"or replay the output of `opencode export {info['id']}`"
        )
    return [Record("", {"info": info, "messages": messages})]


def _read(messages: Sequence[Record]) -> Transcript:
    history, held = History(_WIRE, {"cache_control": {"type": "ephemeral"}}), list[Record]()
    prunings = list[float]()
    for place, message in messages:
        with located(place):
            message["info"]["id"]
            prunings += filter(None, map(_pruned_at, message["parts"]))
    prunings.sort(reverse=True)

    def send(records: Sequence[Record], now: float, *, is_copy: bool) -> None:
        for place, message in records:
            with located(place):
                for role, blocks, time in _turns(message, now):
                    history.join(Entry({"role": role, "content": blocks}, place, time / 1000), is_copy=is_copy)

    for record in messages:
        with located(record.place):
            info = record.value["info"]
            now = info["time"]["created"]
            # On a user's message, `summary` is something else.
            is_summary = info["role"] == "assistant" and bool(info.get("summary"))
            is_compaction = (
                is_summary and not info.get("error") and bool(info.get("finish") or info["time"].get("completed"))
            )
            is_pruned = bool(prunings) and prunings[-1] <= now
            held = _after_summary(held, record) if is_compaction else [*held, record]
            if is_compaction or is_pruned:
                prunings = [time for time in prunings if time > now]
                history.cut(is_compaction=is_compaction)
                send(held if is_compaction else held[:-1], now, is_copy=True)
            if not is_compaction:
                if info["role"] == "assistant" and not is_summary:
                    history.body = history.body | {"model": info.get("modelID")}
                send([record], now, is_copy=is_summary)
    return history.transcript("opencode")


def _after_summary(held: Sequence[Record], summary: Record) -> list[Record]:
    """Return the messages that a compaction leaves: its question, the summary, and the newest turns if it kept any."""
    ids = [message["info"]["id"] for _, message in held]
    if (parent := summary.value["info"].get("parentID")) not in ids:
        return [summary]
    asked = ids.index(parent)
    parts = [part for part in held[asked].value["parts"] if part["type"] == "compaction"]
    tail = parts[0].get("tail_start_id") if parts else None
    kept = held[ids.index(tail) : asked] if tail in ids else []
    return [*held[asked : asked + bool(parts)], summary, *kept, *held[asked + 1 :]]


def _pruned_at(part: Json) -> float:
    return float(part["state"].get("time", {}).get("compacted") or 0) if part["type"] == "tool" else 0


def _turns(message: Json, now: float) -> Iterator[tuple[str, list[Json], float]]:
    """Yield the role, blocks and time of what is sent for a message. One of the model's holds its results too."""
    info, parts = message["info"], message["parts"]
    time = info["time"]["created"]
    if info["role"] == "user":
        yield "user", [block for part in parts for block in _blocks(part)], time
        return
    has_output = any(part["type"] not in ("step-start", "reasoning") for part in parts)
    if (error := info.get("error")) and not (error["name"] == "MessageAbortedError" and has_output):
        return
    steps: list[list[Json]] = [[]]  # early releases kept all the steps of a turn in one message
    for part in parts:
        if part["type"] == "step-start":
            steps.append([])
        steps[-1].append(part)
    for step in steps:
        yield "assistant", [block for part in step for block in _blocks(part)], time
        calls = [part for part in step if part["type"] == "tool"]
        time = max([time, *(call["state"].get("time", {}).get("end", 0) for call in calls)])
        yield "user", [_result(call, now) for call in calls], time


def _blocks(part: Json) -> Iterator[Json]:
    match part["type"]:
        case "text" if part["text"] and not part.get("ignored"):
            yield _WIRE.text_block(part["text"])
        case "compaction" | "subtask":
            yield _WIRE.text_block(_STANDS_FOR[part["type"]])
        case "reasoning":
            providers = [each for each in (part.get("metadata") or {}).values() if isinstance(each, dict)]
            seals = (each.get("signature") or each.get("reasoningEncryptedContent") for each in providers)
            yield {"type": "thinking", "thinking": part["text"], "signature": next(filter(None, seals), "")}
        case "tool":
            yield {
                "type": "tool_use",
                "id": part["callID"],
                "name": part["tool"],
                "input": part["state"].get("input") or {},
            }
        # A text file and a folder are in the text parts beside this one.
        case "file" if part["mime"] not in ("text/plain", "application/x-directory"):
            source = {"type": "url", "url": part["url"]}
            if part["url"].startswith("data:"):
                source = {"type": "base64", "media_type": part["mime"], "data": part["url"].partition(",")[2]}
            yield {"type": "image" if part["mime"].startswith("image/") else "document", "source": source}


def _result(call: Json, now: float) -> Json:
    state, result = call["state"], {"type": "tool_result", "tool_use_id": call["callID"]}
    if state["status"] == "completed":
        if 0 < _pruned_at(call) <= now:
            return result | {"content": _CLEARED}
        media = [block for part in state.get("attachments") or [] for block in _blocks(part)]
        return result | {"content": [*_WIRE.as_blocks(state["output"]), *media] if media else state["output"]}
    about = state.get("metadata") or {}
    if state["status"] == "error" and about.get("interrupted") and isinstance(about.get("output"), str):
        return result | {"content": about["output"]}
    return result | {"content": state["error"] if state["status"] == "error" else _INTERRUPTED, "is_error": True}
