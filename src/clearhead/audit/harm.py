"""Find the signs that leaving something out has done harm."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from clearhead import prompts
from clearhead.conversation import Conversation
from clearhead.journal.events import Sent
from clearhead.journal.rules import NO_BRIEF
from clearhead.text import clipped
from clearhead.text.masking import masked
from clearhead.toolcalls import ToolCall, calls_in, describe
from clearhead.toolcalls.action import Replace

Kind = Literal["recalls", "rereads", "failed_edits", "failed_briefs", "warnings", "stops"]
KINDS: dict[Kind, str] = {
    "recalls": "recall",
    "rereads": "re-read",
    "failed_edits": "failed edit",
    "failed_briefs": "failed brief",
    "warnings": "warning",
    "stops": "stop",
}
"""Each kind of sign, with the noun for one of it."""

_LONGEST = 200
# A read with fewer known lines than this share is of another part of the file, or of a file that has changed.
_MOSTLY = 0.5


class Sign(NamedTuple):
    """One sign of harm, with the call or the message that shows it."""

    kind: Kind
    text: str


def sign(kind: Kind, text: str) -> Sign:
    """Return a sign whose text is short, and has no secrets."""
    return Sign(kind, clipped(masked(text), _LONGEST))


def in_packet(sent: Sent) -> Iterator[Sign]:
    """Yield a packet's warnings and its stop. A failed brief has a sign of its own."""
    yield from (sign("warnings", each) for each in sent.warnings if not each.startswith(NO_BRIEF))
    if sent.handoff:
        yield sign("stops", sent.handoff.partition("\n")[0])


@dataclass(frozen=True)
class FoldedReads:
    """The reads that a checkpoint has folded, and that the agent has not made again."""

    stop: int = 0
    """How many messages have been looked through."""
    calls: Mapping[str, tuple[ToolCall, ...]] = field(default_factory=dict)
    """By the file that they read, or else by the call itself."""

    def up_to(self, conversation: Conversation, stop: int) -> FoldedReads:
        if stop <= self.stop:
            return self
        calls = dict(self.calls)
        for each in calls_in(conversation, self.stop, stop):
            for subject in _subjects(each.call):
                calls[subject] = (*calls.get(subject, ()), each.call)
        return FoldedReads(stop, calls)

    def without(self, call: ToolCall) -> FoldedReads | None:
        """If the call mostly reads again what was folded, return the reads that are left. Otherwise None."""
        subjects = _subjects(call)
        if not (earlier := [each for subject in subjects for each in self.calls.get(subject, ())]):
            return None
        lines = _lines(call)
        repeated = [each for each in earlier if len(lines & _lines(each)) > _MOSTLY * len(lines)]
        left = {key: tuple(each for each in self.calls.get(key, ()) if each not in repeated) for key in subjects}
        return FoldedReads(self.stop, {**self.calls, **left}) if repeated else None


def in_calls(conversation: Conversation, first: int, folded: int, reads: FoldedReads) -> tuple[list[Sign], FoldedReads]:
    """Return the signs in the calls from a place on, made when `folded` messages were folded, and the reads left."""
    parts = (piece.part for piece in conversation.pieces(first))
    signs = [sign("recalls", part.text) for part in parts if part.kind == "call" and part.name == prompts.RECALL]
    if not folded:
        return signs, reads
    reads = reads.up_to(conversation, folded)
    for call in (each.call for each in calls_in(conversation, first) if each.results):
        is_edit = call.action.kind == "edit" or (
            any(isinstance(each, Replace) for each in call.action.changes) and call.action.kind != "run"
        )
        if is_edit and call.outcome == "failed":
            signs.append(sign("failed_edits", describe(call)))
        elif left := reads.without(call):
            signs.append(sign("rereads", describe(call)))
            reads = left
    return signs, reads


def _subjects(call: ToolCall) -> Sequence[str]:
    if not call.only_looks or call.went_wrong:
        return ()
    return [each.path for each in call.seen] or [call.identity]


def _lines(call: ToolCall) -> set[str]:
    shown = [line for each in call.seen for stretch in each.stretches for line in stretch.lines]
    return set(filter(None, map(str.strip, shown or call.result.output.split("\n"))))
