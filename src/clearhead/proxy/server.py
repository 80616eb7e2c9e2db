"""Start the proxy, keep its store within its retention, and drain it."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web

from clearhead import prices, tokens
from clearhead.errors import SettingsError
from clearhead.proxy.handler import Proxy
from clearhead.proxy.listening import listening
from clearhead.proxy.metrics import Metrics
from clearhead.proxy.options import Options
from clearhead.proxy.upstream import Upstream, origin_of
from clearhead.relay.desk import log
from clearhead.relay.pool import Pool

_WORKERS = 16
_PRUNE_SECONDS = 3600
_FLUSH_SECONDS = 1
_READ_BYTES = 2**20
_DAY = 24 * 3600
_HERE = {"localhost", "127.0.0.1", "0.0.0.0"}


@contextlib.asynccontextmanager
async def serving(pool: Pool, options: Options) -> AsyncIterator[str]:
    """Yields the proxy's URL. On the way out it takes no new request, and lets those in flight finish."""
    origin = origin_of(options.upstream)
    if origin.port == options.port and (origin.host == options.host or {origin.host, options.host} <= _HERE):
        raise SettingsError("bad --upstream: that is the proxy's own address. Give the provider's, or another --port")
    tokens.count("warm")  # these load their tables on first use, which no request should wait for
    prices.window("")
    async with contextlib.AsyncExitStack() as stack:
        workers = stack.enter_context(ThreadPoolExecutor(_WORKERS, "clearhead"))
        upstream = Upstream(origin, options.timeout)
        stack.push_async_callback(upstream.close)
        proxy = Proxy(pool, upstream, options.access, workers, Metrics(), options.max_requests)
        app = web.Application(client_max_size=options.max_body)
        app.router.add_route("*", "/{path:.*}", proxy.handle)
        if options.retain_days is not None:
            await _prune(pool, options.retain_days)
            stack.callback(asyncio.create_task(_keep_pruning(pool, options.retain_days)).cancel)
        tuning = {"handler_cancellation": True, "shutdown_timeout": _FLUSH_SECONDS, "read_bufsize": _READ_BYTES}
        async with listening(app, options.host, options.port, **tuning) as url:
            yield url
            await proxy.drain(options.drain)
    if savings := proxy.metrics.savings():
        log.info("observed: %s", savings)


async def _keep_pruning(pool: Pool, days: float) -> None:
    while True:
        await asyncio.sleep(_PRUNE_SECONDS)
        try:
            await _prune(pool, days)
        except Exception:
            log.exception("could not prune the store")


async def _prune(pool: Pool, days: float) -> None:
    if count := await asyncio.to_thread(pool.store.prune, time.time() - days * _DAY):
        pool.clear()
        log.info("forgot %d conversations that were idle for more than %g days", count, days)
