"""What is still sent in its own form after its message has been folded."""

from __future__ import annotations

from typing import NamedTuple

from clearhead.admit.turns import latest_requests
from clearhead.compose.section import Section
from clearhead.conversation import Conversation, Piece
from clearhead.phrases import checkpoint as phrases
from clearhead.wire.meter import Size

# For those of earlier requests, which the work may have moved on from.
_ATTACHMENTS_SHARE = 0.3
_MOST_MARKERS = 5


class Pins(NamedTuple):
    places: list[int]
    tokens: int
    markers: Section
    """For those that are not sent."""


class Attachments(NamedTuple):
    pieces: list[Piece]
    tokens: int
    markers: Section
    loses_request: bool
    """Whether one of the current request's is left out, and cannot be recalled."""


def pins(conversation: Conversation, cut: int, allowance: int) -> Pins:
    """All that the provider needs, a request that is no plain message, and the latest system messages and odd items."""
    wire, latest = conversation.request.wire, {}
    for place in range(cut):
        if pin := wire.pin(conversation.messages[place]):
            latest[pin.key] = place, pin
    requested = {piece.place for piece in conversation.request_before(len(conversation.messages))}
    kept, lost, used = [], [], 0
    for place, pin in sorted(
        latest.values(),
        key=lambda pair: (not any(map(conversation.is_users, conversation.pieces(pair[0], pair[0] + 1))), -pair[0]),
    ):
        size = conversation.meter.messages([wire.parse(pin.raw)]).tokens
        if pin.required or place in requested or used + size <= allowance:
            kept.append(place)
            used += size
        else:
            lost.append(place)
    refs = [f"e{conversation.ref(place)}" for place in sorted(lost)]
    warnings = [f"the system message or item {ref} did not fit and was folded" for ref in refs[-_MOST_MARKERS:]]
    return Pins(sorted(kept), used, Section(phrases.messages_omitted(refs) if refs else "", set(), warnings))


def attachments(conversation: Conversation, cut: int, room: Size, most: int, extra: int) -> Attachments:
    """Those of the current request stay within `most` tokens. Those of the last few get a share, and `extra` tokens."""
    messages, wire = conversation.messages, conversation.request.wire
    folded = [
        piece
        for place in range(cut)
        if messages[place].role == "user" and not wire.pin(messages[place])
        for piece in conversation.pieces(place, place + 1)
        if piece.part.kind in ("media", "document") and piece.part.path
    ]
    current, recent = (set(latest_requests(conversation, *turns)) if folded else set() for turns in ([1], []))
    share = Size(*(int(_ATTACHMENTS_SHARE * size) for size in room))
    share = (room if extra else share)._replace(tokens=min(share.tokens + extra, most if extra else most // 2))
    used, kept, warnings, loses_request = Size(), list[Piece](), [], False
    for piece in sorted(folded, key=lambda piece: (piece.place not in current, -piece.place)):
        if piece.place not in recent:
            break
        content = piece.part.media.encoded if piece.part.media else piece.part.text
        size = used.plus(Size(conversation.meter.part(piece.part), len(content), 1))
        is_needed = piece.place in current and (piece.part.media or not conversation.can_recall)
        if size.within(room._replace(tokens=most) if is_needed else share):
            kept.append(piece)
            used = size
        else:
            loses_request |= bool(is_needed)
            warnings.append(f"the {_kind(piece)} {conversation.label(piece)} does not fit beside the checkpoint")

    sent = {piece[:2] for piece in kept}
    gone = [piece for piece in folded if piece[:2] not in sent]
    lines = [phrases.attachments_omitted(len(gone) - _MOST_MARKERS)] if len(gone) > _MOST_MARKERS else []
    lines += [conversation.source(piece).omitted(f"attached {_kind(piece)}") for piece in gone[-_MOST_MARKERS:]]
    markers = Section("\n".join(lines), {piece.place for piece in gone[-_MOST_MARKERS:]}, warnings)
    return Attachments(sorted(kept, key=lambda piece: piece[:2]), used.tokens, markers, loses_request)


def _kind(piece: Piece) -> str:
    return str(piece.part.media or "document")
