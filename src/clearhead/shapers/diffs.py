"""Diffs: every file's name, then whole hunks, a few from each file."""

from __future__ import annotations

import itertools
import re
from collections import Counter

from clearhead import prompts
from clearhead.shapers.excerpt import Excerpt
from clearhead.shapers.output import Output, relevant
from clearhead.text import without_colour

_HUNK = re.compile(r"@@ -\d+(?:,\d+)? \+\d+(?:,\d+)? @@")
_GENERATED = re.compile(r"[.-]lock\b|\.min\.|\.snap\b|\.map\b|go\.sum|/(?:dist|vendor)/")


def diff(output: Output) -> str | None:
    """Shape a unified diff."""
    if "@@ -" not in output.text or not output.mostly(lambda line: line[:1] in "+- @" or line[:5] == "diff ", 0.7):
        return None
    lines = [without_colour(line) for line in output.lines]
    titles = [number for number, line in enumerate(lines) if line.startswith("diff --git ")]
    titles = titles or [
        n for n, line in enumerate(lines) if line.startswith("+++ ") and lines[n - 1].startswith("--- ")
    ]
    if not titles:
        return None
    excerpt = Excerpt(output, lines, width=1000)
    excerpt.note(prompts.note(prompts.NARROWER_DIFF), 0.05)
    files, headers = [], []
    for title, end in itertools.pairwise([*titles, len(lines)]):
        starts = [number for number in range(title, end) if _HUNK.match(lines[number])]
        signs = [line[:1] for line in lines[starts[0] : end]] if starts else []
        removed = signs.count("-") - (end < len(lines) and lines[end].startswith("+++ "))
        excerpt.suffixes[title] = " " + prompts.note(f"+{signs.count('+')} -{removed}")
        headers.append([title, *(n for n in range(title + 1, min(title + 4, end, *starts[:1])) if _is_news(lines[n]))])
        if not _GENERATED.search(lines[title]):
            files.append([[title, *range(*hunk)] for hunk in itertools.pairwise([*starts, end])])

    hunks = [hunk for turn in itertools.zip_longest(*files) for hunk in turn if hunk]
    rank = {number: place for place, number in enumerate(relevant(output, lines)[:10])}
    hunks.sort(key=lambda hunk: min(rank.get(number, len(rank)) for number in hunk))
    excerpt.keep_edges(1)
    sorts = Counter(_sort_of(lines, header) for header in headers)
    unusual = sorted((header for header in headers if header[1:]), key=lambda header: sorts[_sort_of(lines, header)])
    excerpt.keep_each(unusual, 0.4)
    excerpt.keep_any(titles, 0.6)
    excerpt.keep_each(hunks)
    for hunk in hunks[:20]:
        excerpt.keep_while(hunk)
    excerpt.keep_ends()
    return excerpt.render()


def _is_news(line: str) -> bool:
    """Whether a line under a file's title says that it is new, deleted, renamed, binary or of another mode."""
    return not line.startswith(("index ", "--- ", "+++ ", "similarity "))


def _sort_of(lines: list[str], header: list[int]) -> str:
    return lines[header[1]].partition(" ")[0] if header[1:] else ""
