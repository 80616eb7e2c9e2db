"""LangChain's messages as a request, and a packet as LangChain's messages.

The request is in the Anthropic format whatever the model, because that can say all that we act on: signed thinking, and
a result that failed. A message that the packet leaves alone goes on as the very object that it was.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_openai_messages,
)
from langchain_core.utils.function_calling import convert_to_openai_tool

from clearhead.wire.plain import Json

_PLACE = "langchain_place"
_CALL_BLOCKS = ("tool_use", "tool_call", "function_call")


def history(messages: Sequence[AnyMessage]) -> list[Json]:
    return [_raw(message) | {_PLACE: place} for place, message in enumerate(messages)]


def restored(sent: Sequence[Json], given: Sequence[Json], messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    return [
        messages[raw[_PLACE]] if _PLACE in raw and raw is given[raw[_PLACE]] else _changed(raw, messages)
        for raw in sent
    ]


def tool(theirs: Any) -> Json:
    """A provider's own tool has no schema, and stays as it is."""
    converted = convert_to_openai_tool(theirs)
    if (function := converted.get("function")) is None:
        return converted
    schema = function.get("parameters", {"type": "object"})
    return {"name": function["name"], "description": function.get("description", ""), "input_schema": schema}


def as_function(ours: Json) -> Json:
    function = {"name": ours["name"], "description": ours["description"], "parameters": ours["input_schema"]}
    return {"type": "function", "function": function}


def _raw(message: AnyMessage) -> Json:
    if isinstance(message, AIMessage):
        blocks = [_block(each) for each in ([message.content] if isinstance(message.content, str) else message.content)]
        calls = [{"type": "tool_use", "id": c["id"], "name": c["name"], "input": c["args"]} for c in message.tool_calls]
        calls += [
            {"type": "tool_use", "id": c["id"], "name": c["name"], "input": {}} for c in message.invalid_tool_calls
        ]
        return {
            "role": "assistant",
            "content": [each for each in blocks if each.get("type") not in _CALL_BLOCKS] + calls,
        }
    content = convert_to_openai_messages(HumanMessage(message.content), text_format="block")["content"]
    content = message.content if isinstance(message.content, str) else content
    if isinstance(message, ToolMessage):
        result = {"tool_use_id": message.tool_call_id, "content": content, "is_error": message.status == "error"}
        return {"role": "user", "content": [{"type": "tool_result", **result}]}
    return {"role": "system" if isinstance(message, SystemMessage) else "user", "content": content}


def _block(block: str | Json) -> Json:
    if isinstance(block, str):
        return {"type": "text", "text": block}
    if signature := _signature(block):
        return {"type": "thinking", "thinking": block.get("thinking") or block.get("reasoning"), "signature": signature}
    return block


def _signature(block: str | Json) -> object:
    """Of Claude's thinking, as its provider or as LangChain lays it out."""
    if isinstance(block, str) or block.get("type") not in ("thinking", "redacted_thinking", "reasoning"):
        return None
    return block.get("signature") or block.get("data") or block.get("extras", {}).get("signature")


def _changed(raw: Json, messages: Sequence[AnyMessage]) -> AnyMessage:
    original, content = messages[raw[_PLACE]] if _PLACE in raw else None, raw["content"]
    if isinstance(original, AIMessage):  # all that we ever change in one is to drop its stale thinking
        kept = [block for block in original.content if not _signature(block)]
        return original.model_copy(update={"content": kept or ("" if original.tool_calls else content)})
    if isinstance(original, ToolMessage):
        if content[0].get("type") != "tool_result":
            return HumanMessage(content)
        content = content[0]["content"]
    return original.model_copy(update={"content": content}) if original else HumanMessage(content)
