"""Claude Code's session logs."""

from __future__ import annotations

from collections.abc import Sequence

from clearhead.transcripts.transcript import Entry, Record, Transcript, from_history, last_line_of, located, seconds
from clearhead.wire.formats import FORMATS
from clearhead.wire.plain import Json


def claude_code(records: Sequence[Record]) -> Transcript | None:
    """Read a Claude Code session. Returns None for any other format."""
    linked = [record for record in records if isinstance(record.value, dict) and "parentUuid" in record.value]
    if not linked:
        return None
    # A subagent's records are a conversation of their own.
    linked = [record for record in linked if not record.value.get("isSidechain")] or linked
    wire, entries, model = FORMATS["anthropic"], list[Entry](), None
    for place, value in _spoken(linked):
        with located(place):
            message = value["message"]
            role, content = message["role"], wire.as_blocks(message["content"])
            wire.parse({"role": role, "content": content})
            if message.get("model") == "<synthetic>":
                continue
            model = message.get("model", model)
            if entries and entries[-1].message["role"] == role:  # each block has a line of its own
                content = entries.pop().message["content"] + content
            content = sorted(content, key=lambda block: block.get("type") != "tool_result")
            entries.append(Entry({"role": role, "content": content}, place, seconds(value.get("timestamp"))))
    body: Json = {"model": model, "cache_control": {"type": "ephemeral"}}
    return from_history("Claude Code", wire, body, entries)


def _spoken(records: Sequence[Record]) -> list[Record]:
    """Return the messages that the user did not undo. Claude Code's summaries are skipped, since we replay it all."""
    joined = [
        Record(place, value | {"parent": value["parentUuid"] or value.get("logicalParentUuid") or ""})
        for place, value in records
    ]
    kept = {id(record) for record in last_line_of(joined, "uuid", "parent")}
    replies = {_reply_id(record) for record in joined if id(record) in kept} - {None}
    # Parallel calls and their results branch off the line, and belong to it all the same.
    calls = {str(record.value.get("uuid")) for record in joined if _reply_id(record) in replies}
    return [
        record
        for record in joined
        if record.value.get("type") in ("user", "assistant") and not record.value.get("isCompactSummary")
        if id(record) in kept
        or _reply_id(record) in replies
        or (str(record.value["parent"]) in calls and _is_result(record))
    ]


def _reply_id(record: Record) -> str | None:
    message = record.value.get("message")
    return str(message["id"]) if isinstance(message, dict) and message.get("id") else None


def _is_result(record: Record) -> bool:
    with located(record.place):
        content = record.value["message"]["content"]
        return isinstance(content, list) and any(block.get("type") == "tool_result" for block in content)
