"""Turn what a caller passes into plain JSON that we own, within limits."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import msgspec

from clearhead.errors import RequestError
from clearhead.text import compact_json

Json = dict[str, Any]

MAX_DEPTH = 100
MAX_STRING = 64_000_000

sorted_json = json.JSONEncoder(sort_keys=True, check_circular=False).encode


def plain(value: object, depth: int = 0) -> Any:
    """A copy that shares only immutable values. SDK objects become what their SDK would send."""
    if isinstance(value, str):
        if len(value) > MAX_STRING:
            raise RequestError(f"a string of {len(value):,} characters is past the limit of {MAX_STRING:,}")
        return value
    if value is None or isinstance(value, int | float):
        return value
    if depth >= MAX_DEPTH:
        raise RequestError(f"the nesting is past the limit of {MAX_DEPTH} levels")
    if isinstance(value, (dict, Mapping)):
        return {str(key): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    if hasattr(value, "model_dump") and not isinstance(value, type):
        return plain(value.model_dump(mode="json", by_alias=True, exclude_unset=True), depth)
    raise RequestError(f"a value of type {type(value).__name__} cannot be sent as JSON")


def copied(value: Any) -> Any:
    """As `plain`, but quick, for what has passed its checks or is our own."""
    if isinstance(value, dict):
        return {key: item if type(item) is str else copied(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [item if type(item) is str else copied(item) for item in value]
    return value


def digest(value: object) -> str:
    """A 128-bit fingerprint of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(sorted_json(value).encode()).hexdigest()[:32]


def size_in_bytes(value: object) -> int:
    """The size with every space and escape that a JSON encoder might add by default."""
    return len(sorted_json(value))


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


def objects_in(holder: Json, key: str) -> list[Json]:
    """Return the list of objects under a key that may be absent."""
    value = holder.get(key) or []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise RequestError(f"{key!r} must be a list of objects")
    return value


def string(value: object) -> str:
    """Return the text of a field that should be a string. Some compatible servers take JSON there too."""
    return value if isinstance(value, str) else "" if value is None else compact_json(value)
