"""`wrap` for `google-genai`, whose client has no method that copies it. One client is both sync and async."""

from __future__ import annotations

import sys
from typing import Any, TypeVar

from clearhead.errors import SettingsError
from clearhead.integrations.http import relayed
from clearhead.integrations.route import Route

Client = TypeVar("Client")


def is_googles(client: object) -> bool:
    """Return whether this is a `google.genai.Client`."""
    return isinstance(client, getattr(sys.modules.get("google.genai"), "Client", ()))


def relayed_genai(client: Client, route: Route) -> Client:
    """Return a copy of the client that sends through the relay. It shares the connections."""
    original = vars(client)["_api_client"]
    theirs = vars(original)
    options = theirs["_http_options"]
    if options.aiohttp_client or "ssl" in (options.async_client_args or {}) or not theirs["_async_httpx_client"]:
        raise SettingsError(
            "wrap sends with httpx: give the client an httpx_async_client in place of aiohttp's options"
        )
    sync, asynchronous = (relayed(theirs[name], route) for name in ("_httpx_client", "_async_httpx_client"))

    api = _blank_like(original)
    vars(api).update(
        theirs,
        _httpx_client=sync,
        _async_httpx_client=asynchronous,
        # Without these the SDK would send with aiohttp, which is installed with Clearhead.
        _http_options=options.model_copy(update={"httpx_client": sync, "httpx_async_client": asynchronous}),
        close=original.close,
        aclose=original.aclose,
        clearhead_owner=client,  # which closes the connections once it is collected
    )
    wrapped: Client = _blank_like(client)
    vars(wrapped).update(vars(client), _get_api_client=lambda **_: api)
    sys.modules["google.genai"].Client.__init__(wrapped)
    return wrapped


def _blank_like(original: object) -> Any:
    """Return an empty object of the same kind, which leaves the connections open when it is collected."""
    return object.__new__(type(type(original).__name__, (type(original),), {"__del__": lambda _: None}))
