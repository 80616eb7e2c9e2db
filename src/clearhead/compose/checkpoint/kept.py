"""What is still sent in its own form after its message has been folded."""

from __future__ import annotations

from typing import NamedTuple

from clearhead import phrases
from clearhead.compose.section import Section
from clearhead.conversation import Conversation, Piece
from clearhead.wire.meter import Size

_ATTACHMENTS_SHARE = 0.3
_REQUESTS_BACK = 3
_MOST_MARKERS = 5


class Attachments(NamedTuple):
    pieces: list[Piece]
    tokens: int
    markers: Section
    """For those that are not sent."""


def pins(conversation: Conversation, cut: int, allowance: int) -> tuple[list[int], int]:
    """The places and tokens of all that the provider needs, and of the latest system messages."""
    wire, latest = conversation.request.wire, {}
    for place in range(cut):
        if pin := wire.pin(conversation.messages[place]):
            latest[pin.key] = place, pin
    kept, used = [], 0
    for place, pin in sorted(latest.values(), key=lambda pair: -pair[0]):
        size = conversation.meter.messages([wire.parse(pin.raw)]).tokens
        if pin.required or used + size <= allowance:
            kept.append(place)
            used += size
        else:
            conversation.warnings.append(f"the system message e{conversation.ref(place)} did not fit and was folded")
    return kept[::-1], used


def attachments(conversation: Conversation, cut: int, room: Size, most: int) -> Attachments:
    """What the user attached last stays while it fits, unless their requests have moved on since."""
    asking = [place for place, message in enumerate(conversation.messages) if message.role == "user"]
    attached = [
        piece
        for place in asking
        for piece in conversation.pieces(place, place + 1)
        if piece.part.kind in ("media", "document")
    ]
    folded = [piece for piece in attached if piece.place < cut]
    wanted = [
        piece for piece in folded if piece.place == attached[-1].place and piece.place in asking[-_REQUESTS_BACK:]
    ]
    limit = Size(*(int(_ATTACHMENTS_SHARE * size) for size in room))
    limit, used, kept, warnings = limit._replace(tokens=min(limit.tokens, most)), Size(), [], []
    for piece in wanted:
        content = piece.part.media.encoded if piece.part.media else piece.part.text
        size = used.plus(Size(conversation.meter.part(piece.part), len(content), 1))
        if piece.part.path and size.within(limit):
            kept.append(piece)
            used = size
        else:
            warnings.append(f"the {_kind(piece)} {conversation.label(piece)} does not fit beside the checkpoint")

    gone = [piece for piece in folded if piece not in kept]
    lines = [phrases.attachments_omitted(len(gone) - _MOST_MARKERS)] if len(gone) > _MOST_MARKERS else []
    lines += [conversation.source(piece).omitted(f"attached {_kind(piece)}") for piece in gone[-_MOST_MARKERS:]]
    places = {piece.place for piece in gone[-_MOST_MARKERS:]}
    return Attachments(kept, used.tokens, Section("\n".join(lines), places, warnings))


def _kind(piece: Piece) -> str:
    return str(piece.part.media or "document")
