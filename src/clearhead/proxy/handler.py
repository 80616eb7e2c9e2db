"""Serve one HTTP request."""

from __future__ import annotations

import asyncio
import contextlib
import time
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import aiohttp
from aiohttp import web

from clearhead.errors import BudgetError, ClearheadError, RequestError, Stopped
from clearhead.proxy import outcomes
from clearhead.proxy.access import Access, Denied
from clearhead.proxy.metrics import Metrics
from clearhead.proxy.routes import Routes
from clearhead.proxy.upstream import Upstream, forwarded
from clearhead.proxy.workers import Workers
from clearhead.relay.caller import PREFIX
from clearhead.relay.conversation import Fault
from clearhead.relay.effects import Effect, Head, Pause, Read, Send, Spawn, Steps, Work, drive_async, pass_rest
from clearhead.relay.exchange import Exchange
from clearhead.relay.pool import Pool
from clearhead.relay.report import log, printable
from clearhead.text.masking import masked
from clearhead.wire.formats import sent_with, served_at
from clearhead.wire.signing import signature_in

_UPLOAD_SECONDS = 120
_POLL_SECONDS = 0.05
_HUNG_UP = 499
_SIGNED = (
    "requests that are signed with AWS credentials cannot be rewritten, and pass through unmanaged: "
    "give the client a Bedrock API key (AWS_BEARER_TOKEN_BEDROCK), or use clearhead.wrap"
)
_CODES = {Stopped: "stopped", BudgetError: "budget", RequestError: "bad_request", Fault: "fault"}


@dataclass
class Proxy:
    """The state that all requests share, and the handler for every path."""

    pool: Pool
    routes: Routes
    access: Access
    workers: Workers
    metrics: Metrics
    most_requests: int
    in_flight: int = 0
    is_draining: bool = False
    has_met_signature: bool = False
    spawned: set[asyncio.Task[None]] = field(default_factory=set)
    """Briefs that are being written."""

    async def drain(self, seconds: float) -> None:
        """Refuse new requests, and wait up to so long for those in flight."""
        self.is_draining, deadline = True, time.monotonic() + seconds
        while self.in_flight and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        for task in self.spawned:
            task.cancel()

    async def is_degraded(self) -> bool:
        """Return whether the store is out of use. Asking also checks whether it is back."""
        return self.pool.watched.has_failed and await asyncio.to_thread(self.pool.watched.is_degraded)

    async def handle(self, request: web.Request) -> web.StreamResponse:
        if self.is_draining:
            refusal = web.json_response({"error": {"message": "the proxy is shutting down"}}, status=503)
            refusal.force_close()
            return refusal
        if request.path == "/healthz":
            return web.json_response({"status": "degraded" if await self.is_degraded() else "ok"})
        self.in_flight += 1
        try:
            return await _RequestHandler(self, request).serve()
        finally:
            self.in_flight -= 1


class _RequestHandler:
    """Check, relay, count and log one request."""

    def __init__(self, proxy: Proxy, request: web.Request) -> None:
        self._proxy, self._request = proxy, request
        self._headers = {name.lower(): ", ".join(request.headers.getall(name)) for name in request.headers}
        self._wire = served_at(request.path) if request.method == "POST" else None
        self._exchange: Exchange | None = None
        self._connection: _UpstreamConnection | None = None
        self._response: web.StreamResponse | None = None

    async def serve(self) -> web.StreamResponse:
        started, status = time.monotonic(), _HUNG_UP
        try:
            response = await self._answer()
            status = response.status
            return response
        finally:
            if self._connection:
                self._connection.drop()
            report = self._exchange.report if self._exchange else None
            status = 200 if report and report.is_answered else status  # clients hang up on the last event
            self._proxy.metrics.count(self._wire.name if self._wire else "other", status, report)
            facts = "".join(f" {name}={value}" for name, value in report.facts().items()) if report else ""
            # Not the query: some clients put their key there.
            line = f"{self._request.method} {self._request.path} {status} {time.monotonic() - started:.3f}s{facts}"
            log.info("%s", printable(line))

    async def _answer(self) -> web.StreamResponse:
        try:
            upstream, target = self._proxy.routes.admit(self._request.rel_url.raw_path_qs, self._headers)
            if self._request.path == "/metrics":
                proxy = self._proxy
                page = proxy.metrics.text(proxy.in_flight - 1, len(proxy.pool), await proxy.is_degraded())
                return web.Response(text=page)
            if target.partition("?")[0] == outcomes.PATH:
                tenant = self._proxy.access.caller(self._headers, self._request.rel_url.raw_query_string).tenant
                return await outcomes.take_outcome(
                    self._proxy.pool.store, tenant, self._request.method, await self._body()
                )
            self._connection = connection = _UpstreamConnection(self._proxy, upstream, self._request.method, target)
            return await self._relay(await self._steps(upstream, unquote(target.partition("?")[0])), connection)
        except Denied as denied:
            return await self._fail(denied.status, str(denied), "refused")
        except ClearheadError as error:
            code = _CODES.get(type(error), "error")
            if self._exchange and isinstance(error, Fault):
                self._exchange.report.fault = "sent nothing"
            return await self._fail(503 if isinstance(error, Fault) else 400, str(error), code)
        except (aiohttp.ClientError, TimeoutError) as error:
            if self._response and self._request.transport:
                self._request.transport.close()  # the stream broke, and the client must not take it for whole
            message = f"no reply from the upstream {upstream.base}: {_cause(error)}"
            log.warning("%s", message)
            status = 504 if isinstance(error, TimeoutError) else 502
            return self._response or await self._fail(status, message, "upstream")
        except Exception as error:
            log.exception("could not serve a request")
            return await self._fail(500, f"Clearhead failed with {type(error).__name__} (see its log)", "fault")

    async def _steps(self, upstream: Upstream, path: str) -> Steps[None]:
        proxy, request, headers = self._proxy, self._request, self._headers
        if proxy.in_flight > proxy.most_requests:
            raise Denied(503, f"the proxy is serving its limit of {proxy.most_requests} requests (--max-requests)")
        if headers.get("upgrade", "").lower() == "websocket":
            raise Denied(426, "the proxy does not relay WebSockets: use HTTP")
        if not request.rel_url.raw_path.startswith("/") or {".", ".."} & set(request.path.split("/")):
            raise Denied(400, "the path must start with / and have no dot segments")
        body = await self._body()
        signature = signature_in(headers)
        if self._wire is None or not self._wire.takes(body):
            self._wire = None
        elif signature and not proxy.has_met_signature:
            proxy.has_met_signature = True
            log.warning(_SIGNED)
        if self._wire is None or signature:
            signed = signature.headers if signature else ()
            sent = {key: headers[key] for key in headers if not key.startswith(PREFIX) or key in signed}
            return _passed_through(Send(body, sent))
        caller = proxy.access.caller(headers, request.rel_url.raw_query_string)
        windows = {} if proxy.pool.settings.window else await upstream.windows(headers)
        self._exchange = Exchange(proxy.pool, self._wire, caller, upstream.base, path, headers, body, windows)
        return self._exchange.run()

    async def _body(self) -> bytes:
        request = self._request
        too_large = Denied(413, f"the body is past the proxy's limit of {request.client_max_size:,} bytes (--max-body)")
        if (request.content_length or 0) > request.client_max_size:
            raise too_large
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                return await request.read()
        except web.HTTPRequestEntityTooLarge:
            raise too_large from None
        except web.RequestPayloadError:
            raise Denied(400, "the body cannot be decoded as its headers say") from None
        except TimeoutError:
            raise Denied(408, f"the body did not arrive within {_UPLOAD_SECONDS} seconds") from None

    async def _relay(self, steps: Steps[None], connection: _UpstreamConnection) -> web.StreamResponse:
        async with contextlib.aclosing(drive_async(steps, connection.perform)) as parts:
            head = await anext(parts)
            assert isinstance(head, Head)
            if head.length is not None:
                return web.Response(status=head.status, headers=forwarded(head.headers), body=await anext(parts))
            self._response = response = web.StreamResponse(status=head.status, headers=forwarded(head.headers))
            await _written(response.prepare(self._request))
            async for part in parts:
                assert isinstance(part, bytes)
                await _written(response.write(part))
            return response

    async def _fail(self, status: int, message: str, code: str) -> web.StreamResponse:
        wire = self._wire or sent_with(self._headers)
        body = wire.error(masked(message), status, f"clearhead_{code}")
        if self._response:
            await _written(self._response.write(self._exchange.failure(body) if self._exchange else b""))
            return self._response
        headers = self._exchange.report.headers() if self._exchange else []
        headers += [(f"{PREFIX}error", code), ("x-should-retry", str(status >= 500 or status == 408).lower())]
        return web.json_response(body, status=status, headers=headers)


class _UpstreamConnection:
    """One connection to the upstream, at the place that a client's request names."""

    def __init__(self, proxy: Proxy, upstream: Upstream, method: str, target: str) -> None:
        self._proxy = proxy
        self._upstream = upstream
        self._method = method
        self._target = target
        self._reply: aiohttp.ClientResponse | None = None
        self._seconds: float | None = None

    async def perform(self, effect: Effect) -> Any:
        match effect:
            case Send():
                self.drop()
                method, target = ("GET", effect.page) if effect.page else (self._method, self._target)
                async with asyncio.timeout(effect.seconds):
                    self._reply = await self._upstream.send(method, target, effect.headers, effect.body)
                self._seconds = effect.seconds
                return Head(self._reply.status, list(self._reply.headers.items()))
            case Read():
                assert self._reply
                async with asyncio.timeout(self._seconds):
                    return await self._reply.content.readany()
            case Work():
                return await self._proxy.workers.run(effect.function, effect.size)
            case Pause():
                return await asyncio.sleep(effect.seconds)
            case Spawn():
                return _UpstreamConnection(self._proxy, self._upstream, self._method, self._target).start(effect.steps)

    def start(self, steps: Steps[None]) -> None:
        async def run() -> None:
            try:
                async for _ in drive_async(steps, self.perform):
                    pass
            finally:
                self.drop()

        self._proxy.spawned.add(task := asyncio.create_task(run()))
        task.add_done_callback(self._proxy.spawned.discard)

    def drop(self) -> None:
        """Release the reply. If it is unfinished its connection is closed, which cancels the upstream's work."""
        if self._reply:
            self._reply.release()


def _cause(error: Exception) -> str:
    """Return why no reply came. The text of most errors is left out, since it may hold the query, and so a key."""
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy in HTTPS_PROXY answered {error.status}"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"{error.certificate_error}. If your company signs it, name its authority in SSL_CERT_FILE"
    return str(error) if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__


def _passed_through(send: Send) -> Steps[None]:
    head = yield send
    yield head
    yield from pass_rest()


async def _written(writing: Any) -> None:
    """Write to the client, and take its hang-up for a cancellation. aiohttp has one error for both directions."""
    try:
        await writing
    except ConnectionError:
        raise asyncio.CancelledError from None
