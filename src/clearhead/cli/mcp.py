"""`clearhead mcp`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from clearhead.cli.common import StoreOption, option, store_path
from clearhead.integrations import require


def mcp(
    conversation: Annotated[str, option("ID", "The conversation to recall from.")] = "mcp",
    namespace: Annotated[str | None, option("NAME", "Turn on long-term memory.")] = None,
    folders: Annotated[list[Path] | None, option("FOLDER", "Search this folder too.", "--folder")] = None,
    trust_client: Annotated[bool, typer.Option("--trust-client", help="Let it remember without a source.")] = False,
    store: StoreOption = None,
) -> None:
    """Serve recall, retrieval, beliefs and memory to an MCP client, over standard input and output."""
    require("mcp")
    import asyncio

    from mcp.server.stdio import stdio_server

    from clearhead.context import Context
    from clearhead.integrations.mcp import server

    async def serve(context: Context) -> None:
        served = server(context, trust_client)
        async with stdio_server() as (reading, writing):
            await served.run(reading, writing, served.create_initialization_options())

    retrieval = {"folders": list(map(str, folders))} if folders else None
    with Context(id=conversation, store=store_path(store), namespace=namespace, retrieval=retrieval) as context:
        asyncio.run(serve(context))
