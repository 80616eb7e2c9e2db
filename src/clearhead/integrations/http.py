"""An SDK's HTTP client, with the relay in its `send`. All else is the original's: proxies, hooks, connections.

Below the SDK's parsing, its types, stream helpers and raw responses all work as they are. The SDKs take a client
from `httpx2` or `httpx`, so the classes here get their bases from whichever the user has.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import sys
from collections.abc import AsyncIterator
from typing import Any, Self

from clearhead.integrations.clouds import signed, signed_async
from clearhead.integrations.route import BlockingCall, Route
from clearhead.relay.caller import PREFIX
from clearhead.relay.effects import Effect, Head, Pause, Read, Send, Spawn, Steps, Work, drive_async
from clearhead.relay.exchange import Exchange
from clearhead.wire.formats import served_at

_tasks: set[asyncio.Task[None]] = set()
"""An event loop holds its tasks only weakly."""


def relayed(http: Any, route: Route) -> Any:
    """Return an HTTP client that sends through the relay, and then through `http`."""
    inner = http.inner if isinstance(http, _Client) else http
    base = next(each for each in type(inner).__mro__ if each.__module__.partition(".")[0] in ("httpx", "httpx2"))
    library = sys.modules[base.__module__.partition(".")[0]]
    if isinstance(inner, library.AsyncClient):
        return _subclass(_AsyncClient, library.AsyncClient)(inner, route, library)
    return _subclass(_SyncClient, library.Client)(inner, route, library)


@functools.cache
def _subclass(ours: type, theirs: type) -> Any:
    """Return a class that derives from ours and from the HTTP library's."""
    return type(ours.__name__, (ours, theirs), {})


class _Client:
    """What the sync and the async client share. All that they lack is the inner client's."""

    def __init__(self, inner: Any, route: Route, library: Any) -> None:
        self.inner = inner
        self.route = route
        self.library = library

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    def build_request(self, *arguments: Any, **options: Any) -> Any:
        return self.inner.build_request(*arguments, **options)

    def exchange(self, request: Any) -> Exchange | None:
        """Return the exchange that relays a request. None for one that is only to be passed on, without our headers."""
        url, headers = request.url, dict(request.headers.items())
        if request.method == "POST" and (wire := served_at(url.path)) and wire.takes(request.content):
            return self.route.exchange(
                wire, url.netloc.decode(), url.path, url.query.decode(), headers, request.content
            )
        for name in headers:
            if name.startswith(PREFIX):
                del request.headers[name]
        return None


class _Call:
    """One request's way upstream, and then its response's body."""

    def __init__(self, client: _Client, request: Any, options: dict[str, Any]) -> None:
        self.client = client
        self.request = request
        self.options = options
        self.upstream: Any = None
        self.chunks: Any = None
        self.parts: Any = None

    def another(self) -> Self:
        return type(self)(self.client, self.request, self.options)

    def outgoing(self, send: Send) -> Any:
        url = self.request.url
        method, url = ("GET", url.join(url.path.partition("/v1/")[0] + send.page)) if send.page else ("POST", url)
        request = self.client.library.Request(method, url, headers=send.headers, content=send.body)
        request.extensions = self.request.extensions  # the same object: the SDK changes timeouts in it later
        if send.seconds:
            request.extensions = request.extensions | {"timeout": self.client.library.Timeout(send.seconds).as_dict()}
        return request

    def head(self) -> Head:
        return Head(self.upstream.status_code, self.upstream.headers.multi_items())

    def response(self, head: Head) -> Any:
        headers = [(name.encode(), value.encode()) for name, value in head.headers]
        extensions = {key: value for key, value in self.upstream.extensions.items() if key != "network_stream"}
        return self.client.library.Response(
            head.status, headers=headers, stream=self, request=self.request, extensions=extensions
        )


class _SyncClient(_Client):
    def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        with self.route.as_sdk_errors():
            if (exchange := self.exchange(request)) is None:
                return self.inner.send(request, stream=stream, **options)
            call = _subclass(_SyncCall, self.library.SyncByteStream)(self, request, options)
            try:
                call.start(exchange.run())
                response = call.response(next(call.parts))
                if not stream:
                    response.read()
            except BaseException:
                call.close()
                raise
            return response

    def close(self) -> None:
        self.inner.close()


class _SyncCall(_Call, BlockingCall):
    def send(self, send: Send) -> Head:
        self.upstream = self.client.inner.send(signed(self.outgoing(send)), stream=True, **self.options)
        self.chunks = filter(None, self.upstream.iter_bytes())
        return self.head()

    def drop(self) -> None:
        if self.upstream is not None:
            self.upstream.close()


class _AsyncClient(_Client):
    async def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        with self.route.as_sdk_errors():
            if (exchange := self.exchange(request)) is None:
                return await self.inner.send(request, stream=stream, **options)
            call = _subclass(_AsyncCall, self.library.AsyncByteStream)(self, request, options)
            try:
                call.parts = drive_async(exchange.run(), call.perform)
                response = call.response(await anext(call.parts))
                if not stream:
                    await response.aread()
            except BaseException:
                await call.aclose()
                raise
            return response

    async def aclose(self) -> None:
        await self.inner.aclose()


class _AsyncCall(_Call):
    async def perform(self, effect: Effect) -> Any:
        import anyio.to_thread

        match effect:
            case Send():
                await self.drop()
                request = await signed_async(self.outgoing(effect))
                self.upstream = await self.client.inner.send(request, stream=True, **self.options)
                self.chunks = self.upstream.aiter_bytes()
                return self.head()
            case Read():
                while (chunk := await anext(self.chunks, None)) == b"":
                    pass
                return chunk or b""
            case Work():
                return await anyio.to_thread.run_sync(effect.function)
            case Pause():
                return await anyio.sleep(effect.seconds)
            case Spawn():
                return self.another().start(effect.steps)

    def start(self, steps: Steps[None]) -> None:
        async def run() -> None:
            self.parts = drive_async(steps, self.perform)
            async for _ in self:
                pass

        with contextlib.suppress(RuntimeError):  # under trio, a task cannot outlive its caller
            _tasks.add(task := asyncio.get_running_loop().create_task(run()))
            task.add_done_callback(_tasks.discard)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for part in self.parts:
                yield part
        finally:
            await self.drop()

    async def aclose(self) -> None:
        self.parts = None
        await self.drop()

    async def drop(self) -> None:
        if self.upstream is not None:
            await self.upstream.aclose()
