"""Start the proxy, keep its store within its retention, and drain it."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from aiohttp import web
from yarl import URL

from clearhead import prices, tokens
from clearhead.errors import SettingsError
from clearhead.proxy.access import Access, is_loopback
from clearhead.proxy.handler import Proxy
from clearhead.proxy.metrics import Metrics
from clearhead.proxy.upstream import Upstream, origin_of
from clearhead.relay.desk import log
from clearhead.relay.pool import Pool

_WORKERS = 16
_BACKLOG = 1024
_PRUNE_SECONDS = 3600
_FLUSH_SECONDS = 1
_READ_BYTES = 2**20
_DAY = 24 * 3600


@dataclass(frozen=True)
class Options:
    upstream: str
    host: str = "127.0.0.1"
    port: int = 0
    access: Access = field(default_factory=Access)
    retain_days: float | None = None
    max_body: int = 64 * 2**20
    max_requests: int = 512
    timeout: float = 600
    drain: float = 30

    def __post_init__(self) -> None:
        origin_of(self.upstream)
        if not is_loopback(self.host) and not self.access.token:
            raise SettingsError(f"other machines can reach {self.host!r}: set CLEARHEAD_ACCESS_TOKEN to a secret")
        if self.retain_days is not None and not self.retain_days > 0:
            raise SettingsError("bad --retain: expected a number of days above 0")
        if self.access.tenant and self.access.tenant_header:
            raise SettingsError("give --tenant or --tenant-header, not both")


@contextlib.asynccontextmanager
async def serving(pool: Pool, options: Options) -> AsyncIterator[str]:
    """Yields the proxy's URL. On the way out it takes no new request, and lets those in flight finish."""
    tokens.count("")  # these load their tables on first use, which no request should wait for
    prices.window("")
    async with contextlib.AsyncExitStack() as stack:
        workers = stack.enter_context(ThreadPoolExecutor(_WORKERS, "clearhead"))
        upstream = Upstream(origin_of(options.upstream), options.timeout)
        stack.push_async_callback(upstream.close)
        proxy = Proxy(pool, upstream, options.access, workers, Metrics(), options.max_requests)
        app = web.Application(client_max_size=options.max_body)
        app.router.add_route("*", "/{path:.*}", proxy.handle)
        runner = web.AppRunner(
            app, handler_cancellation=True, access_log=None, shutdown_timeout=_FLUSH_SECONDS, read_bufsize=_READ_BYTES
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        if options.retain_days is not None:
            await _prune(pool, options.retain_days)
            stack.callback(asyncio.create_task(_keep_pruning(pool, options.retain_days)).cancel)
        try:
            await web.TCPSite(runner, options.host, options.port, backlog=_BACKLOG).start()
        except OSError as error:
            raise SettingsError(f"cannot listen on {options.host} port {options.port}: {error.strerror}") from None
        yield str(URL.build(scheme="http", host=options.host or "0.0.0.0", port=runner.addresses[0][1]))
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
