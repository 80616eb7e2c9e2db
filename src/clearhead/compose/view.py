"""The history as the model will see it: the checkpoint, then the messages after it."""

from __future__ import annotations

from clearhead.conversation import Conversation
from clearhead.wire.base import Opening
from clearhead.wire.marks import unmarked
from clearhead.wire.message import Message
from clearhead.wire.meter import Size
from clearhead.wire.plain import Json, plain

_MOST_AT_ONCE = 32


def view(conversation: Conversation) -> list[Message]:
    """Several stages ask for it, so it is kept until an event changes it. Do not change the list."""
    if conversation.viewed is None:
        conversation.viewed = _built(conversation)
    return conversation.viewed


def _built(conversation: Conversation) -> list[Message]:
    branch, request = conversation.branch, conversation.request
    tail = conversation.shown_from(branch.start)
    if branch.checkpoint is None:
        return tail
    checkpoint, wire, messages = branch.checkpoint, request.wire, conversation.messages
    places = conversation.places() if checkpoint.pins or checkpoint.attachments else {}
    opening = Opening(
        checkpoint.sections,
        [wire.attachment(messages[places[ref]], part) for ref, part in checkpoint.attachments],
        [pin.raw for ref in checkpoint.pins if (pin := wire.pin(messages[places[ref]]))],
        folded_marks=plain([mark for message in messages[: branch.start] for mark in message.marks]),
        head_marks=request.head_marks,
        later_marks=[mark for message in tail for mark in message.marks] + request.automatic_marks,
    )
    known = {id(message.raw): message for message in tail}
    raws = wire.open_with(opening, [message.raw for message in tail])
    return [*_first_turns(conversation), *(known.get(id(raw)) or _parsed(conversation, raw) for raw in raws)]


def _first_turns(conversation: Conversation) -> list[Message]:
    checkpoint, wire = conversation.branch.checkpoint, conversation.request.wire
    if not (checkpoint and checkpoint.opening):
        return []
    theirs = conversation.messages[: checkpoint.opening]
    # Their markers have moved to the checkpoint's end.
    turns = [wire.parse(unmarked(message.raw)) if message.marks else message for message in theirs]
    return [*turns, wire.parse({"role": "assistant", "content": checkpoint.reply})]


def view_size(conversation: Conversation) -> Size:
    if conversation.view_size is None:
        conversation.view_size = conversation.meter.messages(view(conversation))
    return conversation.view_size


def size_within(conversation: Conversation, limit: Size) -> Size | None:
    """The view's size, or None as soon as its tokens are known to be above the limit."""
    messages, total = view(conversation), Size()
    stop, batch = len(messages), 1
    while stop > 0:  # the newest are the ones not yet counted, and the most likely to be huge
        total = total.plus(conversation.meter.messages(messages[max(stop - batch, 0) : stop]))
        if total.tokens > limit.tokens:
            return None
        stop, batch = stop - batch, min(2 * batch, _MOST_AT_ONCE)
    conversation.view_size = total
    return total


def _parsed(conversation: Conversation, raw: Json) -> Message:
    """The opening is the same from step to step, and counting it again would cost more than all the rest."""
    opening = conversation.branch.opening
    if opening is None or opening.raw != raw:
        parsed = conversation.request.wire.parse(raw)
        if parsed.role != "user":
            return parsed
        opening = conversation.branch.opening = parsed
    return opening
