"""The log of a search. Like all events, its fields are the store's format."""

from __future__ import annotations

from typing import Any, Literal

from msgspec import Struct

Cause = Literal["request", "step", "model"]
Outcome = Literal["found", "conflict", "stale", "empty"]


class Rejection(Struct, frozen=True):
    source: str
    candidate: str
    """Its ref, document or address. The text of what was refused is not kept."""
    reason: str


class Search(Struct, frozen=True, tag="search"):
    cause: Cause
    query: str
    sources: tuple[str, ...]
    filters: dict[str, Any]
    outcome: Outcome
    shown: tuple[str, ...] = ()
    """Refs, of passages and of messages."""
    rejected: tuple[Rejection, ...] = ()
    failures: dict[str, str] = {}
    """Why a source gave no answer, by its name."""
