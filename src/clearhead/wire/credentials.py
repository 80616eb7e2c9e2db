"""Credentials in a request's body, such as an MCP server's token. They are for the provider alone.

All that we keep, hash or show has a marker in their place. So a request with a rotated token is the same request.
"""

from __future__ import annotations

import re
from typing import Any

from clearhead.masking import MARKER, masked
from clearhead.wire.plain import Json

# Beyond the SDKs' own fields, these cover what gateways and Azure's data sources take in the body.
_CREDENTIAL = re.compile(
    r"""(?:(?:api|access|secret|private|subscription)[_-]?keys?|token|secrets?|password|credentials?|headers|cookies?
        |auth|authorization|authentication|connection_?string|\benv)$""",
    re.I | re.X,
)
_ADDRESS = re.compile(r"(?:url|uri|endpoint|api_base)$", re.I)
# Within a credential, these only say what it is for.
_LABELS = ("type", "name", "domain", "mode")
# A model reads these, and a parameter may well be called `password`.
_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions", "input_examples")
_HISTORIES = ("messages", "input")


def without_credentials(value: Any, name: str = "", is_credential: bool = False) -> Any:
    """A copy of a request's body, or of its field of this name, with a marker in place of each credential."""
    if name in _HISTORIES and isinstance(value, list):
        return [item_without_credentials(item) if isinstance(item, dict) else item for item in value]
    if name in _SCHEMAS:
        return value
    is_credential = name not in _LABELS and (is_credential or bool(_CREDENTIAL.search(name)))
    if isinstance(value, dict):
        return {key: without_credentials(each, key, is_credential) for key, each in value.items()}
    if isinstance(value, list):
        return [without_credentials(each, name, is_credential) for each in value]
    if not (isinstance(value, str) and value):
        return value
    return MARKER if is_credential else masked(value) if _ADDRESS.search(name) else value


def item_without_credentials(item: Json) -> Json:
    """The item itself, unless it declares tools that hold a credential, as `additional_tools` may."""
    if "tools" not in item or (tools := without_credentials(item["tools"])) == item["tools"]:
        return item
    return item | {"tools": tools}
