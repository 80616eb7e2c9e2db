"""What later steps have made untrue: a read or a failure whose call ran again, and the lines that an edit replaced."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from clearhead.beliefs.calls import files_of, has_failed, identity, reads_a_file
from clearhead.compose.evidence.lines import bare, horizon
from clearhead.conversation import Conversation, Piece
from clearhead.wire.message import Part

_OLD = re.compile(r"old_?(?:str|string|text)", re.I)
_NEW = re.compile(r"new_?(?:str|string|text)", re.I)
_WHOLE = ("content", "contents", "file_text")
_PATCHED = re.compile(r"^\*\*\* (Update|Delete|Add) File: (.+)", re.M)
_REFUSAL = re.compile(r"\W{0,3}(?:\w{0,20}error\b|[^\n]{0,60}\b(?:failed|not found|could not)\b)", re.I)
# A line such as `}` or `else:` stands in a file many times.
_SHORTEST_LINE = 6
_MOST_FRAGMENTS = 20
# A second read that is this much shorter is a notice, such as "file unchanged", and not the file.
_NOTICE = 0.25


class _Edit(NamedTuple):
    path: str
    old: list[str] | None
    """None for all of the file."""
    new: list[str]


@dataclass
class _File:
    """Each change, with the place of its call."""

    removed: dict[str, int] = field(default_factory=dict)
    fragments: deque[tuple[str, int]] = field(default_factory=lambda: deque(maxlen=_MOST_FRAGMENTS))
    written: tuple[frozenset[str], int] = (frozenset(), 0)

    def add(self, edit: _Edit, place: int) -> None:
        kept = frozenset(map(bare, edit.new))
        if edit.old is None:
            self.written = kept, place
            return
        gone = [line for line in map(bare, edit.old) if len(line) >= _SHORTEST_LINE and line not in kept]
        self.removed |= dict.fromkeys(gone, place)
        if len(edit.old) == 1 and gone and not any(gone[0] in line for line in kept):
            self.fragments.append((gone[0], place))

    def lost(self, line: str) -> int:
        places = (place for fragment, place in self.fragments if fragment in line)
        return max(self.removed.get(line, 0), 0 if line in self.written[0] else self.written[1], *places)


class Outdated:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._runs: dict[str, Piece] = {}
        self._files: defaultdict[str, defaultdict[str, _File]] = defaultdict(lambda: defaultdict(_File))
        for piece in conversation.pieces(horizon(conversation)):
            if piece.part.kind == "result" and (call := conversation.call_of(piece)):
                self._runs[identity(call.part)] = piece
                edits = list(_edits(call.part))
                if edits and not has_failed(piece.part) and not _REFUSAL.match(piece.part.text):
                    for edit in edits:
                        path = _normal(edit.path)
                        self._files[path.rpartition("/")[2]][path].add(edit, call.place)

    def ran_again(self, piece: Piece) -> bool:
        call = self._conversation.call_of(piece)
        last = self._runs.get(identity(call.part)) if call else None
        if not (call and last and last.place > piece.place):
            return False
        is_file = not has_failed(last.part) and len(last.part.text) >= _NOTICE * len(piece.part.text)
        return has_failed(piece.part) or (is_file and reads_a_file(call.part))

    def replaced(self, piece: Piece, lines: list[str]) -> list[bool]:
        """For each line of a result, whether a later edit took it out of the file that the result is of."""
        call = self._conversation.call_of(piece)
        paths = list(map(_normal, files_of(call.part))) if call and reads_a_file(call.part) else []
        files = [
            file
            for path in paths
            for other, file in self._files.get(path.rpartition("/")[2], {}).items()
            if len(paths) == 1 and (path.endswith(other) or other.endswith(path))
        ]
        return [any(file.lost(bare(line)) > piece.place for file in files) for line in lines]


def _normal(path: str) -> str:
    """With a slash in front, so that the end of one path can match only whole names of another."""
    return "/" + path.strip().replace("\\", "/").removeprefix("./").lstrip("/")


def _edits(call: Part) -> Iterator[_Edit]:
    _, *patches = _PATCHED.split(call.written)
    for action, path, patch in zip(patches[::3], patches[1::3], patches[2::3], strict=True):
        old, new = _sides(patch)
        yield _Edit(path, old if action == "Update" else None, new)
    arguments = call.arguments
    steps = listed if isinstance(listed := arguments.get("edits"), list) else [arguments]
    for path in files_of(call)[:1] if not patches else ():
        if isinstance(diff := arguments.get("diff"), str):
            yield _Edit(path, *_sides(diff))
        elif "append" not in call.name and (whole := [arguments[key] for key in _WHOLE if key in arguments]):
            yield _Edit(path, None, str(whole[0]).splitlines())
        for step in steps:
            if isinstance(step, dict) and (old := _lines_under(step, _OLD)):
                yield _Edit(path, old, _lines_under(step, _NEW))


def _lines_under(step: Mapping[str, object], keys: re.Pattern[str]) -> list[str]:
    return next((text.splitlines() for key, text in step.items() if keys.fullmatch(key) and isinstance(text, str)), [])


def _sides(patch: str) -> tuple[list[str], list[str]]:
    lines = patch.splitlines()
    return [line[1:] for line in lines if line[:1] == "-"], [line[1:] for line in lines if line[:1] in ("+", " ")]
