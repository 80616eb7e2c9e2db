"""The interface that every store has, and the records that pass through it.

A store holds steps with their events, blobs (messages and other large values, by hash), a search index, and asides. An
aside is a JSON record that belongs to no step, filed under a key called its anchor.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from clearhead.errors import StoreError
from clearhead.journal.events import Event, Step

# Scoring is what a search costs, so only the entries that hold its rarest terms are scored: about this many.
MOST_SCORED = 2_000
APPLICATION_ID = int.from_bytes(b"CLHD")
UNOWNED = "namespace unknown"
"""The anchor that marks each conversation from before namespaces were journalled."""


class WrongStore(StoreError):
    """The location holds another program's data, or a newer format. Trying again will not help."""


class Entry(NamedTuple):
    """One searchable passage of a document."""

    document: str
    text: str
    fields: Mapping[str, Any]
    """Any JSON."""


class SearchIndex(Protocol):
    """Searchable passages that outlive a conversation: long-term memory, and the documents of a folder."""

    def put(self, collection: str, document: str, version: str, entries: Sequence[Entry]) -> None:
        """Replace a document's entries, all or nothing."""

    def remove(self, collection: str, documents: Sequence[str]) -> None:
        """Remove documents for good. SQLite also overwrites them in its file, with all that `put` has replaced."""

    def versions(self, collection: str) -> dict[str, str]:
        """Return the version of each document in a collection."""

    def entries(self, collection: str) -> list[Entry]:
        """Return all the entries of a collection, oldest first."""

    def collections(self) -> list[str]:
        """Return the sorted names of the collections that hold a document."""

    def search(self, collection: str, query: str, limit: int) -> list[Entry]:
        """Entries whose text's `terms` hold any of the `query_terms`, best first. Rarer terms count for more."""


class TakenAsides(NamedTuple):
    """How many asides a step has read under its anchors. If more have come by its commit, the commit fails."""

    anchors: Sequence[str]
    number: int


class FoundAside(NamedTuple):
    """An aside, with its conversation and its anchor."""

    conversation: str
    anchor: str
    record: dict[str, Any]


class ExpiredPart(NamedTuple):
    """The part of a conversation that has expired."""

    steps: Collection[str]
    blobs: Collection[str]
    """Those that only these steps use."""
    before: float
    keeps: Callable[[Mapping[str, Any]], bool]
    """Whether an aside from before that time is still needed."""
    newest: str
    """The key of the newest step when this was worked out."""

    def is_resumed_by(self, later: Iterable[tuple[str, str]]) -> bool:
        """Whether a later step needs any of it. `later` has the parent and the events' text of each such step."""
        return any(parent in self.steps or any(each in text for each in self.blobs) for parent, text in later)


Records = Sequence[tuple[str, Mapping[str, Any]]]
"""Asides to write, each with its anchor."""


@runtime_checkable
class Store(Protocol):
    """Where a journal is kept. Threads may share one."""

    search_index: SearchIndex
    identity: object
    """Equal for two that were opened on the same file or database."""

    def append(
        self,
        step: Step,
        events: Sequence[Event],
        blobs: Mapping[str, Any],
        taken: TakenAsides | None = None,
        also: Records = (),
        requires: str = "",
    ) -> bool:
        """Write a step, and `also` these asides: all of it or nothing.

        False if its key is in use, it misses an aside, or its parent or the step that it `requires` is forgotten.
        The store may keep the events and blobs themselves, so the caller must not change them afterwards.
        """

    def step(self, key: str) -> Step | None:
        """Return the step with this key, if there is one."""

    def deepest(self, conversation: str, heads: Sequence[str], frame: str) -> Step | None:
        """The longest step with one of these heads; among equals, one with this frame, else the newest."""

    def newest_child(self, conversation: str, parent: str) -> Step | None:
        """Return the newest step that goes on from the step with the key `parent`."""

    def newest(self, conversation: str | None = None) -> Step | None:
        """The step written last, in one conversation or in any."""

    def steps(self, conversation: str) -> list[Step]:
        """Return all of a conversation's steps, on every fork, oldest first."""

    def numbered(self, conversation: str, number: int) -> list[Step]:
        """The steps with this number, one for each fork, oldest first."""

    def conversations(self) -> list[Step]:
        """The newest step of each conversation, oldest first."""

    def lineage(self, step: Step, after: int = 0) -> list[tuple[Step, list[Event]]]:
        """The step and its ancestors with a number above `after`, oldest first, each with its events."""

    def blobs(self, conversation: str, digests: Sequence[str]) -> dict[str, Any]:
        """Return stored values by their hashes. Raises `StoreError` if one is missing."""

    def set_aside(
        self,
        conversation: str,
        anchor: str,
        record: Mapping[str, Any],
        time: float,
        newest: str | None = None,
        also: Records = (),
        requires: str = "",
    ) -> bool:
        """Keep a JSON record of what happened between steps, and `also` these others.

        False if `newest` is no longer the last step's key, or the step that it `requires` is forgotten.
        """

    def asides(self, conversation: str, anchors: Sequence[str]) -> list[tuple[str, dict[str, Any]]]:
        """Return a conversation's asides under any of these anchors, oldest first, each with its anchor."""

    def find(self, anchors: Sequence[str], most: int) -> list[FoundAside]:
        """The asides of any conversation under these anchors, oldest first: for each anchor, the `most` newest."""

    def last_written(self) -> dict[str, float]:
        """For each conversation, the time of its newest step or aside."""

    def forget(self, conversations: Sequence[str]) -> None:
        """Remove all that is stored of these conversations, for good."""

    def prune(self, before: float) -> int:
        """Forget the conversations that were last written before a time. Returns how many."""

    def trim(self, conversation: str, idle: ExpiredPart) -> bool:
        """Remove a part of a conversation for good. False if a newer step needs some of it, and so all is left."""

    def check(self) -> None:
        """Raise `StoreError` unless a step could be written now. Nothing is changed."""

    def close(self) -> None:
        """Release the store's connections."""
