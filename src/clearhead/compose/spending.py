"""Turn a provider's report into an event, and learn from it how that model counts."""

from __future__ import annotations

from clearhead.conversation import Conversation
from clearhead.journal.events import Spend
from clearhead.prices import Usage

_SMALLEST_SAMPLE = 300
_SAFETY = 1.03
_LARGEST_MARGIN = 3.0
# Outside these ratios a report is of something else: a prompt that the server cut, or its own tools' results.
_BELIEVABLE = (0.5, 2.0)


def spend(conversation: Conversation, usage: Usage, seconds: float | None, retries: int) -> Spend:
    step = conversation.branch.tip
    assert step, "only a packet gets a response"
    margin = _margin(conversation, usage.cached + usage.new)
    return Spend("step", step.number, conversation.request.model, *usage, seconds, retries, margin)


def _margin(conversation: Conversation, reported: int) -> float | None:
    """It rises at once and falls slowly, and never goes below the plain count."""
    sent, used = conversation.branch.sent, conversation.meter.margin
    if sent is None or sent.unmanaged or sent.layers.total < _SMALLEST_SAMPLE:
        return None
    ratio = reported / sent.layers.total
    if not _BELIEVABLE[0] <= ratio <= _BELIEVABLE[1] or 1 / _SAFETY**2 <= ratio <= 1:
        return None
    wanted = used * ratio * _SAFETY
    margin = round(min(max(wanted, (used + wanted) / 2, 1.0), _LARGEST_MARGIN), 3)
    return margin if margin != used else None
