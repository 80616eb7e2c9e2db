"""Send requests to a server that the proxy or the agent talks to."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Iterable, Mapping

import aiohttp
from yarl import URL

from clearhead.errors import SettingsError
from clearhead.proxy import network
from clearhead.wire.formats import FORMATS, KEY_HEADERS, served_at
from clearhead.wire.overflow import WINDOW_PAGES, Window, windows_in
from clearhead.wire.plain import object_in
from clearhead.wire.signing import signature_in

_CONNECT_SECONDS = 10
# A server may close a kept-alive connection just as we use it, which shows at once. After a longer wait the model may
# have done the work, and a second request would be paid for too.
_STALE_SECONDS = 1
_ASK_SECONDS = 3
_ASK_AGAIN_SECONDS = 300
_ASK_SOON_SECONDS = 2
_LARGEST_PAGE = 2**22
_HOSTED = {wire.host for wire in FORMATS.values()}
_OF_ONE_HOP = frozenset(
    {"connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "trailer"}
    | {"transfer-encoding", "upgrade", "host", "expect", "accept-encoding", "content-encoding", "content-length"}
)


def origin_of(text: str, name: str = "--upstream", example: str = "https://api.openai.com") -> URL:
    """Return a checked base URL. `name` and `example` are for the error."""
    if (url := plain_url(text)) is None:
        raise SettingsError(f"bad {name}: expected a URL such as {example}, with no key or query in it")
    if wire := served_at(url.path):
        raise SettingsError(f"bad {name}: leave out {wire.path}, as in {example}")
    return url


def plain_url(text: str) -> URL | None:
    """Return an HTTP or HTTPS URL that has no user, query or fragment. None for any other text."""
    with contextlib.suppress(ValueError):
        url = URL(text)
        if url.scheme in ("http", "https") and url.host and not (url.query_string or url.fragment or url.user):
            return url
    return None


def forwarded(headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Return the headers to pass on: none of one hop, and none about an encoding, since we decode every body."""
    pairs = list(headers)
    named = {name.strip().lower() for key, value in pairs if key.lower() == "connection" for name in value.split(",")}
    return [(name, value) for name, value in pairs if name.lower() not in _OF_ONE_HOP and name.lower() not in named]


class Upstream:
    """A pool of connections to one server, and what that server has said of its window."""

    def __init__(self, url: URL, idle_seconds: float, may_state_window: bool = True) -> None:
        self.base = str(url).rstrip("/").removesuffix("/v1")
        """Clients bring their own `/v1`."""
        proxy = network.proxy_for(url)
        trusted = network.certificates() if "https" in (url.scheme, proxy and proxy.scheme) else True
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=trusted),
            proxy=proxy,
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=idle_seconds),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("user-agent", "content-type", "accept"),
        )
        self._windows: dict[str, Window] = {}
        self._asked_until = float("inf") if url.host in _HOSTED or not may_state_window else float("-inf")
        self._interval = _ASK_SOON_SECONDS
        self._asking = asyncio.Lock()

    async def send(self, method: str, target: str, headers: Mapping[str, str], body: bytes) -> aiohttp.ClientResponse:
        """Send a request. `target` is a path and query as the client wrote them. No redirect is followed."""
        url = URL(self.base + target, encoded=True)
        sent = dict(forwarded(headers.items()))
        if signature := signature_in(headers):  # it fails if any that it covers is changed, even `host`
            sent |= {name: value for name, value in headers.items() if name in signature.headers}
        began = time.monotonic()
        try:
            return await self._session.request(method, url, headers=sent, data=body or None, allow_redirects=False)
        except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError):
            if time.monotonic() - began > _STALE_SECONDS:
                raise
            return await self._session.request(method, url, headers=sent, data=body or None, allow_redirects=False)

    async def windows(self, headers: Mapping[str, str]) -> dict[str, Window]:
        """Return what llama.cpp or vLLM says of its window, asked with the credentials of the request at hand."""
        async with self._asking:
            if time.monotonic() > self._asked_until:
                credentials = {name: headers[name] for name in KEY_HEADERS if name in headers}
                pages = await asyncio.gather(*(self._ask(page, credentials) for page in WINDOW_PAGES))
                found = {model: window for page in pages for model, window in (page or {}).items()}
                if found or None not in pages:
                    self._windows, self._interval = found, _ASK_AGAIN_SECONDS
                self._asked_until = time.monotonic() + self._interval
                self._interval = min(2 * self._interval, _ASK_AGAIN_SECONDS)
        return self._windows

    async def close(self) -> None:
        await self._session.close()

    async def _ask(self, page: str, credentials: Mapping[str, str]) -> dict[str, Window] | None:
        """Return the windows on one page. None if the server may have an answer later, or for another key."""
        try:
            async with asyncio.timeout(_ASK_SECONDS), await self.send("GET", page, credentials, b"") as reply:
                if reply.status != 200:
                    return None if reply.status in (401, 503) else {}
                body = b""
                while len(body) < _LARGEST_PAGE and (chunk := await reply.content.readany()):
                    body += chunk
                return windows_in(object_in(body) or {})
        except aiohttp.ClientError:
            return None
        except TimeoutError:
            return {}
