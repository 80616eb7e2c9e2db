"""Choose lines of a text within a cap, and mark every gap. Shapers only say which lines matter most."""

from __future__ import annotations

import itertools
import re
from collections.abc import Container, Iterable, Sequence

from clearhead.shapers.output import Output
from clearhead.text import boundary, tokens, without_colour

LONGEST_TOKEN = 16
"""In characters. Longer ones are too rare to matter."""
_BRIDGE = 3
# A long line is cut after a record if it has any, or else after a sentence, a clause, a word, or anywhere.
_PIECE = re.compile(
    r"""[^\n]{0,400}+\n
    | .{20,400}?(?:\},\s?(?=\{|"[^"]{1,80}":\s?\{)|</\w{1,12}>(?=<\w))
    | .{40,400}?(?:[.!?;][ ]|[\u3002;]) | .{40,200}[,\ ] | .{1,200}""",
    re.S | re.X,
)


class Excerpt:
    """The lines of an output that a shaper has kept so far. `render` writes them, with a marker in each gap."""

    def __init__(self, output: Output, lines: Sequence[str] | None = None, width: int | None = 400) -> None:
        """Start with no line kept.

        `lines` may be tidied copies of the output's own. One longer than `width` characters is clipped.

        Without a width, every line is shown exactly or not at all.
        """
        self.lines = output.lines if lines is None else lines
        self.suffixes: dict[int, str] = {}
        self._source, self.cap = output.source, output.cap
        self._width = width and min(width, output.cap)
        self._kept: set[int] = set()
        self._partial: dict[int, Sequence[int]] = {}
        self._notes: list[str] = []
        self._costs: dict[int, int] = {}
        self._marker = tokens.count(self._gap(len(self.lines) // 3, len(self.lines))) + 1
        self._used = self._marker

    def __contains__(self, number: int) -> bool:
        return number in self._kept

    @property
    def used(self) -> float:
        """The share of the cap that is in use."""
        return self._used / self.cap

    def note(self, text: str, share: float = 0.25) -> None:
        """Add a line of ours at the end, unless it would take too much of the cap."""
        cost = tokens.count(text) + 1
        if cost <= share * self.cap and self._used + cost <= self.cap:
            self._notes.append(text)
            self._used += cost

    def flag_if_partial(self, numbers: Sequence[int], suffix: str) -> None:
        """If several of these lines are kept but not all, add a suffix to the last. It goes if the rest are kept."""
        kept, cost = self._kept.intersection(numbers), tokens.count(suffix)
        if 1 < len(kept) < len(numbers) and max(kept) not in self.suffixes and self._used + cost <= self.cap:
            self.suffixes[max(kept)], self._partial[max(kept)] = suffix, numbers
            self._used += cost

    def keep(self, numbers: Iterable[int], share: float = 1) -> bool:
        """Keep all these lines or none, so that no more than a share of the cap is in use afterwards."""
        limit, used = share * self.cap, self._used
        wanted, added = dict.fromkeys(numbers), []
        for number in wanted:
            for line in self._with_bridges(number, wanted):
                used += self._cost(line) + self._marker * (1 - self._is_edge(line - 1) - self._is_edge(line + 1))
                self._kept.add(line)
                added.append(line)
            if used > limit + self._marker:
                break
        if added and used > limit:
            self._kept.difference_update(added)
            return False
        self._used = used
        return True

    def keep_while(self, numbers: Iterable[int], share: float = 1) -> None:
        """Keep lines in this order, up to the first that does not fit."""
        all(self.keep([number], share) for number in numbers)

    def keep_each(self, groups: Iterable[Iterable[int]], share: float = 1, patience: int = 20) -> None:
        """Keep each group that fits whole."""
        for group in groups:
            patience -= not self.keep(group, share)
            if not patience:
                return

    def keep_any(self, numbers: Iterable[int], share: float = 1) -> None:
        """Keep each of these lines that fits."""
        self.keep_each(([number] for number in numbers), share)

    def keep_ends(self, share: float = 1, head: float = 0.5) -> None:
        """Split what is left of a share between the start and the end."""
        self.keep_while(range(len(self.lines)), self.used + (share - self.used) * head)
        self.keep_while(reversed(range(len(self.lines))), share)

    def keep_edges(self, lines: int = 2) -> None:
        """Keep the first and last lines, where a harness puts the exit code."""
        self.keep_while(range(min(lines, len(self.lines))), 0.2)
        self.keep_while(itertools.islice(reversed(range(len(self.lines))), lines), 0.3)

    def render(self) -> str:
        """Return the kept lines in order, with a marker in each gap and the notes at the end."""
        for number, numbers in self._partial.items():
            if self._kept.issuperset(numbers):
                del self.suffixes[number]
        shown, last = [], -1
        for number in [*sorted(self._kept), len(self.lines)]:
            if number > last + 1:
                shown.append(self._gap(last + 1, number))
            if number < len(self.lines):
                shown.append(self._shown(number))
            last = number
        return "\n".join(shown + self._notes)

    def _gap(self, start: int, stop: int) -> str:
        return self._source.lines(start + 1, stop)

    def _with_bridges(self, number: int, coming: Container[int]) -> list[int]:
        """The line if it is new, and those that cost less than a marker for their gap would."""
        if self._is_edge(number):
            return []
        lines = [number]
        for way in (-1, 1):
            if number + way in self._kept or number + way in coming:
                continue
            for end in range(number + way, number + way * (_BRIDGE + 2), way):
                if self._is_edge(end):
                    gap = range(number + way, end, way)
                    if sum(map(self._cost, gap)) <= self._marker:
                        lines += gap
                    break
        return lines

    def _is_edge(self, number: int) -> bool:
        return number in self._kept or not 0 <= number < len(self.lines)

    def _cost(self, number: int) -> int:
        if number not in self._costs:
            self._costs[number] = tokens.count(self._shown(number)[: self.cap * LONGEST_TOKEN] + "\n")
        return self._costs[number]

    def _shown(self, number: int) -> str:
        line = self.lines[number]
        if self._width and len(line) > self._width * 1.25:
            cut = boundary(line, self._width)
            line = f"{line[:cut]} {self._source.characters(len(line) - cut, lines=str(number + 1))}"
        return line + self.suffixes.get(number, "") if self._width else line


class PieceExcerpt(Excerpt):
    """An excerpt of a text whose lines are too long to choose from. Its `lines` are short pieces of them."""

    def __init__(self, output: Output) -> None:
        pieces = _PIECE.findall(output.text)
        self._offsets = [0, *itertools.accumulate(map(len, pieces))]
        self._text = output.text
        super().__init__(output, pieces, width=None)

    def render(self) -> str:
        shown = []
        for is_kept, run in itertools.groupby(range(len(self.lines)), self._kept.__contains__):
            numbers = list(run)
            start, stop = numbers[0], numbers[-1] + 1
            shown.append(self._text[self._at(start) : self._at(stop)] if is_kept else self._gap(start, stop))
        return "\n".join(shown + self._notes)

    def _gap(self, start: int, stop: int) -> str:
        return self._source.characters(self._at(stop) - self._at(start), offset=self._at(start))

    def _at(self, number: int) -> int:
        return boundary(self._text, self._offsets[number])


def plain_lines(output: Output) -> list[str]:
    """An output's lines without colour codes and Windows' carriage returns."""
    text = without_colour(output.text).replace("\r\n", "\n")
    return output.lines if len(text) == len(output.text) else text.split("\n")[: len(output.lines)]


def around(number: int, before: int, after: int) -> range:
    """Return the numbers of a line and its neighbours."""
    return range(number - before, number + after + 1)


def in_turns(groups: Iterable[Sequence[int]]) -> Iterable[list[int]]:
    """The first line of every group, then the second of every group, and so on."""
    waiting, depth = [group for group in groups if group], 0
    while waiting:
        yield from ([group[depth]] for group in waiting)
        depth += 1
        waiting = [group for group in waiting if len(group) > depth]
