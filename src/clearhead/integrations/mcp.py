"""Serve recall, retrieval, beliefs and memory to an MCP client. It needs the extra `mcp`."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from mcp import types
from mcp.server.lowlevel import Server

from clearhead import prompts
from clearhead.context import Context
from clearhead.errors import ClearheadError, RequestError
from clearhead.hosting import settings_of, sources_of
from clearhead.prompts import beliefs
from clearhead.prompts import tools as words
from clearhead.prompts.retrieval import recall_tool
from clearhead.text import mend
from clearhead.text.masking import masked
from clearhead.wire.plain import Json

_MOST_CLAIMS = 100


class _Tool(NamedTuple):
    description: str
    schema: Json
    run: Callable[[Mapping[str, Any]], str]
    only_reads: bool = False


def server(context: Context, trusts_client: bool) -> Server[Any]:
    """Return the MCP server. Its client's claims pass the gate as a model's; a trusted one may write as the program."""
    tools = _tools(context, trusts_client)

    async def list_tools(*_: object) -> types.ListToolsResult:
        listed = [
            types.Tool(
                name=name,
                description=tool.description,
                input_schema=tool.schema,
                annotations=types.ToolAnnotations(read_only_hint=tool.only_reads),
            )
            for name, tool in tools.items()
        ]
        return types.ListToolsResult(tools=listed)

    async def call_tool(_: object, call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            if call.name not in tools:
                raise RequestError(f"there is no tool {call.name!r:.60}: the tools are {', '.join(tools)}")
            text, failed = await asyncio.to_thread(tools[call.name].run, call.arguments or {}), False
        except ClearheadError as error:
            text, failed = masked(str(error)), True
        return types.CallToolResult(content=[types.TextContent(text=mend(text))], is_error=failed)

    return Server("clearhead", on_list_tools=list_tools, on_call_tool=call_tool)


def _tools(context: Context, trusts_client: bool) -> dict[str, _Tool]:
    def state(_: object) -> str:
        claims = sorted(context.beliefs, key=lambda claim: claim.writer == "events" and claim.kind == "action")
        return "\n".join(map(beliefs.entry, claims[:_MOST_CLAIMS])) or beliefs.NOTHING_HELD

    def remembered(_: object) -> str:
        lines = (beliefs.memory(each.id, each.status, each.date, each.text, each.by_user) for each in context.memory)
        return "\n".join(lines) or words.NO_MEMORIES

    def delete(arguments: Mapping[str, Any]) -> str:
        context.memory.delete(str(arguments.get("id")))
        return words.DELETED

    def add(arguments: Mapping[str, Any]) -> str:
        claim = context.beliefs.add("fact", arguments.get("text", ""), about=arguments.get("about", "")).claim
        context.beliefs.remember(claim.id, str(arguments.get("reason") or beliefs.ASKED_TO_REMEMBER))
        return beliefs.REMEMBERED

    has_memory = bool(settings_of(context).namespace)
    tools = {
        prompts.RECALL: _Tool(*recall_tool(sources_of(context)), partial(context.answer, prompts.RECALL), True),
        prompts.UPDATE: _Tool(beliefs.DESCRIPTION, beliefs.schema(has_memory), partial(context.answer, prompts.UPDATE)),
        "context_beliefs": _Tool(*words.BELIEFS, state, True),
    }
    if has_memory:
        tools["memory_list"] = _Tool(*words.MEMORY_LIST, remembered, True)
        tools["memory_delete"] = _Tool(*words.MEMORY_DELETE, delete)
    if has_memory and trusts_client:
        tools["memory_add"] = _Tool(*words.MEMORY_ADD, add)
    return tools
