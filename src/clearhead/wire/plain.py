"""Copy, hash, read and write plain JSON, within limits."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from clearhead.errors import RequestError
from clearhead.text import compact_json

Json = dict[str, Any]

MAX_DEPTH = 100
MAX_STRING = 64_000_000

# boto3 takes bytes under these keys, and would encode a string a second time. So our copy says that they were bytes.
_BINARY_KEYS = ("bytes", "redactedContent")
_WAS_BYTES = "clearhead:bytes"

sorted_json = json.JSONEncoder(sort_keys=True, check_circular=False).encode


def plain(value: object, depth: int = 0, key: object = None) -> Any:
    """Return a checked copy that shares only immutable values. SDK objects become what their SDK would send."""
    if isinstance(value, str):
        if len(value) > MAX_STRING:
            raise RequestError(f"a string of {len(value):,} characters is past the limit of {MAX_STRING:,}")
        return value
    if value is None or isinstance(value, int | float):
        return value
    if depth >= MAX_DEPTH:
        raise RequestError(f"the nesting is past the limit of {MAX_DEPTH} levels")
    if isinstance(value, (dict, Mapping)):
        return {str(name): plain(item, depth + 1, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    if hasattr(value, "model_dump") and not isinstance(value, type):
        return plain(value.model_dump(mode="json", by_alias=True, exclude_unset=True), depth)
    if isinstance(value, bytes | bytearray) and key in _BINARY_KEYS:
        return {_WAS_BYTES: plain(base64.b64encode(value).decode())}
    raise RequestError(f"a value of type {type(value).__name__} cannot be sent as JSON")


def copied(value: Any) -> Any:
    """Return a copy without the checks of `plain`, for what has passed them or is our own."""
    if isinstance(value, dict):
        return {key: item if type(item) is str else copied(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [item if type(item) is str else copied(item) for item in value]
    return value


def with_bytes(value: Any, key: object = None) -> Any:
    """Return a copy to give back to the caller, with bytes where `plain` found bytes."""
    if isinstance(value, dict):
        if key in _BINARY_KEYS and isinstance(value.get(_WAS_BYTES), str):
            return base64.b64decode(value[_WAS_BYTES])
        return {name: item if type(item) is str else with_bytes(item, name) for name, item in value.items()}
    return list(map(with_bytes, value)) if isinstance(value, list | tuple) else value


def base64_in(value: object) -> str:
    """Return a binary field's base64, whether the caller gave that or bytes. Empty if it is neither."""
    value = value.get(_WAS_BYTES) if isinstance(value, dict) else value
    return value if isinstance(value, str) else ""


def digest(value: object) -> str:
    """Return a 128-bit fingerprint of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(sorted_json(value).encode()).hexdigest()[:32]


def size_in_bytes(value: object) -> int:
    """Return the size as JSON, with every space and escape that an encoder might add by default."""
    return len(sorted_json(value))


def decoded(text: str | bytes) -> object:
    """Parse JSON. msgspec is several times faster, but refuses the lone surrogates that real tool output contains."""
    try:
        return msgspec.json.decode(text)
    except ValueError:
        return json.loads(text)


def encoded(value: Json) -> bytes:
    """Return compact JSON, with the same fallback as `decoded`."""
    try:
        return msgspec.json.encode(value)
    except ValueError:
        return json.dumps(value, separators=(",", ":")).encode()


def object_in(text: str | bytes) -> Json | None:
    """Return the JSON object that a text is. None if it is anything else."""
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


def listed(value: object) -> Iterable[object]:
    """Return the entries of what should be a list, in a request that has not been checked."""
    return value if isinstance(value, list | tuple) else ()


def field_of(item: object, key: str) -> Any:
    """Return a field of a dict or of an SDK's object."""
    return item.get(key) if isinstance(item, Mapping) else getattr(item, key, None)


def count_in(value: object) -> int:
    """Return a field that should be a count of tokens. 0 if it is anything else."""
    return max(value, 0) if isinstance(value, int) else 0
