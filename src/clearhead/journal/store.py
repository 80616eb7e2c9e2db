"""What a journal needs from a store."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from clearhead.journal.events import Event, Step


class Store(Protocol):
    def append(self, step: Step, events: Sequence[Event], blobs: Mapping[str, Any]) -> bool:
        """Write all of it or nothing. False, with nothing written, if a step with this key is already there."""

    def step(self, key: str) -> Step | None: ...

    def deepest(self, conversation: str, heads: Sequence[str], frame: str) -> Step | None:
        """The longest step with one of these heads; among equals, one with this frame, else the newest."""

    def newest_child(self, conversation: str, parent: str) -> Step | None: ...

    def newest(self, conversation: str | None = None) -> Step | None:
        """The step written last, in one conversation or in any."""

    def numbered(self, conversation: str, number: int) -> list[Step]:
        """The steps with this number, one for each fork, oldest first."""

    def conversations(self) -> list[Step]:
        """The newest step of each conversation, oldest first."""

    def lineage(self, step: Step, after: int = 0) -> list[tuple[Step, list[Event]]]:
        """The step and its ancestors with a number above `after`, oldest first, each with its events."""

    def blobs(self, conversation: str, digests: Sequence[str]) -> dict[str, Any]: ...

    def close(self) -> None: ...
