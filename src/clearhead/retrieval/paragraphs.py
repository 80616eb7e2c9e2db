"""Cut a text into pieces of a size to quote, at blank lines, and else between sentences."""

from __future__ import annotations

import re
from collections.abc import Iterator

from clearhead.language.sentences import Span, spans
from clearhead.text import boundary

LONGEST = 800

_PARAGRAPH = re.compile(r"^[^\S\n]*+\S.*(?:\n[^\S\n]*+\S.*)*+", re.M)


def paragraphs(text: str) -> Iterator[Span]:
    for match in _PARAGRAPH.finditer(text):
        if len(match[0]) <= LONGEST:
            yield match.span()
        else:
            yield from ((match.start() + start, match.start() + end) for start, end in joined(_sentences(match[0])))


def joined(pieces: Iterator[Span]) -> list[Span]:
    """Neighbours together, as far as they stay short enough."""
    runs: list[Span] = []
    for start, end in pieces:
        if runs and end - runs[-1][0] <= LONGEST:
            start = runs.pop()[0]
        runs.append((start, end))
    return runs


def _sentences(text: str) -> Iterator[Span]:
    """With their indentation. One that is too long is cut at a space or a comma, if it has any."""
    last = 0
    for start, end in spans(text):
        start = text.rfind("\n", last, start) + 1 or (start if last else 0)
        while end - start > LONGEST:
            gap = max(text.rfind(sign, start + LONGEST // 2, start + LONGEST) for sign in " ,") + 1
            cut = gap or max(boundary(text, start + LONGEST), start + 1)
            yield start, cut
            start = cut
        yield start, end
        last = end
