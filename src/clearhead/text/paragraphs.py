"""Cut a text into pieces of a size to quote, at blank lines, and else between sentences."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from clearhead.lazy import lazy
from clearhead.text import boundary
from clearhead.text.sentences import Span, spans
from clearhead.text.terms import folded, terms

LONGEST = 800

_JOINERS = b"_./'-"
_PARAGRAPH = re.compile(r"^[^\S\n]*+\S.*(?:\n[^\S\n]*+\S.*)*+", re.M)


@dataclass(frozen=True)
class Paragraph:
    pointer: str
    """The way to its string within a JSON result, or to a page's text."""
    line: int
    """As recall counts it; 0 where recall cannot find it by number."""
    text: str

    @lazy
    def letters(self) -> str:
        """The text so that each of its terms is a substring. This is far cheaper than finding them."""
        return folded(self.text).replace("\u2019", "").encode(errors="replace").translate(None, _JOINERS).decode()

    @lazy
    def terms(self) -> list[str]:
        return terms(self.text)

    @lazy
    def counts(self) -> Counter[str]:
        return Counter(self.terms)


def paragraphs(text: str, by_lines: bool = False) -> Iterator[Span]:
    """`by_lines` cuts a long one between its lines, which suits an output and saves looking for sentences."""
    for match in _PARAGRAPH.finditer(text):
        for start, end in _runs_of_lines(text, *match.span()) if by_lines else [match.span()]:
            if end - start <= LONGEST:
                yield start, end
            else:
                yield from ((start + first, start + last) for first, last in joined(_sentences(text[start:end])))


def joined(pieces: Iterator[Span]) -> list[Span]:
    """Neighbours together, as far as they stay short enough."""
    runs: list[Span] = []
    for start, end in pieces:
        if runs and end - runs[-1][0] <= LONGEST:
            start = runs.pop()[0]
        runs.append((start, end))
    return runs


def _runs_of_lines(text: str, start: int, end: int) -> Iterator[Span]:
    """A run is too long only if it is one line. Wrapped prose is cut after a full stop, if a line ends in one."""
    while end - start > LONGEST:
        cut = text.rfind(".\n", start + LONGEST // 2, start + LONGEST) + 1 or text.rfind("\n", start, start + LONGEST)
        if cut < 0 and (cut := text.find("\n", start, end)) < 0:
            break
        yield start, cut
        start = cut + 1
    yield start, end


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
