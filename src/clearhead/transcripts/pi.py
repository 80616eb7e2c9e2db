"""Session logs of the pi coding agent."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from clearhead.transcripts.transcript import Entry, History, Record, Transcript, last_line_of, located, seconds
from clearhead.wire.formats import FORMATS
from clearhead.wire.plain import Json

_WIRE = FORMATS["anthropic"]
_UNFINISHED = ("aborted", "error")
# What pi puts around its summaries.
_COMPACTED = (
    "The conversation history before this point was compacted into the following summary:\n\n<summary>\n{}\n</summary>"
)
_CAME_BACK = "The following is a summary of a branch that this conversation came back from:\n\n<summary>\n{}</summary>"


def pi(records: Sequence[Record]) -> Transcript | None:
    """Read a pi session. Returns None for any other format."""
    rows = [value for _, value in records if isinstance(value, dict)]
    if not any(row.get("type") == "session" or (row.get("type") == "message" and "message" in row) for row in rows):
        return None
    for place, value in records:
        with located(place):
            value["type"]
    line = last_line_of(records, "id", "parentId") if "parentId" in records[-1].value else list(records)
    history = History(_WIRE, {"model": rows[0].get("modelId"), "cache_control": {"type": "ephemeral"}})
    for number, record in enumerate(line):
        place, row = record
        if row["type"] != "compaction":
            _add(history, record, is_copy=False)
            continue
        with located(place):
            ids = [each.value.get("id") for each in line[:number]]
            first = ids.index(row["firstKeptEntryId"]) if row.get("firstKeptEntryId", "") in ids else number
            history.cut(is_compaction=True)
            summary = {"role": "user", "content": [_WIRE.text_block(_COMPACTED.format(row["summary"]))]}
            history.add(Entry(summary, place, seconds(row.get("timestamp"))))
            for kept in line[row.get("firstKeptEntryIndex", first) : number]:  # early logs have no ids
                _add(history, kept._replace(value=kept.value | {"timestamp": row.get("timestamp")}), is_copy=True)
    return history.transcript("pi")


def _add(history: History, record: Record, *, is_copy: bool) -> None:
    place, row = record
    with located(place):
        match row["type"]:
            case "message":
                message = row["message"]
            case "custom_message":
                message = {"role": "user", "content": row["content"]}
            case "branch_summary" if row["summary"]:
                message = {"role": "user", "content": _CAME_BACK.format(row["summary"])}
            case kind:
                if "message" in row:
                    history.skip(kind, place)
                return
        # pi sends neither an interrupted reply, nor a command that the user ran with `!!`.
        if message.get("stopReason") in _UNFINISHED or message.get("excludeFromContext"):
            return
        if "model" in message:
            history.body = history.body | {"model": message["model"]}
        sent = {"role": "assistant" if message["role"] == "assistant" else "user", "content": list(_blocks(message))}
        history.join(Entry(sent, place, seconds(row.get("timestamp"))), is_copy=is_copy)


def _blocks(message: Json) -> Iterator[Json]:
    if message["role"] == "toolResult":
        result = {
            "type": "tool_result",
            "tool_use_id": message["toolCallId"],
            "content": list(_content(message["content"])),
        }
        yield result | ({"is_error": True} if message.get("isError") else {})
    elif message["role"] == "bashExecution":
        yield _WIRE.text_block(f"<bash-stdout>$ {message['command']}\n{message['output']}</bash-stdout>")
    else:
        yield from _content(message.get("content"))


def _content(content: Any) -> Iterator[Json]:
    for block in _WIRE.as_blocks(content):
        match block["type"]:
            case "text" if block["text"]:
                yield _WIRE.text_block(block["text"])
            case "toolCall":
                yield {"type": "tool_use", "id": block["id"], "name": block["name"], "input": block["arguments"]}
            case "thinking":
                yield {
                    "type": "thinking",
                    "thinking": block["thinking"],
                    "signature": block.get("thinkingSignature", ""),
                }
            case "image":
                yield {
                    "type": "image",
                    "source": {"type": "base64", "media_type": block["mimeType"], "data": block["data"]},
                }
