"""Keep a history valid for its provider once we have changed or folded some of it."""

from __future__ import annotations

from clearhead import prompts
from clearhead.conversation import Conversation
from clearhead.journal.branch import Branch
from clearhead.journal.events import Envelope, Toolset


def restore(
    conversation: Conversation, known: int, unsigned: int, before: Envelope | None, left: Branch | None
) -> None:
    """Mend the messages from place `known` on.

    Thinking from place `unsigned` on was not written in reply to our last packet. It still holds if the caller's
    own history is what the model saw then and sees now.
    """
    envelope = conversation.branch.envelope
    if before and envelope and (before.own_tools != envelope.own_tools or _changes_tools(conversation)):
        drop_thinking(conversation, 0)
    elif any(piece.part.kind == "thinking" for piece in conversation.pieces(unsigned)):
        was_changed = left and (left.checkpoint or left.edits or left.notes)
        drop_thinking(conversation, max(unsigned, 0 if was_changed else _first_change(conversation)))
    detach_orphans(conversation, known)


def drop_thinking(conversation: Conversation, first: int) -> None:
    """A thinking block is signed over all that came before it, so one after a change of ours is refused."""
    for piece in conversation.pieces(max(first, conversation.branch.start)):
        if piece.part.kind == "thinking" and piece.part.path:
            conversation.edit(piece, "drop", prompts.THINKING_DROPPED, "stale thinking", forced=True)


def _changes_tools(conversation: Conversation) -> bool:
    return any(isinstance(event, Toolset) for event in conversation.events)


def _first_change(conversation: Conversation) -> int:
    """The place of the first message that follows something that the caller did not send that way."""
    if conversation.own_tools or conversation.branch.checkpoint:
        return 0
    return min(conversation.changed_from(0), default=len(conversation.messages))


def detach_orphans(conversation: Conversation, first: int) -> None:
    """A result may come long after its call. If that is folded by then, the result goes as labelled text."""
    start = conversation.branch.start
    for piece in conversation.pieces(max(first, start) if start else len(conversation.messages)):
        call = conversation.call_of(piece) if piece.part.kind == "result" and piece.part.call_id else None
        edit = conversation.edits(piece.place).get(piece.number)
        if call and call.place < start and not (edit and edit.action == "detach"):
            text = prompts.late_result(call.part.name, conversation.label(piece), conversation.shown_text(piece))
            conversation.edit(piece, "detach", text, edit.rule if edit else "late result", forced=True)
