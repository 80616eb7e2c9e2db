"""What a request asked of the provider's cache. Markers are not journalled, so this is set aside beside its step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from clearhead.journal.store import Records, Store
from clearhead.wire.request import Request


class Caching(NamedTuple):
    """How much of a request the provider keeps in its cache, and for how long."""

    reach: Literal["nothing", "prompt", "history"]
    seconds: int | None = None
    """None if no marker says."""


def caching_of(request: Request) -> Caching:
    """Return what a request's markers and format ask for."""
    if request.marks or request.wire.caches_unasked:
        return Caching("history", request.cache_seconds)
    marks = request.head_marks
    return Caching("prompt", request.wire.cache_seconds(marks)) if marks else Caching("nothing")


def records(request: Request, key: str) -> Records:
    """Return the aside to write with a step. There is none unless the journal drops markers of its request."""
    is_marked = request.marked or request.head_marks
    return [(_anchor(key), {"step": key, **caching_of(request)._asdict()})] if is_marked else []


def read(store: Store, conversation: str, keys: Sequence[str]) -> dict[str, Caching]:
    """Return what was set aside for these steps, by key."""
    found = store.asides(conversation, list(map(_anchor, keys)))
    return {record["step"]: Caching(record["reach"], record["seconds"]) for _, record in found}


def _anchor(key: str) -> str:
    return f"caching of {key}"
