"""`clearhead serve`."""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import sys
from typing import TYPE_CHECKING, Annotated

from clearhead.cli.common import (
    BudgetOption,
    ObserveOption,
    PortOption,
    RetainOption,
    StoreOption,
    SummariserOption,
    UserResultsOption,
    WindowOption,
    option,
    say,
    store_path,
)
from clearhead.proxy.access import Access, Options
from clearhead.settings import ACCESS_TOKEN

if TYPE_CHECKING:
    from clearhead.relay.pool import Pool

# One request parses into thousands of objects, and at the default of 700 would set off several collections.
_OBJECTS_PER_COLLECTION = 20_000
_LARGE_BLOCK = 2**24
# A small request gives up Python's lock hundreds of times, and by default waits 5 ms for a busy thread each time.
_SWITCH_SECONDS = 0.0005


def serve(
    upstream: Annotated[str, option("URL", "The provider's origin, as https://api.openai.com.")],
    port: PortOption = Options.port,
    host: Annotated[str, option("ADDRESS", f"Past loopback, set {ACCESS_TOKEN}.")] = Options.host,
    budget: BudgetOption = None,
    summariser: SummariserOption = None,
    window: WindowOption = None,
    user_results: UserResultsOption = False,
    store: StoreOption = None,
    retain: RetainOption = None,
    observe: ObserveOption = False,
    holdout: Annotated[float | None, option("SHARE", "Leave this share of conversations untouched.")] = None,
    tenant: Annotated[str | None, option("NAME", "One tenant for all, whatever the key.")] = None,
    tenant_header: Annotated[str | None, option("NAME", "The header that names the tenant.")] = None,
    timeout: Annotated[float, option("SECONDS", "The upstream's longest silence.", min=0.1)] = Options.timeout,
    drain: Annotated[float, option("SECONDS", "Time to finish after SIGTERM.", min=0.1)] = Options.drain,
    max_body: Annotated[int, option("BYTES", "The largest request.", min=1)] = Options.max_body,
    max_requests: Annotated[int, option("N", "Requests served at once.", min=1)] = Options.max_requests,
) -> None:
    """Run a proxy that puts Clearhead between any agent and its provider."""
    import asyncio
    import logging

    from clearhead.relay.pool import Pool

    access = Access(os.environ.get(ACCESS_TOKEN, "").strip() or None, tenant, tenant_header)
    options = Options(upstream, host, port, access, max_body, max_requests, timeout, drain)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("clearhead").setLevel(logging.INFO)
    logging.getLogger("psycopg.pool").setLevel(logging.ERROR)  # we report an outage ourselves, once
    chosen = {"budget": budget, "window": window, "user_results": user_results or None, "tenant": tenant}
    pool = Pool(store_path(store), chosen | {"retain": retain, "summariser": summariser, "holdout": holdout}, observe)
    with contextlib.closing(pool.store):
        asyncio.run(_until_signalled(pool, options))


async def _until_signalled(pool: Pool, options: Options) -> None:
    import asyncio

    from clearhead.proxy.server import serving
    from clearhead.relay.report import log

    signalled, loop = asyncio.Event(), asyncio.get_running_loop()

    def stop(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)  # a second one ends the process at once
        loop.call_soon_threadsafe(signalled.set)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
    async with serving(pool, options) as url:
        gc.freeze()  # or each full collection walks the price tables again, while all streams wait
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        sys.setswitchinterval(_SWITCH_SECONDS)
        bytes(_LARGE_BLOCK)  # once it has freed one, glibc keeps a body's pages in place of faulting them in each time
        say(f"{'Observing' if pool.observes else 'Serving'} on {url} for {options.upstream}")
        log.info("the base URL is %s/v1 for OpenAI's clients, and %s for Anthropic's", url, url)
        await signalled.wait()
