"""Add notes to the newest message, where they stay put: the way to tell the model something and keep the cache."""

from __future__ import annotations

from typing import Literal, NamedTuple

from clearhead.conversation import Conversation, Piece
from clearhead.journal.events import Event, Note
from clearhead.prompts import fence
from clearhead.text import mend, tokens
from clearhead.wire.meter import Size
from clearhead.wire.plain import size_in_bytes

_SEAM_TOKENS = 3


class Addition(NamedTuple):
    kind: Literal["state", "evidence", "guard"]
    text: str
    quoted: tuple[int, ...] = ()
    """Refs of the messages that the text draws on."""
    events: tuple[Event, ...] = ()
    """To journal if, and only if, it is sent."""


def size(conversation: Conversation, addition: Addition) -> Size:
    text = _marked(addition)
    return Size(conversation.meter.scale(tokens.count(text) + _SEAM_TOKENS), size_in_bytes(f"\n\n{text}"))


def holder(conversation: Conversation, known: int) -> Piece | None:
    """The last text that the model has yet to see, and did not write. A signature would not survive one before it."""
    for piece in reversed(list(conversation.pieces(max(known, conversation.branch.start)))):
        role = conversation.messages[piece.place].role
        if piece.part.kind == "thinking":
            break
        if role in ("user", "tool") and piece.part.kind in ("text", "result") and piece.part.path:
            return piece
    return None


def append(conversation: Conversation, piece: Piece, addition: Addition) -> None:
    ref, cost = conversation.ref(piece.place), size(conversation, addition).tokens
    for event in (*addition.events, Note(ref, piece.number, addition.kind, _marked(addition), cost, addition.quoted)):
        conversation.record(event)


def _marked(addition: Addition) -> str:
    return mend(f"{fence.NOTE} {addition.text}")
