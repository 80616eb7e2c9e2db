"""JSON bodies. msgspec is several times faster, but refuses the lone surrogates that real tool output contains."""

from __future__ import annotations

import json

import msgspec

from clearhead.wire.plain import Json


def decoded(text: str | bytes) -> object:
    try:
        return msgspec.json.decode(text)
    except ValueError:
        return json.loads(text)


def encoded(value: Json) -> bytes:
    try:
        return msgspec.json.encode(value)
    except ValueError:
        return json.dumps(value, separators=(",", ":")).encode()


def object_in(text: str | bytes) -> Json | None:
    try:
        parsed = decoded(text)
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None
