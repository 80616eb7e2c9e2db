"""Anthropic Messages."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from clearhead.wire.formats.base import Opening, Pin, Wire
from clearhead.wire.formats.common import (
    block_parts,
    content_parts,
    objects_in,
    opaque_parts,
    result_parts,
    role_of,
    string,
)
from clearhead.wire.marks import mark_of, unmarked
from clearhead.wire.message import Message, Part, Path, Role
from clearhead.wire.plain import Json, plain

_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system"}
_MOST_MARKS = 4
_STEADY_SECTIONS = 2


class Anthropic(Wire):
    name = "anthropic"
    prompt_keys = ("system", "output_config", "output_format")
    reply_keys = ("max_tokens",)

    def parse(self, raw: Json) -> Message:
        role = role_of(raw, _ROLES)
        if isinstance(raw.get("content"), str):
            return Message(role, tuple(content_parts(raw)), raw)
        blocks = enumerate(objects_in(raw, "content"))
        parts = tuple(part for number, block in blocks for part in _parts(block, ("content", number)))
        return Message("tool" if any(part.kind == "result" for part in parts) else role, parts, raw)

    def tool(self, name: str, description: str, schema: Json) -> Json:
        return {"name": name, "description": description, "input_schema": schema}

    def is_server_held(self, body: Mapping[str, Any], messages: Sequence[Message]) -> bool:
        thread = body.get("thread")
        return isinstance(thread, dict) and thread.get("type") == "continue"

    def pin(self, message: Message) -> Pin | None:
        blocks = self.as_blocks(message.raw.get("content"))
        if summaries := [block for block in blocks if block.get("type") == "compaction"]:
            return Pin("compaction", {"role": message.raw["role"], "content": unmarked(summaries[-1:])})
        if message.role != "system" or message.raw.get("clear_at"):
            return None
        changes_tools = any(block.get("type") != "text" for block in blocks)
        return Pin(message.digest, message.unmarked, required=changes_tools)

    def open_with(self, opening: Opening, users: list[Json]) -> list[Json]:
        sections = [self.text_block(f"{section}\n\n") for section in opening.sections]
        _mark(sections, opening)
        follower = users[0] if users else {"role": "user"}
        content = [*sections, *opening.attachments, *self.as_blocks(follower.get("content"))]
        # A system message must follow a user's turn and lead to the assistant's; a server's summary comes first.
        before, after = ([pin for pin in opening.pins if (pin["role"] == "system") is late] for late in (False, True))
        return [*before, follower | {"content": content}, *users[1:], *after]

    def detach(self, raw: Json, paths: Sequence[Path]) -> Json:
        gone = {path[1] for path in paths}
        results: list[Json] = []
        rest: list[Json] = []
        for number, block in enumerate(raw["content"]):
            if number in gone:
                inner = self.as_blocks(block["content"])
                next(each for each in reversed(inner) if each).update(mark_of(block))
                rest += inner
            else:
                (results if block.get("type") == "tool_result" else rest).append(block)
        return raw | {"content": results + rest}


def _parts(block: Json, path: Path) -> Iterator[Part]:
    kind = str(block.get("type"))
    if kind in ("thinking", "redacted_thinking"):
        sealed = string(block.get("signature") or block.get("data"))
        yield Part("thinking", string(block.get("thinking")), path, encrypted=len(sealed))
    elif kind.endswith("tool_use"):
        name, call_id = string(block.get("name")), string(block.get("id"))
        yield Part("call", string(block.get("input")), name=name, call_id=call_id, server=kind != "tool_use")
    elif kind == "tool_result":
        failed = bool(block.get("is_error")) or block.get("status") == "failed"
        result = Part("result", call_id=string(block.get("tool_use_id")), failed=failed)
        yield from result_parts(block, (*path, "content"), result)
    elif "tool_use_id" in block:
        yield from opaque_parts(block, block["tool_use_id"])
    else:
        yield from block_parts(block, path)


def _mark(sections: list[Json], opening: Opening) -> None:
    """Where the caller caches, keep caching: entries are written only at markers.

    A marker that was folded away moves to the checkpoint's end. Spare ones go on its first sections, which
    the next checkpoint is likely to repeat, so that it does not pay for the system prompt and the task again.
    Each copies the marker that follows it, which keeps long lifetimes ahead of short ones.
    """
    following = [*opening.folded_marks, *opening.later_marks]
    if not following:
        return
    if opening.folded_marks:
        sections[-1] |= plain(following[0])
    spare = _MOST_MARKS - len(opening.head_marks) - len(opening.later_marks) - bool(opening.folded_marks)
    for section in sections[bool(opening.head_marks) : _STEADY_SECTIONS][: max(spare, 0)]:
        section.update(plain(following[0]))
