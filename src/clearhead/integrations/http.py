"""An SDK's HTTP client, with the relay in its `send`. All else is the original's: proxies, hooks, connections.

Below the SDK's parsing, its types, stream helpers and raw responses all work as they are. The SDKs take a client
from `httpx2` or `httpx`, so the classes here get their bases from whichever the user has.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import sys
import time
from collections.abc import AsyncIterator, Iterator
from typing import Any, NamedTuple

from clearhead.errors import ClearheadError
from clearhead.integrations.clouds import lasting_tenant, signed, signed_async
from clearhead.relay.caller import PREFIX, caller_of
from clearhead.relay.effects import Effect, Head, Pause, Read, Send, Spawn, Steps, Work, drive, drive_async
from clearhead.relay.exchange import Exchange
from clearhead.relay.pool import Pool
from clearhead.text.masking import masked
from clearhead.waiting import started
from clearhead.wire.formats import served_at
from clearhead.wire.formats.base import Sdk

_tasks: set[asyncio.Task[None]] = set()
"""An event loop holds its tasks only weakly."""


class Route(NamedTuple):
    """Where a wrapped client's requests go, and the names that it was given."""

    pool: Pool
    sdk: Sdk
    id: str | None
    tenant: str | None

    def exchange(self, request: Any) -> Exchange | None:
        """Return the exchange that relays a request. None for one that is only to be passed on."""
        headers = dict(request.headers.items())
        if request.method != "POST" or not (wire := served_at(request.url.path)) or not wire.takes(request.content):
            for name in headers:
                if name.startswith(PREFIX):
                    del request.headers[name]
            return None
        tenant = headers.get(f"{PREFIX}tenant") or self.tenant
        tenant = tenant or lasting_tenant(headers, request.url.netloc.decode(), request.url.path)
        caller = caller_of(headers, request.url.query.decode(), tenant)
        caller = caller._replace(id=caller.id or self.id)
        return Exchange(
            self.pool, wire, caller, request.url.netloc.decode(), request.url.path, headers, request.content, {}
        )

    @contextlib.contextmanager
    def as_sdk_errors(self) -> Iterator[None]:
        """Make our errors the SDK's too.

        It takes any other from its HTTP client for a broken connection, and retries.
        """
        try:
            yield
        except ClearheadError as error:
            kind: type = type(error)
            error.args = tuple(masked(each) if isinstance(each, str) else each for each in error.args)
            error.__class__ = _with_sdk_base(kind, getattr(sys.modules[self.sdk.package], self.sdk.error))
            raise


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


@functools.cache
def _with_sdk_base(ours: type, theirs: type) -> Any:
    """Return a subclass of our error that is the SDK's too, and is pickled as ours."""

    def reduce(error: Exception) -> Any:
        return ours, error.args

    members = {"__module__": ours.__module__, "__reduce__": reduce}
    return ours if issubclass(ours, theirs) else type(ours.__name__, (ours, theirs), members)


class _Client:
    """What the sync and the async client share. All that they lack is the inner client's."""

    def __init__(self, inner: Any, route: Route, library: Any) -> None:
        self.inner, self.route, self.library = inner, route, library

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    def build_request(self, *arguments: Any, **options: Any) -> Any:
        return self.inner.build_request(*arguments, **options)


class _Call:
    """One request's way upstream, and then its response's body."""

    def __init__(self, client: _Client, request: Any, options: dict[str, Any]) -> None:
        self.client, self.request, self.options = client, request, options
        self.upstream: Any = None
        self.chunks: Any = None
        self.parts: Any = None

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
            if (exchange := self.route.exchange(request)) is None:
                return self.inner.send(request, stream=stream, **options)
            call = _subclass(_SyncCall, self.library.SyncByteStream)(self, request, options)
            try:
                call.parts = drive(exchange.run(), call.perform)
                response = call.response(next(call.parts))
                if not stream:
                    response.read()
            except BaseException:
                call.close()
                raise
            return response

    def close(self) -> None:
        self.inner.close()


class _SyncCall(_Call):
    def perform(self, effect: Effect) -> Any:
        match effect:
            case Send():
                self._drop()
                self.upstream = self.client.inner.send(signed(self.outgoing(effect)), stream=True, **self.options)
                self.chunks = filter(None, self.upstream.iter_bytes())
                return self.head()
            case Read():
                return next(self.chunks, b"")
            case Work():
                return effect.function()
            case Pause():
                return time.sleep(effect.seconds)
            case Spawn():
                other = type(self)(self.client, self.request, self.options)
                other.parts = drive(effect.steps, other.perform)
                return started(lambda: list(other))

    def __iter__(self) -> Iterator[bytes]:
        try:
            yield from self.parts
        finally:
            self._drop()

    def close(self) -> None:
        self.parts = None  # it refers back to this, and holds the whole history
        self._drop()

    def _drop(self) -> None:
        if self.upstream is not None:
            self.upstream.close()


class _AsyncClient(_Client):
    async def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        with self.route.as_sdk_errors():
            if (exchange := self.route.exchange(request)) is None:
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
                await self._drop()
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
                return type(self)(self.client, self.request, self.options).start(effect.steps)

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
            await self._drop()

    async def aclose(self) -> None:
        self.parts = None
        await self._drop()

    async def _drop(self) -> None:
        if self.upstream is not None:
            await self.upstream.aclose()
