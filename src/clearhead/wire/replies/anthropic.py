"""Replies in Anthropic Messages."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from clearhead.text import compact_json
from clearhead.wire.detect import WIRES
from clearhead.wire.formats.common import objects_in, string
from clearhead.wire.formats.streams import Event, encode
from clearhead.wire.plain import Json, object_in
from clearhead.wire.replies.base import Call, HiddenTools, Replies, StreamJoiner

_CUT = ("max_tokens", "refusal", "model_context_window_exceeded")
_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


class AnthropicReplies(Replies):
    wire = WIRES["anthropic"]
    path = "/v1/messages"
    output_key = "content"

    def items(self, response: Json) -> list[Json]:
        blocks = objects_in(response, "content")
        content = [block for block in blocks if block.get("type") != "text" or string(block.get("text")).strip()]
        return [{"role": "assistant", "content": content}] if content else []

    def results(self, answers: Sequence[tuple[Call, str]]) -> list[Json]:
        content = [{"type": "tool_result", "tool_use_id": call.id, "content": text} for call, text in answers]
        return [{"role": "user", "content": content}] if content else []

    def is_cut(self, response: Json) -> bool:
        return response.get("stop_reason") in _CUT

    def merged(self, responses: Sequence[Json], hidden: Sequence[HiddenTools]) -> Json:
        return responses[-1] | {"content": self.visible_output(responses, hidden)}

    def error(self, message: str, kind: str, code: str) -> Json:
        return {"type": "error", "error": {"type": kind, "message": message, "code": code}}

    def joiner(self, request: Mapping[str, Any]) -> StreamJoiner:
        return _Joiner(self)

    def is_structured(self, request: Mapping[str, Any]) -> bool:
        config = request.get("output_config")
        return bool(request.get("output_format") or (isinstance(config, dict) and config.get("format")))

    def call_in(self, raw: Json) -> Call | None:
        if raw.get("type") != "tool_use":
            return None
        return Call(string(raw.get("id")), string(raw.get("name")), string(raw.get("input")))

    def renamed(self, raw: Json, name: str, arguments: Json) -> Json:
        return raw | {"name": name, "input": arguments}

    def with_calls(self, items: Sequence[Json], change: Callable[[Json], Json]) -> list[Json]:
        return [
            item | {"content": list(map(change, item["content"]))} if isinstance(item.get("content"), list) else item
            for item in items
        ]

    def joined(self, calls: Sequence[Call], ours: Sequence[Json], theirs: Sequence[Json]) -> list[Json]:
        if not ours or not theirs or theirs[0].get("role") != "user":
            return [*ours, *theirs]
        content = [*ours[0]["content"], *self.wire.as_blocks(theirs[0].get("content"))]
        return [theirs[0] | {"content": content}, *theirs[1:]]


class _Joiner(StreamJoiner):
    def begin(self, hidden: HiddenTools) -> None:
        super().begin(hidden)
        self._message: Json = {}
        self._blocks: dict[int, Json] = {}
        self._fragments: dict[int, dict[str, list[str]]] = {}
        self._places: dict[int, int] = {}
        self._held: list[Event] = []

    def feed(self, event: Event) -> bytes:
        data = event.data or {}
        kind = data.get("type")
        if kind == "message_start":
            self._message = dict(data["message"])
            self.id = string(self._message.get("id")) if self.id is None else self.id
            return b"" if self.is_later_round else event.raw
        if kind in ("content_block_start", "content_block_delta", "content_block_stop"):
            self.has_output = True
            return self._block(event, data)
        if kind == "message_delta":
            counts = {key: value for key, value in (data.get("usage") or {}).items() if value is not None}
            self._message |= (data.get("delta") or {}) | {"usage": (self._message.get("usage") or {}) | counts}
            self.response = self._message | {"content": list(self._blocks.values())}
        elif kind == "error":
            self.failure, self.response = event, None
        elif kind != "message_stop":
            return event.raw
        self._held.append(event)
        self.is_over = kind != "message_delta"
        return b""

    def finish(self, shown: Json | None) -> bytes:
        if not (shown and self.is_later_round):
            return b"".join(event.raw for event in self._held)
        # These replace the counts that the first round gave in `message_start`.
        usage = dict.fromkeys(_INPUT_COUNTS, 0) | shown["usage"]
        return b"".join(
            event.carrying(event.data | {"usage": usage}) if event.data and "delta" in event.data else event.raw
            for event in self._held
        )

    def fail(self, body: Json) -> bytes:
        return encode({"type": "error"} | body, "error")

    def _block(self, event: Event, data: Json) -> bytes:
        index = data["index"]
        if data["type"] == "content_block_start":
            self._blocks[index], self._fragments[index] = dict(data["content_block"]), {}
            call = self.replies.call_in(self._blocks[index])
            if not (call and call.name in self.hidden.names):
                self._places[index] = self.next_place()
        elif data["type"] == "content_block_delta":
            self._add(index, data["delta"])
        else:
            self._close(index)
            if index not in self._places:
                return b"".join(map(self._whole, self.replies.visible([self._blocks[index]], self.hidden)))
        return event.carrying(data | {"index": self._places[index]}) if index in self._places else b""

    def _add(self, index: int, delta: Json) -> None:
        block = self._blocks[index]
        for key, value in delta.items():
            if key == "citation":
                block["citations"] = [*(block.get("citations") or []), value]
            elif key != "type" and isinstance(value, str):
                self._fragments[index].setdefault(key, []).append(value)

    def _close(self, index: int) -> None:
        block = self._blocks[index]
        for key, fragments in self._fragments.pop(index).items():
            if key == "partial_json":
                block["input"] = object_in("".join(fragments)) or block.get("input") or {}
            else:
                block[key] = string(block.get(key)) + "".join(fragments)

    def _whole(self, block: Json) -> bytes:
        index = self.next_place()
        delta = {"type": "input_json_delta", "partial_json": compact_json(block["input"])}
        events: dict[str, Json] = {
            "content_block_start": {"content_block": block | {"input": {}}},
            "content_block_delta": {"delta": delta},
            "content_block_stop": {},
        }
        return b"".join(encode({"type": kind, "index": index} | rest, kind) for kind, rest in events.items())
