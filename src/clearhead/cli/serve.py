"""`clearhead serve`."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
from typing import TYPE_CHECKING, Annotated

import typer

from clearhead.cli.terminal import StoreOption, say, store_path
from clearhead.journal.journal import open_store
from clearhead.settings import ACCESS_TOKEN

if TYPE_CHECKING:
    from clearhead.proxy.server import Options
    from clearhead.relay.pool import Pool

# One request parses into thousands of objects, and at the default of 700 would set off several collections.
_OBJECTS_PER_COLLECTION = 20_000
_LARGE_BLOCK = 2**24


def serve(
    upstream: Annotated[str, typer.Option(metavar="URL", help="The provider's origin, as https://api.openai.com.")],
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes any free port.")] = 8787,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help=f"Past loopback, set {ACCESS_TOKEN}.")] = "127.0.0.1",
    budget: Annotated[int | None, typer.Option(metavar="TOKENS", help="Input tokens a request may hold.")] = None,
    window: Annotated[int | None, typer.Option(metavar="TOKENS", help="The model's window.")] = None,
    user_results: Annotated[bool, typer.Option("--user-results", help="Tool output comes as user messages.")] = False,
    store: StoreOption = None,
    retain: Annotated[float | None, typer.Option(metavar="DAYS", help="Forget conversations idle this long.")] = None,
    observe: Annotated[bool, typer.Option("--observe", help="Change nothing; report what would be saved.")] = False,
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="One tenant for all, whatever the key.")] = None,
    tenant_header: Annotated[str | None, typer.Option(metavar="NAME", help="The header that names the tenant.")] = None,
    timeout: Annotated[float, typer.Option(metavar="SECONDS", min=0.1, help="The upstream's longest silence.")] = 600,
    drain: Annotated[float, typer.Option(metavar="SECONDS", min=0.1, help="Time to finish after SIGTERM.")] = 30,
    max_body: Annotated[int, typer.Option(metavar="BYTES", min=1, help="The largest request.")] = 64 * 2**20,
    max_requests: Annotated[int, typer.Option(metavar="N", min=1, help="Requests served at once.")] = 512,
) -> None:
    """Run a proxy that puts Clearhead between any agent and its provider."""
    import asyncio
    import logging

    from clearhead.proxy.access import Access
    from clearhead.proxy.server import Options
    from clearhead.relay.pool import Pool

    access = Access(os.environ.get(ACCESS_TOKEN, "").strip() or None, tenant, tenant_header)
    options = Options(upstream, host, port, access, retain, max_body, max_requests, timeout, drain)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("clearhead").setLevel(logging.INFO)
    chosen = {"budget": budget, "window": window, "user_results": user_results or None, "tenant": tenant}
    with contextlib.closing(open_store(store_path(store))) as opened:
        asyncio.run(_until_signalled(Pool(opened, chosen, observe), options))


async def _until_signalled(pool: Pool, options: Options) -> None:
    import asyncio

    from clearhead.proxy.server import serving

    signalled, loop = asyncio.Event(), asyncio.get_running_loop()

    def stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second one ends the process at once
        loop.call_soon_threadsafe(signalled.set)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
    async with serving(pool, options) as url:
        gc.freeze()  # or each full collection walks the price tables again, while all streams wait
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        bytes(_LARGE_BLOCK)  # once it has freed one, glibc keeps a body's pages in place of faulting them in each time
        say(f"{'Observing' if pool.observes else 'Serving'} on {url} for {options.upstream}")
        await signalled.wait()
