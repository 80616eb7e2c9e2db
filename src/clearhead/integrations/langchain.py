"""A middleware for LangChain's `create_agent`. It needs the extra `langchain`.

Messages are written in the Anthropic format whatever the model, because that can say all that we act on: signed
thinking, and a result that failed. A message that the packet leaves alone goes on as the very object that it was.
"""

from __future__ import annotations

import asyncio
import contextlib
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain.agents.structured_output import AutoStrategy, ProviderStrategy, ToolStrategy
from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
    convert_to_openai_messages,
)
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.config import get_config
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import Command

from clearhead import prompts
from clearhead.beliefs.holds import untrusted_values
from clearhead.context import Context
from clearhead.errors import Stopped, StoreError
from clearhead.hosting import answering, last_prepared, open_or_location
from clearhead.journal.memory import MemoryStore
from clearhead.relay.outages import FallbackContext, watch
from clearhead.wire.plain import Json

__all__ = ["ClearheadMiddleware"]

_MOST_THREADS = 256


@dataclass
class _Thread:
    """The context of one LangGraph thread, and the tools of its last call to the model."""

    fallback: FallbackContext
    given: tuple[tuple[str, str], ...]
    """The id and the namespace, where the run has them."""
    tools: dict[str, BaseTool] = field(default_factory=dict)
    is_prepared: bool = False

    @property
    def context(self) -> Context:
        return self.fallback.context


class ClearheadMiddleware(AgentMiddleware[Any, Any, Any]):
    """Send the model packets, answer Clearhead's tools, and hold sensitive calls.

    The settings are those of `Context`. A call that is held runs only if `approve(name, arguments)` says so.
    """

    def __init__(self, *, approve: Callable[[str, dict[str, Any]], bool] | None = None, **settings: Any) -> None:
        chosen, self._options = answering(settings | {"store": MemoryStore(), "wire": "anthropic"})
        self._watched = watch(open_or_location(settings.get("store")), chosen)
        self._approve, self._lock = approve, threading.Lock()
        self._threads: dict[object, _Thread] = {}

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        thread = self._thread(request.state["messages"], takes=True)
        request, started = _prepared(thread, request), time.monotonic()
        return self._observed(thread, handler(request), started)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        thread = self._thread(request.state["messages"], takes=True)
        request, started = await asyncio.to_thread(_prepared, thread, request), time.monotonic()
        return await asyncio.to_thread(self._observed, thread, await handler(request), started)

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

    def _thread(self, messages: Sequence[AnyMessage], takes: bool = False) -> _Thread:
        """Return a run's thread. One with no `thread_id` is told by its last reply, and a model call `takes` it.

        Its first message would not do: an app may start every user's run with the same object.
        """
        configured = get_config().get("configurable", {})
        named = {"id": configured.get("thread_id"), "namespace": configured.get("clearhead_namespace")}
        given = tuple((key, str(value)) for key, value in named.items() if value is not None)
        reply = next((each.id for each in reversed(messages) if isinstance(each, AIMessage)), None)
        key = given, None if named["id"] is not None else reply
        with self._lock:
            thread = self._threads.pop(key, None) or _Thread(
                FallbackContext(self._watched, self._options | dict(given)), given
            )
            if named["id"] is not None or (reply and not takes):
                self._keep(key, thread)
        return thread

    def _keep(self, key: object, thread: _Thread) -> None:
        self._threads[key] = thread
        if len(self._threads) > _MOST_THREADS:
            del self._threads[next(iter(self._threads))]

    def _observed(self, thread: _Thread, response: ModelResponse[Any], started: float) -> ModelResponse[Any]:
        for message in (each for each in response.result if isinstance(each, AIMessage)):
            body = _as_history([message])[0]
            if usage := message.usage_metadata:
                cached = {"cached_tokens": usage.get("input_token_details", {}).get("cache_read", 0)}
                body["usage"] = {**usage, "input_tokens_details": cached}
            with contextlib.suppress(StoreError):  # the model has replied, and the fault has been logged
                thread.context.observe(body, time.monotonic() - started)
            if message.id and "id" not in dict(thread.given):
                with self._lock:
                    self._keep((thread.given, message.id), thread)
        return response

    def _checked(self, request: ToolCallRequest) -> ToolCallRequest | ToolMessage:
        """Return the call to run, or its result where that is ours to give."""
        call, thread = request.tool_call, self._thread(request.state["messages"])
        if not thread.is_prepared:  # the graph has resumed in another process, and a hold must not be missed
            thread.tools = {tool.name: tool for tool in request.runtime.tools}
            tools = list(map(_as_tool, thread.tools.values()))
            thread.fallback.prepare({"messages": _as_history(request.state["messages"][:-1]), "tools": tools}, {})
            thread.is_prepared = True
        context = thread.context
        if real := context.unwrap(call["name"], call["args"]):
            call = {**call, "name": real[0], "args": real[1]}
            request = request.override(tool_call=call, tool=thread.tools[real[0]])
        elif context.owns(call["name"]):
            answer = thread.fallback.answer(call["name"], call["args"])
            return ToolMessage(answer, tool_call_id=call["id"], name=call["name"])
        is_held = thread.fallback.ask(lambda each: each.check(call["name"], call["args"])) == "hold"
        if is_held and not (self._approve and self._approve(call["name"], call["args"])):
            return ToolMessage(
                _why_held(thread.context, request), tool_call_id=call["id"], name=call["name"], status="error"
            )
        return request


def _why_held(context: Context, request: ToolCallRequest) -> str:
    """Return the result of a held call. It names only declared arguments, since other names may be untrusted text."""
    conversation, given = last_prepared(context), request.tool_call["args"]
    schema = _as_tool(request.tool)["input_schema"] if request.tool else {}
    declared = [name for name in schema.get("properties", {}) if name in given]
    return prompts.held(
        [name for name in declared if conversation and untrusted_values(conversation, {name: given[name]})]
    )


def _schemas(strategy: Any) -> list[dict[str, Any]]:
    if isinstance(strategy, AutoStrategy):
        strategy = ToolStrategy(strategy.schema)
    if isinstance(strategy, ProviderStrategy):
        return [strategy.schema_spec.json_schema]
    return [each.json_schema for each in strategy.schema_specs] if isinstance(strategy, ToolStrategy) else []


def _prepared(thread: _Thread, request: ModelRequest[Any]) -> ModelRequest[Any]:
    tools, history = list(map(_as_tool, request.tools)), _as_history(request.messages)
    model = getattr(request.model, "model_name", None) or getattr(request.model, "model", "")
    body: dict[str, Any] = {
        "model": str(model),
        "system": request.system_prompt or "",
        "messages": history,
        "tools": tools,
    }
    if schemas := _schemas(request.response_format):
        body["output_config"] = {"format": schemas}  # so that they count in the budget
    if isinstance(request.tool_choice, str):
        body["tool_choice"] = {"type": "tool", "name": request.tool_choice}
    thread.fallback.last_step, thread.fallback.is_forgotten = None, False  # the graph sends its whole history anew
    packet = thread.fallback.prepare(body, {})
    if packet.enforce:
        raise Stopped(packet.handoff)
    thread.tools, thread.is_prepared = {each.name: each for each in request.tools if isinstance(each, BaseTool)}, True
    theirs = {id(raw): tool for raw, tool in zip(tools, request.tools, strict=True)}
    return request.override(
        messages=_as_messages(packet.request["messages"], history, request.messages),
        tools=[theirs.get(id(raw)) or _as_function(raw) for raw in packet.request["tools"]],
    )


_PLACE = "langchain_place"
_CALL_BLOCKS = ("tool_use", "tool_call", "function_call")


def _as_history(messages: Sequence[AnyMessage]) -> list[Json]:
    return [_raw(message) | {_PLACE: place} for place, message in enumerate(messages)]


def _as_messages(sent: Sequence[Json], given: Sequence[Json], messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    return [
        messages[raw[_PLACE]] if _PLACE in raw and raw is given[raw[_PLACE]] else _changed(raw, messages)
        for raw in sent
    ]


def _as_tool(theirs: Any) -> Json:
    """Return a tool in the Anthropic format. A provider's own tool has no schema, and stays as it is."""
    converted = convert_to_openai_tool(theirs)
    if (function := converted.get("function")) is None:
        return converted
    schema = function.get("parameters", {"type": "object"})
    return {"name": function["name"], "description": function.get("description", ""), "input_schema": schema}


def _as_function(ours: Json) -> Json:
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
    """Return the signature of Claude's thinking, as its provider or as LangChain lays it out."""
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
