"""Write a request from nothing, in any of the three formats."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from clearhead.wire.formats.base import Wire
from clearhead.wire.plain import Json

_REPLY_TOKENS = 8_192


def blank(wire: Wire, model: str, reply_tokens: int | None) -> Json:
    """Anthropic demands a limit on the reply, and caches only if asked to."""
    request: Json = {"model": model, wire.history_key: []}
    if wire.name == "anthropic":
        request |= {"max_tokens": _REPLY_TOKENS, "cache_control": {"type": "ephemeral"}}
    return request | ({wire.reply_keys[0]: reply_tokens} if reply_tokens else {})


def headers(wire: Wire, key: str) -> dict[str, str]:
    if wire.name == "anthropic":
        return {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})
    return {"authorization": f"Bearer {key}"} if key else {}


def said(text: str) -> Json:
    return {"role": "user", "content": text}


def allows_prose(request: Mapping[str, Any]) -> bool:
    """Whether the model is free to answer with several paragraphs, and has no tools that act at the provider."""
    choice = request.get("tool_choice") or request.get("function_call") or "auto"
    choice = choice.get("mode") or choice.get("type") if isinstance(choice, dict) else choice
    stops = request.get("stop") or request.get("stop_sequences") or []
    is_remote = any(isinstance(tool, dict) and "mcp" in str(tool.get("type")) for tool in request.get("tools") or ())
    return (
        choice in ("auto", "none")
        and all(any(map(str.isalpha, str(stop))) for stop in (stops if isinstance(stops, list) else [stops]))
        and not (is_remote or request.get("mcp_servers") or request.get("thread"))
    )


def instructed(wire: Wire, request: Mapping[str, Any], text: str) -> Json:
    """The request, with `text` at the end of its system prompt. Some chat servers accept only one system message."""
    if wire.name != "chat":
        key = "system" if wire.name == "anthropic" else "instructions"
        return {**request, key: _followed(wire, request.get(key), text)}
    messages = list(request[wire.history_key])
    has_one = messages and isinstance(messages[0], dict) and wire.is_lead(messages[0])
    first = messages.pop(0) if has_one else {"role": "system"}
    return {**request, wire.history_key: [first | {"content": _followed(wire, first.get("content"), text)}, *messages]}


def _followed(wire: Wire, content: object, text: str) -> object:
    if isinstance(content, list | tuple):
        return [*content, wire.text_block(text)]
    return f"{content}\n\n{text}" if content else text
