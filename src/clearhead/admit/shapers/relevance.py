"""Find the lines that the current question is about."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from clearhead.admit.shapers.output import Output
from clearhead.text import names, words

_MOST_TERMS = 50
_MOST_HITS = 60
_QUESTION_CHARACTERS = 1500


def relevant(output: Output, lines: Sequence[str]) -> list[int]:
    """Best first. A term that is all over the text tells no line from another, and is ignored."""
    question = f"{output.question[:_QUESTION_CHARACTERS]}\n{output.intent[-_QUESTION_CHARACTERS:]}"
    weights = dict.fromkeys((name.lower() for name in names(question)), 2.0)
    for word in words(question):
        weights.setdefault(word, 1.0)
    text = "\n".join(lines).lower()
    most = min(_MOST_HITS, max(3, len(lines) // 5))
    scores = Counter[int]()
    for term, weight in list(weights.items())[:_MOST_TERMS]:
        hits = set()
        for number in _lines_with(term, text):
            hits.add(number)
            if len(hits) > most:
                break
        else:
            for number in hits:
                scores[number] += round(100 * weight * math.log(1 + len(lines) / len(hits)))
    return sorted(scores, key=lambda number: (-scores[number], number))


def _lines_with(term: str, text: str) -> Iterator[int]:
    number = counted = 0
    at = text.find(term)
    for _ in range(50 * _MOST_HITS):
        if at < 0:
            return
        before, after = text[at - 1 : at], text[at + len(term) : at + len(term) + 1]
        if not (term.isascii() and before.isalnum()) and not (term[-1].isdigit() and after.isdigit()):
            number += text.count("\n", counted, at)
            counted = at
            yield number
        at = text.find(term, at + len(term))
