"""Show each kind of line and each section that an output has, rare ones first, under their headings."""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from clearhead import prompts
from clearhead.shapers import outliers
from clearhead.shapers.excerpt import Excerpt
from clearhead.shapers.kinds import BARELY_RARE, MOST_COMPARED, ORDINARY, Group, kinds, rare_first
from clearhead.shapers.sections import Sections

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
        """The rare lines. A reader who sees some of a rare kind is told if there are more."""
        excerpt = self._excerpt
        excerpt.keep_each(
            map(self.sections.placed, self._first), min(share, _MOTLEY_SHARE) if self._is_motley else share
        )
        rare = sorted((kind for kind in self._kinds if kind.rarity < BARELY_RARE), key=lambda kind: kind.rarity)
        for kind in rare[:_MOST_FLAGGED]:
            excerpt.flag_if_partial(kind.members, prompts.MORE_LIKE_THIS)

    def keep_others(self, share: float) -> None:
        """One line of each ordinary kind, and more of the rare ones."""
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
            groups += [Group([heading], _SECTION, depth)] if heading in outer else []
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
