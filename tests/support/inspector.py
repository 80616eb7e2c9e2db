"""The inspector's server on a thread of its own, and a plain client for it."""

import asyncio
import contextlib
import http.client
import threading
from typing import NamedTuple
from urllib.parse import urlsplit

from clearhead.inspector.server import serving


class Reply(NamedTuple):
    status: int
    headers: dict
    text: str


@contextlib.contextmanager
def served(store, port=0):
    loop, stack = asyncio.new_event_loop(), contextlib.AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield asyncio.run_coroutine_threadsafe(stack.enter_async_context(serving(store, port)), loop).result()
    finally:
        asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def get(url, **headers):
    parts = urlsplit(url)
    with contextlib.closing(http.client.HTTPConnection(parts.netloc)) as connection:
        connection.request("GET", f"{parts.path or '/'}?{parts.query}", headers=headers)
        response = connection.getresponse()
        return Reply(response.status, dict(response.headers), response.read().decode())
