"""Whether one more quoted token is worth what it costs to keep in the packet.

Prices are those of an input token. With S tokens in the checkpoint, F free and G added at each step, a step reads
S + F/2 from the cache on average, and bears G/F of the cost of writing S anew. So a token costs more the less is free.
"""

from __future__ import annotations

from typing import NamedTuple

from clearhead.compose.evidence.forecast import STEPS_AHEAD
from clearhead.compose.evidence.usage import ages
from clearhead.conversation import Conversation

_CACHED, _WRITTEN = 0.1, 1.25
# A miss counts as sending the evidence share this many times. A recall costs less, but a model may not ask for one.
_SHARES_A_MISS = 8.75
_MESSAGES_WEIGHED = 40
_CHARACTERS_PER_TOKEN = 3.5  # with the framing of calls and messages
# A result that was folded on arrival has not been shaped.
_LONGEST_PART = 12_000


class Upkeep(NamedTuple):
    room: int
    """For the checkpoint and all that follows it."""
    free: int
    """What is left of it with no evidence."""
    growth: float
    """Tokens for each step."""
    share: float

    def least_uses(self, spent: int) -> float:
        """How often a further token must be expected to be used, once `spent` have been quoted."""
        each_step = _CACHED / 2 + _WRITTEN * self.growth * self.room / max(self.free - spent, 1) ** 2
        return STEPS_AHEAD * each_step / (_SHARES_A_MISS * max(self.room * self.share, 1))


def growth(conversation: Conversation) -> float:
    first = max(len(conversation.messages) - _MESSAGES_WEIGHED, 0)
    characters = sum(min(len(conversation.shown_text(piece)), _LONGEST_PART) for piece in conversation.pieces(first))
    return characters / _CHARACTERS_PER_TOKEN / (ages(conversation)[first] + 1)
