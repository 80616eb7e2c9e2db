"""Tell a request's format from its shape."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from clearhead.errors import RequestError
from clearhead.wire.formats.anthropic import Anthropic
from clearhead.wire.formats.base import Wire
from clearhead.wire.formats.chat import Chat
from clearhead.wire.formats.responses import Responses

WIRES: dict[str, Wire] = {wire.name: wire for wire in (Chat(), Responses(), Anthropic())}

_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "server_tool_use", "redacted_thinking", "image", "document")
_CHAT_BLOCKS = ("image_url", "input_audio", "file")


def detect(body: Mapping[str, Any]) -> Wire:
    if "messages" in body:
        return WIRES[_by_tools(body) or _by_messages(body) or _by_model(body)]
    if any(key in body for key in ("input", "previous_response_id", "conversation", "instructions")):
        return WIRES["responses"]
    raise RequestError("the request has neither 'messages' nor 'input': pass the whole dict that you would send")


def _by_tools(body: Mapping[str, Any]) -> str | None:
    for tool in _items(body.get("tools")):
        if _field(tool, "function") or _field(tool, "custom"):
            return "chat"
        if _field(tool, "input_schema") is not None:
            return "anthropic"
    return "anthropic" if "system" in body or "thread" in body else None


def _by_messages(body: Mapping[str, Any]) -> str | None:
    for place, message in enumerate(_items(body["messages"])):
        role = _field(message, "role")
        if role in ("tool", "function", "developer") or (place, role) == (0, "system") or _field(message, "tool_calls"):
            return "chat"
        for block in _items(_field(message, "content")):
            if _field(block, "type") in _ANTHROPIC_BLOCKS or _field(block, "signature"):
                return "anthropic"
            if _field(block, "type") in _CHAT_BLOCKS:
                return "chat"
    return None


def _by_model(body: Mapping[str, Any]) -> str:
    """What is left is plain text, and either reading gives a packet that both formats accept."""
    return "anthropic" if "claude" in str(body.get("model")) and "max_tokens" in body else "chat"


def _items(value: object) -> Iterable[object]:
    return value if isinstance(value, list | tuple) else ()


def _field(item: object, key: str) -> Any:
    return item.get(key) if isinstance(item, Mapping) else getattr(item, key, None)
