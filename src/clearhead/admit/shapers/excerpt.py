"""Choose lines of a text within a cap, and mark every gap. Shapers only say which lines matter most."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from clearhead import tokens
from clearhead.admit.shapers.output import Output
from clearhead.text import boundary

_BRIDGE = 3


class Excerpt:
    def __init__(self, output: Output, lines: Sequence[str] | None = None, width: int = 400) -> None:
        """`lines` may be tidied copies of the output's own. One longer than `width` characters is clipped."""
        self.lines = output.lines if lines is None else lines
        self.suffixes: dict[int, str] = {}
        self._source, self._cap = output.source, output.cap
        self._width = min(width, output.cap)
        self._kept: set[int] = set()
        self._notes: list[str] = []
        self._costs: dict[int, int] = {}
        self._marker = tokens.count(self._source.lines(len(self.lines), 2 * len(self.lines))) + 1
        self._used = self._marker

    def note(self, text: str, share: float = 0.25) -> None:
        """Add a line of ours at the end, unless it would take too much of the cap."""
        cost = tokens.count(text) + 1
        if cost <= share * self._cap and self._used + cost <= self._cap:
            self._notes.append(text)
            self._used += cost

    def keep(self, numbers: Iterable[int], share: float = 1) -> bool:
        """Keep all these lines or none, so that no more than a share of the cap is in use afterwards."""
        limit, used = share * self._cap, self._used
        added: list[int] = []
        for number in numbers:
            for line in self._with_bridges(number):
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
        used = self._used / self._cap
        self.keep_while(range(len(self.lines)), used + (share - used) * head)
        self.keep_while(reversed(range(len(self.lines))), share)

    def keep_edges(self, lines: int = 2) -> None:
        """The outermost lines are where a harness puts the exit code."""
        self.keep_while(range(min(lines, len(self.lines))), 0.2)
        self.keep_while(itertools.islice(reversed(range(len(self.lines))), lines), 0.3)

    def render(self) -> str:
        shown, last = [], -1
        for number in [*sorted(self._kept), len(self.lines)]:
            if number > last + 1:
                shown.append(self._source.lines(last + 2, number))
            if number < len(self.lines):
                shown.append(self._shown(number))
            last = number
        return "\n".join(shown + self._notes)

    def _with_bridges(self, number: int) -> list[int]:
        """The line if it is new, and those that cost less than a marker for their gap would."""
        if self._is_edge(number):
            return []
        lines = [number]
        for way in (-1, 1):
            near = range(number + way, number + way * (_BRIDGE + 2), way)
            gap = list(itertools.takewhile(lambda line: not self._is_edge(line), near))
            if len(gap) <= _BRIDGE and sum(map(self._cost, gap)) <= self._marker:
                lines += gap
        return lines

    def _is_edge(self, number: int) -> bool:
        return number in self._kept or not 0 <= number < len(self.lines)

    def _cost(self, number: int) -> int:
        if number not in self._costs:
            self._costs[number] = tokens.count(self._shown(number) + "\n")
        return self._costs[number]

    def _shown(self, number: int) -> str:
        line = self.lines[number]
        if len(line) > self._width * 1.25:
            cut = boundary(line, self._width)
            line = f"{line[:cut]} {self._source.characters(len(line) - cut, lines=str(number + 1))}"
        return line + self.suffixes.get(number, "")


def around(number: int, before: int, after: int) -> range:
    return range(number - before, number + after + 1)


def in_turns(groups: Iterable[Sequence[int]]) -> Iterable[list[int]]:
    """The first line of every group, then the second of every group, and so on."""
    waiting, depth = [group for group in groups if group], 0
    while waiting:
        yield from ([group[depth]] for group in waiting)
        depth += 1
        waiting = [group for group in waiting if len(group) > depth]
