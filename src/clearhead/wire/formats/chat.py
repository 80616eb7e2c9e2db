"""OpenAI Chat Completions, and the servers that copy it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from clearhead.errors import RequestError
from clearhead.wire.formats.base import Wire
from clearhead.wire.formats.common import content_parts, objects_in, opaque_parts, result_parts, role_of, string
from clearhead.wire.message import Message, Part, Role
from clearhead.wire.plain import Json

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}


class Chat(Wire):
    name = "chat"
    prompt_keys = ("functions", "response_format")
    reply_keys = ("max_completion_tokens", "max_tokens")

    def parse(self, raw: Json) -> Message:
        role = role_of(raw, _ROLES)
        if role == "tool":
            parts = result_parts(raw, ("content",), Part("result", call_id=string(raw.get("tool_call_id"))))
            return Message(role, tuple(parts), raw)
        return Message(role, (*_reasoning(raw), *content_parts(raw), *_calls(raw)), raw)

    def takes_bare_reply(self, history: Sequence[Message]) -> bool:
        """Not where turns carry reasoning: DeepSeek refuses one that lacks it."""
        return not any("reasoning_content" in message.raw for message in history)

    def tool(self, name: str, description: str, schema: Json) -> Json:
        return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


def _reasoning(raw: Json) -> Iterator[Part]:
    """These parts have no path: DeepSeek and Gemini refuse a call that comes back without its reasoning."""
    if text := raw.get("reasoning_content") or raw.get("reasoning"):
        yield Part("thinking", string(text))
    if details := raw.get("reasoning_details") or raw.get("thinking_blocks") or raw.get("refusal"):
        yield from opaque_parts({"": details})


def _calls(raw: Json) -> Iterator[Part]:
    legacy = [{"function": raw["function_call"]}] if raw.get("function_call") else []
    for call in objects_in(raw, "tool_calls") + legacy:
        body = call.get("function") or call.get("custom")
        if not isinstance(body, dict):
            raise RequestError("a tool call must have a 'function' or 'custom' object")
        arguments = string(body.get("arguments", body.get("input")))
        signature = len(string(call.get("extra_content")))
        yield Part(
            "call", arguments, name=string(body.get("name")), call_id=string(call.get("id")), encrypted=signature
        )
