"""Know when to stop: loops, limits, and the handoff that every stop yields."""

from __future__ import annotations

from msgspec.structs import replace

from clearhead.conversation import Conversation
from clearhead.guard import handoff, limits, loops
from clearhead.guard.limits import Spent, spent
from clearhead.journal.events import Sent, Tally
from clearhead.journal.journal import Journal
from clearhead.journal.rules import is_loop_handoff
from clearhead.prompts import guard as wording
from clearhead.settings import Limits
from clearhead.text.masking import masked

__all__ = ["Spent", "handoff", "limits", "loops", "note", "retried", "spent", "verdict"]

# Waiting is no fault, so a long wait gets only two notes, after this many checks.
_WAITS_WORTH_A_NOTE = (10, 30)
# A note stays in view, and the model needs a few steps to act on it.
_STEPS_BETWEEN_NOTES = 3


def note(conversation: Conversation) -> tuple[str, tuple[int, ...]] | None:
    """Return what to tell the model about a loop or a long wait, with the refs that the text draws on."""
    stall = loops.stall_to_report(conversation)
    if stall.waited in _WAITS_WORTH_A_NOTE:
        return wording.long_wait(stall.waited), ()
    if stall.evidence and not _was_just_told(conversation):
        return wording.change_plan(stall.evidence), tuple(map(conversation.ref, stall.places))
    return None


def verdict(conversation: Conversation, sent: Sent, totals: Tally, set_limits: Limits) -> Sent:
    """Return the packet's event with any warning or stop that a loop or a limit calls for."""
    used, stall = limits.as_spent(totals, conversation.now), loops.stall_to_report(conversation)
    if stall.evidence:
        sent = replace(sent, warnings=(*sent.warnings, masked(f"no progress: {stall.evidence}")))
    if why := limits.reached(set_limits, totals, conversation.request, conversation.now):
        return replace(sent, handoff=handoff.write(conversation, why, wording.RAISE_LIMIT, used), enforce=True)
    if stall.steps >= loops.STOP_AFTER:
        # A caller may ignore the stop for ever, and a handoff reads the whole history: one serves the whole loop.
        text = conversation.branch.sent.handoff if conversation.branch.sent else ""
        if not is_loop_handoff(text):
            text = handoff.write(conversation, stall.evidence, wording.NEW_DIRECTION, used)
        return replace(sent, handoff=text, enforce=set_limits.stop)
    return sent


def retried(conversation: Conversation, journal: Journal, set_limits: Limits, now: float) -> Sent | None:
    """Return the stop for a retry that a limit forbids, if one does. A retry is no step, so it is not journalled."""
    branch, but_steps = conversation.branch, replace(set_limits, steps=None, stop=False)
    if not (but_steps.any and branch.tip and branch.sent) or branch.sent.enforce:
        return None
    before = limits.newest_usage(journal, branch.tip.conversation, branch)
    totals = limits.before_retry(conversation, before) if before else None
    if totals and (why := limits.reached(but_steps, totals, conversation.request, now)):
        text = handoff.write(conversation, why, wording.RAISE_LIMIT, limits.as_spent(totals, now))
        return replace(branch.sent, handoff=text, enforce=True)
    return None


def _was_just_told(conversation: Conversation) -> bool:
    """Whether a note of ours is still in view on one of the last steps' messages."""
    branch = conversation.branch
    first = branch.steps[-_STEPS_BETWEEN_NOTES].length if len(branch.steps) >= _STEPS_BETWEEN_NOTES else 0
    sent = (note for arrival in branch.arrivals[first:] for note in branch.notes.get(arrival.ref, ()))
    return any(note.kind == "guard" for note in sent)
