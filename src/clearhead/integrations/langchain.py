"""A middleware for LangChain's `create_agent`. It needs the extra `langchain`."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.config import get_config
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from clearhead import phrases
from clearhead.beliefs.holds import untrusted_values
from clearhead.context import Context
from clearhead.errors import Stopped
from clearhead.hosting import answering, last_prepared, store_from
from clearhead.integrations import langchain_messages as converted

__all__ = ["ClearheadMiddleware"]

_MOST_THREADS = 256


@dataclass
class _Thread:
    context: Context
    tools: dict[str, BaseTool] = field(default_factory=dict)
    is_prepared: bool = False


class ClearheadMiddleware(AgentMiddleware[Any, Any, Any]):
    """The settings are those of `Context`. A call that is held runs only if `approve(name, arguments)` says so."""

    def __init__(self, *, approve: Callable[[str, dict[str, Any]], bool] | None = None, **settings: Any) -> None:
        _, self._options = answering(settings | {"store": store_from(settings.get("store")), "wire": "anthropic"})
        self._approve, self._lock = approve, threading.Lock()
        self._threads: dict[object, _Thread] = {}

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        thread = self._thread(request.state["messages"])
        request, started = _prepared(thread, request), time.monotonic()
        return _observed(thread, handler(request), started)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        thread = self._thread(request.state["messages"])
        request, started = await asyncio.to_thread(_prepared, thread, request), time.monotonic()
        return await asyncio.to_thread(_observed, thread, await handler(request), started)

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], ToolMessage | Command[Any]]
    ) -> ToolMessage | Command[Any]:
        checked = self._checked(request)
        return checked if isinstance(checked, ToolMessage) else handler(checked)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[ToolMessage | Command[Any]]]
    ) -> ToolMessage | Command[Any]:
        checked = await asyncio.to_thread(self._checked, request)
        return checked if isinstance(checked, ToolMessage) else await handler(checked)

    def _thread(self, messages: Sequence[AnyMessage]) -> _Thread:
        """A run with no `thread_id` has a context to itself, and is told by its messages."""
        configured = get_config().get("configurable", {})
        named = {"id": configured.get("thread_id"), "namespace": configured.get("clearhead_namespace")}
        given: dict[str, Any] = {key: str(value) for key, value in named.items() if value is not None}
        key = tuple(given.items()), "id" in given or (messages[0].id if messages else None)
        with self._lock:
            self._threads[key] = thread = self._threads.pop(key, None) or _Thread(Context(**self._options | given))
            if len(self._threads) > _MOST_THREADS:
                del self._threads[next(iter(self._threads))]
        return thread

    def _checked(self, request: ToolCallRequest) -> ToolCallRequest | ToolMessage:
        """The call to run, or its result where that is ours to give."""
        call, thread = request.tool_call, self._thread(request.state["messages"])
        context = thread.context
        if not thread.is_prepared:  # the graph has resumed in another process, and a hold must not be missed
            thread.tools = {tool.name: tool for tool in request.runtime.tools}
            tools = list(map(converted.tool, thread.tools.values()))
            context.prepare({"messages": converted.history(request.state["messages"][:-1]), "tools": tools})
            thread.is_prepared = True
        if real := context.unwrap(call["name"], call["args"]):
            call = {**call, "name": real[0], "args": real[1]}
            request = request.override(tool_call=call, tool=thread.tools[real[0]])
        elif context.owns(call["name"]):
            return ToolMessage(context.answer(call["name"], call["args"]), tool_call_id=call["id"], name=call["name"])
        is_held = context.check(call["name"], call["args"]) == "hold"
        if is_held and not (self._approve and self._approve(call["name"], call["args"])):
            return ToolMessage(_why_held(context, request), tool_call_id=call["id"], name=call["name"], status="error")
        return request


def _why_held(context: Context, request: ToolCallRequest) -> str:
    """Only an argument that the tool declares is named, since any other name may be untrusted text too."""
    conversation, given = last_prepared(context), request.tool_call["args"]
    schema = converted.tool(request.tool)["input_schema"] if request.tool else {}
    declared = [name for name in schema.get("properties", {}) if name in given]
    return phrases.held(
        [name for name in declared if conversation and untrusted_values(conversation, {name: given[name]})]
    )


def _prepared(thread: _Thread, request: ModelRequest[Any]) -> ModelRequest[Any]:
    tools, history = list(map(converted.tool, request.tools)), converted.history(request.messages)
    model = getattr(request.model, "model_name", None) or getattr(request.model, "model", "")
    body: dict[str, Any] = {
        "model": str(model),
        "system": request.system_prompt or "",
        "messages": history,
        "tools": tools,
    }
    if isinstance(request.tool_choice, str):
        body["tool_choice"] = {"type": "tool", "name": request.tool_choice}
    packet = thread.context.prepare(body)
    if packet.enforce:
        raise Stopped(packet.handoff)
    thread.tools, thread.is_prepared = {each.name: each for each in request.tools if isinstance(each, BaseTool)}, True
    theirs = {id(raw): tool for raw, tool in zip(tools, request.tools, strict=True)}
    return request.override(
        messages=converted.restored(packet.request["messages"], history, request.messages),
        tools=[theirs.get(id(raw)) or converted.as_function(raw) for raw in packet.request["tools"]],
    )


def _observed(thread: _Thread, response: ModelResponse[Any], started: float) -> ModelResponse[Any]:
    for message in response.result:
        if isinstance(message, AIMessage) and (usage := message.usage_metadata):
            cached = {"cached_tokens": usage.get("input_token_details", {}).get("cache_read", 0)}
            thread.context.observe({"usage": {**usage, "input_tokens_details": cached}}, time.monotonic() - started)
    return response
