"""Session logs of the pi coding agent."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from clearhead.transcripts.transcript import Entry, Record, Transcript, from_history, last_line_of, located, seconds
from clearhead.wire.formats import FORMATS
from clearhead.wire.plain import Json

_WIRE = FORMATS["anthropic"]
_UNFINISHED = ("aborted", "error")


def pi(records: Sequence[Record]) -> Transcript | None:
    """Read a pi session. Returns None for any other format."""
    first = records[0].value
    if not (isinstance(first, dict) and first.get("type") == "session"):
        return None
    for place, value in records:
        with located(place):
            value["type"]
    if "parentId" in records[-1].value:
        records = last_line_of(records, "id", "parentId")
    entries, model = list[Entry](), first.get("modelId")
    for place, value in records:
        with located(place):
            # pi does not send an interrupted reply back to the model.
            if value["type"] != "message" or (message := value["message"]).get("stopReason") in _UNFINISHED:
                continue
            role = "assistant" if message["role"] == "assistant" else "user"
            model = message.get("model", model)
            if content := list(_blocks(message)):
                if entries and entries[-1].message["role"] == role:
                    content = entries.pop().message["content"] + content
                entries.append(Entry({"role": role, "content": content}, place, seconds(value.get("timestamp"))))
    return from_history("pi", _WIRE, {"model": model, "cache_control": {"type": "ephemeral"}}, entries)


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
