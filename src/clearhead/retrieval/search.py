"""Find lines in a conversation's own texts."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from clearhead import prompts
from clearhead.prompts import fence, retrieval
from clearhead.prompts.retrieval import untrusted
from clearhead.retrieval.refs import NoSuchText, Text
from clearhead.text import boundary, clipped, lines_of, scoring, tokens, without_colour
from clearhead.text.terms import folded, query_terms

_MOST_TERMS = 20
_MOST_HITS = 200
_WIDTH = 300
_LONGEST_QUERY = 200


class Hits(NamedTuple):
    total: int
    best: list[tuple[Text, int, str]]
    """Each with its line's number, and the part of the line around the match."""


def search(texts: Iterable[Text], query: str) -> Hits:
    """The lines with the whole query, or else those with its rarer words. Among equals, the newest come first."""
    phrase = folded(query).strip()
    terms = list(dict.fromkeys([phrase, *query_terms(query)]))[:_MOST_TERMS]
    matches: dict[str, tuple[Text, int, list[str]]] = {}
    for text in texts:
        lowered = folded(text.text)
        if present := [term for term in terms if term in lowered]:
            for number, (line, plain) in enumerate(zip(lines_of(text.text), lowered.split("\n"), strict=False), 1):
                if found := [term for term in present if term in plain]:
                    matches.pop(line, None)
                    matches[line] = text, number, found
    matches = {line: match for line, match in matches.items() if phrase in match[2]} or matches
    frequency = Counter(term for _, _, found in matches.values() for term in found)

    def score(entry: tuple[int, str]) -> tuple[float, int]:
        found = matches[entry[1]][2]
        return sum(scoring.idf(frequency[term], len(matches)) for term in found), entry[0]

    best = []
    for _, line in heapq.nlargest(_MOST_HITS, enumerate(matches), key=score):
        text, number, found = matches[line]
        shown = around(line, folded(line).find(min(found, key=frequency.__getitem__)), _WIDTH)
        best.append((text, number, " ".join(without_colour(shown).splitlines())))
    return Hits(len(matches), best)


def hits_page(hits: Hits, ref: str, query: str, offset: int, cap: int) -> tuple[str, list[str]]:
    """Whole hits from number `offset` on, so that no page begins within untrusted text; and their refs."""
    if offset and offset >= len(hits.best):
        raise NoSuchText(retrieval.past_the_hits(len(hits.best)))

    def rest(start: int) -> str:
        left = prompts.counted(len(hits.best) - start, "line")
        return prompts.page_rest(prompts.RecallAddress(ref, True), left, query=query[:_LONGEST_QUERY], offset=start)

    page, refs = [prompts.hits_header(hits.total)], list[str]()
    left = cap - tokens.count(f"{page[0]}\n{rest(_MOST_HITS)}")
    for text, number, line in hits.best[offset:]:
        hit = prompts.hit(text.ref, text.author, number, line)
        if text.is_untrusted:
            hit = untrusted(" ".join(fence.disarmed(hit).splitlines()))
        if (left := left - tokens.count(hit) - 1) < 0 and refs:
            page.append(rest(offset + len(refs)))
            break
        page.append(hit)
        refs.append(text.ref)
    return "\n".join(page), list(dict.fromkeys(refs))


def around(line: str, at: int, width: int) -> str:
    """Of a long line, the stretch that holds a match."""
    start = boundary(line, at - width // 3) if len(line) > width else 0
    return "…" * bool(start) + clipped(line[start:], width)
