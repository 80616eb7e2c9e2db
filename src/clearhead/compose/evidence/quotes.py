"""The lines chosen so far, within an allowance, and their text: each stands under its source."""

from __future__ import annotations

import itertools
from collections import defaultdict
from typing import NamedTuple

from clearhead import phrases
from clearhead.beliefs.calls import files_of, folder_of, identity, reads_a_file
from clearhead.compose.evidence.lines import is_file
from clearhead.compose.evidence.readings import Reading
from clearhead.compose.evidence.recollection import origin, safe, title
from clearhead.compose.section import Section, line_cost
from clearhead.conversation import Conversation, Piece

LIKELY = "likely to be used"

_TITLE_TOKENS = 10
_SMALL_GAP = 13


class _Group(NamedTuple):
    """One result, or one string within it."""

    place: int
    number: int
    pointer: str


class Quotes:
    def __init__(self, conversation: Conversation, allowance: int) -> None:
        self.allowance = self.left = allowance
        self.covered: set[str] = set()
        self._conversation = conversation
        self._reasons: dict[str, str] = {}
        self._groups: defaultdict[_Group, dict[int, tuple[int, str]]] = defaultdict(dict)

    def guess_cost(self, reading: Reading) -> float:
        is_open = _group(reading) in self._groups
        return reading.line.size + _TITLE_TOKENS * (not is_open)

    def add(self, reading: Reading, reason: str, whole: bool = False) -> bool:
        line, group = reading.line, _group(reading)
        if reading.order in self._groups.get(group, {}):
            return True
        text = safe(self._conversation, reading.piece, line.whole if whole else line.text)
        cost = line_cost(phrases.quote(text, line.number)) + (
            0 if group in self._groups else line_cost(self._title(group))
        )
        if cost > self.left:
            return False
        self.left -= cost
        self._groups[group][reading.order] = line.number, text
        self.covered |= line.names
        self._reasons.setdefault(self._conversation.label(reading.piece), reason)
        return True

    def close_gaps(self, readings: list[Reading]) -> None:
        """Code with its `else:` or a short comment left out reads as other code."""
        for group, members in itertools.groupby(readings, _group):
            lines = {reading.order: reading for reading in members}
            if group in self._groups and is_file(self._conversation, self._piece(group)):
                for above, below in itertools.pairwise(sorted(self._groups[group])):
                    gap = [lines[order] for order in range(above + 1, below) if order in lines]
                    is_small = len(gap) == below - above - 1 and sum(each.line.size for each in gap) <= _SMALL_GAP
                    for reading in gap if is_small else ():
                        self.add(reading, LIKELY)

    def section(self) -> Section:
        """The outputs of one origin, such as the reads of a file, stand together. The last one read comes last."""
        origins = {group: self._origin(group) for group in sorted(self._groups)}
        last = {name: group for group, name in origins.items()}
        text, places, before = [], set(), ""
        for group in sorted(origins, key=lambda group: last[origins[group]]):
            lines, name = self._groups[group], origins[group]
            text.append(self._title(group, phrases.SAME_ORIGIN if name == before else ""))
            before = name
            numbers = {number for number, _ in lines.values()}
            for _, (number, line) in sorted(lines.items()):
                text.append(phrases.quote(line, None if number - 1 in numbers else number))
            call = self._conversation.call_of(self._piece(group))
            places |= {group.place, call.place if call else group.place}
        return Section("\n".join(text), places, reasons=self._reasons)

    def _origin(self, group: _Group) -> str:
        """Two scripts are not the same for having the same first line."""
        conversation, piece = self._conversation, self._piece(group)
        call, name = conversation.call_of(piece), origin(conversation, piece)
        if call is None:
            return conversation.label(piece)
        is_read = reads_a_file(call.part) and any(name.endswith(file) for file in files_of(call.part))
        return folder_of(call.part) + name if is_read else identity(call.part)

    def _piece(self, group: _Group) -> Piece:
        return Piece(group.place, group.number, self._conversation.messages[group.place].parts[group.number])

    def _title(self, group: _Group, name: str = "") -> str:
        return title(self._conversation, self._piece(group), group.pointer, name)


def _group(reading: Reading) -> _Group:
    return _Group(reading.piece.place, reading.piece.number, reading.line.pointer)
