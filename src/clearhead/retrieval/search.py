"""Find lines in a conversation's own texts."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Iterable

from clearhead import phrases
from clearhead.retrieval.refs import Text
from clearhead.text import boundary, lines_of, without_colour, words

_MOST_TERMS = 20
_MOST_HITS = 200
_WIDTH = 300


def search(texts: Iterable[Text], query: str) -> str:
    """The lines with the whole query, or else those with its rarer words. Among equals, the newest come first."""
    phrase = query.lower().strip()
    terms = list(dict.fromkeys([phrase, *words(query)]))[:_MOST_TERMS]
    matches: dict[str, tuple[Text, int, list[str]]] = {}
    for text in texts:
        lowered = text.text.lower()
        if present := [term for term in terms if term in lowered]:
            for number, line in enumerate(lines_of(text.text), 1):
                if found := [term for term in present if term in line.lower()]:
                    matches.pop(line, None)
                    matches[line] = text, number, found
    matches = {line: match for line, match in matches.items() if phrase in match[2]} or matches
    frequency = Counter(term for _, _, found in matches.values() for term in found)

    def score(entry: tuple[int, str]) -> tuple[float, int]:
        found = matches[entry[1]][2]
        return sum(math.log(1 + len(matches) / frequency[term]) for term in found), entry[0]

    hits = [phrases.hits_header(len(matches))]
    for _, line in heapq.nlargest(_MOST_HITS, enumerate(matches), key=score):
        text, number, found = matches[line]
        hits.append(phrases.hit(text.ref, text.author, number, _around(line, min(found, key=frequency.__getitem__))))
    return "\n".join(hits)


def _around(line: str, term: str) -> str:
    start = boundary(line, max(0, line.lower().find(term) - _WIDTH // 3)) if len(line) > _WIDTH else 0
    end = boundary(line, start + _WIDTH)
    shown = " ".join(without_colour(line[start:end]).splitlines())
    return "…" * bool(start) + shown + "…" * (end < len(line))
