"""Shrink the messages that stay in view, when folding the others is not enough."""

from __future__ import annotations

from collections.abc import Iterator

from clearhead import prompts
from clearhead.admit.results import Shaping
from clearhead.admit.turns import requested
from clearhead.conversation import Conversation, Piece
from clearhead.shapers.documents import fair_share
from clearhead.text import tokens
from clearhead.wire.meter import Size

_MARKER_TOKENS = 45
_RESULTS_SHARE = 0.1


def size_from(conversation: Conversation, start: int) -> Size:
    return conversation.meter.messages(conversation.shown_from(start))


def fixed_tokens(conversation: Conversation, shaping: Shaping, start: int) -> int:
    """The tokens from a place on that no shaping can save."""
    return size_from(conversation, start).tokens - sum(_results(conversation, shaping, start).values())


def least(conversation: Conversation, shaping: Shaping, start: int, room: int) -> Size:
    """The smallest size at which the messages from a place on are still worth sending."""
    sizes = _results(conversation, shaping, start).values()
    each = max(conversation.meter.scale(_MARKER_TOKENS), int(room * _RESULTS_SHARE) // max(len(sizes), 1))
    saved = sum(max(size - each, 0) for size in sizes)
    return size_from(conversation, start).minus(Size(saved, saved))


def shorten_results(conversation: Conversation, shaping: Shaping, start: int, allowance: int) -> None:
    """Share what is left of the allowance fairly between the results."""
    sizes = _results(conversation, shaping, start)
    cap = fair_share(list(sizes.values()), allowance - fixed_tokens(conversation, shaping, start))
    for (place, number), size in sizes.items():
        if size > cap:
            piece = Piece(place, number, conversation.messages[place].parts[number])
            text, rule = shaping.shorten(conversation, piece, cap)
            if piece.part.kind == "document":
                text = f"{prompts.ATTACHED}\n{text}"
                conversation.warnings.append(f"the document {conversation.label(piece)} does not fit and was shortened")
            conversation.edit(piece, "replace", text, f"{rule}, to fit the budget", forced=True)


def replace_media(conversation: Conversation, start: int, stop: int) -> Iterator[Piece]:
    """Turn one more picture or file into a placeholder at each turn of the loop, oldest first.

    Those of the current request are never replaced, since a model cannot recall them.
    """
    current = {piece[:2] for piece in requested(conversation, 1)}
    for piece in conversation.pieces(start, stop):
        if (
            piece.part.media
            and piece.part.path
            and piece[:2] not in current
            and piece.number not in conversation.edits(piece.place)
        ):
            placeholder = conversation.source(piece).omitted(str(piece.part.media))
            conversation.edit(piece, "replace", placeholder, "placeholder", forced=True)
            yield piece


def _results(conversation: Conversation, shaping: Shaping, start: int) -> dict[tuple[int, int], int]:
    """The tokens of each text that may be shortened. The request's own documents must be recallable for that."""
    whole = () if conversation.can_recall else {piece[:2] for piece in requested(conversation, 1)}
    return {
        (piece.place, piece.number): conversation.meter.scale(tokens.count(conversation.shown_text(piece)))
        for piece in conversation.pieces(start)
        if piece.part.kind in ("result", "document") and shaping.may_shorten(conversation, piece)
        if piece[:2] not in whole
    }
