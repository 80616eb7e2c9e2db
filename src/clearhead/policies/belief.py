"""Quote, and keep a belief state. A summariser, if there is one, only proposes claims."""

from __future__ import annotations

from clearhead import tokens
from clearhead.phrases import summaries
from clearhead.policies.fold import Fold
from clearhead.text import as_json

_LONGEST_REPLY = 1_500
_MOST_CLAIMS = 20
_FRAMING = 40


class Belief:
    name = "belief"

    def fold(self, fold: Fold) -> str | None:
        most = min(fold.window // 4, _LONGEST_REPLY)
        for chunk in (
            fold.chunks(fold.window - tokens.count(summaries.EXTRACT) - most - _FRAMING) if fold.window else ()
        ):
            reply = fold.ask(summaries.EXTRACT, summaries.transcript(chunk), most)
            claims = as_json(reply[reply.find("[") : reply.rfind("]") + 1])
            if not isinstance(claims, list):
                raise ValueError("the summariser's reply holds no JSON array")
            for claim in claims[:_MOST_CLAIMS]:
                fold.believe(claim)
        return None
