"""Show each kind of line and each section that an output has, rare ones first, under their headings."""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from clearhead import prompts
from clearhead.lazy import lazy
from clearhead.shapers import outliers
from clearhead.shapers.excerpt import Excerpt
from clearhead.shapers.kinds import BARELY_RARE, MOST_COMPARED, ORDINARY, Group, kinds, rare_first

LINE_TOKENS = 40
"""About what a line costs by itself, with the marker for the gap before it."""
# A kind with this many lines has its own usual figures. Smaller kinds are compared with each other.
_OWN_FIGURES = 30
# A kind with at most this share of all lines is rare, even if it has no common twin to stand out from.
_SMALL_KIND = 0.03
# The lines around a rare one rank as if they were this much commoner.
_BODY_DISCOUNT = 5
# Where sections are few, each heading ranks like a kind of this rarity.
_SECTION = 0.1
# Under an ordinary heading, this many lines show what the section holds.
_GLIMPSE = 2
_MOST_FLAGGED = 4
# A digit that is no part of a name or a path.
_LOOSE_FIGURE, _COMPARED_WIDTH = re.compile(r"\d(?<![\w/]\d)"), 300
# A record is incomplete only if this share of its peers have the very same fields. So many of its lines are shown.
_USUAL_FIELDS, _LONGEST_RECORD = 0.9, 10
# An output with this many times more rare kinds than there is room for follows no rule. Its exceptions get only a
# share of the cap, and leave the rest for unbroken text.
_MOTLEY_KINDS, _MOTLEY_SHARE = 3, 0.7


class RareLines:
    """Sorts an output's lines by how rare their kind is, and keeps them in an excerpt under their headings."""

    def __init__(self, excerpt: Excerpt, lines: Sequence[str]) -> None:
        lines = lines[:MOST_COMPARED]
        self._excerpt, self.sections = excerpt, Sections(lines)
        self._few = few = excerpt.cap // LINE_TOKENS
        self._at_depth = Counter(self.sections.depths[number] for number, line in enumerate(lines) if line)
        found = kinds(lines)
        self._kinds = [self._weighed(kind) for kind in found]
        groups = [*self._kinds, *map(self._deep, _outlying_figures(lines, found) + _incomplete(self.sections))]
        self._is_motley = sum(group.rarity < BARELY_RARE for group in groups) > _MOTLEY_KINDS * few
        self._first, self._then = rare_first(groups + self._bodies(), few)

    def keep_rare(self, share: float) -> None:
        """Keep the rare lines. A reader who sees some of a rare kind is told if there are more."""
        excerpt = self._excerpt
        excerpt.keep_each(
            map(self.sections.placed, self._first), min(share, _MOTLEY_SHARE) if self._is_motley else share
        )
        rare = sorted((kind for kind in self._kinds if kind.rarity < BARELY_RARE), key=lambda kind: kind.rarity)
        for kind in rare[:_MOST_FLAGGED]:
            excerpt.flag_if_partial(kind.members, prompts.MORE_LIKE_THIS)

    def keep_others(self, share: float) -> None:
        """Keep one line of each ordinary kind, and more of the rare ones."""
        self._excerpt.keep_each(map(self.sections.placed, () if self._is_motley else self._then), share)

    def _weighed(self, kind: Group) -> Group:
        share, depth = len(kind.members) / len(self.sections.depths), self.sections.depths[kind.members[0]]
        if kind.rarity >= ORDINARY and share <= _SMALL_KIND and len(kind.members) <= self._few:
            kind = kind._replace(rarity=BARELY_RARE + share)
        # Headings that are all alike are few beside their lines, but no exception, and so do not go before them.
        is_usual_heading = len(kind.members) > max(_GLIMPSE, self._at_depth[depth] / 2)
        rarity = ORDINARY if is_usual_heading and len(kind.members) > self._few else kind.rarity
        return Group(kind.members, rarity, depth + is_usual_heading)

    def _deep(self, group: Group) -> Group:
        return group._replace(depth=self.sections.depths[group.members[0]])

    def _bodies(self) -> list[Group]:
        """The lines under each rare heading and beside each rare line, or of every section if there are few."""
        sections, few = self.sections, self._few
        headings = set(sections.headings)
        rare = sorted((kind for kind in self._kinds if kind.rarity < BARELY_RARE), key=lambda kind: kind.rarity)
        lines = ((number, kind.rarity) for kind in rare if len(kind.members) <= few for number in kind.members)
        outer = sections.outermost(few)
        rarities = dict.fromkeys(outer, BARELY_RARE)
        for number, rarity in reversed(list(itertools.islice(lines, few))):
            rarities[number if number in headings else sections.parents[number]] = rarity
        groups = []
        for heading in sorted(rarities.keys() & headings):
            body = sections.body(heading, few + 1)
            rarity = min(BARELY_RARE, _BODY_DISCOUNT * rarities[heading])
            if heading in outer and len(body) <= few:
                rarity = min(rarity, len(body) / len(sections.depths))  # a short section among long ones is rare
            depth = sections.depths[heading] + (heading not in outer)
            groups.append(Group(body if len(body) <= few else body[:_GLIMPSE], rarity, depth))
            if heading in outer:
                groups.append(Group([heading], _SECTION, depth))
        return [group for group in groups if group.members]


def rare_lines(lines: Sequence[str], cap: int) -> list[int]:
    """The lines of a rare kind or with an outlying figure, in the order to show them."""
    found = kinds(lines := lines[:MOST_COMPARED])
    return rare_first(found + _outlying_figures(lines, found) + _incomplete(Sections(lines)), cap // LINE_TOKENS)[0]


def _incomplete(sections: Sections) -> list[Group]:
    """The records that lack a field which nearly all their peers have."""
    groups = []
    for peers in sections.records():
        usual, count = Counter(peers.values()).most_common(1)[0]
        lacking = [heading for heading, fields in peers.items() if not usual <= fields]
        if lacking and count >= _USUAL_FIELDS * len(peers):
            groups += [Group([n, *sections.body(n, _LONGEST_RECORD)], len(lacking) / len(peers)) for n in lacking]
    return groups


def _outlying_figures(lines: Sequence[str], found: Sequence[Group]) -> list[Group]:
    """The lines whose figures stand out among those of their kind."""
    tables: defaultdict[tuple[int, int], dict[int, list[str]]] = defaultdict(dict)
    for place, kind in enumerate(found):
        family = place if len(kind.members) >= _OWN_FIGURES else -1
        if any(_LOOSE_FIGURE.search(lines[number], 0, _COMPARED_WIDTH) for number in kind.members[:3]):
            for number in kind.members:
                row = lines[number][:_COMPARED_WIDTH].split()
                tables[family, len(row)][number] = row
    groups = outliers.in_versions(lines)
    for rows in tables.values():
        if len(numbers := list(rows)) >= outliers.FEWEST_ROWS:
            odd = outliers.in_rows(list(rows.values()), with_words=False)
            groups += [g._replace(members=[numbers[n] for n in g.members]) for g in odd if g.rarity < ORDINARY]
    return groups


# Which heading each line stands under, told from indentation, blank lines and punctuation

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
    """The tree of headings over an output's lines."""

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
