"""A boto3 client of `bedrock-runtime`, with the relay in its endpoint.

That is below botocore's validation, parsing and retries. Each packet is made into a request by botocore itself, which
signs it.
"""

from __future__ import annotations

import copy
import io
from collections.abc import Iterator
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from clearhead.errors import SettingsError
from clearhead.integrations.clouds import Client
from clearhead.integrations.route import BlockingCall, Route
from clearhead.relay.caller import PREFIX
from clearhead.relay.effects import Head, Send
from clearhead.relay.exchange import Exchange
from clearhead.wire.formats import served_at
from clearhead.wire.signing import SIGNATURE_HEADERS

_SERVICE = "bedrock-runtime"


def is_botos(client: object) -> bool:
    """Return whether a client is botocore's. Raise `SettingsError` for one of those that cannot be wrapped."""
    packages = {each.__module__.partition(".")[0] for each in type(client).__mro__}
    if "botocore" not in packages or not (service := getattr(getattr(client, "meta", None), "service_model", None)):
        return False
    if "aiobotocore" in packages:
        raise SettingsError("wrap takes boto3's own clients, not aiobotocore's: use Context.prepare")
    if service.service_name != _SERVICE:
        raise SettingsError(f"wrap takes a boto3 client of {_SERVICE}, not of {service.service_name}")
    return True


def relayed_boto(client: Client, route: Route) -> Client:
    """Return a copy of the client that sends through the relay. It shares the connections and the event hooks."""
    theirs = vars(client)["_endpoint"]
    inner = getattr(theirs, "clearhead_inner", theirs)
    relay, endpoint = _Relay(inner, route), copy.copy(inner)
    vars(endpoint).update(clearhead_inner=inner, create_request=relay.create_request, _send=relay.send)
    wrapped = object.__new__(type(client))  # `copy.copy` would recurse in the client's `__getattr__`
    vars(wrapped).update(vars(client), _endpoint=endpoint)
    return wrapped


class _Relay:
    """The two methods of the endpoint that we replace."""

    def __init__(self, inner: Any, route: Route) -> None:
        self.inner, self._route = inner, route

    def create_request(self, unsigned: dict[str, Any], operation: Any = None) -> Any:
        """Return the signed request, which remembers what it was made from. No signature covers our own headers."""
        ours = {name: value for name, value in unsigned["headers"].items() if name.lower().startswith(PREFIX)}
        unsigned = unsigned | {
            "headers": {name: each for name, each in unsigned["headers"].items() if name not in ours}
        }
        request = self.inner.create_request(unsigned, operation)
        request.clearhead_origin = unsigned, operation, ours
        return request

    def send(self, request: Any) -> Any:
        from botocore.awsrequest import AWSResponse
        from botocore.compat import HTTPHeaders

        call = _Call(self.inner, request)
        try:
            with self._route.as_sdk_errors():
                if (exchange := self._exchange(request)) is None:
                    return self.inner.http_session.send(request)
                call.start(exchange.run())
                head = next(call.parts)
                body = call if head.length is None else _Whole(b"".join(call))
        except BaseException:
            call.close()
            raise
        length = [] if head.length is None else [("Content-Length", str(head.length))]
        return AWSResponse(request.url, head.status, HTTPHeaders.from_pairs(head.headers + length), body)

    def _exchange(self, request: Any) -> Exchange | None:
        """Return the exchange that relays a request. None for one that is only to be passed on."""
        url = urlsplit(request.url)
        if request.method != "POST" or not (wire := served_at(path := unquote(url.path))):
            return None
        if hasattr(body := request.body or b"", "read"):
            request.body = body = body.read()
        if not wire.takes(body := body.encode() if isinstance(body, str) else bytes(body)):
            return None
        pairs = [*request.headers.items(), *request.clearhead_origin[-1].items()]
        headers = {name.lower(): value.decode() if isinstance(value, bytes) else value for name, value in pairs}
        return self._route.exchange(wire, url.netloc, path, url.query, headers, body)


class _Whole(io.BytesIO):
    """A response's body that has come in one piece, with the method of urllib3's that botocore reads it by."""

    def stream(self) -> Iterator[bytes]:
        yield self.read()


class _Call(BlockingCall):
    def __init__(self, endpoint: Any, request: Any) -> None:
        self._endpoint, self._request = endpoint, request
        self._upstream: Any = None

    def send(self, send: Send) -> Head:
        request = self._signed(send)
        self._upstream = response = self._endpoint.http_session.send(request)
        self.chunks = filter(None, response.raw.stream() if request.stream_output else [response.content])
        return Head(response.status_code, list(response.headers.items()))

    def drop(self) -> None:
        if self._upstream is not None:
            self._upstream.raw.close()

    def another(self) -> Self:
        return type(self)(self._endpoint, self._request)

    def stream(self) -> Iterator[bytes]:
        """Return the body's pieces, as the method of urllib3's does that botocore reads it by."""
        return iter(self)

    def _signed(self, send: Send) -> Any:
        unsigned, operation, _ = self._request.clearhead_origin
        context = unsigned["context"] | ({"read_timeout": send.seconds} if send.seconds else {})
        request = self._endpoint.create_request(unsigned | {"body": send.body, "context": context}, operation)
        request.stream_output = operation.has_event_stream_output
        for name, value in send.headers.items():  # ours, and those that a hook has added after the signing
            if name not in request.headers and name not in SIGNATURE_HEADERS:
                request.headers[name] = value
        return request
