"""Claude Code's session logs."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from clearhead.transcripts.transcript import (
    Entry,
    History,
    Record,
    Transcript,
    any_has,
    last_line_of,
    located,
    seconds,
)
from clearhead.wire.formats import FORMATS
from clearhead.wire.harness import REMINDER
from clearhead.wire.plain import Json, objects_in, string

_WIRE = FORMATS["anthropic"]
_ATTACHED_TEXT = {
    "file": ("content", "file", "content"),
    "nested_memory": ("content", "content"),
    "edited_text_file": ("snippet",),
    "directory": ("content",),
    "selected_lines_in_ide": ("content",),
    "skill_listing": ("content",),
    "hook_additional_context": ("content",),
    "plan_file_reference": ("planContent",),
    "deferred_tools_delta": ("addedLines",),
    "agent_listing_delta": ("addedLines",),
    "mcp_instructions_delta": ("addedBlocks",),
}
"""Where each type of attachment has its text, in the releases that do not log what was sent for it."""


def claude_code(records: Sequence[Record]) -> Transcript | None:
    """Read a Claude Code session. Returns None for any other format."""
    if not any_has(records, "parentUuid"):
        return None
    records = [record for record in records if isinstance(record.value, dict)]
    linked = [record for record in records if "parentUuid" in record.value]
    # A subagent's records are a conversation of their own.
    spoken = _spoken([record for record in linked if not record.value.get("isSidechain")] or linked)
    history, shapes = History(_WIRE, {"cache_control": {"type": "ephemeral"}}), dict[str, Json]()
    preserved: Sequence[Record] = []
    for record in records:
        place, row = record
        with located(place):
            if row.get("type") == "api-request-shape":
                shapes[row["shapeHash"]] = {
                    key: row["shape"][key] for key in ("system", "tools") if key in row["shape"]
                }
            elif row.get("type") == "api-request":
                history.body = history.body | shapes.get(row["shapeHash"], {})
                _keep_cache(history, any(mark["value"].get("ttl") == "1h" for mark in row.get("cacheControl") or []))
            elif id(row) not in spoken:
                continue
            elif row.get("subtype") == "compact_boundary":
                history.cut(is_compaction=True)
                preserved = _preserved(row, [each for each in linked if id(each.value) in spoken])
            else:
                _add(history, record, is_copy=False)
                for kept in preserved:  # they follow the summary
                    _add(history, kept._replace(value=kept.value | {"timestamp": row.get("timestamp")}), is_copy=True)
                preserved = []
    return history.transcript("Claude Code")


def _add(history: History, record: Record, *, is_copy: bool) -> None:
    place, row = record
    with located(place):
        if row.get("type") == "attachment":
            role, content = "user", list(_attached(row))
        elif row.get("type") in ("user", "assistant") and (message := row["message"]).get("model") != "<synthetic>":
            role, content = message["role"], _WIRE.as_blocks(message["content"])
            if "model" in message:
                history.body = history.body | {"model": message["model"]}
            written = (message.get("usage") or {}).get("cache_creation") or {}
            if any(written.values()):
                _keep_cache(history, bool(written.get("ephemeral_1h_input_tokens")))
        else:
            return
        sent = {"role": role, "content": content}
        objects_in(sent, "content")
        history.join(Entry(sent, place, seconds(row.get("timestamp"))), is_copy=is_copy)  # each block has its own line


def _keep_cache(history: History, for_an_hour: bool) -> None:
    history.body = history.body | {"cache_control": {"type": "ephemeral"} | ({"ttl": "1h"} if for_an_hour else {})}


def _attached(row: Json) -> Iterator[Json]:
    """Yield the blocks that were sent for an attachment. Many kinds are only bookkeeping."""
    attachment = row["attachment"]
    if attachment["type"] == "queued_command":  # typed while the agent was at work
        yield from _WIRE.as_blocks(attachment["prompt"])
    elif "rendered" in row:
        yield from (block for message in row["rendered"] for block in _WIRE.as_blocks(message["content"]))
    elif keys := _ATTACHED_TEXT.get(attachment["type"]):
        found: Any = functools.reduce(lambda node, key: node.get(key) or {}, keys, attachment)
        if found:
            text = "\n".join(map(string, found)) if isinstance(found, list) else string(found)
            name = attachment.get("filename") or attachment.get("path")
            yield _WIRE.text_block("\n".join(filter(None, [f"<{REMINDER}>", name, text, f"</{REMINDER}>"])))


def _preserved(boundary: Json, records: Sequence[Record]) -> Sequence[Record]:
    """Return the newest messages, if a compaction kept them beside its summary."""
    segment = (boundary.get("compactMetadata") or {}).get("preservedSegment") or {}
    places = {str(record.value.get("uuid")): number for number, record in enumerate(records)}
    head, tail = (places.get(segment.get(key, "")) for key in ("headUuid", "tailUuid"))
    return [] if head is None or tail is None else records[head : tail + 1]


def _spoken(records: Sequence[Record]) -> set[int]:
    """Return the identities of the rows that the user did not undo."""
    joined = [
        Record(place, row | {"parent": row["parentUuid"] or row.get("logicalParentUuid") or ""})
        for place, row in records
    ]
    kept = {id(record) for record in last_line_of(joined, "uuid", "parent")}
    replies = {_reply_id(record) for record in joined if id(record) in kept} - {None}
    # Parallel calls and their results branch off the line, and belong to it all the same.
    calls = {str(record.value.get("uuid")) for record in joined if _reply_id(record) in replies}
    return {
        id(original.value)
        for original, record in zip(records, joined, strict=True)
        if id(record) in kept
        or _reply_id(record) in replies
        or (str(record.value["parent"]) in calls and record.value.get("type") == "user" and _is_result(record))
    }


def _reply_id(record: Record) -> str | None:
    message = record.value.get("message")
    return str(message["id"]) if isinstance(message, dict) and message.get("id") else None


def _is_result(record: Record) -> bool:
    with located(record.place):
        content = record.value["message"]["content"]
        return isinstance(content, list) and any(block.get("type") == "tool_result" for block in content)
