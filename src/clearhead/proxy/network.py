"""Reach an upstream from inside a company's network: through its proxy, and trusting its certificates."""

from __future__ import annotations

import contextlib
import functools
import ipaddress
import os
import ssl
import sys
import urllib.request

from yarl import URL

from clearhead.errors import SettingsError
from clearhead.proxy.access import is_loopback

# OpenSSL reads SSL_CERT_DIR itself. The rest are what the agents and their HTTP libraries read.
_CERTIFICATE_FILES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "CODEX_CA_CERTIFICATE",
)
_PROXIES = ("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY")
VARIABLES = (*_CERTIFICATE_FILES, *_PROXIES, *map(str.lower, _PROXIES))


def proxy_for(url: URL) -> URL | None:
    """Return the proxy that the environment or the system names for a URL. Loopback never has one.

    aiohttp's `trust_env` would also send the passwords in `.netrc`, and look all this up again for each request.
    """
    proxies, host = urllib.request.getproxies(), url.host or ""
    named = proxies.get(url.scheme) or proxies.get("all")
    if not named or is_loopback(host) or _is_in_a_range(host, proxies.get("no", "")):
        return None
    if urllib.request.proxy_bypass(f"{host}:{url.port}"):
        return None
    with contextlib.suppress(ValueError):
        proxy = URL(named if "://" in named else f"http://{named}")
        if proxy.scheme in ("http", "https") and proxy.host:
            return proxy
    variable = f"{url.scheme.upper()}_PROXY" if proxies.get(url.scheme) else "ALL_PROXY"
    raise SettingsError(f"bad {variable}: expected a URL such as http://proxy.example:3128. SOCKS is not supported")


def certificates() -> ssl.SSLContext:
    """Return a TLS context that trusts the system's authorities, and those in the files that the environment names."""
    return _trusting(tuple((name, os.environ[name]) for name in _CERTIFICATE_FILES if os.environ.get(name)))


@functools.cache
def _trusting(files: tuple[tuple[str, str], ...]) -> ssl.SSLContext:
    if sys.platform == "darwin":  # only there does Python not read the system's store
        import truststore

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    else:
        context = ssl.create_default_context()
        # Python 3.13 turned this on. It refuses many companies' authorities, which the agents themselves accept.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    for path, name in {path: name for name, path in files}.items():
        try:
            context.load_verify_locations(path)
        except OSError as error:
            raise SettingsError(f"bad {name}: cannot read certificates from {path} ({error.strerror})") from None
    return context


def _is_in_a_range(host: str, entries: str) -> bool:
    """Return whether a host is an address within a range such as 10.0.0.0/8, which urllib does not understand."""
    for entry in entries.split(","):
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return False
