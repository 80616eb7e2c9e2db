"""The registry of wire formats. To add one, write a `WireFormat` in a file of this package and list it in `FORMATS`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from clearhead.errors import RequestError
from clearhead.prices import Usage
from clearhead.wire.formats.anthropic import Anthropic
from clearhead.wire.formats.anthropic_clouds import AnthropicOnBedrock, AnthropicOnVertex
from clearhead.wire.formats.base import WireFormat
from clearhead.wire.formats.chat import Chat
from clearhead.wire.formats.converse import Converse
from clearhead.wire.formats.gemini import Gemini
from clearhead.wire.formats.responses import Responses
from clearhead.wire.plain import Json

FORMATS: dict[str, WireFormat] = {wire.name: wire for wire in (Chat(), Responses(), Anthropic(), Gemini(), Converse())}
"""By name. Where several recognise a request, the one that is listed last gets it."""
DEFAULT = FORMATS["chat"]
_SERVED = (*FORMATS.values(), AnthropicOnBedrock(), AnthropicOnVertex())
KEY_HEADERS = tuple(dict.fromkeys(name for wire in FORMATS.values() for name in wire.key_headers))
"""Every header that may hold a provider's key."""


def detect(request: Mapping[str, Any]) -> WireFormat:
    """Return the format of a request, by its shape."""
    for wire in reversed(FORMATS.values()):
        if wire.recognises(request):
            return wire
    keys = " nor ".join(dict.fromkeys(repr(wire.history_key) for wire in FORMATS.values()))
    raise RequestError(f"the request has neither {keys}: pass the whole dict that you would send")


def served_at(path: str) -> WireFormat | None:
    """Return the format that is posted to a URL's path, if there is one."""
    return next((wire for wire in _SERVED if wire.serves(path)), None)


def sent_with(headers: Mapping[str, str]) -> WireFormat:
    """Return the format of a client that sends these headers, for an error at a path that has none."""
    return next((wire for wire in FORMATS.values() if wire.telltale_header in headers), DEFAULT)


def usage_of(response: Json) -> Usage | None:
    """Return the tokens that a response reports. Its format need not be the request's: frameworks convert them."""
    return next(filter(None, (wire.usage(response) for wire in FORMATS.values())), None)


def prompt_tokens_of(response: Json) -> int | None:
    """Return the size that a response in any format reports for its request alone, if it does."""
    return next((wire.prompt_tokens(response) for wire in FORMATS.values() if wire.usage(response)), None)
