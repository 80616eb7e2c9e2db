"""What a format must tell the core, and the rewriting that all formats share."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from clearhead.text import compact_json
from clearhead.wire.formats import common as blocks
from clearhead.wire.marks import mark_of, unmarked
from clearhead.wire.message import Change, Message, Path
from clearhead.wire.plain import Json, copied

_GONE: Json = {}


class Pin(NamedTuple):
    """What must still be sent when its message is folded. A later pin with the same key replaces an earlier one."""

    key: str
    raw: Json
    required: bool = True


class Opening(NamedTuple):
    """What stands in for the folded messages."""

    sections: Sequence[str]
    attachments: Sequence[Json]
    pins: Sequence[Json]
    folded_marks: Sequence[Json] = ()
    head_marks: Sequence[Json] = ()
    """The markers on the system prompt and the tools."""
    later_marks: Sequence[Json] = ()


class Wire(ABC):
    name: ClassVar[str]
    history_key: ClassVar[str] = "messages"
    text_type: ClassVar[str] = "text"
    prompt_keys: ClassVar[tuple[str, ...]]
    """The fields, other than the tools, whose content the model reads."""
    reply_keys: ClassVar[tuple[str, ...]]

    @abstractmethod
    def parse(self, raw: Json) -> Message: ...

    @abstractmethod
    def tool(self, name: str, description: str, schema: Json) -> Json: ...

    def is_lead(self, raw: Json) -> bool:
        """Whether an item at the start of the list belongs to the control layer."""
        return raw.get("role") in ("system", "developer")

    def lead_count(self, items: Sequence[Any]) -> int:
        """How many items do so, in a list that has not been checked yet."""
        return sum(1 for _ in itertools.takewhile(lambda item: isinstance(item, dict) and self.is_lead(item), items))

    def reply_tokens(self, field: Callable[[str], object]) -> int | None:
        """A request's limit on its reply, given a way to look up its fields."""
        return next((value for key in self.reply_keys if isinstance(value := field(key), int)), None)

    def is_server_held(self, body: Mapping[str, Any], messages: Sequence[Message]) -> bool:
        return False

    def holds_tools(self, items: Sequence[Message]) -> bool:
        """Whether tools are declared among the items, in place of the field."""
        return False

    def pin(self, message: Message) -> Pin | None:
        return Pin(message.digest, message.unmarked, required=False) if message.role == "system" else None

    def takes_bare_reply(self, history: Sequence[Message]) -> bool:
        """Whether a checkpoint may follow a turn of the assistant's that is only text."""
        return False

    def open_with(self, opening: Opening, users: list[Json]) -> list[Json]:
        """A checkpoint's messages, and the user's that follow it. It joins the first, as some servers demand."""
        text = "\n\n".join(opening.sections)
        follower = users[0] if users else None
        theirs = follower.get("content") if follower else None
        mark = opening.folded_marks[0] if opening.folded_marks else {}
        content: str | list[Json]
        if mark or opening.later_marks or opening.attachments or isinstance(theirs, list):
            content = [self.text_block(text) | mark, *opening.attachments, *self.as_blocks(theirs)]
        else:
            content = f"{text}\n\n{theirs}" if theirs else text
        return [*opening.pins, (follower or {"role": "user"}) | {"content": content}, *users[1:]]

    def text_block(self, text: str) -> Json:
        return {"type": self.text_type, "text": text}

    def as_blocks(self, content: str | list[Json] | None) -> list[Json]:
        return content if isinstance(content, list) else [self.text_block(content)] if content else []

    def attachment(self, message: Message, part: int) -> Json:
        block: Json = unmarked(_at(message.raw, message.parts[part].path))
        return block

    def change(self, message: Message, changes: tuple[Change, ...]) -> Message:
        """The message as it is sent. All that the changes do not name stays as it is."""
        if not changes:
            return message
        if message.changed is None or message.changed[0] != changes:
            raw = copied(message.raw)
            for change in changes:
                self._apply(raw, message, change)
            detached = [message.parts[change.part].path for change in changes if change.action == "detach"]
            raw = _pruned(self.detach(raw, detached) if detached else raw)
            if raw.get("content") == [] and (fillers := [change.text for change in changes if change.text]):
                raw["content"] = [self.text_block(fillers[0])]
            message.changed = changes, self.parse(raw)
        return message.changed[1]

    def detach(self, raw: Json, paths: Sequence[Path]) -> Json:
        """Turn results into a user's content."""
        content = [_at(raw, path) for path in paths]
        return {"role": "user", "content": [block for each in content for block in self.as_blocks(each)]}

    def _apply(self, raw: Json, message: Message, change: Change) -> None:
        part = message.parts[change.part]
        holder, key = _at(raw, part.path[:-1]), part.path[-1]
        if change.action == "drop":
            holder[key] = _GONE
        elif part.kind in ("media", "document"):
            holder[key] = self.text_block(change.text) | mark_of(holder[key])
        elif isinstance(content := holder.get(key), list):
            texts = [number for number, block in enumerate(content) if blocks.readable(block) is not None]
            mark = next((mark for number in reversed(texts) if (mark := mark_of(content[number]))), {})
            for number in texts:
                content[number] = _GONE
            if not texts:
                content.append(_GONE)
            content[texts[0] if texts else -1] = self.text_block(change.text) | mark
        else:
            holder[key] = change.text


def tool_name(tool: Json) -> str:
    inner = tool.get(str(tool.get("type")))
    return blocks.string((inner if isinstance(inner, dict) else tool).get("name"))


def tool_text(tool: Json) -> str:
    return compact_json(unmarked(tool))


def _at(node: Any, path: Path) -> Any:
    for step in path:
        node = node[step]
    return node


def _pruned(node: Any) -> Any:
    if isinstance(node, list):
        return [_pruned(item) for item in node if item is not _GONE]
    return {key: _pruned(item) for key, item in node.items()} if isinstance(node, dict) else node
