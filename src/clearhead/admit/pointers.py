"""Send a result that only repeats the one before as a pointer to it, for as long as that one is in view."""

from __future__ import annotations

from clearhead import prompts
from clearhead.admit.results import Shaping
from clearhead.conversation import Conversation, Piece
from clearhead.journal.events import Restore
from clearhead.prompts.guard import same_result
from clearhead.text import tokens

RULE = "same as the result before"
# A pointer makes the model look back, which a saving of a few tokens does not pay for.
_SMALLEST_RESULT = 60

_Key = tuple[str, str, str]


def settle(conversation: Conversation, shaping: Shaping, first: int, start: int) -> None:
    """Make or withdraw the pointers from place `first` on, for a view that will begin at place `start`."""
    messages, first = conversation.messages, max(first, conversation.branch.start)
    before: dict[_Key, Piece] = {}
    current: dict[_Key, Piece] = {}
    turn = _turn_before(conversation, _turn_before(conversation, first + 1))
    for place in range(turn, len(messages)):
        if messages[place].role == "assistant" and place > turn and messages[place - 1].role != "assistant":
            before, current, turn = current, {}, place
        for piece in conversation.pieces(place, place + 1):
            if piece.part.kind != "result":
                continue
            call = conversation.call_of(piece)
            key = (call.part.name, call.part.text, piece.part.text) if call and call.place >= turn else None
            if place >= first:
                _settle(conversation, shaping, piece, before.get(key) if key else None)
            if key and place >= start and _is_plain(conversation, piece):
                current.setdefault(key, piece)


def _settle(conversation: Conversation, shaping: Shaping, piece: Piece, earlier: Piece | None) -> None:
    edit = conversation.edits(piece.place).get(piece.number)
    if edit and edit.rule != RULE:
        return
    if earlier and _may_replace(conversation, shaping, piece):
        theirs = conversation.edits(earlier.place).get(earlier.number)
        text = theirs.text if theirs and theirs.rule == RULE else same_result(conversation.label(earlier))
        conversation.edit(piece, "replace", text, RULE)
    elif edit:
        conversation.record(Restore(edit.ref, edit.part))


def _may_replace(conversation: Conversation, shaping: Shaping, piece: Piece) -> bool:
    return (
        bool(piece.part.path)
        and not tokens.fits(piece.part.text, _SMALLEST_RESULT)
        and shaping.may_shorten(conversation, piece)
        and conversation.tool_of(piece) not in prompts.OWN_TOOLS
        and conversation.authority(piece) != "instruction"
        and _is_plain(conversation, piece)
    )


def _is_plain(conversation: Conversation, piece: Piece) -> bool:
    """Beside a picture the same words say nothing, and what was cut to fit the budget may fit this time."""
    edit = conversation.edits(piece.place).get(piece.number)
    return not (edit and edit.forced) and not conversation.messages[piece.place].has_media


def _turn_before(conversation: Conversation, stop: int) -> int:
    """Where the assistant's last turn before place `stop` begins."""
    messages, place = conversation.messages, min(stop, len(conversation.messages))
    while place and messages[place - 1].role != "assistant":
        place -= 1
    while place and messages[place - 1].role == "assistant":
        place -= 1
    return place
