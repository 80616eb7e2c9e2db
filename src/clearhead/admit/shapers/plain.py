"""Anything else: the head, the tail, and what the question names in between."""

from __future__ import annotations

from clearhead import tokens
from clearhead.admit.shapers.excerpt import Excerpt, around
from clearhead.admit.shapers.output import Output
from clearhead.admit.shapers.relevance import relevant
from clearhead.text import boundary

LONGEST_TOKEN = 16


def plain(output: Output) -> str:
    if len(output.lines) < 8 or len(output.text) > output.cap * len(output.lines):
        return head_and_tail(output)
    excerpt = Excerpt(output, width=1200)
    excerpt.keep_ends(0.3)
    excerpt.keep_each((around(number, 1, 1) for number in relevant(output, output.lines)), 0.65)
    excerpt.keep_ends()
    return excerpt.render()


def head_and_tail(output: Output) -> str:
    """Cut by characters, for text without useful lines. Below the size of a marker, it is the marker alone."""
    text = output.text
    keep = min(len(text) // 2, output.cap * LONGEST_TOKEN)
    while True:
        head, tail = boundary(text, keep), boundary(text, len(text) - keep)
        if keep < LONGEST_TOKEN:
            return output.source.characters(len(text))
        shaped = f"{text[:head]}\n{output.source.characters(tail - head, offset=head)}\n{text[tail:]}"
        size = tokens.count(shaped)
        if size <= output.cap:
            return shaped
        keep = int(keep * 0.97 * max(output.cap, 0) / size)
