"""Decide at which step a brief is asked for, and how long it may be."""

from __future__ import annotations

from clearhead.conversation import Conversation
from clearhead.guard import limits
from clearhead.journal.events import Sent, Tally
from clearhead.prices import Usage
from clearhead.settings import Settings

# In tokens. Output is dear, and longer notes answered few more questions. Shorter ones cannot hold a task.
_SHARE, _SHORTEST, _LONGEST = 0.05, 200, 2_000
# A model overshoots the length that it is asked for, and a reply that is cut off is lost.
_OF_THE_REPLY_LIMIT = 0.6
# Below this room, asking takes more of it than the notes would.
_LEAST_ROOM = 2_500
# What the message that asks needs of the budget, at the least.
_INSTRUCTION_TOKENS = 360
# A brief takes about as long as this many steps. It is asked for when as much room is left as they lately took.
_STEPS_AHEAD, _STEPS_MEASURED = 6, 24
# Shares of the room. The turns that a brief has not seen stay whole, so asking earlier makes the cut less deep.
_LEAST_AHEAD, _MOST_AHEAD = 0.1, 0.25
# With less history than this since the last checkpoint, there is too little to write about.
_LEAST_HISTORY = 0.25


def length(conversation: Conversation, room: int, settings: Settings) -> int:
    """The tokens to ask for."""
    wanted = min(max(int(room * _SHARE), _SHORTEST), _LONGEST)
    limit = conversation.request.reply_tokens if settings.summariser.same else None
    return min(wanted, int(limit * _OF_THE_REPLY_LIMIT)) if limit else wanted


def estimate(conversation: Conversation, sent: Sent, settings: Settings) -> Usage:
    """What the agent's own model would use for a brief of this packet."""
    return Usage(sent.layers.total, _INSTRUCTION_TOKENS, length(conversation, sent.room, settings))


def is_due(conversation: Conversation, sent: Sent, settings: Settings) -> bool:
    """Whether this step, whose packet is `sent`, is the one to ask at. There is one between two compactions."""
    free, room = sent.budget - sent.layers.total - conversation.meter.scale(_INSTRUCTION_TOKENS), sent.room
    if conversation.branch.asked or free > room * _MOST_AHEAD or sent.layers.history < room * _LEAST_HISTORY:
        return False
    if sent.compaction or sent.unmanaged or sent.handoff:
        return False
    if free > max(room * _LEAST_AHEAD, _growth(conversation, sent)):
        return False
    if settings.summariser.same and not (free >= 0 and _can_ask(conversation, sent, settings)):
        return False
    totals = next(event for event in reversed(conversation.events) if isinstance(event, Tally))
    model = conversation.request.model
    totals = limits.plus(totals, model, estimate(conversation, sent, settings))
    return not limits.reached(settings.limits, totals, model, conversation.now)


def _growth(conversation: Conversation, sent: Sent) -> float:
    """The tokens that the next steps are likely to add."""
    recent = [each for each in conversation.branch.of(Sent)[-_STEPS_MEASURED:] if each.checkpoint == sent.checkpoint]
    return _STEPS_AHEAD * (sent.layers.total - recent[0].layers.total) / len(recent) if recent else sent.room


def _can_ask(conversation: Conversation, sent: Sent, settings: Settings) -> bool:
    """Whether the packet with one more message is likely to get notes."""
    request = conversation.request
    fields, wire = request.values, request.wire
    return (
        sent.room >= _LEAST_ROOM
        and length(conversation, sent.room, settings) >= _SHORTEST
        and conversation.messages[-1].role != "assistant"
        and wire.can_hide(fields)
        and not wire.is_structured(fields)
        and wire.allows_prose(fields)
    )
