"""The guard's records. Like all events, their fields are the store's format."""

from __future__ import annotations

from msgspec import Struct


class Restore(Struct, frozen=True, tag="restore"):
    """The edit of a part is withdrawn: it was a pointer to a result that has left the view."""

    ref: int
    part: int


class Tally(Struct, frozen=True, tag="tally"):
    """What the run had used before this step's packet. It stands just before the packet's own event."""

    steps: int
    tokens: int
    dollars: float
    unpriced: str | None
    """A model that was used, and that `dollars` leaves out."""
    since: float
    """The time of the first step."""
    cached: int
    new: int
    """With `cached`, our estimate of this step's input. It counts unless the provider's report replaces it."""
