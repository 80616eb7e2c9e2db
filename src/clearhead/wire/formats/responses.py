"""OpenAI Responses."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from clearhead import prompts
from clearhead.wire.formats.base import Pin, Wire
from clearhead.wire.formats.common import content_parts, objects_in, opaque_parts, result_parts, role_of, string
from clearhead.wire.media import Media
from clearhead.wire.message import Message, Part, Role
from clearhead.wire.plain import Json

_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_STANDING = ("additional_tools", "configuration_update", "compaction")
# These follow what they belong to, so a packet's history never starts with one.
_TRAILING = ("compaction_trigger", "current_time_reminder", "reasoning_deadline", "mcp_approval_response")
_TEXT_OUTPUTS = (
    "function_call_output",
    "custom_tool_call_output",
    "local_shell_call_output",
    "apply_patch_call_output",
)
# What the model did, besides the types that end in `_call`. Any other type is kept when the history is folded.
_FOLDABLE = ("message", "reasoning", "program", "mcp_approval_request", *_TRAILING)
_ARGUMENT_KEYS = ("arguments", "input", "action", "actions", "operation", "code")


class Responses(Wire):
    name = "responses"
    history_key = "input"
    text_type = "input_text"
    prompt_keys = ("instructions", "text")
    reply_keys = ("max_output_tokens",)

    def parse(self, raw: Json) -> Message:
        kind = _kind(raw)
        if kind == "message":
            role = role_of(raw, _ROLES)
            return Message(role, tuple(content_parts(raw)), raw)
        if kind == "agent_message":
            return Message("user", tuple(_from_agent(raw)), raw)
        if kind.endswith("_output"):
            return Message("tool", tuple(_output(raw, kind)), raw)
        if kind in _STANDING or kind in _TRAILING:
            parts = opaque_parts(raw, raw.get("approval_request_id"))
            return Message("system" if kind in _STANDING else "tool", tuple(parts), raw)
        return Message("assistant", tuple(_from_model(raw, kind)), raw)

    def tool(self, name: str, description: str, schema: Json) -> Json:
        # Strict mode, the default here, would make every argument required.
        return {"type": "function", "name": name, "description": description, "parameters": schema, "strict": False}

    def is_server_held(self, body: Mapping[str, Any], messages: Sequence[Message]) -> bool:
        held = body.get("previous_response_id") or body.get("conversation")
        return bool(held) or any(_kind(message.raw) == "item_reference" for message in messages)

    def holds_tools(self, items: Sequence[Message]) -> bool:
        return any(each.raw.get("type") == "additional_tools" for each in items)

    def takes_bare_reply(self, history: Sequence[Message]) -> bool:
        """Not before a server's own summary, which replaces all that precedes it."""
        return not any(_kind(message.raw) == "compaction" for message in history)

    def pin(self, message: Message) -> Pin | None:
        kind = _kind(message.raw)
        if kind in _STANDING:
            return Pin(kind if kind == "compaction" else message.digest, message.raw)
        if kind not in _FOLDABLE and not kind.endswith(("_call", "_output")) and not message.raw.get("call_id"):
            return Pin(message.digest, message.raw, required=False)
        return super().pin(message)


def _kind(raw: Json) -> str:
    return str(raw.get("type") or ("item_reference" if raw.keys() <= {"id", "type"} and "id" in raw else "message"))


def _from_agent(raw: Json) -> Iterator[Part]:
    """A task is the request. A report from one of the recipient's own subagents is not. Neither may be edited."""
    if string(raw.get("author")).startswith(string(raw.get("recipient")).rstrip("/") + "/"):
        yield from opaque_parts(raw)
        return
    parts = [replace(part, path=()) for part in content_parts(raw)]
    text = "\n".join(part.text for part in parts if part.kind == "text") or prompts.ENCRYPTED
    yield Part("text", text, encrypted=sum(part.encrypted for part in parts))
    yield from (part for part in parts if part.media)


def _from_model(raw: Json, kind: str) -> Iterator[Part]:
    if kind == "reasoning":
        texts = (string(block.get("text")) for block in objects_in(raw, "summary") + objects_in(raw, "content"))
        yield Part("thinking", "\n".join(texts), encrypted=len(string(raw.get("encrypted_content"))))
    elif kind == "image_generation_call":
        yield from opaque_parts({**raw, "result": None})
        yield Part("media", media=Media("picture", string(raw.get("result"))))
    elif call_id := raw.get("call_id") or (kind == "mcp_approval_request" and raw.get("id")):
        arguments = string(next((raw[key] for key in _ARGUMENT_KEYS if key in raw), None))
        name = string(raw.get("name") or kind.removesuffix("_call"))
        yield Part("call", arguments, name=name, call_id=string(call_id), server=kind == "program")
    else:
        yield from opaque_parts(raw, raw.get("approval_request_id"))


def _output(raw: Json, kind: str) -> Iterator[Part]:
    call_id = string(raw.get("call_id") or (raw.get("id") if kind == "local_shell_call_output" else None))
    if kind in _TEXT_OUTPUTS:
        yield from result_parts(raw, ("output",), Part("result", call_id=call_id, failed=raw.get("status") == "failed"))
    elif kind == "shell_call_output" and raw.get("output"):
        for number, command in enumerate(objects_in(raw, "output")):
            for stream in ("stdout", "stderr"):
                yield Part("result", string(command.get(stream)), ("output", number, stream), call_id=call_id)
    else:
        yield from opaque_parts(raw, call_id)
