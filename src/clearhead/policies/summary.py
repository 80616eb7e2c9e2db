"""A rolling summary: each checkpoint merges the newly folded messages into the last summary."""

from __future__ import annotations

from clearhead.policies.fold import Fold
from clearhead.prompts import summaries
from clearhead.text import tokens

_WORDS_PER_TOKEN = 0.5
_LONGEST = 2_000
_FRAMING = 40


class Summary:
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
