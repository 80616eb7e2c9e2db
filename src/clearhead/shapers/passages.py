"""Divide a file into passages that nest: functions, sections, paragraphs, records and blocks, in any language.

Each line has a rank, which says how strong a break lies before it. A passage runs from one break to the next that is
at least as strong.
"""

from __future__ import annotations

import bisect
import itertools
import re
from collections.abc import Iterator, Sequence

from clearhead.toolcalls.views import GUTTER

_CONTINUES = re.compile(
    r"[])}]|\{\s*$|</|(?:end|fi|done|esac|else|elif|except|finally|catch)\b(?! *[:=] *\S)|[=~-]{4,}\s*$"
)
_LEADS_IN = ("@", "#", "//", "/*", "*", "--", ";", "<!--")
_HEADING = re.compile(r"(#{1,6}) |\[\[?[\w\"' .:/@*-]{1,200}\]\]?\s*$|---\s*$")
_FENCES = ("```", '"""', "'''")
# The ranks within one indentation. Those below the first are for headings, by their level.
_AFTER_BLANK, _NEXT_LINE, _RANKS = 7, 8, 10
_QUOTED, _NO_BREAK = 100_000, 1_000_000
# In lines. Most files are one stretch.
_STRETCH = 5000


def unnumbered(lines: Sequence[str]) -> list[str] | None:
    """The lines without a tool's line numbers, or None if they have none."""
    middle = [GUTTER.match(line) for line in lines[len(lines) // 2 :][:6]]
    numbers = [int(gutter[1]) for gutter in middle if gutter]
    if sum(b == a + 1 for a, b in itertools.pairwise(numbers)) < 3:
        return None
    return [line[gutter.end() :] if (gutter := GUTTER.match(line)) else line for line in lines]


class Passages:
    def __init__(self, lines: Sequence[str]) -> None:
        self._lines, self._ranks = lines, _Ranks(lines)
        self._known_breaks: dict[tuple[int, int], list[int]] = {}

    def around(self, number: int, size: int) -> range:
        """The largest passage that holds a line and has at most `size` characters, or else the line alone."""
        return [range(number, number + 1), *self._nested(number, size)][-1]

    def block(self, number: int, size: int) -> range | None:
        """The smallest whole function, section or record that holds a line, if it has at most `size` characters."""
        for passage in self._nested(number, size):
            title = self.title(passage.start)
            if self.opens(title) and (passage.stop == len(self._lines) or not self._is_under(passage.stop, title)):
                return passage
        return None

    def openers(self, number: int) -> list[int]:
        """The lines that open the blocks that a line is in, or the heading of its section."""
        found, depth = [], _indent(self._lines[number])
        while self._ranks[number] >= _AFTER_BLANK:
            breaks = self._breaks(number - number % _STRETCH, max(depth * _RANKS, _AFTER_BLANK))
            if not (place := bisect.bisect_left(breaks, number)):
                break
            found.append(self.title(number := breaks[place - 1]))
            if not (depth := self._ranks[number] // _RANKS):
                break
        return found

    def title(self, start: int) -> int:
        """A passage's first line after its comments and decorators."""
        number = start
        while self._ranks[start] >= _AFTER_BLANK and self._lines[number].lstrip().startswith(_LEADS_IN):
            if number + 1 == len(self._lines) or self._ranks[number + 1] < _NO_BREAK:
                break
            number += 1
        return number

    def titles(self, lines: int) -> list[int]:
        """Among the first so many lines, the headings and the openers of the two outer levels, outermost first."""
        starts = [n for n in range(min(lines, len(self._lines))) if self._ranks[n] < _QUOTED]
        levels = sorted({self._ranks[n] // _RANKS for n in starts})[:2]
        outer = (n for n in starts if self._ranks[n] // _RANKS in levels)
        # Inside a block, only a line that follows a blank one is likely to open a method, and not a loop.
        likely = [n for n in outer if self._ranks[n] < _RANKS or self._ranks[n] % _RANKS == _AFTER_BLANK]
        headings = [n for n in starts if self._ranks[n] < _AFTER_BLANK]
        likely = headings if len(headings) > 3 else likely
        return list(filter(self.opens, map(self.title, sorted(likely, key=self._ranks.__getitem__))))

    def opens(self, number: int) -> bool:
        """Whether a line is a heading, or has lines indented under it."""
        following = next((line for line in self._lines[number + 1 : number + 3] if line.strip(" \t\r")), "")
        is_deeper = _indent(following) > _indent(self._lines[number]) or following.strip() == "{"
        return self._ranks[number] < _AFTER_BLANK or (is_deeper and bool(self._lines[number].strip()))

    def _breaks(self, start: int, rank: int) -> list[int]:
        """The lines of a stretch, and of the one before, with a stronger break before them than a rank."""
        if (start, rank) not in self._known_breaks:
            lines = range(max(start - _STRETCH, 0), min(start + _STRETCH, len(self._lines)))
            self._known_breaks[start, rank] = [number for number in lines if self._ranks[number] < rank]
        return self._known_breaks[start, rank]

    def _is_under(self, number: int, title: int) -> bool:
        if self._ranks[title] < _AFTER_BLANK:
            return self._ranks[number] > self._ranks[title]
        return _indent(self._lines[number]) > _indent(self._lines[title])

    def _nested(self, number: int, size: int) -> Iterator[range]:
        """The passages that hold a line, from the inside out, up to a size."""
        lines, ranks = self._lines, self._ranks
        start, stop, rank = number, number + 1, _NO_BREAK - 1
        size -= len(lines[number])
        while True:
            while start > 0 and ranks[start] > rank and size >= 0:
                start -= 1
                size -= len(lines[start]) + 1
            while stop < len(lines) and ranks[stop] > rank and size >= 0:
                size -= len(lines[stop]) + 1
                stop += 1
            if size < 0:
                return
            yield range(start, stop)
            if not (bounds := [ranks[edge] for edge in (start, stop) if 0 < edge < len(lines)]):
                return
            rank = max(bounds) - 1


class _Ranks(dict[int, int]):
    """Each line's rank, worked out a stretch at a time, since little of a huge file is ever looked at."""

    def __init__(self, lines: Sequence[str]) -> None:
        self._lines = lines

    def __missing__(self, number: int) -> int:
        start = number - number % _STRETCH
        self.update(enumerate(_ranks(self._lines[start : start + _STRETCH]), start))
        return self[number]


def _ranks(lines: Sequence[str]) -> Iterator[int]:
    previous, fence = "", ""
    # In most languages `#` opens a comment. In Markdown it has levels, or stands apart from its text.
    hashed = [number for number, line in enumerate(lines[:-1]) if line.startswith(("# ", "## ", "### "))]
    titled = sum(lines[number][1] == "#" or not lines[number + 1].strip() for number in hashed)
    heading_starts = "#[-" if 2 * titled > len(hashed) else "[-"
    for line in lines:
        text = line.strip()
        if not text or _CONTINUES.match(text):
            # A brace on a line of its own opens a record after a comma or a bracket, and else a function's body.
            is_record = text == "{" and (not previous or previous.endswith((",", "[")))
            rank = _indent(line) * _RANKS + _NEXT_LINE if is_record else _NO_BREAK
        elif not fence and line[0] in heading_starts and (heading := _HEADING.match(line)):
            rank = len(heading[1] or "")
        elif previous.startswith(_LEADS_IN) and not previous.startswith(("* ", "---")) and not fence:
            rank = _NO_BREAK
        else:
            rank = _indent(line) * _RANKS + (_NEXT_LINE if previous else _AFTER_BLANK)
        yield rank + _QUOTED if fence and rank < _NO_BREAK else rank
        if "`" in text or '""' in text or "''" in text:
            # A docstring under a signature opens a block, even if a read began inside one and took its end for a start.
            fence = _fence_after(text, "" if previous.endswith("):") and text.startswith(_FENCES) else fence)
        previous = text


def _fence_after(text: str, fence: str) -> str:
    """The mark of the quoted block that is open after a line, if any. A mark in quotes of its own opens none."""
    for mark in _FENCES:
        if fence in ("", mark) and (text.count(mark) - text.count(f"'{mark}'") - text.count(f'"{mark}"')) % 2:
            fence = "" if fence else mark
    return fence


def _indent(line: str) -> int:
    """An item of a YAML list may stand at the margin of its key, and still belongs under it."""
    text = line.lstrip()
    return min(len(line) - len(text) + text.startswith("- "), 1000) if text else 0
