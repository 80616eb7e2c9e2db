"""Codex's session logs, which it calls rollouts."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from clearhead.errors import TranscriptError
from clearhead.transcripts import files
from clearhead.transcripts.transcript import Entry, History, Record, Transcript, any_has, located, objects, seconds
from clearhead.wire.formats import FORMATS
from clearhead.wire.harness import own_words
from clearhead.wire.plain import Json, object_in

_WIRE = FORMATS["responses"]
_NOT_SENT = ("ghost_snapshot", "other")
_OWN_NOTES = "internal_chat_message_metadata_passthrough"
_OUTPUT_TYPES = {
    "function_call": "function_call_output",
    "local_shell_call": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
}
_GETS_TEXT = re.compile(r"gpt-5(-codex|\.\d)")
"""The models that were sent a shell's result as text, by the releases that logged it as JSON."""
_FOLDERS = ("sessions", "archived_sessions")
# Codex cuts a result by its own estimate of tokens, and allows a fifth over the model's limit.
_BYTES_A_TOKEN, _ALLOWANCE = 4, 1.2


def codex(records: Sequence[Record]) -> Transcript | None:
    """Read a Codex session. Returns None for any other format."""
    if (rows := _rows(records)) is None:
        return None
    session, summaries = _Session(rows), _summaries(rows)
    for number, (place, row) in enumerate(rows):
        if number not in summaries:
            with located(place):
                session.read(row, place)
    return session.history.transcript("Codex")


def with_start(path: Path, records: list[Record], warnings: list[str]) -> list[Record]:
    """Return a forked or rewound session's records, with those that it leaves in the files that it goes on from."""
    start, rows, seen = list[Record](), records, {path.resolve()}
    while base := _base(rows):
        id, end = base
        root = next((folder.parent for folder in path.resolve().parents if folder.name in _FOLDERS), None)
        folders = [f"{folder}/**/" for folder in _FOLDERS] if root else [""]
        patterns = (f"{folder}rollout-*{glob.escape(id)}.jsonl*" for folder in folders)
        found = (file for each in patterns for file in (root or path.resolve().parent).glob(each) if file not in seen)
        if (file := next(found, None)) is None:
            raise TranscriptError(f"the session goes on from rollout-*{id}.jsonl: put that file beside this one")
        seen.add(file)
        try:
            theirs = list[str]()
            rows = list(objects(files.records_in(files.text_of(file), theirs)))
        except TranscriptError as error:
            raise TranscriptError(f"{file.name}: {error}") from None
        warnings += [f"{file.name}: {warning}" for warning in theirs]
        with located(file.name):
            start[:0] = [Record(f"{file.name}, {place}", row) for place, row in rows if row["ordinal"] < end]
    return [records[0], *start, *records[1:]]


def _base(records: Sequence[Record]) -> tuple[str, int] | None:
    """Return the id of the file that holds a session's start, and the ordinal of the row at which that ends."""
    place, first = records[0]
    if not (isinstance(first, dict) and first.get("type") == "session_meta"):
        return None
    with located(place):
        base = first["payload"].get("history_base")
        return (Path(base["thread_id"]).name, int(base["end_ordinal_exclusive"])) if base else None


def _rows(records: Sequence[Record]) -> Sequence[Record] | None:
    """Return a log's rows in today's layout. The first releases wrote one document, and the next wrote bare items."""
    if any_has(records, "timestamp", "type", "payload"):
        for place, row in objects(records):
            with located(place):
                row["type"], row["payload"].keys()
        return records
    first = records[0].value
    if any_has(records[:1], "session", "items"):
        with located("items"):
            items = [Record(f"items[{number}]", item) for number, item in enumerate(first["items"])]
    elif any(value == {"record_type": "state"} for _, value in records) or (
        any_has(records[:1], "id", "timestamp", "instructions") and "input" not in first
    ):
        items = list(records)
    else:
        return None
    return [Record(at, {"type": "response_item", "payload": item}) for at, item in objects(items) if "type" in item]


def _summaries(rows: Sequence[Record]) -> set[int]:
    """Return the indexes of the rows in which the model wrote a summary. They never enter the history as they are."""
    found, items = set[int](), list[tuple[int, Json]]()
    for number, (place, row) in enumerate(rows):
        if row["type"] == "response_item":
            items.append((number, row["payload"]))
        elif row["type"] == "compacted" and items and items[-1][1].get("role") == "assistant":
            with located(place):
                said = _WIRE.reply_text([items[-1][1]]).strip()
                if said and (row["payload"].get("message") or "").rstrip().endswith(said):
                    found.add(items.pop()[0])
                    while items and items[-1][1].get("type") == "reasoning":
                        found.add(items.pop()[0])
            items = []
    return found


class _Session:
    """Keeps the history as Codex does, row by row."""

    def __init__(self, rows: Sequence[Record]) -> None:
        self.history = History(_WIRE, {})
        self._unanswered: list[Json] = []
        self._longest_result: float | None = None
        """In bytes."""
        place, first = next(
            (each for each in rows if each.value["type"] == "session_meta"), Record("", {"payload": {}})
        )
        with located(place):
            meta = first["payload"]
            # A subagent and a fork begin with their parent's history.
            base = meta.get("history_base") or {}
            self._first_own = meta.get("subagent_history_start_ordinal") or base.get("end_ordinal_exclusive") or 0
            prompt = (meta.get("base_instructions") or {}).get("text")
        items = [item for place, row in rows for item in _items(row, place)]
        self._answered = {str(item.get("call_id")) for item in items if str(item.get("type")).endswith("_output")}
        # For models that take their tools as an item, the prompt is an item too.
        if prompt and not any(item.get("type") == "additional_tools" for item in items):
            self.history.body = {"instructions": prompt}

    def read(self, row: Json, place: str) -> None:
        payload, time = row["payload"], seconds(row.get("timestamp"))
        match row["type"]:
            case "turn_context":
                self.history.body = self.history.body | {"model": payload.get("model")}
                if policy := payload.get("truncation_policy"):
                    unit = _BYTES_A_TOKEN if policy["mode"] == "tokens" else 1
                    self._longest_result = policy["limit"] * unit * _ALLOWANCE
            case "response_item":
                tokens = (row.get("metadata") or {}).get("fallback_token_limit_override")
                item = _as_text(payload) if _GETS_TEXT.match(self.history.body.get("model") or "") else payload
                item = _shortened(item, tokens * _BYTES_A_TOKEN if tokens else self._longest_result)
                self._add(Entry(item, place, time), is_copy=row.get("ordinal", 0) < self._first_own)
            case "compacted":
                items = _items(row, place) or self._left_by_summary(payload["message"])
                self._unanswered = []
                self.history.cut(is_compaction=row.get("ordinal", 0) >= self._first_own)
                for item in items:
                    self._add(Entry(item, place, time), is_copy=True)
            case "event_msg" if payload.get("type") == "thread_rolled_back":
                turns = [number for number, entry in enumerate(self.history.entries) if _starts_a_turn(entry.message)]
                if turns and payload["num_turns"]:
                    self._unanswered = []
                    self.history.cut(turns[-payload["num_turns"] :][0])

    def _add(self, entry: Entry, *, is_copy: bool) -> None:
        item = {key: value for key, value in entry.message.items() if key != _OWN_NOTES}
        entry = entry._replace(message=item)
        if (kind := item.get("type")) in _NOT_SENT:
            return
        if self._unanswered and _WIRE.parse(item).role != "assistant":
            for output in self._unanswered:
                self.history.add(entry._replace(message=output))
            self._unanswered = []
        self.history.add(entry, is_copy=is_copy)
        if kind in _OUTPUT_TYPES and str(item["call_id"]) not in self._answered:
            self._unanswered.append({"type": _OUTPUT_TYPES[kind], "call_id": item["call_id"], "output": "aborted"})

    def _left_by_summary(self, summary: str) -> list[Json]:
        """Return the history after a compaction that logged only its summary: the prompts and what the user said."""
        items = (entry.message for entry in self.history.entries)
        kept = [item for item in items if item.get("role") in ("developer", "user") and "type" in item]
        # It has no type, so that the next summary replaces it.
        return [*kept, _WIRE.text_message("user", summary)]


def _items(row: Json, place: str) -> list[Json]:
    """Return the items of a request that a row holds."""
    if row["type"] == "response_item":
        return [row["payload"]]
    with located(place):
        return [{**item} for item in row["payload"].get("replacement_history") or []]


def _starts_a_turn(item: Json) -> bool:
    message = _WIRE.parse(item)
    return message.role == "user" and any(
        part.kind != "text" or own_words(part.text).text.strip() for part in message.parts
    )


def _as_text(item: Json) -> Json:
    """Return a shell's result in the plain layout that Codex sends, if the log has it as JSON."""
    ran = object_in(item["output"]) if isinstance(item.get("output"), str) else None
    if not (ran and ran.keys() == {"output", "metadata"} and isinstance(about := ran["metadata"], dict)):
        return item
    if about.keys() != {"exit_code", "duration_seconds"}:
        return item
    heading = f"Exit code: {about['exit_code']}\nWall time: {about['duration_seconds']:g} seconds\nOutput:\n"
    return item | {"output": heading + ran["output"]}


def _shortened(item: Json, limit: float | None) -> Json:
    """Return an item as it was sent. The log has a result whole, where the model got its two ends."""
    output: Any = item.get("output")
    if isinstance(output, dict) and "content" in output:  # as the first releases logged it
        output = output["content"]
    if limit and isinstance(output, list):
        output = list(_shortened_blocks(output, int(limit)))
    elif limit and isinstance(output, str):
        output = _ends(output, int(limit))
    return item if output is None else item | {"output": output}


def _shortened_blocks(blocks: list[Json], limit: int) -> Iterator[Json]:
    for block in blocks:
        if block["type"] != "input_text":
            yield block
        elif limit > 0:
            yield block | {"text": _ends(block["text"], limit)}
            limit -= len(block["text"].encode(errors="replace"))


def _ends(text: str, limit: int) -> str:
    if len(data := text.encode(errors="replace")) <= limit:
        return text
    head, tail = (end.decode(errors="ignore") for end in (data[: limit // 2], data[len(data) - limit // 2 :]))
    return f"{head}…{-(-(len(data) - limit) // _BYTES_A_TOKEN)} tokens truncated…{tail}"
