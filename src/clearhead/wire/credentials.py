"""Take credentials, such as an MCP server's token, out of a request's body. They are for the provider alone.

All that we keep, hash or show has a marker in their place. So a request with a rotated token is the same request.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from clearhead.text.masking import MARKER, masked
from clearhead.wire.plain import Json

# Beyond the SDKs' own fields, these cover what gateways and Azure's data sources take in the body.
_CREDENTIAL = re.compile(
    r"""(?:(?:api|access|secret|private|subscription)[_-]?keys?|token|secrets?|password|credentials?|headers|cookies?
        |auth|authorization|authentication|(?:connection|key)_?string|\benv)$""",
    re.I | re.X,
)
_ADDRESS = re.compile(r"(?:url|uri|endpoint|api_base)$", re.I)
_URL = re.compile(r"(https?://[^/?\s]*)(\S*)")
# Some hosted MCP servers take their key as a part of the path: a long run of letters and digits, or a UUID.
_LONG_RUN = re.compile(r"[\w%~+-]{20,}")
_KEY_IN_QUERY = re.compile(r"(?<=[?&]key=)[^&]+")
# Within a credential, these only say what it is for.
_LABELS = ("type", "name", "domain", "mode")
# A model reads these, and a parameter may well be called `password`.
_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions", "input_examples")
_HISTORIES = ("messages", "input", "contents")
_MCP_SERVERS = ("mcp_servers", "streamableHttpTransport", "streamable_http_transport")


def without_credentials(value: Any, name: str = "", is_credential: bool = False) -> Any:
    """Return a copy of a body, or of its field of this name, with a marker in place of each credential."""
    if name in _HISTORIES and isinstance(value, list):
        return list(map(item_without_credentials, value))
    if name in _SCHEMAS:
        return value
    is_credential = name not in _LABELS and (is_credential or bool(_CREDENTIAL.search(name)))
    if isinstance(value, dict):
        if isinstance(address := value.get(key := "url" if name in _MCP_SERVERS else "server_url"), str):
            value = value | {key: address_without_credentials(address)}
        return {key: without_credentials(each, key, is_credential) for key, each in value.items()}
    if isinstance(value, list):
        return [without_credentials(each, name, is_credential) for each in value]
    if not (isinstance(value, str) and value):
        return value
    return MARKER if is_credential else masked(value) if _ADDRESS.search(name) else value


def address_without_credentials(address: str) -> str:
    """Return a server's URL or command with a marker in place of each secret, and of all that looks like a key."""

    def hide_if_random(run: re.Match[str]) -> str:
        return MARKER if any(map(str.isdigit, run[0])) else run[0]

    def hide_keys(url: re.Match[str]) -> str:
        return url[1] + _LONG_RUN.sub(hide_if_random, _KEY_IN_QUERY.sub(MARKER, url[2]))

    return _URL.sub(hide_keys, masked(address))


def item_without_credentials(item: Any) -> Any:
    """Return the item itself, or a masked copy if it declares tools that hold a credential."""
    if not (isinstance(item, dict) and "tools" in item):
        return item
    return item if (tools := without_credentials(item["tools"])) == item["tools"] else item | {"tools": tools}


def with_credentials_of(echo: Sequence[Json], items: Sequence[Json]) -> list[Json]:
    """Return a stored reply's items, with the client's copy of each that lists tools, as that has the credentials."""
    theirs, restored = [item for item in echo if "tools" in item], []
    for item in items:
        is_echoed = "tools" in item and theirs and theirs[0].get("type") == item.get("type")
        restored.append(theirs.pop(0) if is_echoed else item)
    return restored
