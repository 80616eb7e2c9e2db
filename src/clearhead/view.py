"""The history as the model will see it: the checkpoint, then the messages after it."""

from __future__ import annotations

import itertools

from clearhead.conversation import Conversation
from clearhead.journal.events import Checkpoint
from clearhead.wire.formats.base import Opening
from clearhead.wire.message import Message, marks_of
from clearhead.wire.meter import Size
from clearhead.wire.plain import Json, copied


def view(conversation: Conversation) -> list[Message]:
    """Several stages ask for it, so it is kept until an event changes it. Do not change the list."""
    if conversation.viewed is None:
        checkpoint, tail = conversation.branch.checkpoint, conversation.shown_from(conversation.branch.start)
        conversation.viewed = _opened(conversation, checkpoint, tail) if checkpoint else tail
    return conversation.viewed


def view_size(conversation: Conversation) -> Size:
    if conversation.view_size is None:
        conversation.view_size = conversation.meter.messages(view(conversation))
    return conversation.view_size


def size_within(conversation: Conversation, limit: Size) -> Size | None:
    """The view's size, or None as soon as its tokens are known to be above the limit."""
    # The newest are the ones not yet counted, and the most likely to be huge.
    size = conversation.meter.messages(reversed(view(conversation)), most=limit.tokens)
    if size.tokens > limit.tokens:
        return None
    conversation.view_size = size
    return size


def _opened(conversation: Conversation, checkpoint: Checkpoint, tail: list[Message]) -> list[Message]:
    branch, wire = conversation.branch, conversation.request.wire
    first = conversation.messages[: checkpoint.opening]
    users = list(itertools.takewhile(lambda message: wire.has_user_role(message.raw), tail))
    raws = [each.unmarked if each.marks else each.raw for each in first]  # their markers move to the checkpoint's end
    raws += [wire.text_message("assistant", checkpoint.reply)] if first else []
    raws += wire.open_with(_opening(conversation, checkpoint, tail), [message.raw for message in users])
    theirs = {id(message.raw): message for message in first + users}
    branch.opening = [theirs.get(id(raw)) or _known(branch.opening, raw) or wire.parse(raw) for raw in raws]
    return branch.opening + tail[len(users) :]


def _opening(conversation: Conversation, checkpoint: Checkpoint, tail: list[Message]) -> Opening:
    request, wire, messages = conversation.request, conversation.request.wire, conversation.messages
    places = conversation.places() if checkpoint.pins or checkpoint.attachments else {}
    attachments = [wire.attachment(messages[places[ref]], part) for ref, part in checkpoint.attachments]
    pins = [pin.raw for ref in checkpoint.pins if (pin := wire.pin(messages[places[ref]]))]
    if not request.marks:
        return Opening(checkpoint.sections, attachments, pins)
    return Opening(
        checkpoint.sections,
        attachments,
        pins,
        folded_marks=copied(marks_of(messages[place] for place in request.marked if place < checkpoint.start)),
        head_marks=request.head_marks,
        later_marks=marks_of(tail) + request.automatic_marks,
    )


def _known(rendered: list[Message], raw: Json) -> Message | None:
    """The opening is the same from step to step, and counting it again would cost more than all the rest."""
    return next((message for message in rendered if message.raw == raw), None)
