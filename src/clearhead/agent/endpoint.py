"""Where the model is: at a URL, or behind the user's function."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from clearhead.agent.background import BackgroundLoop
from clearhead.errors import ClearheadError, SettingsError
from clearhead.relay.caller import PURPOSE
from clearhead.relay.retries import Failure, pause
from clearhead.text import clipped
from clearhead.text.masking import masked
from clearhead.wire.formats.base import WireFormat
from clearhead.wire.overflow import Window, error_in, overflow_in
from clearhead.wire.plain import Json, field_of, object_in, plain, with_bytes

if TYPE_CHECKING:
    from yarl import URL

Function = Callable[[dict[str, Any]], object]
"""Takes a request. Returns the response as a dict or an SDK's object, at once or as a coroutine."""
Reason = Literal["unreachable", "timeout", "other"]
"""Why no reply came: no connection could be made, or the server took the request and then stayed silent, or neither."""

_SILENT_SECONDS = 600
_LONGEST_PAUSE = 60
_MESSAGE_WIDTH = 300


class NoReply(ClearheadError, Failure):
    """The model gave no reply. `status` is 0 where no response came at all."""

    def __init__(
        self,
        message: str,
        status: int,
        body: bytes = b"",
        headers: Mapping[str, str] | None = None,
        reason: Reason = "other",
    ) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason
        self.overflow = overflow_in(body, status)
        self._headers = headers or {}

    def pause(self, retries: int) -> float | None:
        """Return the seconds to wait before a retry, or None if none would help.

        No response, or a 200 that holds no reply, counts as a bad gateway.
        """
        status = 502 if self.status in (0, 200) else self.status
        return None if self.overflow else pause(status, self._headers.get, retries, _LONGEST_PAUSE)


class FunctionEndpoint:
    """A model behind the user's function."""

    name = "function"

    def __init__(self, function: Function, wire: WireFormat, background: BackgroundLoop) -> None:
        self._function = function
        self._wire = wire
        self._background = background

    def window(self, model: str) -> Window | None:
        return None

    def send(self, request: Json, purpose: str = "") -> Json:
        """Return the function's response, or raise `NoReply`.

        An SDK's error is known by its status, or by its name. Any other is a fault in the function.
        """
        try:
            returned = self._function(with_bytes(request))
            response = plain(self._background.wait(returned) if inspect.isawaitable(returned) else returned)
        except Exception as error:
            botos = field_of(getattr(error, "response", None), "ResponseMetadata")
            status = getattr(error, "status_code", 0) or field_of(botos, "HTTPStatusCode") or 0
            names = {kind.__name__ for kind in type(error).__mro__}
            if not (status or names & {"ConnectionError", "TimeoutError", "APIConnectionError"}):
                raise
            headers = getattr(getattr(error, "response", None), "headers", None)
            said = clipped(masked(repr(error)), _MESSAGE_WIDTH)
            raise NoReply(f"the model failed: {said}", status, ascii(str(error)).encode(), headers) from error
        if not (isinstance(response, dict) and self._wire.is_reply(response)):
            name = self._wire.name
            raise SettingsError(f"the endpoint function must return a response in the {name} format: {response!r:.200}")
        return response

    def close(self) -> None:
        pass


def checked_url(url: str, key: str) -> URL:
    """Return a base URL parsed. Raises `SettingsError` if it or the key cannot be used."""
    from clearhead.proxy.upstream import origin_of

    if not (isinstance(key, str) and key.isascii() and key.isprintable()):
        raise SettingsError("bad API key: expected a string that a header can hold")
    return origin_of(url, "base URL", "https://api.openai.com/v1")


def check_function(function: Function) -> None:
    """Raise `SettingsError` unless the function takes a request as its one argument."""
    try:
        inspect.signature(function).bind({})
    except TypeError:
        example = "lambda request: client.chat.completions.create(**request)"
        raise SettingsError(f"the endpoint function must take the request as one argument, as in {example}") from None
    except ValueError:
        pass  # a function written in C may have no signature


class HttpEndpoint:
    """A model at a base URL."""

    def __init__(self, url: str, key: str, wire: WireFormat, background: BackgroundLoop) -> None:
        from clearhead.proxy.upstream import Upstream

        origin = checked_url(url, key)

        async def opened() -> Upstream:
            return Upstream(origin, _SILENT_SECONDS)

        self._upstream = background.wait(opened())
        self.name = self._upstream.base
        self._key = key
        self._wire = wire
        self._background = background
        self._is_versioned = origin.path.rstrip("/").endswith("/v1") or (origin.path == "/" and wire.is_versioned)
        self._headers = wire.headers(key) | {
            "content-type": "application/json",
            "user-agent": "clearhead",
        }

    def window(self, model: str) -> Window | None:
        stated = self._background.wait(self._upstream.windows(self._headers))
        return stated.get(model) or stated.get("")

    def send(self, request: Json, purpose: str = "") -> Json:
        headers = self._headers | ({PURPOSE: purpose} if purpose else {})
        path = self._wire.path_for(request)
        target = "/v1" + path.removeprefix("/v1") if self._is_versioned else path
        return self._background.wait(self._post(target, json.dumps(self._wire.to_http(request)).encode(), headers))

    def close(self) -> None:
        self._background.wait(self._upstream.close())

    async def _post(self, target: str, request: bytes, headers: Mapping[str, str]) -> Json:
        import aiohttp

        url = self.name + target
        try:
            async with await self._upstream.send("POST", target, headers, request) as reply:
                body = await reply.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            reason: Reason = "other"
            if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
                reason = "unreachable"
            elif isinstance(error, aiohttp.SocketTimeoutError):
                reason = "timeout"
            raise NoReply(f"no reply from {url}: {str(error) or type(error).__name__}", 0, reason=reason) from None
        response = object_in(body) if reply.status == 200 else None
        if response is not None and self._wire.is_reply(response):
            return response
        said = str((error_in(body) or {}).get("error", {}).get("message") or body[:10_000].decode(errors="replace"))
        said = clipped(" ".join(masked(said, [self._key] if self._key else []).split()), _MESSAGE_WIDTH)
        raise NoReply(f"{url} answered {reply.status}: {said}", reply.status, body, reply.headers)
