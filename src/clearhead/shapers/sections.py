"""Which heading each line of an output stands under, told from indentation, blank lines and punctuation."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from clearhead.lazy import lazy

# The signs of a plan or a diff stand in the margin, and are as good as spaces.
_MARGIN = re.compile(r"[ \t]*(?:[-+~!<=>/*│├└─]{1,3}[ \t]+){0,8}")
_MARGIN_STARTS = frozenset(" \t-+~!<=>/*│├└─")
_TITLE = re.compile(r"(?:#{1,6}|={2,}>?|-{2,}>?|\*{2,}|>{2,}|[─━═]{2,}) ?[^\W_]|-?\[[^\[\]]{1,80}\][-+]*$")
_TITLE_STARTS = frozenset("#=-*>─━═[")
_RULES = ("***", "===", "---", "───", "━━━", "═══")
_LIST_ITEM = re.compile(r"- [\w.-]{1,60}:(?: |$)")
# A title outranks every indentation. The opener of a paragraph or of a list item outranks only its own.
_TITLE_LEVEL, _HALF_STEP = -1.0, 0.5
# The nearest headings and the outermost say where a line is. Those between cost more than they tell.
_NEAREST = 3
# A record says what it is called within this many lines.
_NAMING_LINES = 12


class Sections:
    def __init__(self, lines: Sequence[str]) -> None:
        self._lines = lines
        self.parents = [-1] * len(lines)
        self.depths = [0] * len(lines)
        levels = [_level(line) for line in lines]
        above: list[tuple[float, int, bool]] = []  # level, line, and whether a blank line ends it
        for number, (level, following) in enumerate(zip(levels, [*levels[1:], None], strict=False)):
            if level is None:
                while above and any(is_brief for _, _, is_brief in above[-_NEAREST - 2 :]):
                    above.pop()
                continue
            line, is_brief = lines[number], False
            if following is not None and level == 0 and _is_rule(lines[number + 1]):
                level = _TITLE_LEVEL
            elif following == level and (line.endswith((":", "\uff1a")) or (number and levels[number - 1] is None)):
                level, is_brief = level - _HALF_STEP, True
            while above and above[-1][0] >= level:
                above.pop()
            if above:
                self.parents[number], self.depths[number] = above[-1][1], len(above)
            above.append((level, number, is_brief))

    @lazy
    def headings(self) -> list[int]:
        return sorted(set(self.parents) - {-1})

    def outermost(self, most: int) -> list[int]:
        """The headings of as many whole levels as hold no more than so many."""
        ordered = sorted(self.headings, key=self.depths.__getitem__)
        return ordered if len(ordered) <= most else [n for n in ordered if self.depths[n] < self.depths[ordered[most]]]

    def records(self) -> list[dict[int, frozenset[str]]]:
        """The headings in sets of peers, each with the opening words of the lines right under it."""
        fields: defaultdict[int, list[str]] = defaultdict(list)
        for line, parent in zip(self._lines, self.parents, strict=True):
            if parent >= 0:
                fields[parent] += line.split(None, 1)[:1]
        peers: defaultdict[tuple[int, str], dict[int, frozenset[str]]] = defaultdict(dict)
        for heading, words in fields.items():
            line = self._lines[heading]
            peers[self.depths[heading], line if self._counts[line] > 1 else ""][heading] = frozenset(words)
        return list(peers.values())

    def placed(self, number: int) -> list[int]:
        """A line with its headings. A heading that many records share comes with the line that names this record."""
        if number >= len(self._lines):
            return [number]
        chain = [number]
        while self.parents[chain[-1]] >= 0:
            chain.append(self.parents[chain[-1]])
        if all(self._counts[self._lines[line]] > 1 for line in chain[:-1] or chain):
            shared = [line for line in chain if self._counts[self._lines[line]] > 1][-1:]
            body = [line for start in shared for line in self.body(start, _NAMING_LINES)]
            names = [line for line in body if self._counts[self._lines[line]] == 1 and line != number]
            return [*names[:2], *chain[: _NEAREST + 1], *chain[-1:]]
        return [*chain[: _NEAREST + 1], *chain[-1:]]

    def body(self, heading: int, most: int) -> list[int]:
        """The first lines with text under a heading."""
        found: list[int] = []
        for number in range(heading + 1, min(heading + 1 + 2 * most, len(self._lines))):
            if self._lines[number].strip():
                if self.parents[number] < heading or len(found) == most:
                    break
                found.append(number)
        return found

    @lazy
    def _counts(self) -> Counter[str]:
        return Counter(self._lines)


def _level(line: str) -> float | None:
    """How far in a line's text begins, or None for a blank one."""
    if not line or line.isspace():
        return None
    if line[0] in _TITLE_STARTS and _TITLE.match(line):
        return _TITLE_LEVEL
    if line[0] not in _MARGIN_STARTS:
        return _TITLE_LEVEL if line.endswith(_RULES) else 0
    if _is_rule(line):
        return 0
    width = _MARGIN.match(line).end()  # type: ignore[union-attr]
    if line[width : width + 1].isdigit():  # figures are aligned on their right
        return min(width, 1)
    return width - _HALF_STEP if width > 1 and _LIST_ITEM.match(line, width - 2) else width


def _is_rule(line: str) -> bool:
    return line.startswith(_RULES) and not line.strip("*=-─━═+ ")
