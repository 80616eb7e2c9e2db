"""Find the upstream of a request.

`clearhead serve` has one. An agent may have many providers, so the private proxy of `clearhead launch` reads each
request's from its path: `/TOKEN/https/api.openai.com/v1/responses`. Only who knows the token can use that.
"""

from __future__ import annotations

from urllib.parse import urlsplit

from clearhead.errors import SettingsError
from clearhead.proxy.access import TOKEN_HEADER, Denied, Options
from clearhead.proxy.upstream import Upstream, origin_of, plain_url
from clearhead.wire.signing import signature_in

_HERE = {"localhost", "127.0.0.1", "0.0.0.0"}


def private_url(proxy: str, token: str, base: str, name: str) -> str:
    """Return the URL that leads to `base` through a private proxy. `name` says where `base` was set, for the error."""
    if (url := plain_url(base)) is None:
        raise SettingsError(f"bad {name}: expected an http or https URL, with no password or query in it")
    return f"{proxy}/{token}/{url.scheme}/{url.raw_authority}{url.raw_path.rstrip('/')}"


class Routes:
    """The upstreams of one proxy."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._upstreams: dict[str, Upstream] = {}
        if options.upstream is not None:
            origin, host = origin_of(options.upstream), options.host
            if origin.port == options.port and (origin.host == host or {origin.host, host} <= _HERE):
                raise SettingsError(
                    "bad --upstream: that is the proxy's own address. Give the provider's, or another --port"
                )
            self._upstreams[options.upstream] = Upstream(origin, options.timeout)

    def admit(self, target: str, headers: dict[str, str]) -> tuple[Upstream, str]:
        """Check a request's access. Return its upstream, and the path and query to ask for there."""
        options = self._options
        if options.upstream is not None:
            options.access.admit(headers)
            return self._upstreams[options.upstream], target
        _, token, scheme, rest = [*target.split("/", 3), "", "", ""][:4]
        named = options.reroute(f"{scheme}://{rest}", headers)
        headers.setdefault(TOKEN_HEADER, token)
        options.access.admit(headers)
        if signature_in(headers):
            raise Denied(
                400,
                "Clearhead cannot change a request that is signed for AWS: "
                "use a Bedrock API key (AWS_BEARER_TOKEN_BEDROCK), or run the agent without clearhead launch",
            )
        url = urlsplit(named)
        if (name := f"{url.scheme}://{url.netloc}") not in self._upstreams:
            # Local servers state their window. A hosted provider gets no request that the agent did not make.
            self._upstreams[name] = Upstream(origin_of(name, "upstream"), options.timeout, url.scheme == "http")
        return self._upstreams[name], (url.path or "/") + (f"?{url.query}" if url.query else "")

    async def aclose(self) -> None:
        for upstream in self._upstreams.values():
            await upstream.close()
