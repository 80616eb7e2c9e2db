"""Cache markers. Clients move them at every step, so they are no part of a message's identity."""

from __future__ import annotations

import itertools
from typing import Any

from clearhead.wire.plain import Json, plain

_KEYS = ("cache_control", "prompt_cache_breakpoint")
_CHILDREN = ("content", "output", "tool_calls")
_LIFETIMES = {"5m": 300, "1h": 3600}


def marks_in(node: object) -> list[Json]:
    """The markers of a message, a block, or a list of either, in order."""
    return [mark for holder in _holders(node) if (mark := mark_of(holder))]


def mark_of(block: Json) -> Json:
    return {key: plain(block[key]) for key in _KEYS if block.get(key)}


def is_marked(node: object) -> bool:
    """Whether `unmarked` would take anything out, if only a `null`."""
    return not set(_KEYS).isdisjoint(itertools.chain(*_holders(node)))


def unmarked(node: object) -> Any:
    copy = plain(node)
    for holder in _holders(copy):
        for key in _KEYS:
            holder.pop(key, None)
    return copy


def lifetime(marks: list[Json]) -> int | None:
    """Seconds until the longest-lived of these cache entries is gone. Only `cache_control` states that."""
    controls = [mark["cache_control"] for mark in marks if isinstance(mark.get("cache_control"), dict)]
    lifetimes = [_LIFETIMES.get(str(control.get("ttl", "5m")), 0) for control in controls]
    return max(lifetimes) if lifetimes and all(lifetimes) else None


def _holders(node: object) -> list[Json]:
    """Blocks only: a call's arguments may well have a key called `cache_control`."""
    if isinstance(node, list):
        return [holder for item in node for holder in _holders(item)]
    holders: list[Json] = []
    if isinstance(node, dict):
        for key in _CHILDREN:
            if isinstance(children := node.get(key), list):
                holders += _holders(children)
        holders.append(node)
    return holders
