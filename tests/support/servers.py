"""Servers of this process, each on a thread of its own. Each yields its URL."""

import contextlib

import anyio.from_thread

from clearhead.inspector import server as inspecting
from clearhead.journal.journal import open_store
from clearhead.proxy.access import Options
from clearhead.proxy.server import serving
from clearhead.relay.pool import Pool


@contextlib.contextmanager
def on_a_thread(server):
    """`server` is an async context manager."""
    with anyio.from_thread.start_blocking_portal() as portal, portal.wrap_async_context_manager(server) as url:
        yield url


def inspector(store, port=0):
    return on_a_thread(inspecting.serving(store, port))


def proxy(upstream, store=None, observe=False, settings=None, **options):
    pool = Pool(store or open_store(None), settings or {}, observe)
    return on_a_thread(serving(pool, Options(upstream, **{"port": 0, "drain": 0.2} | options)))
