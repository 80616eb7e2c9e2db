"""Serve the page on loopback. It only reads the store, and only for those who know this run's token."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import functools
import json
import secrets
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web

from clearhead.errors import ClearheadError, RequestError, StoreError
from clearhead.explain.why import why
from clearhead.inspector.document import render
from clearhead.inspector.recording import Recording, listing
from clearhead.journal.store import Store
from clearhead.proxy.access import Access, Denied
from clearhead.proxy.server import listening

HOST = "127.0.0.1"
_RECORDINGS_KEPT = 16
_TOKEN_BYTES = 24
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

Query = Mapping[str, str]


class _Api:
    """The JSON routes that the page calls. They all run on one thread."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._recording = functools.lru_cache(_RECORDINGS_KEPT)(functools.partial(Recording, store))
        self.routes: dict[str, Callable[[Query], object]] = {
            "/api/conversations": lambda _: listing(store),
            "/api/summary": lambda query: self._fresh(query).summary(),
            "/api/conversation": self._conversation,
            "/api/why": self._why,
        }

    def _fresh(self, query: Query) -> Recording:
        return self._recording(query.get("name", "")).refresh()

    def _conversation(self, query: Query) -> object:
        recording = self._fresh(query)
        if query.get("edition") != recording.edition:
            return recording.data()
        return recording.data(_number(query, "steps"), _number(query, "strings"))

    def _why(self, query: Query) -> object:
        if (tip := self._store.step(query.get("tip", ""))) is None:
            raise StoreError("the store no longer has this step")
        text, step = query.get("text", ""), _number(query, "step")
        return dataclasses.asdict(why(self._store, tip, text, step, with_forks=True))


@contextlib.asynccontextmanager
async def serving(store: Store, port: int) -> AsyncIterator[str]:
    """Serve the page, and yield its address. The token is in the path, since a cookie would go to other ports too."""
    api, document, token = _Api(store), render(), secrets.token_urlsafe(_TOKEN_BYTES)
    headers = _HEADERS | {"Content-Security-Policy": f"{document.policy}; frame-ancestors 'none'"}

    async def handle(request: web.Request) -> web.Response:
        try:
            Access().admit({name.lower(): value for name, value in request.headers.items()})
        except Denied:
            return web.Response(status=403, text="The inspector serves only a loopback Host and Origin.")
        given, slash, path = request.path.removeprefix("/").partition("/")
        if not secrets.compare_digest(ascii(given), ascii(token)):
            return web.Response(status=403, text="Open the whole address that clearhead ui printed, with its token.")
        if not slash:  # the page's own addresses are relative to it
            raise web.HTTPFound(f"/{token}/", headers=headers)
        if not path:
            return web.Response(text=document.html, content_type="text/html", headers=headers)
        if (route := api.routes.get(f"/{path}")) is None:
            raise web.HTTPNotFound
        try:
            body = await asyncio.get_running_loop().run_in_executor(worker, lambda: json.dumps(route(request.query)))
        except ClearheadError as error:
            return web.json_response({"error": str(error)}, status=400, headers=headers)
        return web.json_response(text=body, headers=headers)

    app = web.Application()
    app.router.add_get("/{path:.*}", handle)
    with ThreadPoolExecutor(1, "clearhead") as worker:
        async with listening(app, HOST, port) as url:
            yield f"{url}/{token}/"


def _number(query: Query, key: str) -> int:
    value = query.get(key, "")
    if not (value.isdecimal() and len(value) < 10):
        raise RequestError(f"{key} must be a whole number")
    return int(value)
