"""The records of claims, and of changes to them. Like all events, their fields are the store's format."""

from __future__ import annotations

from typing import Literal

from msgspec import Struct

Authority = Literal["instruction", "evidence", "metadata", "untrusted"]
Kind = Literal["objective", "constraint", "fact", "decision", "assumption", "question", "blocker", "action", "next"]
Status = Literal["verified", "inferred", "disputed", "unknown"]
Progress = Literal["proposed", "done", "failed"]
Writer = Literal["program", "model", "summariser", "brief", "events"]


class Citation(Struct, frozen=True):
    """The source that a claim rests on, and the words quoted from it."""

    ref: str
    author: str
    authority: Authority
    quote: str
    """Whole sentences of the source. Empty where the writer named a source but no words that are in it."""
    date: str
    """The day that the source gives for itself, else the day that it arrived."""

    @property
    def message(self) -> int | None:
        """The ref of the message that it cites; None for a passage or the system prompt."""
        number = self.ref.removeprefix("e").partition(".")[0]
        return int(number) if number.isdigit() else None


class Claim(Struct, frozen=True, omit_defaults=True):
    """One statement that must outlast compaction, with its status and its sources."""

    id: str
    kind: Kind
    text: str
    status: Status
    writer: Writer
    time: float
    sources: tuple[Citation, ...] = ()
    about: str = ""
    """Two claims about the same thing must agree, or they make a dispute."""
    progress: Progress | None = None
    """For an action."""
    current: bool = True
    """False once it is superseded, answered or cleared."""
    sides: tuple[Claim, ...] = ()
    """Of a dispute: each claim as it was made, oldest source first."""


class Revision(Struct, frozen=True):
    """One change to a claim: the claim as it now stands, and why it changed."""

    claim: Claim
    change: Literal["added", "confirmed", "disputed", "superseded", "remembered"]
    reason: str
    """Why it has this status, or was promoted."""


class Update(Struct, frozen=True, tag="update"):
    """The event of a change to the claims: what changed, what is still open, and what comes next."""

    writer: Writer
    time: float
    revisions: tuple[Revision, ...]
    open: tuple[str, ...]
    next: str
    call: str = ""
    """A hash of the model's call, if one made it."""
