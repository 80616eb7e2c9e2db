"""The tools of an MCP server."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

from clearhead.agent.background import BackgroundLoop
from clearhead.agent.schemas import converted
from clearhead.agent.tools import Tool, ToolFailed
from clearhead.errors import ClearheadError
from clearhead.integrations import require
from clearhead.prompts import agent as prompts
from clearhead.text import compact_json
from clearhead.wire.plain import Json

_START_SECONDS = 60
_CALL_SECONDS = 600
_LONGEST_NAME = 64


@contextlib.contextmanager
def mcp_tools(server: object, background: BackgroundLoop) -> Iterator[list[Tool]]:
    """`server` is an `mcp.Client` that is not yet open, or whatever one takes."""
    require("mcp")
    from mcp import Client

    async def hold(opened: asyncio.Future[list[Tool]]) -> None:
        """A client must be opened and closed by one task."""
        given: Any = server
        async with (
            asyncio.timeout(_START_SECONDS) as start,
            given if isinstance(given, Client) else Client(given) as client,
        ):
            opened.set_result([_mcp_tool(client, each) for each in await _list_tools(client)])
            start.reschedule(None)
            await done.wait()

    async def start() -> tuple[asyncio.Task[None], list[Tool]]:
        opened: asyncio.Future[list[Tool]] = asyncio.Future()
        holder = asyncio.create_task(hold(opened))
        either: list[asyncio.Future[Any]] = [opened, holder]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not opened.done():
            raise ClearheadError(f"cannot use the MCP server {_server_name(server)}: {_cause(holder.exception())}")
        return holder, opened.result()

    async def stop() -> None:
        done.set()
        await asyncio.gather(holder, return_exceptions=True)  # a server that died has failed its calls already

    done = asyncio.Event()
    holder, tools = background.wait(start())
    try:
        yield tools
    finally:
        background.wait(stop())


async def _list_tools(client: Any) -> list[Any]:
    pages = [await client.list_tools()]
    while pages[-1].next_cursor:
        pages.append(await client.list_tools(cursor=pages[-1].next_cursor))
    return [each for page in pages for each in page.tools]


def _mcp_tool(client: Any, listed: Any) -> Tool:
    async def call(arguments: Json) -> str:
        result = await client.call_tool(listed.name, arguments, read_timeout_seconds=_CALL_SECONDS)
        text = "\n".join(map(_block_text, result.content))
        if result.is_error:
            raise ToolFailed(text)
        return text or ("" if result.structured_content is None else compact_json(result.structured_content))

    def bind(arguments: Json) -> Callable[[], object]:
        return functools.partial(call, converted(arguments, listed.input_schema))

    name = re.sub(r"[^A-Za-z0-9_-]", "_", listed.name)[:_LONGEST_NAME]
    read_only = bool(listed.annotations and listed.annotations.read_only_hint)
    return Tool(name, listed.description or "", listed.input_schema, bind, read_only)


def _block_text(block: Any) -> str:
    holder = getattr(block, "resource", block)
    text = getattr(holder, "text", getattr(block, "uri", None))
    return prompts.not_shown(block.type) if text is None else str(text)


def _server_name(server: object) -> str:
    """Without a command's arguments and variables, or a URL's query and user, which may hold a key."""
    inner = getattr(server, "server", server)
    if isinstance(inner, str):
        return inner.partition("?")[0].rpartition("@")[2]
    return str(getattr(inner, "command", type(inner).__name__))


def _cause(error: BaseException | None) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__
