"""Decide who may use the proxy and as which tenant, and check the flags that say where it listens."""

from __future__ import annotations

import hmac
import ipaddress
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from clearhead.errors import SettingsError
from clearhead.relay.caller import PREFIX, Caller, bare, caller_of
from clearhead.settings import ACCESS_TOKEN
from clearhead.wire.formats import KEY_HEADERS

TOKEN_HEADER = f"{PREFIX}token"


class Denied(Exception):
    """The proxy refuses a request, with this HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Access:
    """The access token, and how the tenant is named."""

    token: str | None = field(default=None, repr=False)
    tenant: str | None = None
    tenant_header: str | None = None

    def admit(self, headers: dict[str, str]) -> None:
        """Check a request, and take our token out of its headers, whose names are in lower case."""
        if self.token is None:
            # Any web page can reach a port on loopback, by a form or by pointing its own name there.
            places = [f"//{headers.get('host', 'localhost')}", headers.get("origin", "//localhost")]
            if not all(is_loopback(_host_of(place)) for place in places):
                raise Denied(403, "without an access token, the proxy serves only a loopback Host and Origin")
            return
        holders = [name for name in (TOKEN_HEADER, *KEY_HEADERS) if _same(bare(headers.get(name, "")), self.token)]
        if not holders:
            raise Denied(401, f"send the proxy's access token in the header {TOKEN_HEADER}")
        for name in holders:
            del headers[name]

    def caller(self, headers: dict[str, str], query: str) -> Caller:
        """Return whose request it is."""
        tenant = headers.get(self.tenant_header.lower()) if self.tenant_header else self.tenant
        if self.tenant_header and not tenant:
            raise Denied(401, f"the header {self.tenant_header} must name the tenant")
        return caller_of(headers, query, tenant)


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _host_of(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _same(given: str, token: str) -> bool:
    return hmac.compare_digest(ascii(given), ascii(token))


@dataclass(frozen=True)
class Options:
    """The flags of `clearhead serve` that are no settings, with their defaults."""

    upstream: str | None
    """None for a private proxy, where each request names its own: see `routes.py`."""
    host: str = "127.0.0.1"
    port: int = 8787
    access: Access = field(default_factory=Access)
    max_body: int = 64 * 2**20
    max_requests: int = 512
    timeout: float = 600
    drain: float = 30
    reroute: Callable[[str, dict[str, str]], str] = lambda url, headers: url
    """For a private proxy: where a request goes, given the URL that it names and its headers, which it may change."""

    def __post_init__(self) -> None:
        if not is_loopback(self.host) and not self.access.token:
            raise SettingsError(f"other machines can reach {self.host!r}: set {ACCESS_TOKEN} to a secret")
        if self.upstream is None and not self.access.token:
            raise SettingsError("a proxy that forwards to any upstream needs an access token")
        if self.access.tenant and self.access.tenant_header:
            raise SettingsError("give --tenant or --tenant-header, not both")
