"""Anthropic Messages."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence

from clearhead.text import compact_json
from clearhead.wire.formats.base import Body, Opening, OverflowPhrases, Pin, Sdk, role_of
from clearhead.wire.formats.chat import is_chat_block, is_chat_message, is_chat_tool
from clearhead.wire.formats.common import (
    CommonFormat,
    block_parts,
    content_parts,
    mark_of,
    opaque_parts,
    result_parts,
)
from clearhead.wire.formats.streams import Event, StreamJoiner, encode
from clearhead.wire.message import Call, HiddenTools, Message, Part, Path, Role
from clearhead.wire.plain import Json, field_of, listed, object_in, objects_in, plain, string

_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system"}
_OWN_BLOCKS = ("tool_use", "tool_result", "server_tool_use", "redacted_thinking", "image", "document")
_USUAL_REPLY_LIMIT = 8_192
_MOST_MARKS = 4
_STEADY_SECTIONS = 2
_CUT = ("max_tokens", "refusal", "model_context_window_exceeded", "schema_enforcement_failed", "server_timeout")
# DeepSeek answers to Claude's names too. It signs with the reply's id, and demands its thinking back.
_NO_SIGNATURE = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


class Anthropic(CommonFormat):
    name = "anthropic"
    provider = "anthropic"
    path = "/v1/messages"
    host = "api.anthropic.com"
    key_headers = ("authorization", "x-api-key")
    telltale_header = "anthropic-version"
    sdk = Sdk("anthropic", "AnthropicError")
    overflow_phrases = OverflowPhrases(
        signs=("prompt (?:is )?too long", "exceed context limit", "input is too long"),
        window=(r"(?:\d > |tokens > )(\d{3,9})",),
        prompt=(r"(?:too long: |context limit: )(\d{1,9})",),
        counts_reply=("exceed context limit",),
    )
    caches_unasked = False
    system_key = "system"
    prompt_keys = ("system", "output_config", "output_format")
    reply_limit_keys = ("max_tokens",)
    server_history_keys = ("thread",)
    output_key = "content"

    def headers(self, key: str) -> dict[str, str]:
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})

    def recognises(self, request: Body) -> bool:
        """Decide by the first thing that only this format or only Chat Completions has."""
        if "messages" not in request:
            return False
        for tool in listed(request.get("tools")):
            if is_chat_tool(tool):
                return False
            if field_of(tool, "input_schema") is not None:
                return True
        if "system" in request or "thread" in request or "anthropic_version" in request:
            return True
        for place, message in enumerate(listed(request["messages"])):
            if is_chat_message(message, place):
                return False
            for block in listed(field_of(message, "content")):
                if field_of(block, "type") in _OWN_BLOCKS or field_of(block, "signature"):
                    return True
                if is_chat_block(block):
                    return False
        # What is left is plain text, and either reading gives a packet that both formats accept.
        return "claude" in str(request.get("model")) and "max_tokens" in request

    def blank(self, model: str, reply_tokens: int | None) -> Json:
        """Anthropic demands a limit on the reply, and caches only if asked to."""
        return super().blank(model, reply_tokens or _USUAL_REPLY_LIMIT) | {"cache_control": {"type": "ephemeral"}}

    def extended(self, request: Body, items: Sequence[Json]) -> Json:
        """Leave out the tokens, which hold only for the history that they came with."""
        longer = {
            key: value for key, value in super().extended(request, items).items() if key != "fallback_credit_token"
        }
        if field_of(longer.get("resumption"), "token"):
            longer["resumption"] = {key: value for key, value in longer["resumption"].items() if key != "token"}
        return longer

    def next_round(self, request: Body, response: Json, items: Sequence[Json]) -> Json:
        """Stay in the container that holds the model's files."""
        longer, given = self.extended(request, items), request.get("container")
        if id := field_of(response.get("container"), "id"):
            longer["container"] = given | {"id": id} if isinstance(given, dict) else id
        return longer

    def is_resuming(self, request: Body) -> bool:
        return bool(field_of(request.get("resumption"), "token") or request.get("fallback_credit_token"))

    def parse(self, raw: Json) -> Message:
        role = role_of(raw, _ROLES)
        if isinstance(raw.get("content"), str):
            return Message(role, tuple(content_parts(raw)), raw, self)
        blocks = enumerate(objects_in(raw, "content"))
        parts = tuple(part for number, block in blocks for part in _parts(block, ("content", number)))
        return self.message(role, parts, raw)

    def tool(self, name: str, description: str, schema: Json) -> Json:
        return {"name": name, "description": description, "input_schema": schema}

    def is_server_held(self, request: Body, messages: Sequence[Message]) -> bool:
        """A thread's first request counts too: the later ones build on its tools, its history and its reply's id."""
        return bool(request.get("thread"))

    def pin(self, message: Message) -> Pin | None:
        blocks = self.as_blocks(message.raw.get("content"))
        if summaries := [block for block in blocks if block.get("type") == "compaction"]:
            written = [block for block in summaries if block.get("content")]  # the server ignores the others
            raw = {"role": message.raw["role"], "content": self.unmarked((written or summaries)[-1:])}
            return Pin("compaction", raw, stands_alone=bool(written))
        if message.role != "system":
            return super().pin(message)
        if message.raw.get("clear_at"):
            return None
        changes_tools = any(block.get("type") != "text" for block in blocks)
        return Pin(message.digest, message.unmarked, required=changes_tools)

    def open_with(self, opening: Opening, users: list[Json]) -> list[Json]:
        sections = [self.text_block(f"{section}\n\n") for section in opening.sections]
        mark_sections(sections, opening)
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

    def reply_items(self, response: Json) -> list[Json]:
        blocks = objects_in(response, "content")
        content = [block for block in blocks if block.get("type") != "text" or string(block.get("text")).strip()]
        return [{"role": "assistant", "content": content}] if content else []

    def result_items(self, answers: Sequence[tuple[Call, str]]) -> list[Json]:
        content = [{"type": "tool_result", "tool_use_id": call.id, "content": text} for call, text in answers]
        return [{"role": "user", "content": content}] if content else []

    def is_cut(self, response: Json) -> bool:
        resumption = field_of(response.get("stop_details"), "resumption")
        return response.get("stop_reason") in _CUT or bool(field_of(resumption, "token"))

    def merged(self, responses: Sequence[Json], hidden: Sequence[HiddenTools]) -> Json:
        container = [{"container": each["container"]} for each in responses if each.get("container")]
        return responses[-1] | {"content": self.visible_output(responses, hidden)} | (container or [{}])[-1]

    def error(self, message: str, status: int, code: str) -> Json:
        return {"type": "error", "error": {"type": self.error_type(status), "message": message, "code": code}}

    def joiner(self, request: Body) -> StreamJoiner:
        return AnthropicJoiner(self)

    def is_structured(self, request: Body) -> bool:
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


def _parts(block: Json, path: Path) -> Iterator[Part]:
    kind = str(block.get("type"))
    if kind in ("thinking", "redacted_thinking"):
        sealed = string(block.get("signature") or block.get("data"))
        editable = () if _NO_SIGNATURE.fullmatch(sealed) else path
        yield Part("thinking", string(block.get("thinking")), editable, encrypted=len(sealed))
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


def mark_sections(sections: list[Json], opening: Opening) -> None:
    """Put cache markers on a checkpoint's sections if the caller uses any, since entries are written only at markers.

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


class AnthropicJoiner(StreamJoiner):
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
            delta = {key: value for key, value in (data.get("delta") or {}).items() if value or key != "container"}
            self._message |= delta | {"usage": (self._message.get("usage") or {}) | counts}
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
        container = {"container": shown["container"]} if shown.get("container") else {}
        return b"".join(
            event.carrying(event.data | {"usage": usage, "delta": (event.data["delta"] or {}) | container})
            if event.data and "delta" in event.data
            else event.raw
            for event in self._held
        )

    def fail(self, body: Json) -> bytes:
        return encode({"type": "error"} | body, "error")

    def _block(self, event: Event, data: Json) -> bytes:
        index = data["index"]
        if data["type"] == "content_block_start":
            self._blocks[index], self._fragments[index] = dict(data["content_block"]), {}
            call = self.wire.call_in(self._blocks[index])
            if not (call and call.name in self.hidden.names):
                self._places[index] = self.next_place()
        elif data["type"] == "content_block_delta":
            self._add(index, data["delta"])
        else:
            self._close(index)
            if index not in self._places:
                return b"".join(map(self._whole, self.wire.visible([self._blocks[index]], self.hidden)))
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
