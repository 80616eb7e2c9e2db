"""Give new messages their refs. On a fork, carry over the decisions that still apply."""

from __future__ import annotations

from collections import defaultdict, deque

import msgspec

from clearhead.admit.turns import cuts
from clearhead.conversation import Conversation
from clearhead.journal.branch import Branch
from clearhead.journal.events import Arrival, Checkpoint, Fork


def number(conversation: Conversation, left: Branch | None) -> None:
    """Log the new messages. `left` is the branch that the caller has left by editing or retrying."""
    if left and left.tip:
        conversation.record(Fork(left.tip.key))
    _number(conversation, left.arrivals[len(conversation.branch.arrivals) :] if left else [])


def inherit(conversation: Conversation, known: int, left: Branch | None) -> int:
    """Returns the place from which thinking blocks may not match what we are about to send."""
    branch = conversation.branch
    # The first new message is the reply to our last packet, unless the caller has changed the history before its end.
    later = branch.arrivals[known:]
    is_moved = left and later[:1] != left.arrivals[known : known + 1] and not set(later).isdisjoint(left.arrivals)
    unsigned = known + bool(known and not is_moved)
    if not (left and left.envelope and branch.envelope and left.envelope.settings == branch.envelope.settings):
        return unsigned

    checkpoint = _carried(conversation, left) if left.checkpoint != branch.checkpoint else None
    if checkpoint:
        conversation.record(checkpoint)
    view = branch.arrivals[branch.start :]
    unchanged = set(left.arrivals)
    for arrival in filter(unchanged.__contains__, view):
        for part, edit in left.edits.get(arrival.ref, {}).items():
            if (checkpoint or not edit.forced) and branch.edits.get(arrival.ref, {}).get(part) != edit:
                conversation.record(edit)
    if checkpoint or left.checkpoint == branch.checkpoint:
        _carry_notes(conversation, left, known)
    if not checkpoint:
        return unsigned
    theirs = left.arrivals[left.start :]
    return branch.start + len(theirs) + 1 if view[: len(theirs)] == theirs and branch.notes == left.notes else 0


def _carry_notes(conversation: Conversation, left: Branch, known: int) -> None:
    """Those on a message that the model has replied to, unless they quote what is gone. The others are made afresh."""
    arrivals = conversation.branch.arrivals
    unchanged = {arrival.ref for arrival in set(left.arrivals).intersection(arrivals)}
    for arrival in arrivals[max(known, conversation.branch.start) : -1]:
        for note in left.notes.get(arrival.ref, ()):
            if unchanged.issuperset((note.ref, *note.quoted)) and note.kind != "state":
                conversation.record(note)


def _number(conversation: Conversation, earlier: list[Arrival]) -> None:
    """A message that an edit elsewhere has only moved keeps its ref, so that its markers stay true."""
    refs: defaultdict[str, deque[int]] = defaultdict(deque)
    for arrival in earlier:
        refs[arrival.digest].append(arrival.ref)
    digests = [message.digest for message in conversation.messages[len(conversation.branch.arrivals) :]]
    kept = [refs[digest].popleft() if refs.get(digest) else 0 for digest in digests]
    arrivals = conversation.branch.arrivals
    taken = {*kept, *(arrival.ref for arrival in arrivals)} if earlier else set()
    highest = max([0, *kept])
    for ref, digest in zip(kept, digests, strict=True):
        following = arrivals[-1].ref + 1 if arrivals else 1
        in_sequence = bool(earlier) and following not in taken
        arrival = Arrival(ref or (following if in_sequence else max(highest, conversation.branch.last_ref) + 1), digest)
        taken.add(arrival.ref)
        conversation.record(arrival)


def _carried(conversation: Conversation, left: Branch) -> Checkpoint | None:
    """The other branch's checkpoint, if all that it quotes is still there and it would hide no new instruction."""
    checkpoint = left.checkpoint
    if checkpoint is None:
        return None
    # A ref is unique within a branch only, so compare the messages too.
    theirs = set(left.arrivals)
    places = {arrival.ref: place for place, arrival in enumerate(conversation.branch.arrivals) if arrival in theirs}
    last_folded = left.arrivals[checkpoint.start - 1].ref
    if not {last_folded, checkpoint.newest, *checkpoint.quoted} <= places.keys():
        return None
    start = places[last_folded] + 1
    if conversation.branch.arrivals[: checkpoint.opening] != left.arrivals[: checkpoint.opening]:
        return None
    if conversation.branch.arrivals[: checkpoint.brief_read] != left.arrivals[: checkpoint.brief_read]:
        return None
    if any(places[ref] >= start for ref in checkpoint.quoted):
        return None
    if start < len(conversation.messages) and start not in cuts(conversation, 0):
        return None
    folded = set(left.arrivals[: checkpoint.start])
    for piece in conversation.pieces(0, start):
        instructs = conversation.is_in_users_turn(piece) or conversation.messages[piece.place].role == "system"
        if instructs and conversation.branch.arrivals[piece.place] not in folded:
            return None
    return msgspec.structs.replace(checkpoint, start=start)
