"""Put an aiohttp application on a port."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from aiohttp import web
from yarl import URL

from clearhead.errors import SettingsError

_BACKLOG = 1024


@contextlib.asynccontextmanager
async def listening(app: web.Application, host: str, port: int, **options: Any) -> AsyncIterator[str]:
    """Yields its URL. The options are those of `AppRunner`."""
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
