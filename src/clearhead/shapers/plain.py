"""Anything else: the head, the tail, what the question names, and each kind of line and section in between."""

from __future__ import annotations

import itertools
import re
from collections import Counter

from clearhead import prompts
from clearhead.shapers.excerpt import LONGEST_TOKEN, Excerpt, PieceExcerpt, around, plain_lines
from clearhead.shapers.output import Output, relevant
from clearhead.shapers.rare_lines import RareLines, rare_lines
from clearhead.text import boundary, tokens

# A longer text is not cut into pieces: that alone would take a tenth of a second.
_MOST_IN_PIECES = 1_000_000
_FIGURES = re.compile(r"\d+")
# Lines follow formulas if half of them open or end like the first share of all, or if the second share have the
# same word in the same place. In English prose, no word has more than a tenth.
_SHARED_END, _SHARED_COLUMN = 0.04, 0.25


def plain(output: Output) -> str:
    """Shape any text that no other shaper knows."""
    if has_long_lines(output):
        return in_pieces(output)
    is_coloured = "\x1b" in output.text
    excerpt = Excerpt(output, plain_lines(output) if is_coloured else None, width=1200)
    if is_coloured:
        excerpt.note(output.source.omitted(prompts.TIDIED))
    excerpt.keep_edges()
    rare = RareLines(excerpt, excerpt.lines) if is_formulaic(output.sample) else None
    excerpt.keep_ends(0.1 if rare else 0.3)
    named = relevant(output, excerpt.lines)
    if rare:
        excerpt.keep_each(map(rare.sections.placed, named), 0.35)
        rare.keep_rare(0.95)
        rare.keep_others(0.9)
    excerpt.keep_each((around(number, 1, 1) for number in named), 0.8 if rare else 0.65)
    excerpt.keep_ends()
    return excerpt.render()


def is_formulaic(sample: list[str]) -> bool:
    """Whether a program wrote these lines from a few formulas, as opposed to prose or code."""
    rows = [words for line in sample if (words := _FIGURES.sub("", line).split() or [""])]
    openings, endings = Counter(row[0] for row in rows), Counter(row[-1] for row in rows)
    least = max(3, _SHARED_END * len(rows))
    usual = sum(len(row) < 3 or openings[row[0]] >= least or endings[row[-1]] >= least for row in rows)
    columns = Counter(itertools.chain.from_iterable(enumerate(row[:12]) for row in rows))
    return 2 * usual > len(rows) or max(columns.values(), default=0) > _SHARED_COLUMN * len(rows)


def has_long_lines(output: Output) -> bool:
    """Whether most of the text is in lines too long to be shown whole."""
    return 2 * sum(length for length in map(len, output.lines) if length > output.cap) > len(output.text)


def in_pieces(output: Output) -> str:
    """Shape a text without useful lines into exact stretches of it, with markers that count characters."""
    if len(output.text) > _MOST_IN_PIECES:
        return head_and_tail(output)
    excerpt = PieceExcerpt(output)
    pieces = [piece.replace("\n", " ") for piece in excerpt.lines]
    excerpt.keep_edges(1)
    excerpt.keep_each((around(number, 1, 1) for number in relevant(output, pieces)), 0.6)
    if is_formulaic(pieces[:: len(pieces) // 300 | 1]):
        excerpt.keep_any(
            rare_lines([piece.replace('":', '": ').replace(',"', ' "') for piece in pieces], output.cap), 0.8
        )
    excerpt.keep_ends()
    return excerpt.render() if 0 in excerpt else head_and_tail(output)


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
