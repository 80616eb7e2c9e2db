"""Long-term memory: claims that outlive their conversation, within one namespace."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import msgspec

from clearhead.beliefs.citations import day
from clearhead.beliefs.gate import LONGEST_TEXT, Refused
from clearhead.errors import RequestError
from clearhead.journal.claims import Claim, Kind, Status, Writer
from clearhead.journal.store import Entry, SearchIndex
from clearhead.prompts import beliefs as prompts
from clearhead.text import mend
from clearhead.wire.plain import digest

COLLECTION = "memory:"


class Remembered(msgspec.Struct, frozen=True):
    """One long-term memory, with the conversation and the quote that it came from."""

    id: str
    text: str
    kind: Kind
    status: Status
    date: str
    reason: str
    """Why it was promoted, or last corrected."""
    quote: str = ""
    conversation: str = ""
    ref: str = ""
    claim: str = ""
    by_user: bool | None = None
    """Whether it rests on the user's word alone. None if that was not recorded."""


class Memory:
    """The memories of one namespace. Iterate over it to list them."""

    def __init__(self, search_index: SearchIndex, namespace: str, clock: Callable[[], float]) -> None:
        self._search_index = search_index
        self._collection = COLLECTION + namespace
        self._clock = clock

    def __iter__(self) -> Iterator[Remembered]:
        for entry in self._search_index.entries(self._collection):
            yield Remembered(entry.document, entry.text, **entry.fields)

    def correct(self, id: str, text: str, reason: str = "corrected") -> Remembered:
        """Replace a memory's text, and return the memory.

        The old words are removed for good. The new ones have no source, so they are inferred.
        """
        old, text = self._one(id), " ".join(mend(text).split())
        if not 0 < len(text) <= LONGEST_TEXT:
            raise RequestError(f"a memory needs a text of 1 to {LONGEST_TEXT} characters")
        return self._put(Remembered(id, text, old.kind, "inferred", day(self._clock()), reason, "", old.conversation))

    def delete(self, *ids: str) -> None:
        """Remove these memories for good. Raises `RequestError` for an unknown id."""
        self._search_index.remove(self._collection, [self._one(id).id for id in ids])

    def _one(self, id: str) -> Remembered:
        if (found := next((each for each in self if each.id == id), None)) is None:
            raise RequestError(f"there is no memory {id!r} in {self._collection.removeprefix(COLLECTION)!r}")
        return found

    def _put(self, memory: Remembered) -> Remembered:
        fields = msgspec.structs.asdict(memory)
        entry = Entry(fields.pop("id"), fields.pop("text"), fields)
        replaces = memory.id in self._search_index.versions(self._collection)
        self._search_index.put(self._collection, memory.id, digest(fields), [entry])
        if replaces:  # only now, so that a write that fails loses nothing
            self._search_index.remove(self._collection, [])
        return memory


def promote(memory: Memory | None, claim: Claim, writer: Writer, reason: str, conversation: str) -> Remembered:
    """Store a claim as a memory, in place of any older one about the same thing. Raises `Refused`."""
    if memory is None:
        raise Refused(prompts.NO_MEMORY)
    if any(source.authority == "untrusted" for source in claim.sources):
        raise Refused(prompts.UNTRUSTED_MEMORY)
    if not claim.current or claim.status == "disputed" or (claim.status != "verified" and writer != "program"):
        raise Refused(prompts.NOT_FOR_MEMORY)
    source = claim.sources[-1] if claim.sources else None
    date, quote, ref = (source.date, source.quote, source.ref) if source else (day(claim.time), "", "")
    id = f"m{digest(claim.about or claim.text.casefold())[:8]}"
    # The topic is the writer's own wording, which nothing has checked.
    is_named = writer == "program" and claim.about not in claim.text.casefold()
    text = f"{claim.about}: {claim.text}" if is_named else claim.text
    origin = conversation, ref, claim.id, prompts.is_users_word(claim)
    return memory._put(Remembered(id, text, claim.kind, claim.status, date, reason, quote, *origin))


def retract(memory: Memory | None, claims: set[str], conversation: str) -> None:
    """Delete the memories that a conversation made of these claims, which it no longer holds."""
    if memory and claims:
        for each in list(memory):
            if each.claim in claims and each.conversation == conversation:
                memory.delete(each.id)
