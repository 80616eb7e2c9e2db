"""Keep a history valid for its provider once we have changed or folded some of it."""

from __future__ import annotations

from clearhead import prompts
from clearhead.conversation import Conversation, Warn
from clearhead.journal import rules
from clearhead.journal.branch import Branch
from clearhead.journal.events import Edit, Toolset
from clearhead.wire.meter import Size


def keep_valid(conversation: Conversation, abandoned: Branch | None) -> list[Edit]:
    """Return the edits that keep the new messages valid after what we have changed."""
    before, envelope = conversation.previous.envelope, conversation.branch.envelope
    dropped = list[Edit]()
    unsigned = _first_unsigned(conversation, abandoned)
    if before and envelope and (before.own_tools != envelope.own_tools or _changes_tools(conversation)):
        dropped = drop_thinking(conversation, 0)
    elif any(piece.part.kind == "thinking" for piece in conversation.pieces(unsigned)):
        # It still holds if the caller's own history is what the model saw then and sees now.
        was_changed = abandoned and (abandoned.checkpoint or abandoned.edits or abandoned.notes)
        dropped = drop_thinking(conversation, max(unsigned, 0 if was_changed else _first_change(conversation)))
    return dropped + detach_orphans(conversation, conversation.first_new)


def is_resumed(conversation: Conversation) -> bool:
    """Whether the request goes on with the reply to our last packet, which the provider then demands unchanged."""
    request, new = conversation.request, conversation.messages[conversation.first_new :]
    is_reply = bool(conversation.first_new and new) and all(message.role == "assistant" for message in new)
    return is_reply and request.wire.is_resuming(request.values)


def if_too_large(conversation: Conversation, room: Size) -> list[Warn]:
    """Return a warning if a resumed reply has outgrown the room."""
    if conversation.request.is_server_held or conversation.view_size.within(room):
        return []
    return [Warn("the packet is over its budget: a reply that is being resumed allows no compaction")]


def drop_thinking(conversation: Conversation, first: int) -> list[Edit]:
    """Drop the thinking blocks from a place on. Each is signed over all before it, so a change of ours breaks it."""
    if not conversation.request.wire.binds_thinking(conversation.request.model):
        return []
    pieces = conversation.pieces(max(first, conversation.branch.start))
    return [
        edit
        for piece in pieces
        if piece.part.kind == "thinking" and piece.part.path
        for edit in conversation.edit_for(piece, "drop", prompts.THINKING_DROPPED, rules.STALE_THINKING, forced=True)
    ]


def _first_unsigned(conversation: Conversation, abandoned: Branch | None) -> int:
    """Return the place from which thinking blocks were not written in reply to our last packet."""
    branch, first = conversation.branch, conversation.first_new
    if abandoned and conversation.has_new_checkpoint:
        theirs = abandoned.arrivals[abandoned.start :]
        is_as_sent = branch.arrivals[branch.start :][: len(theirs)] == theirs and branch.notes == abandoned.notes
        return branch.start + len(theirs) + 1 if is_as_sent else 0
    # The first new message is the reply to our last packet, unless the caller has changed the history before its end.
    later, theirs = branch.arrivals[first:], abandoned.arrivals if abandoned else []
    is_moved = later[:1] != theirs[first : first + 1] and not set(later).isdisjoint(theirs)
    return first + bool(first and not is_moved)


def _changes_tools(conversation: Conversation) -> bool:
    return any(isinstance(event, Toolset) for event in conversation.events)


def _first_change(conversation: Conversation) -> int:
    """Return the place of the first message that follows something that the caller did not send that way."""
    if conversation.own_tools or conversation.branch.checkpoint:
        return 0
    return min(conversation.changed_from(0), default=len(conversation.messages))


def detach_orphans(conversation: Conversation, first: int) -> list[Edit]:
    """Send a result as labelled text where it has come so late that its call is folded."""
    start, edits = conversation.branch.start, list[Edit]()
    for piece in conversation.pieces(max(first, start) if start else len(conversation.messages)):
        call = conversation.call_of(piece) if piece.part.kind == "result" and piece.part.call_id else None
        edit = conversation.edits(piece.place).get(piece.number)
        if call and call.place < start and not (edit and edit.action == "detach"):
            text = prompts.late_result(call.part.name, conversation.label(piece), conversation.shown_text(piece))
            edits += conversation.edit_for(piece, "detach", text, edit.rule if edit else rules.LATE_RESULT, forced=True)
    return edits
