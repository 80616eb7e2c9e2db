"""The policies that come with Clearhead: `belief`, `summary` and `full`."""

from __future__ import annotations

from clearhead.errors import BudgetError
from clearhead.policies.fold import Fold
from clearhead.prompts import summaries
from clearhead.text import tokens

# A model is asked for words and overshoots, so it is asked for fewer than would fit.
_WORDS_PER_TOKEN = 0.5
# In tokens. A summary is written anew at each checkpoint, and output is dear.
_LONGEST = 2_000
# Tokens kept for the messages' wrapping and headings.
_FRAMING = 40


class Belief:
    """Quote the folded messages, and keep a belief state. For the brief that a model may add, see `briefs/`."""

    name = "belief"

    def fold(self, fold: Fold) -> str | None:
        return None


class Summary:
    """Keep a rolling summary: each checkpoint merges the newly folded messages into the last summary."""

    name = "summary"

    def fold(self, fold: Fold) -> str | None:
        most = min(fold.allowance, fold.window // 4, _LONGEST)
        instructions, summary = summaries.summarise(int(most * _WORDS_PER_TOKEN)), fold.previous
        room = fold.window - tokens.count(instructions) - max(most, tokens.count(summary)) - most - _FRAMING
        for chunk in fold.chunks(room):
            summary = fold.ask(instructions, summaries.transcript(chunk, summary), most)
            if not tokens.fits(summary, most):
                raise ValueError(f"the summariser wrote more than the {most:,} tokens that it was given")
        return summary


class Full:
    """Send everything, or refuse."""

    name = "full"
    advice = "The policy full leaves nothing out: raise the budget, or choose another policy."

    def fold(self, fold: Fold) -> str | None:
        raise BudgetError(self.advice)
