"""Start the proxy, keep its store within its retention, and drain it."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from typing import Any

from aiohttp import web
from yarl import URL

from clearhead import prices
from clearhead.errors import SettingsError
from clearhead.journal import retention
from clearhead.proxy.access import Options
from clearhead.proxy.handler import Proxy
from clearhead.proxy.metrics import Metrics
from clearhead.proxy.routes import Routes
from clearhead.proxy.workers import Workers
from clearhead.relay.pool import Pool
from clearhead.relay.report import log
from clearhead.text import tokens

_FLUSH_SECONDS = 1
_READ_BYTES = 2**20


@contextlib.asynccontextmanager
async def serving(pool: Pool, options: Options, metrics: Metrics | None = None) -> AsyncIterator[str]:
    """Run the proxy and yield its URL. On the way out it takes no new request, and lets those in flight finish."""
    async with contextlib.AsyncExitStack() as stack:
        workers = stack.enter_context(contextlib.closing(Workers()))
        routes = await stack.enter_async_context(contextlib.aclosing(Routes(options)))
        tokens.count("warm")  # these load their tables on first use, which no request should wait for
        prices.window("")
        proxy = Proxy(pool, routes, options.access, workers, metrics or Metrics(), options.max_requests)
        pool.count_brief, pool.compares = proxy.metrics.count_brief, True
        app = web.Application(client_max_size=options.max_body)
        app.router.add_route("*", "/{path:.*}", proxy.handle)
        if pool.settings.retain:
            stack.callback(asyncio.create_task(_keep_pruning(pool, pool.settings.retain)).cancel)
        tuning = {"handler_cancellation": True, "shutdown_timeout": _FLUSH_SECONDS, "read_bufsize": _READ_BYTES}
        async with listening(app, options.host, options.port, **tuning) as url:
            yield url
            await proxy.drain(options.drain)
    if pool.observes and (savings := proxy.metrics.savings()):
        log.info("observed: %s", savings)


async def _keep_pruning(pool: Pool, days: float) -> None:
    """Prune the store at intervals. Requests prune too, but there may be none."""
    while True:
        await asyncio.sleep(retention.interval(days))
        await asyncio.to_thread(retention.keep, pool.store, days, time.time())


_BACKLOG = 1024


@contextlib.asynccontextmanager
async def listening(app: web.Application, host: str, port: int, **options: Any) -> AsyncIterator[str]:
    """Put an application on a port and yield its URL. The options are those of `AppRunner`."""
    runner = web.AppRunner(app, access_log=None, **options)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=_BACKLOG).start()
        except OSError as error:
            cause = f"cannot listen on {host} port {port} ({error.strerror})"
            raise SettingsError(f"{cause}: free it, or choose another --port") from None
        yield str(URL.build(scheme="http", host=host or "0.0.0.0", port=runner.addresses[0][1]))
    finally:
        await runner.cleanup()
