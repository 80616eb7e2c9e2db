"""Rank the sentences of a user's messages by how likely each is to be a standing rule.

Scores are natural logarithms of odds. Each starts from the wording, and is moved by what needs no knowledge of the
language: where the sentence stands in its message, and how like the rest of the conversation it is.
"""

from __future__ import annotations

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from clearhead.text.candidates import CONFIDENT, Candidate, candidates
from clearhead.text.sentences import Span

LIKELY, POSSIBLE = -1.5, -4.5
"""Few rules score under the first. Under the second is little but pasted material and repeated filler."""

_SAMENESS = 1.2
_MOST_NOVELTY = 1.5
_REPEATED = 0.7
_LENGTH = 1.5
_USUAL_CHARACTERS = 80
# Cues pile up in a long sentence, but make it no surer than this.
_SUREST = 4.0
# A document has many sentences that sound like rules. Past the first few of a message, each is worth less.
_CROWDING, _UNCROWDED = 1.2, 2


class Ranked(NamedTuple):
    score: float
    message: int
    spans: tuple[Span, ...]
    """The sentence, and those that it cannot be understood without."""
    is_confident: bool


def rules_in(text: str) -> list[str]:
    """The sentences of a user's message that are confidently standing rules, each with those that it leans on."""
    rules = (each.spans for each in candidates(text) if each.is_confident)
    quoted = list(dict.fromkeys(rules))
    parts = {(span,) for spans in quoted if len(spans) > 1 for span in spans}
    return list(dict.fromkeys(quote(text, spans) for spans in quoted if spans not in parts))


def ranked(messages: Sequence[str]) -> list[Ranked]:
    """Best first. A sentence that was said several times is given once, where it was last said."""
    latest: dict[int, tuple[int, Candidate]] = {}
    times: Counter[int] = Counter()
    for number, message in enumerate(messages):
        for each in candidates(message):
            if each.key not in latest or each.score > latest[each.key][1].score - 1:
                latest[each.key] = number, each
            times[each.key] += 1
    uses = Counter(itertools.chain.from_iterable(each.pairs for _, each in latest.values()))
    logs = {pair: math.log(count) for pair, count in uses.items()}
    sameness = [sum(map(logs.__getitem__, each.pairs)) / len(each.pairs) for _, each in latest.values()]
    usual = min(_SAMENESS * statistics.median(sameness or [0]), _MOST_NOVELTY)
    found = []
    for (number, each), same in zip(latest.values(), sameness, strict=True):
        # Saying a rule again stresses it. Anything else that keeps coming back is a habit of speech.
        repeats = math.log(times[each.key]) * (_REPEATED / 2 if each.score >= CONFIDENT else -_REPEATED)
        size = sum(end - start for start, end in each.spans)
        cost = _LENGTH * math.log(max(size / _USUAL_CHARACTERS, 1))
        score = min(each.score, _SUREST) + usual - _SAMENESS * same + repeats - cost
        found.append(Ranked(score, number, each.spans, each.is_confident))
    return _spread(found)


def _spread(found: list[Ranked]) -> list[Ranked]:
    spread, ahead = [], Counter[int]()
    for one in sorted(found, key=_best_first):
        ahead[one.message] += 1
        spread.append(one._replace(score=one.score - _CROWDING * math.log(max(ahead[one.message] / _UNCROWDED, 1))))
    return sorted(spread, key=_best_first)


def _best_first(each: Ranked) -> tuple[float, int]:
    return -round(each.score, 6), -each.message


def quote(text: str, spans: Sequence[Span]) -> str:
    """The spans in order. Neighbours keep what stood between them, and a gap is marked."""
    parts, last = [], None
    for start, end in sorted(spans):
        if last is not None:
            if end <= last:
                continue
            start = max(start, last)
            gap = text[last:start] if start - last <= _USUAL_CHARACTERS else "…"
            parts.append(" … " if gap.strip() else gap)
        parts.append(text[start:end])
        last = end
    return "".join(parts)
